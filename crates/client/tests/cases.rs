//! The cases that the Rust, TypeScript and Python clients all pass. `sdk/tests/scripted_server.mjs` judges them.

// A helper that cannot do its job fails the test that called it.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

use std::process::Stdio;
use std::time::Duration;

use sendonce_client::wire::{CheckAndExecuteRequest, ContractCallRequest, Execution, TransferRequest};
use sendonce_client::{
    Client, Error, Outcome, Prefer, Proof, WriteError, WriteReply, WriteRequest, classify, is_settled,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::task::JoinSet;

const SCRIPTED_SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../sdk/tests/scripted_server.mjs");

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct Call {
    host: String,
    api_key: String,
    method: String,
    request: Value,
    key: String,
    id: String,
    retry_for_seconds: Option<u64>,
    silence_seconds: Option<u64>,
    wait_seconds: Option<u64>,
}

impl Call {
    async fn make(&self) -> Value {
        let client = self.client();
        let answer = match self.method.as_str() {
            "transfer" => return self.write::<TransferRequest>(client).await,
            "writeContract" => return self.write::<ContractCallRequest>(client).await,
            "checkAndExecute" => return self.write::<CheckAndExecuteRequest>(client).await,
            "wait" => return judged(client.watch(&self.id, |_| {}).await),
            "simulateTransfer" => {
                let dry_run = client.simulate(&self.request::<TransferRequest>()).await;
                dry_run.map(|dry_run| json!({ "kind": "simulated", "success": dry_run.success }))
            }
            "readContract" => {
                let dry_run = client.simulate(&self.request::<ContractCallRequest>()).await;
                dry_run.map(|dry_run| json!({ "kind": "read", "result": dry_run.result }))
            }
            "executions" => client.pages(self.request()).collect().await.map(|executions| {
                let ids: Vec<_> = executions.into_iter().map(|execution| execution.execution_id).collect();
                json!({ "kind": "listed", "ids": ids })
            }),
            other => panic!("the Rust client has no {other}"),
        };
        answer.unwrap_or_else(|error| ended_by("error", &error))
    }

    fn client(&self) -> Client {
        let mut client = Client::new(&self.host, &self.api_key).unwrap();
        if let Some(seconds) = self.retry_for_seconds {
            client = client.retry_for(Duration::from_secs(seconds));
        }
        if let Some(seconds) = self.silence_seconds {
            client = client.allow_silence(Duration::from_secs(seconds));
        }
        if let Some(seconds) = self.wait_seconds {
            client = client.prefer(Prefer::Wait(Duration::from_secs(seconds)));
        }
        client
    }

    fn request<R: DeserializeOwned>(&self) -> R {
        serde_json::from_str(&self.request.to_string()).unwrap()
    }

    async fn write<R: WriteRequest + DeserializeOwned>(&self, mut client: Client) -> Value {
        match client.send(&self.request::<R>(), &self.key).await {
            Ok(WriteReply::Accepted(execution)) => {
                if let Some(seconds) = self.wait_seconds {
                    client = client.deadline_in(Duration::from_secs(seconds));
                }
                judged(client.wait(*execution, |_| {}).await)
            }
            Ok(WriteReply::ConditionNotMet(_)) => json!({ "kind": "conditionNotMet" }),
            Ok(WriteReply::Read(read)) => json!({ "kind": "read", "result": read.result }),
            Err(WriteError::NeverLeft(error)) => ended_by("invalid", &error),
            Err(WriteError::Refused(error)) => ended_by("refused", &error),
            Err(WriteError::OutcomeUnknown(error)) => ended_by("unknown", &error),
        }
    }
}

fn judged(waited: Result<Execution, Error>) -> Value {
    let execution = match waited {
        Ok(execution) => execution,
        Err(error) => return ended_by("unknown", &error),
    };
    let (kind, reason) = match classify(&execution, Proof::VerifiedReceipts) {
        Outcome::Success => ("completed", None),
        Outcome::Failure(reason) if execution.status == "failed" && is_settled(&execution) => ("failed", Some(reason)),
        _ => ("unknown", None),
    };
    json!({ "kind": kind, "reason": reason, "executionId": execution.execution_id })
}

fn ended_by(kind: &str, error: &Error) -> Value {
    let refusal = error.refusal();
    json!({ "kind": kind, "code": refusal.map(|it| &it.code), "error": refusal.map(|it| &it.error) })
}

#[tokio::test]
async fn the_rust_client_passes_the_shared_cases() {
    let mut node = Command::new("node");
    node.arg(SCRIPTED_SERVER).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut server = node.spawn().expect("Node.js is installed");
    let url = BufReader::new(server.stdout.take().unwrap()).lines().next_line().await.unwrap().expect("its URL");

    // Making a client installs the TLS provider that reqwest insists on.
    Client::new(&url, "").unwrap();
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let calls: Vec<Call> = http.get(format!("{url}/cases/rust")).send().await.unwrap().json().await.unwrap();
    assert!(!calls.is_empty());

    let mut runs = JoinSet::new();
    for call in calls {
        let report = http.post(format!("{}/outcome", call.host));
        runs.spawn(async move { report.json(&call.make().await).send().await?.json::<Vec<String>>().await });
    }
    let faults: Vec<String> = runs.join_all().await.into_iter().flat_map(Result::unwrap).collect();
    assert!(faults.is_empty(), "{faults:#?}");
}

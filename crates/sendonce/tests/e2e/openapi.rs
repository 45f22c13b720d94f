//! The server against its own OpenAPI document, as schemathesis judges it.

use sendonce_testkit::tools::python_program;
use sendonce_testkit::{Output, recipient};
use serde_json::json;

use crate::clients::program;
use crate::rig::{AMOUNT, Rig};

const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,\
    response_headers_conformance,response_schema_conformance";
/// Examples for each route. `SENDONCE_FUZZ_EXAMPLES` asks for a longer run.
const EXAMPLES: &str = "12";

#[tokio::test]
async fn schemathesis_finds_no_server_error_and_no_mismatch() {
    let rig = Rig::start().await;
    let counter = rig.node.deploy("Counter", &[]).await;
    let id = rig.pay(0).await;
    let known = json!({
        "id": id, "chain": "local", "chainId": 31_337, "network": "local", "recipientAddress": recipient(1),
        "amount": AMOUNT, "contractAddress": counter.address, "functionName": "increment()",
    });
    let keyless = rig.credential(json!({ "scope": "admin", "allowKeyless": true })).await;
    let examples = std::env::var("SENDONCE_FUZZ_EXAMPLES").unwrap_or_else(|_| EXAMPLES.into());

    let mut command = rig.client(python_program("schemathesis"), &keyless);
    command.env("SCHEMATHESIS_HOOKS", program("schemathesis_hooks.py")).env("KNOWN_VALUES", known.to_string());
    command.args(["run", &format!("{}/openapi.json", rig.server.url()), "--checks", CHECKS, "--phases", "fuzzing"]);
    command.args(["--seed", "4", "--max-examples", &examples, "--suppress-health-check", "all"]);
    command.args(["--request-timeout", "60", "--header", &format!("Authorization: Bearer {keyless}")]);
    let report = Output::of(command).await.success().stdout;

    let sent = rig.server.get("/api/execute").await.json["executions"].as_array().unwrap().len();
    assert!(sent > 1, "no generated request was good enough to be sent:\n{report}");
    assert!(!rig.server.logs().contains("panicked"));
}

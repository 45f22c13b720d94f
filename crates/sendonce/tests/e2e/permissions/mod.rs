//! What a credential can and cannot do, and wallets whose keys are held elsewhere.

mod allow_lists;
mod approvals;
mod caps;
mod changes;
mod confinement;
mod guard;
mod lapses;
mod relays;
mod scopes;
mod secrets;
pub mod signers;

use std::fmt::Display;
use std::ops::Deref;

use sendonce_testkit::{Action, Address, Answer, Api, CHAIN_ID, Contract, Proxy, Reply, ServerBuilder};
use serde_json::{Map, Value, json};

use crate::rig::{Rig, TRANSFER, server, with};

const CALL: &str = "/api/execute/contract-call";
const CHECK_AND_EXECUTE: &str = "/api/execute/check-and-execute";
/// anvil's arguments for a block to be final once two more are mined.
const QUICK_FINALITY: &[&str] = &["--slots-in-an-epoch", "1"];

/// A credential, and a client that holds it.
pub struct Key {
    pub id: String,
    pub secret: String,
    api: Api,
}

impl Key {
    /// A write key, unless `settings` names another scope.
    pub async fn create(admin: &Api, settings: Value) -> Self {
        let body = with(&json!({ "name": "agent", "scope": "write" }), settings);
        let created = admin.post("/api/keys", &body).await.expect_status(200);
        let [id, secret] = ["id", "key"].map(|field| created[field].as_str().unwrap().to_owned());
        Self { api: admin.with_credential(&secret), id, secret }
    }

    pub async fn revoke(&self, admin: &Api) {
        admin.post(&format!("/api/keys/{}/revoke", self.id), &json!({})).await.expect_status(200);
    }

    /// What is used of the first of its `dailyCaps` or `feeBudgets`.
    pub async fn used(&self, admin: &Api, limits: &str) -> String {
        let list = admin.get("/api/keys").await.expect_status(200);
        let info = list["keys"].as_array().unwrap().iter().find(|key| key["id"] == self.id).unwrap();
        info[limits][0]["used"].as_str().unwrap().into()
    }
}

impl Deref for Key {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

fn cap(asset: impl Display, amount: &str) -> Value {
    json!({ "chain": "local", "asset": asset.to_string(), "amount": amount })
}

fn call(contract: &Contract, function: &str, args: Value) -> Value {
    json!({ "network": "local", "contractAddress": contract.address, "functionName": function, "functionArgs": args })
}

fn raw_call(contract: &Contract, data: impl Display) -> Value {
    json!({ "network": "local", "contractAddress": contract.address, "data": data.to_string() })
}

/// A call to a token, under a condition that always holds.
fn conditional_call(token: &Contract, function: &str, args: Value) -> Value {
    let action = json!({ "contractAddress": token.address, "functionName": function, "functionArgs": args });
    let condition = json!({ "operator": "eq", "value": "6" });
    with(&call(token, "decimals", json!([])), json!({ "condition": condition, "action": action }))
}

pub async fn decide(api: &Api, id: &str, decision: &str) -> Reply {
    let path = format!("/api/execute/{id}/{decision}");
    let request = api.request(sendonce_testkit::Method::POST, &path).header("Prefer", "respond-async");
    Reply::to(request.json(&json!({ "note": "a test" }))).await.unwrap()
}

pub async fn resolve(api: &Api, id: &str, outcome: &str) -> Reply {
    api.post(&format!("/api/execute/{id}/resolve"), &json!({ "note": "a test", "outcome": outcome })).await
}

#[track_caller]
pub fn assert_refused_by(reply: Reply, rule: &str) {
    let refusal = reply.expect_status(403);
    assert_eq!(refusal["code"], rule, "{refusal}");
}

/// Sends a write, and waits until it is confirmed.
async fn confirm(api: &Api, path: &str, key: &str, body: &Value) -> Value {
    api.wait_for_state(&api.write_until_accepted(path, key, body).await, "confirmed").await
}

/// Puts code at `address` that takes any call and any coin, and logs `event`.
async fn plant_emitter(rig: &Rig, address: Address, event: &str) {
    // PUSH32 topic, PUSH0, PUSH0, LOG1.
    let code = format!("0x7f{:x}5f5fa1", alloy_primitives::keccak256(event));
    rig.node.rpc("anvil_setCode", json!([address, code])).await;
}

/// The node never gets a transaction that names this address. A cancel gets through, as it names only the wallet.
fn refuse_sends_to(proxy: &Proxy, address: Address) {
    proxy.on_send(move |call| match call.params.to_string().contains(&format!("{address:x}")) {
        true => Action::Answer(Answer::error("the node is busy")),
        false => Action::Forward,
    });
}

/// Sends a write that the node does not get until the proxy is healed, and waits until it has been signed and offered.
async fn hold_back(rig: &Rig, api: &Api, path: &str, key: &str, body: &Value, named: Address) -> String {
    refuse_sends_to(&rig.proxy, named);
    let id = api.write_until_accepted(path, key, body).await;
    let offered = |status: &Value| status["waitingFor"].as_str().is_some_and(|wait| wait.contains("the node is busy"));
    rig.server.wait_for(&id, offered).await;
    id
}

/// A server with the chain `local`, whose wallet `main` has these settings.
fn server_with_wallet(rpc_url: &str, wallet: &str) -> ServerBuilder {
    server().config(&format!("chains.local = {{ chain_id = {CHAIN_ID}, rpc = ['{rpc_url}'] }}\nwallets.main.{wallet}"))
}

/// The two ways in.
#[derive(Clone, Copy, Debug)]
enum Door {
    Http,
    Mcp,
}

impl Door {
    /// The reply to a write, or its refusal.
    async fn write(self, api: &Api, path: &str, key: &str, body: &Value) -> Value {
        let Self::Mcp = self else { return api.write(path, key, body).await.json };
        let tool = path.replace("/api/execute/", "execute_").replace('-', "_");
        let arguments = with(&tool_arguments(body), json!({ "idempotency_key": key }));
        tool_text(&call_tool(api, &tool, arguments).await)
    }
}

async fn call_tool(api: &Api, name: &str, arguments: Value) -> Reply {
    let params = json!({ "name": name, "arguments": arguments });
    api.post("/mcp", &json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params })).await
}

fn tool_text(reply: &Reply) -> Value {
    serde_json::from_str(reply.json["result"]["content"][0]["text"].as_str().expect(&reply.text)).unwrap()
}

fn tool_arguments(body: &Value) -> Value {
    let Some(fields) = body.as_object() else { return body.clone() };
    let snake_case = |field: &str| match field {
        "recipientAddress" => "to_address".into(),
        _ => {
            field.chars().map(|c| if c.is_uppercase() { format!("_{}", c.to_lowercase()) } else { c.into() }).collect()
        }
    };
    fields.iter().map(|(field, value)| (snake_case(field), tool_arguments(value))).collect::<Map<String, _>>().into()
}

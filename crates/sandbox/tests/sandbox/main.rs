//! The chain as its users see it: through JSON-RPC and the handle.
#![cfg(test)]

mod faults;
mod gateway;
mod in_process;
mod pool;
mod reorgs;
mod rpc;

use sendonce_sandbox::{Address, B256, ETHER, Mining, Options, OutsideTx, Sandbox, address_of};
use serde_json::{Value, json};

const KEY: B256 = B256::repeat_byte(1);
const PAYEE: Address = Address::repeat_byte(2);

fn payer() -> Address {
    address_of(KEY).unwrap()
}

/// A chain that mines when told to, on which the payer holds ten coins.
fn start(change: impl FnOnce(&mut Options)) -> Sandbox {
    let mut options = Options { mining: Mining::Manual, ..Options::default() };
    change(&mut options);
    let chain = Sandbox::start(options).unwrap();
    chain.fund(payer(), 10 * ETHER);
    chain
}

/// Pays one wei, so the payee's balance counts payments.
fn pay(nonce: u64) -> OutsideTx {
    OutsideTx { nonce: Some(nonce), ..OutsideTx::pay(PAYEE, 1) }
}

fn paid(chain: &Sandbox) -> u64 {
    chain.balance(PAYEE).to()
}

fn request(id: u64, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

async fn post(url: &str, body: &Value) -> reqwest::Result<reqwest::Response> {
    #[expect(deprecated, reason = "the client wants a provider, though these tests use no TLS")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?.post(url).json(body).send().await
}

async fn exchange(url: &str, body: &Value) -> reqwest::Result<Value> {
    post(url, body).await?.json().await
}

async fn result(url: &str, method: &str, params: Value) -> Value {
    let reply = exchange(url, &request(1, method, params)).await.unwrap();
    reply.get("result").unwrap_or_else(|| panic!("{method}: {reply}")).clone()
}

async fn error(url: &str, method: &str, params: Value) -> Value {
    let reply = exchange(url, &request(1, method, params)).await.unwrap();
    reply.get("error").unwrap_or_else(|| panic!("{method}: {reply}")).clone()
}

async fn receipt(url: &str, hash: B256) -> Value {
    result(url, "eth_getTransactionReceipt", json!([hash])).await
}

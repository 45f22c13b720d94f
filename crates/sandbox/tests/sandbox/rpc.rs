use std::time::Duration;

use alloy_consensus::crypto::secp256k1::sign_message;
use alloy_consensus::{SignableTransaction, TxEip2930, TxEnvelope};
use alloy_eips::Encodable2718;
use alloy_sol_types::{Revert, SolCall, SolError, sol};
use futures_util::{SinkExt, StreamExt};
use sendonce_sandbox::{Bytes, GWEI, L1_ORACLE, TOKEN, U256};

use super::*;

sol! {
    function transfer(address to, uint256 value) returns (bool);
    function getL1FeeUpperBound(uint256 size) returns (uint256);
}

fn transfer(units: u64) -> Bytes {
    transferCall { to: PAYEE, value: U256::from(units) }.abi_encode().into()
}

#[tokio::test]
async fn a_token_transfer_shows_in_every_shape() {
    let chain = start(|_| {});
    let url = chain.url();
    chain.mint(payer(), 10);
    let gas = result(&url, "eth_estimateGas", json!([{"from": payer(), "to": TOKEN, "data": transfer(4)}])).await;
    let gas = serde_json::from_value::<U256>(gas).unwrap().to();
    let raw = chain.sign(KEY, OutsideTx { gas: Some(gas), ..OutsideTx::call(TOKEN, transfer(4)) }).unwrap();
    let hash = result(&url, "eth_sendRawTransaction", json!([raw])).await;
    assert_eq!(result(&url, "eth_getTransactionByHash", json!([hash])).await["blockNumber"], Value::Null);
    assert_eq!(result(&url, "eth_getTransactionCount", json!([payer(), "pending"])).await, "0x1");
    assert_eq!(result(&url, "eth_getBlockByNumber", json!(["pending", false])).await["transactions"], json!([hash]));
    chain.mine(1);

    assert_eq!(chain.token_balance(TOKEN, PAYEE), Ok(U256::from(4)));
    let block = result(&url, "eth_getBlockByNumber", json!(["latest", true])).await;
    let tx = result(&url, "eth_getTransactionByHash", json!([hash])).await;
    let receipt = result(&url, "eth_getTransactionReceipt", json!([hash])).await;
    assert_eq!(
        json!([block["number"], block["baseFeePerGas"], block["transactions"]]),
        json!(["0x1", "0x3b9aca00", [tx]])
    );
    assert_eq!(
        json!([tx["hash"], tx["from"], tx["nonce"], tx["type"], tx["input"]]),
        json!([hash, payer(), "0x0", "0x2", transfer(4)])
    );
    assert_eq!(
        json!([receipt["status"], receipt["blockHash"], receipt["effectiveGasPrice"]]),
        json!(["0x1", block["hash"], "0x77359400"])
    );
    assert_eq!(result(&url, "eth_getBlockByHash", json!([block["hash"], true])).await, block);
    assert_eq!(result(&url, "eth_getBlockReceipts", json!([block["hash"]])).await, json!([receipt]));
    let to = |who: Address| json!([{"fromBlock": "0x0", "address": TOKEN, "topics": [null, null, [who.into_word()]]}]);
    assert_eq!(result(&url, "eth_getLogs", to(PAYEE)).await, json!([receipt["logs"][0]]));
    assert_eq!(result(&url, "eth_getLogs", to(payer())).await, json!([]));
}

#[tokio::test]
async fn failures_come_as_geth_gives_them() {
    let chain = start(|_| {});
    let (url, call) = (chain.url(), json!([{"from": payer(), "to": TOKEN, "input": transfer(1)}, "latest"]));
    let data = Bytes::from(Revert::from("transfer amount exceeds balance").abi_encode());
    let reverted = json!({"code": 3, "message": "execution reverted: transfer amount exceeds balance", "data": data});
    assert_eq!(error(&url, "eth_call", call.clone()).await, reverted);
    assert_eq!(error(&url, "eth_estimateGas", call.clone()).await, reverted);
    assert_eq!(error(&url, "eth_getBalance", json!(["0x12"])).await["code"], -32602);
    assert_eq!(error(&url, "eth_getBalance", json!([PAYEE, "0x9"])).await["message"], "header not found");
    assert!(!chain.transact(KEY, OutsideTx::call(TOKEN, transfer(1))).unwrap().success);

    chain.set_token_returns_false(true).unwrap();
    assert_eq!(result(&url, "eth_call", call).await, json!(B256::ZERO));
    let hollow = chain.transact(KEY, OutsideTx::call(TOKEN, transfer(1))).unwrap();
    assert!(hollow.success && hollow.logs.is_empty());
}

#[tokio::test]
async fn old_blocks_keep_their_state_and_fees() {
    let chain = start(|options| (options.mining, options.finality_depth) = (Mining::Instant, 2));
    let url = chain.url();
    let hashes = [0, 1, 2].map(|nonce| chain.send(KEY, pay(nonce)).unwrap());
    for (tag, count) in [("earliest", "0x0"), ("finalized", "0x1"), ("safe", "0x2"), ("0x2", "0x2"), ("latest", "0x3")]
    {
        assert_eq!(result(&url, "eth_getTransactionCount", json!([payer(), tag])).await, count);
        assert_eq!(result(&url, "eth_getBalance", json!([PAYEE, tag])).await, count);
    }
    chain.set_base_fee(7);
    let fees = result(&url, "eth_feeHistory", json!(["0x1", "latest", [50]])).await;
    assert_eq!(
        json!([fees["oldestBlock"], fees["baseFeePerGas"], fees["reward"]]),
        json!(["0x3", ["0x3b9aca00", "0x7"], [["0x3b9aca00"]]])
    );
    chain.mine(1);
    let of_empty_block = result(&url, "eth_feeHistory", json!([1, "latest", [10, 90]])).await;
    assert_eq!(of_empty_block["reward"], json!([["0x0", "0x0"]]));

    let lookup = "eth_getTransactionBySenderAndNonce";
    assert_eq!(error(&url, lookup, json!([payer(), "0x1"])).await["code"], -32601);
    chain.configure(|options| options.sender_nonce_lookup = true);
    assert_eq!(result(&url, lookup, json!([payer(), "0x1"])).await["hash"], json!(hashes[1]));
    assert_eq!(result(&url, lookup, json!([payer(), "0x3"])).await, Value::Null);
}

#[tokio::test]
async fn a_legacy_chain_has_no_base_fee_and_takes_only_older_types() {
    let chain = start(|options| options.legacy_only = true);
    let type_2 = start(|_| {}).sign(KEY, pay(0)).unwrap();
    assert_eq!(chain.send_raw(&type_2).unwrap_err().message, "transaction type not supported");
    chain.send(KEY, pay(0)).unwrap();
    let (to, value) = (PAYEE.into(), U256::ONE);
    let tx =
        TxEip2930 { chain_id: 31337, nonce: 1, gas_price: GWEI, gas_limit: 21_000, to, value, ..Default::default() };
    let signature = sign_message(KEY, tx.signature_hash()).unwrap();
    chain.send_raw(&TxEnvelope::from(tx.into_signed(signature)).encoded_2718()).unwrap();
    chain.mine(1);
    assert_eq!(paid(&chain), 2);
    assert_eq!(result(&chain.url(), "eth_getBlockByNumber", json!(["latest", false])).await.get("baseFeePerGas"), None);
}

#[tokio::test]
async fn the_l1_fee_is_quoted_charged_and_shown() {
    let chain = start(|options| options.l1_fee_per_byte = 1000);
    let quote = chain.call(L1_ORACLE, getL1FeeUpperBoundCall { size: U256::from(32) }.abi_encode()).unwrap();
    assert_eq!(U256::from_be_slice(&quote), 100_000);
    let l1_fee = chain.sign(KEY, pay(0)).unwrap().len() as u128 * 1000;
    let hash = chain.transact(KEY, pay(0)).unwrap().hash;
    assert_eq!(receipt(&chain.url(), hash).await["l1Fee"], json!(U256::from(l1_fee)));
    assert_eq!(chain.balance(payer()), U256::from(10 * ETHER - 1 - 21_000 * 2 * GWEI - l1_fee));
}

#[tokio::test]
async fn deployed_code_is_served() {
    let chain = start(|_| {});
    // Returns the one byte 0x00 as its runtime code.
    let contract = chain.deploy([0x60, 0x01, 0x5f, 0xf3]).unwrap();
    assert_eq!(result(&chain.url(), "eth_getCode", json!([contract, "latest"])).await, "0x00");
    assert_eq!(result(&chain.url(), "eth_getCode", json!([contract, "0x0"])).await, "0x");
}

#[tokio::test]
async fn a_subscriber_hears_of_each_block_in_order() {
    let chain = start(|_| {});
    let (mut socket, _) = tokio_tungstenite::connect_async(chain.ws_url()).await.unwrap();
    socket.send(request(1, "eth_subscribe", json!(["newHeads"])).to_string().into()).await.unwrap();
    let mut next =
        async || serde_json::from_slice::<Value>(&socket.next().await.unwrap().unwrap().into_data()).unwrap();
    let id = next().await["result"].clone();
    chain.mine(2);
    chain.set_mining(Mining::Interval(Duration::from_millis(10)));
    for number in ["0x1", "0x2", "0x3", "0x4"] {
        let notice = &next().await["params"];
        assert_eq!(json!([notice["subscription"], notice["result"]["number"]]), json!([id, number]));
    }
}

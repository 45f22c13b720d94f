use sendonce_sandbox::{BatchLimit, Faults, When};

use super::*;

async fn send(chain: &Sandbox, nonce: u64) -> reqwest::Result<Value> {
    exchange(&chain.url(), &request(1, "eth_sendRawTransaction", json!([chain.sign(KEY, pay(nonce)).unwrap()]))).await
}

#[tokio::test]
async fn the_answer_to_a_send_says_nothing_of_its_fate() {
    let chain = start(|options| options.mining = Mining::Instant);
    chain.faults(|faults| (faults.down, faults.send_error) = (true, Some("nonce too low".into())));
    assert!(send(&chain, 0).await.is_err());
    chain.faults(|faults| {
        faults.down = false;
        faults.refuse_sends = When::Next(1);
        faults.swallow_sends = When::Next(1);
    });
    assert_eq!(send(&chain, 0).await.unwrap()["error"]["message"], "nonce too low");
    assert!(send(&chain, 0).await.unwrap()["result"].is_string());
    assert_eq!(paid(&chain), 0);

    chain.faults(|faults| faults.false_send_error = When::Next(1));
    assert_eq!(send(&chain, 0).await.unwrap()["error"]["message"], "nonce too low");
    chain.faults(|faults| faults.drop_send_reply = When::Next(1));
    assert!(send(&chain, 1).await.is_err());
    assert_eq!(paid(&chain), 2);
    assert_eq!((chain.calls()["eth_sendRawTransaction"], chain.sends().into_values().max()), (4, Some(3)));
}

#[tokio::test]
async fn a_held_reply_comes_after_the_payment() {
    let chain = start(|options| options.mining = Mining::Instant);
    chain.faults(|faults| faults.hold_send_reply = true);
    let mut sending = Box::pin(send(&chain, 0));
    while paid(&chain) == 0 {
        assert!(tokio::time::timeout(std::time::Duration::from_millis(50), &mut sending).await.is_err());
    }
    chain.heal();
    assert!(sending.await.unwrap()["result"].is_string());
}

#[tokio::test]
async fn receipts_come_early_late_or_never() {
    let chain = start(|_| {});
    let (url, hash) = (chain.url(), chain.send(KEY, pay(0)).unwrap());
    chain.faults(|faults| faults.early_receipts = When::Always);
    assert_eq!(receipt(&url, hash).await["blockHash"], json!(B256::ZERO));
    chain.mine(3);
    for hiding in [
        Faults { null_receipts: When::Always, ..Faults::default() },
        Faults { no_tx_index: true, ..Faults::default() },
        Faults { lag_blocks: 3, ..Faults::default() },
        Faults { keep_receipts: Some(1), keep_state: Some(1), ..Faults::default() },
    ] {
        chain.faults(|faults| *faults = hiding);
        assert_eq!(receipt(&url, hash).await, Value::Null);
    }
    assert_eq!(error(&url, "eth_getBlockReceipts", json!(["0x1"])).await["code"], 4444);
    assert_eq!(error(&url, "eth_getBalance", json!([PAYEE, "0x1"])).await["code"], -32000);
    assert_eq!(receipt(&chain.add_endpoint().unwrap().url(), hash).await["status"], "0x1");
}

#[tokio::test]
async fn batches_are_limited_and_shuffled_by_seed() {
    let chain = start(|_| {});
    let (url, batch) = (chain.url(), (0..11).map(|id| request(id, "eth_chainId", json!([]))).collect());
    let ordered = exchange(&url, &batch).await.unwrap();
    let mut shuffled = Vec::new();
    for seed in [1, 2, 1] {
        chain.faults(|faults| (faults.shuffle_batches, faults.seed) = (true, seed));
        shuffled.push(exchange(&url, &batch).await.unwrap());
    }
    assert!(shuffled[0] == shuffled[2] && shuffled[0] != shuffled[1] && shuffled[0] != ordered);

    chain.faults(|faults| faults.batch_limit = Some(BatchLimit::Geth(10)));
    let too_large = json!([{"jsonrpc": "2.0", "id": 0, "error": {"code": -32600, "message": "batch too large"}}]);
    assert_eq!(exchange(&url, &batch).await.unwrap(), too_large);
    chain.faults(|faults| faults.batch_limit = Some(BatchLimit::Base(10)));
    assert_eq!(exchange(&url, &batch).await.unwrap()["error"]["message"], "maximum 10 calls in 1 batch");
}

#[tokio::test]
async fn replies_are_spoilt_and_then_sound_again() {
    let chain = start(|_| {});
    let (url, call, once) = (chain.url(), request(1, "eth_chainId", json!([])), When::Next(1));
    let spoilt = Faults { rate_limit: once, endless: once, garbage: once, truncated: once, ..Faults::default() };
    chain.faults(|faults| *faults = Faults { retry_after_secs: 7, ..spoilt });
    let limited = post(&url, &call).await.unwrap();
    assert!(limited.status() == 429 && limited.headers()["retry-after"] == "7");
    let (mut endless, mut read) = (post(&url, &call).await.unwrap(), 0);
    while read < 1 << 20 {
        read += endless.chunk().await.unwrap().unwrap().len();
    }
    drop(endless);
    for _ in ["garbage", "truncated"] {
        assert!(exchange(&url, &call).await.unwrap_err().is_decode());
    }
    assert_eq!(exchange(&url, &call).await.unwrap()["result"], "0x7a69");
}

#[tokio::test]
async fn an_endpoint_can_be_wrong_about_its_head_finality_nonces_and_fees() {
    let chain = start(|_| {});
    chain.mine(10);
    let url = chain.url();
    let number = async |tag| result(&url, "eth_getBlockByNumber", json!([tag, false])).await["number"].clone();
    chain.faults(|faults| {
        *faults = Faults {
            head_ahead: 6,
            finalizes_head: true,
            pending_nonce_ahead: 3,
            false_tip: Some(7),
            ..Faults::default()
        }
    });
    assert_eq!(result(&url, "eth_blockNumber", json!([])).await, "0x10");
    assert_eq!([number("latest").await, number("finalized").await], ["0x10", "0xa"]);
    assert_eq!(result(&url, "eth_getTransactionCount", json!([payer(), "pending"])).await, "0x3");
    assert_eq!(result(&url, "eth_maxPriorityFeePerGas", json!([])).await, "0x7");
    assert_eq!(result(&url, "eth_feeHistory", json!(["0x1", "latest", [50]])).await["reward"], json!([["0x7"]]));
}

#[tokio::test]
async fn an_endpoint_can_hide_its_pool_or_mine_a_fork() {
    let chain = start(|_| {});
    let url = chain.url();
    let hash = chain.send(KEY, pay(0)).unwrap();
    chain.faults(|faults| faults.hides_pool = true);
    assert!(result(&url, "eth_getTransactionByHash", json!([hash])).await.is_null());
    assert_eq!(result(&url, "eth_getTransactionCount", json!([payer(), "pending"])).await, "0x0");

    chain.endpoint().mine_fork(1);
    let on_fork = receipt(&url, hash).await["blockHash"].clone();
    assert!(on_fork.is_string() && paid(&chain) == 0);
    chain.mine(1);
    chain.endpoint().rejoin();
    assert_ne!(receipt(&url, hash).await["blockHash"], on_fork);
}

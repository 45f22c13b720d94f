use std::time::Duration;

use sendonce_sandbox::{BatchLimit, OverLimit, Policy, Profile, RateLimit, Refill, Reply};
use tokio::time::Instant;

use super::*;

fn behind(policy: Policy) -> Sandbox {
    let chain = Sandbox::in_process(Options { mining: Mining::Manual, ..Options::default() }).unwrap();
    chain.fund(payer(), ETHER);
    chain.gateway().set_policy(policy);
    chain
}

/// The status and the body, which is null unless it is JSON.
async fn ask(chain: &Sandbox, body: Value) -> (u16, Value) {
    let reply = chain.endpoint().answer(body.to_string().as_bytes()).await;
    let Reply::Http { status, body, .. } = reply else { panic!("{reply:?}") };
    (status, serde_json::from_str(&body).unwrap_or_default())
}

fn batch(size: u64) -> Value {
    (0..size).map(|id| request(id, "eth_chainId", json!([]))).collect()
}

fn error_codes(replies: &Value) -> Value {
    replies.as_array().unwrap().iter().map(|reply| reply["error"]["code"].clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_window_throttles_each_call_past_the_limit_until_the_next_second() {
    let rate_limit = Some(RateLimit::new(3, Refill::Window, OverLimit::EachCall));
    let chain = behind(Policy { rate_limit, ..Policy::default() });
    let (status, replies) = ask(&chain, batch(5)).await;
    assert_eq!((status, error_codes(&replies)), (200, json!([null, null, null, -32016, -32016])));
    let (status, reply) = ask(&chain, request(1, "net_version", json!([]))).await;
    assert_eq!((status, &reply["error"]["code"]), (429, &json!(-32016)));

    let usage = chain.gateway().take_usage();
    assert_eq!((usage.calls(), usage.refusals(), usage.served_of("eth_chainId")), (6, 3, 3));
    assert_eq!(chain.calls(), usage.served);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(error_codes(&ask(&chain, batch(4)).await.1), json!([null, null, null, -32016]));
}

#[tokio::test(start_paused = true)]
async fn a_bucket_refuses_a_whole_request_that_does_not_fit_and_fills_evenly() {
    let limit = RateLimit { retry_after_secs: Some(2), ..RateLimit::new(2, Refill::Bucket, OverLimit::WholeRequest) };
    let chain = behind(Policy { rate_limit: Some(limit), ..Policy::default() });
    let refused = chain.endpoint().answer(batch(3).to_string().as_bytes()).await;
    assert!(matches!(refused, Reply::Http { status: 429, retry_after_secs: Some(2), .. }), "{refused:?}");
    assert!(chain.calls().is_empty());
    assert_eq!((ask(&chain, batch(2)).await.0, ask(&chain, batch(2)).await.0), (200, 429));
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert_eq!((ask(&chain, batch(1)).await.0, ask(&chain, batch(1)).await.0), (200, 429));
}

#[tokio::test]
async fn a_large_batch_is_refused_in_each_providers_way() {
    for (limit, status, error) in [
        (BatchLimit::Geth(2), 200, "/0/error"),
        (BatchLimit::Base(2), 200, "/error"),
        (BatchLimit::Drpc(2), 500, "/0/error"),
    ] {
        let chain = behind(Policy { batch_limit: Some(limit), ..Policy::default() });
        let refused = ask(&chain, batch(3)).await;
        assert!(refused.0 == status && refused.1.pointer(error).is_some(), "{refused:?}");
        assert_eq!(error_codes(&ask(&chain, batch(2)).await.1), json!([null, null]));
        assert_eq!(chain.gateway().usage().refusals(), 3);
    }
    let chain = behind(Profile::Private.policy());
    assert_eq!(ask(&chain, batch(1)).await, (400, Value::Null));
    assert_eq!(ask(&chain, request(1, "eth_chainId", json!([]))).await.0, 200);
}

#[tokio::test]
async fn a_forbidden_method_gets_403_alone_and_an_error_in_a_batch() {
    let chain = behind(Profile::Public.policy());
    let call = request(7, "txpool_content", json!([]));
    let (status, reply) = ask(&chain, call.clone()).await;
    assert_eq!(json!([status, reply["id"], reply["error"]["code"]]), json!([403, 7, -32601]));
    let (status, replies) = ask(&chain, json!([request(1, "eth_chainId", json!([])), call])).await;
    assert_eq!((status, error_codes(&replies)), (200, json!([null, -32601])));
}

#[tokio::test]
async fn old_state_and_long_ranges_of_logs_are_refused_however_the_block_is_named() {
    let chain = behind(Policy { max_state_age: Some(5), max_log_range: Some(10), ..Policy::default() });
    chain.mine(20);
    let old_hash =
        ask(&chain, request(1, "eth_getBlockByNumber", json!(["0x1", false]))).await.1["result"]["hash"].take();
    let blocks = [json!("0xf"), json!("safe"), json!("0xe"), json!("finalized"), json!({"blockHash": old_hash})];
    for (block, status) in blocks.into_iter().zip([200, 200, 403, 403, 403]) {
        assert_eq!(ask(&chain, request(1, "eth_getBalance", json!([PAYEE, block]))).await.0, status, "{block}");
    }
    for (filter, status) in [
        (json!({"fromBlock": "0x1", "toBlock": "0xa"}), 200),
        (json!({"blockHash": old_hash}), 200),
        (json!({"fromBlock": "0x1", "toBlock": "0xb"}), 400),
        (json!({"fromBlock": "0xa"}), 400),
    ] {
        assert_eq!(ask(&chain, request(1, "eth_getLogs", json!([filter]))).await.0, status, "{filter}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_slow_sends_of_a_batch_add_up() {
    let send_time = Duration::from_millis(50);
    let chain = behind(Policy { send_time, ..Policy::default() });
    let send = |nonce| request(nonce, "eth_sendRawTransaction", json!([chain.sign(KEY, pay(nonce)).unwrap()]));
    let sends = (0..4).map(send).collect();
    let began = Instant::now();
    assert_eq!(error_codes(&ask(&chain, sends).await.1), json!([null, null, null, null]));
    assert_eq!(began.elapsed(), 4 * send_time);
    assert_eq!(chain.pooled().len(), 4);
}

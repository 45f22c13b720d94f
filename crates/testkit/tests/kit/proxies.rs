use sendonce_testkit::{Action, Answer, Anvil, Fault, LossyHttp, Proxy, Rpc, U256, eventually, recipient};
use serde_json::{Value, json};

async fn proxied() -> (Anvil, Proxy, Rpc) {
    let node = Anvil::start().await;
    let proxy = Proxy::start(node.url()).await;
    let client = Rpc::new(proxy.url());
    (node, proxy, client)
}

/// A call whose effect shows whether it reached the node.
async fn mine(client: &Rpc) -> Result<Value, Value> {
    client.try_rpc("evm_mine", json!([])).await
}

#[tokio::test]
async fn each_call_of_a_batch_has_its_own_fate() {
    let (node, proxy, client) = proxied().await;
    proxy.set_rule(|call| match call.params[1].as_str() {
        Some("0x1") => Action::Answer(Answer::Result(json!("swallowed"))),
        Some("0x2") => Action::ForwardThenAnswer(Answer::Result(json!("false"))),
        Some("0x3") => Action::rewrite(|result| json!([result])),
        _ => Action::Forward,
    });
    let params: Vec<_> = (1..=4).map(|n| json!([recipient(n), U256::from(n)])).collect();
    let results = client.batch("anvil_setBalance", &params).await;
    assert_eq!(results, [json!("swallowed"), json!("false"), json!([null]), json!(null)]);
    assert_eq!(node.balances(&[1, 2, 3, 4].map(recipient)).await, [0, 2, 3, 4].map(U256::from));
    assert_eq!(proxy.count("anvil_setBalance"), 4);
}

#[tokio::test]
async fn a_refused_broadcast_is_logged() {
    let (_node, proxy, client) = proxied().await;
    proxy.on_send(|_| Action::Answer(Answer::error("nonce too low")));
    let error = client.try_rpc("eth_sendRawTransaction", json!(["0x01"])).await.unwrap_err();
    assert_eq!(error["message"], "nonce too low");
    assert_eq!(proxy.raw_transactions(), ["0x01"]);
}

#[tokio::test]
async fn a_dropped_reply_had_its_effect_and_a_fault_had_none() {
    let (node, proxy, client) = proxied().await;
    proxy.on_method("evm_mine", |_| Action::ForwardThenDrop);
    assert!(mine(&client).await.is_err());
    for fault in [Fault::Down, Fault::Respond(502, "Bad gateway".into())] {
        proxy.set_fault(fault);
        assert!(mine(&client).await.is_err());
    }
    assert_eq!(node.block_number().await, 1);
    proxy.heal();
    assert!(mine(&client).await.is_ok());
}

#[tokio::test]
async fn a_stall_comes_before_the_node_and_a_hold_after() {
    let (node, proxy, client) = proxied().await;
    proxy.set_fault(Fault::Stall);
    proxy.set_rule(|_| Action::ForwardThenHold);
    let call = tokio::spawn(async move { mine(&client).await });
    eventually("the stall", async || proxy.held() == 1).await;
    assert_eq!(node.block_number().await, 0);

    proxy.release();
    eventually("the hold", async || node.block_number().await == 1 && proxy.held() == 1).await;
    assert!(!call.is_finished());
    proxy.release();
    assert!(call.await.unwrap().is_ok());
}

#[tokio::test]
async fn lossy_http_delivers_the_requests_whose_replies_it_loses() {
    let node = Anvil::start().await;
    let lossy = LossyHttp::start(node.url()).await;
    let client = Rpc::new(lossy.url());
    lossy.drop_next_posts(1);
    assert!(mine(&client).await.is_err());
    assert!(mine(&client).await.is_ok());
    assert_eq!((node.block_number().await, lossy.dropped()), (2, 1));
}

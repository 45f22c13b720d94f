use sendonce_sandbox::Policy;
use sendonce_testkit::{Anvil, Hosted, Regtest, Rpc, recipient};
use serde_json::json;

#[tokio::test]
async fn the_gateway_limits_a_real_node_and_counts_only_the_callers_calls() {
    let node = Anvil::start().await;
    node.rpc("anvil_mine", json!([10])).await;
    let hosted = Hosted::start(node.url(), Policy { max_state_age: Some(5), ..Policy::default() }).await;
    let client = Rpc::new(hosted.url());
    assert_eq!(client.rpc("eth_getBalance", json!([recipient(0), "0x5"])).await, "0x0");
    assert!(client.try_rpc("eth_getBalance", json!([recipient(0), "earliest"])).await.is_err());
    assert_eq!((hosted.usage().calls(), hosted.usage().refusals()), (2, 1));
}

#[tokio::test]
async fn the_gateway_passes_credentials_on_to_a_bitcoin_node() {
    let node = Regtest::start().await;
    let hosted = Hosted::start(node.url(), Policy::default()).await;
    assert_eq!(Rpc::new(hosted.url()).batch("getblockcount", &[json!([]), json!([])]).await, [101, 101]);
    assert_eq!(hosted.usage().served_of("getblockcount"), 2);
}

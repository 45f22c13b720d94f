//! A provider overstates its head by a million.

use sendonce_testkit::{Action, Proxy};

use super::*;
use crate::faults::stage::sandbox;

#[tokio::test]
async fn an_overstated_head_stays_out_of_the_journal_and_the_next_start_is_normal() {
    let chain = sandbox(|_| {});
    let wrong = chain.add_endpoint().unwrap();
    wrong.faults(|faults| faults.head_ahead = 1_000_000);
    let proxy = Proxy::start(&wrong.url()).await;
    proxy.on_method("eth_feeHistory", |_| {
        Action::rewrite(|mut history| {
            history["oldestBlock"] = "0xfffff".into();
            history
        })
    });
    let config = format!("chains.local.rpc = {:?}", [proxy.url(), &chain.url()]);
    let stage = Stage::on(chain, &config).await;
    let id = stage.pay(0).await;
    stage.wait_for_state(&id, "confirmed").await;
    let history = stage.history(&id).await;
    assert!(history.iter().any(|entry| entry["kind"] == "bound" && entry["height"].is_u64()), "{history:?}");
    assert!(history.iter().all(|entry| entry["height"].as_u64() < Some(1_000_000)), "{history:?}");
    let wallet = stage.wallet_where("it is noticed", |wallet| wallet["providers"][0]["healthy"] == false).await;
    assert_eq!(wallet["providers"][1]["healthy"], true);

    wrong.heal();
    proxy.heal();
    stage.restart().await;
    stage.finish([0]).await;
}

//! A provider overstates its head by a million.

use super::*;
use crate::faults::stage::sandbox;

#[tokio::test]
async fn an_overstated_head_stays_out_of_the_journal_and_the_next_start_is_normal() {
    let (stage, [wrong, _]) = with_providers(sandbox(|_| {}), "").await;
    wrong.faults(|faults| faults.head_ahead = 1_000_000);
    stage.restart().await;
    let id = stage.pay(0).await;
    stage.wait_for_state(&id, "confirmed").await;
    let history = stage.history(&id).await;
    assert!(history.iter().any(|entry| entry["kind"] == "bound" && entry["height"].is_u64()), "{history:?}");
    assert!(history.iter().all(|entry| entry["height"].as_u64() < Some(1_000_000)), "{history:?}");
    let wallet = stage.wallet_where("it is noticed", |wallet| wallet["providers"][0]["healthy"] == false).await;
    assert_eq!(wallet["providers"][1]["healthy"], true);

    wrong.heal();
    stage.restart().await;
    stage.finish([0]).await;
}

//! A provider suggests a tip of a million gwei.

use sendonce_sandbox::GWEI;

use super::*;
use crate::faults::stage::sandbox;

#[tokio::test]
async fn one_providers_absurd_tip_is_not_paid() {
    const PAYMENTS: usize = 20;
    let (stage, [wrong, _]) = with_providers(sandbox(|_| {}), "").await;
    wrong.faults(|faults| faults.false_tip = Some(1_000_000 * GWEI));
    let before = stage.chain.balance(stage.wallet.address);
    stage.all_reach(&stage.pay_at_once(0..PAYMENTS).await, "confirmed").await;
    let each = (before - stage.chain.balance(stage.wallet.address)) / U256::from(PAYMENTS) - ether(AMOUNT);
    // The base fee and the honest tip are a gwei each.
    assert!(each < U256::from(21_000 * 3 * GWEI), "{each} wei in fees for each payment");
    stage.finish(0..PAYMENTS).await;
}

//! How many calls work costs.

use super::*;

/// Finality comes soon after the report, where a real chain takes a quarter of an hour.
async fn assert_a_lone_payment_is_cheap(known: KnownChain) {
    let finality = (known.block_time * known.confirmations.try_into().unwrap()).max(Duration::from_secs(10));
    let chain = KnownChain { finality, ..known }.start();
    let second = chain.add_endpoint().unwrap();
    let both =
        format!("chains.local.rpc = ['{}', '{}']\nchains.local.min_finality_depth = 1", chain.url(), second.url());
    let rig = Rig::on(chain, Policy::default(), &both).await.settled().await;
    let gateways = [rig.chain.gateway(), second.gateway()];
    second.gateway().take_usage();

    let ids = rig.pay(0..1).await;
    rig.finish(1).await;
    for usage in gateways.map(Gateway::take_usage) {
        assert!(usage.calls() <= 15, "{} calls until the report: {usage:?}", usage.calls());
    }
    rig.server.wait_for(&ids[0], |status| status["final"] == true).await;
    for usage in gateways.map(Gateway::take_usage) {
        assert!(usage.calls() <= 6, "{} calls more until final: {usage:?}", usage.calls());
    }
}

#[tokio::test]
async fn a_lone_payment_on_base_costs_each_provider_about_a_dozen_calls() {
    assert_a_lone_payment_is_cheap(KnownChain::BASE).await;
}

#[tokio::test]
async fn a_lone_payment_on_arbitrum_costs_each_provider_about_a_dozen_calls() {
    assert_a_lone_payment_is_cheap(KnownChain::ARBITRUM).await;
}

#[tokio::test]
async fn a_lone_payment_on_ethereum_costs_each_provider_about_a_dozen_calls() {
    assert_a_lone_payment_is_cheap(KnownChain::ETHEREUM).await;
}

#[tokio::test]
async fn slow_sends_that_are_served_in_series_are_not_repeated() {
    let policy = Policy { send_time: Duration::from_millis(250), ..Policy::default() };
    let rig = Rig::on(KnownChain::ARBITRUM.start_with_past(100, |_, _| {}), policy, "").await.settled().await;
    rig.pay(0..100).await;
    rig.finish(100).await;
    let usage = rig.usage();
    assert!(usage.calls_of(SEND) <= 115 && usage.calls() <= 800, "{usage:?}");
}

#[tokio::test]
async fn payments_that_wait_on_another_cost_no_calls_until_something_changes() {
    const WAITING: usize = 500;
    let rig = Rig::on(development_chain(), Policy::default(), "chains.local.confirmations = 3").await;
    let after = json!({ "after": rig.pay_held(1).await[0] });
    let requests = join_all((1..=WAITING).map(async |index| {
        let body = with(&rig.server.transfer_body(recipient(index), AMOUNT), after.clone());
        rig.server.write_until_accepted(TRANSFER, &key(index), &body).await
    }));
    rig.within_deadline("acceptance", requests).await;

    // The first payment is still watched, and may be bumped.
    let while_unmined = usage_in_five_blocks(&rig).await;

    // When it completes, the wallet has nothing left for the others.
    let wallet = rig.server.get("/api/wallets").await.json["wallets"][0]["address"].as_str().unwrap().parse().unwrap();
    rig.chain.hold(false);
    eventually("the first is mined", async || rig.chain.nonce(wallet) == 1).await;
    rig.chain.set_balance(wallet, 0);
    rig.finish(1).await;
    let while_unfunded = usage_in_five_blocks(&rig).await;
    for usage in [while_unfunded, while_unmined] {
        assert!(usage.calls() <= 40, "{} calls in five blocks: {usage:?}", usage.calls());
    }

    rig.chain.fund(wallet, ETHER);
    rig.finish(1 + WAITING).await;
}

/// After three blocks in which the server can act on what last changed.
async fn usage_in_five_blocks(rig: &Rig) -> Usage {
    let height = rig.chain.block_number();
    eventually("three blocks", async || rig.chain.block_number() >= height + 3).await;
    rig.chain.gateway().take_usage();
    eventually("five more", async || rig.chain.block_number() >= height + 8).await;
    rig.usage()
}

//! A limit on calls a second costs time, and nothing else.

use super::*;

#[tokio::test]
async fn a_hundred_payments_at_ten_calls_a_second_complete_with_few_calls_wasted() {
    let rig = Rig::start(limited(10, OverLimit::EachCall)).await.settled().await;
    rig.pay(0..100).await;
    rig.finish(100).await;
    let usage = rig.usage();
    assert!(usage.calls() <= 400 && usage.refusals() <= usage.calls() / 5, "{usage:?}");
}

#[tokio::test]
async fn twenty_payments_complete_at_two_calls_a_second() {
    // Here even a batch of three can never pass.
    let rig = Rig::on(KnownChain::BASE.start(), limited(2, OverLimit::WholeRequest), "").await;
    rig.pay(0..20).await;
    rig.finish(20).await;
}

#[tokio::test]
async fn fifty_wallets_share_ten_calls_a_second() {
    let chain = development_chain();
    chain.gateway().set_policy(limited(10, OverLimit::WholeRequest));
    let mut builder = server().chain(chain.chain_id(), &chain.url());
    for number in 0..50 {
        builder = builder.wallet(&format!("w{number}"), &funded_wallet(&chain));
    }
    let rig = Rig { server: builder.start().await, chain };
    let requests = join_all((0..100).map(async |index| {
        let wallet = json!({ "wallet": format!("w{}", index % 50) });
        let body = with(&rig.server.transfer_body(recipient(index), AMOUNT), wallet);
        rig.server.write_until_accepted(TRANSFER, &key(index), &body).await
    }));
    rig.within_deadline("acceptance", requests).await;
    rig.finish(100).await;
}

#[tokio::test]
async fn the_receipts_of_thirty_payments_in_one_block_are_read_once() {
    let rig = Rig::start(Policy::default()).await;
    rig.pay_held(30).await;
    rig.chain.gateway().set_policy(without_block_receipts(25));
    rig.chain.gateway().take_usage();
    rig.chain.hold(false);
    rig.finish(30).await;
    // A few may be asked for before the block is there.
    assert!(rig.usage().served_of("eth_getTransactionReceipt") <= 35, "{:?}", rig.usage());
}

#[tokio::test]
async fn throttling_that_outlasts_the_evidence_deadline_makes_nothing_uncertain() {
    let rig = Rig::on(development_chain(), Policy::default(), "chains.local.evidence_deadline = '2s'").await;
    rig.pay_held(30).await;
    // The receipts alone now take six seconds.
    rig.chain.gateway().set_policy(without_block_receipts(5));
    rig.chain.hold(false);
    rig.finish(30).await;
}

#[tokio::test]
async fn a_request_that_cannot_be_checked_in_time_gets_503_and_leaves_its_key_unused() {
    let rig = Rig::start(Policy::default()).await.settled().await;
    rig.chain.gateway().set_policy(limited(0, OverLimit::WholeRequest));
    let refused = rig.within_deadline("the request", rig.server.transfer(&key(0), recipient(1), AMOUNT)).await;
    assert!(refused.header("retry-after").is_some_and(|wait| wait.parse::<u64>().is_ok()), "{refused:?}");
    refused.expect_status(503);

    // A key that was bound would refuse another recipient.
    rig.chain.gateway().set_policy(Policy::default());
    rig.pay(0..1).await;
    rig.finish(1).await;
    assert_eq!(rig.chain.balance(recipient(1)), U256::ZERO);
}

fn without_block_receipts(calls_per_second: u32) -> Policy {
    Policy { forbidden: vec!["eth_getBlockReceipts"], ..limited(calls_per_second, OverLimit::EachCall) }
}

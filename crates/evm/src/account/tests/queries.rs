use sendonce_core::NATIVE;
use sendonce_core::port::{Sequence, SlotStates};

use super::*;

#[tokio::test]
async fn each_query_shows_its_own_fact_in_few_calls() {
    let bench = Bench::with_args(&["--slots-in-an-epoch", "1"]).await;
    let token = bench.deploy("Token", &[&6]).await;
    bench.node.submit(token.transaction("mint", &[&bench.wallet.address, &77])).await;
    bench.mined(0, pay(1)).await;
    bench.node.mine(8).await;
    let waiting = Watched { looks_spent: false, ..bench.pooled(1, pay(1)).await };
    let account = &bench.account;

    let SlotStates::Sequence(sequence) = state(account).await.unwrap().slots else { panic!("no nonces") };
    assert_eq!(sequence, Sequence { next: 1, pending: 2, highest: 2, highest_next: 1, queued_to: None });
    assert_eq!(balance(account, NATIVE).await, Some(bench.node.balance(bench.wallet.address).await));
    assert_eq!(balance(account, &format!("{:#x}", token.address)).await, Some(U256::from(77)));
    assert_eq!(balance(account, &format!("{:#x}", recipient(5))).await, None);
    let (height, market) = fees(account).await;
    assert!(height == 10 && market.base > 0 && market.tip > 0 && !market.one_price, "{height}: {market:?}");
    assert!(matches!(ask(account, Query::CancelUnits).await, Some(Observation::CancelUnits(21_000))));
    let tip = tips(account, &[2, 99], &[3, 9]).await.remove(0);
    assert_eq!((tip.head, tip.finalized), (10, Some(8)));
    assert_eq!(tip.hashes, [(2, bench.hash_at(2).await), (3, bench.hash_at(3).await)].into());
    assert!(bench.spends(&[waiting]).await.found.is_empty());

    let finality = BlocksQuery { awaiting_finality: vec![2, 3], ..BlocksQuery::default() };
    for (query, most_calls) in [
        (Query::Account(AccountQuery::default()), 3),
        (Query::OutsideUse { expected: 2..=2 }, 1),
        (Query::Fees, 2),
        (Query::Balance { asset: NATIVE.into(), afresh: false }, 1),
        (Query::Blocks(finality), 2),
    ] {
        outlive_shared_answers(account).await;
        let before = bench.calls();
        assert_eq!(account.ask(query.clone()).await.len(), 1);
        assert!(bench.calls() - before <= most_calls, "{query:?}: {:?}", bench.proxy.counts());
    }
}

#[tokio::test]
async fn an_unexpected_pending_nonce_brings_the_whole_account() {
    let bench = Bench::start().await;
    bench.pooled(0, pay(1)).await;
    let answer = async |expected| ask(&bench.account, Query::OutsideUse { expected }).await;
    assert!(matches!(answer(0..=1).await, Some(Observation::NoOutsideUse)));
    assert!(matches!(answer(0..=0).await, Some(Observation::Account(_))));
}

#[tokio::test]
async fn a_node_without_fee_history_or_a_base_fee_has_one_price() {
    let bench = Bench::with_args(&["--hardfork", "berlin", "--gas-price", "7000"]).await;
    bench.proxy.on_method("eth_feeHistory", |_| refuse("Method not found"));
    bench.node.mine(2).await;
    for _ in 0..2 {
        let (height, market) = fees(&bench.account).await;
        assert_eq!((height, market.one_price, market.base), (2, true, 7_000));
        outlive_shared_answers(&bench.account).await;
    }
    assert_eq!(bench.proxy.count("eth_feeHistory"), 1);
}

#[tokio::test]
async fn a_depth_stands_in_for_finality_only_where_the_tag_was_never_seen() {
    let bench = Bench::start().await;
    bench.node.rpc("anvil_mine", json!([70])).await;
    assert!(tips(&bench.account, &[], &[1]).await[0].finalized.is_some());
    bench
        .proxy
        .set_rule(|call| if call.params[0] == "finalized" { refuse("unknown block") } else { kit::Action::Forward });
    outlive_shared_answers(&bench.account).await;
    assert_eq!(tips(&bench.account, &[], &[1]).await[0].finalized, None);
    let fresh = account(&bench.wallet, &[bench.proxy.url()], &[]);
    assert_eq!(tips(&fresh, &[], &[1]).await[0].finalized, Some(6));
}

#[tokio::test]
async fn remembered_hashes_do_not_survive_a_reorg() {
    let bench = Bench::start().await;
    bench.node.mine(2).await;
    bench.mined(0, pay(1)).await;
    bench.node.mine(2).await;
    let before = tips(&bench.account, &[2, 3, 4, 5], &[]).await.remove(0).hashes;
    bench.node.rpc("anvil_reorg", json!([3, []])).await;
    let after = tips(&bench.account, &[2, 3, 4, 5], &[]).await.remove(0).hashes;
    assert_ne!(before[&3], after[&3]);
    for height in 2..=5 {
        assert_eq!(after[&height], bench.hash_at(height).await);
    }
}

#[tokio::test]
async fn the_sequence_is_what_a_majority_has_reached_beside_the_highest_claim() {
    let bench = Bench::start().await;
    bench.proxy.on_method("eth_getTransactionCount", |_| answer(json!("0x9")));
    let (wrong, honest) = (bench.proxy.url(), bench.node.url());
    for urls in [&[wrong, honest][..], &[wrong, honest, honest]] {
        let account = account(&bench.wallet, urls, &[]);
        let SlotStates::Sequence(sequence) = state(&account).await.unwrap().slots else { panic!("no nonces") };
        assert_eq!(sequence, Sequence { next: 0, pending: 0, highest: 9, highest_next: 9, queued_to: None });
    }
}

#[tokio::test]
async fn block_time_is_learnt_from_timestamps_but_not_from_a_chain_at_rest() {
    for (seconds, learnt) in [(12, Some(12_000)), (3_600, None)] {
        let bench = Bench::start().await;
        bench.node.rpc("anvil_setBlockTimestampInterval", json!([seconds])).await;
        bench.node.mine(10).await;
        state(&bench.account).await.unwrap();
        assert_eq!(bench.account.observer.network.follower.conditions().block_time, learnt);
    }
}

#[tokio::test]
async fn a_cancel_gets_the_gas_that_the_chain_asks_for() {
    let bench = Bench::start().await;
    bench.proxy.on_method("eth_estimateGas", |_| answer(json!("0x186a0")));
    assert!(matches!(ask(&bench.account, Query::CancelUnits).await, Some(Observation::CancelUnits(200_000))));
}

#[tokio::test]
async fn a_guards_event_is_found_for_this_wallet_and_work_id_alone() {
    let bench = Bench::start().await;
    let payout = bench.deploy("GuardedPayout", &[&bench.wallet.address]).await;
    let guarded = |id: B256| Action { guard: Some(id), ..call(&payout, "pay", &[&id, &recipient(0), &0]) };
    let (done, not_done) = (guarded(B256::repeat_byte(1)), guarded(B256::repeat_byte(2)));
    let slot = bench.mined(0, done.clone()).await;
    bench.node.mine(2).await;
    for view_works in [true, false] {
        bench.proxy.on_method(
            "eth_call",
            move |_| if view_works { kit::Action::Forward } else { refuse("execution reverted") },
        );
        let events = guard_events(&bench.account, vec![intent(not_done.clone()), intent(done.clone())]).await;
        let [(_, tx, block)] = events.found[..] else { panic!("{events:?}") };
        assert_eq!((tx, block.height, block.hash), (slot.attempts[0].0, 2, events.tips[0].hashes[&2]));
    }
}

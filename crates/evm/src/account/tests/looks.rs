use sendonce_core::NATIVE;
use sendonce_core::port::Sequence;

use super::*;

#[tokio::test]
async fn a_look_shows_the_account_and_the_market_in_few_calls() {
    let bench = Bench::with_args(&["--slots-in-an-epoch", "1"]).await;
    let token = bench.deploy("Token", &[&6]).await;
    bench.node.submit(token.transaction("mint", &[&bench.wallet.address, &77])).await;
    bench.mined(0, pay(1)).await;
    bench.node.mine(8).await;
    let waiting = bench.pooled(1, pay(1)).await;
    let (token, no_token) = (format!("{:#x}", token.address), format!("{:#x}", recipient(5)));
    let look = Look { tokens: vec![token.clone(), no_token], heights: vec![2, 3, 99], ..watching(&[waiting]) };
    let view = bench.account.look(look).await.unwrap();

    assert_eq!(view.sequence, Some(Sequence { next: 1, pending: 2 }));
    let coin = bench.node.balance(bench.wallet.address).await;
    assert_eq!(view.balances, [(NATIVE.into(), coin), (token, U256::from(77))].into());
    let market = view.market.unwrap();
    assert!(market.base > 0 && market.tip > 0 && !market.one_price && market.cancel_units == 21_000, "{market:?}");
    let sight = &view.sights[0];
    assert_eq!((sight.head, sight.finalized), (10, Some(8)));
    assert_eq!(sight.hashes, [(2, bench.hash_at(2).await), (3, bench.hash_at(3).await)].into());
    assert!(view.spends.is_empty());

    bench.look(&[]).await;
    let before = bench.calls();
    bench.look(&[]).await;
    assert!(bench.calls() - before <= 8, "{:?}", bench.proxy.counts());
    let before = bench.calls();
    bench.account.look(Look { finality_only: true, heights: vec![2, 3], ..Look::default() }).await.unwrap();
    assert_eq!(bench.calls() - before, 3);
}

#[tokio::test]
async fn a_node_without_fee_history_or_a_base_fee_has_one_price() {
    let bench = Bench::with_args(&["--hardfork", "berlin", "--gas-price", "7000"]).await;
    bench.proxy.on_method("eth_feeHistory", |_| refuse("Method not found"));
    bench.node.mine(2).await;
    for _ in 0..2 {
        let view = bench.look(&[]).await;
        assert_eq!(view.market.map(|market| (market.one_price, market.base)), Some((true, 7_000)));
        assert_eq!(view.sights[0].head, 2);
    }
    assert_eq!(bench.proxy.count("eth_feeHistory"), 1);
}

#[tokio::test]
async fn a_depth_stands_in_for_finality_only_where_the_tag_was_never_seen() {
    let bench = Bench::start().await;
    bench.node.rpc("anvil_mine", json!([70])).await;
    assert!(bench.look(&[]).await.sights[0].finalized.is_some());
    bench
        .proxy
        .set_rule(|call| if call.params[0] == "finalized" { refuse("unknown block") } else { kit::Action::Forward });
    assert_eq!(bench.look(&[]).await.sights[0].finalized, None);
    let fresh = account(&bench.wallet, &[bench.proxy.url()], &[]);
    assert_eq!(fresh.look(Look::default()).await.unwrap().sights[0].finalized, Some(6));
}

#[tokio::test]
async fn remembered_hashes_do_not_survive_a_reorg() {
    let bench = Bench::start().await;
    bench.node.mine(2).await;
    bench.mined(0, pay(1)).await;
    bench.node.mine(2).await;
    let look = Look { finality_only: true, heights: vec![2, 3, 4, 5], ..Look::default() };
    let before = bench.account.look(look.clone()).await.unwrap().sights.remove(0).hashes;
    bench.node.rpc("anvil_reorg", json!([3, []])).await;
    let after = bench.account.look(look).await.unwrap().sights.remove(0).hashes;
    assert_ne!(before[&3], after[&3]);
    for height in 2..=5 {
        assert_eq!(after[&height], bench.hash_at(height).await);
    }
}

#[tokio::test]
async fn the_sequence_comes_from_the_provider_with_the_highest_head() {
    let bench = Bench::start().await;
    bench.node.mine(2).await;
    let stuck = Anvil::start().await;
    stuck.rpc("anvil_setNonce", json!([bench.wallet.address, "0x9"])).await;
    let account = account(&bench.wallet, &[stuck.url(), bench.node.url()], &[]);
    eventually("a view with both providers", || async {
        let view = account.look(Look::default()).await.unwrap();
        view.sights.len() == 2 && {
            assert_eq!((view.sights[0].head, view.sequence.unwrap().next), (2, 0));
            true
        }
    })
    .await;
}

#[tokio::test]
async fn block_time_is_learnt_from_timestamps_but_not_from_a_chain_at_rest() {
    for (seconds, learnt) in [(12, Some(12_000)), (3_600, None)] {
        let bench = Bench::start().await;
        bench.node.rpc("anvil_setBlockTimestampInterval", json!([seconds])).await;
        bench.node.mine(10).await;
        bench.look(&[]).await;
        assert_eq!(bench.look(&[]).await.block_time, learnt);
    }
}

#[tokio::test]
async fn a_cancel_gets_the_gas_that_the_chain_asks_for() {
    let bench = Bench::start().await;
    bench.proxy.on_method("eth_estimateGas", |_| answer(json!("0x186a0")));
    assert_eq!(bench.look(&[]).await.market.unwrap().cancel_units, 200_000);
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
        let look = Look { guarded: vec![intent(not_done.clone()), intent(done.clone())], ..Look::default() };
        let view = bench.account.look(look).await.unwrap();
        let [(_, tx, block)] = view.guards[..] else { panic!("{:?}", view.guards) };
        assert_eq!((tx, block.height, block.hash), (slot.attempts[0].0, 2, view.sights[0].hashes[&2]));
    }
}

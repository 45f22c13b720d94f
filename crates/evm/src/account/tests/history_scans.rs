use sendonce_core::port::{HistoryScan, HistoryScanEnd, OutsideTx};

use super::*;

/// What all the rounds of a history scan found, oldest first.
struct Whole {
    transactions: Vec<OutsideTx>,
    gap: Option<String>,
}

/// Goes on for as long as the rounds come somewhere.
async fn history_scan(bench: &Bench, from: Position, to: Position, since_height: u64) -> Option<Whole> {
    let account = account(&bench.wallet, &[bench.proxy.url()], &[]);
    let (mut history_scan, mut transactions) = (HistoryScan::new(Some((from, to)), since_height), Vec::new());
    for _ in 0..100 {
        let round = account.history_scan(history_scan.clone()).await?;
        transactions.splice(..0, round.transactions);
        match round.end {
            HistoryScanEnd::Finished { gap } => return Some(Whole { transactions, gap }),
            HistoryScanEnd::Unfinished(progress) => history_scan.progress = Some(Box::new(progress)),
        }
    }
    panic!("it does not end: {history_scan:?}")
}

/// Payments of 1 to 4 wei, in blocks 21, 42, 63 and 84.
async fn sparse_history() -> Bench {
    let bench = Bench::start().await;
    for wei in 1..=4 {
        bench.node.rpc("anvil_mine", json!([20])).await;
        bench.outside(recipient(0), wei).await;
    }
    bench
}

#[tokio::test]
async fn the_same_transactions_are_read_by_every_means() {
    let bench = sparse_history().await;
    for pruned in [None, Some(false), Some(true)] {
        bench.proxy.set_rule(move |call| pruned.map_or(kit::Action::Forward, |pruned| geth(call, pruned)));
        let Whole { transactions, gap } = history_scan(&bench, 1, 3, 0).await.unwrap();
        let read: Vec<_> = transactions.iter().map(|outside| (outside.height, outside.actions.clone())).collect();
        assert_eq!((read, gap), (vec![(Some(42), vec![pay(2).digest()]), (Some(63), vec![pay(3).digest()])], None));

        assert_eq!(history_scan(&bench, 0, 4, 21).await.unwrap().gap, None);
        let Whole { transactions, gap } = history_scan(&bench, 0, 4, 43).await.unwrap();
        assert!(transactions.len() == 2 && gap.unwrap().starts_with("2 of "), "{pruned:?}");
    }
}

#[tokio::test]
async fn pruned_blocks_are_a_gap_and_a_passing_fault_is_not() {
    let bench = sparse_history().await;
    let at_block = |height: &'static str, action: fn() -> kit::Action| {
        bench.proxy.on_method("eth_getBlockByNumber", move |call| {
            if call.params[0] == height { action() } else { kit::Action::Forward }
        });
    };
    at_block("0x15", || refuse("pruned history unavailable"));
    let Whole { transactions, gap } = history_scan(&bench, 0, 4, 0).await.unwrap();
    assert!(transactions.len() == 3 && gap.unwrap().starts_with("1 of "));
    at_block("0x15", || kit::Action::ForwardThenDrop);
    assert!(history_scan(&bench, 0, 4, 0).await.is_none());
    at_block("0x54", || answer(Value::Null));
    assert!(history_scan(&bench, 0, 4, 0).await.is_none());
    bench.proxy.heal();
    assert!(history_scan(&bench, 0, 5, 0).await.is_none());
}

#[tokio::test]
async fn many_transactions_in_few_blocks_take_few_calls() {
    let bench = Bench::with_args(&["--gas-limit", "2100000"]).await;
    bench.burst(0..300).await;
    bench.node.mine(3).await;
    // The follower's first calls are made once for the chain, and not for each history scan.
    state(&bench.account).await.unwrap();
    let before = bench.calls();
    let round = bench.account.history_scan(HistoryScan::new(Some((0, 300)), 0)).await.unwrap();
    assert_eq!((round.transactions.len(), round.end), (300, HistoryScanEnd::Finished { gap: None }));
    // Each of the three blocks that hold them also has its receipts read.
    assert!(bench.calls() - before < 10 + 3, "{:?}", bench.proxy.counts());
}

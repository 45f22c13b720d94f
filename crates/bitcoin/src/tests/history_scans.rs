//! Reading the past in rounds.

use sendonce_testkit::{Action as Rule, Answer as Reply};

use super::*;

/// Ends a round at this block.
fn refuse_block(proxy: &Proxy, hash: BlockHash) {
    proxy.on_method("getblock", move |call| {
        if call.params[0] == json!(hash) {
            Rule::Answer(Reply::Error(-32_603, "not now".into()))
        } else {
            Rule::Forward
        }
    });
}

/// A new process, which has no block in its cache.
fn restarted(rig: &Rig, proxy: &Proxy) -> Rig {
    let mut new = Rig::through(&rig.node, &[proxy.url()], &rig.descriptor);
    new.checkpoints = rig.checkpoints.clone();
    new.restart();
    new
}

/// Only the coin that it spends shows that it is a `tr` wallet's.
async fn sweep(rig: &mut Rig, coin: Coin) -> Signed {
    let mut draft = rig.draft(Purpose::Pay, &[coin], &[bitcoin_recipient(1)], COIN - PAYMENT).await;
    draft.terms.change.clear();
    rig.send(draft).await
}

fn ids(transactions: &[OutsideTx]) -> Vec<TxId> {
    transactions.iter().map(|tx| tx.tx).collect()
}

#[tokio::test]
async fn a_history_scan_goes_on_after_an_error_and_a_restart_with_the_coins_that_it_came_across() {
    let (mut lost, proxy) = proxied(&one_key("tr")).await;
    let [coin] = lost.fund().await;
    let swept = sweep(&mut lost, coin).await;
    let blocks = lost.node.mine(2).await;
    let mut rig = Rig::through(&lost.node, &[proxy.url()], &lost.descriptor);
    rig.read().await;

    refuse_block(&proxy, blocks[0]);
    let mut history_scan = HistoryScan::new(None, 0);
    while rig.history_scan_round(&mut history_scan).await.is_some() {}
    assert_eq!(history_scan.progress.as_ref().unwrap().steps_left, 2);

    proxy.heal();
    let before = proxy.count("getblock");
    let Findings { transactions, gap } = restarted(&rig, &proxy).finish_history_scan(history_scan).await;
    assert_eq!((ids(&transactions), gap, proxy.count("getblock") - before), (vec![swept.hash], None, 2));
}

#[tokio::test]
async fn a_history_scan_reads_again_what_a_reorg_replaced_between_its_rounds() {
    let (mut lost, proxy) = proxied(&one_key("tr")).await;
    let [coin] = lost.fund().await;
    let first = sweep(&mut lost, coin).await;
    let rival = lost.sign(lost.draft(Purpose::Pay, &[coin], &[bitcoin_recipient(2)], FEE).await).await;
    let blocks = lost.node.mine(3).await;
    let mut rig = Rig::through(&lost.node, &[proxy.url()], &lost.descriptor);
    rig.read().await;
    refuse_block(&proxy, blocks[2]);
    let (mut history_scan, mut found) = (HistoryScan::new(None, 100), Vec::new());
    while let Some(round) = rig.history_scan_round(&mut history_scan).await {
        found.extend(round.transactions);
    }
    assert_eq!(ids(&found), [first.hash]);

    rig.node.invalidate_block(blocks[0]).await;
    rig.node.rpc("generateblock", json!(["raw(51)", [alloy_primitives::hex::encode(&rival.bytes)]])).await;
    rig.node.mine(4).await;
    let Findings { transactions, .. } = rig.finish_history_scan(history_scan).await;
    assert_eq!(ids(&transactions), [rival.hash]);
    assert!(!transactions[0].summary.contains("may be a deposit"), "its coin is known to be the wallet's");
}

#[tokio::test]
async fn an_audit_goes_on_from_its_last_round() {
    let (mut rig, proxy) = proxied(&one_key("wpkh")).await;
    let [first, second] = rig.fund().await;
    let mut audit_reader = rig.chain.clone().audit_reader("", false).unwrap();
    for checkpoint in &rig.checkpoints {
        audit_reader.learn(checkpoint).unwrap();
    }
    let early = rig.pay(&[first], 0, FEE).await;
    rig.node.mine(1).await;
    let late = rig.pay(&[second], 1, FEE).await;
    refuse_block(&proxy, rig.node.mine(1).await[0]);

    let mut history_scan = HistoryScan::new(None, 0);
    let HistoryScanRound { transactions, end } = audit_reader.history_scan(&history_scan).await.unwrap();
    let HistoryScanEnd::Unfinished(progress) = end else { panic!("{end:?}") };
    assert_eq!(ids(&transactions), [early.hash]);
    history_scan.progress = Some(progress.into());
    assert!(audit_reader.history_scan(&history_scan).await.is_none());
    proxy.heal();
    let HistoryScanRound { transactions, end } = audit_reader.history_scan(&history_scan).await.unwrap();
    assert_eq!((ids(&transactions), end), (vec![late.hash], HistoryScanEnd::Finished { gap: None }));
}

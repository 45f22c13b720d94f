//! Transactions of the wallet that its journal does not hold.

use super::*;

#[tokio::test]
async fn a_foreign_spend_of_the_pinned_coin_is_reported_with_its_payments() {
    let (mut rig, [coin]) = Rig::funded().await;
    let mut twin = rig.twin().await;
    rig.pay(&[coin], 0, FEE).await;
    let foreign = twin.pay(&[coin], 0, 2 * FEE).await;
    let seen = rig.read().await;
    assert!(seen.sent_outside && seen.pooled.is_empty() && seen.spends.is_empty() && usable(&seen).is_empty());

    rig.node.mine(1).await;
    rig.restart();
    let seen = rig.read().await;
    let spend = only_spend(&seen);
    let Finding::Foreign { actions, to_self, summary, .. } = &spend.finding else { panic!("{spend:?}") };
    assert_eq!((spend.tx, actions, *to_self), (foreign.hash, &vec![rig.watched[0].intents[0].action.digest()], false));
    assert_eq!(*summary, format!("pays 0.001 BTC to {}", bitcoin_recipient(0)));
    assert!(!seen.sent_outside, "it was reported while in the mempool");
}

#[tokio::test]
async fn a_foreign_spend_of_another_input_is_a_loss_at_confirmed_depth() {
    let (mut rig, [pinned, extra]) = Rig::funded().await;
    rig.sign(rig.draft(Purpose::Pay, &[pinned, extra], &[bitcoin_recipient(0)], FEE).await).await;
    let foreign = rig.twin().await.pay(&[extra], 1, FEE).await;
    rig.node.mine(1).await;
    let seen = rig.read().await;
    assert!(seen.sent_outside && seen.losses.is_empty() && seen.spends.is_empty());
    rig.node.mine(1).await;
    let seen = rig.read().await;
    assert_eq!(seen.losses, [Loss { position: 0, input: extra.outpoint, spent_by: Some(foreign.hash) }]);
    assert!(!seen.sent_outside);
}

#[tokio::test]
async fn a_lost_cancel_is_not_taken_for_a_child() {
    let (mut rig, [coin]) = Rig::funded().await;
    let mut twin = rig.twin().await;
    twin.send(twin.draft(Purpose::Cancel, &[coin], &[], FEE).await).await;
    assert!(rig.read().await.sent_outside);
}

#[tokio::test]
async fn a_new_journal_notices_earlier_payments_and_a_history_scan_lists_them() {
    let node = node().await;
    for descriptor in [one_key("wpkh"), one_key("tr"), two_branches("wpkh"), one_branch("tr")] {
        let mut lost = Rig::new(&node, &descriptor);
        let [first, second] = lost.fund().await;
        let mined = lost.pay(&[first], 0, FEE).await;
        assert!(Rig::new(&node, &descriptor).read().await.sent_outside, "a coin is being spent");
        node.mine(1).await;
        let height = node.height().await;
        let mut rig = Rig::new(&node, &descriptor);
        assert!(rig.read().await.sent_outside, "it holds change");
        rig.restart();
        assert!(!rig.read().await.sent_outside);

        let waiting = lost.pay(&[second], 1, FEE).await;
        let chained = lost.pay(&[change_of(&waiting)], 2, FEE).await;
        let digest = |slot: usize| vec![lost.watched[slot].intents[0].action.digest()];
        let expected =
            [(mined.hash, Some(height), digest(0)), (waiting.hash, None, digest(1)), (chained.hash, None, digest(2))];
        for (since, has_gap) in [(0, false), (height, descriptor.starts_with("tr"))] {
            let Findings { transactions, gap } = rig.history_scan(since).await;
            let listed: Vec<_> = transactions.into_iter().map(|tx| (tx.tx, tx.height, tx.actions)).collect();
            assert_eq!((listed, gap.is_some()), (expected.to_vec(), has_gap));
        }
        node.mine(1).await;
    }
}

#[tokio::test]
async fn a_restored_journal_reads_what_it_lacks_even_with_no_change() {
    let mut rig = Rig::new(&node().await, &one_key("tr"));
    let [first, second] = rig.fund().await;
    let since = rig.node.height().await + 1;
    let mut later = rig.twin().await;
    rig.pay(&[first], 0, FEE).await;
    let mut sweep = later.draft(Purpose::Pay, &[second], &[bitcoin_recipient(1)], COIN - PAYMENT).await;
    sweep.terms.change.clear();
    let sweep = later.send(sweep).await;
    rig.node.mine(40).await;
    rig.restart();
    assert!(rig.read().await.sent_outside);
    rig.read().await;
    let Findings { transactions, gap } = rig.history_scan(since).await;
    assert_eq!((Vec::from_iter(transactions.iter().map(|tx| tx.tx)), gap), (vec![sweep.hash], None));
}

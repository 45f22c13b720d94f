//! Checkpoints, long stops and pruned blocks.

use sendonce_testkit::{Action as Rule, Answer as Reply};

use super::*;
use crate::block_reader::MAX_BLOCKS_BEHIND;

/// Makes the node look pruned up to its present head. Really pruning takes more than a hundred megabytes of blocks.
async fn prune(node: &Regtest, proxy: &Proxy) {
    let head = node.height().await;
    let gone = node.batch("getblockhash", &Vec::from_iter((0..=head).map(|height| json!([height])))).await;
    proxy.set_rule(move |call| match call.method.as_str() {
        "getblockchaininfo" => Rule::rewrite(move |mut info| {
            info["pruneheight"] = json!(head + 1);
            info
        }),
        "getblock" | "getrawtransaction"
            if call.params.as_array().unwrap().iter().any(|param| gone.contains(param)) =>
        {
            Rule::Answer(Reply::Error(-1, "Block not available (pruned data)".into()))
        }
        _ => Rule::Forward,
    });
}

#[tokio::test]
async fn a_restart_goes_on_from_the_checkpoints_without_a_scan() {
    let (mut rig, proxy) = proxied(&one_key("wpkh")).await;
    let [coin] = rig.fund().await;
    rig.node.mine(1).await;
    assert_eq!(rig.read().await.checkpoint, None);
    let signed = rig.pay(&[coin], 0, FEE).await;
    rig.node.mine(50).await;
    for _ in 0..3 {
        rig.restart();
        let seen = rig.read().await;
        assert_receipt(&seen, &signed, FEE);
        assert_eq!((usable(&seen), seen.sent_outside), (vec![change_of(&signed)], false));
    }
    assert_eq!(proxy.count("scantxoutset"), 1);

    rig.watched.clear();
    rig.read().await;
    let state = crate::saved_state::SavedState::restore(&rig.checkpoints).unwrap().state;
    assert_eq!((state.coins.len(), state.spenders.len(), state.known.len(), state.blocks.len()), (1, 0, 0, 31));
}

#[tokio::test]
async fn the_watched_range_grows_past_each_address_that_is_paid() {
    let mut rig = Rig::new(&node().await, &one_branch("wpkh"));
    for index in [900, 1_300] {
        rig.deposit(index).await;
    }
    assert_eq!(rig.read().await.coins.len(), 2);
    rig.deposit(1_790).await;
    rig.deposit(2_200).await;
    assert_eq!(rig.read().await.coins.len(), 4);
    rig.restart();
    let far = rig.deposit(2_690).await;
    assert_eq!(rig.read().await.coins.len(), 5);
    rig.pay(&[far], 0, FEE).await;
}

#[tokio::test]
async fn a_long_stop_is_bridged_by_a_scan_that_keeps_track_of_slots() {
    let (mut rig, proxy) = proxied(&one_key("wpkh")).await;
    let [coin] = rig.fund().await;
    let signed = rig.pay(&[coin], 0, FEE).await;
    rig.node.mine(3).await;
    let deposit = rig.deposit(0).await;
    rig.node.mine(MAX_BLOCKS_BEHIND + 5).await;
    rig.restart();
    let seen = rig.read().await;
    assert_receipt(&seen, &signed, FEE);
    assert!(usable(&seen).contains(&deposit) && seen.coins.len() == 2 && !seen.sent_outside);
    assert_eq!((proxy.count("scantxoutset"), proxy.count("getblock")), (2, 1));
}

#[tokio::test]
async fn a_payment_in_a_pruned_block_is_known_by_its_change() {
    let (mut rig, proxy) = proxied(&one_key("wpkh")).await;
    let [coin] = rig.fund().await;
    let signed = rig.pay(&[coin], 0, FEE).await;
    rig.read().await;
    rig.node.mine(2).await;
    prune(&rig.node, &proxy).await;
    rig.node.mine(2).await;
    rig.restart();
    let seen = rig.read().await;
    assert_receipt(&seen, &signed, FEE);
    assert_eq!((coins(&seen), seen.sent_outside), (vec![change_of(&signed)], false));
}

#[tokio::test]
async fn what_pruned_blocks_hide_is_never_guessed() {
    let (mut rig, proxy) = proxied(&one_key("wpkh")).await;
    let [coin, _] = rig.fund().await;
    let mut sweep = rig.draft(Purpose::Pay, &[coin], &[bitcoin_recipient(0)], COIN - PAYMENT).await;
    sweep.terms.change.clear();
    rig.send(sweep).await;
    rig.node.mine(1).await;
    prune(&rig.node, &proxy).await;
    rig.node.mine(1).await;
    let seen = rig.read().await;
    assert!(seen.spends.is_empty() && seen.sent_outside && seen.coins.len() == 1);
    assert_eq!((seen.spent_unread, seen.losses), ([0].into(), vec![]));
    assert!(
        rig.history_scan(100).await.gap.unwrap().starts_with("Blocks 100 to 105 were not read: the node has pruned")
    );

    let mut new_journal = Rig::through(&rig.node, &[proxy.url()], &rig.descriptor);
    assert!(new_journal.read().await.sent_outside, "its one coin may be change");
}

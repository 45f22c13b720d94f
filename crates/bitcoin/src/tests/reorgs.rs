//! Blocks that are taken back.

use sendonce_testkit::Action as Rule;

use super::*;
use crate::transaction::shown;

#[tokio::test]
async fn a_payment_is_unspent_when_the_head_drops_and_found_again_in_its_new_block() {
    let (mut rig, [coin]) = Rig::funded().await;
    let signed = rig.pay(&[coin], 0, FEE).await;
    let blocks = rig.node.mine(3).await;
    assert_eq!(only_spend(&rig.read().await).block.hash, shown(blocks[0]));

    // The lane stops watching a slot once it has the receipt.
    let slots = std::mem::take(&mut rig.watched);
    rig.restart();
    rig.node.invalidate_block(blocks[0]).await;
    let seen = rig.read().await;
    assert_eq!((coins(&seen), seen.height, seen.sent_outside), (vec![coin], rig.node.height().await, false));
    rig.watched = slots;
    let seen = rig.read().await;
    assert!(seen.spends.is_empty() && seen.losses.is_empty() && seen.pooled[&0] == signed.hash);

    rig.node.mine_empty().await;
    let again = rig.node.mine(1).await[0];
    let seen = rig.read().await;
    assert_receipt(&seen, &signed, FEE);
    assert_eq!((only_spend(&seen).block.hash, coins(&seen)), (shown(again), vec![change_of(&signed)]));
}

#[tokio::test]
async fn a_block_that_was_dropped_with_nothing_in_its_place_is_reported() {
    let (mut rig, [coin]) = Rig::funded().await;
    rig.pay(&[coin], 0, FEE).await;
    let block = rig.node.mine(1).await[0];
    let height = rig.read().await.height;
    rig.watched.clear();
    rig.node.invalidate_block(block).await;
    assert_eq!(rig.read().await.tips[0].hashes[&height], ProviderTip::NO_BLOCK);
    assert_eq!(rig.tips(&[height]).await[0].hashes[&height], ProviderTip::NO_BLOCK);
    let rival = rig.node.mine_empty().await;
    assert_eq!(rig.tips(&[height]).await[0].hashes[&height], shown(rival));
}

#[tokio::test]
async fn a_hash_is_never_given_with_a_head_from_another_branch() {
    let (rig, proxy) = proxied(&one_key("wpkh")).await;
    let height = rig.node.height().await + 1;
    let lost = rig.node.mine(3).await;
    let old_head = rig.node.rpc("getblockchaininfo", json!([])).await;
    rig.node.invalidate_block(lost[0]).await;
    let rival = rig.node.mine_empty().await;
    proxy.on_method("getblockchaininfo", move |_| Rule::Answer(sendonce_testkit::Answer::Result(old_head.clone())));
    assert!(rig.tips(&[height]).await.is_empty());
    proxy.heal();
    let tips = rig.tips(&[height]).await;
    assert_eq!((tips[0].head, tips[0].hashes[&height]), (height, shown(rival)));
}

#[tokio::test]
async fn an_earlier_attempt_can_win_on_a_longer_chain() {
    let (mut rig, [coin]) = Rig::funded().await;
    let original = rig.pay(&[coin], 0, FEE).await;
    rig.pay(&[coin], 0, 2 * FEE).await;
    let block = rig.node.mine(1).await[0];
    rig.read().await;
    rig.node.invalidate_block(block).await;
    rig.node.rpc("generateblock", json!(["raw(51)", [alloy_primitives::hex::encode(&original.bytes)]])).await;
    rig.node.mine(2).await;
    let seen = rig.read().await;
    assert_receipt(&seen, &original, FEE);
    assert_eq!((coins(&seen), seen.sent_outside, rig.payments_to(0).await), (vec![change_of(&original)], false, 1));
}

#[tokio::test]
async fn an_input_that_a_reorg_removed_is_lost_until_it_returns() {
    let (mut rig, [pinned, extra]) = Rig::funded().await;
    rig.sign(rig.draft(Purpose::Pay, &[pinned, extra], &[bitcoin_recipient(0)], FEE).await).await;
    rig.node.invalidate_block(rig.block_of(&extra).await).await;
    for _ in 0..2 {
        let seen = rig.read().await;
        assert_eq!((coins(&seen), seen.losses, seen.sent_outside), (vec![pinned], vec![], false));
        rig.node.mine_empty().await;
    }
    rig.restart();
    assert_eq!(rig.read().await.losses, [Loss { position: 0, input: extra.outpoint, spent_by: None }]);
    rig.node.mine(1).await;
    let seen = rig.read().await;
    assert_eq!((seen.coins.len(), seen.losses), (2, vec![]));
}

fn assert_void(seen: &Shown) {
    assert!(
        matches!(&only_spend(seen).finding, Finding::Foreign { actions, to_self: false, .. } if actions.is_empty())
    );
    assert!(seen.coins.is_empty() && !seen.sent_outside);
}

#[tokio::test]
async fn a_pinned_deposit_that_was_double_spent_counts_as_spent() {
    let (mut payer, [source]) = Rig::funded().await;
    let mut rig = Rig::new(&payer.node, &one_key("wpkh"));
    let to = [rig.wallet.address().parse::<Address<_>>().unwrap().assume_checked()];
    rig.read().await;
    payer.send(payer.draft(Purpose::Pay, &[source], &to, FEE).await).await;
    let blocks = rig.node.mine(2).await;
    let pinned = usable(&rig.read().await);
    rig.sign(rig.draft(Purpose::Cancel, &pinned, &[], FEE).await).await;

    rig.node.invalidate_block(blocks[0]).await;
    assert!(rig.read().await.spends.is_empty());
    rig.restart();
    let rival = payer.pay(&[source], 0, 2 * FEE).await;
    rig.node.mine(1).await;
    let seen = rig.read().await;
    assert_void(&seen);
    assert_eq!(only_spend(&seen).tx, rival.hash);
}

#[tokio::test]
async fn a_pinned_coinbase_that_was_orphaned_counts_as_spent() {
    let mut rig = Rig::new(&node().await, &one_key("wpkh"));
    let block = rig.node.mine_to(&format!("raw({})", rig.script(0).to_hex_string()), 1).await[0];
    let pinned = coins(&rig.read().await);
    rig.sign(rig.draft(Purpose::Cancel, &pinned, &[], FEE).await).await;
    rig.node.invalidate_block(block).await;
    let rival = rig.node.mine(2).await[0];
    let seen = rig.read().await;
    assert_void(&seen);
    assert_eq!(only_spend(&seen).block.hash, shown(rival));
}

#[tokio::test]
async fn a_reorg_under_the_first_scan_brings_back_a_coin_that_was_never_seen() {
    let (mut earlier, [coin]) = Rig::funded().await;
    earlier.pay(&[coin], 0, FEE).await;
    let block = earlier.node.mine(2).await[0];
    let mut rig = earlier.twin().await;
    rig.node.invalidate_block(block).await;
    assert_eq!(coins(&rig.read().await), [coin]);
}

#[tokio::test]
async fn an_earlier_attempt_that_replaces_its_bump_rules_out_every_batch_that_descends_from_the_bump() {
    let (mut rig, [coin]) = Rig::funded().await;
    let original = rig.pay(&[coin], 0, FEE).await;
    let mut parent = rig.pay(&[coin], 0, 2 * FEE).await;
    let block = rig.node.mine(1).await[0];
    for recipient in [1, 2] {
        rig.read().await;
        parent = rig.pay(&[change_of(&parent)], recipient, FEE).await;
        rig.node.mine(1).await;
    }
    rig.read().await;
    rig.node.invalidate_block(block).await;
    rig.node.rpc("generateblock", json!(["raw(51)", [alloy_primitives::hex::encode(&original.bytes)]])).await;
    let seen = rig.read().await;
    let is_displaced = |(_, spend): &(Position, Spend)| (spend.tx, spend.finding == Finding::Displaced);
    let expected = [false, true, true].map(|is_displaced| (original.hash, is_displaced));
    assert_eq!((seen.spends.iter().map(is_displaced).collect::<Vec<_>>(), seen.sent_outside), (expected.into(), false));
}

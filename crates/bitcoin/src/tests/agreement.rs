//! Two nodes, of which one lags, is on a fork or overstates.

use sendonce_chain::Depth;
use sendonce_core::{Canon, canon};
use sendonce_testkit::{Action as Rule, Answer as Reply};

use super::*;

/// A wallet with two coins that reads from both nodes. The one that is returned gets no block by itself.
async fn two_nodes() -> (Rig, Arc<Regtest>, [Coin; 2]) {
    let (alone, coins) = Rig::funded().await;
    let other = copy_of(&alone.node).await;
    let mut rig = Rig::through(&alone.node, &[other.url(), alone.node.url()], &alone.descriptor);
    rig.read().await;
    (rig, other, coins)
}

async fn mine_only(node: &Regtest, signed: &Signed) {
    node.rpc("generateblock", json!(["raw(51)", [alloy_primitives::hex::encode(&signed.bytes)]])).await;
}

async fn read_comparing(rig: &mut Rig) -> Shown {
    Shown::of(&rig.ask(true).await).expect("a whole answer")
}

#[tokio::test]
async fn a_block_that_one_node_lacks_changes_no_coin_and_is_not_taken_for_a_reorg() {
    let (mut rig, behind, [coin, _]) = two_nodes().await;
    let before = rig.read().await;
    let signed = rig.sign(rig.draft(Purpose::Cancel, &[coin], &[], FEE).await).await;
    mine_only(&rig.node, &signed).await;
    let seen = rig.read().await;
    assert_receipt(&seen, &signed, FEE);
    assert_eq!(canon(&seen.tips, only_spend(&seen).block), Canon::Unknown);
    assert_eq!((seen.height, coins(&seen), usable(&seen).len()), (before.height, coins(&before), 1));

    let mut alone = Rig::new(&behind, &rig.descriptor);
    alone.checkpoints = rig.checkpoints.clone();
    alone.restart();
    assert!(alone.try_read().await.is_none());

    behind.copy_blocks(&rig.node).await;
    let seen = rig.read().await;
    assert!(matches!(canon(&seen.tips, only_spend(&seen).block), Canon::Canonical { depth: 1, .. }));
    assert!(coins(&seen).contains(&change_of(&signed)) && !coins(&seen).contains(&coin));
}

#[tokio::test]
async fn a_longer_fork_brings_no_coin_and_no_loss_and_leaves_nothing_behind() {
    let (mut rig, honest, [pinned, extra]) = two_nodes().await;
    let before = rig.read().await;
    rig.sign(rig.draft(Purpose::Pay, &[pinned, extra], &[bitcoin_recipient(0)], FEE).await).await;
    rig.twin().await.pay(&[extra], 1, FEE).await;
    rig.deposit(0).await;
    rig.node.mine(40).await;
    // The wallet reads the fork while the honest node merely seems to lag.
    for honest_blocks in [0, 0, 1] {
        honest.mine(honest_blocks).await;
        let seen = rig.read().await;
        assert_eq!((seen.height, coins(&seen), seen.losses), (before.height, coins(&before), vec![]));
    }

    let mut alone = Rig::new(&honest, &rig.descriptor);
    alone.checkpoints = rig.checkpoints;
    alone.restart();
    let seen = alone.read().await;
    assert_eq!((seen.height, usable(&seen), coins(&seen)), (before.height + 1, coins(&before), coins(&before)));
}

#[tokio::test]
async fn one_node_of_two_can_raise_neither_the_height_nor_the_rate() {
    let (alone, held) = Rig::funded::<1>().await;
    let liar = Proxy::start(alone.node.url()).await;
    liar.set_rule(|call| match call.method.as_str() {
        "estimatesmartfee" => Rule::Answer(Reply::Result(json!({"feerate": 1}))),
        "getblockcount" => Rule::Answer(Reply::Result(json!(1_000_000))),
        "getblockchaininfo" => Rule::rewrite(|mut info| {
            info["blocks"] = json!(1_000_000);
            info
        }),
        _ => Rule::Forward,
    });
    let mut rig = Rig::through(&alone.node, &[liar.url(), alone.node.url()], &alone.descriptor);
    let height = alone.node.height().await;
    let quote = rig.chain.simulate("", &Action::default(), Depth::Decide).await.unwrap();
    assert_eq!((quote.block, quote.market.base), (height, 1_000));
    let seen = rig.read().await;
    assert_eq!((seen.height, usable(&seen)), (height, held.to_vec()));
}

#[tokio::test]
async fn a_node_with_headers_beyond_its_blocks_cannot_vouch_and_what_it_catches_up_on_is_reported() {
    let (mut lost, [coin]) = Rig::funded().await;
    let behind = copy_of(&lost.node).await;
    let mut rig = Rig::new(&behind, &lost.descriptor);
    assert_eq!(read_comparing(&mut rig).await.vouch, Vouch::Yes);
    let paid = lost.pay(&[coin], 0, FEE).await;
    lost.node.mine(2).await;
    behind.copy_headers(&lost.node).await;
    let seen = read_comparing(&mut rig).await;
    assert_eq!((seen.vouch, seen.sent_outside), (Vouch::No, false));

    behind.copy_blocks(&lost.node).await;
    let seen = read_comparing(&mut rig).await;
    assert_eq!((seen.vouch, seen.sent_outside), (Vouch::Yes, true));
    // A scan lists it even if it starts above its block.
    rig.restart();
    let Findings { transactions, .. } = rig.history_scan(seen.height).await;
    assert_eq!(Vec::from_iter(transactions.iter().map(|tx| (tx.tx, tx.height))), [(paid.hash, Some(seen.height - 1))]);
}

#[tokio::test]
async fn a_transaction_that_only_the_other_node_holds_is_reported_at_the_start_and_listed() {
    let (mut rig, _other, [coin, _]) = two_nodes().await;
    let pooled = rig.twin().await.pay(&[coin], 0, FEE).await;
    assert!(read_comparing(&mut rig).await.sent_outside);
    rig.restart();
    assert!(!read_comparing(&mut rig).await.sent_outside);
    let Findings { transactions, .. } = rig.history_scan(rig.node.height().await).await;
    assert_eq!(Vec::from_iter(transactions.iter().map(|tx| (tx.tx, tx.height))), [(pooled.hash, None)]);
}

#[tokio::test]
async fn a_node_that_cannot_show_its_mempool_leaves_the_other_unsure() {
    let (alone, _) = Rig::funded::<1>().await;
    let broken = Proxy::start(alone.node.url()).await;
    broken.on_method("gettxout", |_| Rule::Answer(Reply::error("not today")));
    let mut rig = Rig::through(&alone.node, &[broken.url(), alone.node.url()], &alone.descriptor);
    rig.ask(true).await;
    assert_eq!(read_comparing(&mut rig).await.vouch, Vouch::Unsure);
}

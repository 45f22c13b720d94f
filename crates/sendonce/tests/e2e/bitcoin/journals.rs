//! A journal that is behind the chain.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::*;

/// For how long a node stays behind after the server has started.
const LAG: Duration = Duration::from_secs(5);

async fn assert_paused(rig: &Rig) {
    eventually("the wallet is paused", async || rig.wallet_info().await["paused"] == true).await;
    assert_eq!(
        rig.server.transfer("new", bitcoin_recipient(9), AMOUNT).await.expect_status(503)["code"],
        "wallet_paused"
    );
}

/// Unpauses, and gives the transactions that the operator was shown.
async fn unpause(rig: &Rig, flags: &[&str]) -> BTreeSet<Txid> {
    let list = rig.server.cli(&[&["wallet", "unpause", "btc", "--yes", "--json"], flags].concat()).await.json();
    let unexplained = list["wallets"][0]["unexplained"].as_array().unwrap();
    unexplained.iter().map(|tx| tx["transactionHash"].as_str().unwrap().parse().unwrap()).collect()
}

async fn assert_held_as_paid_before(rig: &Rig, index: usize) {
    let status = rig.server.wait_for_state(&rig.pay(index).await, "uncertain").await;
    assert_eq!(status["reason"], "possibly_paid_before");
    let txid = rig.offered().iter().find(|tx| pays(tx, &script(index))).unwrap().compute_txid();
    assert!(status.to_string().contains(&format!("Transaction {txid}, ")), "{status}");
}

#[tokio::test]
async fn a_journal_that_was_rolled_back_pays_nothing_again() {
    let rig = Rig::with(&[COIN, COIN], NO_BUMPS).await;
    rig.mine_until(&rig.pay(0).await, "confirmed").await;
    let (unsent, snapshot) = rig.in_one_batch(async { (rig.pay(1).await, rig.server.snapshot_journal().await) }).await;
    let mined = outpoint(&rig.mine_until(&unsent, "confirmed").await).txid;
    rig.pay(2).await;
    let unmined = rig.pooled(|tx| pays(tx, &script(2))).await.compute_txid();

    rig.server.restore_journal(&snapshot).await;
    rig.server.restart().await;
    assert_paused(&rig).await;
    assert_eq!(rig.server.wait_for_state(&unsent, "uncertain").await["reason"], "journal_behind_chain");
    assert_eq!(unpause(&rig, &[]).await, [mined, unmined].into());
    assert_held_as_paid_before(&rig, 2).await;
    rig.mine_until(&rig.pay(3).await, "confirmed").await;
    rig.assert_paid_once(0..4).await;
}

#[tokio::test]
async fn a_deleted_journal_pauses_the_wallet_and_pays_nothing_again() {
    let rig = Rig::with(&[COIN, COIN], NO_BUMPS).await;
    rig.pay(0).await;
    let first = rig.pooled(|_| true).await.compute_txid();
    // First with the payment in the mempool, then with it in a block.
    for blocks in [0, 3] {
        rig.server.delete_journal().await;
        rig.node.mine(blocks).await;
        rig.server.restart().await;
        assert_paused(&rig).await;
        assert_eq!(unpause(&rig, &[]).await, [first].into());
        assert_held_as_paid_before(&rig, 0).await;
    }
    rig.mine_until(&rig.pay(1).await, "confirmed").await;
    rig.assert_paid_once(0..2).await;
}

#[tokio::test]
async fn a_history_scan_goes_on_after_a_restart() {
    let rig = Rig::with(&[COIN, COIN], NO_BUMPS).await;
    let early = outpoint(&rig.mine_until(&rig.pay(0).await, "confirmed").await).txid;
    let barrier = json!(rig.node.mine(1).await[0]);
    let late = outpoint(&rig.mine_until(&rig.pay(1).await, "confirmed").await).txid;
    rig.server.delete_journal().await;

    let asked = Arc::new(Mutex::new(Vec::new()));
    let record_blocks = |refused: Value| {
        let asked = asked.clone();
        rig.proxy.on_method("getblock", move |call| {
            asked.lock().unwrap().push(call.params[0].clone());
            if call.params[0] == refused { Action::Answer(Answer::error("not now")) } else { Action::Forward }
        });
    };
    record_blocks(barrier.clone());
    rig.server.restart().await;
    // A round begins only when the progress of the one before is in the journal.
    let refusals = || asked.lock().unwrap().iter().filter(|hash| **hash == barrier).count();
    eventually("a second round stops at the same block", async || refusals() >= 2).await;
    rig.server.kill();
    let mut read_before = std::mem::take(&mut *asked.lock().unwrap());
    read_before.retain(|hash| *hash != barrier);
    assert!(read_before.len() > 100);

    record_blocks(Value::Null);
    rig.server.restart().await;
    assert_eq!(unpause(&rig, &[]).await, [early, late].into());
    assert!(asked.lock().unwrap().iter().all(|hash| !read_before.contains(hash)), "a block was read again");
    assert_held_as_paid_before(&rig, 0).await;
    rig.assert_paid_once(0..2).await;
}

#[tokio::test]
async fn a_deeper_history_scan_does_not_list_the_journals_own_batches() {
    let rig = Rig::with(&[COIN], "").await;
    let old = rig.pay(0).await;
    rig.mine_until_it(&old, |status| status["final"] == true).await;
    // The wallet forgets a transaction some blocks after it is final.
    rig.node.mine(40).await;
    rig.mine_until(&rig.pay(1).await, "confirmed").await;
    rig.server.restart().await;

    assert_eq!(unpause(&rig, &["--since-block", "100"]).await, [].into());
    let again = rig.server.pay_until_accepted("the next invoice", bitcoin_recipient(0), AMOUNT).await;
    rig.mine_until(&again, "confirmed").await;
    assert_outputs(&rig.node, 0..1, &[SATS, SATS]).await;
}

#[tokio::test]
async fn a_batch_with_no_change_that_was_mined_in_a_pruned_block_can_be_resolved() {
    // What is left after the fee is dust.
    let rig = Rig::with(&[SATS + 300], &format!("{NO_BUMPS}\nchains.btc.evidence_deadline = '1s'")).await;
    let id = rig.pay(0).await;
    assert_eq!(rig.pooled(|_| true).await.output.len(), 1);
    assert!(rig.server.terminate().await.success());
    rig.node.mine(3).await;
    let oldest = rig.node.height().await;
    rig.proxy.set_rule(move |call| match call.method.as_str() {
        "getblockchaininfo" => Action::rewrite(move |mut info| {
            info["pruneheight"] = json!(oldest);
            info
        }),
        _ => Action::Forward,
    });
    rig.server.restart().await;

    assert_eq!(rig.server.wait_for_state(&id, "uncertain").await["reason"], "slot_spent_by_unknown");
    resolve(&rig.server, &id, "not_executed").await.expect_status(409);
    resolve(&rig.server, &id, "executed").await.expect_status(409);
    rig.node.mine(6).await;
    eventually("its spending is final", async || resolve(&rig.server, &id, "executed").await.status == 200).await;
    assert_eq!(rig.server.status(&id).await["status"], "completed");
    rig.assert_paid_once(0..1).await;
}

/// Makes ten payments in two blocks, and then starts on an older journal and a node that lacks both blocks.
async fn roll_back_beside_a_lagging_node(has_headers: bool) -> (Rig, Regtest) {
    let rig = Rig::with(&[COIN; 4], NO_BUMPS).await;
    let (behind, snapshot) = (rig.second_node().await, rig.server.snapshot_journal().await);
    rig.in_one_batch(join_all((0..10).map(|index| rig.pay(index)))).await;
    rig.pooled(|tx| (0..10).all(|index| pays(tx, &script(index)))).await;
    rig.node.mine(2).await;
    if has_headers {
        behind.copy_headers(&rig.node).await;
    }
    rig.server.restore_journal(&snapshot).await;
    rig.use_nodes(&[behind.url()]);
    rig.server.restart().await;
    (rig, behind)
}

/// The clients repeat their keys until they are accepted, and an operator unpauses the wallet once it has paused.
async fn assert_repeats_pay_nothing(rig: &Rig, node: &Regtest) {
    let operator = async {
        let has_reacted = async || rig.wallet_info().await["paused"] == true || !node.mempool().await.is_empty();
        eventually("a pause or a payment", has_reacted).await;
        unpause(rig, &[]).await
    };
    let (ids, _) = tokio::join!(join_all((0..10).map(|index| rig.pay(index))), operator);
    let mut states = Vec::new();
    for id in &ids {
        let has_ended = |status: &Value| status["state"] == "uncertain" || status["state"] == "confirmed";
        states.push(mine_until(node, &rig.server, id, has_ended).await["state"].take());
    }
    node.mine(1).await;
    assert_outputs(node, 0..10, &[SATS]).await;
    assert_eq!(states, ["uncertain"; 10]);
}

#[tokio::test]
async fn a_rolled_back_journal_pays_nothing_again_when_its_node_catches_up_after_the_start() {
    let (rig, behind) = roll_back_beside_a_lagging_node(false).await;
    sleep(LAG).await;
    behind.copy_blocks(&rig.node).await;
    assert_repeats_pay_nothing(&rig, &behind).await;
}

#[tokio::test]
async fn a_rolled_back_journal_sends_nothing_while_its_node_has_headers_beyond_its_blocks() {
    let (rig, behind) = roll_back_beside_a_lagging_node(true).await;
    let catch_up = async {
        sleep(LAG).await;
        assert_eq!(behind.mempool().await, []);
        behind.copy_blocks(&rig.node).await;
    };
    tokio::join!(catch_up, assert_repeats_pay_nothing(&rig, &behind));
}

#[tokio::test]
async fn two_journals_that_pay_the_same_action_at_once_never_both_complete_on_one_transaction() {
    let rig = Rig::with(&[COIN], NO_BUMPS).await;
    let other = server().bitcoin(rig.proxy.url(), &rig.wallet.descriptor).config(NO_BUMPS).start().await;
    // Neither sees the other's transaction before it has signed its own.
    rig.refuse_sends();
    let mut payments = Vec::new();
    for (server, invoice) in [(&rig.server, "January"), (&other, "February")] {
        let id = server.pay_until_accepted(invoice, bitcoin_recipient(0), AMOUNT).await;
        server.wait_for(&id, |status| waits_for(status, "the node is busy")).await;
        payments.push((server, id));
    }
    rig.proxy.heal();
    let mut states = BTreeSet::new();
    for (server, id) in payments {
        let has_ended = |status: &Value| status["state"] == "uncertain" || status["state"] == "confirmed";
        states.insert(mine_until(&rig.node, server, &id, has_ended).await["state"].as_str().unwrap().to_owned());
    }
    assert_outputs(&rig.node, 0..1, &[SATS]).await;
    assert_eq!(Vec::from_iter(states), ["confirmed", "uncertain"]);
}

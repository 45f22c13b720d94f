//! The process dies at any moment, and clients retry.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use sendonce_testkit::eventually;

use crate::rig::Rig;

const PAYMENTS: usize = 1_000;
const KILLS: usize = 20;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_thousand_payments_through_twenty_kills_are_each_made_once() {
    let rig = Rig::with(&["--block-time", "0.25"], "").await;
    let (accepted, allowed) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let pay = async |index: usize| {
        // Paced by the kills, so that each one meets work at every stage.
        while index >= allowed.load(Ordering::Relaxed) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let id = rig.pay(index).await;
        accepted.fetch_add(1, Ordering::Relaxed);
        id
    };
    let kill = async {
        let (mut random, share) = (fastrand::Rng::with_seed(20), PAYMENTS / KILLS);
        for round in 0..KILLS {
            allowed.fetch_add(share, Ordering::Relaxed);
            let moment = round * share + random.usize(1..share);
            eventually("enough payments are accepted", async || accepted.load(Ordering::Relaxed) >= moment).await;
            tokio::time::sleep(Duration::from_millis(random.u64(0..40))).await;
            rig.server.restart().await;
        }
    };
    let (ids, ()): (Vec<String>, ()) = tokio::join!(stream::iter(0..PAYMENTS).map(pay).buffered(16).collect(), kill);

    for id in &ids {
        rig.server.wait_for_state(id, "confirmed").await;
    }
    rig.assert_paid_once(0..PAYMENTS).await;
    assert_eq!(rig.node.nonce(rig.wallet.address).await, PAYMENTS as u64);
}

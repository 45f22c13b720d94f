//! One payment at a time, and none at all.

use std::time::Duration;

use sendonce_testkit::{Anvil, Server, eventually, recipient};
use tokio::time::{Instant, sleep};

use crate::meter::{median, timed, typical};
use crate::server;
use crate::tap::Tap;
use crate::work::{self, AMOUNT, TRANSFER, audit, key, submit};

const ROUNDS: usize = 21;

pub async fn lone_payment() {
    for added in [Duration::ZERO, Duration::from_millis(50)] {
        let node = Anvil::start().await;
        let tap = Tap::start(node.url(), added).await;
        let server = server().evm(&tap.url, &node.funded_wallet().await).sqlite().start().await;
        let mut times = Vec::new();
        for index in 0..ROUNDS {
            sleep(Duration::from_millis(150)).await;
            let start = Instant::now();
            server.transfer(&key(index), recipient(index), AMOUNT).await.expect_status(202);
            times.push(tap.last_send().unwrap() - start);
        }
        audit(&node, 0..ROUNDS).await;
        println!("  request to broadcast, with {added:?} added to each round trip: {:.1?}", median(times));
    }

    let node = Anvil::with_args(&["--no-mining"]).await;
    let wallet = node.funded_wallet().await;
    let server = server().evm(&node.ws_url(), &wallet).sqlite().start().await;
    let (mut times, mut id) = (Vec::new(), String::new());
    for index in 0..ROUNDS {
        let mine = async {
            eventually("it is in the pool", async || node.pending_nonce(wallet.address).await > index as u64).await;
            sleep(Duration::from_millis(300)).await;
            let start = Instant::now();
            node.mine(1).await;
            start
        };
        let (reply, mined) = tokio::join!(
            async { (server.transfer(&key(index), recipient(index), AMOUNT).await, Instant::now()) },
            mine
        );
        times.push(reply.1 - mined);
        id = reply.0.id();
    }
    audit(&node, 0..ROUNDS).await;
    println!("  block to reply, on ws://: {:.1?}", median(times));
    let status = typical(ROUNDS, async |_| drop(server.cli(&["ex", "status", &id]).await.success())).await;
    println!("  `ex status`, start to exit: {status:.1?}");
}

async fn started(node: &Anvil) -> (Server, Tap) {
    let tap = Tap::start(node.url(), Duration::ZERO).await;
    (server().evm(&tap.url, &node.funded_wallet().await).sqlite().start().await, tap)
}

/// On blocks of 12 s that are final after 64, as on Ethereum.
pub async fn idle() {
    const WATCHED: Duration = Duration::from_secs(20 * 60);
    let node = Anvil::with_args(&["--block-time", "12"]).await;
    let ((_idle, idle_tap), (paying, paying_tap)) = (started(&node).await, started(&node).await);
    submit(&paying, TRANSFER, 0, &work::transfer("local", 0)).await;
    let (_, reply) = timed(paying.transfer(&key(0), recipient(0), AMOUNT)).await;
    assert_eq!(reply.json["status"], "completed");

    let before = [idle_tap.calls(), paying_tap.calls()];
    sleep(WATCHED).await;
    let [idle, waiting] = [idle_tap.calls() - before[0], paying_tap.calls() - before[1]];
    let listed = paying.get("/api/execute").await.json;
    println!("  an idle wallet: {} calls a day", idle as u64 * 86_400 / WATCHED.as_secs());
    println!(
        "  in {WATCHED:?}: {idle} calls idle, {waiting} with a payment that waits for finality (final: {})",
        listed["executions"][0]["final"]
    );
}

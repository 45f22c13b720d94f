//! Many wallets on many chains, and a wallet that moves between instances.

use std::time::Duration;

use futures_util::future::join_all;
use sendonce_testkit::{Anvil, Port, Postgres, Wallet, eventually, recipient};

use crate::meter::{self, median, per_second, ratio, timed};
use crate::server;
use crate::work::{self, AMOUNT, TRANSFER, audit, for_each, key, submit, until_mined, until_settled};

pub async fn many(payments: usize, runs: usize) {
    let mut one_wallet = None;
    for (chains, each, with_dead_chain) in [(1, 1, false), (1, 100, false), (5, 20, false), (5, 20, true)] {
        let mut results = Vec::new();
        for _ in 0..runs {
            results.push(spread(payments, chains, each, with_dead_chain).await);
        }
        let (time, memory) = median(results);
        let rate = per_second(payments, time);
        let share = ratio(rate, *one_wallet.get_or_insert(rate));
        let dead = if with_dead_chain { ", and 20 more on a dead chain" } else { "" };
        let wallets = chains * each;
        println!(
            "  {wallets} wallet(s) on {chains} chain(s){dead}: {rate} a second, {share} of one wallet's, {memory} MiB"
        );
    }
}

async fn spread(payments: usize, chains: usize, each: usize, with_dead_chain: bool) -> (Duration, u64) {
    let nodes = join_all((0..chains).map(|chain| work::node(40_000 + chain as u64))).await;
    // It takes connections and never answers, which is worse than refusing them.
    let silent = std::net::TcpListener::bind(Port::reserve().address()).unwrap();
    let (mut builder, mut senders) = (server().sqlite(), Vec::new());
    for chain in 0..chains + usize::from(with_dead_chain) {
        let url = nodes.get(chain).map_or(format!("http://{}", silent.local_addr().unwrap()), |node| node.url().into());
        builder = builder.config(&format!(
            "chains.c{chain} = {{ chain_id = {}, rpc = ['{url}'], confirmations = 1 }}",
            40_000 + chain
        ));
        for number in chain * each..(chain + 1) * each {
            let wallet = match nodes.get(chain) {
                Some(node) => node.funded_wallet().await,
                None => Wallet::random(),
            };
            let table = format!("wallets.w{number} = {{ private_key_env = 'KEY_{number}', chains = ['c{chain}'] }}");
            builder = builder.env(&format!("KEY_{number}"), &wallet.private_key).config(&table);
            senders.push(wallet.address);
        }
    }
    let server = builder.start().await;
    let (wallets, share) = (chains * each, payments / (chains * each));
    // Neighbouring requests go to different wallets.
    let pay = async |turn: usize| {
        let (number, index) = (turn % wallets, (turn % wallets) * share + turn / wallets);
        let mut body = work::transfer(&format!("c{}", number / each), index);
        body["wallet"] = format!("w{number}").into();
        submit(&server, TRANSFER, index, &body).await;
    };
    let (time, ()) = timed(async {
        for_each(0..wallets * share, pay).await;
        for (number, sender) in senders.iter().enumerate().take(wallets) {
            until_mined(&nodes[number / each], *sender, share).await;
        }
    })
    .await;
    until_settled(&server).await;
    for (chain, node) in nodes.iter().enumerate() {
        audit(node, chain * each * share..(chain + 1) * each * share).await;
    }
    (time, meter::peak_mebibytes(&server))
}

/// From the end of the instance that runs the wallet to a payment completed by the other.
pub async fn takeover() {
    for ending in ["SIGKILL", "SIGSTOP", "SIGTERM"] {
        let (node, database) = (Anvil::start().await, Postgres::start().await);
        let builder = server().evm(node.url(), &node.funded_wallet().await).database(&database.new_database().await);
        let first = builder.clone().start().await;
        eventually("the first runs the wallet", async || first.logs().contains("lane started")).await;
        let second = builder.start().await;
        second.transfer(&key(0), recipient(0), AMOUNT).await.expect_status(202);
        let (time, reply) = timed(async {
            match ending {
                "SIGKILL" => first.kill(),
                "SIGSTOP" => first.freeze(),
                _ => drop(first.terminate().await),
            }
            second.transfer(&key(1), recipient(1), AMOUNT).await
        })
        .await;
        assert_eq!(reply.json["status"], "completed");
        audit(&node, 0..2).await;
        println!("  after {ending}: {time:.2?}");
    }
}

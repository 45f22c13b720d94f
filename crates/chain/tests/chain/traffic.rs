//! Learning a rate from traffic like the server's, whose requests overtake each other on the way. All times are on
//! the paused clock.

use std::time::Duration;

use futures_util::future::join_all;
use sendonce_chain::rpc::{Call, Priority, Provider};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::gateway::*;

const PAYMENTS: u64 = 100;
const SEEDS: u64 = 8;

async fn ask(provider: &Provider, method: &'static str) {
    provider.call::<u64>(Call::new(method, [0])).await.unwrap();
}

async fn follow_chain(provider: &Provider) {
    loop {
        ask(provider, "block").await;
        provider.batch(&[Call::new("receipts", [0]).optional()]).await;
        sleep(secs(2)).await;
    }
}

/// Reads the wallet, checks its payments in small groups, and sends in order those that have passed.
async fn pay(provider: &Provider, payments: u64, mut dice: Dice) {
    tokio::join!(ask(provider, "nonce"), ask(provider, "balance"));
    let (checked, mut to_send) = mpsc::unbounded_channel();
    let mut groups = Vec::new();
    let mut left = payments;
    while left > 0 {
        let size = (1 + dice.below(3).pow(3)).min(left);
        left -= size;
        let (checked, delay) = (checked.clone(), dice.up_to(ms(150)));
        groups.push(async move {
            sleep(delay).await;
            let estimates = vec![Call::new("estimate", [0]); size as usize];
            for reply in provider.with_priority(Priority::Request).batch(&estimates).await {
                checked.send(Call::new("send", [reply.unwrap()])).unwrap();
            }
        });
    }
    drop(checked);
    let send = async {
        let mut calls = Vec::new();
        while to_send.recv_many(&mut calls, usize::MAX).await > 0 {
            assert!(provider.batch_in_order(&calls).await.iter().all(Result::is_ok));
            calls.clear();
        }
    };
    tokio::join!(join_all(groups), send);
}

/// Over several cold starts, checks the share of calls that are refused and of the limit that is used, in percent.
async fn check(rate: u64, wallets: u64, jitter: Duration, refused_under: usize, min_used: usize) {
    let mut misses = Vec::new();
    for limit in RateLimit::every_kind(rate) {
        let (mut calls, mut served, mut time) = (0, 0, Duration::ZERO);
        for seed in 0..SEEDS {
            let gateway = Gateway::limited(limit, ms(4));
            gateway.books().setup.jitter = jitter;
            gateway.books().setup.dice = Dice(seed);
            let provider = gateway.provider();
            // Each run starts at another point of the gateway's second.
            sleep(ms(1_000 * seed / SEEDS)).await;
            let paid = join_all((0..wallets).map(|wallet| pay(&provider, PAYMENTS / wallets, Dice(seed + wallet))));
            time += tokio::select! {
                biased;
                (_, took) = timed(paid) => took,
                () = follow_chain(&provider) => unreachable!(),
            };
            assert_eq!(gateway.served("send").len() as u64, PAYMENTS);
            calls += gateway.calls();
            served += gateway.books().served.len();
        }
        let refused = (calls - served) * 100 / calls;
        let used = served * 100_000 / (rate as usize * time.as_millis() as usize);
        if refused >= refused_under || used < min_used {
            misses.push(format!("{limit:?}: {refused}% refused, {used}% used"));
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

#[tokio::test(start_paused = true)]
async fn one_wallet_at_25_calls_a_second_has_few_calls_refused() {
    check(25, 1, ms(20), 9, 92).await;
}

#[tokio::test(start_paused = true)]
async fn one_wallet_at_10_calls_a_second_has_few_calls_refused() {
    check(10, 1, ms(20), 9, 92).await;
}

#[tokio::test(start_paused = true)]
async fn the_merged_calls_of_fifty_wallets_do_not_hide_the_limit() {
    check(10, 50, ms(20), 9, 92).await;
}

#[tokio::test(start_paused = true)]
async fn requests_that_arrive_late_and_bunched_do_not_hide_the_limit() {
    check(10, 50, ms(200), 10, 80).await;
}

//! Steady payments on the built-in chain with its faults on, watching for anything that grows.

use std::time::{Duration, Instant};

use sendonce_sandbox::{ETHER, Faults, GWEI, Mining, Options, Orphans, Sandbox};
use sendonce_testkit::{Server, Wallet, recipient};

use crate::work::{AMOUNT, assert_paid_once, for_each, key, until_settled};
use crate::{meter, server};

const EACH_SECOND: usize = 25;
const SAMPLES: u32 = 6;

pub async fn run(length: Duration) {
    let chain =
        Sandbox::start(Options { mining: Mining::Interval(Duration::from_secs(1)), ..Options::default() }).unwrap();
    let wallet = Wallet::random();
    chain.fund(wallet.address, 100_000 * ETHER);
    let server = server().evm(&chain.url(), &wallet).config("chains.local.confirmations = 3").sqlite().start().await;
    chain.faults(|faults| *faults = Faults::chaos(1));

    let (start, mut random, mut second) =
        (Instant::now(), fastrand::Rng::with_seed(1), tokio::time::interval(Duration::from_secs(1)));
    let (mut paid, mut sampled) = (0, 0);
    while sampled < SAMPLES {
        second.tick().await;
        for_each(paid..paid + EACH_SECOND, async |index| {
            drop(server.pay_until_accepted(&key(index), recipient(index), AMOUNT).await)
        })
        .await;
        paid += EACH_SECOND;
        match random.u8(..60) {
            0 => chain.evict_all(),
            1 => drop(chain.reorg(2, Orphans::Forget)),
            2 => chain.set_base_fee(20 * GWEI),
            3..10 => chain.set_base_fee(GWEI),
            _ => {}
        }
        if start.elapsed() >= length * (sampled + 1) / SAMPLES {
            sampled += 1;
            let (memory, descriptors, tasks) =
                (meter::resident_mebibytes(&server), meter::descriptors(&server), tasks(&server).await);
            println!(
                "  {:>5} s, {paid} payments: {memory} MiB, {descriptors} descriptors, {tasks} tasks",
                start.elapsed().as_secs()
            );
        }
    }
    chain.heal();
    until_settled(&server).await;
    assert_paid_once((0..paid).map(|index| chain.balance(recipient(index))).collect());
    println!("  each of {paid} was paid once; audit: {}", server.cli(&["audit"]).await.success().stdout.trim());
}

async fn tasks(server: &Server) -> String {
    let metrics = server.get("/metrics").await.text;
    metrics
        .lines()
        .find(|line| !line.starts_with('#') && line.contains("tasks"))
        .and_then(|line| line.rsplit(' ').next())
        .expect("a count of tasks")
        .into()
}

//! What one payment costs and how late it is reported, on the defaults and at the pace of well-known chains.

use std::time::Duration;

use futures_util::future::join_all;
use sendonce_sandbox::{ETHER, Endpoint, Sandbox};
use sendonce_testkit::{KnownChain, Server, Wallet, recipient};
use tokio::time::{Instant, sleep};

use crate::meter::median;
use crate::server;
use crate::work::{self, TRANSFER, assert_paid_once, submit};

/// Payments on each chain, spread evenly over one block. Each has a server and a provider of its own.
const PHASES: u32 = 5;
const CLOSE_POLL: Duration = Duration::from_millis(10);

struct Figures {
    calls_until_reported: u64,
    /// From the block that gave the payment its depth.
    reported_after: Duration,
    calls_until_final: u64,
    /// What a server with no work asked of the same chain in the time until final.
    idle_calls: u64,
}

/// `finality` replaces each chain's own time to finality.
pub async fn report(finality: Option<Duration>) {
    let chains = [KnownChain::BASE, KnownChain::ARBITRUM, KnownChain::ETHEREUM];
    let chains = chains.map(|chain| KnownChain { finality: finality.unwrap_or(chain.finality), ..chain });
    // Before any is measured, since mining a past keeps this thread busy.
    let sandboxes = chains.map(|chain| chain.start());
    let runs = chains.iter().zip(&sandboxes).map(|(known, chain)| measure(known, chain));
    for (known, figures) in chains.iter().zip(join_all(runs).await) {
        println!("  {}, median and worst of {PHASES}:", known.name);
        let calls = |of: fn(&Figures) -> u64| spread(figures.iter().map(of));
        println!("    calls until reported: {}", calls(|it| it.calls_until_reported));
        println!("    from its depth to the report: {}", spread(figures.iter().map(|it| it.reported_after)));
        println!(
            "    calls more until final, {:?} later: {}; beyond those of an idle wallet: {}",
            known.finality,
            calls(|it| it.calls_until_final),
            calls(|it| it.calls_until_final.saturating_sub(it.idle_calls)),
        );
    }
}

fn spread<T: Ord + Copy + std::fmt::Debug>(values: impl Iterator<Item = T> + Clone) -> String {
    format!("{:.0?}, {:.0?}", median(values.clone()), values.max().unwrap())
}

async fn measure(known: &KnownChain, chain: &Sandbox) -> Vec<Figures> {
    let mut servers = join_all((0..=PHASES).map(|_| settled_server(chain))).await;
    let (_idle_server, idle) = servers.pop().unwrap();
    reach(chain, chain.block_number() + 1).await;
    let idle = &idle;
    let payments = (0..PHASES).zip(&servers).map(|(phase, (server, provider))| async move {
        sleep(known.block_time * phase / PHASES).await;
        pay(known, chain, server, [provider, idle], phase as usize).await
    });
    let figures = join_all(payments).await;
    assert_paid_once((0..PHASES).map(|phase| chain.balance(recipient(phase as usize))).collect());
    figures
}

async fn settled_server(chain: &Sandbox) -> (Server, Endpoint) {
    let (wallet, provider) = (Wallet::random(), chain.add_endpoint().unwrap());
    chain.fund(wallet.address, ETHER);
    let server = server().sqlite().chain(chain.chain_id(), &provider.url()).wallet("main", &wallet).start().await;
    server.settle(provider.gateway()).await;
    (server, provider)
}

async fn pay(known: &KnownChain, chain: &Sandbox, server: &Server, providers: [&Endpoint; 2], index: usize) -> Figures {
    let calls = || providers.map(|provider| provider.gateway().usage().calls());
    let [before, _] = calls();
    let id = submit(server, TRANSFER, index, &work::transfer("local", index)).await.id();
    let deep = async {
        let mined = || providers[0].sends().into_keys().find_map(|hash| chain.receipt(hash));
        while mined().is_none() {
            sleep(CLOSE_POLL).await;
        }
        reach(chain, mined().unwrap().block_number + known.confirmations - 1).await;
        Instant::now()
    };
    let reported = async {
        // A status asks nothing of the chain, but many servers share the processor.
        while chain.balance(recipient(index)).is_zero() || server.status(&id).await["status"] != "completed" {
            sleep(CLOSE_POLL * 2).await;
        }
        (Instant::now(), calls())
    };
    let (deep_at, (reported_at, [at_report, idle_at_report])) = tokio::join!(deep, reported);
    assert!(reported_at + CLOSE_POLL * 10 > deep_at, "it was reported before it had its depth");
    while server.status(&id).await["final"] != true {
        sleep(Duration::from_millis(500)).await;
    }
    let [at_final, idle_at_final] = calls();
    Figures {
        calls_until_reported: at_report - before,
        reported_after: reported_at - deep_at,
        calls_until_final: at_final - at_report,
        idle_calls: idle_at_final - idle_at_report,
    }
}

async fn reach(chain: &Sandbox, height: u64) {
    while chain.block_number() < height {
        sleep(CLOSE_POLL).await;
    }
}

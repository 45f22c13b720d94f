//! Payments through a provider that counts and limits calls: anvil behind the sandbox's gateway.

use std::time::Duration;

use futures_util::future::join_all;
use sendonce_sandbox::{BatchLimit, OverLimit, Policy, RateLimit, Refill};
use sendonce_testkit::{Anvil, Api, Hosted, U256};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::meter::timed;
use crate::server;
use crate::work::{self, TRANSFER, assert_paid_once, recipients};

/// A case that has not ended by then is reported as far as it got.
const TIME_LIMIT: Duration = Duration::from_secs(240);
const POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
struct Case {
    wallets: usize,
    payments: usize,
    rate_limit: Option<RateLimit>,
}

/// The cases mostly wait, so they run at the same time, each with a node and a server of its own.
pub async fn report() {
    let mut cases = vec![Case { wallets: 1, payments: 1, rate_limit: None }];
    for (wallets, payments, rate) in [(1, 100, 10), (1, 100, 25), (1, 20, 2), (50, 100, 10)] {
        for (refill, over_limit) in [(Refill::Bucket, OverLimit::WholeRequest), (Refill::Window, OverLimit::EachCall)] {
            cases.push(Case { wallets, payments, rate_limit: Some(RateLimit::new(rate, refill, over_limit)) });
        }
    }
    join_all(cases.iter().map(async |case| println!("  {}: {}", case.title(), case.run().await))).await;
}

impl Case {
    fn title(self) -> String {
        let Some(limit) = self.rate_limit else { return "a lone payment".into() };
        let refusal = match limit.over_limit {
            OverLimit::WholeRequest => "429",
            OverLimit::EachCall => "-32016",
        };
        let (payments, wallets, rate) = (self.payments, self.wallets, limit.calls_per_second);
        format!("{payments} payments from {wallets} wallet(s) at {rate} calls a second ({refusal})")
    }

    async fn run(self) -> String {
        let node = Anvil::with_args(&["--block-time", "2"]).await;
        let batch_limit = Some(BatchLimit::Base(10));
        let policy = Policy { rate_limit: self.rate_limit, batch_limit, ..Policy::default() };
        let provider = Hosted::start(node.url(), policy).await;
        let mut builder = server().sqlite().chain(sendonce_testkit::CHAIN_ID, provider.url());
        for number in 0..self.wallets {
            builder = builder.wallet(&format!("w{number}"), &node.funded_wallet().await);
        }
        let server = builder.config("chains.local.confirmations = 3").start().await;
        let start_up = server.settle(&provider).await;

        let (time, _) = timed(timeout(TIME_LIMIT, async {
            join_all((0..self.payments).map(|index| pay(&server, index, index % self.wallets))).await;
            while count(&server, "confirmed").await < self.payments {
                sleep(POLL).await;
            }
        }))
        .await;
        let usage = provider.usage();
        let completed = count(&server, "confirmed").await;
        let mut balances = node.balances(&recipients(0..self.payments)).await;
        let outcome = if completed == self.payments {
            format!("all completed in {time:.1?}")
        } else {
            balances.retain(|balance| *balance != U256::ZERO);
            let uncertain = count(&server, "uncertain").await;
            format!("{completed} completed, {} mined and {uncertain} uncertain after {time:.0?}", balances.len())
        };
        assert_paid_once(balances);
        let refused_percent = usage.refusals() * 100 / usage.calls().max(1);
        format!(
            "{outcome}, {} calls, {refused_percent}% refused ({} more at start-up)\n    served: {:?}",
            usage.calls(),
            start_up.calls(),
            usage.served
        )
    }
}

/// Repeats the request when it is told to, as a careful client does.
async fn pay(api: &Api, index: usize, wallet: usize) {
    let mut body = work::transfer("local", index);
    body["wallet"] = format!("w{wallet}").into();
    loop {
        let reply = work::write(api, TRANSFER, index, &body).await;
        if reply.status == 202 {
            return;
        }
        assert_eq!(reply.status, 503, "{}", reply.text);
        sleep(Duration::from_secs(reply.header("retry-after").unwrap().parse().unwrap())).await;
    }
}

async fn count(api: &Api, state: &str) -> usize {
    let listed: Value = api.get(&format!("/api/execute?state={state}&limit=1000")).await.expect_status(200);
    listed["executions"].as_array().unwrap().len()
}

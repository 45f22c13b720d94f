//! Providers that count, limit and refuse calls. Each test is judged by balances and by counts of calls.

mod cost;
mod methods;
mod past;
mod past_progress;
mod payroll;
mod rates;
mod refusals;

use std::ops::Range;
use std::time::Duration;

use futures_util::future::join_all;
use sendonce_sandbox::{
    BatchLimit, ETHER, Gateway, Mining, Options, OverLimit, Policy, Profile, RateLimit, Refill, Sandbox, Usage,
};
use sendonce_testkit::{
    Action, Answer, Api, Hosted, KnownChain, Proxy, Server, U256, Wallet, ether, eventually, recipient,
};
use serde_json::{Value, json};

use crate::rig::{AMOUNT, TRANSFER, key, server, with};

const SEND: &str = "eth_sendRawTransaction";
/// Several times what any step needs, and short of the kit's own patience, whose failure would not show the calls.
const DEADLINE: Duration = Duration::from_secs(100);

/// A server that pays on the sandbox, through the gateway of its first endpoint.
struct Rig {
    server: Server,
    chain: Sandbox,
}

impl Rig {
    /// On a development chain with a block each second.
    async fn start(policy: Policy) -> Self {
        Self::on(development_chain(), policy, "").await
    }

    async fn on(chain: Sandbox, policy: Policy, config: &str) -> Self {
        chain.gateway().set_policy(policy);
        let builder = server().chain(chain.chain_id(), &chain.url()).wallet("main", &funded_wallet(&chain));
        Self { server: builder.config(config).start().await, chain }
    }

    /// Waits out the calls of start-up, which then no longer count.
    async fn settled(self) -> Self {
        self.server.settle(self.chain.gateway()).await;
        self
    }

    fn usage(&self) -> Usage {
        self.chain.gateway().usage()
    }

    async fn within_deadline<T>(&self, what: &str, work: impl Future<Output = T>) -> T {
        within_deadline(what, self.chain.gateway(), work).await
    }

    /// Has these recipients' payments accepted, all at once.
    async fn pay(&self, recipients: Range<usize>) -> Vec<String> {
        let requests = join_all(
            recipients.map(async |index| self.server.pay_until_accepted(&key(index), recipient(index), AMOUNT).await),
        );
        self.within_deadline("acceptance", requests).await
    }

    /// Has payments wait in the pool while blocks pass, until `hold(false)`.
    async fn pay_held(&self, payments: usize) -> Vec<String> {
        self.chain.hold(true);
        let ids = self.pay(0..payments).await;
        let all_pooled = eventually("a full pool", async || self.chain.pooled().len() == payments);
        self.within_deadline("sending", all_pooled).await;
        ids
    }

    /// Waits until the first so many recipients' payments are completed, and checks that each was paid once. None
    /// may be uncertain on the way.
    async fn finish(&self, payments: usize) {
        let all_completed = eventually("every payment", async || {
            let uncertain = executions(&self.server, "uncertain").await;
            assert!(uncertain.is_empty(), "{} became uncertain, after {:?}", uncertain.len(), self.usage());
            executions(&self.server, "confirmed").await.len() == payments
        });
        self.within_deadline("completion", all_completed).await;
        for index in 0..payments {
            assert_eq!(self.chain.balance(recipient(index)), ether(AMOUNT), "the balance of recipient {index}");
        }
    }
}

fn development_chain() -> Sandbox {
    Sandbox::start(Options { mining: Mining::Interval(Duration::from_secs(1)), ..Options::default() }).unwrap()
}

fn funded_wallet(chain: &Sandbox) -> Wallet {
    let wallet = Wallet::random();
    chain.fund(wallet.address, 1_000 * ETHER);
    wallet
}

/// A provider that takes batches of 10, and throttles in this way.
fn limited(calls_per_second: u32, over_limit: OverLimit) -> Policy {
    let refill = if over_limit == OverLimit::EachCall { Refill::Window } else { Refill::Bucket };
    Policy {
        rate_limit: Some(RateLimit::new(calls_per_second, refill, over_limit)),
        batch_limit: Some(BatchLimit::Base(10)),
        ..Policy::default()
    }
}

async fn within_deadline<T>(what: &str, gateway: &Gateway, work: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(DEADLINE, work).await;
    outcome.unwrap_or_else(|_| panic!("{what} did not end in {DEADLINE:?}, after {:?}", gateway.usage()))
}

async fn executions(api: &Api, state: &str) -> Vec<Value> {
    let mut listed = api.get(&format!("/api/execute?state={state}&limit=1000")).await.expect_status(200);
    serde_json::from_value(listed["executions"].take()).unwrap()
}

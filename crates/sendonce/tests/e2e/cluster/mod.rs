//! Several instances on one PostgreSQL database. Each test brings its own, whatever `SENDONCE_TEST_DATABASE` says.

mod database;
mod failover;
mod leases;
mod operators;
mod requests;
mod traffic;
mod turmoil;

use std::cell::Cell;
use std::ops::Range;

use futures_util::future::join_all;
use sendonce_testkit::{
    Anvil, Forwarder, Postgres, Proxy, Server, ServerBuilder, Wallet, ether, eventually, recipient,
};
use serde_json::Value;

use crate::rig::{AMOUNT, assert_balances, key, server};

/// No lease runs out during a test, and no heartbeat comes, so whatever happens is owed to a signal.
const ENDLESS_LEASE: &str = "lease = '1h'";

/// A server with its own ways to the chain and to the database, so that either can fail for it alone.
struct Instance {
    server: Server,
    proxy: Proxy,
    line: Forwarder,
}

impl std::ops::Deref for Instance {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Instance {
    async fn pay(&self, index: usize) -> String {
        self.pay_until_accepted(&key(index), recipient(index), AMOUNT).await
    }

    async fn pay_and_confirm(&self, index: usize) {
        self.wait_for_state(&self.pay(index).await, "confirmed").await;
    }

    async fn wait_for_readiness(&self, status: u16) {
        eventually("readiness to change", async || self.get("/readyz").await.status == status).await;
    }

    /// The epoch of each lease that it has had on the wallet.
    fn epochs(&self, wallet: &Wallet) -> Vec<u64> {
        let logs = self.logs();
        let lines = logs.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let starts = lines.filter(|line| line["message"] == "lane started");
        let of_wallet = starts.filter(|line| line["address"] == wallet.address.to_string());
        of_wallet.map(|line| line["epoch"].as_u64().unwrap()).collect()
    }
}

struct Cluster {
    instances: Vec<Instance>,
    postgres: Postgres,
    /// The database's own URL, past every instance's line.
    database: String,
    node: Anvil,
    wallet: Wallet,
}

impl Cluster {
    /// A chain and an empty database, with no instance yet.
    async fn empty(anvil_args: &[&str]) -> Self {
        let (postgres, node) = tokio::join!(Postgres::start(), Anvil::with_args(anvil_args));
        let (database, wallet) = (postgres.new_database().await, node.funded_wallet().await);
        Self { instances: Vec::new(), postgres, database, node, wallet }
    }

    /// The instances start at the same moment.
    async fn start(count: usize, anvil_args: &[&str], config: &str) -> Self {
        let mut cluster = Self::empty(anvil_args).await;
        for _ in 0..count {
            cluster.prepare(|builder| builder.config(config)).await;
        }
        join_all(cluster.instances.iter().map(|instance| instance.restart())).await;
        cluster
    }

    /// Adds an instance that is not started.
    async fn prepare(&mut self, change: impl FnOnce(ServerBuilder) -> ServerBuilder) -> &Instance {
        let (proxy, line) = (Proxy::start(self.node.url()).await, Forwarder::start(self.postgres.address()).await);
        let builder = server().evm(proxy.url(), &self.wallet).database(&line.url(&self.database));
        self.instances.push(Instance { server: change(builder).prepare().await, proxy, line });
        self.instances.last().unwrap()
    }

    /// The instance whose lease on the wallet is in force, and has compared the journal with the chain.
    async fn holder_now(&self, wallet: &Wallet) -> Option<usize> {
        let query = format!(
            "SELECT epoch FROM lanes WHERE lower(address) = '{:#x}' AND holder IS NOT NULL AND compared = 1",
            wallet.address
        );
        let epoch = Postgres::sql(&self.database, &query).await.parse().ok()?;
        self.instances.iter().position(|instance| instance.epochs(wallet).contains(&epoch))
    }

    /// Waits until an instance other than `former` holds the main wallet.
    async fn holder_after(&self, former: Option<usize>) -> usize {
        let found = Cell::new(None);
        eventually("an instance to take the lane", async || {
            found.set(self.holder_now(&self.wallet).await.filter(|holder| Some(*holder) != former));
            found.get().is_some()
        })
        .await;
        found.get().unwrap()
    }

    async fn holder(&self) -> usize {
        self.holder_after(None).await
    }

    /// Of two instances, the one that holds the main wallet and then the other.
    async fn holder_and_other(&self) -> (&Instance, &Instance) {
        let holder = self.holder().await;
        (&self.instances[holder], &self.instances[1 - holder])
    }

    async fn wait_until_paid(&self, index: usize) {
        eventually("a payment on the chain", async || !self.node.balance(recipient(index)).await.is_zero()).await;
    }

    /// These recipients were paid once each, and the wallet sent nothing else.
    async fn assert_paid_once(&self, recipients: Range<usize>) {
        assert_balances(&self.node, recipients.clone(), ether(AMOUNT)).await;
        assert_eq!(self.node.pending_nonce(self.wallet.address).await, recipients.len() as u64);
    }

    /// Each instance shows just these executions, confirmed by a transaction that paid that very recipient.
    async fn assert_statuses_match_the_chain(&self, ids: &[String]) {
        for id in ids {
            self.instances[0].wait_for_state(id, "confirmed").await;
        }
        for instance in &self.instances {
            let mut statuses = crate::rig::exported(instance).await;
            statuses.sort_by_cached_key(|status| ids.iter().position(|id| status["executionId"] == *id));
            assert_eq!(statuses.len(), ids.len());
            let hashes: Vec<Value> =
                statuses.iter().map(|status| vec![status["transactionHash"].clone()].into()).collect();
            let transactions = self.node.batch("eth_getTransactionByHash", &hashes).await;
            for (index, (status, transaction)) in statuses.iter().zip(transactions).enumerate() {
                assert!(status["executionId"] == ids[index] && status["status"] == "completed", "{status}");
                assert_eq!(transaction["to"], format!("{:#x}", recipient(index)), "{status}");
                assert!(transaction["blockNumber"].is_string(), "{status}");
            }
        }
        self.assert_paid_once(0..ids.len()).await;
    }
}

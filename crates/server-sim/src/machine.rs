//! One instance of the server, started again whenever its process ends.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use parking_lot::Mutex;
use sendonce_journal::Journal;
use sendonce_server::{Config, Instance, StartError};
use tokio_util::sync::CancellationToken;

use crate::chain::CHAIN_ID;
use crate::disk::Mount;
use crate::link::Link;
use crate::network::Wire;
use crate::plan::{wallet_key, wallet_name};
use crate::world::World;

pub const ADMIN_KEY: &str = "the-admin-key-of-the-simulator";
pub const LEASE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Machine {
    process: Mutex<Process>,
}

#[derive(Clone, Default)]
pub struct Process {
    pub link: Arc<Link>,
    pub stop: CancellationToken,
    /// None while it takes no requests.
    pub router: Option<Router>,
}

impl Machine {
    pub fn process(&self) -> Process {
        self.process.lock().clone()
    }

    /// Ends only with an error.
    pub async fn keep_running(self: Arc<Self>, world: &World) -> Result<()> {
        loop {
            *self.process.lock() = Process::default();
            self.run_once(world).await?;
            world.dice.sleep(100..=4_000).await;
        }
    }

    async fn run_once(self: &Arc<Self>, world: &World) -> Result<()> {
        let Process { link, stop, .. } = self.process();
        let wire = Wire { network: world.network.clone(), link: link.clone() };
        let config = config(world)?.with_transport(Arc::new(wire));
        let journal =
            match Journal::open_simulated(Arc::new(Mount { disk: world.disk.clone(), link: link.clone() })).await {
                Err(error) if error.is_unavailable() => return Ok(()),
                journal => journal.context("the journal does not open")?,
            };
        let instance = Instance::start(&config, async { Ok::<_, StartError>(journal.clone()) }).await?;
        let (machine, own_link) = (self.clone(), link.clone());
        let serve = move |router, stopping: CancellationToken| async move {
            machine.set_router(&own_link, Some(router));
            stopping.cancelled().await;
            machine.set_router(&own_link, None);
        };
        let running = tokio::spawn(instance.run(serve, stop.clone().cancelled_owned()));
        link.killed.run_until_cancelled(running).await.transpose()?;
        // A killed process can reach nothing. It is told to stop only so that its tasks end.
        link.killed.cancel();
        stop.cancel();
        journal.close().await;
        Ok(())
    }

    fn set_router(&self, link: &Arc<Link>, router: Option<Router>) {
        let mut process = self.process.lock();
        if Arc::ptr_eq(&process.link, link) {
            process.router = router;
        }
    }
}

fn config(world: &World) -> Result<Config> {
    let mut text = format!(
        "lease = '{}s'\n[chains.test]\nchain_id = {CHAIN_ID}\nrpc = {:?}\nconfirmations = {}\nl1_fee = false\n",
        LEASE.as_secs(),
        world.network.urls(),
        world.plan.confirmations,
    );
    for wallet in 0..world.plan.wallets {
        text += &format!("[wallets.{}]\nprivate_key_env = 'KEY_{wallet}'\n", wallet_name(wallet));
    }
    let variable = |name: &str| match name.strip_prefix("KEY_") {
        Some(wallet) => Some(wallet_key(wallet.parse().ok()?).to_string().into()),
        None => (name == "SENDONCE_ADMIN_KEY").then(|| ADMIN_KEY.into()),
    };
    Ok(Config::parse(text, Path::new("sendonce.toml"), Box::new(variable))?)
}

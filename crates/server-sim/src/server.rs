//! Runs the shipped server on each machine, and starts it again whenever its process ends.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use sendonce_journal::Journal;
use sendonce_sandbox::TOKEN;
use sendonce_server::{Config, Instance, StartError};
use tokio_util::sync::CancellationToken;

use crate::chain::{CHAIN_ID, TAG_SECRET};
use crate::disk::Mount;
use crate::machine::{ADMIN_KEY, LEASE, Machine, Process};
use crate::network::Wire;
use crate::plan::{wallet_key, wallet_name};
use crate::world::World;

/// Ends only with an error.
pub async fn serve(world: &World) -> Result<()> {
    try_join_all(world.machines.iter().map(|machine| keep_running(machine, world))).await.map(drop)
}

async fn keep_running(machine: &Arc<Machine>, world: &World) -> Result<()> {
    loop {
        run_once(machine, world).await?;
        world.dice.sleep(100..=4_000).await;
    }
}

async fn run_once(machine: &Arc<Machine>, world: &World) -> Result<()> {
    let Process { link, stop, .. } = machine.start_process();
    let wire = Wire { network: world.network.clone(), link: link.clone() };
    let config = config(world)?.with_transport(Arc::new(wire));
    let journal = match Journal::open_simulated(Arc::new(Mount { disk: world.disk.clone(), link: link.clone() })).await
    {
        Err(error) if error.is_unavailable() => return Ok(()),
        journal => journal.context("the journal does not open")?,
    };
    let instance = Instance::start(&config, async { Ok::<_, StartError>(journal.clone()) }).await?;
    let (machine, own_link) = (machine.clone(), link.clone());
    let serve = move |router: tokio::sync::watch::Receiver<axum::Router>, stopping: CancellationToken| async move {
        machine.set_router(&own_link, Some(router.borrow().clone()));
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

fn config(world: &World) -> Result<Config> {
    let mut text = format!(
        "lease = '{}s'\n[chains.test]\nchain_id = {CHAIN_ID}\nrpc = {:?}\nconfirmations = {}\nl1_fee = false\n",
        LEASE.as_secs(),
        world.network.urls(world.removed.get()),
        world.plan.confirmations,
    );
    if world.plan.has_batches {
        text += &format!("tokens.TOKEN = {{ address = '{TOKEN}', batch = true }}\n");
    }
    for wallet in 0..world.plan.wallets {
        text += &format!("[wallets.{}]\nprivate_key_env = 'KEY_{wallet}'\n", wallet_name(wallet));
        text += "tag_secret_env = 'TAG_SECRET'\n";
    }
    let variable = |name: &str| match name.strip_prefix("KEY_") {
        Some(wallet) => Some(wallet_key(wallet.parse().ok()?).to_string().into()),
        None if name == "TAG_SECRET" => Some(TAG_SECRET.into()),
        None => (name == "SENDONCE_ADMIN_KEY").then(|| ADMIN_KEY.into()),
    };
    Ok(Config::parse(text, Path::new("sendonce.toml"), Box::new(variable))?)
}

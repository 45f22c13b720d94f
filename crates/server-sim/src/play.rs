//! One run, from its first request to what the judge needs for a verdict.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use sendonce_core::{Fact, LaneFact};
use tokio::time::sleep;

use crate::fault::Fault;
use crate::world::World;
use crate::{approvals, client, limits, server, strike};

/// How long after the last fault all work must be done. It is enough for providers that serve one call a second.
const TIME_TO_FINISH: Duration = Duration::from_mins(6);
/// An idle wallet is read this often, or more.
const TIME_TO_ANNOUNCE: Duration = Duration::from_mins(6);
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

pub async fn play(world: &World) -> Result<()> {
    tokio::select! {
        biased;
        ended = server::serve(world) => ended,
        ended = work_and_wait(world) => ended,
    }
}

async fn work_and_wait(world: &World) -> Result<()> {
    let clients = join_all(world.plan.works.iter().map(|work| client::run(world, *work)));
    tokio::select! {
        biased;
        ended = strike_then_wait(world) => ended?,
        () = watch_providers(world), if world.plan.has(Fault::Rollback) => {}
        () = async { if let Some(limits) = world.plan.limits { limits::let_days_pass(world, limits).await } }, if world.plan.limits.is_some() => {}
        () = approvals::keep_key(world), if world.plan.works.iter().any(|work| work.needs_approval) => {}
        _ = clients => {}
    }
    // Whatever is still pooled may yet pay somebody.
    world.chain.sandbox.mine(2);
    approvals::judge(world);
    if let Some(limits) = world.plan.limits
        && let Some(excess) = limits::excess(world, limits).await
    {
        world.judge.saw_excess(excess);
    }
    if world.plan.works.iter().any(|work| world.chain.times_paid(work) > 1) {
        sleep(TIME_TO_ANNOUNCE).await;
        note_announcements(world).await?;
    }
    Ok(())
}

async fn strike_then_wait(world: &World) -> Result<()> {
    if world.plan.only_throttled {
        world.judge.struck(Fault::Throttling);
        for provider in &world.network.providers {
            strike::throttle(provider, &world.dice);
        }
    }
    try_join_all(world.plan.strikes.iter().map(|planned| strike::run(world, *planned))).await?;
    tracing::info!("the faults have ended");
    if world.plan.is_unattended && world.plan.providers > 2 {
        world.judge.expect_all_settled(&world.plan.works);
    }
    world.calm.cancel();
    sleep(TIME_TO_FINISH).await;
    Ok(())
}

/// It never ends.
async fn watch_providers(world: &World) {
    loop {
        world.judge.look_at(&world.network.providers);
        sleep(BETWEEN_LOOKS).await;
    }
}

async fn note_announcements(world: &World) -> Result<()> {
    let journal = world.disk.inspect().await?;
    for (lane, _) in journal.lanes().await? {
        for entry in journal.lane_entries(&lane).await? {
            if let Fact::Lane(LaneFact::Duplicate { txs, .. }) = entry.fact {
                world.judge.announced(txs.map(|tx| tx.to_hash()));
            }
        }
    }
    journal.close().await;
    Ok(())
}

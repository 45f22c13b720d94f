//! A world in which nothing happens but what a test does. It keeps a rare failure in sight, which a seed does not: any
//! change to the server changes what each seed does.

use std::time::Duration;

use anyhow::Result;
use sendonce_client::wire::Execution;
use sendonce_sandbox::Endpoint;
use tokio::time::Instant;

use crate::api::{self, Failure};
use crate::client::request_payment;
use crate::dice::Dice;
use crate::disk::{Disk, Image};
use crate::plan::Plan;
use crate::server::serve;
use crate::world::{World, paused_runtime};

/// Each wallet owes one payment, under a key of its own.
pub struct Scenario(World);

impl Scenario {
    /// The script begins as the instances start.
    pub fn play(instances: usize, wallets: usize, script: impl AsyncFnOnce(&Self)) -> Result<()> {
        Self::play_plan(Plan::calm(instances, wallets), script)
    }

    /// With one instance.
    pub fn play_with_providers(providers: usize, wallets: usize, script: impl AsyncFnOnce(&Self)) -> Result<()> {
        Self::play_plan(Plan { providers, ..Plan::calm(1, wallets) }, script)
    }

    fn play_plan(plan: Plan, script: impl AsyncFnOnce(&Self)) -> Result<()> {
        let empty_journal = Image::empty()?;
        paused_runtime()?.block_on(async {
            let scenario = Self(World::from_plan(plan, Dice::new(0), &empty_journal)?);
            tokio::select! {
                biased;
                ended = serve(&scenario.0) => ended,
                () = script(&scenario) => Ok(()),
            }
        })
    }

    /// Gives the execution's id, without waiting for its outcome.
    pub async fn pay(&self, wallet: usize) -> Result<String, Failure> {
        Ok(request_payment(&self.0, &self.0.plan.works[wallet], 0).await?.execution_id)
    }

    pub async fn status(&self, id: &str) -> Result<Execution, Failure> {
        api::status(&self.0, id).await
    }

    /// Does nothing while the wallet is reading its past.
    pub async fn unpause(&self, wallet: usize) {
        crate::operator::unpause(&self.0, wallet).await;
    }

    /// By the payee's balance.
    pub fn times_paid(&self, wallet: usize) -> u64 {
        self.0.chain.times_paid(&self.0.plan.works[wallet])
    }

    pub fn provider(&self, index: usize) -> &Endpoint {
        &self.0.network.providers[index]
    }

    pub fn disk(&self) -> &Disk {
        &self.0.disk
    }

    pub fn empty_journal(&self) -> &Image {
        &self.0.empty_journal
    }

    /// Holds back one instance's calls to the journal.
    pub fn stall(&self, instance: usize, length: Duration) {
        self.0.machines[instance].process().link.journal.hold_until(Instant::now() + length);
    }
}

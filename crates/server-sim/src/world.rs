//! One run, from its plan to its verdict.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use sendonce_server::clock;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::chain::TrueChain;
use crate::dice::Dice;
use crate::disk::{Disk, Image};
use crate::fault::Fault;
use crate::judge::Judge;
use crate::machine::Machine;
use crate::network::Network;
use crate::plan::Plan;
use crate::{client, strike};

/// Every run starts at this Unix time.
pub const START: Duration = Duration::from_secs(1_800_000_000);
/// How long after the last fault all work must be done. It is enough for providers that serve one call a second.
const TIME_TO_FINISH: Duration = Duration::from_mins(6);

pub fn paused_runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_time().start_paused(true).build()?)
}

pub struct World {
    pub plan: Plan,
    pub dice: Dice,
    pub started: Instant,
    pub chain: Arc<TrueChain>,
    pub network: Arc<Network>,
    pub disk: Arc<Disk>,
    pub empty_journal: Image,
    pub machines: Vec<Arc<Machine>>,
    pub judge: Judge,
    /// Cancelled once the last fault has ended.
    pub calm: CancellationToken,
}

impl World {
    pub fn new(seed: u64, empty_journal: &Image) -> Result<Self> {
        let dice = Dice::new(seed);
        Self::from_plan(Plan::draw(&dice), dice, empty_journal)
    }

    pub fn from_plan(plan: Plan, dice: Dice, empty_journal: &Image) -> Result<Self> {
        clock::simulate_from(UNIX_EPOCH + START);
        tracing::info!("{plan:?}");
        let chain = Arc::new(TrueChain::start(&plan, UNIX_EPOCH + START, &dice)?);
        Ok(Self {
            started: Instant::now(),
            network: Arc::new(Network::new(chain.clone(), plan.providers, dice.clone())?),
            disk: Arc::new(Disk::new(empty_journal, plan.instances > 1, dice.clone())?),
            empty_journal: empty_journal.clone(),
            machines: (0..plan.instances).map(|_| Arc::default()).collect(),
            judge: Judge::new(chain.clone(), &plan.works),
            calm: CancellationToken::new(),
            chain,
            plan,
            dice,
        })
    }

    pub fn any_machine(&self) -> &Machine {
        &self.machines[self.dice.index(self.machines.len())]
    }

    /// Ends only with an error.
    pub async fn serve(&self) -> Result<()> {
        try_join_all(self.machines.iter().map(|machine| machine.clone().keep_running(self))).await.map(drop)
    }

    pub async fn play(&self) -> Result<()> {
        let clients = join_all(self.plan.works.iter().map(|work| client::run(self, *work)));
        tokio::select! {
            biased;
            ended = self.strike_then_wait() => ended?,
            ended = self.serve() => ended?,
            _ = clients => {}
        }
        // Whatever is still pooled may yet pay somebody.
        self.chain.sandbox.mine(2);
        Ok(())
    }

    async fn strike_then_wait(&self) -> Result<()> {
        if self.plan.only_throttled {
            self.judge.struck(Fault::Throttling);
            for provider in &self.network.providers {
                strike::throttle(provider, &self.dice);
            }
        }
        try_join_all(self.plan.strikes.iter().map(|planned| strike::run(self, *planned))).await?;
        tracing::info!("the faults have ended");
        self.calm.cancel();
        sleep(TIME_TO_FINISH).await;
        Ok(())
    }
}

//! All that one run is made of.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use sendonce_server::clock;
use tokio::runtime::{Builder, Runtime};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::approvals::Approvals;
use crate::chain::TrueChain;
use crate::dice::Dice;
use crate::disk::{Disk, Image};
use crate::judge::Judge;
use crate::machine::{ADMIN_KEY, Machine};
use crate::network::Network;
use crate::plan::{Plan, Work};

/// Every run starts at this Unix time.
pub const START: Duration = Duration::from_secs(1_800_000_000);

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
    /// The provider that has been taken out of the configuration.
    pub removed: OnceLock<usize>,
    /// The secret of the capped key, once it has been made.
    pub capped_key: OnceLock<String>,
    pub approvals: Approvals,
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
        let disk = Arc::new(Disk::new(empty_journal, plan.instances > 1, dice.clone())?);
        Ok(Self {
            started: Instant::now(),
            network: Arc::new(Network::new(chain.clone(), disk.clone(), plan.providers, dice.clone())?),
            disk,
            empty_journal: empty_journal.clone(),
            machines: (0..plan.instances).map(|_| Arc::default()).collect(),
            judge: Judge::new(chain.clone(), &plan),
            removed: OnceLock::new(),
            capped_key: OnceLock::new(),
            approvals: Approvals::default(),
            calm: CancellationToken::new(),
            chain,
            plan,
            dice,
        })
    }

    /// The API key that its client uses.
    pub fn key_of(&self, work: &Work) -> String {
        match work {
            Work { is_capped: true, .. } => self.capped_key.get().cloned().unwrap_or_default(),
            Work { needs_approval: true, .. } => self.approvals.key.lock().clone(),
            _ => ADMIN_KEY.into(),
        }
    }

    pub fn any_machine(&self) -> &Machine {
        &self.machines[self.dice.index(self.machines.len())]
    }
}

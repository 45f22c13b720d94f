//! One run of one lane: recover, then take inputs, commit the step, and start its effects.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use sendonce_chain::{Follower, Wallet};
use sendonce_core::decision::Order;
use sendonce_core::rules::Pace;
use sendonce_core::step::Notice;
use sendonce_core::{Commit, Impossible, Input, Lane, Now};
use sendonce_journal::{Cursor, JournalError, Lease, Mark};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::effects;
use crate::catalog::LaneSetup;
use crate::clock::now;
use crate::service::Service;

/// On a clean stop, how long a lane may go on sending what it has accepted.
const DRAIN: Duration = Duration::from_secs(3);
/// Where other instances write too, a lost signal is made up for this often.
const INBOX_POLL: Duration = Duration::from_secs(2);
/// While an effect is out, the lane is told this often whether the rate limit is what it waits for.
const CONDITIONS_POLL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(super) enum Stopped {
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error("the wallet's stored state cannot be read: {0}")]
    Wallet(String),
    #[error("an effect ended without an answer: {0}")]
    Effect(#[from] JoinError),
    #[error("an invariant is broken: {0}")]
    Impossible(#[from] Impossible),
}

/// Reads a lane's clocks. Its monotonic one starts with the run.
#[derive(Clone, Copy)]
struct Clock<'a> {
    started: Instant,
    follower: &'a Follower,
}

impl Clock<'_> {
    fn now(self) -> Now {
        let wall = now();
        // Work has an outcome only after a head has been read, unless an operator resolves it while no provider answers.
        Now { wall, instant: self.instant(), chain: self.follower.known_time().unwrap_or(wall) }
    }

    fn instant(self) -> sendonce_core::Instant {
        sendonce_core::Instant(self.started.elapsed().as_millis().try_into().unwrap_or(u64::MAX))
    }

    fn at(self, instant: sendonce_core::Instant) -> Instant {
        self.started + Duration::from_millis(instant.0.min(self.instant().plus(Pace::IDLE).0))
    }
}

pub(super) struct Run<'a> {
    pub service: &'a Arc<Service>,
    pub setup: &'a Arc<LaneSetup>,
    pub lease: &'a mut Lease,
    /// How far this instance has seen the lane's commits acknowledged, in any run.
    pub mark: &'a Mutex<Option<Mark>>,
}

impl Run<'_> {
    /// After an error nothing in memory can be trusted, and the next run starts from the journal.
    pub async fn drive(mut self, signer: &dyn Wallet, stop: &CancellationToken) -> Result<(), Stopped> {
        self.setup.bells.awaits_first_reading.store(true, Relaxed);
        self.setup.mirror.outdate();
        let result = self.run(signer, stop).await;
        if let Err(Stopped::Impossible(error)) = &result {
            let last = self.service.journal.summary(&self.setup.id).await?.unwrap_or_default();
            let alert = Commit::stopping(last, error);
            if !alert.is_empty() {
                self.write(alert).await?;
            }
        }
        result
    }

    async fn run(&mut self, signer: &dyn Wallet, stop: &CancellationToken) -> Result<(), Stopped> {
        let (service, setup) = (self.service, self.setup);
        let follower = setup.chain.follower();
        let clock = Clock { started: Instant::now(), follower };
        let last = *self.mark.lock();
        let recovered = service.journal.recover(self.lease, last).await?;
        let account = signer.open(&recovered.checkpoints).map_err(Stopped::Wallet)?;
        let mut lane =
            Lane::recover(setup.rules.clone(), recovered.intents, &recovered.entries, recovered.suspect, clock.now())?;
        drop((recovered.entries, recovered.checkpoints));
        let mut cursor = recovered.cursor;

        // Nothing is sent before the revocations are known.
        service.keyring.refresh(&service.journal).await?;
        let (mut changed_keys, mut outcomes) = (service.keyring.changes(), service.outcomes.subscribe());
        changed_keys.mark_changed();
        // It is kept across steps, so that a reading of the head that is under way is not dropped.
        let mut awaited_height = None;
        let mut head = follower.reach(awaited_height).boxed();
        let mut tasks: JoinSet<Input> = JoinSet::new();
        let mut inputs = Vec::new();
        let mut read_inbox = true;
        let mut drain_by = None;
        loop {
            if std::mem::take(&mut read_inbox) {
                cursor = self.read_inbox(cursor, &mut inputs).await?;
            }
            // This comes second, so that no approval is taken ahead of a revocation that came before it.
            if changed_keys.has_changed().unwrap_or(false) {
                inputs.extend(changed_keys.borrow_and_update().iter().map(|key| match key.revoked_at {
                    Some(_) => Input::Revoked(key.id.clone()),
                    None => Input::KeyChanged(key.id.clone(), key.expires_at),
                }));
            }
            while let Some(input) = tasks.try_join_next() {
                inputs.push(input?);
            }
            let arrived_at = clock.now();
            lane.handle(Input::Conditions(follower.conditions()), arrived_at)?;
            for input in inputs.drain(..) {
                lane.handle(input, arrived_at)?;
            }
            for effect in lane.step(clock.now())?.commit(|commit| self.write(commit)).await? {
                tasks.spawn(effects::perform(effect, service.clone(), setup.clone(), account.clone()));
            }
            if drain_by.is_some_and(|deadline| tasks.is_empty() || Instant::now() >= deadline) {
                return Ok(());
            }

            if awaited_height != lane.wanted_height() {
                awaited_height = lane.wanted_height();
                head = follower.reach(awaited_height).boxed();
            }
            let is_shared = service.journal.is_shared();
            let polls = [is_shared.then_some(INBOX_POLL), (!tasks.is_empty()).then_some(CONDITIONS_POLL)];
            let polls = polls.into_iter().flatten().map(|wait| Instant::now() + wait);
            let wake_at = polls.chain(drain_by).chain(lane.wake_at().map(|at| clock.at(at))).min();
            tokio::select! {
                biased;
                () = stop.cancelled(), if drain_by.is_none() => {
                    drain_by = Some(Instant::now() + DRAIN);
                    read_inbox = true;
                }
                Ok(()) = changed_keys.changed() => changed_keys.mark_changed(),
                height = &mut head => {
                    inputs.push(Input::Head(height));
                    head = follower.reach(awaited_height).boxed();
                }
                Ok(()) = outcomes.changed(), if lane.awaits_outcomes() => inputs.push(Input::OutcomeChanged),
                () = setup.bells.inbox.notified() => read_inbox = true,
                Some(input) = tasks.join_next() => inputs.push(input?),
                () = setup.bells.refresh.notified() => inputs.push(Input::Refresh),
                () = setup.bells.wallet_read.notified() => inputs.push(Input::WalletRead),
                () = setup.bells.status_read.notified() => inputs.push(Input::StatusRead),
                () = sleep_until(wake_at.unwrap_or_else(|| Instant::now() + INBOX_POLL)) => read_inbox = is_shared,
            }
        }
    }

    async fn read_inbox(&self, cursor: Cursor, inputs: &mut Vec<Input>) -> Result<Cursor, JournalError> {
        let inbox = self.service.journal.inbox(self.lease, cursor).await?;
        if inbox.commands.iter().any(|(_, command)| matches!(command.order, Order::Approve(_) | Order::ApproveAll(_))) {
            self.service.keyring.refresh(&self.service.journal).await?;
        }
        inputs.extend(inbox.intents.into_iter().map(Input::Admitted));
        inputs.extend(inbox.commands.into_iter().map(|(number, command)| Input::Command(number, command)));
        Ok(inbox.cursor)
    }

    async fn write(&mut self, commit: Commit) -> Result<(), JournalError> {
        let deliveries = self.service.deliveries(self.setup, &commit.notices);
        self.service.journal.commit(self.lease, &commit, &deliveries).await?;
        *self.mark.lock() = Some(self.lease.mark());
        if commit.entries.iter().any(|entry| matches!(entry.fact, sendonce_core::Fact::Lane(_))) {
            self.setup.mirror.outdate();
        }
        if commit.summary.is_some() {
            self.setup.bells.awaits_first_reading.store(false, Relaxed);
        }
        self.service.announce(self.setup, &commit.notices);
        for notice in &commit.notices {
            if let Notice::Execution(_, status) = notice {
                if let Some((block, _)) = &status.proof {
                    self.setup.chain.note_outcome(&self.setup.id.address, block.height);
                }
                self.service.waiters.wake(status);
            }
        }
        if !commit.notices.is_empty() {
            self.service.outcomes.send_replace(());
        }
        Ok(())
    }
}

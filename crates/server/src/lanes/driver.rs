//! One run of one lane: recover, then take inputs, commit the step, and start its effects.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sendonce_chain::Wallet;
use sendonce_core::rules::Pace;
use sendonce_core::step::Notice;
use sendonce_core::{Commit, Input, Lane};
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

#[derive(Debug, thiserror::Error)]
pub(super) enum Stopped {
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error("the wallet's stored state cannot be read: {0}")]
    Wallet(String),
    #[error("an effect ended without an answer: {0}")]
    Effect(#[from] JoinError),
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
        let (service, setup) = (self.service, self.setup);
        let last = *self.mark.lock();
        let recovered = service.journal.recover(self.lease, last).await?;
        let account = signer.open(&recovered.memos).map_err(Stopped::Wallet)?;
        let mut lane =
            Lane::recover(setup.rules.clone(), recovered.intents, &recovered.entries, recovered.suspect, now());
        drop((recovered.entries, recovered.memos));
        let mut cursor = recovered.cursor;

        // Nothing is sent before the revocations are known.
        service.keyring.refresh(&service.journal).await?;
        let (mut revoked, mut heads) = (service.keyring.revocations(), setup.chain.providers().new_heads());
        revoked.mark_changed();
        let mut tasks: JoinSet<Input> = JoinSet::new();
        let (mut read_inbox, mut drain_by) = (true, None);
        loop {
            if revoked.has_changed().unwrap_or(false) {
                revoked.borrow_and_update().iter().for_each(|id| lane.handle(Input::Revoked(id.clone()), now()));
            }
            if std::mem::take(&mut read_inbox) {
                cursor = self.read_inbox(&mut lane, cursor).await?;
            }
            while let Some(input) = tasks.try_join_next() {
                lane.handle(input?, now());
            }
            lane.handle(Input::Subscribed(setup.chain.providers().heads_are_live()), now());
            for effect in lane.step(now()).commit(|commit| self.write(commit)).await? {
                tasks.spawn(effects::perform(effect, service.clone(), setup.clone(), account.clone()));
            }
            if drain_by.is_some_and(|deadline| tasks.is_empty() || Instant::now() >= deadline) {
                return Ok(());
            }

            let until_due =
                Duration::from_millis(lane.wake_at().map_or(Pace::IDLE, |at| at.saturating_sub(now()).min(Pace::IDLE)));
            let poll = service.journal.is_shared() && until_due > INBOX_POLL;
            let wake_at = Instant::now() + if poll { INBOX_POLL } else { until_due };
            tokio::select! {
                Some(input) = tasks.join_next() => lane.handle(input?, now()),
                () = setup.bells.inbox.notified() => read_inbox = true,
                () = setup.bells.refresh.notified() => lane.handle(Input::Refresh, now()),
                Ok(()) = heads.changed() => lane.handle(Input::NewHead, now()),
                Ok(()) = revoked.changed() => revoked.mark_changed(),
                () = sleep_until(drain_by.map_or(wake_at, |deadline: Instant| deadline.min(wake_at))) => read_inbox = service.journal.is_shared(),
                () = stop.cancelled(), if drain_by.is_none() => (drain_by, read_inbox) = (Some(Instant::now() + DRAIN), true),
            }
        }
    }

    async fn read_inbox(&self, lane: &mut Lane, cursor: Cursor) -> Result<Cursor, JournalError> {
        let inbox = self.service.journal.inbox(self.lease, cursor).await?;
        let commands = inbox.commands.into_iter().map(|(number, command)| Input::Command(number, command));
        inbox.intents.into_iter().map(Input::Admitted).chain(commands).for_each(|input| lane.handle(input, now()));
        Ok(inbox.cursor)
    }

    async fn write(&mut self, commit: Commit) -> Result<(), JournalError> {
        let deliveries = self.service.deliveries(self.setup, &commit.notices);
        self.service.journal.commit(self.lease, &commit, &deliveries).await?;
        *self.mark.lock() = Some(self.lease.mark());
        self.service.metrics.count(&self.setup.id, &commit.notices);
        for notice in &commit.notices {
            self.log(notice);
            if let Notice::Execution(_, status) = notice {
                self.service.waiters.wake(status);
            }
        }
        Ok(())
    }

    fn log(&self, notice: &Notice) {
        use sendonce_core::step::Event::{Completed, Failed, Final};
        let (wallet, chain) = (self.setup.wallet.as_str(), self.setup.chain_name());
        match notice {
            Notice::Execution(event @ (Completed | Final), status) => {
                tracing::debug!(wallet, chain, execution = %status.intent.id, "{event}")
            }
            Notice::Execution(event, status) => {
                let (execution, reason) =
                    (tracing::field::display(status.intent.id), status.reason.map(|reason| reason.as_str()));
                match event {
                    Failed => tracing::info!(wallet, chain, execution, reason, "{event}"),
                    _ => tracing::warn!(wallet, chain, execution, reason, "{event}"),
                }
            }
            Notice::Wallet(event, detail) => tracing::warn!(
                wallet,
                chain,
                detail,
                next_step = crate::service::wallet_next_step(*event, wallet),
                "{event}"
            ),
        }
    }
}

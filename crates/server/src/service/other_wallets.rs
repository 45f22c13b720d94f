//! Looks for a request's lost payment in the organisation's other wallets.
//!
//! A request that names no wallet may have been paid from whichever was the default then, or from the one that its API
//! key was limited to. After a lost journal, only that wallet's transactions show it.

use std::time::Duration;

use sendonce_core::ledger::LaneState;
use sendonce_core::outside::Work;
use sendonce_journal::JournalError;
use tokio::time::Instant;

use super::admit::{Proposal, journal_failed};
use super::explain::{Refused, explain};
use super::{Caller, Service};
use crate::catalog::LaneSetup;
use crate::refusal::{Refusal, RefusalKind};

/// With many wallets, asking the journal about each for every request would cost more than the payment.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

impl Service {
    /// The wallet whose outside transactions answer for the work, or else the proposed one.
    pub(super) async fn wallet_that_answers_for<'a>(
        &'a self,
        proposal: &Proposal<'a>,
    ) -> Result<&'a LaneSetup, Refusal> {
        let Proposal { lane, credential, action, .. } = proposal;
        for other in self.catalog.lanes().iter().filter(|other| other.is_beside(lane)) {
            let work = Work { lane: &other.id, ..proposal.work() };
            let answers = |state: &LaneState| state.unexplained.precedent(other.rules.tagging.as_ref(), work).is_some();
            let look = || async {
                let has_read_all = self.has_lately_read_all(other).await.map_err(journal_failed)?;
                match other.mirror.read(&self.journal, &other.id, answers).await.map_err(journal_failed)? {
                    false if !has_read_all => Err(Refused::Starting),
                    answers => Ok(answers),
                }
            };
            match self.with_retries(other, look).await {
                Ok(false) => {}
                Ok(true) if credential.has_wallet(other) => return Ok(other),
                Ok(true) => return Err(done_out_of_sight()),
                Err(Refused::Starting) => return Err(still_reading(credential, other)),
                Err(refused) => return Err(explain(refused, lane, action)),
            }
        }
        Ok(lane)
    }

    /// It also brings the lane's mirror up to date.
    async fn has_lately_read_all(&self, lane: &LaneSetup) -> Result<bool, JournalError> {
        if lane.had_read_all_at.lock().is_some_and(|at| at.elapsed() < TRUSTED_FOR) {
            return Ok(true);
        }
        let asked_at = Instant::now();
        let has_read_all = !self.is_reading_the_past(lane).await?;
        *lane.had_read_all_at.lock() = has_read_all.then_some(asked_at);
        Ok(has_read_all)
    }
}

/// A key learns no name of a wallet that it may not use.
pub(super) fn name_of(caller: &Caller, wallet: &LaneSetup) -> String {
    if caller.has_wallet(wallet) { format!("wallet {}", wallet.wallet) } else { "another wallet".into() }
}

pub(super) fn still_reading(caller: &Caller, other: &LaneSetup) -> Refusal {
    let error = format!(
        "This work may be among the transactions of {} that are still to be read. Try again under the same key. If it \
         lasts, an operator can see why, or waive the reading, with `sendonce wallet unpause`",
        name_of(caller, other)
    );
    Refusal::unavailable("wallet_starting", error)
}

fn done_out_of_sight() -> Refusal {
    let error = "A wallet that this API key may not use may have done this work, in a transaction that the journal \
                 lacks. Repeat the request with an API key for every wallet; do not change the Idempotency-Key";
    let mut refusal = Refusal::new(RefusalKind::Conflict, "idempotency_conflict", error);
    refusal.body.retryable = Some(false);
    refusal
}

//! Keeps a change of the default wallet from hiding work that the journal has lost.
//!
//! A request that names no wallet may have been paid from whichever was the default then, and only that wallet's
//! transactions show it.

use sendonce_core::outside::Work;

use super::admit::{Proposal, journal_failed};
use super::explain::{Refused, explain};
use super::{Caller, Service};
use crate::catalog::LaneSetup;
use crate::refusal::Refusal;

impl Service {
    fn beside_default<'a>(&'a self, caller: &Caller, lane: &LaneSetup) -> Vec<&'a LaneSetup> {
        let lanes = self.catalog.lanes().iter().map(AsRef::as_ref);
        lanes.filter(|other| lane.is_default && other.is_beside(lane) && caller.has_wallet(other)).collect()
    }

    /// For work that names no wallet: the one whose outside transactions answer for it, or else the proposed one.
    pub(super) async fn wallet_that_answers_for<'a>(
        &'a self,
        proposal: &Proposal<'a>,
    ) -> Result<&'a LaneSetup, Refusal> {
        for other in self.beside_default(&proposal.credential, proposal.lane) {
            let look = || async {
                let is_reading = self.is_reading_the_past(other).await.map_err(journal_failed)?;
                let work = Work { lane: &other.id, ..proposal.work() };
                match self.has_precedent(other, work).await.map_err(journal_failed)? {
                    false if is_reading => Err(Refused::Starting),
                    answers => Ok(answers),
                }
            };
            if self.with_retries(other, look).await.map_err(|refused| explain(refused, other, &proposal.action))? {
                return Ok(other);
            }
        }
        Ok(proposal.lane)
    }
}

//! Finds the outside transactions that answer for a request, before any check that could now come out differently.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sendonce_client::wire::Simulation;
use sendonce_core::Intent;
use sendonce_core::decision::STILL_READING;
use sendonce_core::ledger::LaneState;
use sendonce_core::outside::{Precedent, Work};
use sendonce_core::port::OutsideTx;
use sendonce_core::tags::sheet_row;
use sendonce_journal::JournalError;
use tokio::time::{Instant, sleep};

use super::Service;
use crate::catalog::LaneSetup;

const MATCH_WITHIN: Duration = Duration::from_secs(5);
const MATCH_POLL: Duration = Duration::from_millis(5);

impl Service {
    pub(super) async fn lane_state<T>(
        &self,
        lane: &LaneSetup,
        look: impl FnOnce(&LaneState) -> T,
    ) -> Result<T, JournalError> {
        if !lane.bells.runs_here.load(Relaxed) {
            lane.mirror.outdate();
        }
        lane.mirror.read(&self.journal, &lane.id, look).await
    }

    pub(super) async fn has_precedent(&self, lane: &LaneSetup, work: Work<'_>) -> Result<bool, JournalError> {
        self.lane_state(lane, |state| state.unexplained.precedent(lane.rules.tagging.as_ref(), work).is_some()).await
    }

    /// Whether the lane may yet find transactions that the journal lacks.
    pub(super) async fn is_reading_the_past(&self, lane: &LaneSetup) -> Result<bool, JournalError> {
        let has_compared = self.journal.summary(&lane.id).await?.is_some_and(|summary| summary.compared);
        Ok(!has_compared || self.lane_state(lane, |state| state.history_scan.is_some()).await?)
    }

    /// Whether a transaction that the journal lacks has this work's tag and action, and may have succeeded.
    pub(super) async fn has_lost_payment(&self, intent: &Intent) -> Result<bool, JournalError> {
        let Some(lane) = self.catalog.lane(&intent.lane) else { return Ok(false) };
        let look = |state: &LaneState| {
            let precedent = state.unexplained.precedent(lane.rules.tagging.as_ref(), Work::of(intent));
            // Under another row's number, it may be that row's.
            let tagged = || state.unexplained.tagged(lane.rules.tagging.as_ref(), Work::of(intent));
            matches!(precedent, Some(Precedent::Payment(payment, _)) if tagged().contains(&payment))
        };
        self.lane_state(lane, look).await
    }

    /// A caller closes a failure before it refunds, so a retry that the journal has lost must be ruled out first.
    pub(super) async fn objection_to_closing(&self, intent: &Intent) -> Result<Option<&'static str>, JournalError> {
        let Some(lane) = self.catalog.lane(&intent.lane) else { return Ok(None) };
        if self.is_reading_the_past(lane).await? {
            return Ok(Some(STILL_READING));
        }
        let why = "a transaction that the journal lacks did this work; `retry` finds it, and pays nothing";
        Ok(self.has_lost_payment(intent).await?.then_some(why))
    }

    /// A payee's equal rows share their payments. So the next row is not let in before this one has taken its own.
    pub(super) async fn await_match_of_row(&self, lane: &LaneSetup, intent: &Intent) {
        let deadline = Instant::now() + MATCH_WITHIN;
        let is_waiting = |state: &LaneState| {
            let has_payments =
                || !state.unexplained.payments_to_payee(lane.rules.tagging.as_ref(), Work::of(intent)).is_empty();
            !state.unexplained.was_given_to(intent.id) && state.history_scan.is_none() && has_payments()
        };
        while Instant::now() < deadline && self.lane_state(lane, is_waiting).await.unwrap_or(false) {
            sleep(MATCH_POLL).await;
        }
    }

    /// What a dry run says of them. It passes without a simulation if the work would not be sent.
    pub(super) async fn describe_precedents(
        &self,
        lane: &LaneSetup,
        work: Work<'_>,
    ) -> Result<Simulation, JournalError> {
        let tagging = lane.rules.tagging.as_ref();
        let hash = |outside: &OutsideTx| lane.chain.display_hash(outside.tx);
        let look = |LaneState { unexplained, .. }: &LaneState| {
            let precedent = unexplained.precedent(tagging, work);
            let paid = match &precedent {
                Some(Precedent::Payment(..)) if work.key.and_then(sheet_row).is_some() => {
                    unexplained.payments_to_payee(tagging, work)
                }
                Some(Precedent::Payment(payment, _)) => vec![*payment],
                Some(Precedent::SameAction(payments)) => payments.clone(),
                _ => Vec::new(),
            };
            Simulation {
                success: precedent.is_some(),
                paid_before: paid.into_iter().map(hash).collect(),
                key_paid_by: unexplained.paid_under_key(tagging, work).map(hash),
                ..Simulation::default()
            }
        };
        self.lane_state(lane, look).await
    }
}

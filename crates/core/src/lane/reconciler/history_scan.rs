//! Reads the wallet's outside transactions in rounds, and journals how far each round has come.
//!
//! It owns the round that is out. The order of calls is `want`, and then `start_round` and `on_round` until it ends.

use std::collections::BTreeSet;

use crate::entry::LaneFact;
use crate::impossible::Impossible;
use crate::lane::context::{Context, Output};
use crate::lane::timers::Timer;
use crate::port::{HistoryScan, HistoryScanEnd, HistoryScanRound, Topic};
use crate::rules::{MINUTE, SECOND};
use crate::step::Effect;
use crate::time::Instant;

#[derive(Clone, Debug, Default)]
pub(super) struct HistoryScanRun {
    round: Round,
    /// When the first round of this run ended, and how many steps were left then.
    first_round: Option<(Instant, u64)>,
    minutes_left: Option<u64>,
}

#[derive(Clone, Debug, Default)]
enum Round {
    #[default]
    None,
    Out(HistoryScan),
    /// The last one failed, and the next waits for [`Timer::HistoryScan`].
    Resting,
}

/// The history scan that is wanted, once all that it is to read has been mined.
pub(in crate::lane) fn runnable_history_scan(cx: &Context) -> Option<&HistoryScan> {
    cx.chain.account.as_ref()?;
    cx.ledger.lane.history_scan.as_ref().filter(|history_scan| cx.model.can_scan_history(history_scan, &cx.ledger))
}

/// A history scan that has not come anywhere yet is widened. One that has keeps its progress, and the new one follows
/// it.
pub(super) fn want(cx: &Context, mut history_scan: HistoryScan, out: &mut Output) {
    match &cx.ledger.lane.history_scan {
        Some(HistoryScan { progress: Some(_), .. }) => {
            return out.record_lane(LaneFact::HistoryScanQueued { history_scan });
        }
        Some(earlier) => {
            history_scan.since_height = history_scan.since_height.min(earlier.since_height);
            history_scan.positions =
                history_scan.positions.zip(earlier.positions).map(|(new, old)| (new.0.min(old.0), new.1.max(old.1)));
        }
        None => {}
    }
    out.record_lane(LaneFact::HistoryScanWanted { history_scan });
}

/// Carries out an operator's order to read further back.
pub(in crate::lane) fn scan_history_back_to(cx: &Context, since_height: u64, out: &mut Output) {
    let lane = &cx.ledger.lane;
    let mut is_first = lane.history_scan.is_none();
    for history_scan in cx.model.history_scans_of_the_past(lane, since_height) {
        let is_same =
            |other: &HistoryScan| (other.positions, other.since_height) == (history_scan.positions, since_height);
        if lane.history_scan.iter().chain(&lane.later_history_scans).any(is_same) {
            continue;
        }
        out.record_lane(if is_first {
            LaneFact::HistoryScanWanted { history_scan }
        } else {
            LaneFact::HistoryScanQueued { history_scan }
        });
        is_first = false;
    }
}

impl HistoryScanRun {
    pub fn start_round(&mut self, cx: &Context, out: &mut Output) {
        if matches!(self.round, Round::None)
            && let Some(history_scan) = runnable_history_scan(cx)
        {
            self.round = Round::Out(history_scan.clone());
            out.effects.push(Effect::HistoryScan(history_scan.clone()));
        }
    }

    pub fn resume(&mut self) {
        if matches!(self.round, Round::Resting) {
            self.round = Round::None;
        }
    }

    pub fn on_round(
        &mut self,
        cx: &Context,
        round: Option<HistoryScanRound>,
        out: &mut Output,
    ) -> Result<(), Impossible> {
        let Round::Out(asked) = std::mem::take(&mut self.round) else {
            return Err(Impossible::UnaskedReply("a history scan"));
        };
        let Some(HistoryScanRound { transactions, end }) = round else {
            self.round = Round::Resting;
            out.wake_by(Timer::HistoryScan, cx.after(cx.pace().retry.max(SECOND / 2)));
            // The provider may no longer show as mined what is to be read.
            out.need(Topic::Account);
            return Ok(());
        };
        let ours = cx.ledger.slots().flat_map(|slot| &slot.attempts).map(|attempt| attempt.signed.hash);
        let mut known: BTreeSet<_> = ours.collect();
        for transaction in transactions {
            if !cx.ledger.lane.unexplained.contains_key(&transaction.tx) && known.insert(transaction.tx) {
                out.record_lane(LaneFact::Unexplained { transaction });
            }
        }
        match end {
            // It has been widened or waived since the round began.
            _ if cx.ledger.lane.history_scan.as_ref() != Some(&asked) => *self = Self::default(),
            HistoryScanEnd::Finished { gap } => {
                *self = Self::default();
                out.record_lane(LaneFact::HistoryScanned { gap });
            }
            HistoryScanEnd::Unfinished(progress) => {
                let (since, steps_then) = *self.first_round.get_or_insert((cx.now.instant, progress.steps_left));
                let done = steps_then.saturating_sub(progress.steps_left);
                let left = cx.since(since).saturating_mul(progress.steps_left).checked_div(done);
                self.minutes_left = left.map(|left| left.div_ceil(MINUTE).max(1));
                if asked.progress.as_deref() != Some(&progress) {
                    out.record_lane(LaneFact::HistoryScanAdvanced { progress: Box::new(progress) });
                }
            }
        }
        Ok(())
    }

    pub fn progress(&self, cx: &Context) -> Option<String> {
        let note = &cx.ledger.lane.history_scan.as_ref()?.progress.as_ref()?.note;
        Some(match self.minutes_left {
            Some(minutes) => format!("{note} At this pace, the rest takes up to {minutes} minute(s)."),
            None => note.clone(),
        })
    }
}

//! Reads the wallet's outside transactions in rounds, and journals how far each round has come.
//!
//! It owns the round that is out. The order of calls is `want`, and then `start_round` and `on_round` until it ends.

use std::collections::BTreeSet;

use super::outside_txs::{pause_behind_chain, with_tag};
use super::read_blocks;
use crate::entry::LaneFact;
use crate::impossible::Impossible;
use crate::lane::context::{Context, Output};
use crate::lane::timers::Timer;
use crate::port::{HistoryScan, HistoryScanEnd, HistoryScanRound, OutsideTx, Topic};
use crate::rules::{MINUTE, SECOND};
use crate::step::Effect;
use crate::time::Instant;

/// A reading that takes longer than this pauses the wallet, so that an operator can see it and waive it.
const PAUSE_AFTER: crate::Millis = 2 * MINUTE;

#[derive(Clone, Debug, Default)]
pub(super) struct HistoryScanRun {
    round: Round,
    /// More has been wanted since the round that is out began.
    is_outdated: bool,
    /// When the first round of this run ended, and how many steps were left then.
    first_round: Option<(Instant, u64)>,
    minutes_left: Option<u64>,
    began_at: Option<Instant>,
}

#[derive(Clone, Debug, Default)]
enum Round {
    #[default]
    None,
    Out(HistoryScan),
    /// The last one failed or read a block that is gone, and the next waits for [`Timer::HistoryScan`].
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
        Some(earlier) if earlier.progress.is_some() || earlier.below_height.is_some() => {
            return out.record_lane(LaneFact::HistoryScanQueued { history_scan });
        }
        Some(earlier) => {
            history_scan.since_height = history_scan.since_height.min(earlier.since_height);
            history_scan.is_news |= earlier.is_news;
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

/// A new journal reads only the last few days. It goes on to the start unless they show a wallet that marks nothing.
fn further_back(cx: &Context, asked: &HistoryScan, found: &[OutsideTx]) -> Option<HistoryScan> {
    let (from, to) = asked.positions.filter(|_| asked.since_height > 0 && cx.rules.tagging.is_some())?;
    let read = cx.ledger.lane.unexplained.all().chain(found);
    let read: Vec<_> = read.filter(|outside| outside.position().is_some_and(|at| (from..to).contains(&at))).collect();
    if !read.is_empty() && read.iter().all(|outside| outside.tag().is_none()) {
        return None;
    }
    let end = read.iter().filter_map(|outside| outside.position()).min().unwrap_or(to);
    let history_scan = HistoryScan::new(Some((from, end)), 0);
    (from < end).then_some(HistoryScan {
        below_height: Some(asked.since_height),
        is_news: asked.is_news,
        ..history_scan
    })
}

impl HistoryScanRun {
    pub fn start_round(&mut self, cx: &Context, out: &mut Output) {
        if matches!(self.round, Round::None)
            && let Some(history_scan) = runnable_history_scan(cx)
        {
            self.began_at.get_or_insert(cx.now.instant);
            self.round = Round::Out(history_scan.clone());
            out.effects.push(Effect::HistoryScan(history_scan.clone()));
        }
    }

    /// A history scan with no positions looks the same when it is wanted again.
    pub fn on_wanted(&mut self) {
        self.is_outdated = matches!(self.round, Round::Out(_));
    }

    /// The next round waits a little.
    pub fn rest(&mut self, cx: &Context, out: &mut Output) {
        if matches!(self.round, Round::None) {
            self.round = Round::Resting;
            out.wake_by(Timer::HistoryScan, cx.after(cx.pace().retry.max(SECOND / 2)));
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
        let is_outdated = std::mem::take(&mut self.is_outdated);
        let is_current = !is_outdated && cx.ledger.lane.history_scan.as_ref() == Some(&asked);
        if is_current && asked.is_news && self.began_at.is_some_and(|at| cx.since(at) >= PAUSE_AFTER) {
            pause_behind_chain(cx, "the wallet has sent transactions that take long to read".into(), out);
        }
        let Some(HistoryScanRound { transactions, end }) = round else {
            self.rest(cx, out);
            // The provider may no longer show as mined what is to be read.
            out.need(Topic::Account);
            return Ok(());
        };
        read_blocks::note_round(cx, &transactions, out);
        let ours = cx.ledger.slots().flat_map(|slot| &slot.attempts).map(|attempt| attempt.signed.hash);
        let mut known: BTreeSet<_> = ours.collect();
        let mut found = Vec::new();
        for transaction in transactions {
            // After a reorg, a transaction that had reverted may have succeeded.
            let failures = transaction.unmarked_failures();
            let is_outdated =
                |read: &OutsideTx| read.unmarked_failures().iter().any(|action| !failures.contains(action));
            if cx.ledger.lane.unexplained.get(transaction.tx).is_none_or(is_outdated) && known.insert(transaction.tx) {
                found.push(with_tag(cx, transaction));
            }
        }
        let has_gap = matches!(end, HistoryScanEnd::Finished { gap: Some(_) });
        let further = has_gap.then(|| further_back(cx, &asked, &found)).flatten();
        for transaction in found {
            out.record_lane(LaneFact::Unexplained { transaction });
        }
        match end {
            // It has been widened or waived since the round began.
            _ if !is_current => *self = Self::default(),
            _ if let Some(history_scan) = further => {
                *self = Self::default();
                out.record_lane(LaneFact::HistoryScanWanted { history_scan });
            }
            HistoryScanEnd::Finished { gap } => {
                *self = Self::default();
                if let Some(gap) = gap.as_ref().filter(|_| asked.positions.is_some() || asked.is_news) {
                    pause_behind_chain(cx, gap.trim_end_matches('.').into(), out);
                }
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

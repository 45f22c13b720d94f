//! The part of the fold that is about a lane as a whole, and about no one execution or slot.

use std::collections::VecDeque;
use std::ops::Range;

use crate::Position;
use crate::entry::LaneFact;
use crate::intent::Digest;
use crate::outside::OutsideTxs;
use crate::port::{BlockRef, Dispute, HistoryScan};
use crate::revision::Revision;
use crate::states::PauseCause;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LaneState {
    /// The lane never binds below this, but to fill a gap.
    pub next_position: Position,
    /// Where slots are spent in order, all below this are spent for good.
    pub final_below: Position,
    /// The highest block that the journal mentions. One provider's word may have put it there.
    pub height: Option<u64>,
    /// The highest of them that was checked to hold a slot's spender.
    pub mined_height: Option<u64>,
    /// The highest of them that it knows to be final.
    pub final_height: Option<u64>,
    pub pause: Option<(PauseCause, String)>,
    /// Who has last asked for that pause again.
    pub paused_again: Option<String>,
    /// Counts the pauses and unpauses.
    pub revision: Revision,
    pub dispute: Option<Dispute>,
    pub outside: Vec<Range<Position>>,
    /// The head when the last of those was seen.
    pub outside_height: Option<u64>,
    /// Unexplained transactions that are yet to be read. No slot is bound before they are.
    pub history_scan: Option<HistoryScan>,
    /// What is to be read after that.
    pub later_history_scans: VecDeque<HistoryScan>,
    pub survey_gap: Option<String>,
    pub unexplained: OutsideTxs,
    /// The blocks in which outside transactions were read and that may yet be replaced, with what to read then.
    pub read_blocks: Vec<(BlockRef, HistoryScan)>,
    /// The fingerprint of the secret that its transactions are marked with.
    pub tag_secret: Option<Digest>,
    /// Each of these is one past the highest position that the lane has bound, that one of its own transactions has
    /// been mined at, that an outside transaction has been read at, and that a marked one has.
    pub bound_below: Position,
    pub mined_below: Position,
    pub read_below: Position,
    pub lost_below: Position,
}

impl LaneState {
    pub fn is_paused_behind_chain(&self) -> bool {
        matches!(self.pause, Some((PauseCause::JournalBehindChain, _)))
    }

    /// The reorg may also have removed the outside transactions just before this slot, and nobody knows its depth.
    pub(crate) fn take_back_finality(&mut self, position: Position) {
        let first = self.outside.iter().find(|run| run.end == position).map_or(position, |run| run.start);
        self.final_below = self.final_below.min(first);
        self.final_height = None;
    }

    fn withdraw_outside(&mut self, from: Position) {
        self.next_position = from;
        self.outside.retain_mut(|run| {
            run.end = run.end.min(from);
            !run.is_empty()
        });
        let mut wanted: VecDeque<_> =
            self.history_scan.take().into_iter().chain(self.later_history_scans.drain(..)).collect();
        wanted.retain_mut(|history_scan| match &mut history_scan.positions {
            Some((first, end)) if *end > from => {
                *end = from;
                history_scan.progress = None;
                *first < from
            }
            _ => true,
        });
        self.history_scan = wanted.pop_front();
        self.later_history_scans = wanted;
    }

    pub fn apply(&mut self, fact: &LaneFact) {
        if matches!(fact, LaneFact::Paused { .. } | LaneFact::PausedAgain { .. } | LaneFact::Unpaused { .. }) {
            self.revision = self.revision.saturating_add(1);
            self.paused_again = None;
        }
        match fact {
            LaneFact::Paused { cause, detail, .. } => self.pause = Some((*cause, detail.clone())),
            LaneFact::PausedAgain { by } => self.paused_again = Some(by.did("paused it")),
            LaneFact::Unpaused { .. } => {
                let was_behind_chain = self.is_paused_behind_chain();
                for history_scan in self.history_scan.iter_mut().chain(&mut self.later_history_scans) {
                    history_scan.is_news &= !was_behind_chain;
                }
                self.pause = None;
            }
            LaneFact::Outside { from, to, height } => {
                self.outside_height = Some(*height);
                match self.outside.last_mut() {
                    Some(last) if last.end == *from => last.end = *to,
                    _ => self.outside.push(*from..*to),
                }
                self.next_position = self.next_position.max(*to);
            }
            LaneFact::HistoryScanWanted { history_scan } => {
                self.history_scan = Some(history_scan.clone());
                self.survey_gap = None;
            }
            LaneFact::HistoryScanQueued { history_scan } => self.later_history_scans.push_back(history_scan.clone()),
            LaneFact::HistoryScanAdvanced { progress } => {
                if let Some(history_scan) = &mut self.history_scan {
                    history_scan.progress = Some(progress.clone());
                }
            }
            LaneFact::HistoryScanned { gap } => {
                self.history_scan = self.later_history_scans.pop_front();
                self.survey_gap = gap.clone().or(self.survey_gap.take());
            }
            LaneFact::HistoryScanWaived { by } => {
                self.history_scan = None;
                self.later_history_scans.clear();
                self.read_blocks.clear();
                self.survey_gap = Some(format!("{}.", by.did("waived the rest of the reading").trim_end_matches('.')));
            }
            LaneFact::Unexplained { transaction } => {
                let end = transaction.position().map_or(0, |position| position.saturating_add(1));
                self.read_below = self.read_below.max(end);
                if transaction.tag().is_some() {
                    self.lost_below = self.lost_below.max(end);
                }
                self.unexplained.add(transaction);
            }
            LaneFact::Announced { .. } => self.unexplained.note_announced(),
            LaneFact::Matched { tx, execution, action, row } => self.unexplained.give((*tx, *row), *execution, *action),
            LaneFact::RuledOut { execution, txs } => self.unexplained.rule_out(*execution, txs),
            LaneFact::Dismissed { txs, .. } => {
                for tx in txs {
                    self.unexplained.dismiss(*tx);
                }
            }
            LaneFact::Disputed { dispute } => self.dispute = Some(dispute.clone()),
            LaneFact::DisputeEnded => self.dispute = None,
            LaneFact::OutsideRead { block, again } => {
                let read = (*block, again.clone());
                if !self.read_blocks.contains(&read) {
                    self.read_blocks.push(read);
                }
            }
            LaneFact::OutsideChecked { block, .. } => self.read_blocks.retain(|(read, _)| read != block),
            LaneFact::OutsideWithdrawn { from } => self.withdraw_outside(*from),
            LaneFact::TagSecret { fingerprint } => {
                self.tag_secret = *fingerprint;
                self.unexplained.forget_tags();
            }
            LaneFact::PendingReplaced { .. } | LaneFact::Duplicate { .. } | LaneFact::Checkpoint { .. } => {}
        }
    }
}

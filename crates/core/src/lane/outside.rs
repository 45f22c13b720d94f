//! Transactions of this wallet that the journal does not hold: someone else's, or those of a journal that was lost.

use super::Lane;
use crate::Position;
use crate::entry::{ExecutionFact, LaneFact, SlotFact};
use crate::intent::ExecutionId;
use crate::port::{Finding, OutsideTx, Sequence, Survey, Surveyed, View};
use crate::rules::DAY;
use crate::step::Effect;
use crate::words::{PauseCause, Reason};

/// How far back a new journal reads the wallet's transactions, unless the operator asks for more.
const LOOK_BACK: u64 = 7 * DAY;
/// A reorg can put a transaction this far under the last block that the journal mentions.
const REORG_MARGIN: u64 = 128;

impl Lane {
    /// Journals what the chain shows beyond the journal. At the start, that may be our own lost work.
    pub(super) fn compare(&mut self) {
        let Some(view) = self.view.as_deref() else { return };
        let (lane, head) = (&self.ledger.lane, view.head());
        let suspicious = self.suspects_journal();
        let beyond = view.sequence.map(|Sequence { next, pending }| {
            (lane.next_position, next.max(pending).max(view.queued_to.unwrap_or(0)), next)
        });
        // A provider that has not reached the journal's own blocks cannot show what came after them.
        let caught_up = Some(head) >= lane.height;

        if let Some((from, to, next)) = beyond.filter(|(from, to, _)| to > from) {
            // Soon after the start, the first provider to answer may have been behind.
            let early = self.compared.is_some_and(|compared| self.since(compared.at) < self.pace.evidence);
            let since_height = self.survey_start(head);
            self.record_lane(LaneFact::Outside { from, to, height: head });
            if suspicious || (early && next >= to) {
                self.want_survey(Survey { positions: Some((from, to)), since_height });
            }
            if suspicious {
                let count = to - from;
                self.pause_behind_chain(format!(
                    "the wallet has sent {count} transaction(s) that the journal does not hold"
                ));
            }
        }
        if caught_up && self.compared.is_none() {
            self.compared = Some(self.moment());
        }
    }

    /// An adapter says this once, so it counts even in a view that lacks what sending needs.
    pub(super) fn note_sent_outside(&mut self, view: &View) {
        if view.sent_outside && self.suspects_journal() {
            // With no positions to go by, our own closed slots would be taken for someone else's.
            let unsealed = self.ledger.lane.final_height.map_or(0, |height| height.saturating_add(1));
            self.want_survey(Survey { positions: None, since_height: self.survey_start(view.head()).max(unsealed) });
            self.pause_behind_chain("the wallet has sent transactions that the journal does not hold".into());
        }
    }

    fn suspects_journal(&self) -> bool {
        self.compared.is_none() || self.is_paused_behind_chain()
    }

    /// The lowest block that a transaction made after the journal's last entry can be in.
    fn survey_start(&self, head: u64) -> u64 {
        let far_back = head.saturating_sub(LOOK_BACK / self.pace.block);
        self.ledger.lane.height.map_or(far_back, |height| height.saturating_sub(REORG_MARGIN))
    }

    pub(super) fn is_paused_behind_chain(&self) -> bool {
        matches!(self.ledger.lane.pause, Some((PauseCause::JournalBehindChain, _)))
    }

    pub(super) fn pause_behind_chain(&mut self, detail: String) {
        if !self.is_paused_behind_chain() {
            self.record_lane(LaneFact::Paused { cause: PauseCause::JournalBehindChain, detail, by: None });
            self.lapses.due = true;
        }
    }

    /// Widens any survey that is already wanted.
    pub(super) fn want_survey(&mut self, mut survey: Survey) {
        if let Some(earlier) = &self.ledger.lane.survey {
            survey.since_height = survey.since_height.min(earlier.since_height);
            survey.positions =
                survey.positions.zip(earlier.positions).map(|(new, old)| (new.0.min(old.0), new.1.max(old.1)));
        }
        self.record_lane(LaneFact::SurveyWanted { survey });
    }

    pub(super) fn want_further_survey(&mut self) {
        if let Some(survey) = self.further_surveys.pop() {
            self.want_survey(survey);
        }
    }

    /// A survey can run once all that it is to read has been mined. A no-op of ours among them has to be final, or a
    /// reorg could still put the vanished transaction, which nobody has read, in its place.
    pub(super) fn runnable_survey(&self) -> Option<&Survey> {
        let next = self.view.as_ref()?.sequence.map(|sequence| sequence.next);
        let is_sealed = |((from, to), next): ((Position, Position), Position)| {
            next >= to && self.ledger.slots.range(from..to).all(|(_, slot)| slot.is_final || !slot.intents.is_empty())
        };
        self.ledger.lane.survey.as_ref().filter(|survey| survey.positions.zip(next).is_none_or(is_sealed))
    }

    pub(super) fn survey(&mut self) {
        if self.surveying.is_none() {
            self.surveying = self.runnable_survey().cloned();
            self.effects.extend(self.surveying.clone().map(Effect::Survey));
        }
    }

    pub(super) fn surveyed(&mut self, surveyed: Option<Surveyed>) {
        let asked = self.surveying.take();
        let Some(Surveyed { transactions, gap }) = surveyed else { return };
        let ours: std::collections::BTreeSet<_> =
            self.ledger.slots().flat_map(|slot| &slot.attempts).map(|attempt| attempt.signed.hash).collect();
        transactions
            .into_iter()
            .filter(|outside| !ours.contains(&outside.tx))
            .for_each(|outside| self.unexplained(outside));
        if asked == self.ledger.lane.survey {
            self.record_lane(LaneFact::Surveyed { gap });
            self.want_further_survey();
            self.survey();
            self.point_at_likely_payments();
            self.queue.reconsider();
            self.lapses.due = true;
        }
    }

    fn unexplained(&mut self, transaction: OutsideTx) {
        if !self.ledger.lane.unexplained.contains_key(&transaction.tx) {
            self.record_lane(LaneFact::Unexplained { transaction });
        }
    }

    /// A foreign transaction in one of our slots may be a lost journal's payment that no pool showed at the start.
    pub(super) fn note_foreign_payments(&mut self, position: Position) {
        let Some((slot, spend)) = self.ledger.slot(position).and_then(|slot| Some((slot, slot.spender()?))) else {
            return;
        };
        let Finding::Foreign { actions, to_self: false, summary } = &spend.finding else { return };
        let mut actions = actions.clone();
        for own in self.ledger.members(slot).map(|member| member.intent.action.digest()) {
            actions.iter().position(|action| *action == own).map(|index| actions.swap_remove(index));
        }
        if !actions.is_empty() {
            self.unexplained(OutsideTx {
                tx: spend.tx,
                height: Some(spend.block.height),
                actions,
                summary: summary.clone(),
            });
        }
    }

    fn likely_payment(&self, id: ExecutionId) -> Option<(&OutsideTx, String)> {
        let lane = &self.ledger.lane;
        if lane.unmatched.is_empty() {
            return None;
        }
        let outside =
            lane.unexplained.get(lane.unmatched.get(&self.ledger.execution(id)?.intent.action.digest())?.first()?)?;
        let sentence = format!(
            "Transaction {}, which the journal does not hold, did the same action: {}",
            self.model.spell(outside.tx),
            outside.summary
        );
        Some((outside, sentence))
    }

    fn point_at_likely_payments(&mut self) {
        let doubted = self.ledger.executions().filter(|execution| execution.end.is_none()).filter_map(|execution| {
            let doubt = execution.doubt.as_ref().filter(|doubt| doubt.reason == Reason::JournalBehindChain)?;
            let (_, sentence) =
                self.likely_payment(execution.intent.id).filter(|(_, new)| !doubt.evidence.contains(new))?;
            Some((execution.intent.id, doubt.evidence.iter().cloned().chain([sentence]).collect()))
        });
        for (id, evidence) in doubted.collect::<Vec<_>>() {
            self.record_execution(id, ExecutionFact::Uncertain { reason: Reason::JournalBehindChain, evidence });
        }
    }

    /// Makes an unsent intent uncertain if a lost journal may have paid it, and says whether it did.
    pub(super) fn doubt_if_paid_before(&mut self, id: ExecutionId) -> bool {
        let (reason, evidence) = match (&self.ledger.lane.pause, self.likely_payment(id)) {
            (Some((PauseCause::JournalBehindChain, detail)), _) => {
                (Reason::JournalBehindChain, format!("It looks unsent, but may have been paid: {detail}."))
            }
            (_, Some((outside, sentence))) => {
                let (tx, action) =
                    (outside.tx, self.ledger.execution(id).map(|execution| execution.intent.action.digest()));
                action.into_iter().for_each(|action| self.record_lane(LaneFact::Matched { tx, execution: id, action }));
                (Reason::PossiblyPaidBefore, sentence)
            }
            _ => return false,
        };
        self.record_execution(id, ExecutionFact::Uncertain { reason, evidence: vec![evidence] });
        true
    }

    /// The first unspent position, if an outside transaction took it and none of our slots has.
    pub(super) fn outside_gap(&self) -> Option<Position> {
        let (lane, next) = (&self.ledger.lane, self.view.as_ref()?.sequence?.next);
        let outside = next >= lane.final_below && lane.outside.iter().any(|range| range.contains(&next));
        (outside && self.ledger.slot(next).is_none()).then_some(next)
    }

    /// Binds a no-op where an outside transaction has vanished and something of ours waits behind it.
    pub(super) fn fill_gap(&mut self) {
        let pending = self.view.as_ref().and_then(|view| view.sequence).map(|sequence| sequence.pending);
        let Some(position) = self.outside_gap() else { return };
        if pending > Some(position) {
            self.gap_since = None;
            return;
        }
        let since = *self.gap_since.get_or_insert(self.now);
        let holds_up = self.ledger.slots.range(position..).next().is_some()
            || (self.ledger.lane.survey.is_some() && self.ledger.lane.pause.is_none());
        if holds_up && self.since(since) >= self.pace.stuck {
            self.gap_since = None;
            let height = self.moment().height;
            self.record_slot(position, SlotFact::Bound { intents: Vec::new(), inputs: Vec::new(), height });
        }
    }
}

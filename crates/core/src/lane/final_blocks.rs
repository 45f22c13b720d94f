//! Has a block that the journal calls final been replaced all the same? If so, its outcomes are taken back.
//!
//! The lane forgets a slot once it is final, so this part remembers the newest final block, which stands for all the
//! others. It asks for that block's hash only at the start, before a retry, and after a sign of a reorg. If the block
//! is gone, it reads the newest closed slots from the journal and checks their blocks, for as long as any is gone too.
//!
//! The order of calls is `suspect`, then `extend_query`, `on_blocks` and `after_answer`, and then `on_closed_slots`
//! and the same three again. The lane puts what `on_blocks` returns into its ledger, and calls `take_back`.

use std::collections::BTreeSet;

use super::context::{Context, Output};
use super::timers::Timer;
use crate::Position;
use crate::entry::{ExecutionFact, Fact, LaneFact, SlotFact};
use crate::impossible::Impossible;
use crate::intent::ExecutionId;
use crate::ledger::{Execution, Ledger};
use crate::port::{BlockRef, BlocksQuery, ProviderTip, Topic};
use crate::quorum::{Canon, canon};
use crate::slot::Slot;
use crate::states::{Outcome, PauseCause, Reason};
use crate::step::{ClosedSlots, Effect};

/// A provider may never serve an old block, and that must not hold the lane up.
const MAX_FAILURES: u8 = 3;

#[derive(Clone, Debug, Default)]
pub(super) struct FinalBlocks {
    newest: Option<BlockRef>,
    check: Check,
    /// Whether the query that is out has the heights of this check.
    is_asked: bool,
    failures: u8,
    has_read_account: bool,
}

#[derive(Clone, Debug, Default)]
enum Check {
    #[default]
    None,
    Newest,
    ReadingJournal,
    /// The blocks of these closed slots, and of the final ones that the lane still holds.
    Slots(Box<Ledger>),
    /// The chain is younger than the journal's slots: it is a development chain that was reset.
    Abandoned,
}

/// Final slots whose blocks are gone, lowest first.
#[derive(Debug)]
pub(super) struct Replaced {
    pub slots: Vec<(Position, BlockRef)>,
    /// It holds those of them that the lane has forgotten.
    pub closed: Box<Ledger>,
}

impl FinalBlocks {
    /// The ledger must still hold the closed slot that recovery loads.
    pub fn new(ledger: &Ledger) -> Self {
        Self { newest: newest_final_block(ledger.slots()), ..Self::default() }
    }

    /// No slot is bound meanwhile: it could take the coins of a slot that is about to be reopened.
    pub fn is_checking(&self) -> bool {
        !matches!(self.check, Check::None | Check::Abandoned)
    }

    /// Whether something that the lane might send is a retry, whose original may be about to be reopened.
    pub fn holds_sending(&self, ledger: &Ledger) -> bool {
        self.is_checking() && ledger.executions().any(|execution| execution.intent.retry_of.is_some())
    }

    pub fn suspect(&mut self, out: &mut Output) {
        if matches!(self.check, Check::None) && self.newest.is_some() {
            self.begin(Check::Newest, out);
        }
    }

    pub fn on_fact(&mut self, cx: &Context, fact: &Fact, out: &mut Output) {
        match fact {
            Fact::Slot(position, SlotFact::Final) => self.note_newest(cx.ledger.slot(*position).into_iter()),
            Fact::Slot(_, SlotFact::Orphaned { .. }) => self.suspect(out),
            _ => {}
        }
    }

    /// A retry rests on the finality of a failure.
    pub fn on_admitted(&mut self, cx: &Context, id: ExecutionId, out: &mut Output) {
        if let Some(retry) = cx.ledger.execution(id).filter(|one| one.intent.retry_of.is_some() && one.is_unsent()) {
            hold_if_original_is_open(cx, retry, out);
            self.suspect(out);
        }
    }

    pub fn on_account(&mut self, cx: &Context, height: u64, out: &mut Output) {
        let is_first = !std::mem::replace(&mut self.has_read_account, true);
        let Some(newest) = self.newest else { return };
        // A provider that has not reached the block can only show that it lags.
        if height >= newest.height && (is_first || cx.model.lacks_final_slots(&cx.ledger.lane, height)) {
            self.suspect(out);
        }
    }

    /// Looks at hashes that were read for another purpose.
    pub fn on_tips(&mut self, tips: &[ProviderTip], out: &mut Output) {
        if self.is_newest_gone(tips) || self.newest.is_some_and(|newest| is_contested(tips, newest)) {
            self.suspect(out);
        }
    }

    pub fn extend_query(&mut self, cx: &Context, query: Option<BlocksQuery>) -> Option<BlocksQuery> {
        if !matches!(self.check, Check::Newest | Check::Slots(_)) {
            return query;
        }
        self.is_asked = true;
        let mut heights: BTreeSet<u64> = self.checked_blocks(cx).map(|block| block.height).collect();
        let query = query.unwrap_or_default();
        heights.extend(&query.heights);
        Some(BlocksQuery { heights: heights.into_iter().collect(), ..query })
    }

    fn checked_blocks<'a>(&'a self, cx: &'a Context) -> impl Iterator<Item = BlockRef> {
        let closed = if let Check::Slots(closed) = &self.check { Some(closed) } else { None };
        let spends = closed.into_iter().flat_map(|closed| final_slots(cx, closed)).filter_map(Slot::spender);
        spends.map(|spend| spend.block).chain(self.newest)
    }

    pub fn on_blocks(&mut self, cx: &Context, tips: &[ProviderTip], out: &mut Output) -> Option<Replaced> {
        if tips.is_empty() || !std::mem::take(&mut self.is_asked) {
            return None;
        }
        if self.checked_blocks(cx).any(|block| is_contested(tips, block)) {
            out.wake_by(Timer::FinalBlocks, cx.after(cx.pace().recheck));
            return None;
        }
        if let Check::Slots(closed) = std::mem::take(&mut self.check) {
            return self.on_slots_checked(cx, closed, tips, out);
        }
        if self.is_newest_gone(tips) {
            self.begin(Check::ReadingJournal, out);
        }
        None
    }

    fn is_newest_gone(&self, tips: &[ProviderTip]) -> bool {
        self.newest.is_some_and(|newest| canon(tips, newest) == Canon::Orphaned)
    }

    fn on_slots_checked(
        &mut self,
        cx: &Context,
        closed: Box<Ledger>,
        tips: &[ProviderTip],
        out: &mut Output,
    ) -> Option<Replaced> {
        let newest = self.newest.take()?;
        let lost_block = |slot: &Slot| match slot.spender() {
            Some(spend) => (canon(tips, spend.block) == Canon::Orphaned).then_some(spend.block),
            // It was final only because a later slot was.
            None => cx.is_free(slot).then_some(newest),
        };
        let mut slots: Vec<_> =
            final_slots(cx, &closed).filter_map(|slot| Some((slot.position, lost_block(slot)?))).collect();
        if slots.is_empty() {
            self.note_newest(final_slots(cx, &closed));
            return None;
        }
        slots.sort_by_key(|(position, _)| *position);
        self.newest = Some(newest);
        // These will be open by then, so the next reading gives the slots under them.
        self.begin(Check::ReadingJournal, out);
        Some(Replaced { slots, closed })
    }

    pub fn after_answer(&mut self, topic: &Topic, out: &mut Output) {
        if *topic == Topic::Blocks && std::mem::take(&mut self.is_asked) {
            self.try_again(out);
        }
    }

    pub fn on_closed_slots(
        &mut self,
        cx: &Context,
        read: Option<ClosedSlots>,
        out: &mut Output,
    ) -> Result<(), Impossible> {
        if !matches!(self.check, Check::ReadingJournal) {
            return Err(Impossible::UnaskedReply("closed slots"));
        }
        let Some(ClosedSlots { intents, entries, chain_began_at }) = read else {
            self.try_again(out);
            return Ok(());
        };
        let closed = Ledger::replay(intents, &entries)?;
        if final_slots(cx, &closed).any(|slot| Some(slot.bound.at) < chain_began_at) {
            self.check = Check::Abandoned;
        } else if final_slots(cx, &closed).any(|slot| slot.spend.is_some()) {
            self.begin(Check::Slots(Box::new(closed)), out);
        } else {
            self.check = Check::None;
            self.newest = None;
        }
        Ok(())
    }

    fn note_newest<'a>(&mut self, slots: impl Iterator<Item = &'a Slot>) {
        self.newest = self.newest.into_iter().chain(newest_final_block(slots)).max_by_key(|block| block.height);
    }

    fn begin(&mut self, check: Check, out: &mut Output) {
        self.check = check;
        self.failures = 0;
        self.ask(out);
    }

    fn try_again(&mut self, out: &mut Output) {
        self.failures += 1;
        if self.failures < MAX_FAILURES {
            self.ask(out);
        } else {
            self.check = Check::None;
        }
    }

    fn ask(&self, out: &mut Output) {
        match self.check {
            Check::ReadingJournal => out.effects.push(Effect::ReadClosedSlots),
            _ => out.need(Topic::Blocks),
        }
    }
}

/// Takes back the outcomes of these slots, which are in the ledger again, and pauses the wallet.
pub(super) fn take_back(cx: &Context, slots: &[(Position, BlockRef)], out: &mut Output) {
    let Some(lowest) = slots.iter().map(|(_, block)| block.height).min() else { return };
    for &(position, block) in slots {
        out.record_slot(position, SlotFact::Orphaned { block });
    }
    let count =
        slots.iter().filter_map(|(position, _)| cx.ledger.slot(*position)).flat_map(|slot| &slot.intents).count();
    let detail = format!(
        "block {lowest} was final and has been replaced, so the outcomes of {count} execution(s) were taken back"
    );
    // That pause also holds unsent work back, so it stays.
    let (cause, detail) = match &cx.ledger.lane.pause {
        Some((cause @ PauseCause::JournalBehindChain, earlier)) => (*cause, format!("{earlier}; {detail}")),
        _ => (PauseCause::FinalBlockReplaced, detail),
    };
    out.record_lane(LaneFact::Paused { cause, detail, by: None });
}

/// Stops the retries of the failures that have just been taken back.
pub(super) fn hold_retries(cx: &Context, out: &mut Output) {
    for retry in cx.ledger.executions().filter(|execution| execution.intent.retry_of.is_some()) {
        hold_if_original_is_open(cx, retry, out);
    }
}

/// The original's bytes are public and can be mined again, so sending its retry could pay twice.
fn hold_if_original_is_open(cx: &Context, retry: &Execution, out: &mut Output) {
    let ledger = &cx.ledger;
    // A guard turns the second payment into a revert.
    if retry.end.is_some() || retry.intent.action.guard.is_some() {
        return;
    }
    // The retry of a retry names only the latter, which the lane may have forgotten. All share one action.
    let is_original = |other: &&Execution| {
        let is_earlier = other.retried_as.is_some() && other.intent.created_at <= retry.intent.created_at;
        (retry.intent.retry_of == Some(other.intent.id) || (is_earlier && other.intent.id != retry.intent.id))
            && other.intent.action.digest() == retry.intent.action.digest()
            && ledger.slot_of(other).is_some_and(|slot| !slot.is_final)
    };
    let Some(original) = ledger.executions().find(is_original) else { return };
    let reason = Reason::Reorged;
    let evidence = vec![format!(
        "This retries execution {}, whose failure a reorg has taken back. Let it go on only once that has failed again.",
        original.intent.id
    )];
    match ledger.slot_of(retry) {
        None if retry.doubt.is_none() => {
            out.record_execution(retry.intent.id, ExecutionFact::Uncertain { reason, evidence });
        }
        Some(slot) if may_pay(slot) => out.record_slot(slot.position, SlotFact::Uncertain { reason, evidence }),
        _ => {}
    }
}

/// Whether the lane would send the slot's payment, now or after a reorg. A doubt would also stop a cancel.
fn may_pay(slot: &Slot) -> bool {
    let is_cancelling = match slot.outcome {
        Some((_, outcome)) => outcome != Outcome::Confirmed,
        None => slot.cancel.is_some(),
    };
    slot.doubt.is_none() && !is_cancelling
}

/// Whether some provider shows another block, and the others have yet to bear that out or outvote it.
fn is_contested(tips: &[ProviderTip], block: BlockRef) -> bool {
    matches!(canon(tips, block), Canon::Disputed | Canon::Unknown) && tips.iter().any(|tip| tip.shows_another(block))
}

/// The lane's own copy of a slot is the newer one.
fn final_slots<'a>(cx: &'a Context, closed: &'a Ledger) -> impl Iterator<Item = &'a Slot> {
    let forgotten = closed.slots().filter(|slot| cx.ledger.slot(slot.position).is_none());
    forgotten.chain(cx.ledger.slots()).filter(|slot| slot.is_final)
}

fn newest_final_block<'a>(slots: impl Iterator<Item = &'a Slot>) -> Option<BlockRef> {
    let spends = slots.filter(|slot| slot.is_final).filter_map(Slot::spender);
    spends.map(|spend| spend.block).max_by_key(|block| block.height)
}

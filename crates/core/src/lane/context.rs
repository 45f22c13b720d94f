//! What every part of a lane may read, and what each returns.

use std::collections::BTreeSet;

use super::budgets::Budgets;
use super::chain_view::{ChainView, Readiness};
use super::timers::Timer;
use crate::amount::U256;
use crate::entry::{Entry, ExecutionFact, Fact, LaneFact, SlotFact};
use crate::impossible::Impossible;
use crate::intent::{Action, ExecutionId, NATIVE};
use crate::ledger::{Execution, Ledger};
use crate::model::{PricingContext, SlotModel, Standing};
use crate::port::{Terms, Topic};
use crate::rules::{Pace, Rules};
use crate::slot::{Slot, WorkDone};
use crate::states::{Decider, Reason, Wait};
use crate::step::Effect;
use crate::time::{Instant, Now};
use crate::{Millis, Position};

#[derive(Clone, Debug)]
pub(super) struct Context {
    pub rules: Rules,
    pub model: Box<dyn SlotModel>,
    pub ledger: Ledger,
    pub chain: ChainView,
    pub budgets: Budgets,
    pub now: Now,
    /// Unsent work waits for the slots in flight, as the queue last found.
    pub is_queue_held_up: bool,
    /// The coin that no unmined slot needs, as the queue last counted it.
    pub spare: U256,
    /// The lane's next position when the coin's balance was last read.
    pub balance_covers: Position,
    /// The slots below this position were in the journal when the lane started.
    pub bound_at_start: Position,
    /// Only these can have been paid or cancelled in commits that the journal has lost.
    pub unsent_at_start: BTreeSet<ExecutionId>,
}

#[derive(Debug, Default)]
pub(super) struct Output {
    pub facts: Vec<Fact>,
    /// The reconciler turns these into facts, since only it knows whether "unsent" means "not paid".
    pub give_ups: Vec<GiveUp>,
    pub effects: Vec<Effect>,
    pub needs: Vec<Topic>,
    /// What was read on these topics may no longer be acted on.
    pub needs_afresh: Vec<Topic>,
    /// The credentials whose fee budgets are to be read.
    pub budget_needs: Vec<String>,
    pub timers: Vec<(Timer, Instant)>,
}

/// Work that is to be abandoned if it has no slot, and cancelled if it has one.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct GiveUp {
    pub id: ExecutionId,
    pub reason: Reason,
    pub detail: String,
    pub by: Option<Decider>,
}

impl Output {
    pub fn record_execution(&mut self, id: ExecutionId, fact: ExecutionFact) {
        self.facts.push(Fact::Execution(id, fact));
    }

    pub fn record_slot(&mut self, position: Position, fact: SlotFact) {
        self.facts.push(Fact::Slot(position, fact));
    }

    pub fn record_lane(&mut self, fact: LaneFact) {
        self.facts.push(Fact::Lane(fact));
    }

    /// Records why unsent work waits, unless that is known already.
    pub fn note_wait(&mut self, execution: &Execution, wait: Wait) {
        if execution.waiting.as_deref() != Some(&wait) {
            self.record_execution(execution.intent.id, ExecutionFact::Waiting { wait });
        }
    }

    pub fn give_up(&mut self, id: ExecutionId, reason: Reason, detail: impl Into<String>) {
        self.give_ups.push(GiveUp { id, reason, detail: detail.into(), by: None });
    }

    pub fn need(&mut self, topic: Topic) {
        self.needs.push(topic);
    }

    pub fn wake_by(&mut self, timer: Timer, at: Instant) {
        self.timers.push((timer, at));
    }
}

impl Context {
    pub fn new(rules: Rules, ledger: Ledger, now: Now) -> Self {
        let unsent = ledger.executions().filter(|execution| execution.is_unsent());
        let unsent_at_start = unsent.map(|execution| execution.intent.id).collect();
        Self {
            unsent_at_start,
            bound_at_start: ledger.lane.next_position,
            balance_covers: Position::MAX,
            model: rules.model(),
            chain: ChainView::new(&rules),
            rules,
            ledger,
            now,
            budgets: Budgets::default(),
            is_queue_held_up: false,
            spare: U256::ZERO,
        }
    }

    pub fn apply(&mut self, entry: &Entry) -> Result<(), Impossible> {
        if let Fact::Slot(position, SlotFact::Reserved { shares }) = &entry.fact
            && let Some(slot) = self.ledger.slot(*position)
        {
            self.budgets.note_reserved(&self.ledger, slot, shares)?;
        }
        self.ledger.apply(entry)?;
        match entry.fact {
            Fact::Execution(id, ExecutionFact::Dated { .. }) if let Some(execution) = self.ledger.execution(id) => {
                self.budgets.outdate(&execution.intent.permission.credential);
            }
            Fact::Slot(position, SlotFact::Mined { .. }) => {
                self.model.note_mined(position);
                self.deduct(position);
            }
            Fact::Slot(_, SlotFact::Orphaned { .. }) => self.balance_covers = Position::MAX,
            Fact::Slot(position, SlotFact::Final) if let Some(slot) = self.ledger.slot(position) => {
                self.model.note_final(slot)
            }
            _ => {}
        }
        Ok(())
    }

    /// Keeps the balance that is shown up to date without a call.
    fn deduct(&mut self, position: Position) {
        let Some(slot) = self.ledger.slot(position).filter(|slot| self.can_deduct(slot)) else { return };
        let paid = self.ledger.members(slot).filter(|member| member.work_done(slot) == Some(WorkDone::Yes));
        let value = paid.map(|member| member.intent.action.value).fold(U256::ZERO, U256::saturating_add);
        let fee = slot.receipt().map_or(U256::ZERO, |receipt| receipt.fee);
        self.chain.balances.take(&Action { value, ..Action::default() }, fee);
    }

    /// Whether the balance was read before the slot was bound, and the slot's receipt says what it has cost since.
    pub fn can_deduct(&self, slot: &Slot) -> bool {
        slot.position >= self.balance_covers && slot.receipt().is_some()
    }

    pub fn pace(&self) -> &Pace {
        &self.chain.pace
    }

    pub fn after(&self, duration: Millis) -> Instant {
        self.now.instant.plus(duration)
    }

    pub fn since(&self, earlier: Instant) -> Millis {
        self.now.instant.since(earlier)
    }

    pub fn is_free(&self, slot: &Slot) -> bool {
        matches!(self.model.standing(slot), Standing::Free { .. })
    }

    pub fn all_slots_are_mined(&self) -> bool {
        let newest = self.ledger.lane.next_position.checked_sub(1).and_then(|position| self.ledger.slot(position));
        newest.is_none_or(Slot::is_spent)
    }

    /// Whether one reading gives the account, its spenders and its balance.
    pub fn finds_spenders_with_account(&self) -> bool {
        self.model.source(Topic::Spenders) == Topic::Account
    }

    /// Says whether a decision that needs these facts can be made now, and asks for those that are growing old.
    pub fn require(&self, topics: &[Topic], waiting_since: Option<Instant>, out: &mut Output) -> Readiness {
        let sources: Vec<Topic> = topics.iter().map(|topic| self.model.source(topic.clone())).collect();
        let now = self.now.instant;
        let (readiness, stale) = self.chain.readiness(&sources, waiting_since.unwrap_or(now), now);
        out.needs.extend(stale);
        readiness
    }

    /// None until the fees have been read.
    pub fn pricing<'a>(&'a self, signing: &'a [(Position, Terms)]) -> Option<PricingContext<'a>> {
        Some(PricingContext {
            rules: &self.rules,
            ledger: &self.ledger,
            market: self.chain.market?,
            balances: &self.chain.balances,
            cancel_units: self.chain.cancel_units,
            spare: self.spare,
            max_cost: U256::MAX,
            signing,
            now: self.now.wall,
        })
    }

    /// The soonest that a timer which goes through every slot should fire. In a large burst it would otherwise take
    /// much of the time that the payments need.
    pub fn after_rest_from_slots(&self) -> Instant {
        const SLOTS_FOR_A_MILLISECOND: usize = 30;
        self.after((self.ledger.slot_count() / SLOTS_FOR_A_MILLISECOND) as Millis)
    }

    pub fn outdate_wallet_facts(&mut self) {
        let outside_use = self.model.source(Topic::OutsideUse);
        self.chain.outdate(|topic| *topic == outside_use || matches!(topic, Topic::Balance(_) | Topic::Blocks));
        // An answer that is on its way may be from before a reorg, which no nonce would show.
        if !self.ledger.lane.read_blocks.is_empty() {
            self.chain.need_afresh(Topic::Blocks);
        }
    }

    pub fn is_balance_low(&self) -> bool {
        self.chain.balances.get(NATIVE).zip(self.rules.low_balance).is_some_and(|(balance, mark)| balance < mark)
    }
}

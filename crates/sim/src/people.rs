//! Clients, who ask for work and repeat their keys, and operators, who decide.

use std::sync::Arc;

use sendonce_core::decision::{Command, Needed, Order};
use sendonce_core::intent::{Observed, Permission, Reading, Route, TokenMovement};
use sendonce_core::ledger::Execution;
use sendonce_core::outside::{self, Precedent};
use sendonce_core::port::{Check, Checked as Simulation, Coin, Dependency, Finding, OutsideTx, Spend, Terms};
use sendonce_core::token_batch::SET_UP_CREDENTIAL;
use sendonce_core::{
    Decider, Effect, Entry, ExecutionFact, ExecutionId, Fact, Input, Intent, LaneId, Position, Slot, State, U256, Wait,
};

use crate::chain::{BLOCK_TIME, Kind, Tx, Work, hash_of, id_of, number_of, work_of};
use crate::check::Checked;
use crate::dice::Fault;
use crate::limits::CAPPED_KEY;
use crate::pool::GAS;
use crate::world::{Event, SIZES, World};

/// A piece of work is retried until it has this many executions.
const MAX_EXECUTIONS: usize = 3;

/// What a client asks for, beside the payment.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    conditional: bool,
    requires: bool,
    after: Option<Work>,
    needs_approval: bool,
}

impl World {
    pub fn plan(&mut self) {
        let (work, dice, has_contracts) = (self.works.len(), &mut self.dice, self.chain.kind != Kind::Coins);
        self.chain.guarded.extend((has_contracts && dice.one_in(5)).then_some(work));
        if self.chain.kind != Kind::Relay && dice.strikes(Fault::RefusedForGood, 4) {
            self.chain.unsendable.push(work);
        }
        let is_plain = |work| !self.chain.guarded.contains(&work);
        if work % 2 == 1 && is_plain(work) && is_plain(work - 1) && dice.one_in(3) {
            self.chain.twins.push(work);
        }
        self.limits.works.extend((dice.below(100) < self.limits.percent).then_some(work));
        let (conditional, requires) = (has_contracts && dice.one_in(6), has_contracts && dice.one_in(6));
        let after = work.checked_sub(1).filter(|_| dice.one_in(6));
        self.works.push(Plan { conditional, requires, after, needs_approval: dice.one_in(8) });
    }

    /// A client that is turned away comes back with the same key.
    pub fn request(&mut self, work: Work) {
        let intent = self.journal.accepts_work().then(|| self.intent(work, None));
        let is_known = |intent: &Intent| self.journal.rows.iter().any(|row| row.intent.key == intent.key);
        match intent.filter(|intent| is_known(intent) || self.fits_cap(intent)) {
            Some(intent) => self.admit(intent),
            None => self.schedule(BLOCK_TIME, Event::Request(work)),
        }
    }

    pub fn admit_set_up(&mut self) -> ExecutionId {
        let work = self.works.len();
        self.works.push(Plan::default());
        self.set_ups.push(work);
        let intent = self.intent(work, None);
        self.admit(intent.clone());
        intent.id
    }

    fn admit(&mut self, intent: Arc<Intent>) {
        if self.journal.admit(&intent) {
            self.dice.say(|| format!("work {} is admitted as {}", work_of(&intent), intent.id));
            self.reached.states[intent.opening_state() as usize] = 1;
            self.tell(Input::Admitted(intent));
        }
    }

    fn intent(&mut self, work: Work, retry_of: Option<ExecutionId>) -> Arc<Intent> {
        let (plan, now, mut action) = (&self.works[work], self.dice.now, self.chain.action_of(work));
        (action.conditional, action.requires) = (plan.conditional, plan.requires);
        action.guard = self.chain.guarded.contains(&work).then(|| hash_of(work));
        let is_set_up = self.set_ups.contains(&work);
        if plan.conditional || plan.requires || action.guard.is_some() || is_set_up {
            action.route = Route::ContractCall;
        }
        if (work == 2 && self.chain.kind == Kind::Account) || !self.rules.token_batches.tokens.is_empty() {
            let (recipient, amount) = ("holder".into(), U256::from(5));
            let movement =
                TokenMovement { address: None, recipient, amount, from_wallet: true, decimals: None, symbol: None };
            action.token = Some(Box::new(movement));
        }
        let before = self.journal.rows.iter().rfind(|row| Some(work_of(&row.intent)) == plan.after);
        let after = before.map(|row| row.intent.id);
        let units = if self.chain.kind == Kind::Coins { SIZES.change } else { GAS };
        let fee = self.rules.reserve(&self.chain.market(&self.dice), &action, units, 0);
        let block = self.chain.height();
        let capped = self.limits.works.contains(&work);
        let credential = match () {
            () if capped => CAPPED_KEY.into(),
            () if is_set_up => SET_UP_CREDENTIAL.into(),
            () => work.to_string(),
        };
        self.last_id += 1;
        let mut intent = Intent {
            id: ExecutionId::from_u128(self.last_id),
            org: String::new(),
            key: retry_of.is_none().then(|| work.to_string()),
            fingerprint: Default::default(),
            wallet: String::new(),
            lane: LaneId { chain: String::new(), address: String::new() },
            action,
            permission: Permission { credential, capped, ..Permission::default() },
            observed: Observed { block, units, fee, deferred: after.is_some(), ..Observed::default() },
            created_at: now,
            expires_at: self.dice.strikes(Fault::Expiry, 2).then(|| now + self.dice.below(5 * BLOCK_TIME)),
            reference: None,
            metadata: Default::default(),
            after,
            retry_of,
            original_key: retry_of.map(|_| work.to_string()),
            needs_approval: self.works[work].needs_approval,
            counts_from_acceptance: false,
            line: None,
        };
        // As in the server, work that an outside transaction answers for is let in without a simulation.
        if self.precedent(&intent).is_some() {
            intent.observed = Observed { unchecked: true, ..Observed::default() };
        }
        Arc::new(intent)
    }

    fn precedent(&self, intent: &Intent) -> Option<Precedent<'_>> {
        self.journal.ledger.lane.unexplained.precedent(self.rules.tagging.as_ref(), outside::Work::of(intent))
    }

    pub fn dependency(&self, intent: &Intent) -> Dependency {
        let ledger = &self.journal.ledger;
        let before = intent.after.and_then(|id| ledger.execution(id));
        Dependency::of(before.map(|before| ledger.status(before, &self.journal.summary, self.dice.now)).as_ref())
    }

    pub fn simulate(&mut self, check: &Check) -> Simulation {
        let block = self.roll_call().map(|voters| self.agreed_height(&voters));
        let Some(block) = block.filter(|block| *block >= check.not_before) else { return Simulation::NotYet };
        let (intent, dice) = (&check.intent, &mut self.dice);
        let text = String::new;
        let unmet = || Reading { function: text(), observed: text(), operator: text(), target: text(), met: false };
        let mut observed = Observed { block, deferred: false, ..intent.observed.clone() };
        if intent.action.requires && dice.strikes(Fault::RequirementLost, 2) {
            observed.requires = vec![unmet()];
        } else if intent.action.conditional && dice.strikes(Fault::ConditionFlips, 2) {
            observed.condition = Some(Box::new(unmet()));
        } else if dice.strikes(Fault::SimulationReverts, 4) {
            return Simulation::Reverts("it reverts".into());
        } else if self.chain.kind != Kind::Coins && dice.strikes(Fault::GasGrows, 3) {
            observed.units *= 3;
        }
        Simulation::Simulated(observed)
    }

    pub fn order(&mut self, order: Order) {
        self.tell(Input::Command(0, Command { seen: None, order, by: Decider::default() }));
    }

    /// Any decision on any execution. It is for the lane to refuse those that are not safe.
    pub fn meddle(&mut self) {
        let Some(execution) = self.dice.pick(self.journal.ledger.executions()) else { return };
        let id = execution.intent.id;
        let is_provable = execution.position.is_some() && self.chain.kind != Kind::Relay && !self.has_lost_journal();
        if execution.intent.needs_approval && !self.dice.one_in(4) {
            return self.review(id);
        }
        let order = match self.dice.below(10) {
            0 => Order::Pause,
            1 => Order::Bump(id, self.dice.one_in(2).then_some(3 * self.rules.fee_cap)),
            2 if !self.is_held_by_payment(id) => Order::Resume(id),
            3 | 4 if is_provable => Order::Resolve(id, false),
            5 => {
                let by = Decider { credential: execution.intent.permission.credential.clone(), ..Decider::default() };
                return self.tell(Input::Command(0, Command { seen: None, order: Order::Withdraw(id), by }));
            }
            8 if self.chain.kind == Kind::Coins => Order::BumpTo(id, None, 1 + self.dice.below(self.rules.fee_cap)),
            6 => Order::ReplacePending,
            7 => Order::Unpause { dismiss: Vec::new(), dismiss_all: false, keep_marked: false },
            _ => Order::Cancel(id),
        };
        self.order(order);
    }

    /// Approves or rejects, sometimes both at once, and sometimes with the very key that asked.
    fn review(&mut self, id: ExecutionId) {
        let Some(row) = self.journal.row(id) else { return };
        let own = Decider { credential: row.intent.permission.credential.clone(), ..Decider::default() };
        match self.dice.below(8) {
            0 => self.tell(Input::Command(0, Command { seen: None, order: Order::Approve(id), by: own })),
            1 => [Order::Reject(id), Order::Approve(id)].into_iter().for_each(|order| self.order(order)),
            2 => [Order::Approve(id), Order::Reject(id)].into_iter().for_each(|order| self.order(order)),
            _ => self.order(Order::Approve(id)),
        }
    }

    pub fn review_what_awaits_approval(&mut self) {
        let awaiting = self.journal.rows.iter().filter(|row| row.state == State::AwaitingApproval);
        for id in awaiting.map(|row| row.intent.id).collect::<Vec<_>>() {
            self.review(id);
        }
    }

    /// Unpauses, and decides on what is uncertain as the chain's truth allows.
    pub fn attend(&mut self) {
        self.attend_to_wallet();
        let ledger = &self.journal.ledger;
        let uncertain = ledger.executions().filter(|execution| ledger.state(execution) == State::Uncertain);
        let Some(execution) = self.dice.pick(uncertain) else { return };
        let (id, work) = (execution.intent.id, work_of(&execution.intent));
        if ledger.may_resume(execution).is_ok() {
            let pinned = ledger.slot_of(execution).and_then(|slot| slot.inputs.first()).copied();
            pinned.into_iter().for_each(|pinned| self.settle_origin(pinned));
            let order =
                if self.dice.one_in(2) && !self.is_held_by_payment(id) { Order::Resume(id) } else { Order::Cancel(id) };
            self.order(order);
        } else if self.chain.is_paid(work) || self.was_sent_outside_in_vain(execution) {
            self.resolve(id, true);
        } else if self.chain.possible_payments(work).next().is_none() && !self.is_with_relay(work) {
            self.resolve(id, false);
        } else if self.dice.one_in(8) {
            self.write_off(work);
        }
    }

    /// Resuming such a slot is an operator's word that the outside payment was for something else.
    fn is_held_by_payment(&self, id: ExecutionId) -> bool {
        let ledger = &self.journal.ledger;
        let slot = ledger.execution(id).and_then(|execution| ledger.slot_of(execution));
        slot.filter(|slot| slot.attempts.is_empty()).is_some_and(|slot| {
            ledger.members(slot).any(|member| self.chain.possible_payments(work_of(&member.intent)).next().is_some())
        })
    }

    /// A word that is true may be confirmed against the evidence.
    fn resolve(&mut self, id: ExecutionId, executed: bool) {
        let confirms = self.dice.one_in(3);
        self.order(if confirms { Order::ResolveAnyway(id, executed) } else { Order::Resolve(id, executed) });
    }

    fn attend_to_wallet(&mut self) {
        if matches!(self.journal.summary.stall, Some(Wait::OutsidePending { .. })) {
            self.order(Order::ReplacePending);
        }
        if self.journal.ledger.lane.history_scan.is_some() && self.dice.one_in(8) {
            let is_outside_work =
                |(id, tx): (usize, &Tx)| tx.left && !tx.works.is_empty() && !self.journal.holds(id_of(id));
            if !self.chain.txs.iter().enumerate().any(is_outside_work) {
                self.order(Order::WaiveHistoryScan);
            }
        }
        if self.journal.summary.pause.is_some() {
            // Dismissing a marked transaction does not free its key.
            let is_harmless = |outside: &&OutsideTx| {
                outside.tag().is_some() || self.chain.txs[number_of(outside.tx)].works.is_empty()
            };
            let harmless: Vec<_> = self.journal.ledger.lane.unexplained.open().filter(is_harmless).collect();
            let dismiss = harmless.iter().map(|outside| outside.tx).filter(|_| self.dice.one_in(2)).collect();
            if self.dice.one_in(4) {
                self.order(Order::HistoryScan(0));
            }
            self.order(Order::Unpause { dismiss, dismiss_all: false, keep_marked: false });
        }
    }

    /// No operator can wait for ever on a lost transaction that is not mined, and the model makes their word true.
    fn write_off(&mut self, work: Work) {
        for id in 0..self.chain.txs.len() {
            let tx = &self.chain.txs[id];
            let is_unmined = self.chain.inclusion(self.chain.head, id).is_none();
            if tx.lost && tx.works.contains(&work) && is_unmined && !self.has_slot_for(tx) {
                self.chain.txs[id].written_off = true;
                self.dice.say(|| format!("lost transaction #{id} is written off"));
            }
        }
        self.chain.prune_pool();
    }

    fn has_slot_for(&self, tx: &Tx) -> bool {
        let ledger = &self.journal.ledger;
        let holds_its_work = |slot: &&Slot| {
            slot.intents.is_empty()
                || ledger.members(slot).map(|member| work_of(&member.intent)).eq(tx.works.iter().copied())
        };
        ledger.slots().filter(holds_its_work).any(|slot| match slot.inputs.first() {
            Some(pinned) => tx.spends(pinned.outpoint),
            None => slot.position == tx.nonce,
        })
    }

    /// A coin that a reorg removed may come back at any time, until what made it is mined again or spent elsewhere.
    fn settle_origin(&mut self, coin: Coin) {
        let (chain, parent) = (&self.chain, number_of(coin.outpoint.tx));
        let Some(tx) = chain.txs.get(parent).filter(|_| chain.ruled_out(chain.head, parent).is_none()).cloned() else {
            return;
        };
        tx.terms.inputs.iter().for_each(|input| self.settle_origin(*input));
        if !self.journal.holds(coin.outpoint.tx) {
            let rival = Tx::new(tx.sender, 0, Terms { change: Vec::new(), fee: 2_000, ..tx.terms }, Vec::new());
            let id = if tx.written_off { self.chain.add(rival) } else { parent };
            self.chain.force(id);
        }
    }

    /// Equal payments with no mark cannot be told apart. One that spends the slot of unpaid work is taken as that work's.
    pub fn attribute_equal_payment(&mut self, position: Position, spend: &Spend) {
        let Finding::Foreign { envelope, .. } = &spend.finding else { return };
        let (ledger, id) = (&self.journal.ledger, number_of(spend.tx));
        let Some(slot) = ledger.slot(position).filter(|_| envelope.as_ref().is_none_or(|one| one.tag.is_none())) else {
            return;
        };
        let members: Vec<Work> = ledger.members(slot).map(|member| work_of(&member.intent)).collect();
        for work in members.iter().copied().filter(|work| self.chain.twins.contains(&(work | 1))).collect::<Vec<_>>() {
            let twin = work ^ 1;
            if !members.contains(&twin) && !self.chain.is_paid(work) && !self.chain.txs[id].works.contains(&work) {
                for paid in self.chain.txs[id].works.iter_mut().filter(|paid| **paid == twin) {
                    *paid = work;
                }
            }
        }
    }

    /// Only our own receipts are verified, so an outside speed-up that failed counts as having done it.
    fn was_sent_outside_in_vain(&self, execution: &Execution) -> bool {
        let spend = self.journal.ledger.slot_of(execution).filter(|slot| slot.is_final).and_then(Slot::spender);
        let digest = execution.intent.action.digest();
        spend.is_some_and(
            |spend| matches!(&spend.finding, Finding::Foreign { actions, .. } if actions.contains(&digest)),
        )
    }

    fn is_with_relay(&self, work: Work) -> bool {
        let is_call =
            |event: &Event| matches!(event, Event::Serve(_, Effect::Relay(call)) if call.request_id.is_none());
        self.relay.has_queued(work) || self.events.iter().any(|(_, event)| is_call(event))
    }

    /// Retries or closes whatever the rulings allow, without a look at the chain.
    pub fn follow_up(&mut self) -> Checked {
        let ledger = &self.journal.ledger;
        let Some(execution) = self.dice.pick(ledger.executions()) else { return Ok(()) };
        let (id, work, by) = (execution.intent.id, work_of(&execution.intent), Decider::default());
        let same_work = |other: &&Execution| work_of(&other.intent) == work;
        let may_grow = self.journal.accepts_work() && ledger.executions().filter(same_work).count() < MAX_EXECUTIONS;
        let has_tagged_payment = matches!(self.precedent(&execution.intent), Some(Precedent::Payment(..)));
        let fact = if self.dice.one_in(4) && ledger.may_close(execution) == Ok(Needed::Yes) && !has_tagged_payment {
            ExecutionFact::Closed { by }
        } else if may_grow && ledger.may_retry(execution) == Ok(Needed::Yes) {
            let intent = self.intent(work, Some(id));
            if !self.fits_cap(&intent) {
                return Ok(());
            }
            let retried_as = intent.id;
            self.admit(intent);
            ExecutionFact::Retried { retried_as, by }
        } else {
            return Ok(());
        };
        let fact = Fact::Execution(id, fact);
        self.dice.say(|| crate::trace::fact(&fact));
        self.reached.note(&fact);
        self.journal.append(Entry { at: self.dice.now, fact })
    }
}

//! A context to call one part on, a whole lane to drive, and the small values that both need.

use std::sync::Arc;

use alloy_primitives::B256;

pub(super) use crate::entry::{Entry, ExecutionFact, Fact, LaneFact, SlotFact};
use crate::intent::{Action, ExecutionId, Intent, LaneId, Observed};
pub(super) use crate::lane::context::{Context, Output};
use crate::lane::reconciler::Reconciler;
pub(super) use crate::lane::timers::Timer;
use crate::ledger::Ledger;
use crate::model::OutsideUse;
pub(super) use crate::port::*;
pub(super) use crate::rules::{HOUR, MINUTE, Rules, SECOND, SlotKind};
pub(super) use crate::states::{Decider, Outcome, Reason, State, Wait};
pub(super) use crate::{Effect, Impossible, Input, Instant, Millis, NATIVE, Now, Position, U256};
use crate::{Lane, Slot};

pub const BLOCK: Millis = 2 * SECOND;
pub const HEAD: u64 = 100;
pub const START: Now = Now { wall: 1_000 * HOUR, instant: Instant(HOUR), chain: 500 * HOUR };
pub const STEADY: Conditions = Conditions { block_time: Some(BLOCK), steady: true, limited: false, backlogged: false };
pub const MARKET: Market = Market { base: 10, tip: 1, one_price: false, least: 1, max_fee: None };
pub const PLENTY: u64 = 1_000_000;

pub fn rules() -> Rules {
    Rules {
        slots: SlotKind::Sequence,
        confirmations: 3,
        fee_cap: 100,
        max_in_flight: 1_000,
        unsent_lifetime: HOUR,
        batch_interval: 0,
        block_time: BLOCK,
        overdue_after: None,
        evidence_deadline: None,
        low_balance: None,
        tagging: None,
        pause_on_outside_transaction: false,
        notation: Default::default(),
        token_batches: Default::default(),
    }
}

pub fn id(number: u64) -> ExecutionId {
    ExecutionId::from_u128(number.into())
}

pub fn tx(number: u8) -> TxId {
    B256::repeat_byte(number).into()
}

/// Each pays a thousand times its number.
pub fn intent(number: u64) -> Intent {
    Intent {
        id: id(number),
        org: String::new(),
        key: Some(number.to_string()),
        fingerprint: Default::default(),
        wallet: String::new(),
        lane: LaneId { chain: String::new(), address: String::new() },
        action: Action { value: U256::from(1_000 * number), ..Action::default() },
        permission: Default::default(),
        observed: Observed { block: HEAD, units: 1, ..Observed::default() },
        created_at: START.wall,
        expires_at: None,
        reference: None,
        metadata: Default::default(),
        after: None,
        retry_of: None,
        original_key: None,
        needs_approval: false,
        counts_from_acceptance: false,
        line: None,
    }
}

pub fn intent_after(number: u64, dependency: u64) -> Intent {
    let observed = Observed { deferred: true, ..Observed::default() };
    Intent { after: Some(id(dependency)), observed, ..intent(number) }
}

pub fn bound(numbers: &[u64]) -> SlotFact {
    SlotFact::Bound { intents: numbers.iter().copied().map(id).collect(), inputs: Vec::new(), height: HEAD }
}

pub fn signed(number: u8, purpose: Purpose) -> SlotFact {
    let price = Price { max: 21, tip: Some(1) };
    let terms = Terms { purpose, price, units: 1, inputs: Vec::new(), change: Vec::new(), fee: 0 };
    SlotFact::Signed { hash: tx(number), bytes: Default::default(), terms, height: HEAD }
}

pub fn signature(number: u8) -> Result<Signed, String> {
    Ok(Signed { hash: tx(number), bytes: Default::default() })
}

pub fn answers(answer: Answer) -> Vec<Answers> {
    vec![Answers { provider: "a".into(), answers: vec![answer] }]
}

pub fn receipt(verdict: Verdict, exceptions: Vec<(usize, Verdict)>) -> Finding {
    Finding::Receipt(Receipt {
        verdict,
        exceptions,
        units: 1,
        price: 1,
        fee: U256::from(1),
        result: None,
        logged: Vec::new(),
    })
}

pub fn success() -> Finding {
    receipt(Verdict::Success, Vec::new())
}

/// It makes the payments of these intents.
pub fn foreign(numbers: &[u64]) -> Finding {
    let actions = numbers.iter().map(|number| intent(*number).action.digest()).collect();
    Finding::Foreign { actions, to_self: false, summary: String::new(), envelope: None }
}

pub fn outside_tx(number: u64) -> OutsideTx {
    OutsideTx {
        tx: tx(99),
        height: Some(HEAD),
        actions: vec![intent(number).action.digest()],
        summary: String::new(),
        envelope: None,
    }
}

/// The block after the head, in which the tests' transactions are mined.
pub const MINED_IN: BlockRef = BlockRef { height: HEAD + 1, hash: B256::repeat_byte(0xb1) };

pub fn spend(number: u8, finding: Finding) -> Spend {
    Spend { tx: tx(number), block: MINED_IN, provider: "a".into(), finding }
}

/// A provider that shows [`MINED_IN`] at this depth.
pub fn tip(depth: u64) -> ProviderTip {
    let hashes = [(MINED_IN.height, MINED_IN.hash)].into();
    ProviderTip { provider: "a".into(), head: HEAD + depth, hashes, ..ProviderTip::default() }
}

/// A provider that shows another block in its place.
pub fn forked_tip() -> ProviderTip {
    ProviderTip { provider: "b".into(), hashes: [(MINED_IN.height, B256::repeat_byte(0xf0))].into(), ..tip(3) }
}

pub fn account(height: u64, next: Position, pending: Position) -> Observation {
    let slots = SlotStates::Sequence(Sequence { next, pending, highest: pending, highest_next: next, queued_to: None });
    Observation::Account(AccountState { provider: "a".into(), height, slots, vouch: crate::port::Vouch::Yes })
}

pub fn balance(amount: u64) -> Observation {
    Observation::Balance { asset: NATIVE.into(), amount: U256::from(amount) }
}

pub fn native() -> Topic {
    Topic::Balance(NATIVE.into())
}

impl Now {
    pub(super) fn later(self, time: Millis) -> Self {
        Self { wall: self.wall + time, instant: self.instant.plus(time), chain: self.chain + time }
    }
}

impl Output {
    pub(super) fn timer(&self, timer: Timer) -> Option<Instant> {
        self.timers.iter().filter(|(set, _)| *set == timer).map(|(_, at)| *at).min()
    }
}

/// What the lane does to its context, for the tests to do in its place.
impl Context {
    /// A steady chain whose account, fees and balance have just been read.
    pub(super) fn with(intents: impl IntoIterator<Item = Intent>) -> Self {
        let mut cx = Self::unread(rules(), intents);
        cx.read_wallet(0, 0);
        cx
    }

    pub(super) fn unread(rules: Rules, intents: impl IntoIterator<Item = Intent>) -> Self {
        let mut cx = Self::new(rules, Ledger::replay(intents.into_iter().map(Arc::new), []).unwrap(), START);
        cx.chain.set_conditions(&cx.rules, STEADY);
        cx
    }

    /// Slot 0 holds these intents, and transaction 1 has been signed for it.
    pub(super) fn with_sent(numbers: &[u64]) -> Self {
        let mut cx = Self::with(numbers.iter().copied().map(intent));
        cx.record([bound(numbers), signed(1, Purpose::Pay)]);
        cx
    }

    pub(super) fn wait(&mut self, time: Millis) {
        self.now = self.now.later(time);
    }

    pub(super) fn read(&mut self, topic: Topic, observation: Observation) -> Option<OutsideUse> {
        self.chain.need(topic.clone());
        self.chain.asked(&topic, self.now.instant);
        self.chain.answered(&topic, std::slice::from_ref(&observation), self.now.instant).unwrap();
        let Observation::Account(account) = observation else { return None };
        self.model.observe(account.slots, &self.ledger.lane).unwrap()
    }

    pub(super) fn read_wallet(&mut self, next: Position, pending: Position) {
        let height = self.chain.head.max(HEAD);
        self.read(Topic::OutsideUse, Observation::NoOutsideUse);
        self.read(Topic::Account, account(height, next, pending));
        self.read(Topic::Fees, Observation::Fees { height, market: MARKET });
        self.read(Topic::CancelUnits, Observation::CancelUnits(1));
        self.read(native(), balance(PLENTY));
    }

    /// Records facts about slot 0.
    pub(super) fn record(&mut self, facts: impl IntoIterator<Item = SlotFact>) {
        for fact in facts {
            self.record_fact(Fact::Slot(0, fact));
        }
    }

    pub(super) fn record_fact(&mut self, fact: Fact) {
        self.apply(&Entry { at: self.now.wall, fact }).unwrap();
    }

    /// Calls a part, and records the facts that it returns.
    pub(super) fn call(&mut self, part: impl FnOnce(&Self, &mut Output)) -> Output {
        let mut out = Output::default();
        part(self, &mut out);
        for fact in &out.facts {
            self.record_fact(fact.clone());
        }
        out
    }

    /// One that has found the journal and the chain to agree.
    pub(super) fn reconciler(&self) -> Reconciler {
        let mut reconciler = Reconciler::new(self.now.instant);
        reconciler.on_account(self, None, self.chain.head.max(MINED_IN.height), Vouch::Yes, &mut Output::default());
        reconciler.skip_trial();
        reconciler
    }

    pub(super) fn first_slot(&self) -> &Slot {
        self.ledger.slot(0).unwrap()
    }

    pub(super) fn state(&self, number: u64) -> State {
        self.ledger.state(self.ledger.execution(id(number)).unwrap())
    }

    /// Why slot 0 is uncertain.
    pub(super) fn doubt(&self) -> Option<Reason> {
        self.first_slot().doubt.as_ref().map(|doubt| doubt.reason)
    }
}

/// A whole lane, on a steady chain that answers at once.
pub struct Driver {
    pub lane: Lane,
    pub now: Now,
    pub head: u64,
    /// What spent slot 0, in [`MINED_IN`].
    pub spender: Option<Spend>,
    /// The effects that it has no answer of its own to.
    pub unanswered: Vec<Effect>,
    asked: Vec<Topic>,
}

impl Driver {
    pub fn start(rules: Rules, intents: Vec<Intent>, facts: Vec<Fact>) -> Self {
        let entries: Vec<Entry> = facts.into_iter().map(|fact| Entry { at: START.wall, fact }).collect();
        let lane = Lane::recover(rules, intents.into_iter().map(Arc::new).collect(), &entries, None, START).unwrap();
        let mut driver =
            Self { lane, now: START, head: HEAD, spender: None, unanswered: Vec::new(), asked: Vec::new() };
        driver.lane.handle(Input::Conditions(STEADY), START).unwrap();
        driver
    }

    /// An empty lane that has made its first readings.
    pub fn idle() -> Self {
        let mut driver = Self::start(rules(), Vec::new(), Vec::new());
        driver.settle();
        driver.lane.reconciler.skip_trial();
        driver.take_asked();
        driver
    }

    pub fn tell(&mut self, input: Input) {
        self.lane.handle(input, self.now).unwrap();
        self.settle();
    }

    pub fn admit(&mut self, intent: Intent) {
        self.tell(Input::Admitted(Arc::new(intent)));
    }

    /// Lets time pass, and fires each timer when it is due.
    pub fn wait(&mut self, time: Millis) {
        let end = self.now.later(time);
        while let Some(at) = self.lane.wake_at().filter(|at| *at <= end.instant) {
            self.now = self.now.later(at.since(self.now.instant));
            self.settle();
        }
        self.now = end;
    }

    pub fn next_block(&mut self) {
        self.wait(BLOCK);
        self.head += 1;
        if self.lane.wanted_height().is_some_and(|height| height <= self.head) {
            self.tell(Input::Head(self.head));
        }
    }

    pub fn take_asked(&mut self) -> Vec<Topic> {
        std::mem::take(&mut self.asked)
    }

    /// Takes steps and answers queries until no more come.
    pub fn settle(&mut self) {
        loop {
            let effects = self.lane.step(self.now).unwrap().effects;
            if effects.is_empty() {
                return;
            }
            for effect in effects {
                if let Effect::Ask(query) = &effect {
                    self.asked.push(query.topic());
                    self.lane.handle(Input::Observed(query.topic(), vec![self.observe(query)]), self.now).unwrap();
                } else {
                    self.unanswered.push(effect);
                }
            }
        }
    }

    fn observe(&self, query: &Query) -> Observation {
        let next = u64::from(self.spender.is_some());
        let tips = vec![ProviderTip { head: self.head, ..self.spender.as_ref().map_or_else(forked_tip, |_| tip(0)) }];
        match query {
            Query::Account(_) => account(self.head, next, next),
            Query::OutsideUse { .. } => Observation::NoOutsideUse,
            Query::Fees => Observation::Fees { height: self.head, market: MARKET },
            Query::CancelUnits => Observation::CancelUnits(1),
            Query::Balance { .. } => balance(PLENTY),
            Query::Spenders(_) => {
                let found = self.spender.iter().map(|spend| (0, spend.clone())).collect();
                Observation::Spends(Spends { found, tips, ..Spends::default() })
            }
            Query::Blocks(_) => Observation::Blocks(tips),
            Query::Matches(query) => {
                let found = query.watched.iter().zip(&self.spender).map(|(slot, spend)| (slot.position, spend.clone()));
                Observation::Matches(Spends { found: found.collect(), tips, ..Spends::default() })
            }
            Query::Guards(_) => Observation::Guards(GuardEvents::default()),
        }
    }
}

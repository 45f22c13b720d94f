//! One run: a storm of faults, then calm, in which everything has to finish.

use sendonce_core::port::{Conditions, Topic};
use sendonce_core::rules::{CoinSizes, HOUR, MINUTE, Notation, SlotKind};
use sendonce_core::tags::Tagging;
use sendonce_core::token_batch::TokenBatches;
use sendonce_core::{Effect, ExecutionId, Input, Millis, Rules};

use crate::chain::{BLOCK_TIME, BlockId, Chain, FINALITY, Kind, Sender, Tx, TxNumber, Work};
use crate::check::{Checked, require};
use crate::counts::Counts;
use crate::dice::{Dice, Fault};
use crate::instance::{Instance, silence};
use crate::journal::Journal;
use crate::limits::Limits;
use crate::people::Plan;
use crate::pool::{FEE_CAP, GAS};
use crate::relay::Relay;
use crate::roll_call::Provider;
use crate::token_batches::TOKEN;

pub const SIZES: CoinSizes = CoinSizes { overhead: 11, input: 68, change: 31, max_transaction: 100_000, dust: 294 };
/// How many blocks of calm the lane is given to finish, and how many more for each piece of work.
const CALM_BLOCKS: (usize, usize) = (100, 10);
/// It is given this many times as long if the providers stay slow.
const SLOW_PATIENCE: usize = 4;
/// The blocks for which an operator lets work wait for a fee budget.
const BUDGET_PATIENCE: usize = 40;
const BLOCKS_A_NO_OP: usize = 12;
/// Longer than any fault's last delay and the lane's longest back-off together.
const STILL_TIME: Millis = 24 * BLOCK_TIME;
/// How long a lane that has finished gets to deal with what it has yet to notice of other transactions.
const LOOK_AGAIN_BLOCKS: usize = 12;
/// More work than a lane puts in flight at first.
const BURST: usize = 100;
/// It makes the usual fee 30 gwei, which leaves room for marks.
const LARGE_PRICE_UNIT: u64 = 30_000_000;

#[derive(Clone, Debug)]
pub enum Event {
    Block,
    Chaos,
    Restart,
    /// A stale instance learns that its lease is gone.
    Stop(u64),
    Request(Work),
    ReadHeads(u64),
    Serve(u64, Effect),
    Deliver(u64, Input),
    /// A reply, and the lost transactions that it shows.
    Show(u64, Input, Vec<TxNumber>),
}

#[derive(Clone, Debug)]
pub struct World {
    pub dice: Dice,
    pub rules: Rules,
    pub chain: Chain,
    pub relay: Relay,
    pub providers: Vec<Provider>,
    /// At some time, no honest provider counted.
    pub was_misled: bool,
    /// The newest blocks of the wrong providers, from whenever they alone were weighed.
    pub false_tips: Vec<BlockId>,
    /// The lost transactions that the answer which is being put together shows.
    pub showing: Vec<TxNumber>,
    /// Each execution that got its slot while a lost payment of its work was unseen, with that payment.
    pub bound_beside: Vec<(ExecutionId, TxNumber)>,
    /// The work that callers were told had failed for good, with the transaction that it failed by.
    pub given_up: Vec<(Work, Option<TxNumber>)>,
    /// The nodes of a wallet of coins have shown different chains, and not all have answered alike since.
    pub are_nodes_split: bool,
    /// The same provider is always asked first, however far it lags. Otherwise any may be.
    pub keeps_order: bool,
    /// The last block that a wallet of coins was read at.
    pub scanned_to: BlockId,
    pub journal: Journal,
    pub backup: Option<Box<Journal>>,
    pub instances: Vec<Instance>,
    pub last_epoch: u64,
    pub last_id: u128,
    pub works: Vec<Plan>,
    /// The wallet could send batches before the run began.
    pub is_set_up: bool,
    /// The work that sets it up for them.
    pub set_ups: Vec<Work>,
    pub revoked: Vec<String>,
    pub limits: Limits,
    /// New heads are announced, so the follower sees them while nobody waits.
    pub subscribed: bool,
    pub conditions: Conditions,
    /// The one topic that fails or hangs, while that fault holds.
    pub troubled_topic: Topic,
    /// Timers fire on multiples of this. A coarse one is late, and spares queries that would show nothing new.
    pub timer_grain: Millis,
    /// The bound of ordinary latencies.
    pub jitter: Millis,
    /// The least that slow providers take to answer.
    pub slowness: Millis,
    pub events: Vec<(Millis, Event)>,
    pub reached: Counts,
}

pub fn conditions(dice: &mut Dice) -> Conditions {
    let steady = !dice.one_in(3);
    Conditions { block_time: steady.then_some(BLOCK_TIME), steady, limited: dice.one_in(4), backlogged: false }
}

impl World {
    /// A chain with some history, and a lane that has just started.
    pub fn new(kind: Kind, mut dice: Dice) -> Self {
        let key_window = dice.below(2) * 6 * BLOCK_TIME;
        let mut chain = Chain::new(kind);
        // A few accounts have no secret, and a few have prices too small to hold a mark.
        let has_secret = kind == Kind::Account && !dice.one_in(8);
        if kind == Kind::Account && !dice.one_in(8) {
            chain.price_unit = LARGE_PRICE_UNIT;
        }
        let rules = Rules {
            slots: match kind {
                Kind::Account => SlotKind::Sequence,
                Kind::Coins => SlotKind::Coins(SIZES),
                Kind::Relay => SlotKind::Relay { key_window },
            },
            confirmations: 1 + dice.below(3),
            fee_cap: FEE_CAP * chain.price_unit,
            max_in_flight: if dice.one_in(4) { 1 } else { 100 },
            unsent_lifetime: if dice.one_in(4) { 8 * BLOCK_TIME } else { HOUR },
            batch_interval: dice.below(2) * BLOCK_TIME,
            block_time: BLOCK_TIME,
            overdue_after: Some(4 * BLOCK_TIME),
            evidence_deadline: Some(3 * BLOCK_TIME),
            low_balance: None,
            tagging: has_secret.then(|| Tagging::new(b"secret", 1_000)),
            pause_on_outside_transaction: dice.one_in(8),
            notation: Notation::default(),
            token_batches: TokenBatches {
                tokens: (kind == Kind::Account && dice.one_in(4)).then(|| TOKEN.into()).into_iter().collect(),
                max_units: GAS * (2 + dice.below(6)),
            },
        };
        for _ in (0..=dice.below(3)).filter(|_| kind == Kind::Coins) {
            chain.deposit(if dice.one_in(3) { 400_000 } else { 10_200 + 10_100 * dice.below(3) });
        }
        (0..=FINALITY).for_each(|_| chain.mine(&mut dice));
        let providers = vec![Provider::default(); 1 + dice.below(3) as usize];
        let (subscribed, timer_grain) = (dice.one_in(8), if dice.one_in(16) { 1 } else { BLOCK_TIME });
        let keeps_order = dice.one_in(2);
        let slowness = dice.below(4) * BLOCK_TIME;
        let conditions = conditions(&mut dice);
        let limits = Limits::draw(&chain, &mut dice);
        dice.say(|| format!("{rules:?}, {conditions:?}, {limits:?}, {} provider(s)", providers.len()));
        Self {
            is_set_up: !dice.one_in(4),
            set_ups: Vec::new(),
            dice,
            rules,
            chain,
            relay: Relay::new(key_window),
            providers,
            was_misled: false,
            false_tips: Vec::new(),
            showing: Vec::new(),
            bound_beside: Vec::new(),
            given_up: Vec::new(),
            are_nodes_split: false,
            keeps_order,
            scanned_to: 0,
            journal: Journal::default(),
            backup: None,
            instances: Vec::new(),
            last_epoch: 0,
            last_id: 0,
            works: Vec::new(),
            revoked: Vec::new(),
            limits,
            subscribed,
            conditions,
            troubled_topic: Topic::Account,
            timer_grain,
            jitter: 20,
            slowness,
            events: Vec::new(),
            reached: Counts::default(),
        }
    }

    pub fn schedule(&mut self, delay: Millis, event: Event) {
        self.events.push((self.dice.now + delay, event));
    }

    pub fn storm(&mut self) -> Checked {
        let length = (4 + self.dice.below(32)) * BLOCK_TIME;
        // Bumps, children and cancels need a transaction that stays unmined, which chance alone seldom gives.
        if self.chain.kind == Kind::Coins && self.dice.strikes(Fault::Pinning, 1) {
            self.dice.prolong(Fault::Pinning, length);
            self.dice.prolong(Fault::Congestion, length);
        } else if self.dice.strikes(Fault::Congestion, 1) {
            self.dice.prolong(Fault::Congestion, length * 3 / 4);
        }
        self.start(0)?;
        let is_burst = self.chain.kind == Kind::Account && self.dice.one_in(2_000);
        let most_works = if self.dice.one_in(16) { 10 } else { 4 };
        for work in 0..if is_burst { BURST } else { 1 + self.dice.below(most_works) as usize } {
            self.plan();
            let delay = self.dice.below(length / 2);
            self.schedule(delay, Event::Request(work));
        }
        if !self.rules.token_batches.tokens.is_empty() {
            self.ask_together(length);
        }
        self.schedule(BLOCK_TIME / 2, Event::Block);
        self.schedule(0, Event::Chaos);
        self.run_for(length)
    }

    pub fn calm(&mut self) -> Checked {
        self.dice.say(|| "faults stop".into());
        self.dice.stop_faults();
        for provider in &mut self.providers {
            *provider = Provider { absence: provider.absence, ..Provider::default() };
        }
        // By a clock that is a minute ahead, every block is too old to vouch for anything.
        for instance in self.instances.iter_mut().filter(|_| !self.journal.summary.compared) {
            instance.skew = 0;
        }
        self.conditions.backlogged = false;
        self.tell(Input::Conditions(self.conditions));
        self.events.retain(|(_, event)| !matches!(event, Event::Chaos));
        let needs_operator = self.needs_operator();
        let mut blocks = CALM_BLOCKS.0 + CALM_BLOCKS.1 * (self.works.len() + self.limits.works.len());
        if self.dice.any_struck(&[Fault::SlowProviders]) && self.dice.one_in(2) {
            // Slow is not stuck: the lane has to finish on providers that never get faster.
            blocks *= SLOW_PATIENCE;
            self.dice.prolong(Fault::SlowProviders, blocks as u64 * BLOCK_TIME);
        } else if self.dice.one_in(4) {
            self.stand_still()?;
        }
        let mut looks_again_until = None;
        // A false nonce may have to be reached with no-ops, one at a time.
        if self.was_misled {
            blocks = blocks * SLOW_PATIENCE + BLOCKS_A_NO_OP * self.journal.ledger.lane.next_position as usize;
        }
        for block in 0..blocks {
            if self.is_finished() && looks_again_until.is_none() && self.has_outside_activity() {
                self.tell(Input::Refresh);
                looks_again_until = Some(block + LOOK_AGAIN_BLOCKS);
            }
            if self.is_finished() && looks_again_until.is_none_or(|until| until <= block) {
                self.dice.stop_faults();
                return self.check_tallies();
            }
            if self.chain.kind == Kind::Coins && block % 16 == 0 {
                self.chain.deposit(400_000);
            }
            self.review_what_awaits_approval();
            if needs_operator {
                self.attend();
            }
            if block % BUDGET_PATIENCE == BUDGET_PATIENCE - 1 {
                self.bump_what_no_budget_covers();
            }
            self.run_for(BLOCK_TIME)?;
        }
        let invariant = if needs_operator { "it finishes" } else { "it finishes without an operator" };
        let open: Vec<_> = self.journal.rows.iter().filter(|row| row.open).map(|row| row.state).collect();
        require!(self.is_finished(), invariant, "open: {open:?}; {:?}", self.journal.summary);
        Ok(())
    }

    /// A chain that mines on demand makes no block after the last transaction, so no report may wait for one.
    fn stand_still(&mut self) -> Checked {
        self.dice.say(|| "the chain stands still".into());
        self.dice.prolong(Fault::Halt, STILL_TIME);
        self.run_for(STILL_TIME - 1)?;
        self.check_reported()
    }

    pub fn idle(&mut self) -> Checked {
        let mut steps = self.stand_idle()?;
        // Its check every five minutes has found work, such as a reorg of outside transactions. That needs blocks.
        if !self.is_finished() {
            self.schedule(0, Event::Block);
            self.calm()?;
            steps = self.stand_idle()?;
        }
        require!(steps <= 12, "an idle lane asks rarely", "{steps} steps in six minutes");
        self.check_past_is_read()?;
        self.check_limits()
    }

    fn stand_idle(&mut self) -> Result<usize, crate::Broken> {
        self.events.retain(|(_, event)| !matches!(event, Event::Block));
        self.instances.iter_mut().for_each(|instance| instance.steps = 0);
        self.run_for(6 * MINUTE)?;
        Ok(self.instances.iter().map(|instance| instance.steps).sum())
    }

    fn has_outside_activity(&self) -> bool {
        let is_outside = |tx: &Tx| tx.lost || tx.sender == Sender::Outsider;
        self.chain.kind == Kind::Account
            && (self.was_misled || self.has_lost_journal() || self.chain.txs.iter().any(is_outside))
    }

    fn is_finished(&self) -> bool {
        let journal = &self.journal;
        journal.accepts_work()
            && journal.ledger.lane.history_scan.is_none()
            && journal.ledger.lane.dispute.is_none()
            && journal.rows.iter().all(|row| !row.open)
            && journal.ledger.slots().count() == journal.closed_slots.len()
            && self.instances.len() == 1
            && self.events.iter().all(|(_, event)| matches!(event, Event::Block | Event::ReadHeads(_)))
    }

    /// Whether anything has happened that may leave the evidence short of an automatic step.
    fn needs_operator(&self) -> bool {
        use Fault::*;
        let struck = |faults: &[Fault]| self.dice.any_struck(faults);
        let relayed = self.chain.kind == Kind::Relay;
        let no_answer = [Crash, CrashAfterCommit, CommitFailsFalsely, CommitFails, Takeover, LostRequest, LostReply];
        self.has_lost_journal()
 || self.was_misled
            || struck(&[OutsideUnrelated, OutsideSpeedUp, OutsideCancel, EffectMissing, RelayGivesUp, Meddling])
            || (relayed && struck(&no_answer))
// A batch whose rows ended differently is neither sent again nor cancelled unasked.
|| (struck(&[Reorg, Fork, OwnChain]) && self.chain.blocks.iter().any(|block| block.mined.iter().any(|mined| mined.odd_row.is_some())))
            // A reorg can undo the spend that made a slot uncertain, take a coin from under it, or put a relay's
            // transaction in a block from before the call.
            || (struck(&[Reorg, Fork, OwnChain])
                && (self.chain.kind != Kind::Account || struck(&[ProviderStuck, Fork, OwnChain, SpendersHidden, NullReceipts, OrphanedReceipts])))
    }

    pub fn has_lost_journal(&self) -> bool {
        self.dice.any_struck(&[Fault::Rollback, Fault::JournalDeleted])
    }

    fn run_for(&mut self, duration: Millis) -> Checked {
        let end = self.dice.now + duration;
        loop {
            let event = self.events.iter().enumerate().map(|(index, (at, _))| (*at, false, index));
            let steps = self.instances.iter().enumerate();
            let step = steps.filter_map(|(index, it)| Some((it.step_at?.max(it.stalled_until), true, index)));
            let Some((at, is_step, index)) = event.chain(step).min().filter(|(at, ..)| *at <= end) else {
                self.dice.now = end;
                return Ok(());
            };
            self.dice.now = self.dice.now.max(at);
            if is_step {
                self.step(index)?;
            } else {
                let (_, event) = self.events.remove(index);
                self.happen(event)?;
            }
        }
    }

    pub fn happen(&mut self, event: Event) -> Checked {
        match event {
            Event::Block => {
                self.schedule(BLOCK_TIME, Event::Block);
                return self.mine();
            }
            Event::Chaos => {
                let delay = self.dice.below(2 * BLOCK_TIME);
                self.schedule(delay, Event::Chaos);
                self.chaos()?;
                self.check_limits()?;
                return self.check_chain();
            }
            Event::Restart if self.instances.iter().any(|instance| instance.epoch == self.journal.epoch) => {}
            Event::Restart => self.start(0)?,
            Event::Stop(epoch) => self.crash(epoch),
            Event::Request(work) => self.request(work),
            Event::ReadHeads(epoch) => self.read_heads(epoch),
            Event::Serve(epoch, effect) => {
                let reply = self.serve(&effect);
                let shown = std::mem::take(&mut self.showing);
                let event = match self.dice.strikes(Fault::LostReply, 5) {
                    true => Event::Deliver(epoch, silence(&effect)),
                    false => Event::Show(epoch, reply, shown),
                };
                let delay = self.latency() + self.providers_delay(&effect);
                self.schedule(delay, event);
            }
            Event::Deliver(epoch, input) => self.deliver(epoch, input),
            Event::Show(epoch, input, shown) => {
                if let Some(instance) = self.instances.iter_mut().find(|instance| instance.epoch == epoch) {
                    instance.note_shown(&input, &shown, &self.chain);
                }
                self.deliver(epoch, input);
            }
        }
        Ok(())
    }

    pub fn mine(&mut self) -> Checked {
        self.instances.iter_mut().for_each(|instance| instance.steps = 0);
        if !self.dice.holds(Fault::Halt) {
            self.relay.work(&mut self.chain, &mut self.dice);
            self.grow_own_chain();
            self.chain.mine(&mut self.dice);
        }
        self.wake_followers();
        self.check_chain()
    }

    /// Hands an input to the instance that holds the lease, if it is up.
    pub fn tell(&mut self, input: Input) {
        self.deliver(self.journal.epoch, input);
    }
}

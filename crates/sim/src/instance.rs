//! One run of the production lane, from its lease to its crash, and the network that carries its effects.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use sendonce_core::port::{
    AccountState, Checked as Simulation, Coin, Dependency, Draft, Observation, Purpose, RelayAnswer, Sequence, Signed,
    SlotStates, Topic,
};
use sendonce_core::step::{Event as Happening, Notice};
use sendonce_core::token_batch::Preparation;
use sendonce_core::{Commit, Effect, Fact, Impossible, Input, Instant, Lane, Millis, Now, Position, SlotFact};

use crate::chain::{BLOCK_TIME, Chain, Kind, Sender, Tx, TxNumber, id_of, number_of, work_of};
use crate::check::{Checked, require};
use crate::dice::Fault;
use crate::follower::Follower;
use crate::trace;
use crate::world::{Event, World};

/// More steps than this between two blocks, and this many more for each piece of work, is spinning.
const MAX_STEPS_A_BLOCK: (usize, usize) = (100, 10);
/// A relay is polled four times a second at first, and each call takes two steps.
const RELAY_STEPS_A_BLOCK: usize = 32;
/// A relay's window is a matter of time, so there clocks and delays stay inside the lane's margin for them.
const RELAY_SLACK: Millis = BLOCK_TIME / 4;

#[derive(Clone, Debug)]
pub struct Instance {
    pub epoch: u64,
    pub lane: Box<Lane>,
    pub follower: Follower,
    /// How far its wall clock is ahead.
    pub skew: Millis,
    pub stalled_until: Millis,
    pub step_at: Option<Millis>,
    pub steps: usize,
    /// The credentials that it has been told are revoked.
    pub revoked: Vec<String>,
    /// The lost transactions that providers have shown it.
    pub shown: Vec<TxNumber>,
    /// Those that the latest reading of the wallet shows, if only by one provider's nonce, and any shown since.
    pub still_shown: Vec<TxNumber>,
    /// Where the used nonces end, by the last reading that the providers agreed on.
    pub used_below: Position,
    coins: Vec<Coin>,
    /// What the lane made of an input. Its next step reports it.
    stopped_by: Option<Impossible>,
}

impl Instance {
    pub fn note_shown(&mut self, input: &Input, shown: &[TxNumber], chain: &Chain) {
        let (mut believed, used_before) = (shown.to_vec(), self.used_below);
        if let Input::Observed(Topic::Account | Topic::OutsideUse, observations) = input {
            let before = if observations.is_empty() { Vec::new() } else { std::mem::take(&mut self.still_shown) };
            for observation in observations {
                self.note(observation);
            }
            // A nonce that one reading or too few providers give is a claim. It delays new slots, and that is all.
            let is_listed = matches!(
                observations[..],
                [Observation::Account(AccountState {
                    slots: SlotStates::Sequence(Sequence { queued_to: Some(_), .. }),
                    ..
                })]
            );
            let is_fact = |id: &TxNumber| {
                chain.txs[*id].nonce < self.used_below
                    && (is_listed || (before.contains(id) && chain.txs[*id].nonce < used_before))
            };
            believed.retain(|id| chain.kind != Kind::Account || is_fact(id));
        }
        self.still_shown.extend(shown);
        self.shown.extend(believed);
    }

    fn note(&mut self, observation: &Observation) {
        match observation {
            Observation::Account(account) => match &account.slots {
                SlotStates::Coins(seen) => self.coins = seen.coins.iter().map(|held| held.coin).collect(),
                SlotStates::Sequence(seen) => self.used_below = seen.pending.max(seen.queued_to.unwrap_or(0)),
                SlotStates::Relay => {}
            },
            Observation::NoOutsideUse => self.used_below = 0,
            _ => {}
        }
    }
}

/// A skew moves only the wall clock.
fn clock(time: Millis, skew: Millis) -> Now {
    Now { wall: time + skew, instant: Instant(time), chain: crate::limits::chain_time(time) }
}

impl World {
    pub fn skew(&mut self) -> Millis {
        match self.chain.kind {
            Kind::Relay => self.dice.below(RELAY_SLACK),
            _ if self.dice.one_in(8) => 2 * sendonce_core::rules::DAY,
            _ => self.dice.below(20 * BLOCK_TIME),
        }
    }

    /// Takes the lease, whoever holds it.
    pub fn start(&mut self, skew: Millis) -> Checked {
        self.last_epoch += 1;
        let (epoch, now) = (self.last_epoch, self.dice.now);
        (self.journal.epoch, self.journal.summary.compared) = (epoch, false);
        self.dice.say(|| format!("instance {epoch} starts, its clock {skew} ms ahead"));
        for provider in &mut self.providers {
            provider.absence = None;
        }
        self.are_nodes_split = false;
        let (intents, entries) = self.journal.recover();
        let suspect = self.journal.is_copy.then(|| "it runs on a backup".to_owned());
        let mut lane = Box::new(Lane::recover(self.rules.clone(), intents, &entries, suspect, clock(now, skew))?);
        lane.handle(Input::Conditions(self.conditions), clock(now, skew))?;
        for credential in &self.revoked {
            lane.handle(Input::Revoked(credential.clone()), clock(now, skew))?;
        }
        self.instances.push(Instance {
            epoch,
            lane,
            follower: Follower::default(),
            skew,
            stalled_until: 0,
            step_at: Some(now),
            steps: 0,
            revoked: self.revoked.clone(),
            shown: Vec::new(),
            still_shown: Vec::new(),
            used_below: 0,
            coins: Vec::new(),
            stopped_by: None,
        });
        Ok(())
    }

    pub fn crash(&mut self, epoch: u64) {
        self.dice.say(|| format!("instance {epoch} is gone"));
        self.instances.retain(|instance| instance.epoch != epoch);
        if epoch == self.journal.epoch {
            let down = if self.dice.one_in(4) { self.dice.below(4 * BLOCK_TIME) } else { 0 };
            self.schedule(down, Event::Restart);
        }
    }

    pub fn deliver(&mut self, epoch: u64, input: Input) {
        let now = self.dice.now;
        let Some(instance) = self.instances.iter_mut().find(|instance| instance.epoch == epoch) else { return };
        if now < instance.stalled_until {
            let stall = instance.stalled_until - now;
            return self.schedule(stall, Event::Deliver(epoch, input));
        }
        self.dice.say(|| format!("{epoch} <- {}", trace::input(&input)));
        match &input {
            Input::Observed(_, observations) => {
                for observation in observations {
                    instance.note(observation);
                }
            }
            Input::Revoked(credential) => instance.revoked.push(credential.clone()),
            _ => {}
        }
        if let Err(impossible) = instance.lane.handle(input, clock(now, instance.skew)) {
            instance.stopped_by.get_or_insert(impossible);
        }
        // A step that comes a little later takes in several inputs at once.
        instance.step_at = instance.step_at.into_iter().chain([now + self.dice.below(self.jitter)]).min();
    }

    pub fn step(&mut self, index: usize) -> Checked {
        let mut instance = self.instances.remove(index);
        let (epoch, now) = (instance.epoch, self.dice.now);
        if let Some(impossible) = instance.stopped_by {
            return Err(impossible.into());
        }
        instance.steps += 1;
        self.reached.steps += 1;
        let for_each = if self.chain.kind == Kind::Relay { RELAY_STEPS_A_BLOCK } else { MAX_STEPS_A_BLOCK.1 };
        let allowed = MAX_STEPS_A_BLOCK.0 + for_each * self.works.len();
        require!(instance.steps <= allowed, "the lane never spins", "instance {epoch}");
        let (mut verdict, mut recorded) = (Ok(()), false);
        let step = instance.lane.step(clock(now, instance.skew))?;
        let committed = pin!(step.commit(|commit| {
            recorded = !commit.entries.is_empty();
            let written = self.commit(commit, &instance).map_err(|broken| verdict = Err(broken));
            std::future::ready(written.and_then(|acknowledged| acknowledged.then_some(()).ok_or(())))
        }))
        .poll(&mut Context::from_waker(Waker::noop()));
        verdict?;
        let Poll::Ready(Ok(effects)) = committed else {
            self.crash(epoch);
            return Ok(());
        };
        for effect in &effects {
            self.dice.say(|| format!("{epoch} -> {}", trace::effect(effect)));
            self.check_effect(effect, &instance.coins, epoch != self.journal.epoch)?;
        }
        if recorded {
            self.check_memory(instance.lane.ledger())?;
            if self.dice.strikes(Fault::CrashAfterCommit, 8) {
                self.crash(epoch);
                return Ok(());
            }
        }
        effects.into_iter().for_each(|effect| self.dispatch(epoch, effect));
        let wake_at = instance.lane.wake_at().map(|Instant(at)| at);
        instance.step_at = wake_at.map(|at| if at <= now { now } else { at.next_multiple_of(self.timer_grain) });
        self.instances.insert(index, instance);
        self.wait_for_head(index, false);
        Ok(())
    }

    /// Whether the journal acknowledged it.
    fn commit(&mut self, mut commit: Commit, instance: &Instance) -> Result<bool, crate::Broken> {
        let epoch = instance.epoch;
        let recorded = !commit.entries.is_empty();
        if self.journal.is_fenced(epoch)
            || !self.fits_budget(&commit)
            || (recorded && self.dice.strikes(Fault::CommitFails, 8))
        {
            return Ok(false);
        }
        for entry in &commit.entries {
            self.dice.say(|| format!("{epoch} writes {}", trace::fact(&entry.fact)));
            self.reached.note(&entry.fact);
            if let Fact::Slot(position, SlotFact::Signed { hash, .. }) = &entry.fact {
                self.note_signed(*position, *hash, &instance.shown);
            }
            if let Fact::Slot(position, SlotFact::Resumed { .. }) = &entry.fact {
                self.note_resumed(*position);
            }
            if let Fact::Slot(position, SlotFact::Mined { spend }) = &entry.fact {
                self.attribute_equal_payment(*position, spend);
            }
        }
        self.check_commit(&commit, instance)?;
        let bound = self.work_bound_by(&commit);
        commit.answers.iter().for_each(|(_, answer)| self.dice.say(|| format!("{epoch} answers {answer:?}")));
        let notices = std::mem::take(&mut commit.notices);
        self.journal.write(commit)?;
        for position in bound {
            self.note_bound(position, &instance.shown);
            self.check_all_read(position, instance)?;
            self.check_not_given_up(position)?;
        }
        if recorded {
            self.check_journal(&notices, &instance.still_shown)?;
        }
        let is_outcome =
            |notice: &Notice| matches!(notice, Notice::Execution(Happening::Completed | Happening::Failed, _));
        if notices.iter().any(is_outcome) && !self.dice.strikes(Fault::LostReply, 5) {
            self.schedule(0, Event::Deliver(epoch, Input::OutcomeChanged));
        }
        Ok(!(recorded && self.dice.strikes(Fault::CommitFailsFalsely, 8)))
    }

    pub fn latency(&mut self) -> Millis {
        let longest = if self.chain.kind == Kind::Relay { RELAY_SLACK } else { 2 * BLOCK_TIME };
        let bound = if self.dice.strikes(Fault::Delay, 8) { longest } else { self.jitter };
        self.dice.below(bound)
    }

    /// How much longer than usual the providers take to answer.
    pub fn providers_delay(&mut self, effect: &Effect) -> Millis {
        match effect {
            Effect::Ask(query) if self.dice.holds(Fault::TopicHangs) && query.topic() == self.troubled_topic => {
                self.dice.time_left(Fault::TopicHangs)
            }
            Effect::Ask(_) | Effect::Check(_) | Effect::Broadcast(_) if self.dice.holds(Fault::SlowProviders) => {
                self.slowness + self.dice.below(2 * BLOCK_TIME)
            }
            _ => 0,
        }
    }

    /// An effect that has left goes on, even if its instance crashes.
    fn dispatch(&mut self, epoch: u64, effect: Effect) {
        if let Effect::Broadcast(transactions) = &effect {
            transactions.iter().for_each(|sent| self.chain.txs[number_of(sent.signed().hash)].left = true);
        }
        let stalls = matches!(effect, Effect::Sign(_)) && self.dice.strikes(Fault::SignerStalls, 3);
        let delay = if stalls { self.dice.below(6 * BLOCK_TIME) } else { self.latency() };
        let event = match self.dice.strikes(Fault::LostRequest, 6) {
            true => Event::Deliver(epoch, silence(&effect)),
            false => Event::Serve(epoch, effect),
        };
        self.schedule(delay, event);
    }

    pub fn serve(&mut self, effect: &Effect) -> Input {
        match effect {
            Effect::Ask(query) => Input::Observed(query.topic(), self.observe(query).unwrap_or_default()),
            Effect::ReadDependencies(intents) => {
                Input::Dependencies(intents.iter().map(|intent| self.dependency(intent)).collect())
            }
            Effect::ReadClosedSlots => Input::ClosedSlots(Some(self.journal.read_closed_slots())),
            Effect::Check(checks) => Input::Checked(checks.iter().map(|check| self.simulate(check)).collect()),
            Effect::ReadBudgets(keys) => Input::Budgets(Some(vec![self.read_budget(); keys.len()])),
            Effect::Estimate(checks) => Input::Estimated(checks.iter().map(|check| self.simulate(check)).collect()),
            Effect::PrepareBatches { may_set_up, .. } => Input::Prepared(self.prepare_batches(*may_set_up)),
            Effect::Sign(_) if self.dice.holds(Fault::SignerDown) => silence(effect),
            Effect::Sign(drafts) => Input::Signed(drafts.iter().map(|draft| Ok(self.sign(draft))).collect()),
            Effect::Broadcast(transactions) => Input::Broadcast(self.broadcast(transactions)),
            Effect::HistoryScan(history_scan) => Input::HistoryScanned(self.history_scan(history_scan)),
            Effect::Relay(call) => {
                Input::Relayed(call.position, self.relay.call(call, &mut self.chain, &mut self.dice))
            }
        }
    }

    fn sign(&mut self, draft: &Draft) -> Signed {
        let paid = draft.intents.iter().filter(|_| draft.terms.purpose == Purpose::Pay);
        let mut tx =
            Tx::new(Sender::Lane, draft.position, draft.terms.clone(), paid.map(|intent| work_of(intent)).collect());
        tx.newest_execution = draft.intents.iter().map(|intent| intent.id).max().unwrap_or_default();
        tx.row_tags = draft.rows.iter().map(|(tag, _)| *tag).collect();
        let is_same = |old: &Tx| {
            !old.written_off
                && old.row_tags == tx.row_tags
                && (old.sender, old.nonce, &old.terms, &old.works) == (tx.sender, tx.nonce, &tx.terms, &tx.works)
        };
        let earlier =
            self.chain.txs.iter().position(is_same).filter(|_| !self.dice.strikes(Fault::SignatureDiffers, 1));
        let id = earlier.unwrap_or_else(|| self.chain.add(tx));
        Signed { hash: id_of(id), bytes: id.to_be_bytes().into() }
    }
}

/// What a lane is told of an effect that timed out.
pub fn silence(effect: &Effect) -> Input {
    match effect {
        Effect::Ask(query) => Input::Observed(query.topic(), Vec::new()),
        Effect::ReadDependencies(intents) => Input::Dependencies(vec![Dependency::Unread; intents.len()]),
        Effect::ReadClosedSlots => Input::ClosedSlots(None),
        Effect::Check(checks) => Input::Checked(vec![Simulation::NotYet; checks.len()]),
        Effect::ReadBudgets(_) => Input::Budgets(None),
        Effect::Estimate(checks) => Input::Estimated(vec![Simulation::NotYet; checks.len()]),
        Effect::PrepareBatches { .. } => Input::Prepared(Preparation::Unread),
        Effect::Sign(drafts) => Input::Signed(vec![Err("no answer".into()); drafts.len()]),
        Effect::Broadcast(_) => Input::Broadcast(Vec::new()),
        Effect::HistoryScan(_) => Input::HistoryScanned(None),
        Effect::Relay(call) => Input::Relayed(call.position, RelayAnswer::Unknown),
    }
}

//! The single writer for one address on one chain: a short loop over parts that each answer one question.
//!
//! | Part | Answers |
//! |---|---|
//! | [`reconciler`] | Does the journal explain the chain? It alone permits a slot to be bound. |
//! | [`expiry`] | Which work has expired or lost its permission? |
//! | [`queue`] | Which unsent work may go now, and why does the rest wait? |
//! | [`sender`], [`relayer`] | For each bound slot: sign, offer again, bump or cancel? Or: call the relay? |
//! | [`budgets`] | What is left of each key's fee budget, and from when does spending age? |
//! | [`confirmer`] | What has to be read next to settle a slot? It weighs the answers with [`evidence`]. |
//! | [`final_blocks`] | Has a final block been replaced all the same? |
//! | [`proofs`] | Does a guard's event, or an outside transaction with its tag, settle this work? |
//! | [`commands`] | What follows from an operator's decision? |
//! | [`refresh`] | When is the wallet read only for show, or because it is idle? |
//! | [`projection`] | Which rows, alerts and webhooks follow from the facts just recorded? |
//!
//! A part reads the [`Context`] and its own private state, and returns an [`Output`]. The lane records that output's
//! facts in the ledger and shows each one to every part, which is how parts learn of each other's work. All private
//! state is a hint: it decides when to act, and a crash may lose it.

mod budgets;
mod chain_view;
mod commands;
mod confirmer;
mod context;
mod evidence;
mod expiry;
mod final_blocks;
mod observe;
mod projection;
mod proofs;
mod queue;
mod reconciler;
mod refresh;
mod relayer;
mod sender;
mod shortages;
mod strategy;
#[cfg(test)]
mod tests;
mod timers;

use std::sync::Arc;

use self::confirmer::Confirmer;
use self::context::{Context, Output};
use self::expiry::Expiry;
use self::final_blocks::FinalBlocks;
use self::projection::{LaneCondition, Projection};
use self::queue::Queue;
use self::reconciler::{Gate, Reconciler};
use self::relayer::Relayer;
use self::sender::Sender;
use self::strategy::{Reply, Strategy};
use self::timers::{Timer, Timers};
use crate::decision::Command;
use crate::entry::{Entry, Fact, SlotFact};
use crate::impossible::Impossible;
use crate::intent::Intent;
use crate::ledger::Ledger;
use crate::model::Delivery;
use crate::port::Topic;
use crate::rules::{Pace, Rules, SECOND};
use crate::states::Wait;
use crate::step::{Effect, Input, Step};
use crate::time::{Instant, Now};
use crate::{ExecutionFact, ExecutionId};

/// After an error, the lane must be thrown away without committing anything more.
#[derive(Clone, Debug)]
pub struct Lane {
    context: Context,
    timers: Timers,
    reconciler: Reconciler,
    expiry: Expiry,
    queue: Queue,
    strategy: Box<dyn Strategy>,
    confirmer: Confirmer,
    final_blocks: FinalBlocks,
    projection: Projection,
    commands: Vec<(u64, Command)>,
    effects: Vec<Effect>,
}

impl Lane {
    /// Starts from the open intents, in the order of their admission, and the entries that concern them or the lane.
    /// `suspect` says why the journal may lack commits, if that is known.
    pub fn recover(
        rules: Rules,
        intents: Vec<Arc<Intent>>,
        entries: &[Entry],
        suspect: Option<String>,
        now: Now,
    ) -> Result<Self, Impossible> {
        let mut ledger = Ledger::replay(intents.iter().cloned(), entries)?;
        let final_blocks = FinalBlocks::new(&ledger);
        let closed = ledger.slots().filter(|slot| !ledger.slot_is_open(slot)).map(|slot| slot.position);
        for position in closed.collect::<Vec<_>>() {
            ledger.forget_slot(position);
        }
        let context = Context::new(rules, ledger, now);
        let mut lane = Self {
            timers: Timers::default(),
            reconciler: Reconciler::new(now.instant),
            expiry: Expiry::default(),
            queue: Queue::default(),
            strategy: match context.model.delivery() {
                Delivery::Signer => Box::new(Sender::new(&context.rules)),
                Delivery::Relay { key_window } => Box::new(Relayer::new(&context.rules, key_window)),
            },
            confirmer: Confirmer::new(now.instant),
            final_blocks,
            projection: Projection::new(&context.ledger),
            commands: Vec::new(),
            effects: Vec::new(),
            context,
        };
        lane.run(|lane, out| {
            for intent in &intents {
                lane.queue.push(&lane.context, intent.id, out);
                lane.final_blocks.on_admitted(&lane.context, intent.id, out);
            }
            if let Some(why) = suspect {
                reconciler::pause_behind_chain(&lane.context, why, out);
            }
            out.need(Topic::Account);
            out.need(Topic::Matches);
            out.wake_by(Timer::Idle, now.instant.plus(Pace::IDLE));
            for timer in [Timer::Suspects, Timer::Expiry, Timer::Deliver] {
                out.wake_by(timer, now.instant);
            }
        })?;
        Ok(lane)
    }

    pub fn handle(&mut self, input: Input, now: Now) -> Result<(), Impossible> {
        self.context.now = now;
        match input {
            Input::Admitted(intent) => self.admit(intent),
            Input::Command(number, command) => {
                self.commands.push((number, command));
                Ok(())
            }
            Input::Revoked(credential) => self.run(|lane, out| lane.expiry.revoke(&lane.context, credential, out)),
            Input::KeyChanged(credential, until) => {
                self.run(|lane, out| lane.expiry.on_key_changed(&lane.context, credential, until, out))
            }
            Input::Head(height) => self.on_head(height),
            Input::Conditions(conditions) => {
                self.context.chain.set_conditions(&self.context.rules, conditions);
                Ok(())
            }
            Input::OutcomeChanged => self.run(|lane, out| lane.queue.on_outcome_changed(&lane.context, out)),
            // A steady chain is read when something is due, so a reader can only learn of a reorg sooner.
            Input::StatusRead if self.context.chain.conditions.steady => {
                self.run(|lane, out| lane.confirmer.on_status_read(&lane.context, out))
            }
            Input::StatusRead | Input::WalletRead => self.run(|lane, out| refresh::for_show(&lane.context, out)),
            Input::Refresh => self.run(|lane, out| refresh::soon(&lane.context, out)),
            Input::Observed(topic, observations) => self.on_answer(topic, observations),
            Input::Checked(results) => self.run(|lane, out| lane.queue.on_checked(&lane.context, results, out))?,
            Input::Dependencies(states) => {
                self.run(|lane, out| lane.queue.on_dependencies(&lane.context, states, out))?
            }
            Input::ClosedSlots(read) => {
                self.run(|lane, out| lane.final_blocks.on_closed_slots(&lane.context, read, out))?
            }
            Input::Budgets(budgets) => {
                if budgets.is_none() {
                    self.timers.wake_by(Timer::Budgets, self.context.after(SECOND));
                }
                self.queue.reconsider();
                self.context.budgets.answered(budgets, now.instant)
            }
            Input::Prepared(preparation) => self.queue.on_prepared(&self.context, preparation),
            Input::Estimated(results) => self.on_reply(Reply::Estimated(results)),
            Input::Signed(results) => self.on_reply(Reply::Signed(results)),
            Input::Broadcast(answers) => self.on_reply(Reply::Broadcast(answers)),
            Input::Relayed(position, answer) => self.on_reply(Reply::Relayed(position, answer)),
            Input::HistoryScanned(round) => {
                self.run(|lane, out| lane.reconciler.on_history_scanned(&lane.context, round, out))?
            }
        }
    }

    /// Decides what follows from the inputs so far. The step must be committed before the next is taken.
    pub fn step(&mut self, now: Now) -> Result<Step, Impossible> {
        self.context.now = now;
        // Timers come first, so that work which is suspect or has expired is neither decided on nor sent.
        self.fire_timers()?;
        self.apply_commands()?;
        self.fire_timers()?;
        self.bind()?;
        self.context.spare = self.queue.spare_coin();
        self.context.is_queue_held_up =
            matches!(self.queue.hold(), Some(Wait::PoolRoom | Wait::FirstSlot | Wait::Coins));
        self.run(|lane, out| {
            if !lane.final_blocks.holds_sending(&lane.context.ledger) {
                lane.strategy.flush(&lane.context, out);
            }
            lane.reconciler.flush(&lane.context, out);
            lane.queue.flush(&lane.context, out);
        })?;
        self.ask();
        let condition = self.condition();
        let mut commit = self.projection.finish(&self.context, condition, &mut self.timers);
        commit.limits = self.context.budgets.take_limits();
        Projection::forget_closed(&commit, &mut self.context.ledger);
        Ok(Step { commit, effects: std::mem::take(&mut self.effects) })
    }

    /// When to take a step if no input has come by then.
    pub fn wake_at(&self) -> Option<Instant> {
        self.timers.next()
    }

    /// The lane wants an [`Input::Head`] once the chain has a block of this height. None if it waits for no block.
    pub fn wanted_height(&self) -> Option<u64> {
        self.confirmer.wanted_height()
    }

    /// Whether the lane has any use for [`Input::OutcomeChanged`].
    pub fn awaits_outcomes(&self) -> bool {
        self.queue.awaits_outcomes()
    }

    pub fn ledger(&self) -> &Ledger {
        &self.context.ledger
    }

    fn admit(&mut self, intent: Arc<Intent>) -> Result<(), Impossible> {
        let id = intent.id;
        if self.context.ledger.execution(id).is_some() {
            return Ok(());
        }
        self.context.ledger.admit(intent);
        self.projection.on_admitted(&self.context.ledger, id);
        self.enqueue(id)?;
        self.run(|lane, out| {
            lane.final_blocks.on_admitted(&lane.context, id, out);
            reconciler::check_if_paid_before(&lane.context, id, out);
        })
    }

    /// For work that has just been admitted or approved.
    fn enqueue(&mut self, id: ExecutionId) -> Result<(), Impossible> {
        // Someone else may have used an idle wallet at any moment, so new work waits for a new reading.
        if !self.queue.has_work(&self.context.ledger) && self.context.all_slots_are_mined() {
            self.context.outdate_wallet_facts();
        }
        self.run(|lane, out| {
            lane.queue.push(&lane.context, id, out);
            lane.expiry.on_queued(&lane.context, id, out);
        })
    }

    fn on_reply(&mut self, reply: Reply) -> Result<(), Impossible> {
        self.run(|lane, out| lane.strategy.on_reply(&lane.context, reply, out))?
    }

    fn fire_timers(&mut self) -> Result<(), Impossible> {
        for timer in self.timers.take_due(self.context.now.instant) {
            if timer == Timer::Suspects {
                self.check_suspects()?;
            }
            self.run(|lane, out| {
                let cx = &lane.context;
                match timer {
                    Timer::Suspects => reconciler::announce(cx, out),
                    Timer::Matches => out.need(Topic::Matches),
                    Timer::Reconcile => {
                        lane.reconciler.on_timer(cx, out);
                        lane.queue.reconsider();
                    }
                    Timer::Expiry => lane.expiry.sweep(cx, out),
                    Timer::Queue => lane.queue.on_timer(out),
                    Timer::Dependencies => lane.queue.read_all_dependencies(),
                    Timer::Deliver => lane.strategy.on_timer(cx, out),
                    Timer::Confirm => lane.confirmer.on_timer(cx, out),
                    Timer::Finality => lane.confirmer.on_finality_timer(cx, out),
                    Timer::FinalBlocks => out.need(Topic::Blocks),
                    Timer::Refresh => refresh::now(cx, out),
                    Timer::Idle => refresh::idle_wallet(cx, out),
                    Timer::Balance => refresh::balance(cx, out),
                    Timer::Summary => lane.projection.on_timer(),
                    Timer::HistoryScan => lane.reconciler.resume_history_scan(),
                    Timer::Budgets | Timer::Retry(_) => {}
                }
            })?;
        }
        Ok(())
    }

    /// Each is checked against a ledger that holds what the ones before it were given.
    fn check_suspects(&mut self) -> Result<(), Impossible> {
        for id in reconciler::suspects(&self.context) {
            self.run(|lane, out| reconciler::check_if_paid_before(&lane.context, id, out))?;
        }
        Ok(())
    }

    fn apply_commands(&mut self) -> Result<(), Impossible> {
        // A decision on a lane that has just started waits for its first reading, which may change what is allowed.
        if self.commands.is_empty() || self.reconciler.awaits_first_reading(&self.context) {
            return Ok(());
        }
        for (number, command) in std::mem::take(&mut self.commands) {
            let answer =
                self.run(|lane, out| commands::apply(&lane.context, &mut lane.reconciler, &lane.expiry, command, out))?;
            self.projection.on_answer(number, answer);
            self.queue.reconsider();
        }
        Ok(())
    }

    fn bind(&mut self) -> Result<(), Impossible> {
        if !self.queue.has_work_to_consider(&self.context.ledger) || self.final_blocks.is_checking() {
            return Ok(());
        }
        let selected = self.run(|lane, out| {
            let cx = &lane.context;
            let room = lane.queue.room(cx, lane.strategy.status());
            let gate = lane.reconciler.gate(cx, room.as_ref().err().cloned(), lane.queue.waiting_since(), out);
            lane.queue.on_gate(cx, &gate);
            let (Gate::Open(permit), Ok(room)) = (gate, room) else { return None };
            let room = permit.limit(room);
            Some((permit, lane.queue.select(cx, &lane.expiry, room, out)))
        })?;
        let Some((permit, ready)) = selected else { return Ok(()) };
        // Giving work up may have put a no-op in the slot, to test a provider's claim on it.
        if !permit.is_for(self.context.ledger.lane.next_position) {
            self.queue.reconsider();
            return Ok(());
        }
        self.run(|lane, out| lane.queue.bind(&lane.context, permit, &ready, lane.strategy.signing(), out))
    }

    /// Calls a part, and carries out what it returns.
    fn run<T>(&mut self, part: impl FnOnce(&mut Self, &mut Output) -> T) -> Result<T, Impossible> {
        let mut out = Output::default();
        let result = part(self, &mut out);
        self.carry_out(out)?;
        Ok(result)
    }

    fn carry_out(&mut self, mut out: Output) -> Result<(), Impossible> {
        for fact in out.facts {
            self.record(fact)?;
        }
        for give_up in out.give_ups {
            self.run(|lane, out| lane.reconciler.give_up(&lane.context, give_up, out))?;
        }
        for topic in out.needs {
            self.context.chain.need(self.context.model.source(topic));
        }
        for topic in out.needs_afresh {
            self.context.chain.need_afresh(self.context.model.source(topic));
        }
        for credential in out.budget_needs {
            self.context.budgets.need(credential);
        }
        for (timer, at) in out.timers {
            self.timers.wake_by(timer, at);
        }
        self.effects.append(&mut out.effects);
        Ok(())
    }

    /// The one way in which the ledger changes.
    fn record(&mut self, fact: Fact) -> Result<(), Impossible> {
        let entry = Entry { at: self.context.now.wall, fact };
        if let Fact::Slot(_, SlotFact::Bound { intents, .. }) = &entry.fact
            && let Some(id) = intents.iter().find(|id| self.context.ledger.execution(**id).is_none())
        {
            return Err(Impossible::UnknownExecution(*id));
        }
        self.projection.before(&self.context.ledger, &entry);
        self.context.apply(&entry)?;
        let fact = entry.fact.clone();
        self.projection.push(entry);
        if let Fact::Execution(id, ExecutionFact::Approved { .. }) = fact {
            self.enqueue(id)?;
        }
        self.run(|lane, out| {
            let cx = &lane.context;
            lane.reconciler.on_fact(cx, &fact, out);
            Expiry::on_fact(cx, &fact, out);
            proofs::on_fact(&fact, out);
            budgets::on_fact(cx, &fact, out);
            lane.queue.on_fact(&fact);
            lane.confirmer.on_fact(cx, &fact, out);
            lane.final_blocks.on_fact(cx, &fact, out);
            lane.strategy.on_fact(cx, &fact, out)
        })?
    }

    /// What the parts say of the lane as a whole.
    fn condition(&self) -> LaneCondition {
        let (cx, delivery) = (&self.context, self.strategy.status());
        let stall = match delivery.blocker {
            Some(execution) => Some(Wait::Operator { execution }),
            None if cx.chain.is_unreachable() && cx.chain.conditions.backlogged => Some(Wait::RateLimit),
            None if cx.chain.is_unreachable() => Some(Wait::Provider),
            None => self.reconciler.stall(cx).or(delivery.stall.clone()),
        };
        LaneCondition {
            compared: self.reconciler.has_compared(),
            hold: self.queue.hold().cloned(),
            short_budgets: self.queue.short_budgets().clone(),
            stall,
            progress_at: delivery.progress_at,
            surveying: reconciler::runnable_history_scan(cx).is_some(),
            survey_progress: self.reconciler.survey_progress(cx),
        }
    }
}

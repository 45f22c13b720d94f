//! The single writer for one address on one chain.
//!
//! Every change goes through [`Lane::record`], which folds an entry into the ledger and adds it to the next commit.
//! Whatever else a lane holds is a hint: it decides when to act, and a crash may lose it.

mod bind;
mod commands;
mod drive;
mod evidence;
mod lapse;
mod look;
mod outside;
mod relay;
mod report;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use self::evidence::{Canon, canon};
use crate::decision::Command;
use crate::entry::{Entry, ExecutionFact, Fact, LaneFact, SlotFact};
use crate::intent::{ExecutionId, Intent};
use crate::ledger::Ledger;
use crate::model::{Model, Scene, Standing};
use crate::port::View;
use crate::rules::{Pace, Rules};
use crate::slot::{Moment, Slot};
use crate::step::{Effect, Input, Step};
use crate::{Millis, Position};

#[derive(Clone, Debug)]
pub struct Lane {
    rules: Rules,
    model: Arc<dyn Model>,
    ledger: Ledger,
    now: Millis,
    pace: Pace,
    /// The latest view that had all that sending needs.
    view: Option<Box<View>>,
    /// When, and at what head, the journal was compared with the chain.
    compared: Option<Moment>,
    revoked: BTreeSet<String>,
    commands: Vec<(u64, Command)>,
    hints: BTreeMap<Position, Hints>,
    surveying: Option<crate::port::Survey>,
    /// What is left of an operator's order to read further back, the next one last.
    further_surveys: Vec<crate::port::Survey>,
    gap_since: Option<Millis>,
    lapses: lapse::Lapses,
    looks: look::Looks,
    queue: bind::Queue,
    flight: drive::Flight,
    report: report::Report,
    effects: Vec<Effect>,
}

#[derive(Clone, Debug, Default)]
struct Hints {
    /// Since when this run has been trying to get the slot mined.
    driven_since: Option<Moment>,
    /// When it was last offered to the nodes or the relay, and how often.
    offered_at: Option<Millis>,
    offers: u32,
    refused_for_good: u8,
    /// An operator wants it bumped without the usual wait.
    urgent: bool,
    relaying: bool,
    free_at: Option<u64>,
    spent_since: Option<Millis>,
    disputed_since: Option<Millis>,
}

impl Lane {
    /// Starts from the open intents, in the order of their admission, and the entries that concern them or the lane.
    /// `suspect` says why the journal may lack commits, if that is known.
    pub fn recover(
        rules: Rules,
        intents: Vec<Arc<Intent>>,
        entries: &[Entry],
        suspect: Option<String>,
        now: Millis,
    ) -> Self {
        let order: Vec<ExecutionId> = intents.iter().map(|intent| intent.id).collect();
        let mut lane = Self {
            model: rules.model(),
            pace: rules.pace(None),
            flight: drive::Flight::new(&rules),
            rules,
            ledger: Ledger::replay(intents, entries),
            now,
            view: None,
            compared: None,
            revoked: BTreeSet::new(),
            commands: Vec::new(),
            hints: BTreeMap::new(),
            surveying: None,
            further_surveys: Vec::new(),
            gap_since: None,
            lapses: lapse::Lapses::default(),
            looks: look::Looks::new(now),
            queue: bind::Queue::default(),
            report: report::Report::default(),
            effects: Vec::new(),
        };
        order.into_iter().for_each(|id| lane.queue.push(id));
        let closed: Vec<Position> = lane.positions(|slot| !lane.ledger.slot_is_open(slot));
        closed.into_iter().for_each(|position| lane.forget(position));
        suspect.into_iter().for_each(|why| lane.pause_behind_chain(why));
        lane
    }

    pub fn handle(&mut self, input: Input, now: Millis) {
        self.now = now;
        match input {
            Input::Admitted(intent) => self.admitted(intent),
            Input::Command(number, command) => self.commands.push((number, command)),
            Input::Revoked(credential) => self.lapses.due |= self.revoked.insert(credential),
            Input::NewHead => self.looks.new_head(),
            Input::Subscribed(subscribed) => self.looks.subscribed = subscribed,
            Input::Refresh => self.looks.refresh(self.pace),
            Input::Looked(view) => self.looked(view),
            Input::Checked(results) => self.checked(results),
            Input::Signed(results) => self.signed(results),
            Input::Broadcast(answers) => self.answered(&answers),
            Input::Surveyed(surveyed) => self.surveyed(surveyed),
            Input::Relayed(position, answer) => self.relayed(position, answer),
        }
    }

    /// Decides what follows from the inputs so far. The step must be committed before the next is taken.
    pub fn step(&mut self, now: Millis) -> Step {
        self.now = now;
        self.obey();
        self.lapse();
        self.bind();
        self.sign();
        self.send();
        self.look();
        Step { commit: self.finish(), effects: std::mem::take(&mut self.effects) }
    }

    /// When to take a step if no input has come by then. None while a look is out, since its answer will come.
    pub fn wake_at(&self) -> Option<Millis> {
        self.looks.wake_at()
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    fn record(&mut self, fact: Fact) {
        let entry = Entry { at: self.now, fact };
        self.report.note(&self.ledger, &entry);
        self.ledger.apply(&entry);
        self.report.commit.entries.push(entry);
        self.looks.changed_at = self.now;
    }

    fn record_execution(&mut self, id: ExecutionId, fact: ExecutionFact) {
        self.record(Fact::Execution(id, fact));
    }

    fn record_slot(&mut self, position: Position, fact: SlotFact) {
        self.record(Fact::Slot(position, fact));
    }

    fn record_lane(&mut self, fact: LaneFact) {
        self.report.summary_due = true;
        self.record(Fact::Lane(fact));
    }

    fn positions(&self, wanted: impl Fn(&Slot) -> bool) -> Vec<Position> {
        self.ledger.slots().filter(|slot| wanted(slot)).map(|slot| slot.position).collect()
    }

    fn intents(&self, slot: &Slot) -> Vec<Arc<Intent>> {
        self.ledger.members(slot).map(|execution| execution.intent.clone()).collect()
    }

    fn hints(&mut self, position: Position) -> &mut Hints {
        self.hints.entry(position).or_default()
    }

    fn standing(&self, slot: &Slot) -> Standing {
        self.view.as_ref().map_or(Standing::Unknown, |view| self.model.standing(view, slot))
    }

    fn moment(&self) -> Moment {
        Moment { at: self.now, height: self.view.as_ref().map_or(0, |view| view.head()) }
    }

    fn since(&self, earlier: Millis) -> Millis {
        self.now.saturating_sub(earlier)
    }

    fn scene(&self) -> Option<Scene<'_>> {
        let view = self.view.as_deref()?;
        let (rules, ledger, signing) = (&self.rules, &self.ledger, self.flight.signing.as_slice());
        Some(Scene { rules, ledger, view, market: view.market?, signing, now: self.now })
    }

    /// Drops a closed slot and its executions from memory.
    fn forget(&mut self, position: Position) {
        self.hints.remove(&position);
        for id in self.ledger.slots.remove(&position).into_iter().flat_map(|slot| slot.intents) {
            self.ledger.executions.remove(&id);
        }
    }
}

impl View {
    fn head(&self) -> u64 {
        self.sights.first().map_or(0, |sight| sight.head)
    }
}

//! The invariants, judged from outside the lane: by the model chain and by what is in the journal.

use sendonce_core::ledger::{End, Execution};
use sendonce_core::port::{Coin, Draft, Journaled, Purpose, RelayCall, Spend};
use sendonce_core::step::{Event, Notice};
use sendonce_core::tally::Tallies;
use sendonce_core::{
    Commit, Effect, Entry, ExecutionFact, ExecutionId, Fact, Impossible, Ledger, Position, Reason, Rules, Slot,
    SlotFact, State,
};

use crate::chain::{Fate, Kind, TxNumber, id_of, number_of, work_of};
use crate::excuses::Excuse;
use crate::instance::Instance;
use crate::journal::Row;
use crate::world::{SIZES, World};

#[derive(Clone, Debug)]
pub struct Broken {
    pub invariant: &'static str,
    pub detail: String,
    /// Why no design could have prevented it, if the facts of the run say so.
    pub excuse: Option<Excuse>,
}

const FAILED_FOR_GOOD: &str = "work that has failed for good is never done";

impl Broken {
    pub fn new(invariant: &'static str, detail: String) -> Self {
        Self { invariant, detail, excuse: None }
    }

    fn excused_if(self, holds: bool, excuse: Excuse) -> Self {
        Self { excuse: holds.then_some(excuse), ..self }
    }
}

impl From<Impossible> for Broken {
    fn from(impossible: Impossible) -> Self {
        Self::new("nothing impossible happens", impossible.to_string())
    }
}

impl std::fmt::Display for Broken {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "breaks \"{}\": {}", self.invariant, self.detail)
    }
}

pub type Checked = Result<(), Broken>;

macro_rules! require {
    ($holds:expr, $invariant:expr, $($detail:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::check::Broken::new($invariant, format!($($detail)*)));
        }
    };
}
pub(crate) use require;

fn is_approval_of(entry: &Entry, execution: ExecutionId) -> bool {
    matches!(&entry.fact, Fact::Execution(id, ExecutionFact::Approved { .. }) if *id == execution)
}

fn check_announced(row: &Row, (executed, is_final): (Option<bool>, bool), notices: &[Notice]) -> Checked {
    let (id, before) = (row.intent.id, row.shown.0);
    for (event, is_due) in [
        (Event::Reorged, before.is_some() && executed != before),
        (Event::Completed, executed == Some(true) && executed != before),
        (Event::Failed, executed == Some(false) && executed != before),
        (Event::Final, is_final),
    ] {
        let is_it = |notice: &Notice| matches!(notice, Notice::Execution(sent, status) if (*sent, status.intent.id) == (event, id));
        require!(notices.iter().any(is_it) == is_due, "each change of outcome is announced", "{event} for {id}");
    }
    Ok(())
}

impl World {
    pub fn check_chain(&self) -> Checked {
        for work in 0..self.works.len() {
            let mut payments = self.chain.payments(self.chain.head, work).map(|mined| mined.tx);
            if let Some((one, other)) = payments.next().zip(payments.next()) {
                let broken = Broken::new("at most once", format!("work {work} was done by #{one} and by #{other}"));
                let is_excused = payments.next().is_none() && self.is_repeat_of_unseen(work, one, other);
                return Err(broken.excused_if(is_excused, Excuse::RepeatOfUnseenPayment));
            }
        }
        Ok(())
    }

    /// What a commit is about to record.
    pub fn check_commit(&self, commit: &Commit, instance: &Instance) -> Checked {
        let Instance { epoch, revoked, .. } = instance;
        require!(*epoch == self.journal.epoch, "a stale writer changes nothing", "epoch {epoch} wrote");
        let has_lapsed = |row: &Row, now| {
            row.intent.expires_at.is_some_and(|at| at <= now) || revoked.contains(&row.intent.permission.credential)
        };
        for entry in &commit.entries {
            match &entry.fact {
                Fact::Slot(position, SlotFact::Bound { intents, .. }) => {
                    for row in intents.iter().filter_map(|id| self.journal.row(*id)) {
                        let is_live = row.state == State::DecidedUnsent && !has_lapsed(row, entry.at);
                        require!(is_live, "only live, unsent work is bound", "slot {position}: {:?}", row.state);
                    }
                }
                Fact::Execution(id, ExecutionFact::Approved { by }) if let Some(row) = self.journal.row(*id) => {
                    let is_given_up = commit.entries.iter().take_while(|earlier| *earlier != entry).any(|earlier| {
                        matches!(&earlier.fact, Fact::Execution(other, ExecutionFact::Abandoned { .. }) if other == id)
                    });
                    let awaits = row.state == State::AwaitingApproval && !is_given_up && !has_lapsed(row, entry.at);
                    require!(awaits, "an approval has won its race", "{id}: {:?}", row.state);
                    require!(by.credential != row.intent.permission.credential, "no key approves its own work", "{id}");
                }
                Fact::Execution(id, ExecutionFact::Abandoned { reason: Reason::Rejected, .. }) => {
                    let approves = |entry: &Entry| is_approval_of(entry, *id);
                    let was_approved = self.journal.entries.iter().chain(&commit.entries).any(approves);
                    require!(!was_approved, "a rejection has won its race", "{id}");
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The slots with work that a commit binds.
    pub fn work_bound_by(&self, commit: &Commit) -> Vec<Position> {
        let bound = commit.entries.iter().filter_map(|entry| match &entry.fact {
            Fact::Slot(position, SlotFact::Bound { intents, .. }) if !intents.is_empty() => Some(*position),
            _ => None,
        });
        bound.collect()
    }

    /// Work has just been bound here, so whatever the providers have shown must have been read, or waived.
    pub fn check_all_read(&self, position: Position, instance: &Instance) -> Checked {
        const READ: &str = "no slot is bound past an unread outside transaction";
        let journal = &self.journal;
        require!(instance.used_below <= position, READ, "slot {position}, with {} used", instance.used_below);
        if journal.has_waiver {
            return Ok(());
        }
        let unread = match self.chain.kind {
            Kind::Account => (0..position).find(|nonce| !journal.explains(*nonce)),
            _ => journal.told_of.iter().find(|id| self.is_unexplained(**id)).map(|id| *id as u64),
        };
        require!(unread.is_none(), READ, "slot {position}, with {unread:?} unread");
        Ok(())
    }

    /// However a reorg has shuffled them, the outside transactions that a lane has passed are read in the end.
    pub fn check_past_is_read(&self) -> Checked {
        let (chain, ledger) = (&self.chain, &self.journal.ledger);
        if chain.kind != Kind::Account || self.journal.has_waiver || ledger.lane.history_scan.is_some() {
            return Ok(());
        }
        let is_passed = |nonce| nonce < ledger.lane.next_position && ledger.slot(nonce).is_none();
        let mut mined = chain.mined(chain.head).iter().map(|mined| mined.tx);
        let unread = mined.find(|id| is_passed(chain.txs[*id].nonce) && self.is_unexplained(*id));
        require!(unread.is_none(), "every outside transaction is read", "{unread:?}");
        Ok(())
    }

    /// Only a retry may send work that has failed for good. Its key may not, if the chain can tell of that failure.
    pub fn check_not_given_up(&mut self, position: Position) -> Checked {
        let ledger = &self.journal.ledger;
        let members = ledger.slot(position).into_iter().flat_map(|slot| ledger.members(slot));
        let mut is_repeat = false;
        for work in members.filter(|member| member.intent.retry_of.is_none()).map(|member| work_of(&member.intent)) {
            for (_, failed_by) in self.given_up.iter().filter(|(given_up, _)| *given_up == work) {
                let read = failed_by.and_then(|tx| ledger.lane.unexplained.get(id_of(tx)));
                let tag = self.rules.tagging.as_ref().map(|tagging| tagging.tag(&work.to_string()));
                let has_trace = read.is_some_and(|outside| tag.is_some() && outside.tag() == tag);
                require!(self.has_lost_journal() && !has_trace, FAILED_FOR_GOOD, "work {work} has slot {position}");
                is_repeat = true;
            }
        }
        if is_repeat {
            self.excuse(Excuse::GivenUpInLostTime);
        }
        Ok(())
    }

    /// What the journal shows after a commit.
    pub fn check_journal(&mut self, notices: &[Notice], seen: &[TxNumber]) -> Checked {
        let ledger = &self.journal.ledger;
        let (mut changed, mut is_excused) = (false, false);
        for index in 0..self.journal.rows.len() {
            let row = &self.journal.rows[index];
            let Some(execution) = ledger.execution(row.intent.id) else { continue };
            let (id, state) = (row.intent.id, ledger.state(execution));
            let folded = (state, ledger.is_open(execution));
            require!((row.state, row.open) == folded, "rows equal the fold", "{id} folds to {folded:?}");
            let jumped = execution.position.is_some() && execution.observed().1.deferred;
            require!(!jumped, "only live, unsent work is bound", "{id} did not wait for the work that it comes after");
            self.reached.states[state as usize] = 1;
            if state == State::Uncertain {
                let status = ledger.status(execution, &self.journal.summary, self.dice.now);
                let reason = status.reason.filter(|reason| reason.next_step().is_some() && !status.evidence.is_empty());
                require!(reason.is_some(), "uncertain has a reason and evidence", "{id}");
                reason.into_iter().for_each(|reason| self.reached.reasons[reason as usize] = 1);
            }
            let shown = (ledger.executed(execution), ledger.is_final(execution));
            if shown != row.shown {
                require!(!row.shown.1, "a final outcome stays", "{id} became {state}");
                match self.check_outcome(execution, seen) {
                    Err(Broken { excuse: Some(Excuse::EveryProviderWrong), .. }) => is_excused = true,
                    verdict => verdict?,
                }
                if shown == (Some(false), true) {
                    let failed_by = ledger.slot_of(execution).and_then(Slot::spender).map(|spend| number_of(spend.tx));
                    self.given_up.push((work_of(&execution.intent), failed_by));
                }
                check_announced(row, shown, notices)?;
                let row = &mut self.journal.rows[index];
                (row.shown, row.told, changed) = (shown, shown.0.or(row.told), true);
            }
        }
        if is_excused {
            self.excuse(Excuse::EveryProviderWrong);
        }
        if changed { self.check_tallies() } else { Ok(()) }
    }

    fn check_outcome(&self, execution: &Execution, seen: &[TxNumber]) -> Checked {
        const TRUE: &str = "a reported outcome is true";
        let (chain, ledger) = (&self.chain, &self.journal.ledger);
        let (id, work, state) = (execution.intent.id, work_of(&execution.intent), ledger.state(execution));
        let is_final = ledger.is_final(execution);
        let Some(executed) = ledger.executed(execution) else {
            require!(!is_final, TRUE, "{id} is final with no outcome");
            return Ok(());
        };
        // A guard's duplicate fails although the work was done, and so does an original whose retry was lost.
        if is_final && !executed && !chain.guarded.contains(&work) {
            let is_lost_retry = |tx: &TxNumber| chain.txs[*tx].lost && chain.txs[*tx].newest_execution > id;
            let payments: Vec<TxNumber> = chain.possible_payments(work).filter(|tx| !is_lost_retry(tx)).collect();
            if !payments.is_empty() {
                let broken = Broken::new(FAILED_FOR_GOOD, format!("{id} is {state}, beside {payments:?}"));
                let is_beside = |tx: &TxNumber| {
                    let mut unseen = self.bound_beside.iter().filter(|(bound, _)| *bound == id);
                    unseen.any(|(_, unseen)| chain.conflict(&chain.txs[*unseen], &chain.txs[*tx]))
                };
                let are_unseen = payments.iter().all(|tx| self.is_unseen(*tx, seen) || is_beside(tx));
                return Err(broken.excused_if(are_unseen, Excuse::FailureBesideUnseenPayment));
            }
        }
        let proof = match execution.ending() {
            Some(End::Guarded { tx, block, .. }) => Some((*tx, *block)),
            Some(End::Recovered { spend, .. }) => Some((spend.tx, spend.block)),
            Some(_) => return Ok(()),
            None => ledger.slot_of(execution).and_then(Slot::spender).map(|spend| (spend.tx, spend.block)),
        };
        let mined = proof.and_then(|(tx, block)| {
            chain.inclusion(number_of(block.hash), number_of(tx)).filter(|mined| chain.reference(mined.block) == block)
        });
        let fitting = mined.filter(|mined| {
            chain.fate_of(mined, work)
                == match state {
                    State::Confirmed => Some(Fate::Done),
                    State::Reverted => Some(Fate::Reverted),
                    _ => None,
                }
        });
        let is_true = fitting.is_some_and(|mined| {
            let sealed = chain.is_under(mined.block, chain.final_block());
            chain.blocks[mined.block].deepest >= self.rules.confirmations && (sealed || !is_final)
        });
        if is_true {
            return Ok(());
        }
        let was_misled = !is_final && fitting.is_some_and(|mined| self.had_only_false_witnesses(mined.block));
        let broken = Broken::new(TRUE, format!("{id} is {state} (final: {is_final}) on {mined:?}"));
        Err(broken.excused_if(was_misled, Excuse::EveryProviderWrong))
    }

    /// Every slot that one of its own attempts has spent at confirmed depth has an outcome, or a doubt.
    pub fn check_reported(&self) -> Checked {
        let (chain, ledger) = (&self.chain, &self.journal.ledger);
        // A block that replaced the recorded one may not be noticed before the next is made.
        let is_replaced =
            |spend: &Spend| chain.ancestor(chain.head, spend.block.height) != Some(number_of(spend.block.hash));
        for slot in
            ledger.slots().filter(|slot| slot.outcome.is_none() && slot.doubt.is_none() && ledger.is_wanted(slot))
        {
            let mined = slot.rivals().find_map(|attempt| chain.inclusion(chain.head, number_of(attempt.signed.hash)));
            let is_due = mined.is_some_and(|mined| self.is_deep(mined.block, chain.head));
            let is_excused = slot.spender().is_some_and(is_replaced);
            require!(!is_due || is_excused, "a report waits for no further block", "slot {}", slot.position);
        }
        Ok(())
    }

    pub fn check_tallies(&self) -> Checked {
        let (ledger, mut fresh) = (&self.journal.ledger, Tallies::new());
        ledger.executions().for_each(|execution| ledger.share(execution).add_to(&execution.intent, &mut fresh));
        let kept = &self.journal.tallies;
        let same = kept.iter().filter(|(_, sum)| !sum.is_zero()).eq(fresh.iter().filter(|(_, sum)| !sum.is_zero()));
        require!(same, "tallies equal the fold", "{kept:?} against {fresh:?}");
        Ok(())
    }

    /// However often it has restarted, a lane holds what the whole journal folds to.
    pub fn check_memory(&self, held: &Ledger) -> Checked {
        let whole = &self.journal.ledger;
        let open = whole.slots().filter(|slot| !self.journal.closed_slots.contains(&slot.position));
        let same = held.slots().eq(open) && held.lane.next_position == whole.lane.next_position;
        require!(same, "a lane's memory equals the fold", "{:?}", held.slots().collect::<Vec<_>>());
        Ok(())
    }

    /// `coins` are those that the lane was last shown as unspent. A stale lane cannot know what has been decided since.
    pub fn check_effect(&self, effect: &Effect, coins: &[Coin], is_stale: bool) -> Checked {
        match effect {
            Effect::Sign(_) if is_stale => Ok(()),
            Effect::Sign(drafts) => drafts.iter().try_for_each(|draft| self.check_draft(draft, coins)),
            Effect::Broadcast(sent) => sent.iter().try_for_each(|sent| self.check_broadcast(sent, is_stale)),
            Effect::Relay(call) if call.request_id.is_none() => self.check_handoff(call),
            _ => Ok(()),
        }
    }

    fn durable_slot(&self, position: Position) -> Result<&Slot, Broken> {
        let missing = || Broken::new("written before sent", format!("slot {position}"));
        self.journal.ledger.slot(position).ok_or_else(missing)
    }

    fn check_permitted(&self, slot: &Slot, purpose: Purpose) -> Checked {
        let (position, cancels) = (slot.position, purpose == Purpose::Cancel);
        for row in slot.intents.iter().filter_map(|id| self.journal.row(*id)) {
            let is_approved = || self.journal.entries.iter().any(|entry| is_approval_of(entry, row.intent.id));
            require!(!row.intent.needs_approval || is_approved(), "nothing unapproved is signed", "slot {position}");
            // Once a transaction has its tag, work can no longer use its own slot, which has to be cleared.
            let is_matched = self.journal.ledger.execution(row.intent.id).is_some_and(|one| one.matched.is_some());
            require!(
                row.state != State::Uncertain || (is_matched && cancels),
                "uncertain stops automation",
                "{purpose} for slot {position}"
            );
            require!(cancels || row.told != Some(false), "only a cancel follows a failure", "slot {position}");
        }
        require!(cancels || slot.cancel.is_none(), "only a cancel follows a cancel", "slot {position}");
        Ok(())
    }

    fn check_draft(&self, draft: &Draft, coins: &[Coin]) -> Checked {
        let (slot, terms, position) = (self.durable_slot(draft.position)?, &draft.terms, draft.position);
        self.check_permitted(slot, terms.purpose)?;
        let intents = draft.intents.iter().map(|intent| &intent.id);
        require!(intents.eq(&slot.intents), "a slot's intents are frozen", "slot {position}");
        let cap = slot.raised_cap.unwrap_or(self.rules.fee_cap);
        let cap = if terms.purpose == Purpose::Cancel { Rules::cancel_cap(cap) } else { cap };
        require!(terms.price.max <= cap, "fees stay under the cap", "{terms:?}");
        if self.chain.kind != Kind::Coins || terms.purpose == Purpose::Child {
            return Ok(());
        }
        // A cancel has to outbid the whole batch, and change too small to keep goes to the fee.
        let batch = if terms.purpose == Purpose::Cancel { (slot.intents.len() as u64 + 3) * SIZES.change } else { 0 };
        let ceiling = cap * (terms.units + batch) / 1_000 + SIZES.dust;
        require!(terms.fee <= ceiling, "fees stay under the cap", "{terms:?}");
        let paid = draft.intents.iter().filter(|_| terms.purpose == Purpose::Pay);
        let paid: u64 = paid.map(|intent| intent.action.value.saturating_to::<u64>()).sum();
        let held: u64 = terms.inputs.iter().map(|coin| coin.value).sum();
        require!(held == paid + terms.fee + terms.change.iter().sum::<u64>(), "coins add up", "{terms:?}");
        require!(terms.inputs.first() == slot.inputs.first(), "any two attempts conflict", "{terms:?}");
        let dropped = slot.inputs.iter().find(|coin| coins.contains(coin) && !terms.inputs.contains(coin));
        require!(dropped.is_none(), "attempts keep all unspent inputs", "slot {position} dropped {dropped:?}");
        Ok(())
    }

    fn check_broadcast(&self, sent: &Journaled, is_stale: bool) -> Checked {
        let (slot, id) = (self.durable_slot(sent.position())?, number_of(sent.signed().hash));
        let (tx, is_durable) = (&self.chain.txs[id], slot.attempts.iter().any(|known| known.signed == *sent.signed()));
        require!(is_durable, "written before sent", "transaction #{id}");
        let conflicts =
            slot.rivals().all(|rival| self.chain.conflict(tx, &self.chain.txs[number_of(rival.signed.hash)]));
        require!(conflicts || tx.terms.purpose == Purpose::Child, "any two attempts conflict", "transaction #{id}");
        if is_stale { Ok(()) } else { self.check_permitted(slot, tx.terms.purpose) }
    }

    fn check_handoff(&self, call: &RelayCall) -> Checked {
        let slot = self.durable_slot(call.position)?;
        let handoff = slot.handoff.as_ref().filter(|handoff| handoff.key == call.key);
        require!(handoff.is_some(), "written before sent", "the key of slot {}", call.position);
        let is_first = handoff.is_some_and(|handoff| handoff.calls == 1);
        let in_window = self.dice.now.saturating_sub(slot.bound.at) < self.relay.key_window;
        require!(is_first || in_window, "a relay is called again only inside its window", "slot {}", call.position);
        self.check_permitted(slot, Purpose::Pay)
    }
}

//! The transactions that the wallet's key signed and the journal does not hold, and what they mean for a request.
//!
//! Admission and the lane both ask here, so a request that is let in for an earlier payment is given that payment.

use std::collections::{BTreeMap, BTreeSet};

use crate::amount::U256;
use crate::intent::{Action, Digest, ExecutionId, Intent, LaneId, action_digest};
use crate::port::{Envelope, OutsideTx, Purpose, TxId};
use crate::tags::{Tag, Tagging, sheet_row};
use crate::token_batch::{Place, Row};

/// A payee's rows are numbered from 1, and a row that was never sent leaves a hole. This many in a row end the search.
const UNSENT_ROWS: u32 = 64;

/// A transaction, or one row of a marked token batch.
pub(crate) type Part = (TxId, Option<usize>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct OutsideTxs {
    /// Each has the actions that are yet to be explained. One that is used up or dismissed stays, with none.
    all: BTreeMap<TxId, OutsideTx>,
    /// The rows of the marked token batches, each as if it were a transaction by itself.
    rows: BTreeMap<TxId, Vec<OutsideTx>>,
    /// Those same actions, for the transactions that have no mark.
    by_action: BTreeMap<Digest, Vec<TxId>>,
    /// The marked transactions that no execution has been given. Dismissing one does not free its key.
    by_tag: BTreeMap<Tag, Vec<Part>>,
    /// The executions that have been given a transaction.
    given: BTreeSet<ExecutionId>,
    /// The transactions that an operator has said were not an execution's, and so do not hold its retry.
    ruled_out: BTreeMap<ExecutionId, Vec<TxId>>,
    unannounced: Vec<TxId>,
}

/// What is looked for.
#[derive(Clone, Copy, Debug)]
pub struct Work<'a> {
    pub lane: &'a LaneId,
    pub key: Option<&'a str>,
    pub action: &'a Action,
    pub retry_of: Option<ExecutionId>,
}

/// The outside transactions that bear on a piece of work.
#[derive(Clone, Debug, PartialEq)]
pub enum Precedent<'a> {
    /// The latest with the work's tag and action that is not known to have failed, and those that are.
    Payment(&'a OutsideTx, Vec<&'a OutsideTx>),
    /// All with the work's tag reverted or were cancels, and this is the latest.
    Failure(&'a OutsideTx, Vec<&'a OutsideTx>),
    /// They have the work's tag, but another action.
    SameKey(Vec<&'a OutsideTx>),
    /// They have no mark, and did the same action.
    SameAction(Vec<&'a OutsideTx>),
}

/// What the outside transactions say of a sheet's row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowHistory {
    None,
    Failed,
    /// Or it may have been, by a transaction with no mark.
    Paid,
}

impl<'a> Work<'a> {
    pub fn of(intent: &'a Intent) -> Self {
        Self { lane: &intent.lane, key: intent.work_key(), action: &intent.action, retry_of: intent.retry_of }
    }

    /// What a transaction for this purpose does.
    pub(crate) fn digest(&self, purpose: Purpose) -> Digest {
        match purpose {
            Purpose::Pay => self.action.digest(),
            Purpose::Cancel | Purpose::Child => action_digest(&self.lane.address, U256::ZERO, &[]),
        }
    }
}

impl OutsideTx {
    pub fn tag(&self) -> Option<Tag> {
        self.envelope.as_ref()?.tag
    }

    pub fn position(&self) -> Option<crate::Position> {
        Some(self.envelope.as_ref()?.position)
    }

    /// Sorts by nonce, or by block where there is none.
    pub fn order(&self) -> (Option<crate::Position>, u64) {
        (self.position(), self.height.unwrap_or(u64::MAX))
    }

    pub(crate) fn asked_for(&self, action: Digest) -> bool {
        self.envelope.as_ref().is_some_and(|envelope| envelope.action == action)
    }

    /// The actions that it asked for in vain, if it has no mark.
    pub(crate) fn unmarked_failures(&self) -> Vec<Digest> {
        let Some(envelope) = self.envelope.as_ref().filter(|envelope| envelope.tag.is_none()) else {
            return Vec::new();
        };
        let rows = envelope.rows.iter().map(|row| (row.action, row.reverted));
        let all = rows.chain([(envelope.action, envelope.reverted)]);
        all.filter(|(_, reverted)| *reverted == Some(true)).map(|(action, _)| action).collect()
    }

    pub fn place(&self) -> Option<Place> {
        self.envelope.as_ref()?.place
    }

    pub fn part(&self) -> (TxId, Option<usize>) {
        (self.tx, self.place().map(|place| place.index))
    }

    fn split_into_rows(&self) -> Vec<Self> {
        let Some(whole) = self.envelope.as_deref() else { return Vec::new() };
        let row = |(index, &Row { tag, action, reverted }): (usize, &Row)| {
            let place = Some(Place { index, rows: whole.rows.len() });
            let envelope = Envelope { action, reverted, tag: Some(tag), rows: Vec::new(), place, ..*whole };
            Self { actions: Vec::new(), summary: self.summary.clone(), envelope: Some(Box::new(envelope)), ..*self }
        };
        whole.rows.iter().enumerate().map(row).collect()
    }

    pub(crate) fn reverted(&self) -> Option<bool> {
        self.envelope.as_ref()?.reverted
    }
}

impl OutsideTxs {
    pub fn get(&self, tx: TxId) -> Option<&OutsideTx> {
        self.all.get(&tx)
    }

    pub(crate) fn part(&self, (tx, row): Part) -> Option<&OutsideTx> {
        row.map_or_else(|| self.get(tx), |row| self.rows.get(&tx)?.get(row))
    }

    pub fn all(&self) -> impl Iterator<Item = &OutsideTx> {
        self.all.values()
    }

    /// Those that no execution has been given, and no operator has dismissed.
    pub fn open(&self) -> impl Iterator<Item = &OutsideTx> {
        self.all().filter(|outside| !outside.actions.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn was_given_to(&self, execution: ExecutionId) -> bool {
        self.given.contains(&execution)
    }

    pub(crate) fn ruled_out_for(&self, execution: ExecutionId) -> &[TxId] {
        self.ruled_out.get(&execution).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn unannounced(&self) -> Vec<&OutsideTx> {
        self.listed(Some(&self.unannounced)).collect()
    }

    pub fn precedent(&self, tagging: Option<&Tagging>, work: Work) -> Option<Precedent<'_>> {
        if self.is_empty() {
            return None;
        }
        let (action, cancel) = (work.digest(Purpose::Pay), work.digest(Purpose::Cancel));
        let ruled_out = work.retry_of.map_or(&[][..], |original| self.ruled_out_for(original));
        let holds = |outside: &&OutsideTx| !ruled_out.contains(&outside.tx);
        let mut tagged = self.tagged(tagging, work).into_iter().filter(holds).collect::<Vec<_>>();
        tagged.sort_by_key(|outside| outside.order());
        let has_failed = |outside: &&OutsideTx| match outside.asked_for(action) {
            true => outside.reverted() == Some(true),
            false => outside.asked_for(cancel),
        };
        let (mut failures, others): (Vec<_>, Vec<_>) = tagged.into_iter().partition(has_failed);
        let (mut payments, mut different): (Vec<_>, Vec<_>) = others.into_iter().partition(|one| one.asked_for(action));
        if let Some(latest) = payments.pop() {
            return Some(Precedent::Payment(latest, failures));
        }
        // The rows of a sheet may be numbered differently the second time, so `history_of_rows` looks for a changed amount.
        let is_row = work.key.and_then(sheet_row).is_some();
        if is_row && let Some(payment) = self.payments_to_payee(tagging, work).into_iter().find(holds) {
            let is_its_failure = |outside: &&OutsideTx| outside.asked_for(action) && outside.reverted() == Some(true);
            let same_row = self.parts(payment.tag().and_then(|tag| self.by_tag.get(&tag)));
            return Some(Precedent::Payment(payment, same_row.filter(is_its_failure).collect()));
        }
        different.retain(|outside| !is_row && outside.reverted() != Some(true));
        if !different.is_empty() {
            return Some(Precedent::SameKey(different));
        }
        let unmarked: Vec<_> = self.unmarked(action).filter(holds).collect();
        if !unmarked.is_empty() {
            return Some(Precedent::SameAction(unmarked));
        }
        failures.pop().map(|latest| Precedent::Failure(latest, failures))
    }

    /// The transactions that have the tag of the work's key, and that no execution has been given.
    pub fn tagged(&self, tagging: Option<&Tagging>, work: Work) -> Vec<&OutsideTx> {
        let tag = tagging.zip(work.key).filter(|_| !self.by_tag.is_empty()).map(|(tagging, key)| tagging.tag(key));
        self.parts(tag.and_then(|tag| self.by_tag.get(&tag))).collect()
    }

    /// The latest of those that is not known to have failed, whatever its action.
    pub fn paid_under_key(&self, tagging: Option<&Tagging>, work: Work) -> Option<&OutsideTx> {
        let cancel = work.digest(Purpose::Cancel);
        let paid = |outside: &&OutsideTx| outside.reverted() != Some(true) && !outside.asked_for(cancel);
        self.tagged(tagging, work).into_iter().filter(paid).max_by_key(|outside| outside.order())
    }

    /// For a sheet's row: the payments of its action, under any number that its batch and payee can have.
    pub fn payments_to_payee(&self, tagging: Option<&Tagging>, work: Work) -> Vec<&OutsideTx> {
        let Some((tagging, key)) = tagging.zip(work.key) else { return Vec::new() };
        let Some((_, number)) = sheet_row(key) else { return Vec::new() };
        let (Tag(own), action) = (tagging.tag(key), work.digest(Purpose::Pay));
        let (mut payments, mut reach) = (Vec::new(), own);
        for (Tag(tag), txs) in self.by_tag.range(Tag(own - number + 1)..) {
            if *tag > reach.saturating_add(UNSENT_ROWS) {
                break;
            }
            reach = reach.max(*tag);
            let is_payment = |outside: &&OutsideTx| outside.asked_for(action) && outside.reverted() != Some(true);
            payments.extend(self.parts(Some(txs)).filter(is_payment).max_by_key(|outside| outside.order()));
        }
        payments
    }

    /// For the new rows of one payee, of which equal ones share their payments. Also gives a payment under one of their
    /// keys that fits no row: one of the rows may be that payment, with a changed amount.
    pub fn history_of_rows<'a>(
        &self,
        tagging: Option<&Tagging>,
        rows: impl Iterator<Item = Work<'a>> + Clone,
    ) -> (Vec<RowHistory>, Option<TxId>) {
        let mut taken = BTreeSet::new();
        let mut take = |payments: Vec<&OutsideTx>, action: Digest| {
            // A transaction with no mark is listed once for each time that it did the action.
            let mut each = payments.into_iter().enumerate();
            each.any(|(index, payment)| {
                taken.insert((payment.part(), payment.tag().is_none().then_some((action, index))))
            })
        };
        let mut history_of = |work: Work| {
            let is_paid = match self.precedent(tagging, work) {
                Some(Precedent::Failure(..)) => return RowHistory::Failed,
                Some(Precedent::Payment(..)) => take(self.payments_to_payee(tagging, work), work.action.digest()),
                Some(Precedent::SameAction(payments)) => take(payments, work.action.digest()),
                Some(Precedent::SameKey(_)) | None => false,
            };
            if is_paid { RowHistory::Paid } else { RowHistory::None }
        };
        let histories = rows.clone().map(&mut history_of).collect();
        let mut under_keys = rows.filter_map(|work| self.paid_under_key(tagging, work));
        (histories, under_keys.find(|payment| !taken.contains(&(payment.part(), None))).map(|payment| payment.tx))
    }

    /// Those with no mark that did this action, once for each time that they did.
    pub(crate) fn unmarked(&self, action: Digest) -> impl Iterator<Item = &OutsideTx> {
        self.listed(self.by_action.get(&action))
    }

    fn listed<'a>(&'a self, txs: Option<&'a Vec<TxId>>) -> impl Iterator<Item = &'a OutsideTx> {
        txs.into_iter().flatten().filter_map(|tx| self.all.get(tx))
    }

    fn parts<'a>(&'a self, parts: Option<&'a Vec<Part>>) -> impl Iterator<Item = &'a OutsideTx> {
        parts.into_iter().flatten().filter_map(|part| self.part(*part))
    }

    pub(crate) fn add(&mut self, outside: &OutsideTx) {
        match (outside.tag(), outside.split_into_rows()) {
            (None, _) => self.hold_actions_of(outside),
            (Some(tag), rows) if rows.is_empty() => self.by_tag.entry(tag).or_default().push(outside.part()),
            (Some(_), rows) => {
                for (tag, row) in rows.iter().filter_map(|row| Some((row.tag()?, row.part()))) {
                    self.by_tag.entry(tag).or_default().push(row);
                }
                self.rows.insert(outside.tx, rows);
            }
        }
        self.unannounced.push(outside.tx);
        self.all.insert(outside.tx, outside.clone());
    }

    fn hold_actions_of(&mut self, outside: &OutsideTx) {
        for action in &outside.actions {
            self.by_action.entry(*action).or_default().push(outside.tx);
        }
    }

    pub(crate) fn give(&mut self, part: Part, execution: ExecutionId, action: Digest) {
        self.given.insert(execution);
        if let Some(parts) = self.part(part).and_then(OutsideTx::tag).and_then(|tag| self.by_tag.get_mut(&tag)) {
            remove_one(parts, &part);
        }
        self.explain(part.0, action);
    }

    pub(crate) fn dismiss(&mut self, tx: TxId) {
        for action in self.all.get(&tx).map(|outside| outside.actions.clone()).unwrap_or_default() {
            self.explain(tx, action);
        }
    }

    pub(crate) fn rule_out(&mut self, execution: ExecutionId, txs: &[TxId]) {
        self.ruled_out.entry(execution).or_default().extend(txs);
    }

    pub(crate) fn note_announced(&mut self) {
        self.unannounced.clear();
    }

    /// Under another secret no key has these tags, so the transactions hold equal requests as unmarked ones do.
    pub(crate) fn forget_tags(&mut self) {
        // One that was dismissed was still to go to its key.
        let mut waiting: BTreeMap<TxId, Vec<Digest>> = BTreeMap::new();
        for part in std::mem::take(&mut self.by_tag).into_values().flatten() {
            let envelope = self.part(part).and_then(|outside| outside.envelope.as_ref());
            waiting.entry(part.0).or_default().extend(envelope.map(|envelope| envelope.action));
        }
        for (tx, actions) in waiting {
            let Some(outside) = self.all.get_mut(&tx) else { continue };
            outside.actions = actions;
            let outside = outside.clone();
            self.hold_actions_of(&outside);
        }
    }

    fn explain(&mut self, tx: TxId, action: Digest) {
        if let Some(outside) = self.all.get_mut(&tx) {
            remove_one(&mut outside.actions, &action);
        }
        if let Some(txs) = self.by_action.get_mut(&action) {
            remove_one(txs, &tx);
        }
    }
}

fn remove_one<T: PartialEq>(list: &mut Vec<T>, item: &T) {
    if let Some(index) = list.iter().position(|other| other == item) {
        list.remove(index);
    }
}

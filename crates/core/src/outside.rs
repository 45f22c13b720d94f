//! The transactions that the wallet's key signed and the journal does not hold, and what they mean for a request.
//!
//! Admission and the lane both ask here, so a request that is let in for an earlier payment is given that payment.

use std::collections::{BTreeMap, BTreeSet};

use crate::amount::U256;
use crate::intent::{Action, Digest, ExecutionId, Intent, LaneId, action_digest};
use crate::port::{OutsideTx, Purpose, TxId};
use crate::tags::{Tag, Tagging, sheet_row};

/// A payee's rows are numbered from 1, and a row that was never sent leaves a hole. This many in a row end the search.
const UNSENT_ROWS: u32 = 64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct OutsideTxs {
    /// Each has the actions that are yet to be explained. One that is used up or dismissed stays, with none.
    all: BTreeMap<TxId, OutsideTx>,
    /// Those same actions, for the transactions that have no mark.
    by_action: BTreeMap<Digest, Vec<TxId>>,
    /// The marked transactions that no execution has been given. Dismissing one does not free its key.
    by_tag: BTreeMap<Tag, Vec<TxId>>,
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

    pub(crate) fn is_unmarked_failure(&self) -> bool {
        self.tag().is_none() && self.reverted() == Some(true)
    }

    pub(crate) fn reverted(&self) -> Option<bool> {
        self.envelope.as_ref()?.reverted
    }
}

impl OutsideTxs {
    pub fn get(&self, tx: TxId) -> Option<&OutsideTx> {
        self.all.get(&tx)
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
        // The rows of a sheet may be numbered differently the second time, so `pay` itself looks for a changed amount.
        let is_row = work.key.and_then(sheet_row).is_some();
        if is_row && let Some(payment) = self.payments_to_payee(tagging, work).into_iter().find(holds) {
            let is_its_failure = |outside: &&OutsideTx| outside.asked_for(action) && outside.reverted() == Some(true);
            let same_row = self.listed(payment.tag().and_then(|tag| self.by_tag.get(&tag)));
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
        self.listed(tag.and_then(|tag| self.by_tag.get(&tag))).collect()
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
            payments.extend(self.listed(Some(txs)).filter(is_payment).max_by_key(|outside| outside.order()));
        }
        payments
    }

    /// Those with no mark that did this action, once for each time that they did.
    pub(crate) fn unmarked(&self, action: Digest) -> impl Iterator<Item = &OutsideTx> {
        self.listed(self.by_action.get(&action))
    }

    fn listed<'a>(&'a self, txs: Option<&'a Vec<TxId>>) -> impl Iterator<Item = &'a OutsideTx> {
        txs.into_iter().flatten().filter_map(|tx| self.all.get(tx))
    }

    pub(crate) fn add(&mut self, outside: &OutsideTx) {
        match outside.tag() {
            Some(tag) => self.by_tag.entry(tag).or_default().push(outside.tx),
            None => self.hold_actions_of(outside),
        }
        self.unannounced.push(outside.tx);
        self.all.insert(outside.tx, outside.clone());
    }

    fn hold_actions_of(&mut self, outside: &OutsideTx) {
        for action in &outside.actions {
            self.by_action.entry(*action).or_default().push(outside.tx);
        }
    }

    pub(crate) fn give(&mut self, tx: TxId, execution: ExecutionId, action: Digest) {
        self.given.insert(execution);
        if let Some(txs) = self.all.get(&tx).and_then(OutsideTx::tag).and_then(|tag| self.by_tag.get_mut(&tag)) {
            remove_one(txs, &tx);
        }
        self.explain(tx, action);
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
        for tx in std::mem::take(&mut self.by_tag).into_values().flatten() {
            let Some(outside) = self.all.get_mut(&tx) else { continue };
            // One that was dismissed was still to go to its key.
            outside.actions = outside.envelope.iter().map(|envelope| envelope.action).collect();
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

//! Compares each execution's outcome with what the chain shows now.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::time::Duration;

use sendonce_chain::{Chain, Claim, Recheck, Rechecked};
use sendonce_core::entry::Match;
use sendonce_core::ledger::{End, Execution};
use sendonce_core::port::{BlockRef, Finding, OutsideTx, Purpose, Spend, TxId, Verdict, Watched};
use sendonce_core::slot::WorkDone;
use sendonce_core::token_batch::Place;
use sendonce_core::{Canon, Position, Slot, State, canon};
use sendonce_journal::{Journal, JournalError, Record};

use super::{Report, Subject};

/// Time for a running server to take note of a reorg, and for a provider to get over a passing fault.
const SECOND_LOOK_AFTER: Duration = Duration::from_secs(1);

/// One execution as the journal has it.
struct Case {
    execution: Execution,
    slot: Option<Slot>,
    state: State,
    is_final: bool,
}

enum Judgement {
    Agrees,
    Unsettled,
    Abandoned,
    Resolved,
    /// The same outcome, in another block.
    Moved(u64),
    Differs(String),
    Unknown(String),
}

pub(super) async fn check(
    journal: &Journal,
    subject: &mut Subject,
    records: &[&Record],
    report: &mut Report,
) -> Result<(), JournalError> {
    subject.wallet = records.last().map(|record| record.intent.wallet.clone());
    let mut judged = judge(subject, records.iter().filter_map(|record| Case::of(record)).collect()).await;
    let is_doubtful =
        |(_, judgement): &mut (Case, Judgement)| matches!(judgement, Judgement::Differs(_) | Judgement::Unknown(_));
    let doubtful: Vec<_> = judged.extract_if(.., is_doubtful).collect();
    if doubtful.is_empty() || subject.unreachable {
        judged.extend(doubtful);
    } else {
        tokio::time::sleep(SECOND_LOOK_AFTER).await;
        let mut afresh = Vec::new();
        for (Case { execution: Execution { intent, .. }, .. }, _) in doubtful {
            afresh.extend(journal.record(&intent.org, intent.id).await?.as_ref().and_then(Case::of));
        }
        judged.extend(judge(subject, afresh).await);
    }

    let name = subject.to_string();
    for (case, judgement) in judged {
        let about = || format!("execution {} of {name} is {}", case.execution.intent.id, case.state);
        if let Some((with, _)) = case.recovered() {
            report.recovered += 1;
            if let Some(other) = subject.recovered.insert((with.tx, case.index()), case.execution.intent.id) {
                let hash = subject.chain.display_hash(with.tx);
                report.differences.add(format!("{}, but its transaction {hash} is also that of {other}", about()));
            }
        }
        match judgement {
            Judgement::Agrees => report.verified += 1,
            Judgement::Unsettled => report.unsettled += 1,
            Judgement::Abandoned => report.abandoned += 1,
            Judgement::Resolved => report.resolved += 1,
            Judgement::Moved(height) => {
                report.verified += 1;
                report.notes.add(format!("{}, and a reorg has moved its transaction to block {height}", about()));
            }
            Judgement::Differs(why) if case.is_final => report.differences.add(format!("{}, but {why}", about())),
            Judgement::Differs(why) => report
                .differences
                .add(format!("{}, but {why}; it is not final, so a running server will take it up again", about())),
            Judgement::Unknown(why) => report.unchecked.add(format!("{}, and {why}", about())),
        }
    }
    Ok(())
}

async fn judge(subject: &mut Subject, cases: Vec<Case>) -> Vec<(Case, Judgement)> {
    let (relayed, own): (Vec<_>, Vec<_>) =
        cases.into_iter().partition(|case| case.slot.as_ref().is_some_and(|slot| slot.handoff.is_some()));
    // A recovered transaction can have the position of another execution's slot, so those are read apart.
    let (mut recovered, mut own): (Vec<_>, Vec<_>) = own.into_iter().partition(|case| case.recovered().is_some());
    own.sort_by_key(Case::position);
    recovered.sort_by_key(Case::position);
    subject.relayed |= !relayed.is_empty();
    let mut judged = Vec::new();
    for (cases, relayed) in [(own, false), (recovered, false), (relayed, true)] {
        let shown = reread(subject, &cases, relayed).await;
        for (_, Spend { tx, block, finding, .. }) in shown.iter().flat_map(|shown| &shown.spends) {
            if let Finding::Foreign { actions, summary, .. } = finding {
                let (height, actions, summary) = (Some(block.height), actions.clone(), summary.clone());
                subject.strangers.insert(*tx, OutsideTx { tx: *tx, height, actions, summary, envelope: None });
            }
        }
        for case in cases {
            let judgement = case.judge(shown.as_ref(), subject.chain.as_ref());
            judged.push((case, judgement));
        }
    }
    judged
}

async fn reread(subject: &mut Subject, cases: &[Case], relayed: bool) -> Option<Rechecked> {
    let heights: BTreeSet<u64> = cases.iter().filter_map(Case::proof).map(|(_, block)| block.height).collect();
    let recheck = Recheck {
        watched: cases.iter().filter_map(Case::watched).collect(),
        heights: heights.into_iter().collect(),
        guarded: cases.iter().filter(|case| case.is_guarded()).map(|case| case.execution.intent.clone()).collect(),
        superseded: cases.iter().filter_map(Case::superseded).collect(),
        claims: cases.iter().filter_map(Case::claim).collect(),
    };
    if subject.unreachable || (recheck.watched.is_empty() && recheck.heights.is_empty()) {
        return None;
    }
    let [own, of_relay] = &subject.audit_readers;
    let shown = super::patiently(|| if relayed { of_relay } else { own }.recheck(&recheck)).await;
    subject.unreachable = shown.is_none();
    shown
}

impl Case {
    fn of(record: &Record) -> Option<Self> {
        let ledger = record.ledger();
        let execution = ledger.execution(record.intent.id)?;
        Some(Self {
            execution: execution.clone(),
            slot: ledger.slot_of(execution).cloned(),
            state: ledger.state(execution),
            is_final: ledger.is_final(execution),
        })
    }

    fn is_guarded(&self) -> bool {
        matches!(self.execution.ending(), Some(End::Guarded { .. }))
    }

    /// The transaction that the outcome rests on.
    fn proof(&self) -> Option<(TxId, BlockRef)> {
        match self.execution.ending() {
            Some(End::Guarded { tx, block, .. }) => Some((*tx, *block)),
            _ => self.spender().map(|spend| (spend.tx, spend.block)),
        }
    }

    /// The lost transaction that it was given by its tag, once that has ended it.
    fn recovered(&self) -> Option<(&Match, &Spend)> {
        match (self.execution.matched.as_deref(), self.execution.ending()) {
            (Some((_, with)), Some(End::Recovered { spend, .. })) => Some((with, spend)),
            _ => None,
        }
    }

    /// Where the transaction that decides it is.
    fn position(&self) -> Option<Position> {
        self.recovered().map(|(with, _)| with.position).or(self.execution.position)
    }

    /// Its place in that transaction.
    fn index(&self) -> usize {
        self.recovered().map_or(self.execution.index, |(with, _)| with.place.map_or(0, |place| place.index))
    }

    fn spender(&self) -> Option<&Spend> {
        self.recovered().map(|(_, spend)| spend).or(self.slot.as_ref().and_then(Slot::spender))
    }

    fn watched(&self) -> Option<Watched> {
        match self.recovered() {
            Some((with, _)) => Some(with.watched(&self.execution.intent)),
            None => self.watched_slot(),
        }
    }

    fn watched_slot(&self) -> Option<Watched> {
        let slot = self.slot.as_ref()?;
        Some(Watched {
            position: slot.position,
            intents: vec![self.execution.intent.clone()],
            places: slot
                .is_token_batch()
                .then_some(Place { index: self.execution.index, rows: slot.intents.len() })
                .into_iter()
                .collect(),
            attempts: slot.candidates().collect(),
            inputs: slot.inputs.iter().map(|coin| coin.outpoint).collect(),
            bound_at: slot.bound.height,
            free_at: slot.spender().map_or(slot.bound.height, |spend| spend.block.height),
            looks_spent: true,
        })
    }

    /// Callers were told that the work was not done, and may have paid another way.
    fn has_failed(&self) -> bool {
        matches!(self.state, State::Reverted | State::Cancelled)
            || matches!(self.execution.ending(), Some(End::Resolved { executed: false, .. }))
    }

    /// Of failed work, the payments other than the one that the outcome rests on.
    fn superseded(&self) -> Option<Watched> {
        let mut watched = self.watched_slot().filter(|_| self.has_failed())?;
        let proof = self.proof().map(|(tx, _)| tx);
        watched.attempts.retain(|(tx, purpose)| *purpose == Purpose::Pay && Some(*tx) != proof);
        Some(watched)
    }

    /// A superseded payment that did the work, in a block that is not known to have left the chain.
    fn paid_after_all(&self, shown: &Rechecked) -> Option<TxId> {
        let slot = self.slot.as_ref().filter(|_| self.has_failed())?;
        let did_it = |spend: &Spend| {
            slot.work_done_by(spend, self.execution.index, &self.execution.intent.action) == WorkDone::Yes
                && canon(&shown.tips, spend.block) != Canon::Orphaned
        };
        let found = shown.superseded.iter().find(|(position, spend)| *position == slot.position && did_it(spend));
        found.map(|(_, spend)| spend.tx)
    }

    fn claim(&self) -> Option<Claim> {
        let Spend { tx, block, .. } = *self.spender()?;
        let slot = self.slot.as_ref().filter(|_| self.recovered().is_none());
        let mut attempts = slot.into_iter().flat_map(Slot::rivals);
        let payment = attempts.find(|attempt| attempt.signed.hash == tx && attempt.terms.purpose == Purpose::Pay);
        let is_lost_payment = match self.recovered() {
            Some((with, _)) => with.purpose == Purpose::Pay,
            None => slot.is_some_and(|slot| slot.recognised.contains(&(tx, Purpose::Pay))),
        };
        Some(Claim {
            position: self.position()?,
            pinned: slot.and_then(|slot| slot.inputs.first()).map(|coin| coin.outpoint),
            tx,
            block,
            intent: self.execution.intent.clone(),
            index: self.index(),
            payment: payment.map(|attempt| attempt.signed.bytes.clone()),
            is_lost_payment,
        })
    }

    fn judge(&self, shown: Option<&Rechecked>, chain: &dyn Chain) -> Judgement {
        if let Some(tx) = shown.and_then(|shown| self.paid_after_all(shown)) {
            return Judgement::Differs(format!("its attempt {} did the work after all", chain.display_hash(tx)));
        }
        let spends = shown.iter().flat_map(|shown| &shown.spends);
        let spend = spends.into_iter().find(|(position, _)| Some(*position) == self.position());
        let spend = spend.map(|(_, spend)| spend);
        match (self.state, self.proof(), shown) {
            (State::Abandoned, ..) => Judgement::Abandoned,
            (State::Resolved, ..) => self.judge_resolved(spend, chain),
            (State::DecidedUnsent | State::SubmissionPrepared | State::SentUnmined | State::Uncertain, ..) => {
                Judgement::Unsettled
            }
            (_, None, _) => Judgement::Differs("the journal names no transaction for it".into()),
            (_, _, None) => Judgement::Unknown("no provider answered".into()),
            (_, Some(proof), Some(shown)) => self.judge_settled(proof, spend, shown, chain),
        }
    }

    fn judge_settled(
        &self,
        proof: (TxId, BlockRef),
        spend: Option<&Spend>,
        shown: &Rechecked,
        chain: &dyn Chain,
    ) -> Judgement {
        let ((tx, block), height) = (proof, proof.1.height);
        let hash = chain.display_hash(tx);
        let found = match self.is_guarded() {
            true => {
                shown.guards.iter().find(|(id, ..)| *id == self.execution.intent.id).map(|(_, tx, block)| (*tx, *block))
            }
            false => spend.map(|spend| (spend.tx, spend.block)),
        };
        match (canon(&shown.tips, block), found) {
            (Canon::Disputed, _) => Judgement::Unknown(format!("the providers disagree about block {height}")),
            (_, Some((other, _))) if other != tx => Judgement::Differs(format!(
                "the chain shows transaction {} in place of {hash}",
                chain.display_hash(other)
            )),
            (_, Some((_, now_in))) if now_in == block => self.judge_receipt(spend, &hash),
            (_, Some((_, now_in))) => match self.judge_receipt(spend, &hash) {
                Judgement::Agrees if self.is_final => Judgement::Differs(format!(
                    "its final block {height} is gone, and {hash} is in block {}",
                    now_in.height
                )),
                Judgement::Agrees => Judgement::Moved(now_in.height),
                other => other,
            },
            (Canon::Orphaned, None) => {
                Judgement::Differs(format!("block {height}, which held {hash}, is no longer in the chain"))
            }
            (Canon::Unknown, None) => Judgement::Unknown(format!("no provider has block {height}, which held {hash}")),
            (Canon::Canonical { .. }, None) => {
                Judgement::Unknown(format!("block {height} is in the chain, but no provider shows {hash} in it"))
            }
        }
    }

    fn judge_receipt(&self, spend: Option<&Spend>, hash: &str) -> Judgement {
        let recorded = self.spender().and_then(Spend::receipt).map(|receipt| receipt.verdict_of(self.index()));
        let shown = match spend.map(|spend| &spend.finding) {
            // A cancel has only to spend the slot, and a guard's event is the effect itself.
            _ if self.state == State::Cancelled || self.is_guarded() => return Judgement::Agrees,
            Some(Finding::Receipt(receipt)) => receipt.verdict_of(self.index()),
            _ => return Judgement::Unknown(format!("{hash} is in the chain, but no provider has its receipt")),
        };
        let as_recorded = recorded.is_some_and(|recorded| discriminant(recorded) == discriminant(shown));
        match shown {
            _ if as_recorded && (*shown == Verdict::Success) == (self.state == State::Confirmed) => Judgement::Agrees,
            Verdict::Success => Judgement::Differs(format!("{hash} succeeded")),
            Verdict::Reverted(why) | Verdict::SafeInnerFailure(why) | Verdict::EffectNotObserved(why) => {
                Judgement::Differs(format!("of {hash} the chain says: {why}"))
            }
        }
    }

    /// The chain can only contradict an operator by showing that work which was called not done was done.
    fn judge_resolved(&self, spend: Option<&Spend>, chain: &dyn Chain) -> Judgement {
        let denied = matches!(self.execution.ending(), Some(End::Resolved { executed: false, .. }));
        let did_it = |spend: &&Spend| {
            let done = |slot: &Slot| slot.work_done_by(spend, self.execution.index, &self.execution.intent.action);
            // Of a transaction that is not ours, an audit reader may know only that it was mined.
            self.slot.as_ref().filter(|slot| slot.purpose_of(spend.tx).is_some()).map(done) == Some(WorkDone::Yes)
        };
        match spend.filter(|_| denied).filter(did_it) {
            Some(spend) => Judgement::Differs(format!("{} did the work after all", chain.display_hash(spend.tx))),
            None => Judgement::Resolved,
        }
    }
}

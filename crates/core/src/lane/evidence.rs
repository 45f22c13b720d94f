//! From what providers show to what is known: who spent this slot, and what is the outcome?
//!
//! These are pure functions of the ledger and one answer. They own nothing, and can be called in any order.

use super::context::{Context, Output};
use crate::Position;
use crate::entry::SlotFact;
use crate::ledger::Ledger;
use crate::port::{Finding, Loss, ProviderTip, Purpose, Spend, Verdict};
use crate::quorum::{Canon, canon};
use crate::slot::{Slot, WorkDone};
use crate::states::{Outcome, Reason};

/// The slots that these tips have something to say about.
pub(super) fn mined_at_heights_of(ledger: &Ledger, tips: &[ProviderTip]) -> Vec<Position> {
    let is_shown = |spend: &Spend| tips.iter().any(|tip| tip.hashes.contains_key(&spend.block.height));
    let shown = ledger.slots().filter(|slot| !slot.is_final && slot.spender().is_some_and(is_shown));
    shown.map(|slot| slot.position).collect()
}

/// Settles a mined slot once its block is deep enough, and marks it once that block is final.
pub(super) fn conclude(cx: &Context, position: Position, tips: &[ProviderTip], out: &mut Output) {
    let Some((slot, spend)) = cx.ledger.slot(position).and_then(|slot| Some((slot, slot.spender()?))) else { return };
    let Canon::Canonical { depth, is_final } = canon(tips, spend.block) else { return };
    if slot.outcome.is_none() || slot.doubt.is_some() {
        if depth < cx.rules.confirmations {
            return;
        }
        match &spend.finding {
            _ if slot.purpose_of(spend.tx) == Some(Purpose::Cancel) => {
                out.record_slot(position, SlotFact::Settled { outcome: Outcome::Cancelled });
            }
            Finding::Displaced => out.record_slot(position, SlotFact::Settled { outcome: Outcome::Cancelled }),
            Finding::Unreadable if cx.ledger.may_be_wanted(slot) => return,
            Finding::Unreadable => {}
            Finding::Receipt(receipt) => match (receipt.verdict.outcome(), &receipt.verdict) {
                (Some(outcome), _) => out.record_slot(position, SlotFact::Settled { outcome }),
                (None, verdict) => doubt(cx, slot, Reason::EffectNotObserved, missing_effect(cx, spend, verdict), out),
            },
            Finding::Foreign { .. } => {
                doubt(cx, slot, Reason::ForeignTransaction, read_foreign(cx, slot, spend, is_final), out);
            }
        }
    }
    if is_final {
        out.record_slot(position, SlotFact::Final);
    }
}

fn missing_effect(cx: &Context, spend: &Spend, verdict: &Verdict) -> Vec<String> {
    let tx = cx.model.format_hash(spend.tx.as_slice());
    let mut evidence = vec![format!("Transaction {tx} was mined with success in block {}.", spend.block.height)];
    if let Verdict::EffectNotObserved(what) = verdict {
        evidence.push(what.clone());
    }
    evidence
}

fn read_foreign(cx: &Context, slot: &Slot, spend: &Spend, is_final: bool) -> Vec<String> {
    let Finding::Foreign { to_self, summary, envelope, .. } = &spend.finding else { return Vec::new() };
    let is_marked = envelope.as_ref().is_some_and(|envelope| envelope.tag.is_some());
    let repeats = cx.ledger.members(slot).filter(|member| member.work_done(slot) == Some(WorkDone::Yes)).count();
    let payments = slot.intents.len();
    let reading = match repeats {
        0 if is_marked => "It has our mark and names other work, which the journal does not hold.".into(),
        0 if *to_self => "It goes back to the wallet: likely an outside cancel.".into(),
        0 => "It did not do this work: likely unrelated.".into(),
        _ if repeats == payments => "It does the same action: likely an outside speed-up.".into(),
        _ => format!("It makes {repeats} of this batch's {payments} payments: likely an outside speed-up."),
    };
    let (tx, height) = (cx.model.format_hash(spend.tx.as_slice()), spend.block.height);
    let spent = format!("Transaction {tx}, which is not ours, spent the slot in block {height}: {summary}");
    let sealed = is_final.then(|| "That block is final, so our transaction can no longer land.".to_owned());
    [spent, reading].into_iter().chain(sealed).collect()
}

/// What each provider shows in place of a disputed block.
pub(super) fn describe_dispute(cx: &Context, spend: &Spend, tips: &[ProviderTip]) -> Vec<String> {
    let height = spend.block.height;
    let shown = |tip: &ProviderTip| {
        let hash = cx.model.format_hash(tip.hashes.get(&height)?.as_slice());
        Some(format!("{} shows block {hash} there.", tip.provider))
    };
    let (tx, hash) = (cx.model.format_hash(spend.tx.as_slice()), cx.model.format_hash(spend.block.hash.as_slice()));
    let claim = format!("Transaction {tx} is said to be in block {hash} at height {height}.");
    [claim].into_iter().chain(tips.iter().filter_map(shown)).collect()
}

pub(super) fn weigh_loss(cx: &Context, Loss { position, input, spent_by }: Loss, out: &mut Output) {
    let Some(slot) = cx.ledger.slot(position) else { return };
    let is_known = slot.lost_inputs.contains(&input);
    // Nothing can be sent without the pinned outpoint, so while that is gone a resume or a cancel cannot go ahead.
    let is_stranded = slot.doubt.is_none() && slot.inputs.first().is_some_and(|pinned| pinned.outpoint == input);
    if slot.spend.is_some() || (is_known && !is_stranded) || spent_by.is_some_and(|tx| slot.purpose_of(tx).is_some()) {
        return;
    }
    if !is_known {
        out.record_slot(position, SlotFact::InputLost { input });
    }
    let coin = format!("{:x}:{}", input.tx, input.index);
    let (reason, evidence) = match spent_by {
        Some(tx) => {
            let spent = format!("Transaction {tx:x}, which is not ours, spent input {coin}.");
            (Reason::ForeignTransaction, format!("{spent} Check that it did not make these payments itself."))
        }
        None => {
            let gone = format!("Input {coin} is gone: a reorg removed it, or it was spent in a pruned block.");
            (Reason::InputLost, gone)
        }
    };
    doubt(cx, slot, reason, vec![evidence], out);
}

/// Stops automation on a slot whose intents still depend on it, unless that is already recorded.
fn doubt(cx: &Context, slot: &Slot, reason: Reason, evidence: Vec<String>, out: &mut Output) {
    let is_news = slot.doubt.as_ref().is_none_or(|doubt| (doubt.reason, &doubt.evidence) != (reason, &evidence));
    if is_news && cx.ledger.is_wanted(slot) {
        out.record_slot(slot.position, SlotFact::Uncertain { reason, evidence });
    }
}

/// As [`doubt`], for evidence whose wording changes with the provider that is asked.
pub(super) fn doubt_once(cx: &Context, slot: &Slot, reason: Reason, evidence: Vec<String>, out: &mut Output) {
    if slot.doubt.as_ref().is_none_or(|doubt| doubt.reason != reason) {
        doubt(cx, slot, reason, evidence, out);
    }
}

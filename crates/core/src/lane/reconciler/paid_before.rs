//! Holds back unsent work that a lost journal may have paid.

use crate::entry::{ExecutionFact, LaneFact};
use crate::intent::ExecutionId;
use crate::lane::context::{Context, Output};
use crate::ledger::Execution;
use crate::port::TxId;
use crate::states::{PauseCause, Reason};

/// Makes an unsent intent uncertain if a lost journal may have paid it, and says whether it did.
pub(in crate::lane) fn doubt_if_paid_before(cx: &Context, id: ExecutionId, out: &mut Output) -> bool {
    let Some(execution) = cx.ledger.execution(id) else { return false };
    let (reason, evidence) = match (&cx.ledger.lane.pause, likely_payment(cx, execution)) {
        (Some((PauseCause::JournalBehindChain, detail)), _) => {
            (Reason::JournalBehindChain, format!("It looks unsent, but may have been paid: {detail}."))
        }
        (_, Some((tx, sentence))) => {
            out.record_lane(LaneFact::Matched { tx, execution: id, action: execution.intent.action.digest() });
            (Reason::PossiblyPaidBefore, sentence)
        }
        _ => return false,
    };
    out.record_execution(id, ExecutionFact::Uncertain { reason, evidence: vec![evidence] });
    true
}

/// While the wallet is paused behind the chain, any unsent intent may have been paid.
pub(in crate::lane) fn doubt_unsent_work(cx: &Context, out: &mut Output) {
    if cx.ledger.lane.is_paused_behind_chain() {
        for execution in cx.ledger.executions().filter(|execution| execution.is_unsent()) {
            doubt_if_paid_before(cx, execution.intent.id, out);
        }
    }
}

/// Adds what a history scan has found to the evidence of the work that was doubted before it.
pub(super) fn point_at_likely_payments(cx: &Context, out: &mut Output) {
    for execution in cx.ledger.executions().filter(|execution| execution.end.is_none()) {
        if let Some(doubt) = execution.doubt.as_ref().filter(|doubt| doubt.reason == Reason::JournalBehindChain)
            && let Some((_, sentence)) = likely_payment(cx, execution)
            && !doubt.evidence.contains(&sentence)
        {
            let evidence = doubt.evidence.iter().cloned().chain([sentence]).collect();
            out.record_execution(execution.intent.id, ExecutionFact::Uncertain { reason: doubt.reason, evidence });
        }
    }
}

/// An outside transaction that did the same action, and a sentence that says so.
fn likely_payment(cx: &Context, execution: &Execution) -> Option<(TxId, String)> {
    let lane = &cx.ledger.lane;
    if lane.unmatched.is_empty() {
        return None;
    }
    let outside = lane.unexplained.get(lane.unmatched.get(&execution.intent.action.digest())?.first()?)?;
    let tx = cx.model.format_hash(outside.tx.as_slice());
    let sentence =
        format!("Transaction {tx}, which the journal does not hold, did the same action: {}", outside.summary);
    Some((outside.tx, sentence))
}

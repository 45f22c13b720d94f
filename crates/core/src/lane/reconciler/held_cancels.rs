//! Work that someone cancelled while the chain showed a sign of an unread transaction is uncertain meanwhile. If that
//! sign comes to nothing, as a false nonce does, the work is abandoned with no operator. These functions own nothing.

use super::read_blocks::may_yet_be_paid;
use crate::entry::ExecutionFact;
use crate::intent::ExecutionId;
use crate::lane::context::{Context, Output};
use crate::ledger::Execution;
use crate::outside::Work;
use crate::states::Reason;

/// It stays the first line of the evidence, by which such work is known after a restart.
const EVIDENCE: &str = "It was cancelled before the chain had settled what else the wallet has sent.";

pub(super) fn hold(id: ExecutionId, out: &mut Output) {
    let evidence = vec![EVIDENCE.into()];
    out.record_execution(id, ExecutionFact::Uncertain { reason: Reason::PossiblyPaidBefore, evidence });
}

pub(super) fn is_held(execution: &Execution) -> bool {
    let was_cancelled =
        execution.doubt.as_ref().and_then(|doubt| doubt.evidence.first()).is_some_and(|line| line == EVIDENCE);
    was_cancelled && execution.end.is_none() && execution.matched.is_none()
}

/// Whether another reading of the account could end one.
pub(super) fn are_waiting(cx: &Context) -> bool {
    let lane = &cx.ledger.lane;
    !lane.is_paused_behind_chain() && lane.survey_gap.is_none() && cx.ledger.executions().any(is_held)
}

/// For a lane that has no sign of an unread transaction any more.
pub(super) fn carry_out(cx: &Context, out: &mut Output) {
    let lane = &cx.ledger.lane;
    if !are_waiting(cx) {
        return;
    }
    for execution in cx.ledger.executions().filter(|execution| is_held(execution)) {
        let precedent = lane.unexplained.precedent(cx.rules.tagging.as_ref(), Work::of(&execution.intent));
        if precedent.is_none() && !may_yet_be_paid(cx, execution) {
            let detail = "it was cancelled, and the chain has since shown that it had not been paid".into();
            let fact = ExecutionFact::Abandoned { reason: Reason::Requested, detail, by: None };
            out.record_execution(execution.intent.id, fact);
        }
    }
}

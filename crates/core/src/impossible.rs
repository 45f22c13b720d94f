//! What must never happen. Each case stops its lane, because what the lane believes can no longer be trusted.

use crate::Position;
use crate::intent::ExecutionId;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Impossible {
    #[error("an entry is about slot {0}, which is not bound")]
    UnknownSlot(Position),
    #[error("an entry is about execution {0}, which is not known")]
    UnknownExecution(ExecutionId),
    #[error("an entry is about attempt {attempt} of slot {position}, which was never signed")]
    UnknownAttempt { position: Position, attempt: usize },
    #[error("slot {0} is bound a second time")]
    SlotBoundTwice(Position),
    #[error("execution {0} is bound to a second slot")]
    IntentBoundTwice(ExecutionId),
    #[error("execution {0} is bound to a slot, and has not been approved")]
    Unapproved(ExecutionId),
    #[error("slot {0} is for a relay, but does not hold exactly one execution")]
    RelayBatch(Position),
    #[error("slot {0} reserves more than its key's fee budget has left")]
    OverBudget(Position),
    #[error("{answered} answer(s) came for {asked} {what}")]
    ReplyLength { what: &'static str, asked: usize, answered: usize },
    #[error("an answer came that this lane did not ask for: {0}")]
    UnaskedReply(&'static str),
}

/// Pairs each request with its answer. If their numbers differ, any pairing could be the wrong one.
pub(crate) fn pair_up<Request, Answer>(
    what: &'static str,
    requests: Vec<Request>,
    answers: Vec<Answer>,
) -> Result<impl Iterator<Item = (Request, Answer)>, Impossible> {
    require_answers(what, requests.len(), answers.len())?;
    Ok(requests.into_iter().zip(answers))
}

pub(crate) fn require_answers(what: &'static str, asked: usize, answered: usize) -> Result<(), Impossible> {
    if asked == answered { Ok(()) } else { Err(Impossible::ReplyLength { what, asked, answered }) }
}

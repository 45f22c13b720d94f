//! What the providers' answers to one offer amount to.

use crate::entry::SlotFact;
use crate::impossible::Impossible;
use crate::lane::context::Output;
use crate::port::{Answer, Answers, Rejection};
use crate::slot::Slot;

pub(super) struct Offered {
    pub is_taken: bool,
    /// Every provider refused it for a permanent reason.
    pub is_refused_for_good: bool,
    /// The last refusal's.
    pub message: String,
    rejections: Vec<Rejection>,
}

impl Offered {
    /// Whether nobody took it, and somebody gave this reason.
    pub fn refused_as(&self, rejection: Rejection) -> bool {
        !self.is_taken && self.rejections.contains(&rejection)
    }
}

/// Journals what is new in the answers at `index`, which are to this attempt.
pub(super) fn weigh(
    slot: &Slot,
    attempt: usize,
    providers: &[Answers],
    index: usize,
    out: &mut Output,
) -> Result<Offered, Impossible> {
    let position = slot.position;
    let known = slot.attempts.get(attempt).ok_or(Impossible::UnknownAttempt { position, attempt })?;
    let mut taker = None;
    let mut last_message = None;
    let mut rejections = Vec::new();
    for Answers { provider, answers } in providers {
        match answers.get(index) {
            Some(Answer::Accepted) => taker = taker.or(Some(provider)),
            Some(Answer::Refused(rejection, message)) => {
                rejections.push(*rejection);
                last_message = Some(message);
                if !known.refusals.iter().any(|(who, why, _)| who == provider && why == rejection) {
                    let (provider, rejection, message) = (provider.clone(), *rejection, message.clone());
                    out.record_slot(position, SlotFact::Refused { attempt, provider, rejection, message });
                }
            }
            Some(Answer::Unknown) | None => {}
        }
    }
    if let Some(provider) = taker.filter(|_| !known.acknowledged) {
        out.record_slot(position, SlotFact::Acknowledged { attempt, provider: provider.clone() });
    }
    let permanent = rejections.iter().filter(|rejection| rejection.is_for_good()).count();
    Ok(Offered {
        is_taken: taker.is_some(),
        is_refused_for_good: permanent > 0 && permanent == providers.len(),
        message: match last_message {
            Some(message) => message.clone(),
            None if taker.is_some() => String::new(),
            None => "no node has answered".into(),
        },
        rejections,
    })
}

//! What a status reply means. Pure, and the only place where status words are read.

use crate::Error;
use crate::wire::{Execution, Receipt};

/// How much it takes to call an execution a success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// `completed`, with no receipt that says otherwise.
    Status,
    /// `completed`, with at least one receipt, and every receipt a verified success.
    VerifiedReceipts,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Ask again later.
    Pending,
    Success,
    /// Not a success, for the reason given. Only [`is_settled`] says whether it can still change.
    Failure(String),
    /// The transaction may have landed or may still land. Stop waiting, and never send the work under another key.
    Unconfirmed,
    /// Ask again after a pause.
    RateLimited,
    /// The reply says nothing about the execution.
    Malformed(String),
    /// A status word that this client does not know, which is never taken for a success.
    Unrecognized(String),
}

/// Judges an execution by its status and receipts.
pub fn classify(execution: &Execution, proof: Proof) -> Outcome {
    let receipts = &execution.receipts;
    let failed_receipt = receipts.iter().find(|receipt| is_conclusive_failure(receipt));
    match (execution.status.as_str(), failed_receipt) {
        ("failed", _) => {
            let reasons = [&execution.error, &execution.reason_detail, &execution.reason];
            let reason = reasons.into_iter().flatten().find(|reason| !reason.is_empty());
            Outcome::Failure(reason.cloned().unwrap_or_else(|| "the server gave no reason".into()))
        }
        (_, Some(receipt)) => Outcome::Failure(describe(receipt)),
        ("pending" | "running", _) => Outcome::Pending,
        ("unconfirmed", _) => Outcome::Unconfirmed,
        ("completed", _) => classify_completed(receipts, proof),
        (word, _) => Outcome::Unrecognized(word.to_owned()),
    }
}

fn classify_completed(receipts: &[Receipt], proof: Proof) -> Outcome {
    if let Some(receipt) = receipts.iter().find(|receipt| !is_success(receipt)) {
        return Outcome::Failure(format!("the status is completed, but {}", describe(receipt)));
    }
    match (proof, receipts.iter().find(|receipt| !receipt.verified)) {
        (Proof::Status, _) => Outcome::Success,
        (_, Some(receipt)) => Outcome::Failure(format!("the receipt of {} is not verified", receipt.hash)),
        _ if receipts.is_empty() => Outcome::Failure("it completed with no receipt to verify".into()),
        _ => Outcome::Success,
    }
}

/// Whether the execution has ended and none of its receipts is left unread. Until then its transaction may land.
pub fn is_settled(execution: &Execution) -> bool {
    matches!(execution.status.as_str(), "completed" | "failed")
        && execution.receipts.iter().all(|receipt| is_success(receipt) || is_conclusive_failure(receipt))
}

/// Judges one raw reply of the status route. A 404 is pending, as a read can overtake the write that it follows: how
/// long to put up with that is the caller's choice.
pub fn classify_reply(http_status: u16, body: &[u8], proof: Proof) -> Outcome {
    match decode_execution(http_status, body) {
        Ok(execution) => classify(&execution, proof),
        Err(Error::Http { status: 404, .. }) => Outcome::Pending,
        Err(Error::Http { status: 429, .. }) => Outcome::RateLimited,
        Err(error) => Outcome::Malformed(error.to_string()),
    }
}

pub(crate) fn decode<T: serde::de::DeserializeOwned>(http_status: u16, body: &[u8]) -> Result<T, Error> {
    if !(200..300).contains(&http_status) {
        return Err(Error::from_reply(http_status, body));
    }
    serde_json::from_slice(body).map_err(|error| Error::Malformed(error.to_string()))
}

pub(crate) fn decode_execution(http_status: u16, body: &[u8]) -> Result<Execution, Error> {
    let execution: Execution = decode(http_status, body)?;
    if execution.execution_id.is_empty() || execution.status.is_empty() {
        return Err(Error::Malformed("it lacks executionId or status".into()));
    }
    Ok(execution)
}

fn is_success(receipt: &Receipt) -> bool {
    receipt.receipt_status == "success"
}

fn is_conclusive_failure(receipt: &Receipt) -> bool {
    matches!(receipt.receipt_status.as_str(), "reverted" | "safe_inner_failure")
}

fn describe(receipt: &Receipt) -> String {
    format!("the receipt of {} says {:?}", receipt.hash, receipt.receipt_status)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn execution(status: &str, receipts: &[(&str, bool)]) -> Execution {
        let receipt =
            |&(word, verified): &(&str, bool)| Receipt { receipt_status: word.into(), verified, ..Receipt::default() };
        Execution { status: status.into(), receipts: receipts.iter().map(receipt).collect(), ..Execution::default() }
    }

    #[test]
    fn only_completed_with_nothing_against_it_is_a_success() {
        for status in ["pending", "running", "unconfirmed", "completed", "failed", "success", "queued", ""] {
            for word in ["success", "reverted", "safe_inner_failure", "not_found", "timeout", "new", ""] {
                for verified in [true, false] {
                    let execution = execution(status, &[("success", true), (word, verified)]);
                    let clean = status == "completed" && word == "success";
                    let passes = |proof| classify(&execution, proof) == Outcome::Success;
                    assert_eq!(passes(Proof::Status), clean, "{execution:?}");
                    assert_eq!(passes(Proof::VerifiedReceipts), clean && verified, "{execution:?}");
                }
            }
        }
    }

    #[test]
    fn an_unread_receipt_leaves_an_execution_unsettled() {
        assert!(is_settled(&execution("failed", &[])));
        assert!(is_settled(&execution("failed", &[("reverted", false)])));
        assert!(!is_settled(&execution("failed", &[("timeout", false)])));
        assert!(!is_settled(&execution("completed", &[("not_found", false)])));
        assert!(!is_settled(&execution("running", &[("reverted", false)])));
    }

    #[test]
    fn a_reply_without_an_execution_is_never_an_outcome() {
        let completed = br#"{"executionId":"a","status":"completed"}"#;
        assert_eq!(classify_reply(200, completed, Proof::Status), Outcome::Success);
        assert_eq!(classify_reply(404, completed, Proof::Status), Outcome::Pending);
        assert_eq!(classify_reply(429, completed, Proof::Status), Outcome::RateLimited);
        for (status, body) in [(500, &completed[..]), (200, b""), (200, b"{}"), (200, b"[]"), (200, b"<html>")] {
            assert!(matches!(classify_reply(status, body, Proof::Status), Outcome::Malformed(_)));
        }
    }
}

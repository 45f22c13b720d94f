//! What can go wrong, and what each fault allows the caller to conclude.

use crate::wire::Refusal;

/// The statuses with which KeeperHub's contract refuses a write before anything is signed.
const NOT_SENT_STATUSES: [u16; 5] = [400, 401, 403, 422, 429];

/// No message holds the API key or the server's URL path. Other text from the server is passed on as it came.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request could not be made from what the caller gave.
    #[error("{0}")]
    Invalid(String),
    /// No connection was made.
    #[error("cannot reach {0}")]
    Unreachable(String),
    /// The request may have arrived, but no whole reply came back.
    #[error("no answer from {0}")]
    NoAnswer(String),
    /// `refusal` is absent when the body is not the API's, as with a proxy's error page.
    #[error("{}", describe(*status, refusal.as_deref()))]
    Http { status: u16, refusal: Option<Box<Refusal>> },
    #[error("the server's reply is malformed: {0}")]
    Malformed(String),
    /// The deadline came while waiting for an execution.
    #[error("timeout: {0}")]
    Timeout(String),
}

/// A write that did not get a usable reply.
///
/// It speaks for one call of [`send`](crate::Client::send) and its retries. An earlier call with the same key may
/// have been accepted whatever this one says.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// The server refused it in a way that the contract defines as not sent.
    #[error(transparent)]
    Refused(Error),
    /// No request left this machine.
    #[error(transparent)]
    NeverLeft(Error),
    /// The work may have been accepted. Only the same key is safe to use again.
    #[error(transparent)]
    OutcomeUnknown(Error),
}

impl Error {
    pub(crate) fn from_reply(status: u16, body: &[u8]) -> Self {
        let refusal = serde_json::from_slice::<Refusal>(body).ok();
        let refusal = refusal.filter(|refusal| !refusal.error.is_empty() || !refusal.code.is_empty());
        Self::Http { status, refusal: refusal.map(Box::new) }
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Http { refusal, .. } => refusal.as_deref(),
            _ => None,
        }
    }

    pub fn has_code(&self, code: &str) -> bool {
        self.refusal().is_some_and(|refusal| refusal.code == code)
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Http { status: 404, .. })
    }

    /// Whether the same request may succeed later with nobody's help. A paused wallet needs an operator.
    pub fn is_temporary(&self) -> bool {
        match self {
            Self::Unreachable(_) | Self::NoAnswer(_) | Self::Http { status: 408 | 429, .. } => true,
            Self::Http { status: 409, .. } => self.has_code("idempotency_in_progress"),
            Self::Http { status: 500 | 502..=599, .. } => {
                !self.has_code("wallet_paused") && !self.has_code(crate::wire::Batch::BEING_CHECKED)
            }
            _ => false,
        }
    }

    /// Whether the one request that ended this way can have started work.
    pub(crate) fn may_have_been_accepted(&self) -> bool {
        match self {
            Self::Invalid(_) | Self::Unreachable(_) => false,
            Self::Http { status, refusal: Some(_) } => {
                !NOT_SENT_STATUSES.contains(status) && !self.has_code("wallet_paused")
            }
            _ => true,
        }
    }
}

impl WriteError {
    pub(crate) fn new(error: Error, earlier_try_may_have_been_accepted: bool) -> Self {
        match error {
            _ if earlier_try_may_have_been_accepted || error.may_have_been_accepted() => Self::OutcomeUnknown(error),
            Error::Http { .. } => Self::Refused(error),
            _ => Self::NeverLeft(error),
        }
    }

    /// How the last try ended.
    pub fn cause(&self) -> &Error {
        let (Self::Refused(error) | Self::NeverLeft(error) | Self::OutcomeUnknown(error)) = self;
        error
    }
}

fn describe(status: u16, refusal: Option<&Refusal>) -> String {
    let Some(refusal) = refusal else { return format!("the server answered HTTP {status}") };
    let details = refusal.details.as_ref().map(|details| format!(": {details}")).unwrap_or_default();
    let facts = [
        Some(format!("HTTP {status}")),
        Some(refusal.code.clone()).filter(|code| !code.is_empty()),
        refusal.field.as_ref().map(|field| format!("field {field}")),
        refusal.original_execution_id.as_ref().map(|id| format!("the key belongs to execution {id}")),
    ];
    format!("{}{details} ({})", refusal.error, facts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_refused(status: u16, body: &str) -> bool {
        matches!(WriteError::new(Error::from_reply(status, body.as_bytes()), false), WriteError::Refused(_))
    }

    #[test]
    fn only_the_contracts_refusals_count_as_not_sent() {
        let refused: Vec<u16> = (300..600).filter(|&status| is_refused(status, r#"{"error":"no"}"#)).collect();
        assert_eq!(refused, [400, 401, 403, 422, 429]);
        assert!(!is_refused(400, "<html>Bad Request</html>"));
        assert!(!is_refused(400, "{}"));
    }

    #[test]
    fn a_refusal_after_a_lost_reply_proves_nothing() {
        let refusal = Error::from_reply(401, br#"{"error":"Unauthorized"}"#);
        assert!(matches!(WriteError::new(refusal, true), WriteError::OutcomeUnknown(_)));
    }
}

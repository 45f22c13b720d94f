//! Why a request was not carried out, in the form that every interface shows.

use sendonce_chain::Problem;
use sendonce_client::wire;
use sendonce_core::policy::Denied;
use sendonce_journal::JournalError;

/// What kind of thing went wrong. The HTTP layer gives each kind its status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    /// The request is malformed, or would fail on the chain.
    Invalid,
    Unauthenticated,
    /// The key's scope or policy does not allow it.
    Forbidden,
    NotFound,
    /// It contradicts what the journal holds.
    Conflict,
    /// A rate limit or a full queue stands in the way for now.
    TooMany,
    /// The chain, the journal or the wallet cannot serve it now.
    Unavailable,
    MethodNotAllowed,
    BodyTooSlow,
    BodyTooLarge,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", body.error)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub body: Box<wire::Refusal>,
    /// What a dry run shows in place of `body`.
    pub simulation: Option<Box<wire::Simulation>>,
    pub retry_after_seconds: Option<u64>,
}

impl Refusal {
    pub fn new(kind: RefusalKind, code: &str, error: impl Into<String>) -> Self {
        let body = Box::new(wire::Refusal { error: error.into(), code: code.into(), ..Default::default() });
        let retry_after_seconds = matches!(kind, RefusalKind::Unavailable | RefusalKind::TooMany).then_some(1);
        Self { kind, body, simulation: None, retry_after_seconds }
    }

    pub fn invalid(field: &str, message: impl std::fmt::Display) -> Self {
        Self::new(RefusalKind::Invalid, "invalid_field", format!("{field}: {message}")).at(field)
    }

    pub fn unauthenticated() -> Self {
        let mut refusal = Self::new(RefusalKind::Unauthenticated, "unauthorized", "Unauthorized");
        refusal.body.details =
            Some("Send a key that has not expired or been revoked, as `Authorization: Bearer KEY`.".into());
        refusal
    }

    pub fn forbidden(rule: &str, error: impl Into<String>) -> Self {
        Self::new(RefusalKind::Forbidden, rule, error)
    }

    pub fn not_found(what: &str) -> Self {
        Self::new(RefusalKind::NotFound, "not_found", format!("{what} not found"))
    }

    pub fn not_allowed(decision: impl std::fmt::Display, why: &str) -> Self {
        Self::new(RefusalKind::Conflict, "decision_not_allowed", format!("Cannot {decision}: {why}"))
    }

    pub fn unavailable(code: &str, error: impl Into<String>) -> Self {
        Self::new(RefusalKind::Unavailable, code, error)
    }

    pub fn at(mut self, field: &str) -> Self {
        self.body.field = Some(field.into());
        self
    }
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        match problem {
            Problem::Invalid { field, message } => Self::invalid(&field, message),
            Problem::Unavailable(why) => {
                let mut refusal = Self::unavailable("chain_unavailable", format!("The chain cannot be reached: {why}"));
                refusal.simulation = Some(Box::new(wire::Simulation {
                    failure_kind: Some("unavailable".into()),
                    would_revert: Some(false),
                    ..Default::default()
                }));
                refusal
            }
            Problem::Fails(simulation) => {
                let code = simulation.code.as_deref().unwrap_or("simulation_reverted");
                let mut refusal = Self::new(RefusalKind::Invalid, code, simulation.error.clone().unwrap_or_default());
                refusal.body.field = simulation.field.clone();
                refusal.body.details = simulation.remediation.clone();
                refusal.simulation = Some(simulation);
                refusal
            }
        }
    }
}

impl From<Denied> for Refusal {
    fn from(denied: Denied) -> Self {
        Self::forbidden(denied.rule, format!("Refused by rule {}: {}", denied.rule, denied.message))
    }
}

impl From<JournalError> for Refusal {
    fn from(error: JournalError) -> Self {
        if matches!(error, JournalError::BadCursor) {
            return Self::invalid("cursor", "must be the nextCursor of an earlier page");
        }
        tracing::error!(%error, "the journal failed");
        Self::unavailable("journal_unavailable", "The journal cannot be reached. Repeat the request under the same key")
    }
}

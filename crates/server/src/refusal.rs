//! Why a request was not carried out, in the form that every interface shows.

use axum::http::StatusCode;
use sendonce_chain::Problem;
use sendonce_client::wire;
use sendonce_core::policy::Denied;
use sendonce_journal::JournalError;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", body.error)]
pub struct Refusal {
    pub status: StatusCode,
    pub body: Box<wire::Refusal>,
    /// What a dry run shows in place of `body`.
    pub simulation: Option<Box<wire::Simulation>>,
    pub retry_after_seconds: Option<u64>,
}

impl Refusal {
    pub fn new(status: StatusCode, code: &str, error: impl Into<String>) -> Self {
        let body = Box::new(wire::Refusal { error: error.into(), code: code.into(), ..Default::default() });
        let retry_after_seconds =
            matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS).then_some(1);
        Self { status, body, simulation: None, retry_after_seconds }
    }

    pub fn invalid(field: &str, message: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_field", format!("{field}: {message}")).at(field)
    }

    pub fn forbidden(rule: &str, error: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, rule, error)
    }

    pub fn not_found(what: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", format!("{what} not found"))
    }

    pub fn not_allowed(decision: impl std::fmt::Display, why: &str) -> Self {
        Self::new(StatusCode::CONFLICT, "decision_not_allowed", format!("Cannot {decision}: {why}"))
    }

    pub fn unavailable(code: &str, error: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, error)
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
                let mut refusal =
                    Self::new(StatusCode::BAD_REQUEST, code, simulation.error.clone().unwrap_or_default());
                (refusal.body.field, refusal.body.details) = (simulation.field.clone(), simulation.remediation.clone());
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

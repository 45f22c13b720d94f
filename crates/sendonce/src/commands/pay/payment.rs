//! A row on its way to being paid.

use sendonce::payout::{PlannedRow, Row};
use sendonce_client::wire::Execution;
use sendonce_client::{Outcome, Proof, classify, is_settled};

pub struct Payment {
    pub row: Row,
    pub key: String,
    pub progress: Progress,
}

pub enum Progress {
    NotSent,
    Refused(String),
    /// The request may have been accepted.
    NoAnswer(String),
    /// The key's execution, or its last retry.
    Accepted(Box<Execution>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Paid,
    New,
    Pending,
    Uncertain,
    Unknown,
    Failed,
    Refused,
}

impl Standing {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Paid => "paid",
            Self::New => "unsent",
            Self::Pending => "pending",
            Self::Uncertain => "uncertain",
            Self::Unknown => "unknown",
            Self::Failed => "failed",
            Self::Refused => "refused",
        }
    }
}

impl serde::Serialize for Standing {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl From<PlannedRow> for Payment {
    fn from(PlannedRow { row, key, execution }: PlannedRow) -> Self {
        Self { row, key, progress: execution.map(Box::new).map_or(Progress::NotSent, Progress::Accepted) }
    }
}

impl Payment {
    pub fn execution(&self) -> Option<&Execution> {
        match &self.progress {
            Progress::Accepted(execution) => Some(execution),
            _ => None,
        }
    }

    pub fn standing(&self) -> Standing {
        let execution = match &self.progress {
            Progress::NotSent => return Standing::New,
            Progress::Refused(_) => return Standing::Refused,
            Progress::NoAnswer(_) => return Standing::Unknown,
            Progress::Accepted(execution) => execution,
        };
        match classify(execution, Proof::Status) {
            Outcome::Success => Standing::Paid,
            Outcome::Unconfirmed if execution.state.as_deref() == Some("uncertain") => Standing::Uncertain,
            // One that is only overdue is still being driven, and is worth waiting for.
            Outcome::Pending | Outcome::Unconfirmed => Standing::Pending,
            Outcome::Failure(_) if is_settled(execution) && execution.retried_as.is_none() => Standing::Failed,
            _ => Standing::Unknown,
        }
    }

    /// Why the row is not paid, and what to do about it.
    pub fn detail(&self) -> Option<String> {
        let execution = match &self.progress {
            Progress::NotSent => return None,
            Progress::Refused(why) | Progress::NoAnswer(why) => return Some(why.clone()),
            Progress::Accepted(execution) => execution,
        };
        let id = &execution.execution_id;
        match (self.standing(), classify(execution, Proof::Status)) {
            (Standing::Paid, _) => None,
            (Standing::Pending, _) => execution.waiting_for.clone(),
            (Standing::Uncertain, _) => {
                let parts = [&execution.reason, &execution.reason_detail, &execution.next_step];
                Some(parts.into_iter().flatten().map(|part| part.trim_end_matches('.')).collect::<Vec<_>>().join(". "))
            }
            (Standing::Failed, Outcome::Failure(why)) if execution.closed => Some(format!("{why}; closed for good")),
            (Standing::Failed, Outcome::Failure(why)) => Some(format!("{why}; to pay it: sendonce retry {id}")),
            _ => Some(format!("see: sendonce ex status {id}")),
        }
    }
}

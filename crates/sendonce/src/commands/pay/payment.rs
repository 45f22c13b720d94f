//! A row on its way to being paid.

use sendonce::payout::{Amount, PlannedRow, Row};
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
pub enum RowStatus {
    Paid,
    New,
    Pending,
    Uncertain,
    Unknown,
    Failed,
    Refused,
}

impl RowStatus {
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

impl serde::Serialize for RowStatus {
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

    pub fn status(&self) -> RowStatus {
        let execution = match &self.progress {
            Progress::NotSent => return RowStatus::New,
            Progress::Refused(_) => return RowStatus::Refused,
            Progress::NoAnswer(_) => return RowStatus::Unknown,
            Progress::Accepted(execution) => execution,
        };
        match classify(execution, Proof::Status) {
            Outcome::Success => RowStatus::Paid,
            Outcome::Unconfirmed if execution.state.as_deref() == Some("uncertain") => RowStatus::Uncertain,
            // One that is only overdue is still being driven, and is worth waiting for.
            Outcome::Pending | Outcome::Unconfirmed => RowStatus::Pending,
            Outcome::Failure(_) if is_settled(execution) && execution.retried_as.is_none() => RowStatus::Failed,
            _ => RowStatus::Unknown,
        }
    }

    /// How much less the token logged than the row asks for.
    pub fn shortfall(&self) -> Option<Amount> {
        Amount::parse(self.execution()?.shortfall.as_deref()?).ok()
    }

    /// Why the row is not paid in full, and what to do about it.
    pub fn detail(&self) -> Option<String> {
        let execution = match &self.progress {
            Progress::NotSent => return None,
            Progress::Refused(why) | Progress::NoAnswer(why) => return Some(why.clone()),
            Progress::Accepted(execution) => execution,
        };
        let id = &execution.execution_id;
        match (self.status(), classify(execution, Proof::Status)) {
            (RowStatus::Paid, _) => {
                self.shortfall().map(|missing| format!("short by {missing}: the token logged less than the amount"))
            }
            (RowStatus::Pending, _) => execution.waiting_for.as_ref().map(|wait| format!("waits for {wait}")),
            (RowStatus::Uncertain, _) => {
                let parts = [&execution.reason, &execution.reason_detail, &execution.next_step];
                Some(parts.into_iter().flatten().map(|part| part.trim_end_matches('.')).collect::<Vec<_>>().join(". "))
            }
            (RowStatus::Failed, Outcome::Failure(why)) if execution.closed => Some(format!("{why}; closed for good")),
            (RowStatus::Failed, Outcome::Failure(why)) => Some(format!("{why}; to pay it: sendonce retry {id}")),
            _ => Some(format!("see: sendonce ex status {id}")),
        }
    }
}

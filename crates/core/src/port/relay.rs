//! Work that is handed to a relay.

use std::sync::Arc;

use crate::Position;
use crate::intent::Intent;
use crate::tx_id::TxId;

/// A call to a relay whose key is in the journal. Only [`Step::commit`](crate::Step::commit) hands one out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RelayCall {
    pub position: Position,
    pub intent: Arc<Intent>,
    pub key: String,
    /// With an id, only the status is asked for. Without one, the work is handed over.
    pub request_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RelayAnswer {
    /// `ended` once the relay reports `completed` or `failed`.
    Status {
        request_id: String,
        hash: Option<TxId>,
        ended: bool,
    },
    /// A refusal that the relay's contract defines as not sent.
    NotSent(String),
    Unknown,
}

//! The one service layer. HTTP, MCP and the console only translate to and from it.

mod access;
mod admit;
mod approvals;
mod attention;
mod balances;
mod batches;
mod commands;
mod deadlines;
mod decide;
mod deliveries;
mod explain;
mod key_info;
mod key_log;
mod key_settings;
mod keyring;
mod keys;
mod listing;
mod look_up;
mod other_wallets;
mod overview;
mod precedents;
mod present;
mod report;
mod retry;
mod rivals;
mod send;
mod sessions;
mod set_up;
mod stranded;
mod waiters;
mod wallets;

use std::sync::Arc;

use sendonce_journal::Journal;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(crate) use self::admit::observed;
pub use self::deadlines::Arrival;
pub use self::keyring::Caller;
pub(crate) use self::keyring::{ADMIN_KEY_VARIABLE, Keyring};
pub use self::keys::create_first_key;
pub(crate) use self::overview::{Choice, ExecutionDetails, FeeAdvice};
pub use self::send::Sent;
pub(crate) use self::sessions::SESSION_LIFETIME;
pub(crate) use self::stranded::{STRANDED_NEXT_STEP, lanes_of_live_instances};
pub(crate) use self::wallets::wallet_next_step;
use crate::bells::Leases;
use crate::catalog::Catalog;
use crate::metrics::Metrics;
use crate::refusal::Refusal;
use crate::webhooks::Webhooks;

/// The longest note, reference or name, in bytes.
pub const MAX_TEXT_BYTES: usize = 2_000;

pub struct Service {
    pub(crate) journal: Journal,
    pub(crate) catalog: Catalog,
    pub(crate) keyring: Arc<Keyring>,
    pub(crate) webhooks: Webhooks,
    pub(crate) metrics: Metrics,
    pub(crate) waiters: Arc<waiters::Waiters>,
    pub(crate) leases: Leases,
    stranded: stranded::StrandedLanes,
    sheets: Arc<batches::Sheets>,
    /// Changed whenever an execution may have completed or failed, for the work that comes after one.
    pub(crate) outcomes: watch::Sender<()>,
    /// Cancelled when the server begins to stop.
    pub(crate) stopping: CancellationToken,
}

impl Service {
    pub(crate) fn new(
        journal: Journal,
        catalog: Catalog,
        keyring: Keyring,
        webhooks: Webhooks,
        metrics: Metrics,
    ) -> Self {
        let (waiters, leases, stranded, sheets, outcomes, stopping) = Default::default();
        let keyring = Arc::new(keyring);
        Self { journal, catalog, keyring, webhooks, metrics, waiters, leases, stranded, sheets, outcomes, stopping }
    }

    /// The service for a changed configuration. Requests that are under way here get their outcomes from its lanes.
    pub(crate) fn successor(&self, catalog: Catalog, webhooks: Webhooks, metrics: Metrics) -> Self {
        Self {
            journal: self.journal.clone(),
            catalog,
            keyring: self.keyring.clone(),
            webhooks,
            metrics,
            waiters: self.waiters.clone(),
            leases: Leases::default(),
            stranded: Default::default(),
            sheets: self.sheets.clone(),
            outcomes: self.outcomes.clone(),
            stopping: self.stopping.clone(),
        }
    }

    /// Whether this instance can take requests. A chain that is down does not count: replays and statuses still work.
    pub async fn readiness(&self) -> Result<(), Refusal> {
        if self.stopping.is_cancelled() {
            return Err(Refusal::unavailable("stopping", "The server is stopping"));
        }
        Ok(self.journal.check_health().await?)
    }
}

fn bounded_text(field: &str, text: &str) -> Result<String, Refusal> {
    match text.len() <= MAX_TEXT_BYTES {
        true => Ok(text.into()),
        false => Err(Refusal::invalid(field, format!("is longer than the limit of {MAX_TEXT_BYTES} bytes"))),
    }
}

/// For text that names something, and is stored or looked up as it is.
fn plain_name(field: &str, text: &str, max_chars: usize) -> Result<String, Refusal> {
    match (1..=max_chars).contains(&text.chars().count()) && !text.contains(char::is_control) {
        true => Ok(text.into()),
        false => {
            Err(Refusal::invalid(field, format!("must have 1 to {max_chars} characters, and no control characters")))
        }
    }
}

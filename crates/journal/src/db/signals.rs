//! Hints that something has changed: in this process, and between instances by `LISTEN` and `NOTIFY`.

use std::convert::Infallible;
use std::time::Duration;

use parking_lot::Mutex;
use sendonce_core::LaneId;
use serde::{Deserialize, Serialize};
use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions};
use tokio::sync::broadcast;
use tokio::task::JoinSet;
use uuid::Uuid;

use super::connection::{ANSWER_TIMEOUT, Connection, within};
use super::value::values;
use crate::{JournalError, Result};

const CHANNEL: &str = "sendonce";
const BACKLOG: usize = 1024;
const RECONNECT_AFTER: Duration = Duration::from_millis(500);
/// After this much silence the listener checks that its server is still there.
const PROBE_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Signal {
    /// The lane has a new intent or command.
    Inbox(LaneId),
    /// Another instance made a commit on this lane that had notices or answers.
    Committed(LaneId),
    Credentials,
    Leases,
    Deliveries,
    /// The listener has connected, and signals may have been missed: poll everything.
    Missed,
}

pub struct Signals {
    origin: Uuid,
    sender: broadcast::Sender<Signal>,
    listener: Mutex<JoinSet<()>>,
}

impl Default for Signals {
    fn default() -> Self {
        Self { origin: Uuid::new_v4(), sender: broadcast::Sender::new(BACKLOG), listener: Mutex::default() }
    }
}

impl Signals {
    pub fn subscribe(&self) -> broadcast::Receiver<Signal> {
        self.sender.subscribe()
    }

    pub fn sender(&self) -> broadcast::Sender<Signal> {
        self.sender.clone()
    }

    pub fn tell_self<'a>(&self, signals: impl Iterator<Item = &'a Signal>) {
        for signal in signals.filter(|signal| !matches!(signal, Signal::Committed(_))) {
            let _ = self.sender.send(signal.clone());
        }
    }

    /// They hear of it when the transaction commits.
    pub async fn tell_others(&self, transaction: &mut Connection, signals: &[Signal]) -> Result<()> {
        if transaction.is_postgres() {
            let row = |signal| Ok(values![CHANNEL, serde_json::to_string(&(self.origin, signal))?]);
            let rows = signals.iter().map(row).collect::<Result<Vec<_>>>()?;
            transaction.each("SELECT pg_notify(column1, column2) FROM ({rows}) AS r", rows).await?;
        }
        Ok(())
    }

    pub fn listen(&self, options: PgConnectOptions) {
        let (origin, sender) = (self.origin, self.sender.clone());
        self.listener.lock().spawn(async move {
            loop {
                let Err(error) = forward_notifications(options.clone(), origin, &sender).await;
                tracing::debug!("listening for other instances: {error}");
                tokio::time::sleep(RECONNECT_AFTER).await;
            }
        });
    }

    pub fn stop(&self) {
        self.listener.lock().abort_all();
    }
}

async fn forward_notifications(
    options: PgConnectOptions,
    own: Uuid,
    sender: &broadcast::Sender<Signal>,
) -> Result<Infallible> {
    let pool = PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
    let pool = pool.connect_lazy_with(options);
    let mut listener = within(ANSWER_TIMEOUT, PgListener::connect_with(&pool)).await?;
    listener.eager_reconnect(false);
    within(ANSWER_TIMEOUT, listener.listen(CHANNEL)).await?;
    let _ = sender.send(Signal::Missed);
    loop {
        let Ok(heard) = tokio::time::timeout(PROBE_AFTER, listener.try_recv()).await else {
            within(ANSWER_TIMEOUT, sqlx::raw_sql("SELECT 1").execute(&mut listener)).await?;
            continue;
        };
        let notification = heard?.ok_or_else(|| JournalError::Unavailable("the connection was lost".into()))?;
        if let Ok((origin, signal)) = serde_json::from_str::<(Uuid, Signal)>(notification.payload())
            && origin != own
        {
            let _ = sender.send(signal);
        }
    }
}

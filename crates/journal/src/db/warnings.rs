//! When its wait for a synchronous standby is cancelled, PostgreSQL answers `COMMIT` with success and a warning.
//! sqlx passes warnings on only as `tracing` events, so a commit runs under a subscriber that listens for them.

use std::sync::Arc;

use parking_lot::Mutex;
use tracing::field::Field;
use tracing::instrument::WithSubscriber;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Event, Metadata, Subscriber};

use crate::{JournalError, Result};

#[derive(Clone)]
pub struct Warnings {
    dispatch: Dispatch,
    heard: Arc<Mutex<Option<String>>>,
}

struct Listener(Arc<Mutex<Option<String>>>);

impl Default for Warnings {
    fn default() -> Self {
        let heard = Arc::default();
        Self { dispatch: Dispatch::new(Listener(Arc::clone(&heard))), heard }
    }
}

impl Warnings {
    /// Fails if the server warned of anything during `work`.
    pub async fn refuse(self, work: impl Future<Output = Result<()>>) -> Result<()> {
        work.with_subscriber(self.dispatch).await?;
        self.heard.lock().take().map_or(Ok(()), |warning| Err(JournalError::Unavailable(warning)))
    }
}

impl Subscriber for Listener {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "sqlx::postgres::notice"
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::WARN)
    }

    fn event(&self, event: &Event<'_>) {
        if self.enabled(event.metadata()) {
            event.record(&mut |_: &Field, text: &dyn std::fmt::Debug| *self.0.lock() = Some(format!("{text:?}")));
        }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

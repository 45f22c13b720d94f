//! What a lane's own entries say of it, for admission on any instance: its pause and its outside transactions.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use sendonce_core::ledger::LaneState;
use sendonce_core::{Entry, Fact, LaneId};
use sendonce_journal::{Journal, JournalError};
use tokio::sync::Mutex;

/// Reads only the entries that are new, and none while the lane runs here and has written none.
#[derive(Default)]
pub(crate) struct LaneMirror {
    /// Raised whenever the journal may hold entries that have not been read.
    version: AtomicU64,
    folded: Mutex<Folded>,
}

#[derive(Default)]
struct Folded {
    version: Option<u64>,
    state: LaneState,
    last: Option<(u64, Entry)>,
}

impl LaneMirror {
    pub fn outdate(&self) {
        self.version.fetch_add(1, SeqCst);
    }

    pub async fn read<T>(
        &self,
        journal: &Journal,
        lane: &LaneId,
        look: impl FnOnce(&LaneState) -> T,
    ) -> Result<T, JournalError> {
        let wanted = self.version.load(SeqCst);
        let mut folded = self.folded.lock().await;
        // Requests that came together share one reading.
        if folded.version < Some(wanted) {
            let version = self.version.load(SeqCst);
            folded.catch_up(journal, lane).await?;
            folded.version = Some(version);
        }
        Ok(look(&folded.state))
    }
}

impl Folded {
    async fn catch_up(&mut self, journal: &Journal, lane: &LaneId) -> Result<(), JournalError> {
        let mut entries = journal.lane_entries_from(lane, self.last.as_ref().map_or(0, |(number, _)| *number)).await?;
        if self.last.is_some() && entries.first() != self.last.as_ref() {
            // The journal has gone back in time.
            *self = Self::default();
            entries = journal.lane_entries_from(lane, 0).await?;
        }
        for (_, entry) in entries.iter().skip(usize::from(self.last.is_some())) {
            if let Fact::Lane(fact) = &entry.fact {
                self.state.apply(fact);
            }
        }
        self.last = entries.pop();
        Ok(())
    }
}

//! The chain's own clock, by which caps and fee budgets age. Nothing on this machine can set it.

use std::time::Duration;

use sendonce_core::rules::SECOND;
use sendonce_core::{Millis, quorum};
use tokio::time::Instant;

use super::{Follower, Header};

const READ_EVERY: Duration = Duration::from_secs(2);
const READ_EVERY_IF_LIMITED: Duration = Duration::from_mins(1);

/// One provider's newest timestamp, and since when it has shown that.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    seconds: u64,
    first_seen: Instant,
}

impl Follower {
    /// The providers' newest timestamps, each plus the time since it was first seen: their median, and of two the lower.
    /// It costs no call, and is None until a head has been read.
    pub fn known_time(&self) -> Option<Millis> {
        let counted = self.0.providers.list().iter().filter(|provider| !self.is_left_out(provider));
        quorum::median(counted.filter_map(|provider| *self.followed(provider).ok()?.stamp.lock()).map(|stamp| {
            let since: Millis = stamp.first_seen.elapsed().as_millis().try_into().unwrap_or(0);
            stamp.seconds.saturating_mul(SECOND).saturating_add(since)
        }))
    }

    /// The same, by heads that are not old. If no provider has ever answered it is 0, by which nothing has aged.
    pub async fn time(&self) -> Millis {
        let read = async || {
            self.heads().await;
            Ok(())
        };
        let max_age = if self.0.providers.is_limited() { READ_EVERY_IF_LIMITED } else { READ_EVERY };
        drop(self.0.clock_round.get(max_age, read).await);
        self.known_time().unwrap_or(0)
    }

    pub(super) fn note_time(&self, provider: &crate::rpc::Provider, head: &Header) {
        if let (Ok(followed), Some(seconds)) = (self.followed(provider), self.0.source.time_of(provider, head)) {
            let mut stamp = followed.stamp.lock();
            if stamp.is_none_or(|stamp| stamp.seconds != seconds) {
                *stamp = Some(Stamp { seconds, first_seen: Instant::now() });
            }
        }
    }
}

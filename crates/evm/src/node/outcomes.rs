//! The block of each wallet's last reported outcome, which a simulation must not run before.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// After this long, a provider that lacks the block has been left out, or a reorg has removed the block.
const INSISTED_ON_FOR: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Outcomes(Mutex<BTreeMap<String, (u64, Instant)>>);

impl Outcomes {
    pub fn note(&self, wallet: &str, height: u64) {
        let mut by_wallet = self.0.lock();
        if by_wallet.get(wallet).is_none_or(|(known, _)| *known < height) {
            by_wallet.insert(wallet.into(), (height, Instant::now()));
        }
    }

    pub fn recent(&self, wallet: &str) -> Option<u64> {
        self.0.lock().get(wallet).filter(|(_, at)| at.elapsed() < INSISTED_ON_FOR).map(|(height, _)| *height)
    }
}

//! What ties one process to the world. Cutting it is, from outside, the same as killing the process.

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub struct Link {
    pub killed: CancellationToken,
    pub journal: Stall,
    pub network: Stall,
}

/// Holds traffic back, and loses none of it.
#[derive(Default)]
pub struct Stall(Mutex<Option<Instant>>);

impl Stall {
    pub fn hold_until(&self, end: Instant) {
        *self.0.lock() = Some(end);
    }

    pub async fn pass(&self) {
        let end = *self.0.lock();
        if let Some(end) = end.filter(|end| *end > Instant::now()) {
            sleep_until(end).await;
        }
    }
}

//! Gets a command to its lane, on whichever instance that runs.

use std::sync::atomic::Ordering;
use std::time::Duration;

use sendonce_core::decision::{Command, Order};
use sendonce_core::{Decider, LaneId};
use tokio::time::{Instant, sleep};

use super::{STRANDED_NEXT_STEP, Service};
use crate::catalog::LaneSetup;
use crate::refusal::Refusal;

/// Longer than a lane takes to move to another instance.
const ANSWER_WITHIN: Duration = Duration::from_secs(20);

impl Service {
    /// Hands a command to the lane, on whichever instance it runs, and waits for its answer.
    pub(super) async fn command(&self, lane: &LaneId, command: Command) -> Result<Result<(), String>, Refusal> {
        if self.is_stranded(lane) {
            return Ok(Err(format!("no instance has its wallet any more. {STRANDED_NEXT_STEP}")));
        }
        let number = self.journal.submit(lane, &command).await?;
        let deadline = Instant::now() + ANSWER_WITHIN;
        let mut pause = Duration::from_millis(2);
        while Instant::now() < deadline && !self.stopping.is_cancelled() {
            sleep(pause).await;
            if let Some(answer) = self.journal.answer(number).await? {
                return Ok(answer);
            }
            pause = (pause * 2).min(Duration::from_millis(200));
        }
        self.journal.withdraw(number).await?;
        Err(Refusal::unavailable(
            "wallet_not_running",
            "No instance answered for this wallet. The decision is safe to repeat",
        ))
    }

    /// Asks a lane to read its chain. Reaching a lane on another instance costs a commit, so that needs `may_commit`.
    pub(super) async fn refresh_anywhere(&self, lane: &LaneSetup, may_commit: bool) {
        if lane.bells.runs_here.load(Ordering::Relaxed) {
            lane.bells.refresh.notify_one();
        } else if may_commit {
            drop(
                self.journal
                    .submit(&lane.id, &Command { order: Order::Refresh, by: Decider::default(), seen: None })
                    .await,
            );
        }
    }
}

//! Requests to a task that serves many of them at once.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use crate::{JournalError, Result};

/// The longest that a caller waits for a write or a look-up, its time in the queue included.
const MAX_WAIT: Duration = Duration::from_secs(20);

/// Queues a request, and waits for the reply.
pub async fn ask<Request, T>(
    queue: &mpsc::Sender<Request>,
    request: impl FnOnce(oneshot::Sender<Result<T>>) -> Request,
) -> Result<T> {
    let (reply, answer) = oneshot::channel();
    let exchange = async {
        queue.send(request(reply)).await.map_err(|_| JournalError::closed())?;
        answer.await.map_err(|_| JournalError::closed())?
    };
    tokio::time::timeout(MAX_WAIT, exchange).await.map_err(|_| JournalError::timed_out())?
}

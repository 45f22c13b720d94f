//! New blocks, from `eth_subscribe` on each WebSocket provider.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::call::only;
use super::scheduler::JobKind;
use super::socket::{self, Socket};
use super::{Call, Provider, RpcError, wire};

const RECONNECT_AFTER: Duration = Duration::from_secs(1);
/// For a node that has no subscriptions, where each try is a call that may be charged for.
const RESUBSCRIBE_AFTER_REFUSAL: Duration = Duration::from_secs(300);
/// A connection that has been quiet this long is pinged.
const PING_AFTER: Duration = Duration::from_secs(15);
const MAX_HEAD_BYTES: usize = 4 << 20;

pub struct Heads {
    feed: Arc<Feed>,
    /// Dropping this ends the subscriptions.
    _tasks: JoinSet<()>,
}

#[derive(Default)]
struct Feed {
    height: watch::Sender<u64>,
    live: AtomicUsize,
}

#[derive(Deserialize)]
struct Confirmation {
    result: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Notification {
    params: Params,
}

#[derive(Deserialize)]
struct Params {
    result: Head,
}

#[derive(Deserialize)]
struct Head {
    number: String,
}

impl Heads {
    pub fn follow(providers: &[Provider]) -> Self {
        let feed = Arc::<Feed>::default();
        let sockets = providers.iter().filter(|provider| provider.is_socket());
        Self { _tasks: sockets.map(|provider| follow(provider.clone(), feed.clone())).collect(), feed }
    }

    pub fn subscribe(&self) -> watch::Receiver<u64> {
        self.feed.height.subscribe()
    }

    pub fn is_live(&self) -> bool {
        self.feed.live.load(Ordering::SeqCst) > 0
    }
}

async fn follow(provider: Provider, feed: Arc<Feed>) {
    loop {
        let pause = match timeout(provider.limits().timeout, subscribe(&provider)).await {
            Ok(Ok(Some(socket))) => {
                // Blocks may have been missed before the start, and will be after the end: both wake the watchers.
                feed.live.fetch_add(1, Ordering::SeqCst);
                feed.height.send_modify(|_| ());
                let Err(error) = relay(socket, &feed, provider.limits().timeout).await;
                feed.live.fetch_sub(1, Ordering::SeqCst);
                feed.height.send_modify(|_| ());
                let error = provider.endpoint().scrub(&error.to_string());
                tracing::info!(provider = provider.name(), error, "subscription to new blocks ended");
                RECONNECT_AFTER
            }
            Ok(Ok(None)) => RESUBSCRIBE_AFTER_REFUSAL,
            Ok(Err(RpcError::RateLimited { retry_after })) => retry_after.max(RECONNECT_AFTER),
            Ok(Err(_)) | Err(_) => RECONNECT_AFTER,
        };
        sleep(pause).await;
    }
}

/// `None` if the node refuses.
async fn subscribe(provider: &Provider) -> Result<Option<Socket>, RpcError> {
    let call = Call::new("eth_subscribe", ["newHeads"]);
    only(provider.schedule(vec![call.clone()], JobKind::TurnOnly).await)?;
    let mut socket = socket::connect(provider.endpoint(), MAX_HEAD_BYTES).await?;
    let id = provider.state().count_calls(1);
    let request = wire::encode(&[call], id);
    socket.send(Message::text(request)).await.map_err(socket::failed)?;
    loop {
        if let Message::Text(text) = receive(&mut socket).await? {
            let confirmation: Confirmation =
                serde_json::from_str(&text).map_err(|_| RpcError::Garbage("it is not JSON-RPC".into()))?;
            return Ok(confirmation.result.map(|_| socket));
        }
    }
}

async fn relay(mut socket: Socket, feed: &Feed, patience: Duration) -> Result<Infallible, RpcError> {
    let mut previous = None;
    loop {
        let message = match timeout(PING_AFTER, receive(&mut socket)).await {
            Ok(message) => message?,
            Err(_) => timeout(patience, ping(&mut socket)).await.map_err(|_| RpcError::Timeout)??,
        };
        let Message::Text(text) = message else { continue };
        let height = height_in(&text).ok_or_else(|| RpcError::Garbage("it is not a new block".into()))?;
        let reorg = previous.replace(height).is_some_and(|previous| height <= previous);
        // Any other height wakes the watchers, a lower one too, so that one provider's false height mutes nobody.
        feed.height.send_if_modified(|current| std::mem::replace(current, height) != height || reorg);
    }
}

async fn ping(socket: &mut Socket) -> Result<Message, RpcError> {
    socket.send(Message::Ping(Default::default())).await.map_err(socket::failed)?;
    receive(socket).await
}

async fn receive(socket: &mut Socket) -> Result<Message, RpcError> {
    socket.next().await.unwrap_or(Err(Error::ConnectionClosed)).map_err(socket::failed)
}

fn height_in(text: &str) -> Option<u64> {
    let notification: Notification = serde_json::from_str(text).ok()?;
    u64::from_str_radix(notification.params.result.number.strip_prefix("0x")?, 16).ok()
}

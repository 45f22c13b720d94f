//! A TCP relay in front of a node. It counts calls, notes when a transaction passes and adds distance, without the
//! cost of parsing anything.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::Instant;

const CALL: &str = "\"method\":\"";
const SEND: &str = "eth_sendRawTransaction";

pub struct Tap {
    pub url: String,
    seen: Arc<Seen>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Seen {
    calls: AtomicUsize,
    last_send: Mutex<Option<Instant>>,
}

impl Tap {
    pub async fn start(upstream: &str, added: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, seen) = (format!("http://{}", listener.local_addr().unwrap()), Arc::<Seen>::default());
        let (upstream, counted) = (upstream.trim_start_matches("http://").to_owned(), seen.clone());
        let task = tokio::spawn(async move {
            let mut pumps = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let node = TcpStream::connect(&upstream).await.unwrap();
                [&client, &node].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
                let ((from_client, to_client), (from_node, to_node)) = (client.into_split(), node.into_split());
                pumps.spawn(pump(from_client, to_node, Duration::ZERO, Some(counted.clone())));
                pumps.spawn(pump(from_node, to_client, added, None));
            }
        });
        Self { url, seen, task }
    }

    pub fn calls(&self) -> usize {
        self.seen.calls.load(Ordering::Relaxed)
    }

    pub fn last_send(&self) -> Option<Instant> {
        *self.seen.last_send.lock()
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn pump(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration, seen: Option<Arc<Seen>>) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let read = async move {
        // The end of each chunk is kept, since a word can straddle two.
        let (mut buffer, mut text) = (vec![0; 1 << 16], String::new());
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            if let Some(seen) = &seen {
                text.push_str(&String::from_utf8_lossy(&buffer[..length]));
                seen.calls.fetch_add(text.matches(CALL).count(), Ordering::Relaxed);
                if text.contains(SEND) {
                    *seen.last_send.lock() = Some(Instant::now());
                }
                text.drain(..text.len().saturating_sub(CALL.len() - 1));
            }
            drop(sender.send((Instant::now() + delay, buffer[..length].to_vec())));
        }
    };
    let write = async move {
        while let Some((due, bytes)) = receiver.recv().await {
            if !delay.is_zero() {
                tokio::time::sleep_until(due).await;
            }
            drop(to.write_all(&bytes).await);
        }
    };
    tokio::join!(read, write);
}

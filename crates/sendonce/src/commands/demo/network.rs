//! The network between the demo's clients and its server. It delivers every request, and loses replies when told to.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

/// The reply that hurts most to lose.
const ACCEPTED: &[u8] = b"HTTP/1.1 202";

pub struct Network {
    address: SocketAddr,
    route: Arc<Route>,
    _accepting: JoinSet<()>,
}

struct Route {
    server: Mutex<SocketAddr>,
    to_lose: AtomicUsize,
}

impl Network {
    pub async fn start(server: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let route = Arc::new(Route { server: server.into(), to_lose: 0.into() });
        let mut accepting = JoinSet::new();
        let shared = route.clone();
        accepting.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(shared.clone().carry(client));
            }
        });
        Ok(Self { address, route, _accepting: accepting })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn lead_to(&self, server: SocketAddr) {
        *self.route.server.lock() = server;
    }

    pub fn lose_next(&self, replies: usize) {
        self.route.to_lose.store(replies, Relaxed);
    }

    pub fn left_to_lose(&self) -> usize {
        self.route.to_lose.load(Relaxed)
    }
}

impl Route {
    async fn carry(self: Arc<Self>, mut client: TcpStream) -> io::Result<()> {
        let server = *self.server.lock();
        let mut server = TcpStream::connect(server).await?;
        let ((mut from_client, mut to_client), (from_server, mut to_server)) = (client.split(), server.split());
        let replies = async {
            let mut from_server = BufReader::new(from_server);
            loop {
                let bytes = from_server.fill_buf().await?;
                let lose = || self.to_lose.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
                if bytes.is_empty() || (bytes.starts_with(ACCEPTED) && lose()) {
                    return Ok(());
                }
                let length = bytes.len();
                to_client.write_all(bytes).await?;
                from_server.consume(length);
            }
        };
        tokio::select! {
            ended = replies => ended,
            ended = tokio::io::copy(&mut from_client, &mut to_server) => ended.map(drop),
        }
    }
}

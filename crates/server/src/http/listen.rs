//! Accepts connections, within limits that keep slow or surplus clients from starving the rest.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

/// This also bounds the requests that wait, as a connection carries one at a time.
const MAX_CONNECTIONS: usize = 16_384;
/// Descriptors kept from clients, for the journal and the providers.
const SPARE_DESCRIPTORS: u64 = 512;
/// A connection that is idle, or slow to send its headers, is closed after this long.
const HEADERS_WITHIN: Duration = Duration::from_secs(65);
const MAX_HEADER_BYTES: usize = 64 << 10;
const DRAIN: Duration = Duration::from_secs(10);

pub fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(MAX_CONNECTIONS as u32)
}

/// As many as the limit on descriptors allows, once that has been raised as far as it goes.
fn connection_limit() -> usize {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    let raised =
        getrlimit(RLIMIT_NOFILE).map(|(soft, hard)| setrlimit(RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard));
    let usable = raised.map_or(u64::MAX, |limit| limit.saturating_sub(SPARE_DESCRIPTORS).max(limit / 2));
    MAX_CONNECTIONS.min(usable.try_into().unwrap_or(usize::MAX))
}

fn overloaded(limit: usize) -> String {
    let body = format!(r#"{{"error":"The server is at its limit of {limit} connections","code":"overloaded"}}"#);
    let headers = "retry-after: 1\r\nconnection: close\r\ncontent-type: application/json";
    format!("HTTP/1.1 503 Service Unavailable\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

/// Returns once `stop` is cancelled and the requests in progress have been answered.
pub async fn serve(listener: TcpListener, router: Router, stop: CancellationToken) {
    let limit = connection_limit();
    let (room, overloaded, graceful) = (Arc::new(Semaphore::new(limit)), overloaded(limit), GracefulShutdown::new());
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADERS_WITHIN).max_buf_size(MAX_HEADER_BYTES);
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let Ok((stream, _)) =
            accepted.inspect_err(|error| tracing::warn!(%error, "a connection could not be accepted"))
        else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let Ok(place) = room.clone().try_acquire_owned() else {
            drop(stream.into_std().and_then(|mut stream| std::io::Write::write(&mut stream, overloaded.as_bytes())));
            continue;
        };
        drop(stream.set_nodelay(true));
        let connection =
            graceful.watch(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone())));
        tokio::spawn(async move { drop((connection.await, place)) });
    }
    drop(listener);
    drop(tokio::time::timeout(DRAIN, graceful.shutdown()).await);
}

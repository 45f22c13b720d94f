//! Accepts connections, within limits that keep slow or surplus clients from starving the rest.

use std::io::Write;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connections::{Connection, ConnectionLimiter};

/// This also bounds the requests that wait, as a connection carries one at a time.
const MAX_CONNECTIONS: usize = 16_384;
/// Descriptors kept from clients, for the journal and the providers.
const SPARE_DESCRIPTORS: u64 = 512;
/// A connection that has waited this long for its client is closed.
const MAX_IDLE: Duration = Duration::from_secs(65);
const SWEEP_EVERY: Duration = Duration::from_secs(5);
const MAX_HEADER_BYTES: usize = 16 << 10;
const DRAIN: Duration = Duration::from_secs(10);

pub fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(MAX_CONNECTIONS as u32)
}

/// As many as the limit on descriptors allows, once that has been raised as far as it goes.
fn connection_limit() -> usize {
    use nix::sys::resource::Resource::RLIMIT_NOFILE;
    use nix::sys::resource::{getrlimit, setrlimit};
    let raised =
        getrlimit(RLIMIT_NOFILE).map(|(soft, hard)| setrlimit(RLIMIT_NOFILE, hard, hard).map_or(soft, |()| hard));
    let usable = raised.map_or(u64::MAX, |limit| limit.saturating_sub(SPARE_DESCRIPTORS).max(limit / 2));
    MAX_CONNECTIONS.min(usable.try_into().unwrap_or(usize::MAX))
}

fn refuse_connection(stream: TcpStream, limit: usize) {
    let error = format!(
        "The server holds at most {limit} connections, and waits {} seconds for a request. Try again under the same key",
        MAX_IDLE.as_secs()
    );
    let body = format!(r#"{{"error":"{error}","code":"overloaded"}}"#);
    let headers = "retry-after: 1\r\nconnection: close\r\ncontent-type: application/json";
    let reply =
        format!("HTTP/1.1 503 Service Unavailable\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    drop(stream.into_std().and_then(|mut stream| stream.write(reply.as_bytes())));
}

/// Returns once `stop` is cancelled and the requests in progress have been answered. Each goes to the newest router.
pub async fn serve(listener: TcpListener, router: watch::Receiver<Router>, stop: CancellationToken) {
    let limit = connection_limit();
    let limiter = ConnectionLimiter::new(limit);
    let tasks = TaskTracker::new();
    let mut sweep = tokio::time::interval(SWEEP_EVERY);
    for number in 0.. {
        let accepted = tokio::select! {
            () = stop.cancelled() => break,
            _ = sweep.tick() => {
                limiter.close_idle_for(MAX_IDLE);
                continue;
            }
            accepted = listener.accept() => accepted,
        };
        let Ok((stream, _)) =
            accepted.inspect_err(|error| tracing::warn!(%error, "a connection could not be accepted"))
        else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        match limiter.admit(number).await {
            Some(connection) => {
                drop(tasks.spawn(serve_connection(stream, connection, router.clone(), stop.child_token(), limit)))
            }
            None => refuse_connection(stream, limit),
        }
    }
    drop(listener);
    tasks.close();
    drop(tokio::time::timeout(DRAIN, tasks.wait()).await);
}

async fn serve_connection(
    mut stream: TcpStream,
    connection: Arc<Connection>,
    router: watch::Receiver<Router>,
    stop: CancellationToken,
    limit: usize,
) {
    drop(stream.set_nodelay(true));
    let service = service_fn(|mut request: hyper::Request<hyper::body::Incoming>| {
        connection.mark_busy();
        request.extensions_mut().insert(connection.clone());
        let router = TowerToHyperService::new(router.borrow().clone());
        router.call(request).inspect(|_| connection.mark_answered())
    });
    let was_closed = {
        let mut http = http1::Builder::new();
        http.header_read_timeout(None).max_buf_size(MAX_HEADER_BYTES);
        let mut exchange = pin!(http.serve_connection(TokioIo::new(&mut stream), service));
        let mut stop_was_seen = false;
        loop {
            tokio::select! {
                biased;
                () = connection.closing() => break true,
                _ = &mut exchange => break false,
                () = stop.cancelled(), if !stop_was_seen => {
                    stop_was_seen = true;
                    exchange.as_mut().graceful_shutdown();
                }
            }
        }
    };
    if was_closed && connection.awaits_request() {
        refuse_connection(stream, limit);
    }
}

//! The HTTP plumbing under the clients and the proxies.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use axum::http::{HeaderMap, Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use reqwest::Url;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::wait::PATIENCE;

pub(crate) fn client() -> reqwest::Client {
    // Fails only when a provider is already installed.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, and this client never uses TLS")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // Everything is plain HTTP on loopback, so loading the system's certificates would only cost time.
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]);
    builder.redirect(reqwest::redirect::Policy::none()).timeout(PATIENCE).build().expect("an HTTP client")
}

/// Accepts connections on a fresh loopback port. Dropping it closes the port and every connection.
pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    task: JoinHandle<()>,
}

impl Listener {
    pub(crate) async fn tcp<F>(handle: impl Fn(TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("a loopback port");
        let address = listener.local_addr().expect("a bound address");
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (stream, _) = listener.accept().await.expect("a connection");
                let _ = stream.set_nodelay(true);
                connections.spawn(handle(stream));
                while connections.try_join_next().is_some() {}
            }
        });
        Self { address, task }
    }

    /// A node's URL, credentials included, with this listener's address in it.
    pub(crate) fn in_place_of(&self, upstream: &str) -> String {
        let mut url: Url = upstream.parse().expect("the node's URL");
        url.set_ip_host(self.address.ip()).and(url.set_port(Some(self.address.port()))).expect("an HTTP URL");
        url.into()
    }

    /// Where `handle` gives no response, the connection is closed without one.
    pub(crate) async fn http<F>(handle: impl Fn(Request<Bytes>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<Response<Bytes>>> + Send + 'static,
    {
        let handle = Arc::new(handle);
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            let handle = handle.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = axum::body::to_bytes(Body::new(body), usize::MAX).await.map_err(|_| "cut short")?;
                // On its own task, a request goes on after its sender has given up, as it would on a network.
                let response = tokio::spawn(handle(Request::from_parts(head, body))).await.ok().flatten();
                response.map(|response| response.map(Body::from)).ok_or("dropped")
            }
        });
        Self::tcp(move |stream| {
            let connection =
                hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone());
            async move { drop(connection.await) }
        })
        .await
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// What a proxy forwards to, so that credentials reach the node only if the caller sends them.
pub(crate) fn without_credentials(upstream: &str) -> Url {
    let mut url: Url = upstream.parse().expect("the node's URL");
    url.set_username("").and(url.set_password(None)).expect("an HTTP URL");
    url
}

/// Sends a request on to `url`. `None` if no whole response came back.
pub(crate) async fn forward(client: &reqwest::Client, url: &str, request: Request<Bytes>) -> Option<Response<Bytes>> {
    let (head, body) = request.into_parts();
    let upstream = client.request(head.method, url).headers(end_to_end(head.headers)).body(body).send().await.ok()?;
    let (status, headers) = (upstream.status(), end_to_end(upstream.headers().clone()));
    let mut response = Response::new(upstream.bytes().await.ok()?);
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    Some(response)
}

fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    for name in [CONTENT_LENGTH, HOST, TRANSFER_ENCODING] {
        headers.remove(name);
    }
    headers
}

//! How a request reaches a node: over HTTP, over a WebSocket, or by a [`Transport`] of the caller's own.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::StatusCode;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};

use super::http::{Poster, Response};
use super::socket::SocketPool;
use super::{Endpoint, ProviderOptions, RpcError};

const MAX_HTTP_REQUESTS: usize = 64;
const MAX_SOCKET_REQUESTS: usize = 16;

/// Stands in for the network, so that a test or a simulator can answer in memory. The provider bounds the time.
#[async_trait]
pub trait Transport: Send + Sync {
    /// `url` has no user or password. A broken connection is an [`RpcError::Transport`].
    async fn post(&self, url: &str, body: String) -> Result<TransportReply, RpcError>;
}

/// What an HTTP server would have answered.
#[derive(Clone, Debug)]
pub struct TransportReply {
    pub status: u16,
    pub retry_after: Option<Duration>,
    pub body: Vec<u8>,
}

pub enum Connection {
    Http(Poster),
    Socket(SocketPool),
    Custom { transport: Arc<dyn Transport>, max_reply_bytes: usize },
}

impl Connection {
    pub fn new(endpoint: &Endpoint, options: &ProviderOptions) -> Self {
        let max_reply_bytes = options.limits.max_reply_bytes;
        match options.transport.clone() {
            Some(transport) => Self::Custom { transport, max_reply_bytes },
            None if endpoint.is_socket() => Self::Socket(SocketPool::new(max_reply_bytes)),
            None => Self::Http(Poster::new(endpoint.url.clone(), max_reply_bytes)),
        }
    }

    pub fn is_socket(&self) -> bool {
        matches!(self, Self::Socket(_))
    }

    /// How many requests may be in flight at once.
    pub fn max_requests(&self) -> usize {
        if self.is_socket() { MAX_SOCKET_REQUESTS } else { MAX_HTTP_REQUESTS }
    }

    /// `body` is called again if the request has to be repeated with a fresh cookie.
    pub async fn send(&self, endpoint: &Endpoint, body: impl Fn() -> String) -> Result<Response, RpcError> {
        match self {
            Self::Socket(pool) => pool.exchange(endpoint, body()).await,
            Self::Http(poster) => {
                let response = post(poster, endpoint, body()).await?;
                if response.status == StatusCode::UNAUTHORIZED && endpoint.read_cookie().await? {
                    return post(poster, endpoint, body()).await;
                }
                Ok(response)
            }
            Self::Custom { transport, max_reply_bytes } => {
                let TransportReply { status, retry_after, body } =
                    transport.post(endpoint.url.as_str(), body()).await?;
                let status = StatusCode::from_u16(status).map_err(|error| RpcError::Transport(error.to_string()))?;
                Ok(Response { status, retry_after, body: Some(body).filter(|body| body.len() <= *max_reply_bytes) })
            }
        }
    }
}

async fn post(poster: &Poster, endpoint: &Endpoint, body: String) -> Result<Response, RpcError> {
    let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    headers.extend(endpoint.authorization().await?.map(|value| (AUTHORIZATION, value)));
    poster.post(headers, body).await
}

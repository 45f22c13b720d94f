//! Calls over WebSocket. A connection carries one request at a time, because a refusal of a whole batch has no id
//! by which it could be matched to one of several.

use futures_util::{FutureExt, SinkExt, StreamExt};
use parking_lot::Mutex;
use reqwest::StatusCode;
use reqwest::header::AUTHORIZATION;
use tokio::net::TcpStream;
use tokio::time::Instant;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async_with_config};

use super::RpcError;
use super::endpoint::Endpoint;
use super::http::{self, IDLE_CONNECTION_LIFE, Response};
use super::wire::rate_limited;

/// The library's default of 128 KiB is cleared before each read.
const READ_BUFFER_BYTES: usize = 16 << 10;

pub type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

pub struct SocketPool {
    max_reply_bytes: usize,
    idle: Mutex<Vec<(Instant, Socket)>>,
}

impl SocketPool {
    pub fn new(max_reply_bytes: usize) -> Self {
        Self { max_reply_bytes, idle: Mutex::default() }
    }

    pub async fn exchange(&self, endpoint: &Endpoint, request: String) -> Result<Response, RpcError> {
        let mut socket = match self.take_idle() {
            Some(socket) => socket,
            None => connect(endpoint, self.max_reply_bytes).await?,
        };
        socket.send(Message::text(request)).await.map_err(failed)?;
        let body = loop {
            match socket.next().await {
                Some(Ok(message @ (Message::Text(_) | Message::Binary(_)))) => {
                    self.idle.lock().push((Instant::now(), socket));
                    break Some(message.into_data().into());
                }
                Some(Ok(_)) => {}
                Some(Err(Error::Capacity(_))) => break None,
                Some(Err(error)) => return Err(failed(error)),
                None => return Err(failed(Error::ConnectionClosed)),
            }
        };
        Ok(Response { status: StatusCode::OK, retry_after: None, body })
    }

    /// Drops connections that are old, or on which anything has arrived unasked, such as a close.
    fn take_idle(&self) -> Option<Socket> {
        let mut idle = self.idle.lock();
        idle.retain(|(since, _)| since.elapsed() < IDLE_CONNECTION_LIFE);
        std::iter::from_fn(|| idle.pop())
            .find_map(|(_, mut socket)| socket.next().now_or_never().is_none().then_some(socket))
    }
}

pub async fn connect(endpoint: &Endpoint, max_message_bytes: usize) -> Result<Socket, RpcError> {
    http::install_tls_provider();
    let mut request = endpoint.url.as_str().into_client_request().map_err(failed)?;
    request.headers_mut().extend(endpoint.authorization().await?.map(|value| (AUTHORIZATION, value)));
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER_BYTES)
        .max_message_size(Some(max_message_bytes))
        .max_frame_size(Some(max_message_bytes));
    let (socket, _) = Box::pin(connect_async_with_config(request, Some(config), true)).await.map_err(failed)?;
    Ok(socket)
}

pub fn failed(error: Error) -> RpcError {
    match error {
        Error::Http(response) if response.status() == StatusCode::TOO_MANY_REQUESTS => {
            rate_limited(http::retry_after(response.headers()))
        }
        error => RpcError::Transport(http::root_cause(&error)),
    }
}

//! HTTP for requests that carry secrets: no redirects, bounded replies, and errors that do not name the URL.

use std::error::Error;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Client, StatusCode, redirect};
use url::Url;

use super::RpcError;

/// Under the 30 s after which Bitcoin Core closes an idle connection, so that no request races the close.
pub(super) const IDLE_CONNECTION_LIFE: Duration = Duration::from_secs(15);

/// Posts to one URL. The caller bounds the time.
pub struct Poster {
    url: Url,
    max_reply_bytes: usize,
    /// Built at first use, because that reads the system's root certificates.
    client: OnceLock<Result<Client, String>>,
}

pub struct Response {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    /// `None` if it ran past the limit.
    pub body: Option<Vec<u8>>,
}

impl Poster {
    pub fn new(url: Url, max_reply_bytes: usize) -> Self {
        Self { url, max_reply_bytes, client: OnceLock::new() }
    }

    pub async fn post(&self, headers: HeaderMap, body: String) -> Result<Response, RpcError> {
        let client = self.client.get_or_init(|| self.build_client()).as_ref();
        let client = client.map_err(|why| RpcError::Transport(why.clone()))?;
        let failed = |error: reqwest::Error| RpcError::Transport(root_cause(&error.without_url()));
        let mut response = client.post(self.url.clone()).headers(headers).body(body).send().await.map_err(failed)?;
        let (status, retry_after) = (response.status(), retry_after(response.headers()));
        let announced = response.content_length().and_then(|length| usize::try_from(length).ok());
        let mut body = Vec::with_capacity(announced.unwrap_or(0).min(self.max_reply_bytes));
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            if body.len().saturating_add(chunk.len()) > self.max_reply_bytes {
                return Ok(Response { status, retry_after, body: None });
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Response { status, retry_after, body: Some(body) })
    }

    fn build_client(&self) -> Result<Client, String> {
        install_tls_provider();
        let builder = Client::builder()
            .redirect(redirect::Policy::none())
            .user_agent("sendonce")
            .pool_idle_timeout(IDLE_CONNECTION_LIFE);
        // A proxy would see a plain request's secrets.
        let builder = if self.url.scheme() == "https" { builder } else { builder.tls_certs_only([]).no_proxy() };
        builder.build().map_err(|error| root_cause(&error))
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but spares the build of aws-lc")]
pub(super) fn install_tls_provider() {
    // This fails only if one is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

pub(super) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    match value.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok(),
    }
}

pub(super) fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

//! A provider's address and credentials, which are secrets.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use reqwest::header::HeaderValue;
use url::Url;
use zeroize::Zeroizing;

use super::error::shorten;
use super::{InvalidUrl, RpcError};

const REDACTED: &str = "[redacted]";
/// Shorter parts of a path or query, such as `v3`, are not keys.
const MIN_KEY_BYTES: usize = 4;
/// Shorter secrets are removed only as whole words, so that a user called `on` leaves `nonce too low` readable.
const MIN_UNMISTAKABLE_BYTES: usize = 8;

pub struct Endpoint {
    /// Without the user and password.
    pub url: Url,
    /// `host:port`, which is safe to show.
    pub authority: String,
    /// Longest first.
    secrets: Vec<Zeroizing<String>>,
    cookie_file: Option<PathBuf>,
    authorization: Mutex<Option<HeaderValue>>,
}

impl Endpoint {
    pub fn parse(url: &str, cookie_file: Option<PathBuf>) -> Result<Self, InvalidUrl> {
        let mut url = Url::parse(url).map_err(|error| InvalidUrl(format!("not a URL: {error}")))?;
        let authority = match (url.scheme(), url.host_str(), url.port_or_known_default()) {
            ("http" | "https" | "ws" | "wss", Some(host), Some(port)) => format!("{host}:{port}"),
            _ => return Err(InvalidUrl("the URL must start with http://, https://, ws:// or wss://".into())),
        };
        let (user, password) = (url.username(), url.password().unwrap_or_default());
        let login = Zeroizing::new(format!("{}:{}", unescape(user), unescape(password)));
        let token = (*login != ":").then(|| BASE64_STANDARD.encode(&*login));

        let (path, query) = (url.path(), url.query().unwrap_or_default());
        let parts = path.split('/').chain(query.split(['&', '='])).chain([path, query]);
        let mut secrets: Vec<_> = parts
            .filter(|part| part.len() >= MIN_KEY_BYTES)
            .chain([user, password, token.as_deref().unwrap_or_default()])
            .filter(|secret| !secret.is_empty())
            .flat_map(|secret| [secret.to_owned(), unescape(secret)])
            .map(Zeroizing::new)
            .collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets.dedup();

        let authorization = Mutex::new(token.and_then(|_| basic(&login)));
        url.set_username("")
            .and_then(|()| url.set_password(None))
            .map_err(|()| InvalidUrl("the URL has no host".into()))?;
        Ok(Self { url, authority, secrets, cookie_file, authorization })
    }

    pub fn is_socket(&self) -> bool {
        matches!(self.url.scheme(), "ws" | "wss")
    }

    /// The `Authorization` header, from the URL or else the cookie file.
    pub async fn authorization(&self) -> Result<Option<HeaderValue>, RpcError> {
        if self.authorization.lock().is_none() {
            self.read_cookie().await?;
        }
        Ok(self.authorization.lock().clone())
    }

    /// Bitcoin Core writes a new cookie at each start. Returns whether there is a cookie file.
    pub async fn read_cookie(&self) -> Result<bool, RpcError> {
        let Some(path) = &self.cookie_file else { return Ok(false) };
        let cookie = tokio::fs::read_to_string(path)
            .await
            .map(Zeroizing::new)
            .map_err(|error| RpcError::Transport(format!("cannot read the cookie file {}: {error}", path.display())))?;
        *self.authorization.lock() = basic(cookie.trim());
        Ok(true)
    }

    /// Makes outside text safe to log: no secrets, one line, bounded.
    pub fn scrub(&self, text: &str) -> String {
        shorten(&self.redact(text))
    }

    pub fn redact(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| without(&text, secret))
    }
}

fn without(text: &str, secret: &str) -> String {
    if secret.len() >= MIN_UNMISTAKABLE_BYTES {
        return text.replace(secret, REDACTED);
    }
    let mut kept = String::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once(secret) {
        kept.push_str(before);
        let in_word = |c: char| c.is_alphanumeric();
        let joined = (secret.starts_with(in_word) && kept.ends_with(in_word)) || after.starts_with(in_word);
        kept.push_str(if joined { secret } else { REDACTED });
        rest = after;
    }
    kept + rest
}

fn unescape(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn basic(login: &str) -> Option<HeaderValue> {
    let mut header = HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(login))).ok()?;
    header.set_sensitive(true);
    Some(header)
}

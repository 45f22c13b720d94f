//! Keeps web pages from calling `/mcp`. Other programs send no `Origin`.

use axum::extract::FromRequestParts;
use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use url::{Host, Url};

use crate::refusal::Refusal;

pub(crate) struct OwnOrigin;

impl<S: Sync> FromRequestParts<S> for OwnOrigin {
    type Rejection = Refusal;

    async fn from_request_parts(Parts { headers, .. }: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        if headers.get_all(ORIGIN).iter().all(|origin| origin.to_str().is_ok_and(|origin| is_own(origin, host))) {
            return Ok(Self);
        }
        let error = "Refused by rule origin: a web page may not call /mcp. Send no Origin, or use `sendonce mcp`";
        Err(Refusal::forbidden("origin", error))
    }
}

/// A page can point its own name at this server, so a name counts only where a certificate vouches for it.
fn is_own(origin: &str, host: &str) -> bool {
    let Ok(url) = Url::parse(origin) else { return false };
    let is_fixed = matches!(url.host(), Some(Host::Ipv4(_) | Host::Ipv6(_) | Host::Domain("localhost")));
    url.authority().eq_ignore_ascii_case(host) && (is_fixed || url.scheme() == "https")
}

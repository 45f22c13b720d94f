//! What every request and reply of the console passes through.

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue};
use axum::middleware::Next;
use axum::response::Response;

use super::page;
use crate::refusal::Refusal;

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", CONTENT_POLICY),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // Not `no-referrer`, under which a browser blanks the `Origin` of our own forms.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

pub async fn protect(request: Request, next: Next) -> Response {
    let response = if request.method().is_safe() || is_same_origin(request.headers()) {
        next.run(request).await
    } else {
        let error = "This form was not sent from the console's own page, so nothing was done. \
            A proxy in front of the console must pass on the Host header, or set X-Forwarded-Host";
        page::refused(None, &Refusal::forbidden("cross_site", error), "/")
    };
    with_headers(response)
}

pub fn with_headers(mut response: Response) -> Response {
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// `SameSite` is not enough: another port of this host, or a sibling of its name, counts as the same site.
fn is_same_origin(headers: &HeaderMap) -> bool {
    if let Some(site) = header(headers, "sec-fetch-site") {
        return site == "same-origin";
    }
    // Browsers send that header only over https and to loopback.
    let origin = header(headers, "origin").and_then(|origin| origin.split_once("://"));
    let mut hosts = ["host", "x-forwarded-host"].into_iter().filter_map(|name| header(headers, name));
    origin.is_some_and(|(_, origin)| hosts.any(|host| host.eq_ignore_ascii_case(origin)))
}

//! Signing in and out, and who is looking.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Request};
use axum::http::header::{COOKIE, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use maud::html;

use super::form::Form;
use super::guard::header;
use super::page::{self, Page};
use super::show;
use crate::http::{Shared, status_of};
use crate::refusal::{Refusal, RefusalKind};
use crate::service::{Caller, SESSION_LIFETIME, Service};

const COOKIE_NAME: &str = "sendonce_session";

/// Someone who is signed in.
pub struct Viewer {
    pub service: Arc<Service>,
    pub caller: Caller,
}

impl Viewer {
    pub async fn of(service: &Arc<Service>, headers: &HeaderMap) -> Result<Option<Self>, Refusal> {
        let Some(token) = token(headers) else { return Ok(None) };
        match service.resume_session(token).await {
            Ok(caller) => Ok(Some(Self { service: service.clone(), caller })),
            Err(refusal) if refusal.kind == RefusalKind::Unauthenticated => Ok(None),
            Err(refusal) => Err(refusal),
        }
    }

    pub fn show(&self, page: Result<Page, Refusal>) -> Response {
        match page {
            Ok(page) => page.render(Some(&self.caller), StatusCode::OK),
            Err(refusal) => page::refused(Some(&self.caller), &refusal, "/"),
        }
    }

    /// Shows the page of a refused form again, with what was typed. `page` is given the draft.
    pub fn refuse(&self, refusal: &Refusal, form: Form, page: impl FnOnce(&Form) -> Option<Page>) -> Response {
        let (draft, notice) = form.refused(refusal);
        let page = page(&draft)
            .unwrap_or_else(|| Page::still("Refused", html! { p { a href="/" { "Go to the first page" } } }));
        page.under_notice(&notice).render(Some(&self.caller), status_of(refusal.kind))
    }
}

impl FromRequestParts<Arc<Service>> for Viewer {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, service: &Arc<Service>) -> Result<Self, Response> {
        let here = parts.uri.path_and_query().map_or("/", |here| here.as_str());
        match Self::of(service, &parts.headers).await {
            Ok(Some(viewer)) => Ok(viewer),
            Ok(None) if parts.method.is_safe() => Err(Redirect::to(&show::url("/", &[("next", here)])).into_response()),
            Ok(None) => {
                let back = header(&parts.headers, "referer").and_then(|referer| url::Url::parse(referer).ok());
                let back = local(back.as_ref().map(url::Url::path));
                Err(sign_in_page(back, Some("Your session has ended, so nothing was done."), false))
            }
            Err(refusal) => Err(page::refused(None, &refusal, "/")),
        }
    }
}

pub async fn sign_in(service: Shared, headers: HeaderMap, request: Request) -> Response {
    let form = match Form::read(request).await {
        Ok(form) => form,
        Err(refusal) => return page::refused(None, &refusal, "/"),
    };
    let next = form.optional("next");
    let next = local(next.as_deref());
    match service.start_session(&form.optional("key").unwrap_or_default()).await {
        Ok(token) => set_cookie(&headers, &token, SESSION_LIFETIME.as_secs(), next),
        Err(refusal) if refusal.kind == RefusalKind::Unauthenticated => {
            sign_in_page(next, Some("That key is unknown, expired or revoked."), false)
        }
        Err(refusal) => page::refused(None, &refusal, "/"),
    }
}

pub async fn sign_out(service: Shared, headers: HeaderMap) -> Response {
    match service.end_session(token(&headers).unwrap_or_default()).await {
        Ok(()) => set_cookie(&headers, "", 0, "/"),
        Err(refusal) => page::refused(None, &refusal, "/"),
    }
}

fn token(headers: &HeaderMap) -> Option<&str> {
    let cookies = headers.get_all(COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let mut cookies = cookies.filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().split_once('='));
    cookies.find(|(name, _)| *name == COOKIE_NAME).map(|(_, token)| token)
}

fn set_cookie(request: &HeaderMap, token: &str, seconds: u64, next: &str) -> Response {
    // `Origin` shows that the browser used https even when the proxy in front sets no header.
    let mut schemes = ["origin", "x-forwarded-proto"].iter().filter_map(|name| header(request, name));
    let secure = if schemes.any(|value| value.starts_with("https")) { "; Secure" } else { "" };
    let cookie = format!("{COOKIE_NAME}={token}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}");
    ([(SET_COOKIE, cookie)], Redirect::to(next)).into_response()
}

/// A path of this server, or else the front page. Browsers read `//host` and `/\host` as another host.
pub fn local(path: Option<&str>) -> &str {
    let plain = |path: &&str| path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    path.filter(plain).filter(|path| path.starts_with('/') && !path.starts_with("//")).unwrap_or("/")
}

/// A browser sends no cookie when it follows a link from another site, such as one in an alert. With `from_elsewhere`
/// the page offers a second click, on which the cookie is sent.
pub fn sign_in_page(next: &str, problem: Option<&str>, from_elsewhere: bool) -> Response {
    let body = html! {
        form.card.narrow method="post" action="/sign-in" {
            h1 { "Sign in" }
            @if let Some(problem) = problem { p.notice.bad role="alert" { (problem) } }
            input type="hidden" name="next" value=(next);
            label {
                "API key" span.hint { "It has the same scope here as in the API." }
                input type="password" name="key" required autofocus autocomplete="current-password";
            }
            button.primary { "Sign in" }
            @if from_elsewhere { p { a href=(next) { "Already signed in? Go on" } } }
            p.hint {
                code { "sendonce dev" } " and " code { "sendonce init" } " print a first key. "
                code { "sendonce key create" } " makes more."
            }
        }
    };
    Page::still("Sign in", body).render(None, if problem.is_some() { StatusCode::FORBIDDEN } else { StatusCode::OK })
}

//! The frame around every page.

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use sendonce_client::is_harmful;

use crate::http::status_of;
use crate::refusal::{Refusal, RefusalKind};
use crate::service::Caller;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tab {
    Attention,
    Executions,
    Batches,
    Wallets,
    Keys,
}

const TABS: [(Tab, &str, &str); 5] = [
    (Tab::Attention, "/", "Attention"),
    (Tab::Executions, "/executions", "Executions"),
    (Tab::Batches, "/batches", "Batches"),
    (Tab::Wallets, "/wallets", "Wallets"),
    (Tab::Keys, "/keys", "Keys"),
];

pub struct Page {
    title: String,

    tab: Option<Tab>,
    body: Markup,
    is_live: bool,
    /// The address that shows the same again. An open page takes it as its own.
    pinned: Option<String>,
}

impl Page {
    pub fn live(tab: Tab, title: impl Into<String>, body: Markup) -> Self {
        Self { title: title.into(), tab: Some(tab), body, is_live: true, pinned: None }
    }

    pub fn still(title: &str, body: Markup) -> Self {
        Self { title: title.into(), tab: None, body, is_live: false, pinned: None }
    }

    pub fn under(self, tab: Tab) -> Self {
        Self { tab: Some(tab), ..self }
    }

    pub fn pinned_at(self, pinned: Option<String>) -> Self {
        Self { pinned, ..self }
    }

    /// As the answer to a form, which must not be fetched again.
    pub fn under_notice(self, notice: &Markup) -> Self {
        Self { body: html! { (notice) (self.body) }, is_live: false, pinned: None, ..self }
    }

    pub fn render(self, caller: Option<&Caller>, status: StatusCode) -> Response {
        let document = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · sendonce" }
                    link rel="icon" href="/assets/icon.svg";
                    link rel="stylesheet" href="/assets/console.css";
                    script type="module" src="/assets/console.js" {}
                }
                body {
                    a.skip href="#main" { "Skip to the content" }
                    header.top {
                        a.brand href="/" { img src="/assets/icon.svg" alt="" width="22" height="22"; "sendonce" }
                        @if let Some(caller) = caller { (navigation(caller, self.tab)) }
                    }
                    p #stale role="status" {}
                    main #main data-live[self.is_live] data-pinned=[&self.pinned] { (self.body) }
                    footer { "sendonce " (env!("CARGO_PKG_VERSION")) " · Times are in UTC" }
                }
            }
        };
        (status, Html(visible(&document.into_string()))).into_response()
    }
}

fn navigation(caller: &Caller, current: Option<Tab>) -> Markup {
    html! {
        nav aria-label="Sections" {
            @for (tab, path, name) in TABS {
                a href=(path) aria-current=[(current == Some(tab)).then_some("page")] { (name) }
            }
        }
        form.viewer method="post" action="/sign-out" {
            span { bdi { (caller.name) } " · " (caller.scope) }
            button { "Sign out" }
        }
    }
}

/// Spells out the characters that would hide or reorder text. Done to the whole page, so that no field can be missed.
fn visible(html: &str) -> String {
    let mut shown = String::with_capacity(html.len());
    for character in html.chars() {
        if is_harmful(character) && !character.is_ascii_whitespace() {
            shown.extend(character.escape_unicode());
        } else {
            shown.push(character);
        }
    }
    shown
}

pub fn refused(caller: Option<&Caller>, refusal: &Refusal, back: &str) -> Response {
    let title = match refusal.kind {
        RefusalKind::NotFound => "Not found",
        RefusalKind::Unavailable => "Not available now",
        _ => "Refused",
    };
    let body = html! {
        div.card.narrow {
            h1 { (title) }
            p role="alert" { (super::form::in_plain_words(refusal)) }
            @if let Some(details) = &refusal.body.details { p { (details) } }
            p { a href=(back) { "Go back" } }
        }
    };
    Page::still(title, body).render(caller, status_of(refusal.kind))
}

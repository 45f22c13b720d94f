//! The list of executions, and its search.

use axum::response::Response;
use maud::{Markup, html};
use sendonce_client::wire::{Execution, ListQuery};
use sendonce_core::State;
use serde::Deserialize;

use super::on_chain::OnChain;
use super::page::{Page, Tab};
use super::session::Viewer;
use super::show;
use crate::http::extract::Query;
use crate::refusal::Refusal;

const PAGE_SIZE: u32 = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    search: String,
    state: String,
    wallet: String,
    cursor: String,
}

impl Search {
    fn url(&self, cursor: &str) -> String {
        let Self { search, state, wallet, .. } = self;
        show::url("/executions", &[("search", search), ("state", state), ("wallet", wallet), ("cursor", cursor)])
    }
}

pub async fn page(viewer: Viewer, search: Result<Query<Search>, Refusal>) -> Response {
    viewer.show(async { list(&viewer, &search?.0).await }.await)
}

async fn list(viewer: &Viewer, search: &Search) -> Result<Page, Refusal> {
    let query = ListQuery {
        search: Some(search.search.trim().into()),
        state: Some(search.state.clone()),
        wallet: Some(search.wallet.clone()),
        cursor: Some(search.cursor.clone()),
        limit: Some(PAGE_SIZE),
        ..Default::default()
    };
    let list = viewer.service.list(&viewer.caller, query).await?;
    let narrowed = [&search.search, &search.state, &search.wallet].iter().any(|part| !part.is_empty());
    let body = html! {
        header #heading .heading {
            h1 { "Executions" @if !search.wallet.is_empty() { " of " bdi { (search.wallet) } } }
        }
        form #search .search role="search" action="/executions" {
            input type="search" name="search" value=(search.search) spellcheck="false" autocapitalize="off"
                aria-label="Search" placeholder="Id, idempotency key, hash or address";
            select name="state" aria-label="State" {
                option value="" { "Any state" }
                @for state in State::ALL {
                    option value=(state) selected[search.state == state.as_str()] { (show::state_name(*state).1) }
                }
            }
            @if !search.wallet.is_empty() { input type="hidden" name="wallet" value=(search.wallet); }
            button.primary { "Search" }
        }
        section #found .card {
            @if !list.executions.is_empty() {
                (table(viewer, &list.executions))
            } @else if narrowed {
                p.empty {
                    "Nothing matches. "
                    @if !search.search.is_empty() { "A search needs the whole id, key, hash or recipient's address. " }
                    a href="/executions" { "Show all" }
                }
            } @else {
                p.empty { "No executions yet. Send one with " code { "sendonce execute transfer" } "." }
            }
        }
        nav #pages .pages aria-label="Pages" {
            @if !search.cursor.is_empty() { a href=(search.url("")) { "← Newest" } }
            @if let Some(cursor) = &list.next_cursor { a #older rel="next" href=(search.url(cursor)) { "Older →" } }
        }
    };
    Ok(Page::live(Tab::Executions, "Executions", body))
}

pub fn table(viewer: &Viewer, executions: &[Execution]) -> Markup {
    html! {
        table.executions {
            thead { tr { @for name in ["What", "To", "State", "Wallet", "Accepted"] { th scope="col" { (name) } } } }
            tbody { @for execution in executions { (row(viewer, execution)) } }
        }
    }
}

fn row(viewer: &Viewer, execution: &Execution) -> Markup {
    let network = execution.network.as_deref();
    let label = execution.reference.as_ref().or(execution.idempotency_key.as_ref());
    html! {
        tr id={ "execution-" (execution.execution_id) } {
            td {
                a href=(show::execution_path(&execution.execution_id)) { (show::action(execution)) }
                span.hint {
                    @if execution.retry_of.is_some() { "Retry " } bdi { @if let Some(label) = label { (label) } }
                }
            }
            td { @if let Some(action) = &execution.action { (show::brief(&action.to)) } }
            td { (show::state(execution)) span.hint { (remark(execution)) } }
            td {
                (execution.wallet.as_deref().unwrap_or_default())
                span.hint { (OnChain::named(&viewer.service, network).name().or(network).unwrap_or_default()) }
            }
            td { (show::age(execution.created_at.as_deref().unwrap_or_default())) }
        }
    }
}

fn remark(execution: &Execution) -> String {
    match (&execution.retried_as, &execution.reason, &execution.waiting_for) {
        (Some(_), ..) => "retried".into(),
        _ if execution.closed => "closed".into(),
        (_, Some(reason), _) if execution.state != execution.reason => reason.replace('_', " "),
        (.., Some(wait)) => format!("waits for {wait}"),
        _ => String::new(),
    }
}

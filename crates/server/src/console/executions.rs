//! The list of executions: its filters, its totals and its export.

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use maud::{Markup, html};
use sendonce_client::spreadsheet::executions_to_csv;
use sendonce_client::wire::{ListQuery, MAX_LIST_LIMIT, Report};
use sendonce_core::State;
use serde::Deserialize;

use super::page::{Page, Tab};
use super::session::Viewer;
use super::show;
use super::table::table;
use crate::http::extract::Query;
use crate::refusal::Refusal;

const PATH: &str = "/executions";
const PAGE_SIZE: u32 = 50;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Search {
    search: String,
    state: String,
    wallet: String,
    batch: String,
    reference: String,
    chain: String,
    token: String,
    since: String,
    until: String,
    /// The cursor of the first page, as it was when the reader came. It keeps every page still.
    top: String,
    cursor: String,
}

impl Search {
    fn filters(&self) -> [(&'static str, &str); 9] {
        let Self { search, state, wallet, batch, reference, chain, token, since, until, .. } = self;
        [
            ("search", search),
            ("state", state),
            ("wallet", wallet),
            ("batch", batch),
            ("reference", reference),
            ("chain", chain),
            ("token", token),
            ("since", since),
            ("until", until),
        ]
    }

    fn url(&self, path: &str, top: &str, cursor: &str) -> String {
        show::url(path, &[&self.filters()[..], &[("top", top), ("cursor", cursor)]].concat())
    }

    fn query(&self, cursor: &str, limit: u32) -> ListQuery {
        let given = |text: &str| Some(text.trim().to_owned());
        ListQuery {
            search: given(&self.search),
            state: given(&self.state),
            wallet: given(&self.wallet),
            batch: given(&self.batch),
            reference: given(&self.reference),
            chain: given(&self.chain),
            token: given(&self.token),
            since: given(&self.since),
            until: given(&self.until),
            cursor: given(cursor),
            limit: Some(limit),
            ..ListQuery::default()
        }
    }

    /// An open page is fetched again and again, so it never sums the whole journal.
    fn is_summed(&self) -> bool {
        [&self.batch, &self.reference, &self.since, &self.until].iter().any(|part| !part.is_empty())
    }
}

pub async fn page(viewer: Viewer, search: Result<Query<Search>, Refusal>) -> Response {
    let search = match search {
        Ok(Query(search)) => search,
        Err(refusal) => return viewer.show(Err(refusal)),
    };
    match list(&viewer, &search).await {
        Ok(page) => viewer.show(Ok(page)),
        Err(refusal) => viewer.refuse(&refusal, Default::default(), |_| {
            Some(Page::live(Tab::Executions, "Executions", heading(&search)))
        }),
    }
}

async fn list(viewer: &Viewer, search: &Search) -> Result<Page, Refusal> {
    let Viewer { service, caller } = viewer;
    let start = if search.cursor.is_empty() { &search.top } else { &search.cursor };
    let (list, own_cursor) = service.list_with_cursor(caller, search.query(start, PAGE_SIZE)).await?;
    // An empty list has no place to lose.
    let top =
        own_cursor.filter(|_| start.is_empty() && !list.executions.is_empty()).unwrap_or_else(|| search.top.clone());
    let newer = service.count_newer(caller, search.query(&top, MAX_LIST_LIMIT)).await?;
    let report = match search.is_summed() {
        true => Some(service.report(caller, search.query("", PAGE_SIZE)).await?),
        false => None,
    };
    let here = search.url(PATH, &top, &search.cursor);
    let body = html! {
        (heading(search))
        @if let Some(report) = &report { (totals(report)) }
        p #news .news {
            @if newer > 0 {
                a #newer href=(search.url(PATH, "", "")) {
                    "Show " (show::number(newer)) @if newer == u64::from(MAX_LIST_LIMIT) { " or more" } " new"
                }
            }
            @if !list.executions.is_empty() { a #export href=(search.url("/export", "", "")) download { "Export as CSV" } }
        }
        section #found .card {
            @if !list.executions.is_empty() {
                (table(viewer, "found", &list.executions, &here))
            } @else if search.filters().iter().any(|(_, part)| !part.is_empty()) {
                p.empty {
                    "Nothing matches. "
                    @if !search.search.is_empty() { "An id, a hash or an address must be whole, and so must words in old work. " }
                    a href=(PATH) { "Show all" }
                }
            } @else {
                p.empty { "No executions yet. Send one with " code { "sendonce execute transfer" } "." }
            }
        }
        nav #pages .pages aria-label="Pages" {
            @if !search.cursor.is_empty() { a #first href=(search.url(PATH, &top, "")) { "← Newest" } }
            @if let Some(cursor) = &list.next_cursor { a #older rel="next" href=(search.url(PATH, &top, cursor)) { "Older →" } }
        }
    };
    Ok(Page::live(Tab::Executions, "Executions", body).pinned_at((top != search.top).then_some(here)))
}

fn heading(search: &Search) -> Markup {
    let fields = [
        ("batch", "Batch", "text", &search.batch),
        ("since", "First day", "date", &search.since),
        ("until", "Last day", "date", &search.until),
        ("token", "Asset", "text", &search.token),
        ("chain", "Chain", "text", &search.chain),
        ("wallet", "Wallet", "text", &search.wallet),
        ("reference", "Reference", "text", &search.reference),
    ];
    html! {
        header #heading .heading {
            h1 { "Executions" @if !search.wallet.is_empty() { " of " bdi { (search.wallet) } } }
        }
        form #search .search role="search" action=(PATH) {
            input type="search" name="search" value=(search.search) spellcheck="false" autocapitalize="off"
                aria-label="Search" placeholder="Reference, key, batch, id, hash or address";
            select name="state" aria-label="State" {
                option value="" { "Any state" }
                @for state in State::ALL {
                    option value=(state) selected[search.state == state.as_str()] { (show::state_name(*state).1) }
                }
            }
            button.primary { "Search" }
            details #filters open[fields.iter().any(|(.., value)| !value.is_empty())] {
                summary { "Batch, period and more" }
                div {
                    @for (name, label, kind, value) in fields {
                        // A field for dates would drop a time that came in a link.
                        label { (label) input type=(if value.contains(':') { "text" } else { kind }) name=(name) value=(value); }
                    }
                }
            }
        }
    }
}

fn totals(report: &Report) -> Markup {
    let groups = [("Paid", &report.totals), ("Failed", &report.failed), ("Not settled", &report.unsettled)];
    html! {
        section #totals .card {
            header { h2 { "Totals" } p.hint { (show::number(report.executions)) " executions, retries included" } }
            @if let Some(warning) = report.warning() { p #unexplained .more { (warning) } }
            table.sums {
                thead { tr { @for name in ["Outcome", "Chain", "Count", "Amount"] { th scope="col" { (name) } } } }
                tbody {
                    @for (outcome, totals) in groups {
                        @for total in totals {
                            tr { td { (outcome) } td { (total.chain) } td { (show::number(total.count)) } td { (show::amount(&total.amount, total.unit())) } }
                        }
                    }
                    @for fee in &report.fees {
                        tr { td { "Fees" } td { (fee.chain) } td {} td { (show::amount(&fee.amount, &fee.symbol)) } }
                    }
                }
            }
        }
    }
}

/// A fault after the first page breaks the download off, so that half an export cannot pass for a whole one.
pub async fn export(viewer: Viewer, search: Result<Query<Search>, Refusal>) -> Response {
    let first = async {
        let Query(search) = search?;
        Ok((viewer.service.list(&viewer.caller, search.query("", MAX_LIST_LIMIT)).await?, search))
    };
    let (first, search) = match first.await {
        Ok(first) => first,
        Err(refusal) => return viewer.show(Err(refusal)),
    };
    let rest = stream::try_unfold((viewer, search, first.next_cursor), |(viewer, search, cursor)| async move {
        let Some(cursor) = cursor else { return Ok(None) };
        let page = viewer
            .service
            .list(&viewer.caller, search.query(&cursor, MAX_LIST_LIMIT))
            .await
            .map_err(std::io::Error::other)?;
        Ok(Some((executions_to_csv(&page.executions, false)?, (viewer, search, page.next_cursor))))
    });
    let pages = stream::iter([executions_to_csv(&first.executions, true)]).chain(rest);
    let headers =
        [(CONTENT_TYPE, "text/csv; charset=utf-8"), (CONTENT_DISPOSITION, "attachment; filename=\"executions.csv\"")];
    (headers, Body::from_stream(pages)).into_response()
}

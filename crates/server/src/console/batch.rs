//! A payout batch: its totals, its rows, its approval and its results.

use std::collections::BTreeSet;

use axum::extract::Request;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use sendonce_client::spreadsheet::batch_to_csv;
use sendonce_client::wire::{Batch, BatchDecision, BatchQuery, BatchRow, ListQuery, MAX_LIST_LIMIT, RowResult};
use sendonce_core::{Decision, State};

use super::form::Form;
use super::on_chain::OnChain;
use super::page::{Page, Tab};
use super::session::Viewer;
use super::show::{self, Tone, fact};
use super::upload;
use crate::http::extract::Query;
use crate::refusal::Refusal;

const ROWS_SHOWN: usize = 1_000;

fn url(path: &str, batch: &str, chain: &str) -> String {
    show::url(path, &[("batch", batch), ("chain", chain)])
}

pub fn path(batch: &Batch) -> String {
    url("/batch", &batch.batch, &batch.chain)
}

pub fn link(batch: &str, chain: Option<&str>) -> Markup {
    html! { a href=(url("/batch", batch, chain.unwrap_or_default())) { bdi { (batch) } } }
}

pub async fn list(viewer: Viewer) -> Response {
    let page = async {
        let awaiting = names(&viewer, Some(State::AwaitingApproval)).await?;
        let recent = names(&viewer, None).await?;
        let body = html! {
            header #heading .heading { h1 { "Batches" } }
            (upload::form(&viewer, &Form::default()))
            section #recent .card {
                header { h2 { "Find a batch" } p.hint { "These await approval, or are among the newest work." } }
                ul.rows {
                    @for named @ (name, chain) in awaiting.union(&recent) {
                        li {
                            @if awaiting.contains(named) { (show::badge(Tone::Warn, "To approve")) } @else { (show::badge(Tone::Plain, "Recent")) }
                            (link(name, chain.as_deref()))
                        }
                    }
                }
                form.more.search action="/batch" {
                    input name="batch" required aria-label="A batch's name" placeholder="A batch's name";
                    button { "Open" }
                }
            }
        };
        Ok(Page::still("Batches", body).under(Tab::Batches))
    };
    viewer.show(page.await)
}

/// Each with its chain.
async fn names(viewer: &Viewer, state: Option<State>) -> Result<BTreeSet<(String, Option<String>)>, Refusal> {
    let state = state.map(|state| state.to_string());
    let query = ListQuery { state, limit: Some(MAX_LIST_LIMIT), ..ListQuery::default() };
    let newest = viewer.service.list(&viewer.caller, query).await?.executions;
    Ok(newest.into_iter().filter_map(|execution| Some((execution.batch?, execution.network))).collect())
}

pub async fn page(viewer: Viewer, query: Result<Query<BatchQuery>, Refusal>) -> Response {
    let batch = async { viewer.service.batch(&viewer.caller, &query?.0).await };
    viewer.show(batch.await.map(|batch| batch_page(&viewer, &batch, &Form::default())))
}

fn batch_page(viewer: &Viewer, batch: &Batch, draft: &Form) -> Page {
    let [pending, paid] = [RowResult::Pending, RowResult::Paid].map(|result| batch.count(result));
    let standing = match batch.rows.len() {
        _ if batch.needs_approval => show::badge(Tone::Warn, "Awaits approval"),
        _ if pending > 0 => show::badge(Tone::Busy, "Being paid"),
        all if all == paid => show::badge(Tone::Good, "Paid"),
        _ => show::badge(Tone::Bad, "Not all paid"),
    };
    let body = html! {
        header #heading .heading {
            h1 { bdi { (batch.batch) } (standing) }
            p.hint {
                a #results href=(url("/batch/results", &batch.batch, &batch.chain)) download { "Download the results" } " · "
                a href=(url("/executions", &batch.batch, &batch.chain)) { "See its executions and fees" }
            }
            progress max=(batch.rows.len()) value=(batch.rows.len() - pending) aria-label="Rows that have ended" {}
        }
        (summary(viewer, batch, decisions(viewer, batch, draft)))
        (rows(viewer, batch))
    };
    Page::live(Tab::Batches, &batch.batch, body)
}

fn decisions(viewer: &Viewer, batch: &Batch, draft: &Form) -> Markup {
    let Some(seen) = &batch.seen else { return html! {} };
    let fields = html! {
        input type="hidden" name="batch" value=(batch.batch);
        input type="hidden" name="chain" value=(batch.chain);
        input type="hidden" name="seen" value=(seen) data-seen;
    };
    html! {
        @if viewer.caller.scope.may_operate() && !batch.asked_by.contains(&viewer.caller.name) {
            (draft.decision("approve", "/batch/approve", "Approve", "Every row that awaits approval is then paid.", fields.clone()))
            (draft.decision("reject", "/batch/reject", "Reject", "None of those rows is sent.", fields))
        } @else {
            p.more { "Nothing is signed until another key, an operator's or an admin's, approves it on this page." }
        }
    }
}

/// `offer` is what can be done about it.
pub fn summary(viewer: &Viewer, batch: &Batch, offer: Markup) -> Markup {
    let chain = OnChain::named(&viewer.service, Some(&batch.chain));
    let others = format!("{} of this batch's payments", show::number(batch.not_in_sheet as u64));
    html! {
        section #summary .card {
            dl.facts.across {
                (fact("Rows", Some(batch.tally())))
                (fact("Chain", Some(&batch.chain)))
                (fact("From", batch.from.as_ref().map(|from| chain.address(from))))
                (fact("Asked for by", (!batch.asked_by.is_empty()).then(|| html! { bdi { (batch.asked_by.join(", ")) } })))
                (fact("Fees, about", (batch.estimated_fees != "0").then(|| show::amount(&batch.estimated_fees, chain.symbol()))))
                (fact("Not in this sheet", (batch.not_in_sheet > 0).then_some(others)))
            }
            div.wide tabindex="0" role="region" aria-label="Totals" {
                table.sums {
                    thead { tr { @for name in ["Asset", "Total", "Paid", "New", "To approve", "Balance"] { th scope="col" { (name) } } } }
                    tbody {
                        @for total in &batch.totals {
                            tr {
                                td {
                                    bdi { (total.symbol.as_deref().unwrap_or_default()) }
                                    @if let Some(token) = &total.token { " " span.tag { "token" } " " (show::brief(token)) }
                                }
                                @for figure in [&total.total, &total.paid, &total.unsent] { td { (figure) } }
                                @for figure in [&total.awaiting_approval, &total.balance] { td { (figure.as_deref().unwrap_or_default()) } }
                            }
                        }
                    }
                }
            }
            @for note in &batch.notes { p.more.note { (show::prose(&show::sentence(note))) } }
            (offer)
        }
    }
}

pub fn rows(viewer: &Viewer, batch: &Batch) -> Markup {
    let chain = OnChain::named(&viewer.service, Some(&batch.chain));
    let mut shown: Vec<&BatchRow> = batch.rows.iter().collect();
    let is_cut = shown.len() > ROWS_SHOWN;
    let is_plain =
        |row: &BatchRow| row.resembles.is_none() && row.result < RowResult::Uncertain && row.shortfall.is_none();
    shown.sort_by_key(|row| (is_cut && is_plain(row), row.line));
    html! {
        section #rows .card {
            div.wide tabindex="0" role="region" aria-label="Rows" {
                table.sums {
                    thead {
                        tr {
                            th scope="col" { "Line" }
                            @for name in &batch.columns { th scope="col" { bdi { (name) } } }
                            @for name in ["Recipient", "Amount", "Result"] { th scope="col" { (name) } }
                        }
                    }
                    tbody {
                        @for row in shown.into_iter().take(ROWS_SHOWN) {
                            tr {
                                td { @if let Some(line) = row.line { (line) } }
                                @for cell in &row.cells { td { bdi { (cell) } } }
                                td { (chain.address(&row.recipient)) (acquaintance(row)) }
                                td { (show::amount(&row.amount, batch.asset_of(row))) }
                                td { (result(row)) }
                            }
                        }
                    }
                }
            }
            @if is_cut { p.more { "These are " (show::number(ROWS_SHOWN as u64)) " of the rows, with those that need a look first." } }
        }
    }
}

fn acquaintance(row: &BatchRow) -> Markup {
    html! {
        @if row.resembles.is_some() {
            " " (show::badge(Tone::Bad, "Look-alike"))
        } @else if row.new_recipient {
            " " (show::badge(Tone::Warn, "New"))
        }
    }
}

fn result(row: &BatchRow) -> Markup {
    let badge = match row.result {
        _ if row.awaits_approval => show::badge(Tone::Warn, "Awaits approval"),
        RowResult::Paid if row.shortfall.is_some() => show::badge(Tone::Warn, "Paid, but short"),
        RowResult::Paid => show::badge(Tone::Good, "Paid"),
        RowResult::Unsent => show::badge(Tone::Plain, "To pay"),
        RowResult::Pending => show::badge(Tone::Busy, "Pending"),
        RowResult::Uncertain => show::badge(Tone::Warn, "Uncertain"),
        RowResult::Failed => show::badge(Tone::Bad, "Failed"),
    };
    html! {
        @match &row.execution_id {
            Some(id) => a href=(show::execution_path(id)) { (badge) },
            None => (badge),
        }
        @if let Some(detail) = row.detail.as_ref().filter(|_| !row.awaits_approval) { span.hint { (show::prose(detail)) } }
    }
}

pub async fn results(viewer: Viewer, query: Result<Query<BatchQuery>, Refusal>) -> Response {
    let csv = async {
        let batch = viewer.service.batch(&viewer.caller, &query?.0).await?;
        batch_to_csv(&batch).map_err(|error| Refusal::unavailable("export_failed", error.to_string()))
    };
    let headers =
        [(CONTENT_TYPE, "text/csv; charset=utf-8"), (CONTENT_DISPOSITION, "attachment; filename=\"results.csv\"")];
    csv.await.map_or_else(|refusal| viewer.show(Err(refusal)), |csv| (headers, csv).into_response())
}

pub async fn decide(viewer: Viewer, request: Request, decision: Decision) -> Response {
    let form = match Form::read(request).await {
        Ok(form) => form,
        Err(refusal) => return viewer.show(Err(refusal)),
    };
    let query = BatchQuery { batch: form.optional("batch").unwrap_or_default(), chain: form.optional("chain") };
    let decided = async {
        let BatchQuery { batch, chain } = query.clone();
        let request = BatchDecision { batch, chain, seen: form.required("seen")?, note: form.required("note")? };
        viewer.service.decide_on_batch(&viewer.caller, decision, &request).await
    };
    let Err(refusal) = decided.await else {
        return Redirect::to(&url("/batch", &query.batch, query.chain.as_deref().unwrap_or_default())).into_response();
    };
    let batch = viewer.service.batch(&viewer.caller, &query).await.ok();
    viewer.refuse(&refusal, form, |draft| Some(batch_page(&viewer, &batch?, draft)))
}

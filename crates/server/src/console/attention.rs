//! The front page: what needs a person, and how the work is going.

use std::collections::{BTreeSet, HashSet};

use axum::http::HeaderMap;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use sendonce_client::wire::{Attention, Shortlist, StrandedWork, Wallet, WalletList};
use serde::Deserialize;

use super::guard::header;
use super::page::{self, Page, Tab};
use super::session::{Viewer, local, sign_in_page};
use super::show::Tone;
use super::table::table;
use super::{batch, plot, show, wallets};
use crate::http::Shared;
use crate::http::extract::Query;
use crate::refusal::Refusal;

#[derive(Deserialize)]
pub struct FrontQuery {
    next: Option<String>,
    span: Option<String>,
}

pub async fn front_page(service: Shared, headers: HeaderMap, query: Result<Query<FrontQuery>, Refusal>) -> Response {
    match (Viewer::of(&service, &headers).await, query.map(|query| query.0)) {
        (Err(refusal), _) | (_, Err(refusal)) => page::refused(None, &refusal, "/"),
        (Ok(Some(_)), Ok(FrontQuery { next: Some(next), .. })) => Redirect::to(local(Some(&next))).into_response(),
        (Ok(Some(viewer)), Ok(query)) => {
            viewer.show(attention_page(&viewer, plot::Span::named(query.span.as_deref())).await)
        }
        (Ok(None), Ok(query)) => {
            sign_in_page(local(query.next.as_deref()), None, header(&headers, "sec-fetch-site") == Some("cross-site"))
        }
    }
}

async fn attention_page(viewer: &Viewer, span: plot::Span) -> Result<Page, Refusal> {
    let Attention {
        wallets: WalletList { wallets, stranded: stranded_work },
        awaiting_approval,
        uncertain,
        overdue,
        waiting,
        unpaid,
        is_unlisted,
    } = viewer.service.attention(&viewer.caller).await?;
    let (bucket, buckets) = span.buckets();
    let activity = viewer.service.activity(&viewer.caller, bucket, buckets).await?;
    let mut troubles = troubles(&wallets);
    troubles.extend(stranded_work.iter().map(stranded));
    let calm =
        [&awaiting_approval, &uncertain, &overdue, &waiting, &unpaid].iter().all(|list| list.executions.is_empty())
            && troubles.is_empty();
    let title = if calm { "Nothing needs attention" } else { "Needs attention" };
    let total = |count: fn(&Wallet) -> u64| show::number(wallets.iter().map(count).fold(0, u64::saturating_add));
    let body = html! {
        header #heading .heading {
            h1.calm[calm] { (title) }
            p.hint {
                @if calm { "No execution is uncertain, overdue, held up or unpaid, and no wallet is in trouble. " }
                (total(|wallet| wallet.queued)) " queued, " (total(|wallet| wallet.in_flight)) " in flight."
                @if is_unlisted { " Uncertain and overdue executions cannot be read from the journal." }
                @if overdue.cut_short && overdue.executions.is_empty() { " Only the newest were checked for delay." }
            }
        }
        (shortlist(viewer, "Uncertain", "These wait for your decision, or for more evidence.", &uncertain, "uncertain"))
        (shortlist(viewer, "Approvals", "These are not sent until another key approves them.", &awaiting_approval, "awaiting_approval"))
        @if !troubles.is_empty() {
            section #wallets .card {
                header { h2 { "Wallets" } }
                ul.rows { @for trouble in &troubles { (trouble) } }
            }
        }
        (shortlist(viewer, "Overdue", "These may still land, so do not send them again.", &overdue, "sent_unmined"))
        (shortlist(viewer, "Waiting", "These are held up by fees, funds, a node or the signer.", &waiting, "decided_unsent"))
        (shortlist(viewer, "Unpaid", "These may still be owed. Nobody has retried or closed them.", &unpaid, "abandoned"))
        @if !viewer.caller.own_work_only { (plot::plot(&activity, span)) }
    };
    Ok(Page::live(Tab::Attention, title, body))
}

fn troubles(wallets: &[Wallet]) -> Vec<Markup> {
    let row = |wallet: &Wallet, subject: &str, trouble: wallets::Trouble| {
        html! {
            li.trouble {
                (show::badge(trouble.tone, trouble.name))
                a href={ "/wallets#" (wallets::anchor(wallet)) } { (subject) }
                p { (trouble.explanation) }
            }
        }
    };
    let mut rows = Vec::new();
    let mut chains = HashSet::new();
    for wallet in wallets {
        let subject = format!("{} on {}", wallet.name, wallet.chain);
        rows.extend(wallets::troubles(wallet).into_iter().map(|trouble| row(wallet, &subject, trouble)));
    }
    for wallet in wallets.iter().filter(|wallet| chains.insert(&wallet.chain)) {
        rows.extend(wallets::provider_trouble(wallet).map(|trouble| row(wallet, &wallet.chain, trouble)));
    }
    rows
}

fn stranded(work: &StrandedWork) -> Markup {
    html! {
        li.trouble {
            (show::badge(Tone::Bad, "Stranded"))
            a href=(show::url("/executions", &[("wallet", &work.wallet)])) { (work.wallet) " on " (work.chain) }
            p { (show::prose(&show::sentence(&work.summary()))) " " (work.next_step) }
        }
    }
}

fn shortlist(viewer: &Viewer, title: &str, about: &str, list: &Shortlist, state: &str) -> Markup {
    let awaiting = list.executions.iter().filter(|_| state == "awaiting_approval");
    let batches: BTreeSet<_> =
        awaiting.filter_map(|row| Some((row.batch.as_deref()?, row.network.as_deref()))).collect();
    html! {
        @if !list.executions.is_empty() {
            section.card id=(title.to_lowercase()) {
                header { h2 { (title) } p.hint { (about) } }
                @for (name, chain) in batches {
                    p.more { "The batch " (batch::link(name, chain)) " can be approved as a whole." }
                }
                (table(viewer, &title.to_lowercase(), &list.executions, "/"))
                @if list.cut_short { p.more { a href=(show::url("/executions", &[("state", state)])) { "See more" } } }
            }
        }
    }
}

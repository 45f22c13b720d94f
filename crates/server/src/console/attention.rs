//! The front page: what needs a person, and how the work is going.

use std::collections::HashSet;

use maud::{Markup, html};
use sendonce_client::wire::Wallet;

use super::page::{Page, Tab};
use super::session::Viewer;
use super::{executions, plot, show, wallets};
use crate::refusal::Refusal;
use crate::service::{Attention, Few};

pub async fn page(viewer: &Viewer, span: plot::Span) -> Result<Page, Refusal> {
    let Attention { wallets, uncertain, overdue } = viewer.service.attention(&viewer.caller).await?;
    let (bucket, buckets) = span.buckets();
    let activity = viewer.service.activity(&viewer.caller, bucket, buckets).await?;
    let troubles = troubles(&wallets);
    let calm = uncertain.executions.is_empty() && overdue.executions.is_empty() && troubles.is_empty();
    let title = if calm { "Nothing needs attention" } else { "Needs attention" };
    let total = |count: fn(&Wallet) -> u64| show::number(wallets.iter().map(count).fold(0, u64::saturating_add));
    let body = html! {
        header #heading .heading {
            h1.calm[calm] { (title) }
            p.hint {
                @if calm { "No execution is uncertain or overdue, and no wallet is in trouble. " }
                (total(|wallet| wallet.queued)) " queued, " (total(|wallet| wallet.in_flight)) " in flight."
                @if overdue.cut_short && overdue.executions.is_empty() { " Only the newest were checked for delay." }
            }
        }
        (few(viewer, "Uncertain", "These wait for your decision, or for more evidence.", &uncertain, "uncertain"))
        @if !troubles.is_empty() {
            section #wallets .card {
                header { h2 { "Wallets" } }
                ul.rows { @for trouble in &troubles { (trouble) } }
            }
        }
        (few(viewer, "Overdue", "These may still land, so do not send them again.", &overdue, "sent_unmined"))
        (plot::plot(&activity, span))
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
    let (mut rows, mut chains) = (Vec::new(), HashSet::new());
    for wallet in wallets {
        let subject = format!("{} on {}", wallet.name, wallet.chain);
        rows.extend(wallets::troubles(wallet).into_iter().map(|trouble| row(wallet, &subject, trouble)));
    }
    for wallet in wallets.iter().filter(|wallet| chains.insert(&wallet.chain)) {
        rows.extend(wallets::provider_trouble(wallet).map(|trouble| row(wallet, &wallet.chain, trouble)));
    }
    rows
}

fn few(viewer: &Viewer, title: &str, about: &str, few: &Few, state: &str) -> Markup {
    html! {
        @if !few.executions.is_empty() {
            section.card id=(title.to_lowercase()) {
                header { h2 { (title) } p.hint { (about) } }
                (executions::table(viewer, &few.executions))
                @if few.cut_short { p.more { a href=(show::url("/executions", &[("state", state)])) { "See more" } } }
            }
        }
    }
}

//! The front page: what needs a person, and how the work is going.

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
    let troubled: Vec<_> = wallets.iter().map(|wallet| (wallet, wallets::troubles(wallet))).collect();
    let troubled: Vec<_> = troubled.into_iter().filter(|(_, troubles)| !troubles.is_empty()).collect();
    let calm = uncertain.executions.is_empty() && overdue.executions.is_empty() && troubled.is_empty();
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
        (few(viewer, "Uncertain", "Nothing is sent for these until you decide, or evidence settles them.", &uncertain, "uncertain"))
        @if !troubled.is_empty() {
            section #wallets .card {
                header { h2 { "Wallets" } }
                ul.rows {
                    @for (wallet, troubles) in &troubled {
                        @for trouble in troubles {
                            li.trouble {
                                (show::badge(trouble.tone, trouble.name))
                                a href={ "/wallets#" (wallets::anchor(wallet)) } { (wallet.name) " on " (wallet.chain) }
                                p { (trouble.explanation) }
                            }
                        }
                    }
                }
            }
        }
        (few(viewer, "Overdue", "These may still land, so do not send them again.", &overdue, "sent_unmined"))
        (plot::plot(&activity, span))
    };
    Ok(Page::live(Tab::Attention, title, body))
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

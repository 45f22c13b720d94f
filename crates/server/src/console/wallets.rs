//! Wallets: their funds, queues and providers.

use axum::response::Response;
use maud::{Markup, html};
use sendonce_client::wire::{ProviderHealth, Wallet};
use sendonce_core::step::Event;

use super::form::Form;
use super::on_chain::OnChain;
use super::page::{Page, Tab};
use super::session::Viewer;
use super::show::{self, Tone};
use super::{outside, pausing};
use crate::service::wallet_next_step;

pub struct Trouble {
    pub tone: Tone,
    pub name: &'static str,
    pub explanation: Markup,
}

pub fn troubles(wallet: &Wallet) -> Vec<Trouble> {
    let mut troubles = Vec::new();
    let mut add = |tone, name, explanation| troubles.push(Trouble { tone, name, explanation });
    if let Some(error) = &wallet.stopped_by {
        let step = wallet_next_step(Event::Stopped, &wallet.name);
        add(Tone::Bad, "Stopped", html! { "It sends nothing, after an internal error: " bdi { (error) } ". " (step) });
    }
    if let Some(reason) = &wallet.pause_reason {
        // The code before the colon is for programs.
        let detail = reason.split_once(": ").map_or(reason.as_str(), |(_, detail)| detail);
        add(Tone::Warn, "Paused", html! { "It takes no new work: " bdi { (detail) } });
    }
    if let Some(id) = &wallet.blocked_by {
        let step = wallet_next_step(Event::Blocked, &wallet.name);
        add(Tone::Bad, "Blocked", html! { (step.trim_end_matches('.')) ": " (show::execution_link(id)) });
    }
    if let Some(nonce) = wallet.pending_outside_nonce {
        let explanation =
            html! { "An outside transaction with nonce " (nonce) " is in a pool. New work waits for it." };
        add(Tone::Warn, "Held up", explanation);
    }
    if wallet.marked_count > 0 {
        let explanation = html! {
            "Transactions with our mark that the journal lacks: " (show::number(wallet.marked_count))
            ". Each goes back to its idempotency key when a client repeats that."
        };
        add(Tone::Warn, "Lost work", explanation);
    }
    if wallet.unmarked_count() > 0 {
        let explanation = html! {
            "Transactions with no mark that the journal lacks: " (show::number(wallet.unmarked_count()))
            ". After a restore or a lost journal they are likely its payments, so do not dismiss them: "
            "a client that repeats the key of a dismissed one is paid again. "
            "Dismiss only what you sent with another tool. If neither explains them, the key is stolen."
        };
        add(Tone::Warn, "Outside use", explanation);
    }
    let step = wallet_next_step(Event::LowBalance, &wallet.name);
    for shortage in &wallet.shortages {
        add(Tone::Warn, "Low balance", html! { bdi { (show::sentence(&shortage.to_string())) } " " (step) });
    }
    if wallet.low_balance && wallet.shortages.is_empty() {
        add(Tone::Warn, "Low balance", html! { (step) });
    }
    troubles
}

/// The providers are the chain's, so all of its wallets share this.
pub fn provider_trouble(wallet: &Wallet) -> Option<Trouble> {
    let failing: Vec<_> = wallet.providers.iter().filter(|provider| !provider.healthy).collect();
    let (tone, name, outlook) = match failing.len() {
        0 => return None,
        count if count == wallet.providers.len() => (Tone::Bad, "No provider", "Work waits until one is back."),
        _ => (Tone::Warn, "Provider", "Work goes on through the others."),
    };
    let explanation = html! {
        "Failing or behind: "
        @for (index, provider) in failing.iter().enumerate() { @if index > 0 { ", " } code { (provider.name) } }
        ". " (outlook)
    };
    Some(Trouble { tone, name, explanation })
}

/// Names in a configuration can hold anything, and this goes into a URL and a header.
pub fn anchor(wallet: &Wallet) -> String {
    format!("wallet-{}", alloy_primitives::hex::encode(format!("{}/{}", wallet.name, wallet.chain)))
}

fn balance(wallet: &Wallet) -> Markup {
    wallet.balance.as_ref().map_or_else(|| html! { "–" }, |balance| show::amount(balance, &wallet.symbol))
}

pub async fn page(viewer: Viewer) -> Response {
    viewer
        .show(viewer.service.wallets(&viewer.caller).await.map(|list| render(&viewer, &list.wallets, &Form::default())))
}

pub fn render(viewer: &Viewer, wallets: &[Wallet], draft: &Form) -> Page {
    let body = html! {
        header #heading .heading { h1 { "Wallets" } }
        @for wallet in wallets { (card(viewer, wallet, draft)) }
        @if wallets.is_empty() {
            section #none .card {
                p.empty { "This organisation has no wallet. Add one to " code { "sendonce.toml" } "." }
            }
        }
    };
    Page::live(Tab::Wallets, "Wallets", body)
}

fn card(viewer: &Viewer, wallet: &Wallet, draft: &Form) -> Markup {
    let id = anchor(wallet);
    let chain = OnChain::named(&viewer.service, Some(&wallet.chain));
    let troubles = troubles(wallet);
    let listed = |state: &str| show::url("/executions", &[("wallet", &wallet.name), ("state", state)]);
    let counts = [
        ("Queued", wallet.queued, "decided_unsent"),
        ("In flight", wallet.in_flight, ""),
        ("Uncertain", wallet.uncertain, "uncertain"),
    ];
    html! {
        section.card.wallet id=(id) {
            header {
                h2 { (wallet.name) span.hint { " on " (wallet.chain) } }
                p.hint { (chain.address(wallet.deposit_address.as_ref().unwrap_or(&wallet.address))) }
            }
            dl.figures {
                (show::fact("Balance", Some(html! {
                    (balance(wallet))
                    @for token in &wallet.tokens {
                        span.token { (show::amount(token.balance.as_deref().unwrap_or("–"), token.name.as_ref().unwrap_or(&token.address))) }
                    }
                })))
                @for (name, count, state) in counts {
                    (show::fact(name, Some(html! {
                        @if count > 0 { a href=(listed(state)) { (show::number(count)) } } @else { "0" }
                    })))
                }
            }
            ul.rows id={ (id) "-troubles" } {
                @for trouble in &troubles {
                    li { (show::badge(trouble.tone, trouble.name)) p { (trouble.explanation) } }
                }
                @if let Some(step) = wallet.next_step.as_ref().filter(|_| troubles.is_empty()) {
                    li { (show::badge(Tone::Busy, "Waiting")) p { bdi { (step) } } }
                }
            }
            @if wallet.deposit_address.is_some() && !viewer.caller.own_work_only {
                p.more { a href=(show::url("/coins", &[("wallet", &wallet.name)])) { "Coins and pending deposits" } }
            }
            div id={ (id) "-providers" } {
                (providers("Providers", &wallet.providers))
                @if !wallet.private_providers.is_empty() { (providers("Private providers", &wallet.private_providers)) }
            }
            div id={ (id) "-unexplained" } { (outside::list(wallet, chain)) }
            @if viewer.caller.scope.may_operate() { (pausing::offer(wallet, &id, draft)) }
        }
    }
}

fn providers(title: &str, providers: &[ProviderHealth]) -> Markup {
    html! {
        h3 { (title) }
        ul.rows {
            @for provider in providers {
                li {
                    @if provider.healthy { (show::badge(Tone::Good, "Healthy")) }
                    @else { (show::badge(Tone::Bad, "Unhealthy")) }
                    p {
                        code { (provider.name) }
                        @if let Some(height) = provider.height { " at block " (height) }
                        span.hint {
                            "Calls: " (show::number(provider.calls)) " sent, "
                            (show::number(provider.throttled_calls)) " throttled, "
                            (show::number(provider.waiting_calls)) " waiting. "
                            @match provider.calls_per_second {
                                Some(rate) => { "Limit: " (rate) " a second." }
                                None => "No rate limit is known.",
                            }
                        }
                        @if let Some(error) = &provider.error { span.hint { bdi { (error) } } }
                    }
                }
            }
        }
    }
}

//! Wallets: their funds, queues and providers, and the decisions to pause and unpause them.

use axum::extract::Request;
use axum::response::Response;
use maud::{Markup, html};
use sendonce_client::wire::{ProviderHealth, Wallet, WalletDecision};
use sendonce_core::step::Event;

use super::form::{self, Form};
use super::on_chain::OnChain;
use super::outside;
use super::page::{Page, Tab};
use super::session::Viewer;
use super::show::{self, Tone};
use crate::refusal::Refusal;
use crate::service::wallet_next_step;

const PATH: &str = "/wallets";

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
            "Transactions that the key signed elsewhere: " (show::number(wallet.unmarked_count()))
            ". If nobody of yours sent them, the key is stolen. Otherwise dismiss them."
        };
        add(Tone::Warn, "Outside use", explanation);
    }
    if wallet.low_balance {
        let step = wallet_next_step(Event::LowBalance, &wallet.name);
        add(Tone::Warn, "Low balance", html! { "It holds " (balance(wallet)) ". " (step) });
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
    let page = viewer.service.wallets(&viewer.caller).await.map(|list| {
        let body = html! {
            header #heading .heading { h1 { "Wallets" } }
            @for wallet in &list.wallets { (card(&viewer, wallet)) }
            @if list.wallets.is_empty() {
                section #none .card {
                    p.empty { "This organisation has no wallet. Add one to " code { "sendonce.toml" } "." }
                }
            }
        };
        Page::live(Tab::Wallets, "Wallets", body)
    });
    viewer.show(page)
}

pub async fn decide(viewer: Viewer, request: Request) -> Response {
    let decided = async {
        let form = Form::read(request).await?;
        let paused =
            form.required("paused")?.parse().map_err(|_| Refusal::invalid("paused", "must be true or false"))?;
        let since_block = form.optional("sinceBlock").map(|block| block.parse()).transpose();
        let decision = WalletDecision {
            note: Some(form.required("note")?),
            chain: Some(form.required("chain")?.into()),
            since_block: since_block.map_err(|_| Refusal::invalid("sinceBlock", "must be a block's number"))?,
            dismiss: form.all("dismiss").collect(),
            dismiss_all: false,
            keep_marked: false,
            waive_reading: form.optional("waiveReading").is_some(),
            replace_pending: form.optional("replacePending").is_some(),
        };
        let name = form.required("wallet")?;
        if form.optional("seenRunning").is_some() {
            require_running(&viewer, &name, &form.required("chain")?).await?;
        }
        let list = viewer.service.set_paused(&viewer.caller, &name, paused, &decision).await?;
        Ok(format!("{PATH}#{}", list.wallets.first().map(anchor).unwrap_or_default()))
    };
    viewer.go_on(decided.await, PATH)
}

/// Dismissing and replacing unpause as well, and must not lift a pause that their page did not show.
async fn require_running(viewer: &Viewer, name: &str, chain: &str) -> Result<(), Refusal> {
    let wallets = viewer.service.wallets(&viewer.caller).await?.wallets;
    match wallets.iter().any(|wallet| wallet.name == name && wallet.chain == chain && wallet.paused) {
        true => Err(Refusal::not_allowed("go on", "the wallet has been paused since; read why first")),
        false => Ok(()),
    }
}

fn card(viewer: &Viewer, wallet: &Wallet) -> Markup {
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
                (show::fact("Balance", Some(balance(wallet))))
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
            div id={ (id) "-providers" } {
                (providers("Providers", &wallet.providers))
                @if !wallet.private_providers.is_empty() { (providers("Private providers", &wallet.private_providers)) }
            }
            div id={ (id) "-unexplained" } { (outside::list(wallet, chain)) }
            @if viewer.caller.scope.may_operate() { (decisions(wallet, &id)) }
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

fn decisions(wallet: &Wallet, id: &str) -> Markup {
    let decision = |name: &str, paused: bool, title: &str, effect: &str, fields: Markup| {
        let fields = html! {
            input type="hidden" name="wallet" value=(wallet.name);
            input type="hidden" name="chain" value=(wallet.chain);
            input type="hidden" name="paused" value=(paused);
            @if !wallet.paused && !paused { input type="hidden" name="seenRunning" value="true"; }
            (fields)
        };
        form::decision(&format!("{id}-{name}"), PATH, title, effect, fields)
    };
    let waive = html! {
        @if wallet.surveying {
            @let effect = "Goes on without reading the rest. A payment that was not read can then be made again.";
            (decision("waive", false, "Skip the reading", effect, html! { input type="hidden" name="waiveReading" value="true"; }))
        }
    };
    let replace = html! {
        @if wallet.pending_outside_nonce.is_some() {
            @let title = if wallet.paused { "Unpause, and replace what is pending" } else { "Replace what is pending" };
            @let effect = "Races the pending outside transactions with ones that pay nobody. The chain decides which win.";
            (decision("replace", false, title, effect, html! { input type="hidden" name="replacePending" value="true"; }))
        }
    };
    let dismissals = outside::dismissals(wallet, id);
    if !wallet.paused {
        let effect = "Refuses new work and signs none of the queue. What is in flight goes on.";
        return html! {
            (decision("pause", true, "Pause", effect, html! {}))
            @if let Some(ticks) = dismissals {
                (decision("dismiss", false, "Dismiss", "Stops outside transactions from holding equal payments.", ticks))
            }
            (replace)
            (waive)
        };
    }
    let since =
        html! { label { "Back to block" input name="sinceBlock" inputmode="numeric" pattern="[0-9]+" required; } };
    html! {
        (decision("unpause", false, "Unpause", "Takes new work again, and sends the queue.", dismissals.unwrap_or_default()))
        (decision("survey", true, "Read further back", "Looks for older transactions that the journal lacks.", since))
        (replace)
        (waive)
    }
}

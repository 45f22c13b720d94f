//! Credentials, and their use against their caps.

use axum::response::Response;
use maud::{Markup, html};
use sendonce_client::wire::{CapUse, KeyInfo};
use sendonce_core::policy::Scope;
use sendonce_core::{Decimal, NATIVE, U256};

use super::on_chain::OnChain;
use super::page::{Page, Tab};
use super::session::Viewer;
use super::show::{self, Tone, fact};
use crate::clock;

const NEARLY_FULL_PERCENT: u8 = 80;

pub async fn page(viewer: Viewer) -> Response {
    let page = viewer.service.visible_keys(&viewer.caller).await.map(|mut keys| {
        keys.sort_by_key(|key| ended(key).is_some());
        let body = html! {
            header #heading .heading {
                h1 { "Keys" }
                p.hint {
                    "Use is what was spent or reserved in the last 24 hours. "
                    @if viewer.caller.scope == Scope::Admin { "Create, change and revoke keys with " code { "sendonce key" } "." }
                    @else { "Only an admin sees the other keys." }
                }
            }
            @for key in &keys { (card(&viewer, key)) }
            @if keys.is_empty() {
                section #none .card { p.empty { "No key has been created. You are signed in with the server's own." } }
            }
        };
        Page::live(Tab::Keys, "Keys", body)
    });
    viewer.show(page)
}

fn ended(key: &KeyInfo) -> Option<&'static str> {
    // Times of one format sort as text.
    let expired = key.expires_at.as_ref().is_some_and(|expiry| *expiry <= clock::show(clock::now()));
    key.revoked_at.as_ref().map(|_| "Revoked").or(expired.then_some("Expired"))
}

fn card(viewer: &Viewer, key: &KeyInfo) -> Markup {
    let lines = |lines: Vec<Markup>| (!lines.is_empty()).then(|| html! { @for line in &lines { div { (line) } } });
    let codes = |texts: &[String]| lines(texts.iter().map(|text| html! { code { bdi { (text) } } }).collect());
    let per_transaction = key.tx_caps.iter().map(|cap| {
        html! {
            (cap.amount.as_str()) " " (asset(viewer, cap.chain.as_str(), &cap.asset))
        }
    });
    html! {
        section.card id=(key.id) {
            header {
                h2 {
                    bdi { (key.name) } " " (show::badge(Tone::Plain, &key.scope))
                    @if let Some(ended) = ended(key) { " " (show::badge(Tone::Bad, ended)) }
                    @else if key.no_cap { " " (show::badge(Tone::Warn, "No cap")) }
                    @if key.id == viewer.caller.id { " " (show::badge(Tone::Busy, "You")) }
                }
                code.hint { (key.id) }
            }
            ul.rows {
                @for cap in &key.daily_caps { (gauge(viewer, "Daily cap", cap)) }
                @for cap in &key.approval_above { (gauge(viewer, "Without approval", cap)) }
                @for cap in &key.fee_budgets { (gauge(viewer, "Fee budget", cap)) }
            }
            dl.facts.across {
                (fact("Organisation", Some(html! { bdi { (key.org) } })))
                (fact("Created", Some(show::time(&key.created_at))))
                (fact("Expires", key.expires_at.as_deref().map(show::time)))
                (fact("Revoked", key.revoked_at.as_deref().map(show::time)))
                (fact("Requests a second", key.rate_limit))
                (fact("A write waits", key.wait_seconds.map(|seconds| format!("Up to {seconds} s"))))
                (fact("Idempotency key", key.allow_keyless.then_some("May be left out")))
                (fact("Most in one transaction", lines(per_transaction.collect())))
                (fact("Sees", (!key.read_all).then_some("Only its own work")))
                (fact("Sends from", codes(&key.wallets)))
                (fact("Its keys begin with", codes(key.key_prefix.as_slice())))
                (fact("May call", codes(&key.allow)))
                (fact("Deployments", key.allow_deploy.then_some("Allowed")))
                (fact("May pay", codes(&key.allow_recipients)))
            }
        }
    }
}

fn asset(viewer: &Viewer, chain: &str, asset: &str) -> Markup {
    html! {
        @if asset == NATIVE { (OnChain::named(&viewer.service, Some(chain)).symbol()) }
        @else { "token " (show::brief(asset)) }
        " on " (chain)
    }
}

fn gauge(viewer: &Viewer, name: &str, cap: &CapUse) -> Markup {
    let percent = percent_used(&cap.used, &cap.amount).unwrap_or(100);
    html! {
        li.gauge {
            span.hint { (name) }
            p {
                strong { (show::amount(&cap.used, "")) } "of " (cap.amount) " " (asset(viewer, &cap.chain, &cap.asset))
            }
            progress.full[percent >= NEARLY_FULL_PERCENT] max="100" value=(percent) aria-label={ (name) " used" } {}
        }
    }
}

/// Rounded up, so that the least use shows. None for a cap of nothing.
fn percent_used(used: &str, cap: &str) -> Option<u8> {
    let places = [used, cap].iter().filter_map(|text| text.split_once('.')).map(|(_, places)| places.len()).max();
    let units = |text| Decimal::parse(text).ok()?.to_units(places.unwrap_or(0).try_into().ok()?).ok();
    let used = units(used)?;
    let cap = units(cap).filter(|cap| !cap.is_zero())?;
    Some(used.min(cap).saturating_mul(U256::from(100)).div_ceil(cap).saturating_to())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn use_is_a_share_of_the_cap() {
        let cases = [("0", "5"), ("0.000001", "5"), ("0.25", "0.5"), ("7", "5"), ("0", "0")];
        assert_eq!(cases.map(|(used, cap)| percent_used(used, cap)), [Some(0), Some(1), Some(50), Some(100), None]);
    }
}

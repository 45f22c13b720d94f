//! Offers the decisions on a wallet, and carries out the one that is chosen.

use axum::extract::Request;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use sendonce_client::wire::{Wallet, WalletDecision};

use super::form::{self, Form};
use super::session::Viewer;
use super::{outside, wallets};
use crate::refusal::Refusal;

const PATH: &str = "/wallets";

pub async fn decide(viewer: Viewer, request: Request) -> Response {
    let form = match Form::read(request).await {
        Ok(form) => form,
        Err(refusal) => return viewer.show(Err(refusal)),
    };
    match apply(&viewer, &form).await {
        Ok(anchor) => Redirect::to(&format!("{PATH}#{anchor}")).into_response(),
        Err(refusal) => {
            let list = viewer.service.wallets(&viewer.caller).await.ok();
            viewer.refuse(&refusal, form, |draft| Some(wallets::render(&viewer, &list?.wallets, draft)))
        }
    }
}

/// Gives the wallet's anchor.
async fn apply(viewer: &Viewer, form: &Form) -> Result<String, Refusal> {
    let paused = form.required("paused")?.parse().map_err(|_| Refusal::invalid("paused", "must be true or false"))?;
    let chain = form.required("chain")?;
    let decision = WalletDecision {
        note: Some(form.required("note")?),
        chain: Some(chain.as_str().into()),
        since_block: form.number("sinceBlock")?,
        dismiss: form.all("dismiss").collect(),
        waive_reading: form.optional("waiveReading").is_some(),
        replace_pending: form.optional("replacePending").is_some(),
        seen: form.number("seen")?.map(|revision| (chain, revision)).into_iter().collect(),
        ..WalletDecision::default()
    };
    let list = viewer.service.set_paused(&viewer.caller, &form.required("wallet")?, paused, &decision).await?;
    Ok(list.wallets.first().map(wallets::anchor).unwrap_or_default())
}

pub fn offer(wallet: &Wallet, id: &str, draft: &Form) -> Markup {
    let decision = |name: &str, paused: bool, title: &str, effect: &str, fields: Markup| {
        let fields = html! {
            input type="hidden" name="wallet" value=(wallet.name);
            input type="hidden" name="chain" value=(wallet.chain);
            input type="hidden" name="paused" value=(paused);
            (form::seen(wallet.revision))
            (fields)
        };
        draft.decision(&format!("{id}-{name}"), PATH, title, effect, fields)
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
                (decision("dismiss", false, "Dismiss", "Only for what another tool sent. A lost payment that is dismissed can be made again.", ticks))
            }
            (replace)
            (waive)
        };
    }
    let since = html! { label { "Back to block" input name="sinceBlock" value=[draft.optional("sinceBlock")] inputmode="numeric" pattern="[0-9]+" required; } };
    html! {
        (decision("unpause", false, "Unpause", "Takes new work again, and sends the queue.", dismissals.unwrap_or_default()))
        (decision("survey", true, "Read further back", "Looks for older transactions that the journal lacks.", since))
        (replace)
        (waive)
    }
}

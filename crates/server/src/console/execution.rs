//! One execution: how it stands, what may be decided, and how it got there.

use axum::response::Response;
use maud::{Markup, html};
use sendonce_client::wire::Execution;
use sendonce_core::{Reason, State, WireStatus};

use super::on_chain::OnChain;
use super::page::{Page, Tab};
use super::session::Viewer;
use super::show::{self, fact};
use super::{decisions, timeline};
use crate::clock;
use crate::http::extract::Named;
use crate::refusal::Refusal;
use crate::service::Dossier;

pub async fn page(viewer: Viewer, id: Result<Named<String>, Refusal>) -> Response {
    let dossier = async { viewer.service.dossier(&viewer.caller, &id?.0).await }.await;
    viewer.show(dossier.map(|dossier| render(&viewer, &dossier)))
}

fn render(viewer: &Viewer, dossier: &Dossier) -> Page {
    let execution = &dossier.execution;
    let chain = OnChain::named(&viewer.service, execution.network.as_deref());
    let body = html! {
        header #heading .heading {
            h1 { span { (show::action(execution)) } (show::state(execution)) }
            @if let Some(action) = &execution.action { p #recipient { "To " code { (action.to) } } }
            p.hint #standing { (standing(dossier)) }
        }
        div #columns .columns {
            div {
                @if dossier.status.state == State::Uncertain { (doubt(dossier)) }
                (decisions::offer(viewer, dossier, chain))
                (timeline::timeline(dossier, chain))
            }
            (facts(dossier, chain))
        }
    };
    Page::live(Tab::Executions, format!("Execution {}", execution.execution_id), body)
}

fn standing(Dossier { execution, status, .. }: &Dossier) -> Markup {
    html! {
        @match status.wire {
            WireStatus::Completed => "The work was done. ",
            WireStatus::Failed => "The work was not done. ",
            WireStatus::Unconfirmed => "The outcome is not known, so do not send this work again. ",
            WireStatus::Pending | WireStatus::Running => {}
        }
        @if let Some(detail) = &status.detail {
            bdi { @if status.state == State::Resolved { (detail) } @else { (show::sentence(detail)) } } " "
        }
        @match &status.waiting_for {
            Some(_) if status.state == State::Uncertain => {}
            Some(wait) => { "It waits for " bdi { (wait) } ". " }
            None if !status.is_final => "Its block is not final yet, and is still watched. ",
            None => {}
        }
        @if let Some(retry) = &execution.retried_as {
            span.next { "It was retried as " (show::execution_link(retry)) "." }
        }
        @if execution.closed { span.next { "It is closed, and can never be retried." } }
    }
}

/// A heading, and what that likely means for the money.
pub fn meaning(reason: Reason) -> (&'static str, &'static str) {
    match reason {
        Reason::ForeignTransaction => (
            "Another transaction took its place",
            "Something else holds this wallet's key, such as a wallet app or a script. If its transaction did the same \
             work, the recipient has been paid. If not, this work has not been done.",
        ),
        Reason::SlotSpentByUnknown => (
            "Its place was taken, and no provider shows by what",
            "Most often the transaction is ours, and the providers have dropped that part of history.",
        ),
        Reason::InputLost => (
            "A coin that it spends is gone",
            "It cannot be mined as it is, but could be if a reorg brings the coin back.",
        ),
        Reason::ProvidersDisagree => (
            "The providers disagree about it",
            "One of them is on another fork or serves wrong data. The transaction may well have been mined.",
        ),
        Reason::RelayOutcomeUnknown => (
            "The relay has not said what became of it",
            "The request may have reached the relay, which may have sent it or may still do so.",
        ),
        Reason::EffectNotObserved => (
            "It was mined, but its effect was not seen",
            "The contract did not revert, yet did not log what it should have. A token that returns false does this, \
             and then nothing has moved. A token with unusual logs does too, and then the recipient has been paid.",
        ),
        Reason::JournalBehindChain => (
            "The journal is behind the chain",
            "The journal was restored or lost, so this may have been paid in the part that is missing.",
        ),
        Reason::PossiblyPaidBefore => (
            "The same work may have been paid before",
            "Either a client is repeating a request that a lost journal held, or this is new work that looks alike.",
        ),
        _ => ("Its outcome is not known", "The evidence allows no automatic step."),
    }
}

fn doubt(Dossier { execution, status, .. }: &Dossier) -> Markup {
    let Some(reason) = status.reason else { return html! {} };
    let (heading, meaning) = meaning(reason);
    html! {
        section #doubt .card.warn {
            header { h2 { (heading) } code.hint { (reason) } }
            div.prose {
                h3 { "Evidence" }
                ul { @for sentence in &status.evidence { li { (show::prose(sentence)) } } }
                h3 { "What it likely means" }
                p { (meaning) }
                @if let Some(step) = &execution.next_step {
                    h3 { "What to do" } p { (step.replace("not_executed", "not executed")) }
                }
            }
        }
    }
}

fn facts(Dossier { execution, status, asked_by, .. }: &Dossier, chain: OnChain) -> Markup {
    let Execution { execution_id, action, wallet, from, network, .. } = execution;
    let (intent, action) = (&status.intent, action.as_ref());
    let code = |text: &String| html! { code { bdi { (text) } } };
    let text = |text: &String| html! { bdi { (text) } };
    let receipt = status.proof.as_ref().and_then(|(_, receipt)| receipt.as_ref());
    let finality = if status.is_final { "final" } else { "not final yet" };
    let block = status.proof.as_ref().map(|(block, _)| format!("{}, {finality}", block.height));
    let fee_name = if execution.output_index.is_some() { "Fee of the whole batch" } else { "Fee paid" };
    let token = action.and_then(|action| action.token_address.as_ref());
    let chain_name = chain.name().or(network.as_deref()).unwrap_or_default();
    let calldata = Some(&intent.action.data).filter(|_| execution.kind.as_deref() != Some("transfer"));
    html! {
        section #facts .card {
            header { h2 { "Details" } }
            dl.facts {
                (fact("To", action.map(|action| chain.address(&action.to))))
                (fact("Token", token.map(|token| chain.address(token))))
                (fact("Function", action.and_then(|action| action.function.as_ref()).map(code)))
                (fact("Calldata", calldata.map(|data| html! { code.long tabindex="0" { (data) } })))
                (fact("From", from.as_ref().map(|from| chain.address(from))))
                (fact("Wallet", wallet.as_ref().map(|wallet| format!("{wallet} on {chain_name}"))))
                (fact("Transaction", execution.transaction_hash.as_ref().map(|hash| chain.transaction(hash))))
                (fact("Output", execution.output_index))
                (fact("Block", block))
                (fact(fee_name, receipt.map(|receipt| chain.coin(receipt.fee))))
                (fact("Reference", intent.reference.as_ref().map(text)))
                (fact("Idempotency key", intent.key.as_ref().map(code)))
                (fact("Execution id", Some(code(execution_id))))
                (fact("Asked for by", Some(text(asked_by))))
                (fact("Retry of", intent.retry_of.map(show::execution_link)))
                (fact("Comes after", intent.after.map(show::execution_link)))
                (fact("Expires", intent.expires_at.map(|time| show::time(&clock::show(time)))))
                (fact("Guarantee", execution.guarantee.as_ref()))
            }
        }
    }
}

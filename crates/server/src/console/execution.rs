//! One execution: how it stands, what may be decided, and how it got there.

use axum::response::Response;
use maud::{Markup, html};
use sendonce_client::wire::Execution;
use sendonce_core::{State, WireStatus};

use super::form::Form;
use super::on_chain::OnChain;
use super::page::{Page, Tab};
use super::reasons::meaning;
use super::session::Viewer;
use super::show::{self, fact};
use super::{approval, decisions, timeline};
use crate::http::extract::PathParams;
use crate::refusal::Refusal;
use crate::service::ExecutionDetails;

pub async fn page(viewer: Viewer, id: Result<PathParams<String>, Refusal>) -> Response {
    let details = async { viewer.service.details(&viewer.caller, &id?.0).await }.await;
    viewer.show(details.map(|details| render(&viewer, &details, &Form::default())))
}

pub fn render(viewer: &Viewer, details: &ExecutionDetails, draft: &Form) -> Page {
    let execution = &details.execution;
    let chain = OnChain::named(&viewer.service, execution.network.as_deref());
    let body = html! {
        header #heading .heading {
            h1 { span { (show::action(execution)) } (show::state(execution)) }
            @if let Some(to) = execution.destination() { p #recipient { "To " code { (to) } } }
            p.hint #standing { (standing(details)) }
        }
        div #columns .columns {
            div {
                @if details.status.state == State::Uncertain { (uncertainty(details)) }
                @if details.status.state == State::AwaitingApproval { (approval::review(execution, chain)) }
                (decisions::offer(viewer, details, chain, draft))
                (timeline::timeline(details, chain))
            }
            (facts(details, chain))
        }
    };
    Page::live(Tab::Executions, format!("Execution {}", execution.execution_id), body)
}

fn standing(ExecutionDetails { execution, status, .. }: &ExecutionDetails) -> Markup {
    html! {
        @match status.wire {
            _ if let Some(latest) = &execution.latest => {
                @match WireStatus::parse(&latest.status) {
                    Some(WireStatus::Completed) => "The work was done, by its retry ",
                    Some(WireStatus::Failed) => "The work was not done. It has failed again, as its retry ",
                    _ => "The work has no outcome yet, so do not send it again. It goes on as its retry ",
                }
                (show::execution_link(&latest.execution_id)) ". This attempt ended first. "
            }
            WireStatus::Completed => "The work was done. ",
            WireStatus::Failed => "The work was not done. ",
            WireStatus::Unconfirmed => "The outcome is not known, so do not send this work again. ",
            WireStatus::Pending | WireStatus::Running => {}
        }
        @if let Some(missing) = &execution.shortfall {
            strong #shortfall { "The token logged " (missing) " less than was asked for." } " "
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
        @if let Some(step) = execution.next_step.as_ref().filter(|_| status.state != State::Uncertain) { span.next { (step) } }
        @if let Some(retry) = &execution.retried_as {
            span.next { "It was retried as " (show::execution_link(retry)) "." }
        }
        @if execution.closed { span.next { "It is closed, and can never be retried." } }
    }
}

fn uncertainty(ExecutionDetails { execution, status, .. }: &ExecutionDetails) -> Markup {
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

fn facts(ExecutionDetails { execution, status, asked_by, .. }: &ExecutionDetails, chain: OnChain) -> Markup {
    let Execution { execution_id, action, wallet, from, network, .. } = execution;
    let intent = &status.intent;
    let action = action.as_ref();
    let code = |text: &String| html! { code { bdi { (text) } } };
    let text = |text: &String| html! { bdi { (text) } };

    let finality = if status.is_final { "final" } else { "not final yet" };
    let block = status.proof.as_ref().map(|(block, _)| format!("{}, {finality}", block.height));
    let fee_name = if execution.shared_with.is_some() { "Its share of the fee" } else { "Fee paid" };
    let fee = Some(status.booking.fee).filter(|fee| !fee.is_zero());
    let token = action.and_then(|action| action.token_address.as_ref());
    let chain_name = chain.name().or(network.as_deref()).unwrap_or_default();
    let calldata = Some(&intent.action.data).filter(|_| execution.kind.as_deref() != Some("transfer"));
    html! {
        section #facts .card {
            header { h2 { "Details" } }
            dl.facts {
                (fact("To", execution.destination().map(|to| chain.address(to))))
                (fact("Token", token.map(|token| chain.address(token))))
                (fact("Function", action.and_then(|action| action.function.as_ref()).map(code)))
                (fact("Calldata", calldata.map(|data| html! { code.long tabindex="0" { (data) } })))
                (fact("From", from.as_ref().map(|from| chain.address(from))))
                (fact("Wallet", wallet.as_ref().map(|wallet| format!("{wallet} on {chain_name}"))))
                (fact("Transaction", execution.transaction_hash.as_ref().map(|hash| chain.transaction(hash))))
                (fact("Output", execution.output_index))
                (fact("Block", block))
                (fact(fee_name, fee.map(|fee| chain.coin(fee))))
                (fact("Reference", intent.reference.as_ref().map(text)))
                @for (name, value) in &execution.metadata { div { dt { "Metadata: " bdi { (name) } } dd { (text(value)) } } }
                (fact("Batch", execution.batch.as_ref().map(|batch| super::batch::link(batch, execution.network.as_deref()))))
                (fact("Idempotency key", execution.idempotency_key.as_ref().map(code)))
                (fact("Execution id", Some(code(execution_id))))
                (fact("Asked for by", Some(text(asked_by))))
                (fact("Retry of", intent.retry_of.map(show::execution_link)))
                (fact("Comes after", intent.after.map(show::execution_link)))
                (fact("Expires", execution.expires_at.as_deref().map(show::time)))
                (fact("Guarantee", execution.guarantee.as_ref()))
            }
        }
    }
}

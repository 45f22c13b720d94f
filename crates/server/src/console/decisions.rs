//! Offers the decisions on an execution, and carries out the one that is chosen.

use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use sendonce_client::wire::{DecisionRequest, Execution, ExecutionList, Resolution};
use sendonce_core::{Decision, ExecutionId, State};

use super::form::{self, Form};
use super::on_chain::OnChain;
use super::page::Page;
use super::session::Viewer;
use super::show::fact;
use super::{execution, show};
use crate::http::extract::PathParams;
use crate::refusal::{Refusal, RefusalKind};
use crate::service::{Arrival, Choice, ExecutionDetails, FeeAdvice, MAX_TEXT_BYTES};

const OUTCOMES: [(Resolution, &str); 2] =
    [(Resolution::Executed, "executed"), (Resolution::NotExecuted, "not_executed")];

pub async fn decide(
    viewer: Viewer,
    path: Result<PathParams<(ExecutionId, Decision)>, Refusal>,
    request: Request,
) -> Response {
    let (PathParams((id, decision)), form) = match (path, Form::read(request).await) {
        (Ok(path), Ok(form)) => (path, form),
        (Err(refusal), _) | (_, Err(refusal)) => return viewer.show(Err(refusal)),
    };
    let outcome = form.optional("outcome").unwrap_or_default();
    let decided = async { apply(&viewer, id, decision, &request_of(&form, &outcome)?).await };
    match decided.await {
        // For a retry this is the new execution, whose page then follows it. After a redirect, a reload sends nothing.
        Ok(execution) => Redirect::to(&show::execution_path(execution.execution_id)).into_response(),
        Err(refusal) if refusal.body.code == "evidence_contradicts" => {
            let page = ask_to_confirm(
                &refusal,
                &show::execution_path(id),
                &outcome,
                &form.optional("note").unwrap_or_default(),
            );
            page.render(Some(&viewer.caller), StatusCode::CONFLICT)
        }
        Err(refusal) => {
            let details = viewer.service.details(&viewer.caller, &id.to_string()).await.ok();
            viewer.refuse(&refusal, form, |draft| Some(execution::render(&viewer, &details?, draft)))
        }
    }
}

pub fn request_of(form: &Form, outcome: &str) -> Result<DecisionRequest, Refusal> {
    Ok(DecisionRequest {
        note: form.required("note")?,
        outcome: OUTCOMES.iter().find(|(_, word)| *word == outcome).map(|(outcome, _)| *outcome),
        max_fee: form.optional("maxFee").map(Into::into),
        fee_rate: form.optional("feeRate").map(Into::into),
        confirm: form.optional("confirm").is_some(),
        seen: form.number("seen")?,
    })
}

/// Two people may share a key, so in the console no repeat passes for a success.
pub async fn apply(
    viewer: &Viewer,
    id: ExecutionId,
    decision: Decision,
    request: &DecisionRequest,
) -> Result<Execution, Refusal> {
    let no_wait = Arrival::now(Some(Duration::ZERO));
    let execution = viewer.service.decide(&viewer.caller, &id.to_string(), decision, request, no_wait).await?;
    match &execution.already_decided {
        Some(first) => {
            Err(Refusal::new(RefusalKind::Conflict, "already_decided", format!("This had been done already: {first}")))
        }
        None => Ok(execution),
    }
}

/// Nothing has been recorded. The note is kept, and the tick is a second, deliberate step.
fn ask_to_confirm(refusal: &Refusal, execution_path: &str, outcome: &str, note: &str) -> Page {
    let title = "The evidence says otherwise";
    let words = outcome.replace('_', " ");
    let body = html! {
        div.card.narrow {
            h1 { (title) }
            p role="alert" { (show::sentence(&refusal.body.error)) }
            form method="post" action={ (execution_path) "/resolve" } {
                input type="hidden" name="outcome" value=(outcome);
                label { "Note" textarea name="note" rows="2" required maxlength=(MAX_TEXT_BYTES) { (note) } }
                label.tick {
                    input type="checkbox" name="confirm" value="true" required;
                    span { "I have checked, and it was " (words) " all the same." }
                }
                button.primary { "Resolve as " (words) }
            }
            p { a href=(execution_path) { "Go back" } }
        }
    };
    Page::still(title, body)
}

pub fn offer(viewer: &Viewer, details: &ExecutionDetails, chain: OnChain, draft: &Form) -> Markup {
    html! { @if !details.status.allowed.is_empty() || details.unresolvable.is_some() {
            section #decisions .card {
                header { h2 { "Decide" } }
                @for choice in &details.choices { (choose(details, *choice, chain, draft)) }
                @if let Some(why) = details.only_executed {
                    p #only-executed .more.hint { "It cannot be resolved as not executed now: " (why) "." }
                }
                @if let Some(why) = details.unresolvable {
                    p #unresolvable .more.hint { "It cannot be resolved now: " (why) "." }
                }
                @if details.choices.is_empty() && !details.status.allowed.is_empty() {
                    p #no-scope .more.hint {
                        "Your " (viewer.caller.scope) " key may make no decision here. An operator's key may."
                    }
                }
            }
        }
    }
}

fn choose(details: &ExecutionDetails, choice: Choice, chain: OnChain, draft: &Form) -> Markup {
    let (decision, outcome) = choice;
    let outcome = OUTCOMES.iter().find(|(known, _)| Some(*known) == outcome).map(|(_, word)| *word);
    let fields = html! {
        @if let Some(outcome) = outcome { input type="hidden" name="outcome" value=(outcome); }
        (form::seen(details.status.revision))
        @if decision == Decision::Cancel { (taken_along(&details.sent_with)) }
        @if decision == Decision::Bump {
            @if let Some(advice) = &details.fees { (fee_figures(advice, chain)) }
            label {
                "New fee cap, in " (chain.price_unit()) span.hint { "Left empty, it is twice the configured cap." }
                input name="maxFee" value=[draft.optional("maxFee")] inputmode="decimal" autocomplete="off";
            }
            @if chain.takes_fee_rate() {
                label {
                    "Fee rate, in " (chain.price_unit()) span.hint { "Left empty, it follows the market." }
                    input name="feeRate" value=[draft.optional("feeRate")] inputmode="decimal" autocomplete="off";
                }
            }
        }
    };
    let (title, effect) = describe(details, choice);
    let action = format!("{}/{decision}", show::execution_path(&details.execution.execution_id));
    draft.decision(outcome.unwrap_or(decision.as_str()), &action, title, effect, fields)
}

fn fee_figures(FeeAdvice { cap, market, suggested_cap }: &FeeAdvice, chain: OnChain) -> Markup {
    html! {
        dl #fee-figures .facts.across {
            (fact("Cap now", Some(chain.price(*cap))))
            (fact("Market price", Some(market.map_or_else(|| html! { "No provider answers" }, |price| chain.price(price)))))
            (fact("Suggested cap", Some(chain.price(*suggested_cap))))
        }
    }
}

fn taken_along(ExecutionList { executions, next_cursor }: &ExecutionList) -> Markup {
    html! {
        @if !executions.is_empty() {
            p { "It would cancel all of these " (executions.len()) " payments" @if next_cursor.is_some() { ", and more" } ":" }
            ol #taken-along {
                @for execution in executions.iter().rev() {
                    li {
                        a href=(show::execution_path(&execution.execution_id)) { (show::action(execution)) }
                        @if let Some(to) = execution.destination() { " to " (show::brief(to)) }
                        " " bdi.hint { (show::label(execution)) }
                    }
                }
            }
        }
    }
}

fn describe(
    ExecutionDetails { status, record, .. }: &ExecutionDetails,
    choice: Choice,
) -> (&'static str, &'static str) {
    let ledger = record.ledger();
    let slot = ledger.execution(record.intent.id).and_then(|execution| ledger.slot_of(execution));
    match choice {
        (Decision::Cancel, _) => match slot {
            None => {
                ("Cancel", "Gives it up. If it is signed meanwhile, a cancel races it, with any batch that it is in.")
            }
            Some(slot) if slot.intents.len() > 1 => (
                "Cancel the whole batch",
                "Races it with a transaction that pays nobody. If that wins, every payment of the batch fails.",
            ),
            Some(_) => ("Cancel", "Races it with a transaction that pays nobody. The chain decides which one wins."),
        },
        (Decision::Bump, _) => {
            ("Raise the fee cap", "Lets it, and any that hold it up, offer a higher fee, also past a key's fee budget.")
        }
        (Decision::Resume, _) => ("Resume", "Sends it again in the same place, so it can still land only once."),
        (Decision::Resolve, Some(Resolution::NotExecuted)) => {
            ("Resolve as not executed", "Records for good that the work was not done. It can then be retried.")
        }
        (Decision::Resolve, _) => {
            ("Resolve as executed", "Records for good that the work was done. It can then never be retried.")
        }
        (Decision::Retry, _) if status.state == State::Uncertain => {
            ("Retry", "Sends the work again as a new execution. If it was done before, its guard makes that revert.")
        }
        (Decision::Retry, _) => ("Retry", "Sends the same work again, once, as a new execution."),
        (Decision::Approve, _) => ("Approve", "Lets exactly this go. It is simulated again, and then sent once."),
        (Decision::Reject, _) => ("Reject", "Gives it up with nothing sent. A retry would need approval again."),
        (Decision::Close, _) => ("Close", "Forbids a retry for good. Do this before you refund or pay another way."),
    }
}

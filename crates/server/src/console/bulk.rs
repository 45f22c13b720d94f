//! One decision, with one note, on the executions that are ticked in a list.

use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::Response;
use maud::{Markup, html};
use sendonce_client::wire::{DecisionRequest, Execution};
use sendonce_core::{Decision, ExecutionId};

use super::decisions;
use super::form::{self, Form};
use super::page::Page;
use super::session::{Viewer, local};
use super::show::{self, Tone};
use crate::refusal::Refusal;

/// Each with its name in the form, and its title. A bump needs figures of its own, so it is not here.
const CHOICES: [(Decision, &str, &str); 8] = [
    (Decision::Resolve, "executed", "Resolve as executed"),
    (Decision::Resolve, "not_executed", "Resolve as not executed"),
    (Decision::Resume, "resume", "Resume"),
    (Decision::Approve, "approve", "Approve"),
    (Decision::Reject, "reject", "Reject"),
    (Decision::Retry, "retry", "Retry"),
    (Decision::Close, "close", "Close"),
    (Decision::Cancel, "cancel", "Cancel"),
];

fn allows(execution: &Execution, decision: Decision) -> bool {
    execution.allowed_decisions.iter().any(|allowed| allowed == decision.as_str())
}

/// The tick for one row of the list that is called `list`, if any decision could apply.
pub fn tick(viewer: &Viewer, list: &str, execution: &Execution) -> Markup {
    let value = format!("{} {}", execution.execution_id, execution.revision.unwrap_or_default());
    html! {
        @if viewer.caller.scope.may_operate() && CHOICES.iter().any(|(decision, ..)| allows(execution, *decision)) {
            input.pick type="checkbox" name="execution" value=(value) form={ (list) "-form" } data-seen
                aria-label={ "Select " (show::label(execution)) };
        }
    }
}

pub fn offer(viewer: &Viewer, list: &str, executions: &[Execution], back: &str) -> Markup {
    let is_offered = |(decision, ..): &&(Decision, &str, &str)| executions.iter().any(|one| allows(one, *decision));
    let choices: Vec<_> = CHOICES.iter().filter(is_offered).collect();
    html! {
        @if viewer.caller.scope.may_operate() && !choices.is_empty() {
            details.decision id={ (list) "-bulk" } {
                summary { strong { "Decide on the selected" } span { "One decision and one note, for each row that you tick." } }
                form id={ (list) "-form" } method="post" action="/decisions" {
                    input type="hidden" name="back" value=(back);
                    button.select-all type="button" { "Select all" }
                    label {
                        "Decision"
                        select name="choice" required {
                            option value="" { "Choose one" }
                            @for (_, name, title) in choices { option id={ (list) "-" (name) } value=(name) { (title) } }
                        }
                    }
                    (Form::default().note_field())
                    button.primary { "Decide" }
                }
            }
        }
    }
}

pub async fn decide(viewer: Viewer, request: Request) -> Response {
    let form = match Form::read(request).await {
        Ok(form) => form,
        Err(refusal) => return viewer.show(Err(refusal)),
    };
    let back = html! { p.more { a href=(local(form.optional("back").as_deref())) { "Go back to the list" } } };
    let (title, results) = match decide_each(&viewer, &form).await {
        Ok(decided) => decided,
        Err(refusal) => return viewer.refuse(&refusal, form, |_| Some(Page::still("Refused", back))),
    };
    let done = results.iter().filter(|(_, result)| result.is_ok()).count();
    let body = html! {
        header #heading .heading {
            h1 { (title) ": " (done) " of " (results.len()) " done" }
            p.hint { "Your note: " q { bdi { (form.optional("note").unwrap_or_default()) } } }
        }
        section #results .card {
            ul.rows {
                @for (id, result) in &results {
                    li.trouble {
                        @if result.is_ok() { (show::badge(Tone::Good, "Done")) } @else { (show::badge(Tone::Bad, "Refused")) }
                        (show::execution_link(id))
                        p {
                            @match result {
                                Ok(execution) => { (show::action(execution)) " " bdi { (show::label(execution)) } " " (show::state(execution)) }
                                Err(refusal) => bdi { (form::in_plain_words(refusal)) },
                            }
                        }
                    }
                }
            }
            (back)
        }
    };
    let status = if done == results.len() { StatusCode::OK } else { StatusCode::CONFLICT };
    Page::still(title, body).render(Some(&viewer.caller), status)
}

type Results = Vec<(ExecutionId, Result<Execution, Refusal>)>;

/// Oldest first and in turn, since one resolution can change the evidence for the next.
async fn decide_each(viewer: &Viewer, form: &Form) -> Result<(&'static str, Results), Refusal> {
    let choice = form.optional("choice").unwrap_or_default();
    let chosen = CHOICES.into_iter().find(|(_, name, _)| *name == choice);
    let (decision, name, title) = chosen.ok_or_else(|| Refusal::not_allowed("decide", "choose a decision first"))?;
    let request = decisions::request_of(form, name)?;
    let read = |value: String| {
        let (id, seen) = value.split_once(' ')?;
        Some((id.parse().ok()?, seen.parse().ok()?))
    };
    let ticked: Option<Vec<(ExecutionId, u32)>> = form.all("execution").map(read).collect();
    let mut ticked = ticked
        .filter(|ticked| !ticked.is_empty())
        .ok_or_else(|| Refusal::not_allowed("decide", "tick at least one row"))?;
    ticked.sort();
    let mut results = Vec::new();
    for (id, seen) in ticked {
        results.push((
            id,
            decide_one(viewer, id, decision, DecisionRequest { seen: Some(seen), confirm: false, ..request.clone() })
                .await,
        ));
    }
    Ok((title, results))
}

async fn decide_one(
    viewer: &Viewer,
    id: ExecutionId,
    decision: Decision,
    request: DecisionRequest,
) -> Result<Execution, Refusal> {
    if decision == Decision::Cancel
        && viewer.service.status(&viewer.caller, &id.to_string()).await?.shared_with.is_some()
    {
        return Err(Refusal::not_allowed(
            "cancel it from a list",
            "that would take other payments too, which its own page shows",
        ));
    }
    decisions::apply(viewer, id, decision, &request).await
}

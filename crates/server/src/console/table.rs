//! A table of executions.

use maud::{Markup, html};
use sendonce_client::wire::Execution;

use super::on_chain::OnChain;
use super::session::Viewer;
use super::{bulk, show};

/// `list` names it among the tables of its page, and `back` is that page.
pub fn table(viewer: &Viewer, list: &str, executions: &[Execution], back: &str) -> Markup {
    html! {
        table.executions {
            thead { tr { @for name in ["What", "To", "State", "Wallet", "Accepted"] { th scope="col" { (name) } } } }
            tbody { @for execution in executions { (row(viewer, list, execution)) } }
        }
        (bulk::offer(viewer, list, executions, back))
    }
}

fn row(viewer: &Viewer, list: &str, execution: &Execution) -> Markup {
    let network = execution.network.as_deref();

    html! {
        tr id={ "execution-" (execution.execution_id) } {
            td {
                (bulk::tick(viewer, list, execution))
                a href=(show::execution_path(&execution.execution_id)) { (show::action(execution)) }
                span.hint {
                    @if execution.retry_of.is_some() { "Retry " } bdi { (show::label(execution)) }
                }
            }
            td { @if let Some(to) = execution.destination() { (show::brief(to)) } }
            td { (show::state(execution)) span.hint.remark { (remark(execution)) } (advice(execution)) }
            td {
                (execution.wallet.as_deref().unwrap_or_default())
                span.hint { (OnChain::named(&viewer.service, network).name().or(network).unwrap_or_default()) }
            }
            td { (show::age(execution.created_at.as_deref().unwrap_or_default())) }
        }
    }
}

fn remark(execution: &Execution) -> String {
    match (&execution.retried_as, &execution.reason, &execution.waiting_for) {
        (Some(_), ..) => format!("retried, after it was {}", execution.state.as_deref().unwrap_or_default()),
        _ if execution.closed => "closed".into(),
        (_, Some(reason), _) if execution.state != execution.reason => reason.replace('_', " "),
        (.., Some(wait)) => format!("waits for {wait}"),
        _ => String::new(),
    }
}

/// An uncertain execution's next step needs its evidence beside it, so that is left to its own page.
fn advice(execution: &Execution) -> Markup {
    html! {
        @if let Some(step) = execution.next_step.as_ref().filter(|_| execution.evidence.is_empty()) {
            span.advice {
                @match (&execution.expires_at, &execution.completed_at) {
                    (_, Some(ended)) => { "It ended at " (show::time(ended)) ". " }
                    (Some(deadline), _) => { "It expires at " (show::time(deadline)) ". " }
                    (None, None) => "It has no deadline. ",
                }
                (step)
            }
        }
    }
}

//! What a person checks before approving.

use maud::{Markup, html};
use sendonce_client::wire::{Approval, DecodedCall, Execution, PassedSimulation};

use super::on_chain::OnChain;
use super::show::{self, Tone, fact};

pub fn review(execution: &Execution, chain: OnChain) -> Markup {
    let Some((approval, action)) = execution.approval.as_deref().zip(execution.action.as_ref()) else {
        return html! {};
    };
    let asker = html! { bdi { (approval.asked_by) } " " code.hint { (approval.asked_by_id) } };
    html! {
        section #approval .card.warn {
            header { h2 { "It awaits approval" } p.hint { "Nothing is signed until another key approves it." } }
            dl.facts {
                (fact("Asked for by", Some(asker)))
                (fact("Amount", action.amount.as_ref().map(|_| show::action(execution))))
                (fact("Token", action.token_address.as_ref().map(|token| chain.address(token))))
                (fact("Recipient", Some(action.destination().map_or(html! { "A new contract" }, |to| chain.address(to)))))
                (fact("Paid before", action.destination().map(|_| paid_before(approval))))
                (fact("Call", approval.call.as_ref().map(|call| decoded(call, chain))))
                (fact("Simulation", Some(simulation(approval.simulation.as_ref(), chain))))
                (fact("Expires", execution.expires_at.as_deref().map(show::time)))
            }
        }
    }
}

fn paid_before(approval: &Approval) -> Markup {
    html! {
        @if let Some(last) = &approval.last_payment {
            "Yes. The last was "
            a href=(show::execution_path(&last.execution_id)) {
                (show::amount(last.action.amount.as_deref().unwrap_or_default(), last.action.symbol.as_deref().unwrap_or_default()))
            }
            ", " (show::age(&last.created_at)) "."
        } @else {
            (show::badge(Tone::Warn, "New recipient")) " Never, on this chain."
        }
    }
}

fn decoded(call: &DecodedCall, chain: OnChain) -> Markup {
    html! {
        @if call.contract.is_empty() {
            "Deploys this code"
        } @else {
            code { bdi { (call.function.as_deref().unwrap_or("Unknown function")) } } " on " (chain.address(&call.contract))
        }
        @if let Some(value) = &call.value { " with " (show::amount(value, chain.symbol())) }
        ol {
            @for argument in &call.arguments {
                li { code { bdi { (argument.as_str().map_or_else(|| argument.to_string(), Into::into)) } } }
            }
        }
        @if let Some(data) = &call.data { code.long tabindex="0" { (data) } }
    }
}

fn simulation(passed: Option<&PassedSimulation>, chain: OnChain) -> Markup {
    html! {
        @if let Some(passed) = passed {
            "It passed at block " (passed.block) ", for a fee of up to " (show::amount(&passed.max_fee, chain.symbol())) ". "
            @for reading in &passed.readings { bdi { (show::sentence(reading)) } " " }
            "It is simulated again after approval."
        } @else {
            "It is simulated once the step before it is confirmed."
        }
    }
}

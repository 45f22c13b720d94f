//! How an execution or a dry run is shown, and whether it makes the command fail.

use anyhow::{Result, bail};
use sendonce_client::wire::{ActionSummary, Approval, Execution, Receipt, Simulation};
use sendonce_client::{Outcome, Proof, classify, is_settled};
use serde_json::Value;

use crate::exit::Exit;
use crate::terminal::Terminal;
use crate::terminal::text::Text;

/// Prints the execution, which is the one with `asked_id` or a retry of it.
pub fn execution(asked_id: &str, execution: &Execution, terminal: &Terminal) -> Result<()> {
    if execution.retry_of.is_some() && execution.execution_id != asked_id {
        terminal.note(&format!("{asked_id} was retried as {}.", execution.execution_id));
    }
    terminal.show(execution, || details(execution))
}

/// `unconfirmed` passes unless proof is asked for, because a non-zero exit invites a second send.
pub fn judge(execution: &Execution, proof: Proof, terminal: &Terminal) -> Result<()> {
    let id = &execution.execution_id;
    let status = &execution.status;
    match classify(execution, proof) {
        Outcome::Success => Ok(()),
        Outcome::Pending | Outcome::Unconfirmed if proof == Proof::VerifiedReceipts => {
            bail!(Exit::Unknown(format!("execution {id} is {status}, so it is not verified")))
        }
        Outcome::Pending if execution.state.as_deref() == Some("awaiting_approval") => {
            terminal.note(&format!("It is not sent until someone with another key runs: sendonce approve {id}"));
            Ok(())
        }
        Outcome::Pending => Ok(()),
        Outcome::Unconfirmed => {
            let hash = execution.transaction_hash.as_ref().map(|hash| format!(" {hash}")).unwrap_or_default();
            terminal.note(&format!(
                "Execution {id} is unconfirmed: its transaction{hash} may have landed or may still land. Do not send \
                 it again. Check later with: sendonce ex status {id}"
            ));
            Ok(())
        }
        Outcome::Failure(reason) if status == "failed" && is_settled(execution) => {
            bail!("execution {id} failed: {reason}")
        }
        Outcome::Failure(reason) if is_settled(execution) => bail!("execution {id} is not a proven success: {reason}"),
        Outcome::Failure(reason) => {
            bail!(Exit::Unknown(format!("execution {id} has not succeeded, though it still may: {reason}")))
        }
        _ => bail!(Exit::Unknown(format!("execution {id} has a status that this client does not know: {status:?}"))),
    }
}

pub fn details(execution: &Execution) -> Text {
    let e = execution;
    let state = e.state.as_ref().map(|state| match e.is_final {
        Some(true) => format!("{state}, final"),
        Some(false) if is_settled(e) => format!("{state}, not final yet"),
        _ => state.clone(),
    });
    let fields = [
        ("Execution", Some(e.execution_id.clone())),
        ("Status", Some(e.status.clone())),
        ("State", state),
        ("Action", e.action.as_ref().map(action)),
        ("Contract", e.contract_address.clone()),
        ("Shortfall", e.shortfall.as_ref().map(|missing| format!("the token logged {missing} less than that"))),
        ("Chain", e.network.clone()),
        ("Wallet", e.wallet.clone()),
        ("Key", e.idempotency_key.clone()),
        ("Reference", e.reference.clone()),
        ("Batch", e.batch.clone()),
        ("Metadata", (!e.metadata.is_empty()).then(|| serde_json::json!(e.metadata).to_string())),
        ("Fee", e.fee.clone()),
        ("Created", e.created_at.clone()),
        ("Ended", e.completed_at.clone()),
        ("Transaction", e.transaction_hash.clone()),
        ("Output", e.output_index.map(|index| index.to_string())),
        ("Link", e.transaction_link.clone()),
        ("Waiting for", e.waiting_for.clone()),
        ("Expires", e.expires_at.clone()),
        ("Error", e.error.clone()),
        ("Reason", e.reason.clone()),
        ("Detail", e.reason_detail.clone().filter(|detail| e.error.as_ref() != Some(detail))),
    ];
    let receipts = e.receipts.iter().map(|each| ("Receipt", Some(receipt(each))));
    let evidence = e.evidence.iter().map(|sentence| ("Evidence", Some(sentence.clone())));
    let advice = [
        ("Retry of", e.retry_of.clone()),
        ("Retried as", e.retried_as.clone()),
        (
            "The work",
            e.latest.as_ref().map(|latest| format!("is {}, as its retry {}", latest.status, latest.execution_id)),
        ),
        ("Already done", e.already_decided.as_ref().map(ToString::to_string)),
        ("Closed", e.closed.then(|| "yes: it can never be retried".into())),
        ("Guarantee", e.guarantee.clone()),
        ("Next step", e.next_step.clone()),
        ("You may", Some(e.allowed_decisions.join(", ")).filter(|words| !words.is_empty())),
    ];
    Text::default().fields(
        fields
            .into_iter()
            .chain(e.approval.iter().flat_map(|each| approval(each)))
            .chain(receipts)
            .chain(evidence)
            .chain(advice),
    )
}

fn approval(approval: &Approval) -> [(&'static str, Option<String>); 5] {
    let paid_before = match (approval.recipient_paid_before, &approval.last_payment) {
        (_, Some(last)) => Some(format!("yes, last on {}: {}", last.created_at, action(&last.action))),
        (Some(_), None) => Some("no: this is a new recipient".into()),
        (None, None) => None,
    };
    let call = approval.call.as_ref().map(|call| {
        let arguments: Vec<String> = call.arguments.iter().map(plain).chain(call.data.clone()).collect();
        let coin = call.value.as_ref().map(|value| format!(", and {value} of the coin")).unwrap_or_default();
        if call.contract.is_empty() {
            return format!("deploys code that --json shows{coin}");
        }
        let function = call.function.as_deref().unwrap_or("an unknown function");
        format!("{function} on {} with [{}]{coin}", call.contract, arguments.join(", "))
    });
    let simulation = approval.simulation.as_ref().map(|passed| {
        let first = format!("passed at block {}, for a fee of up to {}", passed.block, passed.max_fee);
        [&[first][..], &passed.readings].concat().join("; ")
    });
    let approved = approval.approved_by.as_ref().zip(approval.approved_at.as_ref());
    [
        ("Asked by", Some(format!("{} ({})", approval.asked_by, approval.asked_by_id))),
        ("Paid before", paid_before),
        ("Call", call),
        ("Simulation", simulation),
        ("Approved", approved.map(|(name, time)| format!("by {name} at {time}"))),
    ]
}

/// For the end of a table's row.
pub fn approval_in_brief(approval: &Approval) -> String {
    let recipient = if approval.recipient_paid_before == Some(true) { "paid before" } else { "NEW recipient" };
    format!(" (asked by {}; {recipient})", approval.asked_by)
}

fn receipt(receipt: &Receipt) -> String {
    let verified = if receipt.verified { "verified" } else { "not verified" };
    let block = receipt.block_number.map(|number| format!(", block {number}")).unwrap_or_default();
    format!("{} ({}, {verified}{block})", receipt.hash, receipt.receipt_status)
}

pub fn action(action: &ActionSummary) -> String {
    let asset = action.token.as_ref().or(action.symbol.as_ref()).or(action.token_address.as_ref());
    let amount = action.amount.as_ref().map(|amount| asset.map_or(amount.clone(), |asset| format!("{amount} {asset}")));
    match (&action.function, amount) {
        (_, None) if action.destination().is_none() => "a deployment".into(),
        (_, Some(amount)) if action.destination().is_none() => format!("a deployment with {amount}"),
        (None, Some(amount)) => format!("{amount} to {}", action.to),
        (Some(function), Some(amount)) => format!("{function} on {} with {amount}", action.to),
        (function, None) => format!("{} on {}", function.as_deref().unwrap_or("a call"), action.to),
    }
}

/// The most exact word for where an execution stands.
pub fn standing(execution: &Execution) -> &str {
    execution.state.as_deref().unwrap_or(&execution.status)
}

/// Why it stands as it does. For work that has been retried, that is its latest outcome.
pub fn why(execution: &Execution) -> String {
    let latest =
        execution.latest.as_ref().map(|latest| format!("{}, as its retry {}", latest.status, latest.execution_id));
    latest.or_else(|| execution.reason.clone()).or_else(|| execution.waiting_for.clone()).unwrap_or_default()
}

pub fn progress_line(execution: &Execution) -> String {
    let waiting_for = execution.waiting_for.as_ref().map(|what| format!(": {what}")).unwrap_or_default();
    format!("{} is {}{waiting_for}", execution.execution_id, execution.status)
}

pub fn simulation(simulation: &Simulation, terminal: &Terminal) -> Result<()> {
    let s = simulation;
    let returned = Some(&s.simulated_return_value).filter(|value| !value.is_null()).or(s.result.as_ref());
    terminal.show(s, || {
        Text::default().fields([
            ("Dry run", Some(if s.success { "would succeed" } else { "would fail" }.into())),
            ("Approval", s.needs_approval.then(|| "it would wait for a person to approve it".into())),
            ("From", s.from.clone()),
            ("To", s.to.clone()),
            ("Gas", s.gas_estimate.clone()),
            ("Fee", s.estimated_fee.clone()),
            ("Result", returned.map(plain)),
            ("Code", s.code.clone()),
            ("Remedy", s.remediation.clone()),
        ])
    })?;
    if !s.success {
        bail!("it would fail: {}", why_it_would_fail(s));
    }
    Ok(())
}

pub fn why_it_would_fail(simulation: &Simulation) -> &str {
    simulation.error.as_deref().or(simulation.revert_reason.as_deref()).unwrap_or("the server gave no reason")
}

/// JSON, but a string without its quotes.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

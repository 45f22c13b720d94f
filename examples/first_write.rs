//! The safe first-write sequence, with `sendonce-client`. Running it again with the same WORK never pays twice.
//!
//! ```sh
//! SENDONCE_API_KEY=kh_... cargo run -p sendonce-client --example first_write -- CHAIN RECIPIENT AMOUNT WORK
//! ```
//!
//! Exits 0 if the payment is proven, 1 if it failed or was refused, and 3 if the outcome is not known yet.

use sendonce_client::wire::{ListQuery, TransferRequest};
use sendonce_client::{Client, Error, Outcome, Proof, WriteError, WriteReply, classify};

/// An exit code, and why.
type Stop = (u8, String);

/// Gives the transaction's hash. The client repeats each request through broken connections, 429 and 5xx.
pub async fn pay(client: &Client, [chain, recipient, amount, work]: [&str; 4]) -> Result<String, Stop> {
    let unknown = |error: Error| (3, format!("{error}. Run this again with the same WORK."));
    let request = TransferRequest {
        chain_id: Some(chain.into()),
        recipient_address: recipient.into(),
        amount: amount.into(),
        ..Default::default()
    };

    // 1. A dry run, unless an earlier run got the work accepted: the balance may be too low now because it was paid.
    let by_key = ListQuery { idempotency_key: Some(work.into()), ..Default::default() };
    if client.list(&by_key).await.map_err(unknown)?.executions.is_empty() {
        let dry_run = client.simulate(&request).await.map_err(|error| (1, format!("Not sent: {error}")))?;
        if !dry_run.success {
            return Err((1, format!("It would fail: {}", dry_run.error.unwrap_or_default())));
        }
    }

    // 2. Send under a key that names the work, not the attempt.
    let accepted = match client.send(&request, work).await {
        Ok(WriteReply::Accepted(execution)) => execution,
        Ok(other) => return Err((3, format!("Not the answer to a transfer: {other:?}"))),
        Err(WriteError::Refused(error)) => return Err((1, format!("Refused: {error}"))),
        Err(WriteError::NeverLeft(error) | WriteError::OutcomeUnknown(error)) => return Err(unknown(error)),
    };

    // 3. Poll that execution, or an operator's retry of it.
    let execution = client.wait(*accepted, |_| {}).await.map_err(unknown)?;

    // 4. Believe the receipts, not the status word alone.
    let (id, status) = (&execution.execution_id, &execution.status);
    match classify(&execution, Proof::VerifiedReceipts) {
        Outcome::Success => Ok(execution.transaction_hash.unwrap_or_default()),
        Outcome::Failure(why) if status == "failed" => Err((1, format!("Failed: {why}"))),
        _ => Err((3, format!("Execution {id} is {status}, with no proof yet. Never send it under another key."))),
    }
}

#[cfg(not(test))]
#[tokio::main]
async fn main() -> Result<std::process::ExitCode, Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [chain, recipient, amount, work] = arguments.as_slice() else {
        return Err("give CHAIN RECIPIENT AMOUNT WORK".into());
    };
    let host = std::env::var("SENDONCE_HOST").unwrap_or_else(|_| "http://127.0.0.1:8420".into());
    let client = Client::new(&host, &std::env::var("SENDONCE_API_KEY").map_err(|_| "set SENDONCE_API_KEY")?)?;
    match pay(&client, [chain, recipient, amount, work]).await {
        Ok(hash) => println!("Paid: {hash}"),
        Err((code, why)) => {
            eprintln!("{why}");
            return Ok(code.into());
        }
    }
    Ok(std::process::ExitCode::SUCCESS)
}

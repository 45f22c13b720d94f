//! The chain is the journal's backup: what a wallet does when it finds transactions that its journal lacks.

mod hidden;
mod nonces;
mod outside;
mod tags;

use std::time::Duration;

use futures_util::future::join_all;
use sendonce_sandbox::{Mining, OutsideTx, Sandbox, When};
use sendonce_testkit::{Api, U256, ether, eventually, recipient};
use serde_json::{Value, json};

use crate::faults::stage::{BLOCKS, Stage, assert_says, sandbox, says, unrelated};
use crate::rig::{AMOUNT, key, server};

/// Unpauses whenever the wallet pauses, until the work is done.
async fn with_operator<Chain, T>(stage: &Stage<Chain>, work: impl Future<Output = T>) -> T {
    let operator = async {
        loop {
            if stage.get("/api/wallets").await.json["wallets"][0]["paused"] == true {
                stage.unpause().await;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        done = work => done,
        never = operator => never,
    }
}

/// Waits until none of them is on its way any more, and gives their statuses.
async fn outcomes(api: &Api, ids: &[String]) -> Vec<Value> {
    let mut statuses = Vec::new();
    for id in ids {
        statuses
            .push(api.wait_for(id, |status| status["pollIntervalHint"] == 0 || status["state"] == "uncertain").await);
    }
    statuses
}

/// How many times each of the first recipients has been paid.
fn payments(chain: &Sandbox, recipients: usize) -> Vec<u64> {
    (0..recipients).map(|index| (chain.balance(recipient(index)) / ether(AMOUNT)).to()).collect()
}

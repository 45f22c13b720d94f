//! One provider is wrong, and the others are honest.

mod failed_receipts;
mod fees;
mod finality;
mod forks;
mod heads;
mod one_wrong;

use std::time::Duration;

use sendonce_sandbox::{Endpoint, Sandbox};
use sendonce_testkit::{U256, ether, recipient};

use crate::faults::stage::Stage;
use crate::rig::AMOUNT;

/// Long enough for the server to act on what it is shown, where a test asserts that it does not.
const A_FEW_READINGS: Duration = Duration::from_secs(2);

/// A server with `N` providers of one chain.
async fn with_providers<const N: usize>(chain: Sandbox, config: &str) -> (Stage<Sandbox>, [Endpoint; N]) {
    let providers: [Endpoint; N] = std::array::from_fn(|_| chain.add_endpoint().unwrap());
    let stage = Stage::on(chain, &format!("{}\n{config}", rpc(&providers))).await;
    (stage, providers)
}

fn rpc<'a>(providers: impl IntoIterator<Item = &'a Endpoint>) -> String {
    format!("chains.local.rpc = {:?}", providers.into_iter().map(Endpoint::url).collect::<Vec<_>>())
}

fn times_paid(stage: &Stage<Sandbox>, index: usize) -> U256 {
    stage.chain.balance(recipient(index)) / ether(AMOUNT)
}

//! How much gas a call uses when it has plenty.
//!
//! Some nodes estimate the least gas with which a call does not revert. A contract that catches the failure of an inner
//! call then gets too little for that call, and succeeds with its work undone.

use alloy_primitives::U64;
use sendonce_chain::rpc::{Call, Coalescer, RpcError};
use serde::Deserialize;

use super::transaction::Trial;
use crate::network::Network;
use crate::node::{LACKING_FOR, decode_at, lacks_method};

#[derive(Deserialize)]
#[serde(untagged)]
enum Run {
    /// The one block of `eth_simulateV1`.
    Simulated([Used; 1]),
    Listed(Used),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Used {
    gas_used: U64,
    gas_limit: Option<U64>,
}

/// None if the node cannot say, or if the call burns whatever it is given.
pub async fn gas_used(network: &Network, coalescer: &Coalescer, trial: &Trial) -> Option<u64> {
    let provider = network.providers.best().into_iter().next()?;
    for call in [trial.rehearse(), Call::new("eth_createAccessList", (trial, "latest"))] {
        let method = call.method();
        if network.methods.avoids(&provider, method) {
            continue;
        }
        match decode_at(&coalescer.ask(vec![call.optional()]).await, 0) {
            Ok(Run::Simulated([used]) | Run::Listed(used)) => {
                let given = used.gas_limit.map_or(network.max_gas, |limit| network.max_gas.min(limit.to()));
                return Some(used.gas_used.to()).filter(|used| *used < given - given / 16);
            }
            Err(RpcError::Node(error)) if lacks_method(&error) => network.methods.avoid(&provider, method, LACKING_FOR),
            Err(_) => {}
        }
    }
    None
}

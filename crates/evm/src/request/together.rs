//! Simulates many transfers of a token in one call of the batch contract.
//!
//! Only a success is taken from that call. Whatever else happens, as when the contract has no allowance yet, each
//! transfer is simulated alone, which also says why it fails.

use std::collections::BTreeMap;

use alloy_primitives::{Address, Bytes};
use futures_util::future::join_all;
use sendonce_chain::{Depth, Problem, Simulated};
use sendonce_core::Action;
use sendonce_core::tags::Tag;
use sendonce_core::token_batch::{MAX_ROW_UNITS, MAX_ROWS};

use super::transaction::Trial;
use super::{EvmChain, gas, simulate};
use crate::node::{TRANSFER_GAS, decode_at};
use crate::token_batch::{self, Payment};

/// Fewer transfers of one token save no call.
const WORTH_A_CALL: usize = 3;

pub async fn simulate(
    chain: &EvmChain,
    wallet: &str,
    actions: &[&Action],
    depth: Depth,
) -> Vec<Result<Simulated, Problem>> {
    let mut by_token: BTreeMap<&str, Vec<(usize, &Action)>> = BTreeMap::new();
    for (index, action) in actions.iter().copied().enumerate() {
        if let Some(token) = chain.network.info.token_batches.token_of(action) {
            by_token.entry(token).or_default().push((index, action));
        }
    }
    let may_share = matches!(depth, Depth::Decide | Depth::Repeat { .. });
    let groups = by_token.values().filter(|group| may_share && group.len() >= WORTH_A_CALL);
    let passed = join_all(groups.map(|group| simulate_group(chain, wallet, group, depth))).await;
    let mut passed: BTreeMap<usize, Simulated> = passed.into_iter().flatten().flatten().collect();
    let each = actions.iter().enumerate().map(|(index, action)| {
        let passed = passed.remove(&index);
        async move {
            match passed {
                Some(simulated) => Ok(simulated),
                None => Box::pin(simulate::simulate(chain, wallet, action, depth)).await,
            }
        }
    });
    join_all(each).await
}

/// One that passes is also simulated alone. That gives what the others share: the fees, the balances, and the gas that a
/// chain adds outside the EVM.
async fn simulate_group(
    chain: &EvmChain,
    wallet: &str,
    group: &[(usize, &Action)],
    depth: Depth,
) -> Option<Vec<(usize, Simulated)>> {
    let network = &chain.network;
    let (from, token): (Address, Address) = (wallet.parse().ok()?, group.first()?.1.to.parse().ok()?);
    let call = |rows: &[(usize, &Action)]| {
        let payments = rows.iter().map(|(_, action)| Payment::of(action, Tag(0), MAX_ROW_UNITS));
        let data = token_batch::pay_data(token, &payments.collect::<Option<Vec<_>>>()?);
        Some(Trial::view(*token_batch::ADDRESS, data).by(from).call())
    };
    let calls = group.chunks(MAX_ROWS).map(call).collect::<Option<_>>()?;
    let coalescer = if depth == Depth::Decide { &network.coalescer } else { &network.work_coalescer };
    let replies = coalescer.ask(calls).await;
    let mut passed = Vec::new();
    for (index, rows) in group.chunks(MAX_ROWS).enumerate() {
        let used = token_batch::gas_used(&decode_at::<Bytes>(&replies, index).unwrap_or_default());
        passed.extend(rows.iter().zip(used).filter_map(|(row, used)| Some((row, used?))));
    }
    let ((_, first), _) = passed.first()?;
    let alone = simulate::simulate(chain, wallet, first, depth).await.ok()?;
    let simulated = |(&(index, action), used): (&(usize, &Action), u64)| {
        let estimate = alone.estimate.max(used.saturating_add(TRANSFER_GAS));
        let units = gas::limit(action, estimate, None, network.max_gas);
        (index, Simulated { estimate, units, units_in_a_batch: Some(used), ..alone.clone() })
    };
    Some(passed.into_iter().map(simulated).collect())
}

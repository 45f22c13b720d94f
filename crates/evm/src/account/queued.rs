//! Finds the wallet's pooled transactions that wait behind a gap, which the `pending` nonce does not count.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use alloy_primitives::Address;
use sendonce_chain::rpc::{Call, Provider, RpcError, decode};
use sendonce_core::Position;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::observer::Observer;
use crate::node::Methods;

/// Each missing nonce costs a no-op, so a transaction behind more than this many is taken for a mistake.
const MAX_GAPS: u64 = 64;

#[derive(Deserialize)]
struct Pool<Queued> {
    queued: Queued,
}

type ByNonce = BTreeMap<Position, IgnoredAny>;

impl Observer {
    /// The position after the last such transaction. Many providers do not show their pool.
    pub async fn queued_to(&self, pending: Position) -> Option<Position> {
        let pools = self
            .network
            .providers
            .all_with(|provider| queued(self.network.methods.clone(), provider, self.address))
            .await;
        end_of(pending, pools.into_iter().filter_map(|(_, queued)| queued.ok()).flat_map(ByNonce::into_keys).collect())
    }
}

async fn queued(methods: Arc<Methods>, provider: Provider, wallet: Address) -> Result<ByNonce, RpcError> {
    let own = methods.ask(&provider, Call::new("txpool_contentFrom", [wallet])).await;
    match own.as_ref().map(decode::<Pool<ByNonce>>) {
        None | Some(Err(RpcError::Node(_))) => {}
        Some(pool) => return pool.map(|pool| pool.queued),
    }
    let all = methods.ask(&provider, Call::new("txpool_inspect", ())).await;
    match all.as_ref().map(decode::<Pool<BTreeMap<Address, ByNonce>>>) {
        None | Some(Err(RpcError::Node(_))) => Ok(ByNonce::new()),
        Some(pool) => pool.map(|mut pool| pool.queued.remove(&wallet).unwrap_or_default()),
    }
}

fn end_of(pending: Position, queued: BTreeSet<Position>) -> Option<Position> {
    let near = (0..).zip(queued.range(pending..)).take_while(|(before, nonce)| **nonce - pending - before <= MAX_GAPS);
    near.last()?.1.checked_add(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_counts_but_a_far_nonce_does_not() {
        assert_eq!(end_of(5, (6..1_000).chain([5_000]).collect()), Some(1_000));
        assert_eq!(end_of(5, [3, 69].into()), Some(70));
        assert_eq!(end_of(5, [3, 70, u64::MAX].into()), None);
    }
}

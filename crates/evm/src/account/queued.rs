//! Finds the wallet's pooled transactions that wait behind a gap, which the `pending` nonce does not count.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use alloy_primitives::Address;
use sendonce_chain::rpc::{Call, Provider, RpcError, decode};
use sendonce_core::Position;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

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
    ///
    /// An error if no provider answered, since its pool may hold lost payments.
    pub async fn queued_to(&self, pending: Position) -> Result<Option<Position>, RpcError> {
        let ask = |provider| queued(self.network.methods.clone(), provider, self.address);
        let (mut nonces, mut silence) = (None::<BTreeSet<Position>>, None);
        for (_, pool) in self.network.providers.all_with(ask).await {
            match pool {
                Ok(queued) => nonces.get_or_insert_default().extend(queued.into_keys()),
                Err(error) => silence = Some(error),
            }
        }
        match (nonces, silence) {
            (None, Some(error)) => Err(error),
            (nonces, _) => Ok(end_of(pending, nonces.unwrap_or_default())),
        }
    }
}

async fn queued(methods: Arc<Methods>, provider: Provider, wallet: Address) -> Result<ByNonce, RpcError> {
    if let Some(Pool { queued }) = read(&methods, &provider, Call::new("txpool_contentFrom", [wallet])).await? {
        return Ok(queued);
    }
    let all = read::<BTreeMap<Address, ByNonce>>(&methods, &provider, Call::new("txpool_inspect", ())).await?;
    Ok(all.and_then(|mut pool| pool.queued.remove(&wallet)).unwrap_or_default())
}

/// None if the provider does not show its pool this way.
async fn read<Queued: DeserializeOwned>(
    methods: &Methods,
    provider: &Provider,
    call: Call,
) -> Result<Option<Pool<Queued>>, RpcError> {
    let method = call.method();
    match methods.ask(provider, call).await.as_ref().map(decode) {
        Some(Ok(pool)) => Ok(Some(pool)),
        Some(Err(RpcError::Node(_) | RpcError::Garbage(_))) => Ok(None),
        Some(Err(error)) => Err(error),
        None if methods.was_silent(provider, method) => Err(RpcError::Timeout),
        None => Ok(None),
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

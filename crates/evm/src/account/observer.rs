//! One address on one chain, and its nonces as the providers show them.

use std::cmp::Reverse;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use alloy_primitives::{Address, U64};
use sendonce_chain::rpc::{Call, Provider, RpcError};
use sendonce_core::Position;
use sendonce_core::port::{AccountState, Sequence, SlotStates, Vouch};
use serde::Serialize;

use crate::network::Network;
use crate::node::decode_at;

pub struct Observer {
    pub network: Arc<Network>,
    pub address: Address,
    /// The nonce at the last reading.
    last_next: AtomicU64,
}

impl Observer {
    pub fn new(network: Arc<Network>, address: Address) -> Self {
        network.block_receipts.add_wallet(address);
        Self { network, address, last_next: AtomicU64::new(0) }
    }

    pub fn nonce_call(&self, block: impl Serialize) -> Call {
        Call::new("eth_getTransactionCount", (self.address, block))
    }

    /// The providers that answer, the most advanced first, and the head of that one.
    pub async fn providers(&self) -> Option<(Vec<Provider>, u64)> {
        let mut heads = self.network.follower.heads().await;
        heads.sort_by_key(|(_, head)| Reverse(head.height));
        let head = heads.first()?.1.height;
        Some((heads.into_iter().map(|(provider, _)| provider).collect(), head))
    }

    /// The nonces by the most advanced provider, with that provider and its head.
    pub async fn nonces(&self) -> Option<(Provider, u64, Sequence)> {
        let ask = |provider: Provider| {
            let (follower, calls) =
                (self.network.follower.clone(), [self.nonce_call("latest"), self.nonce_call("pending")]);
            async move {
                // The head comes first, so that the nonces are no older than it.
                let head = follower.head_of(&provider).await?.height;
                let replies = provider.batch(&calls).await;
                let next: Position = decode_at::<U64>(&replies, 0)?.to();
                match decode_at::<U64>(&replies, 1) {
                    Ok(pending) => Ok((head, next, pending.to())),
                    // Some nodes have no pool to show.
                    Err(RpcError::Node(_) | RpcError::Garbage(_)) => Ok((head, next, next)),
                    Err(error) => Err(error),
                }
            }
        };
        let answers = self.network.providers.all_with(ask).await;
        let answers: Vec<_> =
            answers.into_iter().filter_map(|(provider, answer)| Some((provider, answer.ok()?))).collect();
        let pending = answers.iter().map(|(_, (.., pending))| *pending).max()?;
        // The highest nonce alone would follow a provider that is stuck on an orphaned branch.
        let (provider, (head, next, _)) =
            answers.into_iter().min_by_key(|(_, (head, next, _))| Reverse((*head, *next)))?;
        if self.last_next.swap(next, Relaxed) != next {
            self.network.balances.outdate(self.address);
        }
        Some((
            provider,
            head,
            Sequence { next, pending: pending.max(next), highest: pending.max(next), queued_to: None },
        ))
    }

    /// For a wallet whose nonces are a relay's business.
    pub async fn head_only(&self) -> Option<AccountState> {
        let (providers, height) = self.providers().await?;
        Some(AccountState {
            provider: providers.first()?.name().into(),
            height,
            slots: SlotStates::Relay,
            vouch: Vouch::Yes,
        })
    }

    /// Whether the highest `pending` nonce of any provider is in this range. None if none answered.
    pub async fn is_pending_within(&self, expected: &RangeInclusive<Position>) -> Option<bool> {
        let answers = self.network.providers.all(&[self.nonce_call("pending")]).await;
        let mut highest = None;
        for (_, replies) in answers {
            match decode_at::<U64>(&replies, 0) {
                Ok(pending) => highest = highest.max(Some(pending.to())),
                Err(RpcError::Node(_) | RpcError::Garbage(_)) => return Some(false),
                Err(_) => {}
            }
        }
        highest.map(|pending: Position| expected.contains(&pending))
    }
}

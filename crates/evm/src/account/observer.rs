//! One address on one chain, and its nonces as the providers show them.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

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

/// One provider's word on the account.
struct Shown {
    head: u64,
    next: Position,
    pending: Position,
}

impl Observer {
    pub fn new(network: Arc<Network>, address: Address) -> Self {
        network.block_receipts.add_wallet(address);
        Self { network, address, last_next: AtomicU64::new(0) }
    }

    pub fn nonce_call(&self, block: impl Serialize) -> Call {
        Call::new("eth_getTransactionCount", (self.address, block))
    }

    /// The providers to read from, best first, and the height that they agree on.
    pub async fn providers(&self) -> Option<(Vec<Provider>, u64)> {
        let (heads, height) = self.network.follower.ranked_heads().await?;
        Some((heads.into_iter().map(|(provider, _)| provider).collect(), height))
    }

    /// The nonces and the height that a majority has reached, with a provider that shows them.
    pub async fn nonces(&self) -> Option<(Provider, u64, Sequence)> {
        let follower = &self.network.follower;
        let ask = |provider: Provider| {
            let (follower, calls) = (follower.clone(), [self.nonce_call("latest"), self.nonce_call("pending")]);
            async move {
                // The head comes first, so that the nonces are no older than it.
                let head = follower.head_of(&provider).await?.height;
                let replies = provider.batch(&calls).await;
                let next: Position = decode_at::<U64>(&replies, 0)?.to();
                let pending = match decode_at::<U64>(&replies, 1) {
                    Ok(pending) => next.max(pending.to()),
                    // Some nodes have no pool to show.
                    Err(RpcError::Node(_) | RpcError::Garbage(_)) => next,
                    Err(error) => return Err(error),
                };
                Ok(Shown { head, next, pending })
            }
        };
        let votes = follower.poll_account(ask).await;
        let next = votes.agreed(|shown| shown.next)?;
        let sequence = Sequence {
            next,
            pending: votes.agreed(|shown| shown.pending)?,
            highest: votes.answers().map(|(_, shown)| shown.pending).max()?,
            highest_next: votes.answers().map(|(_, shown)| shown.next).max()?,
            queued_to: None,
        };
        let (provider, _) = votes.answers().find(|(_, shown)| shown.next == next)?;
        if self.last_next.swap(next, Relaxed) != next {
            self.network.balances.outdate(self.address);
        }
        Some((provider.clone(), follower.believed(votes.agreed(|shown| shown.head)?), sequence))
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

//! Reads the chain's past from whichever provider has it, within a budget.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use alloy_primitives::{B256, U64};
use futures_util::future::join_all;
use sendonce_chain::rpc::{Call, Provider, decode};
use sendonce_core::Position;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::observer::Observer;
use crate::node::{Block, Transaction};

const TRANSACTION_BY_NONCE: &str = "eth_getTransactionBySenderAndNonce";
const HASH_BY_NONCE: &str = "ots_getTransactionBySenderAndNonce";
/// How far a reorg is expected to move a transaction from where it was looked for.
pub const REORG_MARGIN_BLOCKS: u64 = 64;
pub const BLOCKS_AT_ONCE: usize = 4;
/// Allowed however long they take, so that a slow provider still gets somewhere.
const CALLS_PAST_ANY_DEADLINE: usize = 16;

/// The account's nonce by height. None where the state is gone.
pub type Nonces = BTreeMap<u64, Option<Position>>;

/// Why reading has to stop for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// A provider that might have known did not answer.
    Silence,
    Budget,
}

/// `Ok(None)` means that no provider has it.
pub type Read<T> = Result<Option<T>, Halt>;

/// Where the account's nonce passed a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    At(u64),
    /// No provider has the state below this height.
    AtOrBelow(u64),
    BelowTheRange,
}

pub struct Archive<'a> {
    pub observer: &'a Observer,
    pub providers: &'a [Provider],
    calls_made: AtomicUsize,
    max_calls: usize,
    deadline: Instant,
    pub nonces: Nonces,
}

impl<'a> Archive<'a> {
    pub fn new(observer: &'a Observer, providers: &'a [Provider], max_calls: usize, time: Duration) -> Self {
        Self {
            observer,
            providers,
            calls_made: 0.into(),
            max_calls,
            deadline: Instant::now() + time,
            nonces: BTreeMap::new(),
        }
    }

    pub fn spend_a_call(&self) -> Result<(), Halt> {
        let made = self.calls_made.fetch_add(1, Relaxed);
        let in_time = made < CALLS_PAST_ANY_DEADLINE || Instant::now() < self.deadline;
        if in_time && made < self.max_calls { Ok(()) } else { Err(Halt::Budget) }
    }

    /// The first result that is a `T`, and who gave it.
    pub async fn first<T: DeserializeOwned>(&self, call: Call) -> Read<(T, &'a Provider)> {
        let methods = &self.observer.network.methods;
        let is_optional = [TRANSACTION_BY_NONCE, HASH_BY_NONCE].contains(&call.method());
        let mut outcome = Ok(None);
        for provider in
            self.providers.iter().filter(|provider| !(is_optional && methods.avoids(provider, call.method())))
        {
            self.spend_a_call()?;
            let reply = match is_optional {
                true => methods.ask(provider, call.clone()).await,
                false => provider.batch(std::slice::from_ref(&call)).await.pop(),
            };
            match reply {
                // There are other means.
                Some(Err(_)) if is_optional => {}
                Some(Err(error)) if error.is_no_answer() => outcome = Err(Halt::Silence),
                Some(reply) if let Ok(value) = decode(&reply) => return Ok(Some((value, provider))),
                _ => {}
            }
        }
        outcome
    }

    pub async fn value<T: DeserializeOwned>(&self, call: Call) -> Read<T> {
        Ok(self.first(call).await?.map(|(value, _)| value))
    }

    pub async fn block(&self, height: u64) -> Read<(Block, &'a Provider)> {
        let block = self.first::<Block>(Call::new("eth_getBlockByNumber", (U64::from(height), true))).await?;
        let block = block.filter(|(block, _)| block.number == height);
        if let Some((block, _)) = &block {
            self.observer.learn_tokens(&block.transactions).await;
        }
        Ok(block)
    }

    /// Each in a request of its own, as a few together may be more than a reply may hold.
    pub async fn blocks(&self, heights: &[u64]) -> Vec<Read<(Block, &'a Provider)>> {
        let reads: Vec<_> = heights.iter().map(|&height| self.block(height)).collect();
        join_all(reads).await
    }

    /// The account's transaction at a position, mined or pooled, on nodes that can look it up.
    pub async fn look_up(&self, position: Position) -> Read<Transaction> {
        let wallet = self.observer.address;
        let mut found =
            self.value::<Transaction>(Call::new(TRANSACTION_BY_NONCE, (wallet, U64::from(position)))).await?;
        if found.is_none()
            && let Some(hash) = self.value::<B256>(Call::new(HASH_BY_NONCE, (wallet, position))).await?
        {
            found = self.value(Call::new("eth_getTransactionByHash", [hash])).await?;
        }
        Ok(found.filter(|transaction| transaction.nonce_of(wallet) == Some(position)))
    }

    pub async fn nonce_at(&mut self, height: u64) -> Read<Position> {
        if let Some(known) = self.nonces.get(&height) {
            return Ok(*known);
        }
        let nonce = self.value::<U64>(self.observer.nonce_call(U64::from(height))).await?.map(|nonce| nonce.to());
        self.nonces.insert(height, nonce);
        Ok(nonce)
    }

    pub async fn latest_nonce(&self) -> Read<Position> {
        Ok(self.value::<U64>(self.observer.nonce_call("latest")).await?.map(|nonce| nonce.to()))
    }

    /// Searches `low..=high`, given that the position is spent at `high`. What it has read before narrows the range.
    pub async fn bisect(&mut self, position: Position, mut low: u64, mut high: u64) -> Result<Place, Halt> {
        let is_spent = |nonce: Option<Position>| nonce.is_some_and(|nonce| nonce > position);
        for (&height, &nonce) in self.nonces.range(low.min(high)..high).rev() {
            if !is_spent(nonce) {
                low = height + 1;
                break;
            }
            high = height;
        }
        while low < high {
            let middle = low + (high - low) / 2;
            if is_spent(self.nonce_at(middle).await?) { high = middle } else { low = middle + 1 }
        }
        let Some(below) = high.checked_sub(1) else { return Ok(Place::At(0)) };
        Ok(match self.nonce_at(below).await? {
            None => Place::AtOrBelow(high),
            nonce if is_spent(nonce) => Place::BelowTheRange,
            Some(_) => Place::At(high),
        })
    }
}

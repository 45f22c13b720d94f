//! Finds the event by which a guarded contract says that a piece of work is done.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use alloy_primitives::{Address, B256, Bytes, U64};
use alloy_sol_types::{SolCall, SolEvent, sol};
use parking_lot::Mutex;
use sendonce_chain::rpc::{Call, Provider, RpcError};
use sendonce_core::port::{BlockRef, GuardEvents, TxId};
use sendonce_core::rules::DAY;
use sendonce_core::{ExecutionId, Intent};
use serde::Deserialize;
use serde_json::json;

use super::archive::REORG_MARGIN_BLOCKS;
use super::observer::Observer;
use super::spenders::holds;
use crate::node::decode_at;
use crate::request::WorkDone;

sol! {
    function workDoneAt(address sender, bytes32 workId) returns (uint256 blockNumber);
}

/// For each intent, in one query. The next query goes on from there.
const LOG_READS: usize = 16;
/// The newest blocks are read again each time, since a reorg may have changed them.
const REREAD_BLOCKS: u64 = 8;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MinedLog {
    address: Address,
    topics: Vec<B256>,
    transaction_hash: B256,
    block_hash: B256,
    block_number: U64,
    #[serde(default)]
    removed: bool,
}

/// For each intent, the first block whose logs have not been read.
#[derive(Default)]
pub struct GuardSearch(Mutex<BTreeMap<ExecutionId, u64>>);

struct Guard<'a> {
    observer: &'a Observer,
    providers: &'a [Provider],
    contract: Address,
    work_id: B256,
}

type Event = (TxId, BlockRef);

impl GuardSearch {
    /// None if no provider answered.
    pub async fn find(&self, observer: &Observer, intents: &[Arc<Intent>]) -> Option<GuardEvents> {
        let (providers, head) = observer.providers().await?;
        let guard_of = |intent: &Intent| {
            let (contract, work_id) = (intent.action.to.parse().ok()?, intent.action.guard?);
            Some(Guard { observer, providers: &providers, contract, work_id })
        };
        let guarded: Vec<_> = intents.iter().filter_map(|intent| Some((intent, guard_of(intent)?))).collect();
        let calls: Vec<_> = guarded.iter().map(|(_, guard)| guard.view_call()).collect();
        let replies = providers.first()?.batch(&calls).await;

        let earlier = std::mem::take(&mut *self.0.lock());
        let mut found = Vec::new();
        for (index, (intent, guard)) in guarded.into_iter().enumerate() {
            let output = decode_at::<Bytes>(&replies, index).ok();
            let done_at = output.and_then(|output| workDoneAtCall::abi_decode_returns(&output).ok()?.try_into().ok());
            // A block that is still above the head was overstated, and says nothing of where to begin.
            let decided_at = Some(intent.observed.block.saturating_sub(REORG_MARGIN_BLOCKS)).filter(|at| *at <= head);
            let decided_at = decided_at.unwrap_or(head.saturating_sub(DAY / observer.network.info.block_time));
            let mut from = earlier.get(&intent.id).copied().unwrap_or(decided_at);
            if done_at == Some(0) {
                from = head.saturating_sub(REORG_MARGIN_BLOCKS);
            } else if let Some((tx, block)) = guard.locate(done_at, &mut from, head).await {
                found.push((intent.id, tx, block));
            }
            self.0.lock().insert(intent.id, from);
        }
        if found.is_empty() {
            return Some(GuardEvents::default());
        }
        let tips = observer.tips_at(found.iter().map(|(_, _, block)| block.height).collect()).await;
        found.retain(|(_, _, block)| holds(&tips, block));
        Some(GuardEvents { found, tips })
    }
}

impl Guard<'_> {
    fn view_call(&self) -> Call {
        let data = Bytes::from(workDoneAtCall { sender: self.observer.address, workId: self.work_id }.abi_encode());
        Call::new("eth_call", (json!({ "to": self.contract, "data": data }), "latest"))
    }

    /// The view that gives `done_at` may be missing, and on Arbitrum it gives a block of the parent chain.
    async fn locate(&self, done_at: Option<u64>, from: &mut u64, head: u64) -> Option<Event> {
        for provider in self.providers {
            if let Some(height) = done_at.filter(|height| *height <= head)
                && let Ok(Some(event)) = self.event_in(provider, height..=height).await
            {
                return Some(event);
            }
        }
        for provider in self.providers {
            if let Ok(event) = self.scan(provider, from, head).await {
                return event;
            }
        }
        None
    }

    /// Reads the logs upwards from `from`, in ranges that the provider allows, and moves `from` past what it has read.
    async fn scan(&self, provider: &Provider, from: &mut u64, head: u64) -> Result<Option<Event>, RpcError> {
        let methods = &self.observer.network.methods;
        *from = head.saturating_sub(REREAD_BLOCKS).min(*from);
        for _ in 0..LOG_READS {
            let blocks = methods.log_range(provider).min(head.saturating_sub(*from) + 1);
            let to = *from + blocks - 1;
            match self.event_in(provider, *from..=to).await {
                Ok(Some(event)) => return Ok(Some(event)),
                Ok(None) => *from = to.saturating_add(1),
                // If each end is served and the range is not, its length is the reason, and not pruning or lag.
                Err(RpcError::Node(error)) if blocks > 1 => {
                    self.event_in(provider, *from..=*from).await?;
                    self.event_in(provider, to..=to).await?;
                    methods.note_refused_range(provider, blocks, &error.message);
                }
                Err(error) => return Err(error),
            }
            if *from > head {
                break;
            }
        }
        Ok(None)
    }

    async fn event_in(&self, provider: &Provider, heights: RangeInclusive<u64>) -> Result<Option<Event>, RpcError> {
        let topics = [WorkDone::SIGNATURE_HASH, self.observer.address.into_word(), self.work_id];
        let (from, to) = (U64::from(*heights.start()), U64::from(*heights.end()));
        let filter = json!({ "address": self.contract, "topics": topics, "fromBlock": from, "toBlock": to });
        // The form is checked only here, so that a bad reply does not take the provider out of use for all other calls.
        let logs: Vec<MinedLog> = decode_at(&provider.batch(&[Call::new("eth_getLogs", [filter])]).await, 0)?;
        let event = logs.into_iter().find(|log| log.address == self.contract && log.topics == topics && !log.removed);
        Ok(event
            .map(|log| (log.transaction_hash.into(), BlockRef { height: log.block_number.to(), hash: log.block_hash })))
    }
}

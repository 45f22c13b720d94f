//! Finds the event by which a guarded contract says that a piece of work is done.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::{Address, B256, Bytes, U64};
use alloy_sol_types::{SolCall, SolEvent, sol};
use sendonce_chain::rpc::{Call, Provider};
use sendonce_core::port::{BlockRef, TxId};
use sendonce_core::{ExecutionId, Intent};
use serde::Deserialize;
use serde_json::json;

use super::REORG_MARGIN_BLOCKS;
use super::archive::{Archive, Read};
use super::observer::Observer;
use crate::node::decode_at;
use crate::request::WorkDone;

sol! {
    function workDoneAt(address sender, bytes32 workId) returns (uint256 blockNumber);
}

/// Within what providers allow for one `eth_getLogs`.
const BLOCKS_A_QUERY: u64 = 1_000;
const CALLS_A_LOOK: usize = 64;
const TIME_A_LOOK: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MinedLog {
    address: Address,
    topics: Vec<B256>,
    transaction_hash: TxId,
    block_hash: B256,
    block_number: U64,
    #[serde(default)]
    removed: bool,
}

pub async fn find(
    observer: &Observer,
    providers: &[Provider],
    intents: &[Arc<Intent>],
    head: u64,
) -> Vec<(ExecutionId, TxId, BlockRef)> {
    let guard_of = |intent: &Intent| Some((intent.action.to.parse::<Address>().ok()?, intent.action.guard?));
    let guarded: Vec<_> = intents.iter().filter_map(|intent| Some((intent, guard_of(intent)?))).collect();
    let view_call = |(contract, work_id): (Address, B256)| {
        let data = Bytes::from(workDoneAtCall { sender: observer.address, workId: work_id }.abi_encode());
        Call::new("eth_call", (json!({ "to": contract, "data": data }), "latest"))
    };
    let calls: Vec<_> = guarded.iter().map(|(_, guard)| view_call(*guard)).collect();
    let Some(provider) = providers.first() else { return Vec::new() };
    let replies = provider.batch(&calls).await;

    let archive = Archive::new(observer, providers, CALLS_A_LOOK, TIME_A_LOOK);
    let mut found = Vec::new();
    for (index, (intent, (contract, work_id))) in guarded.into_iter().enumerate() {
        let output = decode_at::<Bytes>(&replies, index).ok();
        let done_at = output.and_then(|output| workDoneAtCall::abi_decode_returns(&output).ok()?.try_into().ok());
        if done_at == Some(0) {
            continue;
        }
        // The view may be missing, and on Arbitrum it gives a block of the parent chain.
        let decided_at = intent.observed.block.saturating_sub(REORG_MARGIN_BLOCKS);
        let starts =
            [decided_at, head.saturating_sub(BLOCKS_A_QUERY - 1).max(decided_at.saturating_add(BLOCKS_A_QUERY))];
        let spans = starts.map(|start| start..=start.saturating_add(BLOCKS_A_QUERY - 1).min(head));
        let ranges = done_at.filter(|height| *height <= head).map(|height| height..=height).into_iter().chain(spans);
        for range in ranges {
            if !range.is_empty()
                && let Ok(Some((tx, block))) = event_in(&archive, contract, work_id, range).await
            {
                found.push((intent.id, tx, block));
                break;
            }
        }
    }
    found
}

async fn event_in(
    archive: &Archive<'_>,
    contract: Address,
    work_id: B256,
    heights: RangeInclusive<u64>,
) -> Read<(TxId, BlockRef)> {
    let topics = [WorkDone::SIGNATURE_HASH, archive.observer.address.into_word(), work_id];
    let (from, to) = (U64::from(*heights.start()), U64::from(*heights.end()));
    let filter = json!({ "address": contract, "topics": topics, "fromBlock": from, "toBlock": to });
    let logs: Vec<MinedLog> = archive.value(Call::new("eth_getLogs", [filter])).await?.unwrap_or_default();
    let event = logs.into_iter().find(|log| log.address == contract && log.topics == topics && !log.removed);
    Ok(event.map(|log| (log.transaction_hash, BlockRef { height: log.block_number.to(), hash: log.block_hash })))
}

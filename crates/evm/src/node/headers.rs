//! An EVM chain's headers, for its follower.

use std::sync::Arc;

use alloy_primitives::U64;
use async_trait::async_trait;
use sendonce_chain::follower::{Header, HeaderSource};
use sendonce_chain::rpc::{Call, Provider, Reply, RpcError, decode};
use serde::Serialize;

use super::methods::{LACKING_FOR, Methods};
use super::replies::Head;

const HEADER: &str = "eth_getHeaderByNumber";

pub struct Headers(pub Arc<Methods>);

#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
enum Which {
    Height(U64),
    Tag(&'static str),
}

impl Headers {
    /// A block lists every transaction's hash, so its header alone is asked for where that can be done.
    async fn read(&self, provider: &Provider, blocks: &[Which]) -> Vec<Result<Option<Header>, RpcError>> {
        let read = |reply: &Reply| Ok(decode::<Option<Head>>(reply)?.and_then(header));
        let mut by_header = Vec::new();
        if !self.0.avoids(provider, HEADER) {
            let calls: Vec<_> = blocks.iter().map(|which| Call::new(HEADER, [which])).collect();
            by_header = provider.batch(&calls).await.iter().map(read).collect();
            if by_header.iter().all(Result::is_ok) {
                return by_header;
            }
        }
        let calls: Vec<_> = blocks.iter().map(|which| Call::new("eth_getBlockByNumber", (which, false))).collect();
        let by_block: Vec<_> = provider.batch(&calls).await.iter().map(read).collect();
        // Providers refuse a method in too many ways to tell that from other errors, but the block always serves.
        if by_header.iter().zip(&by_block).any(|(header, block)| header.is_err() && block.is_ok()) {
            self.0.avoid(provider, HEADER, LACKING_FOR);
        }
        by_block
    }

    async fn tagged(&self, provider: &Provider, tag: &'static str) -> Result<Option<Header>, RpcError> {
        self.read(provider, &[Which::Tag(tag)]).await.pop().unwrap_or(Ok(None))
    }
}

#[async_trait]
impl HeaderSource for Headers {
    async fn newest(&self, provider: &Provider) -> Result<Header, RpcError> {
        self.tagged(provider, "latest").await?.ok_or_else(|| RpcError::Garbage("it has no latest block".into()))
    }

    async fn at(&self, provider: &Provider, heights: &[u64]) -> Result<Vec<Header>, RpcError> {
        let blocks: Vec<_> = heights.iter().map(|height| Which::Height(U64::from(*height))).collect();
        let read = self.read(provider, &blocks).await;
        let is_answered = |result: &Result<_, RpcError>| !result.as_ref().is_err_and(RpcError::is_no_answer);
        match read.first() {
            Some(Err(error)) if !read.iter().any(is_answered) => Err(error.clone()),
            _ => Ok(read.into_iter().flatten().flatten().collect()),
        }
    }

    async fn finalized(&self, provider: &Provider) -> Result<Option<Header>, RpcError> {
        match self.tagged(provider, "finalized").await {
            Err(RpcError::Node(_)) => Ok(None),
            other => other,
        }
    }
}

/// None for a block that is only preconfirmed.
fn header(head: Head) -> Option<Header> {
    (!head.hash.is_zero()).then_some(Header {
        height: head.number,
        hash: head.hash,
        // Hardhat leaves the parent out of blocks that it mines in bulk.
        parent: Some(head.parent_hash).filter(|parent| !parent.is_zero()),
        timestamp: Some(head.timestamp),
        is_empty: head.gas_used == Some(0),
    })
}

//! What a kind of chain has to say about its blocks for a follower to follow it.

use alloy_primitives::B256;
use async_trait::async_trait;

use crate::rpc::{Provider, RpcError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub height: u64,
    pub hash: B256,
    pub parent: Option<B256>,
    /// In seconds. None on a chain whose blocks keep no pace.
    pub timestamp: Option<u64>,
    /// It holds no transaction, so the chain makes blocks without being asked to.
    pub is_empty: bool,
}

/// How to tell which blocks are final.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finality {
    /// The `finalized` tag, but no block less than `least` under the head. Without the tag, `fallback` under the head.
    Tag {
        least: u64,
        fallback: u64,
    },
    Depth(u64),
}

/// Each method asks the one provider that it is given.
#[async_trait]
pub trait HeaderSource: Send + Sync {
    async fn newest(&self, provider: &Provider) -> Result<Header, RpcError>;

    /// The headers at those of these heights that the provider has. An error if it did not answer for any.
    async fn at(&self, provider: &Provider, heights: &[u64]) -> Result<Vec<Header>, RpcError>;

    /// When the head that this provider has just shown was made, in seconds.
    fn time_of(&self, _provider: &Provider, head: &Header) -> Option<u64> {
        head.timestamp
    }

    /// When the chain's first block was made, in seconds.
    async fn began_at(&self, provider: &Provider) -> Result<Option<u64>, RpcError> {
        Ok(self.at(provider, &[0]).await?.first().and_then(|header| header.timestamp))
    }

    /// None if the provider knows no such tag.
    async fn finalized(&self, _provider: &Provider) -> Result<Option<Header>, RpcError> {
        Ok(None)
    }
}

//! Reads what each provider shows: its head, its final block and its hashes.

use std::collections::BTreeMap;

use alloy_primitives::B256;
use sendonce_core::port::{BlocksQuery, ProviderTip};
use tokio::time::Instant;

use super::{Finality, Follower};
use crate::rpc::{Provider, RpcError};

impl Follower {
    /// A tip for every configured provider, or none if none answered. It costs no call where the follower knows already.
    pub async fn tips(&self, query: &BlocksQuery) -> Vec<ProviderTip> {
        let read = |provider: Provider, query: BlocksQuery| {
            let follower = self.clone();
            async move { follower.tip(&provider, &query).await }
        };
        if !query.head {
            let tips = self.poll_tips(&query.heights, |provider| read(provider, query.clone())).await;
            // The heads tell why providers show different things, and are not worth a call while they show the same.
            if tips.windows(2).all(|pair| !pair[0].is_silent() && pair[0].hashes == pair[1].hashes) {
                return tips;
            }
        } else if query.heights.iter().max().is_some_and(|height| *height > self.known_head()) {
            // A block that some call has shown may be newer than the head that was read last.
            self.read_heads().await;
        }
        let with_heads = |provider, heights| read(provider, BlocksQuery { heights, head: true, ..query.clone() });
        self.weigh_tips(&query.heights, with_heads).await
    }

    async fn tip(&self, provider: &Provider, query: &BlocksQuery) -> Result<ProviderTip, RpcError> {
        let finalized = match query.awaiting_finality.iter().min() {
            Some(oldest) => self.finalized(provider, *oldest).await,
            None => Ok(None),
        };
        let head = if query.head { Some(self.head_of(provider).await?.height) } else { None };
        let finalized = match (finalized, head, self.0.finality) {
            (Err(error), None, _) if query.heights.is_empty() => return Err(error),
            (_, Some(head), Finality::Depth(depth)) => self.believed(head).checked_sub(depth),
            (finalized, ..) => finalized.ok().flatten(),
        };
        let final_heights = query.awaiting_finality.iter().filter(|height| Some(**height) <= finalized);
        let mut heights: Vec<u64> = query.heights.iter().chain(final_heights).copied().collect();
        heights.retain(|height| head.is_none() || Some(*height) <= head.max(finalized));
        heights.sort_unstable();
        heights.dedup();
        self.read_hashes(provider, query.afresh.as_slice(), &mut BTreeMap::new()).await?;
        let hashes = self.hashes(provider, &heights).await?;
        let head = head.map(|head| self.believed(head)).max(finalized).max(hashes.keys().next_back().copied());
        Ok(ProviderTip { provider: provider.name().into(), head: head.unwrap_or(0), finalized, hashes, absent_for: 0 })
    }

    /// A stated height counts only as far as the providers agree on it.
    pub fn believed(&self, height: u64) -> u64 {
        if self.has_several_providers() { height.min(self.known_head()) } else { height }
    }

    /// The height of the provider's final block. Its head is read only if that could hold back the `oldest` block.
    async fn finalized(&self, provider: &Provider, oldest: u64) -> Result<Option<u64>, RpcError> {
        let under_head = async |depth: u64| {
            if self.has_several_providers() {
                self.heads().await;
            }
            Ok(self.believed(self.head_of(provider).await?.height).checked_sub(depth))
        };
        let (least, fallback) = match self.0.finality {
            Finality::Depth(depth) => return under_head(depth).await,
            Finality::Tag { least, fallback } => (least, fallback),
        };
        match self.tagged_final(provider).await? {
            Some(tagged) if least == 0 || tagged < oldest || tagged.saturating_add(least) <= self.known_head() => {
                Ok(Some(tagged))
            }
            Some(tagged) => Ok(under_head(least).await?.min(Some(tagged))),
            // On a chain that has the tag, a depth alone could call a block final too early.
            None => match self.highest_tagged() {
                None => under_head(fallback).await,
                Some(tagged) if self.has_several_providers() => Ok(under_head(fallback).await?.min(Some(tagged))),
                Some(_) => Ok(None),
            },
        }
    }

    fn highest_tagged(&self) -> Option<u64> {
        *self.0.highest_tagged.lock()
    }

    async fn tagged_final(&self, provider: &Provider) -> Result<Option<u64>, RpcError> {
        let followed = self.followed(provider)?;
        let read = async || {
            let finalized = self.0.source.finalized(provider).await?;
            if let Some(header) = finalized {
                followed.branch.lock().set_finalized(header);
                let mut highest = self.0.highest_tagged.lock();
                *highest = highest.max(Some(header.height));
            }
            Ok(finalized)
        };
        Ok(followed.finalized.get(self.head_life(), read).await?.map(|header| header.height))
    }

    /// `heights` are rising. One that the provider does not have is left out.
    pub(super) async fn hashes(&self, provider: &Provider, heights: &[u64]) -> Result<BTreeMap<u64, B256>, RpcError> {
        let (followed, life, began_at) = (self.followed(provider)?, self.head_life(), Instant::now());
        let mut hashes = BTreeMap::new();
        let fill = |hashes: &mut BTreeMap<u64, B256>| -> Vec<u64> {
            let (branch, max_age) = (followed.branch.lock(), life + began_at.elapsed());
            let mut missing = heights.to_vec();
            missing.retain(|height| match branch.hash_at(*height, max_age) {
                _ if hashes.contains_key(height) => false,
                Some(hash) => hashes.insert(*height, hash).is_some(),
                None => true,
            });
            missing
        };
        if fill(&mut hashes).is_empty() {
            return Ok(hashes);
        }
        let _turn = followed.reading_hashes.lock().await;
        let missing = fill(&mut hashes);
        let first = followed.branch.lock().worth_reading(&missing);
        self.read_hashes(provider, &first, &mut hashes).await?;
        // After a reorg, some do not follow from those after all.
        let mut rest = fill(&mut hashes);
        rest.retain(|height| first.binary_search(height).is_err());
        self.read_hashes(provider, &rest, &mut hashes).await?;
        Ok(hashes)
    }

    async fn read_hashes(
        &self,
        provider: &Provider,
        heights: &[u64],
        hashes: &mut BTreeMap<u64, B256>,
    ) -> Result<(), RpcError> {
        if !heights.is_empty() {
            let headers = self.0.source.at(provider, heights).await?;
            let mut branch = self.followed(provider)?.branch.lock();
            for header in headers.into_iter().filter(|header| heights.binary_search(&header.height).is_ok()) {
                hashes.insert(header.height, header.hash);
                branch.show(header);
            }
        }
        Ok(())
    }
}

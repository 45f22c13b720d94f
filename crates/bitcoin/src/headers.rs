//! Each node's newest block and the hashes under it, read once for all of a chain's wallets.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use bdk_wallet::bitcoin::{BlockHash, Network};
use parking_lot::Mutex;
use sendonce_chain::Follower;
use sendonce_chain::follower::{Finality, Header, HeaderSource};
use sendonce_chain::rpc::{Call, Provider, Providers, RpcError};
use sendonce_core::port::{BlocksQuery, ProviderTip};
use serde::Deserialize;

use crate::agreement::Agreement;
use crate::node::{Halt, Head, Node};
use crate::settings::Config;
use crate::transaction::{native_hash, shown};

/// The most hashes that are kept under one head.
const MAX_ANCESTORS: usize = 4_096;

/// Clones share everything.
#[derive(Clone)]
pub struct Headers {
    pub follower: Follower,
    providers: Providers,
    source: Arc<Source>,
    /// How far under a head its final block is.
    final_depth: u64,
}

struct Source {
    is_regtest: bool,
    /// What each node said of itself when its head was last read.
    infos: Mutex<BTreeMap<String, BlockchainInfo>>,
    /// For each node. The lock is held while hashes are read, so that wallets that want the same ones ask once.
    ancestors: BTreeMap<String, tokio::sync::Mutex<Ancestors>>,
}

/// The hashes under one block. They can never change.
#[derive(Default)]
struct Ancestors {
    of: Option<BlockHash>,
    hashes: BTreeMap<u64, BlockHash>,
}

#[derive(Clone, Copy, Deserialize)]
struct BlockchainInfo {
    blocks: u64,
    #[serde(default)]
    headers: u64,
    bestblockhash: BlockHash,
    #[serde(default)]
    pruneheight: u64,
    initialblockdownload: bool,
    /// Nodes give it from version 23 on.
    time: Option<u64>,
    mediantime: Option<u64>,
}

struct SharedSource(Arc<Source>);

#[async_trait]
impl HeaderSource for SharedSource {
    async fn newest(&self, provider: &Provider) -> Result<Header, RpcError> {
        let info: BlockchainInfo = provider.call(Call::new("getblockchaininfo", ())).await?;
        // A regtest node says the same whenever its newest block is a day old.
        if info.initialblockdownload && !self.0.is_regtest {
            return Err(RpcError::Unavailable("the node is still downloading the chain".into()));
        }
        self.0.infos.lock().insert(provider.name().into(), info);
        Ok(header(info.blocks, info.bestblockhash))
    }

    async fn at(&self, provider: &Provider, heights: &[u64]) -> Result<Vec<Header>, RpcError> {
        let hashes = Node(provider.clone()).hashes(heights).await?;
        Ok(heights.iter().zip(hashes).filter_map(|(height, hash)| Some(header(*height, hash?))).collect())
    }

    fn time_of(&self, provider: &Provider, _: &Header) -> Option<u64> {
        self.0.infos.lock().get(provider.name()).and_then(|info| info.time.or(info.mediantime))
    }

    /// Every regtest chain has the same block 0.
    async fn began_at(&self, provider: &Provider) -> Result<Option<u64>, RpcError> {
        let node = Node(provider.clone());
        let Some(hash) = node.hash(1).await? else { return Ok(None) };
        Ok(node.header(hash).await?.map(|header| header.time))
    }
}

fn header(height: u64, hash: BlockHash) -> Header {
    Header { height, hash: shown(hash), parent: None, timestamp: None, is_empty: false }
}

impl Headers {
    pub fn new(providers: &Providers, config: &Config) -> Self {
        let source = Arc::new(Source {
            is_regtest: config.network == Network::Regtest,
            infos: Mutex::default(),
            ancestors: providers.list().iter().map(|one| (one.name().into(), Default::default())).collect(),
        });
        // The head is a block's first confirmation.
        let final_depth = config.finality_depth - 1;
        let follower = Follower::new(
            providers.clone(),
            Box::new(SharedSource(source.clone())),
            Finality::Depth(final_depth),
            config.info.block_time,
        );
        Self { follower, providers: providers.clone(), source, final_depth }
    }

    fn head(&self, provider: &Provider, Header { height, hash, .. }: Header) -> Head {
        let info = self.source.infos.lock().get(provider.name()).copied();
        // The node may have got further since this head was read, which does not make it a node that is catching up.
        let missing = info.map_or(0, |info| info.headers.saturating_sub(info.blocks));
        let oldest = info.map_or(0, |info| info.pruneheight);
        Head { height, hash: native_hash(hash), oldest, newest_header: height.saturating_add(missing) }
    }

    /// The follower may have read it a moment ago.
    async fn head_of(&self, provider: &Provider) -> Result<Head, RpcError> {
        Ok(self.head(provider, self.follower.head_of(provider).await?))
    }

    /// Every node that answers, has caught up with its network and can show the height that it states.
    pub async fn heads(&self) -> Result<Vec<(Node, Head)>, Halt> {
        if let [only] = self.providers.list() {
            return Ok(vec![(Node(only.clone()), self.head_of(only).await?)]);
        }
        let heads = self.follower.heads().await;
        if heads.is_empty() {
            return Err(Halt::Waiting("no node has shown its newest block"));
        }
        Ok(heads.iter().map(|(provider, head)| (Node(provider.clone()), self.head(provider, *head))).collect())
    }

    /// The node whose chain to read, for a wallet that has come as far as this block.
    pub async fn choose(
        &self,
        agreement: &mut Agreement,
        read: Option<(u64, BlockHash)>,
    ) -> Result<(Node, Head), Halt> {
        let heads = self.heads().await?;
        let mut tips = Vec::new();
        if heads.len() > 1 {
            tips = agreement.weigh(self.tips_at(read.map(|(height, _)| height)).await);
        }
        agreement.choose(heads, &tips, read).ok_or(Halt::Moved)
    }

    /// The hashes on the branch of `head`, at those of these heights that are not above it.
    pub async fn under(
        &self,
        node: &Node,
        head: &Head,
        heights: &BTreeSet<u64>,
    ) -> Result<BTreeMap<u64, BlockHash>, Halt> {
        let mut known = self.source.ancestors.get(node.0.name()).ok_or(Halt::Moved)?.lock().await;
        if known.of != Some(head.hash) || known.hashes.len() > MAX_ANCESTORS {
            *known = Ancestors { of: Some(head.hash), hashes: [(head.height, head.hash)].into() };
        }
        let wanted = || heights.range(..=head.height).copied();
        let missing: Vec<_> = wanted().filter(|height| !known.hashes.contains_key(height)).collect();
        if !missing.is_empty() {
            let hashes = node.hashes(&missing).await?;
            // The head was canonical before they were read. If it still is, they are from its branch.
            if node.hash(head.height).await? != Some(head.hash) {
                return Err(Halt::Moved);
            }
            known.hashes.extend(missing.iter().zip(hashes).filter_map(|(height, hash)| Some((*height, hash?))));
        }
        Ok(wanted().filter_map(|height| Some((height, *known.hashes.get(&height)?))).collect())
    }

    /// The hash on the branch of `head` or, above it, the node's own.
    pub async fn hash(&self, node: &Node, head: &Head, height: u64) -> Result<Option<BlockHash>, Halt> {
        if height > head.height {
            return Ok(node.hash(height).await?);
        }
        Ok(self.under(node, head, &[height].into()).await?.remove(&height))
    }

    /// A tip for every configured node, or none if none answered. Each hash is from the branch of its node's head.
    pub async fn tips(&self, query: &BlocksQuery) -> Vec<ProviderTip> {
        let read = |provider: Provider, heights: Vec<u64>| {
            let (headers, query) = (self.clone(), BlocksQuery { heights, ..query.clone() });
            async move {
                headers.read_tip(Node(provider), &query).await.map_err(|halt| match halt {
                    Halt::Rpc(error) => error,
                    other => RpcError::Unavailable(other.to_string()),
                })
            }
        };
        self.follower.weigh_tips(&query.heights, read).await
    }

    pub async fn tips_at(&self, heights: impl IntoIterator<Item = u64>) -> Vec<ProviderTip> {
        self.tips(&BlocksQuery { heights: heights.into_iter().collect(), ..BlocksQuery::default() }).await
    }

    async fn read_tip(&self, node: Node, query: &BlocksQuery) -> Result<ProviderTip, Halt> {
        let head = self.head_of(&node.0).await?;
        let mut tip = self.tip_at(node.0.name(), head.height);
        let final_heights = query.awaiting_finality.iter().filter(|height| Some(**height) <= tip.finalized);
        let heights = query.heights.iter().chain(final_heights).copied().collect();
        let hashes = self.under(&node, &head, &heights).await?;
        tip.hashes = hashes.into_iter().map(|(height, hash)| (height, shown(hash))).collect();
        Ok(tip)
    }

    /// A tip with no hashes yet.
    pub fn tip_at(&self, provider: &str, head: u64) -> ProviderTip {
        let finalized = head.checked_sub(self.final_depth);
        ProviderTip { provider: provider.into(), head, finalized, ..ProviderTip::default() }
    }
}

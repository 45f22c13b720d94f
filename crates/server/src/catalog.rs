//! The chains and lanes that this instance knows, and how a request names them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use sendonce_chain::rpc::{Health, Providers};
use sendonce_chain::{Chain, Wallet};
use sendonce_core::{LaneId, Rules, U256};

use crate::bells::Bells;
use crate::lane_mirror::LaneMirror;
use crate::refusal::Refusal;

pub const DEFAULT_ORG: &str = "default";

pub(crate) struct LaneSetup {
    pub id: LaneId,
    pub wallet: String,
    pub org: String,
    /// It serves the requests that name no wallet.
    pub is_default: bool,
    pub chain: Arc<dyn Chain>,
    /// None where only other instances can run the lane.
    pub signer: Option<Arc<dyn Wallet>>,
    pub rules: Rules,
    /// The most unmined executions that it holds.
    pub max_queued: u64,
    pub bells: Bells,
    pub mirror: LaneMirror,
    /// When it was last seen to have no outside transaction left to read.
    pub had_read_all_at: Mutex<Option<tokio::time::Instant>>,
    /// The last reading of each named token, by its address.
    pub holdings: Mutex<BTreeMap<String, Holding>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Holding {
    pub units: U256,
    pub decimals: u8,
}

impl LaneSetup {
    pub fn chain_name(&self) -> &str {
        &self.chain.info().listing.id
    }

    /// Whether the two are different wallets of one organisation on one chain.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.id != other.id && (&self.org, &self.id.chain) == (&other.org, &other.id.chain)
    }

    /// Empty if the wallet sends through its chain's providers, or if only other instances can run it.
    pub fn private_health(&self) -> Vec<Health> {
        self.signer.as_ref().and_then(|wallet| wallet.private_providers()).map(Providers::health).unwrap_or_default()
    }
}

pub(crate) struct Catalog {
    chains: Vec<Arc<dyn Chain>>,
    lanes: Vec<Arc<LaneSetup>>,
    by_id: HashMap<LaneId, Arc<LaneSetup>>,
}

impl Catalog {
    pub fn new(chains: Vec<Arc<dyn Chain>>, lanes: Vec<LaneSetup>) -> Self {
        let lanes: Vec<_> = lanes.into_iter().map(Arc::new).collect();
        Self { chains, by_id: lanes.iter().map(|lane| (lane.id.clone(), lane.clone())).collect(), lanes }
    }

    pub fn chains(&self) -> &[Arc<dyn Chain>] {
        &self.chains
    }

    pub fn lanes(&self) -> &[Arc<LaneSetup>] {
        &self.lanes
    }

    pub fn lane(&self, id: &LaneId) -> Option<&Arc<LaneSetup>> {
        self.by_id.get(id)
    }

    /// By [`LaneId::chain`].
    pub fn chain(&self, identity: &str) -> Option<&Arc<dyn Chain>> {
        self.chains.iter().find(|chain| chain.info().identity == identity)
    }

    /// By chain id, configured name or well-known name, in that order.
    pub fn chain_named(&self, field: &str, name: Option<&str>) -> Result<&Arc<dyn Chain>, Refusal> {
        let name = name.unwrap_or_default().trim();
        let find = |matches: &dyn Fn(&sendonce_client::wire::Chain) -> bool| {
            self.chains.iter().find(|chain| matches(&chain.info().listing))
        };
        find(&|chain| chain.chain_id.is_some_and(|id| name.parse() == Ok(id)))
            .or_else(|| find(&|chain| chain.id.eq_ignore_ascii_case(name)))
            .or_else(|| find(&|chain| chain.aliases.iter().any(|alias| alias.eq_ignore_ascii_case(name))))
            .ok_or_else(|| {
                let known: Vec<&str> = self.chains.iter().map(|chain| chain.info().listing.id.as_str()).collect();
                Refusal::invalid(
                    field,
                    format!("must name one of this server's chains, by id or as {}", known.join(", ")),
                )
            })
    }
}

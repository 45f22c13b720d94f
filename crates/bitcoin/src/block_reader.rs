//! How far one wallet has read the chain. `catch_up` and `resync` move it on.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bdk_wallet::bitcoin::{OutPoint, Txid};
use tokio::task::JoinHandle;

use crate::chain::BitcoinChain;
use crate::keys::Keys;
use crate::node::{Halt, Scan};
use crate::state::State;

/// Further behind than this, a scan of the UTXO set is quicker than reading every block.
pub const MAX_BLOCKS_BEHIND: u64 = 1_008;
/// A round of catching up starts no further step after this long.
pub const ROUND_TIME: Duration = Duration::from_secs(10);

pub struct BlockReader {
    pub chain: Arc<BitcoinChain>,
    pub keys: Arc<Keys>,
    pub state: State,
    /// Set while blocks alone cannot give the whole state.
    pub resync: Option<Resync>,
    /// The block that the lane was last shown the coins of.
    pub shown_height: u64,
    /// The heights at which blocks were undone since the lane was last answered.
    pub undone: Option<RangeInclusive<u64>>,
    /// The node that last took back a block that it had held, and the highest such block.
    pub dropped: Option<(String, u64)>,
}

#[derive(Default)]
pub enum Resync {
    #[default]
    Due,
    /// The scan outlives a round.
    Scanning(JoinHandle<Result<Scan, Halt>>),
    Scanned(Snapshot),
}

pub struct Snapshot {
    pub scan: Scan,
    pub unspent: BTreeSet<OutPoint>,
    /// The transactions that made its coins, with their heights, but for those that have been examined.
    pub unexamined: BTreeMap<Txid, u64>,
}

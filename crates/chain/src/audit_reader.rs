//! What an audit asks of a chain. It needs none of a wallet's secrets.

use std::sync::Arc;

use alloy_primitives::Bytes;
use async_trait::async_trait;
use sendonce_core::port::{
    BlockRef, Checkpoint, HistoryScan, HistoryScanRound, Outpoint, OutsideTx, ProviderTip, Spend, TxId, Watched,
};
use sendonce_core::{ExecutionId, Intent, Position};

/// What the journal says spent an execution's slot.
#[derive(Clone, Debug)]
pub struct Claim {
    pub position: Position,
    pub pinned: Option<Outpoint>,
    pub tx: TxId,
    pub block: BlockRef,
    pub intent: Arc<Intent>,
    /// Its place among the slot's intents.
    pub index: usize,
    /// The signed bytes, if they are ours and are meant to carry out the intent.
    pub payment: Option<Bytes>,
    /// It is meant to carry out the intent, but the journal lost its bytes, so it has to be read from the chain.
    pub is_lost_payment: bool,
}

/// What an audit wants to see again. The slots may be of any age.
#[derive(Clone, Debug, Default)]
pub struct Recheck {
    pub watched: Vec<Watched>,
    pub claims: Vec<Claim>,
    /// Heights whose hashes are wanted.
    pub heights: Vec<u64>,
    /// Intents whose guard's event is wanted.
    pub guarded: Vec<Arc<Intent>>,
    /// The slots of failed work, each with the payments that the journal says were never mined.
    pub superseded: Vec<Watched>,
}

#[derive(Clone, Debug, Default)]
pub struct Rechecked {
    pub tips: Vec<ProviderTip>,
    /// A payment that is not its claim's intent has the verdict `EffectNotObserved`.
    pub spends: Vec<(Position, Spend)>,
    /// The superseded payments that have a receipt all the same. Only a chain that can give a receipt and leave the
    /// slot unspent has any. Their blocks have yet to be checked.
    pub superseded: Vec<(Position, Spend)>,
    pub guards: Vec<(ExecutionId, TxId, BlockRef)>,
}

/// Reads one wallet's past.
#[async_trait]
pub trait AuditReader: Send + Sync {
    /// None if no provider answered.
    async fn recheck(&self, recheck: &Recheck) -> Option<Rechecked>;

    /// The first position that the wallet has not used, where positions are numbered by the chain. The outer None says
    /// that no provider answered.
    async fn first_unused_position(&self) -> Option<Option<Position>> {
        Some(None)
    }

    /// Takes the lane's checkpoints, oldest first, and gives the wallet's transactions that may not be the journal's.
    fn learn(&mut self, _checkpoint: &Checkpoint) -> Result<Vec<OutsideTx>, String> {
        Ok(Vec::new())
    }

    /// One round of reading the wallet's transactions at these positions or, where slots are coins, since the last
    /// checkpoint. They may be the journal's own.
    async fn history_scan(&self, history_scan: &HistoryScan) -> Option<HistoryScanRound>;
}

//! What an audit asks of a chain. It needs none of a wallet's secrets.

use std::sync::Arc;

use alloy_primitives::Bytes;
use async_trait::async_trait;
use sendonce_core::port::{BlockRef, Look, Memo, Outpoint, OutsideTx, Survey, Surveyed, TxId, View};
use sendonce_core::{Intent, Position};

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
}

/// Reads one wallet's past.
#[async_trait]
pub trait Witness: Send + Sync {
    /// As [`Account::look`](crate::Account::look), for slots of any age. A payment that is not its claim's intent has
    /// the verdict `EffectNotObserved`.
    async fn reread(&self, look: &Look, claims: &[Claim]) -> Option<View>;

    /// Takes the lane's memos, oldest first, and gives the wallet's transactions that may not be the journal's.
    fn learn(&mut self, _memo: &Memo) -> Result<Vec<OutsideTx>, String> {
        Ok(Vec::new())
    }

    /// The wallet's transactions at these positions or, where slots are coins, since the last memo. They may be the
    /// journal's own.
    async fn survey(&self, survey: &Survey) -> Option<Surveyed>;
}

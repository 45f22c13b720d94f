//! Journal entries: everything that is ever learnt or decided after an intent is recorded.
//!
//! Their JSON is the stored format. A change to it needs a new format version and a migration.

use alloy_primitives::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::intent::{Digest, ExecutionId, Observed};
use crate::port::{
    BlockRef, Checkpoint, Coin, Dispute, HistoryScan, HistoryScanProgress, Outpoint, OutsideTx, Purpose, Rejection,
    Spend, Terms, TxId,
};
use crate::states::{Decider, Outcome, PauseCause, Reason, Wait};
use crate::token_batch::Place;
use crate::{Millis, Position, U256, is_default};

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub at: Millis,
    pub fact: Fact,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    Execution(ExecutionId, ExecutionFact),
    Slot(Position, SlotFact),
    Lane(LaneFact),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum ExecutionFact {
    Approved {
        by: Decider,
    },
    /// A stale simulation or condition was repeated.
    Checked {
        observed: Box<Observed>,
    },
    Waiting {
        wait: Wait,
    },
    /// An operator has bumped it before it had a slot. Its slot takes that over.
    Bumped {
        cap: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        rate: Option<u64>,
        by: Decider,
    },
    /// By the chain's clock it had been mined, or had ended otherwise, by this time. It counts against its key's limits
    /// for a day from then.
    Dated {
        chain_time: Millis,
    },
    Abandoned {
        reason: Reason,
        detail: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<Decider>,
    },
    Uncertain {
        reason: Reason,
        evidence: Vec<String>,
    },
    Resolved {
        executed: bool,
        by: Decider,
    },
    /// The guard's event shows, at confirmed depth, that the work was done.
    GuardSeen {
        tx: TxId,
        block: BlockRef,
    },
    GuardOrphaned,
    GuardFinal,
    /// An outside transaction has its tag. Nothing is sent for it, and it ends as that transaction did.
    Matched {
        with: Match,
    },
    /// That transaction's receipt has been verified, at confirmed depth.
    Recovered {
        spend: Box<Spend>,
        outcome: Outcome,
    },
    /// This block shows that the transaction did not have its effect, or has another in its place.
    MatchJudged {
        block: BlockRef,
    },
    RecoveryOrphaned,
    RecoveryFinal,
    Retried {
        retried_as: ExecutionId,
        by: Decider,
    },
    Closed {
        by: Decider,
    },
}

/// The outside transaction that an execution has been given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Match {
    pub tx: TxId,
    pub position: Position,
    pub purpose: Purpose,
    /// Where it was read.
    pub height: u64,
    /// Its row, if the transaction is a token batch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum SlotFact {
    /// Freezes the slot's intents. One with none fills a gap. The first input, if any, is the pinned outpoint.
    Bound {
        intents: Vec<ExecutionId>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        inputs: Vec<Coin>,
        height: u64,
    },
    /// The most that its attempts can cost, divided among its intents. Only slots with budgeted work have this.
    Reserved {
        shares: Vec<U256>,
    },
    /// It holds up another key's work, so the wallet pays whatever its own key's fee budget does not cover.
    WalletPays {
        detail: String,
    },
    Signed {
        hash: TxId,
        bytes: Bytes,
        terms: Terms,
        height: u64,
    },
    /// `attempt` counts the slot's signed transactions from 0.
    Acknowledged {
        attempt: usize,
        provider: String,
    },
    Refused {
        attempt: usize,
        provider: String,
        rejection: Rejection,
        message: String,
    },
    /// A provider shows the slot as spent, and not by what. A hint, never a verdict.
    SeenSpent {
        provider: String,
        height: u64,
    },
    SeenFree {
        provider: String,
        height: u64,
    },
    /// This transaction spent the slot, in a block checked to be canonical.
    Mined {
        spend: Spend,
    },
    /// The spender has the tag of the slot's own intent, so it is an attempt that the journal has lost.
    Recognised {
        hash: TxId,
        purpose: Purpose,
    },
    /// A final block had the slot spent, though no provider shows by what.
    SeenFinal,
    /// That block is no longer canonical.
    Orphaned {
        block: BlockRef,
    },
    Settled {
        outcome: Outcome,
    },
    Final,
    Uncertain {
        reason: Reason,
        evidence: Vec<String>,
    },
    InputLost {
        input: Outpoint,
    },
    CancelWanted {
        reason: Reason,
        detail: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<Decider>,
    },
    CapRaised {
        cap: u64,
        /// The price of the next attempt.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        rate: Option<u64>,
        by: Decider,
    },
    Resumed {
        by: Decider,
    },
    RelayCalled {
        key: String,
    },
    RelayAnswered {
        request_id: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        hash: Option<TxId>,
        #[serde(default, skip_serializing_if = "is_default")]
        ended: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum LaneFact {
    Paused {
        cause: PauseCause,
        detail: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<Decider>,
    },
    /// An operator has a reason of their own for the pause that stands.
    PausedAgain {
        by: Decider,
    },
    Unpaused {
        by: Decider,
    },
    /// Someone else took the positions from `from` up to, and without, `to`.
    Outside {
        from: Position,
        to: Position,
        height: u64,
    },
    /// No transaction stands behind the outside positions from `from` on, so they are the lane's again.
    OutsideWithdrawn {
        from: Position,
    },
    /// Outside transactions were read in this block and under it. If it is replaced, `again` has to be read.
    OutsideRead {
        block: BlockRef,
        again: HistoryScan,
    },
    /// That block is final, or else it has been replaced.
    OutsideChecked {
        block: BlockRef,
        is_final: bool,
    },
    /// An operator has no-ops replace the outside transactions that wait in a pool.
    PendingReplaced {
        by: Decider,
    },
    /// Transactions are marked with this secret from now on.
    TagSecret {
        fingerprint: Option<Digest>,
    },
    #[serde(rename = "survey_wanted")]
    HistoryScanWanted {
        #[serde(rename = "survey")]
        history_scan: HistoryScan,
    },
    /// It is to be read once the history scan under way has ended.
    HistoryScanQueued {
        history_scan: HistoryScan,
    },
    HistoryScanAdvanced {
        progress: Box<HistoryScanProgress>,
    },
    /// An operator has let the wallet go on without the rest of its history scans.
    HistoryScanWaived {
        by: Decider,
    },
    /// The history scan has ended. `gap` says what it could not read.
    #[serde(rename = "surveyed")]
    HistoryScanned {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        gap: Option<String>,
    },
    Unexplained {
        transaction: OutsideTx,
    },
    /// Everything unexplained so far has been told of. These were named, lowest nonce first.
    Announced {
        txs: Vec<TxId>,
        unnamed: usize,
    },
    /// One payment of that transaction is this execution's, and no other's.
    Matched {
        tx: TxId,
        execution: ExecutionId,
        action: Digest,
        /// In a marked token batch, which row.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        row: Option<usize>,
    },
    /// An operator has said that none of these was for this execution.
    RuledOut {
        execution: ExecutionId,
        txs: Vec<TxId>,
    },
    /// Both transactions did this execution's work.
    Duplicate {
        execution: ExecutionId,
        txs: [TxId; 2],
    },
    Dismissed {
        txs: Vec<TxId>,
        by: Decider,
    },
    /// It replaces any dispute that stands.
    Disputed {
        dispute: Dispute,
    },
    DisputeEnded,
    #[serde(rename = "memo")]
    Checkpoint {
        #[serde(rename = "memo")]
        checkpoint: Checkpoint,
    },
}

impl Fact {
    /// The stored form, without its subject.
    pub fn to_json(&self) -> serde_json::Result<String> {
        match self {
            Self::Execution(_, fact) => serde_json::to_string(fact),
            Self::Slot(_, fact) => serde_json::to_string(fact),
            Self::Lane(fact) => serde_json::to_string(fact),
        }
    }

    pub fn from_json(execution: Option<ExecutionId>, slot: Option<Position>, json: &str) -> serde_json::Result<Self> {
        Ok(match (execution, slot) {
            (Some(id), _) => Self::Execution(id, serde_json::from_str(json)?),
            (None, Some(position)) => Self::Slot(position, serde_json::from_str(json)?),
            (None, None) => Self::Lane(serde_json::from_str(json)?),
        })
    }
}

impl Entry {
    /// The entry as a history shows it. Whoever holds signed bytes can send them, so they are left out, and so are
    /// a batch's other executions, which may not be the reader's to see.
    pub fn to_public(&self) -> serde_json::Result<Value> {
        let mut shown: serde_json::Map<String, Value> = serde_json::from_str(&self.fact.to_json()?)?;
        shown.remove("bytes");
        shown.remove("intents");
        if let Some(Value::Object(receipt)) =
            shown.get_mut("spend").and_then(|spend| spend.pointer_mut("/finding/receipt"))
        {
            receipt.remove("logged");
        }
        shown.insert("at".into(), self.at.into());
        if let Fact::Slot(position, _) = self.fact {
            shown.insert("slot".into(), position.into());
        }
        Ok(shown.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn facts_whose_stored_names_differ_from_the_codes_are_read_and_written_as_stored() {
        let lane_facts = [
            r#"{"kind":"survey_wanted","survey":{"positions":[1,3],"sinceHeight":7}}"#,
            r#"{"kind":"surveyed","gap":"pruned"}"#,
            r#"{"kind":"memo","memo":{"whole":true,"body":1}}"#,
        ];
        for json in lane_facts {
            assert_eq!(Fact::from_json(None, None, json).unwrap().to_json().unwrap(), json);
        }
        assert_eq!(serde_json::to_string(&Wait::HistoryScan).unwrap(), r#"{"for":"survey"}"#);
        assert_eq!(serde_json::to_string(&crate::decision::Order::HistoryScan(7)).unwrap(), r#"{"survey":7}"#);
    }
}

//! Journal entries: everything that is ever learnt or decided after an intent is recorded.
//!
//! Their JSON is the stored format. A change to it needs a new format version and a migration.

use alloy_primitives::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::intent::{ExecutionId, Observed};
use crate::port::{
    BlockRef, Checkpoint, Coin, Dispute, HistoryScan, HistoryScanProgress, Outpoint, OutsideTx, Rejection, Spend,
    Terms, TxId,
};
use crate::states::{Decider, Outcome, PauseCause, Reason, Wait};
use crate::{Millis, Position, is_default};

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
    /// A stale simulation or condition was repeated.
    Checked {
        observed: Box<Observed>,
    },
    Waiting {
        wait: Wait,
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
    Retried {
        retried_as: ExecutionId,
        by: Decider,
    },
    Closed {
        by: Decider,
    },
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
    Unpaused {
        by: Decider,
    },
    /// Someone else took the positions from `from` up to, and without, `to`.
    Outside {
        from: Position,
        to: Position,
        height: u64,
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
    /// One payment of that transaction has made this execution uncertain, and will make no other.
    Matched {
        tx: TxId,
        execution: ExecutionId,
        action: crate::intent::Digest,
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

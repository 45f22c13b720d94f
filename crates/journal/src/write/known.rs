//! What a transaction reads before it decides on its admissions.

use std::collections::{BTreeSet, HashMap, HashSet};

use sendonce_core::{ExecutionFact, ExecutionId, Intent, LaneId};

use super::work::{Admission, Admitted, Work};
use crate::Result;
use crate::body::{self, Shape};
use crate::db::{Connection, Rows, Values, values};
use crate::keys::{self, Key};
use crate::rows::EntryKind;

/// What the journal, and the batch so far, hold that bears on the batch's admissions.
#[derive(Default)]
pub struct Known {
    /// The lane of each execution that is being retried or closed.
    pub originals: HashMap<ExecutionId, LaneId>,
    /// What such an execution was retried as, or nothing if it was closed.
    pub follow_ups: HashMap<ExecutionId, Option<ExecutionId>>,
    pub keys: HashMap<Key, ExecutionId>,
    pub revoked: HashSet<String>,
    /// Intents that an earlier try wrote.
    pub written: HashSet<ExecutionId>,
}

impl Known {
    pub async fn originals(connection: &mut Connection, work: &[&Work]) -> Result<Self> {
        let original = |work: &&Work| match work {
            Work::Admit(admission) => admission.intents.first()?.retry_of,
            Work::Close { id, .. } => Some(*id),
            Work::Commit(_) => None,
        };
        let ids: Vec<Values> = work.iter().filter_map(original).map(|id| values![id]).collect();
        let sql = "SELECT l.chain, l.address, column1 AS original FROM ({rows}) AS r CROSS JOIN lanes AS l
            WHERE l.id = (SELECT i.lane FROM intents AS i WHERE i.id = column1)";
        let mut known = Self::default();
        for row in connection.each(sql, ids).await? {
            known.originals.insert(row.column("original")?, row.read()?);
        }
        Ok(known)
    }

    pub fn lanes_of_originals(&self) -> impl Iterator<Item = &LaneId> {
        self.originals.values()
    }

    /// The caller has locked the lanes.
    pub async fn read(&mut self, connection: &mut Connection, work: &[&Work], again: bool) -> Result<()> {
        let (mut keys, mut credentials, mut ids) = (Vec::new(), BTreeSet::new(), Vec::new());
        for work in work {
            if let Work::Admit(Admission { intents, .. }) = work {
                keys.extend(intents.iter().filter_map(|intent| Some(key_of(intent)?.values())));
                credentials.extend(intents.first().map(|intent| values![&intent.permission.credential]));
                ids.extend(intents.first().filter(|_| again).map(|intent| values![intent.id]));
            }
        }
        self.keys = keys::owners(&connection.each(keys::OWNERS, keys).await?)?;
        let revoked = "SELECT id FROM credentials WHERE id IN ({rows}) AND revoked_at IS NOT NULL";
        self.revoked.extend(connection.each(revoked, credentials).await?.all::<String>()?);
        let written = "SELECT id FROM ({rows}) AS r CROSS JOIN intents WHERE id = column1";
        self.written.extend(connection.each(written, ids).await?.all::<ExecutionId>()?);
        let originals: Vec<Values> = self.originals.keys().map(|id| values![*id]).collect();
        let follow_ups = format!(
            "SELECT execution, body FROM ({{rows}}) AS r CROSS JOIN entries WHERE execution = column1 AND kind = {}",
            EntryKind::RetryOrClose
        );
        for (original, body) in connection.each(&follow_ups, originals).await?.all()? {
            let fact = serde_json::from_str(&body::unpack(Shape::ExecutionFact, body)?)?;
            self.follow_ups.insert(original, retried_as(&fact));
        }
        Ok(())
    }

    pub fn follow_up(&self, original: ExecutionId) -> Option<Admitted> {
        self.follow_ups.get(&original).map(|retry| retry.map_or(Admitted::Closed, Admitted::AlreadyRetried))
    }
}

pub fn key_of(intent: &Intent) -> Option<Key> {
    intent.key.as_deref().map(|key| Key::new(&intent.org, key))
}

pub fn retried_as(fact: &ExecutionFact) -> Option<ExecutionId> {
    match fact {
        ExecutionFact::Retried { retried_as, .. } => Some(*retried_as),
        _ => None,
    }
}

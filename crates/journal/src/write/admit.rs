//! Whether an intent is admitted, and who wins between a retry and a close.

use std::collections::{BTreeSet, HashMap, HashSet};

use sendonce_core::tally::{Share, Tallies};
use sendonce_core::{Decider, Entry, ExecutionFact, ExecutionId, Fact, Intent, LaneId, Millis};

use super::batch::Batch;
use super::{Admission, Admitted, Work};
use crate::db::{Link, Values, values};
use crate::keys::{self, Key};
use crate::{JournalError, Result, Signal, body, rows};

/// What the journal, and the batch so far, hold that bears on the batch's admissions.
#[derive(Default)]
pub struct Known {
    /// The lane of each execution that is being retried or closed.
    originals: HashMap<ExecutionId, LaneId>,
    /// What such an execution was retried as, or nothing if it was closed.
    sequels: HashMap<ExecutionId, Option<ExecutionId>>,
    keys: HashMap<Key, ExecutionId>,
    revoked: HashSet<String>,
    /// Intents that an earlier try wrote.
    written: HashSet<ExecutionId>,
}

impl Known {
    pub(super) async fn originals(link: &mut Link, work: &[&Work]) -> Result<Self> {
        let original = |work: &&Work| match work {
            Work::Admit(admission) => admission.intent.retry_of,
            Work::Close { id, .. } => Some(*id),
            Work::Commit(_) => None,
        };
        let ids: Vec<Values> = work.iter().filter_map(original).map(|id| values![id]).collect();
        let sql = "SELECT l.chain, l.address, column1 FROM ({rows}) AS r CROSS JOIN lanes AS l
            WHERE l.id = (SELECT i.lane FROM intents AS i WHERE i.id = column1)";
        let mut known = Self::default();
        for row in link.each(sql, ids).await? {
            known.originals.insert(row.id(2)?, rows::lane_id(&row)?);
        }
        Ok(known)
    }

    pub fn lanes_of_originals(&self) -> impl Iterator<Item = &LaneId> {
        self.originals.values()
    }

    /// The lanes are locked by now.
    pub(super) async fn read(&mut self, link: &mut Link, work: &[&Work], again: bool) -> Result<()> {
        let (mut keys, mut credentials, mut ids) = (Vec::new(), BTreeSet::new(), Vec::new());
        for work in work {
            if let Work::Admit(Admission { intent, .. }) = work {
                keys.extend(key_of(intent).as_ref().map(Key::values));
                credentials.insert(values![&intent.permission.credential]);
                ids.extend(again.then(|| values![intent.id]));
            }
        }
        self.keys = keys::owners(&link.each(keys::OWNERS, keys).await?)?;
        let revoked = "SELECT id FROM credentials WHERE id IN ({rows}) AND revoked_at IS NOT NULL";
        for row in link.each(revoked, credentials).await? {
            self.revoked.insert(row.get(0)?);
        }
        for row in link.each("SELECT id FROM ({rows}) AS r CROSS JOIN intents WHERE id = column1", ids).await? {
            self.written.insert(row.id(0)?);
        }
        let originals: Vec<Values> = self.originals.keys().map(|id| values![*id]).collect();
        let sequels =
            "SELECT execution, body FROM ({rows}) AS r CROSS JOIN entries WHERE execution = column1 AND kind = 1";
        for row in link.each(sequels, originals).await? {
            let json = body::unpack(body::Shape::ExecutionFact, row.get(1)?)?;
            self.sequels.insert(row.id(0)?, retried_as(&serde_json::from_str(&json)?));
        }
        Ok(())
    }

    fn sequel(&self, original: ExecutionId) -> Option<Admitted> {
        self.sequels.get(&original).map(|retry| retry.map_or(Admitted::Closed, Admitted::AlreadyRetried))
    }
}

fn key_of(intent: &Intent) -> Option<Key> {
    intent.key.as_deref().map(|key| Key::new(&intent.org, key))
}

fn retried_as(fact: &ExecutionFact) -> Option<ExecutionId> {
    match fact {
        ExecutionFact::Retried { retried_as, .. } => Some(*retried_as),
        _ => None,
    }
}

impl Batch {
    pub fn admit(&mut self, admission: &Admission) -> Result<Admitted> {
        let Admission { intent, limits, retry } = admission;
        let key = key_of(intent);
        if self.known.written.contains(&intent.id) {
            self.rows.signals.insert(Signal::Inbox(intent.lane.clone()));
            return Ok(Admitted::New);
        }
        if let Some(owner) = key.as_ref().and_then(|key| self.known.keys.get(key)) {
            return Ok(Admitted::KeyTaken(*owner));
        }
        if let Some(sequel) = intent.retry_of.and_then(|original| self.known.sequel(original)) {
            return Ok(sequel);
        }
        let lane = match self.lanes.get_mut(&intent.lane) {
            Some(lane) if lane.paused => return Ok(Admitted::Paused),
            Some(lane) if lane.compared && lane.suspect.is_none() => lane,
            _ => return Ok(Admitted::NotCompared),
        };
        if self.known.revoked.contains(&intent.permission.credential) {
            return Ok(Admitted::Revoked);
        }
        let mut share = Tallies::new();
        Share::opening(intent).add_to(intent, &mut share);
        if let Some((limit, used)) = self.totals.first_exceeded(limits, &share) {
            return Ok(Admitted::OverLimit { limit: limit.clone(), used });
        }

        lane.intents += 1;
        self.totals.add(&share);
        self.known.keys.extend(key.map(|key| (key, intent.id)));
        let body = body::pack(&serde_json::to_string(intent)?);
        self.rows.intents.push(rows::intent_row(lane.key, lane.intents, intent, body));
        self.rows.admitted.push(values![intent.id]);
        self.rows.rollups.accepted(lane.key, intent);
        self.rows.signals.insert(Signal::Inbox(intent.lane.clone()));
        if let Some((original, retry)) = intent.retry_of.zip(retry.as_ref()) {
            let fact = ExecutionFact::Retried { retried_as: intent.id, by: retry.by.clone() };
            self.follow(original, intent.created_at, fact)?;
            self.rows.queue(&retry.deliveries);
        }
        Ok(Admitted::New)
    }

    pub fn close(&mut self, id: ExecutionId, by: &Decider, at: Millis) -> Result<Admitted> {
        match self.known.sequel(id) {
            Some(sequel) => Ok(sequel),
            None => self.follow(id, at, ExecutionFact::Closed { by: by.clone() }).map(|()| Admitted::New),
        }
    }

    fn follow(&mut self, original: ExecutionId, at: Millis, fact: ExecutionFact) -> Result<()> {
        let lane = self.known.originals.get(&original).and_then(|lane| self.lanes.get_mut(lane));
        let lane = lane.ok_or_else(|| JournalError::Refused(format!("there is no execution {original}")))?;
        self.known.sequels.insert(original, retried_as(&fact));
        self.rows.append(lane, &Entry { at, fact: Fact::Execution(original, fact) })
    }
}

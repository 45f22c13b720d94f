//! Whether an intent is admitted, and who wins between a retry and a close.

use sendonce_core::tally::{Share, Tallies};
use sendonce_core::{Decider, Entry, ExecutionFact, ExecutionId, Fact, Millis};

use super::batch::Batch;
use super::known::{key_of, retried_as};
use super::work::{Admission, Admitted};
use crate::rows::IntentRow;
use crate::{JournalError, Result, Signal, body};

impl Batch {
    pub fn admit(&mut self, admission: &Admission) -> Result<Admitted> {
        let Admission { intent, limits, retried_by, deliveries } = admission;
        let key = key_of(intent);
        if self.known.written.contains(&intent.id) {
            self.rows.signals.insert(Signal::Inbox(intent.lane.clone()));
            return Ok(Admitted::New);
        }
        if let Some(owner) = key.as_ref().and_then(|key| self.known.keys.get(key)) {
            return Ok(Admitted::KeyTaken(*owner));
        }
        if let Some(follow_up) = intent.retry_of.and_then(|original| self.known.follow_up(original)) {
            return Ok(follow_up);
        }
        let lane = match self.lanes.get_mut(&intent.lane) {
            Some(lane) if lane.paused => return Ok(Admitted::Paused),
            Some(lane) if lane.compared && lane.suspect.is_none() => lane,
            _ => return Ok(Admitted::NotCompared),
        };
        match &lane.org {
            _ if lane.intents == 0 => lane.org = Some(intent.org.clone()),
            Some(org) if *org == intent.org => {}
            Some(_) => return Ok(Admitted::OtherOrg),
            // The journal has come from format 1, and its wallets have yet to be registered.
            None => return Ok(Admitted::NotCompared),
        }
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
        self.rows.intents.push(IntentRow::new(lane.key, lane.intents, intent, body));
        self.rows.admitted.push(intent.clone());
        self.rows.queue(deliveries);
        self.rows.rollups.accepted(lane.key, intent);
        self.rows.signals.insert(Signal::Inbox(intent.lane.clone()));
        if let Some((original, by)) = intent.retry_of.zip(retried_by.clone()) {
            let fact = ExecutionFact::Retried { retried_as: intent.id, by };
            self.record_retry_or_close(original, intent.created_at, fact)?;
        }
        Ok(Admitted::New)
    }

    pub fn close(&mut self, id: ExecutionId, by: &Decider, at: Millis) -> Result<Admitted> {
        match self.known.follow_up(id) {
            Some(follow_up) => Ok(follow_up),
            None => {
                self.record_retry_or_close(id, at, ExecutionFact::Closed { by: by.clone() }).map(|()| Admitted::New)
            }
        }
    }

    fn record_retry_or_close(&mut self, original: ExecutionId, at: Millis, fact: ExecutionFact) -> Result<()> {
        let lane = self.known.originals.get(&original).and_then(|lane| self.lanes.get_mut(lane));
        let lane = lane.ok_or_else(|| JournalError::Refused(format!("there is no execution {original}")))?;
        self.known.follow_ups.insert(original, retried_as(&fact));
        self.rows.append(lane, &Entry { at, fact: Fact::Execution(original, fact) })
    }
}

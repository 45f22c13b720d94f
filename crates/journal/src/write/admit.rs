//! Whether an intent is admitted, and who wins between a retry and a close.

use sendonce_core::{Decider, Entry, ExecutionFact, ExecutionId, Fact, Millis, tally};

use super::batch::Batch;
use super::known::{key_of, retried_as};
use super::work::{Admission, Admitted};
use crate::rows::IntentRow;
use crate::{JournalError, Result, Signal, body};

impl Batch {
    pub fn admit(&mut self, admission: &Admission) -> Result<Admitted> {
        let Admission { intents, limits, retried_by, deliveries } = admission;
        let Some(intent) = intents.first() else { return Ok(Admitted::New) };
        if self.known.written.contains(&intent.id) {
            self.rows.signals.insert(Signal::Inbox(intent.lane.clone()));
            return Ok(Admitted::New);
        }
        if let Some(owner) = intents.iter().find_map(|intent| self.known.keys.get(&key_of(intent)?)) {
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
        let share = tally::of_new(intents);
        if let Some((limit, used)) = self.totals.first_exceeded(limits, &share) {
            return Ok(Admitted::OverLimit { limit: limit.clone(), used });
        }

        self.totals.add(&share);
        for intent in intents {
            lane.intents += 1;
            self.known.keys.extend(key_of(intent).map(|key| (key, intent.id)));
            let body = body::pack(&serde_json::to_string(intent)?);
            self.rows.intents.push(IntentRow::new(lane.key, lane.intents, intent, body));
            self.rows.admitted.push(intent.clone());
            self.rows.rollups.accepted(lane.key, intent);
        }
        self.rows.queue(deliveries);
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

//! Who made, changed or revoked each key, and who paused or unpaused each wallet.

use sendonce_client::wire::{KeyLog, KeyLogEntry};
use sendonce_core::{Decider, Fact, LaneFact, Millis};
use sendonce_journal::{KeyChange, KeyEvent};

use super::keys::manages;
use super::{Caller, Service};
use crate::clock;
use crate::refusal::Refusal;

impl Service {
    pub async fn key_log(&self, caller: &Caller) -> Result<KeyLog, Refusal> {
        let mut entries = self.key_changes(caller).await?;
        for lane in self.catalog.lanes().iter().filter(|lane| manages(caller, &lane.org)) {
            let name = format!("{} on {}", lane.wallet, lane.chain_name());
            for stored in self.journal.lane_entries(&lane.id).await? {
                let (action, by, cause) = match stored.fact {
                    Fact::Lane(LaneFact::Paused { by, detail, .. }) => ("paused", by, detail),
                    Fact::Lane(LaneFact::PausedAgain { by }) => ("paused", Some(by), String::new()),
                    Fact::Lane(LaneFact::Unpaused { by }) => ("unpaused", Some(by), String::new()),
                    _ => continue,
                };
                let detail = by.as_ref().map_or(cause, |by| by.note.clone());
                entries.push(entry(stored.at, action, name.clone(), by, detail));
            }
        }
        // Times of one format sort as text.
        entries.sort_by(|one, other| one.at.cmp(&other.at));
        Ok(KeyLog { entries })
    }

    async fn key_changes(&self, caller: &Caller) -> Result<Vec<KeyLogEntry>, Refusal> {
        let keys = self.managed_keys(caller).await?;
        let mut events = self.journal.key_events().await?;
        let logged: std::collections::HashSet<_> =
            events.iter().map(|event| (event.key.clone(), event.change)).collect();
        // Format 1 kept these two times, and no log.
        for key in &keys {
            for (change, at) in [(KeyChange::Created, Some(key.created_at)), (KeyChange::Revoked, key.revoked_at)] {
                let at = at.filter(|_| !logged.contains(&(key.id.clone(), change)));
                events.extend(at.map(|at| KeyEvent {
                    at,
                    key: key.id.clone(),
                    change,
                    by: None,
                    detail: String::new(),
                }));
            }
        }
        let shown = events.into_iter().filter_map(|KeyEvent { at, key, change, by, detail }| {
            let name = self.keyring.by_id(&key).filter(|key| manages(caller, &key.org))?.name.clone();
            Some(KeyLogEntry { key: Some(key), ..entry(at, change.as_str(), name, by, detail) })
        });
        Ok(shown.collect())
    }
}

fn entry(at: Millis, action: &str, name: String, by: Option<Decider>, detail: String) -> KeyLogEntry {
    let (by, by_id) = by.map(|by| (by.name, by.credential)).unzip();
    KeyLogEntry { at: clock::show(at), action: action.into(), key: None, name, by, by_id, detail }
}

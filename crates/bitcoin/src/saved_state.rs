//! The state as the journal holds it: one whole checkpoint, and the changes since.

use std::collections::BTreeMap;

use bdk_wallet::bitcoin::{BlockHash, OutPoint, Txid};
use sendonce_core::intent::Digest;
use sendonce_core::port::Checkpoint;
use serde::{Deserialize, Serialize};

use crate::state::{Addresses, Held, Known, Reported, Spender, State};

const VERSION: u64 = 1;
/// With nothing else to record, a checkpoint is still made this often, so that a restart has little to read again.
const MAX_QUIET_BLOCKS: u64 = 12;
/// The most checkpoints that recovery has to load.
const MAX_RUN: usize = 200;

/// Each key with its new value, or with None if it is gone.
type Changes<K, V> = Vec<(K, Option<V>)>;

#[derive(Serialize, Deserialize)]
struct Body {
    version: u64,
    descriptor: Digest,
    addresses: Addresses,
    blocks: Changes<u64, BlockHash>,
    coins: Changes<OutPoint, Held>,
    spenders: Changes<Txid, Spender>,
    known: Changes<Txid, Known>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    reported: Changes<Txid, Reported>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_unreported_use: bool,
}

/// What the journal's checkpoints add up to.
#[derive(Default)]
pub struct SavedState {
    pub state: State,
    /// The fingerprint of the descriptor that they were made for.
    pub descriptor: Option<Digest>,
    /// How many there are, from the last whole one on.
    run: usize,
}

impl SavedState {
    pub fn restore(checkpoints: &[Checkpoint]) -> Result<Self, String> {
        let mut saved_state = Self::default();
        checkpoints.iter().try_for_each(|checkpoint| saved_state.apply(checkpoint))?;
        Ok(saved_state)
    }

    pub fn apply(&mut self, checkpoint: &Checkpoint) -> Result<(), String> {
        if checkpoint.body.get("version").and_then(|version| version.as_u64()).is_some_and(|version| version > VERSION)
        {
            return Err("the wallet's state was written by a newer sendonce: upgrade this one".into());
        }
        let body = Body::deserialize(&checkpoint.body)
            .map_err(|error| format!("the wallet's state in the journal cannot be read: {error}"))?;
        if checkpoint.whole {
            *self = Self::default();
        } else if self.run == 0 {
            return Err("the wallet's state in the journal lacks its first part".into());
        }
        let state = &mut self.state;
        patch(&mut state.blocks, body.blocks);
        patch(&mut state.coins, body.coins);
        patch(&mut state.spenders, body.spenders);
        patch(&mut state.known, body.known);
        patch(&mut state.reported, body.reported);
        state.addresses = body.addresses;
        state.has_unreported_use = body.has_unreported_use;
        self.descriptor = Some(body.descriptor);
        self.run += 1;
        Ok(())
    }

    /// The checkpoint that brings the journal up to `state`, and what it will then hold. None if no checkpoint is due.
    pub fn advance(&self, state: &State, descriptor: Digest) -> Option<(Checkpoint, Self)> {
        let old = &self.state;
        let unchanged = self.descriptor == Some(descriptor)
            && old.has_unreported_use == state.has_unreported_use
            && old.reported == state.reported
            && (&old.coins, &old.spenders, &old.known) == (&state.coins, &state.spenders, &state.known);
        let close_behind = old.tip().is_some_and(|(height, hash)| {
            state.blocks.get(&height) == Some(&hash) && state.height().saturating_sub(height) < MAX_QUIET_BLOCKS
        });
        if unchanged && close_behind {
            return None;
        }
        let whole = self.run == 0 || self.run >= MAX_RUN;
        let old = if whole { &State::default() } else { old };
        let body = Body {
            version: VERSION,
            descriptor,
            addresses: state.addresses,
            blocks: changes(&old.blocks, &state.blocks),
            coins: changes(&old.coins, &state.coins),
            spenders: changes(&old.spenders, &state.spenders),
            known: changes(&old.known, &state.known),
            reported: changes(&old.reported, &state.reported),
            has_unreported_use: state.has_unreported_use,
        };
        let run = if whole { 1 } else { self.run + 1 };
        let checkpoint = Checkpoint { whole, body: serde_json::json!(body) };
        Some((checkpoint, Self { state: state.clone(), descriptor: Some(descriptor), run }))
    }
}

fn changes<K: Ord + Copy, V: Clone + PartialEq>(old: &BTreeMap<K, V>, new: &BTreeMap<K, V>) -> Changes<K, V> {
    let gone = old.keys().filter(|key| !new.contains_key(key)).map(|key| (*key, None));
    let set = new.iter().filter(|(key, value)| old.get(key) != Some(value));
    gone.chain(set.map(|(key, value)| (*key, Some(value.clone())))).collect()
}

fn patch<K: Ord, V>(map: &mut BTreeMap<K, V>, changes: Changes<K, V>) {
    for (key, value) in changes {
        match value {
            Some(value) => map.insert(key, value),
            None => map.remove(&key),
        };
    }
}

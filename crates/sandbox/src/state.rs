//! Accounts and storage at every height. A block costs only the values that it changed.

use std::hash::Hash;

use alloy_primitives::map::HashMap;
use alloy_primitives::{Address, Bytes, U256};
use revm::state::{AccountInfo, EvmState};

#[derive(Clone, Default)]
pub(crate) struct State {
    pub accounts: History<Address, AccountInfo>,
    pub storage: History<(Address, U256), U256>,
}

impl State {
    pub fn change_account(&mut self, address: Address, height: u64, change: impl FnOnce(&mut AccountInfo)) {
        let mut account = self.accounts.get(&address, height);
        change(&mut account);
        self.accounts.set(address, height, account);
    }

    pub fn commit(&mut self, height: u64, changes: EvmState) {
        // Since Cancun only a contract made in the same transaction can be destroyed, so there is nothing to clear.
        for (address, account) in changes.into_iter().filter(|(_, it)| it.is_touched() && !it.is_selfdestructed()) {
            for (slot, value) in account.changed_storage_slots() {
                self.storage.set((address, *slot), height, value.present_value);
            }
            // The id is revm's own, and means nothing outside one execution.
            self.accounts.set(address, height, AccountInfo { account_id: None, ..account.info });
        }
    }

    pub fn rewind(&mut self, height: u64) {
        self.accounts.rewind(height);
        self.storage.rewind(height);
    }
}

/// A map that can be read as of any height. Writes must come in order of height.
#[derive(Clone, Default)]
pub(crate) struct History<K, V> {
    versions: HashMap<K, Vec<(u64, V)>>,
    /// The keys that each height changed, oldest first.
    undo: Vec<(u64, K)>,
}

impl<K: Copy + Eq + Hash, V: Clone + Default> History<K, V> {
    pub fn get(&self, key: &K, height: u64) -> V {
        let versions = self.versions.get(key).map_or(&[][..], Vec::as_slice);
        let known = &versions[..versions.partition_point(|(since, _)| *since <= height)];
        known.last().map(|(_, value)| value.clone()).unwrap_or_default()
    }

    /// The height from which `holds` is true, for a condition that then stays true.
    pub fn first_height(&self, key: &K, holds: impl Fn(&V) -> bool) -> Option<u64> {
        let versions = self.versions.get(key)?;
        versions.get(versions.partition_point(|(_, value)| !holds(value))).map(|(since, _)| *since)
    }

    pub fn set(&mut self, key: K, height: u64, value: V) {
        // Most accounts are paid once.
        let versions = self.versions.entry(key).or_insert_with(|| Vec::with_capacity(1));
        if versions.pop_if(|(since, _)| *since == height).is_none() {
            self.undo.push((height, key));
        }
        versions.push((height, value));
    }

    fn rewind(&mut self, height: u64) {
        while let Some((_, key)) = self.undo.pop_if(|(since, _)| *since > height) {
            self.versions.get_mut(&key).and_then(Vec::pop);
        }
    }
}

/// A change of state made by hand. It belongs to no transaction, so it outlives a reorg.
#[derive(Clone)]
pub(crate) enum Edit {
    Fund(Address, U256),
    Balance(Address, U256),
    Code(Address, Bytes),
    Slot(Address, U256, U256),
    AddToSlot(Address, U256, U256),
}

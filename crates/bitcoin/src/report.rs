//! What the state says of the wallet's coins and of a watched slot. No I/O.

use std::collections::BTreeMap;

use bdk_wallet::bitcoin::OutPoint;
use bdk_wallet::bitcoin::constants::COINBASE_MATURITY;
use sendonce_core::U256;
use sendonce_core::port::{BlockRef, Coin, Finding, Loss, Receipt, Spend, Verdict, WalletCoin, Watched};

use crate::node::Unspent;
use crate::state::{Cost, Origin, State};
use crate::transaction::{Payments, native_outpoint, shown, shown_outpoint, shown_txid};

impl State {
    fn depth(&self, height: u64) -> u64 {
        self.height().saturating_add(1).saturating_sub(height)
    }

    /// The coins as they were at this height. `free` holds those that neither a later block nor the mempool spends.
    pub fn wallet_coins(&self, height: u64, free: &BTreeMap<OutPoint, Unspent>, confirmations: u64) -> Vec<WalletCoin> {
        let coins = self.coins.iter().filter_map(|(outpoint, held)| {
            let Origin::Block(made_in) = held.origin else { return None };
            if held.ended_by.is_some_and(|txid| self.spenders.get(&txid).is_none_or(|spender| spender.height <= height))
            {
                return None;
            }
            let depth = height.checked_sub(made_in)?.saturating_add(1);
            let is_mature = |coin: &Unspent| !coin.coinbase || depth > COINBASE_MATURITY.into();
            Some(WalletCoin {
                coin: Coin { outpoint: shown_outpoint(*outpoint), value: held.output.value.to_sat() },
                usable: depth >= confirmations && free.get(outpoint).is_some_and(is_mature),
            })
        });
        coins.collect()
    }

    pub fn spend(&self, slot: &Watched, provider: &str) -> Option<Spend> {
        let pinned = self.coins.get(&native_outpoint(*slot.inputs.first()?))?;
        let txid = pinned.ended_by?;
        let spender = self.spenders.get(&txid)?;
        let finding = if self.slot_of(&txid) == Some(slot.position) {
            spender.cost.map_or(Finding::Unreadable, |Cost { vbytes: units, fee }| {
                let price = fee.saturating_mul(1_000) / units.max(1);
                Finding::Receipt(Receipt {
                    verdict: Verdict::Success,
                    exceptions: Vec::new(),
                    units,
                    price,
                    fee: U256::from(fee),
                    result: None,
                    logged: Vec::new(),
                })
            })
        } else if self.slot_of(&txid).is_some() {
            Finding::Displaced
        } else if matches!(pinned.origin, Origin::Orphaned { .. }) {
            let summary = "took the place of the transaction that made the pinned coin".into();
            Finding::Foreign { actions: Vec::new(), to_self: false, summary, envelope: None }
        } else {
            let Payments { actions, summary } = spender.payments.clone();
            Finding::Foreign { to_self: actions.is_empty(), actions, summary, envelope: None }
        };
        let block = BlockRef { height: spender.height, hash: shown(spender.block) };
        Some(Spend { tx: shown_txid(txid), block, provider: provider.into(), finding })
    }

    /// Whether the slot's pinned coin left the UTXO set in a block that was never read.
    pub fn is_spent_unread(&self, slot: &Watched) -> bool {
        let pinned = slot.inputs.first().and_then(|pinned| self.coins.get(&native_outpoint(*pinned)));
        pinned.is_some_and(|held| matches!(held.origin, Origin::Vanished(_)))
    }

    /// For a slot whose pinned outpoint has no spender.
    pub fn losses(&self, slot: &Watched, confirmations: u64) -> impl Iterator<Item = Loss> {
        slot.inputs.iter().filter_map(move |input| {
            let loss = |spent_by| Loss { position: slot.position, input: *input, spent_by };
            let Some(held) = self.coins.get(&native_outpoint(*input)) else { return Some(loss(None)) };
            match (&held.origin, held.ended_by) {
                (Origin::Vanished(_), _) => Some(loss(None)),
                (Origin::Orphaned { since, .. }, _) => (self.depth(*since) > confirmations).then(|| loss(None)),
                (Origin::Block(_), spent_by) => {
                    let spender = self.spenders.get(&spent_by?)?;
                    let stranger = spent_by.filter(|txid| self.slot_of(txid).is_none());
                    (self.depth(spender.height) >= confirmations).then(|| loss(stranger.map(shown_txid)))
                }
            }
        })
    }
}

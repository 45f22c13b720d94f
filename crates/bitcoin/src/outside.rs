//! Notices the wallet's transactions that its journal does not hold, and remembers them for a history scan. No I/O.

use std::collections::BTreeMap;

use bdk_wallet::bitcoin::Txid;
use sendonce_core::port::OutsideTx;

use crate::history::MAX_HISTORY_BLOCKS;
use crate::pool::Pooled;
use crate::state::{Known, Reported, State};
use crate::transaction::{Payments, shown_txid};

impl State {
    /// Whether a block has shown something that the lane has yet to be told of.
    pub fn has_mined_outside_use(&self) -> bool {
        self.has_unreported_use || self.mined_spenders().any(|(txid, _)| !self.known.contains_key(&txid))
    }

    /// Takes note of the spenders in blocks and in these mempools. Says whether any is news to the lane.
    pub fn note_outside_use<'a>(&mut self, pooled: impl Iterator<Item = (&'a Txid, &'a Pooled)>) -> bool {
        let mined =
            self.spenders.iter().filter_map(|(txid, spender)| Some((*txid, spender.anchor?, &spender.payments)));
        let pooled = pooled.filter(|(_, pooled)| !pooled.is_child).filter_map(|(txid, pooled)| {
            Some((*txid, *pooled.inputs.iter().find(|input| self.coins.contains_key(input))?, &pooled.payments))
        });
        let new: BTreeMap<Txid, Reported> = (mined.chain(pooled))
            .filter(|(txid, ..)| !self.known.contains_key(txid))
            .map(|(txid, anchor, payments)| {
                (txid, Reported { anchor, payments: payments.clone(), seen_at: self.height(), mined_in: None })
            })
            .collect();
        let is_news = std::mem::take(&mut self.has_unreported_use) || !new.is_empty();

        // One that was replaced in the mempool would hold the same payments a second time.
        let is_replaced = |old: &Reported| new.values().any(|new| new.anchor == old.anchor);
        self.reported.retain(|_, old| !is_replaced(old));
        for (txid, reported) in new {
            self.known.insert(txid, Known { anchor: reported.anchor, slot: None, cost: None });
            self.reported.insert(txid, reported);
        }
        self.follow_reported();
        is_news
    }

    fn follow_reported(&mut self) {
        let oldest = self.height().saturating_sub(MAX_HISTORY_BLOCKS);
        self.reported.retain(|txid, reported| {
            let ended_by = self.coins.get(&reported.anchor).map(|held| held.ended_by);
            if ended_by.is_some() {
                reported.mined_in = self.spenders.get(txid).map(|spender| spender.height);
            }
            reported.seen_at >= oldest && ended_by.flatten().is_none_or(|spender| spender == *txid)
        });
    }

    /// What was reported and is in no block from this height on. A history scan could not find it by itself once it
    /// has left the mempool, or if only another node held it.
    pub fn reported_outside_of(&self, first_block: u64) -> impl Iterator<Item = OutsideTx> {
        let missed = self.reported.iter().filter(move |(_, reported)| reported.mined_in < Some(first_block));
        missed.map(|(txid, reported)| {
            let Payments { actions, summary } = reported.payments.clone();
            OutsideTx { tx: shown_txid(*txid), height: reported.mined_in, actions, summary, envelope: None }
        })
    }
}

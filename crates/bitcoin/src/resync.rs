//! Takes the wallet's coins from the UTXO set: on a first run, after a long stop, and across pruned blocks.

use std::sync::Arc;

use bdk_wallet::bitcoin::TxOut;
use sendonce_core::port::Watched;
use tokio::time::timeout;

use crate::authorship::{Author, author};
use crate::block_reader::{BlockReader, MAX_BLOCKS_BEHIND, ROUND_TIME, Resync, Snapshot};
use crate::chain::BitcoinChain;
use crate::keys::Keys;
use crate::node::{Halt, Head, Node, Scan};
use crate::state::{Origin, Spender};
use crate::transaction::{Payments, is_child, native_outpoint};

/// Scans again for as long as coins turn up near the end of the addresses asked for.
async fn scan(chain: Arc<BitcoinChain>, keys: Arc<Keys>, node: Node) -> Result<Scan, Halt> {
    let _turn = chain.scanning.lock().await;
    tracing::info!(provider = node.0.name(), "scanning the UTXO set for the wallet's coins, which can take minutes");
    loop {
        let scripts = keys.watched_scripts();
        let scan = node.scan(&scripts).await?;
        scan.unspents.iter().filter_map(|coin| keys.place(&coin.script)).for_each(|place| keys.watch_past(place.index));
        if keys.watched_scripts().len() == scripts.len() {
            return Ok(scan);
        }
    }
}

impl BlockReader {
    /// Does one bounded piece of the resync.
    pub async fn resync_step(&mut self, node: &Node, head: &Head, watched: &[Watched]) -> Result<(), Halt> {
        match &mut self.resync {
            None => {}
            Some(resync @ Resync::Due) => {
                let task = scan(self.chain.clone(), self.keys.clone(), node.clone());
                *resync = Resync::Scanning(tokio::spawn(task));
            }
            Some(Resync::Scanning(task)) => {
                let ended =
                    timeout(ROUND_TIME, task).await.map_err(|_| Halt::Waiting("the UTXO set is being scanned"))?;
                self.resync = Some(Resync::Due);
                let scan = ended.map_err(|_| Halt::Waiting("the scan for the wallet's coins was cut short"))??;
                let unspent = scan.unspents.iter().map(|coin| coin.outpoint()).collect();
                let new = scan.unspents.iter().filter(|coin| coin.height > self.shown_height);
                let unexamined = new.map(|coin| (coin.txid, coin.height)).collect();
                self.resync = Some(Resync::Scanned(Snapshot { scan, unspent, unexamined }));
            }
            Some(Resync::Scanned(snapshot)) => {
                let (height, hash) = (snapshot.scan.height, snapshot.scan.hash);
                if self.state.height() > height || node.hash(height).await? != Some(hash) {
                    self.resync = Some(Resync::Due);
                } else if let Some(height) = self.block_worth_reading(head, watched) {
                    self.read(node, head, height).await?;
                } else if !self.examine_next(node, watched).await? {
                    self.adopt_snapshot();
                }
            }
        }
        Ok(())
    }

    fn snapshot(&self) -> Option<&Snapshot> {
        match &self.resync {
            Some(Resync::Scanned(snapshot)) => Some(snapshot),
            _ => None,
        }
    }

    /// A few blocks are all read. Of many, only as many as it takes to find what spent the slots' inputs.
    fn block_worth_reading(&self, head: &Head, watched: &[Watched]) -> Option<u64> {
        let (snapshot, (tip, _)) = (self.snapshot()?, self.state.tip()?);
        let next = tip.saturating_add(1).max(head.oldest);
        let pinned = self.state.known.values().filter(|known| known.slot.is_some()).map(|known| known.anchor);
        let mut inputs =
            watched.iter().flat_map(|slot| &slot.inputs).map(|input| native_outpoint(*input)).chain(pinned);
        let missing = |input| {
            !snapshot.unspent.contains(&input)
                && self.state.coins.get(&input).is_some_and(|held| held.ended_by.is_none())
        };
        (snapshot.scan.height.checked_sub(next)? < MAX_BLOCKS_BEHIND || inputs.any(missing)).then_some(next)
    }

    /// Looks into one transaction that made a coin since the lane was last shown its coins. False when none is left.
    async fn examine_next(&mut self, node: &Node, watched: &[Watched]) -> Result<bool, Halt> {
        let state = &self.state;
        let Some(Resync::Scanned(snapshot)) = &mut self.resync else { return Ok(false) };
        let (txid, height) = loop {
            let Some((&txid, &height)) = snapshot.unexamined.first_key_value() else { return Ok(false) };
            let tells_nothing_new = state.has_unreported_use || state.known.contains_key(&txid);
            let is_accounted_for =
                state.spenders.contains_key(&txid) || (state.slot_of(&txid).is_none() && tells_nothing_new);
            if !is_accounted_for {
                break (txid, height);
            }
            snapshot.unexamined.remove(&txid);
        };
        let block = node.hash(height).await?.ok_or(Halt::Moved)?;
        if let Some(position) = self.state.slot_of(&txid) {
            // Its change proves that this attempt was mined, though its block is pruned.
            let slot = watched.iter().filter(|slot| slot.position == position).flat_map(|slot| &slot.inputs);
            for input in slot.map(|input| native_outpoint(*input)).filter(|input| !snapshot.unspent.contains(input)) {
                self.state.coins.entry(input).and_modify(|held| held.ended_by = held.ended_by.or(Some(txid)));
            }
            let cost = self.state.known.get(&txid).and_then(|known| known.cost);
            let spender = Spender { height, block, anchor: None, cost, payments: Payments::default() };
            self.state.spenders.insert(txid, spender);
        } else {
            self.state.has_unreported_use |= match node.mined_transaction(txid, block).await? {
                Some(tx) => !is_child(&tx, &self.keys) && author(node, &tx, block, &self.keys).await? != Author::Other,
                // Pruned, so it may be change.
                None => true,
            };
        }
        snapshot.unexamined.remove(&txid);
        Ok(true)
    }

    fn adopt_snapshot(&mut self) {
        let Some(Resync::Scanned(Snapshot { mut scan, unspent, .. })) = self.resync.take() else { return };
        for (outpoint, held) in &mut self.state.coins {
            if held.unspent_since().is_some() && !unspent.contains(outpoint) {
                held.origin = Origin::Vanished(scan.height);
                self.state.has_unreported_use = true;
            }
        }
        scan.unspents.sort_by_key(|coin| coin.height);
        for coin in scan.unspents {
            let outpoint = coin.outpoint();
            if self.state.coins.get(&outpoint).and_then(|held| held.unspent_since()) != Some(coin.height) {
                let output = TxOut { value: coin.amount, script_pubkey: coin.script };
                self.state.receive(outpoint, output, coin.height, &self.keys);
            }
        }
        self.state.blocks = [(scan.height, scan.hash)].into();
    }
}

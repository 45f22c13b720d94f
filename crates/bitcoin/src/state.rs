//! What the wallet knows of the chain, and how a block changes it. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bdk_wallet::bitcoin::{Amount, Block, BlockHash, OutPoint, Transaction, TxOut, Txid};
use sendonce_core::Position;
use serde::{Deserialize, Serialize};

use crate::keys::Keys;
use crate::sign::ChangeRing;
use crate::transaction::{Payments, claims, inputs, is_child, received, total};

/// How many inputs of an orphaned transaction are watched for a rival.
const MAX_CLAIMS: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct State {
    /// The newest blocks that were read, with no gap. Every coin that was unspent at the first is in `coins`.
    pub blocks: BTreeMap<u64, BlockHash>,
    /// Also those that were lately spent or orphaned.
    pub coins: BTreeMap<OutPoint, Held>,
    pub spenders: BTreeMap<Txid, Spender>,
    pub known: BTreeMap<Txid, Known>,
    /// The outside transactions that the lane was lately told of.
    pub reported: BTreeMap<Txid, Reported>,
    pub addresses: Addresses,
    /// A resync has found a sign of an outside transaction, and the lane has not been told yet.
    pub has_unreported_use: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Addresses {
    /// The highest index that was ever paid.
    pub highest: u32,
    pub change: ChangeRing,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    pub output: TxOut,
    pub origin: Origin,
    /// The mined transaction that spent it, or that took the place of the one that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_by: Option<Txid>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Block(u64),
    /// A reorg removed it when the head was at `since`. It can return until another transaction takes one of `claims`.
    Orphaned {
        since: u64,
        claims: Vec<OutPoint>,
    },
    /// The UTXO set lacked it at this height, and the block that would say why was not read.
    Vanished(u64),
}

/// A mined transaction that ended a coin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spender {
    pub height: u64,
    pub block: BlockHash,
    /// The first coin of ours that it spent, unless it is a child of ours, which needs no explaining.
    pub anchor: Option<OutPoint>,
    /// Known if every input was the wallet's.
    pub cost: Option<Cost>,
    pub payments: Payments,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    pub vbytes: u64,
    pub fee: u64,
}

impl Cost {
    pub fn of(tx: &Transaction, fee: u64) -> Self {
        Self { vbytes: tx.weight().to_vbytes_ceil(), fee }
    }
}

/// A transaction that needs no reporting as an outside one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Known {
    /// A coin that it spends. It is remembered for as long as that coin is.
    pub anchor: OutPoint,
    /// The slot that it is an attempt of. None for an outside transaction that has been reported.
    pub slot: Option<Position>,
    /// As it was signed, for a receipt if its block is pruned before it is read.
    pub cost: Option<Cost>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reported {
    /// The first coin of the wallet that it spends.
    pub anchor: OutPoint,
    pub payments: Payments,
    /// The head when it was first seen.
    pub seen_at: u64,
    pub mined_in: Option<u64>,
}

impl Held {
    /// The height of its block, if it is in one and no block has spent it.
    pub fn unspent_since(&self) -> Option<u64> {
        match self.origin {
            Origin::Block(height) if self.ended_by.is_none() => Some(height),
            _ => None,
        }
    }
}

impl State {
    pub fn tip(&self) -> Option<(u64, BlockHash)> {
        self.blocks.last_key_value().map(|(height, hash)| (*height, *hash))
    }

    pub fn height(&self) -> u64 {
        self.tip().map_or(0, |(height, _)| height)
    }

    pub fn unspent(&self) -> impl Iterator<Item = OutPoint> {
        self.coins.iter().filter_map(|(outpoint, held)| held.unspent_since().map(|_| *outpoint))
    }

    /// Each mined transaction that spent from the wallet and is no child, with the first coin that it spent.
    pub fn mined_spenders(&self) -> impl Iterator<Item = (Txid, OutPoint)> {
        self.spenders.iter().filter_map(|(txid, spender)| Some((*txid, spender.anchor?)))
    }

    pub fn slot_of(&self, txid: &Txid) -> Option<Position> {
        self.known.get(txid)?.slot
    }

    pub fn receive(&mut self, outpoint: OutPoint, output: TxOut, height: u64, keys: &Keys) {
        let Some(place) = keys.place(&output.script_pubkey) else { return };
        keys.watch_past(place.index);
        self.addresses.highest = self.addresses.highest.max(place.index);
        if place.branch == keys.change_branch() {
            self.addresses.change.note_paid(place.index);
        }
        self.coins.insert(outpoint, Held { output, origin: Origin::Block(height), ended_by: None });
    }

    pub fn apply(&mut self, height: u64, block: &Block, keys: &Keys) {
        let hash = block.block_hash();
        let contested = self.contested();
        for tx in &block.txdata {
            let spent: Vec<_> = inputs(tx).filter(|input| self.coins.contains_key(input)).collect();
            let mut ended = spent.clone();
            if !contested.is_empty() {
                ended.extend(ruled_out(tx, height, &contested));
            }
            if !ended.is_empty() {
                let txid = tx.compute_txid();
                let spender = Spender {
                    height,
                    block: hash,
                    anchor: spent.first().copied().filter(|_| !is_child(tx, keys)),
                    cost: self.fee(tx).map(|fee| Cost::of(tx, fee)),
                    payments: if spent.is_empty() { Payments::default() } else { Payments::of(tx, keys) },
                };
                self.spenders.insert(txid, spender);
                for outpoint in ended {
                    self.coins.entry(outpoint).and_modify(|held| held.ended_by = held.ended_by.or(Some(txid)));
                }
            }
            for (outpoint, output) in received(tx, keys) {
                self.receive(outpoint, output.clone(), height, keys);
            }
        }
        self.blocks.insert(height, hash);
    }

    /// The orphaned coins that could still return, by what their transactions need.
    fn contested(&self) -> HashMap<OutPoint, Vec<OutPoint>> {
        let mut contested: HashMap<_, Vec<_>> = HashMap::new();
        for (outpoint, held) in &self.coins {
            if let (Origin::Orphaned { claims, .. }, None) = (&held.origin, held.ended_by) {
                claims.iter().for_each(|claim| contested.entry(*claim).or_default().push(*outpoint));
            }
        }
        contested
    }

    fn fee(&self, tx: &Transaction) -> Option<u64> {
        let spent: Option<Vec<Amount>> = inputs(tx).map(|input| Some(self.coins.get(&input)?.output.value)).collect();
        total(spent?)?.checked_sub(total(tx.output.iter().map(|output| output.value))?)
    }

    /// Takes back the block at `height`, whose contents are given if the node still has them.
    pub fn undo(&mut self, height: u64, block: Option<&Block>, head: u64) {
        self.blocks.remove(&height);
        self.spenders.retain(|_, spender| spender.height < height);
        let made: HashMap<_, _> =
            block.iter().flat_map(|block| &block.txdata).map(|tx| (tx.compute_txid(), tx)).collect();
        for (outpoint, held) in &mut self.coins {
            held.ended_by.take_if(|txid| !self.spenders.contains_key(txid));
            if held.origin == Origin::Block(height) {
                let mut claims = made.get(&outpoint.txid).map(|tx| claims(tx, height)).unwrap_or_default();
                claims.truncate(MAX_CLAIMS);
                held.origin = Origin::Orphaned { since: head, claims };
            }
        }
    }

    /// Drops all that ended below `height`, but for the coins in `kept`.
    pub fn forget_below(&mut self, height: u64, kept: &BTreeSet<OutPoint>) {
        self.coins.retain(|outpoint, held| {
            let ended_at = match (held.ended_by, &held.origin) {
                (Some(txid), _) => self.spenders.get(&txid).map(|spender| spender.height),
                (None, Origin::Block(_)) => None,
                (None, Origin::Orphaned { since, .. } | Origin::Vanished(since)) => Some(*since),
            };
            ended_at.is_none_or(|ended_at| ended_at >= height) || kept.contains(outpoint)
        });
        let needed: BTreeSet<_> = self.coins.values().filter_map(|held| held.ended_by).collect();
        self.spenders.retain(|txid, _| needed.contains(txid));
        self.known.retain(|txid, known| self.coins.contains_key(&known.anchor) || needed.contains(txid));
    }
}

/// The orphaned coins that can never return while this transaction stands: those of its rivals, and of their children.
fn ruled_out(tx: &Transaction, height: u64, contested: &HashMap<OutPoint, Vec<OutPoint>>) -> BTreeSet<OutPoint> {
    let (mut taken, mut coins) = (claims(tx, height), BTreeSet::new());
    while let Some(claim) = taken.pop() {
        let rivals = contested.get(&claim).into_iter().flatten().filter(|coin| coin.txid != tx.compute_txid());
        taken.extend(rivals.filter(|coin| coins.insert(**coin)));
    }
    coins
}

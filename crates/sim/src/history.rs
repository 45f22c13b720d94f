//! Reading the wallet's past, and what an adapter says of a transaction that is none of the journal's.

use sendonce_core::intent::Digest;
use sendonce_core::port::{
    Envelope, Finding, HistoryScan, HistoryScanEnd, HistoryScanProgress, HistoryScanRound, OutsideTx, Purpose,
};
use sendonce_core::{U256, action_digest, token_batch};

use crate::chain::{BlockId, FINALITY, Fate, Kind, Mined, Sender, TxNumber, id_of};
use crate::dice::Fault;
use crate::roll_call::{Voter, agreed};
use crate::world::World;

/// A round's transactions, and the cursor if it is not the last.
type Round = (Vec<OutsideTx>, Option<u64>);

impl World {
    pub fn history_scan(&mut self, history_scan: &HistoryScan) -> Option<HistoryScanRound> {
        let voters = self.roll_call()?;
        let cursor = history_scan.progress.as_ref().and_then(|progress| progress.cursor.as_u64());
        let (transactions, stop) = match history_scan.positions {
            Some((from, to)) => self.scan_nonces(from, cursor.unwrap_or(to), &voters)?,
            None => self.scan_blocks(cursor.unwrap_or(history_scan.since_height), voters[0].tip?),
        };
        self.note_shown(|_, id| transactions.iter().any(|outside| outside.tx == id_of(id)));
        let end = stop.map_or(HistoryScanEnd::Finished { gap: None }, |stop| {
            HistoryScanEnd::Unfinished(HistoryScanProgress { cursor: stop.into(), note: String::new(), steps_left: 1 })
        });
        Some(HistoryScanRound { transactions, end })
    }

    /// An account is read newest first, from blocks alone, whether or not the journal holds what is there.
    fn scan_nonces(&mut self, from: u64, to: u64, voters: &[Voter]) -> Option<Round> {
        let tip = voters[0].tip?;
        if agreed(voters, |_, tip| self.chain.next_nonce(tip))?.min(self.chain.next_nonce(tip)) < to {
            return None;
        }
        let stop = (from + 1 < to && self.dice.one_in(2)).then(|| from + 1 + self.dice.below(to - from - 1));
        let mined = &self.chain.mined(tip)[stop.unwrap_or(from) as usize..to as usize];
        Some((mined.iter().map(|mined| self.outside(mined.tx, Some(*mined), &voters[0])).collect(), stop))
    }

    /// Coins are read oldest first. The last round adds the pool, and whatever a reading has reported.
    fn scan_blocks(&mut self, from: u64, tip: BlockId) -> Round {
        // Only what is final is put behind the cursor, since a reorg could move a transaction under it.
        let sealed = self.chain.blocks[tip].height.saturating_sub(FINALITY);
        let stop = (from < sealed && self.dice.one_in(2)).then(|| from + 1 + self.dice.below(sealed - from));
        let is_read = |id: &TxNumber| match (self.chain.inclusion(tip, *id), stop) {
            (Some(mined), Some(stop)) => (from..stop).contains(&self.chain.blocks[mined.block].height),
            (None, Some(_)) => false,
            (Some(mined), None) if from <= self.chain.blocks[mined.block].height => true,
            (_, None) => self.chain.pool.contains(id) || self.journal.was_told_of(*id),
        };
        let read = (0..self.chain.txs.len()).filter(|id| self.is_unexplained(*id)).filter(is_read);
        let voter = Voter { name: "", tip: Some(tip), flaw: None, absent_for: 0 };
        (read.map(|id| self.outside(id, self.chain.inclusion(tip, id), &voter)).collect(), stop)
    }

    /// Whether the wallet's key signed it, and the journal does not mention it.
    pub fn is_unexplained(&self, id: TxNumber) -> bool {
        self.chain.txs[id].sender != Sender::Depositor
            && !self.journal.holds(id_of(id))
            && self.journal.ledger.lane.unexplained.get(id_of(id)).is_none()
    }

    pub fn foreign(&self, mined: Mined, voter: &Voter) -> Finding {
        let OutsideTx { actions, summary, envelope, .. } = self.outside(mined.tx, Some(mined), voter);
        let to_self = self.chain.txs[mined.tx].terms.purpose == Purpose::Cancel;
        Finding::Foreign { actions, to_self, summary, envelope }
    }

    fn outside(&self, id: TxNumber, mined: Option<Mined>, voter: &Voter) -> OutsideTx {
        let tx = &self.chain.txs[id];
        let mut actions: Vec<Digest> = tx.works.iter().map(|work| self.chain.action_of(*work).digest()).collect();
        let mut envelope = None;
        if self.chain.kind == Kind::Account {
            let to = if tx.terms.purpose == Purpose::Cancel { "" } else { "stranger" };
            let has_receipts = !self.dice.holds(Fault::NullReceipts) && !voter.has(Fault::ReceiptsWithheld);
            let read = mined.filter(|_| has_receipts);
            let (rows, reverted) = (self.chain.rows_of(id, read), read.map(|mined| mined.fate == Fate::Reverted));
            let action = match rows.is_empty() {
                true => actions.first().copied().unwrap_or_else(|| action_digest(to, U256::ZERO, &[])),
                false => token_batch::digest(&rows),
            };
            let alone = rows.is_empty().then_some((action, reverted));
            let each = rows.iter().map(|row| (row.action, row.reverted)).chain(alone);
            actions = each.filter(|(_, reverted)| *reverted != Some(true)).map(|(action, _)| action).collect();
            let block = mined.map(|mined| self.chain.reference(mined.block));
            let (price, units) = (tx.terms.price, tx.terms.units);
            envelope = Some(Box::new(Envelope {
                position: tx.nonce,
                price,
                units,
                action,
                reverted,
                block,
                tag: None,
                place: None,
                rows,
            }));
        }
        let height = mined.map(|mined| self.chain.blocks[mined.block].height);
        OutsideTx { tx: id_of(id), height, actions, summary: String::new(), envelope }
    }
}

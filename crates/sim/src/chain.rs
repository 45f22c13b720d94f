//! The truth: every transaction and block there has ever been, and which of them are canonical.

use std::rc::Rc;

use alloy_primitives::B256;
use sendonce_core::port::{BlockRef, Coin, Outpoint, Terms, TxId};
use sendonce_core::tags::Tag;
use sendonce_core::{Action, ExecutionId, Intent, Millis, U256};

use crate::dice::{Dice, Fault};
use crate::token_batches::TOKEN;

pub const BLOCK_TIME: Millis = 4_000;
/// A block this far under the head is final.
pub const FINALITY: u64 = 4;

pub type TxNumber = usize;
pub type BlockId = usize;
/// One piece of work: an idempotency key, with all its retries.
pub type Work = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Account,
    Coins,
    Relay,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sender {
    Lane,
    /// Someone else who holds the wallet's key.
    Outsider,
    Relay,
    /// Pays into a wallet of coins, or takes that back.
    Depositor,
}

#[derive(Clone, Debug)]
pub struct Tx {
    pub sender: Sender,
    pub nonce: u64,
    pub terms: Terms,
    pub works: Vec<Work>,
    /// For a token batch or its cancel.
    pub row_tags: Vec<Tag>,
    /// Someone other than its signer has held it, so it may turn up at any time.
    pub left: bool,
    /// It went missing with a journal.
    pub lost: bool,
    /// The executions that it was signed for are this one or older.
    pub newest_execution: ExecutionId,
    /// The lost transactions that no provider had shown when its slot's first payment was signed.
    pub signed_beside: Vec<TxNumber>,
    /// It is lost, and an operator has given their word that it will never be mined.
    pub written_off: bool,
}

impl Tx {
    pub fn new(sender: Sender, nonce: u64, terms: Terms, works: Vec<Work>) -> Self {
        Self {
            sender,
            nonce,
            terms,
            works,
            row_tags: Vec::new(),
            left: false,
            lost: false,
            newest_execution: ExecutionId::nil(),
            signed_beside: Vec::new(),
            written_off: false,
        }
    }

    pub fn spends(&self, outpoint: Outpoint) -> bool {
        self.terms.inputs.iter().any(|coin| coin.outpoint == outpoint)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Done,
    Reverted,
    NoEffect,
}

#[derive(Clone, Copy, Debug)]
pub struct Mined {
    pub tx: TxNumber,
    pub block: BlockId,
    pub fate: Fate,
    /// The one row of a token batch that fared worse than the rest.
    pub odd_row: Option<(usize, Fate)>,
}

#[derive(Clone, Debug)]
pub struct Block {
    pub parent: BlockId,
    pub height: u64,
    pub made_at: Millis,
    /// The transactions of this block and of all before it.
    pub mined: Rc<Vec<Mined>>,
    /// The greatest depth that it has had while canonical.
    pub deepest: u64,
}

#[derive(Clone, Debug)]
pub struct Chain {
    pub kind: Kind,
    pub txs: Vec<Tx>,
    pub blocks: Vec<Block>,
    pub head: BlockId,
    /// The greatest height that it has had. A reorg can leave it lower.
    top: u64,
    pub pool: Vec<TxNumber>,
    /// Work whose contract refuses a second call.
    pub guarded: Vec<Work>,
    /// Work whose transactions no node will ever take.
    pub unsendable: Vec<Work>,
    /// Work that makes the very same payment as the one before it, under a key of its own.
    pub twins: Vec<Work>,
    /// Prices and balances are multiples of this. Only large prices leave room for marks.
    pub price_unit: u64,
}

/// Hashes are numbers, so that a trace can be read.
pub fn hash_of(number: usize) -> B256 {
    B256::left_padding_from(&(number as u64).to_be_bytes())
}

pub fn id_of(tx: TxNumber) -> TxId {
    hash_of(tx).into()
}

pub fn number_of(hash: impl Into<TxId>) -> usize {
    U256::from_be_slice(hash.into().as_slice()).saturating_to()
}

pub fn work_of(intent: &Intent) -> Work {
    intent.work_key().and_then(|key| key.parse().ok()).unwrap_or(Work::MAX)
}

impl Chain {
    pub fn new(kind: Kind) -> Self {
        let genesis = Block { parent: 0, height: 0, made_at: 0, mined: Rc::default(), deepest: 1 };
        let (txs, pool, guarded, unsendable, twins) = Default::default();
        Self { kind, txs, blocks: vec![genesis], head: 0, top: 0, pool, guarded, unsendable, twins, price_unit: 1 }
    }

    pub fn action_of(&self, work: Work) -> Action {
        let value = 20_000 + work - usize::from(self.twins.contains(&work));
        Action { to: TOKEN.into(), value: U256::from(value), ..Action::default() }
    }

    pub fn add(&mut self, tx: Tx) -> TxNumber {
        self.txs.push(tx);
        self.txs.len() - 1
    }

    pub fn height(&self) -> u64 {
        self.blocks[self.head].height
    }

    pub fn reference(&self, block: BlockId) -> BlockRef {
        BlockRef { height: self.blocks[block].height, hash: hash_of(block) }
    }

    pub fn ancestor(&self, mut tip: BlockId, height: u64) -> Option<BlockId> {
        while self.blocks[tip].height > height {
            tip = self.blocks[tip].parent;
        }
        (self.blocks[tip].height == height).then_some(tip)
    }

    /// Whether the block is this tip or one of its ancestors.
    pub fn is_under(&self, block: BlockId, tip: BlockId) -> bool {
        self.ancestor(tip, self.blocks[block].height) == Some(block)
    }

    pub fn final_block(&self) -> BlockId {
        self.ancestor(self.head, self.top.saturating_sub(FINALITY)).unwrap_or(0)
    }

    pub fn mined(&self, tip: BlockId) -> &[Mined] {
        &self.blocks[tip].mined
    }

    pub fn find(&self, tip: BlockId, wanted: impl Fn(&Tx) -> bool) -> Option<Mined> {
        self.mined(tip).iter().find(|mined| wanted(&self.txs[mined.tx])).copied()
    }

    pub fn inclusion(&self, tip: BlockId, tx: TxNumber) -> Option<Mined> {
        self.mined(tip).iter().find(|mined| mined.tx == tx).copied()
    }

    pub fn payments(&self, tip: BlockId, work: Work) -> impl Iterator<Item = &Mined> {
        self.mined(tip).iter().filter(move |mined| self.fate_of(mined, work) == Some(Fate::Done))
    }

    pub fn is_paid(&self, work: Work) -> bool {
        self.payments(self.head, work).next().is_some()
    }

    /// The transactions that have done the work, or that are out there and could still do it.
    pub fn possible_payments(&self, work: Work) -> impl Iterator<Item = TxNumber> {
        let sealed = self.final_block();
        let is_live = move |id: &TxNumber| {
            let tx = &self.txs[*id];
            tx.left && !tx.written_off && tx.works.contains(&work) && self.ruled_out(sealed, *id).is_none()
        };
        self.payments(self.head, work).map(|mined| mined.tx).chain((0..self.txs.len()).filter(is_live))
    }

    pub fn conflict(&self, one: &Tx, other: &Tx) -> bool {
        match self.kind {
            Kind::Account => one.nonce == other.nonce,
            Kind::Coins => one.terms.inputs.iter().any(|coin| other.spends(coin.outpoint)),
            Kind::Relay => false,
        }
    }

    /// The mined transaction that keeps this one out of any later block: itself, a rival, or a rival of an ancestor.
    pub fn ruled_out(&self, tip: BlockId, id: TxNumber) -> Option<Mined> {
        let tx = self.txs.get(id)?;
        self.inclusion(tip, id)
            .or_else(|| self.find(tip, |other| self.conflict(tx, other)))
            .or_else(|| tx.terms.inputs.iter().find_map(|coin| self.spender(tip, coin.outpoint)))
    }

    /// The transaction that spent this coin, or that keeps it from ever existing.
    pub fn spender(&self, tip: BlockId, outpoint: Outpoint) -> Option<Mined> {
        let parent = number_of(outpoint.tx);
        self.find(tip, |tx| tx.spends(outpoint)).or_else(|| self.ruled_out(tip, parent).filter(|by| by.tx != parent))
    }

    /// What a transaction pays to the wallet.
    pub fn outputs(&self, id: TxNumber) -> impl Iterator<Item = Coin> {
        let tx = &self.txs[id];
        let coin =
            move |(value, index): (&u64, u32)| Coin { outpoint: Outpoint { tx: id_of(id), index }, value: *value };
        tx.terms.change.iter().zip(tx.works.len() as u32..).map(coin)
    }

    pub fn unspent(&self, tip: BlockId) -> impl Iterator<Item = (Coin, BlockId)> {
        let made = self.mined(tip).iter().flat_map(|mined| self.outputs(mined.tx).map(|coin| (coin, mined.block)));
        made.filter(move |(coin, _)| self.find(tip, |tx| tx.spends(coin.outpoint)).is_none())
    }

    pub fn next_nonce(&self, tip: BlockId) -> u64 {
        self.mined(tip).len() as u64
    }

    pub fn mine(&mut self, dice: &mut Dice) {
        self.extend(dice);
        self.top = self.top.max(self.height());
        let mut ancestor = self.head;
        for depth in 1..=FINALITY {
            self.blocks[ancestor].deepest = self.blocks[ancestor].deepest.max(depth);
            ancestor = self.blocks[ancestor].parent;
        }
    }

    /// Makes a block on this tip that is never canonical, and that takes nothing out of the pool.
    pub fn mine_aside(&mut self, tip: BlockId, dice: &mut Dice) -> BlockId {
        let (head, pool) = (self.head, self.pool.clone());
        dice.say(|| "on a fork:".into());
        self.head = tip;
        self.prune_pool();
        self.extend(dice);
        self.pool = pool;
        std::mem::replace(&mut self.head, head)
    }

    fn extend(&mut self, dice: &mut Dice) {
        let (parent, block) = (self.head, self.blocks.len());
        let (height, mined) = (self.height() + 1, self.blocks[parent].mined.clone());
        self.blocks.push(Block { parent, height, made_at: dice.now, mined, deepest: 0 });
        self.head = block;
        while let Some(tx) = self.pool.iter().copied().find(|tx| self.is_mineable(*tx, dice)) {
            let (fate, rows) = (self.run(tx, dice), self.txs[tx].works.len() as u64);
            let is_of_a_row = self.kind == Kind::Account && rows > 1 && fate != Fate::Done && !dice.one_in(4);
            let odd_row = is_of_a_row.then(|| (dice.below(rows) as usize, fate));
            let fate = if is_of_a_row { Fate::Done } else { fate };
            Rc::make_mut(&mut self.blocks[block].mined).push(Mined { tx, block, fate, odd_row });
            self.prune_pool();
        }
        dice.say(|| {
            let own = self.mined(block).iter().filter(|mined| mined.block == block);
            let own: Vec<String> =
                own.map(|mined| format!("#{} {:?} {:?}", mined.tx, mined.fate, mined.odd_row)).collect();
            format!("block #{block} at height {height}: {own:?}, pool {:?}", self.pool)
        });
    }

    fn run(&self, id: TxNumber, dice: &mut Dice) -> Fate {
        match self.txs[id].works.first().filter(|_| self.kind != Kind::Coins) {
            Some(work) if self.guarded.contains(work) && self.is_paid(*work) => Fate::Reverted,
            Some(_) if dice.strikes(Fault::Revert, 3) => Fate::Reverted,
            Some(_) if dice.strikes(Fault::EffectMissing, 4) => Fate::NoEffect,
            _ => Fate::Done,
        }
    }

    /// Replaces the newest blocks. What they held may come back, or a rival of it may, or neither.
    pub fn reorg(&mut self, depth: u64, dice: &mut Dice) {
        let (old, height) = (self.head, self.height());
        self.head = self.ancestor(old, height.saturating_sub(depth).max(self.top - FINALITY)).unwrap_or(0);
        let orphans: Vec<TxNumber> =
            self.mined(old)[self.mined(self.head).len()..].iter().map(|mined| mined.tx).collect();
        for id in orphans {
            match self.txs[id].sender {
                Sender::Depositor if dice.strikes(Fault::DepositDoubleSpent, 2) => {
                    let terms = Terms { change: Vec::new(), ..self.txs[id].terms.clone() };
                    let rival = self.add(Tx::new(Sender::Depositor, 0, terms, Vec::new()));
                    self.force(rival);
                }
                Sender::Depositor | Sender::Relay => self.force(id),
                _ if dice.one_in(2) => {
                    let rivals = (0..self.txs.len()).filter(|other| self.txs[*other].left);
                    let rivals = rivals.filter(|other| self.conflict(&self.txs[id], &self.txs[*other]));
                    dice.pick(rivals).into_iter().for_each(|rival| self.force(rival));
                }
                _ => {}
            }
        }
        let mut waiting = std::mem::take(&mut self.pool);
        let new_height =
            if dice.strikes(Fault::ShorterChain, 3) { height.saturating_sub(1 + dice.below(depth)) } else { height };
        while self.height() < new_height {
            if dice.one_in(3) {
                self.pool.append(&mut waiting);
            }
            self.mine(dice);
        }
        self.pool.append(&mut waiting);
    }
}

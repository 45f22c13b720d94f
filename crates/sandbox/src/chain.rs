//! Blocks: mining them, finding them and replacing them. No I/O.

use std::collections::BinaryHeap;
use std::sync::Arc;
use std::time::SystemTime;

use alloy_consensus::{Header, Transaction};
use alloy_primitives::map::HashMap;
use alloy_primitives::{Address, B256, Log, U256, keccak256, logs_bloom};
use revm::context::TxEnv;
use revm::context::result::{ExecutionResult, ResultAndState};
use revm::state::{AccountInfo, Bytecode};

use crate::clock::Clock;
use crate::error::{Result, refuse_if};
use crate::evm::{self, ChainView, Checks};
use crate::pool::Pool;
use crate::state::{Edit, State};
use crate::tx::Tx;
use crate::{Error, Mining, Options, contracts};

/// Tips go here, where no test is likely to look for a payment.
const MINER: Address = Address::repeat_byte(0xc0);
const FORK_MINER: Address = Address::repeat_byte(0xc1);

/// What a mined transaction did.
#[derive(Clone, Debug)]
pub struct Receipt {
    pub hash: B256,
    pub block_number: u64,
    pub success: bool,
    pub gas_used: u64,
    pub cumulative_gas_used: u64,
    pub gas_price: u128,
    pub l1_fee: U256,
    pub contract_address: Option<Address>,
    pub logs: Vec<Log>,
    /// How many logs come before these in the block.
    pub first_log_index: usize,
}

/// What becomes of the transactions in the blocks that a reorg replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Orphans {
    ReturnToPool,
    Forget,
}

pub(crate) struct Block {
    pub header: Header,
    pub hash: B256,
    pub txs: Vec<(Arc<Tx>, Receipt)>,
}

/// A block, and a position in it.
pub(crate) type Place = (Arc<Block>, usize);

#[derive(Clone, Default)]
pub(crate) struct Chain {
    pub options: Options,
    pub state: State,
    pub pool: Pool,
    pub holding: bool,
    pub clock: Clock,
    pub seconds_ahead: u64,
    /// Set on an endpoint's own copy, so that its blocks differ from the true chain's.
    pub is_fork: bool,
    /// Orphaned blocks stay here, as they do in geth.
    pub blocks_by_hash: HashMap<B256, Arc<Block>>,
    pub mined: HashMap<B256, Place>,
    pub orphaned: HashMap<B256, Place>,
    canonical: Vec<Arc<Block>>,
    edits: Vec<(u64, Edit)>,
}

impl Chain {
    pub fn new(options: Options) -> Result<Self> {
        let clock = Clock::starting_at(options.start_time.unwrap_or_else(SystemTime::now));
        let mut chain = Self { options, clock, ..Self::default() };
        chain.seal(chain.next_block());
        chain.edit(contracts::genesis()?);
        if chain.options.l1_fee_per_byte > 0 {
            chain.edit([contracts::oracle()?, contracts::oracle_price(chain.options.l1_fee_per_byte)]);
        }
        Ok(chain)
    }

    pub fn set_options(&mut self, options: Options) {
        if options.l1_fee_per_byte != self.options.l1_fee_per_byte {
            self.edit([contracts::oracle_price(options.l1_fee_per_byte)]);
        }
        self.options = options;
    }

    pub fn head(&self) -> &Arc<Block> {
        &self.canonical[self.canonical.len() - 1]
    }

    pub fn height(&self) -> u64 {
        self.head().header.number
    }

    pub fn block(&self, number: u64) -> Option<&Arc<Block>> {
        self.canonical.get(usize::try_from(number).ok()?)
    }

    pub fn account(&self, address: Address) -> AccountInfo {
        // The newest version, which during mining is ahead of the head.
        self.state.accounts.get(&address, u64::MAX)
    }

    pub fn pending_nonce(&self, sender: Address) -> u64 {
        self.pool.next_nonce(sender, self.account(sender).nonce)
    }

    /// Runs a transaction on the state at the header's height, and changes nothing.
    pub fn execute(&self, header: &Header, tx: TxEnv, checks: Checks) -> Result<ResultAndState> {
        let block_hash = &|number| self.block(number).map(|block| block.hash);
        evm::execute(&ChainView { chain_id: self.options.chain_id, state: &self.state, block_hash }, header, tx, checks)
    }

    pub fn submit(&mut self, raw: &[u8]) -> Result<B256> {
        let tx = Arc::new(Tx::decode(raw)?);
        let account = self.account(tx.sender);
        self.pool.admit(tx.clone(), &account, &self.options)?;
        Ok(tx.hash)
    }

    pub fn edit(&mut self, edits: impl IntoIterator<Item = Edit>) {
        let (height, state) = (self.height(), &mut self.state);
        for edit in edits {
            self.edits.push((height, edit.clone()));
            match edit {
                Edit::Fund(to, wei) => {
                    state.change_account(to, height, |it| it.balance = it.balance.saturating_add(wei))
                }
                Edit::Balance(of, wei) => state.change_account(of, height, |it| it.balance = wei),
                Edit::Code(of, code) => state.change_account(of, height, |it| {
                    it.code_hash = keccak256(&code);
                    it.code = Some(Bytecode::new_raw_checked(code.clone()).unwrap_or(Bytecode::new_legacy(code)));
                }),
                Edit::Slot(of, slot, value) => state.storage.set((of, slot), height, value),
                Edit::AddToSlot(of, slot, more) => {
                    let sum = state.storage.get(&(of, slot), height).saturating_add(more);
                    state.storage.set((of, slot), height, sum);
                }
            }
        }
    }

    /// Mines one block from the pool, best tip first.
    pub fn mine(&mut self) {
        let mut block = self.next_block();
        let mut offers: BinaryHeap<_> = self.pool.senders().filter_map(|sender| self.offer(sender)).collect();
        while let Some((_, sender, nonce)) = offers.pop() {
            let room = block.header.gas_limit - block.header.gas_used;
            let Some(tx) = self.pool.at(sender, nonce).filter(|tx| tx.signed.gas_limit() <= room).cloned() else {
                continue;
            };
            match self.include(&mut block, tx) {
                Ok(_) => offers.extend(self.offer(sender)),
                // Its sender can no longer pay for it.
                Err(_) => self.pool.remove(sender, nonce),
            }
        }
        self.seal(block);
    }

    pub fn mine_if_instant(&mut self) {
        while self.options.mining == Mining::Instant && self.pool.senders().any(|it| self.offer(it).is_some()) {
            self.mine();
        }
    }

    /// Mines one block that holds this transaction alone, whatever the pool holds.
    pub fn mine_alone(&mut self, raw: &[u8]) -> Result<Receipt> {
        let mut block = self.next_block();
        let receipt = self.include(&mut block, Arc::new(Tx::decode(raw)?))?;
        self.seal(block);
        Ok(receipt)
    }

    pub fn reorg(&mut self, depth: u64, orphans: Orphans) -> Result<()> {
        let height = self.height();
        let kept = height.checked_sub(depth).ok_or_else(|| Error::node(format!("only {height} blocks are mined")))?;
        self.state.rewind(kept);
        let mut timestamps = Vec::new();
        while let Some(block) = self.canonical.pop_if(|block| block.header.number > kept) {
            timestamps.push(block.header.timestamp);
            for (index, (tx, _)) in block.txs.iter().enumerate() {
                self.mined.remove(&tx.hash);
                self.orphaned.insert(tx.hash, (block.clone(), index));
                if orphans == Orphans::ReturnToPool {
                    self.pool.insert(tx.clone(), &self.options);
                }
            }
        }
        let undone = self.edits.split_off(self.edits.partition_point(|(height, _)| *height <= kept));
        // A fork keeps the chain's pace.
        for timestamp in timestamps.into_iter().rev() {
            let mut block = self.next_block();
            block.header.timestamp = timestamp;
            self.seal(block);
        }
        self.edit(undone.into_iter().map(|(_, edit)| edit));
        Ok(())
    }

    /// The empty, unsealed block on top of the head.
    pub fn next_block(&self) -> Block {
        let now = self.clock.unix_time().as_secs().saturating_add(self.seconds_ahead);
        let parent = self.canonical.last();
        let header = Header {
            parent_hash: parent.map_or(B256::ZERO, |it| it.hash),
            number: self.canonical.len() as u64,
            timestamp: parent.map_or(now, |it| it.header.timestamp.max(now)),
            beneficiary: if self.is_fork { FORK_MINER } else { MINER },
            gas_limit: self.options.block_gas_limit,
            base_fee_per_gas: (!self.options.legacy_only).then_some(self.options.base_fee),
            // A serial number, so that no two blocks share a hash, even twins on two forks.
            extra_data: self.blocks_by_hash.len().to_be_bytes().into(),
            ..Header::default()
        };
        Block { header, hash: B256::ZERO, txs: Vec::new() }
    }

    /// The receipt of a transaction that comes next in the block.
    pub fn receipt(&self, block: &Block, tx: &Tx, result: ExecutionResult) -> Receipt {
        Receipt {
            hash: tx.hash,
            block_number: block.header.number,
            success: result.is_success(),
            gas_used: result.tx_gas_used(),
            cumulative_gas_used: block.header.gas_used + result.tx_gas_used(),
            gas_price: tx.signed.effective_gas_price(block.header.base_fee_per_gas),
            l1_fee: tx.l1_fee(&self.options),
            contract_address: tx.signed.is_create().then(|| tx.sender.create(tx.nonce())),
            first_log_index: block.txs.last().map_or(0, |(_, last)| last.first_log_index + last.logs.len()),
            logs: if result.is_success() { result.into_logs() } else { Vec::new() },
        }
    }

    /// The tip, sender and nonce of a sender's next transaction, if it can be mined now.
    fn offer(&self, sender: Address) -> Option<(u128, Address, u64)> {
        let tx = self.pool.at(sender, self.account(sender).nonce)?;
        let tip = tx.signed.effective_tip_per_gas(self.options.base_fee)?;
        (!self.holding && tx.signed.gas_limit() <= self.options.block_gas_limit).then_some((tip, sender, tx.nonce()))
    }

    fn include(&mut self, block: &mut Block, tx: Arc<Tx>) -> Result<Receipt> {
        let (sender, height) = (tx.sender, block.header.number);
        refuse_if!(tx.cost(&self.options) > self.account(sender).balance, "insufficient funds for gas * price + value");
        let outcome = self.execute(&block.header, evm::tx_env(&tx), Checks::Consensus)?;
        let receipt = self.receipt(block, &tx, outcome.result);
        self.state.commit(height, outcome.state);
        self.state.change_account(sender, height, |it| it.balance = it.balance.saturating_sub(receipt.l1_fee));
        self.pool.drop_spent(sender, self.account(sender).nonce);
        block.header.gas_used = receipt.cumulative_gas_used;
        block.txs.push((tx, receipt.clone()));
        Ok(receipt)
    }

    fn seal(&mut self, mut block: Block) {
        block.header.logs_bloom = logs_bloom(block.txs.iter().flat_map(|(_, receipt)| &receipt.logs));
        block.hash = block.header.hash_slow();
        block.txs.shrink_to_fit();
        let block = Arc::new(block);
        self.mined.extend(block.txs.iter().enumerate().map(|(index, (tx, _))| (tx.hash, (block.clone(), index))));
        self.blocks_by_hash.insert(block.hash, block.clone());
        self.canonical.push(block);
    }
}

//! The true chain, whatever any provider shows of it.

use std::collections::BTreeSet;
use std::time::SystemTime;

use alloy_consensus::{Transaction, TxEnvelope};
use alloy_eips::Decodable2718;
use anyhow::Result;
use parking_lot::Mutex;
use sendonce_sandbox::{
    Address, Bytes, ETHER, Mining, Options, Orphans, PoolRules, Sandbox, SenderLimit, U256, address_of,
};

use crate::dice::Dice;
use crate::plan::{Plan, Work, wallet_key};

/// A chain that the server has no defaults for.
pub const CHAIN_ID: u64 = 4_242;
/// Each payment is of one whole coin or token.
const TOKEN_UNIT: u128 = 1_000_000;
const FUNDS: u128 = 1_000;

pub struct TrueChain {
    pub sandbox: Sandbox,
    wallets: Vec<Address>,
    works: Vec<Work>,
    confirmations: u64,
    finality_depth: u64,
    /// Every transaction that has left a server, oldest first.
    signed: Mutex<Vec<Signed>>,
    /// The works that were paid at confirmed depth before some reorg.
    once_confirmed: Mutex<BTreeSet<usize>>,
}

#[derive(Clone)]
pub struct Signed {
    pub raw: Bytes,
    pub tx: TxEnvelope,
    /// None for a cancel or a no-op.
    pub pays: Option<Work>,
}

impl TrueChain {
    pub fn start(plan: &Plan, start_time: SystemTime, dice: &Dice) -> Result<Self> {
        let sender_limit = if dice.percent(10) { SenderLimit::Delegated } else { SenderLimit::Unlimited };
        let sandbox = Sandbox::in_process(Options {
            start_time: Some(start_time),
            chain_id: CHAIN_ID,
            mining: Mining::Interval(plan.block_time),
            finality_depth: plan.finality_depth,
            sender_nonce_lookup: dice.percent(30),
            pool: PoolRules { sender_limit, refuse_gaps: dice.percent(10), ..PoolRules::default() },
            ..Options::default()
        })?;
        let wallets: Vec<Address> =
            (0..plan.wallets).map(|wallet| address_of(wallet_key(wallet))).collect::<Result<_, _>>()?;
        for wallet in &wallets {
            sandbox.fund(*wallet, FUNDS * ETHER);
            sandbox.mint(*wallet, FUNDS * TOKEN_UNIT);
        }
        // The funds are final before anything starts.
        sandbox.mine(plan.finality_depth + 1);
        Ok(Self {
            sandbox,
            wallets,
            works: plan.works.clone(),
            confirmations: plan.confirmations,
            finality_depth: plan.finality_depth,
            signed: Mutex::default(),
            once_confirmed: Mutex::default(),
        })
    }

    pub fn times_paid(&self, work: &Work) -> u64 {
        self.times_paid_under(work, 0)
    }

    pub fn is_paid_for_good(&self, work: &Work) -> bool {
        self.times_paid_under(work, self.finality_depth) > 0
    }

    /// Whether it has been paid at confirmed depth, even if a reorg has since taken that back.
    pub fn has_been_confirmed(&self, work: &Work) -> bool {
        self.times_paid_under(work, self.confirmations - 1) > 0 || self.once_confirmed.lock().contains(&work.number)
    }

    /// Whether it is unpaid, and no transaction that was ever signed for it can still be mined.
    pub fn is_unpaid_for_good(&self, work: &Work) -> bool {
        let final_height = self.sandbox.block_number() - self.finality_depth;
        let (_, spent) = self.sandbox.account_at(self.wallets[work.wallet], final_height);
        let can_pay =
            |signed: &Signed| signed.pays.is_some_and(|paid| paid.number == work.number) && signed.tx.nonce() >= spent;
        self.times_paid(work) == 0 && !self.signed.lock().iter().any(can_pay)
    }

    /// By the payee's balance, this many blocks under the head.
    fn times_paid_under(&self, work: &Work, depth: u64) -> u64 {
        let height = self.sandbox.block_number() - depth;
        let (balance, unit) = match work.in_token {
            true => (self.sandbox.token_balance_at(work.payee(), height), TOKEN_UNIT),
            false => (self.sandbox.account_at(work.payee(), height).0, ETHER),
        };
        balance.div_ceil(U256::from(unit)).saturating_to()
    }

    /// Replaces some of the blocks that are not final.
    pub fn reorg(&self, dice: &Dice) -> Result<()> {
        let confirmed: Vec<_> = self.works.iter().filter(|work| self.has_been_confirmed(work)).collect();
        self.once_confirmed.lock().extend(confirmed.iter().map(|work| work.number));
        let depth = dice.number(1..=self.finality_depth);
        let orphans = dice.one_of([Orphans::ReturnToPool, Orphans::Forget]);
        tracing::info!(depth, ?orphans, "reorg");
        Ok(self.sandbox.reorg(depth, orphans)?)
    }

    pub fn note_signed(&self, raw: Bytes) {
        let mut signed = self.signed.lock();
        if signed.iter().all(|known| known.raw != raw)
            && let Ok(tx) = TxEnvelope::decode_2718_exact(&raw)
        {
            let names = |payee: Address| raw.windows(payee.len()).any(|bytes| bytes == payee.as_slice());
            let pays = self.works.iter().find(|work| names(work.payee())).copied();
            tracing::info!(nonce = tx.nonce(), work = pays.map(|work| work.number), hash = %tx.tx_hash(), "signed");
            signed.push(Signed { raw, tx, pays });
        }
    }

    pub fn signed(&self) -> Vec<Signed> {
        self.signed.lock().clone()
    }
}

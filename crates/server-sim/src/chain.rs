//! The true chain, whatever any provider shows of it.

use std::collections::BTreeSet;
use std::time::SystemTime;

use alloy_consensus::transaction::SignerRecoverable;
use alloy_consensus::{Transaction, TxEnvelope};
use alloy_eips::Decodable2718;
use alloy_primitives::Log;
use anyhow::Result;
use parking_lot::Mutex;
use sendonce_core::port::{Envelope, Price};
use sendonce_core::tags::{Tag, Tagging};
use sendonce_core::token_batch::{self, Row};
use sendonce_core::{Millis, action_digest};
use sendonce_evm::token_batch::{ADDRESS, rows_in};
use sendonce_sandbox::{
    Address, B256, Bytes, ETHER, Mining, Options, Orphans, PoolRules, Sandbox, SenderLimit, U256, address_of,
};
use sendonce_server::clock;

use crate::dice::Dice;
use crate::plan::{Plan, Work, wallet_key};

/// A chain that the server has no defaults for.
pub const CHAIN_ID: u64 = 4_242;
/// Each payment is of one whole coin or token.
const TOKEN_UNIT: u128 = 1_000_000;
const FUNDS: u128 = 1_000;
pub const TAG_SECRET: &str = "the-tag-secret-of-the-wallets-of-the-simulator";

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

/// A token batch is held once for each of its rows.
#[derive(Clone)]
pub struct Signed {
    pub raw: Bytes,
    pub tx: TxEnvelope,
    from: Address,
    /// None for a cancel, a no-op or the set-up of batches.
    pub pays: Option<Work>,
    /// When it first left its signer.
    pub sent_at: Millis,
    pub is_marked: bool,
}

impl Signed {
    fn is_for(&self, work: &Work) -> bool {
        self.pays.is_some_and(|paid| paid.number == work.number)
    }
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
        let can_pay = |signed: &Signed| signed.is_for(work) && signed.tx.nonce() >= spent;
        self.times_paid(work) == 0 && !self.signed.lock().iter().any(can_pay)
    }

    /// By the payee's balance this many blocks under the head, less the equal payments that were made for other works.
    fn times_paid_under(&self, work: &Work, depth: u64) -> u64 {
        let height = self.sandbox.block_number() - depth;
        let (balance, unit) = match work.in_token {
            true => (self.sandbox.token_balance_at(work.payee(), height), TOKEN_UNIT),
            false => (self.sandbox.account_at(work.payee(), height).0, ETHER),
        };
        let equals = self.works.iter().filter(|other| other.payee() == work.payee() && other.number != work.number);
        let for_others: usize = equals.map(|other| self.payments_up_to(other, height).len()).sum();
        balance.div_ceil(U256::from(unit)).saturating_to::<u64>().saturating_sub(for_others as u64)
    }

    /// The transactions that have paid it.
    pub fn payments(&self, work: &Work) -> Vec<Signed> {
        self.payments_up_to(work, u64::MAX)
    }

    fn payments_up_to(&self, work: &Work, height: u64) -> Vec<Signed> {
        let has_paid = |signed: &&Signed| {
            let receipt =
                || self.sandbox.receipt(*signed.tx.tx_hash()).filter(|receipt| receipt.block_number <= height);
            let names_payee = |log: &Log| log.topics().contains(&work.payee().into_word());
            signed.is_for(work)
                && receipt()
                    .is_some_and(|receipt| receipt.success && (!work.in_token || receipt.logs.iter().any(names_payee)))
        };
        self.signed.lock().iter().filter(has_paid).cloned().collect()
    }

    pub fn wallet_of(&self, signed: &Signed) -> Option<usize> {
        self.wallets.iter().position(|wallet| *wallet == signed.from)
    }

    /// Whether a later payment passed this one's nonce, with nothing else sent on that. Its signer then knew of this one.
    pub fn steps_over(&self, later: &Signed, payment: &Signed) -> bool {
        let Some(work) = payment.pays else { return false };
        let all = self.signed.lock();
        let is_rival = |other: &Signed| {
            let pays_it_too = || all.iter().any(|row| row.raw == other.raw && row.is_for(&work));
            other.from == payment.from && other.tx.nonce() == payment.tx.nonce() && !pays_it_too()
        };
        later.tx.nonce() > payment.tx.nonce() && !all.iter().any(is_rival)
    }

    /// When the first of the transactions that pay the same work on the same nonce was sent.
    pub fn first_sent_at(&self, payment: &Signed) -> Millis {
        let is_rival = |other: &&Signed| {
            other.tx.nonce() == payment.tx.nonce() && payment.pays.is_some_and(|work| other.is_for(&work))
        };
        self.signed.lock().iter().find(is_rival).map_or(payment.sent_at, |first| first.sent_at)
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

    /// An outsider says what it pays, and a server's tag does. Gives the hash of an unmarked transaction that could be
    /// any of several equal payments.
    pub fn note_signed(&self, raw: Bytes, pays: Option<Work>) -> Option<B256> {
        let mut signed = self.signed.lock();
        if signed.iter().any(|known| known.raw == raw) {
            return None;
        }
        let tx = TxEnvelope::decode_2718_exact(&raw).ok()?;
        let (hash, tagging) = (*tx.tx_hash(), Tagging::new(TAG_SECRET.as_bytes(), u64::MAX));
        let (from, to) = (tx.recover_signer().ok()?, tx.to()?);
        let rows = rows_in(from, to, tx.value(), tx.input()).unwrap_or_default();
        let tag = tag_of(&tx, &rows, &tagging);
        let sent = |pays| Signed {
            raw: raw.clone(),
            tx: tx.clone(),
            from,
            pays,
            sent_at: clock::now(),
            is_marked: tag.is_some(),
        };
        if to == *ADDRESS {
            let work_of = |row: &Row| self.works.iter().copied().find(|work| tagging.tag(&work.key()) == row.tag);
            let works: Vec<_> = rows.iter().map(|row| work_of(row).map(|work| work.number)).collect();
            tracing::info!(nonce = tx.nonce(), ?works, marked = tag.is_some(), %hash, "signed a batch");
            signed.extend(rows.iter().map(work_of).map(sent));
            return None;
        }
        let names = |payee: Address| raw.windows(payee.len()).any(|bytes| bytes == payee.as_slice());
        let equals: Vec<Work> = self.works.iter().filter(|work| names(work.payee())).copied().collect();
        let pays = pays.or(equals.iter().copied().find(|work| Some(tagging.tag(&work.key())) == tag));
        let is_unclear = pays.is_none() && equals.len() > 1;
        let pays = pays.or(equals.first().copied());
        tracing::info!(nonce = tx.nonce(), work = pays.map(|work| work.number), marked = tag.is_some(), %hash, "signed");
        signed.push(sent(pays));
        is_unclear.then_some(hash)
    }

    pub fn attribute(&self, hash: B256, key: &str) {
        tracing::info!(%hash, "signed for {key}");
        if let Some(signed) = self.signed.lock().iter_mut().find(|signed| *signed.tx.tx_hash() == hash) {
            signed.pays = self.works.iter().copied().find(|work| work.key() == key);
        }
    }

    pub fn has_mined_a_batch(&self) -> bool {
        self.signed
            .lock()
            .iter()
            .any(|signed| signed.tx.to() == Some(*ADDRESS) && self.sandbox.receipt(*signed.tx.tx_hash()).is_some())
    }

    pub fn signed(&self) -> Vec<Signed> {
        self.signed.lock().clone()
    }
}

fn tag_of(tx: &TxEnvelope, rows: &[Row], tagging: &Tagging) -> Option<Tag> {
    let tip = tx.max_priority_fee_per_gas()?.try_into().ok();
    tagging.read(&Envelope {
        position: tx.nonce(),
        price: Price { max: tx.max_fee_per_gas().try_into().ok()?, tip },
        units: tx.gas_limit(),
        action: match rows {
            [] => action_digest(&format!("{:#x}", tx.to()?), tx.value(), tx.input()),
            rows => token_batch::digest(rows),
        },
        ..Envelope::default()
    })
}

//! Describes what spent a nonce when it was none of our transactions.

use std::collections::{BTreeMap, BTreeSet};

use alloy_consensus::crypto::secp256k1::recover_signer;
use alloy_eips::eip7702;
use alloy_primitives::{Address, B256, Signature, U256, hex};
use sendonce_chain::rpc::{Call, Provider, decode};
use sendonce_core::intent::Digest;
use sendonce_core::port::{Envelope, Finding, OutsideTx, Price, Spend};
use sendonce_core::token_batch::Row;
use sendonce_core::{Decimal, Position, action_digest};

use super::observer::Observer;
use crate::node::{Authorization, Block, Receipt, Transaction};
use crate::request::{TokenCall, TokenFacts, Verb};
use crate::token_batch::{self, Payment, RowLogs};

const SELECTOR_BYTES: usize = 4;
/// From this many transactions on, the receipts of their whole block are asked for.
const WORTH_A_BLOCK: usize = 3;

impl Observer {
    pub fn foreign(&self, transaction: &Transaction) -> Finding {
        let to_self = transaction.to == Some(self.address);
        Finding::Foreign {
            actions: actions(transaction),
            to_self,
            summary: self.summary(transaction),
            envelope: self.envelope(transaction),
        }
    }

    /// A foreign transaction that reverted did nothing, however like ours it looks.
    pub async fn discount_reverted(&self, provider: &Provider, spends: &mut BTreeMap<Position, Spend>) {
        let acts =
            |spend: &&mut Spend| matches!(&spend.finding, Finding::Foreign { actions, .. } if !actions.is_empty());
        let foreign: Vec<&mut Spend> = spends.values_mut().filter(acts).collect();
        let calls: Vec<_> = foreign.iter().map(|spend| Call::new("eth_getTransactionReceipt", [spend.tx])).collect();
        for (spend, reply) in foreign.into_iter().zip(provider.batch(&calls).await) {
            let is_its = |receipt: &Receipt| {
                (receipt.transaction_hash, receipt.block()) == (spend.tx.to_hash(), Some(spend.block))
            };
            let Some(receipt) = decode::<Receipt>(&reply).ok().filter(is_its) else { continue };
            if let Finding::Foreign { actions, summary, envelope, .. } = &mut spend.finding {
                self.discount(&receipt, actions, summary, envelope.as_deref_mut());
            }
        }
    }

    pub fn outside(&self, transaction: &Transaction, height: u64, receipt: Option<&Receipt>) -> OutsideTx {
        let (mut actions, mut summary) = (actions(transaction), self.summary(transaction));
        let mut envelope = self.envelope(transaction);
        if let Some(receipt) = receipt {
            self.discount(receipt, &mut actions, &mut summary, envelope.as_deref_mut());
        }
        OutsideTx { tx: transaction.hash.into(), height: Some(height), actions, summary, envelope }
    }

    /// Notes what the receipt shows to have reverted, which is all of it or some of a batch's rows.
    fn discount(
        &self,
        receipt: &Receipt,
        actions: &mut Vec<Digest>,
        summary: &mut String,
        envelope: Option<&mut Envelope>,
    ) {
        let has_reverted = !receipt.succeeded();
        if has_reverted {
            actions.clear();
            summary.push_str(" It reverted.");
        }
        let Some(envelope) = envelope else { return };
        envelope.reverted = Some(has_reverted);
        let logs = token_batch::split_by_row(&receipt.logs, self.address);
        for (index, row) in envelope.rows.iter_mut().enumerate() {
            row.reverted = Some(has_reverted || matches!(logs.get(index), Some(RowLogs::Reverted)));
        }
        if !envelope.rows.is_empty() {
            *actions = envelope.rows.iter().filter(|row| row.reverted == Some(false)).map(|row| row.action).collect();
        }
    }

    /// The receipts of these of the wallet's transactions in the block, as far as the provider has them.
    pub async fn receipts_in(&self, provider: &Provider, block: &Block, hashes: &[B256]) -> BTreeMap<B256, Receipt> {
        let mut receipts = None;
        if hashes.len() >= WORTH_A_BLOCK {
            receipts = self.network.block_receipts.read(provider, block.hash).await;
        }
        let receipts = match receipts {
            Some(receipts) => receipts,
            None => {
                let calls: Vec<_> = hashes.iter().map(|hash| Call::new("eth_getTransactionReceipt", [hash])).collect();
                provider.batch(&calls).await.iter().filter_map(|reply| decode(reply).ok()).collect()
            }
        };
        let in_block = receipts.into_iter().filter(|receipt: &Receipt| receipt.block_hash == Some(block.hash));
        in_block.map(|receipt| (receipt.transaction_hash, receipt)).collect()
    }

    /// Reads the names of the tokens that the wallet moves in these, so that a summary can use them.
    pub async fn learn_tokens(&self, transactions: &[Transaction]) {
        let own = transactions.iter().filter(|transaction| transaction.from == self.address);
        let token_of = |one| token_call(one).map(|(token, _)| token).or_else(|| Some(batch_in(one)?.0));
        let tokens: BTreeSet<Address> = own.filter_map(token_of).collect();
        for token in tokens {
            // Without them, the summary gives the token's address and its smallest units.
            drop(self.network.contracts.token("to", token).await);
        }
    }

    fn envelope(&self, transaction: &Transaction) -> Option<Box<Envelope>> {
        let max = transaction.max_fee_per_gas.unwrap_or_default().saturating_to();
        let rows = rows(self.address, transaction.to, transaction.value, &transaction.input);
        Some(Box::new(Envelope {
            position: transaction.nonce_of(self.address)?,
            price: Price { max, tip: transaction.max_priority_fee_per_gas.map(|tip| tip.saturating_to()) },
            units: transaction.gas.saturating_to(),
            action: match rows.as_slice() {
                [] => actions(transaction).pop().unwrap_or_default(),
                rows => sendonce_core::token_batch::digest(rows),
            },
            block: transaction.block(),
            rows,
            ..Envelope::default()
        }))
    }

    fn summary(&self, transaction: &Transaction) -> String {
        let info = &self.network.info;
        let amount = format!("{} {}", Decimal::from_units(transaction.value, info.decimals), info.listing.symbol);
        let nonce = transaction.nonce.unwrap_or_default();
        match (transaction.to, transaction.input.get(..SELECTOR_BYTES)) {
            _ if let Some((token, call)) = token_call(transaction) => {
                format!("nonce {nonce} {}.", self.token_movement(token, call))
            }
            _ if let Some((token, payments)) = batch_in(transaction) => {
                let total = payments.iter().map(|payment| payment.amount).fold(U256::ZERO, U256::saturating_add);
                let (total, count) = (self.token_amount(token, total), payments.len());
                format!("nonce {nonce} sends {total} in a batch of {count} payments (token {token}).")
            }
            (None, _) => format!("nonce {nonce} creates a contract with {amount}."),
            (Some(to), None) => format!("nonce {nonce} sends {amount} to {to}."),
            (Some(to), Some(selector)) => {
                format!("nonce {nonce} calls 0x{} on {to} with {amount}.", hex::encode(selector))
            }
        }
    }

    fn token_amount(&self, token: Address, amount: U256) -> String {
        match self.network.contracts.known_token(token) {
            Some(TokenFacts { decimals: Some(decimals), symbol, .. }) => {
                let name =
                    self.network.info.token_at(&format!("{token:#x}")).map(|named| &named.name).or(symbol.as_ref());
                format!("{} {}", Decimal::from_units(amount, decimals), name.map_or("tokens", String::as_str))
            }
            _ => format!("{amount} units"),
        }
    }

    /// A token chooses its own symbol, so its address is given too.
    fn token_movement(&self, token: Address, TokenCall { verb, recipient, amount }: TokenCall) -> String {
        let amount = self.token_amount(token, amount);
        match verb {
            Verb::Transfer => format!("sends {amount} to {recipient} (token {token})"),
            Verb::TransferFrom(from) => format!("sends {amount} to {recipient} from {from} (token {token})"),
            Verb::Approve | Verb::IncreaseAllowance => format!("lets {recipient} spend {amount} (token {token})"),
        }
    }

    /// The nonces for which it carries the wallet's EIP-7702 authorisation. That alone does not show that they were
    /// spent, as a block may hold one that is out of date.
    pub fn authorised_in(&self, transaction: &Transaction) -> impl Iterator<Item = Position> {
        transaction.authorization_list.iter().flatten().filter_map(|authorization| {
            let position = authorization.nonce.try_into().ok()?;
            let is_ours = [U256::ZERO, U256::from(self.network.chain_id)].contains(&authorization.chain_id)
                && authority(authorization, position) == Some(self.address);
            is_ours.then_some(position)
        })
    }
}

fn batch_in(transaction: &Transaction) -> Option<(Address, Vec<Payment>)> {
    token_batch::payments_in(transaction.to?, &transaction.input)
}

fn rows(wallet: Address, to: Option<Address>, value: U256, data: &[u8]) -> Vec<Row> {
    to.and_then(|to| token_batch::rows_in(wallet, to, value, data)).unwrap_or_default()
}

fn token_call(transaction: &Transaction) -> Option<(Address, TokenCall)> {
    transaction.to.filter(|_| transaction.value.is_zero()).zip(TokenCall::decode(&transaction.input).ok()?)
}

pub(super) fn actions(transaction: &Transaction) -> Vec<Digest> {
    actions_of(transaction.from, transaction.to, transaction.value, &transaction.input)
}

/// What a transaction asks for: each row of a token batch, or else the one thing that it is.
pub(super) fn actions_of(wallet: Address, to: Option<Address>, value: U256, data: &[u8]) -> Vec<Digest> {
    match rows(wallet, to, value, data).as_slice() {
        [] => vec![action_digest(&to.map(|to| format!("{to:#x}")).unwrap_or_default(), value, data)],
        rows => rows.iter().map(|row| row.action).collect(),
    }
}

fn authority(signed: &Authorization, nonce: u64) -> Option<Address> {
    let hash = eip7702::Authorization { chain_id: signed.chain_id, address: signed.address, nonce }.signature_hash();
    recover_signer(&Signature::new(signed.r, signed.s, !signed.y_parity.is_zero()), hash).ok()
}

//! Describes what spent a nonce when it was none of our transactions.

use std::collections::BTreeMap;

use alloy_consensus::crypto::secp256k1::recover_signer;
use alloy_eips::eip7702;
use alloy_primitives::{Address, Signature, U256, hex};
use sendonce_chain::rpc::{Call, Provider, decode};
use sendonce_core::intent::Digest;
use sendonce_core::port::{Finding, OutsideTx, Spend};
use sendonce_core::{Decimal, Position, action_digest};

use super::observer::Observer;
use crate::node::{Authorization, Receipt, Transaction};

const SELECTOR_BYTES: usize = 4;

impl Observer {
    pub fn foreign(&self, transaction: &Transaction) -> Finding {
        let to_self = transaction.to == Some(self.address);
        Finding::Foreign { actions: actions(transaction), to_self, summary: self.summary(transaction), envelope: None }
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
            if decode::<Receipt>(&reply).is_ok_and(|receipt| is_its(&receipt) && !receipt.succeeded())
                && let Finding::Foreign { actions, summary, .. } = &mut spend.finding
            {
                actions.clear();
                summary.push_str(" It reverted.");
            }
        }
    }

    pub fn outside(&self, transaction: &Transaction, height: u64) -> OutsideTx {
        OutsideTx {
            tx: transaction.hash.into(),
            height: Some(height),
            actions: actions(transaction),
            summary: self.summary(transaction),
            envelope: None,
        }
    }

    fn summary(&self, transaction: &Transaction) -> String {
        let info = &self.network.info;
        let amount = format!("{} {}", Decimal::from_units(transaction.value, info.decimals), info.listing.symbol);
        let nonce = transaction.nonce.unwrap_or_default();
        match (transaction.to, transaction.input.get(..SELECTOR_BYTES)) {
            (None, _) => format!("nonce {nonce} creates a contract with {amount}."),
            (Some(to), None) => format!("nonce {nonce} sends {amount} to {to}."),
            (Some(to), Some(selector)) => {
                format!("nonce {nonce} calls 0x{} on {to} with {amount}.", hex::encode(selector))
            }
        }
    }

    /// Whether it carries the wallet's EIP-7702 authorisation for this nonce. That alone does not show that the nonce
    /// was spent, as a block may hold one that is out of date.
    pub fn is_authorised_in(&self, transaction: &Transaction, position: Position) -> bool {
        let is_ours = |authorization: &Authorization| {
            authorization.nonce == U256::from(position)
                && [U256::ZERO, U256::from(self.network.chain_id)].contains(&authorization.chain_id)
                && authority(authorization, position) == Some(self.address)
        };
        transaction.authorization_list.iter().flatten().any(is_ours)
    }
}

fn actions(transaction: &Transaction) -> Vec<Digest> {
    transaction.to.iter().map(|to| action_digest(&format!("{to:#x}"), transaction.value, &transaction.input)).collect()
}

fn authority(signed: &Authorization, nonce: u64) -> Option<Address> {
    let hash = eip7702::Authorization { chain_id: signed.chain_id, address: signed.address, nonce }.signature_hash();
    recover_signer(&Signature::new(signed.r, signed.s, !signed.y_parity.is_zero()), hash).ok()
}

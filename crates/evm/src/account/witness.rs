//! An account that only looks, for an audit.

use std::sync::Arc;

use alloy_consensus::{Transaction, TxEnvelope};
use alloy_eips::Decodable2718;
use alloy_primitives::Address;
use async_trait::async_trait;
use sendonce_chain::{Claim, Witness};
use sendonce_core::action_digest;
use sendonce_core::port::{Finding, Look, Survey, Surveyed, Verdict, View};

use super::{EvmAccount, EvmWallet, Sender, survey};
use crate::Network;

pub(crate) fn witness(network: Arc<Network>, address: Address, relayed: bool) -> Box<dyn Witness> {
    Box::new(EvmWallet { network, address, sender: Sender::Onlooker { relayed } }.account())
}

#[async_trait]
impl Witness for EvmAccount {
    async fn reread(&self, look: &Look, claims: &[Claim]) -> Option<View> {
        let mut view = self.view(look).await?;
        // A receipt does not say who was paid what. The bytes that hash to its transaction do.
        for claim in claims.iter().filter(|claim| claim.payment.as_ref().is_some_and(|bytes| !carry_out(bytes, claim)))
        {
            if let Some((_, spend)) = view.spends.iter_mut().find(|(_, spend)| spend.tx == claim.tx)
                && let Finding::Receipt(receipt) = &mut spend.finding
            {
                receipt.verdict = Verdict::EffectNotObserved("the transaction is not the recorded action".into());
            }
        }
        Some(view)
    }

    async fn survey(&self, survey: &Survey) -> Option<Surveyed> {
        survey::survey(&self.observer, survey).await
    }
}

fn carry_out(bytes: &[u8], claim: &Claim) -> bool {
    TxEnvelope::decode_2718_exact(bytes).is_ok_and(|signed| {
        let action = signed.to().map(|to| action_digest(&format!("{to:#x}"), signed.value(), signed.input()));
        (*signed.tx_hash(), signed.nonce(), action) == (claim.tx, claim.position, Some(claim.intent.action.digest()))
    })
}

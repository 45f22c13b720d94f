//! Reads a wallet's past for an audit. Without the descriptor, the wallet's coins are those that its memos name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use bdk_wallet::bitcoin::{BlockHash, OutPoint, Transaction};
use sendonce_chain::{Claim, Witness};
use sendonce_core::U256;
use sendonce_core::port::{Finding, Look, Memo, OutsideTx, Receipt, Sight, Spend, Survey, Surveyed, Verdict, View};

use crate::chain::BitcoinChain;
use crate::memo::Recorded;
use crate::node::{Halt, Node, heads};
use crate::pool::find_spenders;
use crate::survey::MAX_SURVEY_BLOCKS;
use crate::transaction::{inputs, native_outpoint, shown, txid};

pub struct BitcoinWitness {
    pub chain: Arc<BitcoinChain>,
    pub recorded: Recorded,
}

#[async_trait]
impl Witness for BitcoinWitness {
    async fn reread(&self, look: &Look, claims: &[Claim]) -> Option<View> {
        let mut view = View::default();
        let mut holders: BTreeMap<_, Vec<(Node, BlockHash)>> = BTreeMap::new();
        for (node, head) in heads(&self.chain).await.ok()? {
            let Ok(told) = node.hashes(&look.heights).await else { continue };
            let mut hashes = BTreeMap::new();
            for (height, hash) in look.heights.iter().zip(told).filter_map(|(height, hash)| Some((*height, hash?))) {
                hashes.insert(height, shown(hash));
                holders.entry(shown(hash)).or_default().push((node.clone(), hash));
            }
            view.sights.push(Sight { provider: node.0.name().into(), head: head.height, finalized: None, hashes });
        }
        for batch in claims.chunk_by(|one, next| one.position == next.position) {
            let Some(claim) = batch.first() else { continue };
            for (node, block) in holders.get(&claim.block.hash).into_iter().flatten() {
                if let Ok(Some(tx)) = node.mined_transaction(txid(claim.tx), *block).await {
                    let (provider, finding) = (node.0.name().into(), judge(&tx, batch));
                    let spend = Spend { tx: shown(tx.compute_txid()), block: claim.block, provider, finding };
                    view.spends.push((claim.position, spend));
                    break;
                }
            }
        }
        Some(view)
    }

    fn learn(&mut self, memo: &Memo) -> Result<Vec<OutsideTx>, String> {
        self.recorded.apply(memo)?;
        let state = &self.recorded.state;
        let outside =
            state.spenders.iter().filter(|(txid, spender)| spender.anchor.is_some() && state.slot_of(txid).is_none());
        let listed = outside.map(|(txid, spender)| OutsideTx {
            tx: shown(*txid),
            height: Some(spender.height),
            actions: spender.payments.actions.clone(),
            summary: spender.payments.summary.clone(),
        });
        Ok(listed.collect())
    }

    async fn survey(&self, _: &Survey) -> Option<Surveyed> {
        self.spenders_since_the_last_memo().await.ok()
    }
}

/// The fee is not read again.
fn judge(tx: &Transaction, batch: &[Claim]) -> Finding {
    let is_paid = |claim: &Claim| {
        let action = &claim.intent.action;
        let spends_the_slot = inputs(tx).any(|input| Some(input) == claim.pinned.map(native_outpoint));
        spends_the_slot
            && tx.output.get(claim.index).is_some_and(|output| {
                U256::from(output.value.to_sat()) == action.value && output.script_pubkey.as_bytes() == &action.data[..]
            })
    };
    let verdict = match batch.iter().find(|claim| claim.payment.is_some() && !is_paid(claim)) {
        Some(claim) => Verdict::EffectNotObserved(format!("output {} is not the recorded payment", claim.index)),
        None => Verdict::Success,
    };
    Finding::Receipt(Receipt { verdict, units: tx.weight().to_vbytes_ceil(), price: 0, fee: U256::ZERO, result: None })
}

impl BitcoinWitness {
    async fn spenders_since_the_last_memo(&self) -> Result<Surveyed, Halt> {
        let state = &self.recorded.state;
        let (node, head) = heads(&self.chain).await?.into_iter().next().ok_or(Halt::Moved)?;
        let coins: Vec<_> = state.unspent().collect();
        let answers = node.unspent(&coins).await?;
        let mut gone: BTreeSet<_> =
            coins.iter().zip(answers).filter_map(|(coin, free)| free.is_none().then_some(*coin)).collect();

        // The mempool comes first, so that what is mined meanwhile is not missed by both.
        let pooled = find_spenders(&node, &gone).await?.found;
        let mut transactions: Vec<_> = pooled.iter().filter_map(|tx| spender(tx, None, &mut gone)).collect();
        for height in (state.height().saturating_add(1).max(head.oldest)..).take(MAX_SURVEY_BLOCKS as usize) {
            if gone.is_empty() || node.hash(height).await?.is_none() {
                break;
            }
            let block = node.block_at(height).await?;
            transactions.extend(block.txdata.iter().filter_map(|tx| spender(tx, Some(height), &mut gone)));
        }
        let gap = gone.first().map(|first| {
            format!(
                "{} of the wallet's coins, such as {first}, are gone, and no block that was read says why.",
                gone.len()
            )
        });
        Ok(Surveyed { transactions, gap })
    }
}

/// Takes the coins that it spends out of `gone`.
fn spender(tx: &Transaction, height: Option<u64>, gone: &mut BTreeSet<OutPoint>) -> Option<OutsideTx> {
    let spent: Vec<_> = inputs(tx).filter(|input| gone.remove(input)).collect();
    let summary = format!("spends the wallet's coin {}", spent.first()?);
    Some(OutsideTx { tx: shown(tx.compute_txid()), height, actions: Vec::new(), summary })
}

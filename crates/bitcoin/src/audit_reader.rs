//! Reads a wallet's past for an audit. Without the descriptor, the wallet's coins are those that its checkpoints name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use bdk_wallet::bitcoin::{BlockHash, OutPoint, Transaction, TxOut};
use sendonce_chain::{AuditReader, Claim, Recheck, Rechecked};
use sendonce_core::U256;
use sendonce_core::port::{
    Checkpoint, Finding, HistoryScan, HistoryScanEnd, HistoryScanRound, OutsideTx, ProviderTip, Receipt, Spend, Verdict,
};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::chain::BitcoinChain;
use crate::history::{BlockWalk, HISTORY_ROUND_TIME, MAX_HISTORY_BLOCKS, cursor_of, history_node};
use crate::node::{Halt, Node};
use crate::pool::find_spenders;
use crate::saved_state::SavedState;
use crate::transaction::{inputs, native_outpoint, shown, shown_txid, txid};

pub struct BitcoinAuditReader {
    pub chain: Arc<BitcoinChain>,
    pub saved_state: SavedState,
}

#[async_trait]
impl AuditReader for BitcoinAuditReader {
    async fn recheck(&self, Recheck { heights, claims, .. }: &Recheck) -> Option<Rechecked> {
        let mut rechecked = Rechecked::default();
        let mut holders: BTreeMap<_, Vec<(Node, BlockHash)>> = BTreeMap::new();
        for (node, head) in self.chain.headers.heads().await.ok()? {
            let node = node.for_history();
            let Ok(told) = node.hashes(heights).await else { continue };
            let mut hashes = BTreeMap::new();
            for (height, hash) in heights.iter().zip(told).filter_map(|(height, hash)| Some((*height, hash?))) {
                hashes.insert(height, shown(hash));
                holders.entry(shown(hash)).or_default().push((node.clone(), hash));
            }
            rechecked.tips.push(ProviderTip {
                absent_for: 0,
                provider: node.0.name().into(),
                head: head.height,
                finalized: None,
                hashes,
            });
        }
        for batch in claims.chunk_by(|one, next| one.position == next.position) {
            let Some(claim) = batch.first() else { continue };
            for (node, block) in holders.get(&claim.block.hash).into_iter().flatten() {
                if let Ok(Some(tx)) = node.mined_transaction(txid(claim.tx), *block).await {
                    let (provider, finding) = (node.0.name().into(), judge(&tx, batch));
                    let spend = Spend { tx: shown_txid(tx.compute_txid()), block: claim.block, provider, finding };
                    rechecked.spends.push((claim.position, spend));
                    break;
                }
            }
        }
        Some(rechecked)
    }

    fn learn(&mut self, checkpoint: &Checkpoint) -> Result<Vec<OutsideTx>, String> {
        self.saved_state.apply(checkpoint)?;
        let state = &self.saved_state.state;
        let outside =
            state.spenders.iter().filter(|(txid, spender)| spender.anchor.is_some() && state.slot_of(txid).is_none());
        let listed = outside.map(|(txid, spender)| OutsideTx {
            envelope: None,
            tx: shown_txid(*txid),
            height: Some(spender.height),
            actions: spender.payments.actions.clone(),
            summary: spender.payments.summary.clone(),
        });
        Ok(listed.collect())
    }

    async fn history_scan(&self, history_scan: &HistoryScan) -> Option<HistoryScanRound> {
        self.spenders_since_the_last_checkpoint(history_scan).await.ok()
    }
}

/// The fee is not read again.
fn judge(tx: &Transaction, batch: &[Claim]) -> Finding {
    let pays = |output: &TxOut, claim: &Claim| {
        let action = &claim.intent.action;
        U256::from(output.value.to_sat()) == action.value && output.script_pubkey.as_bytes() == &action.data[..]
    };
    let is_paid = |claim: &Claim| {
        let spends_the_slot = inputs(tx).any(|input| Some(input) == claim.pinned.map(native_outpoint));
        spends_the_slot && tx.output.get(claim.index).is_some_and(|output| pays(output, claim))
    };
    let (verdict, exceptions) = if batch.iter().any(|claim| claim.payment.is_some()) {
        let unpaid = batch.iter().find(|claim| !is_paid(claim));
        let wrong = unpaid.map(|claim| format!("output {} is not the recorded payment", claim.index));
        (wrong.map_or(Verdict::Success, Verdict::EffectNotObserved), Vec::new())
    } else {
        // A cancel, or someone else's transaction, did the work of only those payments that it happens to make.
        let made = batch.iter().filter(|claim| tx.output.iter().any(|output| pays(output, claim)));
        let exceptions = made.map(|claim| (claim.index, Verdict::Success)).collect();
        (Verdict::EffectNotObserved("no output makes the payment".into()), exceptions)
    };
    let units = tx.weight().to_vbytes_ceil();
    Finding::Receipt(Receipt {
        verdict,
        exceptions,
        units,
        price: 0,
        fee: U256::ZERO,
        result: None,
        logged: Vec::new(),
    })
}

/// What one round of a history scan hands to the next.
#[derive(Serialize, Deserialize)]
struct Cursor {
    walk: BlockWalk,
    /// The coins that have left the UTXO set, and whose spender has not been found.
    gone: BTreeSet<OutPoint>,
}

impl BitcoinAuditReader {
    /// One round. It fails only if it came nowhere.
    async fn spenders_since_the_last_checkpoint(&self, history_scan: &HistoryScan) -> Result<HistoryScanRound, Halt> {
        let (state, started) = (&self.saved_state.state, Instant::now());
        let (node, head) = history_node(&self.chain, state).await?;
        let mut transactions = Vec::new();
        let earlier = cursor_of::<Cursor>(history_scan);
        let began = earlier.as_ref().map(|cursor| cursor.walk);
        let mut cursor = match earlier {
            Some(cursor) => cursor,
            None => {
                let mut gone = node.spent(state.unspent()).await?;
                // The mempool comes first, so that what is mined meanwhile is not missed by both.
                let pooled = find_spenders(&node, &gone).await?.found;
                transactions.extend(pooled.iter().filter_map(|tx| spender(tx, None, &mut gone)));
                Cursor { walk: BlockWalk::from(state.height().saturating_add(1).max(head.oldest)), gone }
            }
        };
        let last = cursor.walk.first.saturating_add(MAX_HISTORY_BLOCKS - 1);
        let Cursor { walk, gone } = &mut cursor;
        let reading = async {
            walk.rewind(&node).await?;
            if walk.next < head.oldest {
                walk.skip_to(head.oldest);
            }
            while !gone.is_empty() && walk.next <= last {
                let Some(block) = walk.peek(&self.chain, &node).await? else { break };
                transactions.extend(block.txdata.iter().filter_map(|tx| spender(tx, Some(walk.next), gone)));
                walk.pass(&block);
                if started.elapsed() >= HISTORY_ROUND_TIME {
                    return Err(Halt::Waiting("the round's time has run out"));
                }
            }
            Ok(())
        };
        let end = match reading.await {
            Ok(()) => HistoryScanEnd::Finished { gap: unexplained(&cursor.gone) },
            Err(halt) if began == Some(cursor.walk) => return Err(halt),
            Err(_) => cursor.walk.unfinished(&cursor, last.min(head.height)),
        };
        Ok(HistoryScanRound { transactions, end })
    }
}

fn unexplained(gone: &BTreeSet<OutPoint>) -> Option<String> {
    let (count, first) = (gone.len(), gone.first()?);
    Some(format!("{count} of the wallet's coins, such as {first}, are gone, and no block that was read says why."))
}

/// Takes the coins that it spends out of `gone`.
fn spender(tx: &Transaction, height: Option<u64>, gone: &mut BTreeSet<OutPoint>) -> Option<OutsideTx> {
    let spent: Vec<_> = inputs(tx).filter(|input| gone.remove(input)).collect();
    let summary = format!("spends the wallet's coin {}", spent.first()?);
    Some(OutsideTx { tx: shown_txid(tx.compute_txid()), height, actions: Vec::new(), summary, envelope: None })
}

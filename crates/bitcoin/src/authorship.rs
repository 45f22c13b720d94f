//! Tells whether the wallet signed a mined transaction whose inputs it has never seen.

use bdk_wallet::bitcoin::hashes::Hash;
use bdk_wallet::bitcoin::{BlockHash, ScriptBuf, Transaction, TxIn, WPubkeyHash};
use sendonce_chain::rpc::RpcError;

use crate::keys::Keys;
use crate::node::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    Wallet,
    Other,
    Unknown,
}

/// A `wpkh` input shows its key. A `tr` input shows only a signature, so the node is asked what it spent, but only for
/// a transaction that could hold the wallet's change: a block has thousands of the others.
pub async fn author(node: &Node, tx: &Transaction, block: BlockHash, keys: &Keys) -> Result<Author, RpcError> {
    let by = |ours: bool| if ours { Author::Wallet } else { Author::Other };
    if !keys.is_taproot {
        return Ok(by(tx.input.iter().filter_map(shown_script).any(|script| keys.owns(&script))));
    }
    let pays_us = tx.output.iter().any(|output| keys.owns(&output.script_pubkey));
    if !pays_us || !tx.input.iter().any(is_key_spend) {
        return Ok(Author::Other);
    }
    let spent = node.spent_scripts(tx.compute_txid(), block).await?;
    Ok(spent.map_or(Author::Unknown, |scripts| by(scripts.iter().any(|script| keys.owns(script)))))
}

fn shown_script(input: &TxIn) -> Option<ScriptBuf> {
    let key = input.witness.last().filter(|_| input.witness.len() == 2 && input.script_sig.is_empty())?;
    Some(ScriptBuf::new_p2wpkh(&WPubkeyHash::hash(key)))
}

fn is_key_spend(input: &TxIn) -> bool {
    input.witness.len() == 1 && input.witness.last().is_some_and(|signature| matches!(signature.len(), 64 | 65))
}

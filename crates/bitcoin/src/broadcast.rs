//! Offers transactions to every node, and sorts what they say.

use bdk_wallet::bitcoin::Txid;
use bdk_wallet::bitcoin::hex::DisplayHex;
use sendonce_chain::rpc::{Call, NodeError, Providers, Reply, RpcError};
use sendonce_core::port::{Answer, Answers, Rejection, Signed};

/// No limit: the lane holds the fee cap.
const MAX_FEE_RATE: u8 = 0;
const NODE_IS_STARTING: i64 = -28;
const UNDECODABLE: i64 = -22;

const ALREADY_POOLED: [&str; 2] = ["txn-already-in-mempool", "txn-same-nonwitness-data-in-mempool"];
/// The first row with a phrase in the node's message decides.
const REJECTIONS: [(Rejection, &[&str]); 5] = [
    (
        Rejection::SlotUsed,
        &[
            "missingorspent",
            "missing-inputs",
            "missing inputs",
            "already in utxo set",
            "already in block chain",
            "txn-already-known",
        ],
    ),
    (Rejection::ReplacementUnderpriced, &["insufficient fee", "replacement", "txn-mempool-conflict"]),
    (Rejection::Underpriced, &["min relay fee not met", "mempool min fee not met", "mempool full"]),
    (Rejection::PoolFull, &["too-long-mempool-chain", "too-large-cluster"]),
    (
        Rejection::Permanent,
        &["dust", "tx-size", "scriptpubkey", "script-verify-flag", "bad-txns-oversize", "bad-txns-too-many-sigops"],
    ),
];

pub async fn broadcast(providers: &Providers, transactions: &[&Signed]) -> Vec<Answers> {
    let send = |signed: &&Signed| {
        Call::new("sendrawtransaction", (signed.bytes.to_lower_hex_string(), MAX_FEE_RATE)).expecting::<Txid>()
    };
    let replies = providers.all_in_order(&transactions.iter().map(send).collect::<Vec<_>>()).await;
    let answers = replies.iter().map(|(provider, replies)| Answers {
        provider: provider.name().into(),
        answers: replies.iter().map(answer).collect(),
    });
    answers.collect()
}

fn answer(reply: &Reply) -> Answer {
    match reply {
        Ok(_) => Answer::Accepted,
        Err(RpcError::Node(error)) if error.code != NODE_IS_STARTING => refusal(error),
        Err(_) => Answer::Unknown,
    }
}

fn refusal(error: &NodeError) -> Answer {
    let message = error.message.to_ascii_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    if says(&ALREADY_POOLED) {
        return Answer::Accepted;
    }
    let otherwise = if error.code == UNDECODABLE { Rejection::Permanent } else { Rejection::Other };
    let rejection = REJECTIONS.iter().find(|(_, phrases)| says(phrases)).map_or(otherwise, |(rejection, _)| *rejection);
    Answer::Refused(rejection, error.message.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn said(code: i64, message: &str) -> Answer {
        answer(&Err(RpcError::Node(NodeError { code, message: message.into(), data: None })))
    }

    #[test]
    fn the_words_of_old_and_new_nodes_are_sorted() {
        for (code, message, rejection) in [
            (-27, "Transaction outputs already in utxo set", Rejection::SlotUsed),
            (-27, "Transaction already in block chain", Rejection::SlotUsed),
            (-25, "bad-txns-inputs-missingorspent", Rejection::SlotUsed),
            (-26, "insufficient fee, rejecting replacement 00ab", Rejection::ReplacementUnderpriced),
            (-26, "too many potential replacements", Rejection::ReplacementUnderpriced),
            (-26, "replacement-failed", Rejection::ReplacementUnderpriced),
            (-26, "txn-mempool-conflict", Rejection::ReplacementUnderpriced),
            (-26, "min relay fee not met, 0 < 110", Rejection::Underpriced),
            (-26, "mempool full", Rejection::Underpriced),
            (-26, "too-large-cluster", Rejection::PoolFull),
            (-26, "dust", Rejection::Permanent),
            (-22, "TX decode failed", Rejection::Permanent),
            (-26, "bad-txns-premature-spend-of-coinbase", Rejection::Other),
        ] {
            assert_eq!(said(code, message), Answer::Refused(rejection, message.into()));
        }
    }

    #[test]
    fn silence_and_a_starting_node_are_no_refusal() {
        assert_eq!(answer(&Err(RpcError::Timeout)), Answer::Unknown);
        assert_eq!(said(-28, "Loading block index..."), Answer::Unknown);
        assert_eq!(said(-26, "txn-already-in-mempool"), Answer::Accepted);
    }
}

//! What a node's error says of a transaction that it was sent. Codes differ between nodes, so the text decides.

use alloy_primitives::B256;
use sendonce_chain::rpc::{NodeError, Reply, RpcError, decode};
use sendonce_core::port::{Answer, Rejection};

const METHOD_NOT_FOUND: i64 = -32601;
const NO_SUCH_METHOD: [&str; 8] = [
    "methodnotfound",
    "notallowed",
    "notavailableon",
    "doesnotexist/isnotavailable",
    "notsupported",
    "unsupportedmethod",
    "notimplemented",
    "notwhitelisted",
];

const ALREADY_KNOWN: [&str; 5] =
    ["alreadyknown", "ownnoncealreadyused", "existingtxwithsamehash", "existingtxnwithsamehash", "alreadyimported"];
/// "unknown transaction type" holds this too.
const KNOWN_TRANSACTION: &str = "knowntransaction";

/// The first match wins, so "replacement" comes before "underpriced".
const REJECTIONS: [(Rejection, &[&str]); 10] = [
    (Rejection::SlotUsed, &["noncetoolow", "oldnonce"]),
    (Rejection::ReplacementUnderpriced, &["replacement", "couldnotreplace"]),
    (
        Rejection::PoolFull,
        &["isfull", "queuefull", "accountlimitexceeded", "alreadyreserved", "spammer", "inflighttransactionlimit"],
    ),
    (Rejection::Gap, &["noncetoohigh", "noncetoofar", "noncegap", "nonceistoodistant", "gappednonce"]),
    (Rejection::InsufficientFunds, &["insufficientfunds", "insufficientbalance", "upfrontcostexceeds", "enoughfunds"]),
    (
        Rejection::Underpriced,
        &["underpriced", "feetoolow", "belowminimum", "belowconfiguredminimum", "basefee", "toolowforthenextblock"],
    ),
    (
        Rejection::GasTooHigh,
        &[
            "gastoohigh",
            "exceedsblockgaslimit",
            "exceedsmaxtransactiongaslimit",
            "gaslimittoohigh",
            "gaslimitistoohigh",
            "gaslimitreached",
            "gaslimitexceeded",
            "gaslimitcapexceeded",
        ],
    ),
    (Rejection::GasTooLow, &["intrinsicgas", "floordatagas"]),
    (Rejection::FeeTooHigh, &["capexceeded", "exceedstheconfiguredcap"]),
    (Rejection::Permanent, &["oversizeddata", "transactiontoolarge", "rlptoolong"]),
];

/// Nodes write one phrase as `nonce too low`, `NonceTooLow` or `NONCE_TOO_LOW`.
pub(super) fn squeezed(text: &str) -> String {
    text.chars().filter(|c| !matches!(c, ' ' | '_' | '-')).map(|c| c.to_ascii_lowercase()).collect()
}

/// Whether the node has no such method, so that asking again is useless.
pub fn lacks_method(error: &NodeError) -> bool {
    let text = squeezed(&error.message);
    error.code == METHOD_NOT_FOUND || NO_SUCH_METHOD.iter().any(|phrase| text.contains(phrase))
}

/// What a reply to `eth_sendRawTransaction` says of the transaction with this hash.
pub fn send_answer(reply: &Reply, hash: B256) -> Answer {
    match decode::<B256>(reply) {
        Ok(echoed) if echoed == hash => Answer::Accepted,
        Err(RpcError::Node(error)) => refusal(error.message),
        _ => Answer::Unknown,
    }
}

fn refusal(message: String) -> Answer {
    let text = squeezed(&message);
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    if says(&ALREADY_KNOWN) || (says(&[KNOWN_TRANSACTION]) && !says(&["unknown"])) {
        return Answer::Accepted;
    }
    Answer::Refused(rejection(&text), message)
}

pub(super) fn rejection(squeezed: &str) -> Rejection {
    let found = REJECTIONS.iter().find(|(_, phrases)| phrases.iter().any(|phrase| squeezed.contains(phrase)));
    found.map_or(Rejection::Other, |(rejection, _)| *rejection)
}

#[cfg(test)]
mod tests {
    use serde_json::value::to_raw_value;

    use super::*;

    /// As geth, bor, reth, Nethermind, Besu, Erigon, anvil, Arbitrum and zkSync word them.
    const MESSAGES: [(Option<Rejection>, &str); 12] = [
        (
            None,
            "already known|AlreadyKnown|OwnNonceAlreadyUsed|Known transaction|INTERNAL_ERROR: existing tx with same hash|\
             existing txn with same hash|transaction already imported|\
             known transaction. transaction with hash 0x12 is already in the system",
        ),
        (
            Some(Rejection::SlotUsed),
            "nonce too low: next nonce 4, tx nonce 3|nonce too low|OldNonce|Nonce too low|\
             nonce too low: address 0x12, tx: 3 state: 4|nonce too low. allowed nonce range: 4 - 24, actual: 3",
        ),
        (
            Some(Rejection::Gap),
            "nonce too high|nonce too far in future|NonceGap|Nonce too high|\
             Transaction nonce is too distant from current sender nonce|nonce too high: address 0x12, tx: 9 state: 4|\
             nonce too high. allowed nonce range: 4 - 24, actual: 30|gapped-nonce tx from delegated accounts|\
             delegation nonce gap",
        ),
        (
            Some(Rejection::ReplacementUnderpriced),
            "replacement transaction underpriced|ReplacementNotAllowed|Replacement transaction underpriced|\
             INTERNAL_ERROR: could not replace existing tx",
        ),
        (
            Some(Rejection::Underpriced),
            "transaction underpriced|transaction gas price below minimum|\
             transaction priority fee below minimum required priority fee|FeeTooLow|FeeTooLowToCompete|\
             Gas price below configured minimum gas price|underpriced|fee too low|\
             max fee per gas less than block base fee|FeeTooLow, MaxFeePerGas too low|Gas price below current base fee",
        ),
        (
            Some(Rejection::InsufficientFunds),
            "insufficient funds for gas * price + value|InsufficientFunds|Upfront cost exceeds account balance|\
             insufficient funds|Insufficient funds for gas * price + value|insufficient funds for gas + value|\
             insufficient balance for transfer",
        ),
        (
            Some(Rejection::PoolFull),
            "txpool is full|account limit exceeded|address already reserved|spammer|pending sub-pool is full|\
             baseFee sub-pool is full|queue full|in-flight transaction limit reached for delegated accounts|\
             authority already reserved",
        ),
        (
            Some(Rejection::GasTooLow),
            "intrinsic gas too low|insufficient gas for floor data gas cost|Intrinsic gas exceeds gas limit|IntrinsicGas",
        ),
        (
            Some(Rejection::GasTooHigh),
            "exceeds block gas limit|transaction gas limit too high|exceeds max transaction gas limit|gas limit too high|\
             gas limit reached|GasLimitExceeded|Transaction gas limit exceeds block gas limit|\
             Transaction gas limit cap exceeded|gas limit is too high|intrinsic gas too high -- tx.gas_limit > env",
        ),
        (
            Some(Rejection::FeeTooHigh),
            "tx fee (1.20 ether) exceeds the configured cap (1.00 ether)|Transaction fee cap exceeded",
        ),
        (
            Some(Rejection::Permanent),
            "oversized data|transaction too large|RLPTooLong|oversized data. max: 10; actual: 11",
        ),
        (
            Some(Rejection::Other),
            "sequencer temporarily not available|please retry transaction|unknown transaction type|\
             failed to publish transaction to any of the forwarding targets",
        ),
    ];

    #[test]
    fn every_nodes_wording_has_its_meaning() {
        for (rejection, messages) in MESSAGES {
            for message in messages.split('|') {
                let reply = Err(RpcError::Node(NodeError { code: -32000, message: message.into(), data: None }));
                let meant = rejection.map_or(Answer::Accepted, |rejection| Answer::Refused(rejection, message.into()));
                assert_eq!(send_answer(&reply, B256::ZERO), meant, "{message}");
            }
        }
    }

    #[test]
    fn only_our_own_hash_is_an_acceptance() {
        let ours = B256::repeat_byte(1);
        assert_eq!(send_answer(&Ok(to_raw_value(&ours).unwrap()), ours), Answer::Accepted);
        assert_eq!(send_answer(&Ok(to_raw_value(&B256::ZERO).unwrap()), ours), Answer::Unknown);
        assert_eq!(send_answer(&Ok(to_raw_value(&()).unwrap()), ours), Answer::Unknown);
        assert_eq!(send_answer(&Err(RpcError::Timeout), ours), Answer::Unknown);
    }
}

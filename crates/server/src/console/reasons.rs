//! The reasons that an execution can have, in an operator's words.

use sendonce_core::Reason;

/// A heading, and what that likely means for the money.
pub fn meaning(reason: Reason) -> (&'static str, &'static str) {
    match reason {
        Reason::ForeignTransaction => (
            "Another transaction took its place",
            "Something else holds this wallet's key, such as a wallet app or a script. If its transaction did the same \
             work, the recipient has been paid. If not, this work has not been done.",
        ),
        Reason::SlotSpentByUnknown => (
            "Its place was taken, and no provider shows by what",
            "Most often the transaction is ours, and the providers have dropped that part of history.",
        ),
        Reason::InputLost => (
            "A coin that it spends is gone",
            "It cannot be mined as it is, but could be if a reorg brings the coin back.",
        ),
        Reason::ProvidersDisagree => (
            "The providers disagree about it",
            "One of them is on another fork or serves wrong data. The transaction may well have been mined.",
        ),
        Reason::RelayOutcomeUnknown => (
            "The relay has not said what became of it",
            "The request may have reached the relay, which may have sent it or may still do so.",
        ),
        Reason::EffectNotObserved => (
            "It was mined, but its effect was not seen",
            "The contract did not revert, yet did not log what it should have. A token that returns false does this, \
             and then nothing has moved. A token with unusual logs does too, and then the recipient has been paid.",
        ),
        Reason::JournalBehindChain => (
            "The journal is behind the chain",
            "The journal was restored or lost, so this may have been paid in the part that is missing.",
        ),
        Reason::PossiblyPaidBefore => (
            "The same work may have been paid before",
            "Either a client is repeating a request that a lost journal held, or this is new work that looks alike.",
        ),
        _ => ("Its outcome is not known", "The evidence allows no automatic step."),
    }
}

//! The states, reasons and decisions that users see.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::intent::ExecutionId;

/// Declares an enum whose stored form and wire form are the same fixed words.
macro_rules! fixed_words {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }

            pub fn parse(word: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|known| known.as_str() == word)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.write_str(self.as_str())
            }
        }
    };
}
pub(crate) use fixed_words;

fixed_words!(State {
    AwaitingApproval = "awaiting_approval",
    DecidedUnsent = "decided_unsent",
    SubmissionPrepared = "submission_prepared",
    SentUnmined = "sent_unmined",
    Confirmed = "confirmed",
    Reverted = "reverted",
    Abandoned = "abandoned",
    Cancelled = "cancelled",
    Uncertain = "uncertain",
    Resolved = "resolved",
});

fixed_words!(
    /// KeeperHub's coarser vocabulary.
    WireStatus {
        Pending = "pending",
        Running = "running",
        Unconfirmed = "unconfirmed",
        Completed = "completed",
        Failed = "failed",
    }
);

fixed_words!(
    /// What one of our own transactions did to its slot, at confirmed depth.
    Outcome {
        Confirmed = "confirmed",
        Reverted = "reverted",
        Cancelled = "cancelled",
    }
);

fixed_words!(Decision {
    Cancel = "cancel",
    Bump = "bump",
    Resume = "resume",
    Resolve = "resolve",
    Retry = "retry",
    Close = "close",
    Approve = "approve",
    Reject = "reject",
});

fixed_words!(PauseCause {
    Operator = "operator",
    JournalBehindChain = "journal_behind_chain",
    FinalBlockReplaced = "final_block_replaced",
    OutsideTransaction = "outside_transaction",
    TagSecretChanged = "tag_secret_changed",
});

fixed_words!(
    /// Why an execution failed, is being cancelled or is uncertain.
    Reason {
        Requested = "cancel_requested",
        Rejected = "rejected",
        Expired = "expired",
        PermissionLost = "permission_lost",
        SimulationReverted = "simulation_reverted",
        ConditionNotMet = "condition_not_met",
        DependencyFailed = "dependency_failed",
        FeeBudget = "fee_budget",
        BatchCancelled = "batch_cancelled",
        RefusedByNodes = "refused_by_nodes",
        RelayRefused = "relay_refused",
        Reorged = "reorged",
        Reverted = "reverted",
        SafeInnerFailure = "safe_inner_failure",
        ForeignTransaction = "foreign_transaction",
        SlotSpentByUnknown = "slot_spent_by_unknown",
        InputLost = "input_lost",
        ProvidersDisagree = "providers_disagree",
        RelayOutcomeUnknown = "relay_outcome_unknown",
        EffectNotObserved = "effect_not_observed",
        JournalBehindChain = "journal_behind_chain",
        PossiblyPaidBefore = "possibly_paid_before",
    }
);

impl Reason {
    /// What to do about an execution that is uncertain for this reason.
    pub fn next_step(self) -> Option<&'static str> {
        Some(match self {
            Self::ForeignTransaction => {
                "Look at the other transaction, and wait until its block is final. If it did this work, resolve as \
                 executed. If not, resolve as not_executed, then retry. If the slot is unspent, resume or cancel."
            }
            Self::SlotSpentByUnknown => {
                "Add a provider that keeps history, and this settles by itself. If you find that the work was done, \
                 resolve as executed once that is final. Do not pay again."
            }
            Self::InputLost => "A reorg removed a coin that this spends. Resume or cancel once you know why.",
            Self::Reorged => {
                "Resume it to send all of its transaction again, or cancel it. If it is a retry, first wait for the \
                 original's outcome. A retry that was never sent can be resolved as not_executed."
            }
            Self::ProvidersDisagree => {
                "Find the provider that is on the wrong fork, and repair or remove it. This then settles by itself, \
                 or can be resumed."
            }
            Self::RelayOutcomeUnknown => {
                "Ask the relay, or look on the chain, whether it was sent. Then resolve as executed or not_executed."
            }
            Self::EffectNotObserved => {
                "The transaction was mined without the expected effect. Check the balances. Once its block is final, \
                 resolve as executed or not_executed."
            }
            Self::JournalBehindChain | Self::PossiblyPaidBefore => {
                "If a transaction in the evidence was for this work, resolve as executed, which gives it to this \
                 execution alone. If none was, resolve as not_executed and retry. Where several keys ask for the same \
                 action, each transaction paid only one of them."
            }
            _ => return None,
        })
    }
}

impl State {
    /// The states of an execution that has no outcome.
    pub const UNSETTLED: [Self; 5] =
        [Self::AwaitingApproval, Self::DecidedUnsent, Self::SubmissionPrepared, Self::SentUnmined, Self::Uncertain];
}

/// Who made a decision, and why.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decider {
    pub credential: String,
    pub name: String,
    pub note: String,
}

impl Decider {
    /// A sentence on who did what, and why if they said.
    pub(crate) fn did(&self, what: &str) -> String {
        let Self { name, note, .. } = self;
        if note.is_empty() { format!("{name} {what}") } else { format!("{name} {what}: {note}") }
    }
}

/// Why something has not moved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "for", rename_all = "snake_case")]
pub enum Wait {
    Approval,
    Turn,
    Provider,
    RateLimit,
    Unpause,
    #[serde(rename = "survey")]
    HistoryScan,
    Operator {
        execution: ExecutionId,
    },
    Dependency {
        execution: ExecutionId,
    },
    Funds {
        asset: String,
        /// They move with the balance, so only a status has them.
        #[serde(skip)]
        figures: Option<String>,
    },
    Coins,
    Batch,
    FeeCap {
        #[serde(default)]
        figures: String,
    },
    FeeBudget {
        key: String,
        needed: String,
        figures: String,
    },
    /// A bump would pay more than ten times this.
    GoingPrice {
        price: String,
    },
    PoolRoom,
    Signer {
        error: String,
    },
    Node {
        message: String,
    },
    Gap {
        position: u64,
    },
    OutsidePending {
        position: u64,
    },
    Nonce,
    FirstSlot,
    Stranded {
        position: u64,
    },
    ChainBehindJournal,
    Repair {
        error: String,
    },
    Relay,
    Inclusion,
    Cancellation,
    Evidence,
    Receipt,
    Confirmations,
}

impl Wait {
    /// Whether an operator's `bump` lifts it.
    pub fn is_for_fees(&self) -> bool {
        matches!(self, Self::FeeCap { .. } | Self::FeeBudget { .. } | Self::GoingPrice { .. })
    }

    /// What a person can do about a wait that may not end by itself. None for any other, and for an uncertain execution.
    pub fn next_step(&self) -> Option<&'static str> {
        Some(match self {
            Self::FeeCap { .. } | Self::GoingPrice { .. } => {
                "Bump it if it cannot wait for fees to fall, or cancel it."
            }
            Self::FeeBudget { .. } => "Bump it, raise its key's fee budget, or cancel it.",
            Self::Funds { .. } => "Fund the wallet. It then goes on by itself.",
            Self::Provider | Self::ChainBehindJournal | Self::Nonce => {
                "Check the chain's providers, and repair or add one. It then goes on by itself."
            }
            Self::Node { .. } => "Read what the node says, and repair that or add another provider.",
            Self::Signer { .. } => "Repair the signer. It then goes on by itself.",
            _ => return None,
        })
    }

    /// Whether a lane that stalls on this may need a person.
    pub fn blocks_wallet(&self) -> bool {
        matches!(self, Self::Operator { .. } | Self::OutsidePending { .. } | Self::Stranded { .. })
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Approval => write!(out, "a person to approve it"),
            Self::Turn => write!(out, "its turn in the wallet's queue"),
            Self::Provider => write!(out, "a provider of this chain to answer"),
            Self::RateLimit => write!(out, "its turn under the provider's rate limit"),
            Self::Unpause => write!(out, "the paused wallet to be unpaused"),
            Self::HistoryScan => write!(out, "the wallet's unexplained transactions to be mined and read"),
            Self::Operator { execution } => write!(out, "an operator's decision on uncertain execution {execution}"),
            Self::Dependency { execution } => write!(out, "execution {execution} to be confirmed"),
            Self::Funds { figures: Some(figures), .. } => write!(out, "funds: {figures}"),
            Self::Funds { asset, .. } => {
                write!(out, "funds: the wallet's {asset} balance does not cover it with its fee")
            }
            Self::Coins => write!(out, "coins: those that the wallet holds are in use or not yet confirmed"),
            Self::Batch => write!(out, "the batch interval to end"),
            Self::FeeCap { figures } if figures.is_empty() => write!(out, "fees to fall under the fee cap"),
            Self::FeeCap { figures } => write!(out, "fees to fall under the fee cap, or an operator's bump: {figures}"),
            Self::FeeBudget { key, needed, figures } => {
                write!(
                    out,
                    "room in the fee budget of {key}, or an operator's bump: it needed at least {needed} at first, and {figures}"
                )
            }
            Self::GoingPrice { price } => {
                write!(out, "a block, or an operator's bump: a higher fee would pass ten times the going {price}")
            }
            Self::PoolRoom => write!(out, "room in the nodes' pools, as earlier transactions are mined"),
            Self::Signer { error } => write!(out, "the signer: {error}"),
            Self::Node { message } => write!(out, "a node to accept it: {message}"),
            Self::Gap { position } => write!(out, "nonce {position}, which an outside transaction took, to be mined"),
            Self::OutsidePending { position } => {
                write!(out, "the outside transaction with nonce {position} to be mined and read, or to leave the pool")
            }
            Self::Nonce => write!(out, "the providers to agree on the wallet's nonce"),
            Self::FirstSlot => write!(out, "one transaction to be mined, which shows that the wallet's nonce is right"),
            Self::Stranded { position } => {
                write!(out, "nonce {position} and thousands after it to be used, which is too many to fill with no-ops")
            }
            Self::ChainBehindJournal => write!(out, "the node to catch up: it lacks blocks that the journal knows"),
            Self::Repair { error } => {
                write!(out, "a repair, since the wallet has stopped on an internal error: {error}")
            }
            Self::Relay => write!(out, "the relay to send it"),
            Self::Inclusion => write!(out, "inclusion in a block"),
            Self::Cancellation => write!(out, "its cancel, or the original, to be mined"),
            Self::Evidence => write!(out, "evidence of which transaction spent its slot"),
            Self::Receipt => write!(out, "a readable receipt"),
            Self::Confirmations => write!(out, "confirmations"),
        }
    }
}

//! Every request and reply of the HTTP API.
//!
//! Requests refuse unknown fields, so that a mistyped name cannot move the wrong money. Replies tolerate unknown and
//! missing ones, and keep status words as text, because the client also talks to other KeeperHub-compatible servers.

mod approval;
mod batch;
mod chain;
mod decision;
mod exact;
mod execution;
mod funds;
mod key;
mod key_changes;
mod reply;
mod report;
mod request;
mod wallet;

pub use approval::{Approval, DecodedCall, LastPayment, PassedSimulation};
pub use batch::{
    Batch, BatchDecision, BatchProgress, BatchQuery, BatchRow, BatchTotal, DecimalMark, Fault, RowResult, SheetQuery,
};
pub use chain::{AbiQuery, Chain, NamedToken, RegisteredAbi};
pub use decision::{Decision, DecisionRequest, EarlierDecision, Resolution};
pub use exact::{EmbeddedJson, Literal};
pub use execution::{ActionSummary, Execution, ExecutionList, History, Latest, ListQuery, MAX_LIST_LIMIT, Receipt};
pub use funds::{ChainBalances, Coin, CoinList, CoinState, Shortage, SymbolBalance, TokenBalance, WalletBalances};
pub use key::{Cap, CapUse, CreatedKey, KeyInfo, KeyList, Profile, Scope};
pub use key_changes::{KeyLog, KeyLogEntry, KeyRotation, KeySetting, KeyUpdate, KeyWork, NewKey};
pub use reply::{ConditionNotMet, ConditionResult, ReadReply, Refusal, Simulation};
pub use report::{Attention, FeeTotal, Report, Shortlist, Total};
pub use request::{
    CheckAndExecuteRequest, Condition, ConditionalAction, ContractCallRequest, DeployRequest, ExpectedEvent, Operator,
    Requirement, SharedFields, TransferRequest,
};
pub use wallet::{
    ProviderHealth, StrandedWork, UnexplainedTransaction, Wallet, WalletDecision, WalletEvent, WalletList,
};

/// KeeperHub writes an absent value as `null`, where we would write an empty list or `false`.
fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: serde::Deserialize<'de> + Default,
{
    <Option<T> as serde::Deserialize>::deserialize(deserializer).map(Option::unwrap_or_default)
}

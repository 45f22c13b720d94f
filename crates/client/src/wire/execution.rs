//! An execution as the status route, the write routes and the list show it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use super::{Approval, ConditionResult, EarlierDecision, Literal, null_as_default};

/// The most executions that one page of the list holds.
pub const MAX_LIST_LIMIT: u32 = 1000;

/// One piece of work and what is known of it now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Execution {
    /// Names this execution for good.
    #[schema(required = true)]
    pub execution_id: String,
    /// `pending`, `running`, `unconfirmed`, `completed` or `failed`. `unconfirmed` is not a failure: the transaction
    /// may still land, so never send the work again under another key.
    #[schema(required = true)]
    pub status: String,
    /// Seconds to wait before asking again. 0 only for `completed` and `failed`.
    pub poll_interval_hint: Option<u64>,
    /// `transfer`, `contract-call`, `check-and-execute` or `deploy`.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// The chain's id or name.
    pub network: Option<String>,
    /// The transaction that is current. It changes only with a fee bump.
    pub transaction_hash: Option<String>,
    /// The transaction in a block explorer.
    pub transaction_link: Option<String>,
    /// Whether someone else paid the fee.
    #[serde(deserialize_with = "null_as_default")]
    pub sponsored: bool,
    /// How often the work was run again by the server itself: 0, as sendonce never does that.
    #[serde(deserialize_with = "null_as_default")]
    pub retry_count: u64,
    /// The receipt that decides the outcome, or the unreadable one. Superseded attempts are in the history.
    #[serde(deserialize_with = "null_as_default")]
    pub receipts: Vec<Receipt>,
    /// The fee paid, in wei: gas used times its price, and any L1 or operator fee.
    pub gas_used_wei: Option<String>,
    /// The price paid for a unit of gas, in wei.
    pub gas_price_wei: Option<String>,
    /// Its share of all the fees that were paid for it, a cancel's included, in whole coins. Absent until it has one,
    /// or an outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fee: Option<String>,
    /// The coin that it has taken out of the wallet beside its fee, in whole coins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coin_paid: Option<String>,
    /// The tokens that it has taken out of the wallet, in whole tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_paid: Option<String>,
    /// Always null.
    pub estimated_cost_usd: Option<Literal>,
    /// What the transaction did, such as its decoded events.
    pub result: Option<Value>,
    /// The contract that a completed deployment has made. `result` has it too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contract_address: Option<String>,
    /// Why it failed.
    pub error: Option<String>,
    /// When it was accepted, in RFC 3339.
    pub created_at: Option<String>,
    /// When it is given up if it has not moved on, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<String>,
    /// When it reached its outcome, in RFC 3339.
    pub completed_at: Option<String>,

    /// `awaiting_approval`, `decided_unsent`, `submission_prepared`, `sent_unmined`, `confirmed`, `reverted`,
    /// `abandoned`, `cancelled`, `uncertain` or `resolved`.
    pub state: Option<String>,
    /// Whether the outcome is beyond the reach of a reorg.
    #[serde(rename = "final")]
    pub is_final: Option<bool>,
    /// A code for why it is uncertain or was given up, such as `foreign_transaction`.
    pub reason: Option<String>,
    /// The reason in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason_detail: Option<String>,
    /// What a person should do next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_step: Option<String>,
    /// What was seen on the chain, a sentence each.
    #[serde(deserialize_with = "null_as_default")]
    pub evidence: Vec<String>,
    /// Why it has not moved on.
    pub waiting_for: Option<String>,
    /// The execution that retries this one. If this one has failed, that one has the outcome of the work.
    pub retried_as: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latest: Option<Box<Latest>>,
    /// The failed execution that this one retries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_of: Option<String>,
    /// Whether a retry has been forbidden for good.
    #[serde(deserialize_with = "null_as_default")]
    pub closed: bool,
    /// The key that the work was asked for under. A retry has that of its original.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
    /// The caller's own note.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// The caller's own pairs of text.
    #[serde(skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "text_pairs")]
    pub metadata: BTreeMap<String, String>,
    /// The payout batch that it is a row of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<String>,
    /// The name of the wallet that sends it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wallet: Option<String>,
    /// The address that sends it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub action: Option<ActionSummary>,
    /// Only on work that needs a person's approval, or needed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Box<Approval>>,
    /// How much less the token logged than was asked for, in whole tokens. Some tokens take a fee from each transfer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shortfall: Option<String>,
    /// On Bitcoin, the output of the transaction that makes this payment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_index: Option<u32>,
    /// How many other payments its transaction carries. A cancel takes them all, and the list's `sentWith` names them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_with: Option<u64>,
    /// For a wallet that sends through a relay, what "at most once" then rests on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guarantee: Option<String>,
    /// Which of `cancel`, `bump`, `resume`, `resolve`, `retry`, `close`, `approve` and `reject` are allowed now.
    #[serde(deserialize_with = "null_as_default")]
    pub allowed_decisions: Vec<String>,

    /// Pass this as a decision's `seen`, and it is refused if someone has decided otherwise meanwhile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub already_decided: Option<Box<EarlierDecision>>,
    /// On a write's reply: `true` if the key was known, so this is the original's current state and nothing new was
    /// done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotent_replay: Option<bool>,
    /// On the reply to `check-and-execute`: `true`, as the condition was met.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub executed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition_result: Option<ConditionResult>,
}

/// On work that has been retried: its newest retry, whose outcome is the work's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Latest {
    pub execution_id: String,
    /// Its `status`.
    pub status: String,
    /// Its `state`.
    pub state: String,
}

/// Another server may mean something else by `metadata`, which must not make its status unreadable.
fn text_pairs<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(deserializer)?).unwrap_or_default())
}

/// What the chain says of one transaction.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Receipt {
    /// The transaction's hash.
    pub hash: String,
    /// The EVM chain's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chain_id: Option<u64>,
    /// The chain's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<String>,
    /// Whether the transaction was found to have succeeded in a canonical block.
    #[serde(deserialize_with = "null_as_default")]
    pub verified: bool,
    /// `success`; `reverted` or `safe_inner_failure`, which are conclusive failures; or `not_found` or `timeout`,
    /// which mean that the receipt could not be read.
    pub receipt_status: String,
    /// The block that holds the transaction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_number: Option<u64>,
    /// Units of gas used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gas_used: Option<String>,
    /// When the receipt was checked, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verified_at: Option<String>,
}

/// What an execution does, in short.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ActionSummary {
    /// The recipient of a payment, or the contract that is called. Empty for a deployment.
    pub to: String,
    /// The amount moved, in whole coins or tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<String>,
    /// The token moved. Absent for the chain's coin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_address: Option<String>,
    /// That token's name in the server's configuration, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// The symbol of the coin or token. A token chooses its own, so it proves nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symbol: Option<String>,
    /// The function that is called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
}

impl Execution {
    /// Whom it pays or calls, or the contract that it has made.
    pub fn destination(&self) -> Option<&str> {
        self.action.as_ref()?.destination().or(self.contract_address.as_deref())
    }
}

impl ActionSummary {
    /// None for a deployment.
    pub fn destination(&self) -> Option<&str> {
        Some(self.to.as_str()).filter(|to| !to.is_empty())
    }
}

/// One page of executions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ExecutionList {
    /// Newest first.
    #[schema(required = true)]
    pub executions: Vec<Execution>,
    /// Pass this as `cursor` for the next page. Null on the last one.
    pub next_cursor: Option<String>,
}

/// Which executions to list. Those that match every given filter are shown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    /// Only the execution that this key is bound to, and its retries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
    /// Only executions whose key begins with this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idempotency_key_prefix: Option<String>,
    /// Only executions in this state, such as `uncertain`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// Only executions of the wallet with this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wallet: Option<String>,
    /// Only the rows of the payout batch with this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<String>,
    /// Only executions on this chain, by name or id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chain: Option<String>,
    /// Only executions that move this asset: `native`, or a token's name or address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// Only executions with exactly this reference.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// Only executions that were accepted from this RFC 3339 time on, or from the start of this date in UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<String>,
    /// Only executions that were accepted before this RFC 3339 time, or by the end of this date in UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    /// Only the executions that share a transaction with the one that has this id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent_with: Option<String>,
    /// An execution id, transaction hash or recipient; or all or part of a key, a reference or a batch's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<String>,
    /// The `nextCursor` of the page before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
    /// The most executions to put on the page.
    #[param(minimum = 1, maximum = 1000)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<u32>,
}

/// The journal's record of one execution. Signed bytes are never shown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct History {
    /// What was asked for, by whom, and what was seen when it was accepted.
    pub intent: Value,
    /// What happened, in order. Each entry has `at` (Unix milliseconds), `kind`, and the fields of its kind.
    pub entries: Vec<Value>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_may_have_unknown_missing_and_null_fields() {
        let json = r#"{"executionId":"a","status":"new-word","receipts":null,"sponsored":null,"extra":1}"#;
        let expected = Execution { execution_id: "a".into(), status: "new-word".into(), ..Execution::default() };
        assert_eq!(serde_json::from_str::<Execution>(json).unwrap(), expected);
    }
}

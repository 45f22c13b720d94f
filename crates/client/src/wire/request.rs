//! The bodies of the write routes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{EmbeddedJson, Literal};

/// The fields that every write request has, borrowed from one of them.
#[derive(Clone, Copy, Debug)]
pub struct SharedFields<'a> {
    /// `chainId` if it was given, else `network`.
    pub chain: Option<&'a str>,
    /// The name of the field that `chain` came from, for errors.
    pub chain_field: &'static str,
    pub simulate: bool,
    pub gas_limit_multiplier: Option<&'a str>,
    pub priority_fee_gwei: Option<&'a str>,
    pub error_abis: &'a [EmbeddedJson],
    pub memo: Option<&'a str>,
    pub note: Option<&'a str>,
    pub reason: Option<&'a str>,
    pub wallet: Option<&'a str>,
    pub expires_at: Option<&'a str>,
    pub reference: Option<&'a str>,
    pub metadata: &'a BTreeMap<String, String>,
    pub after: Option<&'a str>,
    pub requires: &'a [Requirement],
    pub expect_events: &'a [ExpectedEvent],
    pub safe: Option<&'a str>,
    pub guard: bool,
}

/// Adds the shared fields to a request. `serde(flatten)` would break `deny_unknown_fields` and exact numbers.
macro_rules! write_request {
    ($(#[$doc:meta])* pub struct $name:ident { $($own_fields:tt)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        pub struct $name {
            /// The chain's numeric id, or its name. Wins over `network`.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub chain_id: Option<Literal>,
            /// The chain's name, or its numeric id.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub network: Option<Literal>,
            $($own_fields)*
            /// `true` makes this a dry run: nothing is recorded, signed or sent, and no idempotency key is used.
            #[serde(default, skip_serializing_if = "std::ops::Not::not")]
            pub simulate: bool,
            /// What the gas estimate is multiplied by to give the gas limit, such as `"1.2"`.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub gas_limit_multiplier: Option<Literal>,
            /// The tip to offer, in gwei, in place of the chain's going rate.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub priority_fee_gwei: Option<Literal>,
            /// More ABIs whose errors are used to decode a revert. They never change the call.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            pub error_abis: Vec<EmbeddedJson>,
            /// Free text. Rewording it does not make a different request.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub memo: Option<String>,
            /// Free text. Rewording it does not make a different request.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub note: Option<String>,
            /// Free text. Rewording it does not make a different request.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub reason: Option<String>,
            /// The name of the wallet to send from. Needed only where several serve the chain and none is the default.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub wallet: Option<String>,
            /// An RFC 3339 time after which the work is abandoned if unsent, and cancelled if sent but not mined.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub expires_at: Option<String>,
            /// Your own note or input reference, kept with the execution. Rewording it does not make a different
            /// request.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub reference: Option<String>,
            /// Up to 20 pairs of text, kept with the execution. Changing them does not make a different request.
            #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
            pub metadata: BTreeMap<String, String>,
            /// The id of an execution that must succeed first. If that one fails, this one is abandoned.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub after: Option<String>,
            /// Conditions on the chain that must keep holding until the transaction is mined.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            pub requires: Vec<Requirement>,
            /// Events that the transaction must emit for it to count as `completed`.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            pub expect_events: Vec<ExpectedEvent>,
            /// The address of a Safe that the call goes through, whose failure event then counts as a failure.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub safe: Option<String>,
            /// `true` replaces the argument `"$workId"` with an id derived from the idempotency key, for a contract
            /// that refuses a second call for the same work.
            #[serde(default, skip_serializing_if = "std::ops::Not::not")]
            pub guard: bool,
        }

        impl $name {
            /// The fields that every write request has.
            pub fn shared(&self) -> SharedFields<'_> {
                SharedFields {
                    chain: self.chain_id.as_ref().or(self.network.as_ref()).map(Literal::as_str),
                    chain_field: if self.chain_id.is_none() && self.network.is_some() { "network" } else { "chainId" },
                    simulate: self.simulate,
                    gas_limit_multiplier: self.gas_limit_multiplier.as_ref().map(Literal::as_str),
                    priority_fee_gwei: self.priority_fee_gwei.as_ref().map(Literal::as_str),
                    error_abis: &self.error_abis,
                    memo: self.memo.as_deref(),
                    note: self.note.as_deref(),
                    reason: self.reason.as_deref(),
                    wallet: self.wallet.as_deref(),
                    expires_at: self.expires_at.as_deref(),
                    reference: self.reference.as_deref(),
                    metadata: &self.metadata,
                    after: self.after.as_deref(),
                    requires: &self.requires,
                    expect_events: &self.expect_events,
                    safe: self.safe.as_deref(),
                    guard: self.guard,
                }
            }
        }
    };
}

write_request! {
    /// A payment of the chain's coin or of an ERC-20 token.
    pub struct TransferRequest {
        /// Who is paid. An EVM address is either checksummed or in one letter case.
        pub recipient_address: String,
        /// An exact decimal amount in whole coins or tokens, such as `"0.1"`. It is never rounded.
        pub amount: Literal,
        /// The token to pay in, by its name in the server's configuration, such as USDC.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub token: Option<String>,
        /// The ERC-20 token to pay in. With neither this nor `token`, the chain's coin is paid.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub token_address: Option<String>,
        /// Facts about a token that does not state them itself, such as `{"decimals":6,"symbol":"USDC"}`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub token_config: Option<EmbeddedJson>,
        /// On Bitcoin, the fee rate to offer first, in sat/vB, in place of the going rate.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub fee_rate: Option<Literal>,
    }
}

write_request! {
    /// A call to a contract. A view function is read and answered at once; any other is sent as a transaction.
    pub struct ContractCallRequest {
        /// The contract to call.
        pub contract_address: String,
        /// The function's name, or its full signature such as `transfer(address,uint256)`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub function_name: Option<String>,
        /// Another name for `functionName`. If both are given they must agree.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub abi_function: Option<String>,
        /// The arguments, as a JSON array.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub function_args: Option<EmbeddedJson>,
        /// The contract's ABI. Without it, one from the configuration or a standard token's is used.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub abi: Option<EmbeddedJson>,
        /// Raw calldata in hex, in place of `functionName` and `functionArgs`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub data: Option<String>,
        /// Coin to send with the call, in whole coins.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub value: Option<Literal>,
    }
}

write_request! {
    /// Reads a value from a contract, and makes a call only if the value meets a condition.
    pub struct CheckAndExecuteRequest {
        /// The contract to read.
        pub contract_address: String,
        /// The view function to read. It must return one integer, address or fixed-size bytes value.
        pub function_name: String,
        /// The view function's arguments, as a JSON array.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub function_args: Option<EmbeddedJson>,
        /// The ABI of the contract to read.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub abi: Option<EmbeddedJson>,
        pub condition: Condition,
        pub action: ConditionalAction,
    }
}

write_request! {
    /// The deployment of a contract. Its address comes with the outcome.
    pub struct DeployRequest {
        /// The creation code in hex, as the compiler gives it.
        pub bytecode: String,
        /// The contract's ABI. It is needed with `constructorArgs`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub abi: Option<EmbeddedJson>,
        /// The constructor's arguments, as a JSON array.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub constructor_args: Option<EmbeddedJson>,
        /// Coin to give the contract, in whole coins.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub value: Option<Literal>,
    }
}

/// The call to make when the condition is met. It carries no coin.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ConditionalAction {
    /// The contract to call.
    pub contract_address: String,
    /// The function's name or full signature.
    pub function_name: String,
    /// The arguments, as a JSON array.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function_args: Option<EmbeddedJson>,
    /// The ABI of the contract to call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abi: Option<EmbeddedJson>,
    /// What the gas estimate is multiplied by to give the gas limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gas_limit_multiplier: Option<Literal>,
    /// Only `false` is accepted: a dry run is asked for at the top level of the request.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub simulate: bool,
}

/// A comparison of a value read from the chain (on the left) with a given one (on the right).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Condition {
    pub operator: Operator,
    /// An integer in decimal or hex, an address, or bytes in hex.
    pub value: Literal,
}

/// How two values are compared. Addresses and bytes allow only `eq` and `neq`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Operator {
    #[default]
    Eq,
    Neq,
    Gt,
    Lt,
    Gte,
    Lte,
}

impl Operator {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Eq => "eq",
            Self::Neq => "neq",
            Self::Gt => "gt",
            Self::Lt => "lt",
            Self::Gte => "gte",
            Self::Lte => "lte",
        }
    }
}

/// A permission held on the chain, such as an allowance or a module that is still enabled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Requirement {
    /// The contract to read.
    pub contract_address: String,
    /// The view function's name or full signature.
    pub function_name: String,
    /// The arguments, as a JSON array.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function_args: Option<EmbeddedJson>,
    /// The contract's ABI.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abi: Option<EmbeddedJson>,
    pub condition: Condition,
}

/// An event that a transaction must emit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ExpectedEvent {
    /// The event's name in the ABI, or its full signature such as `Transfer(address,address,uint256)`.
    pub event: String,
    /// The contract that must emit it. By default, the one that is called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn transfer_with(fields: &str) -> serde_json::Result<TransferRequest> {
        serde_json::from_str(&format!(r#"{{"recipientAddress":"0x01","amount":0.10,{fields}}}"#))
    }

    #[test]
    fn chain_id_wins_over_network() {
        let request = transfer_with(r#""network":"base","chainId":1"#).unwrap();
        assert_eq!((request.shared().chain, request.amount.as_str()), (Some("1"), "0.10"));
    }

    #[test]
    fn a_mistyped_field_or_a_loose_simulate_is_refused() {
        for fields in [r#""tokenAdress":"0x02""#, r#""simulate":"true""#, r#""simulate":1"#, r#""simulate":null"#] {
            assert!(transfer_with(fields).is_err(), "{fields}");
        }
    }
}

//! What a gateway lets through, and the policies of well-known kinds of provider.

use std::str::FromStr;
use std::time::Duration;

use serde_json::{Value, json};

use super::{OverLimit, RateLimit, Refill};
use crate::reply::envelope;
use crate::{Error, Reply};

/// A provider's limits. The default is none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    pub rate_limit: Option<RateLimit>,
    pub batch_limit: Option<BatchLimit>,
    /// Methods whose names start with one of these get HTTP 403 and error -32601.
    pub forbidden: Vec<&'static str>,
    /// A call for state that is more blocks than this behind the head gets HTTP 403.
    pub max_state_age: Option<u64>,
    /// The most blocks that one `eth_getLogs` may cover.
    pub max_log_range: Option<u64>,
    /// How long each send takes. The calls of a batch are served one after another, so the times add up.
    pub send_time: Duration,
}

/// The largest batch, and whose way of refusing a larger one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchLimit {
    /// An array that holds one error.
    Geth(usize),
    /// One error, not in an array, as Base's public endpoint answers.
    Base(usize),
    /// HTTP 500, as dRPC's free plan answers.
    Drpc(usize),
    /// HTTP 400 with no body for any batch, even of one call, as Flashbots Protect answers.
    Flashbots,
}

impl BatchLimit {
    /// The reply to a batch of this size, if it is too large.
    pub(crate) fn refusal(self, size: usize, first_id: &Value) -> Option<Reply> {
        let in_array = |error| json!([envelope(first_id, Err(error))]);
        match self {
            Self::Geth(limit) if size > limit => Some(Reply::ok(in_array(Error::new(-32600, "batch too large")))),
            Self::Base(limit) if size > limit => {
                Some(Reply::error(200, Error::new(-32014, format!("maximum {limit} calls in 1 batch"))))
            }
            Self::Drpc(limit) if size > limit => {
                let message = format!("Batch of more than {limit} requests are not allowed on free tier");
                Some(Reply::new(500, in_array(Error::new(31, message))))
            }
            Self::Flashbots => Some(Reply::new(400, "")),
            _ => None,
        }
    }
}

/// Methods that only some nodes have, and that hosted providers keep from the public.
pub const OPTIONAL_METHODS: [&str; 6] =
    ["eth_getTransactionBySenderAndNonce", "eth_sendRawTransactionSync", "ots_", "txpool_", "debug_", "trace_"];

/// A kind of provider. Each puts together limits that real providers of its kind have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    Public,
    Free,
    Pruned,
    Private,
}

impl Profile {
    pub const ALL: [Self; 4] = [Self::Public, Self::Free, Self::Pruned, Self::Private];

    pub fn name(self) -> &'static str {
        match self {
            Self::Public => "public",
            Self::Free => "free",
            Self::Pruned => "pruned",
            Self::Private => "private",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Public => "a public OP-stack endpoint: 25 calls a second, batches of 10, no optional methods",
            Self::Free => "a free hosted plan: 6 calls a second, batches of 3, logs of 10 blocks, no block receipts",
            Self::Pruned => "a pruned node: no state older than 128 blocks",
            Self::Private => "a private endpoint: no batches",
        }
    }

    pub fn policy(self) -> Policy {
        match self {
            Self::Public => Policy {
                rate_limit: Some(RateLimit::new(25, Refill::Window, OverLimit::EachCall)),
                batch_limit: Some(BatchLimit::Base(10)),
                forbidden: OPTIONAL_METHODS.into(),
                max_log_range: Some(1_000),
                ..Policy::default()
            },
            Self::Free => Policy {
                rate_limit: Some(RateLimit::new(6, Refill::Bucket, OverLimit::WholeRequest)),
                batch_limit: Some(BatchLimit::Drpc(3)),
                forbidden: [&OPTIONAL_METHODS[..], &["eth_getBlockReceipts"]].concat(),
                max_log_range: Some(10),
                ..Policy::default()
            },
            Self::Pruned => Policy { max_state_age: Some(128), ..Policy::default() },
            Self::Private => Policy { batch_limit: Some(BatchLimit::Flashbots), ..Policy::default() },
        }
    }
}

impl FromStr for Profile {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|profile| profile.name() == name);
        found.ok_or_else(|| format!("choose one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

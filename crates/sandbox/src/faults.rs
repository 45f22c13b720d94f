//! The ways in which an endpoint can misbehave.

use std::time::Duration;

use crate::BatchLimit;

/// How often a fault strikes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum When {
    #[default]
    Never,
    Always,
    /// This many more times. It counts down.
    Next(u32),
    /// At random, from [`Faults::seed`].
    Percent(u8),
}

impl When {
    pub(crate) fn strikes(&mut self, rng: &mut fastrand::Rng) -> bool {
        match self {
            Self::Never | Self::Next(0) => false,
            Self::Always => true,
            Self::Next(left) => {
                *left -= 1;
                true
            }
            Self::Percent(percent) => rng.u8(..100) < *percent,
        }
    }
}

/// One endpoint's faults. The default is none.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    pub seed: u64,

    /// Breaks every connection without serving its request.
    pub down: bool,
    /// Answers 429 without serving the request.
    pub rate_limit: When,
    /// The `Retry-After` of that answer.
    pub retry_after_secs: u64,
    /// Waits this long before serving a request.
    pub delay: Duration,
    /// The node's own limit, behind that of its gateway.
    pub batch_limit: Option<BatchLimit>,
    pub shuffle_batches: bool,
    /// Serves the request, then answers with something that is not JSON.
    pub garbage: When,
    /// Serves the request, then answers with half of the JSON.
    pub truncated: When,
    /// Serves the request, then answers without end.
    pub endless: When,

    /// Serves a request that holds a send, then breaks the connection.
    pub drop_send_reply: When,
    /// Serves a request that holds a send, then keeps the reply back until this is switched off.
    pub hold_send_reply: bool,
    /// Takes a send, but answers `send_error`.
    pub false_send_error: When,
    /// Pools nothing, and answers `send_error`.
    pub refuse_sends: When,
    /// The message of those two faults; `internal error` if there is none.
    pub send_error: Option<String>,
    /// Pools nothing, but answers the hash.
    pub swallow_sends: When,

    /// Answers null for receipts, by transaction and by block.
    pub null_receipts: When,
    /// Answers an error for receipts, by transaction and by block.
    pub failing_receipts: When,
    /// Serves a transaction's receipt from the orphaned block that once held it.
    pub stale_receipts: When,
    /// Serves a receipt with a zero block hash for a transaction that is only pooled.
    pub early_receipts: When,

    /// States a height that is this much too high, in `eth_blockNumber` and in the `latest` block.
    pub head_ahead: u64,
    /// Answers the `safe` and `finalized` tags with its latest block.
    pub finalizes_head: bool,
    /// Adds this to every account's pending nonce.
    pub pending_nonce_ahead: u64,
    /// Suggests this tip, and says that every block paid it.
    pub false_tip: Option<u128>,
    /// Shows no pooled transaction, nor counts one in a pending nonce. Sends still reach the pool.
    pub hides_pool: bool,

    /// Shows the chain as it was this many blocks ago. Sends still reach the pool.
    pub lag_blocks: u64,
    /// Finds no mined transaction or receipt by its hash.
    pub no_tx_index: bool,
    pub no_block_receipts: bool,
    /// Knows neither the `safe` nor the `finalized` tag.
    pub no_finality_tags: bool,
    /// Keeps state for only this many blocks behind the head.
    pub keep_state: Option<u64>,
    /// Keeps receipts and logs for only this many blocks behind the head.
    pub keep_receipts: Option<u64>,
}

impl Faults {
    /// A provider that often loses, lies and stumbles, but through which every payment can still finish.
    pub fn chaos(seed: u64) -> Self {
        Self {
            seed,
            rate_limit: When::Percent(2),
            retry_after_secs: 1,
            batch_limit: Some(BatchLimit::Geth(100)),
            shuffle_batches: true,
            garbage: When::Percent(1),
            truncated: When::Percent(1),
            drop_send_reply: When::Percent(20),
            false_send_error: When::Percent(15),
            send_error: Some("nonce too low".into()),
            swallow_sends: When::Percent(10),
            null_receipts: When::Percent(20),
            failing_receipts: When::Percent(5),
            stale_receipts: When::Percent(20),
            early_receipts: When::Percent(20),
            ..Self::default()
        }
    }
}

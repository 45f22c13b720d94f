//! The prices that one provider quotes, by the cheapest methods that it serves.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use alloy_primitives::{U64, U256};
use parking_lot::Mutex;
use sendonce_chain::rpc::{Call, Provider, Reply, RpcError};
use sendonce_core::port::Market;
use serde::Deserialize;
use tokio::time::Instant;

use super::refusal::lacks_method;
use super::replies::{Head, decode_at};

const TIP: &str = "eth_maxPriorityFeePerGas";
const PRICE: &str = "eth_gasPrice";
/// How long optional methods are left alone after they got no answer while the basic ones did.
const BASIC_ONLY_FOR: Duration = Duration::from_mins(5);

pub struct Quoter {
    provider: Provider,
    /// In wei a gas.
    min_tip: u64,
    /// None leaves it to whether the chain has a base fee.
    legacy_fees: Option<bool>,
    lacks_fee_history: AtomicBool,
    /// Whether the last reading needed the whole price, and not the tip.
    needs_price: AtomicBool,
    basic_only_until: Mutex<Option<Instant>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Calls {
    /// The fee history and the suggested tip, where the node has them.
    Best,
    /// The newest block and the gas price, which every node serves.
    Basic,
}

/// Of the newest block alone. Unlike the block itself, it is small however many transactions there are.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FeeHistory {
    oldest_block: U64,
    /// The last is the next block's.
    #[serde(default)]
    base_fee_per_gas: Vec<U256>,
}

impl Quoter {
    pub fn new(provider: Provider, min_tip: u64, legacy_fees: Option<bool>) -> Self {
        Self {
            provider,
            min_tip,
            legacy_fees,
            lacks_fee_history: false.into(),
            needs_price: AtomicBool::new(legacy_fees == Some(true)),
            basic_only_until: Mutex::default(),
        }
    }

    /// The height of the provider's head, and the market there.
    pub async fn read(&self) -> Result<(u64, Market), RpcError> {
        if self.basic_only_until.lock().is_some_and(|until| Instant::now() < until) {
            return self.read_with(Calls::Basic).await;
        }
        match self.read_with(Calls::Best).await {
            Err(RpcError::Timeout | RpcError::RateLimited { .. } | RpcError::Transport(_)) => {}
            read => return read,
        }
        let read = self.read_with(Calls::Basic).await?;
        *self.basic_only_until.lock() = Some(Instant::now() + BASIC_ONLY_FOR);
        Ok(read)
    }

    async fn read_with(&self, calls: Calls) -> Result<(u64, Market), RpcError> {
        let head = match calls == Calls::Basic || self.lacks_fee_history.load(Relaxed) {
            true => latest_block(),
            false => Call::new("eth_feeHistory", (U64::from(1), "latest", [0u8; 0])),
        };
        let asked = if calls == Calls::Basic || self.needs_price.load(Relaxed) { PRICE } else { TIP };
        let batch = [head, Call::new(asked, ())].map(|call| if calls == Calls::Best { call.optional() } else { call });
        let replies = self.provider.batch(&batch).await;
        let (height, base) = self.read_head(&replies).await?;

        let quote = async |method| -> Result<u64, RpcError> {
            let quote: U256 = if method == asked {
                decode_at(&replies, 1)?
            } else {
                self.provider.call(Call::new(method, ())).await?
            };
            Ok(quote.saturating_to())
        };
        // A base fee of zero, as on BSC, is no base fee.
        let one_price = self.legacy_fees.unwrap_or(base == 0);
        if one_price {
            self.needs_price.store(true, Relaxed);
            let base = quote(PRICE).await?.max(base.saturating_add(self.min_tip));
            return Ok((height, Market { base, tip: self.min_tip, one_price, least: self.min_tip, max_fee: None }));
        }
        self.needs_price.store(false, Relaxed);
        let suggested = match calls {
            Calls::Best => quote(TIP).await.ok(),
            Calls::Basic => None,
        };
        let tip = match suggested {
            Some(tip) => tip,
            None => quote(PRICE).await?.saturating_sub(base),
        };
        Ok((height, Market { base, tip: tip.max(self.min_tip), one_price, least: self.min_tip, max_fee: None }))
    }

    /// The height and the base fee. If the node would not give its fee history, its newest block serves.
    async fn read_head(&self, replies: &[Reply]) -> Result<(u64, u64), RpcError> {
        let of_head = |head: Head| (head.number, head.base_fee_per_gas.unwrap_or(0));
        match decode_at::<FeeHistory>(replies, 0) {
            Ok(FeeHistory { oldest_block, base_fee_per_gas }) => {
                if let Some(base) = base_fee_per_gas.last() {
                    return Ok((oldest_block.to(), base.saturating_to()));
                }
            }
            Err(RpcError::Node(error)) => _ = self.lacks_fee_history.fetch_or(lacks_method(&error), Relaxed),
            Err(RpcError::Garbage(_)) if let Ok(head) = decode_at(replies, 0) => return Ok(of_head(head)),
            Err(error) => return Err(error),
        }
        self.provider.call(latest_block()).await.map(of_head)
    }
}

fn latest_block() -> Call {
    Call::new("eth_getBlockByNumber", ("latest", false))
}

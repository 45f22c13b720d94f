//! The going prices, read once for all the wallets and requests of a chain. No single provider can raise them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sendonce_chain::rpc::{Provider, Providers, RpcError};
use sendonce_chain::{Cached, Follower};
use sendonce_core::port::Market;
use sendonce_core::quorum::median;
use tokio::time::Instant;

use super::quoter::Quoter;

/// For this long the last tip of a provider that is slow or briefly away still counts.
const TIP_MEMORY: Duration = Duration::from_mins(5);
/// Providers whose heights are no further apart than this quote for much the same block.
const SAME_MARKET_BLOCKS: u64 = 2;

pub struct Fees {
    providers: Providers,
    follower: Follower,
    by_provider: BTreeMap<String, Arc<Source>>,
    last: Cached<(u64, Market)>,
}

struct Source {
    quoter: Quoter,
    last_tip: Mutex<Option<(u64, Instant)>>,
}

impl Fees {
    /// `min_tip` is in wei a gas. With no `legacy_fees`, it depends on whether the chain has a base fee.
    pub fn new(providers: Providers, follower: Follower, min_tip: u64, legacy_fees: Option<bool>) -> Self {
        let source = |provider: &Provider| {
            let quoter = Quoter::new(provider.clone(), min_tip, legacy_fees);
            (provider.name().into(), Arc::new(Source { quoter, last_tip: Mutex::default() }))
        };
        Self {
            by_provider: providers.list().iter().map(source).collect(),
            providers,
            follower,
            last: Cached::default(),
        }
    }

    /// The head's height, and the market there.
    pub async fn current(&self) -> Result<(u64, Market), RpcError> {
        self.last.get(self.follower.shelf_life(), || self.read()).await
    }

    async fn read(&self) -> Result<(u64, Market), RpcError> {
        let asked_at = Instant::now();
        let (height, market) = match self.by_provider.values().next() {
            Some(only) if self.by_provider.len() == 1 => only.quoter.read().await?,
            _ => self.read_all().await?,
        };
        self.follower.note_height(height, asked_at);
        Ok((height, market))
    }

    async fn read_all(&self) -> Result<(u64, Market), RpcError> {
        let ask = |provider: Provider| {
            let source = self.by_provider.get(provider.name()).cloned();
            async move {
                let source = source.ok_or(RpcError::Timeout)?;
                let (height, market) = source.quoter.read().await?;
                *source.last_tip.lock() = Some((market.tip, Instant::now()));
                Ok((height, market))
            }
        };
        let (mut quotes, mut failure) = (Vec::new(), None);
        for (provider, answer) in self.providers.all_with(ask).await {
            match answer {
                Ok((height, market)) => quotes.push((provider, height, market)),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        let heights = || quotes.iter().map(|(_, height, _)| *height);
        let is_even = heights().max().zip(heights().min()).is_some_and(|(high, low)| high - low <= SAME_MARKET_BLOCKS);
        let mut height = median(heights());
        if height.is_some() && (failure.is_some() || !is_even) {
            // Only the heads tell who is behind and who overstates.
            height = self.follower.ranked_heads().await.map(|(_, agreed)| agreed);
            if quotes.iter().any(|(provider, ..)| !self.follower.is_left_out(provider)) {
                quotes.retain(|(provider, ..)| !self.follower.is_left_out(provider));
            }
        }
        let base = median(quotes.iter().map(|(.., market)| market.base));
        let market = quotes.iter().map(|(.., market)| *market).find(|market| Some(market.base) == base);
        let (height, market) = height.zip(market).ok_or(failure.unwrap_or(RpcError::Timeout))?;
        Ok((height, Market { tip: self.median_tip().unwrap_or(market.tip), ..market }))
    }

    fn median_tip(&self) -> Option<u64> {
        let counted = self.providers.list().iter().filter(|provider| !self.follower.is_left_out(provider));
        let tips = counted.filter_map(|provider| *self.by_provider.get(provider.name())?.last_tip.lock());
        median(tips.filter(|(_, at)| at.elapsed() < TIP_MEMORY).map(|(tip, _)| tip))
    }
}

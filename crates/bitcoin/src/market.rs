//! The going fee rate: the median of what the nodes say, and of two the lower.

use std::time::Duration;

use bdk_wallet::bitcoin::Amount;
use bdk_wallet::bitcoin::amount::serde::as_btc;
use sendonce_chain::rpc::{Call, Provider, RpcError, decode};
use sendonce_chain::{Cached, Follower};
use sendonce_core::port::Market;
use sendonce_core::quorum::median;
use serde::Deserialize;

use crate::settings::Config;

const QUOTE_LIFE: Duration = Duration::from_secs(1);

/// The head's height, and the market there.
pub type Quote = (u64, Market);

/// Lets all wallets, and a burst of requests, share one answer.
#[derive(Default)]
pub struct Quotes(Cached<Quote>);

#[derive(Deserialize)]
struct Estimate {
    #[serde(default, with = "as_btc::opt")]
    feerate: Option<Amount>,
}

#[derive(Deserialize)]
struct Mempool {
    #[serde(with = "as_btc")]
    mempoolminfee: Amount,
}

#[derive(Deserialize)]
struct Relay {
    #[serde(with = "as_btc")]
    incrementalfee: Amount,
}

impl Quotes {
    /// Lanes wait for the same answer as requests do, so it has the priority of accepted work.
    pub async fn current(&self, follower: &Follower, config: &Config) -> Result<Quote, RpcError> {
        self.0.get(follower.shelf_life().max(QUOTE_LIFE), || ask_all(follower, config)).await
    }
}

async fn ask_all(follower: &Follower, config: &Config) -> Result<Quote, RpcError> {
    let (target, floor) = (config.confirmation_target, config.fee_floor);
    // An error is passed on as an answer, so that the caller can be told why there is no rate.
    let votes = follower.poll_account(|provider| async move { Ok(ask(&provider, target, floor).await) }).await;
    let quotes: Vec<&Quote> = votes.answers().filter_map(|(_, quote)| quote.as_ref().ok()).collect();
    let of = |part: fn(&Quote) -> u64| median(quotes.iter().copied().map(part));
    match (of(|(height, _)| *height), of(|(_, market)| market.base), of(|(_, market)| market.tip)) {
        (Some(height), Some(base), Some(tip)) => {
            let least = of(|(_, market)| market.least).unwrap_or(floor);
            Ok((follower.believed(height), Market { base, tip, one_price: true, least, max_fee: None }))
        }
        _ => Err(votes.answers().find_map(|(_, quote)| quote.clone().err()).unwrap_or(RpcError::Timeout)),
    }
}

async fn ask(provider: &Provider, target: u64, floor: u64) -> Result<Quote, RpcError> {
    let calls = [
        Call::new("getblockcount", ()).expecting::<u64>(),
        Call::new("estimatesmartfee", [target]).expecting::<Estimate>(),
        Call::new("getmempoolinfo", ()).expecting::<Mempool>(),
        Call::new("getnetworkinfo", ()).expecting::<Relay>(),
    ];
    let [height, estimate, mempool, relay] = &provider.batch(&calls).await[..] else {
        return Err(RpcError::Garbage("a call got no reply".into()));
    };
    let estimate = match decode::<Estimate>(estimate) {
        Ok(estimate) => estimate.feerate,
        // A node may have its estimator switched off.
        Err(RpcError::Node(_)) => None,
        Err(error) => return Err(error),
    };
    let least = decode::<Mempool>(mempool)?.mempoolminfee.to_sat().max(floor);
    let market = Market {
        base: estimate.map_or(0, Amount::to_sat).max(least),
        tip: decode::<Relay>(relay)?.incrementalfee.to_sat(),
        one_price: true,
        least,
        max_fee: None,
    };
    Ok((decode(height)?, market))
}

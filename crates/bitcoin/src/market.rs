//! The going fee rate.

use std::time::Duration;

use bdk_wallet::bitcoin::Amount;
use bdk_wallet::bitcoin::amount::serde::as_btc;
use sendonce_chain::Cached;
use sendonce_chain::rpc::{Call, Providers, RpcError, decode};
use sendonce_core::port::Market;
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
    pub async fn current(&self, providers: &Providers, config: &Config, life: Duration) -> Result<Quote, RpcError> {
        self.0.get(life.max(QUOTE_LIFE), || ask(providers, config)).await
    }
}

async fn ask(providers: &Providers, config: &Config) -> Result<Quote, RpcError> {
    let calls = [
        Call::new("getblockcount", ()).expecting::<u64>(),
        Call::new("estimatesmartfee", [config.confirmation_target]).expecting::<Estimate>(),
        Call::new("getmempoolinfo", ()).expecting::<Mempool>(),
        Call::new("getnetworkinfo", ()).expecting::<Relay>(),
    ];
    let [height, estimate, mempool, relay] = &providers.first_answer(&calls).await[..] else {
        return Err(RpcError::Garbage("a call got no reply".into()));
    };
    let estimate = match decode::<Estimate>(estimate) {
        Ok(estimate) => estimate.feerate,
        // A node may have its estimator switched off.
        Err(RpcError::Node(_)) => None,
        Err(error) => return Err(error),
    };
    let least = decode::<Mempool>(mempool)?.mempoolminfee.to_sat().max(config.fee_floor);
    let market = Market {
        base: estimate.map_or(0, Amount::to_sat).max(least),
        tip: decode::<Relay>(relay)?.incrementalfee.to_sat(),
        one_price: true,
    };
    Ok((decode(height)?, market))
}

//! The going fee rate.

use std::time::Duration;

use bdk_wallet::bitcoin::Amount;
use bdk_wallet::bitcoin::amount::serde::as_btc;
use sendonce_chain::rpc::{Call, Providers, RpcError, decode};
use sendonce_core::port::Market;
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::settings::Config;

const QUOTE_LIFE: Duration = Duration::from_secs(1);
/// One input and one output, of the largest kinds that a wallet has.
const CANCEL_VBYTES: u64 = 122;

/// The head's height, and the market there.
type Quote = Result<(u64, Market), RpcError>;

/// Lets a burst of requests share one answer, or one failure.
#[derive(Default)]
pub struct Quotes(Mutex<Option<(Instant, Quote)>>);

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
    pub async fn current(&self, providers: &Providers, config: &Config) -> Quote {
        let mut last = self.0.lock().await;
        if let Some((_, quote)) = last.as_ref().filter(|(at, _)| at.elapsed() < QUOTE_LIFE) {
            return quote.clone();
        }
        let quote = ask(providers, config).await;
        *last = Some((Instant::now(), quote.clone()));
        quote
    }
}

async fn ask(providers: &Providers, config: &Config) -> Quote {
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
        cancel_units: CANCEL_VBYTES,
    };
    Ok((decode(height)?, market))
}

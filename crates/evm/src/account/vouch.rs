//! Can the providers vouch that the wallet has sent nothing beyond what they show? Not if they show an old chain.

use sendonce_chain::follower::Header;
use sendonce_chain::rpc::{Call, Provider, decode};
use sendonce_core::Millis;
use sendonce_core::port::Vouch;
use sendonce_core::rules::SECOND;
use serde_json::Value;

use crate::network::Network;
use crate::settings::Defaults;

/// Every public chain that sendonce knows is far above this. A lower one with its id is a local imitation.
const HEIGHT_OF_A_PUBLIC_CHAIN: u64 = 100_000;

pub async fn vouch(network: &Network, now: Millis) -> Vouch {
    let heads = network.follower.heads().await;
    let is_anyone_silent = heads.len() < network.providers.list().len();
    let mut best = Vouch::No;
    for (provider, head) in &heads {
        if best < Vouch::Yes {
            best = best.max(vouch_of(network, provider, head, now).await);
        }
    }
    if is_anyone_silent { best.min(Vouch::Unsure) } else { best }
}

async fn vouch_of(network: &Network, provider: &Provider, head: &Header, now: Millis) -> Vouch {
    let ask = async |method| decode::<Value>(&network.methods.ask(provider, Call::new(method, ())).await?).ok();
    if ask("eth_syncing").await.is_some_and(|progress| progress.is_object()) {
        return Vouch::No;
    }
    let age = head.timestamp.map_or(0, |seconds| now.saturating_sub(seconds.saturating_mul(SECOND)));
    match block_time(network, head).map(|block_time| Vouch::by_age(age, block_time)) {
        None | Some(Vouch::Yes) => Vouch::Yes,
        // A development node that was forked from a public chain has that chain's past, and mines on demand.
        Some(_) if ask("hardhat_getAutomine").await == Some(Value::Bool(true)) => Vouch::Yes,
        Some(vouch) => vouch,
    }
}

/// None on a chain that mines on demand. It goes by past blocks, which a stalled node still shows.
fn block_time(network: &Network, head: &Header) -> Option<Millis> {
    let (defaults, shown) = (Defaults::of(network.chain_id), network.follower.regular_block_time());
    if defaults.title.is_some() && head.height >= HEIGHT_OF_A_PUBLIC_CHAIN {
        return shown.max(Some(defaults.block_time));
    }
    // A script can use a development chain at a regular pace, but then each block holds a transaction.
    shown.filter(|_| head.is_empty || !defaults.is_for_development)
}

use sendonce_core::port::Vouch;
use sendonce_sandbox::{Mining, Options, Sandbox};

use super::*;

/// A chain that has made these blocks, two seconds apart.
fn chain_with(blocks: u64, mining: Mining) -> Sandbox {
    let chain = Sandbox::start(Options { mining, ..Options::default() }).unwrap();
    for _ in 0..blocks {
        chain.advance_time(Duration::from_secs(2));
        chain.mine(1);
    }
    chain
}

/// What a new account says when the newest block is this many seconds old.
async fn vouch_after(seconds: u64, urls: &[&str]) -> Vouch {
    let account = account(&kit::Wallet::random(), urls, &[]);
    let (_, head) = account.observer.network.follower.heads().await.remove(0);
    crate::account::vouch::vouch(&account.observer.network, (head.timestamp.unwrap() + seconds) * 1_000).await
}

#[tokio::test]
async fn a_stalled_node_of_a_steady_chain_cannot_vouch_and_an_idle_development_node_can() {
    let (stalled, idle) = (chain_with(20, Mining::Manual), chain_with(0, Mining::Instant));
    for (age, expected) in [(5, Vouch::Yes), (7, Vouch::Unsure), (60, Vouch::Unsure), (61, Vouch::No)] {
        assert_eq!(vouch_after(age, &[&stalled.url()]).await, expected, "after {age} s");
    }
    assert_eq!(vouch_after(3_600, &[&idle.url()]).await, Vouch::Yes);

    let anvil = Anvil::with_args(&[]).await;
    anvil.rpc("anvil_mine", json!([20, 12])).await;
    assert_eq!(vouch_after(3_600, &[anvil.url()]).await, Vouch::Yes);
}

#[tokio::test]
async fn a_node_that_is_syncing_cannot_vouch_and_a_silent_one_leaves_the_others_unsure() {
    let chain = chain_with(20, Mining::Manual);
    let (url, other) = (chain.url(), Proxy::start(&chain.url()).await);
    other.on_method("eth_syncing", |_| kit::Action::Answer(kit::Answer::Result(json!({ "currentBlock": "0x1" }))));
    assert_eq!(vouch_after(0, &[other.url()]).await, Vouch::No);
    assert_eq!(vouch_after(0, &[other.url(), &url]).await, Vouch::Yes);
    other.set_fault(kit::Fault::Down);
    assert_eq!(vouch_after(0, &[other.url(), &url]).await, Vouch::Unsure);
}

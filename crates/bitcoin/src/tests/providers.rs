//! Nodes that are wrong, behind or silent, and what they say of fees.

use sendonce_chain::Depth;
use sendonce_testkit::{Action as Rule, Answer as Reply, Proxy};

use super::*;

#[tokio::test]
async fn a_node_on_another_network_is_never_used() {
    let node = node().await;
    let proxy = Proxy::start(node.url()).await;
    proxy.on_method("getblockchaininfo", |_| Rule::Answer(Reply::Result(json!({"chain": "main"}))));
    for network in ["mainnet", "signet", "regtest"] {
        let chain = BitcoinChain::new(settings(network, &[proxy.url()])).unwrap();
        let problem = chain.simulate("", &Action::default(), Depth::Decide).await.unwrap_err();
        assert!(problem.to_string().contains(&format!("is not on Bitcoin {network}")), "{problem}");
        let wallet = BitcoinWallet::new(chain, generate_descriptor(network).unwrap()).unwrap();
        assert!(wallet.open(&[]).unwrap().look(Look::default()).await.is_none());
    }
    assert_eq!(Vec::from_iter(proxy.counts().into_keys()), ["getblockchaininfo", "getblockhash"]);
}

#[tokio::test]
async fn the_rate_is_the_estimate_or_the_floor_and_never_under_the_mempools() {
    let node = node().await;
    let proxy = Proxy::start(node.url()).await;
    let base = async || {
        let floor = BitcoinSettings {
            min_fee_sat_vb: sendonce_core::Decimal::parse("2.5").ok(),
            ..settings("regtest", &[proxy.url()])
        };
        let chain = BitcoinChain::new(floor).unwrap();
        let market = chain.simulate("", &Action::default(), Depth::Decide).await.unwrap().market;
        assert!(market.one_price && market.tip > 0);
        market.base
    };
    assert_eq!(base().await, 2_500);
    proxy.on_method("estimatesmartfee", |_| Rule::Answer(Reply::Result(json!({"feerate": 0.00012345}))));
    assert_eq!(base().await, 12_345);
    proxy.on_method("getmempoolinfo", |_| Rule::Answer(Reply::Result(json!({"mempoolminfee": 0.00004}))));
    assert_eq!(base().await, 4_000);
}

#[tokio::test]
async fn a_burst_of_requests_shares_its_quotes() {
    let node = node().await;
    let proxy = Proxy::start(node.url()).await;
    let chain = BitcoinChain::new(settings("regtest", &[proxy.url()])).unwrap();
    for _ in 0..1_000 {
        chain.simulate("", &Action::default(), Depth::Decide).await.unwrap();
    }
    assert!(proxy.count("estimatesmartfee") < 100);
}

#[tokio::test]
async fn a_node_that_lags_is_not_taken_for_a_reorg() {
    let (ahead, behind) = (node().await, node().await);
    let mut rig = Rig::through(&ahead, &[behind.url(), ahead.url()], &one_key("wpkh"));
    let coin = rig.deposit(0).await;
    while rig.look().await.sights.len() < 2 {}
    let view = rig.look().await;
    assert!(view.sights[0].provider.starts_with("2:") && coins(&view) == [coin]);

    let mut alone = Rig::new(&behind, &rig.descriptor);
    alone.memos = rig.memos;
    alone.restart();
    assert!(alone.try_look().await.is_none());
}

#[tokio::test]
async fn a_lost_reply_is_no_refusal_and_the_payment_is_still_found() {
    let node = node().await;
    let proxy = Proxy::start(node.url()).await;
    let mut rig = Rig::through(&node, &[proxy.url()], &one_key("wpkh"));
    let [coin] = rig.fund().await;
    proxy.on_send(|_| Rule::ForwardThenDrop);
    let signed = rig.sign(rig.draft(Purpose::Pay, &[coin], &[bitcoin_recipient(0)], FEE).await).await;
    assert_eq!(rig.offer(&signed).await, Answer::Unknown);
    assert_eq!(rig.look().await.pooled[&0], signed.hash);
}

/// Where the node is too old for these two answers, the proxy gives them in the shape that Bitcoin Core documents.
#[tokio::test]
async fn a_newer_node_is_asked_who_spends_a_coin_and_whose_coin_was_spent() {
    let node = node().await;
    let proxy = Proxy::start(node.url()).await;
    let mut payer = Rig::new(&node, &one_key("tr"));
    let [source] = payer.fund().await;
    let mut rig = Rig::through(&node, &[proxy.url()], &one_key("tr"));
    let to = [rig.wallet.address().parse::<Address<_>>().unwrap().assume_checked()];
    payer.send(payer.draft(Purpose::Pay, &[source], &to, FEE).await).await;
    node.mine(2).await;
    let told = json!({"vin": [{"prevout": {"scriptPubKey": {"hex": payer.script(0)}}}]});
    proxy.on_method("getrawtransaction", move |call| {
        if call.params[1] == 2 { Rule::Answer(Reply::Result(told.clone())) } else { Rule::Forward }
    });
    let view = rig.look().await;
    assert!(!view.sent_outside, "a deposit from a taproot wallet is not change");

    let mut twin = rig.twin().await;
    let outside = twin.send(twin.draft(Purpose::Cancel, &usable(&view), &[], FEE).await).await;
    let told = json!([{"spendingtxid": txid(outside.hash)}]);
    proxy.on_method("gettxspendingprevout", move |_| Rule::Answer(Reply::Result(told.clone())));
    assert!(rig.look().await.sent_outside);
    assert_eq!(proxy.count("getrawmempool"), 0);
}

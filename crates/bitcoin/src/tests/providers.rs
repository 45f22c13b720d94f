//! Nodes that are wrong, behind or silent, and what they say of fees.

use sendonce_chain::Depth;
use sendonce_testkit::{Action as Rule, Answer as Reply};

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
        assert!(wallet.open(&[]).unwrap().ask(Query::Account(AccountQuery::default())).await.is_empty());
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
async fn a_lost_reply_is_no_refusal_and_the_payment_is_still_found() {
    let node = node().await;
    let proxy = Proxy::start(node.url()).await;
    let mut rig = Rig::through(&node, &[proxy.url()], &one_key("wpkh"));
    let [coin] = rig.fund().await;
    proxy.on_send(|_| Rule::ForwardThenDrop);
    let signed = rig.sign(rig.draft(Purpose::Pay, &[coin], &[bitcoin_recipient(0)], FEE).await).await;
    assert_eq!(rig.offer(&signed).await, Answer::Unknown);
    assert_eq!(rig.read().await.pooled[&0], signed.hash);
}

fn refusal() -> Rule {
    Rule::Answer(Reply::Error(-32_603, "not today".into()))
}

#[tokio::test]
async fn failing_fee_calls_hold_up_no_confirmation() {
    let (mut rig, proxy) = proxied(&one_key("wpkh")).await;
    let [coin] = rig.fund().await;
    let signed = rig.pay(&[coin], 0, FEE).await;
    rig.node.mine(1).await;
    proxy.on_method("getmempoolinfo", |_| refusal());
    assert!(rig.account.ask(Query::Fees).await.is_empty());
    assert_receipt(&rig.read().await, &signed, FEE);
}

#[tokio::test]
async fn failing_mempool_calls_hold_up_no_confirmation_and_lose_no_outside_use() {
    let (mut rig, proxy) = proxied(&one_key("wpkh")).await;
    let [coin, other] = rig.fund().await;
    let signed = rig.pay(&[coin], 0, FEE).await;
    rig.twin().await.pay(&[other], 1, FEE).await;
    rig.node.mine(40).await;
    proxy.on_method("gettxout", |_| refusal());
    assert!(rig.ask(true).await.is_empty(), "a starting lane must hear of the outside use first");
    let answer = rig.ask(false).await;
    let [Observation::Checkpoint(_), Observation::Spends(spends)] = &answer[..] else { panic!("{answer:?}") };
    assert_eq!((spends.found[0].1.tx, spends.tips[0].head), (signed.hash, rig.node.height().await));

    rig.ask(false).await;
    proxy.heal();
    rig.restart();
    assert!(rig.read().await.sent_outside);
    assert!(!rig.read().await.sent_outside);
}

#[tokio::test]
async fn change_that_a_scan_found_is_reported_after_failing_mempool_calls_and_a_restart() {
    let (mut lost, proxy) = proxied(&one_key("wpkh")).await;
    let [coin] = lost.fund().await;
    lost.pay(&[coin], 0, FEE).await;
    lost.node.mine(1).await;
    let mut rig = Rig::through(&lost.node, &[proxy.url()], &lost.descriptor);
    proxy.on_method("gettxout", |_| refusal());
    assert!(matches!(rig.ask(false).await[..], [Observation::Checkpoint(_), Observation::Spends(_)]));
    proxy.heal();
    rig.restart();
    assert!(rig.read().await.sent_outside);
}

/// The proxy answers as Bitcoin Core 24 documents.
#[tokio::test]
async fn a_newer_node_is_not_asked_about_each_coin_again() {
    let (mut rig, proxy) = proxied(&one_key("wpkh")).await;
    let held: [Coin; 8] = rig.fund().await;
    let signed = rig.pay(&held[..1], 0, FEE).await;
    let (spent, spender) = (json!(txid(held[0].outpoint.tx)), txid(signed.hash));
    proxy.on_method("gettxspendingprevout", move |call| {
        let mut outputs = call.params[0].clone();
        for output in outputs.as_array_mut().unwrap().iter_mut().filter(|output| output["txid"] == spent) {
            output["spendingtxid"] = json!(spender);
        }
        Rule::Answer(Reply::Result(outputs))
    });
    let before = proxy.count("gettxout");
    let free = usable(&rig.read().await);
    assert!(free.len() == 7 && !free.contains(&held[0]));
    assert_eq!(proxy.count("gettxout") - before, 1);
}

#[tokio::test]
async fn a_node_that_is_still_syncing_is_no_answer() {
    let node = node().await;
    let proxy = Proxy::start(node.url()).await;
    let genesis = bdk_wallet::bitcoin::constants::genesis_block(Network::Signet).block_hash();
    let rule = move |is_syncing: bool| {
        move |call: &sendonce_testkit::Call| match call.method.as_str() {
            "getblockhash" => Rule::Answer(Reply::Result(json!(genesis))),
            _ => Rule::rewrite(move |mut info| {
                info["initialblockdownload"] = json!(is_syncing);
                info
            }),
        }
    };
    let chain = BitcoinChain::new(settings("signet", &[proxy.url()])).unwrap();
    proxy.set_rule(rule(true));
    assert!(chain.follower().heads().await.is_empty());
    proxy.set_rule(rule(false));
    assert_eq!(chain.follower().heads().await[0].1.height, node.height().await);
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
    let seen = rig.read().await;
    assert!(!seen.sent_outside, "a deposit from a taproot wallet is not change");

    let mut twin = rig.twin().await;
    let outside = twin.send(twin.draft(Purpose::Cancel, &usable(&seen), &[], FEE).await).await;
    let told = json!([{"spendingtxid": txid(outside.hash)}]);
    proxy.on_method("gettxspendingprevout", move |_| Rule::Answer(Reply::Result(told.clone())));
    assert!(rig.read().await.sent_outside);
    assert_eq!(proxy.count("getrawmempool"), 0);
}

//! What is refused: bad requests, requests over a cap, and nodes of another network.

use bdk_wallet::bitcoin::{Address, Network};
use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn bad_input_names_its_field_makes_no_transaction_and_leaves_the_key_unused() {
    let rig = Rig::with(&[COIN], "").await;
    let good = rig.server.transfer_body(bitcoin_recipient(0), AMOUNT);
    let on = |network| Address::from_script(&script(0), network).unwrap().to_string();
    let mut mistyped = on(Network::Regtest);
    let last = mistyped.pop();
    mistyped.push(if last == Some('q') { 'p' } else { 'q' });
    for (field, value) in [
        ("recipientAddress", on(Network::Bitcoin)),
        ("recipientAddress", on(Network::Signet)),
        ("recipientAddress", mistyped),
        ("recipientAddress", sendonce_testkit::recipient(0).to_string()),
        ("amount", "0.00000329".into()),
        ("amount", "0.001000001".into()),
        ("amount", "0".into()),
        ("amount", "1.00000001".into()),
        // Nothing would be left for the fee.
        ("amount", "1".into()),
        ("tokenAddress", sendonce_testkit::recipient(0).to_string()),
    ] {
        let refusal = rig.server.write(TRANSFER, &key(0), &with(&good, json!({ field: value }))).await;
        assert_eq!(refusal.expect_status(400)["field"], field, "{value}");
    }
    let call = json!({ "network": "btc", "contractAddress": on(Network::Regtest), "data": "0x00" });
    assert_eq!(
        rig.server.write("/api/execute/contract-call", &key(0), &call).await.expect_status(400)["field"],
        "network"
    );
    let dry_run = rig.server.write(TRANSFER, &key(0), &with(&good, json!({ "simulate": true, "amount": "0.5" }))).await;
    assert_eq!(dry_run.expect_status(200)["balance"], "1");
    assert!(rig.offered().is_empty());
    assert_eq!(rig.node.utxos(&rig.wallet.script).await, rig.coins);

    rig.mine_until(&rig.pay(0).await, "confirmed").await;
    rig.assert_paid_once(0..1).await;
}

#[tokio::test]
async fn caps_and_recipient_lists_hold_on_bitcoin() {
    let rig = Rig::with(&[COIN], "").await;
    let cap = |amount: &str| json!([{ "chain": "btc", "asset": "native", "amount": amount }]);
    let friends: Vec<_> = (0..20).map(|index| bitcoin_recipient(index).to_string().to_uppercase()).collect();
    let settings = json!({ "dailyCaps": cap("0.005"), "txCaps": cap(AMOUNT), "allowRecipients": friends });
    let agent = Key::create(&rig.server, settings.clone()).await;
    let thrifty = Key::create(&rig.server, with(&settings, json!({ "feeBudgets": cap("0.000001") }))).await;
    assert_refused_by(agent.transfer("unused", bitcoin_recipient(20), AMOUNT).await, "allow_recipient");
    assert_refused_by(agent.transfer("unused", bitcoin_recipient(0), "0.00100001").await, "transaction_cap");
    assert_refused_by(thrifty.transfer("unused", bitcoin_recipient(0), AMOUNT).await, "fee_budget");

    let pay = |index: usize| {
        let request = agent.request(sendonce_testkit::Method::POST, TRANSFER).header("Prefer", "respond-async");
        let body = agent.transfer_body(bitcoin_recipient(index), AMOUNT);
        sendonce_testkit::Reply::to(request.header("Idempotency-Key", key(index)).json(&body))
    };
    for reply in join_all((0..20).map(pay)).await.into_iter().map(Result::unwrap) {
        match reply.status {
            202 => drop(rig.mine_until(&reply.id(), "confirmed").await),
            _ => assert_refused_by(reply, "daily_cap"),
        }
    }
    let paid = rig.node.utxos_of_each(&(0..21).map(script).collect::<Vec<_>>()).await.concat();
    assert_eq!(paid.iter().map(|utxo| utxo.sats).collect::<Vec<_>>(), [SATS; 5]);
    assert_eq!(agent.used(&rig.server, "dailyCaps").await, "0.005");
}

#[tokio::test]
async fn a_node_on_another_network_is_never_used() {
    let rig = Rig::with(&[COIN], "chains.btc.bitcoin = 'signet'").await;
    let to = Address::from_script(&script(0), Network::Signet).unwrap();
    rig.server.transfer("first", to, AMOUNT).await.expect_status(503);
    let provider = &rig.wallet_info().await["providers"][0];
    assert!(
        provider["healthy"] == false && provider["error"].to_string().contains("not on Bitcoin signet"),
        "{provider}"
    );
    assert_eq!(rig.proxy.counts().into_keys().collect::<Vec<_>>(), ["getblockhash"]);
}

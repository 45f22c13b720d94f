//! A day of mixed work on two chains, and books that must agree with the balances to the last unit.

use std::collections::BTreeMap;

use sendonce_core::Decimal;
use sendonce_sandbox::{Sandbox, TOKEN};
use sendonce_testkit::{Server, U256, eventually, recipient};
use serde_json::{Value, json};

use super::{COIN, Rig, SATS, assert_outputs, pays, script};
use crate::faults::stage::sandbox;
use crate::rig::{CONTRACT_CALL, TRANSFER, with};

/// In the smallest units, by chain and asset.
type Sums = BTreeMap<(String, String), U256>;

fn add(sums: &mut Sums, chain: &str, asset: &str, amount: &str) {
    let decimals = match (chain, asset) {
        ("btc", _) => 8,
        (_, "native") => 18,
        _ => 6,
    };
    if !amount.is_empty() {
        *sums.entry((chain.into(), asset.into())).or_default() +=
            Decimal::parse(amount).unwrap().to_units(decimals).unwrap();
    }
}

async fn reported(server: &Server, flags: &[&str]) -> Sums {
    let report = server.cli(&[&["report", "--json"], flags].concat()).await.success().json();
    assert_eq!(report["unsettled"], json!([]));
    let mut sums = Sums::new();
    for row in ["totals", "fees"].iter().flat_map(|part| report[part].as_array().unwrap()) {
        let text = |name: &str| row[name].as_str().unwrap_or("native");
        add(&mut sums, text("chain"), text("asset"), text("amount"));
    }
    sums
}

async fn exported(server: &Server) -> Sums {
    let text = server.cli(&["ex", "export"]).await.success().stdout;
    let mut sums = Sums::new();
    for row in csv::Reader::from_reader(text.as_bytes()).deserialize::<BTreeMap<String, String>>() {
        let row = row.unwrap();
        let chain = if row["network"] == "btc" { "btc" } else { "local" };
        assert!(!row["idempotencyKey"].is_empty(), "{row:?}");
        for (asset, column) in [("native", "coinPaid"), ("native", "fee"), (row["token"].as_str(), "tokenPaid")] {
            add(&mut sums, chain, asset, &row[column]);
        }
    }
    sums
}

async fn retry(server: &Server, id: &str) -> String {
    let request = server.request(sendonce_testkit::Method::POST, &format!("/api/execute/{id}/retry"));
    sendonce_testkit::Reply::to(request.header("prefer", "respond-async")).await.unwrap().id()
}

async fn decide(server: &Server, id: &str, decision: &str, body: Value) {
    server.post(&format!("/api/execute/{id}/{decision}"), &body).await.expect_status(200);
}

async fn work_on_evm(server: &Server, chain: &Sandbox) {
    let send = async |key: &str, index: usize, fields: Value| {
        let body = json!({ "network": "local", "recipientAddress": recipient(index), "amount": "1.000001" });
        server.write_until_accepted(TRANSFER, key, &with(&body, fields)).await
    };
    let approval = json!({ "network": "local", "contractAddress": "usdc", "functionName": "approve", "functionArgs": [recipient(9), "5000000"] });
    server.wait_for_state(&server.write_until_accepted(CONTRACT_CALL, "approval", &approval).await, "confirmed").await;

    chain.hold(true);
    let coin = send("coin", 0, json!({ "metadata": { "order": "17" } })).await;
    let token = send("token", 1, json!({ "token": "USDC" })).await;
    let reverted = send("reverts", 2, json!({ "gasLimitMultiplier": "2" })).await;
    let cancelled = send("cancelled", 3, json!({ "token": "USDC", "metadata": { "order": "18" } })).await;
    eventually("four in the pool", async || chain.pooled().len() == 4).await;
    decide(server, &cancelled, "cancel", json!({})).await;
    let has = async |id: &str, words: &str, times| {
        server.get(&format!("/api/execute/{id}/history")).await.text.matches(words).count() >= times
    };
    eventually("a bump", async || has(&coin, "acknowledged", 2).await).await;
    eventually("the cancel", async || {
        let history = server.get(&format!("/api/execute/{cancelled}/history")).await.json;
        let cancels =
            history["entries"].as_array().unwrap().iter().filter(|entry| entry["terms"]["purpose"] == "cancel");
        cancels.filter_map(|entry| entry["hash"].as_str()?.parse().ok()).any(|hash| chain.pooled().contains(&hash))
    })
    .await;
    chain.set_code(recipient(2), [0x5f, 0x5f, 0xfd]);
    chain.hold(false);
    for (id, state) in [(&token, "confirmed"), (&reverted, "reverted"), (&cancelled, "cancelled")] {
        let status = server.wait_for(id, |status| status["final"] == true).await;
        assert!(status["state"] == state && status["fee"] != "0", "{status}");
    }
    let again = server.wait_for_state(&retry(server, &cancelled).await, "confirmed").await;
    assert_eq!(again["metadata"], json!({ "order": "18" }));
}

async fn work_on_bitcoin(rig: &Rig) {
    let pay = async |index: usize| {
        let body = json!({ "network": "btc", "recipientAddress": sendonce_testkit::bitcoin_recipient(index), "amount": "0.001" });
        rig.server.write_until_accepted(TRANSFER, &format!("btc-{index}"), &body).await
    };
    let batch = rig.in_one_batch(futures_util::future::join_all((0..7).map(pay))).await;
    let first = rig.pooled(|_| true).await.compute_txid();
    decide(&rig.server, &batch[0], "bump", json!({ "feeRate": "7.3" })).await;
    rig.pooled(|tx| tx.compute_txid() != first).await;
    rig.mine_until(&batch[0], "confirmed").await;

    let batch = rig.in_one_batch(futures_util::future::join_all((7..10).map(pay))).await;
    rig.pooled(|tx| pays(tx, &script(7))).await;
    decide(&rig.server, &batch[0], "cancel", json!({})).await;
    rig.pooled(|tx| !pays(tx, &script(7))).await;
    assert_eq!(rig.mine_until_it(&batch[0], |status| status["final"] == true).await["state"], "cancelled");
    rig.mine_until(&retry(&rig.server, &batch[0]).await, "confirmed").await;
    assert_outputs(&rig.node, 0..8, &[SATS]).await;
}

#[tokio::test]
async fn the_report_and_the_export_equal_the_fall_in_the_balances() {
    let rig = Rig::with(&[COIN, COIN], "chains.btc.finality_depth = 3").await;
    let (chain, wallet) = (sandbox(|_| {}), sendonce_testkit::Wallet::random());
    let (coins, tokens) = (U256::from(10).pow(U256::from(20)), U256::from(50_000_000));
    chain.fund(wallet.address, coins.to());
    chain.mint(wallet.address, tokens.to());
    let builder = crate::rig::server().evm(&chain.url(), &wallet).bitcoin(rig.proxy.url(), &rig.wallet.descriptor);
    let config = format!("chains.btc.finality_depth = 3\nchains.local.tokens.USDC.address = '{TOKEN}'");
    rig.server.terminate().await;
    let rig = Rig { server: builder.config(&config).start().await, ..rig };

    work_on_evm(&rig.server, &chain).await;
    work_on_bitcoin(&rig).await;

    let held: u64 = rig.node.utxos(&rig.wallet.script).await.iter().map(|coin| coin.sats).sum();
    let fall = Sums::from([
        (("btc".into(), "native".into()), U256::from(2 * COIN - held)),
        (("local".into(), "native".into()), coins - chain.balance(wallet.address)),
        (("local".into(), "USDC".into()), tokens - chain.token_balance(TOKEN, wallet.address).unwrap()),
    ]);
    assert_eq!(reported(&rig.server, &["--since", "2020-01-01", "--until", "2999-01-01"]).await, fall);
    assert_eq!(exported(&rig.server).await, fall);
    assert_eq!(reported(&rig.server, &["--until", "2020-01-01"]).await, Sums::new());
    assert!(reported(&rig.server, &["--token", "btc"]).await.into_iter().eq(fall.into_iter().take(1)));
    let failed = rig.server.get("/api/report").await.expect_status(200)["failed"].take();
    assert_eq!((&failed[0]["amount"], &failed[1]["amount"]), (&json!("0.002"), &json!("1.000001")));
    rig.server.cli(&["audit"]).await.success();
}

//! `audit`: quiet after honest work, and loud about anything planted.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use alloy_primitives::{hex, keccak256};
use bdk_wallet::bitcoin::consensus::encode::serialize_hex;
use bdk_wallet::bitcoin::secp256k1::{Message, Secp256k1};
use bdk_wallet::bitcoin::sighash::SighashCache;
use bdk_wallet::bitcoin::{self, Amount, EcdsaSighashType, Transaction, TxIn, TxOut, Witness};
use sendonce_testkit::{
    Action, Answer, Anvil, BitcoinWallet, CHAIN_ID, Fault, Output, Regtest, Server, bitcoin_recipient, eventually,
    recipient,
};
use serde_json::{Value, json};
use sqlx::{Connection, SqliteConnection};

use crate::rig::{AMOUNT, Rig, TRANSFER, key, server, token_transfer, with};

/// Without the wallets' secrets.
pub async fn audit(server: &Server, exit_code: i32) -> Value {
    let mut command = server.command(&["audit", "--json"]);
    command.env_remove("HOT_WALLET_KEY").env_remove("DESCRIPTOR");
    let output = Output::of(command).await;
    assert_eq!(output.code, Some(exit_code), "{output:?}");
    output.json()
}

#[track_caller]
pub fn assert_lists(findings: &Value, parts: &[&str]) {
    let has_all = |finding: &Value| parts.iter().all(|part| finding.as_str().unwrap().contains(part));
    assert!(findings["listed"].as_array().unwrap().iter().any(has_all), "no {parts:?} in {findings:#}");
}

async fn pay_from_outside(rig: &Rig, index: usize) -> String {
    rig.node.impersonate(rig.wallet.address).await;
    let payment = json!({ "from": rig.wallet.address, "to": recipient(index), "value": "0x1" });
    rig.node.transact(payment).await["transactionHash"].as_str().unwrap().into()
}

#[tokio::test]
async fn it_is_clean_after_payments_a_revert_and_a_cancel() {
    let rig = Rig::start().await;
    let token = rig.token().await;
    rig.server.wait_for_state(&rig.pay(0).await, "confirmed").await;
    let paid = rig.server.write_until_accepted(TRANSFER, "token", &token_transfer(&token, recipient(1), "5")).await;
    rig.server.wait_for_state(&paid, "confirmed").await;

    rig.node.set_automine(false).await;
    let (reverted, cancelled) = (rig.pay(2).await, rig.pay(3).await);
    let first = rig.server.wait_for_state(&cancelled, "sent_unmined").await["transactionHash"].clone();
    rig.server.wait_for_state(&reverted, "sent_unmined").await;
    assert_eq!(audit(&rig.server, 0).await["unsettled"], 2);
    rig.server.cli(&["cancel", &cancelled, "--note", "test", "--yes"]).await;
    let pooled = async || rig.node.rpc("eth_getTransactionByHash", json!([first])).await;
    eventually("the cancel to replace the payment", async || pooled().await.is_null()).await;
    rig.node.rpc("anvil_setCode", json!([recipient(2), "0xfe"])).await;
    rig.node.mine(1).await;
    rig.server.wait_for_state(&reverted, "reverted").await;
    rig.server.wait_for_state(&cancelled, "cancelled").await;

    let report = audit(&rig.server, 0).await;
    assert_eq!([&report["executions"], &report["verified"]], [4, 4], "{report:#}");
}

#[tokio::test]
async fn it_raises_no_alarm_while_payments_are_being_made() {
    let (rig, done) = (Rig::start().await, AtomicBool::new(false));
    rig.server.wait_for_state(&rig.pay(0).await, "confirmed").await;
    let paying = async {
        for index in (1..).take_while(|_| !done.load(Relaxed)) {
            rig.server.transfer(&key(index), recipient(index), AMOUNT).await.expect_status(202);
        }
    };
    let auditing = async {
        let mut verified = Vec::new();
        while verified.len() < 5 || verified.first() == verified.last() {
            verified.push(audit(&rig.server, 0).await["verified"].as_u64());
        }
        done.store(true, Relaxed);
    };
    tokio::join!(paying, auditing);
}

#[tokio::test]
async fn it_finds_outside_transactions_and_goes_on_listing_them_once_dismissed() {
    let rig = Rig::start().await;
    rig.server.wait_for_state(&rig.pay(0).await, "confirmed").await;
    // A running server would read them itself.
    rig.server.terminate().await;
    let planted = [pay_from_outside(&rig, 100).await, pay_from_outside(&rig, 101).await];
    let report = audit(&rig.server, 1).await;
    assert_eq!(report["differences"]["count"], 2, "{report:#}");
    planted.iter().for_each(|hash| assert_lists(&report["differences"], &[hash, "main on local"]));

    rig.server.restart().await;
    rig.server.cli(&["wallet", "unpause", "main", "--since-block", "0", "--dismiss-all", "--yes"]).await.success();
    let report = audit(&rig.server, 0).await;
    planted.iter().for_each(|hash| assert_lists(&report["notes"], &[hash, "dismissed"]));
}

#[tokio::test]
async fn it_finds_an_outside_transaction_in_one_of_our_slots_that_the_server_has_not_seen() {
    let rig = Rig::start().await;
    rig.node.set_automine(false).await;
    rig.server.wait_for_state(&rig.pay(0).await, "sent_unmined").await;
    rig.server.kill();
    rig.node.rpc("anvil_dropAllTransactions", json!([])).await;
    rig.node.set_automine(true).await;
    let planted = pay_from_outside(&rig, 100).await;
    assert_lists(&audit(&rig.server, 1).await["differences"], &[&planted]);
}

#[tokio::test]
async fn it_finds_an_outcome_that_the_chain_no_longer_shows() {
    let rig = Rig::start().await;
    rig.server.wait_for_state(&rig.pay(0).await, "confirmed").await;
    let before = rig.node.rpc("evm_snapshot", json!([])).await;
    let id = rig.pay(1).await;
    rig.server.wait_for_state(&id, "confirmed").await;
    rig.server.terminate().await;
    rig.node.rpc("evm_revert", json!([before])).await;
    assert_lists(&audit(&rig.server, 3).await["unchecked"], &[&id, "no provider has block"]);

    rig.node.mine(3).await;
    let report = audit(&rig.server, 1).await;
    assert_lists(&report["differences"], &[&id, "no longer in the chain"]);
    assert_eq!([&report["verified"], &report["differences"]["count"]], [1, 1]);
}

#[tokio::test]
async fn it_checks_the_effect_and_says_what_it_could_not_check() {
    let rig = Rig::start().await;
    let body = token_transfer(&rig.token().await, recipient(0), "5");
    let id = rig.server.write_until_accepted(TRANSFER, "token", &body).await;
    rig.server.wait_for_state(&id, "confirmed").await;
    rig.server.terminate().await;

    let without_logs = |mut receipt: Value| {
        receipt["logs"] = json!([]);
        receipt
    };
    rig.proxy.on_method("eth_getTransactionReceipt", move |_| Action::rewrite(without_logs));
    assert_lists(&audit(&rig.server, 1).await["differences"], &[&id, "logged no Transfer"]);

    rig.proxy.heal();
    rig.proxy.set_fault(Fault::Down);
    let report = audit(&rig.server, 3).await;
    assert_lists(&report["unchecked"], &[&id, "no provider answered"]);
    assert_eq!(report["verified"], 0);
}

/// Hedera gives such a receipt, and leaves the nonce unspent.
#[tokio::test]
async fn it_finds_the_bump_that_paid_after_a_first_attempt_with_a_failed_receipt() {
    let rig = Rig::start().await;
    let hash_of = |raw: &str| json!(keccak256(hex::decode(raw).unwrap()));
    rig.proxy.on_send(move |call| Action::Answer(Answer::Result(hash_of(call.params[0].as_str().unwrap()))));
    let id = rig.pay(0).await;
    let first = rig.server.wait_for_state(&id, "sent_unmined").await["transactionHash"].clone();
    let bump = || rig.proxy.raw_transactions().into_iter().find(|raw| hash_of(raw) != first);
    eventually("a bump", async || {
        rig.node.mine(1).await;
        bump().is_some()
    })
    .await;
    rig.server.kill();
    let paid = rig.node.rpc("eth_sendRawTransaction", json!([bump()])).await;
    let receipt = rig.node.receipt(paid.as_str().unwrap().parse().unwrap()).await;
    let failed = with(&receipt, json!({ "transactionHash": first, "status": "0x0" }));
    let show_receipts = |hides_the_bump: bool| {
        let (first, paid, failed) = (first.clone(), paid.clone(), failed.clone());
        rig.proxy.set_rule(move |call| match call.method.as_str() {
            "eth_getTransactionReceipt" if call.params[0] == first => Action::Answer(Answer::Result(failed.clone())),
            "eth_getTransactionReceipt" if hides_the_bump => Action::Answer(Answer::Result(Value::Null)),
            "eth_getBlockReceipts" => Action::Answer(Answer::Error(-32_601, "no such method".into())),
            // The server is misled only if the block, too, shows the first attempt in the bump's place.
            _ if hides_the_bump => {
                let (first, paid) = (first.to_string(), paid.to_string());
                Action::rewrite(move |result| result.to_string().replace(&paid, &first).parse().unwrap())
            }
            _ => Action::Forward,
        });
    };
    show_receipts(true);
    rig.server.restart().await;
    rig.server.wait_for_state(&id, "reverted").await;
    rig.server.terminate().await;

    show_receipts(false);
    rig.assert_paid_once(0..1).await;
    assert_lists(&audit(&rig.server, 1).await["differences"], &[&id, paid.as_str().unwrap(), "did the work after all"]);
}

#[tokio::test]
async fn it_finds_tampered_rows_and_rebuilds_only_look_up_tables() {
    let node = Anvil::start().await;
    let server = server().evm(node.url(), &node.funded_wallet().await).sqlite().start().await;
    let id = server.pay_until_accepted(&key(0), recipient(0), AMOUNT).await;
    server.wait_for_state(&id, "confirmed").await;
    server.terminate().await;
    let url = format!("sqlite://{}", server.folder().join("journal.db").display());
    let mut file = SqliteConnection::connect(&url).await.unwrap();

    sqlx::raw_sql("UPDATE executions SET state = state + 1").execute(&mut file).await.unwrap();
    assert_lists(&audit(&server, 1).await["differences"], &[&id, "stored state"]);
    server.cli(&["audit", "--rebuild"]).await.success();

    // The body is packed, but part of the recipient's address stands in it as it is.
    let mut body: Vec<u8> = sqlx::query_scalar("SELECT body FROM intents").fetch_one(&mut file).await.unwrap();
    let address = format!("{:x}", recipient(0));
    let at = body.windows(8).position(|part| address.as_bytes().windows(8).any(|own| own == part)).unwrap();
    body[at] = if body[at] == b'1' { b'2' } else { b'1' };
    sqlx::raw_sql("DROP TRIGGER no_update_intents").execute(&mut file).await.unwrap();
    sqlx::query("UPDATE intents SET body = ?").bind(body).execute(&mut file).await.unwrap();
    let differences = &audit(&server, 1).await["differences"];
    assert_lists(differences, &["intents", "altered"]);
    assert_lists(differences, &[&id, "not the recorded action"]);
    assert_eq!(server.cli(&["audit", "--rebuild"]).await.code, Some(1));
}

#[tokio::test]
async fn it_verifies_work_that_a_guard_settled() {
    let rig = Rig::start().await;
    let payout = rig.node.deploy("GuardedPayout", &[&rig.wallet.address]).await;
    rig.node.set_automine(false).await;
    let call = json!({
        "network": "local", "contractAddress": payout.address, "abi": payout.abi, "functionName": "pay",
        "functionArgs": ["$workId", recipient(0), "0"], "guard": true,
    });
    let id = rig.server.write_until_accepted("/api/execute/contract-call", "guarded", &call).await;
    let hash = rig.server.wait_for_state(&id, "sent_unmined").await["transactionHash"].clone();

    // Someone else speeds it up.
    let data = rig.node.rpc("eth_getTransactionByHash", json!([hash])).await["input"].clone();
    rig.node.impersonate(rig.wallet.address).await;
    let (from, to, price) = (rig.wallet.address, payout.address, "0x174876e800");
    rig.node
        .submit(json!({ "from": from, "to": to, "data": data, "nonce": "0x0", "gasPrice": price, "gas": "0x40000" }))
        .await;
    rig.node.mine(1).await;
    assert_ne!(rig.server.wait_for_state(&id, "confirmed").await["transactionHash"], hash);
    assert_eq!(audit(&rig.server, 0).await["verified"], 1);
}

#[tokio::test]
async fn it_verifies_relayed_work_and_does_not_count_the_relays_nonces_against_it() {
    let relay = Rig::start().await;
    let config = format!(
        "chains.local = {{ chain_id = {CHAIN_ID}, rpc = ['{}'] }}
         wallets.main.relay = {{ url = '{}', api_key_env = 'SENDONCE_ADMIN_KEY', address = '{}' }}",
        relay.node.url(),
        relay.server.url(),
        relay.wallet.address,
    );
    let server = server().config(&config).start().await;
    relay.server.wait_for_state(&relay.pay(0).await, "confirmed").await;
    server.wait_for_state(&server.pay_until_accepted(&key(1), recipient(1), AMOUNT).await, "confirmed").await;
    let report = audit(&server, 0).await;
    assert_eq!(report["verified"], 1);
    assert_lists(&report["notes"], &["a relay sends for it"]);
}

/// Spends the wallet's largest coin, as someone else who holds its key could.
async fn spend_from_outside(node: &Regtest, wallet: &BitcoinWallet) -> String {
    let coin = node.utxos(&wallet.script).await.into_iter().max_by_key(|coin| coin.sats).unwrap();
    let mut tx = Transaction {
        version: bitcoin::transaction::Version::TWO,
        lock_time: bitcoin::absolute::LockTime::ZERO,
        input: vec![TxIn { previous_output: coin.outpoint, ..TxIn::default() }],
        output: vec![TxOut {
            value: Amount::from_sat(coin.sats - 5_000),
            script_pubkey: bitcoin_recipient(99).script_pubkey(),
        }],
    };
    let (secp, value) = (Secp256k1::new(), Amount::from_sat(coin.sats));
    let digest = SighashCache::new(&tx).p2wpkh_signature_hash(0, &wallet.script, value, EcdsaSighashType::All).unwrap();
    let signature = bitcoin::ecdsa::Signature::sighash_all(secp.sign_ecdsa(&Message::from(digest), &wallet.key.inner));
    tx.input[0].witness = Witness::p2wpkh(&signature, &wallet.key.inner.public_key(&secp));
    node.rpc("sendrawtransaction", json!([serialize_hex(&tx)])).await.as_str().unwrap().into()
}

#[tokio::test]
async fn on_bitcoin_it_finds_an_outside_spend_and_an_orphaned_outcome() {
    let (node, wallet) = (Regtest::start().await, BitcoinWallet::random());
    node.fund(&wallet.script, 50_000_000).await;
    let server = server().bitcoin(node.url(), &wallet.descriptor).start().await;
    let id = server.pay_until_accepted(&key(0), bitcoin_recipient(0), AMOUNT).await;
    server.wait_for_state(&id, "sent_unmined").await;
    audit(&server, 0).await;
    let block = node.mine(1).await[0];
    server.wait_for_state(&id, "confirmed").await;
    assert_eq!(audit(&server, 0).await["verified"], 1);

    // Seen in the mempool, then in a block that the server has not read, and then through what the server recorded.
    server.terminate().await;
    let planted = spend_from_outside(&node, &wallet).await;
    assert_lists(&audit(&server, 1).await["differences"], &[&planted, "not mined"]);
    node.mine(1).await;
    assert_lists(&audit(&server, 1).await["differences"], &[&planted, "block"]);
    server.restart().await;
    eventually("the survey", async || server.get("/api/wallets").await.json["wallets"][0]["unexplainedCount"] == 1)
        .await;
    assert_eq!(audit(&server, 1).await["differences"]["count"], 1);

    // Reading back past blocks that the wallet has forgotten must not make strangers of its own payments.
    node.mine(40).await;
    for _ in 0..2 {
        server.cli(&["wallet", "unpause", "btc", "--since-block", "1", "--dismiss-all", "--yes"]).await.success();
        node.mine(40).await;
    }
    let report = audit(&server, 0).await;
    assert_lists(&report["notes"], &[&planted, "dismissed"]);
    assert_eq!(report["notes"]["count"], 1, "{report:#}");

    server.terminate().await;
    node.invalidate_block(block).await;
    node.mine_empty().await;
    assert_lists(&audit(&server, 1).await["differences"], &[&id, "no longer in the chain"]);
}

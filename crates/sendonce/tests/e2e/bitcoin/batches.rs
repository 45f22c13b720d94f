//! Batches, their outputs and their coins.

use std::time::{Duration, Instant};

use bdk_wallet::bitcoin::bip32::Xpriv;
use bdk_wallet::bitcoin::{Address, CompressedPublicKey, Network};
use bdk_wallet::miniscript::Descriptor;

use super::*;

#[tokio::test]
async fn waiting_payments_share_a_transaction_and_each_status_names_its_own_output() {
    let rig = Rig::with(&[COIN, COIN], "chains.btc.batch_interval = '1h'").await;
    let (secp, network) = (Secp256k1::new(), Network::Regtest);
    let public = CompressedPublicKey::from_private_key(&secp, &BitcoinWallet::random().key).unwrap();
    let payments = [
        (Address::p2pkh(public, network), "0.00000546", 546),
        (Address::p2shwpkh(&public, network), "0.0000054", 540),
        (Address::p2wpkh(&public, network), "0.00000294", 294),
        (Address::p2tr(&secp, public.0.into(), None, network), "0.12345678", 12_345_678),
        (bitcoin_recipient(0), AMOUNT, SATS),
        (bitcoin_recipient(0), AMOUNT, SATS),
    ];
    let (began, mut ids) = (Instant::now(), Vec::new());
    for (index, (to, amount, _)) in payments.iter().enumerate() {
        ids.push(rig.server.pay_until_accepted(&key(index), to, amount).await);
    }
    assert_eq!(rig.server.wait_for(&ids[5], |status| waits_for(status, "batch interval")).await["status"], "pending");
    rig.restart_with("chains.btc.batch_interval = '3s'").await;
    rig.pooled(|_| true).await;
    assert!(began.elapsed() >= Duration::from_secs(3), "the batch did not wait");

    let mut outputs = BTreeSet::new();
    for (id, (to, _, sats)) in ids.iter().zip(payments) {
        let outpoint = outpoint(&rig.mine_until(id, "confirmed").await);
        assert!(rig.node.utxos(&to.script_pubkey()).await.contains(&Utxo { outpoint, sats }), "{to}");
        outputs.insert(outpoint);
    }
    assert_eq!((outputs.len(), outputs.first().unwrap().txid), (6, outputs.last().unwrap().txid));
    assert_outputs(&rig.node, 0..1, &[SATS, SATS]).await;
}

#[tokio::test]
async fn a_bound_batch_is_cancelled_only_by_an_operator_and_only_whole() {
    let rig = Rig::with(&[COIN], "").await;
    let writer = Key::create(&rig.server, json!({ "noCap": true })).await;
    let operator = Key::create(&rig.server, json!({ "scope": "operator" })).await;
    let pay = async |index| writer.pay_until_accepted(&key(index), bitcoin_recipient(index), AMOUNT).await;
    let accept = async {
        let unbound = pay(2).await;
        let cancelled = async || decide(&writer, &unbound, "cancel").await.json["state"] == "abandoned";
        eventually("a writer cancels what is not bound", cancelled).await;
        [pay(0).await, rig.pay(1).await]
    };
    let ids = rig.in_one_batch(accept).await;
    let batch = rig.pooled(|tx| pays(tx, &script(0)) && pays(tx, &script(1))).await;

    let refusal = decide(&writer, &ids[0], "cancel").await.expect_status(409);
    assert!(refusal["error"].to_string().contains("only an operator"), "{refusal}");
    writer.revoke(&rig.server).await;
    decide(&rig.server, &ids[0], "bump").await.expect_status(200);
    rig.pooled(|tx| *tx != batch && pays(tx, &script(0))).await;

    decide(&operator, &ids[1], "cancel").await.expect_status(200);
    let cancel = rig.pooled(|tx| tx.output.iter().all(|output| output.script_pubkey == rig.wallet.script)).await;
    assert_eq!(inputs(&cancel), inputs(&batch));
    for id in &ids {
        let status = rig.mine_until_it(id, |status| status["final"] == true).await;
        assert!(status["state"] == "cancelled" && status["transactionHash"].is_null(), "{status}");
    }
    assert_outputs(&rig.node, 0..3, &[]).await;

    rig.mine_until(&decide(&operator, &ids[1], "retry").await.id(), "confirmed").await;
    assert_outputs(&rig.node, 1..2, &[SATS]).await;
}

#[tokio::test]
async fn one_coin_is_split_and_a_payment_that_waits_for_coins_says_so() {
    let rig = Rig::with(&[COIN], "chains.btc.confirmations = 2").await;
    rig.pay(0).await;
    rig.pooled(|_| true).await;
    let waiting = rig.pay(1).await;
    assert_eq!(rig.server.wait_for(&waiting, |status| waits_for(status, "coins")).await["status"], "pending");
    rig.node.mine(2).await;

    // Now several batches are in flight at once, with no block between them.
    let mut ids = vec![waiting];
    for index in 1..4 {
        ids.push(rig.pay(index).await);
        rig.pooled(|tx| pays(tx, &script(index))).await;
    }
    assert_eq!(rig.node.mempool().await.len(), 3);
    for id in &ids {
        rig.mine_until(id, "confirmed").await;
    }
    rig.assert_paid_once(0..4).await;
}

#[tokio::test]
async fn a_deposit_to_an_idle_wallet_is_noticed() {
    let rig = Rig::with(&[], "").await;
    let refusal = rig.server.transfer(&key(0), bitcoin_recipient(0), AMOUNT).await.expect_status(400);
    assert_eq!(refusal["code"], "insufficient_balance");
    let listed = rig.server.cli(&["wallet", "list", "--json"]).await.json()["wallets"][0].take();
    assert_eq!(listed["balance"], "0");
    let deposit = listed["depositAddress"].as_str().unwrap().parse::<Address<_>>().unwrap().assume_checked();

    // The request does not give up on a wallet that is slow to read the block.
    rig.proxy.on_method("getblock", |_| Action::ForwardThenHold);
    rig.node.fund(&deposit.script_pubkey(), COIN).await;
    let release = async {
        tokio::time::sleep(Duration::from_secs(3)).await;
        rig.proxy.heal();
    };
    let (id, ()) = tokio::join!(rig.pay(0), release);
    rig.mine_until_it(&id, |status| status["final"] == true).await;
    rig.assert_paid_once(0..1).await;

    rig.node.fund(&deposit.script_pubkey(), COIN).await;
    let held: u64 = rig.node.utxos(&rig.wallet.script).await.iter().map(|utxo| utxo.sats).sum();
    let shown = async || {
        rig.wallet_info().await["balance"]
            == Amount::from_sat(held).to_string_in(bdk_wallet::bitcoin::Denomination::Bitcoin)
    };
    eventually("the list shows the deposit", shown).await;
}

#[tokio::test]
async fn a_taproot_range_wallet_finds_its_coins_and_its_change() {
    let master = Xpriv::new_master(Network::Regtest, &BitcoinWallet::random().key.to_bytes()).unwrap();
    let text = format!("tr({master}/86h/1h/0h/0/*)");
    let (descriptor, _) = Descriptor::parse_descriptor(&Secp256k1::new(), &text).unwrap();
    let scripts: Vec<_> =
        (0..100).map(|index| descriptor.at_derivation_index(index).unwrap().script_pubkey()).collect();
    let node = node().await;
    for index in [0, 37] {
        node.fund(&scripts[index], COIN).await;
    }
    let server = server().bitcoin(node.url(), &text).start().await;
    // The first needs both coins, and the second needs the first one's change.
    let mut fees = 0;
    for (index, amount, sats) in [(0, "1.5", 150_000_000), (1, "0.4", 40_000_000)] {
        let id = server.pay_until_accepted(&key(index), bitcoin_recipient(index), amount).await;
        let status = mine_until(&node, &server, &id, |status| status["state"] == "confirmed").await;
        fees += status["gasUsedWei"].as_str().unwrap().parse::<u64>().unwrap();
        assert_outputs(&node, index..index + 1, &[sats]).await;
        server.restart().await;
    }
    let left: u64 = node.utxos_of_each(&scripts).await.concat().iter().map(|utxo| utxo.sats).sum();
    assert_eq!(left + fees, 10_000_000);
}

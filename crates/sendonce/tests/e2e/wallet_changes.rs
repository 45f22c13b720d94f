//! A second wallet becomes the default, and the first is emptied and retired.

use sendonce_testkit::{Anvil, Output, Proxy, Wallet, ether, eventually, recipient};
use serde_json::json;

use crate::rig::{AMOUNT, Rig, key, listed, lose_the_journal, server};

/// `main` is the default, and `second` is beside it.
async fn two_wallets() -> (Rig, Wallet) {
    let node = Anvil::start().await;
    let (wallet, second, proxy) =
        (node.funded_wallet().await, node.funded_wallet().await, Proxy::start(node.url()).await);
    let builder = server().evm(proxy.url(), &wallet).wallet("second", &second).config("wallets.main.default = true");
    (Rig { server: builder.sqlite().start().await, proxy, node, wallet }, second)
}

const SWITCH: &str = "wallets.main.default = false\nwallets.second.default = true";

#[tokio::test]
async fn a_lost_key_finds_its_payment_in_the_wallet_that_was_the_default_then() {
    let (rig, second) = two_wallets().await;
    let hash = rig.server.wait_for_state(&rig.pay(0).await, "confirmed").await["transactionHash"].clone();
    rig.server.reconfigure(SWITCH);
    lose_the_journal(&rig.server, "main").await;

    assert_eq!(rig.server.wait_for_state(&rig.pay(0).await, "confirmed").await["transactionHash"], hash);
    assert_eq!(rig.server.wait_for_state(&rig.pay(1).await, "confirmed").await["wallet"], "second");
    rig.assert_paid_once(0..2).await;
    assert_eq!((rig.node.nonce(rig.wallet.address).await, rig.node.nonce(second.address).await), (1, 1));
}

#[tokio::test]
async fn a_key_for_one_wallet_does_not_pay_what_a_lost_journal_paid_from_another() {
    let (rig, _) = two_wallets().await;
    rig.server.wait_for_state(&rig.pay(0).await, "confirmed").await;
    lose_the_journal(&rig.server, "main").await;
    let create = ["key", "create", "--name", "shop", "--scope", "write", "--no-cap", "--wallet", "second", "--json"];
    let shop = rig.server.with_credential(rig.server.cli(&create).await.success().json()["key"].as_str().unwrap());

    let repeated = shop.transfer(&key(0), recipient(0), AMOUNT).await;
    shop.wait_for_state(&shop.pay_until_accepted(&key(1), recipient(1), AMOUNT).await, "confirmed").await;
    rig.assert_paid_once(0..2).await;
    assert_eq!(repeated.expect_status(409)["code"], "idempotency_conflict");
}

#[tokio::test]
async fn a_sheet_that_a_lost_journal_had_paid_is_not_paid_again_from_another_wallet() {
    let (rig, _) = two_wallets().await;
    std::fs::write(rig.server.folder().join("sheet.csv"), format!("to,amount\n{},{AMOUNT}", recipient(0))).unwrap();
    let pay = async |wallet| {
        rig.server.cli(&["pay", "sheet.csv", "--chain", "local", "--batch", "b", "--wallet", wallet, "--yes"]).await
    };
    pay("main").await.success();
    lose_the_journal(&rig.server, "main").await;

    let refused = pay("second").await;
    rig.assert_paid_once(0..1).await;
    assert!(refused.stderr.contains("line 2: wallet main may have paid this row"), "{refused:?}");
    rig.server.cli(&["wallet", "unpause", "main", "--yes"]).await.success();
    pay("main").await.success();
    pay("second").await.success();
    rig.assert_paid_once(0..1).await;
}

#[tokio::test]
async fn keeperhubs_routes_show_the_default_wallet_and_two_defaults_are_refused() {
    let (rig, _) = two_wallets().await;
    rig.server.reconfigure(&format!("chains.local.tokens.USDC.address = '{}'", rig.token().await.address));
    rig.server.restart().await;
    let balances = async || rig.server.get("/api/user/wallet/balances").await.expect_status(200);
    eventually("the balances", async || balances().await["balances"][0]["tokens"][0].is_object()).await;
    let shown = balances().await;
    assert_eq!(shown["walletAddress"], rig.wallet.address.to_string());
    assert_eq!(shown["balances"][0]["tokens"], json!([{ "symbol": "USDC", "balance": "1000" }]));
    assert_eq!(
        ether(shown["balances"][0]["nativeBalance"].as_str().unwrap()),
        rig.node.balance(rig.wallet.address).await
    );

    rig.server.reconfigure("wallets.second.default = true");
    let refused = Output::of(rig.server.command(&["check"])).await;
    assert!(refused.stderr.contains("wallets.second.default: main is the default"), "{refused:?}");
}

#[tokio::test]
async fn a_wallet_is_emptied_and_retired_and_its_keys_stay_bound() {
    let (rig, second) = two_wallets().await;
    let (server, token) = (&rig.server, rig.token().await);
    let id = rig.pay(0).await;
    server.wait_for_state(&id, "confirmed").await;
    server.reconfigure(&format!("{SWITCH}\nchains.local.tokens.USDC.address = '{}'", token.address));
    server.restart().await;
    eventually("the balance", async || listed(server, "main").await["tokens"][0]["balance"].is_string()).await;
    rig.node.send(&token, "mint", &[&rig.wallet.address, &7]).await;
    let held = rig.node.balance(rig.wallet.address).await;

    server.cli(&["wallet", "empty", "main", "--to", &recipient(7).to_string(), "--yes"]).await.success();
    assert_eq!(rig.node.token_balance(&token, recipient(7)).await, 1_000_000_007);
    assert!(held - rig.node.balance(recipient(7)).await < ether("0.001"));

    let path = server.folder().join("sendonce.toml");
    let text = std::fs::read_to_string(&path).unwrap();
    let (before, rest) = text.split_once("[wallets.main]").unwrap();
    std::fs::write(path, format!("{before}{}", &rest[rest.find("[wallets.second]").unwrap()..])).unwrap();
    assert!(server.reload().await.contains("sendonce wallet pause main --chain local"));
    server.cli(&["wallet", "pause", "main"]).await.success();
    assert!(server.reload().await.contains("was reloaded"));
    assert!(listed(server, "main").await.is_null());
    assert_eq!(server.pay_until_accepted(&key(0), recipient(0), AMOUNT).await, id);
    server.wait_for_state(&rig.pay(1).await, "confirmed").await;
    rig.assert_paid_once(0..2).await;
    assert_eq!(rig.node.nonce(second.address).await, 1);
}

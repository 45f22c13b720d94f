//! Payments that would be lost, fall short, or be wrongly refused.

use sendonce_sandbox::ETHER;
use sendonce_testkit::{Action, Address, Answer, U256, Wallet, ether, eventually, recipient};
use serde_json::json;

use crate::console::Visitor;
use crate::faults::stage::{assert_says, sandbox};
use crate::rig::{AMOUNT, Rig, TRANSFER, key, server, token_transfer};

#[tokio::test]
async fn a_token_is_not_sent_to_its_own_contract() {
    let rig = Rig::start().await;
    let token = rig.token().await;
    let reply = rig.server.write(TRANSFER, &key(0), &token_transfer(&token, token.address, "5")).await;
    assert_eq!(rig.node.token_balance(&token, token.address).await, U256::ZERO);
    assert_eq!(reply.expect_status(400)["field"], "recipientAddress");
}

#[tokio::test]
async fn a_token_that_logs_less_than_was_asked_shows_in_the_status_the_row_and_the_console() {
    let rig = Rig::start().await;
    let token = rig.node.deploy("StingyToken", &[&6]).await;
    rig.node.send(&token, "mint", &[&rig.wallet.address, &1_000_000_000u64]).await;
    let sheet = format!("recipient,amount,token\n{},100,{}\n", recipient(0), token.address);
    std::fs::write(rig.server.folder().join("sheet.csv"), sheet).unwrap();
    let pay = ["pay", "sheet.csv", "--chain", "local", "--batch", "wages", "--yes"];
    let shown = rig.server.cli(&pay).await.success().stdout;
    assert_eq!(rig.node.token_balance(&token, recipient(0)).await, U256::from(1_000_000));
    assert!(shown.contains("short by 99"), "{shown}");

    let report = rig.server.cli(&[&pay[..], &["--json"]].concat()).await.success().json();
    assert_eq!((&report["rows"][0]["shortfall"], &report["totals"][0]["shortfall"]), (&json!("99"), &json!("99")));
    let id = report["rows"][0]["executionId"].as_str().unwrap();
    assert_eq!(rig.server.status(id).await["shortfall"], "99");
    let visitor = Visitor::signed_in_at(&rig.server, sendonce_testkit::ADMIN_KEY).await;
    assert!(visitor.sees(&format!("/executions/{id}"), "The token logged 99 less").await);
}

#[tokio::test]
async fn rootstocks_own_checksum_is_accepted_there_and_nowhere_else() {
    let to = Address::repeat_byte(0xab);
    for (chain_id, is_accepted) in [(30, true), (31, true), (1_337, false)] {
        let (chain, wallet) = (sandbox(|options| options.chain_id = chain_id), Wallet::random());
        chain.fund(wallet.address, ETHER);
        let builder = server().chain(chain_id, &chain.url()).wallet("main", &wallet);
        let server = builder.config("chains.local.confirmations = 1").start().await;
        let written = to.to_checksum(Some(chain_id));
        assert_ne!(written, to.to_string());
        let reply = server.transfer(&key(0), &written, AMOUNT).await;
        if !is_accepted {
            assert_says(&reply.expect_status(400)["error"], "checksum");
            continue;
        }
        assert_eq!(reply.expect_status(202)["status"], "completed");
        std::fs::write(server.folder().join("sheet.csv"), format!("recipient,amount\n{written},{AMOUNT}\n")).unwrap();
        server.cli(&["pay", "sheet.csv", "--chain", "local", "--batch", "wages", "--yes"]).await.success();
        assert_eq!(chain.balance(to), ether(AMOUNT) * U256::from(2));
    }
}

#[tokio::test]
async fn a_payment_that_was_mined_unseen_does_not_make_the_wallet_look_short() {
    let rig = Rig::start().await;
    let token = rig.token().await;
    rig.proxy.set_rule(|call| {
        match call.method.contains("Receipt") || call.method.contains("TransactionBy") || call.params[1] == true {
            true => Action::Answer(Answer::error("transactions are being indexed")),
            false => Action::Forward,
        }
    });
    rig.server.write_until_accepted(TRANSFER, &key(0), &token_transfer(&token, recipient(0), "400")).await;
    eventually("the first payment", async || !rig.node.token_balance(&token, recipient(0)).await.is_zero()).await;

    let second = token_transfer(&token, recipient(1), "600");
    assert_eq!(rig.server.write(TRANSFER, &key(1), &second).await.expect_status(503)["code"], "wallet_busy");
    rig.proxy.heal();
    let id = rig.server.write_until_accepted(TRANSFER, &key(1), &second).await;
    rig.server.wait_for_state(&id, "confirmed").await;
    assert_eq!(rig.node.token_balance(&token, recipient(1)).await, U256::from(600_000_000));
}

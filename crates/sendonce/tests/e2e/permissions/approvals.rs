//! Work that waits for a person.

use futures_util::future::{join, join_all};
use sendonce_testkit::{Anvil, Api, U256, Wallet, ether, recipient};
use serde_json::{Value, json};

use super::{CALL, Key, assert_refused_by, call, cap, decide};
use crate::console::in_chromium;
use crate::rig::{AMOUNT, Rig, TRANSFER, key, server, token_transfer, with};
use crate::webhooks::{Receiver, hooked};

async fn clerk(admin: &Api) -> Key {
    Key::create(admin, json!({ "noCap": true, "approvalAbove": [cap("native", "0")] })).await
}

async fn ask(clerk: &Api, index: usize) -> String {
    let reply = clerk.transfer(&key(index), recipient(index), AMOUNT).await;
    assert_eq!(
        (&reply.json["state"], &reply.json["status"]),
        (&json!("awaiting_approval"), &json!("pending")),
        "{}",
        reply.text
    );
    reply.id()
}

async fn outcome(api: &Api, id: &str) -> Value {
    api.wait_for(id, |status| status["status"] == "completed" || status["status"] == "failed").await
}

#[tokio::test]
async fn an_agent_pays_under_its_threshold_and_a_person_approves_the_rest_in_the_console() {
    let rig = Rig::start().await;
    let token = rig.token().await;
    let limit = |amount: u32| format!("local:{}={amount}", token.address);
    let flags = ["--name", "agent", "--scope", "write", "--daily-cap", &limit(200), "--approval-above", &limit(20)];
    let created = rig.server.cli(&[&["key", "create", "--json"], &flags[..]].concat()).await.success().json();
    let agent = rig.server.with_credential(created["key"].as_str().unwrap());
    let pay = async |name: &str, amount: &str| {
        agent.write(TRANSFER, name, &token_transfer(&token, recipient(0), amount)).await
    };

    assert_eq!(pay("first", "15").await.expect_status(202)["status"], "completed");
    let dry_run = with(&token_transfer(&token, recipient(0), "15"), json!({ "simulate": true }));
    assert_eq!(agent.post(TRANSFER, &dry_run).await.expect_status(200)["needsApproval"], true);
    let second = pay("second", "15").await;
    assert_eq!(second.json["state"], "awaiting_approval");
    assert_refused_by(pay("third", "300").await, "daily_cap");
    assert_refused_by(decide(&agent, &second.id(), "approve").await, "own_work");
    let limits = agent.get("/api/limits").await.expect_status(200);
    assert_eq!([&limits["dailyCaps"][0]["remaining"], &limits["approvalAbove"][0]["remaining"]], ["170", "5"]);
    assert_eq!(rig.node.token_balance(&token, recipient(0)).await, U256::from(15_000_000));

    let approver = Key::create(&rig.server, json!({ "name": "the approver", "scope": "operator" })).await;
    in_chromium(&rig, "approve", json!({ "key": approver.secret, "recipient": recipient(0).to_string() })).await;
    assert_eq!(pay("second", "15").await.expect_status(202)["approval"]["approvedBy"], "the approver");
    assert_eq!(rig.node.token_balance(&token, recipient(0)).await, U256::from(30_000_000));
    rig.server.cli(&["audit"]).await.success();
}

#[tokio::test]
async fn forty_racing_requests_cannot_pass_the_threshold_by_any_route() {
    let rig = Rig::start().await;
    let token = rig.token().await;
    let allow = [format!("{}:transfer", token.address), format!("{}:approve", token.address)];
    let settings = json!({ "noCap": true, "approvalAbove": [cap(token.address, "20")], "allow": allow });
    let agent = Key::create(&rig.server, settings).await;
    let race = async |index: usize| match index % 2 {
        0 => agent.write(TRANSFER, &key(index), &token_transfer(&token, recipient(0), "3")).await,
        _ => agent.write(CALL, &key(index), &call(&token, "transfer", json!([recipient(0), "3000000"]))).await,
    };
    let replies = join_all((0..40).map(race)).await;
    assert_eq!(replies.iter().filter(|reply| reply.json["state"] == "awaiting_approval").count(), 34);
    assert_eq!(rig.node.token_balance(&token, recipient(0)).await, U256::from(18_000_000));

    let allowance = agent.write(CALL, "allowance", &call(&token, "approve", json!([recipient(1), "9000000"]))).await;
    assert_eq!(allowance.json["approval"]["call"]["arguments"], json!([recipient(1).to_string(), "9000000"]));
    let unlisted = call(&token, "mint(address,uint256)", json!([recipient(0), "1"]));
    assert_refused_by(agent.write(CALL, "unlisted", &unlisted).await, "allow");
    // What waits keeps none of the balance from others.
    let rest = rig.server.write(TRANSFER, "rest", &token_transfer(&token, recipient(2), "982")).await;
    assert_eq!(rest.expect_status(202)["status"], "completed");
}

#[tokio::test]
async fn an_approval_that_races_a_rejection_an_expiry_or_a_revocation_has_one_winner() {
    let rig = Rig::start().await;
    let admin = rig.server.api();
    let race = async |index: usize| {
        let clerk = clerk(&admin).await;
        let (id, rival_won) = match index % 3 {
            0 => {
                let id = ask(&clerk, index).await;
                let (approval, rejection) = join(decide(&admin, &id, "approve"), decide(&admin, &id, "reject")).await;
                assert_eq!(approval.status + rejection.status, 200 + 409, "{} {}", approval.text, rejection.text);
                (id, rejection.status == 200)
            }
            1 => {
                let id = ask(&clerk, index).await;
                let (approval, ()) = join(decide(&admin, &id, "approve"), clerk.revoke(&admin)).await;
                (id, approval.status == 409)
            }
            _ => {
                let due = sendonce_server::clock::now() + 5_000;
                let body = with(
                    &clerk.transfer_body(recipient(index), AMOUNT),
                    json!({ "expiresAt": sendonce_server::clock::show(due) }),
                );
                let id = clerk.write_until_accepted(TRANSFER, &key(index), &body).await;
                let left = (due + 10 * index as u64).saturating_sub(sendonce_server::clock::now() + 150);
                tokio::time::sleep(std::time::Duration::from_millis(left)).await;
                let approval = decide(&admin, &id, "approve").await;
                (id, approval.status == 409)
            }
        };
        let status = outcome(&admin, &id).await;
        let is_paid = status["status"] == "completed";
        assert_eq!(rig.node.balance(recipient(index)).await, if is_paid { ether(AMOUNT) } else { U256::ZERO });
        assert_eq!(status["approval"]["approvedBy"].is_null(), rival_won, "{status}");
        let was_signed = admin.get(&format!("/api/execute/{id}/history")).await.text.contains("signed");
        assert!(!(rival_won && was_signed), "{status}");
    };
    join_all((0..24).map(race)).await;
}

#[tokio::test]
async fn a_retry_of_rejected_work_needs_approval_again_and_each_wait_is_announced() {
    let (node, receiver) = (Anvil::start().await, Receiver::start().await);
    let wallet: Wallet = node.funded_wallet().await;
    let server = hooked(server().evm(node.url(), &wallet), "people", &receiver.url, "").start().await;
    let clerk = clerk(&server).await;
    let id = ask(&clerk, 0).await;
    let told = receiver.expect("execution.awaiting_approval", &id).await;
    assert_eq!(
        (&told["approval"]["askedBy"], &told["approval"]["recipientPaidBefore"]),
        (&json!("agent"), &json!(false))
    );
    let gauge = "sendonce_wallet_awaiting_approval{wallet=\"main\",chain=\"local\"} 1";
    sendonce_testkit::eventually("the gauge", async || server.get("/metrics").await.text.contains(gauge)).await;

    server.cli(&["reject", &id, "--note", "no invoice"]).await.success();
    assert_eq!(clerk.status(&id).await["reason"], "rejected");
    server.cli(&["key", "update", &clerk.id, "--clear", "approval-above"]).await.success();
    let retry = decide(&clerk, &id, "retry").await.id();
    receiver.expect("execution.awaiting_approval", &retry).await;
    assert_eq!(node.nonce(wallet.address).await, 0);

    let shown = server.cli(&["approve", &retry]).await.success().stdout;
    assert!(shown.contains("this is a new recipient") && shown.contains("passed at block"), "{shown}");
    server.wait_for_state(&retry, "confirmed").await;
    assert_eq!(node.balance(recipient(0)).await, ether(AMOUNT));
}

#[tokio::test]
async fn nothing_that_awaits_approval_is_signed_across_a_restart_and_a_restore() {
    let rig = Rig::start().await;
    let clerk = clerk(&rig.server).await;
    let ids = [ask(&clerk, 0).await, ask(&clerk, 1).await];
    rig.server.restart().await;
    let snapshot = rig.server.snapshot_journal().await;
    decide(&rig.server, &ids[0], "approve").await.expect_status(200);
    rig.server.wait_for_state(&ids[0], "confirmed").await;

    rig.server.restore_journal(&snapshot).await;
    rig.server.restart().await;
    rig.server.wait_for_state(&ids[0], "confirmed").await;
    rig.server.cli(&["wallet", "unpause", "main", "--yes"]).await.success();
    assert_eq!(decide(&rig.server, &ids[1], "approve").await.status, 409);
    super::resolve(&rig.server, &ids[1], "not_executed").await.expect_status(200);
    assert_eq!(decide(&clerk, &ids[1], "retry").await.json["state"], "awaiting_approval");
    rig.server.wait_for_state(&rig.pay(2).await, "confirmed").await;
    assert_eq!(rig.node.balances(&[0, 1].map(recipient)).await, [ether(AMOUNT), U256::ZERO]);
}

#[tokio::test]
async fn a_sheet_is_approved_by_its_batchs_name() {
    let rig = Rig::start().await;
    let clerk = clerk(&rig.server).await;
    let rows: String = (0..3).map(|index| format!("{},{AMOUNT}\n", recipient(index))).collect();
    std::fs::write(rig.server.folder().join("sheet.csv"), format!("recipient,amount\n{rows}")).unwrap();
    let mut pay = rig.client(env!("CARGO_BIN_EXE_sendonce"), &clerk.secret);
    pay.args(["pay", "sheet.csv", "--chain", "local", "--batch", "wages", "--yes"]);
    let other = ask(&clerk, 3).await;
    let approve = async {
        let waiting =
            async || rig.server.get("/api/execute?batch=wages").await.json["executions"].as_array().unwrap().len();
        sendonce_testkit::eventually("the rows", async || waiting().await == 3).await;
        rig.server.cli(&["approve", "--batch", "wages", "--yes"]).await.success()
    };
    let (paid, approved) = join(sendonce_testkit::Output::of(pay), approve).await;
    paid.success();
    assert!(approved.stdout.contains("NEW recipient"), "{}", approved.stdout);
    rig.assert_paid_once(0..3).await;
    assert_eq!(rig.server.status(&other).await["state"], "awaiting_approval");
}

#[tokio::test]
async fn work_that_the_wallet_cannot_cover_is_not_approved_and_keeps_nothing_out() {
    let rig = Rig::start().await;
    let clerk = clerk(&rig.server).await;
    let id = clerk.pay_until_accepted("large", recipient(1), "2").await;
    rig.node.set_balance(rig.wallet.address, sendonce_testkit::ether("1")).await;
    rig.server.restart().await;
    assert_eq!(decide(&rig.server, &id, "approve").await.expect_status(400)["code"], "insufficient_balance");
    rig.server.wait_for_state(&rig.pay(0).await, "confirmed").await;
    assert_eq!(clerk.status(&id).await["state"], "awaiting_approval");
}

#[tokio::test]
async fn a_step_outlasts_the_approval_of_the_one_before_it() {
    let rig = Rig::start().await;
    let clerk = clerk(&rig.server).await;
    let first = ask(&clerk, 0).await;
    let body = crate::rig::with(&rig.server.transfer_body(recipient(1), "1"), json!({ "after": first }));
    let second = rig.server.write_until_accepted(crate::rig::TRANSFER, "second", &body).await;
    assert!(
        rig.server.status(&second).await["expiresAt"].as_str() > rig.server.status(&first).await["expiresAt"].as_str()
    );
}

//! What an operator sees of outside transactions, and can do about them, on the command line and in the console.

use sendonce_sandbox::OutsideTx;
use sendonce_testkit::{ADMIN_KEY, ether, recipient};

use crate::console::Visitor;
use crate::faults::stage::{Stage, unrelated};
use crate::rig::AMOUNT;

const UNPAUSE: [(&str, &str); 4] = [("wallet", "main"), ("chain", "local"), ("paused", "false"), ("note", "looked")];

#[tokio::test]
async fn lost_work_and_outside_use_are_told_apart_in_nonce_order_and_one_can_be_dismissed() {
    let stage = Stage::sandbox("").await;
    let lost = stage.wait_for_state(&stage.pay(0).await, "confirmed").await["transactionHash"].take();
    let outside = [stage.spend_from_outside(unrelated()), stage.spend_from_outside(unrelated())];
    stage.delete_journal().await;
    stage.restart().await;
    stage.wallet_where("the pause", |wallet| wallet["paused"] == true).await;

    let asked = stage.cli(&["wallet", "unpause", "main", "--yes"]).await.success().stdout;
    let listed = stage.cli(&["wallet", "list"]).await.success().stdout;
    let visitor = Visitor::signed_in_at(&stage, ADMIN_KEY).await;
    let page = visitor.get("/wallets").await.text;
    for (text, ours, theirs) in [(&asked, "ours", "none"), (&listed, "ours", "none"), (&page, "Our mark", "No mark")] {
        let mut rest = text.split_once("the journal does not explain").unwrap().1;
        for words in [ours, "once 0 sends 0.001 ETH to", theirs, "once 1 sends", theirs, "once 2 sends"] {
            rest = rest.split_once(words).unwrap_or_else(|| panic!("no {words:?} in its place in {text}")).1;
        }
        assert!(text.contains(lost.as_str().unwrap()));
    }
    assert!(visitor.sees("/", "Lost work").await && visitor.sees("/", "Outside use").await);
    let metrics = stage.get("/metrics").await.text;
    for series in ["unexplained{wallet=\"main\",chain=\"local\"} 3", "marked{wallet=\"main\",chain=\"local\"} 1"] {
        assert!(metrics.contains(series), "{metrics}");
    }

    assert!(page.contains(&format!("name=\"dismiss\" value=\"{}\"", outside[0])));
    let seen = async || stage.get("/api/wallets").await.json["wallets"][0]["revision"].to_string();
    let dismiss = async |seen: &str| {
        visitor.submit("/wallets", &[&UNPAUSE[..], &[("dismiss", &outside[0]), ("seen", seen)]].concat()).await.status
    };
    let before = seen().await;
    stage.cli(&["wallet", "pause", "main"]).await.success();
    assert_eq!(dismiss(&before).await, 409, "a pause that it did not show was lifted");
    stage.cli(&["wallet", "unpause", "main", "--dismiss", &outside[1], "--yes"]).await.success();
    assert!(dismiss(&seen().await).await < 400);
    stage.wallet_where("only the lost work to be left", |wallet| wallet["unexplainedCount"] == 1).await;
    stage.pay(0).await;
    stage.finish([0]).await;
}

#[tokio::test]
async fn a_pending_outside_transaction_is_replaced_from_the_command_line_or_the_console() {
    let stage = Stage::sandbox("").await;
    let visitor = Visitor::signed_in_at(&stage, ADMIN_KEY).await;
    stage.wait_for_state(&stage.pay(0).await, "confirmed").await;
    for index in [1, 2] {
        let cheap = OutsideTx { max_fee: Some(1_000), tip: Some(1), ..OutsideTx::pay(recipient(9), 1) };
        stage.chain.send(stage.private_key(), cheap).unwrap();
        let id = stage.pay(index).await;
        stage.wallet_where("the pending transaction", |wallet| wallet["pendingOutsideNonce"].is_u64()).await;
        if index == 1 {
            stage.cli(&["wallet", "unpause", "main", "--replace-pending", "--yes"]).await.success();
        } else {
            assert!(visitor.sees("/wallets", "name=\"replacePending\"").await);
            visitor.submit("/wallets", &[&UNPAUSE[..], &[("replacePending", "true")]].concat()).await;
        }
        stage.wait_for_state(&id, "confirmed").await;
    }
    stage.finish(0..3).await;
}

#[tokio::test]
async fn a_resolve_against_the_evidence_needs_its_own_confirmation_which_yes_does_not_give() {
    let stage = Stage::sandbox("").await;
    stage.wait_for_state(&stage.pay(1).await, "confirmed").await;
    stage.spend_from_outside(OutsideTx::pay(recipient(0), ether(AMOUNT).to()));
    stage.wallet_where("the outside payment", |wallet| wallet["unexplainedCount"] == 1).await;
    let mut held = Vec::new();
    for key in ["january", "february", "march"] {
        held.push(stage.pay_until_accepted(key, recipient(0), AMOUNT).await);
    }
    stage.all_reach(&held, "uncertain").await;
    let resolve = async |id: &str, flags: &[&str]| {
        stage.cli(&[&["resolve", id, "--outcome", "executed", "--yes"], flags].concat()).await
    };
    resolve(&held[0], &[]).await.success();

    let refused = resolve(&held[1], &[]).await;
    assert!(refused.code == Some(1) && refused.stderr.contains("--confirm"), "{refused:?}");
    let visitor = Visitor::signed_in_at(&stage, ADMIN_KEY).await;
    let (path, form) =
        (format!("/executions/{}/resolve", held[2]), [("outcome", "executed"), ("note", "paid in cash")]);
    let asked = visitor.submit(&path, &form).await;
    assert!(asked.status == 409 && asked.text.contains("name=\"confirm\"") && asked.text.contains("paid in cash"));
    for id in &held[1..] {
        assert_eq!(stage.status(id).await["state"], "uncertain");
    }

    resolve(&held[1], &["--confirm"]).await.success();
    visitor.submit(&path, &[&form[..], &[("confirm", "true")]].concat()).await;
    stage.all_reach(&held, "resolved").await;
    assert_eq!(stage.chain.balance(recipient(0)), ether(AMOUNT));
}

//! Caps on amounts and on fees.

use futures_util::future::join_all;
use sendonce_testkit::{U256, ether, recipient};

use super::*;
use crate::rig::{key, token_transfer};

const SIX_TOKENS: u64 = 6_000_000;

#[tokio::test]
async fn forty_racing_payments_of_a_tenth_under_a_cap_of_a_half_pay_exactly_five() {
    let rig = Rig::start().await;
    let create = ["key", "create", "--name", "agent", "--scope", "write", "--daily-cap", "31337:native=0.5", "--json"];
    let agent = rig.server.with_credential(rig.server.cli(&create).await.json()["key"].as_str().unwrap());
    let pay = async |index: usize| agent.transfer(&key(index), recipient(index), "0.1").await;
    let replies = join_all((0..40).map(pay)).await;

    let (accepted, refused): (Vec<_>, Vec<_>) = replies.into_iter().enumerate().partition(|(_, got)| got.status == 202);
    assert_eq!(accepted.len(), 5);
    let unpaid = refused[0].0;
    refused.into_iter().for_each(|(_, reply)| assert_refused_by(reply, "daily_cap"));

    // The cap outlasts a crash, and a replay needs no allowance.
    rig.server.restart().await;
    for (index, reply) in &accepted {
        rig.server.wait_for_state(&reply.id(), "confirmed").await;
        assert_eq!(pay(*index).await.id(), reply.id());
    }
    assert_refused_by(pay(unpaid).await, "daily_cap");
    let mut balances = rig.node.balances(&(0..40).map(recipient).collect::<Vec<_>>()).await;
    balances.retain(|balance| !balance.is_zero());
    assert_eq!(balances, [ether("0.1"); 5]);

    // The refusal left the key unused.
    confirm(&rig.server, TRANSFER, &key(unpaid), &rig.server.transfer_body(recipient(40), "0.2")).await;
    assert_eq!(rig.node.balance(recipient(40)).await, ether("0.2"));
}

/// The ways to let `to` have six tokens, as a route and a body. `owner` has given the wallet an allowance.
pub fn ways_to_give(token: &Contract, owner: Address, to: Address) -> Vec<(&'static str, Value)> {
    let (args, data) = (json!([to, SIX_TOKENS]), token.calldata("transfer", &[&to, &SIX_TOKENS]));
    let with_abi = |body: Value, entry: &str| with(&body, json!({ "abi": json!([entry]).to_string() }));
    // This signature has the selector of `transfer(address,uint256)`.
    let (twin, twin_args) = ("workMyDirefulOwner(uint256,uint256)", json!([to.into_word(), SIX_TOKENS]));
    vec![
        (TRANSFER, token_transfer(token, to, "6")),
        (CALL, call(token, "transfer", args.clone())),
        (CALL, call(token, "transfer(address,uint256)", args.clone())),
        (CALL, raw_call(token, &data)),
        (CALL, raw_call(token, format!("{data}{}", "00ff".repeat(20)))),
        (
            CALL,
            with_abi(call(token, "transfer", args.clone()), "function transfer(address amount, uint256 to) payable"),
        ),
        (CALL, call(token, twin, twin_args)),
        (CALL, with_abi(raw_call(token, &data), &format!("function {twin}"))),
        (CALL, call(token, "approve", args.clone())),
        (CALL, raw_call(token, token.calldata("approve", &[&to, &SIX_TOKENS]))),
        (CALL, call(token, "transferFrom", json!([owner, to, SIX_TOKENS]))),
        (CHECK_AND_EXECUTE, conditional_call(token, "transfer", args.clone())),
        (CHECK_AND_EXECUTE, conditional_call(token, "approve", args)),
    ]
}

/// A token of the wallet's, and another holder who has given the wallet an allowance.
pub async fn token_and_owner(rig: &Rig) -> (Contract, Address) {
    let (token, owner) = (rig.token().await, rig.node.account(0));
    rig.node.send(&token, "mint", &[&owner, &(100 * SIX_TOKENS)]).await;
    rig.node.send(&token, "approve", &[&rig.wallet.address, &(100 * SIX_TOKENS)]).await;
    (token, owner)
}

/// The tokens that `to` holds or may take from the wallet.
pub async fn given(rig: &Rig, token: &Contract, to: Address) -> U256 {
    rig.node.token_balance(token, to).await
        + rig.node.call_number(token, "allowance", &[&rig.wallet.address, &to]).await
}

#[tokio::test]
async fn every_way_to_move_a_token_counts_against_its_caps() {
    let rig = Rig::start().await;
    let (token, owner) = token_and_owner(&rig).await;
    let settings = json!({ "dailyCaps": [cap(token.address, "10")], "allow": [token.address] });
    let small = Key::create(&rig.server, with(&settings, json!({ "txCaps": [cap(token.address, "5.999999")] }))).await;
    let coin_only = Key::create(&rig.server, with(&settings, json!({ "dailyCaps": [cap("native", "10")] }))).await;
    let try_way = async |index: usize| {
        let (to, agent) = (recipient(index), Key::create(&rig.server, settings.clone()).await);
        let (path, body) = ways_to_give(&token, owner, to).swap_remove(index);
        confirm(&agent, path, &key(index), &body).await;
        assert_eq!(agent.used(&rig.server, "dailyCaps").await, "6", "{body}");
        for door in [Door::Http, Door::Mcp] {
            for (key, rule) in [(&agent, "daily_cap"), (&small, "transaction_cap"), (&coin_only, "daily_cap")] {
                let reply = door.write(key, path, &format!("again-{index}"), &body).await;
                assert_eq!(reply["code"], rule, "{door:?} {body}: {reply}");
            }
        }
        assert_eq!(given(&rig, &token, to).await, U256::from(SIX_TOKENS), "{body}");
    };
    let ways = ways_to_give(&token, owner, owner).len();
    join_all((0..ways).map(try_way)).await;
    assert_eq!(rig.node.nonce(rig.wallet.address).await, ways as u64);
}

#[tokio::test]
async fn a_false_abi_or_false_decimals_move_nothing_past_a_cap() {
    let rig = Rig::start().await;
    let (token, to) = (rig.token().await, recipient(0));
    let agent =
        Key::create(&rig.server, json!({ "dailyCaps": [cap(token.address, "1")], "allow": [token.address] })).await;
    let (args, data) = (json!([to, SIX_TOKENS]), token.calldata("transfer", &[&to, &SIX_TOKENS]).to_string());
    let view = json!({ "abi": json!(["function transfer(address,uint256) view returns (bool)"]).to_string() });
    for door in [Door::Http, Door::Mcp] {
        for body in [call(&token, "transfer", args.clone()), raw_call(&token, &data)] {
            let reply = door.write(&agent, CALL, "false", &with(&body, view.clone())).await;
            assert_eq!(reply, json!({ "result": true }), "what is said to be a view is only read");
        }
        let no_decimals = with(&token_transfer(&token, to, "1"), json!({ "tokenConfig": r#"{"decimals":8}"# }));
        let dirty_address = raw_call(&token, format!("{}ff{}", &data[..10], &data[12..]));
        let cut_short = raw_call(&token, &data[..data.len() - 2]);
        for (path, body) in [(TRANSFER, no_decimals), (CALL, dirty_address), (CALL, cut_short)] {
            let reply = door.write(&agent, path, "false", &body).await;
            assert!(reply["field"].is_string(), "{body}: {reply}");
        }
    }
    assert!(rig.proxy.raw_transactions().is_empty());
    assert_eq!(given(&rig, &token, to).await, U256::ZERO);
}

#[tokio::test]
async fn coin_on_a_call_shares_the_cap_with_transfers() {
    let rig = Rig::start().await;
    let zoo = rig.node.deploy("AbiZoo", &[]).await;
    let agent =
        Key::create(&rig.server, json!({ "dailyCaps": [cap("native", "1")], "allow": [zoo.address], "readAll": true }))
            .await;
    let deposit = with(&call(&zoo, "deposit()", json!([])), json!({ "value": "0.6" }));
    let first = confirm(&agent, CALL, "first", &deposit).await;

    // A step that waits for another is not simulated, but is counted all the same.
    let waiting =
        hold_back(&rig, &rig.server, TRANSFER, "slow", &agent.transfer_body(recipient(1), "1"), recipient(1)).await;
    for (path, body) in [
        (CALL, with(&deposit, json!({ "after": first["executionId"] }))),
        (CALL, with(&deposit, json!({ "after": waiting }))),
        (CALL, with(&raw_call(&zoo, zoo.calldata("deposit", &[])), json!({ "value": "0.6" }))),
        (TRANSFER, agent.transfer_body(recipient(0), "0.400000000000000001")),
    ] {
        for door in [Door::Http, Door::Mcp] {
            assert_eq!(door.write(&agent, path, "second", &body).await["code"], "daily_cap", "{door:?} {body}");
        }
    }
    rig.proxy.heal();
    confirm(&agent, TRANSFER, "second", &agent.transfer_body(recipient(0), "0.4")).await;
    assert_eq!(rig.node.balances(&[zoo.address, recipient(0)]).await, [ether("0.6"), ether("0.4")]);
}

#[tokio::test]
async fn uncertain_work_keeps_its_reservation_until_it_is_resolved() {
    let rig = Rig::with(QUICK_FINALITY, "").await;
    let token = rig.token().await;
    let agent = Key::create(&rig.server, json!({ "dailyCaps": [cap(token.address, "10")] })).await;
    let payment = token_transfer(&token, recipient(0), "6");
    let id = hold_back(&rig, &agent, TRANSFER, "first", &payment, token.address).await;
    rig.node.send(&token, "setReturnsFalse", &[&true]).await;
    rig.proxy.heal();
    rig.server.wait_for_state(&id, "uncertain").await;
    rig.node.send(&token, "setReturnsFalse", &[&false]).await;
    rig.node.mine(3).await;
    rig.server.restart().await;
    assert_refused_by(agent.write(TRANSFER, "second", &payment).await, "daily_cap");

    let resolved = async || resolve(&rig.server, &id, "not_executed").await.status == 200;
    sendonce_testkit::eventually("its block is final", resolved).await;
    confirm(&agent, TRANSFER, "second", &payment).await;
    assert_eq!(given(&rig, &token, recipient(0)).await, U256::from(SIX_TOKENS));
}

#[tokio::test]
async fn a_failure_frees_its_reservation_once_final_and_a_retry_needs_it_again() {
    let rig = Rig::with(QUICK_FINALITY, "").await;
    let token = rig.token().await;
    let agent = Key::create(&rig.server, json!({ "dailyCaps": [cap(token.address, "10")] })).await;
    let operator = Key::create(&rig.server, json!({ "scope": "operator" })).await;
    let payment = token_transfer(&token, recipient(0), "6");
    let id = hold_back(&rig, &agent, TRANSFER, "first", &payment, token.address).await;
    rig.node.send(&token, "setReverts", &[&true]).await;
    rig.proxy.heal();
    rig.server.wait_for_state(&id, "reverted").await;
    rig.node.send(&token, "setReverts", &[&false]).await;
    assert_refused_by(agent.write(TRANSFER, "second", &payment).await, "daily_cap");

    rig.node.mine(2).await;
    rig.server.wait_for(&id, |status| status["final"] == true).await;
    confirm(&agent, TRANSFER, "second", &payment).await;
    for caller in [&*agent, &*operator, &rig.server.api()] {
        assert_refused_by(decide(caller, &id, "retry").await, "daily_cap");
    }
    agent.revoke(&rig.server).await;
    assert_refused_by(decide(&operator, &id, "retry").await, "credential");
    assert_eq!(given(&rig, &token, recipient(0)).await, U256::from(SIX_TOKENS));
}

#[tokio::test]
async fn reverts_and_cancels_cannot_take_more_than_the_fee_budget() {
    const BUDGET: &str = "0.015";
    let rig = Rig::with(QUICK_FINALITY, "").await;
    let counter = rig.node.deploy("Counter", &[]).await;
    let budgets = [cap("native", BUDGET)];
    let settings = json!({ "dailyCaps": [cap("native", "1")], "feeBudgets": budgets, "allow": [counter.address] });
    let agent = Key::create(&rig.server, settings).await;
    let dear = json!({ "priorityFeeGwei": "100", "gasLimitMultiplier": "1" });
    let body = with(&call(&counter, "increment()", json!([])), dear);
    let before = rig.node.balance(rig.wallet.address).await;

    let mut failures = 0;
    while agent.post(CALL, &with(&body, json!({ "simulate": true }))).await.status == 200 {
        assert!(failures < 10, "the budget never runs out");
        let id = hold_back(&rig, &agent, CALL, &key(failures), &body, counter.address).await;
        if failures % 2 == 0 {
            rig.node.send(&counter, "setReverts", &[&true]).await;
            rig.proxy.heal();
            rig.server.wait_for_state(&id, "reverted").await;
            rig.node.send(&counter, "setReverts", &[&false]).await;
        } else {
            decide(&agent, &id, "cancel").await.expect_status(200);
            rig.server.wait_for_state(&id, "cancelled").await;
        }
        rig.node.mine(2).await;
        rig.server.wait_for(&id, |status| status["final"] == true).await;
        failures += 1;
    }
    assert_refused_by(agent.write(CALL, "one more", &body).await, "fee_budget");
    let lost = before - rig.node.balance(rig.wallet.address).await;
    assert!(failures >= 2 && lost <= ether(BUDGET), "{failures} failures cost {lost}");
    assert_eq!(ether(&agent.used(&rig.server, "feeBudgets").await), lost);
}

#[tokio::test]
async fn a_capped_key_has_a_fee_budget_by_default() {
    let rig = Rig::with(&[], "chains.local.max_fee_gwei = 100000").await;
    let agent = Key::create(&rig.server, json!({ "dailyCaps": [cap("native", "1")] })).await;
    let dear = with(&agent.transfer_body(recipient(0), "0.1"), json!({ "priorityFeeGwei": "90000" }));
    assert_refused_by(agent.write(TRANSFER, "dear", &dear).await, "fee_budget");
    assert!(rig.proxy.raw_transactions().is_empty());
}

#[tokio::test]
async fn a_recipient_that_poses_as_a_failed_safe_wins_no_cap_back() {
    let rig = Rig::with(QUICK_FINALITY, "").await;
    let poser = recipient(0);
    plant_emitter(&rig, poser, "ExecutionFailure(bytes32,uint256)").await;
    let agent = Key::create(&rig.server, json!({ "dailyCaps": [cap("native", "1")], "allow": [poser] })).await;
    let transfer = with(&agent.transfer_body(poser, "0.4"), json!({ "safe": poser }));
    let call = json!({ "network": "local", "contractAddress": poser, "data": "0x6a761202", "value": "0.4" });

    let mut statuses = Vec::new();
    for (path, body) in [(TRANSFER, &transfer), (CALL, &call)] {
        let id = agent.write_until_accepted(path, path, body).await;
        rig.server.wait_for(&id, |status| status["completedAt"].is_string()).await;
        rig.node.mine(2).await;
        statuses.push(rig.server.wait_for(&id, |status| status["final"] == true).await["status"].clone());
    }
    assert_eq!(rig.node.balance(poser).await, ether("0.8"));
    assert_eq!(agent.used(&rig.server, "dailyCaps").await, "0.8");
    assert_eq!(statuses, ["completed", "failed"]);
    assert_refused_by(agent.write(TRANSFER, "third", &transfer).await, "daily_cap");
}

//! Contract calls and reads, with their reverts, events and Safes.

use sendonce_testkit::{Action, Answer, Contract, Method, Reply, Safe, U256, ether, eventually, recipient};
use serde_json::{Value, json};

use crate::rig::{CONTRACT_CALL, Rig, call, with};

/// Too large for a float, and odd.
const BIG: &str = "100000000000000000000000000000000000001";

async fn outcome(rig: &Rig, key: &str, body: &Value) -> Value {
    let id = rig.server.write_until_accepted(CONTRACT_CALL, key, body).await;
    rig.server.wait_for(&id, |status| status["status"] != "pending" && status["status"] != "running").await
}

async fn count(rig: &Rig, counter: &Contract) -> u64 {
    rig.node.call_number(counter, "count", &[]).await.to()
}

#[tokio::test]
async fn a_call_is_made_by_name_signature_or_calldata_and_shows_its_events() {
    let rig = Rig::start().await;
    let zoo = rig.node.deploy("AbiZoo", &[]).await;
    let bare = json!({ "chainId": 31_337, "contractAddress": zoo.address });

    let number = call(&zoo, "store(uint256)", json!("NUMBER")).to_string().replace("\"NUMBER\"", &format!("[{BIG}]"));
    let request = rig.server.request(Method::POST, CONTRACT_CALL).header("Idempotency-Key", "number").body(number);
    let status = rig.server.wait_for_state(&Reply::to(request).await.unwrap().id(), "confirmed").await;
    assert_eq!(rig.node.call_number(&zoo, "unsignedValue", &[]).await.to_string(), BIG);
    let args = json!({ "by": rig.wallet.address.to_string(), "value": BIG });
    assert_eq!(
        status["result"]["events"],
        json!([{ "address": zoo.address.to_string(), "event": "Stored", "args": args }])
    );

    let order = json!({ "to": recipient(0).to_string(), "amount": BIG, "note": "naïve \"text\"" });
    let status = outcome(&rig, "tuple", &call(&zoo, "place", json!([order, [1, "0x02"]]).to_string().into())).await;
    assert_eq!(status["result"]["events"][0]["args"], json!({ "order": order, "parts": ["1", "2"] }));

    outcome(&rig, "signature", &with(&bare, json!({ "functionName": "store(uint256)", "functionArgs": [7] }))).await;
    assert_eq!(rig.node.call_number(&zoo, "unsignedValue", &[]).await, U256::from(7));
    outcome(&rig, "raw", &with(&bare, json!({ "data": zoo.calldata("store(uint256)", &[&8]) }))).await;
    assert_eq!(rig.node.call_number(&zoo, "unsignedValue", &[]).await, U256::from(8));

    let options = json!({ "value": "0.25", "priorityFeeGwei": "3", "gasLimitMultiplier": "10" });
    let status = outcome(&rig, "value", &with(&call(&zoo, "deposit", json!([])), options)).await;
    assert_eq!(rig.node.balance(zoo.address).await, ether("0.25"));
    let sent = rig.node.rpc("eth_getTransactionByHash", json!([status["transactionHash"]])).await;
    // The work tag adds under a hundredth.
    let tip: u64 = serde_json::from_value::<U256>(sent["maxPriorityFeePerGas"].clone()).unwrap().to();
    assert!((3_000_000_000..3_030_000_000).contains(&tip), "{tip}");
    assert!(serde_json::from_value::<U256>(sent["gas"].clone()).unwrap() > U256::from(210_000));
}

#[tokio::test]
async fn a_read_answers_at_once_by_a_given_registered_or_standard_abi() {
    let rig = Rig::start().await;
    let (zoo, token) = (rig.node.deploy("AbiZoo", &[]).await, rig.token().await);
    let read = async |body: &Value| rig.server.write(CONTRACT_CALL, "unused", body).await;
    let no_abi = |body: Value| with(&body, json!({ "abi": null }));

    let echo = call(&zoo, "echoIntegers", json!([BIG, -5, 255]));
    assert_eq!(read(&echo).await.expect_status(200), json!({ "result": [BIG, "-5", "255"] }));
    let balance = no_abi(call(&token, "balanceOf", json!([rig.wallet.address])));
    assert_eq!(read(&balance).await.expect_status(200), json!({ "result": "1000000000" }));
    let refusal = read(&no_abi(echo.clone())).await.expect_status(400);
    assert!(refusal["error"].as_str().unwrap().contains("Pass the contract's `abi`"), "{refusal}");

    let abi_path = format!("/api/chains/31337/abi?address={}", zoo.address);
    rig.server.get(&abi_path).await.expect_status(404);
    rig.register_abi(&zoo).await;
    assert_eq!(read(&no_abi(echo)).await.expect_status(200)["result"][0], BIG);
    assert_eq!(rig.server.get(&abi_path).await.expect_status(200)["abi"], json!(zoo.abi));
    assert_eq!(rig.server.get("/api/execute").await.json["executions"], json!([]));
}

#[tokio::test]
async fn a_call_that_is_wrong_or_would_revert_says_why_and_leaves_the_key_unused() {
    let rig = Rig::start().await;
    let zoo = rig.node.deploy("AbiZoo", &[]).await;
    let no_code = with(&call(&zoo, "deposit", json!([])), json!({ "contractAddress": recipient(0) }));
    for (body, field, words) in [
        (call(&zoo, "place", json!([[recipient(0), "many", ""], []])), "functionArgs", "order.amount"),
        (call(&zoo, "echoIntegers", json!([1, 1, 256])), "functionArgs", "small"),
        (call(&zoo, "store(uint256)", json!("[1e30]")), "functionArgs", "value"),
        (call(&zoo, "store", json!([1])), "functionName", "store(string)"),
        (call(&zoo, "store", json!([1])), "functionName", "store(uint256)"),
        (no_code, "contractAddress", "code"),
    ] {
        let refusal = rig.server.write(CONTRACT_CALL, "reused", &body).await.expect_status(400);
        assert!(refusal["field"] == field && refusal["error"].as_str().unwrap().contains(words), "{refusal}");
    }
    for (function, arguments, reason) in [
        ("failWithReason", json!(["not today"]), "Error(not today)"),
        ("failWithPanic", json!([]), "Panic(0x12)"),
        ("failWithCustomError", json!([101]), "TooMuch(101, 100)"),
    ] {
        let body = call(&zoo, function, arguments);
        let dry_run =
            rig.server.post(CONTRACT_CALL, &with(&body, json!({ "simulate": true }))).await.expect_status(400);
        assert_eq!((&dry_run["success"], &dry_run["wouldRevert"]), (&json!(false), &json!(true)));
        assert!(dry_run["revertReason"].as_str().unwrap().starts_with(reason), "{dry_run}");
        let refusal = rig.server.write(CONTRACT_CALL, "reused", &body).await.expect_status(400);
        assert!(refusal["error"].as_str().unwrap().contains(reason), "{refusal}");
    }
    assert!(rig.proxy.raw_transactions().is_empty());
    assert_eq!(outcome(&rig, "reused", &call(&zoo, "deposit", json!([]))).await["status"], "completed");
}

#[tokio::test]
async fn a_time_locked_function_is_refused_early_and_runs_once_when_due_under_the_same_key() {
    let rig = Rig::start().await;
    let lock = rig.node.deploy("TimeLock", &[&3_600]).await;
    let body = call(&lock, "release", json!([]));
    let early = rig.server.write(CONTRACT_CALL, "release", &body).await.expect_status(400);
    assert!(early["error"].as_str().unwrap().contains("NotYetDue("), "{early}");

    rig.node.advance_time(3_600).await;
    let first = outcome(&rig, "release", &body).await;
    assert_eq!(outcome(&rig, "release", &body).await["executionId"], first["executionId"]);
    assert_eq!(rig.node.call_number(&lock, "releases", &[]).await, U256::ONE);
}

#[tokio::test]
async fn a_revert_in_a_block_shows_its_reason_in_the_status() {
    let rig = Rig::start().await;
    let counter = rig.node.deploy("Counter", &[]).await;
    rig.proxy.on_send(|_| Action::Answer(Answer::error("not now")));
    let id = rig.server.write_until_accepted(CONTRACT_CALL, "late", &call(&counter, "increment", json!([]))).await;
    eventually("it has been signed", async || !rig.proxy.raw_transactions().is_empty()).await;
    rig.node.send(&counter, "setReverts", &[&true]).await;
    rig.proxy.heal();
    let status = rig.server.wait_for_state(&id, "reverted").await;
    assert!(status["error"].as_str().unwrap().contains("Error(counter is switched off)"), "{status}");
    assert_eq!(count(&rig, &counter).await, 0);
}

#[tokio::test]
async fn a_call_that_lacks_an_expected_event_is_not_completed() {
    let rig = Rig::start().await;
    let zoo = rig.node.deploy("AbiZoo", &[]).await;
    let expecting = |event: Value| with(&call(&zoo, "store(uint256)", json!([1])), json!({ "expectEvents": [event] }));
    assert_eq!(outcome(&rig, "there", &expecting(json!({ "event": "Stored" }))).await["status"], "completed");
    for event in [json!({ "event": "Deposited" }), json!({ "event": "Stored", "address": recipient(0) })] {
        let status = outcome(&rig, &event.to_string(), &expecting(event)).await;
        assert_eq!((&status["status"], &status["reason"]), (&json!("unconfirmed"), &json!("effect_not_observed")));
    }
}

#[tokio::test]
async fn a_real_safe_whose_inner_call_fails_ends_failed() {
    let rig = Rig::start().await;
    let (safe, counter) = (Safe::deploy(&rig.node, rig.wallet.address).await, rig.node.deploy("Counter", &[]).await);
    let arguments = safe.exec_args(counter.address, U256::ZERO, &counter.calldata("increment", &[]), 100_000);
    let body = call(&safe.contract, "execTransaction", json!(arguments));
    assert_eq!(outcome(&rig, "works", &body).await["status"], "completed");

    rig.node.send(&counter, "setReverts", &[&true]).await;
    let status = outcome(&rig, "fails", &body).await;
    let receipt = &status["receipts"][0];
    assert_eq!((&status["status"], &receipt["receiptStatus"]), (&json!("failed"), &json!("safe_inner_failure")));
    assert_eq!(rig.node.rpc("eth_getTransactionReceipt", json!([receipt["hash"]])).await["status"], "0x1");
    assert_eq!(count(&rig, &counter).await, 1);
}

#[tokio::test]
async fn an_unrelated_contract_that_emits_a_safes_failure_event_completes() {
    let rig = Rig::start().await;
    let (called, other) = (rig.node.deploy("SafeLookalike", &[]).await, rig.node.deploy("SafeLookalike", &[]).await);
    for (function, arguments) in [("emitFailure", json!([])), ("emitFailureThrough", json!([other.address]))] {
        let status = outcome(&rig, function, &call(&called, function, arguments)).await;
        let event = &status["result"]["events"][0]["event"];
        assert_eq!((&status["status"], event), (&json!("completed"), &json!("ExecutionFailure")));
    }
}

#[tokio::test]
async fn a_failed_call_through_a_module_is_never_completed() {
    let rig = Rig::start().await;
    let (safe, counter) = (Safe::deploy(&rig.node, rig.wallet.address).await, rig.node.deploy("Counter", &[]).await);
    let module = rig.node.deploy("CarelessModule", &[]).await;
    safe.enable_module(&rig.node, module.address).await;
    safe.enable_module(&rig.node, rig.wallet.address).await;
    let (increment, the_safe) = (counter.calldata("increment", &[]), safe.contract.address);
    let unnamed = call(&module, "execute", json!([the_safe, counter.address, 0, increment]));
    let named = with(&unnamed, json!({ "safe": the_safe }));
    let as_module = call(&safe.contract, "execTransactionFromModule", json!([counter.address, 0, increment, 0]));
    assert_eq!(outcome(&rig, "works", &named).await["status"], "completed");

    rig.node.send(&counter, "setReverts", &[&true]).await;
    for (key, body, word, reason) in [
        ("named", named, "failed", "safe_inner_failure"),
        ("as a module", as_module, "failed", "safe_inner_failure"),
        ("unnamed", unnamed, "unconfirmed", "effect_not_observed"),
    ] {
        let status = outcome(&rig, key, &body).await;
        assert_eq!((&status["status"], &status["reason"]), (&json!(word), &json!(reason)), "{key}");
    }
    assert_eq!(count(&rig, &counter).await, 1);
}

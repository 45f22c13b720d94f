use alloy_primitives::{I256, U256};
use sendonce_chain::rpc::NodeError;
use sendonce_evm::revert_reason;
use sendonce_testkit::{ether, recipient};
use serde_json::value::to_raw_value;

use super::*;

#[tokio::test]
async fn a_view_function_is_read_and_decoded() {
    let bench = Bench::start().await;
    let zoo = bench.node.deploy("AbiZoo", &[]).await;
    let extremes = json!({ "largest": U256::MAX.to_string(), "smallest": I256::MIN.to_string() });
    assert_eq!(bench.read(&call(&zoo, "extremes", json!([]))).await, extremes);
    let orders = json!([{ "to": recipient(0).to_string(), "amount": "7", "note": "naïve" }]);
    assert_eq!(bench.read(&call(&zoo, "echoOrders", json!([orders]))).await, orders);
    let arrays = json!([[["1", "2"], []], [true, false]]);
    assert_eq!(bench.read(&call(&zoo, "echoArrays", arrays.clone())).await, arrays);

    let by_signature = |signature| json!({ "contractAddress": zoo.address, "functionName": signature });
    assert_eq!(bench.read(&by_signature("unsignedValue() view returns (uint256)")).await, "0");
    assert_eq!(invalid(bench.resolve(&by_signature("extremes() view returns (string)")).await).0, "functionName");
}

#[tokio::test]
async fn a_write_takes_effect_and_its_events_are_decoded() {
    let bench = Bench::start().await;
    let zoo = bench.node.deploy("AbiZoo", &[]).await;
    let result = bench.execute(&call(&zoo, "store", json!([5, -5]))).await;
    let args = json!({ "by": bench.wallet.to_string(), "value": "5" });
    assert_eq!(result, json!({ "events": [{ "address": zoo.address.to_string(), "event": "Stored", "args": args }] }));
    let result = bench.execute(&call(&zoo, "place", json!([[recipient(0), 1, "note"], [2, 3]]))).await;
    assert_eq!(result["events"][0]["args"]["order"]["note"], "note");
    bench.execute(&with(&call(&zoo, "deposit", json!([])), json!({ "value": "0.5" }))).await;
    assert_eq!(bench.node.balance(zoo.address).await, ether("0.5"));

    let without_abi = [
        json!({ "functionName": "store(uint256)", "functionArgs": "[6]" }),
        json!({ "data": zoo.calldata("store(uint256)", &[&7]) }),
    ];
    for (fields, stored) in without_abi.into_iter().zip([6, 7]) {
        bench.execute(&with(&json!({ "contractAddress": zoo.address }), fields)).await;
        assert_eq!(bench.node.call_number(&zoo, "unsignedValue", &[]).await, U256::from(stored));
    }
    let nowhere = json!({ "contractAddress": recipient(0), "functionName": "run()" });
    assert_eq!(invalid(bench.resolve(&nowhere).await).0, "contractAddress");
}

#[tokio::test]
async fn a_revert_is_explained() {
    let bench = Bench::start().await;
    let zoo = bench.node.deploy("AbiZoo", &[]).await;
    for (function, arguments, code, reason) in [
        ("failWithReason", json!(["no"]), "would_revert", "Error(no)"),
        ("failWithReason", json!(["Pausable: paused"]), "contract_paused", "Error(Pausable: paused)"),
        ("failWithPanic", json!([]), "panic", "Panic(0x12): division by zero"),
        ("failWithCustomError", json!([101]), "would_revert", "TooMuch(101, 100)"),
        ("failSilently", json!([]), "would_revert", "execution reverted"),
    ] {
        let failure = bench.failure(&call(&zoo, function, arguments)).await;
        assert_eq!((failure.code.unwrap(), failure.revert_reason.unwrap()), (code.into(), reason.into()));
    }
    let raw = json!({ "contractAddress": zoo.address, "data": zoo.calldata("failWithCustomError", &[&101]) });
    let data = bench.failure(&raw).await.undecoded_revert_data.unwrap();
    let explained = with(&raw, json!({ "errorAbis": [zoo.abi_json()] }));
    assert_eq!(bench.failure(&explained).await.revert_reason.unwrap(), "TooMuch(101, 100)");

    let action = bench.action(&explained).await;
    let error = |code, message: &str| NodeError { code, message: message.into(), data: to_raw_value(&data).ok() };
    assert_eq!(revert_reason(&action, &error(3, "execution reverted")).unwrap(), "TooMuch(101, 100)");
    assert_eq!(revert_reason(&action, &error(-32_000, "missing trie node")), None);
    assert!(matches!(bench.mine(&(action, 100_000)).await.0, Verdict::Reverted(_)));
}

#[tokio::test]
async fn a_token_movement_is_seen_however_it_is_asked_for() {
    let bench = Bench::start().await;
    let (token, payee, other) = (bench.token("Token").await, recipient(0), recipient(1));
    let named = |name, arguments| json!({ "functionName": name, "functionArgs": arguments });
    // This name has the selector of `transfer(address,uint256)`, and its one byte cannot spell a recipient and amount.
    let colliding =
        with(&named("many_msg_babbage(bytes1)", json!(["0x01"])), json!({ "contractAddress": token.address }));
    assert_eq!(invalid(bench.resolve(&colliding).await).0, "functionArgs");
    for (fields, from_wallet) in [
        (named("transfer", json!([payee, 5])), true),
        (
            with(
                &named("transfer", json!([payee, 5])),
                json!({ "abi": ["function transfer(address note, uint256 id)"] }),
            ),
            true,
        ),
        (
            json!({ "data": format!("{}ffff", token.calldata("transfer", &[&payee, &5])), "abi": ["function f()"] }),
            true,
        ),
        (named("transferFrom", json!([bench.wallet, payee, 5])), true),
        (named("transferFrom", json!([other, payee, 5])), false),
        (named("approve", json!([payee, 5])), false),
        (named("increaseAllowance", json!([payee, 5])), false),
    ] {
        let body = with(&json!({ "contractAddress": token.address }), fields);
        let moved = bench.action(&body).await.token.unwrap();
        assert_eq!(
            (moved.recipient, moved.amount, moved.from_wallet),
            (format!("{payee:#x}"), U256::from(5), from_wallet),
            "{body}"
        );
    }
    let approve = call(&token, "approve", json!([payee, 5]));
    assert_eq!(bench.simulate(&bench.action(&approve).await, Depth::DryRun).await.unwrap().returned, true);
    assert_eq!(bench.execute(&approve).await["loggedAmount"], "0.000005");
}

#[tokio::test]
async fn an_nft_counts_as_one_whatever_its_id() {
    let bench = Bench::start().await;
    let nft = bench.node.deploy("Collectible", &[&bench.wallet, &777]).await;
    let body = call(&nft, "transferFrom", json!([bench.wallet, recipient(0), 777]));
    assert_eq!(bench.action(&body).await.token.unwrap().amount, U256::ONE);
    assert_eq!(bench.execute(&body).await["tokenId"], "777");
    assert_eq!(bench.node.token_balance(&nft, recipient(0)).await, U256::ONE);
}

#[tokio::test]
async fn an_expected_event_must_come_from_its_contract() {
    let bench = Bench::start().await;
    let zoo = bench.node.deploy("AbiZoo", &[]).await;
    let expecting = |event| with(&call(&zoo, "store(uint256)", json!([1])), json!({ "expectEvents": [event] }));
    bench.execute(&expecting(json!({ "event": "Stored" }))).await;
    for event in
        [json!({ "event": "Deposited" }), json!({ "event": "Stored(address,uint256)", "address": recipient(0) })]
    {
        assert!(matches!(bench.mine(&bench.accept(&expecting(event)).await).await.0, Verdict::EffectNotObserved(_)));
    }
}

#[tokio::test]
async fn a_guarded_call_takes_effect_once() {
    let bench = Bench::start().await;
    let payout = bench.node.deploy("GuardedPayout", &[&bench.wallet]).await;
    bench.node.set_balance(payout.address, ether("1")).await;
    let body = with(&call(&payout, "pay", json!(["$workId", recipient(0), 9])), json!({ "guard": true }));
    let accepted = bench.accept(&body).await;
    assert_eq!(accepted.0.guard, Some(WORK_ID));
    assert_eq!(bench.mine(&accepted).await.0, Verdict::Success);
    assert_eq!(bench.failure(&body).await.code.unwrap(), "work_already_done");
    assert!(matches!(bench.mine(&accepted).await.0, Verdict::Reverted(_)));
    assert_eq!(bench.node.balance(recipient(0)).await, U256::from(9));
    let done_at = with(&call(&payout, "workDoneAt", json!([bench.wallet, "$workId"])), json!({ "guard": true }));
    assert_ne!(bench.read(&done_at).await, "0");
}

#[tokio::test]
async fn a_daily_job_is_refused_until_the_next_day() {
    let bench = Bench::start().await;
    let job = bench.node.deploy("OnceADay", &[&bench.wallet]).await;
    let run =
        json!({ "contractAddress": job.address, "functionName": "run()", "expectEvents": [{ "event": "WorkDone" }] });
    // The first hour of a day far ahead, so that midnight cannot fall inside the test.
    bench.node.rpc("evm_mine", json!([50_000u64 * 86_400])).await;
    bench.execute(&run).await;
    assert_eq!(bench.failure(&run).await.code.unwrap(), "work_already_done");
    bench.node.rpc("evm_mine", json!([50_001u64 * 86_400])).await;
    bench.execute(&run).await;
}

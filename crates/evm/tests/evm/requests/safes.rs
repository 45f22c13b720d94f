//! Against a real Safe 1.4.1.

use alloy_primitives::U256;
use sendonce_testkit::Safe;

use super::*;

async fn dry_run_shows_inner_failure(bench: &Bench, body: &Value) -> bool {
    let tried = bench.simulate(&bench.action(body).await, Depth::DryRun).await;
    matches!(tried, Err(Problem::Fails(failure)) if failure.code.as_deref() == Some("safe_inner_failure"))
}

#[tokio::test]
async fn a_safes_inner_failure_fails_a_dry_run_and_is_a_failure_once_mined() {
    let bench = Bench::start().await;
    let (safe, counter) = (Safe::deploy(&bench.node, bench.wallet).await, bench.node.deploy("Counter", &[]).await);
    let arguments = safe.exec_args(counter.address, U256::ZERO, &counter.calldata("increment", &[]), 100_000);
    let body = call(&safe.contract, "execTransaction", json!(arguments));
    bench.execute(&body).await;
    let accepted = bench.accept(&body).await;
    bench.node.send(&counter, "setReverts", &[&true]).await;
    assert!(dry_run_shows_inner_failure(&bench, &body).await);
    assert!(matches!(bench.mine(&accepted).await.0, Verdict::SafeInnerFailure(_)));
    assert_eq!(bench.node.call_number(&counter, "count", &[]).await, U256::ONE);
}

#[tokio::test]
async fn a_costly_inner_call_gets_more_gas_than_the_estimate() {
    let bench = Bench::start().await;
    let (safe, module) =
        (Safe::deploy(&bench.node, bench.wallet).await, bench.node.deploy("CarelessModule", &[]).await);
    safe.enable_module(&bench.node, module.address).await;
    for is_direct in [true, false] {
        let zoo = bench.node.deploy("AbiZoo", &[]).await;
        let costly = zoo.calldata("store(string)", &[&"a".repeat(2_000)]);
        let body = if is_direct {
            call(&safe.contract, "execTransaction", json!(safe.exec_args(zoo.address, U256::ZERO, &costly, 1)))
        } else {
            let execute = call(&module, "execute", json!([safe.contract.address, zoo.address, 0, costly]));
            with(&execute, json!({ "safe": safe.contract.address }))
        };
        bench.execute(&body).await;
        assert_eq!(bench.node.call(&zoo, "text", &[]).await[0].as_str().unwrap().len(), 2_000);
    }
}

#[tokio::test]
async fn a_failure_behind_a_module_is_believed_only_from_a_named_safe() {
    let bench = Bench::start().await;
    let (safe, module) =
        (Safe::deploy(&bench.node, bench.wallet).await, bench.node.deploy("CarelessModule", &[]).await);
    safe.enable_module(&bench.node, module.address).await;
    let counter = bench.node.deploy("Counter", &[]).await;
    let arguments = json!([safe.contract.address, counter.address, 0, counter.calldata("increment", &[])]);
    let unnamed = call(&module, "execute", arguments);
    let named = with(&unnamed, json!({ "safe": safe.contract.address }));
    let accepted = (bench.accept(&named).await, bench.accept(&unnamed).await);
    bench.node.send(&counter, "setReverts", &[&true]).await;
    assert!(dry_run_shows_inner_failure(&bench, &named).await);
    assert!(matches!(bench.mine(&accepted.0).await.0, Verdict::SafeInnerFailure(_)));
    assert!(matches!(bench.mine(&accepted.1).await.0, Verdict::EffectNotObserved(_)));
}

#[tokio::test]
async fn a_contract_that_only_emits_a_safes_event_changes_nothing() {
    let bench = Bench::start().await;
    let (first, second) =
        (bench.node.deploy("SafeLookalike", &[]).await, bench.node.deploy("SafeLookalike", &[]).await);
    for body in [
        call(&first, "emitFailure", json!([])),
        call(&first, "emitFailureThrough", json!([second.address])),
        call(&first, "emitThrough", json!([second.address, bench.wallet])),
    ] {
        assert_eq!(bench.execute(&body).await["events"][0]["event"], "ExecutionFailure");
    }
}

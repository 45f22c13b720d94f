use super::*;

fn when(view: Value, operator: &str, value: &str) -> Value {
    with(&view, json!({ "condition": { "operator": operator, "value": value } }))
}

#[tokio::test]
async fn each_operator_compares_signed_numbers() {
    let bench = Bench::start().await;
    let zoo = bench.node.deploy("AbiZoo", &[]).await;
    bench.node.send(&zoo, "store(uint256,int256)", &[&0, &-5]).await;
    for (operator, met) in [
        ("eq", [false, true, false]),
        ("neq", [true, false, true]),
        ("gt", [true, false, false]),
        ("gte", [true, true, false]),
        ("lt", [false, false, true]),
        ("lte", [false, true, true]),
    ] {
        for (target, met) in ["-6", "-5", "3"].into_iter().zip(met) {
            let check = when(call(&zoo, "signedValue", json!([])), operator, target);
            let work = bench.resolve(&with(&check, json!({ "action": call(&zoo, "unsignedValue", json!([])) }))).await;
            let Ok(Work::Read { result, condition: Some(reading) }) = work else { panic!("not a read") };
            assert_eq!(
                (reading.met, result.is_some(), reading.observed),
                (met, met, "-5".into()),
                "{operator} {target}"
            );
        }
    }
}

#[tokio::test]
async fn an_unmet_condition_is_reported_even_when_the_call_would_revert() {
    let bench = Bench::start().await;
    let counter = bench.node.deploy("Counter", &[]).await;
    let check = when(call(&counter, "count", json!([])), "lt", "1");
    let body = with(&check, json!({ "action": call(&counter, "increment", json!([])) }));
    let action = bench.action(&body).await;
    assert!(action.conditional && bench.simulate(&action, Depth::Decide).await.unwrap().condition.unwrap().met);
    bench.execute(&body).await;
    bench.node.send(&counter, "setReverts", &[&true]).await;
    let reading = bench.simulate(&action, Depth::Decide).await.unwrap().condition.unwrap();
    assert_eq!((reading.met, reading.observed.as_str()), (false, "1"));

    let deferred = bench.simulate(&action, Depth::Deferred).await.unwrap();
    assert_eq!((deferred.condition, deferred.units), (None, 1_000_000));
}

#[tokio::test]
async fn a_permission_is_read_afresh_and_one_that_reverts_is_not_held() {
    let bench = Bench::start().await;
    let counter = bench.node.deploy("Counter", &[]).await;
    let missing = json!({ "contractAddress": counter.address, "functionName": "missing() view returns (bool)" });
    let requires = [when(call(&counter, "reverts", json!([])), "eq", "false"), when(missing, "eq", "false")];
    let action = bench.action(&with(&call(&counter, "increment", json!([])), json!({ "requires": requires }))).await;
    assert!(action.requires);
    let held = async |depth| -> Vec<_> {
        bench.simulate(&action, depth).await.unwrap().requires.iter().map(|reading| reading.met).collect()
    };
    assert_eq!(held(Depth::Decide).await, [true, false]);
    bench.node.send(&counter, "setReverts", &[&true]).await;
    assert_eq!(held(Depth::Requires { not_before: 0 }).await, [false, false]);
}

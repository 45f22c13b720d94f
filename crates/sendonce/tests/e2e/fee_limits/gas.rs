//! Enough gas to do what the simulation did, and no more than the chain takes.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use sendonce_testkit::{Action, Answer, U256, ether, recipient};
use serde_json::json;

use crate::faults::stage::{Stage, assert_says, sandbox};
use crate::rig::{AMOUNT, CONTRACT_CALL, Rig, call, key};

fn quantity(number: u64) -> Action {
    Action::Answer(Answer::Result(json!(format!("{number:#x}"))))
}

#[tokio::test]
async fn a_payment_whose_l1_gas_triples_before_the_send_is_estimated_again() {
    let (rig, needed) = (Rig::start().await, Arc::new(AtomicU64::new(400_000)));
    rig.proxy.set_rule(move |call| match call.method.as_str() {
        "eth_estimateGas" => quantity(needed.load(SeqCst)),
        _ if call.is_send() => {
            needed.store(1_200_000, SeqCst);
            let is_enough = call.gas_limit() >= Some(1_200_000);
            if is_enough { Action::Forward } else { Action::Answer(Answer::error("intrinsic gas too low")) }
        }
        _ => Action::Forward,
    });
    let status = rig.server.wait_for(&rig.pay(0).await, |status| status["pollIntervalHint"] == 0).await;
    rig.assert_paid_once(0..1).await;
    assert_eq!(status["state"], "confirmed");
}

#[tokio::test]
async fn a_margin_that_passes_the_blocks_gas_limit_is_taken_off() {
    let stage = Stage::on(sandbox(|options| options.block_gas_limit = 40_000), "").await;
    // It takes coin, and does next to nothing.
    stage.chain.set_code(recipient(0), [0x5f, 0x50]);
    let id = stage.pay(0).await;
    assert_eq!(stage.wait_for(&id, |status| status["pollIntervalHint"] == 0).await["state"], "confirmed");
    stage.finish([0]).await;
}

#[tokio::test]
async fn a_call_that_would_swallow_a_lack_of_gas_gets_enough_by_either_method() {
    for lacking in ["eth_createAccessList", "eth_simulateV1"] {
        let rig = Rig::start().await;
        rig.proxy.on_method(lacking, |_| Action::Answer(Answer::Error(-32601, "Method not found".into())));
        let swallower = rig.node.deploy("Swallower", &[]).await;
        let id =
            rig.server.write_until_accepted(CONTRACT_CALL, "fill", &call(&swallower, "tryToFill", json!([]))).await;
        rig.server.wait_for_state(&id, "confirmed").await;
        assert_eq!(rig.node.call_number(&swallower, "count", &[]).await, U256::from(40), "without {lacking}");
    }
}

#[tokio::test]
async fn an_operator_fee_counts_against_the_balance_and_in_the_reported_fee() {
    let rig = Rig::with(&[], "chains.local.l1_fee = true").await;
    let oracle = rig.node.deploy("OperatorFeeOracle", &[]).await;
    let code = rig.node.rpc("eth_getCode", json!([oracle.address, "latest"])).await;
    rig.node.rpc("anvil_setCode", json!(["0x420000000000000000000000000000000000000F", code])).await;
    // The oracle asks 1.147 coins of a plain transfer.
    rig.node.set_balance(rig.wallet.address, ether("1.1")).await;
    assert_says(&rig.server.transfer(&key(0), recipient(0), AMOUNT).await.expect_status(400)["error"], "Insufficient");

    rig.node.set_balance(rig.wallet.address, ether("2")).await;
    rig.proxy.on_method("eth_getTransactionReceipt", |_| {
        Action::rewrite(|mut receipt| {
            if receipt.is_object() {
                (receipt["operatorFeeScalar"], receipt["operatorFeeConstant"]) = (json!("0x7"), json!("0x5"));
                receipt["daFootprintGasScalar"] = json!("0x190");
            }
            receipt
        })
    });
    let status = rig.server.wait_for_state(&rig.pay(0).await, "confirmed").await;
    let for_gas = ether("2") - ether(AMOUNT) - rig.node.balance(rig.wallet.address).await;
    assert_eq!(status["gasUsedWei"], (for_gas + U256::from(21_000 * 7 * 100 + 5)).to_string());
}

#[tokio::test]
async fn a_simulation_waits_for_a_node_that_has_the_last_outcome() {
    let rig = Rig::start().await;
    let status = rig.server.wait_for_state(&rig.pay(0).await, "confirmed").await;
    let (before, mut lags_for) = (status["receipts"][0]["blockNumber"].as_u64().unwrap() - 1, 3);
    // On the node that lags, the next payment reverts.
    rig.proxy.set_rule(move |call| match call.method.as_str() {
        "eth_estimateGas" if lags_for > 0 => Action::Answer(Answer::Error(3, "execution reverted".into())),
        "eth_blockNumber" if lags_for > 0 => {
            lags_for -= 1;
            quantity(before)
        }
        _ => Action::Forward,
    });
    rig.server.wait_for_state(&rig.pay(1).await, "confirmed").await;
    rig.assert_paid_once(0..2).await;
}

#[tokio::test]
async fn a_node_that_wants_more_gas_than_it_estimates_gets_more() {
    let rig = Rig::start().await;
    rig.proxy.set_rule(|call| match call.is_send() && call.gas_limit() < Some(45_000) {
        true => Action::Answer(Answer::error("intrinsic gas too low")),
        false => Action::Forward,
    });
    let status = rig.server.wait_for(&rig.pay(0).await, |status| status["pollIntervalHint"] == 0).await;
    rig.assert_paid_once(0..1).await;
    assert_eq!(status["state"], "confirmed");
}

use alloy_primitives::keccak256;
use sendonce_testkit::{Address, Anvil, B256, Bytes, Contract, Node, U256, ether, recipient};
use serde_json::{Value, json};

const WORK: B256 = B256::repeat_byte(7);

async fn funded_payout(node: &Node) -> Contract {
    let payout = node.deploy("GuardedPayout", &[&node.account(0)]).await;
    node.transact(json!({ "to": payout.address, "value": ether("1") })).await;
    payout
}

/// Checks that the call reverts with this error and argument, and that it fails when mined regardless.
async fn assert_refused(node: &Node, from: Address, mut transaction: Value, error: &str, argument: B256) {
    transaction["from"] = json!(from);
    transaction["gas"] = json!("0x80000");
    let refusal = node.try_rpc("eth_call", json!([transaction, "latest"])).await.unwrap_err();
    assert_eq!(refusal["data"], json!(Bytes::from([&keccak256(error)[..4], argument.as_slice()].concat())));
    assert_eq!(node.receipt(node.submit(transaction).await).await["status"], "0x0");
}

#[tokio::test]
async fn a_work_id_pays_once_and_leaves_evidence() {
    let node = Anvil::start().await;
    let (payout, payer, to) = (funded_payout(&node).await, node.account(0), recipient(0));

    let receipt = node.send(&payout, "pay", &[&WORK, &to, &5]).await;
    assert_eq!(receipt["logs"][0]["topics"], json!([keccak256("WorkDone(address,bytes32)"), payer.into_word(), WORK]));
    assert_eq!(json!(node.call_number(&payout, "workDoneAt", &[&payer, &WORK]).await), receipt["blockNumber"]);

    assert_refused(&node, payer, payout.transaction("pay", &[&WORK, &to, &5]), "WorkAlreadyDone(bytes32)", WORK).await;
    assert_eq!(node.balance(to).await, U256::from(5));

    node.send(&payout, "pay", &[&B256::ZERO, &to, &5]).await;
    assert_eq!(node.balance(to).await, U256::from(10));
}

#[tokio::test]
async fn a_stranger_cannot_use_up_a_work_id() {
    let node = Anvil::start().await;
    let (payout, stranger, to) = (funded_payout(&node).await, node.account(1), recipient(0));

    let call = payout.transaction("pay", &[&WORK, &to, &1]);
    assert_refused(&node, stranger, call, "SenderNotAuthorized(address)", stranger.into_word()).await;

    node.send(&payout, "pay", &[&WORK, &to, &5]).await;
    assert_eq!(node.balance(to).await, U256::from(5));
    assert_eq!(node.call_number(&payout, "workDoneAt", &[&stranger, &WORK]).await, U256::ZERO);
}

#[tokio::test]
async fn work_that_reverts_leaves_its_id_free() {
    let node = Anvil::start().await;
    let (payout, receiver) = (funded_payout(&node).await, node.deploy("Receiver", &[]).await);
    let call = payout.transaction("pay", &[&WORK, &receiver.address, &5]);

    node.send(&receiver, "setRefuses", &[&true]).await;
    assert_refused(&node, node.account(0), call.clone(), "PaymentRefused(address)", receiver.address.into_word()).await;

    node.send(&receiver, "setRefuses", &[&false]).await;
    node.transact(call).await;
    assert_eq!(node.balance(receiver.address).await, U256::from(5));
}

#[tokio::test]
async fn a_daily_job_runs_once_a_day() {
    // Starts just after midnight on day 20,000, so that the day cannot change by itself.
    let node = Anvil::with_args(&["--timestamp", "1728000001"]).await;
    let job = node.deploy("OnceADay", &[&node.account(0)]).await;

    node.send(&job, "run", &[]).await;
    let today = U256::from(20_000).into();
    assert_refused(&node, node.account(0), job.transaction("run", &[]), "WorkAlreadyDone(bytes32)", today).await;

    node.advance_time(24 * 60 * 60).await;
    node.send(&job, "run", &[]).await;
    assert_eq!(node.call_number(&job, "runs", &[]).await, U256::from(2));
}

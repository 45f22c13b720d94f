//! Providers that refuse batches, ranges or methods, and a chain that lacks what its id promises.

use sendonce_testkit::Anvil;

use super::*;
use crate::rig::{CONTRACT_CALL, call};

#[tokio::test]
async fn payments_complete_through_each_profile() {
    join_all(Profile::ALL.map(async |profile| {
        // Its final block is older than the state that a pruned node keeps.
        let rig = Rig::on(KnownChain::BASE.start(), profile.policy(), "").await;
        rig.pay(0..3).await;
        rig.finish(3).await;
    }))
    .await;
}

#[tokio::test]
async fn payments_go_one_by_one_to_a_private_endpoint_that_refuses_any_batch() {
    let chain = development_chain();
    let private = chain.add_endpoint().unwrap();
    private.gateway().set_policy(Profile::Private.policy());
    let config = format!("wallets.main.private_rpc.local = ['{}']", private.url());
    let rig = Rig::on(chain, Policy::default(), &config).await.settled().await;
    // They pile up meanwhile, so that all five are due at once.
    private.faults(|faults| faults.down = true);
    rig.pay(0..5).await;
    rig.server.kill();
    private.heal();
    rig.server.restart().await;

    rig.finish(5).await;
    assert_eq!(rig.usage().calls_of(SEND), 0, "a send went to the public provider");
}

#[tokio::test]
async fn a_guards_event_is_found_where_logs_are_limited_to_ten_blocks() {
    const WEI: u64 = 1_000;
    let node = Anvil::start().await;
    let (wallet, proxy) = (node.funded_wallet().await, Proxy::start(node.url()).await);
    let provider = Hosted::start(proxy.url(), Policy { max_log_range: Some(10), ..Policy::default() }).await;
    let payout = node.deploy("GuardedPayout", &[&wallet.address]).await;
    node.set_balance(payout.address, ether("1")).await;
    let view = payout.calldata("workDoneAt", &[&wallet.address, &sendonce_testkit::B256::ZERO]).slice(..4).to_string();
    proxy.set_rule(move |call| {
        if call.is_send() {
            Action::Answer(Answer::error("the node is busy"))
        } else if call.method == "eth_call" && call.params.to_string().contains(&view) {
            Action::rewrite(as_on_arbitrum)
        } else {
            Action::Forward
        }
    });
    let server = server().evm(provider.url(), &wallet).start().await;
    let body = call(&payout, "pay(bytes32,address,uint256)", json!(["$workId", recipient(0), WEI]));
    let id = server.write_until_accepted(CONTRACT_CALL, "invoice", &with(&body, json!({ "guard": true }))).await;
    eventually("a send", async || proxy.count(SEND) > 0).await;

    // While the server is away, someone else who holds the key takes its nonce, and later does the work.
    let action = server.get(&format!("/api/execute/{id}/history")).await.json["intent"]["action"].take();
    server.kill();
    node.impersonate(wallet.address).await;
    node.transact(json!({ "from": wallet.address, "to": recipient(1) })).await;
    node.mine(25).await;
    let done = node.transact(json!({ "from": wallet.address, "to": action["to"], "data": action["data"] })).await;
    node.mine(25).await;
    server.restart().await;

    let status = within_deadline("the search", &provider, server.wait_for_state(&id, "confirmed")).await;
    assert_eq!(status["transactionHash"], done["transactionHash"]);
    assert_eq!(node.balance(recipient(0)).await, U256::from(WEI));
}

/// There a contract sees the block numbers of the parent chain, so the guard cannot say where its event is.
fn as_on_arbitrum(block_number: Value) -> Value {
    let is_done = !block_number.as_str().unwrap().parse::<U256>().unwrap().is_zero();
    if is_done { format!("{:#066x}", 21_000_000).into() } else { block_number }
}

#[tokio::test]
async fn a_chain_with_bases_id_and_no_fee_oracle_gives_an_error_that_names_the_setting() {
    let chain = KnownChain { l1_fee_per_byte: 0, ..KnownChain::BASE }.start();
    let rig = Rig::on(chain, Policy::default(), "").await.settled().await;
    let reply = rig.server.transfer(&key(0), recipient(0), AMOUNT).await;
    assert!(reply.text.contains("l1_fee") || rig.server.logs().contains("l1_fee"), "{reply:?}");

    rig.server.reconfigure("chains.local.l1_fee = false");
    rig.server.restart().await;
    rig.pay(0..1).await;
    rig.finish(1).await;
}

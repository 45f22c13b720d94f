use alloy_primitives::keccak256;
use sendonce_testkit::{Anvil, Bytes, Hardhat, Node, Safe, U256, ether, recipient};
use serde_json::{Value, json};

async fn pays_coin_and_tokens(node: &Node) {
    let wallet = node.funded_wallet().await;
    assert_eq!((node.balance(wallet.address).await, node.nonce(wallet.address).await), (ether("1000"), 0));

    let token = node.deploy("Token", &[&6]).await;
    node.impersonate(wallet.address).await;
    node.send(&token, "mint", &[&wallet.address, &100]).await;
    node.send_from(wallet.address, &token, "transfer", &[&recipient(0), &30]).await;
    assert_eq!(node.token_balances(&token, &[wallet.address, recipient(0)]).await, [U256::from(70), U256::from(30)]);
    assert_eq!(node.call_number(&token, "decimals", &[]).await, U256::from(6));

    node.set_automine(false).await;
    node.submit(json!({ "from": wallet.address, "to": recipient(600), "value": "0x9" })).await;
    assert_eq!((node.nonce(wallet.address).await, node.pending_nonce(wallet.address).await), (1, 2));
    node.mine(1).await;
    let mut expected = vec![U256::ZERO; 601];
    expected[600] = U256::from(9);
    assert_eq!(node.balances(&(0..=600).map(recipient).collect::<Vec<_>>()).await, expected);
}

#[tokio::test]
async fn anvil_pays_and_ends_on_drop() {
    let node = Anvil::start().await;
    pays_coin_and_tokens(&node).await;
    let process = format!("/proc/{}", node.process_id());
    assert!(std::fs::exists(&process).unwrap());
    drop(node);
    assert!(!std::fs::exists(&process).unwrap());
}

#[tokio::test]
async fn hardhat_pays() {
    pays_coin_and_tokens(&*Hardhat::start().await).await;
}

#[tokio::test]
async fn the_odd_tokens_are_odd() {
    let node = Anvil::start().await;
    for (name, received) in [("Token", 0), ("NoReturnToken", 200), ("FeeToken", 198)] {
        let token = node.deploy(name, &[&18]).await;
        node.send(&token, "mint", &[&node.account(0), &200]).await;
        if name == "Token" {
            node.send(&token, "setReturnsFalse", &[&true]).await;
        }
        node.send(&token, "transfer", &[&recipient(0), &200]).await;
        assert_eq!(node.token_balance(&token, recipient(0)).await, U256::from(received), "{name}");
    }
}

#[tokio::test]
async fn an_overload_is_named_by_its_signature() {
    let node = Anvil::start().await;
    let zoo = node.deploy("AbiZoo", &[]).await;
    node.send(&zoo, "store(uint256)", &[&U256::MAX]).await;
    assert_eq!(node.call_number(&zoo, "unsignedValue", &[]).await, U256::MAX);
}

fn last_event(receipt: &Value) -> &Value {
    &receipt["logs"].as_array().unwrap().last().unwrap()["topics"][0]
}

#[tokio::test]
async fn a_safe_pays_and_reports_inner_failures() {
    let node = Anvil::start().await;
    let safe = Safe::deploy(&node, node.account(1)).await;
    node.set_balance(safe.contract.address, U256::from(10)).await;
    let pay = |wei: u64| {
        let mut call = safe.exec_transaction(&safe.exec_args(recipient(0), U256::from(wei), &Bytes::new(), 50_000));
        call["from"] = json!(safe.owner);
        node.transact(call)
    };
    assert_eq!(last_event(&pay(3).await), &json!(keccak256("ExecutionSuccess(bytes32,uint256)")));
    assert_eq!(last_event(&pay(100).await), &json!(keccak256("ExecutionFailure(bytes32,uint256)")));

    let module = node.deploy("CarelessModule", &[]).await;
    safe.enable_module(&node, module.address).await;
    let receipt = node.send(&module, "execute", &[&safe.contract.address, &recipient(0), &100, &"0x"]).await;
    assert_eq!(last_event(&receipt), &json!(keccak256("ExecutionFromModuleFailure(address)")));
    assert_eq!(node.balance(recipient(0)).await, U256::from(3));
}

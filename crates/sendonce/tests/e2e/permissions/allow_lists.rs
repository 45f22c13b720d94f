//! Lists of recipients, contracts, functions and arguments.

use sendonce_testkit::{U256, ether, recipient};

use super::caps::{given, token_and_owner, ways_to_give};
use super::*;

#[tokio::test]
async fn no_way_to_move_a_token_reaches_a_recipient_that_is_not_listed_or_pinned() {
    let rig = Rig::start().await;
    let (token, owner) = token_and_owner(&rig).await;
    let (friend, stranger, caps) = (recipient(0), recipient(1), [cap(token.address, "1000"), cap("native", "1")]);
    let listed = json!({ "dailyCaps": caps, "allow": [token.address], "allowRecipients": [friend] });
    let pinned =
        json!({ "dailyCaps": caps, "allow": [format!("{}:transfer(address={friend},uint256)", token.address)] });
    let (listed, pinned) = (Key::create(&rig.server, listed).await, Key::create(&rig.server, pinned).await);

    for (path, body) in ways_to_give(&token, owner, stranger) {
        for door in [Door::Http, Door::Mcp] {
            for (key, rule) in [(&listed, "allow_recipient"), (&pinned, "allow")] {
                let reply = door.write(key, path, "unused", &body).await;
                assert_eq!(reply["code"], rule, "{door:?} {body}: {reply}");
            }
        }
    }
    assert_refused_by(listed.transfer("unused", stranger, "0.1").await, "allow_recipient");
    assert!(rig.proxy.raw_transactions().is_empty());

    for (index, (path, body)) in ways_to_give(&token, owner, friend).into_iter().take(2).enumerate() {
        confirm(&listed, path, &format!("listed-{index}"), &body).await;
        let reply = Door::Mcp.write(&pinned, path, &format!("pinned-{index}"), &body).await;
        rig.server.wait_for_state(reply["executionId"].as_str().unwrap(), "confirmed").await;
    }
    assert_eq!(given(&rig, &token, friend).await, U256::from(24_000_000));
    assert_eq!(given(&rig, &token, stranger).await, U256::ZERO);
}

#[tokio::test]
async fn a_key_calls_only_the_contracts_functions_and_arguments_that_it_is_given() {
    const PAY: &str = "pay(bytes32,address,uint256)";
    let rig = Rig::start().await;
    let (token, counter) = (rig.token().await, rig.node.deploy("Counter", &[]).await);
    let payout = rig.node.deploy("GuardedPayout", &[&rig.wallet.address]).await;
    let other_payout = rig.node.deploy("GuardedPayout", &[&rig.wallet.address]).await;
    rig.node.set_balance(payout.address, ether("1")).await;
    let (friend, stranger, work) = (recipient(0), recipient(1), recipient(2).into_word());
    let rules = [
        format!("{}:pay(bytes32,address={friend},uint256)", payout.address),
        format!("{}:increment()", counter.address),
        token.address.to_string(),
    ];
    let token_cap = format!("local:{}=1", token.address);
    let mut create = vec!["key", "create", "--name", "agent", "--scope", "write", "--daily-cap", &token_cap, "--json"];
    create.extend(rules.iter().flat_map(|rule| ["--allow", rule]));
    let created = rig.server.cli(&create).await.json();
    assert!(created["notice"].as_str().unwrap().contains("cannot see"), "{created}");
    let agent = rig.server.with_credential(created["key"].as_str().unwrap());

    let to_stranger = payout.calldata("pay", &[&work, &stranger, &5]);
    let action = json!({ "contractAddress": payout.address, "functionName": PAY, "functionArgs": [work, stranger, 5] });
    let misnamed = json!({ "abi": json!(["function increment(bool on)"]).to_string() });
    for (path, body) in [
        (CALL, call(&payout, PAY, json!([work, stranger, 5]))),
        (CALL, call(&payout, PAY, json!([friend.into_word(), stranger, 5]))),
        (CALL, raw_call(&payout, format!("{to_stranger}{:x}", friend.into_word()))),
        (CALL, call(&other_payout, PAY, json!([work, friend, 0]))),
        (CALL, call(&counter, "setReverts(bool)", json!([true]))),
        (CALL, with(&call(&counter, "increment", json!([true])), misnamed)),
        (CALL, call(&token, "mint(address,uint256)", json!([stranger, 5]))),
        (CHECK_AND_EXECUTE, with(&conditional_call(&token, PAY, json!([])), json!({ "action": action }))),
    ] {
        for door in [Door::Http, Door::Mcp] {
            let reply = door.write(&agent, path, "first", &body).await;
            assert_eq!(reply["code"], "allow", "{door:?} {body}: {reply}");
        }
    }
    assert!(rig.proxy.raw_transactions().is_empty());

    confirm(&agent, CALL, "first", &call(&payout, PAY, json!([work, friend, 5]))).await;
    confirm(&agent, CALL, "second", &call(&counter, "increment()", json!([]))).await;
    assert_eq!(rig.node.balances(&[friend, stranger]).await, [U256::from(5), U256::ZERO]);
    assert_eq!(rig.node.call_number(&counter, "count", &[]).await, U256::ONE);
}

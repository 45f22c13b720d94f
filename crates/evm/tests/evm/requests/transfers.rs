use alloy_primitives::U256;
use futures_util::future::join_all;
use sendonce_evm::network::L1_FEE_ORACLE;
use sendonce_testkit::{Action as Reply, Answer, ether, recipient};

use super::*;

fn coin(amount: &str) -> Value {
    json!({ "recipientAddress": recipient(0), "amount": amount })
}

fn tokens(token: &Contract, amount: &str) -> Value {
    with(&coin(amount), json!({ "tokenAddress": token.address }))
}

#[tokio::test]
async fn a_coin_transfer_takes_21000_gas_and_keeps_no_detail() {
    let bench = Bench::start().await;
    let accepted = bench.accept(&coin("0.25")).await;
    assert!(accepted.0.detail.is_none());
    assert_eq!(accepted.1, 21_000);
    assert_eq!(bench.mine(&accepted).await, (Verdict::Success, Value::Null));
    assert_eq!(bench.node.balance(recipient(0)).await, ether("0.25"));

    assert_eq!(bench.action(&with(&coin("1"), json!({ "priorityFeeGwei": "1.5" }))).await.tip, Some(1_500_000_000));
    assert_eq!(invalid(bench.resolve(&with(&coin("1"), json!({ "priorityFeeGwei": 501 }))).await).0, "priorityFeeGwei");
}

#[tokio::test]
async fn a_short_balance_is_refused_with_its_numbers() {
    let bench = Bench::start().await;
    let token = bench.token("Token").await;
    bench.node.set_balance(bench.wallet, ether("0.25")).await;
    let failure = bench.failure(&coin("1")).await;
    assert_eq!((failure.code.unwrap(), failure.field.unwrap()), (Problem::SHORT_OF_COIN.into(), "amount".into()));
    assert_eq!(failure.shortfall_wei.unwrap(), ether("0.75").to_string());
    let failure = bench.failure(&tokens(&token, "100.5")).await;
    assert_eq!((failure.code.unwrap(), failure.field.unwrap()), (Problem::SHORT_OF_TOKEN.into(), "amount".into()));
    assert!(failure.error.unwrap().contains("holds 100 TEST and needs 100.5"));
}

#[tokio::test]
async fn odd_tokens_are_paid_and_report_what_they_logged() {
    let bench = Bench::start().await;
    for (name, units, logged) in [
        ("Token", 1_500_000, "1.5"),
        ("NoReturnToken", 1_500_000, "1.5"),
        ("FeeToken", 1_485_000, "1.485"),
        ("FalseOnSuccessToken", 1_500_000, "1.5"),
    ] {
        let token = bench.token(name).await;
        assert!(bench.action(&tokens(&token, "1.5")).await.detail.is_none());
        assert_eq!(bench.execute(&tokens(&token, "1.5")).await, json!({ "loggedAmount": logged }), "{name}");
        assert_eq!(bench.node.token_balance(&token, recipient(0)).await, U256::from(units), "{name}");
    }
}

#[tokio::test]
async fn a_token_that_returns_false_is_refused_before_and_not_believed_after() {
    let bench = Bench::start().await;
    let token = bench.token("Token").await;
    let accepted = bench.accept(&tokens(&token, "1")).await;
    bench.node.send(&token, "setReturnsFalse", &[&true]).await;
    assert!(bench.failure(&tokens(&token, "1")).await.error.unwrap().contains("returned false"));
    assert!(matches!(bench.mine(&accepted).await.0, Verdict::EffectNotObserved(_)));

    let gold = bench.token("FalseOnSuccessToken").await;
    bench.proxy.on_method("eth_simulateV1", |_| Reply::Answer(Answer::Error(-32_601, "method not found".into())));
    assert!(bench.failure(&tokens(&gold, "1")).await.error.unwrap().contains("returned false"));
}

#[tokio::test]
async fn decimals_come_from_the_token_unless_it_has_none() {
    let bench = Bench::start().await;
    let token = bench.token("Token").await;
    let configured =
        |token, decimals: u8| with(&tokens(token, "2"), json!({ "tokenConfig": { "decimals": decimals } }));
    assert_eq!(invalid(bench.resolve(&tokens(&token, "0.0000001")).await).0, "amount");
    assert_eq!(invalid(bench.resolve(&configured(&token, 18)).await).0, "tokenConfig");
    assert_eq!(bench.action(&configured(&token, 6)).await.token.unwrap().amount, U256::from(2_000_000));
    assert_eq!(bench.chain.asset(&token.address.to_string()).await.unwrap().decimals, 6);

    let bare = bench.node.deploy("BareToken", &[&bench.wallet]).await;
    assert_eq!(invalid(bench.resolve(&tokens(&bare, "2")).await).0, "tokenAddress");
    bench.execute(&configured(&bare, 1)).await;
    assert_eq!(bench.node.token_balance(&bare, recipient(0)).await, U256::from(20));

    let (field, message) = invalid(bench.resolve(&with(&coin("1"), json!({ "tokenAddress": recipient(1) }))).await);
    assert!(field == "tokenAddress" && message.contains("no code"), "{message}");
}

#[tokio::test]
async fn the_gas_limit_survives_the_recipients_balance_being_emptied() {
    let bench = Bench::start().await;
    let (token, payee) = (bench.token("Token").await, bench.node.account(2));
    bench.node.send(&token, "mint", &[&payee, &1]).await;
    let accepted = bench.accept(&with(&tokens(&token, "1"), json!({ "recipientAddress": payee }))).await;
    bench.node.send_from(payee, &token, "transfer", &[&bench.wallet, &1]).await;
    assert_eq!(bench.mine(&accepted).await.0, Verdict::Success);
}

#[tokio::test]
async fn a_nodes_own_trouble_is_never_a_refusal() {
    let bench = Bench::start().await;
    let token = bench.token("Token").await;
    let trouble = |_: &_| Reply::Answer(Answer::error("missing trie node"));
    bench.proxy.on_method("eth_call", trouble);
    assert!(matches!(bench.resolve(&tokens(&token, "1")).await, Err(Problem::Unavailable(_))));
    bench.proxy.heal();
    let action = bench.action(&tokens(&token, "1")).await;
    for method in ["eth_estimateGas", "eth_call", "eth_getBalance"] {
        bench.proxy.on_method(method, trouble);
        // A balance that was read a moment ago would be used again.
        tokio::time::sleep(bench.chain.follower().shelf_life()).await;
        assert!(matches!(bench.simulate(&action, Depth::Decide).await, Err(Problem::Unavailable(_))), "{method}");
    }
}

#[tokio::test]
async fn simultaneous_payments_share_all_but_their_own_calls() {
    let bench = Bench::start().await;
    let token = bench.token("Token").await;
    for (body, calls_each) in [(coin("1"), 1), (tokens(&token, "1"), 2)] {
        bench.accept(&body).await;
        let total = || bench.proxy.counts().values().sum::<usize>();
        let before = total();
        let bodies: Vec<_> =
            (0..100).map(|index| with(&body, json!({ "recipientAddress": recipient(index) }))).collect();
        join_all(bodies.iter().map(|body| bench.accept(body))).await;
        assert!(total() - before <= 100 * calls_each + 30, "{:?}", bench.proxy.counts());
    }
}

#[tokio::test]
async fn an_l1_fee_is_added_where_the_chain_has_the_oracle() {
    let bench = Bench::start().await;
    let oracle = bench.node.deploy("L1FeeOracle", &[]).await;
    let code = bench.node.rpc("eth_getCode", json!([oracle.address, "latest"])).await;
    bench.node.rpc("anvil_setCode", json!([L1_FEE_ORACLE, code])).await;
    let action = bench.action(&coin("1")).await;
    assert_eq!(bench.simulate(&action, Depth::Decide).await.unwrap().surcharge, 96_000);
}

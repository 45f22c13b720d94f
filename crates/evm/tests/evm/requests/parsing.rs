//! What is decided without a node.

use alloy_primitives::{U256, hex};

use super::*;

const ALICE: &str = "0x70997970C51812dc3A010C7d01b50e0d17dc79C8";
const BOB: &str = "0x3C44CdDdB6a900fa2b585dd299e03d12FA4293BC";
const REGISTERED: &str = "0x90F79bf6EB2c4f870365E785982E1f101E93b906";

/// Nothing here connects to it.
fn offline() -> Arc<EvmChain> {
    let abi = json!(["function pay(address to, uint256 amount)", "function set(uint256)", "function set(bool)"]);
    chain(
        "http://127.0.0.1:1",
        EvmSettings { abis: [(REGISTERED.into(), abi.to_string())].into(), ..Default::default() },
    )
}

fn payment() -> Value {
    json!({ "recipientAddress": ALICE, "amount": "0.1" })
}

fn pay() -> Value {
    json!({ "contractAddress": REGISTERED, "functionName": "pay", "functionArgs": [ALICE, 1] })
}

fn supply(operator: &str, value: &str) -> Value {
    json!({ "contractAddress": BOB, "functionName": "totalSupply", "condition": { "operator": operator, "value": value } })
}

fn meaning(body: &Value) -> sendonce_core::intent::Digest {
    parse(&offline(), body).unwrap().meaning().unwrap()
}

#[test]
fn bad_input_is_refused_by_its_field() {
    let (token_call, word) = (|data: String| json!({ "contractAddress": BOB, "data": data }), "00".repeat(32));
    let conditional = with(&supply("gt", "1"), json!({ "action": pay() }));
    let cases = [
        ("recipientAddress", with(&payment(), json!({ "recipientAddress": Address::ZERO }))),
        ("recipientAddress", with(&payment(), json!({ "recipientAddress": ALICE.replace("C5", "c5") }))),
        ("amount", with(&payment(), json!({ "amount": "0" }))),
        ("amount", with(&payment(), json!({ "amount": "-1" }))),
        ("amount", with(&payment(), json!({ "amount": "0.0000000000000000001" }))),
        ("tokenAddress", with(&payment(), json!({ "tokenAddress": "" }))),
        ("tokenAddress", with(&payment(), json!({ "tokenConfig": { "decimals": 6 } }))),
        ("tokenConfig", with(&payment(), json!({ "tokenAddress": BOB, "tokenConfig": { "decimal": 6 } }))),
        ("gasLimitMultiplier", with(&payment(), json!({ "gasLimitMultiplier": "0.9" }))),
        ("priorityFeeGwei", with(&payment(), json!({ "priorityFeeGwei": "0" }))),
        ("safe", with(&payment(), json!({ "safe": "0x12" }))),
        ("guard", with(&payment(), json!({ "guard": true }))),
        ("guard", with(&pay(), json!({ "guard": true }))),
        ("functionArgs", with(&pay(), json!({ "functionName": "f(bytes32)", "functionArgs": ["$workId"] }))),
        (
            "functionArgs",
            with(&pay(), json!({ "functionName": "f(string)", "functionArgs": ["$workId"], "guard": true })),
        ),
        ("functionArgs", with(&pay(), json!({ "functionArgs": [ALICE] }))),
        ("functionName", with(&pay(), json!({ "contractAddress": BOB }))),
        ("functionName", with(&pay(), json!({ "abi": ["function other()"], "functionName": "pay(address,uint256)" }))),
        ("abiFunction", with(&pay(), json!({ "abiFunction": "set" }))),
        ("abi", with(&pay(), json!({ "abi": "not json" }))),
        ("value", with(&pay(), json!({ "functionName": "totalSupply", "functionArgs": [], "value": "1" }))),
        ("data", with(&pay(), json!({ "data": "0x12345678" }))),
        ("data", token_call("0x123456".into())),
        ("data", token_call(format!("0xa9059cbb{word}{}", "ff".repeat(31)))),
        ("data", token_call(format!("0xa9059cbb{}{word}", "ff".repeat(32)))),
        ("errorAbis[0]", with(&pay(), json!({ "errorAbis": [["function f()"]] }))),
        ("expectEvents[0].event", with(&pay(), json!({ "expectEvents": [{ "event": "Paid" }] }))),
        ("requires", with(&pay(), json!({ "requires": vec![supply("gt", "1"); 9] }))),
        ("requires[0].condition.value", with(&pay(), json!({ "requires": [supply("gt", "1.5")] }))),
        ("functionName", with(&conditional, json!({ "functionName": "name" }))),
        ("condition.operator", with(&conditional, json!({ "functionName": "owner() view returns (address)" }))),
        ("action.simulate", with(&conditional, json!({ "action": with(&pay(), json!({ "simulate": true })) }))),
        (
            "action.functionArgs",
            with(&conditional, json!({ "action": with(&pay(), json!({ "functionArgs": [1, 1] })) })),
        ),
    ];
    for (field, body) in cases {
        assert_eq!(invalid(parse(&offline(), &body)).0, field, "{body}");
    }
}

#[test]
fn an_ambiguous_overload_lists_the_candidates() {
    let (_, message) = invalid(parse(&offline(), &with(&pay(), json!({ "functionName": "set", "functionArgs": [1] }))));
    assert!(message.ends_with("set(bool), set(uint256)"), "{message}");
}

#[test]
fn a_guard_needs_a_key_except_in_a_dry_run() {
    let body = with(&pay(), json!({ "functionName": "f(bytes32)", "functionArgs": ["$workId"], "guard": true }));
    assert_eq!(invalid(offline().parse(&request(&body), None)).0, "guard");
    assert!(offline().parse(&request(&with(&body, json!({ "simulate": true }))), None).is_ok());
}

#[test]
fn spelling_and_options_do_not_change_the_meaning() {
    let respelled = json!({
        "recipientAddress": ALICE.to_lowercase(), "amount": "0.100", "memo": "rent",
        "gasLimitMultiplier": 2, "priorityFeeGwei": "3",
    });
    assert_eq!(meaning(&payment()), meaning(&respelled));
    let data = format!("0xc4076876{:0>64}{:064x}", &ALICE[2..], 1);
    assert_eq!(meaning(&pay()), meaning(&json!({ "contractAddress": REGISTERED, "data": data, "value": "0" })));
    let requiring = |list: [Value; 2]| meaning(&with(&pay(), json!({ "requires": list })));
    assert_eq!(
        requiring([supply("gt", "16"), supply("lt", "99")]),
        requiring([supply("lt", "99"), supply("gt", "0x10")])
    );
}

#[test]
fn every_effect_and_condition_changes_the_meaning() {
    let bodies = [
        payment(),
        with(&payment(), json!({ "amount": "0.2" })),
        with(&payment(), json!({ "recipientAddress": BOB })),
        with(&payment(), json!({ "tokenAddress": BOB })),
        with(&payment(), json!({ "tokenAddress": BOB, "amount": "0.2" })),
        with(&payment(), json!({ "tokenAddress": BOB, "tokenConfig": { "decimals": 6 } })),
        pay(),
        with(&pay(), json!({ "value": "1" })),
        with(&pay(), json!({ "functionArgs": [ALICE, 2] })),
        with(&pay(), json!({ "safe": BOB })),
        with(&pay(), json!({ "expectEvents": [{ "event": "Paid()" }] })),
        with(&pay(), json!({ "requires": [supply("gt", "1")] })),
        with(&supply("gt", "1"), json!({ "action": pay() })),
        with(&supply("gt", "2"), json!({ "action": pay() })),
        with(&supply("lt", "1"), json!({ "action": pay() })),
    ];
    assert_eq!(bodies.iter().map(meaning).collect::<std::collections::HashSet<_>>().len(), bodies.len());
    let read = json!({ "contractAddress": BOB, "functionName": "totalSupply" });
    assert_eq!(parse(&offline(), &read).unwrap().meaning(), None);
}

#[test]
fn a_rule_names_a_function_in_any_way() {
    let rule = |function: &str| offline().contract_rule(&format!("{REGISTERED}{function}"));
    assert_eq!((rule("").unwrap().address, rule("").unwrap().selector), (REGISTERED.to_lowercase(), None));
    for function in [":pay", ":pay(address, uint)", ":0xc4076876"] {
        assert_eq!(rule(function).unwrap().selector, Some(hex!("c4076876").into()), "{function}");
    }
    assert_eq!(rule(":transfer").unwrap().selector, Some(hex!("a9059cbb").into()));
    assert!(invalid(rule(":sweep")).1.contains("write its signature"));
    for function in [":", ":set", ":0x1234", ":f(", ":f(string=a)", ":f(uint8=256)", ":f((bool,bool=true))", ":f(=1)"] {
        assert_eq!(invalid(rule(function)).0, "allow", "{function}");
    }
}

#[test]
fn a_pin_counts_the_words_before_it() {
    let text = format!("{BOB}:f((bool,uint8[2]),string[3],address={ALICE},uint256 = 5)");
    let pins = [(4, ALICE.parse::<Address>().unwrap().into_word()), (5, U256::from(5).into())];
    assert_eq!(offline().contract_rule(&text).unwrap().pins, pins);
}

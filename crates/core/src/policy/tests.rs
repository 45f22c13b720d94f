use super::*;
use crate::intent::TokenMovement;
use crate::rules::DAY;

const CHAIN: &str = "1";
const TRANSFER: [u8; 4] = [0xa9, 0x05, 0x9c, 0xbb];
const DEFAULT_BUDGET: u64 = 7;

fn credential(policy: Policy) -> Credential {
    Credential {
        id: "key".into(),
        name: "payouts".into(),
        org: "org".into(),
        scope: Scope::Write,
        policy,
        allow_keyless: false,
        own_work_only: false,
        updated_at: None,
        rate_limit: None,
        created_at: 0,
        expires_at: None,
        revoked_at: None,
    }
}

fn cap(asset: &str, amount: u64) -> Cap {
    Cap { chain: CHAIN.into(), asset: asset.into(), amount: U256::from(amount), decimals: 0 }
}

fn rule(address: &str, selector: Option<[u8; 4]>, pins: &[(usize, u8)]) -> ContractRule {
    let pins = pins.iter().map(|(index, word)| (*index, B256::with_last_byte(*word))).collect();
    ContractRule { text: String::new(), address: address.into(), selector: selector.map(Into::into), pins }
}

fn payment(to: &str, value: u64) -> Action {
    Action { to: to.into(), value: U256::from(value), ..Action::default() }
}

fn call(to: &str, selector: [u8; 4], words: &[u8]) -> Action {
    let data: Vec<u8> =
        selector.into_iter().chain(words.iter().flat_map(|word| B256::with_last_byte(*word).0)).collect();
    Action { route: Route::ContractCall, to: to.into(), data: data.into(), ..Action::default() }
}

fn token_payment(route: Route, recipient: &str, amount: u64) -> Action {
    let (recipient, amount) = (recipient.into(), U256::from(amount));
    let movement = TokenMovement { address: None, recipient, amount, from_wallet: true, decimals: None, symbol: None };
    Action { route, token: Some(Box::new(movement)), ..call("token", TRANSFER, &[]) }
}

fn admit(policy: &Policy, action: &Action) -> Result<Vec<Limit>, Denied> {
    credential(policy.clone()).admit(CHAIN, action, U256::from(DEFAULT_BUDGET), 2 * DAY)
}

fn broken_rule(policy: &Policy, action: &Action) -> Option<&'static str> {
    admit(policy, action).err().map(|denied| denied.rule)
}

#[test]
fn an_empty_policy_admits_anything_and_holds_no_total() {
    for action in [payment("anyone", 5), call("anything", [1; 4], &[]), token_payment(Route::Transfer, "anyone", 5)] {
        assert_eq!(admit(&Policy::default(), &action), Ok(Vec::new()));
    }
    assert!(!credential(Policy::default()).permission().capped);
}

#[test]
fn a_daily_cap_comes_with_a_fee_budget_over_the_last_day() {
    let mut policy = Policy { daily_caps: vec![cap(NATIVE, 50)], ..Policy::default() };
    let limits = |policy: &Policy| {
        let limits = admit(policy, &payment("anyone", 5)).unwrap();
        assert!(limits.iter().all(|limit| limit.since_bucket == tally::day_ending(2 * DAY)));
        limits.into_iter().map(|limit| (limit.name, limit.max.to::<u64>())).collect::<Vec<_>>()
    };
    assert_eq!(limits(&policy), [("spent/key/1/native".into(), 50), ("fees/key/1".into(), DEFAULT_BUDGET)]);
    policy.fee_budgets = vec![cap(NATIVE, 3)];
    assert_eq!(limits(&policy)[1], ("fees/key/1".into(), 3));
    assert!(credential(policy).permission().capped);
}

#[test]
fn a_capped_key_moves_only_capped_assets_on_capped_chains() {
    let policy = Policy { daily_caps: vec![cap("token", 50)], ..Policy::default() };
    let tokens = token_payment(Route::Transfer, "anyone", 5);
    assert_eq!(broken_rule(&policy, &tokens), None);
    assert_eq!(broken_rule(&policy, &payment("anyone", 5)), Some("daily_cap"));
    assert_eq!(broken_rule(&policy, &Action { value: U256::from(1), ..tokens.clone() }), Some("daily_cap"));
    assert_eq!(credential(policy).admit("10", &tokens, U256::ZERO, 0).unwrap_err().rule, "daily_cap");
}

#[test]
fn a_transaction_cap_is_inclusive_and_holds_on_every_route() {
    let policy = Policy {
        transaction_caps: vec![cap("token", 5)],
        contracts: vec![rule("token", None, &[])],
        ..Policy::default()
    };
    for route in [Route::Transfer, Route::ContractCall, Route::CheckAndExecute] {
        assert_eq!(broken_rule(&policy, &token_payment(route, "anyone", 5)), None);
        assert_eq!(broken_rule(&policy, &token_payment(route, "anyone", 6)), Some("transaction_cap"));
    }
}

#[test]
fn any_restriction_shuts_out_contracts_that_are_not_listed() {
    for policy in [
        Policy { daily_caps: vec![cap(NATIVE, 5)], ..Policy::default() },
        Policy { transaction_caps: vec![cap(NATIVE, 5)], ..Policy::default() },
        Policy { recipients: vec!["vault".into()], ..Policy::default() },
        Policy { contracts: vec![rule("other", None, &[])], ..Policy::default() },
    ] {
        assert_eq!(broken_rule(&policy, &call("vault", [1; 4], &[])), Some("allow"), "{policy:?}");
    }
}

#[test]
fn a_capped_tokens_other_functions_must_be_named() {
    let mut policy =
        Policy { daily_caps: vec![cap("token", 5)], contracts: vec![rule("token", None, &[])], ..Policy::default() };
    assert_eq!(broken_rule(&policy, &call("token", [1; 4], &[])), Some("allow"));
    policy.contracts.push(rule("token", Some([1; 4]), &[]));
    assert_eq!(broken_rule(&policy, &call("token", [1; 4], &[])), None);
}

#[test]
fn a_rule_holds_its_selector_and_its_pinned_arguments() {
    let policy = Policy { contracts: vec![rule("vault", Some([1; 4]), &[(1, 9)])], ..Policy::default() };
    assert_eq!(broken_rule(&policy, &call("vault", [1; 4], &[3, 9])), None);
    for other in [call("vault", [2; 4], &[3, 9]), call("vault", [1; 4], &[9, 3]), call("vault", [1; 4], &[9])] {
        assert_eq!(broken_rule(&policy, &other), Some("allow"));
    }
}

#[test]
fn a_pinned_token_transfer_holds_on_the_transfer_route_too() {
    let to =
        |word| Action { data: call("token", TRANSFER, &[word]).data, ..token_payment(Route::Transfer, "anyone", 5) };
    let policy = |selector| Policy { contracts: vec![rule("token", Some(selector), &[(0, 1)])], ..Policy::default() };
    assert_eq!(broken_rule(&policy(TRANSFER), &to(1)), None);
    assert_eq!(broken_rule(&policy(TRANSFER), &to(2)), Some("allow"));
    assert_eq!(broken_rule(&policy([1; 4]), &to(2)), None);
}

#[test]
fn recipients_are_checked_for_coins_and_tokens_on_every_route() {
    let policy =
        Policy { recipients: vec!["ann".into()], contracts: vec![rule("token", None, &[])], ..Policy::default() };
    for (recipient, broken) in [("ann", None), ("bob", Some("allow_recipient"))] {
        assert_eq!(broken_rule(&policy, &payment(recipient, 1)), broken);
        assert_eq!(broken_rule(&policy, &token_payment(Route::Transfer, recipient, 1)), broken);
        assert_eq!(broken_rule(&policy, &token_payment(Route::ContractCall, recipient, 1)), broken);
    }
}

#[test]
fn a_credential_ends_at_its_expiry_or_revocation() {
    let expiring = Credential { expires_at: Some(10), ..credential(Policy::default()) };
    assert!(expiring.is_valid(9) && !expiring.is_valid(10));
    assert_eq!(expiring.permission().until, Some(10));
    assert!(!Credential { revoked_at: Some(5), ..expiring }.is_valid(1));
}

#[test]
fn a_writer_decides_only_on_its_own_work_and_never_resolves() {
    let decisions = |scope: Scope, own_work| -> Vec<Decision> {
        Decision::ALL.iter().copied().filter(|decision| scope.may_decide(*decision, own_work)).collect()
    };
    assert_eq!(decisions(Scope::Write, true), [Decision::Cancel, Decision::Retry, Decision::Close]);
    assert_eq!(decisions(Scope::Write, false), []);
    assert_eq!(decisions(Scope::Read, true), []);
    assert_eq!(decisions(Scope::Operator, false), Decision::ALL);
    assert!(!Scope::Operator.may_pay());
}

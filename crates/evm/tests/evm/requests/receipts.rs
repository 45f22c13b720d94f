//! Verdicts on receipts that are written out here, log by log.

use alloy_primitives::{U256, b256, hex, keccak256};
use sendonce_core::intent::Route;
use sendonce_evm::node::{Log, Receipt};
use serde_json::value::to_raw_value;

use super::*;

const WALLET: Address = Address::repeat_byte(1);
const CALLED: Address = Address::repeat_byte(2);
const PAYEE: Address = Address::repeat_byte(3);
const OTHER: Address = Address::repeat_byte(4);
const SAFE_FAILURE: B256 = b256!("23428b18acfb3ea64b08dc0c1d296ea9c09702c09083ca5272e64d115b687d23");

fn action(selector: [u8; 4], amount: u64) -> Action {
    let data = [&selector[..], PAYEE.into_word().as_slice(), &U256::from(amount).to_be_bytes::<32>()].concat();
    Action { route: Route::ContractCall, to: format!("{CALLED:#x}"), data: data.into(), ..Action::default() }
}

fn token_log(event: &str, address: Address, from: Address, to: Address, amount: u64) -> Log {
    let topics = vec![keccak256(format!("{event}(address,address,uint256)")), from.into_word(), to.into_word()];
    Log { address, topics, data: U256::from(amount).to_be_bytes::<32>().into() }
}

fn judge(action: &Action, logs: Vec<Log>) -> (Verdict, Option<Box<Value>>) {
    verify(action, WALLET, &Receipt { status: 1, logs, ..Receipt::default() })
}

fn is_unseen(action: &Action, log: Log) -> bool {
    matches!(judge(action, vec![log]).0, Verdict::EffectNotObserved(_))
}

#[test]
fn only_the_tokens_own_log_between_the_right_parties_counts() {
    for (selector, event, other_event) in
        [(hex!("a9059cbb"), "Transfer", "Approval"), (hex!("095ea7b3"), "Approval", "Transfer")]
    {
        let action = action(selector, 5);
        assert_eq!(judge(&action, vec![token_log(event, CALLED, WALLET, PAYEE, 5)]).0, Verdict::Success);
        for log in [
            token_log(event, OTHER, WALLET, PAYEE, 5),
            token_log(event, CALLED, OTHER, PAYEE, 5),
            token_log(event, CALLED, WALLET, OTHER, 5),
            token_log(event, CALLED, WALLET, PAYEE, 0),
            token_log(other_event, CALLED, WALLET, PAYEE, 5),
        ] {
            assert!(is_unseen(&action, log.clone()), "{log:?}");
        }
    }
}

#[test]
fn taking_back_an_approval_needs_its_log() {
    let revoke = action(hex!("095ea7b3"), 0);
    assert_eq!(judge(&revoke, vec![token_log("Approval", CALLED, WALLET, PAYEE, 0)]).0, Verdict::Success);
    assert!(is_unseen(&revoke, Log::default()));
}

#[test]
fn a_guarded_call_needs_the_guards_event_for_this_wallet_and_work() {
    let guarded = Action { guard: Some(WORK_ID), ..action([0; 4], 0) };
    let done = |address, sender: Address, work_id| Log {
        address,
        topics: vec![keccak256("WorkDone(address,bytes32)"), sender.into_word(), work_id],
        ..Log::default()
    };
    assert_eq!(judge(&guarded, vec![done(CALLED, WALLET, WORK_ID)]).0, Verdict::Success);
    for log in [done(OTHER, WALLET, WORK_ID), done(CALLED, OTHER, WORK_ID), done(CALLED, WALLET, B256::ZERO)] {
        assert!(is_unseen(&guarded, log));
    }
}

#[test]
fn a_safes_failure_is_read_in_both_layouts_and_only_from_that_safe() {
    let execution = action(hex!("6a761202"), 0);
    for (topics, data) in [(vec![SAFE_FAILURE], vec![0; 64]), (vec![SAFE_FAILURE, B256::ZERO], vec![0; 32])] {
        let from = |address| vec![Log { address, topics: topics.clone(), data: data.clone().into() }];
        let (verdict, result) = judge(&execution, from(CALLED));
        assert!(matches!(verdict, Verdict::SafeInnerFailure(_)));
        assert_eq!(result.unwrap()["events"][0]["event"], "ExecutionFailure");
        assert_eq!(judge(&execution, from(OTHER)).0, Verdict::Success);
    }
}

#[test]
fn the_result_is_bounded_and_the_verdict_still_reads_every_log() {
    let mut logs = vec![token_log("Transfer", OTHER, OTHER, OTHER, 1); 999];
    logs.push(token_log("Transfer", CALLED, WALLET, PAYEE, 5));
    let (verdict, result) = judge(&action(hex!("a9059cbb"), 5), logs);
    let result = result.unwrap();
    assert_eq!(
        (verdict, result["events"].as_array().unwrap().len(), &result["otherLogs"]),
        (Verdict::Success, 32, &json!(968))
    );
}

#[test]
fn an_intent_from_a_newer_version_is_not_judged() {
    let newer = Action { detail: to_raw_value(&json!({ "version": 2 })).ok(), ..action([0; 4], 0) };
    assert!(is_unseen(&newer, Log::default()));
}

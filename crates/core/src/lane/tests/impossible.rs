use std::sync::Arc;

use super::fixture::*;
use crate::Lane;

fn recover(facts: Vec<Fact>) -> Option<Impossible> {
    let entries: Vec<Entry> = facts.into_iter().map(|fact| Entry { at: 0, fact }).collect();
    Lane::recover(rules(), vec![Arc::new(intent(1))], &entries, None, START).err()
}

#[test]
fn a_journal_that_contradicts_itself_starts_no_lane() {
    let first = || Fact::Slot(0, bound(&[1]));
    let acknowledged = Fact::Slot(0, SlotFact::Acknowledged { attempt: 0, provider: String::new() });
    for (facts, expected) in [
        (vec![Fact::Slot(0, SlotFact::Final)], Impossible::UnknownSlot(0)),
        (vec![Fact::Execution(id(2), ExecutionFact::GuardFinal)], Impossible::UnknownExecution(id(2))),
        (vec![first(), acknowledged], Impossible::UnknownAttempt { position: 0, attempt: 0 }),
        (vec![first(), Fact::Slot(0, bound(&[]))], Impossible::SlotBoundTwice(0)),
        (vec![first(), Fact::Slot(1, bound(&[1]))], Impossible::IntentBoundTwice(id(1))),
    ] {
        assert_eq!(recover(facts), Some(expected));
    }
    assert_eq!(recover(vec![first()]), None);
}

#[test]
fn a_running_lane_binds_no_unknown_work_and_no_batch_for_a_relay() {
    let mut lane = Driver::idle().lane;
    assert_eq!(lane.record(Fact::Slot(0, bound(&[7]))), Err(Impossible::UnknownExecution(id(7))));

    let rules = Rules { slots: SlotKind::Relay { key_window: 0 }, ..rules() };
    let mut lane = Driver::start(rules, vec![intent(1), intent(2)], Vec::new()).lane;
    assert_eq!(lane.record(Fact::Slot(0, bound(&[1, 2]))), Err(Impossible::RelayBatch(0)));
}

#[test]
fn a_reply_of_the_wrong_length_stops_the_lane() {
    let mut driver = Driver::idle();
    driver.admit(intent(1));
    driver.admit(intent_after(2, 9));
    driver.admit(crate::Intent { created_at: START.wall - MINUTE, ..intent(3) });
    let reply = |driver: &Driver, input| driver.lane.clone().handle(input, START);
    let wrong = |what, answered| Err(Impossible::ReplyLength { what, asked: 1, answered });
    assert_eq!(reply(&driver, Input::Signed(vec![signature(1), signature(2)])), wrong("drafts", 2));
    assert_eq!(reply(&driver, Input::Dependencies(Vec::new())), wrong("dependencies", 0));
    assert_eq!(reply(&driver, Input::Checked(Vec::new())), wrong("checks", 0));
    driver.tell(Input::Signed(vec![signature(1)]));
    let nothing = Answers { provider: "a".into(), answers: Vec::new() };
    assert_eq!(reply(&driver, Input::Broadcast(vec![nothing])), wrong("transactions", 0));
}

#[test]
fn a_reply_that_was_not_asked_for_stops_the_lane() {
    let is_unasked = |mut lane: Lane, input| matches!(lane.handle(input, START), Err(Impossible::UnaskedReply(_)));
    let relayed = || Input::Relayed(0, RelayAnswer::Unknown);
    for input in [Input::Observed(Topic::Account, Vec::new()), Input::HistoryScanned(None), relayed()] {
        assert!(is_unasked(Driver::idle().lane, input));
    }

    let mut lane =
        Driver::start(Rules { slots: SlotKind::Relay { key_window: 0 }, ..rules() }, Vec::new(), Vec::new()).lane;
    drop(lane.step(START).unwrap());
    let nonces = Input::Observed(Topic::Account, vec![account(HEAD, 0, 0)]);
    for input in [nonces, Input::Signed(Vec::new()), relayed()] {
        assert!(is_unasked(lane.clone(), input));
    }
}

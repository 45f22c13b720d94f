use std::sync::Arc;

use super::fixture::*;
use crate::Intent;
use crate::lane::final_blocks::FinalBlocks;
use crate::states::PauseCause;
use crate::step::ClosedSlots;

fn final_slot(purpose: Purpose, outcome: Outcome) -> Vec<Fact> {
    let mined = SlotFact::Mined { spend: spend(1, success()) };
    let facts = [bound(&[1]), signed(1, purpose), mined, SlotFact::Settled { outcome }, SlotFact::Final];
    facts.map(|fact| Fact::Slot(0, fact)).into()
}

/// The chain is at this height, and shows slot 0 as unspent and another block in the place of its own.
fn started_after_reorg(head: u64, open: Vec<Intent>, facts: Vec<Fact>) -> Driver {
    let mut driver = Driver::start(rules(), open, facts);
    driver.head = head;
    driver.settle();
    driver
}

fn closed_slot(facts: Vec<Fact>, chain_began_at: Millis) -> ClosedSlots {
    let entries = facts.into_iter().map(|fact| Entry { at: START.wall, fact }).collect();
    ClosedSlots { intents: vec![Arc::new(intent(1))], entries, chain_began_at: Some(chain_began_at) }
}

/// Answers the readings of the journal: first with slot 0, which is then open, and so with nothing.
fn read_journal(driver: &mut Driver, facts: Vec<Fact>) {
    for closed in [closed_slot(facts, START.wall - HOUR), ClosedSlots::default()] {
        let asked = driver.unanswered.extract_if(.., |effect| matches!(effect, Effect::ReadClosedSlots));
        assert_eq!(asked.count(), 1);
        driver.tell(Input::ClosedSlots(Some(closed)));
    }
}

fn state(driver: &Driver, number: u64) -> State {
    let ledger = driver.lane.ledger();
    ledger.state(ledger.execution(id(number)).unwrap())
}

fn pause(driver: &Driver) -> Option<PauseCause> {
    driver.lane.ledger().lane.pause.as_ref().map(|(cause, _)| *cause)
}

fn retry() -> Intent {
    Intent { id: id(2), retry_of: Some(id(1)), ..intent(1) }
}

#[track_caller]
fn assert_only_a_cancel_is_signed(driver: &Driver) {
    let [Effect::Sign(drafts)] = &driver.unanswered[..] else { panic!("{:?}", driver.unanswered) };
    let signed: Vec<_> = drafts.iter().map(|draft| (draft.position, draft.terms.purpose)).collect();
    assert_eq!(signed, [(0, Purpose::Cancel)]);
}

#[test]
fn a_final_success_whose_block_is_gone_is_taken_back_and_its_bytes_are_sent_again() {
    let facts = final_slot(Purpose::Pay, Outcome::Confirmed);
    let mut driver = started_after_reorg(HEAD + 3, Vec::new(), facts.clone());
    read_journal(&mut driver, facts);
    assert_eq!((state(&driver, 1), pause(&driver)), (State::SubmissionPrepared, Some(PauseCause::FinalBlockReplaced)));
    assert_eq!(driver.lane.ledger().lane.final_below, 0);
    let [Effect::Broadcast(sent)] = &driver.unanswered[..] else { panic!("{:?}", driver.unanswered) };
    assert_eq!(sent[0].signed().hash, tx(1));
}

#[test]
fn a_final_failure_whose_block_is_gone_gets_only_a_cancel_and_its_sent_retry_is_stopped() {
    let mut facts = final_slot(Purpose::Pay, Outcome::Reverted);
    facts.push(Fact::Execution(id(1), ExecutionFact::Retried { retried_as: id(2), by: Decider::default() }));
    let of_retry = [bound(&[2]), signed(2, Purpose::Pay)].map(|fact| Fact::Slot(1, fact));
    let recovered = final_slot(Purpose::Pay, Outcome::Reverted).into_iter().chain(of_retry).collect();
    let mut driver = started_after_reorg(HEAD + 3, vec![retry()], recovered);
    read_journal(&mut driver, facts);
    assert_eq!(state(&driver, 2), State::Uncertain);
    assert_only_a_cancel_is_signed(&driver);
}

#[test]
fn a_retry_that_was_accepted_while_its_original_was_being_reopened_is_held() {
    let facts = final_slot(Purpose::Pay, Outcome::Reverted);
    let mut driver = started_after_reorg(HEAD + 3, Vec::new(), facts.clone());
    read_journal(&mut driver, facts);
    driver.admit(retry());
    assert_eq!(state(&driver, 2), State::Uncertain);
    assert_only_a_cancel_is_signed(&driver);
}

#[test]
fn a_final_block_that_stands_is_checked_once_at_the_start_and_once_for_a_retry() {
    let mut driver = Driver::start(rules(), Vec::new(), final_slot(Purpose::Pay, Outcome::Reverted));
    driver.head += 3;
    driver.spender = Some(spend(1, success()));
    driver.settle();
    driver.wait(HOUR);
    let checks = |driver: &mut Driver| driver.take_asked().iter().filter(|topic| **topic == Topic::Blocks).count();
    assert_eq!(checks(&mut driver), 1);
    driver.admit(Intent { created_at: driver.now.wall, ..retry() });
    assert_eq!((checks(&mut driver), state(&driver, 2), pause(&driver)), (1, State::SubmissionPrepared, None));
}

#[test]
fn a_provider_that_lags_is_not_even_asked_about_the_block() {
    let mut driver = started_after_reorg(HEAD, Vec::new(), final_slot(Purpose::Pay, Outcome::Confirmed));
    driver.wait(MINUTE);
    assert!(!driver.take_asked().contains(&Topic::Blocks));
    assert!(driver.unanswered.is_empty() && pause(&driver).is_none());
}

#[test]
fn a_chain_that_was_reset_takes_nothing_back_when_it_outgrows_the_journal() {
    let facts = final_slot(Purpose::Pay, Outcome::Confirmed);
    let mut driver = started_after_reorg(HEAD + 3, Vec::new(), facts.clone());
    assert!(matches!(driver.unanswered.pop(), Some(Effect::ReadClosedSlots)));
    driver.tell(Input::ClosedSlots(Some(closed_slot(facts, START.wall + SECOND))));
    driver.wait(MINUTE);
    assert!(driver.unanswered.is_empty() && pause(&driver).is_none());
}

#[test]
fn one_providers_word_takes_nothing_back_and_the_block_is_checked_again_once_the_other_is_left_out() {
    let mut cx = Context::with([intent(1)]);
    for fact in final_slot(Purpose::Pay, Outcome::Confirmed) {
        cx.record_fact(fact);
    }
    let mut part = FinalBlocks::new(&cx.ledger);
    part.suspect(&mut Output::default());
    for (absent_for, is_decided) in [(0, false), (crate::quorum::WAIT, true)] {
        assert_eq!(part.extend_query(&cx, None).unwrap().heights, [MINED_IN.height]);
        let tips = [forked_tip(), ProviderTip { absent_for, ..ProviderTip::default() }];
        let out = cx.call(|cx, out| assert!(part.on_blocks(cx, &tips, out).is_none()));
        assert_eq!(matches!(out.effects[..], [Effect::ReadClosedSlots]), is_decided);
        assert_eq!(out.timer(Timer::FinalBlocks).is_none(), is_decided);
    }
}

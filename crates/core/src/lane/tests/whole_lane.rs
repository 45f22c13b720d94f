use super::fixture::*;

#[test]
fn a_lone_payment_asks_each_question_once() {
    let mut driver = Driver::idle();
    driver.wait(MINUTE);
    driver.admit(crate::Intent { created_at: driver.now.wall, ..intent(1) });
    driver.tell(Input::Signed(vec![signature(1)]));
    driver.tell(Input::Broadcast(answers(Answer::Accepted)));
    assert_eq!(driver.take_asked(), [Topic::OutsideUse, Topic::Fees, native()]);

    driver.spender = Some(spend(1, success()));
    for asked in [vec![Topic::Spenders], vec![], vec![Topic::Blocks]] {
        driver.next_block();
        assert_eq!(driver.take_asked(), asked);
    }
    let ledger = driver.lane.ledger();
    assert_eq!(ledger.state(ledger.execution(id(1)).unwrap()), State::Confirmed);
    assert_eq!(driver.lane.wanted_height(), None);
}

#[test]
fn an_idle_lane_asks_a_few_questions_an_hour_and_waits_for_no_block() {
    let mut driver = Driver::idle();
    driver.wait(HOUR);
    let asked = driver.take_asked();
    assert_eq!((asked.iter().filter(|topic| **topic == Topic::OutsideUse).count(), asked.len()), (12, 14));
    assert_eq!(driver.lane.wanted_height(), None);
}

#[test]
fn work_that_waits_on_another_execution_asks_nothing_of_the_chain() {
    let mut driver = Driver::idle();
    for number in 1..=500 {
        driver.admit(intent_after(number, 1_000));
    }
    for _ in 0..120 {
        for effect in std::mem::take(&mut driver.unanswered) {
            assert!(matches!(&effect, Effect::ReadDependencies(intents) if intents.len() == 1), "{effect:?}");
            driver.tell(Input::Dependencies(vec![Dependency::Open]));
        }
        driver.next_block();
    }
    assert_eq!(driver.take_asked(), []);
    let wait = Wait::Dependency { execution: id(1_000) };
    assert_eq!(driver.lane.ledger().executions().filter(|one| one.waiting.as_deref() == Some(&wait)).count(), 500);
}

#[test]
fn a_jump_of_the_wall_clock_moves_no_timer() {
    for wall in [0, START.wall + 100 * HOUR] {
        let mut driver = Driver::idle();
        driver.admit(intent(1));
        driver.tell(Input::Signed(vec![signature(1)]));
        driver.tell(Input::Broadcast(answers(Answer::Accepted)));
        driver.take_asked();
        driver.unanswered.clear();
        let due_at = driver.lane.wake_at();

        driver.now.wall = wall;
        driver.settle();
        assert_eq!((driver.lane.wake_at(), driver.take_asked(), driver.unanswered.len()), (due_at, vec![], 0));
        driver.wait(3 * BLOCK);
        assert_eq!(driver.take_asked(), [Topic::Account]);
    }
}

/// An outside transaction takes the slot, an operator resolves the work as executed, and a reorg frees the slot.
fn signed_after_reorg(finding: Finding) -> Vec<Purpose> {
    let facts = vec![
        Fact::Slot(0, bound(&[1])),
        Fact::Slot(0, SlotFact::Mined { spend: spend(9, finding) }),
        Fact::Slot(0, SlotFact::Uncertain { reason: Reason::ForeignTransaction, evidence: Vec::new() }),
        Fact::Execution(id(1), ExecutionFact::Resolved { executed: true, by: Decider::default() }),
    ];
    let mut driver = Driver::start(rules(), vec![intent(1)], facts);
    driver.head += 2;
    driver.settle();
    let [Effect::Sign(drafts)] = &driver.unanswered[..] else { panic!("{:?}", driver.unanswered) };
    drafts.iter().map(|draft| draft.terms.purpose).collect()
}

#[test]
fn work_resolved_by_a_speed_up_that_a_reorg_takes_back_is_driven_again() {
    assert_eq!(signed_after_reorg(foreign(&[1])), [Purpose::Pay]);
}

#[test]
fn work_resolved_as_done_another_way_is_cancelled_when_a_reorg_frees_its_slot() {
    assert_eq!(signed_after_reorg(foreign(&[])), [Purpose::Cancel]);
}

#[test]
fn a_reader_of_an_outcome_that_is_not_final_has_its_block_checked_once_more() {
    let facts = [bound(&[1]), signed(1, Purpose::Pay)].map(|fact| Fact::Slot(0, fact));
    let mut driver = Driver::start(rules(), vec![intent(1)], facts.into());
    driver.head += 3;
    driver.spender = Some(spend(1, success()));
    driver.settle();
    let mut checked_after = Vec::new();
    for second in 1..=280 {
        driver.wait(SECOND);
        driver.take_asked();
        driver.tell(Input::StatusRead);
        if driver.take_asked() == [Topic::Blocks] {
            checked_after.push(second);
        }
    }
    assert_eq!(checked_after, [60]);
}

#[test]
fn a_reader_at_the_start_adds_no_query_that_could_end_the_comparison() {
    let mut lane = Driver::start(rules(), Vec::new(), Vec::new()).lane;
    lane.handle(Input::WalletRead, START).unwrap();
    let effects = lane.step(START).unwrap().effects;
    let asks =
        |wanted: fn(&Query) -> bool| effects.iter().any(|effect| matches!(effect, Effect::Ask(query) if wanted(query)));
    assert!(asks(|query| matches!(query, Query::Account(account) if account.comparing)));
    assert!(!asks(|query| matches!(query, Query::OutsideUse { .. })));
}

#[test]
fn under_a_backlog_the_account_is_not_read_again_while_a_search_is_out() {
    for (backlogged, readings) in [(false, 1), (true, 0)] {
        let facts = [bound(&[1]), signed(1, Purpose::Pay)].map(|fact| Fact::Slot(0, fact));
        let mut lane = Driver::start(rules(), vec![intent(1)], facts.into()).lane;
        lane.handle(Input::Conditions(Conditions { limited: true, backlogged, ..STEADY }), START).unwrap();
        assert!(!lane.step(START).unwrap().effects.is_empty());
        lane.handle(Input::Observed(Topic::Account, vec![account(HEAD, 1, 1)]), START).unwrap();
        let mut asked = |now, topic| {
            let effects = lane.step(now).unwrap().effects;
            effects.iter().filter(|effect| matches!(effect, Effect::Ask(query) if query.topic() == topic)).count()
        };
        assert_eq!(asked(START, Topic::Spenders), 1);
        assert_eq!(asked(START.later(MINUTE), Topic::Account), readings);
    }
}

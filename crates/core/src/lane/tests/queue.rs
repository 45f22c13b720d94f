use super::fixture::*;
use crate::Intent;
use crate::intent::{Action, ExecutionId, Observed, Reading, TokenMovement};
use crate::lane::expiry::Expiry;
use crate::lane::queue::Queue;
use crate::lane::reconciler::Gate;
use crate::lane::strategy::DeliveryStatus;
use crate::tally::Budget;

fn queued(intents: Vec<Intent>) -> (Queue, Context) {
    let (mut queue, mut cx) = (Queue::default(), Context::with(intents.clone()));
    queue.on_balance(&cx, NATIVE);
    for intent in intents {
        cx.call(|cx, out| queue.push(cx, intent.id, out));
    }
    (queue, cx)
}

fn select(queue: &mut Queue, cx: &mut Context, room: usize) -> (Vec<ExecutionId>, Output) {
    let mut ready = Vec::new();
    queue.reconsider();
    let out = cx.call(|cx, out| ready = queue.select(cx, &Expiry::default(), room, out));
    (ready, out)
}

fn read_balance(queue: &mut Queue, cx: &mut Context, amount: u64) {
    cx.read(native(), balance(amount));
    queue.on_balance(cx, NATIVE);
}

fn waiting(cx: &Context, number: u64) -> Option<Wait> {
    cx.ledger.execution(id(number)).unwrap().waiting.as_deref().cloned()
}

fn stale(number: u64) -> Intent {
    Intent { created_at: START.wall - MINUTE, ..intent(number) }
}

fn answer_check(queue: &mut Queue, cx: &mut Context, result: Checked) -> Output {
    cx.call(|cx, out| queue.on_checked(cx, vec![result], out).unwrap())
}

#[test]
fn work_goes_in_the_order_of_its_admission_as_far_as_there_is_room() {
    let (mut queue, mut cx) = queued(vec![intent(3), intent(1), intent(2)]);
    let (ready, _) = select(&mut queue, &mut cx, 2);
    let Gate::Open(permit) = cx.reconciler().gate(&cx, None, None, &mut Output::default()) else { panic!("closed") };
    let out = cx.call(|cx, out| queue.bind(cx, permit, &ready, &[], out));
    assert_eq!(out.facts, [Fact::Slot(0, bound(&[3])), Fact::Slot(1, bound(&[1]))]);
    let window = |window| DeliveryStatus { window, ..DeliveryStatus::default() };
    assert_eq!((queue.room(&cx, &window(2)), queue.room(&cx, &window(3))), (Err(Wait::PoolRoom), Ok(1)));
}

#[test]
fn nothing_goes_while_fees_are_over_the_cap() {
    let (mut queue, mut cx) = queued(vec![intent(1)]);
    cx.read(Topic::Fees, Observation::Fees { height: HEAD, market: Market { base: 101, ..MARKET } });
    let (ready, out) = select(&mut queue, &mut cx, 9);
    assert_eq!((ready, queue.hold()), (vec![], Some(&cx.rules.over_cap(100, 101))));
    assert!(out.timer(Timer::Queue).is_some());
}

#[test]
fn work_that_the_wallet_cannot_afford_blocks_nobody_and_goes_after_a_deposit() {
    let (mut queue, mut cx) = queued(vec![intent(9), intent(1)]);
    read_balance(&mut queue, &mut cx, 5_000);
    let (ready, out) = select(&mut queue, &mut cx, 9);
    assert_eq!((ready, out.needs_afresh, waiting(&cx, 9)), (vec![id(1)], vec![native()], None));
    read_balance(&mut queue, &mut cx, 5_000);
    select(&mut queue, &mut cx, 9);
    assert_eq!(waiting(&cx, 9), Some(Wait::Funds { asset: NATIVE.into(), figures: None }));
    read_balance(&mut queue, &mut cx, PLENTY);
    assert_eq!(select(&mut queue, &mut cx, 9).0, [id(9), id(1)]);
}

#[test]
fn what_unmined_slots_and_earlier_work_need_is_not_spent_twice() {
    let (mut queue, mut cx) = queued(vec![intent(4), intent(3), intent(2), intent(1)]);
    cx.record([bound(&[4])]);
    read_balance(&mut queue, &mut cx, 8_500);
    assert_eq!(select(&mut queue, &mut cx, 9).0, [id(3), id(1)]);
}

#[test]
fn an_old_simulation_is_repeated_and_newer_work_does_not_overtake_it() {
    let (mut queue, mut cx) = queued(vec![stale(1), intent(2)]);
    let (ready, out) = select(&mut queue, &mut cx, 9);
    assert!(ready.is_empty());
    assert!(matches!(&out.effects[..], [Effect::Check(checks)] if checks.len() == 1 && checks[0].intent.id == id(1)));
    answer_check(&mut queue, &mut cx, Checked::Simulated(intent(1).observed));
    assert_eq!(select(&mut queue, &mut cx, 9).0, [id(1), id(2)]);
}

#[test]
fn a_check_that_gets_no_answer_is_put_off_and_holds_up_nobody() {
    let (mut queue, mut cx) = queued(vec![stale(1), intent(2)]);
    select(&mut queue, &mut cx, 9);
    assert_eq!(answer_check(&mut queue, &mut cx, Checked::NotYet).give_ups, []);
    let (ready, out) = select(&mut queue, &mut cx, 9);
    assert_eq!((ready, out.effects.len(), waiting(&cx, 1)), (vec![id(2)], 0, Some(Wait::Provider)));
}

#[test]
fn a_check_that_fails_gives_the_work_up_and_says_why() {
    let text = String::new;
    let unmet = || Reading { function: text(), observed: text(), operator: text(), target: text(), met: false };
    let seen = || intent(1).observed;
    for (result, expected) in [
        (Checked::Reverts(text()), Reason::SimulationReverted),
        (Checked::Simulated(Observed { requires: vec![unmet()], ..seen() }), Reason::PermissionLost),
        (Checked::Simulated(Observed { condition: Some(Box::new(unmet())), ..seen() }), Reason::ConditionNotMet),
    ] {
        let (mut queue, mut cx) = queued(vec![stale(1)]);
        select(&mut queue, &mut cx, 9);
        assert_eq!(answer_check(&mut queue, &mut cx, result).give_ups[0].reason, expected);
    }
}

#[test]
fn facts_do_not_age_while_a_slow_provider_reads_a_tokens_balance_and_then_a_check() {
    let mut payment = stale(1);
    let movement = TokenMovement {
        address: None,
        recipient: String::new(),
        amount: U256::from(1),
        from_wallet: true,
        decimals: None,
        symbol: None,
    };
    payment.action = Action { to: "token".into(), token: Some(Box::new(movement)), ..Action::default() };
    let (mut queue, mut cx) = queued(vec![payment]);
    let topic = select(&mut queue, &mut cx, 9).1.needs.remove(0);
    cx.chain.need(topic.clone());
    cx.chain.asked(&topic, cx.now.instant);
    cx.wait(MINUTE);
    let held = Observation::Balance { asset: "token".into(), amount: U256::from(1) };
    cx.chain.answered(&topic, &[held], cx.now.instant).unwrap();
    assert_eq!((queue.waiting_since(), select(&mut queue, &mut cx, 9).1.effects.len()), (Some(START.instant), 1));

    cx.wait(MINUTE);
    answer_check(&mut queue, &mut cx, Checked::Simulated(intent(1).observed));
    assert_eq!((queue.waiting_since(), select(&mut queue, &mut cx, 9).0), (Some(START.instant), vec![id(1)]));
    assert_eq!(queue.waiting_since(), None);
}

fn read_dependency(queue: &mut Queue, cx: &mut Context, state: Dependency) -> Output {
    queue.read_all_dependencies();
    assert!(matches!(cx.call(|cx, out| queue.flush(cx, out)).effects[..], [Effect::ReadDependencies(_)]));
    cx.call(|cx, out| queue.on_dependencies(cx, vec![state], out).unwrap())
}

#[test]
fn dependent_work_is_simulated_only_on_a_chain_that_shows_what_it_comes_after() {
    let (mut queue, mut cx) = queued(vec![intent_after(1, 9)]);
    for state in [Dependency::Open, Dependency::Unread] {
        assert_eq!(read_dependency(&mut queue, &mut cx, state).give_ups, []);
        assert!(!queue.has_work(&cx.ledger));
    }
    read_dependency(&mut queue, &mut cx, Dependency::Done { chain: String::new(), height: Some(HEAD + 5) });
    let (ready, out) = select(&mut queue, &mut cx, 9);
    assert!(ready.is_empty());
    assert!(matches!(&out.effects[..], [Effect::Check(checks)] if checks[0].not_before == HEAD + 5));
}

#[test]
fn dependent_work_is_given_up_when_what_it_comes_after_fails() {
    let (mut queue, mut cx) = queued(vec![intent_after(1, 9)]);
    assert_eq!(read_dependency(&mut queue, &mut cx, Dependency::Failed).give_ups[0].reason, Reason::DependencyFailed);
}

#[test]
fn dependent_work_that_was_held_after_its_release_has_what_it_comes_after_read_again() {
    let held_by_the_gate = |queue: &mut Queue, cx: &mut Context| queue.on_gate(cx, &Gate::Closed(Wait::Unpause));
    let held_for_funds = |queue: &mut Queue, cx: &mut Context| {
        for _ in 0..2 {
            read_balance(queue, cx, 0);
            select(queue, cx, 9);
        }
        read_balance(queue, cx, PLENTY);
    };
    for hold in [held_by_the_gate, held_for_funds] {
        let (mut queue, mut cx) = queued(vec![intent_after(1, 9)]);
        read_dependency(&mut queue, &mut cx, Dependency::Done { chain: String::new(), height: Some(HEAD) });
        hold(&mut queue, &mut cx);
        let (ready, out) = select(&mut queue, &mut cx, 9);
        assert!(ready.is_empty() && out.effects.is_empty());
        read_dependency(&mut queue, &mut cx, Dependency::Open);
        assert!(!queue.has_work(&cx.ledger));
    }
}

#[test]
fn a_check_does_not_wait_for_a_block_that_a_provider_overstated() {
    for (block, not_before) in [(HEAD + 5, HEAD + 5), (HEAD + 1_000_000, HEAD)] {
        let mut intent = stale(1);
        intent.observed.block = block;
        let (mut queue, mut cx) = queued(vec![intent]);
        let (_, out) = select(&mut queue, &mut cx, 9);
        assert!(matches!(&out.effects[..], [Effect::Check(checks)] if checks[0].not_before == not_before));
    }
}

fn of_key(credential: &str, capped: bool, number: u64) -> Intent {
    let mut intent = intent(number);
    intent.permission.credential = credential.into();
    intent.permission.capped = capped;
    intent
}

#[test]
fn keys_take_turns() {
    let work = [("long", 1), ("long", 2), ("long", 3), ("short", 4)];
    let (mut queue, mut cx) = queued(work.map(|(key, number)| of_key(key, false, number)).into());
    assert_eq!(select(&mut queue, &mut cx, 9).0, [1, 4, 2, 3].map(id));
}

#[test]
fn work_goes_as_far_as_half_of_its_fee_budget_reaches_and_the_rest_holds_up_nobody() {
    let work = (1..=5).map(|number| of_key("agent", true, number)).chain([of_key("other", false, 6)]);
    let (mut queue, mut cx) = queued(work.collect());
    let (ready, out) = select(&mut queue, &mut cx, 9);
    assert_eq!((ready, out.budget_needs), (vec![id(6)], vec!["agent".to_string()]));

    cx.budgets.need("agent".into());
    cx.budgets.ask();
    let budget = Budget { max: U256::from(110), since_bucket: 0, spent: U256::from(10), reserved: U256::ZERO };
    cx.budgets.answered(Some(vec![budget]), cx.now.instant).unwrap();
    // Each can cost 21.
    assert_eq!(select(&mut queue, &mut cx, 9).0, [1, 6, 2, 3].map(id));
    assert!(matches!(waiting(&cx, 4), Some(Wait::FeeBudget { key, .. }) if key == "agent"));
}

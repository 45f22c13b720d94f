use super::fixture::*;
use crate::decision::{CONTRADICTED, Command, MAY_HAVE_BEEN_PAID, Order, STILL_READING};
use crate::lane::{commands, reconciler};

/// Gives how many facts the order led to.
fn order(cx: &mut Context, order: Order) -> Result<usize, String> {
    let (mut reconciler, command, mut answer) =
        (cx.reconciler(), Command { seen: None, order, by: Decider::default() }, Ok(()));
    let out = cx.call(|cx, out| answer = commands::apply(cx, &mut reconciler, &Default::default(), command, out));
    answer.map(|()| out.facts.len())
}

#[test]
fn a_cancel_abandons_unsent_work_races_sent_work_and_is_safe_to_repeat() {
    let mut cx = Context::with([intent(1), intent(2)]);
    cx.record([bound(&[1])]);
    assert_eq!([1, 2, 1, 2].map(|number| order(&mut cx, Order::Cancel(id(number)))), [Ok(1), Ok(1), Ok(0), Ok(0)]);
    assert_eq!([cx.state(1), cx.state(2)], [State::SubmissionPrepared, State::Abandoned]);
    assert!(cx.first_slot().cancel.is_some());
}

#[test]
fn work_that_an_outside_transaction_may_have_paid_is_not_called_cancelled() {
    let mut cx = Context::with([intent(1)]);
    cx.record_fact(Fact::Lane(LaneFact::Unexplained { transaction: outside_tx(1) }));
    assert_eq!((order(&mut cx, Order::Cancel(id(1))), cx.state(1)), (Err(MAY_HAVE_BEEN_PAID.into()), State::Uncertain));
}

#[test]
fn a_bump_raises_the_cap_of_its_slot_and_of_those_before_it() {
    let mut cx = Context::with([1, 2, 3].map(intent));
    for position in 0..3 {
        cx.record_fact(Fact::Slot(position, bound(&[position + 1])));
    }
    assert!(order(&mut cx, Order::Bump(id(2), Some(100))).is_err());
    order(&mut cx, Order::Bump(id(2), None)).unwrap();
    assert_eq!(cx.ledger.slots().map(|slot| slot.raised_cap).collect::<Vec<_>>(), [Some(200), Some(200), None]);
}

#[test]
fn not_executed_needs_a_final_spender_that_did_other_work() {
    for (payments, is_allowed) in [([2], true), ([1], false)] {
        let mut cx = Context::with_sent(&[1]);
        let uncertain = SlotFact::Uncertain { reason: Reason::ForeignTransaction, evidence: Vec::new() };
        cx.record([SlotFact::Mined { spend: spend(9, foreign(&payments)) }, uncertain]);
        assert!(order(&mut cx, Order::Resolve(id(1), false)).is_err());
        cx.record([SlotFact::Final]);
        assert_eq!(order(&mut cx, Order::Resolve(id(1), false)).is_ok(), is_allowed);
    }
}

#[test]
fn executed_waits_for_finality_and_must_be_confirmed_against_the_evidence() {
    for (payments, is_borne_out) in [([1], true), ([2], false)] {
        let mut cx = Context::with_sent(&[1]);
        let uncertain = SlotFact::Uncertain { reason: Reason::ForeignTransaction, evidence: Vec::new() };
        cx.record([SlotFact::Mined { spend: spend(9, foreign(&payments)) }, uncertain]);
        assert!(order(&mut cx, Order::ResolveAnyway(id(1), true)).unwrap_err().contains("not final"));
        cx.record([SlotFact::Final]);
        let answer = order(&mut cx, Order::Resolve(id(1), true));
        assert_eq!(answer.is_err_and(|why| why.starts_with(CONTRADICTED)), !is_borne_out);
        order(&mut cx, Order::ResolveAnyway(id(1), true)).unwrap();
        assert_eq!(cx.state(1), State::Resolved);
    }
}

#[test]
fn an_unmarked_payment_holds_every_equal_request_and_is_the_proof_of_one() {
    let equal = |number| crate::Intent { action: intent(1).action, ..intent(number) };
    let retry = crate::Intent { retry_of: Some(id(1)), ..equal(4) };
    let mut cx = Context::with([equal(1), equal(2), equal(3), retry]);
    cx.record_fact(Fact::Lane(LaneFact::Unexplained { transaction: outside_tx(1) }));
    let check = |cx: &mut Context, number| {
        cx.call(|cx, out| _ = reconciler::check_if_paid_before(cx, id(number), out));
        cx.state(number)
    };
    assert_eq!([1, 2, 3].map(|number| check(&mut cx, number)), [State::Uncertain; 3]);

    order(&mut cx, Order::Resolve(id(1), false)).unwrap();
    assert_eq!(check(&mut cx, 4), State::DecidedUnsent, "the operator has said that it was not this work's");
    order(&mut cx, Order::Resolve(id(2), true)).unwrap();
    assert!(order(&mut cx, Order::Resolve(id(3), true)).unwrap_err().starts_with(CONTRADICTED));
}

#[test]
fn held_work_is_not_resolved_while_the_wallets_past_is_being_read() {
    let mut cx = Context::with([intent(1)]);
    let uncertain = ExecutionFact::Uncertain { reason: Reason::JournalBehindChain, evidence: Vec::new() };
    cx.record_fact(Fact::Execution(id(1), uncertain));
    cx.record_fact(Fact::Lane(LaneFact::HistoryScanWanted { history_scan: HistoryScan::new(Some((0, 1)), 0) }));
    assert_eq!(order(&mut cx, Order::ResolveAnyway(id(1), false)), Err(STILL_READING.into()));
    order(&mut cx, Order::WaiveHistoryScan).unwrap();
    order(&mut cx, Order::Resolve(id(1), false)).unwrap();
}

#[test]
fn a_history_scan_can_be_ordered_and_waived() {
    let mut cx = Context::with([]);
    cx.record_fact(Fact::Lane(LaneFact::Outside { from: 0, to: 2, height: HEAD }));
    assert_eq!(
        [Order::HistoryScan(5), Order::HistoryScan(5)].map(|history_scan| order(&mut cx, history_scan)),
        [Ok(1), Ok(0)]
    );
    assert_eq!(cx.ledger.lane.history_scan, Some(HistoryScan::new(Some((0, 2)), 5)));
    assert_eq!([Order::WaiveHistoryScan, Order::WaiveHistoryScan].map(|waive| order(&mut cx, waive)), [Ok(1), Ok(0)]);
    assert_eq!(cx.ledger.lane.history_scan, None);
}

#[test]
fn a_decision_without_a_note_reads_as_a_whole_sentence() {
    let by = |note: &str| Decider { name: "ops".into(), note: note.into(), ..Decider::default() };
    assert_eq!([by("").did("paused it"), by("audit").did("paused it")], ["ops paused it", "ops paused it: audit"]);
}

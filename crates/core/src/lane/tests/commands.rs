use super::fixture::*;
use crate::decision::{Command, MAY_HAVE_BEEN_PAID, Order};
use crate::lane::commands;
use crate::lane::reconciler::Reconciler;

/// Gives how many facts the order led to.
fn order(cx: &mut Context, order: Order) -> Result<usize, &'static str> {
    let (reconciler, command, mut answer) = (cx.reconciler(), Command { order, by: Decider::default() }, Ok(()));
    let out = cx.call(|cx, out| answer = commands::apply(cx, &reconciler, command, out));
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
    assert_eq!((order(&mut cx, Order::Cancel(id(1))), cx.state(1)), (Err(MAY_HAVE_BEEN_PAID), State::Uncertain));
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
fn unsent_work_does_not_slip_through_a_pause_behind_the_chain() {
    let mut cx = Context::with([intent(1)]);
    cx.call(|cx, out| Reconciler::pause(cx, String::new(), out));
    order(&mut cx, Order::Unpause { dismiss: Vec::new(), dismiss_all: false }).unwrap();
    assert_eq!((cx.ledger.lane.pause.is_none(), cx.state(1)), (true, State::Uncertain));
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

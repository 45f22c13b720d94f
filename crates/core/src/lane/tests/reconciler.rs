use super::fixture::*;
use crate::lane::context::GiveUp;
use crate::lane::reconciler::{self, Gate, GivenUp, Reconciler};

fn starting() -> (Reconciler, Context) {
    (Reconciler::new(START.instant), Context::unread(rules(), [intent(1), intent(2)]))
}

fn read_account(reconciler: &mut Reconciler, cx: &mut Context, height: u64, next: Position, pending: Position) {
    let outside = cx.read(Topic::Account, account(height, next, pending));
    cx.call(|cx, out| reconciler.on_account(cx, outside, height, out));
}

fn gate(reconciler: &Reconciler, cx: &Context) -> Gate {
    reconciler.gate(cx, None, None, &mut Output::default())
}

fn give_up(reconciler: &Reconciler, cx: &Context) -> GivenUp {
    let give_up = GiveUp { id: id(1), reason: Reason::Expired, detail: String::new(), by: None };
    reconciler.give_up(cx, give_up, &mut Output::default())
}

/// The wallet has sent two transactions that the journal lacks, and an operator has unpaused it.
fn surveying() -> (Reconciler, Context) {
    let (mut reconciler, mut cx) = starting();
    read_account(&mut reconciler, &mut cx, HEAD, 2, 2);
    cx.record_fact(Fact::Lane(LaneFact::Unpaused { by: Decider::default() }));
    (reconciler, cx)
}

fn next_round(reconciler: &mut Reconciler, cx: &mut Context) -> Option<HistoryScan> {
    match cx.call(|cx, out| reconciler.flush(cx, out)).effects.pop()? {
        Effect::HistoryScan(history_scan) => Some(history_scan),
        other => panic!("{other:?}"),
    }
}

fn end_round(reconciler: &mut Reconciler, cx: &mut Context, end: Option<HistoryScanEnd>) {
    let round = end.map(|end| HistoryScanRound { transactions: vec![outside_tx(1)], end });
    cx.call(|cx, out| reconciler.on_history_scanned(cx, round, out).unwrap());
}

fn progress() -> HistoryScanProgress {
    HistoryScanProgress { cursor: 50.into(), note: "Half is read.".into(), steps_left: 50 }
}

#[test]
fn nothing_is_bound_or_abandoned_before_the_journal_is_compared_with_the_chain() {
    let (mut reconciler, mut cx) = starting();
    assert!(matches!(gate(&reconciler, &cx), Gate::Reading));
    assert_eq!(give_up(&reconciler, &cx), GivenUp::NotYet);
    read_account(&mut reconciler, &mut cx, HEAD, 0, 0);
    cx.read_wallet(0, 0);
    assert!(matches!(gate(&reconciler, &cx), Gate::Open(_)));
    assert_eq!(give_up(&reconciler, &cx), GivenUp::Yes);
}

#[test]
fn a_provider_that_is_behind_the_journal_cannot_vouch_for_it() {
    let (mut reconciler, mut cx) = starting();
    cx.record([bound(&[2])]);
    read_account(&mut reconciler, &mut cx, HEAD - 1, 0, 0);
    assert_eq!((reconciler.has_compared(), gate(&reconciler, &cx).wait()), (false, Some(Wait::ChainBehindJournal)));
}

#[test]
fn outside_transactions_at_the_start_pause_the_wallet_and_put_unsent_work_in_doubt() {
    let (mut reconciler, mut cx) = starting();
    read_account(&mut reconciler, &mut cx, HEAD, 1, 2);
    assert_eq!((gate(&reconciler, &cx).wait(), cx.ledger.lane.next_position), (Some(Wait::Unpause), 2));
    cx.call(reconciler::doubt_unsent_work);
    assert_eq!([cx.state(1), cx.state(2)], [State::Uncertain; 2]);
    assert_eq!(next_round(&mut reconciler, &mut cx), None, "one of them is not mined yet");
}

#[test]
fn a_history_scan_keeps_its_progress_across_a_failed_round_and_a_restart() {
    let (mut reconciler, mut cx) = surveying();
    assert_eq!(next_round(&mut reconciler, &mut cx), Some(HistoryScan::new(Some((0, 2)), 0)));
    end_round(&mut reconciler, &mut cx, Some(HistoryScanEnd::Unfinished(progress())));
    let resumed = Some(HistoryScan { progress: Some(Box::new(progress())), ..HistoryScan::new(Some((0, 2)), 0) });
    assert_eq!(next_round(&mut reconciler, &mut cx), resumed);

    end_round(&mut reconciler, &mut cx, None);
    assert_eq!(next_round(&mut reconciler, &mut cx), None);
    reconciler.resume_history_scan();
    assert_eq!(next_round(&mut reconciler, &mut cx), resumed);

    let mut reconciler = cx.reconciler();
    assert_eq!(next_round(&mut reconciler, &mut cx), resumed);
    assert_eq!((gate(&reconciler, &cx).wait(), give_up(&reconciler, &cx)), (Some(Wait::HistoryScan), GivenUp::NotYet));
    end_round(&mut reconciler, &mut cx, Some(HistoryScanEnd::Finished { gap: None }));
    assert_eq!((gate(&reconciler, &cx).wait(), cx.ledger.lane.unexplained.len()), (None, 1));
}

#[test]
fn a_waived_history_scan_ends_but_what_its_last_round_found_still_holds_work_back() {
    let (mut reconciler, mut cx) = surveying();
    next_round(&mut reconciler, &mut cx).unwrap();
    cx.record_fact(Fact::Lane(LaneFact::HistoryScanWaived { by: Decider::default() }));
    end_round(&mut reconciler, &mut cx, Some(HistoryScanEnd::Unfinished(progress())));
    assert_eq!((next_round(&mut reconciler, &mut cx), gate(&reconciler, &cx).wait()), (None, None));
    assert!(cx.ledger.lane.survey_gap.is_some());
    for (number, expected) in [(1, true), (2, false)] {
        cx.call(|cx, out| assert_eq!(reconciler::doubt_if_paid_before(cx, id(number), out), expected));
    }
}

#[test]
fn a_no_op_fills_the_gap_that_a_vanished_outside_transaction_leaves_under_our_slot() {
    let mut cx = Context::with([intent(1)]);
    let mut reconciler = cx.reconciler();
    read_account(&mut reconciler, &mut cx, HEAD, 0, 1);
    let out = cx.call(|cx, out| reconciler.after_answer(cx, &Topic::Account, true, out));
    assert_eq!(out.timer(Timer::Reconcile), None, "nothing waits behind it");

    cx.record_fact(Fact::Slot(1, bound(&[1])));
    read_account(&mut reconciler, &mut cx, HEAD, 0, 0);
    assert!(cx.ledger.slot(0).is_none());
    cx.wait(cx.pace().stuck);
    read_account(&mut reconciler, &mut cx, HEAD, 0, 0);
    assert!(cx.first_slot().intents.is_empty());
}

#[test]
fn a_search_that_was_cut_short_does_not_end_the_comparison() {
    let (mut reconciler, mut cx) = starting();
    cx.record([bound(&[2]), signed(1, Purpose::Pay)]);
    read_account(&mut reconciler, &mut cx, HEAD, 1, 1);
    cx.read_wallet(1, 1);
    let out = cx.call(|cx, out| reconciler.after_answer(cx, &Topic::Spenders, false, out));
    assert_eq!((reconciler.has_compared(), gate(&reconciler, &cx).wait()), (false, Some(Wait::Provider)));
    assert!(out.timer(Timer::Reconcile).is_some() && !reconciler.awaits_first_reading(&cx));

    cx.call(|cx, out| reconciler.after_answer(cx, &Topic::Spenders, true, out));
    assert!(matches!(gate(&reconciler, &cx), Gate::Open(_)));
}

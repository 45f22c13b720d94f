use super::fixture::*;
use crate::lane::context::GiveUp;
use crate::lane::reconciler::{self, Gate, GivenUp, Reconciler};

fn starting() -> (Reconciler, Context) {
    (Reconciler::new(START.instant), Context::unread(rules(), [intent(1), intent(2)]))
}

fn show(reconciler: &mut Reconciler, cx: &mut Context, height: u64, sequence: Sequence, vouch: Vouch) {
    let state = AccountState { provider: "a".into(), height, slots: SlotStates::Sequence(sequence), vouch };
    let outside = cx.read(Topic::Account, Observation::Account(state));
    cx.call(|cx, out| reconciler.on_account(cx, outside, height, vouch, out));
}

fn agreed(next: Position, pending: Position) -> Sequence {
    Sequence { next, pending, highest: pending, ..Sequence::default() }
}

/// Twice, since one reading is not believed.
fn read_account(reconciler: &mut Reconciler, cx: &mut Context, height: u64, next: Position, pending: Position) {
    for _ in 0..2 {
        show(reconciler, cx, height, agreed(next, pending), Vouch::Yes);
    }
}

/// How many of ten intents could be bound now.
fn room(reconciler: &Reconciler, cx: &mut Context) -> usize {
    cx.read(Topic::OutsideUse, Observation::NoOutsideUse);
    cx.read(Topic::Fees, Observation::Fees { height: HEAD, market: MARKET });
    cx.read(native(), balance(PLENTY));
    if let Gate::Open(permit) = gate(reconciler, cx) { permit.limit(10) } else { 0 }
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
    cx.record([bound(&[2]), SlotFact::Mined { spend: spend(1, success()) }]);
    read_account(&mut reconciler, &mut cx, HEAD, 0, 0);
    assert_eq!((reconciler.has_compared(), gate(&reconciler, &cx).wait()), (false, Some(Wait::ChainBehindJournal)));
}

#[test]
fn outside_transactions_at_the_start_pause_the_wallet_and_put_unsent_work_in_doubt() {
    let (mut reconciler, mut cx) = starting();
    read_account(&mut reconciler, &mut cx, HEAD, 1, 2);
    assert_eq!((gate(&reconciler, &cx).wait(), cx.ledger.lane.next_position), (Some(Wait::Unpause), 2));
    for id in reconciler::suspects(&cx) {
        cx.call(|cx, out| assert!(reconciler::check_if_paid_before(cx, id, out)));
    }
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
    assert_eq!((gate(&reconciler, &cx).wait(), cx.ledger.lane.unexplained.all().count()), (None, 1));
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
        cx.call(|cx, out| assert_eq!(reconciler::check_if_paid_before(cx, id(number), out), expected));
    }
}

/// As a journal of the first release has it, after one reply gave a nonce that was 1,000 too high.
fn with_false_nonce() -> (Reconciler, Context) {
    let mut cx = Context::with([intent(1), intent(2)]);
    cx.record_fact(Fact::Lane(LaneFact::Outside { from: 0, to: 1_000, height: HEAD }));
    (cx.reconciler(), cx)
}

#[test]
fn a_false_nonce_in_the_journal_is_taken_back() {
    let (mut reconciler, mut cx) = with_false_nonce();
    assert_eq!(room(&reconciler, &mut cx), 0);
    cx.wait(cx.pace().stuck);
    read_account(&mut reconciler, &mut cx, HEAD - 1, 0, 0);
    assert_eq!(cx.ledger.lane.next_position, 1_000, "this provider may only be behind");
    cx.wait(cx.pace().stuck);
    read_account(&mut reconciler, &mut cx, HEAD, 0, 0);
    assert_eq!((cx.ledger.lane.next_position, room(&reconciler, &mut cx)), (0, 1));
}

#[test]
fn no_ops_fill_the_whole_gap_under_a_slot_that_was_bound_above_a_false_nonce() {
    let (mut reconciler, mut cx) = with_false_nonce();
    cx.record_fact(Fact::Slot(1_000, bound(&[1])));
    read_account(&mut reconciler, &mut cx, HEAD, 0, 0);
    assert!(cx.ledger.slot(0).is_none());
    cx.wait(cx.pace().stuck);
    read_account(&mut reconciler, &mut cx, HEAD, 0, 0);
    assert_eq!(cx.ledger.slots().filter(|slot| slot.intents.is_empty()).count(), 1_000);
}

#[test]
fn a_false_height_in_the_journal_does_not_keep_the_wallet_from_starting() {
    let (mut reconciler, mut cx) = starting();
    cx.record([SlotFact::Bound { intents: vec![id(2)], inputs: Vec::new(), height: HEAD + 1_000_000 }]);
    read_account(&mut reconciler, &mut cx, HEAD, 0, 0);
    assert!(reconciler.has_compared());
}

#[test]
fn one_reply_with_a_high_nonce_leaves_no_trace_but_one_slot_that_goes_alone() {
    let (mut reconciler, mut cx) = starting();
    show(&mut reconciler, &mut cx, HEAD, agreed(1_000, 1_000), Vouch::Yes);
    assert_eq!(room(&reconciler, &mut cx), 0);
    show(&mut reconciler, &mut cx, HEAD, agreed(0, 0), Vouch::Yes);
    assert_eq!((room(&reconciler, &mut cx), &cx.ledger.lane), (1, &Default::default()));
    cx.record([bound(&[1]), signed(1, Purpose::Pay)]);
    assert_eq!(room(&reconciler, &mut cx), 0);
    cx.record([SlotFact::Mined { spend: spend(1, success()) }]);
    reconciler.skip_trial();
    assert_eq!(room(&reconciler, &mut cx), 10);
}

#[test]
fn after_a_start_one_slot_goes_alone_until_a_node_takes_it_and_the_head_moves() {
    let refused = |rejection| SlotFact::Refused { attempt: 0, provider: "a".into(), rejection, message: String::new() };
    let taken = SlotFact::Acknowledged { attempt: 0, provider: "a".into() };
    for (answer, room_after) in [(taken, 10), (refused(Rejection::Other), 10), (refused(Rejection::SlotUsed), 0)] {
        let (mut reconciler, mut cx) = starting();
        read_account(&mut reconciler, &mut cx, HEAD, 0, 0);
        assert_eq!(room(&reconciler, &mut cx), 1);
        for fact in [bound(&[1]), signed(1, Purpose::Pay), answer].map(|fact| Fact::Slot(0, fact)) {
            cx.record_fact(fact.clone());
            cx.call(|cx, out| reconciler.on_fact(cx, &fact, out));
            assert_eq!(room(&reconciler, &mut cx), 0);
        }
        cx.chain.head += 1;
        cx.call(|cx, out| reconciler.after_answer(cx, &Topic::Fees, true, out));
        assert_eq!(room(&reconciler, &mut cx), room_after);
    }
}

#[test]
fn a_nonce_that_only_one_provider_claims_delays_new_slots_once() {
    let mut cx = Context::with([intent(1), intent(2)]);
    let mut reconciler = cx.reconciler();
    let claim = |next| Sequence { highest: 1_000 + next, ..agreed(next, next) };
    show(&mut reconciler, &mut cx, HEAD, claim(0), Vouch::Yes);
    assert_eq!(gate(&reconciler, &cx).wait(), Some(Wait::Nonce));
    cx.wait(15 * SECOND);
    show(&mut reconciler, &mut cx, HEAD, claim(0), Vouch::Yes);
    assert_eq!(room(&reconciler, &mut cx), 1);
    cx.record([bound(&[1]), SlotFact::Mined { spend: spend(1, success()) }]);
    for _ in 0..3 {
        show(&mut reconciler, &mut cx, HEAD, claim(1), Vouch::Yes);
        assert_eq!((room(&reconciler, &mut cx), &cx.ledger.lane.pause), (10, &None));
    }
}

#[test]
fn a_provider_that_cannot_vouch_starts_nothing_and_one_that_is_unsure_gets_one_slot() {
    let (mut reconciler, mut cx) = starting();
    show(&mut reconciler, &mut cx, HEAD, agreed(0, 0), Vouch::No);
    assert_eq!((reconciler.has_compared(), room(&reconciler, &mut cx)), (false, 0));
    show(&mut reconciler, &mut cx, HEAD, agreed(0, 0), Vouch::Unsure);
    reconciler.skip_trial();
    assert_eq!(room(&reconciler, &mut cx), 1);
}

#[test]
fn no_slot_is_bound_above_a_later_outside_transaction_until_it_is_mined_and_read() {
    let mut cx = Context::with([intent(2)]);
    let mut reconciler = cx.reconciler();
    read_account(&mut reconciler, &mut cx, HEAD, 0, 1);
    let pending = Some(Wait::OutsidePending { position: 0 });
    assert_eq!((gate(&reconciler, &cx).wait(), reconciler.stall(&cx)), (pending.clone(), None));
    cx.wait(cx.pace().overdue);
    assert_eq!(reconciler.stall(&cx), pending);

    read_account(&mut reconciler, &mut cx, HEAD, 1, 1);
    assert_eq!(gate(&reconciler, &cx).wait(), Some(Wait::HistoryScan));
    next_round(&mut reconciler, &mut cx).unwrap();
    end_round(&mut reconciler, &mut cx, Some(HistoryScanEnd::Finished { gap: None }));
    assert_eq!((room(&reconciler, &mut cx), cx.ledger.lane.next_position), (10, 1));
}

#[test]
fn an_outside_transaction_that_cannot_be_read_pauses_the_wallet() {
    let mut cx = Context::with([]);
    let mut reconciler = cx.reconciler();
    read_account(&mut reconciler, &mut cx, HEAD, 2, 2);
    next_round(&mut reconciler, &mut cx).unwrap();
    end_round(&mut reconciler, &mut cx, Some(HistoryScanEnd::Finished { gap: Some("1 was not read.".into()) }));
    assert!(cx.ledger.lane.is_paused_behind_chain());
}

#[test]
fn a_foreign_spender_holds_requests_for_its_other_payments() {
    let mut cx = Context::with_sent(&[1]);
    let mined = Fact::Slot(0, SlotFact::Mined { spend: spend(9, foreign(&[1, 2])) });
    let mut reconciler = cx.reconciler();
    cx.record_fact(mined.clone());
    cx.call(|cx, out| reconciler.on_fact(cx, &mined, out));
    assert_eq!(cx.ledger.lane.unexplained.get(tx(9)).unwrap().actions, [intent(2).action.digest()]);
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
    reconciler.skip_trial();
    assert!(matches!(gate(&reconciler, &cx), Gate::Open(_)));
}

#[test]
fn an_outside_transaction_that_stays_in_a_pool_is_polled_for_only_while_work_waits() {
    for (intents, is_polled) in [(vec![], false), (vec![intent(1)], true)] {
        let mut cx = Context::with(intents);
        let mut reconciler = cx.reconciler();
        read_account(&mut reconciler, &mut cx, HEAD, 0, 1);
        cx.wait(cx.pace().overdue);
        let out = cx.call(|cx, out| reconciler.after_answer(cx, &Topic::Account, true, out));
        assert_eq!(out.timer(Timer::Reconcile).is_some(), is_polled);
    }
}

#[test]
fn work_does_not_fail_while_one_provider_shows_a_nonce_that_may_be_its_payment() {
    let mut cx = Context::with([intent(1)]);
    let mut reconciler = cx.reconciler();
    show(&mut reconciler, &mut cx, HEAD, Sequence { highest: 1, ..agreed(0, 0) }, Vouch::Yes);
    cx.wait(MINUTE);
    assert_eq!(give_up(&reconciler, &cx), GivenUp::NotYet);
    let cancel = GiveUp { id: id(1), reason: Reason::Requested, detail: String::new(), by: Some(Decider::default()) };
    assert_eq!(reconciler.give_up(&cx, cancel, &mut Output::default()), GivenUp::MayHaveBeenPaid);
    show(&mut reconciler, &mut cx, HEAD, agreed(0, 0), Vouch::Yes);
    assert_eq!(give_up(&reconciler, &cx), GivenUp::Yes);
}

/// The round finds a payment with no mark, in [`MINED_IN`].
fn end_round_with_payment(reconciler: &mut Reconciler, cx: &mut Context, reverted: bool) {
    let (price, action, block) = (Price::default(), intent(1).action.digest(), Some(MINED_IN));
    let envelope = Envelope {
        position: 0,
        price,
        units: 0,
        action,
        reverted: Some(reverted),
        block,
        tag: None,
        place: None,
        rows: Vec::new(),
    };
    let actions = if reverted { Vec::new() } else { vec![action] };
    let transactions = vec![OutsideTx { actions, envelope: Some(Box::new(envelope)), ..outside_tx(1) }];
    let round = HistoryScanRound { transactions, end: HistoryScanEnd::Finished { gap: None } };
    cx.call(|cx, out| reconciler.on_history_scanned(cx, Some(round), out).unwrap());
}

#[test]
fn a_reverted_outside_payment_keeps_its_work_waiting_and_holds_it_if_a_reorg_lets_it_succeed() {
    let mut cx = Context::with([intent(1)]);
    let mut reconciler = cx.reconciler();
    read_account(&mut reconciler, &mut cx, HEAD + 1, 1, 1);
    next_round(&mut reconciler, &mut cx).unwrap();
    end_round_with_payment(&mut reconciler, &mut cx, true);
    assert!(reconciler::may_yet_be_paid(&cx, cx.ledger.execution(id(1)).unwrap()));

    reconciler.extend_query(&cx, None);
    cx.call(|cx, out| reconciler.on_blocks(cx, &[forked_tip()], out));
    next_round(&mut reconciler, &mut cx).unwrap();
    end_round_with_payment(&mut reconciler, &mut cx, false);
    cx.call(|cx, out| assert!(reconciler::check_if_paid_before(cx, id(1), out)));
}

#[test]
fn work_does_not_fail_while_a_no_op_races_a_transaction_that_may_be_its_payment() {
    let mut cx = Context::with([intent(1)]);
    let mut reconciler = cx.reconciler();
    read_account(&mut reconciler, &mut cx, HEAD, 0, 1);
    cx.call(|cx, out| assert!(reconciler.replace_pending(cx, out)));
    assert_eq!(give_up(&reconciler, &cx), GivenUp::NotYet);
    cx.record([SlotFact::Mined { spend: spend(1, success()) }]);
    assert_eq!(give_up(&reconciler, &cx), GivenUp::Yes);
}

#[test]
fn outside_positions_are_read_again_if_their_block_is_replaced() {
    let mut cx = Context::with([intent(2)]);
    let mut reconciler = cx.reconciler();
    read_account(&mut reconciler, &mut cx, HEAD + 1, 1, 1);
    next_round(&mut reconciler, &mut cx).unwrap();
    end_round_with_payment(&mut reconciler, &mut cx, false);

    for (tips, expected) in [(vec![tip(1)], 10), (vec![tip(1), forked_tip()], 0), (vec![forked_tip()], 0)] {
        assert_eq!(reconciler.extend_query(&cx, None).unwrap().heights, [MINED_IN.height]);
        cx.read(Topic::Blocks, Observation::Blocks(tips.clone()));
        cx.call(|cx, out| reconciler.on_blocks(cx, &tips, out));
        assert_eq!(room(&reconciler, &mut cx), expected);
    }
    assert_eq!(next_round(&mut reconciler, &mut cx).unwrap().positions, Some((0, 1)));
}

#[test]
fn a_round_that_began_before_more_was_wanted_does_not_end_the_history_scan() {
    let (mut reconciler, mut cx) = surveying();
    let history_scan = next_round(&mut reconciler, &mut cx).unwrap();
    let wanted = Fact::Lane(LaneFact::HistoryScanWanted { history_scan });
    cx.call(|cx, out| reconciler.on_fact(cx, &wanted, out));
    end_round(&mut reconciler, &mut cx, Some(HistoryScanEnd::Finished { gap: None }));
    assert!(next_round(&mut reconciler, &mut cx).is_some());
}

#[test]
fn transactions_that_a_pool_lists_behind_a_gap_are_believed_at_once() {
    let (mut reconciler, mut cx) = starting();
    show(&mut reconciler, &mut cx, HEAD, Sequence { queued_to: Some(3), ..agreed(0, 0) }, Vouch::Yes);
    assert_eq!((gate(&reconciler, &cx).wait(), cx.ledger.lane.next_position), (Some(Wait::Unpause), 3));
}

#[test]
fn no_slot_is_bound_while_a_stranger_in_an_earlier_one_is_disputed() {
    let mut cx = Context::with_sent(&[1]);
    let mut reconciler = cx.reconciler();
    cx.call(|cx, out| reconciler.on_found(cx, 0, &spend(9, foreign(&[2])), out));
    assert_eq!(room(&reconciler, &mut cx), 0);
    cx.record([SlotFact::Mined { spend: spend(1, success()) }]);
    assert_eq!(room(&reconciler, &mut cx), 10);
}

#[test]
fn a_cancel_that_a_false_nonce_held_back_is_carried_out_once_that_provider_is_mended() {
    let (mut reconciler, mut cx) = starting();
    let mut answer = |cx: &mut Context, highest| {
        show(&mut reconciler, cx, HEAD, Sequence { highest, ..agreed(0, 0) }, Vouch::Yes);
        cx.call(|cx, out| reconciler.after_answer(cx, &Topic::Account, true, out));
        reconciler.clone()
    };
    let misled = answer(&mut cx, 5);
    cx.wait(20_000);
    let cancel = GiveUp { id: id(1), reason: Reason::Requested, detail: String::new(), by: Some(Decider::default()) };
    cx.call(|cx, out| assert_eq!(misled.give_up(cx, cancel, out), GivenUp::MayHaveBeenPaid));
    answer(&mut cx, 5);
    assert_eq!(cx.state(1), State::Uncertain);
    answer(&mut cx, 0);
    assert_eq!([cx.state(1), cx.state(2)], [State::Abandoned, State::DecidedUnsent]);
}

#[test]
fn the_wait_for_a_first_block_outlasts_the_steadiness_that_a_stalled_node_ends() {
    let (mut reconciler, mut cx) = starting();
    read_account(&mut reconciler, &mut cx, HEAD, 0, 0);
    let taken = SlotFact::Acknowledged { attempt: 0, provider: "a".into() };
    for fact in [bound(&[1]), signed(1, Purpose::Pay), taken].map(|fact| Fact::Slot(0, fact)) {
        cx.record_fact(fact.clone());
        cx.call(|cx, out| reconciler.on_fact(cx, &fact, out));
    }
    cx.chain.conditions.steady = false;
    assert_eq!(gate(&reconciler, &cx).wait(), Some(Wait::FirstSlot));
}

#[test]
fn work_does_not_fail_while_a_probe_for_a_claimed_nonce_is_unmined() {
    let mut cx = Context::with([intent(1), intent(2)]);
    let mut reconciler = cx.reconciler();
    show(&mut reconciler, &mut cx, HEAD, Sequence { highest: 1, ..agreed(0, 0) }, Vouch::Yes);
    cx.wait(MINUTE);
    cx.record([bound(&[2]), signed(1, Purpose::Pay)]);
    // The probe now holds the claimed nonce, so the claim no longer shows.
    show(&mut reconciler, &mut cx, HEAD, Sequence { highest: 1, ..agreed(0, 0) }, Vouch::Yes);
    assert_eq!(give_up(&reconciler, &cx), GivenUp::NotYet);
    cx.record([SlotFact::Mined { spend: spend(1, success()) }]);
    assert_eq!(give_up(&reconciler, &cx), GivenUp::Yes);
}

#[test]
fn a_no_op_tests_a_claimed_nonce_when_the_only_work_is_to_be_given_up() {
    let mut cx = Context::with([intent(1)]);
    let mut reconciler = cx.reconciler();
    show(&mut reconciler, &mut cx, HEAD, Sequence { highest: 1, ..agreed(0, 0) }, Vouch::Yes);
    cx.wait(MINUTE);
    cx.read_wallet(0, 0);
    let expire = |cx: &Context, out: &mut Output| {
        reconciler.give_up(cx, GiveUp { id: id(1), reason: Reason::Expired, detail: String::new(), by: None }, out);
    };
    assert_eq!(cx.call(expire).facts, [Fact::Slot(0, bound(&[]))]);
    assert_eq!(cx.call(expire).facts, []);
    cx.record([signed(1, Purpose::Cancel), SlotFact::Mined { spend: spend(1, success()) }]);
    cx.call(expire);
    assert_eq!(cx.state(1), State::Abandoned);
}

#[test]
fn the_first_slot_stays_alone_for_as_long_as_no_node_answers() {
    let (mut reconciler, mut cx) = starting();
    read_account(&mut reconciler, &mut cx, HEAD, 0, 0);
    for fact in [bound(&[1]), signed(1, Purpose::Pay)].map(|fact| Fact::Slot(0, fact)) {
        cx.record_fact(fact.clone());
        cx.call(|cx, out| reconciler.on_fact(cx, &fact, out));
    }
    cx.wait(MINUTE);
    read_account(&mut reconciler, &mut cx, HEAD + 1, 0, 0);
    cx.call(|cx, out| reconciler.after_answer(cx, &Topic::Fees, true, out));
    assert_eq!(reconciler.gate(&cx, None, None, &mut Output::default()).wait(), Some(Wait::FirstSlot));
}

#[test]
fn a_stranger_in_the_pool_holds_new_work_until_the_slot_is_taken() {
    let mut cx = Context::with_sent(&[1]);
    let mut reconciler = cx.reconciler();
    let (provider, rejection) = (String::from("a"), Rejection::ReplacementUnderpriced);
    let refused = SlotFact::Refused { attempt: 0, provider: provider.clone(), rejection, message: String::new() };
    for (fact, wait) in [(refused, Some(Wait::Provider)), (SlotFact::Acknowledged { attempt: 0, provider }, None)] {
        let fact = Fact::Slot(0, fact);
        cx.record_fact(fact.clone());
        cx.call(|cx, out| reconciler.on_fact(cx, &fact, out));
        assert_eq!(reconciler.gate(&cx, None, None, &mut Output::default()).wait(), wait);
    }
}

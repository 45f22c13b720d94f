use super::fixture::*;
use crate::lane::evidence;

fn mined(numbers: &[u64], spend: Spend) -> Context {
    let mut cx = Context::with_sent(numbers);
    cx.record([SlotFact::Mined { spend }]);
    cx
}

fn conclude(cx: &mut Context, tips: &[ProviderTip]) -> Vec<Fact> {
    cx.call(|cx, out| evidence::conclude(cx, 0, tips, out)).facts
}

fn final_tip() -> ProviderTip {
    ProviderTip { finalized: Some(MINED_IN.height), ..tip(9) }
}

#[test]
fn a_receipt_settles_at_confirmed_depth_and_is_final_later() {
    let mut cx = mined(&[1], spend(1, success()));
    assert_eq!(conclude(&mut cx, &[tip(2)]), []);
    assert_eq!(conclude(&mut cx, &[tip(3), forked_tip()]), []);
    assert_eq!(conclude(&mut cx, &[tip(3)]), [Fact::Slot(0, SlotFact::Settled { outcome: Outcome::Confirmed })]);
    assert_eq!(conclude(&mut cx, &[final_tip()]), [Fact::Slot(0, SlotFact::Final)]);
}

#[test]
fn a_receipt_that_cannot_be_read_settles_nothing_however_deep() {
    assert_eq!(conclude(&mut mined(&[1], spend(1, Finding::Unreadable)), &[final_tip()]), []);
}

#[test]
fn a_foreign_spender_makes_the_slot_uncertain_once() {
    let mut cx = mined(&[1], spend(9, foreign(&[1, 2])));
    conclude(&mut cx, &[tip(3)]);
    assert_eq!(cx.doubt(), Some(Reason::ForeignTransaction));
    assert_eq!(conclude(&mut cx, &[tip(4)]), []);
}

fn mixed_batch() -> Context {
    let exceptions = vec![(1, Verdict::Reverted("no".into())), (2, Verdict::EffectNotObserved("no log".into()))];
    let mut cx = mined(&[1, 2, 3], spend(1, receipt(Verdict::Success, exceptions)));
    conclude(&mut cx, &[tip(3)]);
    cx
}

#[test]
fn each_payment_of_a_batch_has_its_own_outcome() {
    let mut cx = mixed_batch();
    assert_eq!([1, 2, 3].map(|number| cx.state(number)), [State::Confirmed, State::Reverted, State::Uncertain]);
    conclude(&mut cx, &[final_tip()]);
    let status = |number| cx.ledger.status(cx.ledger.execution(id(number)).unwrap(), &Default::default(), 0);
    assert_eq!(
        [1, 2, 3].map(status).map(|status| (status.reason, status.is_final)),
        [(None, true), (Some(Reason::Reverted), true), (Some(Reason::EffectNotObserved), false)]
    );
}

#[test]
fn a_reorg_of_a_batch_with_different_outcomes_stops_it_until_it_is_mined_again() {
    let mut cx = mixed_batch();
    cx.record([SlotFact::Orphaned { block: MINED_IN }]);
    assert_eq!(([1, 2, 3].map(|number| cx.state(number)), cx.doubt()), ([State::Uncertain; 3], Some(Reason::Reorged)));
    cx.record([SlotFact::Mined { spend: spend(1, success()) }]);
    conclude(&mut cx, &[tip(3)]);
    assert_eq!([1, 2, 3].map(|number| cx.state(number)), [State::Confirmed; 3]);
}

#[test]
fn a_lost_input_makes_the_slot_uncertain_unless_our_own_attempt_spent_it() {
    let mut cx = Context::with_sent(&[1]);
    let loss = |spent_by| Loss { position: 0, input: Outpoint { tx: tx(7), index: 0 }, spent_by };
    assert_eq!(cx.call(|cx, out| evidence::weigh_loss(cx, loss(Some(tx(1))), out)).facts, []);
    cx.call(|cx, out| evidence::weigh_loss(cx, loss(None), out));
    assert_eq!(cx.doubt(), Some(Reason::InputLost));
}

#[test]
fn a_guards_event_settles_uncertain_work_at_depth_and_a_reorg_takes_that_back() {
    let mut cx = Context::with_sent(&[1]);
    cx.record([SlotFact::Uncertain { reason: Reason::SlotSpentByUnknown, evidence: Vec::new() }]);
    for (depth, expected) in [(2, State::Uncertain), (3, State::Confirmed)] {
        let events = GuardEvents { found: vec![(id(1), tx(9), MINED_IN)], tips: vec![tip(depth)] };
        cx.call(|cx, out| crate::lane::proofs::weigh_guard_events(cx, &events, out));
        assert_eq!(cx.state(1), expected);
    }
    cx.call(|cx, out| crate::lane::proofs::recheck(cx, &[forked_tip()], false, out));
    assert_eq!(cx.state(1), State::Uncertain);
}

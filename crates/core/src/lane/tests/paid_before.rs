//! Marked outside transactions, and the work that they are given to.

use super::fixture::*;
use crate::Intent;
use crate::lane::{proofs, reconciler};
use crate::outside::Work;
use crate::states::PauseCause;
use crate::tags::Tagging;

fn tagging() -> Tagging {
    Tagging::new(b"secret", u64::MAX)
}

/// Transaction `number`, at that nonce, as a lost journal made it for this intent.
fn lost(number: u8, intent: &Intent, purpose: Purpose, reverted: Option<bool>) -> OutsideTx {
    let (action, tag) = (Work::of(intent).digest(purpose), intent.work_key().map(|key| tagging().tag(key)));
    let envelope = Envelope {
        position: number.into(),
        price: Price::default(),
        units: 0,
        action,
        reverted,
        block: None,
        tag,
        place: None,
        rows: Vec::new(),
    };
    OutsideTx { tx: tx(number), actions: vec![action], envelope: Some(Box::new(envelope)), ..outside_tx(0) }
}

fn paid(number: u8, intent: &Intent) -> OutsideTx {
    lost(number, intent, Purpose::Pay, Some(false))
}

fn after_loss(intents: Vec<Intent>, transactions: Vec<OutsideTx>) -> Context {
    let mut cx = Context::unread(Rules { tagging: Some(tagging()), ..rules() }, intents);
    cx.read_wallet(0, 0);
    for transaction in transactions {
        cx.record_fact(Fact::Lane(LaneFact::Unexplained { transaction }));
    }
    cx
}

/// The transaction that it is matched with after a check.
fn check(cx: &mut Context, number: u64) -> Option<TxId> {
    cx.call(|cx, out| _ = reconciler::check_if_paid_before(cx, id(number), out));
    cx.ledger.execution(id(number)).unwrap().open_match().map(|with| with.tx)
}

fn verify(cx: &mut Context, position: Position, spend: Spend, tips: Vec<ProviderTip>) {
    let spends = Spends { found: vec![(position, spend)], tips, ..Spends::default() };
    cx.call(|cx, out| proofs::weigh_matches(cx, &spends, false, out));
}

fn equal_to_first(number: u64) -> Intent {
    Intent { action: intent(1).action, ..intent(number) }
}

fn row(number: u64, row: u32, amount: u64) -> Intent {
    let key = Some(format!("pay:wages:{}:{row}", "0".repeat(40)));
    Intent { key, action: intent(amount).action, ..intent(number) }
}

#[test]
fn a_payment_goes_to_its_own_key_and_completes_only_at_depth() {
    let mut cx = after_loss(vec![intent(1), equal_to_first(2)], vec![paid(5, &intent(1))]);
    assert_eq!((check(&mut cx, 2), cx.state(2)), (None, State::DecidedUnsent));
    assert_eq!(check(&mut cx, 1), Some(tx(5)));
    verify(&mut cx, 5, spend(5, success()), vec![tip(2)]);
    assert_eq!(cx.state(1), State::SentUnmined);
    verify(&mut cx, 5, spend(5, success()), vec![tip(3)]);
    assert_eq!(cx.state(1), State::Confirmed);

    cx.call(|cx, out| proofs::recheck(cx, &[forked_tip()], false, out));
    assert_eq!(cx.state(1), State::SentUnmined);
    cx.wait(cx.pace().evidence);
    cx.call(|cx, out| proofs::weigh_matches(cx, &Spends::default(), false, out));
    assert_eq!(cx.state(1), State::Uncertain);

    // Its bytes can be mined again until something else has its nonce for good.
    let may_deny = |cx: &Context| cx.ledger.may_resolve(cx.ledger.execution(id(1)).unwrap(), false).is_ok();
    verify(&mut cx, 5, spend(9, foreign(&[])), vec![tip(3)]);
    assert!(!may_deny(&cx));
    cx.call(|cx, out| proofs::recheck(cx, &[ProviderTip { finalized: Some(MINED_IN.height), ..tip(3) }], false, out));
    assert!(may_deny(&cx));
}

#[test]
fn a_row_whose_slot_has_yet_to_be_read_does_not_take_an_equal_rows_payment() {
    let mut cx = after_loss(vec![row(1, 1, 10), row(2, 2, 10)], vec![paid(1, &row(0, 2, 10))]);
    cx.record([bound(&[1]), signed(9, Purpose::Pay)]);
    cx.read_wallet(2, 2);
    assert_eq!([1, 2].map(|number| check(&mut cx, number)), [None, Some(tx(1))]);
}

#[test]
fn a_success_counts_before_any_failure_and_else_the_latest_failure() {
    let work = intent(1);
    let (reverted, cancelled) = (lost(5, &work, Purpose::Pay, Some(true)), lost(7, &work, Purpose::Cancel, None));
    let failures = vec![reverted, cancelled];
    assert_eq!(
        check(&mut after_loss(vec![intent(1)], [failures.clone(), vec![paid(6, &work)]].concat()), 1),
        Some(tx(6))
    );

    let retry = Intent { key: None, original_key: work.key.clone(), ..equal_to_first(2) };
    let mut cx = after_loss(vec![intent(1), retry], failures.clone());
    assert_eq!(check(&mut cx, 1), Some(tx(7)));
    verify(&mut cx, 7, spend(7, success()), vec![tip(3)]);
    assert_eq!((cx.state(1), check(&mut cx, 2), cx.state(2)), (State::Cancelled, None, State::DecidedUnsent));

    // A retry that had no room for a mark may have paid it.
    let mut cx = after_loss(vec![intent(1)], [failures, vec![outside_tx(1)]].concat());
    assert_eq!((check(&mut cx, 1), cx.state(1)), (None, State::Uncertain));
}

#[test]
fn a_key_is_held_if_it_paid_another_action() {
    let mut cx = after_loss(vec![intent(1)], vec![paid(5, &Intent { action: intent(2).action, ..intent(1) })]);
    assert_eq!((check(&mut cx, 1), cx.state(1)), (None, State::Uncertain));
}

#[test]
fn transactions_whose_receipts_were_missing_are_verified_one_after_another() {
    let mut cx = after_loss(vec![intent(1)], [5, 6].map(|number| lost(number, &intent(1), Purpose::Pay, None)).into());
    assert_eq!(check(&mut cx, 1), Some(tx(6)));
    verify(&mut cx, 6, spend(6, receipt(Verdict::Reverted(String::new()), Vec::new())), vec![tip(3)]);
    assert_eq!(check(&mut cx, 1), Some(tx(5)));
    verify(&mut cx, 5, spend(5, success()), vec![tip(3)]);
    assert_eq!(cx.state(1), State::Confirmed);
}

#[test]
fn a_dismissed_payment_still_goes_to_its_key() {
    let mut cx = after_loss(vec![intent(1)], vec![paid(5, &intent(1))]);
    cx.record_fact(Fact::Lane(LaneFact::Dismissed { txs: vec![tx(5)], by: Decider::default() }));
    assert_eq!(check(&mut cx, 1), Some(tx(5)));
}

#[test]
fn the_rows_of_a_sheet_find_their_payments_under_other_numbers() {
    let before = vec![paid(5, &row(0, 1, 10)), paid(6, &row(0, 2, 5))];
    let mut cx = after_loss(vec![row(1, 1, 5), row(2, 2, 7), row(3, 3, 10), row(4, 4, 10)], before);
    assert_eq!([1, 2, 3, 4].map(|number| check(&mut cx, number)), [Some(tx(6)), None, Some(tx(5)), None]);
    assert_eq!([cx.state(2), cx.state(4)], [State::DecidedUnsent; 2]);
}

#[test]
fn a_lost_payment_settles_work_that_has_another_slot_and_a_second_payment_is_told_of() {
    let mut cx = after_loss(vec![intent(1)], vec![paid(5, &intent(1))]);
    cx.record([bound(&[1]), signed(1, Purpose::Pay)]);
    assert_eq!(check(&mut cx, 1), Some(tx(5)));
    assert!(!cx.ledger.is_wanted(cx.first_slot()), "so it is cancelled");

    cx.record([SlotFact::Mined { spend: spend(1, success()) }]);
    let settled = Fact::Slot(0, SlotFact::Settled { outcome: Outcome::Confirmed });
    let mut reconciler = cx.reconciler();
    let out = cx.call(|cx, out| reconciler.on_fact(cx, &settled, out));
    assert_eq!(out.facts, [Fact::Lane(LaneFact::Duplicate { execution: id(1), txs: [tx(5), tx(1)] })]);
}

#[test]
fn a_lost_bump_in_the_works_own_slot_is_taken_as_its_attempt() {
    let mut cx = after_loss(vec![intent(1)], vec![paid(0, &intent(1))]);
    cx.record([bound(&[1]), signed(1, Purpose::Pay), SlotFact::Mined { spend: spend(0, foreign(&[1])) }]);
    assert_eq!(check(&mut cx, 1), None);
    assert_eq!(cx.first_slot().purpose_of(tx(0)), Some(Purpose::Pay));
    assert_eq!(cx.first_slot().spender().unwrap().finding, Finding::Unreadable);
}

#[test]
fn another_tag_secret_pauses_the_wallet_and_then_lost_payments_hold_equal_requests() {
    let mut cx = after_loss(vec![intent(1)], vec![]);
    cx.call(reconciler::accept_tag_secret);
    cx.record_fact(Fact::Lane(LaneFact::Unexplained { transaction: paid(5, &intent(1)) }));
    cx.record_fact(Fact::Lane(LaneFact::Dismissed { txs: vec![tx(5)], by: Decider::default() }));
    cx.rules.tagging = Some(Tagging::new(b"another", u64::MAX));
    cx.call(|cx, out| reconciler::Reconciler::new(cx.now.instant).on_account(cx, None, HEAD, Vouch::Yes, out));
    assert!(matches!(cx.ledger.lane.pause, Some((PauseCause::TagSecretChanged, _))));
    cx.call(reconciler::accept_tag_secret);
    assert_eq!((check(&mut cx, 1), cx.state(1)), (None, State::Uncertain));
}

#[test]
fn a_marked_spender_holds_its_work_before_the_providers_agree_on_its_block() {
    let mut cx = after_loss(vec![intent(1), intent(2)], vec![]);
    cx.record([bound(&[1]), signed(1, Purpose::Pay)]);
    for (number, is_noted) in [(1, false), (2, true)] {
        let OutsideTx { actions, summary, envelope, .. } = paid(0, &intent(number));
        let spend = spend(0, Finding::Foreign { actions, to_self: false, summary, envelope });
        cx.call(|cx, out| reconciler::note_lost_work(cx, 0, &spend, out));
        assert_eq!(cx.ledger.lane.unexplained.get(tx(0)).is_some(), is_noted);
    }
}

#[test]
fn a_lost_failure_waits_for_what_is_unread_and_gives_way_to_a_retry_that_paid() {
    let mut cx = after_loss(vec![intent(1)], vec![lost(5, &intent(1), Purpose::Cancel, None)]);
    assert_eq!(check(&mut cx, 1), Some(tx(5)));
    let spends = Spends { found: vec![(5, spend(5, success()))], tips: vec![tip(3)], ..Spends::default() };
    cx.call(|cx, out| proofs::weigh_matches(cx, &spends, true, out));
    cx.record_fact(Fact::Lane(LaneFact::Unexplained { transaction: paid(6, &intent(1)) }));
    assert_eq!(check(&mut cx, 1), Some(tx(6)));
}

#[test]
fn a_lost_failure_does_not_become_final_while_a_transaction_is_unread() {
    let mut cx = after_loss(vec![intent(1)], vec![lost(5, &intent(1), Purpose::Cancel, None)]);
    check(&mut cx, 1);
    verify(&mut cx, 5, spend(5, success()), vec![tip(3)]);
    let tips = [ProviderTip { finalized: Some(MINED_IN.height), ..tip(3) }];
    for (may_be_unread, unfinal) in [(true, 1), (false, 0)] {
        cx.call(|cx, out| proofs::recheck(cx, &tips, may_be_unread, out));
        assert_eq!(proofs::unfinal_blocks(&cx.ledger).count(), unfinal);
    }
}

#[test]
fn a_slot_that_is_not_signed_yet_is_held_by_an_equal_outside_payment() {
    let mut cx = after_loss(vec![intent(1)], vec![outside_tx(1)]);
    cx.record([bound(&[1])]);
    check(&mut cx, 1);
    assert_eq!(cx.doubt(), Some(Reason::PossiblyPaidBefore));
}

#[test]
fn a_lost_failure_that_was_reported_gives_way_to_a_payment_that_is_read_later() {
    let mut cx = after_loss(vec![intent(1)], vec![lost(5, &intent(1), Purpose::Cancel, None)]);
    check(&mut cx, 1);
    verify(&mut cx, 5, spend(5, success()), vec![tip(3)]);
    assert_eq!(cx.state(1), State::Cancelled);
    cx.record_fact(Fact::Lane(LaneFact::Unexplained { transaction: paid(6, &intent(1)) }));
    let tips = [ProviderTip { finalized: Some(MINED_IN.height), ..tip(3) }];
    assert_eq!(cx.call(|cx, out| proofs::recheck(cx, &tips, false, out)).facts, []);
    assert_eq!(check(&mut cx, 1), Some(tx(6)));
    verify(&mut cx, 6, spend(6, success()), vec![tip(3)]);
    assert_eq!(cx.state(1), State::Confirmed);
}

#[test]
fn a_lost_transaction_that_turns_out_to_have_reverted_is_no_failure_beside_an_equal_unmarked_one() {
    let mut cx = after_loss(vec![intent(1)], vec![lost(5, &intent(1), Purpose::Pay, None), outside_tx(1)]);
    assert_eq!(check(&mut cx, 1), Some(tx(5)));
    verify(&mut cx, 5, spend(5, receipt(Verdict::Reverted(String::new()), Vec::new())), vec![tip(3)]);
    assert_eq!(cx.state(1), State::Uncertain);
}

use super::fixture::*;
use crate::lane::confirmer::Confirmer;

fn watching() -> (Confirmer, Context) {
    let (mut confirmer, mut cx) = (Confirmer::new(START.instant), Context::with_sent(&[1]));
    read_account(&mut confirmer, &mut cx, 0);
    (confirmer, cx)
}

fn read_account(confirmer: &mut Confirmer, cx: &mut Context, next: Position) -> Output {
    cx.read_wallet(next, 1);
    cx.call(|cx, out| {
        confirmer.on_account(cx, out);
        confirmer.after_answer(cx, &Topic::Account, out);
    })
}

fn next_head(confirmer: &mut Confirmer, cx: &mut Context) -> Vec<Topic> {
    cx.chain.head += 1;
    cx.call(|cx, out| confirmer.on_head(cx, cx.chain.head, out)).needs
}

fn find_nothing(confirmer: &mut Confirmer, cx: &mut Context, cut_short: bool) -> Output {
    confirmer.spenders_query(cx).unwrap();
    cx.read(Topic::Spenders, Observation::Spends(Spends { cut_short, ..Spends::default() }));
    cx.call(|cx, out| confirmer.on_search(cx, cut_short, out))
}

fn find(confirmer: &mut Confirmer, cx: &mut Context, spend: Spend, tips: &[ProviderTip]) -> Output {
    let facts = cx.call(|cx, out| confirmer.on_found(cx, 0, spend, tips, out)).facts;
    cx.call(|cx, out| {
        for fact in &facts {
            confirmer.on_fact(cx, fact, out);
        }
        confirmer.after_answer(cx, &Topic::Spenders, out);
    })
}

#[test]
fn it_searches_on_the_next_block_and_then_waits_for_confirmed_depth() {
    let (mut confirmer, mut cx) = watching();
    assert_eq!(confirmer.wanted_height(), Some(HEAD + 1));
    assert_eq!(next_head(&mut confirmer, &mut cx), [Topic::Spenders]);
    let out = find(&mut confirmer, &mut cx, spend(1, success()), &[tip(1)]);
    assert_eq!((out.needs, out.timers, confirmer.wanted_height()), (vec![], vec![], Some(HEAD + 3)));
}

#[test]
fn every_attempt_is_watched() {
    let (mut confirmer, mut cx) = watching();
    cx.record([signed(2, Purpose::Cancel)]);
    let query = confirmer.spenders_query(&cx).unwrap();
    assert_eq!(query.watched[0].attempts, [(tx(1), Purpose::Pay), (tx(2), Purpose::Cancel)]);
}

#[test]
fn a_late_transaction_is_followed_by_the_account_and_not_by_its_receipts() {
    let (mut confirmer, mut cx) = watching();
    assert_eq!(find_nothing(&mut confirmer, &mut cx, false).needs, []);
    assert_eq!(find_nothing(&mut confirmer, &mut cx, false).needs, [Topic::Account]);
    assert!(confirmer.spenders_query(&cx).is_none());
    assert_eq!(read_account(&mut confirmer, &mut cx, 1).needs, [Topic::Spenders]);
    assert!(confirmer.spenders_query(&cx).unwrap().watched[0].looks_spent);
}

#[test]
fn a_search_that_was_cut_short_never_makes_a_slot_uncertain() {
    let (mut confirmer, mut cx) = watching();
    read_account(&mut confirmer, &mut cx, 1);
    for _ in 0..10 {
        cx.wait(HOUR);
        read_account(&mut confirmer, &mut cx, 1);
        find_nothing(&mut confirmer, &mut cx, true);
    }
    assert_eq!(cx.doubt(), None);
    find_nothing(&mut confirmer, &mut cx, false);
    assert_eq!(cx.doubt(), Some(Reason::SlotSpentByUnknown));
}

#[test]
fn an_old_reading_of_the_account_never_makes_a_slot_uncertain() {
    let (mut confirmer, mut cx) = watching();
    read_account(&mut confirmer, &mut cx, 1);
    for _ in 0..10 {
        cx.wait(HOUR);
        find_nothing(&mut confirmer, &mut cx, false);
    }
    assert_eq!(cx.doubt(), None);
}

#[test]
fn a_search_that_was_cut_short_goes_on_at_once_only_if_it_got_somewhere() {
    for (tip, needs) in [(forked_tip(), vec![]), (tip(1), vec![Topic::Spenders])] {
        let (mut confirmer, mut cx) = watching();
        find(&mut confirmer, &mut cx, spend(1, success()), &[tip]);
        assert_eq!(cx.call(|cx, out| confirmer.on_search(cx, true, out)).needs, needs);
    }
}

#[test]
fn an_account_that_lags_behind_the_head_does_not_have_that_head_reported_again_at_once() {
    let (mut confirmer, mut cx) = watching();
    next_head(&mut confirmer, &mut cx);
    cx.chain.head = HEAD;
    read_account(&mut confirmer, &mut cx, 0);
    assert_eq!(confirmer.wanted_height(), Some(HEAD + 2));
    cx.wait(cx.pace().recheck);
    read_account(&mut confirmer, &mut cx, 0);
    assert_eq!(confirmer.wanted_height(), Some(HEAD + 1));
}

#[test]
fn a_spender_is_recorded_only_in_a_block_that_is_shown_to_be_canonical() {
    let (mut confirmer, mut cx) = watching();
    for tips in [vec![], vec![forked_tip()], vec![tip(1), forked_tip()]] {
        find(&mut confirmer, &mut cx, spend(1, success()), &tips);
        assert_eq!((cx.first_slot().spender(), cx.doubt()), (None, None));
    }
    cx.wait(cx.pace().evidence);
    find(&mut confirmer, &mut cx, spend(1, success()), &[tip(1), forked_tip()]);
    assert_eq!(cx.doubt(), Some(Reason::ProvidersDisagree));
}

#[test]
fn an_attempt_that_was_signed_after_the_search_began_is_not_taken_for_foreign() {
    let (mut confirmer, mut cx) = watching();
    find(&mut confirmer, &mut cx, spend(1, foreign(&[1])), &[tip(1)]);
    assert_eq!(cx.first_slot().spender().unwrap().finding, Finding::Unreadable);
}

#[test]
fn a_settled_slot_that_the_account_shows_as_free_has_its_block_checked() {
    let (mut confirmer, mut cx) = watching();
    find(&mut confirmer, &mut cx, spend(1, success()), &[tip(1)]);
    cx.record([SlotFact::Settled { outcome: Outcome::Confirmed }]);
    assert_eq!(read_account(&mut confirmer, &mut cx, 1).timer(Timer::Finality), None);
    assert!(read_account(&mut confirmer, &mut cx, 0).timer(Timer::Finality).is_some());
    cx.call(|cx, out| confirmer.on_finality_timer(cx, out));
    assert_eq!(confirmer.blocks_query(&cx).unwrap().heights, [MINED_IN.height]);
    let out = cx.call(|cx, out| confirmer.recheck(cx, 0, &[forked_tip()], out));
    assert_eq!(out.facts, [Fact::Slot(0, SlotFact::Orphaned { block: MINED_IN })]);
}

#[test]
fn a_slot_with_no_outcome_to_report_is_still_watched_until_it_is_final() {
    let (mut confirmer, mut cx) = (Confirmer::new(START.instant), Context::with_sent(&[]));
    let out = find(&mut confirmer, &mut cx, spend(9, foreign(&[])), &[tip(1)]);
    assert_eq!((out.timer(Timer::Finality).is_some(), confirmer.wanted_height()), (true, None));
    cx.call(|cx, out| confirmer.on_finality_timer(cx, out));
    assert_eq!(confirmer.blocks_query(&cx).unwrap().awaiting_finality, [MINED_IN.height]);
}

#[test]
fn a_search_does_not_begin_at_a_height_that_a_provider_overstated() {
    let (mut confirmer, mut cx) = watching();
    let bound = SlotFact::Bound { intents: Vec::new(), inputs: Vec::new(), height: HEAD + 1_000_000 };
    for fact in [bound, signed(2, Purpose::Cancel)] {
        cx.apply(&Entry { at: cx.now.wall - 3 * BLOCK, fact: Fact::Slot(1, fact) }).unwrap();
    }
    let watched = confirmer.spenders_query(&cx).unwrap().watched.remove(1);
    assert_eq!((watched.bound_at, watched.free_at), (HEAD - 6, HEAD - 6));
}

#[test]
fn a_slot_that_only_a_minority_shows_as_spent_is_searched_for_even_when_it_is_late() {
    let (mut confirmer, mut cx) = watching();
    find_nothing(&mut confirmer, &mut cx, false);
    find_nothing(&mut confirmer, &mut cx, false);
    cx.chain.claimed_below = 1;
    assert_eq!(cx.call(|cx, out| confirmer.on_account(cx, out)).needs, [Topic::Spenders]);
    assert!(confirmer.spenders_query(&cx).unwrap().watched[0].looks_spent);
}

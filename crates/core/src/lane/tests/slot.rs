use super::fixture::*;
use crate::slot::WorkDone;

#[test]
fn whether_a_spender_did_the_work_follows_from_what_it_is() {
    let mut cx = Context::with_sent(&[1, 2]);
    cx.record([signed(2, Purpose::Cancel)]);
    let second_is = |verdict| receipt(Verdict::Success, vec![(1, verdict)]);
    for (spender, expected) in [
        (spend(1, success()), WorkDone::Yes),
        (spend(1, Finding::Unreadable), WorkDone::Unread),
        (spend(1, second_is(Verdict::Reverted(String::new()))), WorkDone::No),
        (spend(1, second_is(Verdict::SafeInnerFailure(String::new()))), WorkDone::No),
        (spend(1, second_is(Verdict::EffectNotObserved(String::new()))), WorkDone::NotObserved),
        (spend(1, receipt(Verdict::Reverted(String::new()), vec![(1, Verdict::Success)])), WorkDone::Yes),
        (spend(2, success()), WorkDone::No),
        (spend(2, Finding::Unreadable), WorkDone::No),
        (spend(9, foreign(&[2])), WorkDone::Yes),
        (spend(9, foreign(&[1])), WorkDone::No),
    ] {
        assert_eq!(cx.first_slot().work_done_by(&spender, 1, &intent(2).action), expected, "{spender:?}");
    }
}

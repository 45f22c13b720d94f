use super::fixture::*;
use crate::Intent;
use crate::lane::expiry::Expiry;

fn given_up(expiry: &Expiry, cx: &mut Context) -> Vec<Reason> {
    cx.call(|cx, out| expiry.sweep(cx, out)).give_ups.iter().map(|give_up| give_up.reason).collect()
}

fn expiring() -> Context {
    Context::with([Intent { expires_at: Some(START.wall + SECOND), ..intent(1) }])
}

#[test]
fn work_is_given_up_at_its_deadline_and_not_before() {
    let (expiry, mut cx) = (Expiry::default(), expiring());
    let out = cx.call(|cx, out| expiry.on_queued(cx, id(1), out));
    assert_eq!(out.timer(Timer::Expiry), Some(cx.after(SECOND)));
    cx.wait(SECOND - 1);
    assert_eq!(given_up(&expiry, &mut cx), []);
    cx.wait(1);
    assert_eq!(given_up(&expiry, &mut cx), [Reason::Expired]);
}

#[test]
fn with_no_deadline_of_its_own_only_unsent_work_expires() {
    let mut cx = Context::with([intent(1), intent(2)]);
    cx.record([bound(&[1])]);
    cx.wait(HOUR);
    let out = cx.call(|cx, out| Expiry::default().sweep(cx, out));
    assert_eq!(out.give_ups.iter().map(|give_up| give_up.id).collect::<Vec<_>>(), [id(2)]);
}

#[test]
fn a_far_deadline_is_looked_at_each_minute_in_case_the_wall_clock_jumps() {
    let mut cx = Context::with([intent(1)]);
    assert_eq!(cx.call(|cx, out| Expiry::default().sweep(cx, out)).timer(Timer::Expiry), Some(cx.after(MINUTE)));
}

#[test]
fn a_revoked_credential_stops_its_own_work_at_once() {
    let (mut expiry, mut cx) = (Expiry::default(), Context::with_sent(&[1]));
    cx.call(|cx, out| expiry.revoke(cx, "another".into(), out));
    assert_eq!(given_up(&expiry, &mut cx), []);
    let out = cx.call(|cx, out| expiry.revoke(cx, intent(1).permission.credential, out));
    assert_eq!(out.timer(Timer::Expiry), Some(cx.now.instant));
    assert_eq!(given_up(&expiry, &mut cx), [Reason::PermissionLost]);
}

#[test]
fn uncertain_work_and_a_success_that_a_reorg_took_back_do_not_expire() {
    let uncertain = vec![SlotFact::Uncertain { reason: Reason::SlotSpentByUnknown, evidence: Vec::new() }];
    let taken_back = vec![
        SlotFact::Mined { spend: spend(1, success()) },
        SlotFact::Settled { outcome: Outcome::Confirmed },
        SlotFact::Orphaned { block: MINED_IN },
    ];
    for (facts, expected) in [(vec![], vec![Reason::Expired]), (uncertain, vec![]), (taken_back, vec![])] {
        let mut cx = expiring();
        cx.record([bound(&[1]), signed(1, Purpose::Pay)].into_iter().chain(facts));
        cx.wait(SECOND);
        assert_eq!(given_up(&Expiry::default(), &mut cx), expected);
    }
}

use super::fixture::*;
use crate::lane::relayer::Relayer;
use crate::lane::strategy::{Reply, Strategy};

const KEY_WINDOW: Millis = 10 * MINUTE;

fn calls(
    relayer: &mut Relayer,
    cx: &mut Context,
    part: impl FnOnce(&mut Relayer, &Context, &mut Output),
) -> Vec<RelayCall> {
    let out = cx.call(|cx, out| part(relayer, cx, out));
    follow(relayer, cx, out)
}

/// Shows the relayer each fact that it returns, as the lane does, and gives its calls.
fn follow(relayer: &mut Relayer, cx: &mut Context, out: Output) -> Vec<RelayCall> {
    let mut all = Vec::new();
    for effect in out.effects {
        let Effect::Relay(call) = effect else { panic!("{effect:?}") };
        assert_eq!(cx.first_slot().handoff.as_ref().map(|handoff| &handoff.key), Some(&call.key));
        all.push(call);
    }
    for fact in out.facts {
        let out = cx.call(|cx, out| relayer.on_fact(cx, &fact, out).unwrap());
        all.extend(follow(relayer, cx, out));
    }
    all
}

fn answer(relayer: &mut Relayer, cx: &mut Context, answer: RelayAnswer) {
    calls(relayer, cx, |relayer, cx, out| relayer.on_reply(cx, Reply::Relayed(0, answer), out).unwrap());
}

/// The work has been handed over once, and answered like this.
fn handed_over(first: RelayAnswer) -> (Relayer, Context, String) {
    let rules = Rules { slots: SlotKind::Relay { key_window: KEY_WINDOW }, ..rules() };
    let (mut relayer, mut cx) = (Relayer::new(&rules, KEY_WINDOW), Context::unread(rules, [intent(1)]));
    let call = calls(&mut relayer, &mut cx, |_, _, out| out.record_slot(0, bound(&[1]))).remove(0);
    answer(&mut relayer, &mut cx, first);
    (relayer, cx, call.key)
}

fn calls_after(relayer: &mut Relayer, cx: &mut Context, time: Millis) -> Vec<(String, Option<String>)> {
    cx.wait(time);
    calls(relayer, cx, Relayer::on_timer).into_iter().map(|call| (call.key, call.request_id)).collect()
}

#[test]
fn an_unanswered_call_is_repeated_with_its_key_only_inside_the_window() {
    let (mut relayer, mut cx, key) = handed_over(RelayAnswer::Unknown);
    assert_eq!(calls_after(&mut relayer, &mut cx, SECOND), [(key, None)]);
    answer(&mut relayer, &mut cx, RelayAnswer::Unknown);
    assert_eq!(calls_after(&mut relayer, &mut cx, KEY_WINDOW - MINUTE), []);
    assert_eq!(cx.doubt(), Some(Reason::RelayOutcomeUnknown));
}

#[test]
fn a_wall_clock_that_was_set_back_gives_no_window() {
    let (mut relayer, mut cx, _) = handed_over(RelayAnswer::Unknown);
    cx.now.wall -= HOUR;
    assert_eq!(calls_after(&mut relayer, &mut cx, SECOND), []);
    assert_eq!(cx.doubt(), Some(Reason::RelayOutcomeUnknown));
}

#[test]
fn only_a_refusal_of_the_first_call_shows_that_nothing_was_sent() {
    let (_, cx, _) = handed_over(RelayAnswer::NotSent(String::new()));
    assert_eq!(cx.state(1), State::Abandoned);

    let (mut relayer, mut cx, _) = handed_over(RelayAnswer::Unknown);
    calls_after(&mut relayer, &mut cx, SECOND);
    answer(&mut relayer, &mut cx, RelayAnswer::NotSent(String::new()));
    assert_eq!(cx.state(1), State::SubmissionPrepared);
}

#[test]
fn a_request_that_the_relay_has_taken_is_polled_and_its_word_settles_nothing() {
    let status = RelayAnswer::Status { request_id: "r".into(), hash: Some(tx(1)), ended: true };
    let (mut relayer, mut cx, key) = handed_over(status);
    assert_eq!(calls_after(&mut relayer, &mut cx, HOUR), [(key, Some("r".into()))]);
    assert_eq!(cx.state(1), State::SentUnmined, "no provider has said that there is no receipt");
}

use super::fixture::*;
use crate::lane::sender::Sender;
use crate::lane::strategy::{FIRST_WINDOW, Reply, Strategy};

fn bind(numbers: impl Iterator<Item = u64> + Clone) -> (Sender, Context) {
    let (mut sender, mut cx) = (Sender::new(&rules()), Context::with(numbers.clone().map(intent)));
    for (position, number) in (0..).zip(numbers) {
        record(&mut sender, &mut cx, Fact::Slot(position, bound(&[number])));
    }
    (sender, cx)
}

fn record(sender: &mut Sender, cx: &mut Context, fact: Fact) {
    cx.record_fact(fact.clone());
    cx.call(|cx, out| sender.on_fact(cx, &fact, out).unwrap());
}

fn reply(sender: &mut Sender, cx: &mut Context, reply: Reply) -> Output {
    cx.call(|cx, out| sender.on_reply(cx, reply, out).unwrap())
}

/// What it signs, and what it offers.
fn flush(sender: &mut Sender, cx: &mut Context) -> (Vec<Terms>, Vec<TxId>) {
    let (mut signing, mut offered) = (Vec::new(), Vec::new());
    for effect in cx.call(|cx, out| sender.flush(cx, out)).effects {
        match effect {
            Effect::Sign(drafts) => signing.extend(drafts.into_iter().map(|draft| draft.terms)),
            Effect::Broadcast(all) => offered.extend(all.iter().map(|one| one.signed().hash)),
            other => panic!("{other:?}"),
        }
    }
    (signing, offered)
}

/// One payment has been signed as transaction 1, offered, and answered like this.
fn offered(answer: Answer) -> (Sender, Context) {
    let (mut sender, mut cx) = bind(1..2);
    assert_eq!(flush(&mut sender, &mut cx).1, []);
    reply(&mut sender, &mut cx, Reply::Signed(vec![signature(1)]));
    assert_eq!(flush(&mut sender, &mut cx), (vec![], vec![tx(1)]));
    reply(&mut sender, &mut cx, Reply::Broadcast(answers(answer)));
    (sender, cx)
}

fn after_blocks(sender: &mut Sender, cx: &mut Context, blocks: u64, is_pooled: bool) -> (Vec<Terms>, Vec<TxId>) {
    cx.wait(blocks * BLOCK);
    cx.chain.head += blocks;
    cx.read_wallet(0, u64::from(is_pooled));
    cx.call(|cx, out| sender.on_account(cx, out));
    flush(sender, cx)
}

#[test]
fn a_pooled_transaction_is_left_alone_for_five_blocks_and_then_bumped() {
    let (mut sender, mut cx) = offered(Answer::Accepted);
    assert_eq!(after_blocks(&mut sender, &mut cx, 4, true), (vec![], vec![]));
    let (signing, _) = after_blocks(&mut sender, &mut cx, 1, true);
    assert_eq!((signing[0].purpose, signing[0].price), (Purpose::Pay, Price { max: 24, tip: Some(2) }));
}

#[test]
fn a_dropped_transaction_is_offered_again_as_the_same_bytes() {
    let (mut sender, mut cx) = offered(Answer::Accepted);
    assert_eq!(after_blocks(&mut sender, &mut cx, 3, false), (vec![], vec![tx(1)]));
}

#[test]
fn a_transaction_that_no_node_has_answered_is_repeated_and_never_bumped() {
    let (mut sender, mut cx) = offered(Answer::Unknown);
    assert_eq!(after_blocks(&mut sender, &mut cx, 20, false), (vec![], vec![tx(1)]));
}

#[test]
fn a_nonce_that_is_said_to_be_used_ends_nothing() {
    let (_, cx) = offered(Answer::Refused(Rejection::SlotUsed, String::new()));
    assert_eq!((cx.state(1), cx.first_slot().cancel.is_none()), (State::SubmissionPrepared, true));
}

#[test]
fn bytes_that_are_refused_for_good_three_times_are_cancelled() {
    let refusal = || Answer::Refused(Rejection::Permanent, String::new());
    let (mut sender, mut cx) = offered(refusal());
    for _ in 0..2 {
        assert!(cx.first_slot().cancel.is_none());
        assert_eq!(after_blocks(&mut sender, &mut cx, 1, false).1, [tx(1)]);
        reply(&mut sender, &mut cx, Reply::Broadcast(answers(refusal())));
    }
    assert_eq!(cx.first_slot().cancel.as_ref().map(|cancel| cancel.0), Some(Reason::RefusedByNodes));
}

#[test]
fn a_payment_that_is_cancelled_while_it_is_with_the_signer_is_never_journaled_or_sent() {
    let (mut sender, mut cx) = bind(1..2);
    flush(&mut sender, &mut cx);
    let cancel = SlotFact::CancelWanted { reason: Reason::Requested, detail: String::new(), by: None };
    record(&mut sender, &mut cx, Fact::Slot(0, cancel));
    assert_eq!(reply(&mut sender, &mut cx, Reply::Signed(vec![signature(1)])).facts, []);
    let (signing, offered) = flush(&mut sender, &mut cx);
    assert_eq!((signing[0].purpose, offered), (Purpose::Cancel, vec![]));
}

#[test]
fn an_uncertain_slot_gets_nothing_and_is_named_as_what_holds_up_the_lane() {
    let (mut sender, mut cx) = offered(Answer::Accepted);
    let uncertain = SlotFact::Uncertain { reason: Reason::SlotSpentByUnknown, evidence: Vec::new() };
    record(&mut sender, &mut cx, Fact::Slot(0, uncertain));
    assert_eq!(after_blocks(&mut sender, &mut cx, 20, false), (vec![], vec![]));
    assert_eq!(sender.status().blocker, Some(id(1)));
}

#[test]
fn the_window_grows_while_nodes_take_everything_and_shrinks_to_a_full_pool() {
    for (taken, window) in [(FIRST_WINDOW, 8 * FIRST_WINDOW), (16, 16)] {
        let (mut sender, mut cx) = bind(1..FIRST_WINDOW as u64 + 1);
        flush(&mut sender, &mut cx);
        reply(&mut sender, &mut cx, Reply::Signed((0..FIRST_WINDOW as u8).map(signature).collect()));
        flush(&mut sender, &mut cx);
        let mut answers = vec![Answer::Accepted; taken];
        answers.resize(FIRST_WINDOW, Answer::Refused(Rejection::PoolFull, String::new()));
        reply(&mut sender, &mut cx, Reply::Broadcast(vec![Answers { provider: "a".into(), answers }]));
        assert_eq!(sender.status().window, window);
    }
}

#[test]
fn bumps_stop_at_ten_times_the_going_price() {
    let (mut sender, mut cx) = offered(Answer::Accepted);
    cx.rules.fee_cap = 100_000;
    let mut prices = Vec::new();
    for number in 2..100 {
        let (signing, mut offered) = after_blocks(&mut sender, &mut cx, 5, true);
        if let Some(terms) = signing.first() {
            prices.push(terms.price.max);
            reply(&mut sender, &mut cx, Reply::Signed(vec![signature(number)]));
        }
        offered.extend(flush(&mut sender, &mut cx).1);
        while !offered.is_empty() {
            reply(&mut sender, &mut cx, Reply::Broadcast(answers(Answer::Accepted)));
            offered = flush(&mut sender, &mut cx).1;
        }
    }
    let going = MARKET.base + MARKET.tip;
    assert!((8 * going..=10 * going).contains(prices.last().unwrap()), "{prices:?}");
}

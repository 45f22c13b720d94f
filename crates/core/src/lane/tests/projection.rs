use super::fixture::*;
use crate::lane::projection::{LaneCondition, Projection};
use crate::lane::timers::Timers;
use crate::step::{Commit, Event, ExecutionRow, Notice};

fn commit(projection: &mut Projection, cx: &mut Context, facts: Vec<SlotFact>) -> Commit {
    for fact in facts {
        let entry = Entry { at: cx.now.wall, fact: Fact::Slot(0, fact) };
        projection.before(&cx.ledger, &entry);
        cx.apply(&entry).unwrap();
        projection.push(entry);
    }
    let condition = LaneCondition {
        compared: true,
        hold: None,
        short_budgets: Default::default(),
        stall: None,
        progress_at: 0,
        surveying: false,
        survey_progress: None,
    };
    projection.finish(cx, condition, &mut Timers::default())
}

fn events(commit: &Commit) -> Vec<Event> {
    commit.notices.iter().map(|(Notice::Execution(event, _) | Notice::Wallet(event, _))| *event).collect()
}

fn settled(finding: Finding) -> Vec<SlotFact> {
    vec![SlotFact::Mined { spend: spend(1, finding) }, SlotFact::Settled { outcome: Outcome::Confirmed }]
}

#[test]
fn an_outcome_is_announced_and_its_slot_closes_only_once_it_is_final() {
    let mut cx = Context::with_sent(&[1]);
    let mut projection = Projection::new(&cx.ledger);
    let booking = crate::Booking { executed: Some(true), sent_coin: true, fee: crate::U256::from(1), is_unpaid: false };
    let row = |open| vec![ExecutionRow { id: id(1), state: State::Confirmed, open, booking }];
    let first = commit(&mut projection, &mut cx, settled(success()));
    assert_eq!((events(&first), first.executions, first.closed_slots), (vec![Event::Completed], row(true), vec![]));
    let last = commit(&mut projection, &mut cx, vec![SlotFact::Final]);
    Projection::forget_closed(&last, &mut cx.ledger);
    assert_eq!((events(&last), last.executions, last.closed_slots), (vec![Event::Final], row(false), vec![0]));
    assert_eq!((cx.ledger.slots().count(), cx.ledger.executions().count()), (0, 0));
}

#[test]
fn each_payment_of_a_batch_is_announced_as_it_came_out_and_again_after_a_reorg() {
    let mut cx = Context::with_sent(&[1, 2]);
    let mut projection = Projection::new(&cx.ledger);
    let mixed = receipt(Verdict::Success, vec![(1, Verdict::Reverted(String::new()))]);
    assert_eq!(events(&commit(&mut projection, &mut cx, settled(mixed))), [Event::Completed, Event::Failed]);
    let reorg = commit(&mut projection, &mut cx, vec![SlotFact::Orphaned { block: MINED_IN }]);
    assert_eq!(events(&reorg), [Event::Reorged, Event::Uncertain].repeat(2));
    assert_eq!(reorg.summary.unwrap().uncertain, 2);
}

#[test]
fn a_low_balance_is_announced_once_and_a_step_that_changes_nothing_writes_nothing() {
    let mut cx = Context::with([]);
    cx.rules.low_balance = Some(U256::from(PLENTY + 1));
    let mut projection = Projection::new(&cx.ledger);
    assert_eq!(events(&commit(&mut projection, &mut cx, Vec::new())), [Event::LowBalance]);
    assert!(commit(&mut projection, &mut cx, Vec::new()).is_empty());
    cx.read(native(), balance(5));
    let lower = commit(&mut projection, &mut cx, Vec::new());
    assert_eq!((events(&lower), lower.summary.unwrap().balance), (vec![], Some(U256::from(5))));
}

use super::fixture::*;
use crate::decision::{Command, Order};
use crate::rules::DAY;
use crate::{Impossible, Intent, Ledger};

fn awaiting() -> Driver {
    let mut driver = Driver::idle();
    driver.admit(Intent { needs_approval: true, created_at: driver.now.wall, ..intent(1) });
    driver
}

fn order(driver: &mut Driver, order: Order) {
    driver.tell(Input::Command(
        0,
        Command { seen: None, order, by: Decider { credential: "boss".into(), ..Decider::default() } },
    ));
}

fn state(driver: &Driver) -> Option<State> {
    let ledger = driver.lane.ledger();
    ledger.execution(id(1)).map(|execution| ledger.state(execution))
}

#[test]
fn it_waits_seven_days_and_then_expires() {
    let mut driver = awaiting();
    driver.wait(7 * DAY - MINUTE);
    assert_eq!((state(&driver), driver.unanswered.len()), (Some(State::AwaitingApproval), 0));
    driver.wait(2 * MINUTE);
    assert_eq!(state(&driver), None);
}

#[test]
fn its_lifetime_starts_at_the_approval_and_it_is_simulated_again_however_soon_that_is() {
    for waited in [0, 2 * DAY] {
        let mut driver = awaiting();
        driver.wait(waited);
        order(&mut driver, Order::Approve(id(1)));
        assert_eq!(state(&driver), Some(State::DecidedUnsent));
        assert!(matches!(driver.unanswered[..], [Effect::Check(_)]), "{:?}", driver.unanswered);
    }
}

#[test]
fn a_key_whose_expiry_is_brought_forward_takes_its_work_with_it() {
    let mut driver = awaiting();
    driver.tell(Input::KeyChanged(intent(1).permission.credential, Some(driver.now.wall + MINUTE)));
    assert_eq!(state(&driver), Some(State::AwaitingApproval));
    driver.wait(2 * MINUTE);
    assert_eq!(state(&driver), None);
}

#[test]
fn no_fold_binds_work_that_lacks_its_approval() {
    let intent = Intent { needs_approval: true, ..intent(1) };
    let entry = crate::Entry { at: 0, fact: Fact::Slot(0, bound(&[1])) };
    assert_eq!(Ledger::replay([intent.into()], [&entry]).err(), Some(Impossible::Unapproved(id(1))));
}

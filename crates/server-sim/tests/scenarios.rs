//! Failures that random seeds have found, each cut down to its cause.

use std::time::Duration;

use sendonce_server_sim::{Failure, Scenario};
use tokio::time::sleep;

const SECOND: Duration = Duration::from_secs(1);
/// Long enough for a payment to become final, and too short for an idle lane to read its wallet.
const A_WHILE: Duration = Duration::from_secs(40);

#[test]
fn a_payment_whose_commit_seemed_to_fail_is_sent_with_no_further_request() {
    Scenario::play(1, 1, async |scenario| {
        sleep(A_WHILE).await;
        scenario.disk().lose_next_admission_reply();
        assert!(scenario.pay(0).await.is_err());
        sleep(A_WHILE).await;
        assert_eq!(scenario.times_paid(0), 1);
    })
    .unwrap();
}

#[test]
fn a_lane_that_is_not_running_still_moves_to_another_instance() {
    Scenario::play(2, 2, async |scenario| {
        // The first instance takes both lanes. The second arrives while a reconnection has them stopped.
        scenario.stall(1, 3 * SECOND);
        sleep(2 * SECOND).await;
        scenario.stall(0, 4 * SECOND);
        scenario.disk().announce_reconnection();
        sleep(A_WHILE).await;
        for wallet in [0, 1] {
            scenario.pay(wallet).await.unwrap();
        }
        sleep(A_WHILE).await;
        assert_eq!([scenario.times_paid(0), scenario.times_paid(1)], [1, 1]);
    })
    .unwrap();
}

#[test]
fn a_rollback_under_an_idle_lane_pauses_its_wallet() {
    Scenario::play(1, 1, async |scenario| {
        sleep(A_WHILE).await;
        let before_payment = scenario.disk().copy().unwrap();
        scenario.pay(0).await.unwrap();
        sleep(A_WHILE).await;

        scenario.disk().restore(&before_payment).unwrap();
        sleep(5 * SECOND).await;
        assert_eq!(scenario.pay(0).await, Err(Failure::Refused("wallet_paused".into())));
        sleep(A_WHILE).await;
        assert_eq!(scenario.times_paid(0), 1);
    })
    .unwrap();
}

#[test]
fn work_in_a_restored_journal_is_finished_though_its_lease_has_the_same_epoch() {
    Scenario::play(1, 1, async |scenario| {
        sleep(A_WHILE).await;
        let id = scenario.pay(0).await.unwrap();
        sleep(SECOND).await;
        let in_flight = scenario.disk().copy().unwrap();
        // In an empty journal the lane starts at the first epoch again.
        scenario.disk().restore(scenario.empty_journal()).unwrap();
        sleep(A_WHILE).await;

        scenario.disk().restore(&in_flight).unwrap();
        sleep(A_WHILE).await;
        assert_eq!(scenario.status(&id).await.unwrap().status, "completed");
        assert_eq!(scenario.times_paid(0), 1);
    })
    .unwrap();
}

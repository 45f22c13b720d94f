//! Failures that random seeds have found, each cut down to its cause.

use std::time::Duration;

use sendonce_client::wire::Execution;
use sendonce_sandbox::Faults;
use sendonce_server_sim::{Failure, Scenario};
use tokio::time::{Instant, sleep};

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

#[test]
fn a_reading_of_the_past_that_began_at_a_false_head_ends_once_the_provider_is_mended() {
    Scenario::play(1, 1, async |scenario| {
        sleep(A_WHILE).await;
        scenario.pay(0).await.unwrap();
        sleep(A_WHILE).await;
        scenario.provider(0).faults(|faults| faults.head_ahead = 1_000_000);
        scenario.disk().restore(scenario.empty_journal()).unwrap();
        sleep(A_WHILE).await;

        scenario.provider(0).faults(|faults| faults.head_ahead = 0);
        sleep(3 * A_WHILE).await;
        scenario.unpause(0).await;
        let id = scenario.pay(0).await.unwrap();
        sleep(A_WHILE).await;
        assert_eq!(scenario.status(&id).await.unwrap().status, "completed");
        assert_eq!(scenario.times_paid(0), 1);
    })
    .unwrap();
}

/// How long a wallet's payment takes from its first request until its status is as wanted.
async fn time_until(
    scenario: &Scenario,
    wallet: usize,
    is_wanted: fn(&Execution) -> bool,
) -> Result<Duration, Failure> {
    let asked_at = Instant::now();
    let id = scenario.pay(wallet).await?;
    while !is_wanted(&scenario.status(&id).await?) {
        assert!(asked_at.elapsed() < 1_200 * SECOND);
        sleep((asked_at.elapsed() / 64).max(SECOND / 4)).await;
    }
    assert_eq!(scenario.times_paid(wallet), 1);
    Ok(asked_at.elapsed())
}

#[test]
fn one_dead_provider_of_two_delays_one_payment_and_its_finality_and_no_later_payment() {
    let deaths: [fn(&mut Faults); 2] = [|faults| faults.down = true, |faults| faults.delay = 9_999 * SECOND];
    for (dead, death) in deaths.into_iter().enumerate() {
        Scenario::play_with_providers(2, 4, async |scenario| {
            let is_completed = |execution: &Execution| execution.status == "completed";
            sleep(A_WHILE).await;
            let usual = time_until(scenario, 0, is_completed).await.unwrap();
            sleep(A_WHILE).await;
            scenario.provider(dead).faults(death);
            let died_at = Instant::now();
            let first = time_until(scenario, 1, is_completed).await.unwrap();
            let second = time_until(scenario, 2, is_completed).await.unwrap();
            sleep(A_WHILE).await;
            let third = time_until(scenario, 3, is_completed).await.unwrap();
            // A request can come at any moment between two blocks.
            let block = 2 * SECOND;
            assert!(
                first <= usual + 20 * SECOND && second.max(third) <= usual + block,
                "{first:?} {second:?} {third:?}"
            );
            time_until(scenario, 1, |execution| execution.is_final == Some(true)).await.unwrap();
            assert!((600 * SECOND..750 * SECOND).contains(&died_at.elapsed()), "{:?}", died_at.elapsed());
        })
        .unwrap();
    }
}

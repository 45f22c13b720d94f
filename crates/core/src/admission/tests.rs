use super::*;
use crate::intent::{Action, Digest, ExecutionId, LaneId, Observed, Permission};
use crate::rules::CoinSizes;
use crate::tally;

const BLOCK: u64 = 100;
const VALUE: u64 = 90;
const FEE: u64 = 10;

fn lane() -> LaneId {
    LaneId { chain: "1".into(), address: "wallet".into() }
}

fn intent() -> Intent {
    Intent {
        id: ExecutionId::nil(),
        org: "org".into(),
        key: None,
        fingerprint: Digest::ZERO,
        wallet: "main".into(),
        lane: lane(),
        action: Action { to: "payee".into(), value: U256::from(VALUE), ..Default::default() },
        permission: Permission { credential: "key".into(), capped: true, ..Default::default() },
        observed: Observed { block: BLOCK, fee: U256::from(FEE), ..Default::default() },
        created_at: 0,
        expires_at: None,
        reference: None,
        metadata: Default::default(),
        after: None,
        retry_of: None,
        original_key: None,
        needs_approval: false,
        counts_from_acceptance: false,
        line: None,
    }
}

fn reading(met: bool) -> Reading {
    Reading { function: "f()".into(), observed: "1".into(), operator: "eq".into(), target: "2".into(), met }
}

fn simulated(amount: u64) -> Balance {
    Balance::Simulated(Funds::from_iter([(NATIVE.into(), U256::from(amount))]))
}

fn from_lane(amount: u64, block: u64) -> Balance {
    Balance::FromLane(LaneBalance { amount: U256::from(amount), block })
}

fn daily_cap(max: u64) -> Limit {
    let rule = LimitRule::DailyCap { asset: NATIVE.into() };
    Limit::new(tally::spent("key", "1", NATIVE), 0, U256::from(max), rule)
}

/// The refusal by the first limit, of which this much is used.
fn over_first_limit(key_limits: Vec<Limit>, balance: &Balance, used: u64) -> Refused<()> {
    let candidate = Candidate::new(intent(), key_limits, U256::ZERO, balance, 5);
    Refused::OverLimit(candidate.check(&candidate.limits[0], U256::from(used)).unwrap_err())
}

fn shortage(balance: &Balance, used: u64) -> Refused<()> {
    over_first_limit(Vec::new(), balance, used)
}

/// How long a request waits in all, if try number `n` is refused with `refusal(n)`.
fn time_waited(refusal: impl Fn(u64) -> Refused<()>) -> Millis {
    let mut retries = Retries::default();
    let mut elapsed = 0;
    for number in 0.. {
        match retries.after(&refusal(number), elapsed) {
            Next::TryOnceStarted { delay } | Next::TryAfterRefresh { delay, .. } => elapsed += delay,
            Next::Refuse | Next::AskToRepeat => break,
        }
        if retries.wants_comparison() {
            retries.compare(Some(7), Some(7));
        }
    }
    elapsed
}

#[test]
fn the_kind_of_slot_says_who_knows_the_balance() {
    let source = |slots, deferred| {
        let rules = Rules {
            slots,
            confirmations: 1,
            fee_cap: 1,
            max_in_flight: 1,
            unsent_lifetime: 1,
            batch_interval: 0,
            block_time: 1,
            overdue_after: None,
            evidence_deadline: None,
            low_balance: None,
            tagging: None,
            pause_on_outside_transaction: false,
            notation: Default::default(),
            token_batches: Default::default(),
        };
        BalanceSource::of(&rules, deferred)
    };
    let coins = SlotKind::Coins(CoinSizes { overhead: 1, input: 1, change: 1, max_transaction: 1, dust: 1 });
    assert_eq!(source(SlotKind::Sequence, false), BalanceSource::Simulation);
    assert_eq!(source(SlotKind::Relay { key_window: 0 }, false), BalanceSource::Simulation);
    assert_eq!(source(coins.clone(), false), BalanceSource::Lane);
    assert_eq!(source(coins, true), BalanceSource::NotNeeded);
}

#[test]
fn the_keys_limits_come_first_and_deferred_work_has_no_balance_limit() {
    let limits = |balance| Candidate::new(intent(), vec![daily_cap(7)], U256::ZERO, &balance, 5).limits;
    // A capped key's fee has to be there, though it is not yet held.
    let balance = Limit { beyond_share: U256::from(FEE), ..Limit::balance(&lane(), NATIVE, U256::from(3)) };
    let with_queue = |first: &[Limit]| [first, &Limit::of_queue(&intent(), 5)].concat();
    assert_eq!(limits(simulated(3)), with_queue(&[daily_cap(7), balance.clone()]));
    assert_eq!(limits(from_lane(3, BLOCK)), with_queue(&[daily_cap(7), balance]));
    assert_eq!(limits(Balance::NotNeeded), with_queue(&[daily_cap(7)]));
}

#[test]
fn the_balance_must_cover_the_value_the_fee_and_unsettled_work() {
    let candidate = Candidate::new(intent(), Vec::new(), U256::ZERO, &simulated(VALUE + FEE + 5), 5);
    let check = |used: u64| candidate.check(&candidate.limits[0], U256::from(used));
    assert_eq!(check(5), Ok(()));
    let over = check(6).unwrap_err();
    assert_eq!((over.needed, over.shortfall()), (U256::from(VALUE + FEE), U256::from(1)));
}

#[test]
fn the_first_unmet_requirement_is_named() {
    assert_eq!(check_requirements(&[reading(true)]), Ok(()));
    let unmet = check_requirements(&[reading(true), reading(false), reading(false)]).unwrap_err();
    assert_eq!(unmet.index, 1);
}

#[test]
fn only_a_condition_that_fails_stops_the_work() {
    for (condition, stops) in [(None, false), (Some(reading(true)), false), (Some(reading(false)), true)] {
        let mut intent = intent();
        intent.observed.condition = condition.map(Box::new);
        assert_eq!(Candidate::new(intent, Vec::new(), U256::ZERO, &simulated(0), 5).unmet_condition().is_some(), stops);
    }
}

#[test]
fn what_cannot_clear_up_is_refused_at_once() {
    let cap = over_first_limit(vec![daily_cap(VALUE)], &from_lane(0, 0), 1);
    for refused in [shortage(&simulated(1), 0), cap, Refused::Paused, Refused::Unavailable(())] {
        assert_eq!(time_waited(|_| refused.clone()), 0, "{refused:?}");
    }
}

#[test]
fn a_shortage_that_stands_still_is_refused_within_a_second() {
    for refused in [shortage(&simulated(100), 1), shortage(&from_lane(1, BLOCK), 0)] {
        assert!((1..SECOND).contains(&time_waited(|_| refused.clone())), "{refused:?}");
    }
}

#[test]
fn a_moving_shortage_a_stale_balance_and_a_starting_lane_get_the_full_wait() {
    let full_wait = RETRY_FOR..RETRY_FOR + LONGEST_DELAY;
    assert!(full_wait.contains(&time_waited(|number| shortage(&simulated(100), 1_000 - number))));
    assert!(full_wait.contains(&time_waited(|_| shortage(&from_lane(1, BLOCK - 1), 0))));
    assert!(full_wait.contains(&time_waited(|_| Refused::Starting)));
}

#[test]
fn the_first_shortage_is_marked_even_after_waiting_for_the_lane() {
    let mut retries = Retries::default();
    let short = shortage(&simulated(100), 1);
    assert_eq!(retries.after(&Refused::<()>::Starting, 0), Next::TryOnceStarted { delay: 20 });
    assert_eq!(retries.after(&short, 0), Next::TryAfterRefresh { delay: 40, first: true });
    assert_eq!(retries.after(&short, 0), Next::TryAfterRefresh { delay: 80, first: false });
}

#[test]
fn a_pause_outranks_only_what_the_lost_payment_itself_could_cause() {
    let requirement = Refused::Requirement(check_requirements(&[reading(false)]).unwrap_err());
    for refused in [shortage(&simulated(1), 0), requirement, Refused::FailsSimulation(())] {
        assert!(refused.yields_to_pause(), "{refused:?}");
    }
    let policy = Refused::Policy(Denied { rule: "allow", message: String::new() });
    let cap = over_first_limit(vec![daily_cap(1)], &simulated(1), 0);
    for refused in [policy, cap, Refused::Revoked, Refused::Closed, Refused::Unavailable(())] {
        assert!(!refused.yields_to_pause(), "{refused:?}");
    }
}

#[test]
fn a_shortage_is_not_reported_while_the_lane_has_yet_to_see_mined_work() {
    let mut retries = Retries::default();
    let short = shortage(&simulated(100), 1);
    for _ in 0..20 {
        assert!(matches!(retries.after(&short, 0), Next::TryAfterRefresh { .. }));
        retries.compare(Some(8), Some(7));
    }
    assert_eq!(retries.after(&short, RETRY_FOR), Next::AskToRepeat);
    retries.compare(Some(8), Some(8));
    assert_eq!(retries.after(&short, RETRY_FOR), Next::Refuse);
}

//! Learning a provider's rate. All times are on the paused clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use sendonce_chain::rpc::{Call, Provider, ProviderOptions, ProviderStatus, RpcError, TransportReply};
use tokio::time::sleep;

use crate::gateway::*;
use crate::node::*;

#[derive(Clone, Copy, Debug)]
enum Load {
    OneBatch,
    InOrder,
    /// Twenty callers, each with one call at a time.
    ManyCallers,
}

const LOADS: [Load; 3] = [Load::OneBatch, Load::InOrder, Load::ManyCallers];

/// Makes `count` calls, which must all be answered, and gives the time taken.
async fn run(provider: &Provider, load: Load, count: u64) -> Duration {
    let caller = async |first| {
        for number in (first..count).step_by(20) {
            assert_eq!(provider.call::<u64>(echo(number)).await.unwrap(), number);
        }
    };
    let calls = async {
        match load {
            Load::OneBatch => assert_echoed(&provider.batch(&echoes(count)).await, count),
            Load::InOrder => assert_echoed(&provider.batch_in_order(&echoes(count)).await, count),
            Load::ManyCallers => drop(join_all((0..20).map(caller)).await),
        }
    };
    timed(calls).await.1
}

/// Runs `count` calls from a cold start through each kind of gateway, and checks the time and the refusals.
async fn check_every_kind(rate: u64, count: u64, round_trip: Duration, max_time: Duration, max_refused: usize) {
    let mut misses = Vec::new();
    for limit in RateLimit::every_kind(rate) {
        for load in LOADS {
            let gateway = Gateway::limited(limit, round_trip);
            let provider = gateway.provider();
            let took = run(&provider, load, count).await;
            assert_eq!(gateway.served("echo").len() as u64, count, "an answer is never asked for twice");
            assert!(!matches!(load, Load::InOrder) || gateway.served("echo").is_sorted());
            let (health, refused) = (provider.health(), gateway.refused());
            assert_eq!((health.status, health.errors), (ProviderStatus::Healthy, 0));
            let figures =
                format!("{limit:?} {load:?}: {took:?}, {refused} refused, learnt {:?}", health.calls_per_second);
            // Calls in order take a round trip for each request, so far away the limit takes longer to measure.
            let is_serial_and_far = matches!(load, Load::InOrder) && round_trip >= ms(20) && rate >= 25;
            let allowance = if is_serial_and_far { secs(3) } else { Duration::ZERO };
            if took > max_time + allowance || refused > max_refused {
                misses.push(figures);
            }
        }
    }
    assert!(misses.is_empty(), "{misses:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_cold_start_at_25_calls_a_second_is_nearly_as_fast_as_the_limit() {
    check_every_kind(25, 225, ms(4), ms(9_300), 20).await;
}

#[tokio::test(start_paused = true)]
async fn a_cold_start_at_10_calls_a_second_is_nearly_as_fast_as_the_limit() {
    check_every_kind(10, 250, ms(4), secs(27), 20).await;
}

#[tokio::test(start_paused = true)]
async fn a_long_run_far_away_stays_just_under_the_limit() {
    check_every_kind(25, 1_500, ms(100), secs(60) * 100 / 92, 75).await;
}

#[tokio::test(start_paused = true)]
async fn one_call_a_second_is_slow_and_nothing_worse() {
    check_every_kind(1, 100, ms(20), secs(100) * 100 / 90, 25).await;
}

#[tokio::test(start_paused = true)]
async fn two_calls_a_second_are_slow_and_nothing_worse() {
    check_every_kind(2, 200, ms(20), secs(100) * 100 / 92, 25).await;
}

#[tokio::test(start_paused = true)]
async fn a_paid_plan_is_learnt_too() {
    check_every_kind(200, 4_000, ms(20), secs(20) * 100 / 92, 400).await;
}

#[tokio::test(start_paused = true)]
async fn a_configured_rate_is_never_exceeded_and_a_lower_one_is_learnt() {
    for (gateway, learnt) in [(Gateway::open(ms(10)), 20), (Gateway::per_second(8), 8)] {
        let options = ProviderOptions { max_calls_per_second: Some(20), ..gateway.options() };
        let provider = Provider::new(1, "http://localhost", options).unwrap();
        assert!(provider.is_limited() && !provider.is_backlogged());
        assert!(run(&provider, Load::OneBatch, 10 * learnt).await < secs(11));
        assert!(provider.is_backlogged());
        let requests = gateway.books().requests.clone();
        for (start, _) in &requests {
            let in_second = requests.iter().filter(|(at, _)| (*start..=*start + secs(1)).contains(at));
            assert!(in_second.map(|(_, calls)| calls).sum::<usize>() <= 20);
        }
        assert_eq!(provider.health().calls_per_second, Some(learnt as u32));
        assert_eq!(provider.health().throttled, gateway.refused() as u64);
        sleep(secs(5)).await;
        assert!(provider.is_limited() && !provider.is_backlogged());
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_is_followed_down_and_found_to_be_lifted() {
    for limit in RateLimit::every_kind(25) {
        let gateway = Gateway::limited(limit, ms(10));
        let provider = gateway.provider();
        run(&provider, Load::OneBatch, 300).await;
        gateway.books().setup.limit = Some(RateLimit { per_second: 15, ..limit });
        assert!(run(&provider, Load::OneBatch, 300).await < secs(23), "{limit:?}");
        assert_eq!(provider.health().calls_per_second, Some(15), "{limit:?}");
        gateway.books().setup.limit = None;
        assert!(run(&provider, Load::OneBatch, 3_000).await < secs(70), "{limit:?}");
        assert!(!provider.is_limited());
    }
}

/// Refuses each request for which `is_refused` holds, counting from 1.
fn throttle(gateway: &Gateway, mut is_refused: impl FnMut(u64) -> bool + Send + 'static) {
    let mut number = 0;
    gateway.intercept(move |_| {
        number += 1;
        is_refused(number).then(|| reply(429, ""))
    });
}

#[tokio::test(start_paused = true)]
async fn one_stray_refusal_is_soon_forgotten() {
    for stray in 1..=9 {
        let gateway = Gateway::open(ms(10));
        throttle(&gateway, move |number| number == stray);
        let provider = gateway.provider();
        let took = run(&provider, Load::OneBatch, 3_000).await;
        assert!(took < secs(3), "request {stray}: {took:?}");
        sleep(secs(11)).await;
        assert!(!provider.is_limited());
    }
}

#[tokio::test(start_paused = true)]
async fn random_refusals_do_not_collapse_the_rate() {
    for seed in 1..=8_u64 {
        for (gateway, count, max_time) in
            [(Gateway::open(ms(10)), 1_500, secs(20)), (Gateway::per_second(25), 500, secs(27))]
        {
            let mut dice = Dice(seed);
            throttle(&gateway, move |_| dice.below(50) == 0);
            let took = run(&gateway.provider(), Load::ManyCallers, count).await;
            assert!(took < max_time, "seed {seed}, {count} calls: {took:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_honoured_and_no_more() {
    let gateway = Gateway::open(ms(10));
    let provider = gateway.provider();
    run(&provider, Load::OneBatch, 1).await;
    let mut refusal = Some(TransportReply { retry_after: Some(secs(7)), ..reply(429, "") });
    gateway.intercept(move |_| refusal.take());
    assert_eq!(run(&provider, Load::OneBatch, 1).await, ms(7_020));
    assert_eq!(gateway.calls(), 4);
}

#[tokio::test(start_paused = true)]
async fn calls_give_up_when_nothing_has_been_served_for_30_seconds() {
    for (is_checked, retry_after) in [(false, None), (true, None), (true, Some(secs(200)))] {
        let gateway = Gateway::open(ms(10));
        let provider = gateway.provider();
        run(&provider, Load::OneBatch, is_checked.into()).await;
        gateway.intercept(move |_| Some(TransportReply { retry_after, ..reply(429, "") }));
        let (replies, took) = timed(provider.batch(&echoes(50))).await;
        assert!(replies.iter().all(|reply| matches!(reply, Err(RpcError::RateLimited { .. }))), "{:?}", replies[0]);
        assert!((secs(30)..secs(33)).contains(&took), "{took:?}");
        assert!(provider.health().is_healthy() && gateway.calls() < 100, "{} calls", gateway.calls());
        gateway.intercept(|_| None);
        sleep(retry_after.unwrap_or_default()).await;
        assert!(run(&provider, Load::OneBatch, 50).await < secs(10));
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_answer_does_not_make_calls_wait_out_a_long_ban() {
    let gateway = Gateway::new(Setup { slow: Some(("slow", secs(2))), ..Setup::default() });
    let ban = TransportReply { retry_after: Some(secs(200)), ..reply(429, "") };
    gateway.intercept(move |call| (call["method"] == "echo").then(|| ban.clone()));
    let provider = gateway.provider();
    let (slow, (banned, took)) =
        tokio::join!(provider.call::<u64>(Call::new("slow", [1])), timed(provider.call::<u64>(echo(1))));
    assert!(slow.is_ok() && matches!(banned, Err(RpcError::RateLimited { .. })));
    assert!(took < secs(35), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_call_that_costs_too_much_gives_up_and_holds_nobody_up() {
    let costly = Call::new("costly", [0]);
    for (call, tries, max_delay) in [(costly.clone().optional(), 3, ms(200)), (costly, 30, secs(6))] {
        let gateway = Gateway::per_second(25);
        let refusals = Arc::new(AtomicUsize::new(0));
        let counter = refusals.clone();
        gateway.intercept(move |request| {
            calls_in(request).iter().find(|call| call["method"] == "costly")?;
            counter.fetch_add(1, Ordering::SeqCst);
            Some(reply(429, ""))
        });
        let provider = gateway.provider();
        run(&provider, Load::OneBatch, 200).await;
        let (reply, took) = tokio::join!(provider.call::<u64>(call), run(&provider, Load::OneBatch, 250));
        assert!(matches!(reply, Err(RpcError::RateLimited { .. })));
        assert_eq!(refusals.load(Ordering::SeqCst), tries);
        assert!(took < ms(10_500) + max_delay, "{took:?}");
        assert!(provider.health().calls_per_second >= Some(25));
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_node_is_at_full_speed_within_a_few_round_trips() {
    let gateway = Gateway::open(ms(50));
    let provider = gateway.provider();
    let took = run(&provider, Load::OneBatch, 10_000).await;
    assert!(took <= ms(50) * 11, "{took:?}");
    assert_eq!(run(&provider, Load::OneBatch, 1).await, ms(50));
    assert_eq!(run(&provider, Load::OneBatch, 8_000).await, ms(100), "four batches of 1,000 at once");
    assert_eq!(run(&provider, Load::InOrder, 3_000).await, ms(150));
    assert_eq!((gateway.refused(), provider.is_limited(), provider.is_backlogged()), (0, false, false));
}

//! Who goes first when a provider is short of calls. All times are on the paused clock.

use futures_util::future::join_all;
use sendonce_chain::rpc::{Call, Coalescer, Priority, Provider, RpcError, decode};
use tokio::time::{sleep, timeout};

use crate::gateway::*;
use crate::node::*;

/// A provider that has learnt its gateway's rate.
async fn warm(gateway: &Gateway, calls: u64) -> Provider {
    let provider = gateway.provider();
    provider.batch(&vec![Call::new("warm", [0]); calls as usize]).await;
    provider
}

#[tokio::test(start_paused = true)]
async fn work_goes_first_and_nothing_starves() {
    for rate in [1, 25] {
        let gateway = Gateway::per_second(rate);
        let provider = warm(&gateway, 5 * rate).await;
        let flood = async |(priority, method)| {
            provider.with_priority(priority).batch(&vec![Call::new(method, [0]); 1_000]).await;
        };
        let floods = [(Priority::History, "history"), (Priority::Request, "request"), (Priority::Work, "work")];
        timeout(secs(200 / rate), join_all(floods.map(flood))).await.unwrap_err();
        let [history, request, work] = floods.map(|(_, method)| gateway.served(method).len());
        assert!(work > 120 && request > history && history >= 14, "{work}, {request}, {history}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_call_does_not_wait_out_a_long_batch() {
    let provider = warm(&Gateway::per_second(25), 100).await;
    let polls = async {
        for _ in 0..10 {
            sleep(ms(700)).await;
            let (_, took) = timed(provider.call::<u64>(Call::new("head", [1]))).await;
            assert!(took < ms(600), "{took:?}");
        }
    };
    let calls = echoes(500);
    assert_echoed(&tokio::join!(provider.batch(&calls), polls).0, 500);
}

#[tokio::test(start_paused = true)]
async fn dropping_a_batch_withdraws_its_calls() {
    let gateway = Gateway::per_second(10);
    let provider = warm(&gateway, 50).await;
    let calls = echoes(500);
    let watch = async {
        sleep(secs(1)).await;
        assert!(provider.health().waiting > 450 && provider.is_backlogged());
    };
    tokio::join!(timeout(secs(2), provider.batch(&calls)), watch).0.unwrap_err();
    let sent = provider.health().calls;
    sleep(secs(60)).await;
    assert_eq!((provider.health().calls, provider.health().waiting), (sent, 0));
}

#[tokio::test(start_paused = true)]
async fn one_lost_reply_does_not_fail_the_calls_that_wait() {
    let gateway = Gateway::per_second(10);
    let provider = warm(&gateway, 50).await;
    gateway.intercept(|call| (call["method"] == "lost").then(|| reply(502, "")));
    let calls = echoes(100);
    let (replies, lost) = tokio::join!(provider.batch(&calls), provider.call::<u64>(Call::new("lost", ())));
    assert!(lost.is_err());
    assert_echoed(&replies, 100);
}

#[tokio::test(start_paused = true)]
async fn the_queue_of_a_much_slower_provider_stays_short() {
    let (fast, slow) = (Gateway::open(ms(10)), Gateway::per_second(1));
    let providers = providers(&[&fast, &slow]).with_priority(Priority::History);
    assert!(providers.best().iter().all(|provider| provider.priority() == Priority::History));
    for _ in 0..600 {
        assert_echoed(&providers.all(&echoes(5)).await[0].1, 5);
        sleep(ms(100)).await;
        assert!(providers.health()[1].waiting <= 17 * 5);
    }
    assert!(providers.health()[1].is_healthy() && slow.served("echo").len() > 50);
    assert!(!providers.is_limited() && providers.list()[1].is_limited());
}

#[tokio::test(start_paused = true)]
async fn a_throttled_provider_is_not_asked_for_what_another_has_answered() {
    let (slow, fast) = (Gateway::per_second(1), Gateway::open(ms(10)));
    let providers = providers(&[&slow, &fast]);
    let (replies, took) = timed(providers.first_answer(&echoes(100))).await;
    assert_echoed(&replies, 100);
    assert!(took < secs(2) && providers.health()[0].waiting == 0);
}

#[tokio::test(start_paused = true)]
async fn early_requests_are_answered_early_and_late_ones_are_never_asked() {
    let gateway = Gateway::per_second(10);
    let providers = providers(&[&gateway]);
    let coalescer = Coalescer::new(providers.with_priority(Priority::Request));
    let outcomes = join_all((0..400).map(|number| timed(coalescer.ask(vec![echo(number)])))).await;
    let answered = outcomes.iter().take_while(|(replies, _)| replies[0].is_ok()).count();
    assert!((190..=220).contains(&answered), "{answered}");
    for (number, (replies, took)) in (0..).zip(&outcomes[..answered]) {
        assert_eq!(decode::<u64>(&replies[0]).unwrap(), number);
        assert!(*took < ms(105 * number) + secs(4), "{number}: {took:?}");
    }
    for (replies, took) in &outcomes[answered..] {
        let error = replies[0].as_ref().unwrap_err();
        assert!(matches!(error, RpcError::RateLimited { .. }) && error.to_string().contains("rate limit"));
        assert_eq!(*took, secs(20));
    }
    sleep(secs(60)).await;
    assert_eq!(gateway.served("echo").len(), answered);
}

#[tokio::test(start_paused = true)]
async fn a_request_whose_calls_have_left_is_waited_for() {
    let coalescer = Coalescer::new(providers(&[&Gateway::per_second(1)]));
    let (replies, took) = timed(coalescer.ask(echoes(40))).await;
    assert!(replies.iter().all(Result::is_ok) && took > secs(35));
}

#[tokio::test(start_paused = true)]
async fn the_same_calls_make_the_same_requests_each_time() {
    let mut runs = Vec::new();
    for _ in 0..2 {
        let gateway = Gateway::per_second(10);
        let coalescer = Coalescer::new(providers(&[&gateway]));
        join_all((0..100).map(|number| coalescer.ask(vec![echo(number), Call::new("head", [0])]))).await;
        let books = gateway.books();
        runs.push((books.requests.clone(), books.served.clone()));
    }
    assert_eq!(runs[0], runs[1]);
}

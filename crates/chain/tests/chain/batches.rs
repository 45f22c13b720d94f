//! Sizing and merging batches, and keeping one method's trouble to itself. All times are on the paused clock.

use futures_util::future::join_all;
use sendonce_chain::rpc::{Call, ProviderStatus, RpcError, TransportReply, decode};
use serde_json::Value;
use tokio::time::sleep;

use crate::gateway::*;
use crate::node::*;

fn calls_of(method: &'static str, count: u64) -> Vec<Call> {
    (0..count).map(|number| Call::new(method, [number])).collect()
}

fn has_method(request: &Value, method: &str) -> bool {
    calls_in(request).iter().any(|call| call["method"] == method)
}

#[tokio::test(start_paused = true)]
async fn any_refusal_of_a_batch_teaches_a_size_that_is_kept() {
    type Refusal = fn(&Value) -> TransportReply;
    let nodes: [(&str, usize, Refusal); 11] = [
        ("geth", 20, |calls| reply(200, Value::from([error(&calls[0], -32600, "batch too large")]))),
        ("Besu", 20, |_| reply(200, error(&Value::Null, -32005, "Number of requests exceeds max batch size"))),
        ("Base", 10, |_| reply(200, error(&Value::Null, -32014, "maximum 10 calls in 1 batch"))),
        ("dRPC", 3, |calls| {
            reply(500, each(calls, |call| error(call, 31, "Batch of more than 3 requests are not allowed")).0)
        }),
        ("Flashbots", 1, |_| reply(400, "")),
        ("a proxy", 10, |_| reply(413, "")),
        ("a bare 500", 5, |_| reply(500, "oops")),
        ("a bare 403", 5, |_| reply(403, "")),
        ("no reason", 5, |calls| reply(400, each(calls, |call| error(call, -32000, "no")).0)),
        ("no batches", 1, |_| reply(400, error(&Value::Null, -32600, "invalid request"))),
        ("geth's reply size", 20, |calls| {
            let each_reply = |call: &Value| {
                if *call == calls[0] { result(call, 0) } else { error(call, -32003, "response too large") }
            };
            reply(200, each(calls, each_reply).0)
        }),
    ];
    for (name, limit, refuse) in nodes {
        let gateway = Gateway::open(ms(10));
        gateway.intercept(move |calls| (calls_in(calls).len() > limit).then(|| refuse(calls)));
        let provider = gateway.provider();
        assert_echoed(&timed(provider.batch(&echoes(500))).await.0, 500);
        let refused = gateway.refused();
        sleep(secs(1_800)).await;
        assert_echoed(&provider.batch(&echoes(100)).await, 100);
        let health = provider.health();
        assert_eq!((gateway.refused(), health.errors), (refused, 0), "{name}");
        assert!((limit / 2..=limit).contains(&health.batch_size), "{name}: {}", health.batch_size);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_does_not_teach_a_batch_size() {
    let gateway = Gateway::open(ms(10));
    let provider = gateway.provider();
    provider.batch(&echoes(1_000)).await;
    gateway.intercept(|_| Some(reply(500, "")));
    let replies = provider.batch(&echoes(200)).await;
    assert!(replies.iter().all(|reply| matches!(reply, Err(RpcError::Transport(_)))), "none may claim it was not sent");
    assert_eq!(provider.health().status, ProviderStatus::Down);
    gateway.intercept(|_| None);
    sleep(secs(2)).await;
    assert_echoed(&provider.batch(&echoes(200)).await, 200);
    assert_eq!(provider.health().batch_size, 1_000);
}

#[tokio::test(start_paused = true)]
async fn slow_sends_that_are_served_in_series_never_time_out() {
    let gateway = Gateway::new(Setup { round_trip: ms(50), slow: Some(("send", ms(250))), ..Setup::default() });
    let provider = gateway.provider();
    provider.batch(&echoes(2_000)).await;
    let (replies, took) = timed(provider.batch_in_order(&calls_of("send", 100))).await;
    assert_echoed(&replies, 100);
    assert_eq!(gateway.served("send"), Vec::from_iter(0..100));
    assert!(took < secs(26), "{took:?}");
    assert_eq!(timed(provider.batch(&echoes(1_000))).await.1, ms(50), "other methods keep their large batches");
}

#[tokio::test(start_paused = true)]
async fn many_wallets_share_requests() {
    let gateway = Gateway::open(ms(20));
    let provider = gateway.provider();
    provider.batch(&calls_of("send", 1_000)).await;
    let before = gateway.books().requests.len();
    let wallet = async |number: u64| {
        sleep(ms(number / 2)).await;
        let (replies, took) = timed(provider.batch_in_order(&calls_of("send", 3))).await;
        assert_echoed(&replies, 3);
        assert!(took <= ms(40), "{took:?}");
    };
    join_all((0..100).map(wallet)).await;
    assert!(gateway.books().requests.len() - before <= 16);
}

#[tokio::test(start_paused = true)]
async fn a_hanging_method_holds_up_no_other() {
    let gateway = Gateway::new(Setup { round_trip: ms(10), slow: Some(("receipt", secs(60))), ..Setup::default() });
    let provider = gateway.provider();
    provider.batch(&echoes(1_000)).await;
    let receipts = join_all((0..100).map(async |number| {
        sleep(ms(60 * number)).await;
        provider.call::<u64>(Call::new("receipt", [number])).await
    }));
    let heads = async {
        for _ in 0..100 {
            assert_eq!(timed(provider.call::<u64>(echo(1))).await.1, ms(10));
            sleep(ms(300)).await;
            assert_eq!(provider.health().status, ProviderStatus::Healthy);
        }
    };
    assert!(tokio::join!(receipts, heads).0.iter().all(|reply| matches!(reply, Err(RpcError::Timeout))));
}

#[tokio::test(start_paused = true)]
async fn a_call_with_its_own_timeout_outlasts_the_providers_and_holds_up_no_other() {
    let gateway = Gateway::new(Setup { round_trip: ms(10), slow: Some(("scan", secs(600))), ..Setup::default() });
    let provider = gateway.provider();
    let scan = provider.call::<u64>(Call::new("scan", [7]).with_timeout(secs(900)));
    let heads = async {
        for _ in 0..100 {
            sleep(secs(1)).await;
            assert_eq!(timed(provider.call::<u64>(echo(1))).await.1, ms(10));
        }
    };
    assert_eq!(tokio::join!(scan, heads).0.unwrap(), 7);
}

#[tokio::test(start_paused = true)]
async fn an_error_for_our_call_is_an_answer_whatever_the_status() {
    for (status, code) in [(403, -32601), (403, -32602), (401, -32000), (400, -32000), (503, -32011)] {
        let gateway = Gateway::open(ms(10));
        gateway.intercept(move |call| has_method(call, "old").then(|| reply(status, error(call, code, "not for you"))));
        let provider = gateway.provider();
        for _ in 0..2 {
            assert_eq!(provider.call::<u64>(Call::new("old", ())).await.unwrap_err().node().unwrap().code, code);
            sleep(secs(60)).await;
            assert_eq!((provider.health().status, provider.health().errors), (ProviderStatus::Healthy, 0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_method_costs_only_its_own_call() {
    let gateway = Gateway::open(ms(10));
    gateway.intercept(|request| has_method(request, "trace").then(|| reply(403, "Forbidden")));
    let provider = gateway.provider();
    let mut calls = echoes(9);
    calls.insert(4, Call::new("trace", ()));
    let mut replies = provider.batch(&calls).await;
    assert!(replies.remove(4).unwrap_err().to_string().contains("403"));
    assert_echoed(&replies, 9);
    let health = provider.health();
    assert_eq!((health.status, health.errors, health.batch_size), (ProviderStatus::Healthy, 1, 10));
}

#[tokio::test(start_paused = true)]
async fn refused_credentials_make_the_provider_unusable() {
    type Refusal = fn(&Value) -> TransportReply;
    let refusals: [(Refusal, &str); 3] = [
        (|_| reply(401, ""), "credentials"),
        (|_| reply(403, "<html>"), "credentials"),
        (|call| reply(401, error(call, -32600, "Must be authenticated!")), "authenticated"),
    ];
    for (refuse, why) in refusals {
        for worked_before in [false, true] {
            let gateway = Gateway::open(ms(10));
            let provider = gateway.provider();
            provider.batch(&echoes(worked_before.into())).await;
            gateway.intercept(move |request| Some(refuse(request)));
            for _ in 0..7 {
                assert!(provider.call::<u64>(echo(1)).await.unwrap_err().to_string().contains(why));
                sleep(secs(1)).await;
            }
            let health = provider.health();
            assert!(!health.is_healthy() && health.last_error.unwrap().contains(why));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn results_in_a_throttled_reply_are_kept() {
    let gateway = Gateway::open(ms(10));
    gateway.intercept(|calls| {
        calls
            .is_array()
            .then(|| reply(429, Value::from([result(&calls[0], 77), error(&calls[1], -32000, "slow down")])))
    });
    let replies = gateway.provider().batch(&echoes(2)).await;
    assert_eq!(replies.iter().map(|reply| decode(reply).unwrap()).collect::<Vec<u64>>(), [77, 1]);
    assert_eq!(gateway.served("echo"), [1]);
}

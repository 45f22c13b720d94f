//! Several providers: ranking, failing over, asking all, new blocks and shared round trips.

use std::time::Duration;

use axum::response::IntoResponse;
use sendonce_chain::rpc::{Call, Coalescer, Limits, ProviderOptions, ProviderStatus, Providers, RpcError, decode};

use crate::node::*;

const NEVER: Duration = Duration::from_secs(3600);

/// Nothing times out, so a test that waits for the wrong thing fails.
fn providers(nodes: &[&Node], scheme: &str) -> Providers {
    let options = ProviderOptions { limits: Limits { timeout: NEVER, ..Limits::default() }, ..expecting_chain_1() };
    Providers::new(nodes.iter().map(|node| node.url(scheme)), &options).unwrap().with_grace(NEVER)
}

fn ranking(providers: &Providers) -> String {
    providers.best().iter().map(|provider| &provider.name()[..1]).collect()
}

#[tokio::test]
async fn healthy_providers_that_keep_up_come_first() {
    let (a, b, c) = (Node::start().await, Node::start().await, Node::start().await);
    let providers = providers(&[&a, &b, &c], "http");
    providers.all(&echoes(1)).await;
    assert_eq!(ranking(&providers), "123");
    for (provider, height) in providers.list().iter().zip([90, 99, 100]) {
        provider.report_height(height);
    }
    assert_eq!(ranking(&providers), "231");
    assert_eq!(providers.health().iter().map(|health| health.lagging).collect::<Vec<_>>(), [true, false, false]);
    providers.list()[1].report_garbage("a block that is its own parent");
    assert_eq!(ranking(&providers), "312");
    eventually(async || ranking(&providers) == "231").await;
}

#[tokio::test]
async fn only_unanswered_calls_go_to_the_next_provider() {
    let first = Node::scripted(|request| {
        let reply = |call: &serde_json::Value| match call["params"][0].as_u64() {
            Some(0) => error(call, 3, "execution reverted"),
            Some(2) => result(call, "not a number"),
            Some(3) => serde_json::json!({}),
            _ => result(call, 1),
        };
        each(request, reply).into_response()
    })
    .await;
    let second = Node::start().await;
    let calls: Vec<_> = echoes(4).into_iter().map(Call::expecting::<u64>).collect();
    let replies = providers(&[&first, &second], "http").first_answer(&calls).await;
    assert_eq!(replies[0].as_ref().unwrap_err().node().unwrap().code, 3);
    assert_eq!(replies[1..].iter().map(|reply| decode(reply).unwrap()).collect::<Vec<u64>>(), [1, 2, 3]);
    assert_eq!(second.calls_of("echo").len(), 2);
}

#[tokio::test]
async fn with_no_usable_provider_every_call_says_why() {
    let (down, wrong) = (Node::scripted(|_| status(502)).await, Node::scripted(|call| on_chain(5, call)).await);
    let providers = providers(&[&down, &wrong], "http");
    assert!(soon(providers.call::<u64>(echo(1))).await.unwrap_err().to_string().contains("chain 5"));
    let all = soon(providers.all(&echoes(2))).await;
    assert_eq!(all.iter().flat_map(|(_, replies)| replies).filter(|reply| reply.is_err()).count(), 4);
    assert!(wrong.calls_of("echo").is_empty());
    down.script(honest);
    eventually(async || providers.all(&echoes(1)).await.iter().any(|(_, replies)| replies[0].is_ok())).await;
}

#[tokio::test]
async fn a_hanging_provider_is_overtaken_and_then_asked_last() {
    let (hanging, prompt) = (Node::start().await, Node::start().await);
    let providers = providers(&[&hanging, &prompt], "http");
    providers.all(&echoes(1)).await;
    hanging.hold_replies(true);
    let hasty = providers.clone().with_grace(Duration::from_millis(20));
    assert_eq!(soon(hasty.call::<u64>(echo(1))).await.unwrap(), 1);
    assert_eq!(soon(providers.call::<u64>(echo(2))).await.unwrap(), 2);
    hanging.hold_replies(false);
    eventually(async || ranking(&providers) == "12").await;
}

#[tokio::test]
async fn all_waits_once_for_a_straggler_which_finishes_in_the_background() {
    let (slow, prompt) = (Node::start().await, Node::start().await);
    let providers = providers(&[&slow, &prompt], "http");
    for (_, replies) in providers.all(&echoes(1)).await {
        assert_echoed(&replies, 1);
    }
    slow.hold_replies(true);
    let all = soon(providers.clone().with_grace(Duration::from_millis(20)).all_in_order(&echoes(600))).await;
    assert!(all[0].1.len() == 600 && all[0].1.iter().all(|reply| matches!(reply, Err(RpcError::Timeout))));
    assert_echoed(&all[1].1, 600);
    assert_echoed(&soon(providers.all(&echoes(1))).await[0].1, 1);
    slow.hold_replies(false);
    eventually(async || slow.calls_of("echo").len() == 602).await;
}

#[tokio::test]
async fn a_provider_that_is_down_holds_nobody_up_and_returns() {
    let (flaky, steady) = (Node::scripted(|_| status(502)).await, Node::start().await);
    let providers = providers(&[&flaky, &steady], "http");
    providers.all(&echoes(1)).await;
    flaky.hold_replies(true);
    let all = soon(providers.all(&echoes(1))).await;
    assert_echoed(&all[0].1, 1);
    assert!(matches!(all[1].1[0], Err(RpcError::Unavailable(_))));
    assert_eq!(providers.health()[0].status, ProviderStatus::Down);
    // A check that hangs does not keep the next from starting.
    eventually(async || ranking(&providers) == "21" && flaky.calls_of("chain").len() >= 3).await;
    flaky.script(honest);
    flaky.hold_replies(false);
    eventually(async || providers.all(&echoes(1)).await.iter().all(|(_, replies)| replies[0].is_ok())).await;
}

#[tokio::test]
async fn new_heads_follow_the_socket_through_a_reorg_and_a_reconnection() {
    let node = Node::start().await;
    let providers = providers(&[&node], "ws");
    let mut heads = providers.new_heads();
    for heights in [[7, 7, 6], [8, 9, 10]] {
        soon(heads.wait_for(|_| providers.heads_are_live())).await.unwrap();
        for height in heights {
            node.announce(height);
            soon(heads.changed()).await.unwrap();
            assert_eq!(*heads.borrow_and_update(), height);
        }
        node.close_sockets();
        soon(heads.wait_for(|_| !providers.heads_are_live())).await.unwrap();
    }
    eventually(async || providers.call::<u64>(echo(1)).await.is_ok()).await;
    drop(providers);
    eventually(async || heads.has_changed().is_err()).await;
}

#[tokio::test]
async fn heads_are_not_live_over_http_or_on_another_chain() {
    let (plain, wrong) = (Node::start().await, Node::scripted(|call| on_chain(5, call)).await);
    let providers = Providers::new([plain.url("http"), wrong.url("ws")], &expecting_chain_1()).unwrap();
    let _heads = providers.new_heads();
    eventually(async || wrong.calls_of("chain").len() >= 2).await;
    assert!(!providers.heads_are_live() && plain.requests().is_empty() && wrong.calls_of("eth_subscribe").is_empty());
}

#[tokio::test]
async fn callers_that_arrive_during_round_trips_share_the_next() {
    let node = Node::start().await;
    let providers = providers(&[&node], "http");
    // Round trips are small until the node has shown that it takes many calls.
    providers.first_answer(&vec![Call::new("warm", [0]); 1_000]).await;
    let coalescer = Coalescer::new(providers);
    let ask = |number: u64| {
        let coalescer = coalescer.clone();
        tokio::spawn(async move {
            let replies = coalescer.ask(vec![echo(number), Call::new("head", [9999])]).await;
            assert_eq!(replies.iter().map(|reply| decode(reply).unwrap()).collect::<Vec<u64>>(), [number, 9999]);
        })
    };
    node.hold_replies(true);
    let mut callers = Vec::new();
    for number in 1..=4 {
        callers.push(ask(number));
        eventually(async || node.calls_of("head").len() as u64 == number).await;
    }
    callers.extend((5..305).map(ask));
    tokio::spawn(async {}).await.unwrap();
    node.hold_replies(false);
    for caller in callers {
        soon(caller).await.unwrap();
    }
    assert_eq!((node.calls_of("head").len(), node.calls_of("echo").len()), (5, 304));
    soon(ask(1)).await.unwrap();
}

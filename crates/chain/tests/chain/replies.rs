//! What a provider makes of each kind of reply.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use sendonce_chain::rpc::{Call, Limits, Provider, ProviderOptions, ProviderStatus, RpcError, decode};
use serde_json::{Value, json};

use crate::gateway::{Gateway, reply};
use crate::node::*;

#[tokio::test]
async fn replies_come_in_the_order_asked_over_both_transports() {
    for scheme in ["http", "ws"] {
        let node = Node::start().await;
        let provider = Provider::new(1, &node.url(scheme), ProviderOptions::default()).unwrap();
        assert_echoed(&provider.batch(&echoes(5200)).await, 5200);
        assert!(provider.batch(&[]).await.is_empty());
        assert_eq!(provider.call::<u64>(echo(7)).await.unwrap(), 7);
        assert!(node.requests().len() < 25);
        assert!(node.requests().last().unwrap().is_object(), "a lone call is not batched");
        assert_eq!((provider.health().calls, provider.health().errors), (5201, 0));
    }
}

#[tokio::test]
async fn null_is_a_result_but_a_missing_doubled_or_empty_reply_is_not() {
    let node = Node::scripted(|request| {
        let mut both = error(&request[5], -32000, "no");
        both["result"] = 1.into();
        let replies = [
            result(&request[0], Value::Null),
            result(&request[2], 1),
            result(&request[2], 2),
            json!({ "id": request[3]["id"] }),
            result(&request[4], 4),
            both,
            json!({ "id": u64::MAX, "result": 1 }),
        ];
        Json(replies).into_response()
    })
    .await;
    let provider = node.provider();
    let replies = provider.batch(&echoes(6)).await;
    assert_eq!(decode::<Option<u64>>(&replies[0]).unwrap(), None);
    assert_eq!(decode::<u64>(&replies[4]).unwrap(), 4);
    for position in [1, 2, 3, 5] {
        assert!(matches!(replies[position], Err(RpcError::Garbage(_))), "{position}: {:?}", replies[position]);
    }
    assert_eq!((provider.health().status, provider.health().errors), (ProviderStatus::Down, 4));
}

#[tokio::test]
async fn bitcoins_error_with_status_500_is_an_answer() {
    let node = Node::scripted(|call| {
        let reply =
            json!({ "result": null, "error": { "code": -26, "message": "dust", "data": "0x01" }, "id": call["id"] });
        (StatusCode::INTERNAL_SERVER_ERROR, Json(reply)).into_response()
    })
    .await;
    let provider = node.provider();
    let error = provider.call::<u64>(echo(1)).await.unwrap_err();
    let error = error.node().unwrap();
    assert_eq!((error.code, &*error.message, error.data.as_ref().unwrap().get()), (-26, "dust", "\"0x01\""));
    assert_eq!(provider.health().status, ProviderStatus::Healthy);
}

#[tokio::test]
async fn nonsense_is_no_answer_and_marks_the_provider() {
    let scripts: [fn(&Value) -> Response; 9] = [
        |_| "<html>".into_response(),
        |_| "".into_response(),
        |_| "[]".into_response(),
        |_| r#"{"id":1,"result":"#.into_response(),
        |_| "[".repeat(100_000).into_response(),
        |_| Json(result(&json!({ "id": 99 }), 1)).into_response(),
        |_| Json(error(&Value::Null, -32603, "internal error")).into_response(),
        |call| Json(result(call, "not a number")).into_response(),
        |_| (StatusCode::BAD_GATEWAY, Json(error(&Value::Null, -32000, "no backend"))).into_response(),
    ];
    for (number, script) in scripts.into_iter().enumerate() {
        let provider = Node::scripted(script).await.provider();
        assert!(provider.call::<u64>(echo(1)).await.unwrap_err().is_no_answer(), "script {number}");
        assert_eq!(provider.health().status, ProviderStatus::Down, "script {number}");
    }
}

#[tokio::test]
async fn endless_and_oversized_replies_are_cut_off() {
    let endless: fn(&Value) -> Response = |_| {
        let spaces = Ok::<_, Infallible>(Bytes::from_static(&[b' '; 4096]));
        Body::from_stream(futures_util::stream::repeat(spaces)).into_response()
    };
    for (scheme, script) in [("http", endless), ("ws", |call| Json(result(call, "x".repeat(70_000))).into_response())] {
        let node = Node::scripted(script).await;
        let limits = Limits { max_reply_bytes: 65_536, ..Limits::default() };
        let provider = Provider::new(1, &node.url(scheme), ProviderOptions { limits, ..Default::default() }).unwrap();
        let error = provider.call::<String>(echo(1)).await.unwrap_err();
        assert_eq!(error.to_string(), "unusable reply: it is over 65536 bytes long");
        assert_eq!(provider.health().status, ProviderStatus::Down);
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let target = Node::start().await;
    let url = target.url("http");
    let node = Node::scripted(move |_| Redirect::temporary(&url).into_response()).await;
    assert!(node.provider().call::<u64>(echo(1)).await.unwrap_err().is_no_answer());
    assert!(target.requests().is_empty());
}

#[tokio::test]
async fn large_calls_are_split_by_size() {
    let node = Node::scripted(|calls| each(calls, |call| result(call, 0)).into_response()).await;
    let replies = node.provider().batch(&vec![Call::new("echo", ["x".repeat(400_000)]); 6]).await;
    assert!(replies.iter().all(Result::is_ok));
    assert_eq!(node.requests().len(), 3);
}

#[tokio::test]
async fn retry_after_is_read_in_each_of_its_forms() {
    let in_200_seconds = httpdate::fmt_http_date(std::time::SystemTime::now() + Duration::from_secs(200));
    for (code, retry_after) in
        [(429, "200".into()), (503, "200".into()), (429, in_200_seconds), (429, u64::MAX.to_string())]
    {
        let node =
            Node::scripted(move |_| ([("retry-after", retry_after.clone())], status(code)).into_response()).await;
        let provider = node.provider();
        let error = provider.call::<u64>(echo(1).optional()).await.unwrap_err();
        let RpcError::RateLimited { retry_after } = error else { panic!("{error}") };
        assert!((100..=300).contains(&retry_after.as_secs()));
        assert_eq!((node.requests().len(), provider.health().status), (1, ProviderStatus::Healthy));
    }
}

#[tokio::test(start_paused = true)]
async fn rate_limit_codes_are_told_from_errors_that_look_like_them() {
    for (code, message, throttled) in [
        (429, "compute units exceeded", true),
        (-32005, "project ID request rate exceeded", true),
        (-32007, "25/second request limit reached", true),
        (-32001, "You have reached the usage limit for your current plan", true),
        (-32001, "resource not found", false),
        (-32016, "over rate limit", true),
        (-32005, "Transaction gas limit exceeds block gas limit", false),
        (3, "execution reverted: rate limit", false),
        (-32000, "execution reverted: batch rate limit", false),
    ] {
        let gateway = Gateway::open(Duration::ZERO);
        let provider = gateway.provider();
        provider.call::<u64>(echo(1)).await.unwrap();
        let mut is_first = true;
        gateway.intercept(move |calls| {
            std::mem::take(&mut is_first).then(|| reply(200, each(calls, |call| error(call, code, message)).0))
        });
        for reply in provider.batch(&echoes(2)).await {
            assert_eq!(reply.map_err(|error| error.node().unwrap().code).err(), (!throttled).then_some(code));
        }
        assert_eq!(provider.health().throttled, if throttled { 2 } else { 0 }, "{message}");
    }
}

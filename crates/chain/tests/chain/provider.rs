//! One provider's secrets, credentials, identity and order.

use std::time::Duration;

use axum::Json;
use axum::response::IntoResponse;
use sendonce_chain::rpc::{Limits, Provider, ProviderOptions, ProviderStatus, Providers, RpcError};
use serde_json::Value;

use crate::node::*;

#[tokio::test]
async fn no_part_of_the_url_shows_in_any_text() {
    let node = Node::start().await;
    let url = format!("http://on:hunter%402@{}/v3/pathsecret?key=querysecret", node.authority());
    let echoed = format!("nonce too low\n{url} for on with hunter@2, pathsecret, querysecret {}", "x".repeat(9000));
    type Shape = fn(&Value, &str) -> Value;
    let shapes: [Shape; 3] = [
        |call, text| {
            let mut reply = error(call, -32000, text);
            reply["error"]["data"] = text[..150].replace('\n', " ").into();
            reply
        },
        |_, text| error(&Value::Null, -32000, text),
        |call, text| result(call, text),
    ];
    for shape in shapes {
        let echoed = echoed.clone();
        node.script(move |call| Json(shape(call, &echoed)).into_response());
        let provider = Provider::new(1, &url, ProviderOptions::default()).unwrap();
        let error = provider.call::<u64>(echo(1)).await.unwrap_err();
        let shown = format!("{error} {error:?} {provider:?} {:?}", provider.health());
        for secret in ["hunter", "pathsecret", "querysecret", "/on:", " on ", "\n"] {
            assert!(!shown.contains(secret), "{secret} in {shown}");
        }
        assert!(error.to_string().contains("nonce too low") && error.to_string().len() < 500, "{error}");
        assert_eq!(provider.name(), format!("1:{}", node.authority()));
    }
}

#[test]
fn bad_urls_are_refused_by_number_and_good_ones_need_no_runtime() {
    let options = expecting_chain_1();
    for url in ["topsecret", "ftp://localhost/topsecret", "http://:topsecret@", "localhost:8545/topsecret"] {
        let error = Providers::new(["http://localhost", url], &options).err().unwrap().to_string();
        assert!(error.starts_with("RPC URL 2: ") && !error.contains("topsecret"), "{error}");
    }
    assert!(Providers::new([""; 0], &options).is_err());
    let health = Providers::new(["wss://localhost/topsecret"], &options).unwrap().health();
    assert_eq!((&*health[0].name, health[0].status), ("1:localhost:443", ProviderStatus::Unchecked));
}

#[tokio::test]
async fn the_urls_user_and_password_are_sent_as_basic_auth() {
    let node = Node::start().await;
    node.require_authorization("Basic dXNlcjpwQHNz");
    for scheme in ["http", "ws"] {
        let call = async |login| {
            let url = format!("{scheme}://{login}@{}", node.authority());
            Provider::new(1, &url, ProviderOptions::default()).unwrap().call::<u64>(echo(1)).await
        };
        assert_eq!(call("user:p%40ss").await.unwrap(), 1);
        assert!(call("user:wrong").await.unwrap_err().to_string().contains("401"));
    }
}

#[tokio::test]
async fn a_cookie_is_read_again_when_refused() {
    let (node, directory) = (Node::start().await, tempfile::tempdir().unwrap());
    let cookie = directory.path().join(".cookie");
    let options = ProviderOptions { cookie_file: Some(cookie.clone()), ..ProviderOptions::default() };
    let provider = Provider::new(1, &node.url("http"), options).unwrap();
    assert!(provider.call::<u64>(echo(1)).await.unwrap_err().to_string().contains("cannot read the cookie file"));
    for (text, header) in [("a:b\n", "Basic YTpi"), ("a:c", "Basic YTpj")] {
        std::fs::write(&cookie, text).unwrap();
        node.require_authorization(header);
        assert_eq!(provider.call::<u64>(echo(1)).await.unwrap(), 1);
    }
}

#[tokio::test]
async fn concurrent_first_calls_wait_for_the_identity_check() {
    let node = Node::start().await;
    let provider = Provider::new(1, &node.url("http"), expecting_chain_1()).unwrap();
    let replies = futures_util::future::join_all((0..20).map(|number| provider.call::<u64>(echo(number)))).await;
    assert!(replies.iter().all(Result::is_ok));
    assert_eq!(node.requests()[0]["method"], "chain");
    assert!(node.calls_of("chain").len() < 20);
}

#[tokio::test]
async fn a_node_that_comes_back_on_another_chain_is_not_used() {
    let node = Node::scripted(|_| status(502)).await;
    let provider = Provider::new(1, &node.url("http"), expecting_chain_1()).unwrap();
    let works = async || provider.call::<u64>(echo(1)).await.is_ok();
    assert!(!works().await);
    assert!(node.calls_of("echo").is_empty());
    node.script(honest);
    eventually(works).await;

    node.script(|_| status(502));
    assert!(!works().await);
    let sent = node.calls_of("echo").len();
    node.script(|request| on_chain(5, request));
    eventually(async || !works().await && provider.health().status == ProviderStatus::WrongChain).await;
    let error = provider.call::<u64>(echo(1)).await.unwrap_err();
    assert_eq!(error.to_string(), "not asked: serves chain 5, not chain 1");
    assert_eq!(node.calls_of("echo").len(), sent);

    node.script(honest);
    eventually(works).await;
}

#[tokio::test]
async fn one_lost_reply_does_not_fail_the_next_call() {
    let node = Node::scripted(|call| if call["params"][0] == 0 { status(502) } else { honest(call) }).await;
    let provider = Provider::new(1, &node.url("http"), expecting_chain_1()).unwrap();
    for _ in 0..3 {
        assert!(provider.call::<u64>(echo(0)).await.is_err());
        assert_eq!(provider.call::<u64>(echo(1)).await.unwrap(), 1);
    }
    assert_eq!(node.calls_of("echo").len(), 6, "a provider never repeats a call by itself");
}

#[tokio::test]
async fn a_hanging_node_times_out() {
    for scheme in ["http", "ws"] {
        let node = Node::start().await;
        node.hold_replies(true);
        let limits = Limits { timeout: Duration::from_millis(50), ..Limits::default() };
        let provider = Provider::new(1, &node.url(scheme), ProviderOptions { limits, ..Default::default() }).unwrap();
        assert!(matches!(soon(provider.call::<u64>(echo(1))).await, Err(RpcError::Timeout)));
        assert_eq!(provider.health().status, ProviderStatus::Down);
    }
}

//! The parts of `Server` that need no sendonce binary. The end-to-end tests use the rest.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::{HeaderMap, StatusCode};
use sendonce_testkit::{ADMIN_KEY, Api, LossyHttp, Server, Wallet, recipient};
use serde_json::json;

#[tokio::test]
async fn the_configuration_is_merged_key_by_key() {
    let builder = Server::builder("sh").evm("http://127.0.0.1:1", &Wallet::random()).sqlite();
    let server = builder.config("[chains.local]\nconfirmations = 3").prepare().await;
    let config: toml::Table = fs::read_to_string(server.folder().join("sendonce.toml")).unwrap().parse().unwrap();
    let expected = toml::toml! { chain_id = 31337 rpc = ["http://127.0.0.1:1"] confirmations = 3 };
    assert_eq!(config["chains"]["local"], expected.into());

    let client = server.cli(&["-c", "echo $SENDONCE_HOST $SENDONCE_API_KEY"]).await.success();
    assert_eq!(client.stdout, format!("{} {ADMIN_KEY}\n", server.url()));
}

#[tokio::test]
#[should_panic(expected = "ended while starting")]
async fn a_server_that_cannot_start_fails_the_test_at_once() {
    Server::builder("false").sqlite().start().await;
}

#[tokio::test]
async fn a_restore_leaves_no_later_file_behind() {
    let server = Server::builder("false").sqlite().prepare().await;
    let (journal, log) = (server.folder().join("journal.db"), server.folder().join("journal.db-wal"));
    fs::write(&journal, "before").unwrap();
    let snapshot = server.snapshot_journal().await;
    fs::write(&journal, "after").unwrap();
    fs::write(&log, "after").unwrap();
    server.restore_journal(&snapshot).await;
    assert_eq!((fs::read_to_string(&journal).unwrap().as_str(), log.exists()), ("before", false));
    server.delete_journal().await;
    assert!(!journal.exists());
}

#[tokio::test]
async fn one_key_is_repeated_until_it_is_accepted() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let handler = move |headers: HeaderMap| async move {
        let status = [202, 503, 429, 409, 202][counter.fetch_add(1, Ordering::SeqCst)];
        let key = headers["idempotency-key"].to_str().unwrap();
        let body = json!({ "executionId": key, "code": "idempotency_in_progress" });
        (StatusCode::from_u16(status).unwrap(), axum::Json(body))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let lossy = LossyHttp::start(&format!("http://{}", listener.local_addr().unwrap())).await;
    let routes = axum::Router::new().route("/api/execute/transfer", axum::routing::post(handler));
    tokio::spawn(axum::serve(listener, routes).into_future());

    lossy.drop_next_posts(1);
    let api = Api::new(lossy.url(), ADMIN_KEY, "local");
    let paying = tokio::spawn(async move { api.pay_until_accepted("rent", recipient(0), "1").await });
    assert_eq!((paying.await.unwrap().as_str(), calls.load(Ordering::SeqCst)), ("rent", 5));
}

//! `/metrics`: what it shows, and to whom.

use sendonce_testkit::{Anvil, Api, Fault, Method, Reply, eventually, recipient};
use serde_json::json;

use crate::rig::{AMOUNT, Rig, key, server};

const MAIN: &str = r#"wallet="main",chain="local""#;

async fn value(api: &Api, series: &str) -> Option<String> {
    let text = api.get("/metrics").await.text;
    text.lines().find(|line| line.starts_with(series))?.rsplit(' ').next().map(Into::into)
}

async fn await_value(api: &Api, series: &str, wanted: &str) {
    eventually(&format!("{series} to be {wanted}"), async || value(api, series).await.as_deref() == Some(wanted)).await;
}

#[tokio::test]
async fn they_follow_the_work_and_name_no_execution_or_secret() {
    let node = Anvil::start().await;
    let (wallet, proxy) = (node.funded_wallet().await, sendonce_testkit::Proxy::start(node.url()).await);
    let server = server().evm(&format!("{}/provider-secret", proxy.url()), &wallet).start().await;
    let anyone = server.with_credential("");
    await_value(&anyone, &format!("sendonce_wallet_balance{{{MAIN}}}"), "1000.0").await;

    node.set_automine(false).await;
    let id = server.pay_until_accepted(&key(0), recipient(0), AMOUNT).await;
    server.wait_for_state(&id, "sent_unmined").await;
    await_value(&anyone, &format!("sendonce_wallet_in_flight{{{MAIN}}}"), "1").await;
    node.mine(1).await;
    server.wait_for_state(&id, "confirmed").await;
    server.post("/api/wallets/main/pause", &json!({})).await.expect_status(200);
    server.get("/no-such-page").await.expect_status(404);
    for (series, wanted) in [
        (format!("sendonce_wallet_in_flight{{{MAIN}}}"), "0"),
        (format!("sendonce_wallet_paused{{{MAIN}}}"), "1"),
        (format!("sendonce_lane_held{{{MAIN}}}"), "1"),
        (format!(r#"sendonce_events_total{{{MAIN},event="execution.completed"}}"#), "1"),
        (format!("sendonce_confirm_seconds_count{{{MAIN}}}"), "1"),
        (r#"sendonce_http_requests_total{route="/api/execute/transfer",status="202"}"#.into(), "1"),
        (r#"sendonce_http_requests_total{route="other",status="404"}"#.into(), "1"),
        ("sendonce_journal_up".into(), "1"),
        ("sendonce_provider_up".into(), "1"),
    ] {
        await_value(&anyone, &series, wanted).await;
    }

    proxy.set_fault(Fault::Down);
    eventually("the provider to be down", async || {
        server.get("/api/wallets").await;
        value(&anyone, "sendonce_provider_up").await.unwrap() == "0"
    })
    .await;
    assert_ne!(value(&anyone, "sendonce_provider_errors_total").await.unwrap(), "0");
    let text = anyone.get("/metrics").await.text;
    assert!(text.ends_with("# EOF\n") && text.contains(r#"route="/api/execute/{id}/status""#), "{text}");
    for private in [id.as_str(), "provider-secret", "no-such-page", &key(0), &wallet.private_key] {
        assert!(!text.contains(private), "{private} is in {text}");
    }
}

#[tokio::test]
async fn a_request_that_may_come_from_elsewhere_needs_a_credential_and_sees_only_its_organisation() {
    let rig = Rig::start().await;
    let new_key = json!({ "name": "watcher", "scope": "read", "org": "other" });
    let created = rig.server.post("/api/keys", &new_key).await.expect_status(200);
    let scrape = async |credential: &str, (name, value): (&str, &str)| {
        Reply::to(rig.server.with_credential(credential).request(Method::GET, "/metrics").header(name, value))
            .await
            .unwrap()
    };
    for header in [("X-Forwarded-For", "192.0.2.1"), ("Forwarded", "for=192.0.2.1"), ("Host", "rebound.example")] {
        assert_eq!(scrape("", header).await.status, 401, "{header:?}");
        assert!(scrape(sendonce_testkit::ADMIN_KEY, header).await.text.contains(MAIN));
    }
    assert_eq!(rig.server.with_credential("kh_wrong").get("/metrics").await.status, 401);
    let theirs = rig.server.with_credential(created["key"].as_str().unwrap()).get("/metrics").await.text;
    assert!(theirs.contains("sendonce_journal_up 1") && !theirs.contains('{'), "{theirs}");
}

#[tokio::test]
async fn the_example_alerts_use_only_metrics_that_exist() {
    let hook = "webhooks.hook = { url = 'env:HOOK_URL', secret_env = 'HOOK_SECRET' }";
    let (node, closed) = (Anvil::start().await, sendonce_testkit::Port::reserve());
    let builder = server().evm(node.url(), &node.funded_wallet().await).config(hook);
    let token = format!("chains.local.tokens.TEST.address = '{}'", node.deploy("Token", &[&6]).await.address);
    let builder = builder.config(&token).env("HOOK_URL", &format!("http://{}", closed.address()));
    let server = builder.env("HOOK_SECRET", crate::webhooks::SECRET).start().await;
    await_value(&server, "sendonce_wallet_balance", "1000.0").await;
    sendonce_testkit::eventually("the token", async || server.get("/metrics").await.text.contains("token_balance{"))
        .await;
    let text = server.get("/metrics").await.text;
    let rules = std::fs::read_to_string(sendonce_testkit::tools::checkout().join("examples/alerts.yml")).unwrap();
    let words = rules.split(|character: char| !character.is_ascii_alphanumeric() && character != '_');
    let names: Vec<_> = words.filter(|word| word.starts_with("sendonce_")).collect();
    assert!(names.len() > 10);
    for name in names {
        assert!(text.lines().any(|line| line.split(['{', ' ']).next() == Some(name)), "{name} is not in {text}");
    }
}

#[tokio::test]
async fn a_providers_calls_and_limit_show_in_the_metrics_the_api_and_the_command_line() {
    let rig = Rig::with(&[], "chains.local.max_calls_per_second = 400").await;
    rig.server.wait_for_state(&rig.pay(0).await, "confirmed").await;
    await_value(&rig.server, "sendonce_provider_calls_per_second", "400").await;
    await_value(&rig.server, "sendonce_provider_throttled_calls_total", "0").await;
    let listed = rig.server.cli(&["wallet", "list"]).await.success().stdout;
    assert!(listed.contains("400 a second"), "{listed}");
    let provider =
        async || rig.server.get("/api/wallets").await.expect_status(200)["wallets"][0]["providers"][0].take();
    let received: usize = rig.proxy.counts().values().sum();
    let shown = provider().await;
    assert!(received > 0 && shown["calls"].as_u64().unwrap() >= received as u64, "{received}: {shown}");
    assert_eq!(shown["callsPerSecond"], 400);

    rig.proxy.set_fault(Fault::Respond(429, String::new()));
    tokio::join!(rig.pay(1), async {
        eventually("a throttled call to show", async || provider().await["throttledCalls"] != 0).await;
        rig.proxy.heal();
    });
    assert_ne!(value(&rig.server, "sendonce_provider_throttled_calls_total").await.unwrap(), "0");
}

//! The console, in Chromium and as plain HTTP. `console.cjs` holds the browser's side.

use std::process::Command;

use sendonce_testkit::{
    ADMIN_KEY, Action, Answer, Api, Fault, Method, Output, Reply, U256, ether, eventually, recipient, tools,
};
use serde_json::{Value, json};

use crate::rig::{AMOUNT, Rig, TRANSFER, key, token_transfer, with};

const HOSTILE: &str = "\"'></bdi><img src=x onerror=alert(1)><script>alert(2)</script>\u{202e}gnp.exe";
const SAME_ORIGIN: (&str, &str) = ("sec-fetch-site", "same-origin");

pub async fn in_chromium(rig: &Rig, scenario: &str, given: Value) {
    run_scenario("console.cjs", scenario, with(&given, json!({ "url": rig.server.url(), "node": rig.node.url() })))
        .await;
}

pub async fn run_scenario(file: &str, scenario: &str, given: Value) {
    let chromium = tools::on_path("chromium-headless-shell").expect("Chromium is on PATH: run scripts/install-tools");
    let given = with(&given, json!({ "chromium": chromium }));
    let mut node = Command::new("node");
    node.arg(tools::checkout().join("crates/sendonce/tests/e2e").join(file)).args([scenario, &given.to_string()]);
    node.env("NODE_PATH", tools::node_modules());
    Output::of(node).await.success();
}

/// Its id and its secret.
async fn new_key(rig: &Rig, settings: Value) -> (String, String) {
    let created = rig.server.post("/api/keys", &settings).await.expect_status(200);
    (created["id"].as_str().unwrap().into(), created["key"].as_str().unwrap().into())
}

async fn key_of_scope(rig: &Rig, scope: &str) -> String {
    new_key(rig, json!({ "name": format!("the {scope}"), "scope": scope, "noCap": scope == "write", "readAll": true }))
        .await
        .1
}

/// A payment to recipient 0 that no node got, and whose nonce an outside transaction took in a final block.
async fn displaced_payment() -> (Rig, String) {
    let rig = Rig::with(&["--slots-in-an-epoch", "1"], "").await;
    rig.proxy.on_send(|_| Action::Answer(Answer::error("the pool is closed today")));
    let id = rig.pay(0).await;
    let history = async || rig.server.get(&format!("/api/execute/{id}/history")).await.text;
    eventually("the refusal", async || history().await.contains("closed today")).await;
    rig.node.impersonate(rig.wallet.address).await;
    rig.node.transact(json!({ "from": rig.wallet.address, "to": recipient(9), "value": ether("1") })).await;
    rig.node.mine(3).await;
    rig.server.wait_for(&id, |status| status["evidence"].to_string().contains("is final")).await;
    rig.proxy.heal();
    (rig, id)
}

/// A client that holds nothing but what the console set.
pub struct Visitor {
    http: Api,
    cookie: String,
}

impl Visitor {
    fn stranger(rig: &Rig) -> Self {
        Self { http: rig.server.with_credential(""), cookie: String::new() }
    }

    async fn signed_in(rig: &Rig, key: &str) -> Self {
        Self::signed_in_at(&rig.server, key).await
    }

    pub async fn signed_in_at(server: &Api, key: &str) -> Self {
        let stranger = Self { http: server.with_credential(""), cookie: String::new() };
        let reply = stranger.post("/sign-in", &[("key", key)], &[SAME_ORIGIN]).await;
        Self { cookie: reply.header("set-cookie").unwrap().split(';').next().unwrap().into(), ..stranger }
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.http.request(Method::GET, path).header("cookie", &self.cookie)).await.unwrap()
    }

    async fn post(&self, path: &str, form: &[(&str, &str)], headers: &[(&str, &str)]) -> Reply {
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let request = self.http.request(Method::POST, path).header("cookie", &self.cookie).body(body);
        Reply::to(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))).await.unwrap()
    }

    /// As one of the console's own pages would.
    pub async fn submit(&self, path: &str, form: &[(&str, &str)]) -> Reply {
        self.post(path, form, &[SAME_ORIGIN]).await
    }

    pub async fn sees(&self, path: &str, text: &str) -> bool {
        self.get(path).await.text.contains(text)
    }
}

const PAUSE: [(&str, &str); 4] = [("wallet", "main"), ("chain", "local"), ("paused", "true"), ("note", "a drill")];

async fn is_paused(rig: &Rig) -> bool {
    rig.server.get("/api/wallets").await.json["wallets"][0]["paused"].as_bool().unwrap()
}

#[tokio::test]
async fn an_operator_resolves_and_retries_an_uncertain_payment_and_sees_it_confirm() {
    let (rig, id) = displaced_payment().await;
    assert_eq!(rig.node.balance(recipient(0)).await, U256::ZERO);

    in_chromium(&rig, "resolveAndRetry", json!({ "key": key_of_scope(&rig, "operator").await, "id": id })).await;

    rig.assert_paid_once(0..1).await;
    let history = rig.server.get(&format!("/api/execute/{id}/history")).await.expect_status(200);
    let resolved = history["entries"].as_array().unwrap().iter().find(|entry| entry["kind"] == "resolved").unwrap();
    assert_eq!(
        (&resolved["by"]["name"], &resolved["by"]["note"]),
        (&json!("the operator"), &json!("It paid someone else"))
    );
}

#[tokio::test]
async fn a_browser_keeps_hostile_text_as_text_and_needs_no_script() {
    let rig = Rig::start().await;
    let (_, key) = new_key(&rig, json!({ "name": HOSTILE, "scope": "admin" })).await;
    let body = with(&rig.server.transfer_body(recipient(0), AMOUNT), json!({ "reference": HOSTILE }));
    let id = rig.server.with_credential(&key).write_until_accepted(TRANSFER, "<b>key</b>", &body).await;
    rig.server.wait_for_state(&id, "confirmed").await;

    in_chromium(&rig, "hostileText", json!({ "key": key, "id": id, "hostile": HOSTILE })).await;

    assert!(is_paused(&rig).await);
}

#[tokio::test]
async fn a_page_on_another_port_can_neither_post_nor_frame() {
    let rig = Rig::start().await;
    in_chromium(&rig, "otherPort", json!({ "key": ADMIN_KEY })).await;
    assert!(!is_paused(&rig).await);
}

#[tokio::test]
async fn a_form_is_taken_only_from_the_consoles_own_origin() {
    let rig = Rig::start().await;
    let admin = Visitor::signed_in(&rig, ADMIN_KEY).await;
    let foreign: [&[(&str, &str)]; 5] = [
        &[],
        &[("origin", "null")],
        &[("origin", "http://127.0.0.1:1")],
        &[("sec-fetch-site", "same-site")],
        &[("sec-fetch-site", "cross-site"), ("origin", rig.server.url())],
    ];
    for headers in foreign {
        assert_eq!(admin.post("/wallets", &PAUSE, headers).await.status, 403, "{headers:?}");
        assert_eq!(admin.post("/sign-in", &[("key", ADMIN_KEY)], headers).await.header("set-cookie"), None);
    }
    assert_eq!(Visitor::stranger(&rig).post("/wallets", &PAUSE, &[SAME_ORIGIN]).await.status, 403);
    assert!(!is_paused(&rig).await);

    let proxied = [("origin", "http://pay.test"), ("x-forwarded-host", "pay.test")];
    for headers in [&[("origin", rig.server.url())][..], &proxied] {
        assert_eq!(admin.post("/wallets", &PAUSE, headers).await.status, 303);
    }
    assert!(is_paused(&rig).await);
}

#[tokio::test]
async fn a_key_is_offered_and_allowed_only_what_its_scope_permits() {
    let (rig, id) = displaced_payment().await;
    let (page, resolve) = (format!("/executions/{id}"), format!("/executions/{id}/resolve"));
    let form = [("outcome", "not_executed"), ("note", "why not")];
    for scope in ["read", "write"] {
        let visitor = Visitor::signed_in(&rig, &key_of_scope(&rig, scope).await).await;
        assert!(visitor.sees(&page, "likely unrelated").await);
        assert!(!visitor.sees(&page, &resolve).await && !visitor.sees("/wallets", "Pause").await);
        assert_eq!(visitor.post(&resolve, &form, &[SAME_ORIGIN]).await.status, 403);
        assert_eq!(visitor.post("/wallets", &PAUSE, &[SAME_ORIGIN]).await.status, 403);
        assert_eq!(visitor.get("/keys").await.text.matches("id=\"key_").count(), 1);
    }
    let (_, elsewhere) = new_key(&rig, json!({ "name": "other", "scope": "admin", "org": "other" })).await;
    let elsewhere = Visitor::signed_in(&rig, &elsewhere).await;
    assert_eq!(elsewhere.get(&page).await.status, 404);
    assert_eq!(elsewhere.post(&resolve, &form, &[SAME_ORIGIN]).await.status, 404);
    assert!(!elsewhere.sees("/", &id).await && elsewhere.sees("/", "No executions in the last").await);

    let admin = Visitor::signed_in(&rig, ADMIN_KEY).await;
    assert!(admin.sees(&page, &resolve).await);
    assert_eq!(admin.post(&resolve, &[form[0], ("note", " ")], &[SAME_ORIGIN]).await.status, 400);
    assert_eq!(admin.post(&format!("{page}/retry"), &form[1..], &[SAME_ORIGIN]).await.status, 409);
    assert_eq!(rig.server.status(&id).await["state"], "uncertain");
}

#[tokio::test]
async fn a_payment_that_may_have_been_made_is_not_offered_as_not_executed() {
    let rig = Rig::with(&["--slots-in-an-epoch", "1"], "").await;
    let token = rig.token().await;
    rig.proxy.on_send(|_| Action::Answer(Answer::error("not now")));
    let id = rig.server.write_until_accepted(TRANSFER, &key(0), &token_transfer(&token, recipient(0), "5")).await;
    rig.server.wait_for_state(&id, "submission_prepared").await;
    rig.node.impersonate(rig.wallet.address).await;
    rig.node.send_from(rig.wallet.address, &token, "transfer", &[&recipient(0), &5_000_000]).await;
    rig.server.wait_for_state(&id, "uncertain").await;

    let (visitor, path) = (Visitor::signed_in(&rig, ADMIN_KEY).await, format!("/executions/{id}"));
    assert!(visitor.sees(&path, "It cannot be resolved now: the block that spent its slot is not final").await);
    rig.node.mine(3).await;
    eventually("finality", async || visitor.sees(&path, "Resolve as executed").await).await;
    let page = visitor.get(&path).await.text;
    assert!(page.contains("did this very action"), "{page}");
    assert!(!page.contains("Resolve as not executed") && !page.contains("/retry"), "{page}");
}

#[tokio::test]
async fn a_session_holds_in_another_process_opens_no_api_and_ends_with_its_key() {
    let rig = Rig::start().await;
    let (id, key) = new_key(&rig, json!({ "name": "on call", "scope": "operator" })).await;
    let visitor = Visitor::signed_in(&rig, &key).await;
    rig.server.restart().await;
    let page = visitor.get("/wallets").await;
    assert!(page.text.contains("0 throttled") && page.text.contains("No rate limit is known"), "{}", page.text);
    assert_eq!((page.status, page.header("cache-control")), (200, Some("no-store")));
    let policy = page.header("content-security-policy").unwrap();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));

    assert!(!visitor.cookie.contains(&key[3..]));
    assert_eq!(visitor.get("/api/wallets").await.status, 401);
    let token = visitor.cookie.split_once('=').unwrap().1;
    assert_eq!(rig.server.with_credential(token).get("/api/wallets").await.status, 401);
    let altered = Visitor { cookie: format!("{}0", visitor.cookie), ..Visitor::stranger(&rig) };
    assert_eq!(altered.get("/wallets").await.status, 303);

    rig.server.post(&format!("/api/keys/{id}/revoke"), &json!({})).await.expect_status(200);
    assert_eq!(visitor.get("/wallets").await.header("location"), Some("/?next=%2Fwallets"));
    assert_eq!(visitor.post("/wallets", &PAUSE, &[SAME_ORIGIN]).await.status, 403);
    assert!(!is_paused(&rig).await);
}

#[tokio::test]
async fn signing_in_sets_a_guarded_cookie_and_leads_only_to_this_server() {
    let rig = Rig::start().await;
    let stranger = Visitor::stranger(&rig);
    let sign_in = async |next, header| {
        stranger.post("/sign-in", &[("key", ADMIN_KEY), ("next", next)], &[SAME_ORIGIN, header]).await
    };
    let plain = sign_in("/keys", ("origin", rig.server.url())).await;
    assert_eq!(plain.header("location"), Some("/keys"));
    assert!(plain.header("set-cookie").unwrap().ends_with("; HttpOnly; SameSite=Strict"));
    for https in [("x-forwarded-proto", "https"), ("origin", "https://pay.test")] {
        assert!(sign_in("/", https).await.header("set-cookie").unwrap().ends_with("; Secure"));
    }
    for elsewhere in ["//pay.test", "/\\pay.test", "/\t/pay.test", "https://pay.test", "/a\nb"] {
        assert_eq!(sign_in(elsewhere, SAME_ORIGIN).await.header("location"), Some("/"));
    }
}

#[tokio::test]
async fn executions_are_found_by_id_key_hash_and_address_and_come_in_pages() {
    let rig = Rig::start().await;
    let mut ids = Vec::new();
    for index in 0..51 {
        ids.push(rig.pay(index).await);
    }
    let first = rig.server.wait_for_state(&ids[0], "confirmed").await;
    let admin = Visitor::signed_in(&rig, ADMIN_KEY).await;
    let shown = |page: &Reply| {
        (0..ids.len()).filter(|index| page.text.contains(&format!("execution-{}", ids[*index]))).collect::<Vec<_>>()
    };
    for sought in [&ids[0], &key(0), first["transactionHash"].as_str().unwrap(), &recipient(0).to_string()] {
        assert_eq!(shown(&admin.get(&format!("/executions?search=+{sought}&state=")).await), [0], "{sought}");
    }
    assert!(admin.sees("/executions?state=reverted", "Nothing matches").await);
    assert_eq!(admin.get("/executions?state=lost").await.status, 400);

    let newest = admin.get("/executions").await;
    assert_eq!(shown(&newest), Vec::from_iter(1..51));
    let older = newest.text.split("rel=\"next\" href=\"").nth(1).unwrap().split('"').next().unwrap();
    assert_eq!(shown(&admin.get(&older.replace("&amp;", "&")).await), [0]);
    assert!(admin.sees("/", "<strong>51</strong><span class=\"key accepted\">").await);
}

#[tokio::test]
async fn the_front_page_is_calm_until_something_needs_a_person() {
    let rig = Rig::with(&[], "chains.local.overdue_after = '1s'\nwallets.main.low_balance = 10").await;
    let admin = Visitor::signed_in(&rig, ADMIN_KEY).await;
    let shows = async |text| eventually(text, || admin.sees("/", text)).await;
    shows("Nothing needs attention").await;

    rig.node.set_automine(false).await;
    rig.pay(0).await;
    shows(">Overdue<").await;
    rig.node.set_balance(rig.wallet.address, ether("9")).await;
    rig.node.mine(1).await;
    shows(">Low balance<").await;
    admin.post("/wallets", &PAUSE, &[SAME_ORIGIN]).await;
    shows(">Paused<").await;
    rig.proxy.set_fault(Fault::Down);
    shows(">No provider<").await;
}

#[tokio::test]
async fn signing_out_ends_every_copy_of_that_session_and_no_other() {
    let rig = Rig::start().await;
    let (one, other) = (Visitor::signed_in(&rig, ADMIN_KEY).await, Visitor::signed_in(&rig, ADMIN_KEY).await);
    assert!(one.sees("/", "Sign out").await);
    assert_eq!(one.submit("/sign-out", &[]).await.status, 303);
    assert!(!one.sees("/", "Sign out").await && other.sees("/", "Sign out").await);
}

//! No secret shows in a log, a reply, a history or the journal, even when every peer repeats it in its errors.

use alloy_primitives::hex;
use sendonce_testkit::signers::{AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN, SignerFaults};
use sendonce_testkit::{ADMIN_KEY, Anvil, BitcoinWallet, Fault, Server, eventually, recipient};

use super::signers::{Kind, with_aws_credentials};
use super::*;
use crate::rig::AMOUNT;

const RPC_PASSWORD: &str = "rpc-password-4f1c9a";
const RPC_PATH: &str = "rpc-path-key-7be20d";
const RPC_QUERY: &str = "rpc-query-key-90aa3e";
const SIGNER_PASSWORD: &str = "signer-password-51d7";
const KEYSTORE_PASSWORD: &str = "keystore-password-c3b8";
const RELAY_KEY: &str = "kh_relay_key_e6f0a2d94b";
const WRONG_KEY: &str = "kh_mistyped_key_18c5f7";

/// A service that refuses everything, and quotes the credential that it was given.
async fn indiscreet_relay() -> String {
    let refuse = async |headers: axum::http::HeaderMap| {
        let error = format!("{:?} is not known here", headers["authorization"]);
        (axum::http::StatusCode::UNAUTHORIZED, axum::Json(json!({ "error": error })))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(refuse)).into_future());
    url
}

/// What any caller can read now.
async fn replies(server: &Server, ids: &[String]) -> String {
    let of_each = ids.iter().flat_map(|id| ["status", "history"].map(|part| format!("/api/execute/{id}/{part}")));
    let general = ["/api/wallets", "/api/chains", "/api/keys", "/api/execute", "/readyz", "/metrics"];
    let mut shown = String::new();
    for path in general.map(String::from).into_iter().chain(of_each) {
        shown += &server.get(&path).await.text;
    }
    shown
}

#[tokio::test]
async fn no_secret_is_logged_served_or_stored() {
    let node = Anvil::start().await;
    let (proxy, bitcoin) = (Proxy::start(node.url()).await, BitcoinWallet::random());
    let (local, stored) = (node.funded_wallet().await, node.funded_wallet().await);
    let (kms, kms_setting) = Kind::Kms.start(&node.funded_wallet().await).await;
    let (remote, remote_setting) = Kind::Web3Signer.start(&node.funded_wallet().await).await;
    let with_user = |url: &str, password: &str| url.replace("http://", &format!("http://user:{password}@"));
    let rpc_url = format!("{}v2/{RPC_PATH}?key={RPC_QUERY}", with_user(proxy.url(), RPC_PASSWORD));
    let (remote_setting, relay_url) = (with_user(&remote_setting, SIGNER_PASSWORD), indiscreet_relay().await);
    let wallets = format!(
        "wallets.stored.keystore = 'stored.json'
         wallets.kms.{kms_setting}
         wallets.remote.{remote_setting}
         wallets.relayed.relay = {{ url = '{relay_url}', api_key_env = 'RELAY_KEY', address = '{}' }}",
        node.account(0)
    );
    // The Bitcoin chain has the wrong kind of node, which makes for more errors.
    let server = with_aws_credentials(server()).evm(&rpc_url, &local).bitcoin(&rpc_url, &bitcoin.descriptor);
    let server = server.env("SENDONCE_KEYSTORE_PASSWORD", KEYSTORE_PASSWORD).env("RELAY_KEY", RELAY_KEY);
    let server = server.env("SENDONCE_LOG", "debug").config(&wallets).sqlite().prepare().await;
    let stored_key = hex::decode(&stored.private_key).unwrap();
    sendonce_chain::keystore::write(&server.folder().join("stored.json"), &stored_key, None, &KEYSTORE_PASSWORD.into())
        .unwrap();
    server.restart().await;
    let agent = Key::create(&server, json!({ "noCap": true })).await;
    let payment = |wallet: &str| with(&server.transfer_body(recipient(0), AMOUNT), json!({ "wallet": wallet }));

    let complaint =
        format!("{rpc_url} is over its quota: see /v2/{RPC_PATH}, key {RPC_QUERY}, password {RPC_PASSWORD}");
    let answer = Answer::error(&complaint);
    proxy.on_send(move |_| Action::Answer(answer.clone()));
    [&kms, &remote].iter().for_each(|signer| signer.set(SignerFaults { down: true, ..Default::default() }));
    let mut ids = Vec::new();
    for (wallet, trouble) in
        [("main", "quota"), ("stored", "quota"), ("kms", "signer"), ("remote", "signer"), ("relayed", "relay_refused")]
    {
        let id = agent.write_until_accepted(TRANSFER, wallet, &payment(wallet)).await;
        server.wait_for(&id, |status| format!("{} {}", status["waitingFor"], status["reason"]).contains(trouble)).await;
        ids.push(id);
    }
    let mut shown = replies(&server, &ids).await;
    shown += &server.with_credential(WRONG_KEY).get("/api/wallets").await.text;
    let answer = Answer::error(&complaint);
    proxy.set_rule(move |_| Action::Answer(answer.clone()));
    for fault in [None, Some(Fault::Respond(500, complaint.clone())), Some(Fault::Down)] {
        if let Some(fault) = fault {
            proxy.set_fault(fault);
        }
        let refusal = agent.write(TRANSFER, "refused", &payment("main")).await;
        assert_eq!(refusal.status, 503, "{refusal:?}");
        shown += &(refusal.text + &replies(&server, &ids).await);
    }
    proxy.heal();
    [&kms, &remote].iter().for_each(|signer| signer.set(SignerFaults::default()));
    for id in &ids[..4] {
        server.wait_for_state(id, "confirmed").await;
    }
    assert_eq!(node.balance(recipient(0)).await, sendonce_testkit::ether("0.004"));
    shown += &replies(&server, &ids).await;
    eventually("payments are logged", async || server.logs().contains("DEBUG")).await;
    server.kill();

    let mut places = vec![("a reply".to_owned(), shown.into_bytes())];
    for name in ["server.log", "journal.db", "journal.db-wal"] {
        places.push((name.into(), std::fs::read(server.folder().join(name)).unwrap()));
    }
    let texts = [
        &local.private_key[2..],
        &stored.private_key[2..],
        &bitcoin.key.to_string(),
        &agent.secret,
        ADMIN_KEY,
        WRONG_KEY,
        RELAY_KEY,
        RPC_PASSWORD,
        RPC_PATH,
        RPC_QUERY,
        SIGNER_PASSWORD,
        KEYSTORE_PASSWORD,
        AWS_SECRET_ACCESS_KEY,
        AWS_SESSION_TOKEN,
    ];
    let raw = [hex::decode(&local.private_key).unwrap(), stored_key, bitcoin.key.to_bytes()];
    for (place, bytes) in &places {
        let (text, in_hex) = (String::from_utf8_lossy(bytes), hex::encode(bytes));
        let leaked: Vec<_> = texts.iter().filter(|secret| text.contains(**secret)).collect();
        assert!(leaked.is_empty(), "{place} holds {leaked:?}");
        assert!(!raw.iter().any(|key| in_hex.contains(&hex::encode(key))), "{place} holds a wallet's key");
    }
}

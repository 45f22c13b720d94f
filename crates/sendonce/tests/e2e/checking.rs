//! `check` says what to fix, and changes nothing.

use sendonce_testkit::signers::SignerFaults;
use sendonce_testkit::{Anvil, Port, Server, recipient};
use serde_json::Value;

use crate::permissions::signers::Kind;
use crate::rig::server;

async fn findings(server: &Server, exit_code: i32) -> Vec<String> {
    let output = server.cli(&["check", "--json"]).await;
    assert_eq!(output.code, Some(exit_code), "{output:?}");
    let line =
        |finding: &Value| ["grade", "subject", "detail"].map(|field| finding[field].as_str().unwrap()).join(": ");
    output.json()["findings"].as_array().unwrap().iter().map(line).collect()
}

#[track_caller]
fn assert_found(findings: &[String], start: &str, words: &str) {
    assert!(
        findings.iter().any(|line| line.starts_with(start) && line.contains(words)),
        "{start} {words}: {findings:#?}"
    );
}

#[tokio::test]
async fn each_fault_is_named_with_its_remedy() {
    let (node, other_chain, closed) =
        (Anvil::start().await, Anvil::with_args(&["--chain-id", "777"]).await, Port::reserve());
    let (local, remote) = (node.funded_wallet().await, node.funded_wallet().await);
    let (signer, setting) = Kind::Web3Signer.start(&remote).await;
    let server = server().evm(node.url(), &local).config(&format!("wallets.remote.{setting}")).prepare().await;

    let first = findings(&server, 0).await;
    assert_found(&first, "warning: journal", "will create");
    assert_found(&first, "ok: provider", "block");
    assert_found(&first, "ok: wallet remote", &remote.address.to_string());
    assert_found(&first, "warning: wallet remote", "tag_secret_env");
    assert_found(&first, "warning: wallet main", "default = true");
    assert!(!server.folder().join("journal.db").exists());

    server.restart().await;
    server.reconfigure(&format!("chains.local.tokens.USDC.address = '{}'", recipient(9)));
    signer.set(SignerFaults { wrong_key: true, ..Default::default() });
    let second = findings(&server, 1).await;
    assert_found(&second, "ok: journal", "opens");
    assert_found(&second, "fault: token", "chains.local.tokens.USDC");
    assert_found(&second, "fault: wallet remote", "signed by");

    let rpc = [node.url().to_owned(), other_chain.url().to_owned(), format!("http://{}/s3cr3t-key", closed.address())];
    server.reconfigure(&format!("chains.local.rpc = {rpc:?}"));
    let third = findings(&server, 1).await;
    assert_found(&third, "fault: provider 2", "777");
    assert_found(&third, "fault: provider 3", "`rpc`");
    assert!(!third.concat().contains("s3cr3t"));
    assert_eq!((node.pending_nonce(local.address).await, node.pending_nonce(remote.address).await), (0, 0));
}

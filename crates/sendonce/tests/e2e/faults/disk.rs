//! The journal's disk is full.

use std::process::Command;
use std::time::Duration;

use sendonce_testkit::{Output, Server, eventually, recipient};

use super::stage::{Stage, sandbox};
use crate::rig::{AMOUNT, key};

/// With this signal ignored, a write past the limit fails as it does on a full disk.
const SERVE: &str = concat!("trap '' XFSZ; exec '", env!("CARGO_BIN_EXE_sendonce"), "' serve \"$@\"");

async fn limit_file_size(server: &Server, bytes: &str) {
    let mut prlimit = Command::new("prlimit");
    prlimit.arg(format!("--pid={}", server.process_id())).arg(format!("--fsize={bytes}:"));
    Output::of(prlimit).await.success();
}

#[tokio::test]
async fn a_full_disk_answers_503_sends_nothing_new_and_loses_nothing_acknowledged() {
    // The server is started as `sh serve …`, which runs the file of that name.
    let stage = Stage::prepare(sandbox(|_| {}), Server::builder("sh").sqlite(), "").await;
    std::fs::write(stage.folder().join("serve"), SERVE).unwrap();
    stage.restart().await;
    let done = stage.pay(0).await;
    stage.wait_for_state(&done, "confirmed").await;
    let unsent = stage.pay_unsent(1..3).await;

    limit_file_size(&stage, "0").await;
    let sends = stage.chain.sends();
    stage.let_fees_fall();
    for _ in 0..3 {
        let refusal = stage.transfer(&key(3), recipient(3), AMOUNT).await.expect_status(503);
        assert_eq!(refusal["code"], "journal_unavailable");
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    assert_eq!(stage.decide(&unsent[0], "cancel").await.status, 503);
    eventually("it is not ready", async || stage.get("/readyz").await.status == 503).await;
    assert_eq!(stage.chain.sends(), sends);
    assert_eq!(stage.pay(0).await, done, "a replay needs no write");

    limit_file_size(&stage, "unlimited").await;
    stage.all_reach(&unsent, "confirmed").await;
    stage.pay(3).await;
    stage.finish(0..4).await;
}

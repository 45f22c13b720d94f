//! Programs that pay through the server: other people's clients, our examples, and the command line when it is killed.

#[path = "../../../../examples/first_write.rs"]
mod first_write;

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use sendonce_testkit::tools::{checkout, python_program};
use sendonce_testkit::{ADMIN_KEY, LossyHttp, Output, U256, ether, eventually, recipient};
use serde_json::json;

use crate::libraries::Library;
use crate::rig::{AMOUNT, Rig, assert_balances};

const KILLS: usize = 40;

pub fn program(name: &str) -> PathBuf {
    checkout().join("crates/sendonce/tests/e2e/programs").join(name)
}

#[tokio::test]
async fn keeperhub_mcp_pays_unchanged() {
    let rig = Rig::start().await;
    let counter = rig.node.deploy("Counter", &[]).await;
    let key = rig.credential(json!({ "scope": "write", "noCap": true })).await;
    let mut python = rig.client(python_program("python"), &key);
    python.arg(program("with_keeperhub_mcp.py"));
    python.args([recipient(0).to_string(), counter.address.to_string(), counter.abi_json()]);
    Output::of(python).await.success();
    rig.assert_paid_once(0..1).await;
    assert_eq!(rig.node.call_number(&counter, "count", &[]).await, U256::from(2));
}

#[tokio::test]
async fn langchain_keeperhub_pays_unchanged_with_a_keyless_credential() {
    let rig = Rig::start().await;
    let counter = rig.node.deploy("Counter", &[]).await;
    rig.register_abi(&counter).await;
    let create = ["key", "create", "--name", "agent", "--scope", "write", "--no-cap", "--allow-keyless", "--json"];
    let created = rig.server.cli(&create).await.json();
    let mut python = rig.client(python_program("python"), created["key"].as_str().unwrap());
    python.arg(program("with_langchain_keeperhub.py"));
    python.args([recipient(0), counter.address, rig.wallet.address].map(|address| address.to_string()));
    Output::of(python).await.success();
    rig.assert_paid_once(0..1).await;
    assert_eq!(rig.node.call_number(&counter, "count", &[]).await, U256::from(2));
}

#[tokio::test]
async fn the_routes_that_kh_probes_tell_a_good_key_from_a_bad_one() {
    let rig = Rig::start().await;
    assert_eq!(rig.server.get("/api/projects").await.expect_status(200), json!([]));
    assert_eq!(rig.server.get("/api/user").await.json["walletAddress"], rig.wallet.address.to_string());
    let stranger = rig.credential(json!({ "scope": "read", "org": "other" })).await;
    let profile = rig.server.with_credential(&stranger).get("/api/user").await.expect_status(200);
    assert_eq!((&profile["walletAddress"], &profile["organizationId"]), (&json!(null), &json!("other")));
    for path in ["/api/projects", "/api/user"] {
        rig.server.with_credential("kh_wrong").get(path).await.expect_status(401);
    }
}

/// Runs an example, which loses the reply to its first write, then again, and then for more than the wallet holds.
async fn pays_once(rig: &Rig, run: impl AsyncFn(&str, [&str; 4]) -> (i32, String)) {
    let (lossy, mut seen) = (LossyHttp::start(rig.server.url()).await, HashSet::new());
    lossy.drop_replies(move |request| {
        request.headers().get("idempotency-key").is_some_and(|key| seen.insert(key.clone()))
    });
    // Over half of the balance, so that a dry run would fail the second time.
    let (to, amount) = (recipient(0).to_string(), "600.000000000000000001");
    let (code, paid) = run(lossy.url(), ["31337", &to, amount, "invoice 7"]).await;
    let hash = &rig.server.get("/api/execute").await.json["executions"][0]["transactionHash"];
    assert!(code == 0 && lossy.dropped() == 1 && paid.contains(hash.as_str().unwrap()), "{code}: {paid}");
    assert_eq!(run(lossy.url(), ["31337", &to, amount, "invoice 7"]).await, (0, paid));

    let (code, said) = run(lossy.url(), ["31337", &to, amount, "invoice 8"]).await;
    assert!(code == 1 && said.contains("nsufficient"), "{code}: {said}");
    assert_balances(&rig.node, 0..1, ether(amount)).await;
}

/// `script` gives the example's command, as a client of that host.
async fn script_pays_once(rig: &Rig, script: impl Fn(&str) -> Command) {
    pays_once(rig, async |host, arguments| {
        let mut command = script(host);
        command.args(arguments);
        let Output { code, stdout, stderr } = Output::of(command).await;
        (code.unwrap(), if code == Some(0) { stdout } else { stderr })
    })
    .await;
}

#[tokio::test]
async fn the_curl_example_pays_once() {
    let rig = Rig::start().await;
    script_pays_once(&rig, |host| {
        let mut bash = rig.client("bash", ADMIN_KEY);
        bash.env("SENDONCE_HOST", host).arg(checkout().join("examples/first_write.sh"));
        bash
    })
    .await;
}

#[tokio::test]
async fn the_python_example_pays_once() {
    script_pays_once(&Rig::start().await, |host| Library::Python.example(host)).await;
}

#[tokio::test]
async fn the_typescript_example_pays_once() {
    let library = Library::typescript().await;
    script_pays_once(&Rig::start().await, |host| library.example(host)).await;
}

#[tokio::test]
async fn the_rust_example_pays_once() {
    pays_once(&Rig::start().await, async |host, arguments| {
        let client = sendonce_client::Client::new(host, ADMIN_KEY).unwrap();
        first_write::pay(&client, arguments).await.map_or_else(|(code, why)| (code.into(), why), |hash| (0, hash))
    })
    .await;
}

#[tokio::test]
async fn a_transfer_that_is_killed_at_any_moment_and_run_again_pays_once() {
    let rig = Rig::start().await;
    let transfer = |index: usize| {
        let to = recipient(index).to_string();
        rig.server.command(&["ex", "transfer", "--chain", "local", "--to", &to, "--amount", AMOUNT, "--wait"])
    };
    // Gives whether the run had shown its outcome, after which the same command is new work.
    let kill = async |index: usize, moment: &mut (dyn Future<Output = ()> + Unpin)| {
        let mut command = tokio::process::Command::from(transfer(index));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        moment.await;
        child.start_kill().unwrap();
        String::from_utf8_lossy(&child.wait_with_output().await.unwrap().stdout).contains("completed")
    };

    // The worst moment is certain to be met: the transaction is out, and the run knows nothing.
    rig.node.set_automine(false).await;
    let sent = eventually("it is sent", async || rig.node.pending_nonce(rig.wallet.address).await == 1);
    assert!(!kill(0, &mut Box::pin(sent)).await);
    rig.node.set_automine(true).await;
    rig.node.mine(1).await;
    assert!(Output::of(transfer(0)).await.success().stderr.contains("Resuming"));

    // The other moments are spread over as long as a whole run takes, and thickest at its start.
    let began = Instant::now();
    Output::of(transfer(1)).await.success();
    let (whole_run, mut random) = (began.elapsed().min(Duration::from_secs(1)), fastrand::Rng::with_seed(4));
    let moments = (2..KILLS).map(|index| (index, whole_run * random.u32(0..=110).pow(2) / 10_000));
    let kill_and_repeat = async |(index, moment)| {
        if !kill(index, &mut Box::pin(tokio::time::sleep(moment))).await {
            Output::of(transfer(index)).await.success();
        }
    };
    stream::iter(moments).for_each_concurrent(2, kill_and_repeat).await;
    rig.assert_paid_once(0..KILLS).await;
    assert_eq!(rig.node.pending_nonce(rig.wallet.address).await, KILLS as u64);
}

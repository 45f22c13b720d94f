//! `init`, `dev`, `demo`, `backup` and `migrate`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use sendonce_testkit::{Address, Anvil, Api, Output, Port, Postgres, Regtest, Rpc, U256, ether, eventually, recipient};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::rig::{AMOUNT, Rig, assert_balances, key, server};

/// With nothing in its environment, and its temporary files in `folder` too.
fn sendonce(folder: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sendonce"));
    command.env_clear().env("TMPDIR", folder).current_dir(folder).args(args).kill_on_drop(true);
    command.stdin(Stdio::null()).stderr(Stdio::null());
    command
}

fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id().unwrap().cast_signed())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

async fn await_health(api: &Api) {
    eventually("the server", async || api.request(sendonce_testkit::Method::GET, "/healthz").send().await.is_ok())
        .await;
}

#[tokio::test]
async fn init_then_serve_then_pay() {
    let (folder, node, port) = (TempDir::new().unwrap(), Anvil::start().await, Port::reserve());
    let made = Output::of(sendonce(folder.path(), &["init", "--json"])).await.success().json();
    let keystore: Value = serde_json::from_slice(&fs::read(folder.path().join("keystore.json")).unwrap()).unwrap();
    assert_eq!(keystore["address"], text(&made["address"])[2..].to_lowercase(), "geth needs it in this form");
    let files = ["journal.db", "keystore.json", "keystore.password", "sendonce.toml"];
    assert_eq!(names_in(folder.path()), files);
    for name in files {
        assert_eq!(fs::metadata(folder.path().join(name)).unwrap().permissions().mode() & 0o777, 0o600, "{name}");
        let bytes = fs::read(folder.path().join(name)).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains(text(&made["key"])), "{name} holds the admin key");
    }

    // Only the two default ports are changed, as they may be someone else's.
    let config = folder.path().join("sendonce.toml");
    let written = fs::read_to_string(&config).unwrap();
    assert!(
        written.contains("\nversion = 1\n") && written.contains("127.0.0.1:8420") && written.contains("127.0.0.1:8545")
    );
    let moved =
        written.replace("127.0.0.1:8420", &port.address().to_string()).replace("http://127.0.0.1:8545", node.url());
    fs::write(&config, moved).unwrap();
    node.set_balance(text(&made["address"]).parse().unwrap(), ether("1")).await;
    let _server = sendonce(folder.path(), &["serve"]).spawn().unwrap();

    let api = Api::new(&format!("http://{}", port.address()), text(&made["key"]), text(&made["chain"]));
    api.wait_for_state(&api.pay_until_accepted(&key(0), recipient(0), AMOUNT).await, "confirmed").await;
    assert_balances(&node, 0..1, ether(AMOUNT)).await;
}

#[tokio::test]
async fn init_for_bitcoin_under_a_given_password_names_the_address_that_the_server_watches() {
    let (folder, node, port) = (TempDir::new().unwrap(), Regtest::start().await, Port::reserve());
    let (listen, config) = (port.address().to_string(), "new folder/btc.toml");
    let with_password = |args: &[&str]| {
        let mut command = sendonce(folder.path(), args);
        command.env("SENDONCE_KEYSTORE_PASSWORD", "a test password").args(["--config", config]);
        command
    };
    let init = with_password(&["init", "--bitcoin", "regtest", "--rpc", node.url(), "--listen", &listen, "--json"]);
    let made = Output::of(init).await.success().json();
    assert_eq!(names_in(&folder.path().join("new folder")), ["btc.toml", "journal.db", "keystore.json"]);
    assert_eq!(made["nextCommand"], "sendonce serve --config 'new folder/btc.toml'");

    let address: bdk_wallet::bitcoin::Address<_> = text(&made["address"]).parse().unwrap();
    node.fund(&address.assume_checked().script_pubkey(), 50_000_000).await;
    let _server = with_password(&["serve"]).spawn().unwrap();
    let api = Api::new(&format!("http://{listen}"), text(&made["key"]), "btc");
    await_health(&api).await;
    eventually("the deposit", async || api.get("/api/wallets").await.json["wallets"][0]["balance"] == "0.5").await;
}

#[tokio::test]
async fn init_overwrites_nothing_and_leaves_nothing_half_made() {
    for taken in ["sendonce.toml", "keystore.json", "keystore.password", "journal.db", "journal.db-wal"] {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join(taken), "precious").unwrap();
        let refused = Output::of(sendonce(folder.path(), &["init"])).await;
        assert!(refused.code == Some(1) && refused.stderr.contains(taken), "{refused:?}");
        assert_eq!(names_in(folder.path()), [taken]);
        assert_eq!(fs::read_to_string(folder.path().join(taken)).unwrap(), "precious");
    }
    // This is found out only after the keystore has been made.
    let folder = TempDir::new().unwrap();
    let args = ["init", "--chain-id", "8453", "--rpc", "ftp://127.0.0.1/secret", "--config", "a/b/sendonce.toml"];
    let refused = Output::of(sendonce(folder.path(), &args)).await;
    assert!(
        refused.code == Some(2) && refused.stderr.contains("rpc") && !refused.stderr.contains("secret"),
        "{refused:?}"
    );
    assert_eq!(names_in(folder.path()), [""; 0]);
}

#[tokio::test]
async fn the_demo_passes_and_leaves_nothing_behind() {
    let folder = TempDir::new().unwrap();
    let mut demo = sendonce(folder.path(), &["demo", "--json"]);
    let demo = demo.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let group = pid(&demo);
    let output = demo.wait_with_output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(
        [&result["asked"], &result["paidOnce"], &result["transactions"], &result["recovered"]],
        [60; 4],
        "{result}"
    );
    for fault in ["repliesLost", "unansweredAtKill", "falseErrors", "requestsRepeated"] {
        assert!(result[fault].as_u64().unwrap() > 0, "{result}");
    }
    assert!(killpg(group, None).is_err(), "a process is left");
    assert_eq!(names_in(folder.path()), [""; 0]);
}

#[tokio::test]
async fn an_interrupted_demo_leaves_nothing_behind() {
    let folder = TempDir::new().unwrap();
    let mut demo = sendonce(folder.path(), &["demo"]).process_group(0).stdout(Stdio::piped()).spawn().unwrap();
    let (group, mut story) = (pid(&demo), BufReader::new(demo.stdout.take().unwrap()).lines());
    // The story begins once the server runs. Only the demo is signalled, so it has to end that server itself.
    story.next_line().await.unwrap().unwrap();
    kill(group, Signal::SIGINT).unwrap();
    assert_eq!(demo.wait().await.unwrap().code(), Some(1));
    assert!(killpg(group, None).is_err(), "a process is left");
    assert_eq!(names_in(folder.path()), [""; 0]);
}

#[tokio::test]
async fn the_command_that_dev_prints_pays_as_pasted_with_and_without_chaos() {
    for chaos in [&[][..], &["--chaos"]] {
        let (folder, home) = (TempDir::new().unwrap(), TempDir::new().unwrap());
        let mut dev = sendonce(folder.path(), &["dev", "--listen", "127.0.0.1:0"]);
        let mut dev = dev.args(chaos).stdout(Stdio::piped()).spawn().unwrap();
        let (mut lines, mut printed) = (BufReader::new(dev.stdout.take().unwrap()).lines(), Vec::<String>::new());
        while !printed.last().is_some_and(|line| line.starts_with("Ctrl-C")) {
            printed.push(lines.next_line().await.unwrap().expect("dev goes on"));
        }
        let line_with = |part: &str| printed.iter().find(|line| line.contains(part)).unwrap();

        let mut shell = Command::new("/bin/sh");
        shell.env_clear().env("HOME", home.path()).args(["-c", line_with(" ex transfer ")]);
        Output::of(shell).await.success();
        let rpc = Rpc::new(line_with("RPC URL").rsplit(' ').next().unwrap());
        let balance = rpc.rpc("eth_getBalance", json!([Address::repeat_byte(0x11), "latest"])).await;
        assert_eq!(text(&balance).parse::<U256>().unwrap(), ether("0.1"));

        kill(pid(&dev), Signal::SIGINT).unwrap();
        assert!(dev.wait().await.unwrap().success());
        assert_eq!(names_in(folder.path()), [""; 0]);
    }
}

#[tokio::test]
async fn a_restored_backup_pauses_its_wallet_and_then_pays_nobody_twice() {
    let node = Anvil::start().await;
    let server = server().evm(node.url(), &node.funded_wallet().await).sqlite().start().await;
    let pay = async |index| server.pay_until_accepted(&key(index), recipient(index), AMOUNT).await;
    let first = pay(0).await;
    server.wait_for_state(&first, "confirmed").await;
    server.cli(&["backup", "copy.db"]).await.success();
    assert_eq!(server.cli(&["backup", "copy.db"]).await.code, Some(1), "a backup was overwritten");
    let lost = server.wait_for_state(&pay(1).await, "confirmed").await;

    server.delete_journal().await;
    fs::copy(server.folder().join("copy.db"), server.folder().join("journal.db")).unwrap();
    server.restart().await;
    let wallet = async || server.get("/api/wallets").await.json["wallets"][0].clone();
    eventually("the lost payment to be found", async || wallet().await["unexplainedCount"] == 1).await;
    assert_eq!(server.transfer(&key(1), recipient(1), AMOUNT).await.expect_status(503)["code"], "wallet_paused");
    assert_eq!(pay(0).await, first);

    let unpaused = server.cli(&["wallet", "unpause", "main", "--yes"]).await.success();
    assert!(unpaused.stdout.contains(text(&lost["transactionHash"])), "{unpaused:?}");
    let again = pay(1).await;
    assert_eq!(server.wait_for_state(&again, "confirmed").await["transactionHash"], lost["transactionHash"]);
    server.wait_for_state(&pay(2).await, "confirmed").await;
    assert_balances(&node, 0..3, ether(AMOUNT)).await;
    let report = server.cli(&["audit", "--json"]).await.success().json();
    assert_eq!([&report["verified"], &report["recovered"]], [3, 1], "{report:#}");
}

#[tokio::test]
async fn a_paused_wallet_takes_no_new_key_until_it_is_unpaused() {
    let rig = Rig::start().await;
    rig.server.cli(&["wallet", "pause", "main"]).await.success();
    rig.server.restart().await;
    eventually("the pause", async || {
        rig.server.transfer(&key(0), recipient(0), AMOUNT).await.json["code"] == "wallet_paused"
    })
    .await;
    assert_eq!(rig.node.pending_nonce(rig.wallet.address).await, 0);
    rig.server.cli(&["wallet", "unpause", "main", "--yes"]).await.success();
    rig.server.wait_for_state(&rig.pay(0).await, "confirmed").await;
    rig.assert_paid_once(0..1).await;
}

#[tokio::test]
async fn migrating_to_postgres_keeps_both_kinds_of_key_and_retires_the_file() {
    let (node, postgres) = (Anvil::start().await, Postgres::start().await);
    let server = server().evm(node.url(), &node.funded_wallet().await).sqlite().start().await;
    let created = server.cli(&["key", "create", "--name", "payer", "--scope", "write", "--no-cap", "--json"]).await;
    let payer = server.with_credential(text(&created.success().json()["key"]));
    let pay = async |index| payer.pay_until_accepted(&key(index), recipient(index), AMOUNT).await;
    let first = pay(0).await;
    payer.wait_for_state(&first, "confirmed").await;

    let url = postgres.new_database().await;
    let early = server.cli(&["migrate", "--to", &url]).await;
    assert!(early.code == Some(1) && early.stderr.contains("stop it first"), "{early:?}");
    server.terminate().await;
    server.cli(&["migrate", "--to", &url]).await.success();
    let retired = server.cli(&["serve"]).await;
    assert!(retired.code == Some(1) && retired.stderr.contains("moved to PostgreSQL"), "{retired:?}");

    server.reconfigure(&format!("database = '{url}'"));
    server.restart().await;
    assert_eq!(pay(0).await, first);
    payer.wait_for_state(&pay(1).await, "confirmed").await;
    assert_balances(&node, 0..2, ether(AMOUNT)).await;
    assert_eq!(server.cli(&["audit", "--json"]).await.success().json()["verified"], 2);
}

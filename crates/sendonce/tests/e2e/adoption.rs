//! `init` on a wallet that is in use, or whose journal was lost.

use std::fs;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sendonce_sandbox::{OutsideTx, Sandbox};
use sendonce_testkit::{
    Action, Api, Output, Port, Proxy, Regtest, Wallet, bitcoin_recipient, ether, eventually, recipient, tools,
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::audit::assert_lists;
use crate::faults::stage::sandbox;
use crate::rig::{AMOUNT, key, with};

/// A folder in which someone follows the manual.
struct Desk {
    folder: TempDir,
    port: Port,
    proxy: Proxy,
    chain: Sandbox,
    wallet: Wallet,
}

impl Desk {
    async fn new() -> Self {
        let (chain, wallet) = (sandbox(|_| {}), Wallet::random());
        chain.fund(wallet.address, ether("10").to());
        Self {
            folder: TempDir::new().unwrap(),
            port: Port::reserve(),
            proxy: Proxy::start(&chain.url()).await,
            chain,
            wallet,
        }
    }

    fn pay_with_another_tool(&self, index: usize) -> String {
        let payment = OutsideTx::pay(recipient(index), ether(AMOUNT).to());
        self.chain.transact(self.wallet.private_key.parse().unwrap(), payment).unwrap().hash.to_string()
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(tools::binary(env!("CARGO_BIN_EXE_sendonce")));
        command.env_clear().env("HOT_WALLET_KEY", &self.wallet.private_key).current_dir(&self.folder);
        command.args(arguments).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    fn init_command(&self, flags: &[&str]) -> Command {
        let listen = self.port.address().to_string();
        let mut command = self.command(&["init", "--chain-id", "31337", "--rpc", self.proxy.url(), "--json"]);
        command.args(["--listen", &listen]).args(flags);
        command
    }

    async fn init(&self, flags: &[&str]) -> Output {
        Output::of(self.init_command(flags)).await
    }

    fn serve(&self, made: &Value) -> (Child, Api) {
        let [key, chain] = ["key", "chain"].map(|field| made[field].as_str().unwrap());
        let api = Api::new(&format!("http://{}", self.port.address()), key, chain);
        (self.command(&["serve"]).stderr(Stdio::null()).spawn().unwrap(), api)
    }

    async fn audit(&self, exit_code: i32) -> Value {
        let output = Output::of(self.command(&["audit", "--json"])).await;
        assert_eq!(output.code, Some(exit_code), "{output:?}");
        output.json()
    }

    /// How many times each of the first recipients has been paid.
    fn payments(&self, recipients: usize) -> Vec<u64> {
        (0..recipients).map(|index| (self.chain.balance(recipient(index)) / ether(AMOUNT)).to()).collect()
    }

    fn lose_all_but_the_keystore(&self) {
        for file in fs::read_dir(&self.folder).unwrap().flatten() {
            if !file.file_name().to_string_lossy().starts_with("keystore.") {
                fs::remove_file(file.path()).unwrap();
            }
        }
    }

    fn is_empty(&self) -> bool {
        fs::read_dir(&self.folder).unwrap().next().is_none()
    }
}

const ADOPT: [&str; 3] = ["--private-key-env", "HOT_WALLET_KEY", "--yes"];

/// Gives the transaction's hash.
async fn pay(api: &Api, index: usize) -> Value {
    let id = api.pay_until_accepted(&key(index), recipient(index), AMOUNT).await;
    let mut status =
        api.wait_for(&id, |status| status["pollIntervalHint"] == 0 || status["state"] == "uncertain").await;
    assert_eq!(status["state"], "confirmed", "{status}");
    status["transactionHash"].take()
}

#[tokio::test]
async fn the_history_of_an_adopted_wallet_is_shown_and_then_neither_holds_payments_nor_fails_the_audit() {
    let desk = Desk::new().await;
    let past = [0, 1].map(|index| desk.pay_with_another_tool(index));
    let unanswered = desk.init(&ADOPT[..2]).await;
    assert_eq!(unanswered.code, Some(2), "{unanswered:?}");
    let shown_at = past.each_ref().map(|hash| unanswered.stderr.find(hash).unwrap());
    assert!(shown_at.is_sorted() && unanswered.stderr.contains("sends 0.001 ETH to"), "{unanswered:?}");
    assert!(desk.is_empty());

    let made = desk.init(&ADOPT).await.success().json();
    assert_eq!(made["adopted"], json!({ "dismissed": 2, "holding": 0, "marked": 0, "paused": false }));
    desk.audit(0).await;
    let (_server, api) = desk.serve(&made);
    pay(&api, 0).await;
    assert_eq!(desk.payments(2), [2, 1]);
    assert_eq!(desk.audit(0).await["verified"], 1);
}

#[tokio::test]
async fn a_history_that_is_not_dismissed_holds_an_equal_payment_and_no_other() {
    let desk = Desk::new().await;
    desk.pay_with_another_tool(0);
    let made = desk.init(&["--private-key-env", "HOT_WALLET_KEY", "--dismiss-none"]).await.success().json();
    let (_server, api) = desk.serve(&made);
    let held = api.pay_until_accepted(&key(0), recipient(0), AMOUNT).await;
    assert_eq!(api.wait_for_state(&held, "uncertain").await["reason"], "possibly_paid_before");
    pay(&api, 1).await;
    assert_eq!(desk.payments(2), [1, 1]);
}

#[tokio::test]
async fn after_a_lost_disk_the_same_command_keeps_marked_payments_for_their_keys_and_the_audit_verifies_them() {
    let desk = Desk::new().await;
    let made = desk.init(&[]).await.success().json();
    desk.chain.fund(made["address"].as_str().unwrap().parse().unwrap(), ether("1").to());
    let (mut server, api) = desk.serve(&made);
    let originals = [pay(&api, 0).await, pay(&api, 1).await];
    server.kill().await.unwrap();
    desk.lose_all_but_the_keystore();

    let again = desk.init(&["--keystore", "keystore.json", "--yes"]).await.success().json();
    assert_eq!(again["address"], made["address"]);
    assert_eq!(again["adopted"], json!({ "dismissed": 0, "holding": 0, "marked": 2, "paused": false }));
    assert_lists(&desk.audit(1).await["differences"], &[originals[0].as_str().unwrap(), "has not come back"]);
    let (mut server, api) = desk.serve(&again);
    assert_eq!([pay(&api, 0).await, pay(&api, 1).await], originals);
    pay(&api, 2).await;
    assert_eq!(desk.payments(3), [1, 1, 1]);
    let report = desk.audit(0).await;
    assert_eq!([&report["verified"], &report["recovered"], &report["notes"]["count"]], [3, 2, 0], "{report:#}");

    server.kill().await.unwrap();
    let changes = [
        ("eth_getTransactionByHash", json!({ "value": "0x1" }), "not the recorded action"),
        ("eth_getTransactionReceipt", json!({ "status": "0x0" }), "the chain says"),
    ];
    for (method, change, finding) in changes {
        desk.proxy.on_method(method, move |_| {
            let change = change.clone();
            Action::rewrite(move |result| with(&result, change))
        });
        assert_lists(&desk.audit(1).await["differences"], &[originals[1].as_str().unwrap(), finding]);
    }
}

#[tokio::test]
async fn a_marked_payment_is_not_dismissed_with_more_outside_ones_than_can_be_listed() {
    const OUTSIDE: usize = 120;
    let desk = Desk::new().await;
    let (mut server, api) = desk.serve(&desk.init(&ADOPT).await.success().json());
    let original = pay(&api, 0).await;
    server.kill().await.unwrap();
    for _ in 0..OUTSIDE {
        desk.pay_with_another_tool(1);
    }
    desk.lose_all_but_the_keystore();

    let made = desk.init(&ADOPT).await.success().json();
    assert_eq!(made["adopted"], json!({ "dismissed": OUTSIDE, "holding": 0, "marked": 1, "paused": false }));
    let (_server, api) = desk.serve(&made);
    assert_eq!(pay(&api, 0).await, original);
    pay(&api, 1).await;
    assert_eq!(desk.payments(2), [1, OUTSIDE as u64 + 1]);
    desk.audit(0).await;
}

#[tokio::test]
async fn on_bitcoin_a_lost_journals_payment_that_is_not_dismissed_is_not_made_again() {
    let (desk, node) = (Desk::new().await, Regtest::start().await);
    let listen = desk.port.address().to_string();
    let init = async |flags: &[&str]| {
        let arguments = ["init", "--bitcoin", "regtest", "--rpc", node.url(), "--listen", &listen, "--json"];
        Output::of(desk.command(&[&arguments, flags].concat())).await.success().json()
    };
    let made = init(&[]).await;
    let address: bdk_wallet::bitcoin::Address<_> = made["address"].as_str().unwrap().parse().unwrap();
    node.fund(&address.assume_checked().script_pubkey(), 50_000_000).await;
    node.mine(6).await;
    let (mut server, api) = desk.serve(&made);
    let id = api.pay_until_accepted(&key(0), bitcoin_recipient(0), AMOUNT).await;
    api.wait_for_state(&id, "sent_unmined").await;
    server.kill().await.unwrap();
    node.mine(6).await;
    desk.lose_all_but_the_keystore();

    let again = init(&["--keystore", "keystore.json", "--dismiss-none", "--yes"]).await;
    assert_eq!(again["adopted"], json!({ "dismissed": 0, "holding": 1, "marked": 0, "paused": false }));
    let (_server, api) = desk.serve(&again);
    let held = api.pay_until_accepted(&key(0), bitcoin_recipient(0), AMOUNT).await;
    assert_eq!(api.wait_for_state(&held, "uncertain").await["reason"], "possibly_paid_before");
    node.mine(1).await;
    assert_eq!(node.utxos(&bitcoin_recipient(0).script_pubkey()).await.len(), 1);
}

#[tokio::test]
async fn a_reading_that_does_not_end_can_be_stopped_with_nothing_written_and_then_waived() {
    let desk = Desk::new().await;
    desk.pay_with_another_tool(0);
    desk.proxy.set_rule(|call| match call.method.as_str() {
        "eth_getBlockByNumber" if call.params[1] == true => Action::rewrite(|_| Value::Null),
        _ => Action::Forward,
    });
    let mut reading = desk.init_command(&ADOPT).stderr(Stdio::null()).spawn().unwrap();
    eventually("the reading", async || desk.proxy.count("eth_getTransactionCount") > 2).await;
    kill(Pid::from_raw(reading.id().unwrap().cast_signed()), Signal::SIGINT).unwrap();
    assert_eq!(reading.wait().await.unwrap().code(), Some(1));
    assert!(desk.is_empty());

    let made = desk.init(&[&ADOPT[..], &["--waive-reading"]].concat()).await.success().json();
    assert!(made["adopted"]["notRead"].is_string(), "{made}");
    let (_server, api) = desk.serve(&made);
    pay(&api, 1).await;
    assert_eq!(desk.payments(2), [1, 1]);
    desk.audit(0).await;
}

#[tokio::test]
async fn a_key_that_cannot_be_used_is_refused_by_its_flag_and_never_repeated() {
    let desk = Desk::new().await;
    let mistakes: [(&[&str], &str); 3] = [
        (&["--private-key-env", &desk.wallet.private_key], "--private-key-env"),
        (&["--keystore", "missing.json"], "--keystore"),
        (&["--waive-reading"], "--keystore"),
    ];
    for (flags, named) in mistakes {
        let refused = desk.init(flags).await;
        assert!(refused.code == Some(2) && refused.stderr.contains(named), "{refused:?}");
        assert!(!refused.stderr.contains(&desk.wallet.private_key) && desk.is_empty());
    }
}

//! The `sh` blocks of each page in `docs/guides`, run as they are written against `sendonce dev`.

use std::process::Stdio;

use sendonce_testkit::tools::{binary, checkout};
use sendonce_testkit::{Address, Output, PATIENCE, Rpc, U256};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

/// One TEST, in base units.
const TEST: u64 = 1_000_000;
const BALANCE_OF: &str = "0x70a08231";

/// The guide's `sh` blocks, as one script.
fn script(guide: &str) -> String {
    let page = std::fs::read_to_string(checkout().join("docs/guides").join(guide)).unwrap();
    page.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
}

/// What `dev --json` prints once it is serving.
async fn announcement(dev: &mut Child) -> Value {
    let (mut lines, mut printed) = (BufReader::new(dev.stdout.as_mut().unwrap()).lines(), String::new());
    loop {
        printed.push_str(&lines.next_line().await.unwrap().expect("dev goes on"));
        if let Ok(running) = serde_json::from_str(&printed) {
            return running;
        }
    }
}

/// Runs the guide, and checks what each recipient then holds of TEST. A recipient is the byte that its address repeats.
async fn assert_pays(guide: &str, payments: &[(u8, u64)]) {
    let folder = TempDir::new().unwrap();
    let sendonce = folder.path().join("sendonce");
    std::os::unix::fs::symlink(binary(env!("CARGO_BIN_EXE_sendonce")).canonicalize().unwrap(), &sendonce).unwrap();

    let mut dev = Command::new(&sendonce);
    dev.args(["dev", "--listen", "127.0.0.1:0", "--json"]).env_clear().env("TMPDIR", folder.path());
    let mut dev =
        dev.stdin(Stdio::null()).stderr(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let running = tokio::time::timeout(PATIENCE, announcement(&mut dev)).await.expect("dev starts");
    let field = |name: &str| running[name].as_str().unwrap().to_owned();

    let path = format!("{}:{}", folder.path().display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("bash");
    shell.env_clear().env("PATH", path).env("HOME", folder.path()).current_dir(folder.path());
    shell.env("SENDONCE_HOST", field("host")).env("SENDONCE_API_KEY", field("key"));
    shell.args(["-euxo", "pipefail", "-c"]).arg(script(guide));
    Output::of(shell).await.success();

    let rpc = Rpc::new(&field("rpc"));
    for &(byte, amount) in payments {
        let recipient = Address::repeat_byte(byte);
        let word = recipient.into_word().to_string();
        let balance_of = format!("{BALANCE_OF}{}", word.trim_start_matches("0x"));
        let held = rpc.rpc("eth_call", json!([{ "to": field("token"), "data": balance_of }, "latest"])).await;
        assert_eq!(held.as_str().unwrap().parse::<U256>().unwrap(), U256::from(amount), "the balance of {recipient}");
    }
    dev.kill().await.unwrap();
}

#[tokio::test]
async fn the_back_end_guide_pays_its_invoice_once() {
    assert_pays("back-end.md", &[(0x11, 250 * TEST)]).await;
}

#[tokio::test]
async fn the_agent_guide_pays_only_what_is_allowed_or_approved() {
    assert_pays("agent.md", &[(0x22, (15 + 10) * TEST)]).await;
}

#[tokio::test]
async fn the_payroll_guide_pays_each_row_once() {
    assert_pays("payroll.md", &[(0x33, 1_250 * TEST + TEST / 2), (0x44, 900 * TEST)]).await;
}

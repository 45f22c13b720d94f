//! `pay` and `ex export` against a real server.

use std::ops::Range;
use std::process::Stdio;
use std::time::Duration;

use sendonce_testkit::{
    Action, Answer, Api, BitcoinWallet, Contract, Fault, Method, Output, Regtest, Reply, Server, U256,
    bitcoin_recipient, ether, eventually, recipient,
};
use serde_json::json;
use tempfile::TempDir;

use crate::rig::{AMOUNT, Rig, TRANSFER, assert_balances, exported, server, with};

/// `pay` on a sheet, from a state folder that has never been used.
pub fn pay_command(server: &Server, chain: &str, batch: &str, sheet: &[u8]) -> tokio::process::Command {
    let folder = TempDir::new_in(server.folder()).unwrap().keep();
    std::fs::write(folder.join("sheet.csv"), sheet).unwrap();
    let mut command = server.command(&["pay", "sheet.csv", "--chain", chain, "--batch", batch, "--yes", "--json"]);
    command.env("XDG_STATE_HOME", &folder).env("HOME", &folder).current_dir(&folder);
    command.into()
}

async fn pay(rig: &Rig, batch: &str, sheet: impl AsRef<[u8]>) -> Output {
    Output::of(pay_command(&rig.server, "local", batch, sheet.as_ref())).await
}

pub async fn submit(api: &Api, query: &str, sheet: &str) -> Reply {
    Reply::to(api.request(Method::POST, &format!("/api/batches?{query}")).body(sheet.to_owned())).await.unwrap()
}

fn rows(recipients: impl Iterator<Item = usize>, amount: &str, token: &str) -> String {
    recipients.map(|index| format!("{},{amount},{token}\n", recipient(index))).collect()
}

fn sheet(rows: &str) -> String {
    format!("recipient,amount,token\n{rows}")
}

pub fn coin_sheet(recipients: impl Iterator<Item = usize>) -> String {
    sheet(&rows(recipients, AMOUNT, ""))
}

fn utf16(text: &str, bytes_of: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes_of).collect()
}

async fn assert_token_balances(rig: &Rig, token: &Contract, recipients: Range<usize>, each: u64) {
    let owners: Vec<_> = recipients.map(recipient).collect();
    assert_eq!(rig.node.token_balances(token, &owners).await, vec![U256::from(each); owners.len()]);
}

async fn sent(rig: &Rig) -> u64 {
    rig.node.pending_nonce(rig.wallet.address).await
}

#[tokio::test]
async fn a_sheet_pays_the_same_however_it_was_saved() {
    let rig = Rig::start().await;
    let token = rig.token().await;
    rig.node.send(&token, "mint", &[&rig.wallet.address, &100_000_000_000u64]).await;
    let utf8: fn(&str) -> Vec<u8> = |text| text.into();
    let clean = "recipient,amount,token\n@TO,0.2,\n@TO,1250.5,@TOKEN\n";
    let ways = [
        (clean, utf8),
        ("recipient;amount;token\r\n@TO;0,2;\r\n@TO;1.250,5;@TOKEN\r\n", utf8),
        ("recipient\tamount\ttoken\n@TO\t0.2\t\n@TO\t1,250.5\t@TOKEN", utf8),
        ("recipient,amount,token\n@TO,\"0,2\",\n@TO,\"1250,50\",@TOKEN\n", utf8),
        (clean, |text| format!("\u{feff}{text}").into()),
        ("To\tAmount\tToken\r\n@TO\t0,2\t\r\n@TO\t1250,5\t@TOKEN\r\n", |text| utf16(text, u16::to_le_bytes)),
        (clean, |text| utf16(text, u16::to_be_bytes)),
        ("Payouts for March,,\n\nrecipient,amount,token\n,,\n@TO,0.2,\n\n@TO,1250.5,@TOKEN\n,,\n", utf8),
        ("No.,Name,TOKEN,AMOUNT,ADDRESS,Hours\n1,\"Café, Ltd\",,0.2,@TO,8\n2,x,@TOKEN,1250.5,@TO,40\n", utf8),
        (" to , amount , token \n  @TO ,  0.2 , \n @TO\u{a0}, 1250.5 , @TOKEN \n", utf8),
        ("recipient,amount,token\n@TO,2E-01,\n@TO,1.2505E+03,@TOKEN\n", utf8),
    ];
    for (index, (text, save)) in ways.iter().enumerate() {
        let text = text.replace("@TOKEN", &token.address.to_string()).replace("@TO", &recipient(index).to_string());
        pay(&rig, "march", save(&text)).await.success();
    }
    assert_balances(&rig.node, 0..ways.len(), ether("0.2")).await;
    assert_token_balances(&rig, &token, 0..ways.len(), 1_250_500_000).await;
    assert_eq!(sent(&rig).await, 2 * ways.len() as u64);
}

#[tokio::test]
async fn a_bitcoin_sheet_is_paid_once_whichever_way_it_was_saved() {
    let (node, wallet) = (Regtest::start().await, BitcoinWallet::random());
    node.fund(&wallet.script, 100_000_000).await;
    let server = server().bitcoin(node.url(), &wallet.descriptor).start().await;
    let [a, b, c] = [0, 1, 2].map(bitcoin_recipient);
    let saved = utf16(&format!("Payouts\r\nAddress;Amount\r\n{a};0,2\r\n{b};1E-03\r\n"), u16::to_le_bytes);
    let extended = format!("recipient,amount\n{c},0.00012345\n{b},0.001\n{a},0.2\n");
    let mine = async {
        loop {
            eventually("a transaction to mine", async || !node.mempool().await.is_empty()).await;
            node.mine(1).await;
        }
    };
    let runs = async {
        for sheet in [&saved, extended.as_bytes()] {
            Output::of(pay_command(&server, "btc", "march", sheet)).await.success();
        }
    };
    tokio::select! {
        () = runs => {}
        _ = mine => {}
    }
    node.mine(1).await;
    let held = node.utxos_of_each(&[a, b, c].map(|address| address.script_pubkey())).await;
    let held: Vec<Vec<u64>> = held.iter().map(|coins| coins.iter().map(|coin| coin.sats).collect()).collect();
    assert_eq!(held, [[20_000_000], [100_000], [12_345]]);
}

#[tokio::test]
async fn one_bad_row_pays_nobody() {
    let rig = Rig::start().await;
    let token = rig.token().await.address.to_string();
    let good = rows(0..3, AMOUNT, "");
    for bad in [
        "0x1234,1,\n".into(),
        rows(3..4, "\"1,000.5.0\"", ""),
        rows(0..1, AMOUNT, ""),
        // Only the chain can tell these: too many decimals, more than is held, and an address that is no token.
        rows(3..4, "0.0000001", &token),
        rows(3..4, "1000.000001", &token),
        rows(3..4, "1", &recipient(9).to_string()),
    ] {
        let refused = pay(&rig, "march", sheet(&format!("{good}{bad}"))).await;
        assert_eq!((refused.code, &refused.json()["faults"][0]["line"]), (Some(1), &json!(5)), "{refused:?}");
    }
    let two_ways = pay(&rig, "march", format!("to;amount\n{};1,000\n", recipient(0))).await;
    assert_eq!((two_ways.code, &two_ways.json()["faults"][0]["line"]), (Some(1), &json!(2)), "{two_ways:?}");
    let too_much_in_all = pay(&rig, "march", sheet(&rows(0..3, "400", &token))).await;
    assert!(too_much_in_all.code == Some(1) && too_much_in_all.stdout.contains("too low"), "{too_much_in_all:?}");
    assert!(exported(&rig.server).await.is_empty());
    assert_eq!(sent(&rig).await, 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn ten_thousand_rows_killed_halfway_and_run_again_are_each_paid_once() {
    const ROWS: usize = 10_000;
    let rig = Rig::with(&["--block-time", "0.5"], "").await;
    let sheet = coin_sheet(0..ROWS);
    // With no limit on the whole run: `pay` gives up by itself when it makes no progress.
    let start = || {
        let mut command = pay_command(&rig.server, "local", "large", sheet.as_bytes());
        command.args(["--timeout", "2m"]).stdout(Stdio::null()).stderr(Stdio::piped());
        command.kill_on_drop(true).spawn().unwrap()
    };

    let mut first = start();
    while sent(&rig).await == 0 {
        assert!(first.try_wait().unwrap().is_none(), "{:?}", first.wait_with_output().await);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    first.kill().await.unwrap();
    rig.server.restart().await;
    let counts = rig.server.get("/api/batches/progress?batch=large").await.expect_status(200)["counts"].take();
    let accepted: u64 = counts.as_object().unwrap().values().map(|rows| rows.as_u64().unwrap()).sum();
    assert_eq!(accepted, ROWS as u64, "a sheet is accepted whole");

    let second = start().wait_with_output().await.unwrap();
    assert!(second.status.success(), "{second:?}");
    rig.assert_paid_once(0..ROWS).await;
    assert_eq!(sent(&rig).await, ROWS as u64);
}

#[tokio::test]
async fn a_sheet_that_was_sorted_saved_again_or_extended_pays_only_what_is_new() {
    let rig = Rig::start().await;
    pay(&rig, "march", coin_sheet(0..5)).await.success();
    pay(&rig, "march", coin_sheet((0..5).rev())).await.success();
    let saved_again = coin_sheet(0..5).to_lowercase().replace(',', ";").replace(AMOUNT, "0,0010").replace('\n', "\r\n");
    pay(&rig, "March", utf16(&saved_again, u16::to_le_bytes)).await.success();
    assert_eq!(sent(&rig).await, 5);

    pay(&rig, "march", coin_sheet([6, 2, 0, 5, 4, 1, 3, 7].into_iter())).await.success();
    rig.assert_paid_once(0..8).await;
    assert_eq!(sent(&rig).await, 8);
}

#[tokio::test]
async fn a_changed_amount_is_refused_and_the_new_rows_wait() {
    let rig = Rig::start().await;
    pay(&rig, "march", coin_sheet(0..2)).await.success();
    let changed = pay(&rig, "march", coin_sheet([0, 2].into_iter()) + &rows(1..2, "0.002", "")).await;
    assert_eq!((changed.code, &changed.json()["faults"][0]["line"]), (Some(1), &json!(4)), "{changed:?}");
    assert_eq!(exported(&rig.server).await.len(), 2);
    rig.assert_paid_once(0..2).await;
}

#[tokio::test]
async fn a_failed_row_counts_as_paid_once_it_has_been_retried() {
    let rig = Rig::with(&["--slots-in-an-epoch", "1"], "").await;
    let token = rig.token().await;
    let sheet = sheet(&rows(0..1, "1", &token.address.to_string()));
    rig.proxy.on_send(|_| Action::Answer(Answer::error("not now")));
    let spoil = async {
        eventually("it has been signed", async || !rig.proxy.raw_transactions().is_empty()).await;
        rig.node.send(&token, "setReverts", &[&true]).await;
        rig.proxy.heal();
    };
    let (failed, ()) = tokio::join!(pay(&rig, "march", &sheet), spoil);
    let row = &failed.json()["rows"][0];
    assert_eq!((failed.code, &row["result"]), (Some(1), &json!("failed")), "{failed:?}");

    rig.node.send(&token, "setReverts", &[&false]).await;
    rig.node.mine(3).await;
    let id = row["executionId"].as_str().unwrap();
    rig.server.wait_for(id, |status| status["final"] == true).await;
    assert_eq!(pay(&rig, "march", &sheet).await.code, Some(1), "running it again resends nothing");
    assert_token_balances(&rig, &token, 0..1, 0).await;

    rig.server.cli(&["retry", id, "--note", "the token works again", "--yes"]).await.success();
    assert_eq!(pay(&rig, "march", &sheet).await.success().json()["counts"], json!({ "paid": 1 }));
    assert_token_balances(&rig, &token, 0..1, 1_000_000).await;
}

#[tokio::test]
async fn the_result_sheet_appears_at_the_end_and_nothing_before_it() {
    let rig = Rig::start().await;
    let mut command = pay_command(&rig.server, "local", "march", coin_sheet(0..1).as_bytes());
    command.args(["--out", "results.csv"]);
    let folder = command.as_std().get_current_dir().unwrap().to_owned();
    rig.proxy.on_send(|_| Action::Answer(Answer::error("not now")));
    let look = async {
        eventually("it has been signed", async || !rig.proxy.raw_transactions().is_empty()).await;
        let files = std::fs::read_dir(&folder).unwrap().count();
        rig.proxy.heal();
        files
    };
    let (paid, files_meanwhile) = tokio::join!(Output::of(command), look);
    assert_eq!(files_meanwhile, 1, "a kill would leave more than the sheet behind");
    let id = paid.success().json()["rows"][0]["executionId"].clone();
    let results = std::fs::read_to_string(folder.join("results.csv")).unwrap();
    assert!(results.contains(&format!("2,\"{}\",{AMOUNT},\"\",\"paid\",{id}", recipient(0))), "{results}");
}

#[tokio::test]
async fn a_sheet_that_nearly_empties_the_wallet_is_paid_whole() {
    let rig = Rig::with(&["--block-time", "0.1"], "").await;
    let token = rig.token().await;
    pay(&rig, "march", sheet(&rows(0..600, "1.666666", &token.address.to_string()))).await.success();
    assert_token_balances(&rig, &token, 0..600, 1_666_666).await;
}

#[tokio::test]
async fn after_a_restored_or_lost_journal_a_paid_sheet_pays_nobody_twice() {
    let rig = Rig::start().await;
    let token = rig.token().await;
    let up_to = |end| coin_sheet(0..end) + &rows(0..end, "2", &token.address.to_string());
    pay(&rig, "march", up_to(3)).await.success();
    let snapshot = rig.server.snapshot_journal().await;
    pay(&rig, "march", up_to(6)).await.success();

    // Each time the sheet has also gained a recipient, who is paid.
    for (snapshot, end) in [(Some(&snapshot), 7), (None, 8)] {
        match snapshot {
            Some(snapshot) => rig.server.restore_journal(snapshot).await,
            None => rig.server.delete_journal().await,
        }
        // The node is slow to answer, so the operator is there before the wallet has paused.
        rig.proxy.set_fault(Fault::Delay(Duration::from_millis(300)));
        rig.server.restart().await;
        rig.server.cli(&["wallet", "unpause", "main", "--yes"]).await.success();
        rig.proxy.heal();
        assert_eq!(pay(&rig, "march", up_to(end)).await.success().json()["counts"], json!({ "paid": 2 * end }));
        rig.assert_paid_once(0..end).await;
        assert_token_balances(&rig, &token, 0..end, 2_000_000).await;
    }
}

#[tokio::test]
async fn hostile_text_stays_text_in_an_export() {
    let rig = Rig::start().await;
    let texts = ["=1+1", " @SUM(A1)", "-2;=3", "\t+4", "a,\"b\"\r\n=5", "\u{1b}[2J\u{9b}31m\u{202e}x", "<b>ü</b>"];
    for (index, text) in texts.iter().enumerate() {
        let body = with(&rig.server.transfer_body(recipient(index), AMOUNT), json!({ "reference": text }));
        let id = rig.server.write_until_accepted(TRANSFER, &format!("=key({index})"), &body).await;
        rig.server.wait_for_state(&id, "confirmed").await;
    }

    let lines = exported(&rig.server).await;
    assert_eq!(lines.iter().rev().map(|line| line["reference"].as_str().unwrap()).collect::<Vec<_>>(), texts);
    for format in ["jsonl", "csv"] {
        let text = rig.server.cli(&["ex", "export", "--format", format]).await.success().stdout;
        assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r', '\t']), "{text:?}");
    }

    let text = rig.server.cli(&["ex", "export", "--format", "csv"]).await.success().stdout;
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let hash_column = reader.headers().unwrap().iter().position(|name| name == "transactionHash").unwrap();
    let records: Vec<_> = reader.records().map(Result::unwrap).collect();
    assert_eq!(records.len(), texts.len());
    for (record, line) in records.iter().zip(&lines) {
        assert_eq!(line["transactionHash"], record[hash_column]);
        assert!(record.iter().all(|cell| !cell.trim_start().starts_with(['=', '+', '-', '@'])), "{record:?}");
    }
    assert!(text.contains("\"'=1+1\"") && text.contains("\"<b>ü</b>\""), "{text}");
}

#[tokio::test]
async fn what_the_sheet_or_the_key_speaks_against_is_a_fault_before_anything_is_sent() {
    let rig = Rig::start().await;
    let token = rig.token().await;
    let (address, [first, second]) = (token.address.to_string(), [0, 1].map(recipient));
    let cap = json!([{ "chain": "local", "asset": address, "amount": "11" }]);
    let capped = rig.credential(json!({ "scope": "write", "dailyCaps": cap })).await;
    let run = async |sheet: String, key: &str| {
        let mut command = pay_command(&rig.server, "local", "january", sheet.as_bytes());
        command.args(["--token-address", &address]).env("SENDONCE_API_KEY", key);
        Output::of(command).await
    };
    let marked = format!("to,Amount (TEST),Status\n{first},5,Paid\n{second},7,\n");
    for (sheet, key, fault) in [
        (marked.clone(), sendonce_testkit::ADMIN_KEY, "line 2: column \"Status\" says that this row has been paid"),
        (format!("to,Amount (EUR)\n{first},5\n"), sendonce_testkit::ADMIN_KEY, "the token calls itself \"TEST\""),
        (format!("{first} 5\n{second}=7\n"), &capped, "this key's daily cap has 11 left"),
    ] {
        let refused = run(sheet, key).await;
        assert!(refused.code == Some(1) && refused.stderr.contains(fault), "{}", refused.stderr);
    }
    assert_eq!(rig.node.nonce(rig.wallet.address).await, 0);

    // A row that this batch has paid may be marked so.
    run(format!("{first} 5\n"), &capped).await.success();
    run(marked, sendonce_testkit::ADMIN_KEY).await.success();
    assert_eq!(
        rig.node.token_balances(&token, &[first, second]).await,
        [5_000_000, 7_000_000].map(sendonce_testkit::U256::from)
    );
}

#[tokio::test]
async fn a_sheet_is_not_paid_again_when_its_tokens_name_has_moved() {
    let rig = Rig::start().await;
    let (old, new) = (rig.token().await, rig.token().await);
    for (token, code) in [(&old, 0), (&new, 1)] {
        rig.server.reconfigure(&format!("chains.local.tokens.USDC.address = '{}'", token.address));
        rig.server.restart().await;
        assert_eq!(pay(&rig, "february", format!("to,amount,token\n{},2,USDC", recipient(0))).await.code, Some(code));
    }
    let (to, address) = (recipient(0).to_string(), old.address.to_string());
    let both =
        ["ex", "t", "--chain", "local", "--to", &to, "--amount", "1", "--token", "usdc", "--token-address", &address];
    assert_eq!(rig.server.cli(&both).await.code, Some(2));
    assert_eq!(rig.node.token_balance(&old, recipient(0)).await.to::<u64>(), 2_000_000);
    assert!(rig.node.token_balance(&new, recipient(0)).await.is_zero());
}

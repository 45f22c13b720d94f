//! A wallet that has sent before has its past read, whatever the provider forbids or throttles.

use std::fs;
use std::process::Stdio;

use sendonce_sandbox::{OPTIONAL_METHODS, OutsideTx, TOKEN};
use sendonce_testkit::{BitcoinWallet, Output, Port, Regtest, bitcoin_recipient, tools};
use tempfile::TempDir;
use tokio::process::Command;

use super::*;

const OLD_PAYMENTS: u64 = 5;
const BLOCKS_BETWEEN: u64 = 300;

/// Base Sepolia, with a wallet whose few payments lie far apart.
fn used_wallet() -> (Sandbox, Wallet) {
    let wallet = Wallet::random();
    let chain = KnownChain::BASE_SEPOLIA.start_with_past((OLD_PAYMENTS + 1) * BLOCKS_BETWEEN - 1, |chain, height| {
        if height % BLOCKS_BETWEEN == 0 {
            chain.fund(wallet.address, 10 * ETHER);
            chain.send(wallet.private_key.parse().unwrap(), OutsideTx::pay(recipient(1_000), 1)).unwrap();
        }
    });
    (chain, wallet)
}

/// Unpauses, and gives the hashes of the transactions that the operator was shown.
async fn unpause(server: &Server, wallet: &str, provider: &Gateway) -> Vec<Value> {
    let paused =
        eventually("the pause", async || server.get("/api/wallets").await.json["wallets"][0]["paused"] == true);
    within_deadline("start-up", provider, paused).await;
    let arguments = ["wallet", "unpause", wallet, "--yes", "--json"];
    let list = within_deadline("reading the past", provider, server.cli(&arguments)).await.success().json();
    list["wallets"][0]["unexplained"].as_array().unwrap().iter().map(|tx| tx["transactionHash"].clone()).collect()
}

async fn assert_the_past_is_read_once_and_the_wallet_pays(policy: Policy) {
    let (chain, wallet) = used_wallet();
    chain.gateway().set_policy(policy);
    let server = server().chain(chain.chain_id(), &chain.url()).wallet("main", &wallet).start().await;
    let rig = Rig { server, chain };
    assert_eq!(unpause(&rig.server, "main", rig.chain.gateway()).await.len() as u64, OLD_PAYMENTS);
    // Bisecting for each payment takes about 60 in all.
    assert!(rig.usage().calls() <= 200, "{:?}", rig.usage());
    rig.pay(0..1).await;
    rig.finish(1).await;
}

#[tokio::test]
async fn a_method_that_is_forbidden_with_403_does_not_stop_the_reading() {
    let policy = Policy { forbidden: OPTIONAL_METHODS.into(), ..Policy::default() };
    assert_the_past_is_read_once_and_the_wallet_pays(policy).await;
}

#[tokio::test]
async fn a_throttled_reading_goes_on_from_where_it_was() {
    assert_the_past_is_read_once_and_the_wallet_pays(limited(25, OverLimit::EachCall)).await;
}

#[tokio::test]
async fn a_throttled_reading_of_bitcoin_blocks_goes_on_from_where_it_was() {
    let (node, wallet) = (Regtest::start().await, BitcoinWallet::random());
    node.fund(&wallet.script, 100_000_000).await;
    node.mine(1).await;
    let provider = Hosted::start(node.url(), Policy::default()).await;
    let server = server().bitcoin(provider.url(), &wallet.descriptor).start().await;
    let pay_and_mine = async |index| {
        let id = server.pay_until_accepted(&key(index), bitcoin_recipient(index), AMOUNT).await;
        eventually("a transaction in the mempool", async || !node.mempool().await.is_empty()).await;
        node.mine(1).await;
        server.wait_for_state(&id, "confirmed").await["transactionHash"].take()
    };
    let old_payment = pay_and_mine(0).await;
    server.delete_journal().await;
    node.mine(40).await;

    provider.set_policy(limited(25, OverLimit::EachCall));
    provider.take_usage();
    server.restart().await;
    assert_eq!(unpause(&server, "btc", &provider).await, [old_payment]);
    assert!(provider.usage().served_of("getblock") <= 2 * node.height().await, "{:?}", provider.usage());
    within_deadline("a new payment", &provider, pay_and_mine(1)).await;
    for index in 0..2 {
        assert_eq!(node.utxos(&bitcoin_recipient(index).script_pubkey()).await.len(), 1);
    }
}

#[tokio::test]
async fn the_readmes_steps_pay_a_token_sheet_from_a_used_wallet_through_a_public_endpoint() {
    const ROWS: usize = 300;
    let (chain, wallet) = used_wallet();
    chain.mint(wallet.address, 1_000_000_000);
    chain.gateway().set_policy(Profile::Public.policy());
    let (folder, port) = (TempDir::new().unwrap(), Port::reserve());
    let (listen, host) = (port.address().to_string(), format!("http://{}", port.address()));
    let sendonce = |api_key: &str, arguments: &[&str]| {
        let mut command = Command::new(tools::binary(env!("CARGO_BIN_EXE_sendonce")));
        command.env_clear().env("HOME", folder.path()).env("HOT_WALLET_KEY", &wallet.private_key);
        command.env("SENDONCE_HOST", &host).env("SENDONCE_API_KEY", api_key);
        command.current_dir(&folder).args(arguments).kill_on_drop(true);
        command
    };

    let init = ["init", "--chain-id", "84532", "--rpc", &chain.url(), "--listen", &listen, "--json"];
    let adopt = [&init[..], &["--private-key-env", "HOT_WALLET_KEY", "--yes"]].concat();
    let made = within_deadline("reading the past", chain.gateway(), Output::of(sendonce("", &adopt))).await;
    let made = made.success().json();
    assert_eq!(made["adopted"]["dismissed"], OLD_PAYMENTS);
    let api_key = made["key"].as_str().unwrap();
    within_deadline("the audit", chain.gateway(), Output::of(sendonce("", &["audit"]))).await.success();
    let _server = sendonce(api_key, &["serve"]).stderr(Stdio::null()).spawn().unwrap();
    let list_wallets = async || Output::of(sendonce(api_key, &["wallet", "list"])).await.code == Some(0);
    eventually("the server", list_wallets).await;

    let rows: String = (0..ROWS).map(|index| format!("{},1.5,{TOKEN}\n", recipient(index))).collect();
    fs::write(folder.path().join("sheet.csv"), format!("recipient,amount,token\n{rows}")).unwrap();
    let pay = Output::of(sendonce(api_key, &["pay", "sheet.csv", "--chain", "84532", "--batch", "wages", "--yes"]));
    within_deadline("paying the sheet", chain.gateway(), pay).await.success();
    for index in 0..ROWS {
        assert_eq!(chain.token_balance(TOKEN, recipient(index)), Ok(U256::from(1_500_000)), "row {index}");
    }
}

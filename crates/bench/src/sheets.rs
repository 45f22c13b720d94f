//! Token sheets, with batches and without: their gas, their speed, and their calls through a hosted provider.

use std::ops::Range;
use std::time::{Duration, Instant};

use sendonce_sandbox::{BatchLimit, OverLimit, Policy, RateLimit, Refill};
use sendonce_testkit::{Anvil, Contract, Hosted, Node, Server, U256, Wallet, recipient};
use serde_json::json;

use crate::meter::{self, per_second, ratio, timed};
use crate::server;
use crate::tap::Tap;
use crate::work::{AMOUNT, Kind, UNITS, Work, assert_paid_once, recipients};

const PAYROLL: usize = 300;
/// The rows of the sheet that has the wallet set up. No other sheet pays these recipients.
const FIRST_ROWS: Range<usize> = 9_000_000..9_000_004;

pub async fn report(rows: usize) {
    let ((alone, batched), ()) = tokio::join!(async { tokio::join!(gas(false), gas(true)) }, hosted());
    for (holders, alone, batched) in [("new", alone[0], batched[0]), ("existing", alone[1], batched[1])] {
        println!("  {PAYROLL} {holders} holders: {batched} gas, {} of {alone} sent alone", ratio(batched, alone));
    }
    for batch in [true, false] {
        speed(rows, batch).await;
    }
}

/// A server whose wallet has paid a first, small sheet.
async fn start(rpc_url: &str, wallet: &Wallet, token: &Contract, batch: bool, config: &str) -> Server {
    let named = format!("chains.local.tokens.PAY = {{ address = '{}', batch = {batch} }}", token.address);
    let server = server().evm(rpc_url, wallet).sqlite().config(&named).config(config).start().await;
    pay(&server, "first", FIRST_ROWS).await;
    server
}

async fn pay(server: &Server, name: &str, rows: Range<usize>) {
    let sheet: String = rows.map(|index| format!("{},{AMOUNT},PAY\n", recipient(index))).collect();
    std::fs::write(server.folder().join("sheet.csv"), format!("recipient,amount,token\n{sheet}")).unwrap();
    server.cli(&["pay", "sheet.csv", "--chain", "local", "--batch", name, "--yes"]).await.success();
}

/// What a payroll takes when nobody holds the token yet, and a month later.
async fn gas(batch: bool) -> [u128; 2] {
    let Work { node, wallet, token, .. } = Work::new(Kind::Token).await;
    let server = start(node.url(), &wallet, &token, batch, "").await;
    let mut used = [0; 2];
    for (month, used) in used.iter_mut().enumerate() {
        let before = node.block_number().await;
        pay(&server, &format!("month-{month}"), 0..PAYROLL).await;
        for height in before + 1..=node.block_number().await {
            let mut block = node.rpc("eth_getBlockByNumber", json!([format!("{height:#x}"), false])).await;
            *used += serde_json::from_value::<U256>(block["gasUsed"].take()).unwrap().to::<u128>();
        }
    }
    assert_eq!(node.token_balances(&token, &recipients(0..PAYROLL)).await, [U256::from(2 * UNITS); PAYROLL]);
    used
}

async fn speed(rows: usize, batch: bool) {
    let work = Work::new(Kind::Token).await;
    let tap = Tap::start(work.node.url(), Duration::ZERO).await;
    let server = start(&tap.url, &work.wallet, &work.token, batch, "").await;
    work.next_block().await;

    let processes = [server.process_id(), work.node.process_id()];
    let (calls, cpu, start) = (tap.calls(), processes.map(meter::cpu), Instant::now());
    let left = work.node.token_balance(&work.token, work.wallet.address).await - U256::from(rows) * U256::from(UNITS);
    let mined = timed(until_balance(&work.node, &work.token, &work.wallet, left));
    let ((mined, ()), ()) = tokio::join!(mined, pay(&server, "large", 0..rows));
    let ended = start.elapsed();
    let [server_cpu, node_cpu] = [0, 1].map(|index| meter::cpu(processes[index]) - cpu[index]);
    println!(
        "  {rows} rows, batch = {batch}: {} a second, mined after {mined:.1?}, the command ended after {ended:.1?}",
        per_second(rows, mined)
    );
    println!(
        "    {} RPC calls, {server_cpu:.1?} of CPU (the node: {node_cpu:.1?}), peak memory {} MiB",
        tap.calls() - calls,
        meter::peak_mebibytes(&server)
    );
    work.audit(rows).await;
}

async fn until_balance(node: &Node, token: &Contract, wallet: &Wallet, left: U256) {
    while node.token_balance(token, wallet.address).await > left {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

async fn hosted() {
    let node = Anvil::with_args(&["--block-time", "2"]).await;
    let (wallet, token) = (node.funded_wallet().await, node.deploy("Token", &[&18]).await);
    node.send(&token, "mint", &[&wallet.address, &U256::from(u128::MAX)]).await;
    let rate_limit = Some(RateLimit::new(10, Refill::Bucket, OverLimit::WholeRequest));
    let policy = Policy { rate_limit, batch_limit: Some(BatchLimit::Base(10)), ..Policy::default() };
    let provider = Hosted::start(node.url(), policy).await;
    let server = start(provider.url(), &wallet, &token, true, "chains.local.confirmations = 3").await;
    server.settle(&provider).await;

    let (time, ()) = timed(pay(&server, "payroll", 0..PAYROLL)).await;
    let usage = provider.usage();
    assert_paid_once(node.token_balances(&token, &recipients(0..PAYROLL)).await);
    println!(
        "  {PAYROLL} rows at 10 calls a second: all completed in {time:.1?}, {} calls, {} refused\n    served: {:?}",
        usage.calls(),
        usage.refusals(),
        usage.served
    );
}

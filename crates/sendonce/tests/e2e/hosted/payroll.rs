//! An ordinary payroll under a capped key's default fee budget.

use sendonce_sandbox::{ETHER, GWEI, TOKEN};
use sendonce_testkit::{KnownChain, Output, U256, recipient};
use serde_json::json;

use super::{funded_wallet, within_deadline};
use crate::fee_limits::cap;
use crate::rig::server;

#[tokio::test]
async fn the_default_budget_on_base_pays_a_token_sheet_of_300_rows_in_one_run() {
    const ROWS: usize = 300;
    let chain = KnownChain::BASE.start();
    // At this price the sheet costs two fifths of the budget.
    chain.configure(|options| (options.base_fee, options.suggested_tip) = (GWEI as u64 / 2, GWEI / 1_000));
    let wallet = funded_wallet(&chain);
    chain.mint(wallet.address, 1_000_000_000);
    let server = server().chain(chain.chain_id(), &chain.url()).wallet("main", &wallet).start().await;
    let key = json!({ "name": "payroll", "scope": "write", "dailyCaps": [cap(TOKEN, "1000")] });
    let key = server.post("/api/keys", &key).await.expect_status(200);

    let rows: String = (0..ROWS).map(|index| format!("{},1.5,{TOKEN}\n", recipient(index))).collect();
    std::fs::write(server.folder().join("sheet.csv"), format!("recipient,amount,token\n{rows}")).unwrap();
    let mut pay = server.command(&["pay", "sheet.csv", "--chain", "base", "--batch", "wages", "--yes"]);
    pay.env("SENDONCE_API_KEY", key["key"].as_str().unwrap());
    let output = within_deadline("paying the sheet", chain.gateway(), Output::of(pay)).await;
    let paid = (0..ROWS).filter(|index| chain.token_balance(TOKEN, recipient(*index)) == Ok(U256::from(1_500_000)));
    assert_eq!(paid.count(), ROWS);
    output.success();
    assert!(U256::from(1_000 * ETHER) - chain.balance(wallet.address) <= U256::from(ETHER / 100));
}

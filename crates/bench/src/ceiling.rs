//! What the node can take: the same transactions, signed beforehand and posted straight to it.

use std::time::Duration;

use alloy_consensus::TxEip1559;
use sendonce_evm::signer::LocalKey;
use sendonce_testkit::{CHAIN_ID, U256, recipient};
use serde_json::json;

use crate::meter::timed;
use crate::work::{Kind, UNITS, Work, until_mined};

const GWEI: u128 = 1_000_000_000;

/// From the first request to the last transaction mined.
pub async fn measure(kind: Kind, payments: usize) -> Duration {
    let work = Work::new(kind).await;
    let key = LocalKey::from_hex(&work.wallet.private_key).unwrap();
    let sign = |index: usize| {
        let (to, token) = (recipient(index), &work.token);
        let plain = TxEip1559 {
            chain_id: CHAIN_ID,
            nonce: index as u64,
            max_fee_per_gas: 5 * GWEI,
            max_priority_fee_per_gas: GWEI,
            ..Default::default()
        };
        let call = |name: &str| TxEip1559 {
            gas_limit: 100_000,
            to: token.address.into(),
            input: token.calldata(name, &[&to, &UNITS]),
            ..plain.clone()
        };
        let transaction = match kind {
            Kind::Coin => TxEip1559 { gas_limit: 21_000, to: to.into(), value: U256::from(UNITS), ..plain },
            Kind::Token => call("transfer"),
            Kind::Call => call("mint"),
        };
        json!([key.sign(transaction.into()).unwrap().raw])
    };
    let signed: Vec<_> = (0..payments).map(sign).collect();
    work.next_block().await;
    let (time, ()) = timed(async {
        work.node.batch("eth_sendRawTransaction", &signed).await;
        until_mined(&work.node, work.wallet.address, payments).await;
    })
    .await;
    work.audit(payments).await;
    time
}

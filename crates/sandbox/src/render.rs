//! Blocks, transactions, receipts and logs in the JSON shapes that geth gives them.

use std::fmt::LowerHex;

use alloy_consensus::Transaction;
use alloy_primitives::logs_bloom;
use serde_json::{Value, json};

use crate::chain::Block;
use crate::tx::Tx;

pub(crate) fn quantity(number: impl LowerHex) -> Value {
    format!("{number:#x}").into()
}

pub(crate) fn header(block: &Block) -> Value {
    let mut json = json!(block.header);
    json["hash"] = json!(block.hash);
    json
}

pub(crate) fn block(block: &Block, transactions: Vec<Value>) -> Value {
    let mut json = header(block);
    json["transactions"] = transactions.into();
    json["uncles"] = json!([]);
    json
}

pub(crate) fn pooled_tx(tx: &Tx) -> Value {
    let mut json = json!(tx.signed);
    json["from"] = json!(tx.sender);
    json["to"] = json!(tx.signed.to());
    json["gasPrice"] = quantity(tx.max_fee());
    for field in ["blockHash", "blockNumber", "transactionIndex"] {
        json[field] = Value::Null;
    }
    json
}

pub(crate) fn mined_tx(block: &Block, index: usize) -> Value {
    let (tx, receipt) = &block.txs[index];
    let mut json = placed(pooled_tx(tx), block, index);
    json["gasPrice"] = quantity(receipt.gas_price);
    json
}

pub(crate) fn receipt(block: &Block, index: usize) -> Value {
    let (tx, receipt) = &block.txs[index];
    let mut json = json!({
        "transactionHash": tx.hash,
        "type": quantity(tx.signed.tx_type() as u8),
        "from": tx.sender,
        "to": tx.signed.to(),
        "status": quantity(u8::from(receipt.success)),
        "gasUsed": quantity(receipt.gas_used),
        "cumulativeGasUsed": quantity(receipt.cumulative_gas_used),
        "effectiveGasPrice": quantity(receipt.gas_price),
        "contractAddress": receipt.contract_address,
        "logsBloom": logs_bloom(&receipt.logs),
        "logs": (0..receipt.logs.len()).map(|nth| log(block, index, nth)).collect::<Value>(),
    });
    if !receipt.l1_fee.is_zero() {
        json["l1Fee"] = json!(receipt.l1_fee);
    }
    placed(json, block, index)
}

pub(crate) fn log(block: &Block, index: usize, nth: usize) -> Value {
    let (tx, receipt) = &block.txs[index];
    let log = &receipt.logs[nth];
    let json = json!({
        "address": log.address,
        "topics": log.topics(),
        "data": log.data.data,
        "transactionHash": tx.hash,
        "logIndex": quantity(receipt.first_log_index + nth),
        "blockTimestamp": quantity(block.header.timestamp),
        "removed": false,
    });
    placed(json, block, index)
}

fn placed(mut json: Value, block: &Block, index: usize) -> Value {
    json["blockHash"] = json!(block.hash);
    json["blockNumber"] = quantity(block.header.number);
    json["transactionIndex"] = quantity(index);
    json
}

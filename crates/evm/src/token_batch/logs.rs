//! Which of a receipt's logs belong to which row. The contract ends each row with a log of its own.

use alloy_primitives::Address;
use alloy_sol_types::SolEvent;

use super::{ADDRESS, RowReverted};
use crate::node::Log;

#[derive(Clone, Copy)]
pub enum RowLogs<'a> {
    Ran(&'a [Log]),
    Reverted,
}

/// In the order of the rows.
pub fn split_by_row(logs: &[Log], wallet: Address) -> Vec<RowLogs<'_>> {
    let (payer, mut rows, mut start) = (wallet.into_word(), Vec::new(), 0);
    for (index, log) in logs.iter().enumerate().filter(|(_, log)| log.address == *ADDRESS) {
        rows.push(match log.topics.as_slice() {
            [only] if *only == payer => RowLogs::Ran(logs.get(start..index).unwrap_or_default()),
            [event, caller, _] if (*event, *caller) == (RowReverted::SIGNATURE_HASH, payer) => RowLogs::Reverted,
            _ => continue,
        });
        start = index + 1;
    }
    rows
}

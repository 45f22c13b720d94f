//! The calldata of a batch and of its cancel. Transactions stay on the chain for ever, so neither form may change.

use alloy_primitives::{Address, Bytes, U256};
use alloy_sol_types::SolCall;
use sendonce_core::tags::Tag;
use sendonce_core::token_batch::{AMOUNT_BITS, Row};
use sendonce_core::{Action, action_digest};

use super::{ADDRESS, payCall};
use crate::node::TRANSFER_GAS;
use crate::request::{TokenCall, Verb, transfer_data};

const ROW_BYTES: usize = 39;
const MAX_ROW_GAS: u64 = (1 << 24) - 1;
/// A cancel goes to the wallet itself, with this and then the tags.
const CANCEL_PREFIX: &[u8] = b"once";

pub struct Payment {
    pub recipient: Address,
    pub amount: U256,
    pub tag: Tag,
    pub gas: u64,
}

impl Payment {
    /// `units` is its gas limit alone. What a transaction costs by itself is left for the contract's own work.
    pub(crate) fn of(action: &Action, tag: Tag, units: u64) -> Option<Self> {
        let TokenCall { verb, recipient, amount } = TokenCall::decode(&action.data).ok()??;
        let gas = units.saturating_sub(TRANSFER_GAS).min(MAX_ROW_GAS);
        (verb == Verb::Transfer && amount.bit_len() <= AMOUNT_BITS).then_some(Self { recipient, amount, tag, gas })
    }

    fn read(row: &[u8]) -> Option<Self> {
        let (recipient, rest) = row.split_first_chunk::<20>()?;
        let (amount, rest) = rest.split_first_chunk::<12>()?;
        let (gas, tag) = rest.split_first_chunk::<3>()?;
        let (amount, gas) = (U256::from_be_slice(amount), U256::from_be_slice(gas).to());
        Some(Self { recipient: recipient.into(), amount, tag: Tag(u32::from_be_bytes(tag.try_into().ok()?)), gas })
    }
}

pub fn pay_data(token: Address, payments: &[Payment]) -> Bytes {
    let mut rows = Vec::with_capacity(payments.len() * ROW_BYTES);
    for Payment { recipient, amount, tag, gas } in payments {
        rows.extend(recipient.as_slice());
        rows.extend(&amount.to_be_bytes::<32>()[20..]);
        rows.extend(&gas.to_be_bytes()[5..]);
        rows.extend(tag.0.to_be_bytes());
    }
    payCall { token, rows: rows.into() }.abi_encode().into()
}

pub fn cancel_data(tags: impl Iterator<Item = Tag>) -> Bytes {
    CANCEL_PREFIX.iter().copied().chain(tags.flat_map(|tag| tag.0.to_be_bytes())).collect()
}

/// The token and the payments, if this is a call of the contract.
pub fn payments_in(to: Address, data: &[u8]) -> Option<(Address, Vec<Payment>)> {
    let payCall { token, rows } = (to == *ADDRESS).then(|| payCall::abi_decode(data).ok())??;
    Some((token, rows.chunks_exact(ROW_BYTES).filter_map(Payment::read).collect()))
}

/// The rows of the wallet's transaction, if it is a batch or the cancel of one.
pub fn rows_in(wallet: Address, to: Address, value: U256, data: &[u8]) -> Option<Vec<Row>> {
    let row = |tag, to: Address, data: &[u8]| Row {
        tag,
        action: action_digest(&format!("{to:#x}"), U256::ZERO, data),
        reverted: None,
    };
    let rows: Vec<Row> = match data.strip_prefix(CANCEL_PREFIX).filter(|_| to == wallet) {
        Some(tags) => {
            let tags = tags.as_chunks().0.iter().map(|tag| Tag(u32::from_be_bytes(*tag)));
            tags.map(|tag| row(tag, wallet, &[])).collect()
        }
        None => {
            let (token, payments) = payments_in(to, data)?;
            let rows = payments.iter().map(|one| row(one.tag, token, &transfer_data(one.recipient, one.amount)));
            rows.collect()
        }
    };
    (value.is_zero() && !rows.is_empty()).then_some(rows)
}

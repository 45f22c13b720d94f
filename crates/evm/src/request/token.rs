//! Calldata that moves or approves a token, and the log that shows it did.
//!
//! Caps rest on this, so it goes by the bytes alone and never by an ABI.

use alloy_primitives::{Address, B256, Bytes, U256};
use alloy_sol_types::{SolCall, SolEvent, sol};

use super::transaction::number_at;
use crate::abi::WORD;
use crate::node::Log;

sol! {
    function transfer(address to, uint256 value);
    function transferFrom(address from, address to, uint256 value);
    function approve(address spender, uint256 value);
    function increaseAllowance(address spender, uint256 value);
    event Transfer(address indexed from, address indexed to, uint256 value);
    event Approval(address indexed owner, address indexed spender, uint256 value);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Transfer,
    TransferFrom(Address),
    Approve,
    IncreaseAllowance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TokenCall {
    pub verb: Verb,
    pub recipient: Address,
    /// For an NFT, its id.
    pub amount: U256,
}

/// What the token's own logs say was done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logged {
    Amount(U256),
    Nft(U256),
}

pub fn transfer_data(to: Address, value: U256) -> Bytes {
    transferCall { to, value }.abi_encode().into()
}

impl TokenCall {
    /// Contracts ignore trailing bytes, and so does this. They differ over short data and dirty addresses, which are
    /// therefore refused.
    pub fn decode(data: &[u8]) -> Result<Option<Self>, &'static str> {
        const MALFORMED: &str = "is a token transfer or approval whose arguments are cut short or badly padded";
        let Some((selector, arguments)) = data.split_first_chunk() else { return Ok(None) };
        let number = |index| number_at(arguments, index).ok_or(MALFORMED);
        let address = |index| match number(index)? {
            word if word.bit_len() <= 160 => Ok(Address::from_word(word.into())),
            _ => Err(MALFORMED),
        };
        let (verb, first) = match *selector {
            transferCall::SELECTOR => (Verb::Transfer, 0),
            transferFromCall::SELECTOR => (Verb::TransferFrom(address(0)?), 1),
            approveCall::SELECTOR => (Verb::Approve, 0),
            increaseAllowanceCall::SELECTOR => (Verb::IncreaseAllowance, 0),
            _ => return Ok(None),
        };
        Ok(Some(Self { verb, recipient: address(first)?, amount: number(first + 1)? }))
    }

    pub fn is_approval(&self) -> bool {
        matches!(self.verb, Verb::Approve | Verb::IncreaseAllowance)
    }

    pub fn is_shared_with_erc721(&self) -> bool {
        matches!(self.verb, Verb::TransferFrom(_) | Verb::Approve)
    }

    /// Whose tokens they are.
    pub fn owner(&self, wallet: Address) -> Address {
        if let Verb::TransferFrom(from) = self.verb { from } else { wallet }
    }

    /// None if the token's logs do not show the effect. The amount need not be the one asked for, as tokens take fees
    /// and rebase.
    pub fn logged(&self, token: Address, wallet: Address, logs: &[Log]) -> Option<Logged> {
        let event = if self.is_approval() { Approval::SIGNATURE_HASH } else { Transfer::SIGNATURE_HASH };
        // Some tokens log nothing for a transfer of nothing.
        let mut total = (self.amount.is_zero() && self.verb == Verb::Transfer).then_some(U256::ZERO);
        for log in logs.iter().filter(|log| log.address == token) {
            let Some([from, to, value]) = event_words(log, event) else { continue };
            if to != self.recipient.into_word() {
                continue;
            }
            let (from_owner, value) = (from == self.owner(wallet).into_word(), U256::from_be_bytes(value.0));
            match log.data.is_empty() {
                // An NFT's operator may approve in its owner's name.
                true if value == self.amount && (from_owner || self.is_approval()) => return Some(Logged::Nft(value)),
                false if from_owner && self.is_approval() => total = Some(value),
                false if from_owner => total = Some(total.unwrap_or_default().saturating_add(value)),
                _ => {}
            }
        }
        total.filter(|total| !total.is_zero() || self.amount.is_zero()).map(Logged::Amount)
    }
}

/// The three arguments, however many of them are indexed.
fn event_words(log: &Log, event: B256) -> Option<[B256; 3]> {
    let topics = log.topics.strip_prefix(&[event])?.iter().copied();
    topics.chain(log.data.chunks_exact(WORD).map(B256::from_slice)).take(4).collect::<Vec<_>>().try_into().ok()
}

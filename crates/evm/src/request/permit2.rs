//! Calldata by which Permit2 approves or moves a token. Most wallets give that contract an endless allowance, so its own
//! approvals release funds as the token's do.

use alloy_primitives::{Address, U256};
use alloy_sol_types::{SolCall, sol};

use super::transaction::number_at;

sol! {
    function approve(address token, address spender, uint160 amount, uint48 expiration);
    function transferFrom(address from, address to, uint160 amount, address token);
}

pub struct Permit2Call {
    pub token: Address,
    pub recipient: Address,
    pub amount: U256,
}

impl Permit2Call {
    /// It goes by the bytes alone, since Permit2 has another address on some chains.
    pub fn decode(data: &[u8]) -> Result<Option<Self>, &'static str> {
        const MALFORMED: &str = "is a Permit2 transfer or approval whose arguments are cut short or badly padded";
        let Some((selector, arguments)) = data.split_first_chunk() else { return Ok(None) };
        let token_at = match *selector {
            approveCall::SELECTOR => 0,
            transferFromCall::SELECTOR => 3,
            _ => return Ok(None),
        };
        let number = |index| number_at(arguments, index).filter(|word| word.bit_len() <= 160).ok_or(MALFORMED);
        let address = |index| number(index).map(|word| Address::from_word(word.into()));
        Ok(Some(Self { token: address(token_at)?, recipient: address(1)?, amount: number(2)? }))
    }
}

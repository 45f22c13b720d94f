//! The contracts that the chain brings along. Their sources are in `contracts/`.

use alloy_primitives::{Address, B256, Bytes, U256, address, keccak256};
use alloy_sol_types::{SolValue, sol};

use crate::Error;
use crate::error::Result;
use crate::state::Edit;
use crate::tx::address_of;

/// The test ERC-20, symbol `TEST`. It exists from the first block.
pub const TOKEN: Address = address!("0x7e57000000000000000000000000000000007e57");
pub const TOKEN_DECIMALS: u8 = 6;
/// Where the OP stack keeps its gas price oracle. It has code if the chain starts with an L1 fee.
pub const L1_ORACLE: Address = address!("0x420000000000000000000000000000000000000F");

/// Where public chains have a contract that deploys others at addresses which follow from their code.
const DEPLOYER: Address = address!("0x4e59b44847b379578588920cA78FbF26c0B4956C");

/// The account behind the handle's own transactions. It owns the token.
pub(crate) const OWNER_KEY: B256 = B256::repeat_byte(0x5a);

const TOKEN_CODE: &str = include_str!("../contracts/TestToken.hex");
const DEPLOYER_CODE: &str = include_str!("../contracts/Deployer.hex");
const ORACLE_CODE: &str = include_str!("../contracts/L1Oracle.hex");
const BALANCES_SLOT: U256 = U256::ZERO;
const SUPPLY_SLOT: U256 = U256::ONE;
const OWNER_SLOT: U256 = U256::from_limbs([2, 0, 0, 0]);

sol! {
    function balanceOf(address holder) returns (uint256);
    function setReturnsFalse(bool on);
}

pub(crate) fn genesis() -> Result<[Edit; 4]> {
    let owner = address_of(OWNER_KEY)?;
    Ok([
        Edit::Fund(owner, U256::from(u128::MAX)),
        Edit::Code(TOKEN, code(TOKEN_CODE)?),
        Edit::Code(DEPLOYER, code(DEPLOYER_CODE)?),
        Edit::Slot(TOKEN, OWNER_SLOT, owner.into_word().into()),
    ])
}

pub(crate) fn balance_slot(holder: Address) -> U256 {
    keccak256((holder, BALANCES_SLOT).abi_encode()).into()
}

pub(crate) fn mint(holder: Address, units: U256) -> [Edit; 2] {
    [Edit::AddToSlot(TOKEN, balance_slot(holder), units), Edit::AddToSlot(TOKEN, SUPPLY_SLOT, units)]
}

pub(crate) fn oracle() -> Result<Edit> {
    Ok(Edit::Code(L1_ORACLE, code(ORACLE_CODE)?))
}

pub(crate) fn oracle_price(fee_per_byte: u64) -> Edit {
    Edit::Slot(L1_ORACLE, U256::ZERO, U256::from(fee_per_byte))
}

fn code(hex: &str) -> Result<Bytes> {
    hex.parse().map_err(Error::node)
}

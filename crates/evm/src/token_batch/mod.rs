//! The contract in `contracts/SendOnceBatch.sol`: where it is, how it is called, and what its logs say.

mod calldata;
mod logs;
mod set_up;

use std::sync::LazyLock;

use alloy_primitives::{Address, B256, Bytes, address};
use alloy_sol_types::sol;

pub use self::calldata::{Payment, payments_in, rows_in};
pub(crate) use self::calldata::{cancel_data, pay_data};
pub(crate) use self::logs::{RowLogs, split_by_row};

/// The deterministic deployment proxy. It takes a salt, and then the creation code.
const DEPLOYER: Address = address!("0x4e59b44847b379578588920cA78FbF26c0B4956C");
const SALT: B256 = B256::ZERO;
/// The creation code is this many bytes, which return the rest of it.
const CONSTRUCTOR_BYTES: usize = 31;

/// A test shows that it is what the source compiles to.
pub static CREATION_CODE: LazyLock<Bytes> =
    LazyLock::new(|| include_str!("SendOnceBatch.hex").trim().parse().unwrap_or_default());
/// The same on every chain.
pub static ADDRESS: LazyLock<Address> = LazyLock::new(|| DEPLOYER.create2_from_code(SALT, &*CREATION_CODE));

sol! {
    function pay(address token, bytes rows) returns (uint256[] gasUsed);
    event RowReverted(address indexed payer, uint256 indexed index);
}

/// For each row that `pay` was tried with: the gas that it used, or None if it did not work.
pub(crate) fn gas_used(returned: &[u8]) -> Vec<Option<u64>> {
    let used = <payCall as alloy_sol_types::SolCall>::abi_decode_returns(returned).unwrap_or_default();
    used.into_iter().map(|gas| u64::try_from(gas).ok().filter(|gas| *gas > 0)).collect()
}

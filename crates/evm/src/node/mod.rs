//! What is asked of a node, how its replies and errors are read, and the answers that a chain's wallets share.

mod balances;
mod block_receipts;
mod failure;
mod headers;
mod market;
mod methods;
mod outcomes;
mod quoter;
mod refusal;
mod replies;
mod traffic;

pub(crate) use balances::Balances;
pub(crate) use block_receipts::{BLOCK_RECEIPTS, BLOCKS_KEPT, BlockReceipts};
pub use failure::CallFailure;
pub(crate) use headers::Headers;
pub(crate) use market::Fees;
pub(crate) use methods::{LACKING_FOR, Methods};
pub(crate) use outcomes::Outcomes;
pub use refusal::{lacks_method, send_answer};
pub use replies::{Authorization, Block, Head, Log, Receipt, Transaction, decode_at};
pub(crate) use traffic::Traffic;

/// The gas of a plain transfer, and the least that any transaction uses.
pub const TRANSFER_GAS: u64 = 21_000;

//! The questions that a lane asks of a chain, and the answers that it takes.
//!
//! An adapter reports what providers said, and judges a receipt against its action. Which block is canonical, how deep
//! it lies and what that means for an intent is decided by the lane.

mod check;
mod history_scan;
mod observation;
mod query;
mod relay;
mod spend;
mod transaction;

pub use self::check::*;
pub use self::history_scan::*;
pub use self::observation::*;
pub use self::query::*;
pub use self::relay::*;
pub use self::spend::*;
pub use self::transaction::*;
pub use crate::tx_id::TxId;

//! Nodes mislead, disks fail and operators step in.
//!
//! Each test ends in [`stage::Stage::finish`]: the balances are as expected, every reported outcome matches the chain,
//! and the next request still goes through.

mod decisions;
#[cfg(target_os = "linux")]
mod disk;
mod fees;
mod impossible;
mod lost_journal;
mod pools;
mod providers;
mod receipts;
mod reorgs;
mod sends;
pub mod stage;
mod storms;
mod uncertain;

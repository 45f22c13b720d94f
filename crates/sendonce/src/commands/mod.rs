//! The commands, a module for each group.

pub mod decide;
pub mod execute;
mod export;
pub mod key;
mod look_up;
pub mod pay;
mod report;
mod send;
pub mod serve;
pub mod wallet;
mod write_flags;

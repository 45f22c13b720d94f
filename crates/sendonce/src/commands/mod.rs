//! The commands, a module for each group.

pub mod attention;
pub mod audit;
pub mod check;
pub mod decide;
pub mod demo;
pub mod dev;
pub mod execute;
mod export;
pub mod init;
pub mod journal;
pub mod key;
mod look_up;
pub mod mcp;
pub mod pay;
mod playground;
pub mod report;
mod send;
pub mod serve;
mod show;
mod show_batch;
pub mod wallet;
mod write_flags;

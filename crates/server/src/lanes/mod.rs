//! Runs the lanes that this instance holds: the I/O around the core's decisions.

mod driver;
mod effects;
mod placement;
mod supervisor;

pub(crate) use self::supervisor::{forward_signals, supervise};

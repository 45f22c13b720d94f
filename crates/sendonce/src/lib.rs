//! The parts of the `sendonce` command that do no I/O, in a library so that they can be fuzzed.

pub mod payout;

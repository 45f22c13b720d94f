//! The version of the stored format. `db/schema.rs` migrates tables to it, and `body.rs` upgrades records to it.

/// The format that this release writes.
pub const FORMAT: u64 = 2;

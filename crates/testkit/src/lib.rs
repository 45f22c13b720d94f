//! Real nodes, databases and server processes for the tests.

pub mod signers;

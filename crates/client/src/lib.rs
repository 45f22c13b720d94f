//! The wire types of sendonce and a client that recovers safely.

pub mod wire;

//! What must hold of each parser, whatever it is given. The main workspace's tests run these checks on the seeds.

pub mod amounts;
pub mod arguments;
pub mod bitcoin_replies;
pub mod replies;
pub mod sheets;
pub mod workbooks;

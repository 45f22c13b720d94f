//! The records, the fold and a lane's decisions, with no I/O and no clock.
//!
//! # The life of a request
//!
//! 1. The service turns a request into an [`Intent`], and the journal admits it together with its key.
//! 2. The intent's lane binds it to a [`Slot`]: something that the chain lets be spent only once.
//! 3. Every attempt (the original, each fee bump, a cancel) spends that slot, so at most one can land.
//! 4. The lane looks at the chain until it has positive evidence of which transaction spent the slot, in a block that
//!    it has checked to be canonical. Only that, or an operator, ends the intent.
//!
//! A lane takes [`Input`]s and the time, and gives a [`Step`]: entries to commit, and effects that come out of the
//! commit. All that it knows for sure is a [`Ledger`], a fold over those entries, so a crash loses nothing but hints.
//!
//! # What is assumed
//!
//! - A commit that the journal acknowledged is durable. If one is lost all the same, the lane finds transactions on
//!   the chain that the journal lacks. It reads them, and their [`tags`] say which work they did.
//! - Providers may be silent, slow, behind, on a fork or wrong in their errors. They do not forge blocks or receipts.
//! - A final block stays.
//! - The wall clock may be anything. It decides when the lane acts, never whether that is safe.

pub mod admission;
pub mod amount;
pub mod batch;
mod booking;
pub mod compact_json;
pub mod decision;
pub mod entry;
pub mod fees;
pub mod funds;
mod impossible;
pub mod intent;
mod lane;
mod lane_state;
pub mod ledger;
mod lifetime;
mod model;
pub mod outside;
pub mod policy;
pub mod port;
pub mod quorum;
pub mod revision;
pub mod rules;
mod share;
pub mod slot;
pub mod states;
pub mod status;
pub mod step;
mod summary;
pub mod tags;
pub mod tally;
mod time;
pub mod token_batch;
mod tx_id;

pub use amount::{Decimal, U256};
pub use booking::Booking;
pub use entry::{Entry, ExecutionFact, Fact, LaneFact, SlotFact};
pub use funds::{Funds, Shortage};
pub use impossible::Impossible;
pub use intent::{Action, ExecutionId, Intent, LaneId, NATIVE, action_digest};
pub use lane::Lane;
pub use ledger::Ledger;
pub use quorum::{Canon, canon};
pub use rules::Rules;
pub use slot::Slot;
pub use states::{Decider, Decision, Reason, State, Wait, WireStatus};
pub use status::Status;
pub use step::{Commit, Effect, Input, Step};
pub use summary::{ShortAsset, Summary};
pub use time::{Instant, Now};
pub use tx_id::TxId;

/// Milliseconds: a duration, or the time since the Unix epoch.
pub type Millis = u64;

/// A slot's number in its lane. Where slots are spent in order, it is the nonce.
pub type Position = u64;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

//! How a bound slot gets to the chain: through our own signer and nodes, or through a relay.

use dyn_clone::DynClone;

use super::context::{Context, Output};
use crate::entry::Fact;
use crate::impossible::Impossible;
use crate::intent::ExecutionId;
use crate::port::{Answers, RelayAnswer, Signed, Terms};
use crate::states::Wait;
use crate::{Millis, Position};

/// The number of unmined slots starts here.
pub(super) const FIRST_WINDOW: usize = 64;

pub(super) trait Strategy: DynClone + Send + Sync + std::fmt::Debug {
    /// Called for each fact, once it is in the ledger.
    fn on_fact(&mut self, cx: &Context, fact: &Fact, out: &mut Output) -> Result<(), Impossible>;

    /// Called when the account has been read afresh.
    fn on_account(&mut self, _cx: &Context, _out: &mut Output) {}

    /// Called when [`Timer::Deliver`](super::timers::Timer) fires, and once at the start.
    fn on_timer(&mut self, cx: &Context, out: &mut Output);

    fn on_reply(&mut self, cx: &Context, reply: Reply, out: &mut Output) -> Result<(), Impossible>;

    /// Called at the end of each step, to start the effects that have gathered.
    fn flush(&mut self, _cx: &Context, _out: &mut Output) {}

    fn status(&self) -> &DeliveryStatus;

    /// The attempts that are with the signer, and so not yet in the ledger.
    fn signing(&self) -> &[(Position, Terms)] {
        &[]
    }
}

dyn_clone::clone_trait_object!(Strategy);

pub(super) enum Reply {
    Estimated(Vec<crate::port::Checked>),
    Signed(Vec<Result<Signed, String>>),
    Broadcast(Vec<Answers>),
    Relayed(Position, RelayAnswer),
}

#[derive(Clone, Debug, Default)]
pub(super) struct DeliveryStatus {
    /// How many slots may be unmined at once.
    pub window: usize,
    /// The uncertain execution whose unspent slot holds up those after it.
    pub blocker: Option<ExecutionId>,
    /// Why the oldest unmined slot is not moving, if more is known than that it waits for a block.
    pub stall: Option<Wait>,
    /// Where slots are mined in order, when one last was, by the wall clock.
    pub progress_at: Millis,
}

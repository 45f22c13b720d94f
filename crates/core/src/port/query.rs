//! The questions. Each is asked and answered by itself, so one that fails or lags holds up no other.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::transaction::{Outpoint, Purpose};
use crate::intent::Intent;
use crate::token_batch::Place;
use crate::tx_id::TxId;
use crate::{Millis, Position};

/// What a [`Query`] is about. A lane has at most one query out for each topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Account,
    OutsideUse,
    Fees,
    CancelUnits,
    Balance(String),
    Spenders,
    Blocks,
    Guards,
    Matches,
}

/// Each names the [`Observation`](super::Observation) that answers it. An adapter may add others that it learnt.
#[derive(Clone, Debug)]
pub enum Query {
    /// Which of the wallet's slots look spent, and what pools hold. Answered by `Account`.
    Account(AccountQuery),
    /// Has anyone else used the wallet? It has not if the first position that no block or pool holds is in this range.
    /// Answered by `NoOutsideUse`, or else by `Account`.
    OutsideUse { expected: RangeInclusive<Position> },
    /// Answered by `Fees`.
    Fees,
    /// Answered by `CancelUnits`.
    CancelUnits,
    /// Answered by `Balance`. Unless it is wanted `afresh`, what admission read a moment ago will do.
    Balance { asset: String, afresh: bool },
    /// Which transactions spent these slots? Answered by `Spends`.
    Spenders(SpendersQuery),
    /// Answered by `Blocks`.
    Blocks(BlocksQuery),
    /// Have the guards of these uncertain intents logged their events? Answered by `Guards`.
    Guards(Vec<Arc<Intent>>),
    /// As `Spenders`, for outside transactions that have the tags of these intents. Answered by `Matches`.
    Matches(SpendersQuery),
}

impl Query {
    pub fn topic(&self) -> Topic {
        match self {
            Self::Account(_) => Topic::Account,
            Self::OutsideUse { .. } => Topic::OutsideUse,
            Self::Fees => Topic::Fees,
            Self::CancelUnits => Topic::CancelUnits,
            Self::Balance { asset, .. } => Topic::Balance(asset.clone()),
            Self::Spenders(_) => Topic::Spenders,
            Self::Blocks(_) => Topic::Blocks,
            Self::Guards(_) => Topic::Guards,
            Self::Matches(_) => Topic::Matches,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct AccountQuery {
    /// The journal has yet to be compared with the chain, so [`Sequence::queued_to`](super::Sequence) is wanted.
    pub comparing: bool,
    /// The wall clock, by which the age of the newest block is told.
    pub now: Millis,
    /// Empty, unless this kind of wallet finds its spenders and its balance in the same reading.
    pub watched: Vec<Watched>,
}

#[derive(Clone, Debug, Default)]
pub struct SpendersQuery {
    /// Lowest first.
    pub watched: Vec<Watched>,
    /// Heights whose hashes are wanted too, if any spender is found.
    pub heights: Vec<u64>,
}

/// A slot whose spender, or whose receipt, is not known yet.
#[derive(Clone, Debug)]
pub struct Watched {
    pub position: Position,
    pub intents: Vec<Arc<Intent>>,
    /// Where `intents` are only some of a token batch's rows, the place of each. The receipt then has an exception for
    /// each of those places, and says nothing of the others.
    pub places: Vec<Place>,
    /// Every transaction of ours that could spend the slot, oldest first.
    pub attempts: Vec<(TxId, Purpose)>,
    /// Every input that any of them spends. The first is the pinned outpoint.
    pub inputs: Vec<Outpoint>,
    /// The head when the slot was bound. A reorg can put its spender a little lower.
    pub bound_at: u64,
    /// The last head at which the slot was seen free: where to search first.
    pub free_at: u64,
    /// A provider shows it as spent, so its spender is worth a search. Otherwise it has only had time to be mined.
    pub looks_spent: bool,
}

impl Watched {
    /// Joins the rows of each token batch, since a slot is searched for once. They come back lowest first.
    pub fn join_rows(mut watched: Vec<Self>) -> Vec<Self> {
        watched.sort_by(|one, other| (one.position, &one.attempts).cmp(&(other.position, &other.attempts)));
        watched.dedup_by(|next, kept| {
            let is_same = !kept.places.is_empty() && (next.position, &next.attempts) == (kept.position, &kept.attempts);
            if is_same {
                kept.intents.append(&mut next.intents);
                kept.places.append(&mut next.places);
            }
            is_same
        });
        watched
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BlocksQuery {
    /// Heights whose hashes are wanted.
    pub heights: Vec<u64>,
    /// A depth is to be counted, so each provider's newest block is wanted.
    pub head: bool,
    /// With any, each provider's final block is wanted, and the hashes of those of these heights that are under it.
    pub awaiting_finality: Vec<u64>,
    /// One of the `heights` for which no hash that was read earlier will do.
    pub afresh: Option<u64>,
}

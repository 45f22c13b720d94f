//! Watches the blocks in which outside transactions were read, until those blocks are final.
//!
//! A reorg can put another transaction at the same position, and no nonce shows that. So slots are bound only while
//! the providers bear those blocks out, and the positions are read again once a block is gone.
//!
//! It owns the verdict of the last answer. The order of calls is `note_round`, `extend_query` and `on_blocks`.

use super::{REORG_MARGIN, has_waiting_work};
use crate::entry::LaneFact;
use crate::lane::context::{Context, Output};
use crate::ledger::Execution;
use crate::port::{BlockRef, BlocksQuery, HistoryScan, OutsideTx, ProviderTip};
use crate::quorum::{Canon, canon};

/// A long reading leaves many blocks, of which all but the newest are final. The rest wait for the next query.
const MAX_BLOCKS_A_QUERY: usize = 16;

#[derive(Clone, Debug, Default)]
pub(super) struct ReadBlocks {
    /// The blocks that the query which is out asks about.
    asked: Vec<BlockRef>,
    /// Those that the last answer showed to be canonical.
    borne_out: Vec<BlockRef>,
}

/// Journals the newest block of a round, which stands for the others, and what to read again if it is replaced.
pub(super) fn note_round(cx: &Context, transactions: &[OutsideTx], out: &mut Output) {
    let read = || {
        let envelopes = transactions.iter().filter_map(|outside| outside.envelope.as_ref());
        envelopes.filter_map(|envelope| Some((envelope.position, envelope.block?)))
    };
    let Some((last, block)) = read().max_by_key(|(position, _)| *position) else { return };
    let lowest = block.height.saturating_sub(REORG_MARGIN);
    let first = read().filter(|(_, block)| block.height >= lowest).map(|(position, _)| position).fold(last, u64::min);
    let is_final = Some(block.height) <= cx.ledger.lane.final_height && last < cx.ledger.lane.final_below;
    if !is_final {
        let again = HistoryScan::new(Some((first, last.saturating_add(1))), lowest.saturating_sub(REORG_MARGIN));
        out.record_lane(LaneFact::OutsideRead { block, again: HistoryScan { is_news: true, ..again } });
    }
}

/// Whether a transaction with no mark tried this work's action and reverted, in a block that is not final yet.
pub(in crate::lane) fn may_yet_be_paid(cx: &Context, execution: &Execution) -> bool {
    let lane = &cx.ledger.lane;
    let is_watched = |position| {
        let mut ranges = lane.read_blocks.iter().filter_map(|(_, again)| again.positions);
        ranges.any(|(from, to)| (from..to).contains(&position))
    };
    let may_succeed = |outside: &OutsideTx| {
        outside.position().is_some_and(is_watched)
            && outside.unmarked_failures().contains(&execution.intent.action.digest())
    };
    !lane.read_blocks.is_empty() && lane.unexplained.all().any(may_succeed)
}

/// Highest first.
fn watched(cx: &Context) -> Vec<BlockRef> {
    let mut blocks: Vec<BlockRef> = cx.ledger.lane.read_blocks.iter().map(|(block, _)| *block).collect();
    blocks.sort_by_key(|block| std::cmp::Reverse((block.height, block.hash)));
    blocks.dedup();
    blocks.truncate(MAX_BLOCKS_A_QUERY);
    blocks
}

impl ReadBlocks {
    /// Whether what was read may not be what the chain holds.
    pub fn are_in_doubt(&self, cx: &Context) -> bool {
        watched(cx).iter().any(|block| !self.borne_out.contains(block))
    }

    pub fn extend_query(&mut self, cx: &Context, query: Option<BlocksQuery>) -> Option<BlocksQuery> {
        self.asked = watched(cx);
        if self.asked.is_empty() {
            return query;
        }
        let mut query = query.unwrap_or_default();
        // Work is about to be bound on the word of this answer.
        query.afresh = self.asked.first().map(|block| block.height).filter(|_| has_waiting_work(cx));
        for heights in [&mut query.heights, &mut query.awaiting_finality] {
            heights.extend(self.asked.iter().map(|block| block.height));
            heights.sort_unstable();
            heights.dedup();
        }
        Some(query)
    }

    pub fn on_blocks(&mut self, cx: &Context, tips: &[ProviderTip], out: &mut Output) {
        let lane = &cx.ledger.lane;
        let mut is_reading = lane.history_scan.is_some();
        self.borne_out.clear();
        for block in std::mem::take(&mut self.asked) {
            match canon(tips, block) {
                Canon::Canonical { is_final: false, .. } => self.borne_out.push(block),
                Canon::Canonical { .. } => out.record_lane(LaneFact::OutsideChecked { block, is_final: true }),
                Canon::Orphaned => {
                    out.record_lane(LaneFact::OutsideChecked { block, is_final: false });
                    for (_, again) in lane.read_blocks.iter().filter(|(read, _)| *read == block) {
                        let history_scan = again.clone();
                        out.record_lane(match std::mem::replace(&mut is_reading, true) {
                            true => LaneFact::HistoryScanQueued { history_scan },
                            false => LaneFact::HistoryScanWanted { history_scan },
                        });
                    }
                }
                Canon::Disputed | Canon::Unknown => {}
            }
        }
    }
}

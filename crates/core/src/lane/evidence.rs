//! From what providers show to what is known: which transaction spent a slot, how deep, and with what outcome.

use super::Lane;
use crate::Position;
use crate::entry::{ExecutionFact, SlotFact};
use crate::intent::ExecutionId;
use crate::ledger::End;
use crate::model::Standing;
use crate::port::{BlockRef, Finding, Loss, Purpose, Sight, Spend, TxHash, Verdict, View};
use crate::rules::SECOND;
use crate::slot::Slot;
use crate::words::{Outcome, Reason, State};

/// A slot must look spent for this long before that is worth an entry: its receipt is usually a moment behind.
const BRIEF_LAG: u64 = 2 * SECOND;

/// What the providers that have reached a block's height say of it. One that is silent or behind says nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Canon {
    Canonical { depth: u64, is_final: bool },
    Orphaned,
    Disputed,
    Unknown,
}

pub fn canon(sights: &[Sight], block: BlockRef) -> Canon {
    let shown = || sights.iter().filter_map(|sight| Some((sight, *sight.hashes.get(&block.height)?)));
    let agreeing = || shown().filter(|(_, hash)| *hash == block.hash).map(|(sight, _)| sight);
    match (agreeing().map(|sight| sight.head).max(), shown().any(|(_, hash)| hash != block.hash)) {
        (Some(head), false) => Canon::Canonical {
            depth: head.saturating_add(1).saturating_sub(block.height),
            is_final: agreeing().any(|sight| sight.finalized >= Some(block.height)),
        },
        (Some(_), true) => Canon::Disputed,
        (None, true) => Canon::Orphaned,
        (None, false) => Canon::Unknown,
    }
}

impl Lane {
    pub(super) fn weigh(&mut self, view: &mut View) {
        // Old blocks first, so that a transaction that a reorg moved is recorded as orphaned before it is as mined.
        for position in self.positions(|slot| slot.spend.is_some() && !slot.is_final) {
            self.recheck(position, &view.sights);
        }
        for (position, spend) in std::mem::take(&mut view.spends) {
            self.found(position, spend, &view.sights);
        }
        for position in self.positions(|slot| slot.spend.is_some() && !slot.is_final) {
            self.conclude(position, &view.sights);
        }
        std::mem::take(&mut view.losses).iter().for_each(|loss| self.lost(loss));
        self.weigh_guards(view);
    }

    fn recheck(&mut self, position: Position, sights: &[Sight]) {
        let Some((tx, block)) = self.ledger.slot(position).and_then(Slot::spender).map(|spend| (spend.tx, spend.block))
        else {
            return;
        };
        match canon(sights, block) {
            Canon::Orphaned => {
                self.record_slot(position, SlotFact::Orphaned { block });
                self.hints.remove(&position);
                (self.looks.check_all, self.looks.again) = (true, true);
            }
            Canon::Disputed => self.disputed(position, tx, block, sights),
            Canon::Canonical { .. } => {
                self.hints.get_mut(&position).into_iter().for_each(|hints| hints.disputed_since = None)
            }
            Canon::Unknown => {}
        }
    }

    fn found(&mut self, position: Position, mut spend: Spend, sights: &[Sight]) {
        let Some(slot) = self.ledger.slot(position).filter(|slot| !slot.is_final) else { return };
        // The look may have begun before this attempt was signed.
        if slot.purpose_of(spend.tx).is_some() && matches!(spend.finding, Finding::Foreign { .. }) {
            spend.finding = Finding::Unreadable;
        }
        let is_news = slot.spender().is_none_or(|known| {
            (known.tx, known.block) == (spend.tx, spend.block)
                && known.finding == Finding::Unreadable
                && spend.finding != Finding::Unreadable
        });
        if !is_news || !self.relay_vouches(slot, &spend) {
            return;
        }
        let while_down = self.compared.is_none_or(|compared| spend.block.height <= compared.height);
        let unexpected = while_down && self.ledger.is_wanted(slot) && matches!(spend.finding, Finding::Foreign { .. });
        match canon(sights, spend.block) {
            Canon::Canonical { .. } => {
                let tx = self.model.spell(spend.tx);
                self.hints.remove(&position);
                self.flight.progressed(self.now, sights.first().map_or(0, |sight| sight.head));
                self.record_slot(position, SlotFact::Mined { spend });
                if unexpected {
                    self.pause_behind_chain(format!(
                        "slot {position} was spent by {tx}, which the journal does not hold"
                    ));
                }
            }
            Canon::Disputed => self.disputed(position, spend.tx, spend.block, sights),
            Canon::Orphaned | Canon::Unknown => {}
        }
    }

    fn disputed(&mut self, position: Position, tx: TxHash, block: BlockRef, sights: &[Sight]) {
        let now = self.now;
        let since = *self.hints(position).disputed_since.get_or_insert(now);
        if self.since(since) >= self.pace.evidence {
            let shown = |sight: &Sight| {
                let hash = self.model.spell(*sight.hashes.get(&block.height)?);
                Some(format!("{} shows block {hash} there.", sight.provider))
            };
            let (tx, hash) = (self.model.spell(tx), self.model.spell(block.hash));
            let claim = format!("Transaction {tx} is said to be in block {hash} at height {}.", block.height);
            self.doubt_once(
                position,
                Reason::ProvidersDisagree,
                [claim].into_iter().chain(sights.iter().filter_map(shown)).collect(),
            );
        }
    }

    fn conclude(&mut self, position: Position, sights: &[Sight]) {
        let Some((slot, spend)) = self.ledger.slot(position).and_then(|slot| Some((slot, slot.spender()?))) else {
            return;
        };
        let Canon::Canonical { depth, is_final } = canon(sights, spend.block) else { return };
        if depth < self.rules.confirmations {
            return;
        }
        let unsettled = slot.outcome.is_none() || slot.doubt.is_some();
        let outcome = match &spend.finding {
            _ if slot.purpose_of(spend.tx) == Some(Purpose::Cancel) => Ok(Outcome::Cancelled),
            Finding::Unreadable if self.ledger.may_be_wanted(slot) => return,
            Finding::Unreadable => Err(None),
            Finding::Receipt(receipt) => match &receipt.verdict {
                Verdict::Success => Ok(Outcome::Confirmed),
                Verdict::Reverted(_) | Verdict::SafeInnerFailure(_) => Ok(Outcome::Reverted),
                Verdict::EffectNotObserved(what) => {
                    let mined =
                        format!("Transaction {} was mined with success in block {}.", spend.tx, spend.block.height);
                    Err(Some((Reason::EffectNotObserved, vec![mined, what.clone()])))
                }
            },
            Finding::Foreign { .. } => {
                Err(Some((Reason::ForeignTransaction, self.read_foreign(slot, spend, is_final))))
            }
        };
        match outcome {
            Ok(outcome) if unsettled => self.record_slot(position, SlotFact::Settled { outcome }),
            Err(Some((reason, evidence))) => {
                self.doubt(position, reason, evidence);
                self.note_foreign_payments(position);
            }
            Ok(_) | Err(None) => {}
        }
        if is_final {
            self.record_slot(position, SlotFact::Final);
        }
    }

    fn read_foreign(&self, slot: &Slot, spend: &Spend, is_final: bool) -> Vec<String> {
        let Finding::Foreign { actions, to_self, summary } = &spend.finding else { return Vec::new() };
        let repeats =
            self.ledger.members(slot).filter(|member| actions.contains(&member.intent.action.digest())).count();
        let reading = match repeats {
            0 if *to_self => "It goes back to the wallet: likely an outside cancel.".into(),
            0 => "It did not do this work: likely unrelated.".into(),
            _ if repeats == slot.intents.len() => "It does the same action: likely an outside speed-up.".into(),
            _ => format!(
                "It makes {repeats} of this batch's {} payments: likely an outside speed-up.",
                slot.intents.len()
            ),
        };
        let spent = format!(
            "Transaction {}, which is not ours, spent the slot in block {}: {summary}",
            self.model.spell(spend.tx),
            spend.block.height
        );
        let sealed = is_final.then(|| "That block is final, so our transaction can no longer land.".to_owned());
        [spent, reading].into_iter().chain(sealed).collect()
    }

    fn lost(&mut self, loss: &Loss) {
        let Loss { position, input, spent_by } = *loss;
        let Some(slot) = self.ledger.slot(position) else { return };
        let is_known = slot.lost_inputs.contains(&input);
        // Nothing can be sent without the pinned outpoint, so while that is gone a resume or a cancel cannot go ahead.
        let is_stranded = slot.doubt.is_none() && slot.inputs.first().is_some_and(|pinned| pinned.outpoint == input);
        if slot.spend.is_some()
            || (is_known && !is_stranded)
            || spent_by.is_some_and(|tx| slot.purpose_of(tx).is_some())
        {
            return;
        }
        if !is_known {
            self.record_slot(position, SlotFact::InputLost { input });
        }
        let coin = format!("{:x}:{}", input.tx, input.index);
        let (reason, evidence) = match spent_by {
            Some(tx) => {
                let spent = format!("Transaction {tx:x}, which is not ours, spent input {coin}.");
                (Reason::ForeignTransaction, format!("{spent} Check that it did not make these payments itself."))
            }
            None => {
                let gone = format!("Input {coin} is gone: a reorg removed it, or it was spent in a pruned block.");
                (Reason::InputLost, gone)
            }
        };
        self.doubt(position, reason, vec![evidence]);
    }

    /// Follows slots that look spent while no spender has been found. That only ever leads to `uncertain`.
    pub(super) fn note_standings(&mut self) {
        let Some(sight) = self.view.as_ref().and_then(|view| view.sights.first()) else { return };
        let (provider, height, now) = (sight.provider.clone(), sight.head, self.now);
        for position in self.positions(|slot| slot.spend.is_none() && !slot.is_final) {
            let Some(slot) = self.ledger.slot(position) else { continue };
            // With its spender unknown, only a later slot that is final shows that no reorg can free this one.
            let is_over = position < self.ledger.lane.final_below && !self.ledger.may_be_wanted(slot);
            let seen = slot.seen_spent;
            match self.standing(slot) {
                // A provider that is behind the one that showed it spent says nothing new.
                Standing::Free { .. } if seen.is_none_or(|seen| height >= seen.height) => {
                    let hints = self.hints(position);
                    (hints.free_at, hints.spent_since) = (Some(height), None);
                    if seen.is_some() {
                        self.record_slot(position, SlotFact::SeenFree { provider: provider.clone(), height });
                    }
                }
                Standing::Spent => {
                    let since = *self.hints(position).spent_since.get_or_insert(now);
                    let disputed = self.hints(position).disputed_since.is_some();
                    // While other spenders are being found, this one's turn may simply not have come.
                    self.looks.again |= self.flight.progress.at == now && since == now;
                    match seen {
                        None if self.since(since) >= BRIEF_LAG => {
                            self.record_slot(position, SlotFact::SeenSpent { provider: provider.clone(), height });
                        }
                        Some(_) if is_over => self.record_slot(position, SlotFact::Final),
                        Some(seen) if !disputed && self.since(since) >= self.pace.evidence => {
                            let evidence = format!(
                                "{provider} shows the slot as spent by block {}, but no provider shows by what.",
                                seen.height
                            );
                            self.doubt_once(position, Reason::SlotSpentByUnknown, vec![evidence]);
                        }
                        _ => {}
                    }
                }
                Standing::Free { .. } | Standing::Unknown => {}
            }
        }
    }

    fn weigh_guards(&mut self, view: &View) {
        let confirmations = self.rules.confirmations;
        for (id, tx, block) in view.guards.iter().copied() {
            let uncertain =
                self.ledger.execution(id).is_some_and(|execution| self.ledger.state(execution) == State::Uncertain);
            // The event says that the call ran. A receipt that has been read knows more: it may lack another effect.
            let fell_short = |slot: &Slot| {
                slot.spender().is_some_and(|spend| spend.tx == tx)
                    && slot.verdict().is_some_and(|verdict| *verdict != Verdict::Success)
            };
            if uncertain
                && !self.ledger.slots().any(fell_short)
                && matches!(canon(&view.sights, block), Canon::Canonical { depth, .. } if depth >= confirmations)
            {
                self.record_execution(id, ExecutionFact::GuardSeen { tx, block });
            }
        }
        let watched = self.ledger.executions().filter_map(|execution| match execution.ending()? {
            End::Guarded { block, is_final: false, .. } => Some((execution.intent.id, *block)),
            _ => None,
        });
        for (id, block) in watched.collect::<Vec<(ExecutionId, BlockRef)>>() {
            match canon(&view.sights, block) {
                Canon::Canonical { is_final: true, .. } => self.record_execution(id, ExecutionFact::GuardFinal),
                Canon::Orphaned => self.record_execution(id, ExecutionFact::GuardOrphaned),
                _ => {}
            }
        }
    }

    /// Stops automation on a slot whose intents still depend on it, unless that is already recorded.
    fn doubt(&mut self, position: Position, reason: Reason, evidence: Vec<String>) {
        let Some(slot) = self.ledger.slot(position).filter(|slot| self.ledger.is_wanted(slot)) else { return };
        if slot.doubt.as_ref().is_none_or(|doubt| (doubt.reason, &doubt.evidence) != (reason, &evidence)) {
            self.record_slot(position, SlotFact::Uncertain { reason, evidence });
        }
    }

    /// For evidence whose wording changes with the provider that is asked.
    pub(super) fn doubt_once(&mut self, position: Position, reason: Reason, evidence: Vec<String>) {
        if self.ledger.slot(position).is_some_and(|slot| slot.doubt.as_ref().is_none_or(|doubt| doubt.reason != reason))
        {
            self.doubt(position, reason, evidence);
        }
    }
}

//! Asks the queries that the parts need, and hands each observation to the parts that act on it.

use super::confirmer::dispute;
use super::timers::Timer;
use super::{Lane, evidence, final_blocks, proofs, refresh};
use crate::Position;
use crate::entry::LaneFact;
use crate::impossible::Impossible;
use crate::intent::NATIVE;
use crate::port::{AccountQuery, AccountState, Finding, Observation, ProviderTip, Query, Spend, Spends, Topic};
use crate::rules::MINUTE;
use crate::step::Effect;

/// Under a backlog, the rest after a reading of the account is this many times as long as the reading took.
const RESTS_FOR_A_READING: u64 = 4;

impl Lane {
    pub(super) fn ask(&mut self) {
        if !self.timers.is_set(&Timer::Budgets) {
            self.effects.extend(self.context.budgets.ask());
        }
        for topic in self.context.chain.needed() {
            let yields = self.is_crowding(&topic) && self.context.chain.is_out(&Topic::Spenders);
            if yields || self.timers.is_set(&Timer::Retry(topic.clone())) {
                continue;
            }
            match self.query(&topic) {
                Some(query) => {
                    self.context.chain.asked(&topic, self.context.now.instant);
                    self.effects.push(Effect::Ask(query));
                }
                None => self.context.chain.forget_need(&topic),
            }
        }
    }

    /// Under a backlog, many wallets that each read their account over and over leave no calls for the receipts that
    /// would end the wait. So such a reading gives way to a search, and is followed by a rest.
    fn is_crowding(&self, topic: &Topic) -> bool {
        let cx = &self.context;
        let is_repeat = *topic == Topic::Account && cx.chain.account.is_some();
        is_repeat && cx.chain.conditions.backlogged && !cx.finds_spenders_with_account()
    }

    /// None if there is no longer anything to ask.
    fn query(&mut self, topic: &Topic) -> Option<Query> {
        let cx = &self.context;
        Some(match topic {
            Topic::Account => Query::Account(AccountQuery {
                comparing: !self.reconciler.has_compared(),
                now: cx.now.wall,
                watched: if cx.finds_spenders_with_account() { self.confirmer.watched(cx) } else { Vec::new() },
            }),
            // Its answer can be a reading of the account that leaves out the pool, and that must not end the
            // comparison.
            Topic::OutsideUse if !self.reconciler.has_compared() => return None,
            Topic::OutsideUse => Query::OutsideUse { expected: cx.model.expected_next(&cx.ledger.lane) },
            Topic::Fees => Query::Fees,
            Topic::CancelUnits => Query::CancelUnits,
            Topic::Balance(asset) => Query::Balance { asset: asset.clone(), afresh: cx.chain.is_needed_afresh(topic) },
            Topic::Spenders => Query::Spenders(self.confirmer.spenders_query(cx)?),
            Topic::Blocks => {
                let query = self.reconciler.extend_query(cx, self.confirmer.blocks_query(cx));
                Query::Blocks(self.final_blocks.extend_query(cx, query)?)
            }
            Topic::Matches => Query::Matches(proofs::matches_query(cx)?),
            Topic::Guards => Query::Guards(Some(proofs::uncertain_guarded(&cx.ledger)).filter(|all| !all.is_empty())?),
        })
    }

    pub(super) fn on_head(&mut self, height: u64) -> Result<(), Impossible> {
        self.context.chain.head = height;
        if self.wanted_height().is_none_or(|wanted| height < wanted) {
            self.run(|lane, out| lane.final_blocks.suspect(out))?;
        }
        self.run(|lane, out| lane.confirmer.on_head(&lane.context, height, out))
    }

    pub(super) fn on_answer(&mut self, topic: Topic, observations: Vec<Observation>) -> Result<(), Impossible> {
        let now = self.context.now.instant;
        if let Some(rest) = self.context.chain.answered(&topic, &observations, now)? {
            self.timers.wake_by(Timer::Retry(topic.clone()), now.plus(rest));
        } else if self.is_crowding(&topic)
            && let Some(reading) = self.context.chain.last(&topic)
        {
            let rest = reading.answered_at.since(reading.asked_at).saturating_mul(RESTS_FOR_A_READING).min(MINUTE);
            self.timers.wake_by(Timer::Retry(topic.clone()), now.plus(rest));
        }
        let is_cut_short = |one: &Observation| matches!(one, Observation::Spends(spends) if spends.cut_short);
        let is_complete = !observations.is_empty() && !observations.iter().any(is_cut_short);
        for observation in observations {
            self.on_observation(observation)?;
        }
        self.queue.reconsider();
        self.run(|lane, out| {
            lane.reconciler.after_answer(&lane.context, &topic, is_complete, out);
            lane.confirmer.after_answer(&lane.context, &topic, out);
            lane.final_blocks.after_answer(&topic, out);
            if topic == Topic::Matches {
                proofs::ask_again(&lane.context, out);
            }
        })
    }

    fn on_observation(&mut self, mut observation: Observation) -> Result<(), Impossible> {
        if let Some(tips) = observation.tips_mut() {
            self.run(|lane, out| dispute::follow(&lane.context, tips, out))?;
            dispute::keep_parties_in(&self.context, tips);
        }
        match observation {
            Observation::Account(account) => self.on_account(account),
            Observation::Spends(spends) => self.on_spends(spends),
            Observation::Blocks(tips) => {
                self.weigh(&tips, Vec::new())?;
                self.check_final_blocks(&tips)?;
                self.run(|lane, out| lane.reconciler.on_blocks(&lane.context, &tips, out))?;
                self.run(|lane, out| lane.confirmer.on_blocks(&lane.context, &tips, out))
            }
            Observation::Guards(events) => {
                self.run(|lane, out| proofs::weigh_guard_events(&lane.context, &events, out))
            }
            Observation::Matches(spends) => {
                let spends = self.read_marks(spends);
                self.run(|lane, out| {
                    let may_be_unread = lane.reconciler.may_be_unread(&lane.context);
                    proofs::weigh_matches(&lane.context, &spends, may_be_unread, out);
                })
            }
            Observation::NoOutsideUse => self.run(|lane, _| lane.reconciler.on_no_outside_use(&lane.context)),
            Observation::Balance { asset, .. } => {
                if asset == NATIVE && self.context.model.is_ordered() {
                    self.context.balance_covers = self.context.ledger.lane.next_position;
                }
                self.queue.on_balance(&self.context, &asset);
                Ok(())
            }
            Observation::Checkpoint(checkpoint) => {
                self.run(|_, out| out.record_lane(LaneFact::Checkpoint { checkpoint }))
            }
            Observation::Fees { .. } | Observation::CancelUnits(_) => Ok(()),
        }
    }

    fn on_account(&mut self, AccountState { slots, height, vouch, .. }: AccountState) -> Result<(), Impossible> {
        let outside = self.context.model.observe(slots, &self.context.ledger.lane)?;
        let balance_may_differ = outside.is_some() || self.context.chain.balances.get(NATIVE).is_none();
        self.run(|lane, out| lane.reconciler.on_account(&lane.context, outside, height, vouch, out))?;
        self.run(|lane, out| lane.final_blocks.on_account(&lane.context, height, out))?;
        self.run(|lane, out| lane.confirmer.on_account(&lane.context, out))?;
        self.run(|lane, out| {
            lane.strategy.on_account(&lane.context, out);
            if balance_may_differ && !lane.context.finds_spenders_with_account() {
                refresh::balance(&lane.context, out);
            }
        })
    }

    fn read_marks(&self, mut spends: Spends) -> Spends {
        for (_, spend) in &mut spends.found {
            if let Finding::Foreign { envelope: Some(envelope), .. } = &mut spend.finding {
                envelope.tag = self.context.rules.tagging.as_ref().and_then(|tagging| tagging.read(envelope));
            }
        }
        spends
    }

    fn on_spends(&mut self, spends: Spends) -> Result<(), Impossible> {
        let spends = self.read_marks(spends);
        self.weigh(&spends.tips, spends.found)?;
        for loss in spends.losses {
            self.run(|lane, out| evidence::weigh_loss(&lane.context, loss, out))?;
        }
        self.run(|lane, out| lane.confirmer.on_search(&lane.context, spends.cut_short, out))
    }

    fn check_final_blocks(&mut self, tips: &[ProviderTip]) -> Result<(), Impossible> {
        let replaced = self.run(|lane, out| lane.final_blocks.on_blocks(&lane.context, tips, out))?;
        let Some(final_blocks::Replaced { slots, mut closed }) = replaced else { return Ok(()) };
        for (position, _) in &slots {
            self.context.ledger.recall_slot(*position, &mut closed);
        }
        self.run(|lane, out| final_blocks::take_back(&lane.context, &slots, out))?;
        self.run(|lane, out| final_blocks::hold_retries(&lane.context, out))
    }

    /// Each slot is weighed against a ledger that holds what was concluded of the slots before it.
    fn weigh(&mut self, tips: &[ProviderTip], found: Vec<(Position, Spend)>) -> Result<(), Impossible> {
        self.run(|lane, out| lane.final_blocks.on_tips(tips, out))?;
        // Old blocks come first, so that a transaction that a reorg moved is recorded as orphaned and then as mined.
        for position in evidence::mined_at_heights_of(&self.context.ledger, tips) {
            self.run(|lane, out| lane.confirmer.recheck(&lane.context, position, tips, out))?;
        }
        for (position, spend) in found {
            self.run(|lane, out| lane.confirmer.on_found(&lane.context, position, spend.clone(), tips, out))?;
            self.run(|lane, out| lane.reconciler.on_found(&lane.context, position, &spend, out))?;
        }
        for position in evidence::mined_at_heights_of(&self.context.ledger, tips) {
            self.run(|lane, out| evidence::conclude(&lane.context, position, tips, out))?;
        }
        self.run(|lane, out| proofs::recheck(&lane.context, tips, lane.reconciler.may_be_unread(&lane.context), out))
    }
}

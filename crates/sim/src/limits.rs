//! One key with a daily cap and a fee budget, and the check that the chain bears both out.

use sendonce_core::decision::Order;
use sendonce_core::entry::{ExecutionFact, Fact, SlotFact};
use sendonce_core::ledger::Execution;
use sendonce_core::port::Purpose;
use sendonce_core::rules::{DAY, HOUR};
use sendonce_core::states::Wait;
use sendonce_core::tally::{self, Budget, Limit, LimitRule, Share, Tallies};
use sendonce_core::{Commit, Intent, Millis, NATIVE, U256};

use crate::chain::{BLOCK_TIME, Chain, Fate, Kind, Mined, Work, id_of, number_of};
use crate::check::{Checked, require};
use crate::dice::Dice;
use crate::world::World;

pub const CAPPED_KEY: &str = "capped";
/// By the chain's clock, a day passes in a few blocks.
const CHAIN_TIME_A_BLOCK: Millis = 3 * HOUR;

#[derive(Clone, Debug, Default)]
pub struct Limits {
    /// Each work's share in a hundred of being that key's.
    pub percent: u64,
    pub cap: u64,
    pub fee_budget: u64,
    pub works: Vec<Work>,
}

pub fn chain_time(time: Millis) -> Millis {
    DAY + time * (CHAIN_TIME_A_BLOCK / BLOCK_TIME)
}

impl Limits {
    /// The cap covers one to four payments, and the budget a few of them at the usual price.
    pub fn draw(chain: &Chain, dice: &mut Dice) -> Self {
        let usual_fee = if chain.kind == Kind::Coins { 700 } else { 300_000 * chain.price_unit };
        Self {
            percent: [0, 0, 50, 100][dice.below(4) as usize],
            cap: 20_200 * (1 + dice.below(4)),
            fee_budget: usual_fee * (1 + dice.below(6)),
            works: Vec::new(),
        }
    }
}

impl World {
    fn since_bucket(&self) -> u64 {
        tally::day_ending(chain_time(self.dice.now))
    }

    pub fn read_budget(&self) -> Budget {
        let name = tally::fees(CAPPED_KEY, "");
        Budget::read(&self.journal.tallies, &name, self.since_bucket(), U256::from(self.limits.fee_budget))
    }

    /// As the journal holds the cap, in the commit that admits the intent.
    pub fn fits_cap(&self, intent: &Intent) -> bool {
        let (name, rule) = (tally::spent(CAPPED_KEY, "", NATIVE), LimitRule::DailyCap { asset: NATIVE.into() });
        let (limit, mut share) =
            (Limit::new(name, self.since_bucket(), U256::from(self.limits.cap), rule), Tallies::new());
        Share::opening(intent).add_to(intent, &mut share);
        !intent.is_budgeted() || limit.used(&self.journal.tallies) + limit.needed(&share) <= limit.max
    }

    /// As the journal holds the budgets, in a lane's commit.
    pub fn fits_budget(&self, commit: &Commit) -> bool {
        commit.limits.iter().all(|limit| limit.used(&self.journal.tallies) + limit.beyond_share <= limit.max)
    }

    /// Only an operator can move what the whole of a budget does not cover: work whose gas has grown, or a replacement.
    pub fn bump_what_no_budget_covers(&mut self) {
        let (ledger, budget) = (&self.journal.ledger, self.read_budget());
        let is_stalled = matches!(self.journal.summary.blocker(), Some(Wait::FeeBudget { .. }));
        let is_beyond = |execution: &&Execution| match ledger.slot_of(execution) {
            Some(slot) => is_stalled && budget.spent.is_zero() && !slot.is_spent(),
            None => execution.is_unsent() && execution.observed().1.units > execution.intent.observed.units,
        };
        let budgeted = ledger.executions().filter(|execution| execution.intent.is_budgeted());
        for id in budgeted.filter(is_beyond).map(|execution| execution.intent.id).collect::<Vec<_>>() {
            self.order(Order::Bump(id, None));
        }
    }

    /// In every day of chain time, by the canonical blocks. A lost journal has lost its totals too.
    pub fn check_limits(&self) -> Checked {
        if self.limits.works.is_empty() || self.has_lost_journal() || self.was_misled {
            return Ok(());
        }
        let chain = &self.chain;
        let time_of = |mined: &Mined| chain_time(chain.blocks[mined.block].made_at);
        for last in chain.mined(chain.head) {
            let in_day = |mined: &&Mined| (time_of(last).saturating_sub(DAY)..=time_of(last)).contains(&time_of(mined));
            let day = || chain.mined(chain.head).iter().filter(in_day);
            let moved: u64 = day().map(|mined| self.moved_by(mined)).sum();
            require!(moved <= self.limits.cap, "a cap bounds what is moved", "{moved} in the day to #{}", last.tx);
            let paid: u64 = day().map(|mined| self.charged_for(mined)).sum();
            require!(
                paid <= self.limits.fee_budget,
                "a budget bounds what is paid",
                "{paid} in the day to #{}",
                last.tx
            );
        }
        Ok(())
    }

    fn moved_by(&self, mined: &Mined) -> u64 {
        let is_ours = self.own_slot(mined).is_some();
        let paid = self.limits.works.iter().filter(|work| self.chain.fate_of(mined, **work) == Some(Fate::Done));
        let works = paid.filter(|_| is_ours);
        works.map(|work| self.chain.action_of(*work).value.saturating_to::<u64>()).sum()
    }

    /// All of the fee if the slot is that key's alone, unless the journal says that the wallet pays. A relay sets its own.
    fn charged_for(&self, mined: &Mined) -> u64 {
        let (ledger, terms) = (&self.journal.ledger, &self.chain.txs[mined.tx].terms);
        let Some(slot) = self.own_slot(mined).filter(|_| self.chain.kind != Kind::Relay) else { return 0 };
        let is_excepted = self.journal.entries.iter().any(|entry| match &entry.fact {
            Fact::Slot(position, SlotFact::WalletPays { .. } | SlotFact::CapRaised { .. }) => {
                *position == slot.position
            }
            Fact::Slot(position, SlotFact::CancelWanted { by: Some(by), .. }) => {
                *position == slot.position && by.credential != CAPPED_KEY && terms.purpose == Purpose::Cancel
            }
            _ => false,
        });
        let is_the_keys = |id| ledger.execution(id).is_some_and(|one| one.intent.is_budgeted() && one.bumped.is_none());
        match !is_excepted && !slot.intents.is_empty() && slot.intents.iter().copied().all(is_the_keys) {
            true if self.chain.kind == Kind::Coins => terms.fee,
            true => terms.units * terms.price.max,
            false => 0,
        }
    }

    /// None as well if a reorg took back an outcome that had been reported, by the lane or by an operator, since its totals
    /// had been corrected by then.
    fn own_slot(&self, mined: &Mined) -> Option<&sendonce_core::Slot> {
        let hash = id_of(mined.tx);
        let has_sent = |slot: &&sendonce_core::Slot| {
            slot.purpose_of(hash).is_some() || slot.attempts.iter().any(|attempt| attempt.signed.hash == hash)
        };
        let slot = self.journal.ledger.slots().find(has_sent)?;
        let (mut mined_in, mut is_resolved) = (None, false);
        for entry in &self.journal.entries {
            match &entry.fact {
                Fact::Slot(position, _) if *position != slot.position => {}
                Fact::Slot(_, SlotFact::Mined { spend }) => mined_in = Some(number_of(spend.block.hash)),
                Fact::Execution(id, ExecutionFact::Resolved { .. }) if slot.intents.contains(id) => is_resolved = true,
                Fact::Execution(id, ExecutionFact::Dated { chain_time: dated })
                    if is_resolved
                        && slot.intents.contains(id)
                        && *dated < chain_time(self.chain.blocks[mined.block].made_at) =>
                {
                    return None;
                }
                Fact::Slot(_, SlotFact::Settled { .. }) if !self.chain.is_under(mined_in?, self.chain.head) => {
                    return None;
                }
                _ => {}
            }
        }
        Some(slot)
    }
}

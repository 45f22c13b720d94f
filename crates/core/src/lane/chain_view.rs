//! The latest fact on each topic, how old it is, and which queries are wanted or out. Only the lane changes it.

use std::collections::BTreeMap;

use crate::funds::Funds;
use crate::impossible::Impossible;
use crate::port::{Conditions, Market, Observation, SlotStates, Topic};
use crate::rules::{Pace, Rules};
use crate::time::Instant;
use crate::{Millis, Position, quorum};

/// A height in the journal that is further than this above the head came from a provider that overstated it.
const MAX_CREDIBLE_LEAD: u64 = 1_000;

#[derive(Clone, Debug)]
pub(super) struct ChainView {
    pub conditions: Conditions,
    pub pace: Pace,
    /// The newest height that the providers agree on. It can fall.
    pub head: u64,
    pub market: Option<Market>,
    pub cancel_units: u64,
    pub balances: Funds,
    /// The provider and the height of the latest reading of the account.
    pub account: Option<(String, u64)>,
    /// Some provider shows the slots under this as spent, though the others may not.
    pub claimed_below: Position,
    /// When a search for spenders last ran to its end.
    pub searched_at: Option<Instant>,
    reads: BTreeMap<Topic, Read>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Read {
    needed: bool,
    /// No answer that is older than the query will do.
    afresh: bool,
    out_since: Option<Instant>,
    last: Option<Reading>,
    failing_since: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pub asked_at: Instant,
    pub answered_at: Instant,
}

/// Whether the facts for a decision are there. The worst of several counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Readiness {
    Ready,
    Reading,
    Failing,
}

impl ChainView {
    pub fn new(rules: &Rules) -> Self {
        Self {
            conditions: Conditions::default(),
            pace: rules.pace(Conditions::default()),
            head: 0,
            market: None,
            cancel_units: 0,
            balances: Funds::default(),
            account: None,
            claimed_below: 0,
            searched_at: None,
            reads: BTreeMap::new(),
        }
    }

    pub fn set_conditions(&mut self, rules: &Rules, conditions: Conditions) {
        self.conditions = conditions;
        self.pace = rules.pace(conditions);
    }

    /// If the query is out now, it is asked again once it has been answered.
    pub fn need(&mut self, topic: Topic) {
        self.reads.entry(topic).or_default().needed = true;
    }

    /// As [`Self::need`], and no decision uses the old answer meanwhile.
    pub fn need_afresh(&mut self, topic: Topic) {
        let read = self.reads.entry(topic).or_default();
        read.needed = true;
        read.afresh = true;
        read.last = None;
    }

    pub fn is_needed_afresh(&self, topic: &Topic) -> bool {
        self.read(topic).afresh
    }

    pub fn needed(&self) -> Vec<Topic> {
        let due = self.reads.iter().filter(|(_, read)| read.needed && read.out_since.is_none());
        due.map(|(topic, _)| topic.clone()).collect()
    }

    pub fn asked(&mut self, topic: &Topic, now: Instant) {
        if let Some(read) = self.reads.get_mut(topic) {
            read.needed = false;
            read.afresh = false;
            read.out_since = Some(now);
        }
    }

    pub fn forget_need(&mut self, topic: &Topic) {
        if let Some(read) = self.reads.get_mut(topic) {
            read.needed = false;
            read.failing_since = None;
        }
    }

    /// Keeps what was read. After a failure it says how long to leave the topic alone.
    pub fn answered(
        &mut self,
        topic: &Topic,
        observations: &[Observation],
        now: Instant,
    ) -> Result<Option<Millis>, Impossible> {
        let unasked = Impossible::UnaskedReply("an observation");
        let read = self.reads.get_mut(topic).ok_or(unasked.clone())?;
        let reading = Reading { asked_at: read.out_since.take().ok_or(unasked)?, answered_at: now };
        // An answer may bring other facts and lack the one that was asked for.
        let failed = !observations.iter().any(|observation| answers(observation, topic));
        let mut rest = None;
        if failed {
            read.needed |= is_vital(topic);
            rest = Some(self.pace.back_off(now.since(*read.failing_since.get_or_insert(now))));
        }
        for (topic, read) in &mut self.reads {
            if observations.iter().any(|observation| answers(observation, topic)) {
                read.last = Some(reading).filter(|_| !read.afresh);
                read.failing_since = None;
            }
        }
        for observation in observations {
            self.keep(observation, now);
        }
        Ok(rest)
    }

    fn keep(&mut self, observation: &Observation, now: Instant) {
        match observation {
            Observation::Account(account) => {
                self.head = account.height;
                self.account = Some((account.provider.clone(), account.height));
                if let SlotStates::Sequence(sequence) = &account.slots {
                    self.claimed_below = sequence.highest_next;
                }
            }
            Observation::Fees { height, market } => {
                self.head = self.head.max(*height);
                self.market = Some(*market);
            }
            Observation::CancelUnits(units) => self.cancel_units = *units,
            Observation::Balance { asset, amount } => {
                self.balances.set(asset, *amount);
            }
            Observation::Spends(spends) => {
                self.head = self.head.max(quorum::head(&spends.tips).unwrap_or(0));
                if !spends.cut_short {
                    self.searched_at = Some(now);
                }
            }
            Observation::Blocks(tips) => self.head = self.head.max(quorum::head(tips).unwrap_or(0)),
            Observation::NoOutsideUse
            | Observation::Guards(_)
            | Observation::Matches(_)
            | Observation::Checkpoint(_) => {}
        }
    }

    /// A height from the journal, unless it is far above the head. An older version believed any one provider.
    pub fn credible(&self, height: u64) -> Option<u64> {
        (height <= self.head.saturating_add(MAX_CREDIBLE_LEAD)).then_some(height)
    }

    /// What was read on these topics no longer counts as fresh.
    pub fn outdate(&mut self, is_outdated: impl Fn(&Topic) -> bool) {
        for (_, read) in self.reads.iter_mut().filter(|(topic, _)| is_outdated(topic)) {
            read.last = None;
        }
    }

    pub fn last(&self, topic: &Topic) -> Option<Reading> {
        self.read(topic).last
    }

    pub fn is_out(&self, topic: &Topic) -> bool {
        self.read(topic).out_since.is_some()
    }

    pub fn is_failing(&self, topic: &Topic) -> bool {
        self.read(topic).failing_since.is_some()
    }

    /// Whether the lane cannot follow its wallet.
    pub fn is_unreachable(&self) -> bool {
        self.reads.iter().any(|(topic, read)| is_vital(topic) && read.failing_since.is_some())
    }

    /// Whether these facts are fresh enough to act on, and which of them to read again.
    ///
    /// Their age counts up to the start of the wait for the slowest, and not up to now. Otherwise a slow provider would
    /// let each grow stale while the next was being read. `waiting_since` is the start of some other such wait.
    pub fn readiness(&self, topics: &[Topic], waiting_since: Instant, now: Instant) -> (Readiness, Vec<Topic>) {
        let wait_began = |read: Read| {
            let just_answered = read.last.filter(|last| now.since(last.answered_at) < self.pace.retry);
            read.out_since.or(just_answered.map(|last| last.asked_at))
        };
        let since = topics.iter().filter_map(|topic| wait_began(self.read(topic))).fold(waiting_since, Instant::min);
        let mut readiness = Readiness::Ready;
        let mut stale = Vec::new();
        for topic in topics {
            let read = self.read(topic);
            let life = self.pace.fresh;
            let age = read.last.map_or(Millis::MAX, |last| since.since(last.answered_at));
            // It is read again in the second half of its life, so that a stream of work never waits for it.
            if age > life && read.out_since.is_none() {
                stale.push(topic.clone());
            }
            if age > life.saturating_mul(2) {
                let lack = if read.failing_since.is_some() { Readiness::Failing } else { Readiness::Reading };
                readiness = readiness.max(lack);
            }
        }
        (readiness, stale)
    }

    fn read(&self, topic: &Topic) -> Read {
        self.reads.get(topic).copied().unwrap_or_default()
    }
}

/// These are asked again until they are answered. The others are asked when a decision next needs them.
fn is_vital(topic: &Topic) -> bool {
    matches!(topic, Topic::Account | Topic::OutsideUse | Topic::Spenders | Topic::Blocks)
}

fn answers(observation: &Observation, topic: &Topic) -> bool {
    match (observation, topic) {
        (Observation::Balance { asset, .. }, Topic::Balance(asked)) => asset == asked,
        (Observation::Blocks(tips), Topic::Blocks) => !tips.is_empty(),
        (Observation::Account(_), Topic::Account | Topic::OutsideUse)
        | (Observation::NoOutsideUse, Topic::OutsideUse)
        | (Observation::Fees { .. }, Topic::Fees)
        | (Observation::CancelUnits(_), Topic::CancelUnits)
        | (Observation::Spends(_), Topic::Spenders)
        | (Observation::Matches(_), Topic::Matches)
        | (Observation::Guards(_), Topic::Guards) => true,
        _ => false,
    }
}

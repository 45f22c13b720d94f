//! When the journal lost what, which provider was wrong when, and what the providers showed. An excuse rests on these.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use sendonce_core::Millis;
use sendonce_core::rules::{MINUTE, SECOND};
use sendonce_sandbox::B256;

use crate::fault::Fault;
use crate::violation::Excuse;

/// How long a provider that is away must be waited for. The server's own constants are not trusted here.
const WAIT: Millis = 15 * SECOND;
const WAIT_FOR_FINALITY: Millis = 10 * MINUTE;
/// A server may act on an answer that is this old.
const AGE_OF_AN_ANSWER: Millis = 4 * SECOND;
/// The same while a provider is throttled or slow.
const AGE_OF_A_SLOW_ANSWER: Millis = 20 * SECOND;

#[derive(Default)]
pub struct Record {
    pub providers: usize,
    /// The stretches of time that the journal has forgotten.
    pub lost: Vec<RangeInclusive<Millis>>,
    pub spells: Vec<Spell>,
    /// The moments at which the providers did not show a transaction.
    pub hidden: BTreeMap<B256, Vec<(Millis, Excuse)>>,
}

/// A time in which one provider had one fault.
pub struct Spell {
    pub provider: usize,
    pub fault: Fault,
    pub from: Millis,
    pub to: Millis,
}

impl Record {
    pub fn has_lost(&self, moment: Millis) -> bool {
        self.lost.iter().any(|lost| lost.contains(&moment))
    }

    /// Whether the journal went back at any time since this moment.
    pub fn went_back_since(&self, moment: Millis) -> bool {
        self.lost.iter().any(|lost| moment <= *lost.end())
    }

    /// Why a server that acted at this moment could not know of a transaction, which first left a server at `sent_at`.
    pub fn hides(&self, hash: B256, sent_at: Millis, moment: Millis) -> Option<Excuse> {
        let was_lost = self.lost.iter().any(|lost| *lost.start() <= sent_at && *lost.end() <= moment);
        let since = self.oldest_answer(moment);
        let recent = self.hidden.get(&hash).into_iter().flatten().filter(|(at, _)| (since..=moment).contains(at));
        let was_too_new = (sent_at >= since).then_some(Excuse::ShownTooLate);
        was_too_new.or(recent.map(|(_, excuse)| *excuse).min()).filter(|_| was_lost)
    }

    pub fn misleads_on_depth(&self, moment: Millis) -> bool {
        self.misleads(moment..=moment, WAIT, Fault::misstates_the_chain)
    }

    pub fn misleads_on_finality(&self, time: RangeInclusive<Millis>) -> bool {
        self.misleads(time, WAIT_FOR_FINALITY, Fault::misstates_the_chain)
    }

    /// Whether a lie that was believed before this moment gives this reason to be uncertain.
    pub fn explains_doubt(&self, reason: Option<&str>, moment: Millis) -> bool {
        match reason {
            // A block that was called final has been replaced.
            Some("reorged") => self.misleads_on_finality(0..=moment),
            Some("journal_behind_chain") => self.misleads(0..=moment, WAIT, |fault| fault == Fault::FalseNonce),
            _ => false,
        }
    }

    /// Whether most of the providers that counted in this time told such a lie. One that was away for `wait` did not count.
    fn misleads(&self, time: RangeInclusive<Millis>, wait: Millis, is_lie: fn(Fault) -> bool) -> bool {
        let (from, to) = (self.oldest_answer(*time.start()), *time.end());
        let lies =
            |provider: &usize| self.spells_in(from, to).any(|spell| spell.provider == *provider && is_lie(spell.fault));
        let (liars, others): (Vec<_>, Vec<_>) = (0..self.providers).partition(lies);
        let present = others.into_iter().filter(|provider| self.longest_absence(*provider, from, to) < wait).count();
        liars.len() > present
    }

    fn oldest_answer(&self, moment: Millis) -> Millis {
        let is_slow = |spell: &Spell| matches!(spell.fault, Fault::Throttling | Fault::SlowReplies);
        let slow_since = moment.saturating_sub(AGE_OF_A_SLOW_ANSWER);
        if self.spells_in(slow_since, moment).any(is_slow) {
            slow_since
        } else {
            moment.saturating_sub(AGE_OF_AN_ANSWER)
        }
    }

    /// For how long, by some moment between these two, the provider had been silent or behind without a break.
    fn longest_absence(&self, provider: usize, from: Millis, to: Millis) -> Millis {
        let mut longest = 0;
        let mut absence = 0..0;
        for spell in self.spells_in(0, to).filter(|spell| spell.provider == provider && spell.fault.keeps_away()) {
            if spell.from > absence.end {
                absence.start = spell.from;
            }
            absence.end = absence.end.max(spell.to.min(to));
            if absence.end >= from {
                longest = longest.max(absence.end - absence.start);
            }
        }
        longest
    }

    fn spells_in(&self, from: Millis, to: Millis) -> impl Iterator<Item = &Spell> {
        self.spells.iter().filter(move |spell| spell.from <= to && from <= spell.to)
    }
}

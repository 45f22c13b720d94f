//! The order of the waiting work. Each key's work goes in the order of its admission, and the keys take turns, so that
//! one key's long queue holds up nobody else.
//!
//! It owns each key's last round. `place_for` is called for each piece of work, and `note_served` when one goes.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    round: u64,
    number: u64,
}

impl Place {
    pub const FIRST: Self = Self { round: 0, number: 0 };
    pub const LAST: Self = Self { round: u64::MAX, number: u64::MAX };
}

#[derive(Clone, Debug, Default)]
pub(super) struct Turns {
    last_rounds: BTreeMap<String, u64>,
    served_round: u64,
    admitted: u64,
}

impl Turns {
    pub fn place_for(&mut self, credential: &str) -> Place {
        let round = self.last_rounds.entry(credential.into()).or_default();
        *round = self.served_round.max(*round) + 1;
        self.admitted += 1;
        Place { round: *round, number: self.admitted }
    }

    pub fn note_served(&mut self, place: Place) {
        self.served_round = self.served_round.max(place.round);
    }
}

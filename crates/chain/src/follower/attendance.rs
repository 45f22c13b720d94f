//! For how long one provider has been silent or behind. No I/O.

use std::time::Duration;

use sendonce_core::quorum;
use tokio::time::Instant;

use crate::rpc::MAX_LAG_BLOCKS;

pub const WAIT: Duration = Duration::from_millis(quorum::WAIT);
/// Two misses that are further apart than this may be two short outages, so the wait begins again.
const LONGEST_GAP_IN_A_WAIT: Duration = Duration::from_secs(20);
/// Once it is left out, a time in which nobody asked counts as no more than this.
const MOST_FOR_A_GAP: Duration = Duration::from_mins(2);

/// A provider may answer one kind of question and never another, so each has a wait of its own.
#[derive(Clone, Copy, Debug)]
pub enum Question {
    Head,
    Blocks,
    Account,
}

#[derive(Default)]
pub struct Attendance {
    absences: [Option<Absence>; 3],
    /// Its head at the last roll call.
    height: u64,
    /// When the last roll call that it missed began, and the highest head that was shown there.
    missed_call: Option<(Instant, u64)>,
}

#[derive(Clone, Copy)]
struct Absence {
    length: Duration,
    missed_at: Instant,
}

impl Attendance {
    pub fn absent_for(&self, question: Question) -> Duration {
        self.length_of(Question::Head).max(self.length_of(question))
    }

    fn length_of(&self, question: Question) -> Duration {
        self.absences[question as usize].map_or(Duration::ZERO, |absence| absence.length)
    }

    pub fn answered(&mut self, question: Question) {
        // It is back from an outage, which explains whatever else it missed.
        if matches!(question, Question::Head) && self.length_of(question) >= WAIT {
            self.absences = Default::default();
        }
        self.absences[question as usize] = None;
    }

    /// Another provider has answered what was asked at this time, and this one has not.
    pub fn missed(&mut self, question: Question, asked_at: Instant) {
        let now = Instant::now();
        let length = match self.absences[question as usize] {
            Some(Absence { length, missed_at }) if length >= WAIT => length + (now - missed_at).min(MOST_FOR_A_GAP),
            Some(Absence { length, missed_at }) if asked_at <= missed_at + LONGEST_GAP_IN_A_WAIT => {
                length + (now - missed_at)
            }
            _ => now - asked_at,
        };
        self.absences[question as usize] = Some(Absence { length, missed_at: now });
    }

    pub fn missed_roll_call(&mut self, asked_at: Instant, top: u64) {
        self.missed(Question::Head, asked_at);
        self.missed_call = Some((asked_at, top));
    }

    /// A roll call does not wait for a slow provider, which is present all the same if its head follows within the wait.
    pub fn note_late_head(&mut self, height: u64) {
        let is_level = |top: u64| (top..=top.saturating_add(MAX_LAG_BLOCKS)).contains(&height);
        if self.missed_call.take().is_some_and(|(asked_at, top)| asked_at.elapsed() < WAIT && is_level(top)) {
            self.answered(Question::Head);
        }
    }

    /// Says whether its head has risen since the last roll call.
    pub fn note_height(&mut self, height: u64) -> bool {
        std::mem::replace(&mut self.height, height) < height
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    async fn miss_after(attendance: &mut Attendance, seconds: u64) -> u64 {
        sleep(Duration::from_secs(seconds)).await;
        attendance.missed(Question::Head, Instant::now());
        attendance.absent_for(Question::Blocks).as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn only_an_absence_that_was_watched_counts_in_full() {
        let mut attendance = Attendance::default();
        for (after, absent_for) in [(0, 0), (5, 5), (3_600, 0), (15, 15), (60, 75), (3_600, 195)] {
            assert_eq!(miss_after(&mut attendance, after).await, absent_for);
        }
        attendance.answered(Question::Head);
        assert_eq!(miss_after(&mut attendance, 1).await, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_late_head_ends_an_absence_unless_it_is_behind_overstated_or_too_late() {
        for (seconds, height, is_present) in [(2, 10, true), (2, 9, false), (2, 1_000, false), (15, 10, false)] {
            let (mut attendance, asked_at) = (Attendance::default(), Instant::now());
            sleep(Duration::from_secs(1)).await;
            attendance.missed_roll_call(asked_at, 10);
            sleep(Duration::from_secs(seconds)).await;
            attendance.note_late_head(height);
            assert_eq!(attendance.absent_for(Question::Head).is_zero(), is_present);
        }
    }
}

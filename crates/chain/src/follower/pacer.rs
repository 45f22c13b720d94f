//! When to ask for the newest block. No I/O.
//!
//! On a steady chain each reading narrows the span in which the next block will arrive, so most blocks cost one call.
//! Elsewhere the follower asks at once after a send, and then less and less often.

use sendonce_core::Millis;
use sendonce_core::rules::SECOND;

use super::block_time::BlockTimes;

/// The first wait for a block on a chain that mines on demand.
const EAGER: Millis = 2;
/// After a rest, this many blocks must come before the chain counts as steady again.
const BLOCKS_AFTER_REST: u8 = 3;

/// Times are milliseconds on a monotonic clock.
pub struct Pacer {
    pub block_times: BlockTimes,
    usual: Millis,
    head: u64,
    /// The block after `head` arrives after the first and by the second.
    next_arrives: Option<(Millis, Millis)>,
    /// When that block was due, if it is late.
    late_since: Option<Millis>,
    blocks_until_steady: u8,
    read_at: Millis,
    /// When a block last came, or something was sent.
    active_at: Millis,
    sent_at: Option<Millis>,
}

impl Pacer {
    pub fn new(usual: Millis) -> Self {
        Self {
            block_times: BlockTimes::new(usual),
            usual,
            head: 0,
            next_arrives: None,
            late_since: None,
            blocks_until_steady: 0,
            read_at: 0,
            active_at: 0,
            sent_at: None,
        }
    }

    pub fn block_time(&self) -> Option<Millis> {
        self.block_times.estimate().map(|estimate| estimate.block_time)
    }

    pub fn period(&self) -> Option<Millis> {
        self.block_times.estimate().filter(|estimate| estimate.is_regular).map(|estimate| estimate.block_time)
    }

    pub fn is_steady(&self) -> bool {
        self.period().is_some() && self.blocks_until_steady == 0
    }

    pub fn note_sent(&mut self, now: Millis) {
        self.sent_at = Some(now);
        self.active_at = now;
    }

    /// A reading of the head ended, whatever it showed.
    pub fn note_read(&mut self, now: Millis) {
        self.read_at = now;
    }

    /// At some moment between these two, this was the newest block.
    pub fn observe(&mut self, head: u64, asked_at: Millis, answered_at: Millis) {
        let blocks = head.checked_sub(std::mem::replace(&mut self.head, head));
        if blocks != Some(0) {
            self.active_at = answered_at;
            self.late_since = None;
            let count = u8::try_from(blocks.unwrap_or(0)).unwrap_or(u8::MAX);
            self.blocks_until_steady = self.blocks_until_steady.saturating_sub(count);
        }
        let Some(period) = self.period() else {
            self.next_arrives = None;
            return;
        };
        let shown = (asked_at, answered_at.saturating_add(period));
        let Some(((after, by), blocks)) = self.next_arrives.zip(blocks) else {
            self.next_arrives = Some(shown);
            return;
        };
        // Clocks drift, so what is known of the phase blurs with each block.
        let (shift, blur) = (blocks.saturating_mul(period), blocks.saturating_mul(period) / 256);
        let (after, by) = (after.saturating_add(shift - blur), by.saturating_add(shift).saturating_add(blur));
        self.next_arrives = Some(if after >= shown.1 {
            shown
        } else if by > shown.0 {
            (after.max(shown.0), by.min(shown.1))
        } else {
            let lateness = asked_at.saturating_sub(*self.late_since.get_or_insert(by));
            if lateness > 3 * period + SECOND {
                self.blocks_until_steady = BLOCKS_AFTER_REST;
            }
            (asked_at, asked_at + lateness.max(tolerance(period) / 2).min(period))
        });
    }

    /// When to read the head next, for someone who waits for this height.
    pub fn next_reading(&self, height: u64, is_limited: bool) -> Millis {
        let steady = self.period().zip(self.next_arrives).filter(|_| self.is_steady());
        let Some((period, (after, by))) = steady else { return self.read_at + self.unforeseen_wait(is_limited) };
        // While the span is wide, a reading inside it finds the block sooner, or else narrows the span.
        let width = by - after;
        let next = if width > tolerance(period) { after + tolerance(period).min(width / 2) } else { by };
        // A height far ahead may come of a wrong head, which the next reading puts right.
        let further = height.saturating_sub(self.head).saturating_sub(1).saturating_mul(period).min(60 * SECOND);
        let rest = if is_limited && period < SECOND { SECOND } else { (period / 8).min(tolerance(period) / 4) };
        // Another call may have shown the block already.
        let due = if height <= self.head { 0 } else { next + further };
        due.max(self.read_at + rest)
    }

    fn unforeseen_wait(&self, is_limited: bool) -> Millis {
        let block = self.block_time().unwrap_or(self.usual);
        let shortest = (block / 5).clamp(if is_limited { SECOND } else { 100 }, 3 * SECOND);
        let quiet = self.read_at.saturating_sub(self.active_at);
        let usual = (quiet / 16).clamp(shortest, block.clamp(shortest.max(SECOND), 15 * SECOND));
        match self.sent_at.filter(|_| !is_limited) {
            Some(sent_at) => usual.min(self.read_at.saturating_sub(sent_at).max(EAGER)),
            None => usual,
        }
    }
}

/// How late a block may be noticed: well within half a block or a second, whichever is longer.
fn tolerance(period: Millis) -> Millis {
    period.max(2 * SECOND) * 7 / 20
}

#[cfg(test)]
mod tests {
    use super::super::source::Header;
    use super::*;

    /// A chain whose block `n` arrives at `n * period + phase`.
    struct Chain {
        period: Millis,
        phase: Millis,
        pacer: Pacer,
        now: Millis,
        readings: usize,
    }

    impl Chain {
        fn new(period: Millis, phase: Millis) -> Self {
            let mut chain = Self { period, phase, pacer: Pacer::new(period), now: 101 * period, readings: 0 };
            for height in [84, 96, 99] {
                chain.learn(height);
            }
            chain.read();
            chain
        }

        fn learn(&mut self, height: u64) {
            let timestamp = Some(height * self.period / SECOND);
            self.pacer.block_times.learn(&Header {
                height,
                hash: Default::default(),
                parent: None,
                timestamp,
                is_empty: true,
            });
        }

        fn read(&mut self) -> u64 {
            let head = (self.now - self.phase) / self.period;
            self.learn(head);
            self.pacer.observe(head, self.now, self.now);
            self.pacer.note_read(self.now);
            self.readings += 1;
            head
        }

        /// Gives how late the block was noticed.
        fn reach(&mut self, height: u64) -> Millis {
            loop {
                self.now = self.now.max(self.pacer.next_reading(height, false));
                if self.read() >= height {
                    return self.now - (height * self.period + self.phase);
                }
            }
        }
    }

    #[test]
    fn a_block_is_noticed_promptly_for_few_calls_whatever_its_phase() {
        for period in [250, 1_000, 2_000, 12_000] {
            for phase in (1..period).step_by(period as usize / 25) {
                let mut chain = Chain::new(period, phase);
                chain.readings = 0;
                let lags = [chain.reach(101), chain.reach(103)];
                assert!(chain.readings <= 4, "{} readings at {period} + {phase}", chain.readings);
                assert!(lags.iter().all(|lag| *lag <= tolerance(period)), "{lags:?} at {period} + {phase}");
            }
        }
    }

    #[test]
    fn following_each_block_costs_little_more_than_a_call_for_each() {
        let mut chain = Chain::new(2_000, 777);
        assert!((101..601).all(|height| chain.reach(height) <= tolerance(2_000)));
        assert!(chain.readings < 530, "{}", chain.readings);
    }

    #[test]
    fn a_chain_that_has_stopped_is_asked_at_once_after_a_send() {
        let mut chain = Chain::new(2_000, 777);
        // Six blocks' time is enough to tell.
        while chain.now < 107 * 2_000 {
            chain.now = chain.pacer.next_reading(101, false);
            chain.pacer.observe(100, chain.now, chain.now);
            chain.pacer.note_read(chain.now);
        }
        assert!(!chain.pacer.is_steady());
        chain.pacer.note_sent(chain.now);
        assert_eq!(chain.pacer.next_reading(101, false), chain.now + EAGER);
    }
}

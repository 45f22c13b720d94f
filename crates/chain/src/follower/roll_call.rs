//! With several providers: whose head is believed, and who is silent or behind?
//!
//! A provider counts as behind only if the one ahead can show its own newest block, and has the other's on its chain.
//! So neither an overstated height nor a longer fork can have an honest provider left out.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;

use sendonce_core::quorum;
use tokio::time::Instant;

use super::attendance::{Question, WAIT};
use super::{Follower, HeadReading, Header};
use crate::rpc::{MAX_LAG_BLOCKS, Provider};

type Head = (Provider, Header);

impl Follower {
    /// Takes the heads that were asked for at this time, and gives those that are believed.
    pub(super) async fn roll_call(&self, mut heads: Vec<Head>, asked_at: Instant) -> Vec<Head> {
        let readings = self.take_readings(&mut heads);
        self.drop_overstated(&mut heads).await;
        let Some(leader) = heads.iter().max_by_key(|(_, head)| head.height).cloned() else { return heads };
        let mut top = leader.1.height;
        let mut is_split = false;
        for provider in self.0.providers.list() {
            let Ok(followed) = self.followed(provider) else { continue };
            let Some(own) = heads.iter().find(|(one, _)| one.name() == provider.name()) else {
                followed.attendance.lock().missed_roll_call(asked_at, leader.1.height);
                continue;
            };
            let lag = leader.1.height - own.1.height;
            let is_on_a_fork = self.is_falling_behind(own, &leader) && self.is_on_another_chain(own, &leader).await;
            let mut attendance = followed.attendance.lock();
            let keeps_up = attendance.note_height(own.1.height) && lag <= self.blocks_in_a_wait();
            if lag == 0 || keeps_up || is_on_a_fork {
                attendance.answered(Question::Head);
            }
            if lag > 0 && !is_on_a_fork {
                attendance.missed(Question::Head, if keeps_up { Instant::now() } else { asked_at });
            }
            is_split |= is_on_a_fork || (lag == 0 && own.1.hash != leader.1.hash);
            if is_on_a_fork {
                top = top.min(own.1.height);
            }
        }
        self.0.is_split.store(is_split, Relaxed);
        let counted = || heads.iter().filter(|(provider, _)| !self.is_left_out(provider));
        let agreed = quorum::median(counted().map(|(_, head)| head.height));
        for (provider, head) in &heads {
            provider.report_height(head.height.min(agreed.map_or(top, |agreed| top.max(agreed))));
        }
        if let Some((provider, head)) = counted().find(|(_, head)| Some(head.height) == agreed) {
            self.sample(provider, *head).await;
            // The chain's pace is learnt from when a head was read, so an old reading is not taken twice.
            match readings.iter().rfind(|reading| reading.head == *head) {
                Some(reading) => self.take_head(*head, reading.asked_at, reading.answered_at),
                None if head.height != self.known_head() => self.take_head(*head, asked_at, Instant::now()),
                None => {}
            }
        }
        heads
    }

    /// Whether the providers' newest blocks were on different chains when they were last read.
    pub fn is_split(&self) -> bool {
        self.0.is_split.load(Relaxed)
    }

    /// The heads that were read since the last roll call. A provider that is slower than the others answers between
    /// two, and is added to `heads`.
    fn take_readings(&self, heads: &mut Vec<Head>) -> Vec<HeadReading> {
        let mut readings = Vec::new();
        for provider in self.0.providers.list() {
            let reading = self.followed(provider).ok().and_then(|followed| followed.uncounted_head.lock().take());
            let Some(reading) = reading.filter(|reading| reading.answered_at.elapsed() < WAIT / 3) else { continue };
            if heads.iter().all(|(one, _)| one.name() != provider.name()) {
                heads.push((provider.clone(), reading.head));
            }
            readings.push(reading);
        }
        readings
    }

    /// A head that no other provider comes near has to be shown by its height. That costs a call, and is seldom needed.
    async fn drop_overstated(&self, heads: &mut Vec<Head>) {
        while let Some((place, leader)) = heads.iter().enumerate().max_by_key(|(_, (_, head))| head.height) {
            let mut others = heads.iter().filter(|(provider, _)| provider.name() != leader.0.name());
            if others.any(|other| !self.is_falling_behind(other, leader)) || self.shows_by_height(leader).await {
                return;
            }
            // It has shown no height, so it is the last to be asked for anything.
            heads.remove(place).0.report_height(0);
        }
    }

    async fn shows_by_height(&self, (provider, head): &Head) -> bool {
        let Ok(followed) = self.followed(provider) else { return false };
        let mut shown = followed.head_shown_by_height.lock().await;
        let follows = |earlier: Header| head.parent == Some(earlier.hash) && earlier.height + 1 == head.height;
        let is_shown = shown.is_some_and(|earlier| earlier == *head || follows(earlier))
            || self
                .0
                .source
                .at(provider, &[head.height])
                .await
                .is_ok_and(|at| at.iter().any(|at| at.hash == head.hash));
        if is_shown {
            *shown = Some(*head);
        }
        is_shown
    }

    /// Whether the gap is more than honest providers show from one moment to the next.
    fn is_falling_behind(&self, (provider, head): &Head, (_, leading): &Head) -> bool {
        let lag = leading.height.saturating_sub(head.height);
        lag > MAX_LAG_BLOCKS || (lag > 0 && self.absent_for(provider, Question::Head) >= WAIT / 3)
    }

    async fn is_on_another_chain(&self, (_, head): &Head, (leader, _): &Head) -> bool {
        let hashes = self.hashes(leader, &[head.height]).await.unwrap_or_default();
        hashes.get(&head.height) != Some(&head.hash)
    }

    /// A provider that moves and is no further behind than this reaches each block within the wait.
    fn blocks_in_a_wait(&self) -> u64 {
        let conditions = self.conditions();
        conditions
            .block_time
            .filter(|_| conditions.steady)
            .and_then(|block| quorum::WAIT.checked_div(block))
            .unwrap_or(0)
    }

    /// The providers to read from, and the height that they agree on. First come those that have reached it and share
    /// their head with most others, and of those the nearest to it.
    pub async fn ranked_heads(&self) -> Option<(Vec<Head>, u64)> {
        let heads = self.heads().await;
        let agreed = self.agreed_height(&heads)?;
        let mut ranked = heads.clone();
        ranked.sort_by_key(|(_, head)| {
            let sharing = heads.iter().filter(|(_, other)| other.hash == head.hash).count();
            (head.height < agreed, Reverse(sharing), head.height.abs_diff(agreed))
        });
        Some((ranked, agreed))
    }

    pub(super) fn agreed_height(&self, heads: &[Head]) -> Option<u64> {
        quorum::median(heads.iter().filter(|(provider, _)| !self.is_left_out(provider)).map(|(_, head)| head.height))
    }
}

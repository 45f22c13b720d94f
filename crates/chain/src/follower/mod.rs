//! One follower reads a chain's blocks for all of its lanes, for admission and for an audit.
//!
//! It asks for the newest block only while someone waits in [`Follower::reach`], and about when that block is due.
//! What it has read of each provider is kept and shared, so a hundred wallets cost the same calls as one. Its head
//! is the one that the providers agree on. Of a block it reports each provider's word, and leaves the verdict to the lane.

mod attendance;
mod block_time;
mod branch;
mod clock;
mod pacer;
mod roll_call;
mod source;
mod tips;
mod votes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use sendonce_core::Millis;
use sendonce_core::port::Conditions;
use sendonce_core::rules::SECOND;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use self::attendance::Attendance;
use self::branch::Branch;
use self::pacer::Pacer;
pub use self::source::{Finality, Header, HeaderSource};
pub use self::votes::{Vote, Votes};
use crate::cached::Cached;
use crate::rpc::{Provider, Providers, RpcError};

/// The headers this far under the first head are read for their timestamps.
const SAMPLED_DEPTHS: [u64; 3] = [16, 4, 1];
/// A chain that has only just been started shows its pace after these waits, if it has one.
const YOUNG_CHAIN_WAITS: [Duration; 3] = [Duration::from_millis(2_500), Duration::from_secs(5), Duration::from_secs(8)];

/// Clones share everything.
#[derive(Clone)]
pub struct Follower(Arc<Inner>);

struct Inner {
    providers: Providers,
    source: Box<dyn HeaderSource>,
    finality: Finality,
    /// The highest `finalized` block that any provider has ever shown.
    highest_tagged: Mutex<Option<u64>>,
    has_sampled: AtomicBool,
    /// Whether the last roll call found providers on different chains.
    is_split: AtomicBool,
    by_provider: BTreeMap<String, Followed>,
    /// The latest round of asking every provider for its head.
    round: Cached<()>,
    /// The latest such round for the sake of the clock.
    clock_round: Cached<()>,
    pacer: Mutex<Pacer>,
    started_at: Instant,
    news: Mutex<News>,
    /// Unlike a `watch` channel, it wakes its waiters in order, so a simulated run can be replayed.
    news_changed: Notify,
}

#[derive(Default)]
struct Followed {
    branch: Mutex<Branch>,
    head: Cached<Header>,
    stamp: Mutex<Option<clock::Stamp>>,
    finalized: Cached<Option<Header>>,
    /// Held while hashes are read, so that the lanes that want the same ones ask once.
    reading_hashes: tokio::sync::Mutex<()>,
    attendance: Mutex<Attendance>,
    /// Its newest head, until a roll call has taken it.
    uncounted_head: Mutex<Option<HeadReading>>,
    /// The last head that it was seen to have at the height that it stated.
    head_shown_by_height: tokio::sync::Mutex<Option<Header>>,
}

#[derive(Clone, Copy)]
struct HeadReading {
    head: Header,
    asked_at: Instant,
    answered_at: Instant,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct News {
    /// The head that the providers last agreed on.
    head: u64,
    reorgs: u64,
    is_silent: bool,
}

impl Follower {
    /// Does no I/O. `usual_block_time` is assumed until the chain has shown its own.
    pub fn new(
        providers: Providers,
        source: Box<dyn HeaderSource>,
        finality: Finality,
        usual_block_time: Millis,
    ) -> Self {
        Self(Arc::new(Inner {
            by_provider: providers.list().iter().map(|one| (one.name().into(), Followed::default())).collect(),
            providers,
            source,
            finality,
            highest_tagged: Mutex::default(),
            has_sampled: AtomicBool::new(false),
            is_split: AtomicBool::new(false),
            round: Cached::default(),
            clock_round: Cached::default(),
            pacer: Mutex::new(Pacer::new(usual_block_time)),
            started_at: Instant::now(),
            news: Mutex::default(),
            news_changed: Notify::new(),
        }))
    }

    pub fn conditions(&self) -> Conditions {
        let (limited, backlogged) = (self.0.providers.is_limited(), self.0.providers.is_backlogged());
        let pacer = self.0.pacer.lock();
        Conditions { block_time: pacer.block_time(), steady: pacer.is_steady(), limited, backlogged }
    }

    /// The time between blocks, if past ones show that the chain keeps to it, even if none has come lately.
    pub fn regular_block_time(&self) -> Option<Millis> {
        self.0.pacer.lock().period()
    }

    /// For how long a fee or a balance may be used again. Under a rate limit, each call that is saved goes to a
    /// payment.
    pub fn shelf_life(&self) -> Duration {
        Duration::from_millis(match self.conditions() {
            Conditions { limited: true, block_time, .. } => {
                (5 * block_time.unwrap_or(0)).clamp(2 * SECOND, 15 * SECOND)
            }
            Conditions { steady: true, .. } => SECOND,
            _ => 50,
        })
    }

    /// For how long a head, and the hashes that follow from it, count as what the provider shows now.
    pub fn head_life(&self) -> Duration {
        Duration::from_millis(match self.conditions() {
            Conditions { limited: true, block_time, .. } => block_time.unwrap_or(0).clamp(SECOND, 3 * SECOND),
            Conditions { steady: true, block_time: Some(block), .. } => (block / 2).clamp(SECOND / 4, 3 * SECOND),
            _ => 50,
        })
    }

    /// The head that the providers last agreed on. It costs no call, and may be far behind.
    pub fn known_head(&self) -> u64 {
        self.0.news.lock().head
    }

    /// When the chain's first block was made: the earliest time that any provider gives.
    pub async fn began_at(&self) -> Option<Millis> {
        let ask = |provider: Provider| {
            let follower = self.clone();
            async move { follower.0.source.began_at(&provider).await }
        };
        let answers = self.0.providers.all_with(ask).await;
        answers.into_iter().filter_map(|(_, seconds)| seconds.ok()?).min().map(|seconds| seconds.saturating_mul(SECOND))
    }

    /// Something has been sent, and a chain that mines on demand has a block for it at once.
    pub fn note_sent(&self) {
        let mut pacer = self.0.pacer.lock();
        pacer.note_sent(self.millis(Instant::now()));
        if !pacer.is_steady() {
            self.0.news_changed.notify_waiters();
        }
    }

    /// Another call has shown the head's height, which tells when the next block is due.
    pub fn note_height(&self, height: u64, asked_at: Instant) {
        if height >= self.known_head() {
            self.0.pacer.lock().observe(height, self.millis(asked_at), self.millis(Instant::now()));
        }
    }

    /// Waits until the chain has a block of this height, and gives the head. It ends sooner if blocks are replaced or
    /// every provider falls silent. With no height it asks nothing, and waits only for news of a reorg.
    pub async fn reach(&self, height: Option<u64>) -> u64 {
        let mut announced = self.0.providers.new_heads();
        let before = *self.0.news.lock();
        let mut last_announced = *announced.borrow();
        let mut is_announced = height.is_some_and(|height| last_announced >= height);
        loop {
            let news_changed = self.0.news_changed.notified();
            let now = *self.0.news.lock();
            let has_fallen_silent = height.is_some() && now.is_silent && !before.is_silent;
            if height.is_some_and(|height| now.head >= height) || now.reorgs != before.reorgs || has_fallen_silent {
                return now.head;
            }
            let due_at = height.map(|height| self.next_reading(height));
            if std::mem::take(&mut is_announced) || due_at.is_some_and(|at| at <= Instant::now()) {
                self.read_heads().await;
                continue;
            }
            tokio::select! {
                biased;
                () = news_changed => {}
                Ok(()) = announced.changed() => {
                    let earlier = std::mem::replace(&mut last_announced, *announced.borrow_and_update());
                    let may_be_reorg = last_announced > 0 && last_announced <= earlier;
                    is_announced = may_be_reorg || height.is_some_and(|height| last_announced >= height);
                }
                () = sleep_until(due_at.unwrap_or_else(Instant::now)), if due_at.is_some() => {}
            }
        }
    }

    fn next_reading(&self, height: u64) -> Instant {
        let (is_limited, is_announced) = (self.0.providers.is_limited(), self.0.providers.heads_are_live());
        let pacer = self.0.pacer.lock();
        // An announcement can be lost.
        let grace = if is_announced { (2 * pacer.block_time().unwrap_or(0)).max(SECOND / 2) } else { 0 };
        self.0.started_at + Duration::from_millis(pacer.next_reading(height, is_limited).saturating_add(grace))
    }

    /// Asks every provider for its head, once for all who want it now.
    async fn read_heads(&self) {
        let round = async || {
            let is_silent = self.heads_within(Duration::ZERO).await.is_empty();
            self.0.pacer.lock().note_read(self.millis(Instant::now()));
            self.update_news(|news| News { is_silent, ..news });
            Ok(())
        };
        drop(self.0.round.get(Duration::from_millis(1), round).await);
    }

    /// The providers that answer, best first, each with its newest block.
    pub async fn heads(&self) -> Vec<(Provider, Header)> {
        self.heads_within(self.head_life()).await
    }

    /// The height that the providers agree on, read afresh.
    pub async fn newest_height(&self) -> Option<u64> {
        self.agreed_height(&self.heads_within(Duration::ZERO).await)
    }

    async fn heads_within(&self, max_age: Duration) -> Vec<(Provider, Header)> {
        let ask = |provider: Provider| {
            let follower = self.clone();
            async move { follower.head_within(&provider, max_age).await }
        };
        let asked_at = Instant::now();
        let answers = self.0.providers.all_with(ask).await;
        let heads = answers.into_iter().filter_map(|(provider, head)| Some((provider, head.ok()?))).collect();
        if self.has_several_providers() { self.roll_call(heads, asked_at).await } else { heads }
    }

    /// What the provider states, which no other need bear out.
    pub async fn head_of(&self, provider: &Provider) -> Result<Header, RpcError> {
        self.head_within(provider, self.head_life()).await
    }

    async fn head_within(&self, provider: &Provider, max_age: Duration) -> Result<Header, RpcError> {
        let followed = self.followed(provider)?;
        let read = async || {
            let asked_at = Instant::now();
            let head = self.0.source.newest(provider).await.inspect_err(|_| followed.branch.lock().head = None)?;
            let answered_at = Instant::now();
            self.note_time(provider, &head);
            if self.has_several_providers() {
                self.extend_branch(followed, head);
                followed.attendance.lock().note_late_head(head.height);
                *followed.uncounted_head.lock() = Some(HeadReading { head, asked_at, answered_at });
            } else {
                provider.report_height(head.height);
                self.sample(provider, head).await;
                self.extend_branch(followed, head);
                self.take_head(head, asked_at, answered_at);
            }
            Ok(head)
        };
        followed.head.get(max_age, read).await
    }

    fn extend_branch(&self, followed: &Followed, head: Header) {
        let (was_at, is_reorg) = {
            let mut branch = followed.branch.lock();
            (branch.head, branch.set_head(head))
        };
        // Behind a load balancer a lower head is usually a node that lags. Elsewhere blocks have been dropped.
        if is_reorg || (was_at > Some(head.height) && !self.0.pacer.lock().is_steady()) {
            self.update_news(|news| News { reorgs: news.reorgs + 1, ..news });
        }
    }

    /// At some moment between these two, this was the chain's head.
    fn take_head(&self, head: Header, asked_at: Instant, answered_at: Instant) {
        let mut pacer = self.0.pacer.lock();
        pacer.block_times.forget_above(head.height);
        pacer.block_times.learn(&head);
        pacer.observe(head.height, self.millis(asked_at), self.millis(answered_at));
        drop(pacer);
        self.update_news(|news| News { head: head.height, is_silent: false, ..news });
    }

    fn update_news(&self, update: impl FnOnce(News) -> News) {
        let mut news = self.0.news.lock();
        let new = update(*news);
        if std::mem::replace(&mut *news, new) != new {
            self.0.news_changed.notify_waiters();
        }
    }

    /// Learns the chain's pace from a few older headers, once.
    async fn sample(&self, provider: &Provider, head: Header) {
        if head.timestamp.is_none() || self.0.has_sampled.swap(true, Relaxed) {
            return;
        }
        let mut heights = SAMPLED_DEPTHS.map(|depth| head.height.saturating_sub(depth)).to_vec();
        heights.dedup();
        heights.retain(|height| *height < head.height);
        for header in self.0.source.at(provider, &heights).await.unwrap_or_default() {
            self.0.pacer.lock().block_times.learn(&header);
        }
        if head.height < SAMPLED_DEPTHS[0] {
            self.watch_young_chain();
        }
    }

    fn watch_young_chain(&self) {
        let follower = Arc::downgrade(&self.0);
        tokio::spawn(async move {
            for wait in YOUNG_CHAIN_WAITS {
                sleep(wait).await;
                let Some(follower) = follower.upgrade().map(Self) else { return };
                if follower.conditions().steady || follower.known_head() >= SAMPLED_DEPTHS[1] {
                    return;
                }
                follower.read_heads().await;
            }
        });
    }

    fn followed(&self, provider: &Provider) -> Result<&Followed, RpcError> {
        self.0.by_provider.get(provider.name()).ok_or_else(|| RpcError::Unavailable("it is not this chain's".into()))
    }

    fn millis(&self, at: Instant) -> Millis {
        at.saturating_duration_since(self.0.started_at).as_millis().try_into().unwrap_or(Millis::MAX)
    }
}

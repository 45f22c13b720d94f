//! The follower as a whole, on the paused clock, against a chain with a block every two seconds.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use alloy_primitives::B256;
use async_trait::async_trait;
use futures_util::future::{join, join_all};
use sendonce_chain::follower::{Finality, Follower, Header, HeaderSource};
use sendonce_chain::rpc::{Provider, Providers, RpcError};
use sendonce_core::port::{BlockRef, BlocksQuery, ProviderTip};
use sendonce_core::{Canon, canon};
use tokio::time::{Instant, sleep, timeout};

use crate::gateway::{Gateway, ms, providers, secs, timed};

const BLOCK_MS: u64 = 2_000;
const FIRST_HEAD: u64 = 100;
/// How far the `finalized` block is under the head.
const TAG_LAG: u64 = 10;

#[derive(Default)]
struct State {
    calls: usize,
    is_silent: bool,
    lacks_tag: bool,
    /// A reorg has replaced the blocks from this height on.
    forked_at: Option<u64>,
    /// What the second provider adds to the head.
    exaggeration: u64,
    second_is_dead: bool,
    /// The second provider has no block above this.
    second_stops_at: Option<u64>,
    /// Its blocks from this height on are its own.
    second_forks_at: Option<u64>,
}

#[derive(Clone)]
struct Chain {
    state: Arc<Mutex<State>>,
    started_at: Instant,
}

impl Chain {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn head(&self) -> u64 {
        FIRST_HEAD + self.started_at.elapsed().as_millis() as u64 / BLOCK_MS
    }

    fn hash(&self, height: u64) -> B256 {
        let is_replaced = self.state().forked_at.is_some_and(|fork| height >= fork);
        B256::left_padding_from(&[&[u8::from(is_replaced)][..], &height.to_be_bytes()].concat())
    }

    fn header(&self, height: u64) -> Header {
        let (parent, timestamp) = (Some(self.hash(height - 1)), Some(height * BLOCK_MS / 1_000));
        Header { height, hash: self.hash(height), parent, timestamp, is_empty: true }
    }

    /// None if the provider lacks it.
    fn header_of(&self, provider: &Provider, height: u64) -> Option<Header> {
        let mut header = self.header(height);
        if is_second(provider) && self.state().second_forks_at.is_some_and(|fork| height >= fork) {
            header.hash[0] = 0xff;
            header.parent = None;
        }
        (height <= self.head_of(provider)).then_some(header)
    }

    fn head_of(&self, provider: &Provider) -> u64 {
        self.state().second_stops_at.filter(|_| is_second(provider)).unwrap_or(self.head())
    }

    async fn hang_if_dead(&self, provider: &Provider) -> Result<(), RpcError> {
        if is_second(provider) && self.state().second_is_dead {
            sleep(secs(10)).await;
            return Err(RpcError::Timeout);
        }
        Ok(())
    }

    fn take_calls(&self) -> usize {
        std::mem::take(&mut self.state().calls)
    }

    async fn serve(&self, calls: usize) -> Result<(), RpcError> {
        self.state().calls += calls;
        sleep(ms(20)).await;
        if self.state().is_silent { Err(RpcError::Timeout) } else { Ok(()) }
    }
}

fn is_second(provider: &Provider) -> bool {
    provider.name().starts_with("2:")
}

#[async_trait]
impl HeaderSource for Chain {
    async fn newest(&self, provider: &Provider) -> Result<Header, RpcError> {
        self.serve(1).await?;
        self.hang_if_dead(provider).await?;
        let exaggeration = if is_second(provider) { self.state().exaggeration } else { 0 };
        let head = self.header_of(provider, self.head_of(provider)).unwrap();
        Ok(Header { height: head.height + exaggeration, ..head })
    }

    async fn at(&self, provider: &Provider, heights: &[u64]) -> Result<Vec<Header>, RpcError> {
        self.serve(heights.len()).await?;
        self.hang_if_dead(provider).await?;
        Ok(heights.iter().filter_map(|height| self.header_of(provider, *height)).collect())
    }

    async fn finalized(&self, _: &Provider) -> Result<Option<Header>, RpcError> {
        self.serve(1).await?;
        let lacks_tag = self.state().lacks_tag;
        Ok((!lacks_tag).then(|| self.header(self.head() - TAG_LAG)))
    }
}

/// A follower that has read the head once, and so knows the chain's pace.
async fn follow_through(providers: Providers, finality: Finality) -> (Chain, Follower) {
    let chain = Chain { state: Arc::default(), started_at: Instant::now() };
    let follower = Follower::new(providers, Box::new(chain.clone()), finality, BLOCK_MS);
    assert_eq!(follower.newest_height().await, Some(FIRST_HEAD));
    chain.take_calls();
    (chain, follower)
}

fn tag_or(fallback: u64) -> Finality {
    Finality::Tag { least: 0, fallback }
}

async fn follow(finality: Finality) -> (Chain, Follower) {
    follow_through(providers(&[&Gateway::open(ms(0))]), finality).await
}

async fn tip(follower: &Follower, heights: &[u64], awaiting_finality: &[u64]) -> ProviderTip {
    let query =
        BlocksQuery { heights: heights.into(), head: true, awaiting_finality: awaiting_finality.into(), afresh: None };
    follower.tips(&query).await.remove(0)
}

#[tokio::test(start_paused = true)]
async fn a_hundred_waiters_cost_the_calls_of_one() {
    let mut costs = Vec::new();
    for waiters in [1, 100] {
        let (chain, follower) = follow(tag_or(64)).await;
        let confirm_each_block = async || {
            for height in FIRST_HEAD + 1..=FIRST_HEAD + 20 {
                assert_eq!(follower.reach(Some(height)).await, height);
                let tip = tip(&follower, &[80, height - 2], &[80]).await;
                assert_eq!((tip.hashes[&80], tip.hashes[&(height - 2)]), (chain.hash(80), chain.hash(height - 2)));
            }
        };
        timed(join_all((0..waiters).map(|_| confirm_each_block()))).await;
        costs.push(chain.take_calls());
    }
    // Each block needs the head, the final block and one old hash.
    assert!(costs[0] == costs[1] && costs[0] <= 20 * 3 + 5, "{costs:?}");
}

#[tokio::test(start_paused = true)]
async fn nothing_is_asked_while_nobody_waits_for_a_block() {
    let (chain, follower) = follow(tag_or(64)).await;
    timed(follower.reach(Some(FIRST_HEAD + 1))).await;
    assert!(timeout(secs(1), follower.reach(Some(FIRST_HEAD + 5))).await.is_err());
    chain.take_calls();
    follower.note_sent();
    assert!(timeout(secs(3_600), follower.reach(None)).await.is_err());
    assert_eq!(chain.take_calls(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_reorg_ends_every_wait_and_no_orphaned_hash_is_given_after_it() {
    let (chain, follower) = follow(tag_or(64)).await;
    for height in 101..=103 {
        follower.reach(Some(height)).await;
    }
    let orphaned = tip(&follower, &[102], &[]).await.hashes[&102];
    chain.state().forked_at = Some(102);
    let (heads, _) = timed(join_all([Some(104), Some(200), None].map(|height| follower.reach(height)))).await;
    assert!(heads.iter().all(|head| (103..=104).contains(head)), "{heads:?}");
    let hashes = tip(&follower, &[101, 102, 103], &[]).await.hashes;
    assert_eq!(hashes, [101, 102, 103].map(|height| (height, chain.hash(height))).into());
    assert_ne!(hashes[&102], orphaned);
}

#[tokio::test(start_paused = true)]
async fn silence_ends_a_wait_once_and_the_next_lasts_until_the_block_shows() {
    let (chain, follower) = follow(tag_or(64)).await;
    chain.state().is_silent = true;
    let (head, waited) = timed(follower.reach(Some(101))).await;
    assert!(head == FIRST_HEAD && waited < secs(3), "{head} after {waited:?}");
    sleep(secs(1)).await;
    assert!(follower.tips(&BlocksQuery { heights: vec![99], head: true, ..BlocksQuery::default() }).await.is_empty());

    let recover = async {
        sleep(secs(20)).await;
        chain.state().is_silent = false;
    };
    let ((head, waited), ()) = join(timed(follower.reach(Some(101))), recover).await;
    assert!(head == chain.head() && (secs(20)..secs(23)).contains(&waited), "{head} after {waited:?}");
}

#[tokio::test(start_paused = true)]
async fn finality_goes_by_the_tag_and_by_depth_only_where_there_never_was_one() {
    let (chain, follower) = follow(tag_or(3)).await;
    let tagged = tip(&follower, &[], &[90, 91]).await;
    assert_eq!((tagged.finalized, tagged.hashes), (Some(90), [(90, chain.hash(90))].into()));
    chain.state().lacks_tag = true;
    sleep(secs(4)).await;
    let lost = tip(&follower, &[], &[90, 91]).await;
    assert!(lost.finalized.is_none() && lost.hashes.is_empty(), "{lost:?}");

    for (finality, lacks_tag) in [(tag_or(3), true), (Finality::Depth(3), false)] {
        let (chain, follower) = follow(finality).await;
        chain.state().lacks_tag = lacks_tag;
        let deep = follower.tips(&BlocksQuery { awaiting_finality: vec![97, 98], ..BlocksQuery::default() }).await;
        assert_eq!((deep[0].finalized, &deep[0].hashes), (Some(97), &[(97, chain.hash(97))].into()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_block_that_another_call_showed_first_is_not_noticed_a_block_late() {
    let (_chain, follower) = follow(tag_or(64)).await;
    for height in 101..=110 {
        follower.reach(Some(height)).await;
    }
    sleep(ms(BLOCK_MS)).await;
    follower.note_height(111, Instant::now());
    let (head, waited) = timed(follower.reach(Some(111))).await;
    assert!(head == 111 && waited < ms(200), "{head} after {waited:?}");
}

async fn follow_two() -> (Chain, Follower, Providers) {
    let providers = providers(&[&Gateway::open(ms(0)), &Gateway::open(ms(0))]);
    let (chain, follower) = follow_through(providers.clone(), tag_or(64)).await;
    (chain, follower, providers)
}

async fn verdict(chain: &Chain, follower: &Follower, height: u64) -> Canon {
    let tips = follower.tips(&BlocksQuery { heights: vec![height], head: true, ..BlocksQuery::default() }).await;
    canon(&tips, BlockRef { height, hash: chain.hash(height) })
}

/// How long after the next block is made it counts as canonical.
async fn delay_of_next_block(chain: &Chain, follower: &Follower) -> Duration {
    let height = chain.head() + 1;
    follower.reach(Some(height)).await;
    while !matches!(verdict(chain, follower, height).await, Canon::Canonical { .. }) {
        sleep(secs(1)).await;
    }
    chain.started_at.elapsed() - ms((height - FIRST_HEAD) * BLOCK_MS)
}

#[tokio::test(start_paused = true)]
async fn an_overstated_head_is_never_the_followers_and_makes_nobody_else_look_behind() {
    let (chain, follower, providers) = follow_two().await;
    chain.state().exaggeration = 1_000_000;
    for _ in 0..20 {
        assert!(delay_of_next_block(&chain, &follower).await < secs(2));
        assert_eq!(follower.known_head(), chain.head());
    }
    assert_eq!(providers.health().iter().map(|health| health.lagging).collect::<Vec<_>>(), [false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_dead_or_stuck_provider_of_two_delays_one_block_by_at_most_twenty_seconds_and_no_later_one() {
    let faults: [fn(&mut State); 2] = [|state| state.second_is_dead = true, |state| state.second_stops_at = Some(100)];
    for fault in faults {
        let (chain, follower, _) = follow_two().await;
        fault(&mut chain.state());
        let first = delay_of_next_block(&chain, &follower).await;
        assert!((secs(13)..=secs(20)).contains(&first), "{first:?}");
        for rest in [0, 1, 60, 3_600] {
            sleep(secs(rest)).await;
            let later = delay_of_next_block(&chain, &follower).await;
            assert!(later < ms(BLOCK_MS), "{later:?} after a rest of {rest} s");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_is_lower_on_another_chain_is_never_left_out() {
    let (chain, follower, _) = follow_two().await;
    chain.state().second_forks_at = Some(100);
    chain.state().second_stops_at = Some(100);
    for _ in 0..20 {
        sleep(secs(4)).await;
        assert_eq!(verdict(&chain, &follower, 101).await, Canon::Disputed);
        assert_eq!(follower.known_head(), 100);
    }
}

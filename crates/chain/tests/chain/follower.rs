//! The follower as a whole, on the paused clock, against a chain with a block every two seconds.

use std::sync::{Arc, Mutex, MutexGuard};

use alloy_primitives::B256;
use async_trait::async_trait;
use futures_util::future::{join, join_all};
use sendonce_chain::follower::{Finality, Follower, Header, HeaderSource};
use sendonce_chain::rpc::{Provider, Providers, RpcError};
use sendonce_core::port::{BlocksQuery, ProviderTip};
use tokio::time::{Instant, sleep, timeout};

use crate::gateway::{Gateway, ms, providers, reply, secs, timed};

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

    fn take_calls(&self) -> usize {
        std::mem::take(&mut self.state().calls)
    }

    async fn serve(&self, calls: usize) -> Result<(), RpcError> {
        self.state().calls += calls;
        sleep(ms(20)).await;
        if self.state().is_silent { Err(RpcError::Timeout) } else { Ok(()) }
    }
}

#[async_trait]
impl HeaderSource for Chain {
    async fn newest(&self, provider: &Provider) -> Result<Header, RpcError> {
        self.serve(1).await?;
        let exaggeration = if provider.name().starts_with("2:") { self.state().exaggeration } else { 0 };
        Ok(self.header(self.head() + exaggeration))
    }

    async fn at(&self, _: &Provider, heights: &[u64]) -> Result<Vec<Header>, RpcError> {
        self.serve(heights.len()).await?;
        Ok(heights.iter().filter(|height| **height <= self.head()).map(|height| self.header(*height)).collect())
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

async fn follow(finality: Finality) -> (Chain, Follower) {
    follow_through(providers(&[&Gateway::open(ms(0))]), finality).await
}

async fn tip(follower: &Follower, heights: &[u64], awaiting_finality: &[u64]) -> ProviderTip {
    let query = BlocksQuery { heights: heights.into(), head: true, awaiting_finality: awaiting_finality.into() };
    follower.tips(&query).await.remove(0)
}

#[tokio::test(start_paused = true)]
async fn a_hundred_waiters_cost_the_calls_of_one() {
    let mut costs = Vec::new();
    for waiters in [1, 100] {
        let (chain, follower) = follow(Finality::TagOr(64)).await;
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
    let (chain, follower) = follow(Finality::TagOr(64)).await;
    timed(follower.reach(Some(FIRST_HEAD + 1))).await;
    assert!(timeout(secs(1), follower.reach(Some(FIRST_HEAD + 5))).await.is_err());
    chain.take_calls();
    follower.note_sent();
    assert!(timeout(secs(3_600), follower.reach(None)).await.is_err());
    assert_eq!(chain.take_calls(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_reorg_ends_every_wait_and_no_orphaned_hash_is_given_after_it() {
    let (chain, follower) = follow(Finality::TagOr(64)).await;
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
    let (chain, follower) = follow(Finality::TagOr(64)).await;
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
    let (chain, follower) = follow(Finality::TagOr(3)).await;
    let tagged = tip(&follower, &[], &[90, 91]).await;
    assert_eq!((tagged.finalized, tagged.hashes), (Some(90), [(90, chain.hash(90))].into()));
    chain.state().lacks_tag = true;
    sleep(secs(4)).await;
    let lost = tip(&follower, &[], &[90, 91]).await;
    assert!(lost.finalized.is_none() && lost.hashes.is_empty(), "{lost:?}");

    for (finality, lacks_tag) in [(Finality::TagOr(3), true), (Finality::Depth(3), false)] {
        let (chain, follower) = follow(finality).await;
        chain.state().lacks_tag = lacks_tag;
        let deep = follower.tips(&BlocksQuery { awaiting_finality: vec![97, 98], ..BlocksQuery::default() }).await;
        assert_eq!((deep[0].finalized, &deep[0].hashes), (Some(97), &[(97, chain.hash(97))].into()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_block_that_another_call_showed_first_is_not_noticed_a_block_late() {
    let (_chain, follower) = follow(Finality::TagOr(64)).await;
    for height in 101..=110 {
        follower.reach(Some(height)).await;
    }
    sleep(ms(BLOCK_MS)).await;
    follower.note_height(111, Instant::now());
    let (head, waited) = timed(follower.reach(Some(111))).await;
    assert!(head == 111 && waited < ms(200), "{head} after {waited:?}");
}

#[tokio::test(start_paused = true)]
async fn a_wrong_height_does_not_outlast_the_provider_that_gave_it() {
    let (sound, broken) = (Gateway::open(ms(0)), Gateway::open(ms(0)));
    let providers = providers(&[&sound, &broken]);
    let (chain, follower) = follow_through(providers.clone(), Finality::TagOr(64)).await;
    chain.state().exaggeration = 1_000;
    assert_eq!(follower.newest_height().await, Some(FIRST_HEAD + 1_000));

    broken.intercept(|_| Some(reply(500, "")));
    providers.list()[1].report_garbage("nonsense");
    assert_eq!(follower.newest_height().await, Some(FIRST_HEAD));
    assert_eq!(timed(follower.reach(Some(101))).await.0, 101);
}

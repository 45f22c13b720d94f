//! Asks one provider what it shows of the chain, and remembers what it cannot be asked.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::{Address, B256, U64};
use parking_lot::Mutex;
use sendonce_chain::rpc::{Call, Provider, Reply, RpcError, decode};
use sendonce_core::port::Market;
use serde::Serialize;
use tokio::time::Instant;

use super::headers::Headers;
use crate::Network;
use crate::node::{Head, decode_at, lacks_method};

const HEADER: &str = "eth_getHeaderByNumber";
pub const BLOCK_RECEIPTS: &str = "eth_getBlockReceipts";
pub const TRANSACTION_BY_NONCE: &str = "eth_getTransactionBySenderAndNonce";
pub const HASH_BY_NONCE: &str = "ots_getTransactionBySenderAndNonce";
const OPTIONAL_METHODS: [&str; 3] = [BLOCK_RECEIPTS, TRANSACTION_BY_NONCE, HASH_BY_NONCE];
/// A provider may gain a method, so it is asked again after this long.
const LACKING_FOR: Duration = Duration::from_secs(3_600);
/// An optional method whose reply is too slow or too long is left alone for a while, so that other means get a turn.
const TOO_SLOW_FOR: Duration = Duration::from_secs(60);
const UNUSABLE_FOR: Duration = Duration::from_secs(10);

/// One round trip's worth of questions, asked in the order of the fields.
#[derive(Default)]
pub struct Questions {
    pub calls: Vec<Call>,
    /// Without it, only the head's height is asked for.
    pub market: bool,
    pub finalized: bool,
    pub heights: BTreeSet<u64>,
}

/// One provider's answers to [`Questions`].
pub struct Seen {
    pub provider: Provider,
    pub replies: Vec<Reply>,
    pub head: u64,
    pub market: Option<Market>,
    pub finalized: Finalized,
    pub hashes: BTreeMap<u64, B256>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finalized {
    At(u64),
    NoSuchTag,
    Unknown,
}

#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
enum Which {
    Height(U64),
    Tag(&'static str),
}

pub struct Observer {
    pub network: Arc<Network>,
    pub address: Address,
    pub headers: Mutex<Headers>,
    /// Until when a method is not asked of a provider.
    shunned: Mutex<HashMap<(String, &'static str), Instant>>,
}

impl Observer {
    pub fn new(network: Arc<Network>, address: Address) -> Self {
        Self { network, address, headers: Mutex::default(), shunned: Mutex::default() }
    }

    pub fn nonce_call(&self, block: impl Serialize) -> Call {
        Call::new("eth_getTransactionCount", (self.address, block))
    }

    /// The providers that answered, best first.
    pub async fn ask_all(self: &Arc<Self>, questions: Questions) -> Vec<Seen> {
        let questions = Arc::new(questions);
        let answers = self.network.providers.all_with(|provider| self.clone().see(provider, questions.clone())).await;
        answers.into_iter().filter_map(|(_, seen)| seen.ok()).collect()
    }

    /// One call to one provider. None if the provider is known to lack the method.
    pub async fn ask(&self, provider: &Provider, call: Call) -> Option<Reply> {
        let method = call.method();
        if self.shuns(provider, method) {
            return None;
        }
        let reply = provider.batch(&[call]).await.pop()?;
        match &reply {
            _ if !OPTIONAL_METHODS.contains(&method) => {}
            Err(RpcError::Node(error)) if lacks_method(error) => self.shun(provider, method, LACKING_FOR),
            Err(RpcError::Timeout) => self.shun(provider, method, TOO_SLOW_FOR),
            Err(RpcError::Garbage(_)) => self.shun(provider, method, UNUSABLE_FOR),
            _ => {}
        }
        Some(reply)
    }

    pub fn shuns(&self, provider: &Provider, method: &'static str) -> bool {
        self.shunned.lock().get(&(provider.name().into(), method)).is_some_and(|until| Instant::now() < *until)
    }

    fn shun(&self, provider: &Provider, method: &'static str, time: Duration) {
        self.shunned.lock().insert((provider.name().into(), method), Instant::now() + time);
    }

    async fn see(self: Arc<Self>, provider: Provider, questions: Arc<Questions>) -> Result<Seen, RpcError> {
        let asked = self.headers.lock().worth_asking(&questions.heights);
        let tag = questions.finalized.then_some(Which::Tag("finalized"));
        let blocks: Vec<_> =
            tag.into_iter().chain(asked.iter().map(|&height| Which::Height(U64::from(height)))).collect();

        let mut calls = questions.calls.clone();
        match questions.market {
            true => calls.extend(self.network.market_calls()),
            false => calls.push(Call::new("eth_blockNumber", ())),
        }
        let headers_at = calls.len();
        let (by_header, header_calls) = self.header_calls(&provider, &blocks);
        calls.extend(header_calls);
        let mut replies = provider.batch(&calls).await;
        let header_replies = replies.split_off(headers_at.min(replies.len()));
        let head_replies = replies.split_off(questions.calls.len().min(replies.len()));

        let (head, market) = match questions.market {
            true => self
                .network
                .read_market(&head_replies, Some(&provider))
                .await
                .map(|(head, market)| (head, Some(market)))?,
            false => (decode_at::<U64>(&head_replies, 0)?.to(), None),
        };
        provider.report_height(head);

        let mut read = self.read_headers(&provider, &blocks, by_header, header_replies).await.into_iter();
        let finalized = match tag.and_then(|_| read.next()) {
            Some(Ok(Some(header))) => Finalized::At(header.number),
            Some(Ok(None) | Err(RpcError::Node(_))) => Finalized::NoSuchTag,
            _ => Finalized::Unknown,
        };
        let mut hashes: BTreeMap<_, _> = hashes_at(&asked, read).collect();
        self.headers.lock().derive(&questions.heights, &mut hashes);

        // After a reorg, or on a provider that lags, some do not follow after all.
        let is_missing = |height: &u64| !hashes.contains_key(height) && asked.binary_search(height).is_err();
        let missing: Vec<_> = questions.heights.range(..=head).copied().filter(is_missing).collect();
        let blocks: Vec<_> = missing.iter().map(|&height| Which::Height(U64::from(height))).collect();
        let (by_header, calls) = self.header_calls(&provider, &blocks);
        let read = self.read_headers(&provider, &blocks, by_header, provider.batch(&calls).await).await;
        hashes.extend(hashes_at(&missing, read));
        Ok(Seen { provider, replies, head, market, finalized, hashes })
    }

    /// A block lists every transaction's hash, so its header alone is asked for where that can be done.
    fn header_calls(&self, provider: &Provider, blocks: &[Which]) -> (bool, Vec<Call>) {
        let by_header = !self.shuns(provider, HEADER);
        let call = |which| if by_header { Call::new(HEADER, [which]) } else { block_call(which) };
        (by_header, blocks.iter().map(call).collect())
    }

    async fn read_headers(
        &self,
        provider: &Provider,
        blocks: &[Which],
        by_header: bool,
        mut replies: Vec<Reply>,
    ) -> Vec<Result<Option<Head>, RpcError>> {
        // Providers refuse a method in too many ways to tell them from other errors, and the block always serves.
        if by_header && replies.iter().any(Result::is_err) {
            self.shun(provider, HEADER, LACKING_FOR);
            replies = provider.batch(&blocks.iter().map(block_call).collect::<Vec<_>>()).await;
        }
        let read: Vec<Result<Option<Head>, _>> = replies.iter().map(decode).collect();
        let mut headers = self.headers.lock();
        read.iter().flatten().flatten().for_each(|header| headers.learn(*header));
        read
    }
}

fn block_call(which: &Which) -> Call {
    Call::new("eth_getBlockByNumber", (which, false))
}

fn hashes_at(
    heights: &[u64],
    read: impl IntoIterator<Item = Result<Option<Head>, RpcError>>,
) -> impl Iterator<Item = (u64, B256)> {
    heights.iter().zip(read).filter_map(|(&height, header)| {
        let header = header.ok().flatten().filter(|header| header.number == height && !header.hash.is_zero())?;
        Some((height, header.hash))
    })
}

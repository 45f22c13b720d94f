//! The providers, and the way from a process to them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;
use sendonce_chain::rpc::{RpcError, Transport, TransportReply};
use sendonce_core::{Entry, Fact, SlotFact};
use sendonce_sandbox::{B256, Endpoint, Reply};
use sendonce_server::clock;
use serde_json::Value;

use crate::chain::TrueChain;
use crate::dice::Dice;
use crate::disk::Disk;
use crate::link::Link;

const SEND: &str = "eth_sendRawTransaction";
/// Nothing can listen on port 0, and the runtime of a run has no sockets at all.
const URL_PREFIX: &str = "http://127.0.0.1:0/";

pub struct Network {
    pub providers: Vec<Endpoint>,
    chain: Arc<TrueChain>,
    disk: Arc<Disk>,
    dice: Dice,
    /// Of every request and its time. Two runs that agree on it went the same way.
    digest: Mutex<DefaultHasher>,
}

impl Network {
    pub fn new(chain: Arc<TrueChain>, disk: Arc<Disk>, providers: usize, dice: Dice) -> Result<Self> {
        let providers: Vec<_> = (0..providers).map(|_| chain.sandbox.add_endpoint()).collect::<Result<_, _>>()?;
        for provider in &providers {
            provider.faults(|faults| {
                faults.seed = dice.number(0..=u64::MAX);
                faults.no_block_receipts = dice.percent(30);
                faults.shuffle_batches = dice.percent(30);
            });
        }
        Ok(Self { providers, chain, disk, dice, digest: Mutex::default() })
    }

    pub fn urls(&self, removed: Option<&usize>) -> Vec<String> {
        (0..self.providers.len())
            .filter(|provider| Some(provider) != removed)
            .map(|provider| format!("{URL_PREFIX}{provider}"))
            .collect()
    }

    pub fn digest(&self) -> u64 {
        self.digest.lock().finish()
    }

    pub fn calls(&self) -> u64 {
        self.providers.iter().flat_map(|provider| provider.calls().into_values()).sum()
    }

    async fn exchange(self: Arc<Self>, provider: usize, body: String) -> Reply {
        (clock::now(), provider, &body).hash(&mut *self.digest.lock());
        if body.contains(SEND) {
            self.note_sends(&body).await;
        }
        self.dice.sleep(2..=30).await;
        let reply = self.providers[provider].answer(body.as_bytes()).await;
        tracing::trace!(provider, "{body} {reply:?}");
        self.dice.sleep(2..=30).await;
        reply
    }

    async fn note_sends(&self, body: &str) {
        let request: Value = serde_json::from_str(body).unwrap_or_default();
        let calls = request.as_array().map_or(std::slice::from_ref(&request), Vec::as_slice);
        for call in calls.iter().filter(|call| call["method"] == SEND) {
            let raw = call["params"][0].as_str().and_then(|hex| hex.parse().ok());
            if let Some(unclear) = raw.and_then(|raw| self.chain.note_signed(raw, None))
                && let Ok(Some(key)) = self.key_behind(unclear).await
            {
                self.chain.attribute(unclear, &key);
            }
        }
    }

    async fn key_behind(&self, hash: B256) -> Result<Option<String>> {
        let journal = self.disk.inspect().await?;
        let records = journal.scan(None, usize::MAX).await?.records;
        journal.close().await;
        let is_signing = |entry: &Entry| matches!(&entry.fact, Fact::Slot(_, SlotFact::Signed { hash: signed, .. }) if signed.to_hash() == hash);
        let record = records.iter().find(|record| record.entries.iter().any(is_signing));
        Ok(record.and_then(|record| record.intent.work_key()).map(String::from))
    }
}

pub struct Wire {
    pub network: Arc<Network>,
    pub link: Arc<Link>,
}

#[async_trait]
impl Transport for Wire {
    async fn post(&self, url: &str, body: String) -> Result<TransportReply, RpcError> {
        let broken = || RpcError::Transport("the connection broke".into());
        let provider = url.strip_prefix(URL_PREFIX).and_then(|number| number.parse().ok()).ok_or_else(broken)?;
        self.link.network.pass().await;
        if self.link.killed.is_cancelled() {
            return Err(broken());
        }
        // A request that has left is served even if its sender gives up or dies.
        match tokio::spawn(self.network.clone().exchange(provider, body)).await.map_err(|_| broken())? {
            Reply::Http { status, retry_after_secs, body } => {
                Ok(TransportReply { status, retry_after: retry_after_secs.map(Duration::from_secs), body: body.into() })
            }
            Reply::Endless => std::future::pending().await,
            Reply::Broken => Err(broken()),
        }
    }
}

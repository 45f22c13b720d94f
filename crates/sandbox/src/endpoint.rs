//! One provider of the chain: its gateway, its faults, and what it makes of a request.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use alloy_eips::BlockId;
use alloy_primitives::B256;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

use crate::chain::Chain;
use crate::reply::envelope;
use crate::rpc::{Counts, Rpc, SEND, Showing};
use crate::{Error, Faults, Gateway, Reply, Upstream};

/// The chain, as the handle, the miner and the endpoints share it.
pub(crate) struct Node {
    pub chain: Mutex<Chain>,
    pub head: watch::Sender<B256>,
}

impl Node {
    /// Every change goes through here, so that instant mining and subscriptions notice it.
    pub fn change<T>(&self, change: impl FnOnce(&mut Chain) -> T) -> T {
        let mut chain = self.chain.lock();
        let result = change(&mut chain);
        chain.mine_if_instant();
        let hash = chain.head().hash;
        self.head.send_if_modified(|head| std::mem::replace(head, hash) != hash);
        result
    }
}

/// One provider of the chain. It serves until the [`Sandbox`](crate::Sandbox) is dropped.
#[derive(Clone)]
pub struct Endpoint {
    address: SocketAddr,
    pub(crate) node: Arc<Node>,
    gateway: Gateway,
    /// Locked before the chain, never after it.
    provider: Arc<Mutex<Provider>>,
}

struct Provider {
    faults: Faults,
    rng: fastrand::Rng,
    counts: Counts,
    frozen: Option<Chain>,
}

impl Endpoint {
    pub(crate) fn new(address: SocketAddr, node: Arc<Node>) -> Self {
        let (faults, rng) = (Faults::default(), fastrand::Rng::with_seed(0));
        let provider = Provider { faults, rng, counts: Counts::default(), frozen: None };
        Self { address, node, gateway: Gateway::default(), provider: Arc::new(Mutex::new(provider)) }
    }

    /// On an in-process chain its port is 0, where nothing listens.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn ws_url(&self) -> String {
        format!("ws://{}", self.address)
    }

    /// What stands in front of this endpoint. It counts calls, and limits nothing until it is given a policy.
    pub fn gateway(&self) -> &Gateway {
        &self.gateway
    }

    /// Answers the body of one HTTP request, through the gateway and the faults.
    pub async fn answer(&self, body: &[u8]) -> Reply {
        self.gateway.answer(body, self).await
    }

    /// Reads or changes the faults: `endpoint.faults(|f| f.down = true)`.
    pub fn faults<T>(&self, change: impl FnOnce(&mut Faults) -> T) -> T {
        let mut provider = self.provider.lock();
        let old_seed = provider.faults.seed;
        let result = change(&mut provider.faults);
        if provider.faults.seed != old_seed {
            provider.rng = fastrand::Rng::with_seed(provider.faults.seed);
        }
        result
    }

    /// Cuts this endpoint off: it keeps today's chain through later blocks and reorgs, and its sends reach no miner.
    pub fn freeze(&self) {
        let copy = self.node.chain.lock().clone();
        self.provider.lock().frozen = Some(copy);
    }

    /// Mines blocks that only this endpoint has, from its own pool. The first call cuts it off, as [`Self::freeze`] does.
    pub fn mine_fork(&self, blocks: u64) {
        let mut provider = self.provider.lock();
        let fork = provider.frozen.get_or_insert_with(|| self.node.chain.lock().clone());
        fork.is_fork = true;
        (0..blocks).for_each(|_| fork.mine());
    }

    /// Ends a freeze or a fork, and leaves the other faults.
    pub fn rejoin(&self) {
        self.provider.lock().frozen = None;
    }

    /// Ends every fault, and a freeze. The gateway keeps its policy.
    pub fn heal(&self) {
        self.faults(|faults| *faults = Faults::default());
        self.rejoin();
    }

    /// How often each method was served. The calls of a batch count one by one.
    pub fn calls(&self) -> BTreeMap<String, u64> {
        self.provider.lock().counts.calls.clone()
    }

    /// How often each transaction was sent here, whatever the answer.
    pub fn sends(&self) -> BTreeMap<B256, u64> {
        self.provider.lock().counts.sends.clone()
    }

    /// What a client that does not know this hash could learn of its transaction here. None while the endpoint is down.
    pub fn showing(&self, hash: B256) -> Option<Showing> {
        self.with_rpc(|rpc| (!rpc.faults.down).then(|| rpc.showing(hash)))
    }

    pub(crate) fn with_rpc<T>(&self, work: impl FnOnce(&mut Rpc) -> T) -> T {
        let Provider { faults, rng, counts, frozen } = &mut *self.provider.lock();
        match frozen {
            Some(chain) => work(&mut Rpc { chain, faults, rng, counts }),
            None => self.node.change(|chain| work(&mut Rpc { chain, faults, rng, counts })),
        }
    }
}

/// The node behind the endpoint's gateway.
impl Upstream for Endpoint {
    async fn block_number(&self, block: BlockId) -> Option<u64> {
        self.with_rpc(|rpc| rpc.block(block).ok()?.map(|block| block.header.number))
    }

    async fn forward(&self, body: &[u8]) -> Reply {
        let delay = self.faults(|faults| faults.delay);
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let request = serde_json::from_slice::<Value>(body).ok();
        let has_send = request.as_ref().is_some_and(|request| match request {
            Value::Array(calls) => calls.iter().any(|call| call["method"] == SEND),
            call => call["method"] == SEND,
        });
        let reply = self.with_rpc(|rpc| reply(rpc, request.as_ref(), has_send));
        while has_send && self.faults(|faults| faults.hold_send_reply) {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        reply
    }
}

fn reply(rpc: &mut Rpc, request: Option<&Value>, has_send: bool) -> Reply {
    if rpc.faults.down {
        return Reply::Broken;
    }
    if rpc.faults.rate_limit.strikes(rpc.rng) {
        let retry_after_secs = Some(rpc.faults.retry_after_secs);
        return Reply::Http { status: 429, retry_after_secs, body: "Too Many Requests".into() };
    }
    if let (Some(limit), Some(Value::Array(calls))) = (rpc.faults.batch_limit, request)
        && let Some(refusal) = calls.first().and_then(|first| limit.refusal(calls.len(), &first["id"]))
    {
        return refusal;
    }
    let json = match request {
        None => envelope(&Value::Null, Err(Error::new(-32700, "parse error"))),
        Some(Value::Array(calls)) => serve_batch(rpc, calls),
        Some(call) => serve(rpc, call),
    };
    let (faults, mut text) = (&mut *rpc.faults, json.to_string());
    if has_send && faults.drop_send_reply.strikes(rpc.rng) {
        return Reply::Broken;
    } else if faults.endless.strikes(rpc.rng) {
        return Reply::Endless;
    } else if faults.garbage.strikes(rpc.rng) {
        text = "<html><body>Bad gateway</body></html>".into();
    } else if faults.truncated.strikes(rpc.rng) {
        text.truncate(text.floor_char_boundary(text.len() / 2));
    }
    Reply::ok(text)
}

fn serve_batch(rpc: &mut Rpc, calls: &[Value]) -> Value {
    if calls.is_empty() {
        return envelope(&Value::Null, Err(Error::new(-32600, "empty batch")));
    }
    let mut replies: Vec<_> = calls.iter().map(|call| serve(rpc, call)).collect();
    if rpc.faults.shuffle_batches {
        rpc.rng.shuffle(&mut replies);
    }
    replies.into()
}

fn serve(rpc: &mut Rpc, call: &Value) -> Value {
    let method = call["method"].as_str().ok_or_else(|| Error::new(-32600, "invalid request"));
    envelope(&call["id"], method.and_then(|method| rpc.call(method, &call["params"])))
}

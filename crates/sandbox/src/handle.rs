//! The handle that starts the chain and steers it.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::{Address, B256, Bytes, U256};
use alloy_sol_types::SolCall;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{Notify, oneshot, watch};
use tokio::task::AbortHandle;
use tokio::time::MissedTickBehavior;

use crate::call::Call;
use crate::chain::Chain;
use crate::contracts::{self, OWNER_KEY, balanceOfCall, setReturnsFalseCall};
use crate::endpoint::Node;
use crate::error::Result;
use crate::pool::Pool;
use crate::state::Edit;
use crate::{
    Endpoint, Error, Faults, Gateway, Mining, Options, Orphans, OutsideTx, Receipt, TOKEN, address_of, server,
};

/// A running chain. Its reads are the truth, whatever an endpoint's faults; dropping it stops the chain.
pub struct Sandbox {
    node: Arc<Node>,
    endpoint: Endpoint,
    mining_changed: Arc<Notify>,
    miner: AbortHandle,
    /// An in-process chain has none.
    thread: Option<Thread>,
}

/// The thread that mines and serves the ports.
struct Thread {
    runtime: Handle,
    _stop_on_drop: oneshot::Sender<()>,
}

impl Thread {
    fn start() -> io::Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let owned = Builder::new_current_thread().enable_all().build()?;
        let runtime = owned.handle().clone();
        std::thread::Builder::new().name("sandbox".into()).spawn(move || owned.block_on(stopped))?;
        Ok(Self { runtime, _stop_on_drop: stop })
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.miner.abort();
    }
}

impl Sandbox {
    /// Starts a chain on a thread of its own, with its endpoints on loopback.
    pub fn start(options: Options) -> io::Result<Self> {
        let thread = Thread::start()?;
        Self::new(options, &thread.runtime.clone(), Some(thread))
    }

    /// Starts a chain on the caller's runtime, with no thread and no socket. Ask it through [`Endpoint::answer`].
    /// With [`Options::start_time`] set and the runtime's clock paused, it is deterministic.
    pub fn in_process(options: Options) -> io::Result<Self> {
        Self::new(options, &Handle::try_current().map_err(io::Error::other)?, None)
    }

    fn new(options: Options, runtime: &Handle, thread: Option<Thread>) -> io::Result<Self> {
        let port = options.port;
        let chain = Chain::new(options).map_err(io::Error::other)?;
        let node = Arc::new(Node { head: watch::Sender::new(chain.head().hash), chain: Mutex::new(chain) });
        let endpoint = open_endpoint(thread.as_ref(), node.clone(), port)?;
        let mining_changed = Arc::new(Notify::new());
        let miner = runtime.spawn(mine_at_intervals(node.clone(), mining_changed.clone())).abort_handle();
        Ok(Self { node, endpoint, mining_changed, miner, thread })
    }

    /// The first endpoint. `url`, `ws_url`, `gateway`, `faults`, `heal`, `calls` and `sends` are short for its methods.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Another provider of the same chain and pool, with a gateway and faults of its own.
    pub fn add_endpoint(&self) -> io::Result<Endpoint> {
        open_endpoint(self.thread.as_ref(), self.node.clone(), 0)
    }

    pub fn url(&self) -> String {
        self.endpoint.url()
    }

    pub fn ws_url(&self) -> String {
        self.endpoint.ws_url()
    }

    pub fn gateway(&self) -> &Gateway {
        self.endpoint.gateway()
    }

    pub fn faults<T>(&self, change: impl FnOnce(&mut Faults) -> T) -> T {
        self.endpoint.faults(change)
    }

    pub fn heal(&self) {
        self.endpoint.heal();
    }

    pub fn calls(&self) -> BTreeMap<String, u64> {
        self.endpoint.calls()
    }

    pub fn sends(&self) -> BTreeMap<B256, u64> {
        self.endpoint.sends()
    }

    pub fn chain_id(&self) -> u64 {
        self.node.chain.lock().options.chain_id
    }

    pub fn block_number(&self) -> u64 {
        self.node.chain.lock().height()
    }

    /// In seconds.
    pub fn timestamp_at(&self, height: u64) -> Option<u64> {
        self.node.chain.lock().block(height).map(|block| block.header.timestamp)
    }

    pub fn balance(&self, of: Address) -> U256 {
        self.node.chain.lock().account(of).balance
    }

    /// The number of nonces that the account has spent in mined blocks.
    pub fn nonce(&self, of: Address) -> u64 {
        self.node.chain.lock().account(of).nonce
    }

    /// An account's balance and nonce as of a block.
    pub fn account_at(&self, of: Address, height: u64) -> (U256, u64) {
        let account = self.node.chain.lock().state.accounts.get(&of, height);
        (account.balance, account.nonce)
    }

    /// A balance of [`TOKEN`] as of a block, read from the contract's storage.
    pub fn token_balance_at(&self, holder: Address, height: u64) -> U256 {
        self.node.chain.lock().state.storage.get(&(TOKEN, contracts::balance_slot(holder)), height)
    }

    /// A balance of any ERC-20, such as [`TOKEN`], in its smallest units.
    pub fn token_balance(&self, token: Address, holder: Address) -> Result<U256> {
        let output = self.call(token, balanceOfCall { holder }.abi_encode())?;
        balanceOfCall::abi_decode_returns(&output).map_err(Error::node)
    }

    pub fn call(&self, to: Address, data: impl Into<Bytes>) -> Result<Bytes> {
        let chain = self.node.chain.lock();
        Call::new(to, data.into()).output(&chain, &chain.head().header)
    }

    /// The receipt of a transaction in the canonical chain.
    pub fn receipt(&self, hash: B256) -> Option<Receipt> {
        self.node.chain.lock().mined.get(&hash).map(|(block, index)| block.txs[*index].1.clone())
    }

    /// The hashes in the pool, by sender and then nonce.
    pub fn pooled(&self) -> Vec<B256> {
        self.node.chain.lock().pool.iter().map(|tx| tx.hash).collect()
    }

    /// Adds to a balance. Like the other direct changes it mines no block, and no reorg undoes it.
    pub fn fund(&self, to: Address, wei: u128) {
        self.edit([Edit::Fund(to, U256::from(wei))]);
    }

    pub fn set_balance(&self, of: Address, wei: u128) {
        self.edit([Edit::Balance(of, U256::from(wei))]);
    }

    /// Adds to a balance of [`TOKEN`], in its smallest units.
    pub fn mint(&self, to: Address, units: u128) {
        self.edit(contracts::mint(to, U256::from(units)));
    }

    /// Sets a balance of [`TOKEN`], as an issuer that seizes tokens would.
    pub fn set_token_balance(&self, of: Address, units: u128) {
        self.edit([Edit::Slot(contracts::TOKEN, contracts::balance_slot(of), U256::from(units))]);
    }

    pub fn set_code(&self, of: Address, runtime_code: impl Into<Bytes>) {
        self.edit([Edit::Code(of, runtime_code.into())]);
    }

    /// Changes the settings: `sandbox.configure(|o| o.finality_depth = 2)`.
    pub fn configure(&self, change: impl FnOnce(&mut Options)) {
        self.node.change(|chain| {
            let mut options = chain.options.clone();
            change(&mut options);
            if options.mining != chain.options.mining {
                self.mining_changed.notify_one();
            }
            chain.set_options(options);
        });
    }

    pub fn set_mining(&self, mining: Mining) {
        self.configure(|options| options.mining = mining);
    }

    /// Sets the base fee from the next block on.
    pub fn set_base_fee(&self, wei: u128) {
        self.configure(|options| options.base_fee = wei.try_into().unwrap_or(u64::MAX));
    }

    pub fn mine(&self, blocks: u64) {
        self.node.change(|chain| (0..blocks).for_each(|_| chain.mine()));
    }

    /// While on, blocks pass but take nothing from the pool.
    pub fn hold(&self, on: bool) {
        self.node.change(|chain| chain.holding = on);
    }

    /// Moves the clock of later blocks forward.
    pub fn advance_time(&self, by: Duration) {
        self.node.change(|chain| chain.seconds_ahead = chain.seconds_ahead.saturating_add(by.as_secs()));
    }

    /// Drops one transaction from the pool, and says whether it was there. Later nonces stay, behind a gap.
    pub fn evict(&self, hash: B256) -> bool {
        self.node.change(|chain| {
            let tx = chain.pool.get(&hash).cloned();
            tx.map(|tx| chain.pool.remove(tx.sender, tx.nonce())).is_some()
        })
    }

    pub fn evict_all(&self) {
        self.node.change(|chain| chain.pool = Pool::default());
    }

    /// Replaces the newest `depth` blocks with as many empty ones, even past `finalized`.
    pub fn reorg(&self, depth: u64, orphans: Orphans) -> Result<()> {
        self.node.change(|chain| chain.reorg(depth, orphans))
    }

    /// Signs a transaction, by default on the first nonce that is not pooled, and sends it nowhere.
    pub fn sign(&self, key: B256, tx: OutsideTx) -> Result<Bytes> {
        let chain = self.node.chain.lock();
        tx.sign(key, chain.pending_nonce(address_of(key)?), &chain)
    }

    /// Signs a transaction and offers it to the pool, past every endpoint's faults and counts.
    pub fn send(&self, key: B256, tx: OutsideTx) -> Result<B256> {
        self.send_raw(&self.sign(key, tx)?)
    }

    pub fn send_raw(&self, raw: &[u8]) -> Result<B256> {
        self.node.change(|chain| chain.submit(raw))
    }

    /// Mines a transaction now, in a block of its own, even during a hold. It takes the account's next unspent
    /// nonce, and so displaces what the pool holds for that nonce.
    pub fn transact(&self, key: B256, tx: OutsideTx) -> Result<Receipt> {
        self.node.change(|chain| chain.mine_alone(&tx.sign(key, chain.account(address_of(key)?).nonce, chain)?))
    }

    /// Runs creation code, with its constructor's arguments appended, in a block of its own.
    pub fn deploy(&self, creation_code: impl Into<Bytes>) -> Result<Address> {
        let receipt = self.transact(OWNER_KEY, OutsideTx { data: creation_code.into(), ..OutsideTx::default() })?;
        receipt.contract_address.filter(|_| receipt.success).ok_or_else(|| Error::node("the constructor failed"))
    }

    /// While on, transfers of [`TOKEN`] return false and move nothing. Mines a block of its own.
    pub fn set_token_returns_false(&self, on: bool) -> Result<()> {
        self.transact(OWNER_KEY, OutsideTx::call(TOKEN, setReturnsFalseCall { on }.abi_encode())).map(drop)
    }

    fn edit(&self, edits: impl IntoIterator<Item = Edit>) {
        self.node.change(|chain| chain.edit(edits));
    }
}

fn open_endpoint(thread: Option<&Thread>, node: Arc<Node>, port: u16) -> io::Result<Endpoint> {
    match thread {
        Some(thread) => server::listen(&thread.runtime, node, port),
        None => Ok(Endpoint::new((Ipv4Addr::LOCALHOST, 0).into(), node)),
    }
}

async fn mine_at_intervals(node: Arc<Node>, mining_changed: Arc<Notify>) {
    loop {
        let mining = node.chain.lock().options.mining;
        let Mining::Interval(interval) = mining else {
            mining_changed.notified().await;
            continue;
        };
        // Blocks keep to a schedule, so one that is late does not delay the rest.
        let first = node.chain.lock().clock.first_block_due(interval);
        let mut schedule = tokio::time::interval_at(first, interval.max(Duration::from_millis(1)));
        schedule.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            tokio::select! {
                biased;
                () = mining_changed.notified() => break,
                // The mode may have changed since the timer fired.
                _ = schedule.tick() => node.change(|chain| (chain.options.mining == mining).then(|| chain.mine())),
            };
        }
    }
}

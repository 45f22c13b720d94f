//! The account against anvil, behind proxies that mislead.

mod history_scans;
mod hosted;
mod queries;
mod relays;
mod sandbox;
mod sends;
mod spenders;
mod vouching;

use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::{Address, B256, U256};
use parking_lot::Mutex;
use sendonce_chain::Account;
use sendonce_core::intent::{Observed, Permission};
use sendonce_core::port::{
    AccountQuery, AccountState, Answer, BlocksQuery, Draft, Finding, GuardEvents, Market, Observation, Price,
    ProviderTip, Purpose, Query, Signed, Spend, SpendersQuery, Spends, Terms, TxId, Verdict, Watched,
};
use sendonce_core::{Action, ExecutionId, Intent, LaneId, Position};
use sendonce_testkit::{self as kit, Anvil, Proxy, eventually, recipient};
use serde_json::{Value, json};

use super::{EvmAccount, EvmWallet};
use crate::signer::{LocalKey, Signer};
use crate::{EvmSettings, Network};

const PRICE: Price = Price { max: 10_000_000_000, tip: Some(1_000_000_000) };
const BUMPED: Price = Price { max: 20_000_000_000, tip: Some(2_000_000_000) };

/// A node that mines only when told to, and a funded wallet that reaches it through a proxy.
struct Bench {
    node: Anvil,
    proxy: Proxy,
    wallet: kit::Wallet,
    account: EvmAccount,
}

impl Bench {
    async fn start() -> Self {
        Self::with_args(&[]).await
    }

    async fn with_args(args: &[&str]) -> Self {
        let node = Anvil::with_args(args).await;
        node.set_automine(false).await;
        let (proxy, wallet) = (Proxy::start(node.url()).await, node.funded_wallet().await);
        node.impersonate(wallet.address).await;
        let account = account(&wallet, &[proxy.url()], &[]);
        Self { node, proxy, wallet, account }
    }

    async fn deploy(&self, name: &str, args: kit::contracts::Args<'_>) -> kit::Contract {
        self.node.set_automine(true).await;
        let contract = self.node.deploy(name, args).await;
        self.node.set_automine(false).await;
        contract
    }

    async fn sign(&self, slot: &Watched, purpose: Purpose, price: Price) -> Signed {
        self.account.sign(vec![draft(slot, purpose, price)]).await.remove(0).unwrap()
    }

    async fn slot(&self, position: Position, action: Action) -> Watched {
        slot(position, action, self.node.block_number().await)
    }

    /// A slot with one attempt, which has gone nowhere.
    async fn unsent(&self, position: Position, action: Action) -> (Watched, Signed) {
        let mut slot = self.slot(position, action).await;
        let signed = self.sign(&slot, Purpose::Pay, PRICE).await;
        slot.attempts.push((signed.hash, Purpose::Pay));
        (slot, signed)
    }

    async fn pooled(&self, position: Position, action: Action) -> Watched {
        let (slot, signed) = self.unsent(position, action).await;
        self.send(&[&signed]).await;
        slot
    }

    async fn mined(&self, position: Position, action: Action) -> Watched {
        let slot = self.pooled(position, action).await;
        self.node.mine(1).await;
        slot
    }

    /// Pools a payment on each position.
    async fn burst(&self, positions: std::ops::Range<Position>) -> Vec<Watched> {
        let head = self.node.block_number().await;
        let mut slots: Vec<_> = positions.map(|position| slot(position, pay(position + 1), head)).collect();
        let signed = self.account.sign(slots.iter().map(|slot| draft(slot, Purpose::Pay, PRICE)).collect()).await;
        let signed: Vec<_> = signed.iter().map(|signed| signed.as_ref().unwrap()).collect();
        self.send(&signed).await;
        slots.iter_mut().zip(signed).for_each(|(slot, signed)| slot.attempts.push((signed.hash, Purpose::Pay)));
        slots
    }

    async fn send(&self, transactions: &[&Signed]) {
        let answers = self.account.send(transactions).await.remove(0).answers;
        assert_eq!(answers, vec![Answer::Accepted; transactions.len()]);
    }

    /// Mines a transaction that someone else sent with the wallet's key.
    async fn outside(&self, to: Address, wei: u64) -> TxId {
        let hash = self.node.submit(json!({ "from": self.wallet.address, "to": to, "value": U256::from(wei) })).await;
        self.node.mine(1).await;
        hash.into()
    }

    async fn spends(&self, watched: &[Watched]) -> Spends {
        spends(&self.account, watched).await.unwrap()
    }

    /// Asks until the slot's spender is found.
    async fn spender(&self, slot: &Watched) -> Spend {
        let found = Mutex::new(None);
        eventually("the spender", || async {
            let spend = self.spends(std::slice::from_ref(slot)).await.found.pop();
            *found.lock() = spend;
            found.lock().is_some()
        })
        .await;
        found.into_inner().unwrap().1
    }

    async fn hash_at(&self, height: u64) -> B256 {
        let block = self.node.rpc("eth_getBlockByNumber", json!([format!("{height:#x}"), false])).await;
        serde_json::from_value(block["hash"].clone()).unwrap()
    }

    fn calls(&self) -> usize {
        self.proxy.counts().values().sum()
    }
}

fn network(rpc: &[&str]) -> Arc<Network> {
    let rpc = rpc.iter().map(|&url| url.into()).collect();
    Network::new(EvmSettings { name: "local".into(), chain_id: kit::CHAIN_ID, rpc, ..Default::default() }).unwrap()
}

fn account(wallet: &kit::Wallet, rpc: &[&str], private_rpc: &[&str]) -> EvmAccount {
    let signer = Signer::local(LocalKey::from_hex(&wallet.private_key).unwrap());
    EvmWallet::new(network(rpc), signer, private_rpc.iter().map(|&url| url.into()).collect()).unwrap().account()
}

fn pay(wei: u64) -> Action {
    Action { to: format!("{:#x}", recipient(0)), value: U256::from(wei), ..Action::default() }
}

fn call(contract: &kit::Contract, function: &str, args: kit::contracts::Args<'_>) -> Action {
    let (to, data) = (format!("{:#x}", contract.address), contract.calldata(function, args));
    Action { route: sendonce_core::intent::Route::ContractCall, to, data, ..Action::default() }
}

fn intent(action: Action) -> Arc<Intent> {
    Arc::new(Intent {
        id: ExecutionId::from_u128(1),
        org: "default".into(),
        key: None,
        fingerprint: action.digest(),
        wallet: "main".into(),
        lane: LaneId { chain: kit::CHAIN_ID.to_string(), address: String::new() },
        action,
        permission: Permission::default(),
        observed: Observed::default(),
        created_at: 0,
        expires_at: None,
        reference: None,
        metadata: Default::default(),
        after: None,
        retry_of: None,
        original_key: None,
        needs_approval: false,
        counts_from_acceptance: false,
        line: None,
    })
}

/// One that the account shows as spent.
fn slot(position: Position, action: Action, head: u64) -> Watched {
    Watched {
        position,
        intents: vec![intent(action)],
        attempts: vec![],
        inputs: vec![],
        bound_at: head,
        free_at: head,
        looks_spent: true,
        places: Default::default(),
    }
}

fn draft(slot: &Watched, purpose: Purpose, price: Price) -> Draft {
    let units = if slot.intents[0].action.data.is_empty() { 21_000 } else { 200_000 };
    let terms = Terms { purpose, price, units, inputs: vec![], change: vec![], fee: 0 };
    Draft { position: slot.position, intents: slot.intents.clone(), terms, rows: Vec::new() }
}

/// A lane asks once the follower has seen a new block, so the head is read first.
async fn ask(account: &EvmAccount, query: Query) -> Option<Observation> {
    account.observer.network.follower.newest_height().await;
    account.ask(query).await.pop()
}

async fn spends(account: &EvmAccount, watched: &[Watched]) -> Option<Spends> {
    match ask(account, Query::Spenders(SpendersQuery { watched: watched.to_vec(), heights: vec![] })).await? {
        Observation::Spends(spends) => Some(spends),
        other => panic!("{other:?}"),
    }
}

async fn state(account: &EvmAccount) -> Option<AccountState> {
    match ask(account, Query::Account(AccountQuery::default())).await? {
        Observation::Account(state) => Some(state),
        other => panic!("{other:?}"),
    }
}

async fn fees(account: &EvmAccount) -> (u64, Market) {
    match account.ask(Query::Fees).await.pop() {
        Some(Observation::Fees { height, market }) => (height, market),
        other => panic!("{other:?}"),
    }
}

async fn balance(account: &EvmAccount, asset: &str) -> Option<U256> {
    match account.ask(Query::Balance { asset: asset.into(), afresh: false }).await.pop()? {
        Observation::Balance { amount, .. } => Some(amount),
        other => panic!("{other:?}"),
    }
}

async fn tips(account: &EvmAccount, heights: &[u64], awaiting_finality: &[u64]) -> Vec<ProviderTip> {
    let query =
        BlocksQuery { heights: heights.into(), head: true, awaiting_finality: awaiting_finality.into(), afresh: None };
    match ask(account, Query::Blocks(query)).await {
        Some(Observation::Blocks(tips)) => tips,
        other => panic!("{other:?}"),
    }
}

async fn guard_events(account: &EvmAccount, intents: Vec<Arc<Intent>>) -> GuardEvents {
    match ask(account, Query::Guards(intents)).await {
        Some(Observation::Guards(events)) => events,
        other => panic!("{other:?}"),
    }
}

/// Waits until nothing that the chain's wallets share is used again.
async fn outlive_shared_answers(account: &EvmAccount) {
    let follower = &account.observer.network.follower;
    let longest = if follower.conditions().steady { Duration::from_secs(3) } else { follower.shelf_life() };
    tokio::time::sleep(longest).await;
}

fn verdict(spend: &Spend) -> &Verdict {
    match &spend.finding {
        Finding::Receipt(receipt) => &receipt.verdict,
        other => panic!("no receipt, but {other:?}"),
    }
}

fn answer(result: Value) -> kit::Action {
    kit::Action::Answer(kit::Answer::Result(result))
}

fn refuse(message: &str) -> kit::Action {
    kit::Action::Answer(kit::Answer::error(message))
}

/// geth, which has no look-up by sender and nonce. Pruned, it has only the newest state.
fn geth(call: &kit::Call, pruned: bool) -> kit::Action {
    match call.method.as_str() {
        method if method.ends_with("BySenderAndNonce") => {
            refuse(&format!("the method {method} does not exist/is not available"))
        }
        "eth_getTransactionCount" if pruned && call.params[1] != "latest" && call.params[1] != "pending" => {
            refuse("historical state is not available")
        }
        _ => kit::Action::Forward,
    }
}

//! What the adapter asks of a provider that counts its calls. The chain is in memory, and the clock is paused.

use async_trait::async_trait;
use futures_util::future::join_all;
use sendonce_chain::rpc::{Call, RpcError, Transport, TransportReply};
use sendonce_core::port::{HistoryScan, HistoryScanEnd, OutsideTx};
use sendonce_sandbox::{self as sandbox, ETHER, Endpoint, Mining, Options, Orphans, Policy, Profile, Sandbox, When};

use super::*;

const BY_BLOCK: &str = "eth_getBlockReceipts";
const BY_HASH: &str = "eth_getTransactionReceipt";
const LOGS: &str = "eth_getLogs";

/// Answers a request in the chain's place with this status and body, or lets it pass.
type Intercept = Box<dyn FnMut(&Value) -> Option<(u16, String)> + Send>;

struct InMemory {
    endpoint: Endpoint,
    intercept: Mutex<Option<Intercept>>,
}

#[async_trait]
impl Transport for InMemory {
    async fn post(&self, _: &str, body: String) -> Result<TransportReply, RpcError> {
        tokio::time::sleep(Duration::from_millis(10)).await;
        let request = serde_json::from_str(&body).unwrap();
        let own = self.intercept.lock().as_mut().and_then(|intercept| intercept(&request));
        let (status, body) = match own {
            Some(reply) => reply,
            None => match self.endpoint.answer(body.as_bytes()).await {
                sandbox::Reply::Http { status, body, .. } => (status, body),
                _ => return Err(RpcError::Transport("the connection broke".into())),
            },
        };
        Ok(TransportReply { status, retry_after: None, body: body.into_bytes() })
    }
}

struct Hosted {
    chain: Sandbox,
    transport: Arc<InMemory>,
    network: Arc<Network>,
}

impl Hosted {
    fn start(max_calls_per_second: Option<u32>) -> Self {
        let chain = Sandbox::in_process(Options { mining: Mining::Manual, ..Options::default() }).unwrap();
        let transport = Arc::new(InMemory { endpoint: chain.endpoint().clone(), intercept: Mutex::default() });
        Self { network: network_over(&transport, max_calls_per_second), chain, transport }
    }

    fn restart(&mut self) {
        self.network = network_over(&self.transport, None);
    }

    fn intercept(&self, intercept: impl FnMut(&Value) -> Option<(u16, String)> + Send + 'static) {
        *self.transport.intercept.lock() = Some(Box::new(intercept));
    }

    fn funded_wallet(&self) -> kit::Wallet {
        let wallet = kit::Wallet::random();
        self.chain.fund(wallet.address, ETHER);
        wallet
    }

    fn account_of(&self, wallet: &kit::Wallet) -> EvmAccount {
        let signer = Signer::local(LocalKey::from_hex(&wallet.private_key).unwrap());
        EvmWallet::new(self.network.clone(), signer, vec![]).unwrap().account()
    }

    /// A new wallet with so many payments in the pool.
    async fn paying(&self, payments: u64) -> (EvmAccount, Vec<Watched>) {
        let (account, head) = (self.account_of(&self.funded_wallet()), self.chain.block_number());
        let mut slots: Vec<_> = (0..payments).map(|position| slot(position, pay(1), head)).collect();
        let signed = account.sign(slots.iter().map(|slot| draft(slot, Purpose::Pay, PRICE)).collect()).await;
        let signed: Vec<_> = signed.iter().flatten().collect();
        account.send(&signed).await;
        for (slot, signed) in slots.iter_mut().zip(signed) {
            slot.attempts.push((signed.hash, Purpose::Pay));
        }
        (account, slots)
    }

    /// Asks until a query finds nothing more, and gives how many receipts were read.
    async fn count_receipts(&self, account: &EvmAccount, slots: &[Watched]) -> usize {
        let mut open = slots.to_vec();
        while !open.is_empty() {
            let found = spends(account, &open).await.unwrap().found;
            if found.is_empty() {
                break;
            }
            for (position, spend) in found {
                assert_eq!(*verdict(&spend), Verdict::Success);
                assert_eq!(self.chain.receipt(spend.tx.to_hash()).unwrap().block_number, spend.block.height);
                open.retain(|slot| slot.position != position);
            }
        }
        slots.len() - open.len()
    }

    /// The calls of these methods since the last count.
    fn take_calls<const N: usize>(&self, methods: [&str; N]) -> [u64; N] {
        let usage = self.chain.gateway().take_usage();
        methods.map(|method| usage.calls_of(method))
    }
}

fn network_over(transport: &Arc<InMemory>, max_calls_per_second: Option<u32>) -> Arc<Network> {
    let (name, rpc) = ("local".into(), vec!["http://localhost".into()]);
    let settings = EvmSettings { name, chain_id: kit::CHAIN_ID, rpc, max_calls_per_second, ..Default::default() };
    Network::with_transport(settings, Some(transport.clone())).unwrap()
}

fn error(request: &Value, message: &str) -> (u16, String) {
    (200, json!({ "jsonrpc": "2.0", "id": request["id"], "error": { "code": -32000, "message": message } }).to_string())
}

#[tokio::test(start_paused = true)]
async fn one_reading_of_a_blocks_receipts_serves_every_wallet() {
    let hosted = Hosted::start(None);
    let mut wallets = join_all((0..40).map(|_| hosted.paying(1))).await;
    for (_, slots) in &mut wallets {
        slots[0].looks_spent = false;
    }
    hosted.chain.mine(1);
    let counts = join_all(wallets.iter().map(|(account, slots)| hosted.count_receipts(account, slots))).await;
    assert_eq!((counts, hosted.take_calls([BY_BLOCK, BY_HASH])), (vec![1; 40], [1, 0]));
}

#[tokio::test(start_paused = true)]
async fn receipts_are_read_by_block_only_where_that_is_cheaper() {
    for (rate, payments, blocks, calls) in [
        (None, 5, 1, [0, 5]),
        (None, 40, 1, [1, 0]),
        (Some(100), 2, 1, [0, 2]),
        (Some(100), 5, 1, [1, 0]),
        (Some(100), 5, 10, [0, 5]),
        // Four receipts show which of the many blocks is worth reading.
        (Some(100), 40, 100, [1, 4]),
    ] {
        let hosted = Hosted::start(rate);
        let (account, slots) = hosted.paying(payments).await;
        hosted.chain.mine(blocks);
        assert_eq!(hosted.count_receipts(&account, &slots).await, slots.len());
        assert_eq!(hosted.take_calls([BY_BLOCK, BY_HASH]), calls, "{payments} in {blocks} blocks at {rate:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_provider_without_block_receipts_is_asked_for_them_once() {
    let hosted = Hosted::start(Some(100));
    hosted.chain.gateway().set_policy(Policy { forbidden: vec![BY_BLOCK], ..Policy::default() });
    let wallets = join_all((0..5).map(|_| hosted.paying(20))).await;
    hosted.chain.mine(1);
    let counts = join_all(wallets.iter().map(|(account, slots)| hosted.count_receipts(account, slots))).await;
    assert_eq!((counts, hosted.take_calls([BY_BLOCK, BY_HASH])), (vec![20; 5], [1, 100]));
}

#[tokio::test(start_paused = true)]
async fn after_a_reorg_the_new_block_is_read_and_not_each_receipt() {
    let hosted = Hosted::start(Some(100));
    hosted.chain.mine(1);
    let (account, slots) = hosted.paying(100).await;
    hosted.chain.mine(1);
    let orphaned = spends(&account, &slots).await.unwrap().found[0].1.block;
    hosted.chain.reorg(1, Orphans::ReturnToPool).unwrap();
    hosted.chain.mine(2);
    hosted.take_calls([]);
    let found = spends(&account, &slots).await.unwrap().found;
    assert!(found.len() == 100 && found.iter().all(|(_, spend)| spend.block != orphaned), "{}", found.len());
    assert!(hosted.take_calls([BY_HASH]) <= [4]);
}

#[tokio::test(start_paused = true)]
async fn receipts_whose_answer_was_lost_are_read_by_block_again() {
    let hosted = Hosted::start(Some(100));
    let (account, slots) = hosted.paying(100).await;
    hosted.chain.mine(1);
    for calls in [[1, 0], [1, 4]] {
        assert_eq!(hosted.count_receipts(&account, &slots).await, 100);
        assert_eq!(hosted.take_calls([BY_BLOCK, BY_HASH]), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn many_orphaned_receipts_under_a_rate_limit_do_not_hide_the_real_spenders() {
    let hosted = Hosted::start(Some(100));
    hosted.chain.gateway().set_policy(Policy { forbidden: vec![BY_BLOCK], ..Policy::default() });
    hosted.chain.mine(1);
    let (account, slots) = hosted.paying(40).await;
    hosted.chain.mine(1);
    hosted.chain.reorg(1, Orphans::ReturnToPool).unwrap();
    hosted.chain.mine(2);
    hosted.chain.faults(|faults| faults.stale_receipts = When::Always);
    assert_eq!(spends(&account, &slots).await.unwrap().found.len(), 40);
}

#[tokio::test(start_paused = true)]
async fn a_spender_above_the_remembered_head_is_found_without_a_sweep() {
    let hosted = Hosted::start(Some(100));
    let wallet = hosted.funded_wallet();
    let account = hosted.account_of(&wallet);
    hosted.chain.mine(200);
    state(&account).await.unwrap();
    let foreign = hosted.chain.transact(wallet.private_key.parse().unwrap(), sandbox::OutsideTx::pay(recipient(1), 1));
    foreign.unwrap();
    hosted.take_calls([]);
    let query = SpendersQuery { watched: vec![slot(0, pay(5), 200)], heights: vec![] };
    let answer = account.ask(Query::Spenders(query)).await;
    assert!(matches!(&answer[..], [Observation::Spends(spends)] if spends.found.len() == 1), "{answer:?}");
    let [blocks] = hosted.take_calls(["eth_getBlockByNumber"]);
    assert!(blocks <= 3, "{blocks} blocks were read");
}

#[tokio::test(start_paused = true)]
async fn a_gateway_that_chokes_on_the_header_method_is_followed_by_its_blocks() {
    for status in [400, 403, 405, 500] {
        let hosted = Hosted::start(None);
        hosted.intercept(move |request| {
            request.to_string().contains("eth_getHeaderByNumber").then(|| (status, "no such method".into()))
        });
        hosted.chain.mine(20);
        let follower = &hosted.network.follower;
        let reached = async { while follower.reach(Some(20)).await < 20 {} };
        assert!(tokio::time::timeout(Duration::from_secs(30), reached).await.is_ok(), "HTTP {status}");
    }
}

/// Work whose guard has logged nothing, and has no view that would say so.
fn unguarded_work() -> Vec<Arc<Intent>> {
    vec![intent(Action { guard: Some(B256::repeat_byte(1)), ..pay(0) })]
}

#[tokio::test(start_paused = true)]
async fn the_range_of_logs_is_learnt_once_for_all_wallets() {
    let hosted = Hosted::start(None);
    hosted.chain.gateway().set_policy(Policy { max_log_range: Some(10), ..Policy::default() });
    hosted.chain.mine(99);
    for refusals in [1, 0] {
        guard_events(&hosted.account_of(&kit::Wallet::random()), unguarded_work()).await;
        let usage = hosted.chain.gateway().take_usage();
        assert_eq!(usage.calls_of(LOGS) - usage.served_of(LOGS), refusals);
        assert!((10..=10 + 3 * refusals).contains(&usage.served_of(LOGS)), "{usage:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_that_lacks_the_newest_logs_teaches_no_range() {
    let hosted = Hosted::start(None);
    hosted.chain.mine(99);
    hosted.intercept(|request| {
        let is_ahead = request["method"] == LOGS && request["params"][0]["toBlock"] == "0x63";
        is_ahead.then(|| error(request, "block range extends beyond current head block"))
    });
    guard_events(&hosted.account_of(&kit::Wallet::random()), unguarded_work()).await;
    hosted.intercept(|_| None);
    hosted.take_calls([]);
    guard_events(&hosted.account_of(&kit::Wallet::random()), unguarded_work()).await;
    assert_eq!(hosted.take_calls([LOGS]), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_history_scan_that_is_broken_off_and_restarted_finds_what_an_unbroken_one_does() {
    for policy in [Policy::default(), Profile::Pruned.policy()] {
        let mut hosted = Hosted::start(None);
        hosted.chain.gateway().set_policy(policy);
        let wallet = hosted.funded_wallet();
        for (wei, blocks_before) in (1..).zip([30, 0, 0, 90, 1, 140, 60, 5]) {
            hosted.chain.mine(blocks_before);
            let payment = sandbox::OutsideTx::pay(recipient(0), wei);
            hosted.chain.send(wallet.private_key.parse().unwrap(), payment).unwrap();
        }
        hosted.chain.mine(20);
        let mut history_scan = HistoryScan::new(Some((0, 8)), 0);
        let unbroken = hosted.account_of(&wallet).history_scan(history_scan.clone()).await.unwrap();
        assert_eq!((unbroken.transactions.len(), unbroken.end), (8, HistoryScanEnd::Finished { gap: None }));
        let [unbroken_calls] = hosted.take_calls(["eth_getBlockByNumber"]);

        let (mut found, mut rounds): (Vec<OutsideTx>, u64) = (Vec::new(), 0);
        let gap = loop {
            rounds += 1;
            assert!(rounds < 100, "it comes nowhere: {history_scan:?}");
            hosted.restart();
            let mut requests = 0;
            hosted.intercept(move |_| {
                requests += 1;
                (requests > 20).then(|| (502, String::new()))
            });
            let Some(round) = hosted.account_of(&wallet).history_scan(history_scan.clone()).await else { continue };
            found.splice(..0, round.transactions);
            match round.end {
                HistoryScanEnd::Finished { gap } => break gap,
                HistoryScanEnd::Unfinished(progress) => history_scan.progress = Some(Box::new(progress)),
            }
            history_scan = serde_json::from_str(&serde_json::to_string(&history_scan).unwrap()).unwrap();
        };
        assert_eq!((found, gap), (unbroken.transactions, None));
        // Each restart reads the head and samples the chain's pace, and may lose the blocks that were under way.
        let [calls] = hosted.take_calls(["eth_getBlockByNumber"]);
        assert!(rounds > 2 && calls <= unbroken_calls + 8 * rounds, "{calls} calls in {rounds} rounds");
    }
}

#[tokio::test(start_paused = true)]
async fn fees_are_read_by_the_basic_methods_while_an_optional_one_gets_no_answer() {
    for method in ["eth_feeHistory", "eth_maxPriorityFeePerGas"] {
        for status in [429, 504] {
            let hosted = Hosted::start(None);
            hosted.intercept(move |request| request.to_string().contains(method).then(|| (status, String::new())));
            let (_, market) = hosted.network.fees.current().await.unwrap();
            assert!(market.base > 0 && market.tip > 0, "{method}, {status}: {market:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_bare_503_is_throttling_until_nothing_has_been_served_for_a_while() {
    let hosted = Hosted::start(None);
    let provider = hosted.network.providers.list()[0].clone();
    let height = async || provider.call::<Value>(Call::new("eth_blockNumber", ())).await;
    height().await.unwrap();

    let mut requests = 0;
    hosted.intercept(move |_| {
        requests += 1;
        (requests % 3 == 0).then(|| (503, "<html>nginx</html>".into()))
    });
    for _ in 0..10 {
        height().await.unwrap();
    }
    assert!(provider.health().throttled > 0 && provider.health().errors == 0, "{:?}", provider.health());

    hosted.intercept(|_| Some((503, "<html>nginx</html>".into())));
    assert!(height().await.is_err());
    assert!(!provider.health().is_healthy());
}

#[tokio::test(start_paused = true)]
async fn a_passing_error_or_null_for_a_block_does_not_end_a_history_scan() {
    for reply in [json!({"result": null}), json!({"error": {"code": -32603, "message": "Internal error"}})] {
        let hosted = Hosted::start(None);
        let wallet = hosted.funded_wallet();
        for wei in 1..=8 {
            hosted.chain.send(wallet.private_key.parse().unwrap(), sandbox::OutsideTx::pay(recipient(0), wei)).unwrap();
            hosted.chain.mine(10);
        }
        let mut reads = 0;
        hosted.intercept(move |request| {
            reads += usize::from(request["params"][1] == true);
            let mut reply = reply.clone();
            reply["id"] = request.get("id")?.clone();
            (request["params"][1] == true && (3..20).contains(&reads)).then(|| (200, reply.to_string()))
        });
        let (account, mut history_scan, mut found) = (hosted.account_of(&wallet), HistoryScan::new(Some((0, 8)), 0), 0);
        let gap = loop {
            let Some(round) = account.history_scan(history_scan.clone()).await else { continue };
            found += round.transactions.len();
            match round.end {
                HistoryScanEnd::Finished { gap } => break gap,
                HistoryScanEnd::Unfinished(progress) => history_scan.progress = Some(Box::new(progress)),
            }
        };
        assert_eq!((found, gap), (8, None));
    }
}

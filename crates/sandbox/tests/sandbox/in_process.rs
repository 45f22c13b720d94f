use std::time::{Duration, SystemTime};

use sendonce_sandbox::{Faults, Orphans, Profile, Reply};

use super::*;

const START: u64 = 1_700_000_000;

async fn ask(chain: &Sandbox, method: &str, params: Value) -> Value {
    let reply = chain.endpoint().answer(request(1, method, params).to_string().as_bytes()).await;
    let Reply::Http { status: 200, body, .. } = reply else { panic!("{reply:?}") };
    serde_json::from_str::<Value>(&body).unwrap()["result"].take()
}

async fn timestamp(chain: &Sandbox, number: u64) -> Value {
    ask(chain, "eth_getBlockByNumber", json!([format!("{number:#x}"), false])).await["timestamp"].take()
}

#[tokio::test(start_paused = true)]
async fn blocks_come_on_the_second_from_the_start_time_and_a_fork_keeps_their_pace() {
    let start_time = Some(SystemTime::UNIX_EPOCH + Duration::from_millis(START * 1000 + 500));
    let options = Options { start_time, mining: Mining::Interval(Duration::from_secs(1)), ..Options::default() };
    let chain = Sandbox::in_process(options).unwrap();
    chain.fund(payer(), ETHER);
    ask(&chain, "eth_sendRawTransaction", json!([chain.sign(KEY, pay(0)).unwrap()])).await;
    tokio::time::sleep(Duration::from_millis(1_501)).await;
    assert_eq!(chain.block_number(), 2);
    assert_eq!(paid(&chain), 1);

    chain.reorg(2, Orphans::Forget).unwrap();
    for number in 0..=2 {
        assert_eq!(timestamp(&chain, number).await, format!("{:#x}", START + number));
    }
}

#[tokio::test]
async fn each_endpoint_has_its_own_faults_and_bill() {
    let chain = Sandbox::in_process(Options::default()).unwrap();
    let other = chain.add_endpoint().unwrap();
    other.faults(|faults| faults.down = true);
    assert_eq!(other.answer(request(1, "net_version", json!([])).to_string().as_bytes()).await, Reply::Broken);
    assert_eq!(ask(&chain, "eth_chainId", json!([])).await, "0x7a69");
    assert_eq!((chain.gateway().usage().calls(), other.gateway().usage().calls_of("eth_chainId")), (1, 0));
}

/// Every reply of ten minutes on a faulty, throttled chain.
async fn replies_under_chaos(seed: u64) -> Vec<Reply> {
    let start_time = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(START));
    let options = Options { start_time, mining: Mining::Interval(Duration::from_secs(2)), ..Options::default() };
    let chain = Sandbox::in_process(options).unwrap();
    chain.fund(payer(), ETHER);
    chain.faults(|faults| *faults = Faults { delay: Duration::from_millis(70), ..Faults::chaos(seed) });
    chain.gateway().set_policy(Profile::Free.policy());
    let mut replies = Vec::new();
    for _ in 0..20 {
        let send = request(1, "eth_sendRawTransaction", json!([chain.sign(KEY, OutsideTx::pay(PAYEE, 1)).unwrap()]));
        let batch = json!([send, request(2, "eth_getBlockByNumber", json!(["latest", true]))]).to_string();
        for _ in 0..6 {
            replies.push(chain.endpoint().answer(batch.as_bytes()).await);
        }
        tokio::time::sleep(Duration::from_secs(30)).await;
    }
    assert!(paid(&chain) > 0 && chain.gateway().usage().refusals() > 0 && chain.block_number() >= 300);
    replies
}

#[tokio::test(start_paused = true)]
async fn on_a_paused_clock_a_seed_gives_the_same_replies() {
    let first = replies_under_chaos(1).await;
    assert!(first == replies_under_chaos(1).await);
    assert!(first != replies_under_chaos(2).await);
}

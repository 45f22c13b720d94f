//! Whatever a provider's limits make slow says so, keeps what it has read, and can be cut short.

use sendonce_sandbox::OutsideTx;
use sendonce_testkit::ADMIN_KEY;

use super::*;
use crate::console::Visitor;

const BLOCKS: u64 = 3_000;

async fn wallet(server: &Server) -> Value {
    server.get("/api/wallets").await.expect_status(200)["wallets"][0].take()
}

/// From "… and 2750 block(s) are left to search."
fn blocks_left(wallet: &Value) -> Option<u64> {
    wallet["surveyProgress"].as_str()?.split(" block(s)").next()?.rsplit(' ').next()?.parse().ok()
}

#[tokio::test]
async fn a_long_reading_shows_its_progress_keeps_it_across_a_restart_and_can_be_waived() {
    let used = Wallet::random();
    let chain = KnownChain::BASE_SEPOLIA.start_with_past(BLOCKS, |chain, height| {
        if [1, BLOCKS - 10].contains(&height) {
            chain.fund(used.address, 10 * ETHER);
            chain.send(used.private_key.parse().unwrap(), OutsideTx::pay(recipient(1_000), 1)).unwrap();
        }
    });
    // With no old state to bisect, every block has to be read, which takes a minute at this rate.
    let slow = limited(50, OverLimit::EachCall);
    chain.gateway().set_policy(Policy { rate_limit: slow.rate_limit, ..Profile::Pruned.policy() });
    let rig = Rig { server: server().chain(chain.chain_id(), &chain.url()).wallet("main", &used).start().await, chain };
    let read_under = async |blocks: u64| {
        let has_come_so_far = async || blocks_left(&wallet(&rig.server).await).is_some_and(|left| left < blocks);
        rig.within_deadline("reading the past", eventually("progress", has_come_so_far)).await;
    };
    read_under(BLOCKS - 300).await;
    let list = rig.server.cli(&["wallet", "list"]).await.success().stdout;
    assert!(list.contains("reading its past: 1 of 2 transaction(s) have been read"), "{list}");

    let left = blocks_left(&wallet(&rig.server).await).unwrap();
    rig.server.kill();
    rig.chain.gateway().take_usage();
    rig.server.restart().await;
    let restarted = wallet(&rig.server).await;
    assert!(blocks_left(&restarted).is_some_and(|now| now <= left) && restarted["paused"] == true, "{restarted}");
    read_under(left - 20).await;
    // To start afresh, it would first have to read some 200 blocks again.
    let served = rig.usage().served_of("eth_getBlockByNumber");
    let gained = left - blocks_left(&wallet(&rig.server).await).unwrap();
    assert!(served < gained + 100, "{served} blocks were served for {gained}");
    rig.server.transfer(&key(0), recipient(0), AMOUNT).await.expect_status(503);

    rig.server.cli(&["wallet", "unpause", "main", "--waive-reading", "--yes"]).await.success();
    rig.pay(0..1).await;
    rig.finish(1).await;
    assert!(rig.usage().served_of("eth_getBlockByNumber") < left / 2, "it read on: {:?}", rig.usage());
    let waived = wallet(&rig.server).await;
    assert!(waived["surveying"] == false && blocks_left(&waived).is_none() && waived["unexplainedCount"] == 1);
    assert!(waived["surveyGap"].as_str().unwrap().contains("waived the rest of the reading"), "{waived}");
    let list = rig.server.cli(&["wallet", "list"]).await.success().stdout;
    assert!(list.contains("waived the rest of the reading"), "{list}");
}

#[tokio::test]
async fn a_payment_names_the_rate_limit_while_that_is_what_it_waits_for() {
    let rig = Rig::start(Policy::default()).await;
    let id = rig.pay_held(1).await.remove(0);
    let names_the_limit = |status: &Value| status["waitingFor"].as_str().is_some_and(|why| why.contains("rate limit"));
    assert!(!names_the_limit(&rig.server.wait_for_state(&id, "sent_unmined").await));

    rig.chain.gateway().set_policy(limited(0, OverLimit::WholeRequest));
    rig.within_deadline("the explanation", rig.server.wait_for(&id, names_the_limit)).await;
    rig.chain.gateway().set_policy(Policy::default());
    rig.within_deadline("its end", rig.server.wait_for(&id, |status| !names_the_limit(status))).await;
    rig.chain.hold(false);
    rig.finish(1).await;
}

#[tokio::test]
async fn a_private_endpoints_calls_and_throttling_are_shown_beside_the_chains() {
    let chain = development_chain();
    let private = chain.add_endpoint().unwrap();
    private.gateway().set_policy(limited(2, OverLimit::EachCall));
    let config = format!("wallets.main.private_rpc.local = ['{}/provider-secret']", private.url());
    let rig = Rig::on(chain, Policy::default(), &config).await;
    rig.pay(0..6).await;
    rig.finish(6).await;

    let shown = wallet(&rig.server).await;
    let (public, own) = (&shown["providers"][0], &shown["privateProviders"][0]);
    assert!(own["calls"].as_u64() >= Some(6) && own["throttledCalls"].as_u64() > Some(0), "{shown}");
    assert!(own["callsPerSecond"].is_u64() && public["throttledCalls"] == 0, "{shown}");
    let name = own["name"].as_str().unwrap();
    let list = rig.server.cli(&["wallet", "list"]).await.success().stdout;
    assert!(list.lines().any(|line| line.starts_with(name) && line.contains("private to main")), "{list}");
    let page = Visitor::signed_in_at(&rig.server, ADMIN_KEY).await.get("/wallets").await.text;
    assert!(page.split_once("Private providers").is_some_and(|(_, rest)| rest.contains(name)), "{page}");
    let metrics = rig.server.get("/metrics").await.text;
    let series = format!(r#"sendonce_provider_throttled_calls_total{{wallet="main",chain="local",provider="{name}"}}"#);
    assert!(metrics.contains(&series), "{metrics}");
    assert!([shown.to_string(), list, page, metrics].iter().all(|text| !text.contains("provider-secret")));
}

use sendonce_sandbox::{Orphans, TOKEN, U256, When};

use super::*;

#[test]
fn a_reorg_undoes_transactions_and_keeps_direct_changes() {
    for (orphans, paid_after) in [(Orphans::Forget, 1), (Orphans::ReturnToPool, 3)] {
        let chain = start(|options| options.mining = Mining::Instant);
        let hashes = [0, 1, 2].map(|nonce| chain.send(KEY, pay(nonce)).unwrap());
        chain.mint(PAYEE, 7);
        chain.set_mining(Mining::Manual);
        chain.reorg(2, orphans).unwrap();
        assert_eq!((paid(&chain), chain.nonce(payer()), chain.block_number()), (1, 1, 3));
        assert_eq!(hashes.map(|hash| chain.receipt(hash).is_some()), [true, false, false]);
        assert_eq!(chain.token_balance(TOKEN, PAYEE), Ok(U256::from(7)));
        chain.mine(1);
        assert_eq!(paid(&chain), paid_after);
        assert!(chain.reorg(5, orphans).is_err());
    }
}

#[tokio::test]
async fn only_faulty_endpoints_vouch_for_an_orphaned_block() {
    let chain = start(|_| {});
    let (url, frozen) = (chain.url(), chain.add_endpoint().unwrap());
    let hash = chain.transact(KEY, pay(0)).unwrap().hash;
    let old = receipt(&url, hash).await;
    frozen.freeze();
    chain.reorg(1, Orphans::Forget).unwrap();

    assert_eq!(receipt(&url, hash).await, Value::Null);
    assert_ne!(result(&url, "eth_getBlockByNumber", json!(["0x1", false])).await["hash"], old["blockHash"]);
    let pinned = json!([payer(), {"blockHash": old["blockHash"], "requireCanonical": true}]);
    assert_eq!(
        error(&url, "eth_getTransactionCount", pinned.clone()).await["message"],
        "hash is not currently canonical"
    );
    chain.faults(|faults| faults.stale_receipts = When::Always);
    assert_eq!(receipt(&url, hash).await, old);

    assert_eq!(receipt(&frozen.url(), hash).await, old);
    assert_eq!(result(&frozen.url(), "eth_getTransactionCount", pinned).await, "0x1");
    frozen.heal();
    assert_eq!(receipt(&frozen.url(), hash).await, Value::Null);
}

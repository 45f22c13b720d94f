use sendonce_core::port::Rejection;

use super::*;

#[tokio::test]
async fn both_kinds_of_payment_and_a_cancel_do_what_they_say() {
    let bench = Bench::start().await;
    let slots = [bench.slot(0, pay(1)).await, bench.slot(1, pay(20)).await, bench.slot(2, pay(300)).await];
    let unaddressed = bench.slot(3, Action { to: "nobody".into(), ..pay(1) }).await;
    let drafts = vec![
        draft(&slots[0], Purpose::Pay, PRICE),
        draft(&unaddressed, Purpose::Pay, PRICE),
        draft(&slots[1], Purpose::Pay, Price { tip: None, ..PRICE }),
        draft(&slots[2], Purpose::Cancel, PRICE),
    ];
    let mut signed = bench.account.sign(drafts).await;
    assert!(signed.remove(1).is_err());
    let signed: Vec<_> = signed.iter().flatten().collect();
    bench.send(&signed).await;
    bench.node.mine(1).await;
    assert_eq!(bench.node.balance(recipient(0)).await, U256::from(21));
    assert_eq!(bench.node.nonce(bench.wallet.address).await, 3);
    assert_eq!(bench.node.receipt(signed[1].hash.to_hash()).await["type"], "0x0");
    let again = bench.account.send(&signed[..1]).await.remove(0).answers;
    assert!(matches!(again[..], [Answer::Refused(Rejection::SlotUsed, _)]), "{again:?}");
}

#[tokio::test]
async fn bytes_go_to_every_provider_or_to_the_private_endpoint_alone() {
    let bench = Bench::start().await;
    let (second, private) = (Proxy::start(bench.node.url()).await, Proxy::start(bench.node.url()).await);
    let public = [bench.proxy.url(), second.url()];
    let sent = || [&bench.proxy, &second, &private].map(|proxy| proxy.raw_transactions().len());
    let (slot, signed) = bench.unsent(0, pay(1)).await;

    let discreet = account(&bench.wallet, &public, &[private.url()]);
    assert_eq!(discreet.send(&[&signed]).await.len(), 1);
    state(&discreet).await.unwrap();
    spends(&discreet, &[Watched { looks_spent: false, ..slot }]).await.unwrap();
    assert_eq!(sent(), [0, 0, 1]);
    assert_eq!(private.count("eth_getTransactionCount"), 0);

    assert_eq!(account(&bench.wallet, &public, &[]).send(&[&signed]).await.len(), 2);
    eventually("both sends", || async { sent() == [1, 1, 1] }).await;
}

#[tokio::test]
async fn a_provider_of_another_chain_is_sent_nothing() {
    let bench = Bench::start().await;
    let (_, signed) = bench.unsent(0, pay(1)).await;
    bench.proxy.on_method("eth_chainId", |_| answer(json!("0x1")));
    assert_eq!(bench.account.send(&[&signed]).await[0].answers, [Answer::Unknown]);
    assert!(state(&bench.account).await.is_none());
    assert!(bench.proxy.raw_transactions().is_empty());
}

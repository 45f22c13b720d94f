use alloy_eips::eip7702::Authorization;
use sendonce_core::NATIVE;

use super::*;

fn without_receipts(call: &kit::Call) -> kit::Action {
    if call.method.contains("Receipt") { answer(Value::Null) } else { geth(call, false) }
}

#[tokio::test]
async fn an_older_attempt_is_found_with_its_fee_and_its_blocks_hash() {
    let bench = Bench::start().await;
    let funds = bench.node.balance(bench.wallet.address).await;
    assert_eq!(balance(&bench.account, NATIVE).await, Some(funds));
    let mut slot = bench.mined(0, pay(5)).await;
    slot.attempts.push((bench.sign(&slot, Purpose::Cancel, BUMPED).await.hash, Purpose::Cancel));
    let answer = bench.spends(&[slot.clone()]).await;
    let [(0, Spend { tx, block, finding: Finding::Receipt(receipt), .. })] = &answer.found[..] else {
        panic!("{answer:?}")
    };
    assert_eq!((*tx, block.hash, &receipt.verdict), (slot.attempts[0].0, bench.hash_at(1).await, &Verdict::Success));
    assert_eq!(answer.tips[0].hashes[&1], block.hash);
    assert_eq!(bench.proxy.count("eth_getBlockReceipts"), 0, "it should have been found by its hash");
    assert_eq!(balance(&bench.account, NATIVE).await.unwrap(), funds - receipt.fee - U256::from(5));
}

#[tokio::test]
async fn a_burst_costs_a_few_calls_a_block() {
    let bench = Bench::with_args(&["--gas-limit", "2100000"]).await;
    let slots = bench.burst(0..300).await;
    bench.node.mine(3).await;
    let before = bench.calls();
    let answer = bench.spends(&slots).await;
    assert!(bench.calls() - before < 30, "{:?}", bench.proxy.counts());
    assert!(
        answer
            .found
            .iter()
            .map(|(position, spend)| (*position, spend.tx))
            .eq(slots.iter().map(|slot| (slot.position, slot.attempts[0].0)))
    );
    assert!(answer.found.iter().all(|(_, spend)| *verdict(spend) == Verdict::Success));

    bench.proxy.on_method("eth_getBlockReceipts", |_| refuse("Method not found"));
    assert_eq!(bench.spends(&slots).await.found, answer.found);
}

#[tokio::test]
async fn missing_receipts_are_unreadable_cheaply_until_they_show() {
    let bench = Bench::start().await;
    let slots = bench.burst(0..100).await;
    bench.node.mine(1).await;
    bench.proxy.set_rule(without_receipts);
    let findings = |answer: Spends| answer.found.into_iter().map(|(_, spend)| spend.finding).collect::<Vec<_>>();
    assert_eq!(findings(bench.spends(&slots).await), vec![Finding::Unreadable; 100]);
    let before = bench.calls();
    assert_eq!(findings(bench.spends(&slots).await), vec![Finding::Unreadable; 100]);
    assert!(bench.calls() - before < 20, "{:?}", bench.proxy.counts());
    bench.proxy.heal();
    let findings = findings(bench.spends(&slots).await);
    assert_eq!(findings.iter().filter(|finding| matches!(finding, Finding::Receipt(_))).count(), 100);
}

#[tokio::test]
async fn a_receipt_is_read_from_its_block_or_from_another_provider() {
    let bench = Bench::start().await;
    let slot = bench.mined(0, pay(5)).await;
    bench.proxy.on_method("eth_getTransactionReceipt", |_| refuse("transaction indexing is in progress"));
    assert_eq!(*verdict(&bench.spender(&slot).await), Verdict::Success);

    bench.proxy.set_rule(without_receipts);
    let (account, slots) = (account(&bench.wallet, &[bench.proxy.url(), bench.node.url()], &[]), [slot]);
    eventually("the second provider's receipt", || async {
        let found = spends(&account, &slots).await.unwrap().found;
        matches!(&found[..], [(0, Spend { finding: Finding::Receipt(_), .. })])
    })
    .await;
}

#[tokio::test]
async fn a_receipt_of_another_hash_or_sender_or_of_no_block_is_not_believed() {
    let bench = Bench::start().await;
    let slot = bench.mined(0, pay(5)).await;
    for (field, lie) in [
        ("transactionHash", json!(B256::repeat_byte(1))),
        ("from", json!(recipient(1))),
        ("blockHash", json!(B256::ZERO)),
    ] {
        bench.proxy.set_rule(move |call| match (call.method.as_str(), lie.clone()) {
            ("eth_getTransactionReceipt", lie) => kit::Action::rewrite(move |mut receipt| {
                receipt[field] = lie;
                receipt
            }),
            _ => without_receipts(call),
        });
        assert_eq!(bench.spender(&slot).await.finding, Finding::Unreadable, "{field}");
    }
}

#[tokio::test]
async fn a_foreign_spender_is_found_by_look_up_by_bisection_and_by_sweep() {
    let mut bench = Bench::start().await;
    let (slot, _) = bench.unsent(0, pay(5)).await;
    bench.node.rpc("anvil_mine", json!([120])).await;
    let speed_up = bench.outside(recipient(0), 5).await;
    bench.node.mine(3).await;
    for pruned in [None, Some(false), Some(true)] {
        bench.proxy.set_rule(move |call| pruned.map_or(kit::Action::Forward, |pruned| geth(call, pruned)));
        bench.account = account(&bench.wallet, &[bench.proxy.url()], &[]);
        let before = bench.calls();
        let Spend { tx, block, finding, .. } = bench.spender(&slot).await;
        assert_eq!((tx, block.height), (speed_up, 121));
        assert!(matches!(finding, Finding::Foreign { actions, to_self: false, .. } if actions == [pay(5).digest()]));
        assert!(bench.calls() - before < if pruned == Some(true) { 200 } else { 40 }, "{pruned:?}");
    }
}

#[tokio::test]
async fn a_bisection_that_outruns_one_querys_budget_goes_on_in_the_next() {
    let bench = Bench::start().await;
    let (slot, _) = bench.unsent(0, pay(5)).await;
    bench.node.rpc("anvil_mine", json!([70])).await;
    let real = bench.outside(recipient(1), 9).await;
    // Every question about the past is put to fifteen pruned providers before the one that can answer it.
    bench.proxy.set_rule(|call| geth(call, true));
    let archival = Proxy::start(bench.node.url()).await;
    archival.set_rule(|call| geth(call, false));
    let urls = [vec![bench.proxy.url(); 15], vec![archival.url()]].concat();
    let bench = Bench { account: account(&bench.wallet, &urls, &[]), ..bench };
    assert_eq!(bench.spender(&slot).await.tx, real);
}

#[tokio::test]
async fn hardhat_shows_a_payment_and_a_foreign_spender() {
    let node = kit::Hardhat::start().await;
    let wallet = node.funded_wallet().await;
    let account = account(&wallet, &[node.url()], &[]);
    let mut slots = [slot(0, pay(5), 0), slot(1, pay(6), 0)];
    let signed = account.sign(vec![draft(&slots[0], Purpose::Pay, PRICE)]).await.remove(0).unwrap();
    slots[0].attempts.push((signed.hash, Purpose::Pay));
    assert_eq!(account.send(&[&signed]).await[0].answers, [Answer::Accepted]);
    node.impersonate(wallet.address).await;
    node.transact(json!({ "from": wallet.address, "to": wallet.address })).await;
    let answer = spends(&account, &slots).await.unwrap();
    assert_eq!((answer.tips[0].head, verdict(&answer.found[0].1)), (2, &Verdict::Success));
    assert!(matches!(answer.found[1].1.finding, Finding::Foreign { to_self: true, .. }));
    assert_eq!(node.balance(recipient(0)).await, U256::from(5));
}

#[tokio::test]
async fn a_sweep_goes_back_below_where_the_slot_was_bound() {
    let bench = Bench::start().await;
    let cancel = bench.outside(bench.wallet.address, 0).await;
    bench.node.mine(10).await;
    bench.proxy.set_rule(|call| geth(call, true));
    let spend = bench.spender(&bench.unsent(0, pay(5)).await.0).await;
    assert!(spend.tx == cancel && matches!(spend.finding, Finding::Foreign { to_self: true, .. }), "{spend:?}");
}

#[tokio::test]
async fn a_receipt_from_an_orphaned_block_does_not_hide_the_real_spender() {
    let bench = Bench::start().await;
    bench.node.mine(1).await;
    let slot = bench.mined(0, pay(5)).await;
    let orphaned = bench.node.receipt(slot.attempts[0].0.to_hash()).await;
    bench.node.rpc("anvil_reorg", json!([1, []])).await;
    let real = bench.outside(recipient(1), 9).await;
    bench.proxy.on_method("eth_getTransactionReceipt", move |_| answer(orphaned.clone()));
    assert_eq!(bench.spender(&slot).await.tx, real);
}

#[tokio::test]
async fn a_remembered_spender_is_forgotten_with_its_block() {
    let bench = Bench::start().await;
    bench.node.mine(1).await;
    let (slot, _) = bench.unsent(0, pay(5)).await;
    let first = bench.outside(recipient(1), 1).await;
    assert_eq!(bench.spender(&slot).await.tx, first);
    bench.node.rpc("anvil_reorg", json!([1, []])).await;
    let second = bench.outside(recipient(1), 2).await;
    assert_eq!(bench.spender(&slot).await.tx, second);
}

#[tokio::test]
async fn an_authorisation_spends_a_slot_only_in_the_block_where_the_nonce_rose() {
    let bench = Bench::start().await;
    let key = secp256k1::SecretKey::from_byte_array(bench.wallet.private_key.parse::<B256>().unwrap().0).unwrap();
    let authorization = Authorization { chain_id: U256::from(kit::CHAIN_ID), address: recipient(2), nonce: 0 };
    let digest = secp256k1::Message::from_digest(authorization.signature_hash().0);
    let (parity, rs) = secp256k1::SECP256K1.sign_ecdsa_recoverable(digest, &key).serialize_compact();
    let signature = alloy_primitives::Signature::from_bytes_and_parity(&rs, i32::from(parity) == 1);
    let carrier =
        json!({ "to": recipient(3), "gas": "0x30000", "authorizationList": [authorization.into_signed(signature)] });
    let (slot, _) = bench.unsent(0, pay(5)).await;
    let mut carriers = Vec::new();
    for _ in 0..2 {
        carriers.push(TxId::from(bench.node.submit(carrier.clone()).await));
        bench.node.mine(1).await;
    }
    let spend = bench.spender(&slot).await;
    assert!(
        spend.tx == carriers[0] && matches!(&spend.finding, Finding::Foreign { actions, .. } if actions.is_empty())
    );

    // A lagging node's nonce points at the replay.
    bench.proxy.set_rule(|call| match call.method.as_str() {
        "eth_getTransactionCount" if call.params[1] == "0x1" => answer(json!("0x0")),
        _ => geth(call, false),
    });
    let misled = account(&bench.wallet, &[bench.proxy.url()], &[]);
    assert_eq!(spends(&misled, &[slot]).await.unwrap().found, []);
}

#[tokio::test]
async fn a_revert_is_given_its_reason() {
    let bench = Bench::start().await;
    let counter = bench.deploy("Counter", &[]).await;
    bench.node.submit(counter.transaction("setReverts", &[&true])).await;
    bench.node.mine(1).await;
    let slot = bench.mined(0, call(&counter, "increment", &[])).await;
    let explained = bench.spender(&slot).await;
    bench.proxy.on_method("eth_call", |_| refuse("missing trie node"));
    let plain = bench.spender(&slot).await;
    assert!(
        matches!((verdict(&explained), verdict(&plain)), (Verdict::Reverted(one), Verdict::Reverted(other)) if one != other)
    );
}

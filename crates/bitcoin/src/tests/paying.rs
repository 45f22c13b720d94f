//! Signing, replacing and cancelling.

use bdk_wallet::bitcoin::CompressedPublicKey;
use bdk_wallet::bitcoin::secp256k1::Secp256k1;
use sendonce_chain::Depth;
use sendonce_core::port::Rejection;
use sendonce_core::rules::SlotKind;

use super::*;

fn every_address_type() -> Vec<Address> {
    let secp = Secp256k1::new();
    let secret = PrivateKey::from_slice(&random::<[u8; 32]>(), Network::Regtest).unwrap();
    let key = CompressedPublicKey::from_private_key(&secp, &secret).unwrap();
    vec![
        Address::p2pkh(key, Network::Regtest),
        Address::p2shwpkh(&key, Network::Regtest),
        Address::p2wpkh(&key, Network::Regtest),
        Address::p2wsh(&ScriptBuf::new_p2pk(&key.into()), Network::Regtest),
        Address::p2tr(&secp, key.0.into(), None, Network::Regtest),
    ]
}

#[tokio::test]
async fn every_kind_of_wallet_pays_every_address_type_and_spends_its_change() {
    let node = node().await;
    for descriptor in ["wpkh", "tr"].into_iter().flat_map(|kind| [one_key(kind), one_branch(kind), two_branches(kind)])
    {
        let mut rig = Rig::new(&node, &descriptor);
        let inputs: [Coin; 2] = rig.fund().await;
        let mut to = every_address_type();
        to.push(to[0].clone());
        let mut draft = rig.draft(Purpose::Pay, &inputs, &to, FEE).await;
        draft.terms.change = vec![draft.terms.change[0] - PAYMENT, PAYMENT];
        let SlotKind::Coins(sizes) = rig.wallet.slot_kind() else { panic!("slots are coins") };
        let mut bound = sizes.overhead + 2 * (sizes.input + sizes.change);
        for intent in &draft.intents {
            bound += rig.chain.simulate("", &intent.action, Depth::Decide).await.unwrap().units;
        }
        let signed = rig.send(draft).await;
        let tx = decoded(&signed);
        assert!((bound - 8..=bound).contains(&(tx.vsize() as u64)), "{} against {bound}", tx.vsize());
        assert!(tx.input.iter().all(|input| input.sequence.is_rbf()));
        assert!(
            tx.input.iter().map(|input| shown_outpoint(input.previous_output)).eq(inputs.map(|coin| coin.outpoint))
        );
        let change_scripts = BTreeSet::from_iter(tx.output[6..].iter().map(|output| &output.script_pubkey));
        assert_eq!(change_scripts.len(), if descriptor.contains('*') { 2 } else { 1 });

        let seen = rig.read().await;
        assert_eq!(
            (seen.pooled[&0], seen.coins.len(), usable(&seen), seen.sent_outside),
            (signed.hash, 2, vec![], false)
        );
        node.mine(1).await;
        let seen = rig.read().await;
        assert_receipt(&seen, &signed, FEE);
        assert_eq!((seen.balance, usable(&seen)), (2 * COIN - 6 * PAYMENT - FEE, vec![]));
        let held = node.utxos_of_each(&Vec::from_iter(to[..5].iter().map(Address::script_pubkey))).await;
        let outputs: Vec<Vec<_>> =
            held.iter().map(|held| held.iter().map(|utxo| utxo.outpoint.vout).collect()).collect();
        assert_eq!(outputs, [vec![0, 5], vec![1], vec![2], vec![3], vec![4]]);
        assert!(held.iter().flatten().all(|utxo| utxo.sats == PAYMENT));

        node.mine(1).await;
        let change = usable(&rig.read().await);
        assert_eq!(change.len(), 2);
        rig.pay(&change, 0, FEE).await;
    }
}

#[tokio::test]
async fn a_thousand_payments_share_one_transaction_and_a_small_checkpoint() {
    let mut rig = Rig::new(&node().await, &one_key("wpkh"));
    let coin = Coin { outpoint: shown_outpoint(rig.node.fund(&rig.script(0), 20 * COIN).await), value: 20 * COIN };
    rig.read().await;
    let to: Vec<_> = (0..1_000).map(bitcoin_recipient).collect();
    let signed = rig.send(rig.draft(Purpose::Pay, &[coin], &to, 50 * FEE).await).await;
    rig.node.mine(1).await;
    let seen = rig.read().await;
    assert_receipt(&seen, &signed, 50 * FEE);
    assert!(json!(seen.checkpoint).to_string().len() < 2_000);
    let held = rig.node.utxos_of_each(&Vec::from_iter(to.iter().map(Address::script_pubkey))).await;
    assert!(held.iter().all(|held| held.len() == 1));
}

#[tokio::test]
async fn a_replacement_takes_the_slot_and_the_original_is_turned_away() {
    let (mut rig, [first, second]) = Rig::funded().await;
    let original = rig.pay(&[first], 0, FEE).await;
    assert_eq!(rig.offer(&original).await, Answer::Accepted);
    let bump = rig.pay(&[first, second], 0, 3 * FEE).await;
    assert!(matches!(rig.offer(&original).await, Answer::Refused(Rejection::ReplacementUnderpriced, _)));
    assert_eq!(rig.read().await.pooled[&0], bump.hash);
    rig.node.mine(1).await;
    let seen = rig.read().await;
    assert_receipt(&seen, &bump, 3 * FEE);
    assert!(!seen.sent_outside && seen.losses.is_empty() && seen.pooled.is_empty());
    for attempt in [original, bump] {
        assert!(matches!(rig.offer(&attempt).await, Answer::Refused(Rejection::SlotUsed, _)));
    }
    assert_eq!(rig.payments_to(0).await, 1);
}

#[tokio::test]
async fn a_cancel_pays_only_the_wallet_even_at_a_rate_over_the_nodes_usual_limit() {
    let (mut rig, [coin]) = Rig::funded().await;
    rig.pay(&[coin], 0, FEE).await;
    let cancel = rig.send(rig.draft(Purpose::Cancel, &[coin], &[bitcoin_recipient(0)], COIN / 2).await).await;
    rig.node.mine(1).await;
    let seen = rig.read().await;
    assert_receipt(&seen, &cancel, COIN / 2);
    assert_eq!((coins(&seen), rig.payments_to(0).await), (vec![change_of(&cancel)], 0));
}

#[tokio::test]
async fn an_attempt_signed_after_the_query_was_made_is_still_ours() {
    let (mut rig, [coin]) = Rig::funded().await;
    rig.pay(&[coin], 0, FEE).await;
    let bump = rig.pay(&[coin], 0, 2 * FEE).await;
    rig.watched[0].attempts.pop();
    rig.node.mine(1).await;
    let slots = std::mem::take(&mut rig.watched);
    assert!(!rig.read().await.sent_outside);
    rig.watched = slots;
    assert_receipt(&rig.read().await, &bump, 2 * FEE);
}

#[tokio::test]
async fn a_child_is_signed_after_a_restart_and_is_no_outside_transaction() {
    let mut rig = Rig::new(&node().await, &two_branches("wpkh"));
    let [coin] = rig.fund().await;
    let parent = rig.pay(&[coin], 0, FEE).await;
    rig.restart();
    rig.send(rig.draft(Purpose::Child, &[change_of(&parent)], &[bitcoin_recipient(0)], FEE).await).await;
    let child = rig.send(rig.draft(Purpose::Child, &[change_of(&parent)], &[], 2 * FEE).await).await;
    rig.node.rpc("generateblock", json!(["raw(51)", [txid(parent.hash)]])).await;
    rig.node.mine_empty().await;
    rig.restart();
    let seen = rig.read().await;
    assert_eq!((coins(&seen), usable(&seen), seen.sent_outside), (vec![change_of(&parent)], vec![], false));
    rig.node.mine(1).await;
    let seen = rig.read().await;
    assert_receipt(&seen, &parent, FEE);
    assert_eq!((coins(&seen), seen.sent_outside, rig.payments_to(0).await), (vec![change_of(&child)], false, 1));
}

#[tokio::test]
async fn a_draft_that_does_not_add_up_is_not_signed() {
    let (rig, [coin]) = Rig::funded().await;
    let to = [bitcoin_recipient(0)];
    let mut leaks = rig.draft(Purpose::Pay, &[coin], &to, FEE).await;
    leaks.terms.change[0] -= 1;
    let misstated = rig.draft(Purpose::Pay, &[Coin { value: COIN - 1, ..coin }], &to, FEE).await;
    let mut unknown = rig.draft(Purpose::Pay, &[coin], &to, FEE).await;
    unknown.terms.inputs[0].outpoint.index = 1;
    let results = rig.account.sign(vec![leaks, misstated, unknown]).await;
    for (result, why) in results.into_iter().zip(["not the fee", "does not hold", "not a coin of the wallet"]) {
        assert!(result.unwrap_err().contains(why), "{why}");
    }
}

#[tokio::test]
async fn a_coinbase_is_usable_only_when_mature() {
    let mut rig = Rig::new(&node().await, &one_key("wpkh"));
    rig.node.mine_to(&format!("raw({})", rig.script(0).to_hex_string()), 1).await;
    rig.node.mine(99).await;
    let seen = rig.read().await;
    assert_eq!((seen.coins.len(), usable(&seen), seen.sent_outside), (1, vec![], false));
    let tips = rig.tips(&[]).await;
    assert_eq!((seen.height, tips[0].head, tips[0].finalized), (201, 201, Some(196)));
    rig.node.mine(1).await;
    let reward = usable(&rig.read().await);
    rig.pay(&reward, 0, FEE).await;
}

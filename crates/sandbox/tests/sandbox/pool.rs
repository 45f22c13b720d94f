use sendonce_sandbox::{GWEI, SenderLimit};

use super::*;

fn priced(max_fee: u128, tip: u128) -> OutsideTx {
    OutsideTx { max_fee: Some(max_fee), tip: Some(tip), ..pay(0) }
}

#[track_caller]
fn assert_refused(chain: &Sandbox, tx: OutsideTx, start: &str) {
    let message = chain.send(KEY, tx).unwrap_err().message;
    assert!(message.starts_with(start), "{message}");
}

#[test]
fn a_replacement_raises_both_fees_by_a_tenth() {
    let chain = start(|_| {});
    chain.send(KEY, priced(10 * GWEI, GWEI)).unwrap();
    assert_refused(&chain, priced(10 * GWEI, GWEI), "already known");
    assert_refused(&chain, priced(11 * GWEI - 1, 2 * GWEI), "replacement transaction underpriced");
    assert_refused(&chain, priced(20 * GWEI, GWEI * 11 / 10 - 1), "replacement transaction underpriced");
    let bump = chain.send(KEY, priced(11 * GWEI, GWEI * 11 / 10)).unwrap();
    assert_eq!(chain.pooled(), [bump]);
    chain.mine(1);
    assert_eq!(paid(&chain), 1);
    assert_refused(&chain, priced(11 * GWEI, GWEI * 11 / 10), "nonce too low: next nonce 1, tx nonce 0");
}

#[test]
fn a_tip_whose_tenth_rounds_to_nothing_must_still_rise() {
    let chain = start(|_| {});
    chain.send(KEY, priced(GWEI, 3)).unwrap();
    assert_refused(&chain, priced(2 * GWEI, 3), "replacement transaction underpriced");
    chain.send(KEY, priced(2 * GWEI, 4)).unwrap();
}

#[test]
fn the_balance_must_cover_everything_pooled() {
    let chain = start(|_| {});
    let large = |nonce| OutsideTx { nonce: Some(nonce), ..OutsideTx::pay(PAYEE, 6 * ETHER) };
    chain.send(KEY, large(0)).unwrap();
    assert_refused(
        &chain,
        large(1),
        "insufficient funds for gas * price + value: balance 10000000000000000000, queued",
    );
    chain.send(KEY, OutsideTx { max_fee: Some(9 * GWEI), tip: Some(2 * GWEI), ..large(0) }).unwrap();
    chain.set_balance(payer(), ETHER);
    chain.mine(1);
    assert_eq!((paid(&chain), chain.pooled().len()), (0, 0));
}

#[test]
fn unfit_transactions_are_refused_in_geths_words() {
    let chain = start(|_| {});
    let gas = |gas| OutsideTx { gas: Some(gas), ..pay(0) };
    assert_refused(&chain, gas(20_999), "intrinsic gas too low: gas 20999, minimum needed 21000");
    assert_refused(&chain, OutsideTx { data: [1; 100].into(), ..gas(23_000) }, "insufficient gas for floor data");
    assert_refused(&chain, gas(17_000_000), "transaction gas limit too high");
    assert_refused(&chain, OutsideTx { data: vec![0; 128 * 1024].into(), ..pay(0) }, "oversized data");
    assert_refused(&chain, priced(GWEI, 0), "transaction gas price below minimum");
    assert_refused(&chain, priced(1, 2), "max priority fee per gas higher than max fee per gas");
    assert_refused(&chain, priced(ETHER / 10_000, 1), "tx fee (2.10 ether) exceeds the configured cap (1.00 ether)");
    let foreign = start(|options| options.chain_id = 5).sign(KEY, pay(0)).unwrap();
    assert!(chain.send_raw(&foreign).unwrap_err().message.contains("invalid chain id"));
    assert!(chain.send_raw(&[2, 1]).is_err());
    assert!(chain.pooled().is_empty());
}

#[test]
fn a_transaction_waits_for_its_gap_its_base_fee_and_a_hold() {
    let chain = start(|options| options.mining = Mining::Instant);
    chain.send(KEY, pay(1)).unwrap();
    chain.set_base_fee(50 * GWEI);
    chain.send(KEY, priced(3 * GWEI, GWEI)).unwrap();
    chain.mine(1);
    chain.hold(true);
    chain.set_base_fee(GWEI);
    chain.mine(1);
    assert_eq!((paid(&chain), chain.block_number()), (0, 2));
    chain.hold(false);
    assert_eq!((paid(&chain), chain.block_number()), (2, 3));
}

#[test]
fn gapped_nonces_past_the_limit_are_dropped_in_silence() {
    let chain = start(|_| {});
    for nonce in (1..=70).chain([0]) {
        chain.send(KEY, pay(nonce)).unwrap();
    }
    chain.mine(1);
    assert_eq!((paid(&chain), chain.pooled().len()), (65, 0));
}

#[test]
fn stricter_nodes_limit_a_sender_and_refuse_gaps() {
    let chain = start(|options| options.pool.sender_limit = SenderLimit::Reth);
    for nonce in 0..16 {
        chain.send(KEY, pay(nonce)).unwrap();
    }
    assert_refused(&chain, pay(16), "txpool is full");
    chain.send(KEY, priced(9 * GWEI, 2 * GWEI)).unwrap();

    chain.evict_all();
    chain.configure(|options| options.pool.sender_limit = SenderLimit::Delegated);
    assert_refused(&chain, pay(1), "gapped-nonce tx from delegated accounts");
    chain.send(KEY, pay(0)).unwrap();
    assert_refused(&chain, pay(1), "in-flight transaction limit reached for delegated accounts");

    chain.configure(|options| (options.pool.sender_limit, options.pool.refuse_gaps) = (SenderLimit::Unlimited, true));
    assert_refused(&chain, pay(2), "nonce too high");
    chain.send(KEY, pay(1)).unwrap();
}

#[test]
fn an_outside_spend_displaces_and_an_eviction_leaves_a_gap() {
    let chain = start(|_| {});
    let hashes = [0, 1, 2].map(|nonce| chain.send(KEY, pay(nonce)).unwrap());
    chain.transact(KEY, OutsideTx::pay(payer(), 0)).unwrap();
    assert!(chain.evict(hashes[1]));
    chain.mine(1);
    assert_eq!((paid(&chain), chain.pooled()), (0, vec![hashes[2]]));
}

#[test]
fn a_full_block_leaves_the_rest_for_the_next() {
    let chain = start(|options| (options.block_gas_limit, options.mining) = (50_000, Mining::Instant));
    for nonce in (0..5).rev() {
        chain.send(KEY, pay(nonce)).unwrap();
    }
    assert_eq!((paid(&chain), chain.block_number()), (5, 3));
}

use sendonce_sandbox::{ETHER, Faults, Mining, Options, Sandbox};

use super::*;

const PAYMENTS: u64 = 80;

/// Sends two blocks of payments, and asks until each has a receipt that agrees with the chain.
async fn pay_through(options: Options, faults: Faults) {
    let chain =
        Sandbox::start(Options { mining: Mining::Manual, block_gas_limit: 21_000 * PAYMENTS / 2, ..options }).unwrap();
    let wallet = kit::Wallet::random();
    chain.fund(wallet.address, ETHER);
    let account = account(&wallet, &[&chain.url()], &[]);
    let (_, market) = fees(&account).await;
    let price = sendonce_core::fees::opening(&market, None, u64::MAX);
    let mut slots: Vec<_> = (0..PAYMENTS).map(|position| slot(position, pay(1), 0)).collect();
    let signed = account.sign(slots.iter().map(|slot| draft(slot, Purpose::Pay, price)).collect()).await;
    let signed: Vec<_> = signed.iter().flatten().collect();
    slots.iter_mut().zip(&signed).for_each(|(slot, signed)| slot.attempts.push((signed.hash, Purpose::Pay)));
    account.send(&signed).await;
    chain.mine(6);
    chain.faults(|set| *set = faults);

    let (open, fees) = (Mutex::new(slots), Mutex::new(U256::ZERO));
    eventually("every receipt", || async {
        let slots = open.lock().clone();
        for (position, spend) in spends(&account, &slots).await.unwrap_or_default().found {
            assert_eq!(chain.receipt(spend.tx.to_hash()).unwrap().block_number, spend.block.height);
            if let Finding::Receipt(receipt) = spend.finding {
                *fees.lock() += receipt.fee;
                open.lock().retain(|slot| slot.position != position);
            }
        }
        open.lock().is_empty()
    })
    .await;
    assert_eq!(chain.balance(recipient(0)), U256::from(PAYMENTS));
    assert_eq!(chain.balance(wallet.address) + fees.into_inner() + U256::from(PAYMENTS), U256::from(ETHER));
}

#[tokio::test]
async fn fees_add_up_on_a_legacy_chain_and_on_one_with_an_l1_fee() {
    pay_through(Options { legacy_only: true, ..Options::default() }, Faults::default()).await;
    pay_through(Options { l1_fee_per_byte: 1_000, ..Options::default() }, Faults::default()).await;
}

#[tokio::test]
async fn receipts_are_found_without_a_transaction_index_or_past_state() {
    pay_through(Options::default(), Faults { no_tx_index: true, keep_state: Some(1), ..Faults::default() }).await;
}

#[tokio::test]
async fn receipts_are_found_through_chaos() {
    for seed in 0..8 {
        pay_through(Options::default(), Faults::chaos(seed)).await;
    }
}

#[tokio::test]
async fn a_search_that_finds_nothing_still_shows_that_the_providers_are_on_different_chains() {
    let chain = Sandbox::start(Options { mining: Mining::Manual, ..Options::default() }).unwrap();
    let forked = chain.add_endpoint().unwrap();
    forked.mine_fork(9);
    chain.mine(2);
    let account = account(&kit::Wallet::random(), &[&forked.url(), &chain.url()], &[]);
    let unmined = Watched { looks_spent: false, ..slot(0, pay(1), 0) };
    let tips = spends(&account, &[unmined]).await.unwrap().tips;
    assert_eq!(sendonce_core::quorum::conflict(&tips).map(|(height, parties)| (height, parties.len())), Some((2, 2)));
}

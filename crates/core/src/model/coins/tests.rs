//! Large batches and the edges of change, which the simulator's small wallets seldom reach.

use std::sync::Arc;

use alloy_primitives::B256;

use super::*;
use crate::entry::{Entry, Fact, SlotFact};
use crate::funds::Funds;
use crate::intent::{Action, ExecutionId, Intent, LaneId, Observed};
use crate::ledger::Ledger;
use crate::port::{Market, WalletCoin};
use crate::rules::{Rules, SlotKind};

const SIZES: CoinSizes = CoinSizes { overhead: 11, input: 68, change: 31, max_transaction: 100_000, dust: 294 };
/// One input, one payment and one change output, which at the opening rate is also the fee.
const SMALLEST: u64 = 141;

struct Wallet {
    rules: Rules,
    ledger: Ledger,
    model: Coins,
    balances: Funds,
    rate: u64,
}

fn intent(number: usize, value: u64) -> Arc<Intent> {
    Arc::new(Intent {
        id: ExecutionId::from_u128(number as u128),
        org: String::new(),
        key: None,
        fingerprint: Default::default(),
        wallet: String::new(),
        lane: LaneId { chain: String::new(), address: String::new() },
        action: Action { value: U256::from(value), ..Action::default() },
        permission: Default::default(),
        observed: Observed { units: SIZES.change, ..Observed::default() },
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

impl Wallet {
    fn new(coins: &[u64], payments: &[u64]) -> Self {
        let coin =
            |(value, index): (&u64, u32)| Coin { outpoint: Outpoint { tx: B256::ZERO.into(), index }, value: *value };
        let coins = coins.iter().zip(0..).map(coin).map(|coin| WalletCoin { coin, usable: true }).collect();
        let rules = Rules {
            slots: SlotKind::Coins(SIZES),
            confirmations: 1,
            fee_cap: 10_000,
            max_in_flight: 10,
            unsent_lifetime: 0,
            batch_interval: 0,
            block_time: 0,
            overdue_after: None,
            evidence_deadline: None,
            low_balance: None,
            tagging: None,
            pause_on_outside_transaction: false,
            notation: Default::default(),
            token_batches: Default::default(),
        };
        let ledger = Ledger::replay(payments.iter().enumerate().map(|(number, value)| intent(number, *value)), []);
        let model = Coins { seen: CoinSet { coins, ..CoinSet::default() }, ..Coins::new(SIZES) };
        Self { rules, ledger: ledger.unwrap(), model, balances: Funds::default(), rate: 1_000 }
    }

    fn pricing(&self) -> PricingContext<'_> {
        let market = Market { base: self.rate, tip: 100, one_price: true, ..Market::default() };
        let Self { rules, ledger, balances, .. } = self;
        PricingContext {
            spare: U256::ZERO,
            max_cost: U256::MAX,
            rules,
            ledger,
            market,
            balances,
            cancel_units: 0,
            signing: &[],
            now: 0,
        }
    }

    fn record(&mut self, position: u64, fact: SlotFact) {
        self.ledger.apply(&Entry { at: 0, fact: Fact::Slot(position, fact) }).unwrap();
    }

    /// Binds the next batch, and says how many payments it holds.
    fn bind(&mut self) -> Result<usize, Wait> {
        let ready: Vec<&Execution> = self.ledger.executions().filter(|execution| execution.is_unsent()).collect();
        let Binding { intents, inputs, .. } =
            self.model.bind(&self.pricing(), &ready, &mut |_, quote| Some(quote.least))?.remove(0);
        let count = intents.len();
        self.record(self.ledger.lane.next_position, SlotFact::Bound { intents, inputs, height: 0 });
        Ok(count)
    }

    fn sign(&mut self, purpose: Purpose) -> Result<Terms, Wait> {
        let terms = self.model.terms(&self.pricing(), self.ledger.slot(0).unwrap(), purpose)?;
        let hash = B256::left_padding_from(&terms.fee.to_be_bytes()).into();
        self.record(0, SlotFact::Signed { hash, bytes: Default::default(), terms: terms.clone(), height: 0 });
        Ok(terms)
    }

    fn first_attempt(coins: &[u64], payments: &[u64]) -> (Self, Terms) {
        let mut wallet = Self::new(coins, payments);
        assert_eq!(wallet.bind(), Ok(payments.len()));
        let terms = wallet.sign(Purpose::Pay).unwrap();
        (wallet, terms)
    }
}

#[test]
fn a_thousand_payments_share_one_transaction() {
    let (_, terms) = Wallet::first_attempt(&[10_000_000], &[1_000; 1_000]);
    assert_eq!(
        (terms.fee, total(&terms.inputs)),
        (terms.units, 1_000_000 + terms.fee + terms.change.iter().sum::<u64>())
    );
}

#[test]
fn a_batch_stops_short_of_the_size_limit_and_the_rest_follow() {
    let mut wallet = Wallet::new(&[10_000_000; 2], &[1_000; 4_000]);
    let first = wallet.bind().unwrap();
    let room = SIZES.max_transaction - wallet.sign(Purpose::Pay).unwrap().units;
    assert_eq!(room / SIZES.input, SPARE_INPUTS);
    assert_eq!(wallet.bind(), Ok(4_000 - first));
}

#[test]
fn a_payment_that_the_coins_cannot_cover_blocks_no_other() {
    let mut wallet = Wallet::new(&[50_000], &[60_000, 1_000, u64::MAX, 2_000]);
    assert_eq!(wallet.bind(), Ok(2));
    assert_eq!(wallet.ledger.slot(0).unwrap().intents, [1, 3].map(ExecutionId::from_u128));
    assert_eq!(wallet.bind(), Err(Wait::Coins));
}

#[test]
fn change_under_the_dust_limit_goes_to_the_fee() {
    let change_and_fee = |over: u64| {
        let (_, terms) = Wallet::first_attempt(&[10_000 + SMALLEST + over], &[10_000]);
        (terms.change, terms.fee)
    };
    assert_eq!(change_and_fee(SIZES.dust), (vec![SIZES.dust], SMALLEST));
    assert_eq!(change_and_fee(SIZES.dust - 1), (vec![], SMALLEST + SIZES.dust - 1));
}

#[test]
fn change_is_split_only_while_coins_are_few_and_the_pieces_large() {
    let pieces = |coins: &[u64]| Wallet::first_attempt(coins, &[10_000]).1.change.len() as u64;
    assert_eq!(pieces(&[1_000_000]), MAX_CHANGE_OUTPUTS);
    assert_eq!(pieces(&[130_000]), 2);
    assert_eq!(pieces(&[100_000]), 1);
    assert_eq!(pieces(&[1_000_000; ENOUGH_COINS + 1]), 1);
}

#[test]
fn a_bump_adds_inputs_and_a_cancel_keeps_them_all() {
    let (mut wallet, first) = Wallet::first_attempt(&[10_200, 5_000], &[10_000]);
    wallet.rate = 5_000;
    let bump = wallet.sign(Purpose::Pay).unwrap();
    assert_eq!((first.inputs.as_slice(), bump.inputs.len()), (&bump.inputs[..1], 2));
    let cancel = wallet.sign(Purpose::Cancel).unwrap();
    assert_eq!((&cancel.inputs, &cancel.change), (&bump.inputs, &vec![15_200 - cancel.fee]));
    assert!(cancel.fee > bump.fee);
}

#[test]
fn a_batch_at_the_cap_is_not_bumped_but_can_be_cancelled() {
    let mut wallet = Wallet::new(&[10_000_000], &[1_000; 100]);
    wallet.rate = wallet.rules.fee_cap;
    wallet.bind().unwrap();
    let batch = wallet.sign(Purpose::Pay).unwrap();
    assert!(matches!(wallet.sign(Purpose::Pay), Err(Wait::FeeCap { .. })));
    assert!(wallet.sign(Purpose::Cancel).unwrap().fee > batch.fee);
}

#[test]
fn a_cancel_outbids_each_attempt_with_its_own_child_and_no_other() {
    let (mut wallet, _) = Wallet::first_attempt(&[100_000], &[10_000]);
    wallet.rate = wallet.rules.fee_cap;
    wallet.sign(Purpose::Pay).unwrap();
    let pinned = wallet.ledger.slot(0).unwrap().attempts[0].signed.hash;
    wallet.model.seen.pooled.insert(0, pinned);
    let rejection = Rejection::ReplacementUnderpriced;
    wallet.record(0, SlotFact::Refused { attempt: 1, provider: String::new(), rejection, message: String::new() });
    let child = wallet.sign(Purpose::Pay).unwrap();
    assert_eq!((child.purpose, child.inputs[0].outpoint), (Purpose::Child, Outpoint { tx: pinned, index: 1 }));
    let cancel = wallet.sign(Purpose::Cancel).unwrap();
    assert_eq!(cancel.fee, SMALLEST + child.fee + fee_at(100, cancel.units));
}

#[test]
fn the_pin_of_a_final_slot_is_not_bound_again_on_a_reading_that_still_shows_it() {
    let mut wallet = Wallet::new(&[100_000], &[10_000]);
    wallet.bind().unwrap();
    wallet.model.note_final(wallet.ledger.slot(0).unwrap());
    wallet.ledger.forget_slot(0);
    wallet.ledger.admit(intent(1, 10_000));
    assert_eq!(wallet.bind(), Err(Wait::Coins));
}

#[test]
fn an_input_is_left_out_only_once_its_loss_is_journaled() {
    let (mut wallet, first) = Wallet::first_attempt(&[8_000, 7_000, 6_000], &[10_000]);
    wallet.model.seen.coins.remove(1);
    assert_eq!(wallet.sign(Purpose::Pay), Err(Wait::Coins));
    wallet.record(0, SlotFact::InputLost { input: first.inputs[1].outpoint });
    let values: Vec<u64> = wallet.sign(Purpose::Pay).unwrap().inputs.iter().map(|coin| coin.value).collect();
    assert_eq!(values, [8_000, 6_000]);
}

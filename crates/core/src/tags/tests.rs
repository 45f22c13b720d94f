use super::*;

const GWEI: u64 = 1_000_000_000;

fn tagging() -> Tagging {
    Tagging::new(b"secret", 1 << 24)
}

fn plain(position: Position, base_fee: u64, tip: u64) -> Envelope {
    let price = Price { max: 2 * base_fee + tip, tip: Some(tip) };
    Envelope {
        position,
        price,
        units: 21_000,
        action: digest(&[b"action"]),
        reverted: None,
        block: None,
        tag: None,
        place: None,
        rows: Vec::new(),
    }
}

fn room(base_fee: u64) -> Room {
    Room { base_fee, lowest_cap: 0, highest_cap: 500 * GWEI, max_units: u64::MAX, affordable: U256::MAX }
}

fn marked(key: &str, plain: &Envelope, room: Room) -> Option<Envelope> {
    let (price, units) = tagging().mark(tagging().tag(key), plain, room)?;
    Some(Envelope { price, units, ..plain.clone() })
}

#[test]
fn at_any_price_the_tag_reads_back_and_adds_under_a_hundredth_to_what_is_paid() {
    let markets =
        [(7, 1), (300, 100_000), (300, 1_000_000), (5_000_000, 1_000_000), (10_000_000, 0), (30 * GWEI, GWEI)];
    for (base_fee, tip) in markets {
        for position in 0..200 {
            let (key, plain) = (format!("invoice {position}"), plain(position, base_fee, tip));
            let marked = marked(&key, &plain, room(base_fee)).unwrap();
            assert_eq!(tagging().read(&marked), Some(tagging().tag(&key)));
            assert!((marked.price.tip.unwrap() - tip) * 100 < base_fee + tip, "{marked:?}");
            assert!(marked.units >= plain.units && marked.price.max >= plain.price.max);
        }
    }
}

#[test]
fn a_mark_holds_only_for_its_own_secret_nonce_and_action() {
    let marked = marked("invoice", &plain(5, GWEI, GWEI), room(GWEI)).unwrap();
    assert_eq!(Tagging::new(b"another", 1 << 24).read(&marked), None);
    assert_eq!(tagging().read(&Envelope { position: 6, ..marked.clone() }), None);
    assert_eq!(tagging().read(&Envelope { action: digest(&[b"another"]), ..marked }), None);
    assert!((0..2_000).all(|position| tagging().read(&plain(position, GWEI + position, GWEI)).is_none()));
}

#[test]
fn the_codes_never_pass_the_fee_cap_the_gas_limit_or_the_balance() {
    let at_the_cap = Envelope { price: Price { max: 500 * GWEI, tip: Some(GWEI) }, ..plain(0, 0, 0) };
    let under = marked("invoice", &at_the_cap, room(400 * GWEI)).unwrap();
    assert!(under.price.max <= 500 * GWEI && tagging().read(&under).is_some());
    assert_eq!(marked("invoice", &at_the_cap, Room { lowest_cap: 500 * GWEI, ..room(400 * GWEI) }), None);

    let plain = plain(0, GWEI, GWEI);
    assert_eq!(marked("invoice", &Envelope { units: 1 << 24, ..plain.clone() }, room(GWEI)), None);
    assert_eq!(marked("invoice", &plain, Room { affordable: U256::from(21_000 * 3 * GWEI), ..room(GWEI) }), None);
    assert_eq!(marked("invoice", &Envelope { price: Price { max: GWEI, tip: None }, ..plain }, room(GWEI)), None);
}

#[test]
fn the_rows_of_one_payee_have_consecutive_tags() {
    let row = |batch: &str, number: &str| tagging().tag(&format!("pay:{batch}:{}:{number}", "ab".repeat(20))).0;
    assert_eq!(row("january", "7"), row("january", "1") + 6);
    assert!(row("february", "1").abs_diff(row("january", "1")) > ROW_NUMBERS);
    assert_ne!(row("january", "01"), row("january", "1"));
}

/// Transactions that are on a chain must be read by every later release.
#[test]
fn the_codes_are_those_of_the_first_release_that_had_them() {
    let marked = marked("invoice", &plain(5, GWEI, GWEI), room(GWEI)).unwrap();
    let row = tagging().tag(&format!("pay:january:{}:1", "ab".repeat(20)));
    assert_eq!(
        (marked.price.max, marked.price.tip, marked.units, row),
        (3_113_936_030, Some(1_001_045_195), 21_214, Tag(783_512_986))
    );
}

//! What to offer for a first attempt and for a replacement.

use crate::port::{Market, Price};

/// Pools replace a transaction for 10% more on both fee fields. An eighth clears that after any rounding.
const BUMP_DIVISOR: u64 = 8;
/// The least that they take: a tenth, and strictly more.
const POOL_DIVISOR: u64 = 10;

fn raised(price: u64, divisor: u64) -> u64 {
    price.saturating_add(price.div_ceil(divisor).max(1))
}

/// The market's price with room for the base fee to double, held under the cap.
pub fn opening(market: &Market, tip: Option<u64>, cap: u64) -> Price {
    if market.one_price {
        return Price { max: market.base.max(tip.unwrap_or(0)).min(cap), tip: None };
    }
    let tip = tip.unwrap_or(market.tip).max(market.least);
    let max = market.base.saturating_mul(2).saturating_add(tip).min(cap);
    Price { max, tip: Some(tip.min(max)) }
}

/// What a unit would cost in the next block.
pub fn going(market: &Market, tip: Option<u64>) -> u64 {
    match market.one_price {
        true => market.base.max(tip.unwrap_or(0)),
        false => market.base.saturating_add(tip.unwrap_or(market.tip).max(market.least)),
    }
}

/// The least that a fee field must be for pools to replace a transaction that has `old` there.
pub fn least_replacement(old: u64) -> u64 {
    raised(old, POOL_DIVISOR)
}

/// A price that pools will take in place of `old`, and no less than `wanted`. None if the cap does not allow one.
pub fn replacement(old: Price, wanted: Price, cap: u64) -> Option<Price> {
    let max = raised(old.max, BUMP_DIVISOR).max(wanted.max).min(cap);
    let old_tip = old.tip.unwrap_or(old.max);
    let tip = wanted.tip.map(|tip| raised(old_tip, BUMP_DIVISOR).max(tip).min(max));
    let outbids = max >= least_replacement(old.max) && tip.unwrap_or(max) >= least_replacement(old_tip);
    outbids.then_some(Price { max, tip })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn price(max: u64, tip: u64) -> Price {
        Price { max, tip: Some(tip) }
    }

    #[test]
    fn a_bump_raises_both_fields_however_small_they_are() {
        assert_eq!(replacement(price(10, 3), price(10, 3), 1_000), Some(price(12, 4)));
        assert_eq!(replacement(price(1, 0), price(1, 0), 1_000), Some(price(2, 1)));
    }

    #[test]
    fn a_bump_follows_a_spike_at_once() {
        assert_eq!(replacement(price(300, 100), price(4_100, 100), 50_000), Some(price(4_100, 113)));
    }

    #[test]
    fn no_bump_passes_the_cap_or_falls_short_of_the_pools_rule() {
        assert_eq!(replacement(price(100, 10), price(900, 10), 110), Some(price(110, 12)));
        assert_eq!(replacement(price(100, 10), price(900, 10), 109), None);
        assert_eq!(replacement(price(u64::MAX - 1, 1), price(1, 1), u64::MAX - 1), None);
    }

    #[test]
    fn an_opening_price_keeps_its_tip_under_the_cap() {
        let market = Market { base: 100, tip: 7, ..Market::default() };
        assert_eq!(opening(&market, None, 1_000), price(207, 7));
        assert_eq!(opening(&market, Some(5_000), 1_000), price(1_000, 1_000));
        assert_eq!(opening(&Market { one_price: true, ..market }, None, 1_000), Price { max: 100, tip: None });
    }
}

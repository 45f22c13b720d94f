//! The gas limit to send with.

use sendonce_chain::Problem;
use sendonce_core::Action;

use super::fields::units;
use crate::node::TRANSFER_GAS;

const MILLION: u64 = 1_000_000;
const MAX_MULTIPLIER: u64 = 10;
/// What a new storage slot costs from the Amsterdam fork on. Gas that is not used is not paid, so these serve before it too.
const NEW_SLOT_GAS: u64 = 97_920;
const NEW_ACCOUNT_GAS: u64 = 183_600;
const DEFERRED_PAYMENT_GAS: u64 = 100_000 + NEW_ACCOUNT_GAS;
const DEFERRED_CALL_GAS: u64 = 1_000_000;

/// In millionths.
pub fn multiplier(field: &str, text: Option<&str>) -> Result<Option<u64>, Problem> {
    let Some(text) = text else { return Ok(None) };
    match units(field, text, 6)?.saturating_to() {
        millionths if (MILLION..=MAX_MULTIPLIER * MILLION).contains(&millionths) => Ok(Some(millionths)),
        _ => Err(Problem::invalid(field, format!("must be from 1 to {MAX_MULTIPLIER}"))),
    }
}

/// A storage slot that held a value at the estimate may be empty by the time it is mined. For a token that is the
/// recipient's balance. Any other call gets room for two.
pub fn limit(action: &Action, estimate: u64, millionths: Option<u64>, max_gas: u64) -> u64 {
    let slots = if action.token.is_some() { 1 } else { 2 };
    let wanted = match millionths {
        Some(millionths) => estimate.saturating_mul(millionths).div_ceil(MILLION),
        None if estimate <= TRANSFER_GAS && action.data.is_empty() => TRANSFER_GAS,
        None => estimate.saturating_add(estimate / 4).saturating_add(slots * NEW_SLOT_GAS),
    };
    wanted.min(max_gas)
}

/// What a call needs that used this much when it had plenty. A refund can be a fifth of it.
pub fn before_refunds(used: u64) -> u64 {
    used.saturating_add(used / 4)
}

/// For a step that cannot be tried yet. It is estimated before it is signed.
pub fn allowance(action: &Action, max_gas: u64) -> u64 {
    let is_payment = action.data.is_empty() || action.token.is_some();
    max_gas.min(if is_payment { DEFERRED_PAYMENT_GAS } else { DEFERRED_CALL_GAS })
}

/// Limits to try where an estimate cannot be trusted: each twice the last, up to the chain's.
pub fn ladder(first: u64, max_gas: u64) -> Vec<u64> {
    let next = |gas: &u64| (*gas < max_gas).then(|| gas.saturating_mul(2).min(max_gas));
    std::iter::successors(Some(first.max(TRANSFER_GAS)), next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_transfer_goes_without_a_margin() {
        let (coin, call) = (Action::default(), Action { data: [1].into(), ..Action::default() });
        assert_eq!(limit(&coin, 21_000, None, MILLION), 21_000);
        assert_eq!(limit(&call, 40_000, None, MILLION), 50_000 + 2 * 97_920);
        assert_eq!(limit(&call, 21_001, multiplier("field", Some("1.1")).unwrap(), MILLION), 23_102);
        assert_eq!(limit(&call, u64::MAX, None, MILLION), MILLION);
    }

    #[test]
    fn the_ladder_ends_at_the_chains_limit() {
        assert_eq!(ladder(300_000, MILLION), [300_000, 600_000, MILLION]);
        assert_eq!(ladder(MILLION, MILLION), [MILLION]);
    }
}

//! Whether a wallet can afford an action. Admission, the lane and the chains' simulations all ask here.

use std::collections::BTreeMap;

use crate::amount::U256;
use crate::intent::{Action, LaneId, NATIVE};
use crate::tally::Limit;

/// A wallet's balances, by asset. An asset that is absent has not been read, which is not the same as a zero balance.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Funds(BTreeMap<String, U256>);

/// An asset of which a wallet holds less than an action needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortage {
    pub asset: String,
    pub held: U256,
    pub needed: U256,
}

impl Funds {
    pub fn get(&self, asset: &str) -> Option<U256> {
        self.0.get(asset).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, U256)> {
        self.0.iter().map(|(asset, held)| (asset.as_str(), *held))
    }

    pub fn set(&mut self, asset: impl Into<String>, amount: U256) {
        self.0.insert(asset.into(), amount);
    }

    /// Whether every asset that the action needs has a balance here.
    pub fn knows(&self, action: &Action) -> bool {
        action.needs(U256::ZERO).all(|(asset, _)| self.0.contains_key(asset))
    }

    /// The first asset whose balance is known and too small for the action and its fee. A token comes before the coin.
    pub fn shortage(&self, action: &Action, fee: U256) -> Option<Shortage> {
        action.needs(fee).find_map(|(asset, needed)| {
            let held = self.get(asset)?;
            (held < needed).then(|| Shortage { asset: asset.into(), held, needed })
        })
    }

    /// Sets aside what the action and its fee need. A balance stops at zero, and an unknown one stays unknown.
    pub fn take(&mut self, action: &Action, fee: U256) {
        for (asset, needed) in action.needs(fee) {
            if let Some(held) = self.0.get_mut(asset) {
                *held = held.saturating_sub(needed);
            }
        }
    }

    /// The coin that is left after the action's value. None if the coin's balance is unknown or less than that value.
    pub fn left_for_fee(&self, action: &Action) -> Option<U256> {
        self.get(NATIVE)?.checked_sub(action.value)
    }

    /// The same test as [`Self::shortage`], as limits that the journal holds on top of the lane's unsettled work.
    pub fn limits(&self, lane: &LaneId, action: &Action) -> Vec<Limit> {
        let limit = |asset: &str| Some(Limit::balance(lane, asset, self.get(asset)?));
        action.needs(U256::ZERO).filter_map(|(asset, _)| limit(asset)).collect()
    }
}

impl FromIterator<(String, U256)> for Funds {
    fn from_iter<I: IntoIterator<Item = (String, U256)>>(balances: I) -> Self {
        Self(balances.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::intent::TokenMovement;

    const TOKEN: &str = "0xtoken";

    fn units(amount: u64) -> U256 {
        U256::from(amount)
    }

    fn funds(balances: &[(&str, u64)]) -> Funds {
        balances.iter().map(|(asset, amount)| (asset.to_string(), units(*amount))).collect()
    }

    fn coin_payment(value: u64) -> Action {
        Action { to: "0xpayee".into(), value: units(value), ..Default::default() }
    }

    fn token_call(amount: u64, from_wallet: bool) -> Action {
        let recipient = "0xpayee".into();
        let token = TokenMovement {
            address: None,
            recipient,
            amount: units(amount),
            from_wallet,
            decimals: None,
            symbol: None,
        };
        Action { to: TOKEN.into(), token: Some(Box::new(token)), ..Default::default() }
    }

    fn short(asset: &str, held: u64, needed: u64) -> Option<Shortage> {
        Some(Shortage { asset: asset.into(), held: units(held), needed: units(needed) })
    }

    #[test]
    fn the_coin_must_cover_the_value_and_the_fee() {
        let funds = funds(&[(NATIVE, 100)]);
        assert_eq!(funds.shortage(&coin_payment(90), units(10)), None);
        assert_eq!(funds.shortage(&coin_payment(90), units(11)), short(NATIVE, 100, 101));
        assert_eq!(funds.left_for_fee(&coin_payment(90)), Some(units(10)));
        assert_eq!(funds.left_for_fee(&coin_payment(100)), Some(U256::ZERO));
        assert_eq!(funds.left_for_fee(&coin_payment(101)), None);
    }

    #[test]
    fn a_token_is_named_before_the_coin_and_an_approval_needs_none() {
        let funds = funds(&[(NATIVE, 1), (TOKEN, 5)]);
        assert_eq!(funds.shortage(&token_call(6, true), units(2)), short(TOKEN, 5, 6));
        assert_eq!(funds.shortage(&token_call(5, true), units(2)), short(NATIVE, 1, 2));
        assert_eq!(funds.shortage(&token_call(6, false), units(1)), None);
    }

    #[test]
    fn an_unread_balance_is_not_a_shortage() {
        let mut funds = funds(&[(NATIVE, 10)]);
        let payment = token_call(6, true);
        funds.take(&payment, units(1));
        assert!(!funds.knows(&payment));
        assert_eq!(funds.shortage(&payment, units(1)), None);
        funds.set(TOKEN, U256::ZERO);
        assert!(funds.knows(&payment));
        assert_eq!(funds.shortage(&payment, units(1)), short(TOKEN, 0, 6));
    }

    #[test]
    fn taking_stops_at_zero() {
        let mut left = funds(&[(NATIVE, 10), (TOKEN, 5)]);
        left.take(&token_call(6, true), units(3));
        assert_eq!(left, funds(&[(NATIVE, 7), (TOKEN, 0)]));
    }

    #[test]
    fn limits_cover_only_the_assets_that_the_action_needs() {
        let lane = LaneId { chain: "1".into(), address: "0xwallet".into() };
        let funds = funds(&[(NATIVE, 10), (TOKEN, 5)]);
        let coin = Limit::balance(&lane, NATIVE, units(10));
        let token = Limit::balance(&lane, TOKEN, units(5));
        assert_eq!(funds.limits(&lane, &token_call(1, true)), [token, coin.clone()]);
        assert_eq!(funds.limits(&lane, &token_call(1, false)), [coin]);
    }
}

//! An exact amount of any asset, which can be summed before the asset's decimal places are known.

use std::fmt;

use alloy_primitives::U256;
use sendonce_core::amount::{AmountError, Decimal};

/// More than any asset has, and it leaves room for 41 digits before the point.
const PLACES: u8 = 36;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Amount(U256);

impl Amount {
    /// Reads plain decimal text in whole coins or tokens.
    pub fn parse(text: &str) -> Result<Self, AmountError> {
        Decimal::parse(text)?.to_units(PLACES).map(Self)
    }

    /// The bitcoin that this many satoshis make.
    pub(crate) fn of_satoshis(self) -> Result<Self, AmountError> {
        self.fits(0).map(|()| Self(self.0 / U256::from(100_000_000)))
    }

    pub fn is_zero(self) -> bool {
        self.0.is_zero()
    }

    /// Whether an asset with this many decimal places can pay the amount exactly.
    pub fn fits(self, decimals: u8) -> Result<(), AmountError> {
        Decimal::from_units(self.0, PLACES).to_units(decimals).map(drop)
    }
}

impl std::iter::Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        Self(amounts.fold(U256::ZERO, |sum, amount| sum.saturating_add(amount.0)))
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Decimal::from_units(self.0, PLACES).fmt(out)
    }
}

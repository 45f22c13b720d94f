//! Exact amounts: decimal text on the outside, whole base units on the inside.

use std::fmt;

pub use alloy_primitives::{I256, U256};

/// Longer than any 256-bit number with all its decimal places.
const MAX_AMOUNT_CHARS: usize = 200;

/// A non-negative decimal number in its one canonical spelling.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Decimal {
    whole: String,
    fraction: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AmountError {
    #[error("must not be negative")]
    Negative,
    #[error("must be a plain decimal number such as \"0.25\", with no sign, exponent or separators")]
    Malformed,
    #[error("has more than {0} decimal places, and is never rounded")]
    TooPrecise(u8),
    #[error("is too large")]
    TooLarge,
}

impl Decimal {
    pub fn parse(text: &str) -> Result<Self, AmountError> {
        let text = text.trim();
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        if text.starts_with('-') {
            Err(AmountError::Negative)
        } else if text.len() + usize::from(text.starts_with('.')) > MAX_AMOUNT_CHARS {
            // It counts the zero that is written before a bare point, so that what is read can be read again.
            Err(AmountError::TooLarge)
        } else if !digits(whole) || !digits(fraction) || whole.len() + fraction.len() == 0 {
            Err(AmountError::Malformed)
        } else {
            Ok(Self { whole: whole.trim_start_matches('0').into(), fraction: fraction.trim_end_matches('0').into() })
        }
    }

    pub fn from_units(units: U256, decimals: u8) -> Self {
        let places = usize::from(decimals);
        let digits = format!("{:0>places$}", units.to_string());
        let (whole, fraction) = digits.split_at(digits.len() - places);
        Self { whole: whole.trim_start_matches('0').into(), fraction: fraction.trim_end_matches('0').into() }
    }

    pub fn to_units(&self, decimals: u8) -> Result<U256, AmountError> {
        let places = usize::from(decimals);
        if self.fraction.len() > places {
            return Err(AmountError::TooPrecise(decimals));
        }
        U256::from_str_radix(&format!("0{}{:0<places$}", self.whole, self.fraction), 10)
            .map_err(|_| AmountError::TooLarge)
    }

    pub fn is_zero(&self) -> bool {
        self.whole.is_empty() && self.fraction.is_empty()
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if self.whole.is_empty() { "0" } else { &self.whole })?;
        if self.fraction.is_empty() { Ok(()) } else { write!(out, ".{}", self.fraction) }
    }
}

/// Stores base units as a decimal string, which people and JavaScript both read exactly.
pub mod units {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::U256;

    pub fn serialize<S: Serializer>(units: &U256, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(units)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<U256, D::Error> {
        U256::from_str_radix(&String::deserialize(deserializer)?, 10).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn units(text: &str, decimals: u8) -> Result<U256, AmountError> {
        Decimal::parse(text)?.to_units(decimals)
    }

    #[test]
    fn spellings_of_one_number_agree() {
        for text in ["0.1", "0.10", ".1", "00.100", " 0.1 "] {
            assert_eq!(Decimal::parse(text).unwrap().to_string(), "0.1");
            assert_eq!(units(text, 18), Ok(U256::from(10u64.pow(17))));
        }
    }

    #[test]
    fn nothing_is_rounded_or_guessed() {
        assert_eq!(units("0.0000001", 6), Err(AmountError::TooPrecise(6)));
        assert_eq!(units("-1", 6), Err(AmountError::Negative));
        assert_eq!(units(&"9".repeat(78), 0), Err(AmountError::TooLarge));
        for text in ["", ".", "1e3", "1,000", "+1", "0x10", "1.2.3", "1_0", "１"] {
            assert_eq!(units(text, 6), Err(AmountError::Malformed), "{text}");
        }
    }

    #[test]
    fn units_survive_the_trip_through_text() {
        for decimals in [0, 1, 6, 18, 77] {
            for value in [U256::ZERO, U256::from(1), U256::from(1_000_000), U256::MAX] {
                assert_eq!(units(&Decimal::from_units(value, decimals).to_string(), decimals), Ok(value));
            }
        }
    }
}

//! The input is an amount's text. It is read exactly or refused, both as a request's amount and as a sheet's cell.

use sendonce_core::amount::{AmountError, Decimal};
use sendonce_sheet::DecimalMark;

use super::sheets::ethereum;

pub fn check(input: &[u8]) {
    let Ok(text) = std::str::from_utf8(input) else { return };
    as_decimal(text);
    as_numeral(text);
}

/// The digits without the zeros around them, and the power of ten of the last. Zero has neither.
fn value(text: &str, mark: char) -> Option<(String, i64)> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let digits = |part: &str| part.chars().filter(char::is_ascii_digit).collect::<String>();
    let places = mantissa.split_once(mark).map_or(0, |(_, fraction)| digits(fraction).len());
    let all = digits(mantissa);
    let zeros = all.len() - all.trim_end_matches('0').len();
    let exponent: i64 = exponent.trim_end_matches(|c: char| !c.is_ascii_digit()).parse().ok()?;
    let significant = all.trim_matches('0');
    (!significant.is_empty()).then(|| (significant.into(), exponent + zeros as i64 - places as i64))
}

fn as_decimal(text: &str) {
    let Ok(decimal) = Decimal::parse(text) else { return };
    assert_eq!(Decimal::parse(&decimal.to_string()).as_ref(), Ok(&decimal));
    let written = value(text, '.');
    assert_eq!(decimal.is_zero(), written.is_none());
    for decimals in [0, 6, 18, 77, u8::MAX] {
        let scaled = written.clone().map(|(digits, power)| (digits, power + i64::from(decimals)));
        match (decimal.to_units(decimals), scaled) {
            (Ok(units), scaled) => {
                assert_eq!(value(&units.to_string(), '.'), scaled);
                assert_eq!(Decimal::from_units(units, decimals), decimal);
            }
            (Err(AmountError::TooPrecise(_)), Some((_, power))) => assert!(power < 0),
            (Err(AmountError::TooLarge), Some((digits, power))) => assert!(digits.len() as i64 + power >= 78),
            other => panic!("{other:?}"),
        }
    }
}

fn as_numeral(text: &str) {
    let cell = text.replace('"', "\"\"");
    let sheet = format!("to,amount\n0x{},\"{cell}\"", "1".repeat(40));
    let read = |mark| {
        let row = sendonce_sheet::parse(
            sheet.as_bytes(),
            &ethereum(),
            &sendonce_sheet::Stated { decimal_mark: mark, ..Default::default() },
        )
        .rows
        .pop()?;
        assert!(!row.amount.is_zero() && !text.trim_start().starts_with('-'));
        value(&row.amount.to_string(), '.')
    };
    let (point, comma) = (read(Some(DecimalMark::Point)), read(Some(DecimalMark::Comma)));
    assert!(point.is_none() || point == value(text, '.'), "{point:?}");
    assert!(comma.is_none() || comma == value(text, ','), "{comma:?}");
    if let unstated @ Some(_) = read(None) {
        assert!(unstated == point || unstated == comma);
        let is_ambiguous = text.contains(',') && point.is_some() && comma.is_some() && point != comma;
        assert!(!is_ambiguous, "it was guessed to be {unstated:?}");
    }
}

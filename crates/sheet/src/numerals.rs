//! Numbers as people write them: with a decimal point or comma, with groups of digits, or with an exponent.

use crate::{Amount, DecimalMark};

const MAX_EXPONENT: u8 = 80;
/// What parts groups of three digits besides the point or the comma.
const GROUP_MARKS: [char; 6] = [' ', '\u{a0}', '\u{2009}', '\u{202f}', '\'', '’'];

/// What an amount's text means with each decimal mark, as plain decimal text.
pub(super) struct Readings {
    point: Option<String>,
    comma: Option<String>,
}

impl Readings {
    pub fn of(text: &str) -> Self {
        Self { point: read(text, '.', ','), comma: read(text, ',', '.') }
    }

    /// The decimal mark that the text proves its writer to use.
    pub fn evidence(&self) -> Option<DecimalMark> {
        match (&self.point, &self.comma) {
            (Some(_), None) => Some(DecimalMark::Point),
            (None, Some(_)) => Some(DecimalMark::Comma),
            _ => None,
        }
    }

    /// A mark that the user has `stated` rules out the other reading. A `likely` one only breaks a tie.
    pub fn amount(&self, stated: Option<DecimalMark>, likely: Option<DecimalMark>) -> Result<Amount, String> {
        let plain = match (&self.point, &self.comma, stated.or(likely)) {
            (None, None, _) => return Err("is not a positive number such as 12.5, with no unit or sign".into()),
            _ if stated.is_some() && self.evidence().is_some_and(|mark| Some(mark) != stated) => {
                return Err("does not agree with --decimal-mark".into());
            }
            (Some(point), Some(comma), None) if point != comma => {
                let show = |plain: &String| Amount::parse(plain).map_or(plain.clone(), |amount| amount.to_string());
                let point = show(point);
                let comma = show(comma);
                return Err(format!("could be {point} or {comma}: pass --decimal-mark point or --decimal-mark comma"));
            }
            (None, Some(comma), _) | (_, Some(comma), Some(DecimalMark::Comma)) => comma,
            (Some(point), ..) => point,
        };
        Amount::parse(plain).map_err(|error| error.to_string())
    }
}

/// Whether a spreadsheet may have dropped digits to show the number in this form.
pub(super) fn looks_rounded(text: &str) -> bool {
    let Some((mantissa, exponent)) = text.split_once('E') else { return false };
    let places = mantissa.split_once(['.', ',']).map_or(0, |(_, fraction)| fraction.len());
    // Spreadsheets keep five places of a number that is too long for its cell, and two in their scientific format.
    match exponent.strip_prefix('+').and_then(|digits| digits.parse::<usize>().ok()) {
        Some(exponent) => exponent > places && (places >= 2 || exponent >= 11),
        None => places == 5 && exponent.starts_with('-'),
    }
}

fn read(text: &str, decimal_mark: char, group_mark: char) -> Option<String> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, Some(exponent.parse::<i8>().ok()?)),
        None => (text, None),
    };
    let (whole, fraction) = mantissa.split_once(decimal_mark).unwrap_or((mantissa, ""));
    let whole = if exponent.is_some() { whole.to_owned() } else { ungroup(whole, group_mark)? };
    let digits = format!("{whole}{fraction}");
    let exponent = exponent.unwrap_or(0);
    if digits.is_empty() || !is_digits(&digits) || exponent.unsigned_abs() > MAX_EXPONENT {
        return None;
    }
    // With zeros on both sides, the point can move by any allowed exponent.
    let zeros = "0".repeat(MAX_EXPONENT.into());
    let padded = format!("{zeros}{digits}{zeros}");
    let (whole, fraction) =
        padded.split_at_checked((zeros.len() + whole.len()).checked_add_signed(exponent.into())?)?;
    Some(format!("0{}.{}", whole.trim_start_matches('0'), fraction.trim_end_matches('0')))
}

/// Groups have one kind of mark, no leading zero, and three digits each but the first.
fn ungroup(whole: &str, group_mark: char) -> Option<String> {
    let Some(mark) = whole.chars().find(|character| *character == group_mark || GROUP_MARKS.contains(character)) else {
        return Some(whole.to_owned());
    };
    let mut groups = whole.split(mark);
    let first = groups.next()?;
    let is_grouped = (1..=3).contains(&first.len()) && !first.starts_with('0') && groups.all(|group| group.len() == 3);
    is_grouped.then(|| whole.replace(mark, ""))
}

pub(super) fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

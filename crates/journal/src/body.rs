//! The body of an intent or an entry: its text as an LZ4 block, after its length in four little-endian bytes.
//!
//! The text is the format in decimal digits, and then the JSON. Format 1 had no digits. A stored body is never
//! rewritten, so an older one goes through [`UPGRADES`] each time that it is read.

use lz4_flex::block;

use crate::format::FORMAT;
use crate::{JournalError, Result};

/// What a body describes. Facts about different subjects can have the same `kind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Intent,
    ExecutionFact,
    SlotFact,
    LaneFact,
}

/// Rewrites a record's JSON as the next format would have written it.
type Upgrade = fn(Shape, String) -> Result<String>;

/// The first starts from format 1. A new format does not compile until it has its step here.
const UPGRADES: [Upgrade; FORMAT as usize - 1] = [from_format_1];

/// Format 2 adds variants and optional fields. It also counts work differently in the stored totals, which hold the
/// older intents as format 1 counted them.
fn from_format_1(shape: Shape, json: String) -> Result<String> {
    Ok(if shape == Shape::Intent { json.replacen('{', r#"{"countsFromAcceptance":true,"#, 1) } else { json })
}

/// Bodies are too short to repeat themselves, so they are compressed against the text that most of them share.
/// Changing a byte of it makes every stored body unreadable.
const DICTIONARY: &[u8] = concat!(
    r#"","route":"contract-call","data":"0xa9059cbb000000000000000000000000","token":{"recipient":"0x","amount":""#,
    r#"","fromWallet":true,"decimals":18,"symbol":"},"function":"","detail":{"reference":"","expiresAt":"#,
    r#","inputs":[{"outpoint":{"tx":"0x","index":0},"value":}],"change":[{"kind":"waiting","wait":{"for":""#,
    r#"{"id":"","org":"default","key":"","fingerprint":"0x","wallet":"main","lane":{"chain":"","address":"0x"#,
    r#""},"action":{"to":"0x","value":"000000000000"},"permission":{"credential":"","policyVersion":"","capped":true"#,
    r#"},"observed":{"block":,"units":21000,"fee":""},"createdAt":{"kind":"bound","intents":[""],"height":"#,
    r#"{"kind":"signed","hash":"0x","bytes":"0x02f8","terms":{"purpose":"pay","price":{"max":,"tip":"#,
    r#"},"units":21000},"height":{"kind":"acknowledged","attempt":0,"provider":""#,
    r#"{"kind":"mined","spend":{"tx":"0x","block":{"height":,"hash":"0x"},"provider":""#,
    r#"","finding":{"receipt":{"verdict":"success","units":21000,"price":,"fee":""}}}}"#,
    r#"{"kind":"settled","outcome":"confirmed"}{"kind":"final"}"#,
)
.as_bytes();

/// No LZ4 block expands further, so a damaged length cannot claim much memory.
const MAX_EXPANSION: usize = 255;

pub fn pack(json: &str) -> Vec<u8> {
    block::compress_prepend_size_with_dict(format!("{FORMAT}{json}").as_bytes(), DICTIONARY)
}

/// The record's JSON, in the current format.
pub fn unpack(shape: Shape, body: &[u8]) -> Result<String> {
    upgrade(&UPGRADES, shape, decompress(body)?)
}

fn upgrade(steps: &[Upgrade], shape: Shape, mut text: String) -> Result<String> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let format = match text.drain(..digits).as_str() {
        "" => 1,
        stamp => stamp.parse::<usize>().ok().filter(|format| *format > 1).ok_or_else(unreadable)?,
    };
    let later_steps = steps.get(format - 1..).ok_or(JournalError::Newer { found: format as u64 })?;
    later_steps.iter().try_fold(text, |json, step| step(shape, json))
}

fn decompress(body: &[u8]) -> Result<String> {
    let json = block::uncompressed_size(body).and_then(|(length, packed)| {
        block::decompress_with_dict(packed, length.min(packed.len().saturating_mul(MAX_EXPANSION)), DICTIONARY)
    });
    let text = json.ok().and_then(|json| String::from_utf8(json).ok());
    text.ok_or_else(unreadable)
}

fn unreadable() -> JournalError {
    JournalError::Damaged("a stored record cannot be unpacked".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_goes_through_the_steps_after_its_own_format_in_order() {
        let steps: [Upgrade; 2] = [|_, json| Ok(json + " to 2"), |shape, json| Ok(format!("{json} to 3 as {shape:?}"))];
        let read = |text: &str| upgrade(&steps, Shape::SlotFact, text.into());
        assert_eq!(read("{}").unwrap(), "{} to 2 to 3 as SlotFact");
        assert_eq!(read("2{}").unwrap(), "{} to 3 as SlotFact");
        assert_eq!(read("3{}").unwrap(), "{}");
        assert_eq!(read("4{}"), Err(JournalError::Newer { found: 4 }));
        assert_eq!(read("0{}"), Err(unreadable()));
        assert_eq!(read("99999999999999999999{}"), Err(unreadable()));
    }

    #[test]
    fn a_new_record_carries_the_current_format() {
        let body = pack(r#"{"kind":"final"}"#);
        assert_eq!(decompress(&body).unwrap(), format!(r#"{FORMAT}{{"kind":"final"}}"#));
        assert_eq!(unpack(Shape::SlotFact, &body).unwrap(), r#"{"kind":"final"}"#);
    }
}

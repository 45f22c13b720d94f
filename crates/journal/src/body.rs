//! The body of an intent or an entry: its JSON as an LZ4 block, after its length in four little-endian bytes.

use lz4_flex::block;

use crate::{JournalError, Result};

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
    block::compress_prepend_size_with_dict(json.as_bytes(), DICTIONARY)
}

pub fn unpack(body: &[u8]) -> Result<String> {
    let json = block::uncompressed_size(body).and_then(|(length, packed)| {
        block::decompress_with_dict(packed, length.min(packed.len().saturating_mul(MAX_EXPANSION)), DICTIONARY)
    });
    let text = json.ok().and_then(|json| String::from_utf8(json).ok());
    text.ok_or_else(|| JournalError::Damaged("a stored record cannot be unpacked".into()))
}

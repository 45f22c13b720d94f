//! From a JSON array of arguments to calldata. Numbers are read from their own text, so none passes through a float.

use std::borrow::Cow;
use std::fmt;

use alloy_dyn_abi::{DynSolType, DynSolValue};
use alloy_primitives::{Address, B256, Bytes, I256, Sign, U256, hex};
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Item, MAX_ARGUMENTS_BYTES, MAX_ARRAY_ITEMS, MAX_CALLDATA_BYTES, Param, WORD};

/// The argument that `guard` replaces.
pub const WORK_ID: &str = "$workId";

/// Rootstock and its testnet, whose checksums also cover the chain's id.
const EIP_1191_CHAINS: [u64; 2] = [30, 31];
const MAX_EXCERPT_CHARS: usize = 100;
/// A sign and the 78 digits of the largest number, with room for leading zeros.
const MAX_INTEGER_CHARS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Calldata {
    pub bytes: Bytes,
    pub uses_work_id: bool,
}

/// It reads well after the name of the field that holds the arguments.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{message}", if .path.is_empty() { String::new() } else { format!("argument {} ", .path) })]
pub struct ArgumentError {
    /// Such as `orders[1].amount`. Empty when the list as a whole is at fault.
    pub path: String,
    pub message: String,
}

impl From<String> for ArgumentError {
    fn from(message: String) -> Self {
        Self { path: String::new(), message }
    }
}

impl ArgumentError {
    fn inside(mut self, step: &str) -> Self {
        self.path.insert_str(0, step);
        self
    }
}

/// Encodes a call of `function`. `work_id` is what [`WORK_ID`] stands for; without one, that argument is refused.
pub fn encode_call(
    function: &Item,
    arguments: &str,
    work_id: Option<B256>,
    chain_id: u64,
) -> Result<Calldata, ArgumentError> {
    if arguments.len() > MAX_ARGUMENTS_BYTES {
        return Err(format!("is over the limit of {MAX_ARGUMENTS_BYTES} bytes").into());
    }
    let given = items(arguments)?;
    if given.len() != function.inputs.len() {
        let (signature, wanted) = (excerpt(&function.signature), function.inputs.len());
        return Err(format!("has {} arguments, but {signature} takes {wanted}", given.len()).into());
    }
    let mut reader = Reader { work_id, chain_id, uses_work_id: false, words_left: MAX_CALLDATA_BYTES / WORD };
    let values = reader.members(&function.inputs, &given, "")?;
    let bytes = [&function.selector()[..], &DynSolValue::Tuple(values).abi_encode_params()].concat();
    if bytes.len() > MAX_CALLDATA_BYTES {
        return Err(too_long().into());
    }
    Ok(Calldata { bytes: bytes.into(), uses_work_id: reader.uses_work_id })
}

fn too_long() -> String {
    format!("takes the calldata over the limit of {MAX_CALLDATA_BYTES} bytes")
}

struct Reader {
    work_id: Option<B256>,
    chain_id: u64,
    uses_work_id: bool,
    words_left: usize,
}

impl Reader {
    fn members(&mut self, params: &[Param], given: &[&RawValue], dot: &str) -> Result<Vec<DynSolValue>, ArgumentError> {
        let read = |(index, (param, json)): (usize, (&Param, &&RawValue))| {
            self.value(&param.kind, &param.members, json.get()).map_err(|error| match param.name.as_str() {
                "" => error.inside(&format!("{dot}{index}")),
                name => error.inside(&format!("{dot}{name}")),
            })
        };
        params.iter().zip(given).enumerate().map(read).collect()
    }

    fn value(&mut self, kind: &DynSolType, members: &[Param], json: &str) -> Result<DynSolValue, ArgumentError> {
        match kind {
            DynSolType::Tuple(_) => Ok(DynSolValue::Tuple(self.members(members, &tuple(members, json)?, ".")?)),
            DynSolType::Array(inner) => {
                self.spend_word()?;
                self.elements(inner, members, &items(json)?).map(DynSolValue::Array)
            }
            DynSolType::FixedArray(inner, size) => match items(json)? {
                given if given.len() == *size => self.elements(inner, members, &given).map(DynSolValue::FixedArray),
                given => Err(format!("must have {size} items, not {}", given.len()).into()),
            },
            _ => Ok(self.scalar(kind, json)?),
        }
    }

    fn elements(
        &mut self,
        kind: &DynSolType,
        members: &[Param],
        given: &[&RawValue],
    ) -> Result<Vec<DynSolValue>, ArgumentError> {
        let read = |(index, json): (usize, &&RawValue)| {
            self.value(kind, members, json.get()).map_err(|error| error.inside(&format!("[{index}]")))
        };
        given.iter().enumerate().map(read).collect()
    }

    fn scalar(&mut self, kind: &DynSolType, json: &str) -> Result<DynSolValue, String> {
        self.spend_word()?;
        let is_string = json.starts_with('"');
        let text: Cow<'_, str> =
            if is_string { serde_json::from_str(json).map_err(|_| "is not valid text")? } else { json.into() };
        match kind {
            _ if text == WORK_ID => {
                let work_id = self.work_id.ok_or(format!("is \"{WORK_ID}\", which needs \"guard\": true"))?;
                if *kind != DynSolType::FixedBytes(WORD) {
                    return Err(format!("is \"{WORK_ID}\", which fits only a bytes32"));
                }
                self.uses_work_id = true;
                Ok(DynSolValue::FixedBytes(work_id, WORD))
            }
            DynSolType::String if is_string => Ok(DynSolValue::String(text.into_owned())),
            DynSolType::String => Err("must be a JSON string".into()),
            DynSolType::Bytes => hex_bytes(&text).map(DynSolValue::Bytes),
            // Every other value is one word, and is encoded the same whatever its type.
            _ => word(kind, &text, self.chain_id).map(|word| DynSolValue::FixedBytes(word, WORD)),
        }
    }

    fn spend_word(&mut self) -> Result<(), String> {
        self.words_left = self.words_left.checked_sub(1).ok_or_else(too_long)?;
        Ok(())
    }
}

fn items(json: &str) -> Result<Vec<&RawValue>, String> {
    let items: Vec<_> = serde_json::from_str(json).map_err(|_| "must be a JSON array")?;
    if items.len() > MAX_ARRAY_ITEMS {
        return Err(format!("is over the limit of {MAX_ARRAY_ITEMS} items"));
    }
    Ok(items)
}

/// A tuple is an array of its members, or an object that has each of them once.
fn tuple<'a>(members: &[Param], json: &'a str) -> Result<Vec<&'a RawValue>, String> {
    let mut fields = if json.starts_with('{') {
        serde_json::Deserializer::from_str(json).deserialize_map(Fields).map_err(|_| "has a key that is not text")?
    } else {
        return match items(json) {
            Ok(given) if given.len() == members.len() => Ok(given),
            _ => Err(format!("must be an array or an object of {} members", members.len())),
        };
    };
    if fields.len() != members.len() {
        return Err(format!("must have {} members, not {}", members.len(), fields.len()));
    }
    let take = |member: &Param| match fields.iter().position(|(name, _)| *name == member.name) {
        _ if member.name.is_empty() => Err("must be an array, as the ABI does not name its members".into()),
        Some(at) => Ok(fields.swap_remove(at).1),
        None => Err(format!("lacks the member {}", member.name)),
    };
    members.iter().map(take).collect()
}

/// Keeps a repeated key, which a map would drop without a word.
struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

/// Encodes a value of a type that takes one word.
pub fn word(kind: &DynSolType, text: &str, chain_id: u64) -> Result<B256, String> {
    let out_of_range = || format!("is out of range for {kind}");
    match kind {
        DynSolType::Address => address(text, chain_id).map(|address| address.into_word()),
        DynSolType::Bool => match text {
            "true" | "false" => Ok(B256::with_last_byte(u8::from(text == "true"))),
            _ => Err("must be true or false".into()),
        },
        DynSolType::Uint(bits) => match integer(text)?.ok_or_else(out_of_range)? {
            (sign, size) if size.bit_len() <= *bits && (sign.is_positive() || size.is_zero()) => Ok(size.into()),
            _ => Err(out_of_range()),
        },
        DynSolType::Int(bits) => {
            let (sign, size) = integer(text)?.ok_or_else(out_of_range)?;
            let number = I256::checked_from_sign_and_abs(if size.is_zero() { Sign::Positive } else { sign }, size);
            number
                .filter(|number| fits_signed(*number, *bits))
                .map(|number| number.into_raw().into())
                .ok_or_else(out_of_range)
        }
        DynSolType::FixedBytes(size) => match hex_bytes(text)? {
            bytes if bytes.len() == *size && *size <= WORD => Ok(B256::right_padding_from(&bytes)),
            bytes => Err(format!("must be {size} bytes long, not {}", bytes.len())),
        },
        DynSolType::Function => word(&DynSolType::FixedBytes(24), text, chain_id),
        _ => Err(format!("has the type {kind}, which is not one word")),
    }
}

pub(super) fn fits_signed(number: I256, bits: usize) -> bool {
    let size = if number.is_negative() { !number.into_raw() } else { number.into_raw() };
    size.bit_len() < bits
}

/// None if it needs more than 256 bits.
fn integer(text: &str) -> Result<Option<(Sign, U256)>, String> {
    let (sign, digits) = text.strip_prefix('-').map_or((Sign::Positive, text), |digits| (Sign::Negative, digits));
    let (radix, digits) = digits.strip_prefix("0x").map_or((10, digits), |digits| (16, digits));
    if digits.is_empty() || !digits.chars().all(|digit| digit.is_digit(radix)) {
        return Err("must be a whole number in decimal or 0x hex, with no point or exponent".into());
    }
    let size = (digits.len() <= MAX_INTEGER_CHARS).then(|| U256::from_str_radix(digits, radix.into()).ok());
    Ok(size.flatten().map(|size| (sign, size)))
}

pub fn hex_bytes(text: &str) -> Result<Vec<u8>, String> {
    let is_hex = text.strip_prefix("0x").is_some_and(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
    hex::decode(text).ok().filter(|_| is_hex).ok_or_else(|| "must be 0x and whole bytes in hex".into())
}

/// Reads an address that is checksummed, or all in one letter case.
pub fn address(text: &str, chain_id: u64) -> Result<Address, String> {
    let bytes = hex_bytes(text).unwrap_or_default();
    let address = Address::try_from(&bytes[..]).map_err(|_| "must be an address: 0x and 40 hex digits")?;
    let has = |case: fn(&u8) -> bool| text.bytes().skip(2).any(|digit| case(&digit));
    let is_eip_1191 = || EIP_1191_CHAINS.contains(&chain_id) && address.to_checksum(Some(chain_id)) == text;
    if has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase) && address.to_checksum(None) != text && !is_eip_1191()
    {
        return Err("has a wrong checksum, so it may be mistyped: copy the address again".into());
    }
    Ok(address)
}

/// Outside text, cut to a short line.
pub fn excerpt(text: &str) -> String {
    text.chars().take(MAX_EXCERPT_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

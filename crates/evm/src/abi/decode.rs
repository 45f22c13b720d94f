//! From ABI-encoded bytes to JSON.
//!
//! alloy's decoder follows offsets that point at the same bytes until it has allocated a gigabyte. This one reads no
//! more bytes in all than it was given, which no honest encoding needs.

use std::collections::BTreeSet;
use std::iter::repeat_n;

use alloy_dyn_abi::DynSolType;
use alloy_primitives::{Address, B256, I256, U256, hex};
use serde_json::Value;

use super::arguments::fits_signed;
use super::{Item, MAX_DECODED_VALUES, MAX_RETURN_BYTES, Param, WORD};

/// One value for each parameter; integers are decimal strings. None if the bytes do not fit, or pass a limit.
pub fn decode<'a>(params: impl IntoIterator<Item = &'a Param>, data: &[u8]) -> Option<Vec<Value>> {
    let mut reader = Reader { bytes_left: data.len().min(MAX_RETURN_BYTES), values_left: MAX_DECODED_VALUES };
    reader.sequence(params.into_iter().map(typed), data)
}

/// A lone value as itself, and several as an object or an array. Without declared outputs, the bytes in hex.
pub fn decode_result(outputs: &[Param], data: &[u8]) -> Option<Value> {
    match outputs {
        [] if data.is_empty() => Some(Value::Null),
        [] => (data.len() <= MAX_RETURN_BYTES).then(|| hex::encode_prefixed(data).into()),
        [_] => decode(outputs, data)?.pop(),
        _ => Some(group(outputs, decode(outputs, data)?)),
    }
}

/// An event's arguments. An indexed string, array or tuple is only its hash.
pub fn decode_log(event: &Item, topics: &[B256], data: &[u8]) -> Option<Value> {
    let mut topics = topics.strip_prefix(&[event.hash])?.iter();
    let mut body = decode(event.inputs.iter().filter(|param| !param.indexed), data)?.into_iter();
    let next = |param: &Param| {
        if !param.indexed {
            return body.next();
        }
        let topic = topics.next()?;
        Some(scalar(&param.kind, *topic).unwrap_or_else(|| topic.to_string().into()))
    };
    let values = event.inputs.iter().map(next).collect::<Option<_>>()?;
    topics.next().is_none().then(|| group(&event.inputs, values))
}

/// An object if each parameter has a name of its own, else an array.
fn group(params: &[Param], values: Vec<Value>) -> Value {
    let names: BTreeSet<_> = params.iter().map(|param| param.name.as_str()).collect();
    if names.len() < params.len() || names.contains("") {
        return values.into();
    }
    params.iter().map(|param| param.name.clone()).zip(values).collect()
}

/// A type, with the members of the tuple in it.
type Typed<'a> = (&'a DynSolType, &'a [Param]);

fn typed(param: &Param) -> Typed<'_> {
    (&param.kind, &param.members)
}

struct Reader {
    bytes_left: usize,
    values_left: usize,
}

impl Reader {
    fn sequence<'a>(&mut self, kinds: impl Iterator<Item = Typed<'a>>, data: &[u8]) -> Option<Vec<Value>> {
        let mut rest = data;
        let read = |(kind, members): Typed<'a>| {
            let (start, words) =
                if kind.is_dynamic() { (data.get(self.size(rest)?..)?, 1) } else { (rest, kind.minimum_words()) };
            rest = rest.get(words.checked_mul(WORD)?..)?;
            self.value((kind, members), start)
        };
        kinds.map(read).collect()
    }

    fn value(&mut self, (kind, members): Typed<'_>, data: &[u8]) -> Option<Value> {
        self.values_left = self.values_left.checked_sub(1)?;
        Some(match kind {
            DynSolType::Tuple(_) => group(members, self.sequence(members.iter().map(typed), data)?),
            DynSolType::FixedArray(inner, size) => self.sequence(repeat_n((&**inner, members), *size), data)?.into(),
            DynSolType::Array(inner) => {
                let size = self.size(data)?;
                self.sequence(repeat_n((&**inner, members), size), data.get(WORD..)?)?.into()
            }
            DynSolType::Bytes => hex::encode_prefixed(self.packed(data)?).into(),
            DynSolType::String => String::from_utf8_lossy(self.packed(data)?).into(),
            _ => scalar(kind, B256::from_slice(self.take(data, WORD)?))?,
        })
    }

    fn packed<'d>(&mut self, data: &'d [u8]) -> Option<&'d [u8]> {
        let size = self.size(data)?;
        self.take(data.get(WORD..)?, size)
    }

    fn size(&mut self, data: &[u8]) -> Option<usize> {
        U256::from_be_slice(self.take(data, WORD)?).try_into().ok()
    }

    fn take<'d>(&mut self, data: &'d [u8], count: usize) -> Option<&'d [u8]> {
        self.bytes_left = self.bytes_left.checked_sub(count)?;
        data.get(..count)
    }
}

/// None if the word is no value of the type.
fn scalar(kind: &DynSolType, word: B256) -> Option<Value> {
    let number = U256::from_be_bytes(word.0);
    match kind {
        DynSolType::Bool if number.bit_len() <= 1 => Some((!number.is_zero()).into()),
        DynSolType::Uint(bits) if number.bit_len() <= *bits => Some(number.to_string().into()),
        DynSolType::Int(bits) if fits_signed(I256::from_raw(number), *bits) => {
            Some(I256::from_raw(number).to_string().into())
        }
        DynSolType::Address if number.bit_len() <= 160 => Some(Address::from_word(word).to_string().into()),
        DynSolType::FixedBytes(size) => Some(hex::encode_prefixed(word.get(..*size)?).into()),
        DynSolType::Function => scalar(&DynSolType::FixedBytes(24), word),
        _ => None,
    }
}

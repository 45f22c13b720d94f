//! A transaction's id, whatever the chain.

use std::fmt;
use std::str::FromStr;

use alloy_primitives::{B256, hex};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Opaque bytes, in the order that the chain's explorers show: a 32-byte hash, or up to a 64-byte signature.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TxId {
    bytes: [u8; Self::MAX_BYTES],
    length: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a transaction's id is 32 to 64 bytes in hex")]
pub struct InvalidTxId;

impl TxId {
    pub const MIN_BYTES: usize = 32;
    pub const MAX_BYTES: usize = 64;

    pub fn new(id: &[u8]) -> Result<Self, InvalidTxId> {
        let mut bytes = [0; Self::MAX_BYTES];
        bytes.get_mut(..id.len()).filter(|_| id.len() >= Self::MIN_BYTES).ok_or(InvalidTxId)?.copy_from_slice(id);
        Ok(Self { bytes, length: id.len() as u8 })
    }

    pub fn as_slice(&self) -> &[u8] {
        &self.bytes[..usize::from(self.length)]
    }

    /// The first 32 bytes, which are all of it on a chain whose ids are hashes.
    pub fn to_hash(self) -> B256 {
        B256::from_slice(&self.bytes[..Self::MIN_BYTES])
    }
}

impl From<B256> for TxId {
    fn from(hash: B256) -> Self {
        let mut bytes = [0; Self::MAX_BYTES];
        bytes[..Self::MIN_BYTES].copy_from_slice(hash.as_slice());
        Self { bytes, length: Self::MIN_BYTES as u8 }
    }
}

impl FromStr for TxId {
    type Err = InvalidTxId;

    fn from_str(text: &str) -> Result<Self, InvalidTxId> {
        Self::new(&hex::decode(text).map_err(|_| InvalidTxId)?)
    }
}

impl fmt::LowerHex for TxId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&hex::encode(self.as_slice()))
    }
}

/// The stored spelling. People are shown their chain's own.
impl fmt::Display for TxId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "0x{self:x}")
    }
}

impl fmt::Debug for TxId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl Serialize for TxId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for TxId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_is_stored_as_a_hash_always_was_and_a_signature_fits() {
        let hash = B256::repeat_byte(0xab);
        assert_eq!(serde_json::to_value(TxId::from(hash)).unwrap(), serde_json::to_value(hash).unwrap());
        let signature = TxId::new(&[7; 64]).unwrap();
        assert_eq!(signature.to_string().parse(), Ok(signature));
    }

    #[test]
    fn an_address_is_no_id() {
        assert_eq!(TxId::new(&[7; 20]), Err(InvalidTxId));
        assert_eq!(TxId::new(&[7; 65]), Err(InvalidTxId));
    }
}

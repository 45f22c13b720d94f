//! A key held in this process.

use std::fmt;
use std::path::Path;

use alloy_consensus::{SignableTransaction, TypedTransaction};
use alloy_primitives::{Address, Signature, hex};
use secp256k1::ecdsa::RecoveryId;
use secp256k1::{Message, PublicKey, SECP256K1, SecretKey};
use secrecy::SecretString;
use sendonce_chain::keystore;
use sendonce_core::intent::hash_parts;
use zeroize::Zeroizing;

use super::{SetupError, SignError, SignedTx, check_supported, encode};

/// A private key, overwritten when dropped.
pub struct LocalKey {
    /// Boxed, so that moving the key leaves no copies.
    secret: Box<SecretKey>,
    address: Address,
}

impl LocalKey {
    pub fn generate() -> Self {
        Self::new(SecretKey::new(&mut secp256k1::rand::rng()))
    }

    /// 64 hex digits, with or without `0x`.
    pub fn from_hex(text: &str) -> Result<Self, SetupError> {
        let mut bytes = Zeroizing::new([0; 32]);
        hex::decode_to_slice(text.trim(), &mut *bytes)
            .map_err(|_| SetupError::Invalid("a private key must be 64 hex digits, with or without 0x".into()))?;
        Self::from_bytes(&*bytes).ok_or_else(|| SetupError::Invalid("the private key is out of range".into()))
    }

    /// Blocks while the password is stretched.
    pub fn from_keystore(path: &Path, password: &SecretString) -> Result<Self, SetupError> {
        Self::from_bytes(&keystore::read(path, password)?)
            .ok_or_else(|| SetupError::Invalid(format!("keystore {} does not hold an EVM key", path.display())))
    }

    /// Never overwrites a file.
    pub fn write_keystore(&self, path: &Path, password: &SecretString) -> Result<(), SetupError> {
        Ok(keystore::write(path, &*Zeroizing::new(self.secret.secret_bytes()), Some(self.address()), password)?)
    }

    pub fn address(&self) -> Address {
        self.address
    }

    /// A secret for work tags. It follows from the key, and the key does not follow from it.
    pub fn tag_secret(&self) -> Zeroizing<[u8; 32]> {
        Zeroizing::new(hash_parts(&[b"sendonce tag secret of a key", &*Zeroizing::new(self.secret.secret_bytes())]).0)
    }

    /// Signs on this thread. The same transaction always gives the same bytes.
    pub fn sign(&self, tx: TypedTransaction) -> Result<SignedTx, SignError> {
        check_supported(&tx)?;
        let digest = Message::from_digest(tx.signature_hash().0);
        let (recovery_id, r_and_s) = SECP256K1.sign_ecdsa_recoverable(digest, &self.secret).serialize_compact();
        Ok(encode(&tx.into_envelope(Signature::from_bytes_and_parity(&r_and_s, recovery_id == RecoveryId::One))))
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        SecretKey::from_byte_array(bytes.try_into().ok()?).ok().map(Self::new)
    }

    fn new(secret: SecretKey) -> Self {
        let [_tag, point @ ..] = PublicKey::from_secret_key_global(&secret).serialize_uncompressed();
        Self { secret: Box::new(secret), address: Address::from_raw_public_key(&point) }
    }
}

impl Drop for LocalKey {
    fn drop(&mut self) {
        self.secret.non_secure_erase();
    }
}

impl fmt::Debug for LocalKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "key of {}", self.address)
    }
}

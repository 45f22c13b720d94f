//! Secrets on disk, in the Web3 Secret Storage format (version 3) that geth and Foundry use.
//!
//! Both functions block for a noticeable time, by design of the key derivation.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use alloy_primitives::Address;
use ctr::cipher::{KeyIvInit, StreamCipher};
use eth_keystore::{CipherparamsJson, CryptoJson, KdfType, KdfparamsType};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use sha3::{Digest, Keccak256};
use zeroize::Zeroizing;

const VERSION: u64 = 3;
const CIPHER: &str = "aes-128-ctr";
const MAX_FILE_BYTES: u64 = 1 << 20;
/// scrypt's cost for new files. It takes 16 MiB, and makes up in passes for what it saves in memory.
const SCRYPT_N: u32 = 1 << 14;
const SCRYPT_R: u32 = 8;
const SCRYPT_P: u32 = 5;
/// The most that a file may ask for, as n × r × p: four times geth's cost, and 1 GiB.
const MAX_SCRYPT_COST: u128 = 1 << 23;
const MAX_PBKDF2_ROUNDS: u32 = 10_000_000;

#[derive(Debug, thiserror::Error)]
#[error("keystore {}: {problem}", path.display())]
pub struct KeystoreError {
    pub path: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("the file exists already, and is never overwritten; choose another name")]
    Exists,
    #[error("wrong password, or the file is damaged")]
    WrongPassword,
    #[error("not a usable version 3 keystore: {0}")]
    Malformed(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Deserialize, Serialize)]
struct Stored {
    version: u64,
    #[serde(default)]
    id: String,
    /// geth ignores a file that has none. It is never read here.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    address: Option<String>,
    #[serde(alias = "Crypto")]
    crypto: CryptoJson,
}

/// Encrypts `secret` into a new file that only its owner can read, and returns once that is on disk.
pub fn write(
    path: &Path,
    secret: &[u8],
    address: Option<Address>,
    password: &SecretString,
) -> Result<(), KeystoreError> {
    let address = address.map(|address| format!("{address:x}"));
    let written = encrypt(secret, password).and_then(|stored| create(path, &Stored { address, ..stored }));
    written.map_err(|problem| KeystoreError { path: path.into(), problem })
}

pub fn read(path: &Path, password: &SecretString) -> Result<Zeroizing<Vec<u8>>, KeystoreError> {
    let secret = load(path).and_then(|stored| decrypt(stored, password));
    secret.map_err(|problem| KeystoreError { path: path.into(), problem })
}

fn create(path: &Path, stored: &Stored) -> Result<(), Problem> {
    let json = serde_json::to_vec(stored).map_err(io::Error::from)?;
    let mut file = match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Err(Problem::Exists),
        file => file?,
    };
    if let Err(error) = file.write_all(&json).and_then(|()| file.sync_all()) {
        // Half a file would only stand in the way of the next try.
        let _ = fs::remove_file(path);
        return Err(error.into());
    }
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    Ok(File::open(directory)?.sync_all()?)
}

fn load(path: &Path) -> Result<Stored, Problem> {
    let mut json = Zeroizing::new(Vec::new());
    File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut json)?;
    // The parser's own message quotes the file, which may by mistake be a bare key.
    serde_json::from_slice(&json).map_err(|error| {
        Problem::Malformed(format!("unexpected content at line {}, column {}", error.line(), error.column()))
    })
}

fn encrypt(secret: &[u8], password: &SecretString) -> Result<Stored, Problem> {
    let (salt, iv) = (random(32)?, random(16)?);
    let kdfparams = KdfparamsType::Scrypt { dklen: 32, n: SCRYPT_N, r: SCRYPT_R, p: SCRYPT_P, salt };
    let key = Key::derive(&kdfparams, password)?;
    let ciphertext = key.apply(&iv, secret)?.to_vec();
    let crypto = CryptoJson {
        cipher: CIPHER.into(),
        cipherparams: CipherparamsJson { iv },
        mac: key.mac(&ciphertext),
        ciphertext,
        kdf: KdfType::Scrypt,
        kdfparams,
    };
    Ok(Stored { version: VERSION, id: uuid::Uuid::new_v4().to_string(), address: None, crypto })
}

fn decrypt(Stored { version, crypto, .. }: Stored, password: &SecretString) -> Result<Zeroizing<Vec<u8>>, Problem> {
    if version != VERSION {
        return Err(Problem::Malformed(format!("its version is {version}")));
    }
    if crypto.cipher != CIPHER {
        return Err(Problem::Malformed(format!("`cipher` must be {CIPHER}")));
    }
    let key = Key::derive(&crypto.kdfparams, password)?;
    if key.mac(&crypto.ciphertext) != crypto.mac {
        return Err(Problem::WrongPassword);
    }
    key.apply(&crypto.cipherparams.iv, &crypto.ciphertext)
}

/// The first half encrypts and the second authenticates.
struct Key(Zeroizing<[u8; 32]>);

impl Key {
    fn derive(params: &KdfparamsType, password: &SecretString) -> Result<Self, Problem> {
        let unusable = || Problem::Malformed("`kdfparams` are invalid or too costly".into());
        let password = password.expose_secret().as_bytes();
        let mut key = Zeroizing::new([0; 32]);
        match params {
            KdfparamsType::Scrypt { dklen: 32.., n, r, p, salt }
                if n.is_power_of_two() && u128::from(*n) * u128::from(*r) * u128::from(*p) <= MAX_SCRYPT_COST =>
            {
                let params = scrypt::Params::new(n.ilog2() as u8, *r, *p).map_err(|_| unusable())?;
                scrypt::scrypt(password, salt, &params, &mut *key).map_err(|_| unusable())?;
            }
            KdfparamsType::Pbkdf2 { dklen: 32.., c: c @ 1..=MAX_PBKDF2_ROUNDS, prf, salt } if prf == "hmac-sha256" => {
                pbkdf2::pbkdf2::<hmac::Hmac<sha2::Sha256>>(password, salt, *c, &mut *key);
            }
            _ => return Err(unusable()),
        }
        Ok(Self(key))
    }

    fn mac(&self, ciphertext: &[u8]) -> Vec<u8> {
        Keccak256::new().chain_update(&self.0[16..]).chain_update(ciphertext).finalize().to_vec()
    }

    /// Encrypts or decrypts: in counter mode they are the same.
    fn apply(&self, iv: &[u8], bytes: &[u8]) -> Result<Zeroizing<Vec<u8>>, Problem> {
        let mut cipher = ctr::Ctr128BE::<aes::Aes128>::new_from_slices(&self.0[..16], iv)
            .map_err(|_| Problem::Malformed("`iv` must be 16 bytes".into()))?;
        let mut bytes = Zeroizing::new(bytes.to_vec());
        cipher.apply_keystream(&mut bytes);
        Ok(bytes)
    }
}

fn random(length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}

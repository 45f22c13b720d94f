//! Signs transactions with a key held here, in AWS KMS or in Web3Signer.

mod aws;
mod kms;
mod local;
#[cfg(test)]
mod tests;
mod web3signer;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use alloy_consensus::transaction::SignerRecoverable;
use alloy_consensus::{Transaction, TxEnvelope, TypedTransaction};
use alloy_eips::Encodable2718;
use alloy_primitives::{Address, B256, Bytes, keccak256};
pub use aws::AwsCredentials;
use futures_util::{StreamExt, stream};
pub use kms::KmsKey;
pub use local::LocalKey;
use sendonce_chain::keystore::KeystoreError;
use tokio::time::timeout;

use self::kms::Kms;
use self::web3signer::Web3Signer;

const REMOTE_CALLS_IN_FLIGHT: usize = 16;
const DEFAULT_REMOTE_TIMEOUT: Duration = Duration::from_secs(10);
/// As many as are signed on the caller's thread: well under a millisecond of work.
const MAX_INLINE_SIGNATURES: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignedTx {
    pub hash: B256,
    /// As `eth_sendRawTransaction` takes it.
    pub raw: Bytes,
}

/// Why a transaction was not signed. After a remote signer's error a signature may exist all the same.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignError {
    #[error("only legacy transactions with a chain id and EIP-1559 transactions can be signed")]
    Unsupported,
    #[error("the signer is unavailable: {0}")]
    Unavailable(String),
    #[error("the signer refused: {0}")]
    Refused(String),
    #[error("the signer's reply was discarded: {0}")]
    BadReply(String),
}

/// Why a signer could not be set up. The text holds no secret.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Keystore(#[from] KeystoreError),
    #[error("{0}")]
    Invalid(String),
}

/// Signs for one address. Making one does no I/O, so a dead remote signer does not stop start-up.
#[derive(Clone)]
pub struct Signer {
    address: Address,
    backend: Backend,
    timeout: Duration,
}

#[derive(Clone)]
enum Backend {
    Local(Arc<LocalKey>),
    Remote(Arc<Remote>),
}

enum Remote {
    Kms(Box<Kms>),
    Web3Signer(Web3Signer),
}

impl fmt::Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} signer for {}", self.kind(), self.address)
    }
}

impl Signer {
    pub fn local(key: LocalKey) -> Self {
        Self { address: key.address(), backend: Backend::Local(Arc::new(key)), timeout: DEFAULT_REMOTE_TIMEOUT }
    }

    pub fn aws_kms(key: KmsKey, credentials: AwsCredentials) -> Result<Self, SetupError> {
        Ok(Self::remote(key.address, Remote::Kms(Box::new(Kms::new(key, credentials)?))))
    }

    pub fn web3signer(url: &str, address: Address) -> Result<Self, SetupError> {
        Ok(Self::remote(address, Remote::Web3Signer(Web3Signer::new(url)?)))
    }

    fn remote(address: Address, remote: Remote) -> Self {
        Self { address, backend: Backend::Remote(Arc::new(remote)), timeout: DEFAULT_REMOTE_TIMEOUT }
    }

    /// Sets how long a remote signer may take over one signature.
    #[must_use]
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    pub fn address(&self) -> Address {
        self.address
    }

    /// None for a remote signer, whose key is not here.
    pub fn tag_secret(&self) -> Option<zeroize::Zeroizing<[u8; 32]>> {
        if let Backend::Local(key) = &self.backend { Some(key.tag_secret()) } else { None }
    }

    /// `local`, `aws_kms` or `web3signer`.
    pub fn kind(&self) -> &'static str {
        match &self.backend {
            Backend::Local(_) => "local",
            Backend::Remote(remote) => match **remote {
                Remote::Kms(_) => "aws_kms",
                Remote::Web3Signer(_) => "web3signer",
            },
        }
    }

    /// One result for each transaction, in order. Signing the same one twice may give two different hashes.
    pub async fn sign(&self, txs: Vec<TypedTransaction>) -> Vec<Result<SignedTx, SignError>> {
        match &self.backend {
            Backend::Local(key) => sign_locally(key.clone(), txs).await,
            Backend::Remote(remote) => self.sign_remotely(remote, txs).await,
        }
    }

    /// Stops asking at the first sign of an outage, so that a dead signer costs one timeout and not one each.
    async fn sign_remotely(&self, remote: &Remote, txs: Vec<TypedTransaction>) -> Vec<Result<SignedTx, SignError>> {
        let count = txs.len();
        let mut results = Vec::with_capacity(count);
        let mut signing = stream::iter(txs).map(|tx| self.sign_one(remote, tx)).buffered(REMOTE_CALLS_IN_FLIGHT);
        while let Some(result) = signing.next().await {
            if matches!(result, Err(SignError::Unavailable(_))) {
                results.resize(count, result);
                break;
            }
            results.push(result);
        }
        results
    }

    async fn sign_one(&self, remote: &Remote, tx: TypedTransaction) -> Result<SignedTx, SignError> {
        check_supported(&tx)?;
        let signing = async {
            match remote {
                Remote::Kms(kms) => kms.sign(&tx).await,
                Remote::Web3Signer(signer) => signer.sign(self.address, &tx).await,
            }
        };
        let signed = timeout(self.timeout, signing).await;
        let signed = signed.map_err(|_| SignError::Unavailable("no answer in time".into()))??;
        let sender = signed.recover_signer().map_err(|_| SignError::BadReply("its signature is invalid".into()))?;
        if sender != self.address {
            return Err(SignError::BadReply(format!("it is signed by {sender}, not by {}", self.address)));
        }
        let encoded = encode(&signed);
        if signed.into_typed_transaction() != tx {
            let why = "it is not the transaction that was asked for; check the signer's chain id";
            return Err(SignError::BadReply(why.into()));
        }
        Ok(encoded)
    }
}

async fn sign_locally(key: Arc<LocalKey>, txs: Vec<TypedTransaction>) -> Vec<Result<SignedTx, SignError>> {
    let count = txs.len();
    let sign_all = move || txs.into_iter().map(|tx| key.sign(tx)).collect();
    if count <= MAX_INLINE_SIGNATURES {
        return sign_all();
    }
    let signed = tokio::task::spawn_blocking(sign_all).await;
    signed.unwrap_or_else(|_| vec![Err(SignError::Unavailable("signing was interrupted".into())); count])
}

/// A legacy transaction without a chain id could be replayed on every other chain.
fn check_supported(tx: &TypedTransaction) -> Result<(), SignError> {
    match tx {
        TypedTransaction::Legacy(_) | TypedTransaction::Eip1559(_) if tx.chain_id().is_some() => Ok(()),
        _ => Err(SignError::Unsupported),
    }
}

fn encode(signed: &TxEnvelope) -> SignedTx {
    let raw = signed.encoded_2718();
    SignedTx { hash: keccak256(&raw), raw: raw.into() }
}

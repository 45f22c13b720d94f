//! Console sessions, which need no storage and so hold on every instance.
//!
//! A token is the key's secret, encrypted under that secret's hash. The token alone gives no key for the API, and the
//! journal, which holds the hash, gives no token. Opening one ends in an ordinary authentication, so scope, expiry,
//! revocation and the rate limit apply as they do everywhere else.

use std::time::Duration;

use alloy_primitives::{B256, hex};
use ctr::cipher::{KeyIvInit, StreamCipher};
use hmac::{Hmac, Mac};
use sendonce_core::Millis;
use sha2::Sha256;
use zeroize::Zeroizing;

use super::keyring::hash;
use super::{Caller, Service};
use crate::clock::now;
use crate::refusal::Refusal;

pub const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 60 * 60);
const TOKEN_VERSION: &str = "v1";

/// `VERSION.CREDENTIAL.EXPIRY.NONCE.SEALED`
struct Token<'a> {
    credential: &'a str,
    expires_at: Millis,
    /// All but the sealed secret. The cipher's key depends on it, so a change to any part garbles the secret.
    head: &'a str,
    sealed: Vec<u8>,
}

impl<'a> Token<'a> {
    fn write(credential: &str, secret: &str, expires_at: Millis) -> Option<String> {
        let head = format!("{TOKEN_VERSION}.{credential}.{expires_at}.{}", uuid::Uuid::new_v4().simple());
        let sealed = crypt(hash(secret), &head, secret.as_bytes())?;
        Some(format!("{head}.{}", hex::encode(&*sealed)))
    }

    fn read(text: &'a str, now: Millis) -> Option<Self> {
        let (head, sealed) = text.rsplit_once('.')?;
        let [TOKEN_VERSION, credential, expires_at, _nonce] = head.split('.').collect::<Vec<_>>()[..] else {
            return None;
        };
        let token = Self { credential, expires_at: expires_at.parse().ok()?, head, sealed: hex::decode(sealed).ok()? };
        (now < token.expires_at).then_some(token)
    }

    /// Garbled bytes go on like any wrong key: refusing them sooner would tell a tamperer something of the secret.
    fn secret(&self, secret_hash: B256) -> Option<Zeroizing<String>> {
        Some(String::from_utf8_lossy(&crypt(secret_hash, self.head, &self.sealed)?).into_owned().into())
    }
}

/// Both encrypts and decrypts. The head's nonce makes each key a fresh one, so the counter can start at zero.
fn crypt(secret_hash: B256, head: &str, bytes: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    let key = Hmac::<Sha256>::new_from_slice(secret_hash.as_slice()).ok()?.chain_update(head).finalize().into_bytes();
    let mut bytes = Zeroizing::new(bytes.to_vec());
    ctr::Ctr128BE::<aes::Aes256>::new(&key, &[0; 16].into()).apply_keystream(&mut bytes);
    Some(bytes)
}

impl Service {
    /// The token that stands for this key until the session ends.
    pub(crate) async fn start_session(&self, secret: &str) -> Result<String, Refusal> {
        let caller = self.authenticate(Some(secret)).await?;
        let expires_at = now().saturating_add(SESSION_LIFETIME.as_secs() * 1000);
        Token::write(&caller.id, secret, expires_at).ok_or_else(Refusal::unauthenticated)
    }

    pub(crate) async fn resume_session(&self, token: &str) -> Result<Caller, Refusal> {
        let token = Token::read(token, now()).ok_or_else(Refusal::unauthenticated)?;
        if self.keyring.hash_of(token.credential).is_none() {
            // Another instance may have made it a moment ago.
            self.keyring.refresh(&self.journal).await?;
        }
        let secret = self.keyring.hash_of(token.credential).and_then(|hash| token.secret(hash));
        self.authenticate(secret.as_ref().map(|secret| secret.as_str())).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "kh_0123456789abcdef0123456789abcdef";

    fn opens(token: &str, now: Millis) -> bool {
        Token::read(token, now).and_then(|token| token.secret(hash(SECRET))).is_some_and(|secret| *secret == SECRET)
    }

    #[test]
    fn a_token_opens_until_it_expires_and_cannot_be_prolonged() {
        let token = Token::write("key_1", SECRET, 5_000).unwrap();
        assert!(opens(&token, 4_999));
        assert!(!opens(&token, 5_000));
        assert!(!opens(&token.replace(".5000.", ".9000."), 4_999));
    }

    #[test]
    fn a_token_does_not_show_its_secret() {
        let [one, other] = [(); 2].map(|()| Token::write("key_1", SECRET, 5_000).unwrap());
        assert!(!one.contains(&hex::encode(SECRET)));
        assert_ne!(one.rsplit('.').next(), other.rsplit('.').next());
    }

    #[test]
    fn a_newer_or_malformed_token_is_refused() {
        let newer = Token::write("key_1", SECRET, 5_000).unwrap().replacen("v1", "v2", 1);
        for text in [newer.as_str(), "", "....", "v1.key_1.soon.n.00", "v1.key_1.5000.n.0", SECRET] {
            assert!(Token::read(text, 0).is_none(), "{text}");
        }
    }
}

//! AWS KMS's `Sign`, for a key of spec `ECC_SECG_P256K1`.

use std::time::SystemTime;

use alloy_consensus::crypto::secp256k1::recover_signer;
use alloy_consensus::{SignableTransaction, TxEnvelope, TypedTransaction};
use alloy_primitives::{Address, B256, Signature};
use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{StatusCode, Url};
use sendonce_chain::rpc::http::{Poster, Response};
use serde::Deserialize;

use super::{AwsCredentials, SetupError, SignError};

const MAX_REPLY_BYTES: usize = 64 << 10;
const MAX_ERROR_NAME_CHARS: usize = 64;
const HEADERS: [(&str, &str); 2] =
    [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", "TrentService.Sign")];

#[derive(Clone)]
pub struct KmsKey {
    /// A key id, an ARN or an alias.
    pub key_id: String,
    pub region: String,
    /// The key's address. A signature from any other is refused.
    pub address: Address,
    /// In place of the region's public endpoint.
    pub endpoint: Option<String>,
}

pub struct Kms {
    key: KmsKey,
    credentials: AwsCredentials,
    url: Url,
    poster: Poster,
}

#[derive(Default, Deserialize)]
struct Reply {
    #[serde(rename = "Signature")]
    signature: Option<String>,
    #[serde(rename = "__type")]
    error: Option<String>,
}

impl Kms {
    pub fn new(key: KmsKey, credentials: AwsCredentials) -> Result<Self, SetupError> {
        let invalid = |text: &str| SetupError::Invalid(format!("aws_kms.{text}"));
        let region = &key.region;
        if region.is_empty() || !region.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-') {
            return Err(invalid("region must be a region's name, such as eu-west-1"));
        }
        if key.key_id.is_empty() {
            return Err(invalid("key_id must be a key id, an ARN or an alias"));
        }
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let url = Url::parse(&key.endpoint.clone().unwrap_or_else(|| format!("https://kms.{region}.{domain}/")))
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@'))
            .ok_or_else(|| invalid("endpoint must be an http:// or https:// URL with no user or password"))?;
        Ok(Self { key, credentials, poster: Poster::new(url.clone(), MAX_REPLY_BYTES), url })
    }

    pub async fn sign(&self, tx: &TypedTransaction) -> Result<TxEnvelope, SignError> {
        let digest = tx.signature_hash();
        let body = serde_json::json!({
            "KeyId": self.key.key_id,
            "Message": BASE64_STANDARD.encode(digest),
            "MessageType": "DIGEST",
            "SigningAlgorithm": "ECDSA_SHA_256",
        })
        .to_string();
        let credentials = self.credentials.current(&self.key.region).await?;
        let headers = self.signed_headers(credentials, &body).ok_or_else(|| {
            SignError::Unavailable("the AWS credentials hold characters that a request cannot carry".into())
        })?;
        let response = self.poster.post(headers, body).await;
        let der = signature_in(response.map_err(|error| SignError::Unavailable(error.to_string()))?)?;
        Ok(tx.clone().into_envelope(self.recoverable(&der, digest)?))
    }

    fn signed_headers(&self, credentials: Credentials, body: &str) -> Option<HeaderMap> {
        let identity = credentials.into();
        let params = SigningParams::builder()
            .identity(&identity)
            .region(&self.key.region)
            .name("kms")
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()
            .ok()?;
        let body = SignableBody::Bytes(body.as_bytes());
        let request = SignableRequest::new("POST", self.url.as_str(), HEADERS.into_iter(), body).ok()?;
        let (signed, _) = sign(request, &params.into()).ok()?.into_parts();
        let header = |(name, value): (&str, &str)| {
            let mut value = HeaderValue::from_str(value).ok()?;
            value.set_sensitive(true);
            Some((HeaderName::try_from(name).ok()?, value))
        };
        HEADERS.into_iter().chain(signed.headers()).map(header).collect()
    }

    /// KMS gives either `s` and no parity. Chains take only the low `s`, and the parity is the one that gives our
    /// address.
    fn recoverable(&self, der: &[u8], digest: B256) -> Result<Signature, SignError> {
        let mut signature = secp256k1::ecdsa::Signature::from_der(der)
            .map_err(|_| SignError::BadReply("its signature is not in DER form".into()))?;
        signature.normalize_s();
        let (r_and_s, address) = (signature.serialize_compact(), self.key.address);
        [false, true]
            .map(|parity| Signature::from_bytes_and_parity(&r_and_s, parity))
            .into_iter()
            .find(|signature| recover_signer(signature, digest).is_ok_and(|signer| signer == address))
            .ok_or_else(|| SignError::BadReply(format!("it is not signed by {address}; check key_id and address")))
    }
}

fn signature_in(Response { status, body, .. }: Response) -> Result<Vec<u8>, SignError> {
    let reply: Reply = body.and_then(|body| serde_json::from_slice(&body).ok()).unwrap_or_default();
    if status.is_success() {
        let der = reply.signature.and_then(|text| BASE64_STANDARD.decode(text).ok());
        return der.ok_or_else(|| SignError::BadReply("it holds no signature".into()));
    }
    // Only the error's name is kept: AWS's message can quote the request, session token included.
    let name = reply.error.as_deref().and_then(|name| name.rsplit('#').next()).unwrap_or("no reason given");
    let name: String =
        name.chars().filter(|c| c.is_ascii_alphabetic() || *c == ' ').take(MAX_ERROR_NAME_CHARS).collect();
    let passing = !status.is_client_error() || status == StatusCode::TOO_MANY_REQUESTS || name == "ThrottlingException";
    let why = format!("{name} (HTTP {})", status.as_u16());
    Err(if passing { SignError::Unavailable(why) } else { SignError::Refused(why) })
}

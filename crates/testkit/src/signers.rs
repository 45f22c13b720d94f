//! Doubles of AWS KMS and Web3Signer, written from their published APIs, with switches for faults.

use std::sync::Arc;

use alloy_consensus::{SignableTransaction, TxEip1559, TxLegacy, TypedTransaction};
use alloy_eips::Encodable2718;
use alloy_primitives::{Address, B256, Bytes, Signature, U64, U128, U256, hex, keccak256};
use anyhow::{Context, Result, ensure};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, Mac};
use secp256k1::constants::CURVE_ORDER;
use secp256k1::{Message, PublicKey, SECP256K1, SecretKey, ecdsa};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;

/// The one key that the KMS double knows, and the credentials that it takes.
pub const KMS_KEY_ID: &str = "alias/sendonce-test";
pub const KMS_REGION: &str = "eu-west-1";
pub const AWS_ACCESS_KEY_ID: &str = "AKIDEXAMPLE";
pub const AWS_SECRET_ACCESS_KEY: &str = "not-a-real-secret";
/// Optional; any other token is refused.
pub const AWS_SESSION_TOKEN: &str = "not-a-real-token";

const WEB3SIGNER_DEFAULT_GAS: u64 = 90_000;

#[derive(Clone, Copy, Debug, Default)]
pub struct SignerFaults {
    /// A different valid signature each time.
    pub randomised: bool,
    pub high_s: bool,
    /// KMS sees only a digest, so for any of these it signs another digest.
    pub altered: Option<Alteration>,
    pub wrong_key: bool,
    /// Answers 503.
    pub down: bool,
    /// Keeps each reply until this is switched off.
    pub hold: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alteration {
    Recipient,
    Value,
    Nonce,
    ChainId,
}

/// A signing service on a loopback port, stopped when dropped.
pub struct SignerDouble {
    url: String,
    service: Arc<Service>,
    server: JoinHandle<()>,
}

struct Service {
    key: SecretKey,
    faults: watch::Sender<SignerFaults>,
    calls: watch::Sender<usize>,
}

impl SignerDouble {
    /// `private_key` is in hex.
    pub async fn kms(private_key: &str) -> Result<Self> {
        Self::start(private_key, post(kms)).await
    }

    /// Like the real one, it signs for `chain_id` whatever a request says.
    pub async fn web3signer(private_key: &str, chain_id: u64) -> Result<Self> {
        Self::start(private_key, post(move |service, request| web3signer(service, chain_id, request))).await
    }

    async fn start(private_key: &str, handler: MethodRouter<Arc<Service>>) -> Result<Self> {
        let key = SecretKey::from_byte_array(hex::decode_to_array(private_key)?)?;
        let service = Arc::new(Service { key, faults: watch::Sender::default(), calls: watch::Sender::default() });
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let router = Router::new().route("/", handler).with_state(service.clone());
        let server = tokio::spawn(async move { drop(axum::serve(listener, router).await) });
        Ok(Self { url, service, server })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn address(&self) -> Address {
        self.service.address()
    }

    /// Replaces all the switches. The default is an honest signer, and releases held replies.
    pub fn set(&self, faults: SignerFaults) {
        self.service.faults.send_replace(faults);
    }

    /// Requests received, held and refused ones included.
    pub fn calls(&self) -> usize {
        *self.service.calls.borrow()
    }

    pub async fn wait_for_calls(&self, at_least: usize) {
        let _ = self.service.calls.subscribe().wait_for(|calls| *calls >= at_least).await;
    }
}

impl Drop for SignerDouble {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Service {
    fn address(&self) -> Address {
        let [_tag, point @ ..] = PublicKey::from_secret_key_global(&self.key).serialize_uncompressed();
        Address::from_raw_public_key(&point)
    }

    async fn answer(&self, reply: impl FnOnce(SignerFaults) -> Response) -> Response {
        let faults = *self.faults.borrow();
        self.calls.send_modify(|calls| *calls += 1);
        let response = if faults.down { StatusCode::SERVICE_UNAVAILABLE.into_response() } else { reply(faults) };
        let _ = self.faults.subscribe().wait_for(|faults| !faults.hold).await;
        response
    }

    fn sign(&self, digest: B256, faults: SignerFaults) -> Signature {
        let key = if faults.wrong_key { self.key.negate() } else { self.key };
        let entropy = std::array::from_fn(|_| if faults.randomised { fastrand::u8(..) } else { 0 });
        let (recovery_id, r_and_s) = SECP256K1
            .sign_ecdsa_recoverable_with_noncedata(Message::from_digest(digest.0), &key, &entropy)
            .serialize_compact();
        let low = Signature::from_bytes_and_parity(&r_and_s, recovery_id == ecdsa::RecoveryId::One);
        if faults.high_s { Signature::new(low.r(), U256::from_be_bytes(CURVE_ORDER) - low.s(), !low.v()) } else { low }
    }
}

async fn kms(State(service): State<Arc<Service>>, headers: HeaderMap, body: String) -> Response {
    let reply = |faults| match kms_sign(&service, &headers, &body, faults) {
        Ok(reply) => Json(reply).into_response(),
        // The outermost context is the exception's name. Like AWS, the message quotes the request.
        Err(error) => {
            let reply = json!({ "__type": error.to_string(), "message": format!("{error:#}: {headers:?}") });
            (StatusCode::BAD_REQUEST, Json(reply)).into_response()
        }
    };
    service.answer(reply).await
}

fn kms_sign(service: &Service, headers: &HeaderMap, body: &str, faults: SignerFaults) -> Result<Value> {
    check_sigv4(headers, body).context("InvalidSignatureException")?;
    ensure!(header(headers, "x-amz-target")? == "TrentService.Sign", "UnknownOperationException");
    ensure!(header(headers, "content-type")? == "application/x-amz-json-1.1", "UnknownOperationException");
    let request: Value = serde_json::from_str(body).context("SerializationException")?;
    ensure!(request["KeyId"] == KMS_KEY_ID, "NotFoundException");
    ensure!(request["SigningAlgorithm"] == "ECDSA_SHA_256", "InvalidKeyUsageException");
    let message = request["Message"].as_str().context("ValidationException")?;
    let message = BASE64_STANDARD.decode(message).context("SerializationException")?;
    let digest = match request["MessageType"].as_str() {
        Some("DIGEST") => B256::try_from(message.as_slice()).context("ValidationException")?,
        _ => B256::from_slice(&Sha256::digest(message)),
    };
    let signature = service.sign(faults.altered.map_or(digest, |_| keccak256(digest)), faults);
    let der = ecdsa::Signature::from_compact(&signature.as_bytes()[..64])?.serialize_der();
    Ok(json!({ "KeyId": KMS_KEY_ID, "Signature": BASE64_STANDARD.encode(der), "SigningAlgorithm": "ECDSA_SHA_256" }))
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Result<&'a str> {
    Ok(headers.get(name).with_context(|| format!("no {name} header"))?.to_str()?)
}

/// Works the signature out afresh, without the library that the product signs with.
fn check_sigv4(headers: &HeaderMap, body: &str) -> Result<()> {
    let (authorization, time) = (header(headers, "authorization")?, header(headers, "x-amz-date")?);
    let names = authorization.split(", ").find_map(|part| part.strip_prefix("SignedHeaders=")).context("no headers")?;
    let token = header(headers, "x-amz-security-token").ok();
    ensure!(token.is_none_or(|token| token == AWS_SESSION_TOKEN), "unknown session token");
    for name in ["host", "x-amz-date", "x-amz-target"].into_iter().chain(token.map(|_| "x-amz-security-token")) {
        ensure!(names.split(';').any(|signed| signed == name), "{name} is not signed");
    }
    let lines = names.split(';').map(|name| Ok(format!("{name}:{}\n", header(headers, name)?)));
    let lines = lines.collect::<Result<String>>()?;
    let canonical = format!("POST\n/\n\n{lines}\n{names}\n{}", hex::encode(Sha256::digest(body)));
    let scope = format!("{}/{KMS_REGION}/kms/aws4_request", time.get(..8).context("no date")?);
    let text = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hex::encode(Sha256::digest(canonical)));
    let mut mac = format!("AWS4{AWS_SECRET_ACCESS_KEY}").into_bytes();
    for part in scope.split('/').chain([text.as_str()]) {
        mac = Hmac::<Sha256>::new_from_slice(&mac)?.chain_update(part).finalize().into_bytes().to_vec();
    }
    let expected = format!(
        "AWS4-HMAC-SHA256 Credential={AWS_ACCESS_KEY_ID}/{scope}, SignedHeaders={names}, Signature={}",
        hex::encode(mac)
    );
    ensure!(authorization == expected, "the signature does not match");
    Ok(())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TransactionRequest {
    from: Address,
    to: Option<Address>,
    gas: Option<U64>,
    nonce: U64,
    #[serde(default)]
    value: U256,
    #[serde(default, alias = "input")]
    data: Bytes,
    gas_price: Option<U128>,
    max_fee_per_gas: Option<U128>,
    max_priority_fee_per_gas: Option<U128>,
}

async fn web3signer(State(service): State<Arc<Service>>, chain_id: u64, Json(call): Json<Value>) -> Response {
    let reply = |faults| {
        let error = |code: i32, message| json!({ "jsonrpc": "2.0", "id": call["id"], "error": { "code": code, "message": message } });
        let reply = match <[TransactionRequest; 1]>::deserialize(&call["params"]) {
            _ if call["method"] != "eth_signTransaction" => error(-32601, "Method not found"),
            Err(_) => error(-32602, "Invalid params"),
            Ok([request]) if request.from != service.address() => {
                error(-32000, "No unlocked account matches the Sender")
            }
            Ok([request]) => {
                let tx = transaction(request, chain_id, faults);
                let signature = service.sign(tx.signature_hash(), faults);
                let raw = hex::encode_prefixed(tx.into_envelope(signature).encoded_2718());
                json!({ "jsonrpc": "2.0", "id": call["id"], "result": raw })
            }
        };
        Json(reply).into_response()
    };
    service.answer(reply).await
}

fn transaction(mut request: TransactionRequest, mut chain_id: u64, faults: SignerFaults) -> TypedTransaction {
    match faults.altered {
        Some(Alteration::Recipient) => request.to = Some(Address::repeat_byte(0xba)),
        Some(Alteration::Value) => request.value += U256::ONE,
        Some(Alteration::Nonce) => request.nonce += U64::ONE,
        Some(Alteration::ChainId) => chain_id += 1,
        None => {}
    }
    let (nonce, to, value, input) = (request.nonce.to(), request.to.into(), request.value, request.data);
    let gas_limit = request.gas.map_or(WEB3SIGNER_DEFAULT_GAS, |gas| gas.to());
    match request.max_fee_per_gas.zip(request.max_priority_fee_per_gas) {
        Some((cap, tip)) => TypedTransaction::Eip1559(TxEip1559 {
            chain_id,
            nonce,
            gas_limit,
            max_fee_per_gas: cap.to(),
            max_priority_fee_per_gas: tip.to(),
            to,
            value,
            input,
            access_list: Default::default(),
        }),
        None => {
            let gas_price = request.gas_price.unwrap_or_default().to();
            TxLegacy { chain_id: Some(chain_id), nonce, gas_price, gas_limit, to, value, input }.into()
        }
    }
}

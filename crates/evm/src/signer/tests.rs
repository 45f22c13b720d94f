use alloy_consensus::{TxEip1559, TxEip2930, TxLegacy};
use alloy_eips::Decodable2718;
use alloy_primitives::{U256, hex};
use sendonce_testkit::signers::*;

use super::*;

/// The key of EIP-155's example.
const KEY: &str = "0x4646464646464646464646464646464646464646464646464646464646464646";
const CHAIN_ID: u64 = 1;

fn legacy(nonce: u64) -> TxLegacy {
    TxLegacy {
        chain_id: Some(CHAIN_ID),
        nonce,
        gas_price: 20_000_000_000,
        gas_limit: 21_000,
        to: Address::repeat_byte(0x35).into(),
        value: U256::from(10u64.pow(18)),
        input: Bytes::new(),
    }
}

/// Legacy and EIP-1559 by turns.
fn transactions(count: u64) -> Vec<TypedTransaction> {
    let dynamic = |nonce| TxEip1559 {
        chain_id: CHAIN_ID,
        nonce,
        gas_limit: 60_000,
        max_fee_per_gas: 30,
        max_priority_fee_per_gas: 2,
        to: Address::repeat_byte(7).into(),
        input: vec![1, 2, 3].into(),
        ..TxEip1559::default()
    };
    (0..count).map(|nonce| if nonce % 2 == 0 { legacy(nonce).into() } else { dynamic(nonce).into() }).collect()
}

fn local() -> Signer {
    Signer::local(LocalKey::from_hex(KEY).unwrap())
}

fn kms_key(double: &SignerDouble) -> KmsKey {
    let endpoint = Some(double.url().into());
    KmsKey { key_id: KMS_KEY_ID.into(), region: KMS_REGION.into(), address: double.address(), endpoint }
}

fn credentials() -> AwsCredentials {
    AwsCredentials::new(AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, Some(AWS_SESSION_TOKEN))
}

async fn kms() -> (SignerDouble, Signer) {
    let double = SignerDouble::kms(KEY).await.unwrap();
    let signer = Signer::aws_kms(kms_key(&double), credentials()).unwrap();
    (double, signer)
}

async fn web3signer() -> (SignerDouble, Signer) {
    let double = SignerDouble::web3signer(KEY, CHAIN_ID).await.unwrap();
    let signer = Signer::web3signer(double.url(), double.address()).unwrap();
    (double, signer)
}

async fn assert_signs(signer: &Signer, count: u64) -> Vec<B256> {
    let results = signer.sign(transactions(count)).await;
    assert_eq!(results.len() as u64, count);
    let check = |(result, asked): (Result<SignedTx, SignError>, TypedTransaction)| {
        let SignedTx { hash, raw } = result.unwrap();
        let decoded = TxEnvelope::decode_2718_exact(&raw).unwrap();
        assert_eq!(decoded.recover_signer().unwrap(), signer.address());
        assert_eq!(*decoded.tx_hash(), hash);
        assert_eq!(decoded.into_typed_transaction(), asked);
        hash
    };
    results.into_iter().zip(transactions(count)).map(check).collect()
}

async fn errors(signer: &Signer, count: u64) -> Vec<SignError> {
    let errors: Vec<_> = signer.sign(transactions(count)).await.into_iter().map(Result::unwrap_err).collect();
    assert_eq!(errors.len() as u64, count);
    errors
}

#[tokio::test]
async fn a_local_key_gives_the_bytes_of_eip_155s_example() {
    let expected = hex!(
        "f86c098504a817c800825208943535353535353535353535353535353535353535880de0b6b3a76400008025a028ef61340bd939bc"
        "2195fe537567866003e1a15d3c71ff63e1590620aa636276a067cbe9d8997f761aecb703304b3800ccf555c9f3dc64214b297fb196"
        "6a3b6d83"
    );
    assert_eq!(local().sign(vec![legacy(9).into()]).await[0].as_ref().unwrap().raw[..], expected);
}

#[tokio::test]
async fn every_signer_signs_both_kinds_in_order() {
    assert_signs(&local(), 200).await;
    for (double, signer) in [kms().await, web3signer().await] {
        assert_eq!(signer.address(), local().address());
        assert_signs(&signer, 40).await;
        assert_eq!(double.calls(), 40);
    }
}

#[tokio::test]
async fn transactions_that_could_be_replayed_or_are_of_another_type_are_not_signed() {
    let (double, remote) = kms().await;
    for signer in [local(), remote] {
        let txs = vec![TxLegacy { chain_id: None, ..legacy(0) }.into(), TxEip2930::default().into()];
        assert_eq!(signer.sign(txs).await, vec![Err(SignError::Unsupported); 2]);
    }
    assert_eq!(double.calls(), 0);
}

#[test]
fn a_generated_key_comes_back_from_its_keystore() {
    let directory = tempfile::tempdir().unwrap();
    let (path, password, key) = (directory.path().join("key.json"), "secret".into(), LocalKey::generate());
    assert_ne!(key.address(), LocalKey::generate().address());
    key.write_keystore(&path, &password).unwrap();
    assert_eq!(LocalKey::from_keystore(&path, &password).unwrap().address(), key.address());
}

#[test]
fn bad_keys_are_refused_without_being_quoted() {
    for text in [&KEY[..64], &"zz".repeat(32), &"00".repeat(32), &"ff".repeat(32)] {
        let error = LocalKey::from_hex(text).unwrap_err().to_string();
        assert!(error.contains("private key") && !error.contains(&text[4..12]), "{error}");
    }
    assert_eq!(LocalKey::from_hex(&format!("{}\n", &KEY[2..])).unwrap().address(), local().address());
}

#[tokio::test]
async fn a_signature_that_differs_each_time_is_accepted() {
    for (double, signer) in [kms().await, web3signer().await] {
        double.set(SignerFaults { randomised: true, ..SignerFaults::default() });
        assert_ne!(assert_signs(&signer, 2).await, assert_signs(&signer, 2).await);
    }
}

#[tokio::test]
async fn a_high_s_from_kms_is_lowered() {
    let (double, signer) = kms().await;
    let low = assert_signs(&signer, 20).await;
    double.set(SignerFaults { high_s: true, ..SignerFaults::default() });
    assert_eq!(assert_signs(&signer, 20).await, low);
}

#[tokio::test]
async fn a_high_s_from_web3signer_is_discarded() {
    let (double, signer) = web3signer().await;
    double.set(SignerFaults { high_s: true, ..SignerFaults::default() });
    assert!(errors(&signer, 2).await.iter().all(|error| matches!(error, SignError::BadReply(_))));
}

#[tokio::test]
async fn another_transaction_or_another_key_is_discarded() {
    let altered = [Alteration::Recipient, Alteration::Value, Alteration::Nonce, Alteration::ChainId]
        .map(|alteration| SignerFaults { altered: Some(alteration), ..SignerFaults::default() });
    for (double, signer) in [kms().await, web3signer().await] {
        for faults in altered.into_iter().chain([SignerFaults { wrong_key: true, ..SignerFaults::default() }]) {
            double.set(faults);
            for error in errors(&signer, 2).await {
                assert!(matches!(error, SignError::BadReply(_)), "{signer:?} {faults:?}: {error}");
            }
        }
    }
}

#[tokio::test]
async fn a_dead_signer_is_not_asked_for_every_transaction_and_is_used_again() {
    for (double, signer) in [kms().await, web3signer().await] {
        double.set(SignerFaults { down: true, ..SignerFaults::default() });
        assert!(errors(&signer, 200).await.iter().all(|error| matches!(error, SignError::Unavailable(_))));
        assert!(double.calls() <= REMOTE_CALLS_IN_FLIGHT);
        double.set(SignerFaults::default());
        let recovered = async {
            while signer.sign(transactions(1)).await[0].is_err() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        timeout(Duration::from_secs(60), recovered).await.unwrap();
    }
}

#[tokio::test]
async fn a_held_reply_times_out_or_arrives_when_released() {
    for (double, signer) in [kms().await, web3signer().await] {
        double.set(SignerFaults { hold: true, ..SignerFaults::default() });
        let patient = signer.clone();
        let signing = tokio::spawn(async move { assert_signs(&patient, 40).await });
        double.wait_for_calls(REMOTE_CALLS_IN_FLIGHT).await;
        assert_eq!(double.calls(), REMOTE_CALLS_IN_FLIGHT);
        let hasty = signer.with_timeout(Duration::from_millis(50));
        assert_eq!(errors(&hasty, 1).await, [SignError::Unavailable("no answer in time".into())]);
        double.set(SignerFaults::default());
        signing.await.unwrap();
    }
}

#[tokio::test]
async fn refusals_give_the_reason_and_no_credential() {
    let (double, _) = kms().await;
    let wrong_secret = AwsCredentials::new(AWS_ACCESS_KEY_ID, "wrong", Some(AWS_SESSION_TOKEN));
    for (key, credentials, reason) in [
        (kms_key(&double), wrong_secret, "InvalidSignatureException"),
        (KmsKey { region: "us-east-1".into(), ..kms_key(&double) }, credentials(), "InvalidSignatureException"),
        (KmsKey { key_id: "other".into(), ..kms_key(&double) }, credentials(), "NotFoundException"),
    ] {
        let signer = Signer::aws_kms(key, credentials).unwrap();
        assert_eq!(errors(&signer, 1).await, [SignError::Refused(format!("{reason} (HTTP 400)"))]);
    }
    let (double, _) = web3signer().await;
    let stranger = Signer::web3signer(double.url(), Address::repeat_byte(1)).unwrap();
    assert!(matches!(&errors(&stranger, 1).await[0], SignError::Refused(why) if why.contains("No unlocked account")));
}

#[tokio::test]
async fn bad_settings_name_the_field() {
    let (double, _) = kms().await;
    for (key, field) in [
        (KmsKey { region: "eu west/".into(), ..kms_key(&double) }, "aws_kms.region"),
        (KmsKey { key_id: String::new(), ..kms_key(&double) }, "aws_kms.key_id"),
        (KmsKey { endpoint: Some("localhost:1".into()), ..kms_key(&double) }, "aws_kms.endpoint"),
    ] {
        assert!(Signer::aws_kms(key, credentials()).unwrap_err().to_string().starts_with(field));
    }
    assert!(Signer::web3signer("nonsense", Address::ZERO).unwrap_err().to_string().starts_with("web3signer.url"));
}

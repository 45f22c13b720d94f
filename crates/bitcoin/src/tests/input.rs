//! Requests, settings and descriptors, with no node.

use bdk_wallet::bitcoin::bip32::{Xpriv, Xpub};
use bdk_wallet::bitcoin::secp256k1::Secp256k1;
use sendonce_core::{Decimal, U256};

use super::*;
use crate::DescriptorError;

const SEGWIT: &str = "bc1qw508d6qejxtdg4y5r3zarvary0c5xw7kv8f3t4";
const UNUSED_URL: &str = "http://127.0.0.1:1";

fn chain(network: &str) -> Arc<BitcoinChain> {
    BitcoinChain::new(settings(network, &[UNUSED_URL])).unwrap()
}

fn refused(request: Request) -> String {
    match chain("mainnet").parse(&request, None) {
        Err(problem @ Problem::Invalid { .. }) => problem.to_string(),
        _ => panic!("{request:?} was not refused"),
    }
}

#[test]
fn bad_input_names_its_field() {
    let testnet = "tb1qw508d6qejxtdg4y5r3zarvary0c5xw7kxpjzsx";
    let future_version = "bc1zw508d6qejxtdg4y5r3zarvaryvaxxpcs";
    let good = || transfer(SEGWIT, "1");
    for (request, start) in [
        (transfer(testnet, "1"), "recipientAddress: is an address of another network"),
        (transfer(&SEGWIT.replace("t4", "t5"), "1"), "recipientAddress: is not a Bitcoin address"),
        (transfer("0x00000000000000000000000000000000000000aa", "1"), "recipientAddress: is not a Bitcoin address"),
        (transfer(future_version, "1"), "recipientAddress: is of a type that anyone could spend"),
        (transfer("bc1pfeessrawgf", "1"), "recipientAddress: is of a type that anyone could spend"),
        (transfer(SEGWIT, "0.00000293"), "amount: is dust, which nodes do not relay: this address takes 0.00000294"),
        (transfer("1BgGZ9tcN4rm9KBzDn7KprQz87SZ26SAMH", "0.00000545"), "amount: is dust"),
        (transfer(SEGWIT, "0"), "amount: is dust"),
        (transfer(SEGWIT, "0.100000001"), "amount: has more than 8 decimal places"),
        (transfer(SEGWIT, "-1"), "amount: must not be negative"),
        (transfer(SEGWIT, "21000001"), "amount: is more than"),
        (TransferRequest { token_address: Some("0x01".into()), ..good() }, "tokenAddress: is for EVM"),
        (TransferRequest { priority_fee_gwei: Some("1".into()), ..good() }, "priorityFeeGwei: is for EVM"),
        (TransferRequest { guard: true, ..good() }, "guard: is for EVM"),
    ] {
        let message = refused(Request::Transfer(Box::new(request)));
        assert!(message.starts_with(start), "{message}");
    }
    assert!(refused(Request::ContractCall(Box::default())).starts_with("chainId: names a Bitcoin chain"));
}

#[tokio::test]
async fn spelling_changes_neither_the_meaning_nor_the_action() {
    let chain = chain("mainnet");
    let meaning = |to: &str, amount| {
        chain.clone().parse(&Request::Transfer(Box::new(transfer(to, amount))), None).unwrap().meaning().unwrap()
    };
    assert_eq!(meaning(SEGWIT, "0.1"), meaning(&SEGWIT.to_uppercase(), "0.10"));
    assert_ne!(meaning(SEGWIT, "0.1"), meaning(SEGWIT, "0.10000001"));
    let action = action(&chain, transfer(&SEGWIT.to_uppercase(), "0.00000294")).await.unwrap();
    assert_eq!((action.to.as_str(), action.value), (SEGWIT, U256::from(294)));
    assert_eq!(action.data.to_string(), "0x0014751e76e8199196d454941c45d1b3a323f1433bd6");
}

#[test]
fn bad_settings_name_their_key() {
    let good = || settings("mainnet", &[UNUSED_URL]);
    let rate = |text| Decimal::parse(text).ok();
    for (settings, key) in [
        (settings("testnet3", &[UNUSED_URL]), "bitcoin"),
        (settings("mainnet", &[]), "rpc"),
        (BitcoinSettings { confirmations: Some(0), ..good() }, "confirmations"),
        (BitcoinSettings { finality_depth: Some(u64::MAX), ..good() }, "finality_depth"),
        (BitcoinSettings { confirmation_target: Some(1_009), ..good() }, "confirmation_target"),
        (BitcoinSettings { min_fee_sat_vb: rate("0.0001"), ..good() }, "min_fee_sat_vb"),
        (BitcoinSettings { max_fee_sat_vb: rate("0.5"), ..good() }, "max_fee_sat_vb"),
    ] {
        assert_eq!(BitcoinChain::new(settings).err().unwrap().key, key);
    }
    let deep = BitcoinSettings { confirmations: Some(9), max_fee_sat_vb: rate("12.5"), ..good() };
    let chain = BitcoinChain::new(deep).unwrap();
    assert_eq!((chain.config.finality_depth, chain.info().fee_cap), (9, 12_500));
}

#[test]
fn the_first_addresses_are_those_of_bip_84_and_bip_86() {
    let root = "xprv9s21ZrQH143K3GJpoapnV8SFfukcVBSfeCficPSGfubmSFDxo1kuHnLisriDvSnRRuL2Qrg5ggqHKNVpxR86QEC8w35uxmGoggxtQTPvfUu";
    let address = |descriptor: String| BitcoinWallet::new(chain("mainnet"), descriptor.into()).unwrap().address();
    assert_eq!(address(format!("wpkh({root}/84h/0h/0h/<0;1>/*)")), "bc1qcr8te4kr609gcawutmrza0j4xv80jy8z306fyu");
    assert_eq!(
        address(format!("tr({root}/86'/0'/0'/0/*)\n")),
        "bc1p5cyxnuxmeuwuvkwfem96lqzszd02n6xdcjrs20cac6yqjjwudpxqkedrcr"
    );
}

#[test]
fn a_descriptor_that_cannot_be_used_is_refused() {
    let key = Xpriv::new_master(Network::Regtest, &[7; 32]).unwrap();
    let public = Xpub::from_priv(&Secp256k1::new(), &key);
    let mainnet = generate_descriptor("mainnet").unwrap().expose_secret().to_owned();
    for (descriptor, error) in [
        (key.to_string(), DescriptorError::Unreadable),
        (format!("wpkh({key}/0/*)#00000000"), DescriptorError::Unreadable),
        (format!("pkh({key})"), DescriptorError::Unsupported),
        (format!("tr({key}/0,pk({key}/1))"), DescriptorError::Unsupported),
        (format!("wpkh({public}/0/*)"), DescriptorError::NoPrivateKey),
        (format!("wpkh({key}/0/*h)"), DescriptorError::UnsupportedRange),
        (format!("wpkh({key}/<0;1;2>/*)"), DescriptorError::UnsupportedRange),
        (mainnet, DescriptorError::WrongNetwork),
    ] {
        assert_eq!(BitcoinWallet::new(chain("regtest"), descriptor.into()).err(), Some(error));
    }
}

#[test]
fn a_checkpoint_from_a_newer_version_is_refused() {
    let wallet = BitcoinWallet::new(chain("regtest"), one_key("wpkh").into()).unwrap();
    let refusal = wallet.open(&[Checkpoint { whole: true, body: json!({"version": 2}) }]).err().unwrap();
    assert!(refusal.contains("newer"), "{refusal}");
}

//! Addresses in their one canonical spelling.

use alloy_primitives::Address;
use bdk_wallet::bitcoin::{self, Network};
use sendonce_client::wire::Chain;

pub(super) fn canonical(text: &str, chain: &Chain) -> Result<String, String> {
    // Spreadsheets are told with a leading apostrophe that a cell is not a number.
    let text = text.trim_start_matches('\'');
    match chain.bitcoin_network.as_deref() {
        Some(network) => on_bitcoin(text, network),
        None => on_evm(text, chain.chain_id.unwrap_or_default()),
    }
}

fn on_evm(text: &str, chain_id: u64) -> Result<String, String> {
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")).unwrap_or_default();
    if digits.len() != 40 || digits.parse::<Address>().is_err() {
        return Err("is not an address (0x and 40 hex digits)".into());
    }
    let address = sendonce_evm::abi::address(&format!("0x{digits}"), chain_id)?;
    if address.is_zero() {
        return Err("is the zero address".into());
    }
    Ok(address.to_checksum(None))
}

fn on_bitcoin(text: &str, network_name: &str) -> Result<String, String> {
    let network = if network_name == "mainnet" { Ok(Network::Bitcoin) } else { network_name.parse() };
    let network =
        network.map_err(|_| format!("cannot be checked, as the Bitcoin network {network_name} is unknown"))?;
    let address = text.parse::<bitcoin::Address<_>>().map_err(|_| "is not a Bitcoin address, or is mistyped")?;
    Ok(address.require_network(network).map_err(|_| format!("is not an address on {network_name}"))?.to_string())
}

/// Whether the text holds something that was probably meant as an address of any chain, valid or not.
pub(super) fn appears_in(text: &str) -> bool {
    text.split(|character: char| !character.is_ascii_alphanumeric()).any(|word| {
        (26..=62).contains(&word.len())
            && word.contains(|character: char| character.is_ascii_digit())
            && word.contains(|character: char| character.is_ascii_alphabetic())
    })
}

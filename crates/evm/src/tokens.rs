//! The tokens that a chain's configuration names, and their check against the chain.

use alloy_primitives::{Address, Bytes, address};
use sendonce_chain::rpc::{Call, decode};
use sendonce_chain::{NamedToken, Problem, SettingsError};
use sendonce_core::NATIVE;
use serde_json::Value;

use crate::abi;
use crate::network::Network;

const MAX_NAME_CHARS: usize = 32;

/// The USDC that Circle issues on a well-known chain.
pub fn usdc(chain_id: u64) -> Option<Address> {
    Some(match chain_id {
        1 => address!("0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"),
        11_155_111 => address!("0x1c7D4B196Cb0C7B01d743Fbc6116a902379C7238"),
        8_453 => address!("0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913"),
        84_532 => address!("0x036CbD53842c5426634e7929541eC2318f3dCF7e"),
        10 => address!("0x0b2C639c533813f4Aa9D7837CAf62653d097Ff85"),
        11_155_420 => address!("0x5fd84259d66Cd46123540766Be93DFE6D43130D7"),
        42_161 => address!("0xaf88d065e77c8cC2239327C5EDb3A432268e5831"),
        421_614 => address!("0x75faf114eafb1BDbe2F0316DF893fd58CE46AA4d"),
        137 => address!("0x3c499c542cEF5E3811e1192ce70d8cC03d5c3359"),
        80_002 => address!("0x41E94Eb019C0762f9Bfcf9Fb1E58725BfB0e7582"),
        _ => return None,
    })
}

/// Checks the names, and gives the addresses their canonical spelling.
pub(crate) fn read(written: &[NamedToken], chain_id: u64, coin: &str) -> Result<Vec<NamedToken>, SettingsError> {
    let mut tokens: Vec<NamedToken> = Vec::new();
    for token in written {
        let name = &token.name;
        let fault = |why: &str| SettingsError::new("tokens", format!("{name}: {why}"));
        let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter));
        if !is_plain || name.len() > MAX_NAME_CHARS || looks_like_address(name) {
            return Err(fault(&format!(
                "a name has up to {MAX_NAME_CHARS} letters, digits, dots and dashes, and no 0x"
            )));
        }
        if [NATIVE, coin].iter().any(|reserved| reserved.eq_ignore_ascii_case(name)) {
            return Err(fault("that name means the chain's coin; choose another"));
        }
        let address = abi::address(&token.address, chain_id).map_err(|why| fault(&format!("the address {why}")))?;
        let address = format!("{address:#x}");
        if let Some(twin) =
            tokens.iter().find(|known| known.name.eq_ignore_ascii_case(name) || known.address == address)
        {
            return Err(fault(&format!("it has the name or the address of {}; keep one of them", twin.name)));
        }
        tokens.push(NamedToken { address, ..token.clone() });
    }
    Ok(tokens)
}

pub(crate) fn looks_like_address(text: &str) -> bool {
    text.len() > MAX_NAME_CHARS || text.to_ascii_lowercase().starts_with("0x")
}

impl Network {
    /// See [`sendonce_chain::Chain::check_token`]. A mere doubt is `Unavailable`.
    pub(crate) async fn check_token(
        &self,
        NamedToken { name, low_balance, .. }: &NamedToken,
        token: Address,
    ) -> Result<(), Problem> {
        let facts = match self.contracts.token(name, token).await {
            // Circle's address is no slip of the pen, so a chain that lacks it is a stand-in for the real one.
            Err(no_code @ Problem::Invalid { .. })
                if usdc(self.chain_id) == Some(token) || !self.all_lack(token).await =>
            {
                return Err(Problem::Unavailable(no_code.to_string()));
            }
            facts => facts?,
        };
        if facts.is_nft {
            return Err(Problem::invalid(name, format!("{token} is an NFT, and no ERC-20 token")));
        }
        let Some(decimals) = facts.decimals else {
            return Err(Problem::invalid(name, format!("{token} states no decimals: check the address and the chain")));
        };
        if let Some(Err(why)) = low_balance.as_ref().map(|mark| mark.to_units(decimals)) {
            return Err(Problem::invalid(name, format!("its low_balance {why}")));
        }
        match facts.symbol.filter(|symbol| !symbol.eq_ignore_ascii_case(name)) {
            Some(symbol) => Err(Problem::Unavailable(format!("{name}: {token} calls itself {symbol}"))),
            None => Ok(()),
        }
    }

    /// A node that is still syncing has not reached every contract.
    async fn all_lack(&self, token: Address) -> bool {
        let calls = [Call::new("eth_getCode", (token, "latest")), Call::new("eth_syncing", ()).optional()];
        let answers = self.providers.all(&calls).await;
        answers.len() == self.providers.list().len()
            && answers.iter().all(|(_, replies)| match replies.as_slice() {
                [code, syncing] => {
                    decode::<Bytes>(code).is_ok_and(|code| code.is_empty())
                        && !decode::<Value>(syncing).is_ok_and(|syncing| syncing.is_object())
                }
                _ => false,
            })
    }
}

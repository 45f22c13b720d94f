//! What has been learnt about contracts: that they exist, and how a token counts.

use std::time::{Duration, Instant};

use alloy_primitives::{Address, Bytes, U256, hex};
use alloy_sol_types::{SolCall, sol};
use hashlink::LruCache;
use parking_lot::Mutex;
use sendonce_chain::Problem;
use sendonce_chain::rpc::{Call, Coalescer, SharedReply};

use super::transaction::{Trial, number_at, outcome};
use super::unavailable;
use crate::abi::{self, Sort, WORD};
use crate::node::decode_at;

const MAX_CACHED_CONTRACTS: usize = 1_024;
/// A proxy can be upgraded, or initialised late.
const CACHE_LIFETIME: Duration = Duration::from_secs(600);
const MAX_SYMBOL_CHARS: usize = 32;
const ERC721_INTERFACE: [u8; 4] = hex!("80ac58cd");

sol! {
    function decimals();
    function symbol();
    function supportsInterface(bytes4 id);
}

#[derive(Clone, Debug)]
pub struct TokenFacts {
    pub decimals: Option<u8>,
    pub symbol: Option<String>,
    /// Says that it is an ERC-721, and has no decimals. A hybrid that has them is counted as a token.
    pub is_nft: bool,
}

/// Only what exists is remembered, so a contract is found as soon as it is deployed.
pub struct Contracts {
    coalescer: Coalescer,
    with_code: Recent<()>,
    tokens: Recent<TokenFacts>,
}

impl Contracts {
    pub fn new(coalescer: Coalescer) -> Self {
        Self { coalescer, with_code: Recent::new(), tokens: Recent::new() }
    }

    /// A call to an address with no code succeeds and does nothing. Each comes with the field that names it.
    pub async fn require_code(&self, contracts: &[(String, Address)]) -> Result<(), Problem> {
        let unknown: Vec<_> = contracts.iter().filter(|(_, address)| self.with_code.get(*address).is_none()).collect();
        if unknown.is_empty() {
            return Ok(());
        }
        let replies = self.coalescer.ask(unknown.iter().map(|(_, address)| get_code(*address)).collect()).await;
        unknown
            .iter()
            .enumerate()
            .try_for_each(|(index, (field, address))| self.read_code(field, *address, &replies, index))
    }

    pub fn known_token(&self, token: Address) -> Option<TokenFacts> {
        self.tokens.get(token)
    }

    pub async fn token(&self, field: &str, token: Address) -> Result<TokenFacts, Problem> {
        if let Some(facts) = self.tokens.get(token) {
            return Ok(facts);
        }
        let is_erc721 = supportsInterfaceCall { id: ERC721_INTERFACE.into() }.abi_encode();
        let views = [decimalsCall.abi_encode(), symbolCall.abi_encode(), is_erc721];
        let calls = [get_code(token)].into_iter().chain(views.map(|data| Trial::view(token, data).call()));
        let replies = self.coalescer.ask(calls.collect()).await;
        self.read_code(field, token, &replies, 0)?;
        let returned = |index| outcome::<Bytes>(&replies, index).map(Result::unwrap_or_default);
        let decimals = number_at(&returned(1)?, 0).and_then(|number| number.try_into().ok());
        let is_nft = decimals.is_none() && number_at(&returned(3)?, 0) == Some(U256::ONE);
        let facts = TokenFacts { decimals, symbol: read_symbol(&returned(2)?), is_nft };
        self.tokens.insert(token, facts.clone());
        Ok(facts)
    }

    fn read_code(&self, field: &str, address: Address, replies: &[SharedReply], index: usize) -> Result<(), Problem> {
        if decode_at::<Bytes>(replies, index).map_err(unavailable)?.is_empty() {
            return Err(Problem::invalid(
                field,
                format!("{address} has no code on this chain: check the address and the chain"),
            ));
        }
        self.with_code.insert(address, ());
        Ok(())
    }
}

fn get_code(address: Address) -> Call {
    Call::new("eth_getCode", (address, "latest"))
}

/// Early tokens, such as MKR, return a `bytes32`.
fn read_symbol(data: &[u8]) -> Option<String> {
    if data.len() == WORD {
        return short_symbol(&String::from_utf8_lossy(data));
    }
    let function = abi::TOKEN.by_selector(Sort::Function, &symbolCall::SELECTOR)?;
    short_symbol(abi::decode_result(&function.outputs, data)?.as_str()?)
}

pub fn short_symbol(text: &str) -> Option<String> {
    let symbol: String = text.chars().filter(|c| !c.is_control()).take(MAX_SYMBOL_CHARS).collect();
    Some(symbol).filter(|symbol| !symbol.is_empty())
}

struct Recent<T>(Mutex<LruCache<Address, (Instant, T)>>);

impl<T: Clone> Recent<T> {
    fn new() -> Self {
        Self(Mutex::new(LruCache::new(MAX_CACHED_CONTRACTS)))
    }

    fn get(&self, address: Address) -> Option<T> {
        self.0.lock().get(&address).filter(|(at, _)| at.elapsed() < CACHE_LIFETIME).map(|(_, value)| value.clone())
    }

    fn insert(&self, address: Address, value: T) {
        self.0.lock().insert(address, (Instant::now(), value));
    }
}

#[cfg(test)]
mod tests {
    use alloy_primitives::B256;
    use alloy_sol_types::SolValue;

    use super::*;

    #[test]
    fn a_symbol_is_one_short_line_in_either_encoding() {
        assert_eq!(read_symbol(B256::right_padding_from(b"MKR").as_slice()).unwrap(), "MKR");
        assert_eq!(read_symbol(&"A\n".repeat(500).abi_encode()).unwrap(), "A".repeat(MAX_SYMBOL_CHARS));
        assert_eq!(read_symbol(&[]), None);
    }
}

//! Finds the function that a request names, and encodes the call.

use std::sync::Arc;

use alloy_primitives::{Address, B256, Bytes};
use sendonce_chain::Problem;
use sendonce_client::wire::EmbeddedJson;
use serde::de::IgnoredAny;

use super::EvmChain;
use crate::abi::{self, Abi, Item, MAX_CALLDATA_BYTES, Sort, excerpt};

/// The most overloads that an error lists.
const MAX_CANDIDATES: usize = 16;

/// The fields that describe a call, wherever in a request they are.
pub struct Fields<'a> {
    /// What goes before their names in errors, such as `action.`.
    pub prefix: &'a str,
    pub contract: &'a str,
    pub arguments: Option<&'a EmbeddedJson>,
    pub abi: Option<&'a EmbeddedJson>,
}

pub struct Encoded {
    pub to: Address,
    pub data: Bytes,
    /// None for raw calldata that no ABI knows.
    pub function: Option<Arc<Item>>,
    /// The request's ABI, then the registered one.
    pub abis: Vec<Arc<Abi>>,
    pub uses_work_id: bool,
}

impl Fields<'_> {
    pub fn encode(&self, chain: &EvmChain, name: &str, work_id: Option<B256>) -> Result<Encoded, Problem> {
        let (to, abis) = self.target(chain)?;
        let arguments = text(self.arguments).unwrap_or("[]");
        let function = match text(self.abi) {
            Some(_) => in_given_abi(abis.iter().take(1), name.trim(), arguments),
            None => find_function(abis.iter().chain([&*abi::TOKEN]), name.trim(), Some(arguments)).and_then(|found| {
                found.ok_or_else(|| {
                    let name = excerpt(name);
                    format!(
                        "no known ABI has \"{name}\". Pass the contract's `abi`, register it in the configuration, or \
                         write a full signature such as pay(address,uint256) or count() view returns (uint256)"
                    )
                })
            }),
        };
        let function = function.map_err(|why| self.invalid("functionName", why))?;
        let calldata = abi::encode_call(&function, arguments, work_id, chain.network.chain_id)
            .map_err(|why| self.invalid("functionArgs", why))?;
        Ok(Encoded { to, data: calldata.bytes, function: Some(function), abis, uses_work_id: calldata.uses_work_id })
    }

    /// The bytes are sent as they are. An ABI that knows them only says whether they are a read, and decodes.
    pub fn raw(&self, chain: &EvmChain, data: &str) -> Result<Encoded, Problem> {
        let (to, abis) = self.target(chain)?;
        if data.len() > "0x".len() + 2 * MAX_CALLDATA_BYTES {
            return Err(self.invalid("data", format!("is over the limit of {MAX_CALLDATA_BYTES} bytes")));
        }
        let data = abi::hex_bytes(data).map_err(|why| self.invalid("data", why))?;
        if data.len() < 4 {
            return Err(self.invalid("data", "must begin with a 4-byte selector. To send coin alone, use a transfer"));
        }
        let function =
            abis.iter().chain([&*abi::TOKEN]).find_map(|abi| abi.by_selector(Sort::Function, &data)).cloned();
        Ok(Encoded { to, data: data.into(), function, abis, uses_work_id: false })
    }

    fn target(&self, chain: &EvmChain) -> Result<(Address, Vec<Arc<Abi>>), Problem> {
        let to = chain
            .contract(self.contract)
            .map_err(|why| Problem::invalid(format!("{}contractAddress", self.prefix), why))?;
        let given = text(self.abi).map(Abi::cached).transpose().map_err(|why| self.invalid("abi", why))?;
        Ok((to, given.into_iter().chain(chain.registered.get(&to).cloned()).collect()))
    }

    fn invalid(&self, field: &str, message: impl ToString) -> Problem {
        Problem::invalid(format!("{}{field}", self.prefix), message)
    }
}

/// Clients send an empty string for a field that they have no use for.
pub fn text(json: Option<&EmbeddedJson>) -> Option<&str> {
    json.map(EmbeddedJson::as_str).filter(|text| !text.trim().is_empty())
}

/// A function that the request's own ABI lacks is a mistake, even when it is named in full.
fn in_given_abi<'a>(
    mut given: impl Iterator<Item = &'a Arc<Abi>> + Clone,
    name: &str,
    arguments: &str,
) -> Result<Arc<Item>, String> {
    find_function(given.clone(), name, Some(arguments))?
        .filter(|function| given.any(|abi| abi.by_hash(Sort::Function, function.hash).is_some()))
        .ok_or_else(|| format!("the request's ABI has no function \"{}\"", excerpt(name)))
}

/// None for a bare name that none of the ABIs has. The number of arguments picks among overloads; their values never
/// do.
pub fn find_function<'a>(
    abis: impl Iterator<Item = &'a Arc<Abi>>,
    text: &str,
    arguments: Option<&str>,
) -> Result<Option<Arc<Item>>, String> {
    let count = || Some(serde_json::from_str::<Vec<IgnoredAny>>(arguments?).ok()?.len());
    find(abis, Sort::Function, text, count)
}

pub fn find_event<'a>(abis: impl Iterator<Item = &'a Arc<Abi>>, text: &str) -> Result<Option<Arc<Item>>, String> {
    find(abis, Sort::Event, text, || None)
}

fn find<'a>(
    mut abis: impl Iterator<Item = &'a Arc<Abi>>,
    sort: Sort,
    text: &str,
    argument_count: impl FnOnce() -> Option<usize>,
) -> Result<Option<Arc<Item>>, String> {
    if text.contains('(') {
        let written = Item::parse(sort, text)?;
        // What is written as a read must never be sent because an ABI disagrees.
        let known =
            abis.find_map(|abi| abi.by_hash(sort, written.hash)).filter(|known| known.is_view || !written.is_view);
        return Ok(Some(known.cloned().unwrap_or_else(|| Arc::new(written))));
    }
    let Some(overloads) = abis.map(|abi| abi.by_name(sort, text)).find(|found| !found.is_empty()) else {
        return Ok(None);
    };
    let count = if overloads.len() > 1 { argument_count() } else { None };
    let fitting: Vec<_> =
        overloads.iter().filter(|item| count.is_none_or(|count| item.inputs.len() == count)).collect();
    if let [only] = fitting[..] {
        return Ok(Some(Arc::clone(only)));
    }
    let candidates: Vec<_> = overloads.iter().take(MAX_CANDIDATES).map(|item| item.signature.as_str()).collect();
    Err(format!("\"{text}\" is overloaded. Write one of: {}", candidates.join(", ")))
}

//! An allow-list's entry: `ADDRESS[:FUNCTION]`.

use alloy_primitives::{B256, Selector};
use sendonce_chain::Problem;
use sendonce_core::policy::ContractRule;

use super::call::find_function;
use super::{EvmChain, canonical};
use crate::abi::{self, Item, Sort, excerpt};

type Pins = Vec<(usize, B256)>;

pub fn parse(chain: &EvmChain, text: &str) -> Result<ContractRule, Problem> {
    read(chain, text).map_err(|why| Problem::invalid("allow", format!("in \"{}\", {why}", excerpt(text))))
}

fn read(chain: &EvmChain, text: &str) -> Result<ContractRule, String> {
    let (address, function) = text.split_once(':').map_or((text, None), |(address, rest)| (address, Some(rest.trim())));
    let address = chain.contract(address.trim()).map_err(|why| format!("the contract {why}"))?;
    let (selector, pins) = match function {
        None => (None, Pins::new()),
        Some(hex) if hex.starts_with("0x") => {
            (Some(hex.parse().map_err(|_| "a selector is 0x and 8 hex digits")?), Pins::new())
        }
        Some(signature) if signature.contains('(') => {
            pinned(signature, chain.network.chain_id).map(|(selector, pins)| (Some(selector), pins))?
        }
        Some(name) => {
            let abis = chain.registered.get(&address).into_iter().chain([&*abi::TOKEN]);
            let unknown = "no known ABI has that function: write its signature, such as pay(address,uint256)";
            (Some(find_function(abis, name, None)?.ok_or(unknown)?.selector().into()), Pins::new())
        }
    };
    Ok(ContractRule { text: text.into(), address: canonical(address), selector, pins })
}

/// Reads `pay(address=0x…,uint256)`.
fn pinned(signature: &str, chain_id: u64) -> Result<(Selector, Pins), String> {
    let (name, list) =
        signature.strip_suffix(')').and_then(|open| open.split_once('(')).ok_or("the signature must end in )")?;
    let mut depth = 0i64;
    let is_separator = |c| {
        depth += i64::from(c == '(') - i64::from(c == ')');
        c == ',' && depth == 0
    };
    let (kinds, values): (Vec<_>, Vec<_>) = list
        .split(is_separator)
        .map(|part| part.split_once('=').map_or((part, None), |(kind, value)| (kind, Some(value.trim()))))
        .unzip();
    if kinds.iter().zip(&values).any(|(kind, value)| value.is_some() && (kind.contains('(') || kind.trim().is_empty()))
    {
        return Err("only a whole argument can be pinned, as in address=0x…, and not a tuple or its member".into());
    }
    let kinds: Vec<_> = kinds.into_iter().map(str::trim).collect();
    let function = Item::parse(Sort::Function, &format!("{name}({})", kinds.join(",")))
        .map_err(|why| format!("the function {why}"))?;
    // A pin that belongs to no argument would be dropped without a word.
    if values.iter().skip(function.inputs.len()).any(Option::is_some) {
        return Err("a pinned value belongs to no argument".into());
    }
    let (mut pins, mut word) = (Pins::new(), 0usize);
    for (index, (input, value)) in function.inputs.iter().zip(values).enumerate() {
        if let Some(value) = value {
            pins.push((
                word,
                abi::word(&input.kind, value, chain_id).map_err(|why| format!("pinned argument {index} {why}"))?,
            ));
        }
        word = word.saturating_add(if input.kind.is_dynamic() { 1 } else { input.kind.minimum_words() });
    }
    Ok((function.selector().into(), pins))
}

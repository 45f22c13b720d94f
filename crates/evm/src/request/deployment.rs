//! Reads the deployment of a contract: its creation code, and then its constructor's arguments.

use std::sync::Arc;

use alloy_primitives::{Bytes, U256};
use sendonce_chain::Problem;
use sendonce_client::wire::DeployRequest;

use super::EvmChain;
use super::call::text;
use super::fields::units;
use crate::abi::{self, Abi, Item, MAX_CALLDATA_BYTES};

pub struct Deployment {
    pub code: Bytes,
    pub value: U256,
    /// The constructor's signature, if the ABI has one.
    pub constructor: Option<String>,
    pub abi: Option<Arc<Abi>>,
}

pub fn parse(chain: &EvmChain, request: &DeployRequest) -> Result<Deployment, Problem> {
    let for_calls = [("safe", request.safe.is_some()), ("expectEvents", !request.expect_events.is_empty())];
    if let Some((field, _)) = for_calls.into_iter().find(|(_, given)| *given) {
        return Err(Problem::invalid(field, "is not for a deployment: leave it out"));
    }
    let mut code = creation_code(request.bytecode.trim()).map_err(|why| Problem::invalid("bytecode", why))?;
    let json = text(request.abi.as_ref());
    let abi = json.map(Abi::cached).transpose().map_err(|why| Problem::invalid("abi", why))?;
    let constructor = json.map(Item::constructor_in).transpose().map_err(|why| Problem::invalid("abi", why))?.flatten();
    let arguments = text(request.constructor_args.as_ref()).unwrap_or("[]");
    match &constructor {
        Some(constructor) => {
            let call = abi::encode_call(constructor, arguments, None, chain.network.chain_id);
            let call = call.map_err(|why| Problem::invalid("constructorArgs", why))?;
            code.extend(call.bytes.iter().skip(constructor.selector().len()));
        }
        None if serde_json::from_str::<[(); 0]>(arguments).is_ok() => {}
        None => return Err(Problem::invalid("constructorArgs", "needs an `abi` that has the constructor")),
    }
    if code.len() > MAX_CALLDATA_BYTES {
        let message = format!("is over the limit of {MAX_CALLDATA_BYTES} bytes, with its arguments");
        return Err(Problem::invalid("bytecode", message));
    }
    let value = request.value.as_ref().map(|value| units("value", value.as_str(), chain.network.info.decimals));
    let value = value.transpose()?.unwrap_or_default();
    if constructor.as_ref().is_some_and(|constructor| constructor.refuses_coin) && !value.is_zero() {
        return Err(Problem::invalid("value", "must be left out, as the constructor is not payable"));
    }
    Ok(Deployment { code: code.into(), value, constructor: constructor.map(|item| item.signature), abi })
}

/// solc writes it with no `0x`.
fn creation_code(hex: &str) -> Result<Vec<u8>, &'static str> {
    match alloy_primitives::hex::decode(hex) {
        Ok(code) if code.is_empty() => Err("is empty, as that of an interface or an abstract contract is"),
        Ok(code) => Ok(code),
        Err(_) if hex.contains("__") => Err("names a library that has not been linked: link it first"),
        Err(_) => Err("must be the contract's creation code, in hex"),
    }
}

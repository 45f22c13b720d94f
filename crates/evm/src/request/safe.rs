//! A Safe reports the failure of its inner call in an event and a return value, while the transaction succeeds.

use alloy_primitives::{Address, hex};
use alloy_sol_types::{SolEvent, sol};
use sendonce_core::port::Verdict;

use super::token::TokenCall;
use crate::node::Log;

/// `execTransaction`, `execTransactionFromModule` and `execTransactionFromModuleReturnData`.
const EXECUTE_SELECTORS: [[u8; 4]; 3] = [hex!("6a761202"), hex!("468721a7"), hex!("5229073f")];

sol! {
    // Version 1.3.0 does not index the hash. The first topic is the same.
    event ExecutionFailure(bytes32 indexed txHash, uint256 payment);
    event ExecutionFromModuleFailure(address indexed module);
}

/// Whether it asks a Safe to make a call. The first word returned says whether that call succeeded.
pub fn is_execution(data: &[u8]) -> bool {
    EXECUTE_SELECTORS.iter().any(|selector| data.starts_with(selector))
}

/// Anyone can emit these events, and a false `failed` invites a second payment. So only the Safe that was called or
/// named is believed.
pub fn failure(called: Address, data: &[u8], named: Option<Address>, logs: &[Log]) -> Option<Verdict> {
    // A payment is no Safe's call. Its recipient must not be able to take it and have it called failed.
    if data.is_empty() || TokenCall::decode(data).is_ok_and(|call| call.is_some()) {
        return None;
    }
    let is_ours = |emitter| Some(emitter) == named || (emitter == called && is_execution(data));
    let mut doubt = None;
    for Log { address, topics, .. } in logs {
        match topics[..] {
            [ExecutionFailure::SIGNATURE_HASH | ExecutionFromModuleFailure::SIGNATURE_HASH, ..]
                if is_ours(*address) =>
            {
                return Some(Verdict::SafeInnerFailure(format!("the inner call of the Safe {address} failed")));
            }
            [ExecutionFromModuleFailure::SIGNATURE_HASH, module] if module == called.into_word() => {
                doubt = Some(Verdict::EffectNotObserved(format!(
                    "{address} logged that a call by the module {called} failed, but the request does not name it as \
                     `safe`, so the event could be forged"
                )));
            }
            _ => {}
        }
    }
    doubt
}

//! Says why a call fails, with KeeperHub's codes.

use alloy_primitives::{U256, hex};
use sendonce_chain::Problem;
use sendonce_chain::rpc::NodeError;
use sendonce_client::wire::Simulation;
use sendonce_core::Action;
use serde_json::Value;

use super::detail::Detail;
use super::transaction::{Failed, number_at};
use crate::abi::{self, Sort};
use crate::node::CallFailure;

/// The code of a revert that has no code of its own.
pub const WOULD_REVERT: &str = "would_revert";

const MAX_REASON_CHARS: usize = 400;
const MAX_UNDECODED_BYTES: usize = 1 << 10;

/// A code, what it means, and the custom errors and reason strings that have it.
const CAUSES: [(&str, &str, &[&str]); 11] = [
    (
        "insufficient_allowance",
        "The allowance is less than the call needs.",
        &["ERC20InsufficientAllowance", "ERC20: insufficient allowance", "ERC20: transfer amount exceeds allowance"],
    ),
    (
        Problem::SHORT_OF_TOKEN,
        "The token balance is less than the call needs.",
        &["ERC20InsufficientBalance", "ERC20: transfer amount exceeds balance"],
    ),
    ("contract_paused", "The contract is paused.", &["EnforcedPause", "Pausable: paused"]),
    (
        "contract_not_paused",
        "The call works only while the contract is paused.",
        &["ExpectedPause", "Pausable: not paused"],
    ),
    (
        "caller_not_authorized",
        "The wallet is not allowed to make this call.",
        &[
            "OwnableUnauthorizedAccount",
            "AccessControlUnauthorizedAccount",
            "SenderNotAuthorized",
            "Ownable: caller is not the owner",
            "AccessControl: account ",
        ],
    ),
    (
        "reentrancy_blocked",
        "The call enters a contract that it is already inside.",
        &["ReentrancyGuardReentrantCall", "ReentrancyGuard: reentrant call"],
    ),
    (
        "safe_signature_invalid",
        "The Safe does not accept the signatures for its present nonce.",
        &["GS020", "GS021", "GS022", "GS023", "GS024", "GS025", "GS026"],
    ),
    ("safe_insufficient_gas", "There is less gas than the Safe transaction's safeTxGas.", &["GS010"]),
    (
        "safe_not_authorized",
        "The caller is not an owner or an enabled module of the Safe.",
        &["GS030", "GS031", "GS104"],
    ),
    ("role_condition_violation", "The role does not allow these arguments.", &["ConditionViolation"]),
    (
        "work_already_done",
        "The contract's guard has recorded this work as done. Do not send it under another key.",
        &["WorkAlreadyDone"],
    ),
];

const PANICS: [(u8, &str); 9] = [
    (0x01, "a failed assertion"),
    (0x11, "arithmetic overflow or underflow"),
    (0x12, "division by zero"),
    (0x21, "a value outside its enum"),
    (0x22, "a corrupt byte array in storage"),
    (0x31, "pop on an empty array"),
    (0x32, "an index out of bounds"),
    (0x41, "out of memory"),
    (0x51, "a call to an unset function"),
];

/// Why a mined transaction reverted, from the error of replaying it. None if that error is not a revert.
pub fn revert_reason(action: &Action, error: &NodeError) -> Option<String> {
    let CallFailure::Reverted(data) = CallFailure::of(error)? else { return None };
    explain(&Detail::of(action).unwrap_or_default(), &data, error).revert_reason
}

pub fn refusal(field: &str, detail: &Detail, Failed { failure, error }: &Failed) -> Problem {
    let simulation = match failure {
        CallFailure::Reverted(data) => explain(detail, data, error),
        CallFailure::LackOfFunds => {
            fails("validation", Problem::SHORT_OF_COIN, "The wallet cannot pay for this transaction. Fund it.".into())
        }
    };
    refuse(field, Simulation { original_error: Some(error.message.clone()), ..simulation })
}

pub fn refuse(field: &str, simulation: Simulation) -> Problem {
    Problem::Fails(Box::new(Simulation { field: Some(field.into()), ..simulation }))
}

pub fn fails(kind: &str, code: &str, reason: String) -> Simulation {
    Simulation {
        status: "simulated".into(),
        would_revert: Some(true),
        failure_kind: Some(kind.into()),
        code: Some(code.into()),
        revert_reason: Some(reason.clone()),
        error: Some(reason),
        ..Simulation::default()
    }
}

fn explain(detail: &Detail, data: &[u8], error: &NodeError) -> Simulation {
    let abis = detail.abis();
    let decoded = abis.iter().find_map(|abi| {
        let item = abi.by_selector(Sort::Error, data)?;
        Some((item, abi::decode(&item.inputs, data.get(4..)?)?))
    });
    let Some((item, values)) = decoded else {
        let shown = (!data.is_empty()).then(|| hex::encode_prefixed(data.get(..MAX_UNDECODED_BYTES).unwrap_or(data)));
        let reason = match data.first_chunk::<4>() {
            Some(selector) => format!("an unknown error {}: pass its ABI in errorAbis", hex::encode_prefixed(selector)),
            None => error.message.clone(),
        };
        return Simulation { undecoded_revert_data: shown, ..fails("revert", WOULD_REVERT, reason) };
    };
    if item.signature == "Panic(uint256)" {
        return panic(data.get(4..).and_then(|data| number_at(data, 0)).unwrap_or_default());
    }
    let show = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let arguments: Vec<_> = values.iter().map(show).collect();
    let cause = CAUSES.iter().find(|(_, _, signs)| match (item.signature.as_str(), &arguments[..]) {
        ("Error(string)", [reason]) => signs.iter().any(|sign| reason.starts_with(sign)),
        _ => signs.contains(&item.name.as_str()),
    });
    let listed = arguments.join(", ");
    let listed: String = listed.chars().take(MAX_REASON_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect();
    let mut simulation =
        fails("revert", cause.map_or(WOULD_REVERT, |cause| cause.0), format!("{}({listed})", item.name));
    simulation.remediation = cause.map(|cause| cause.1.into());
    if item.signature == "ERC20InsufficientAllowance(address,uint256,uint256)" {
        let mut arguments = arguments.into_iter();
        simulation.spender = arguments.next();
        simulation.allowance = arguments.next();
        simulation.needed_allowance = arguments.next();
    }
    simulation
}

fn panic(number: U256) -> Simulation {
    let meaning =
        PANICS.iter().find(|(known, _)| number == U256::from(*known)).map_or("an unknown fault", |known| known.1);
    let code = if number < 0x10 { format!("0x0{number:x}") } else { format!("0x{number:x}") };
    Simulation {
        remediation: Some(format!("The contract met {meaning}. Check the arguments.")),
        panic_code: Some(code.clone()),
        ..fails("revert", "panic", format!("Panic({code}): {meaning}"))
    }
}

//! Reads a request's amounts, and names its fields in errors.

use alloy_primitives::U256;
use sendonce_chain::Problem;
use sendonce_core::Decimal;
use sendonce_core::intent::Route;

pub fn units(field: &str, text: &str, decimals: u8) -> Result<U256, Problem> {
    Decimal::parse(text).and_then(|amount| amount.to_units(decimals)).map_err(|why| Problem::invalid(field, why))
}

/// The field that names the contract which the transaction goes to.
pub fn contract_field(route: Route) -> &'static str {
    match route {
        Route::Transfer => "tokenAddress",
        Route::ContractCall => "contractAddress",
        Route::CheckAndExecute => "action.contractAddress",
        Route::Deploy => "bytecode",
    }
}

pub fn function_field(route: Route) -> &'static str {
    if route == Route::CheckAndExecute { "action.functionName" } else { "functionName" }
}

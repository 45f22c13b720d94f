//! Turns a transfer into an output, or says which field is wrong.

use async_trait::async_trait;
use bdk_wallet::bitcoin::address::NetworkUnchecked;
use bdk_wallet::bitcoin::{Address, AddressType, Amount};
use sendonce_chain::{Parsed, Problem, Request, Work};
use sendonce_client::wire::{Literal, TransferRequest};
use sendonce_core::intent::{Digest, digest};
use sendonce_core::{Action, Decimal, U256};

use crate::settings::{Config, DECIMALS};

pub struct Payment {
    meaning: Digest,
    action: Action,
    /// A known key is answered even after the settings have changed, so this is not a fault of parsing.
    rate_fault: Option<Problem>,
}

#[async_trait]
impl Parsed for Payment {
    fn meaning(&self) -> Option<Digest> {
        Some(self.meaning)
    }

    async fn resolve(self: Box<Self>, _from: &str) -> Result<Work, Problem> {
        self.rate_fault.map_or(Ok(Work::Write(Box::new(self.action))), Err)
    }
}

pub fn parse(config: &Config, request: &Request) -> Result<Payment, Problem> {
    let Request::Transfer(transfer) = request else {
        let message = "names a Bitcoin chain, which has no contracts: use /api/execute/transfer, or an EVM chain";
        return Err(Problem::invalid(request.shared().chain_field, message));
    };
    if let Some(field) = evm_field(transfer) {
        return Err(Problem::invalid(field, "is for EVM chains only: leave it out of a Bitcoin payment"));
    }
    if transfer.token.as_ref().is_some_and(|name| !config.info.is_coin(name)) {
        return Err(Problem::invalid("token", "must be left out: Bitcoin has no tokens"));
    }
    let to = address(config, &transfer.recipient_address).map_err(|why| Problem::invalid("recipientAddress", why))?;
    let script = to.script_pubkey();
    let value =
        sats(transfer.amount.as_str(), script.minimal_non_dust()).map_err(|why| Problem::invalid("amount", why))?;
    let info = &config.info;
    let rate = |text: &Literal| Decimal::parse(text.as_str()).and_then(|rate| rate.to_units(info.price_decimals));
    let tip = transfer.fee_rate.as_ref().map(rate).transpose().map_err(|why| Problem::invalid("feeRate", why))?;
    let tip = tip.map(|rate| rate.saturating_to());
    let rate_fault = tip.and_then(|rate| info.check_price("feeRate", rate, info.fee_cap).err());
    let action = Action { to: to.to_string(), value, data: script.into_bytes().into(), tip, ..Action::default() };
    Ok(Payment { meaning: digest(&[info.identity.as_bytes(), action.digest().as_slice()]), action, rate_fault })
}

fn evm_field(transfer: &TransferRequest) -> Option<&'static str> {
    let given = [
        ("tokenAddress", transfer.token_address.is_some()),
        ("tokenConfig", transfer.token_config.is_some()),
        ("gasLimitMultiplier", transfer.gas_limit_multiplier.is_some()),
        ("priorityFeeGwei", transfer.priority_fee_gwei.is_some()),
        ("errorAbis", !transfer.error_abis.is_empty()),
        ("requires", !transfer.requires.is_empty()),
        ("expectEvents", !transfer.expect_events.is_empty()),
        ("safe", transfer.safe.is_some()),
        ("guard", transfer.guard),
    ];
    given.into_iter().find_map(|(field, given)| given.then_some(field))
}

pub fn address(config: &Config, text: &str) -> Result<Address, String> {
    let address = text
        .parse::<Address<NetworkUnchecked>>()
        .map_err(|_| "is not a Bitcoin address, or its checksum is wrong: copy it again from its source")?
        .require_network(config.network)
        .map_err(|_| format!("is an address of another network, and this chain is Bitcoin {}", config.network_name))?;
    match address.address_type() {
        None | Some(AddressType::P2a) => {
            Err("is of a type that anyone could spend from: use a P2PKH, P2SH, P2WPKH, P2WSH or P2TR address".into())
        }
        Some(_) => Ok(address),
    }
}

fn sats(text: &str, dust: Amount) -> Result<U256, String> {
    let sats = Decimal::parse(text).and_then(|amount| amount.to_units(DECIMALS)).map_err(|error| error.to_string())?;
    let least = U256::from(dust.to_sat());
    if sats < least {
        let least = Decimal::from_units(least, DECIMALS);
        Err(format!("is dust, which nodes do not relay: this address takes {least} BTC or more"))
    } else if sats > U256::from(Amount::MAX_MONEY.to_sat()) {
        Err("is more than the 21 million that exist: it is in whole bitcoin, not satoshis".into())
    } else {
        Ok(sats)
    }
}

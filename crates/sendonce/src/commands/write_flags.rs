//! The flags of `ex transfer`, `ex contract-call` and `ex deploy`, and the requests that they stand for.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use sendonce_client::Client;
use sendonce_client::wire::{ContractCallRequest, DeployRequest, EmbeddedJson, ExpectedEvent, TransferRequest};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::exit::Exit;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  sendonce ex transfer --chain base --to 0xRECIPIENT --amount 0.1 --wait
  sendonce ex t --chain 1 --to 0xRECIPIENT --amount 250 --token USDC --idempotency-key invoice-1041

Until the command has shown an outcome, running it again picks up the same payment.")]
pub struct Transfer {
    /// The chain's name or id
    #[arg(long)]
    chain: String,
    /// Who is paid
    #[arg(long, value_name = "ADDRESS")]
    to: String,
    /// In whole coins or tokens, such as 0.1
    #[arg(long, allow_negative_numbers = true)]
    amount: String,
    /// The token to pay in, by its name in the server's configuration. Beside --token-address it is only a label
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    token: Option<String>,
    /// The ERC-20 token to pay in [default: the chain's coin]
    #[arg(long, value_name = "ADDRESS", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    token_address: Option<String>,
    /// On Bitcoin, the fee rate to offer [default: the going rate]
    #[arg(long, value_name = "SAT/VB")]
    fee_rate: Option<String>,
    #[command(flatten)]
    terms: SharedFlags,
    #[command(flatten)]
    pub sending: Sending,
}

#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  sendonce ex cc --chain 1 --contract 0xTOKEN --method balanceOf --args '["0xHOLDER"]'
  sendonce ex cc --chain 1 --contract 0xVAULT --method deposit --abi-file vault.json --value 0.5 --wait

Until the command has shown an outcome, running it again picks up the same call."#)]
pub struct ContractCall {
    /// The chain's name or id
    #[arg(long)]
    chain: String,
    /// The contract to call
    #[arg(long, value_name = "ADDRESS")]
    contract: String,
    /// The function's name or full signature
    #[arg(long, required_unless_present = "data")]
    method: Option<String>,
    /// The arguments, as a JSON array
    #[arg(long, value_name = "JSON")]
    args: Option<String>,
    /// Raw calldata, in place of --method and --args
    #[arg(long, value_name = "HEX", conflicts_with_all = ["method", "args"])]
    data: Option<String>,
    /// The contract's ABI
    #[arg(long, value_name = "FILE")]
    abi_file: Option<PathBuf>,
    /// Coin to send with the call, in whole coins
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true)]
    value: Option<String>,
    /// Replace the argument "$workId" with an id that a guarded contract accepts only once
    #[arg(long)]
    guard: bool,
    /// The Safe that the call goes through, whose failure event then counts as a failure
    #[arg(long, value_name = "ADDRESS")]
    safe: Option<String>,
    #[command(flatten)]
    terms: SharedFlags,
    #[command(flatten)]
    pub sending: Sending,
}

#[derive(clap::Args)]
#[command(after_help = r#"Example:
  sendonce ex deploy --chain base --artifact out/Vault.sol/Vault.json --args '["0xOWNER"]' --wait

Until the command has shown an outcome, running it again picks up the same deployment."#)]
pub struct Deploy {
    /// The chain's name or id
    #[arg(long)]
    chain: String,
    /// The compiled contract, as Foundry or Hardhat writes it: JSON with `abi` and `bytecode`
    #[arg(long, value_name = "FILE")]
    artifact: PathBuf,
    /// The constructor's arguments, as a JSON array
    #[arg(long, value_name = "JSON")]
    args: Option<String>,
    /// Coin to give the contract, in whole coins
    #[arg(long, value_name = "AMOUNT", allow_negative_numbers = true)]
    value: Option<String>,
    #[command(flatten)]
    terms: SharedFlags,
    #[command(flatten)]
    pub sending: Sending,
}

/// What every kind of request may ask for.
#[derive(clap::Args)]
struct SharedFlags {
    /// The wallet to send from, where several serve the chain [default: the default wallet]
    #[arg(long, value_name = "NAME")]
    wallet: Option<String>,
    /// Your own note, kept with the execution
    #[arg(long, value_name = "TEXT")]
    reference: Option<String>,
    /// A pair of text to keep with the execution (repeatable)
    #[arg(long, value_name = "NAME=TEXT", value_parser = pair)]
    metadata: Vec<(String, String)>,
    /// Give the work up if it is not mined by then, such as 2027-03-01T12:00:00Z
    #[arg(long, value_name = "TIME")]
    expires_at: Option<String>,
    /// An execution that must succeed first
    #[arg(long, value_name = "ID")]
    after: Option<String>,
    /// An event that must be emitted, by name or signature (repeatable)
    #[arg(long, value_name = "EVENT[@ADDRESS]")]
    expect_event: Vec<String>,
    /// What the gas estimate is multiplied by, such as 1.2
    #[arg(long, value_name = "FACTOR")]
    gas_limit_multiplier: Option<String>,
    /// The tip to offer
    #[arg(long, value_name = "GWEI")]
    priority_fee_gwei: Option<String>,
}

/// How a request is sent and followed.
#[derive(clap::Args)]
pub struct Sending {
    /// Wait for the outcome, and check it against the receipts
    #[arg(long)]
    pub wait: bool,
    /// How long to go on trying and waiting
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = humantime::parse_duration)]
    pub timeout: Duration,
    /// Your own name for this work, which is then done at most once, ever [default: one is made and kept on disk]
    #[arg(long, value_name = "KEY")]
    pub idempotency_key: Option<String>,
    /// Do the work again, even if an earlier run of this command has not shown its outcome
    #[arg(long, conflicts_with = "idempotency_key")]
    pub new: bool,
    /// Only find out whether it would succeed
    #[arg(long, visible_alias = "dry-run")]
    pub simulate: bool,
}

/// Builds a request from its own fields and from the chain and terms, whose fields all kinds name alike.
macro_rules! with_terms {
    ($flags:ident, $request:ident { $($own_fields:tt)* }) => {
        $request {
            $($own_fields)*
            network: Some($flags.chain.as_str().into()),
            wallet: $flags.terms.wallet.clone(),
            reference: $flags.terms.reference.clone(),
            metadata: $flags.terms.metadata.iter().cloned().collect(),
            expires_at: $flags.terms.expires_at.clone(),
            after: $flags.terms.after.clone(),
            expect_events: $flags.terms.expect_event.iter().map(|text| expected_event(text)).collect(),
            gas_limit_multiplier: $flags.terms.gas_limit_multiplier.clone().map(Into::into),
            priority_fee_gwei: $flags.terms.priority_fee_gwei.clone().map(Into::into),
            ..$request::default()
        }
    };
}

impl Transfer {
    /// A label is not sent, so only here can it be seen to name another token. A server that is away is left to the write.
    pub async fn check_label(&self, client: &Client) -> Result<(), Exit> {
        let Some((label, address)) = self.token.as_ref().zip(self.token_address.as_ref()) else { return Ok(()) };
        let chains = client.clone().without_retries().chains().await.unwrap_or_default();
        let mut tokens = chains.iter().filter(|chain| chain.is_called(&self.chain)).flat_map(|chain| &chain.tokens);
        match tokens
            .find(|token| token.name.eq_ignore_ascii_case(label) && !token.address.eq_ignore_ascii_case(address))
        {
            Some(token) => Err(Exit::Usage(format!(
                "--token {label} is {}, and not the --token-address: give one of them",
                token.address
            ))),
            None => Ok(()),
        }
    }
    pub fn request(&self) -> Result<TransferRequest> {
        // A name goes as `tokenAddress`. A server that knows no names refuses that, where it might ignore `token`.
        let named = self.token.clone().filter(|name| name != "ETH");
        Ok(with_terms!(
            self,
            TransferRequest {
                recipient_address: self.to.clone(),
                amount: self.amount.as_str().into(),
                token_address: self.token_address.clone().or(named),
                fee_rate: self.fee_rate.clone().map(Into::into),
            }
        ))
    }
}

impl ContractCall {
    pub fn request(&self) -> Result<ContractCallRequest> {
        let arguments = self.args.as_deref().filter(|arguments| !arguments.is_empty());
        Ok(with_terms!(
            self,
            ContractCallRequest {
                contract_address: self.contract.clone(),
                function_name: self.method.clone(),
                function_args: arguments.map(|arguments| checked_json("--args", arguments)).transpose()?,
                data: self.data.clone(),
                abi: self.abi_file.as_deref().map(read_abi).transpose()?,
                value: self.value.clone().map(Into::into),
                guard: self.guard,
                safe: self.safe.clone(),
            }
        ))
    }
}

impl Deploy {
    pub fn request(&self) -> Result<DeployRequest> {
        let unusable =
            |why: &dyn std::fmt::Display| Exit::Usage(format!("--artifact {}: {why}", self.artifact.display()));
        let text = std::fs::read_to_string(&self.artifact).map_err(|error| unusable(&error))?;
        let artifact: Value = serde_json::from_str(&text).map_err(|error| unusable(&error))?;
        let bytecode = ["/bytecode", "/bytecode/object"].iter().find_map(|path| artifact.pointer(path)?.as_str());
        Ok(with_terms!(
            self,
            DeployRequest {
                bytecode: bytecode.ok_or_else(|| unusable(&"it has no `bytecode`"))?.into(),
                abi: artifact.get("abi").map(|abi| abi.to_string().into()),
                constructor_args: self
                    .args
                    .as_deref()
                    .map(|arguments| checked_json("--args", arguments))
                    .transpose()?,
                value: self.value.clone().map(Into::into),
            }
        ))
    }
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write it as NAME=TEXT")
}

fn expected_event(text: &str) -> ExpectedEvent {
    let (event, address) = text.split_once('@').map_or((text, None), |(event, address)| (event, Some(address)));
    ExpectedEvent { event: event.to_owned(), address: address.map(str::to_owned) }
}

fn read_abi(path: &Path) -> Result<EmbeddedJson, Exit> {
    let flag = format!("--abi-file {}", path.display());
    let text = std::fs::read_to_string(path).map_err(|error| Exit::Usage(format!("{flag}: {error}")))?;
    checked_json(&flag, &text)
}

/// Passes the text on as it is, so that big numbers stay exact.
fn checked_json(flag: &str, text: &str) -> Result<EmbeddedJson, Exit> {
    match serde_json::from_str::<IgnoredAny>(text) {
        Ok(_) => Ok(text.into()),
        Err(error) => Err(Exit::Usage(format!("{flag} is not valid JSON: {error}"))),
    }
}

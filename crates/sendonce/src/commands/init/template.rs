//! The text of a new `sendonce.toml`.

use std::path::Path;

use anyhow::{Context, Result};
use sendonce_server::config::{FORMAT_VERSION, PASSWORD_VARIABLE};
use toml::Value;

use super::key::Key;
use super::{Args, JOURNAL, PASSWORD_FILE, WALLET};

const DEVELOPMENT_CHAIN_ID: u64 = 31_337;
const DEVELOPMENT_PORT: u16 = 8_545;

/// The chain's name, and the text.
pub fn write(args: &Args, key: &Key) -> Result<(String, String)> {
    let (name, chain, keystore_key) = match &args.bitcoin {
        Some(network) => ("btc", bitcoin(args, network)?, "descriptor_keystore"),
        None => {
            let id = args.chain_id.unwrap_or(DEVELOPMENT_CHAIN_ID);
            let unknown = if id == DEVELOPMENT_CHAIN_ID { "local" } else { "evm" };
            let name = sendonce_evm::settings::usual_name(id).unwrap_or(unknown);
            (name, evm(args, id) + &tokens(name, id), "keystore")
        }
    };
    let wallet = wallet(key, keystore_key)?;
    let listen = args.listen;
    let text = format!(
        r#"# Paths are relative to this file. A URL with a secret in it can be written "env:NAME", which reads that variable.
version = {FORMAT_VERSION}

# The server speaks plain HTTP. Put a proxy with TLS in front before other machines reach it.
listen = "{listen}"

# The journal is the memory of what has been paid. Copy it with `sendonce backup`. Several instances need postgres://…
database = "sqlite://{JOURNAL}"

# Requests name the chain as "{name}". Add a table like this for each chain.
[chains.{name}]
{chain}
[wallets.{WALLET}]
{wallet}
# Under this many coins, wallet.low_balance is announced.
# low_balance = "0.1"
# If nothing else uses this key, a transaction from elsewhere means that it was stolen.
# pause_on_outside_transaction = true

# Hear of outcomes, and of anything that needs a person. The secret is whsec_ and then `openssl rand -base64 32`.
# [webhooks.operations]
# url = "https://example.com/hooks/sendonce"
# secret_env = "WEBHOOK_SECRET"
"#
    );
    Ok((name.into(), text))
}

/// The lines that say how the wallet signs.
fn wallet(key: &Key, keystore_key: &str) -> Result<String> {
    if let Key::Variable(name) = key {
        return Ok(format!("private_key_env = {}", Value::from(name.as_str())));
    }
    let quoted = |path: &Path| path.to_str().map(Value::from).context("--keystore must be UTF-8");
    let (keystore, password_file) = key.paths(Path::new(""));
    let password = match password_file {
        Some(file) => format!(
            "# Without this line, the password is read from {PASSWORD_VARIABLE}.\npassword_file = {}",
            quoted(&file)?
        ),
        None => format!(
            "# The password is read from {PASSWORD_VARIABLE}, or from a file:\n# password_file = \"{PASSWORD_FILE}\""
        ),
    };
    Ok(format!("{keystore_key} = {}\n{password}", quoted(&keystore.unwrap_or_default())?))
}

fn rpc(args: &Args, usual_port: u16) -> Value {
    if args.rpc.is_empty() { vec![format!("http://127.0.0.1:{usual_port}")].into() } else { args.rpc.clone().into() }
}

fn evm(args: &Args, id: u64) -> String {
    let rpc = rpc(args, DEVELOPMENT_PORT);
    format!(
        "chain_id = {id}
# One or more, over http, https, ws or wss. Each is checked to serve this chain.
rpc = {rpc}
# The depth at which an outcome is reported, and the most that is paid for gas. Known chains have safe defaults.
# confirmations = 3
# max_fee_gwei = 500
"
    )
}

fn tokens(chain: &str, id: u64) -> String {
    let about =
        "# A token's name works wherever its address does. Add low_balance = \"5000\" to hear when it runs low.";
    match sendonce_evm::tokens::usdc(id) {
        Some(address) => format!("\n{about}\n[chains.{chain}.tokens]\nUSDC = {{ address = \"{address}\" }}\n"),
        None => format!("\n{about}\n# [chains.{chain}.tokens]\n# USDC = {{ address = \"0x…\" }}\n"),
    }
}

fn bitcoin(args: &Args, network: &str) -> Result<String> {
    let usual_port = match network {
        "mainnet" => 8_332,
        "testnet4" => 48_332,
        "signet" => 38_332,
        _ => 18_443,
    };
    let cookie = match &args.cookie_file {
        Some(path) => {
            let path = std::path::absolute(path)?;
            format!("cookie_file = {}", Value::from(path.to_str().context("--cookie-file must be UTF-8")?))
        }
        None => r#"# cookie_file = "/var/lib/bitcoind/.cookie""#.into(),
    };
    let rpc = rpc(args, usual_port);
    Ok(format!(
        r#"bitcoin = "{network}"
# Bitcoin Core, which needs no wallet and no index. Write http://USER:PASSWORD@HOST:PORT, or name its cookie file.
rpc = {rpc}
{cookie}
# The depth at which an outcome is reported, and the highest fee rate.
# confirmations = 3
# max_fee_sat_vb = 200
"#
    ))
}

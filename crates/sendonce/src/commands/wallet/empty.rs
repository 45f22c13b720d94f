//! `wallet empty`: ordinary transfers, of all that the wallet holds.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use sendonce_client::wire::{CoinState, TokenBalance, TransferRequest, Wallet};
use sendonce_core::{Decimal, U256};

use super::Target;
use crate::commands::write_flags::Sending;
use crate::commands::{send, show};
use crate::exit::Exit;
use crate::session::Session;
use crate::terminal::text::Text;

/// For the dry run that gives the fee. It is over Bitcoin's dust limit.
const TRIAL_AMOUNT: &str = "0.00001";
/// A server lists token balances that are up to two seconds old.
const BALANCE_LAG: Duration = Duration::from_millis(2_100);

#[derive(clap::Args)]
#[command(after_help = "\
The price of a transaction is not known before it is mined, so a few fees' worth of the coin stays behind.

Example:
  sendonce wallet empty old --chain base --to 0xTREASURY")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Who gets it all
    #[arg(long, value_name = "ADDRESS")]
    to: String,
    /// How long to wait for each transfer
    #[arg(long, default_value = "2h", value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

pub async fn run(Args { target, to, timeout }: Args, session: &Session) -> Result<()> {
    let wallet = read(&target, session).await?;
    let Wallet { name, chain, symbol, .. } = &wallet;
    if wallet.awaiting_approval + wallet.queued + wallet.in_flight + wallet.uncertain > 0 {
        bail!("{name} has work that has not ended. Wait for it or cancel it, and run this again");
    }
    if to.trim().eq_ignore_ascii_case(&wallet.address) {
        bail!(Exit::Usage(format!("--to is {name}'s own address")));
    }
    let transfer = |amount: &str, token_address| TransferRequest {
        network: Some(chain.as_str().into()),
        wallet: Some(name.clone()),
        recipient_address: to.clone(),
        amount: amount.into(),
        token_address,
        reference: Some(target.note.clone().unwrap_or_else(|| format!("emptying {name}"))),
        ..Default::default()
    };
    let preview = tokens_held(&wallet)?
        .into_iter()
        .fold(Text::default(), |text, (token, balance)| text.line(format!("{balance} {}", name_of(token))));
    session.terminal.preview(&preview.line(format!("All of its {symbol}, less fees")))?;
    session.terminal.confirm(&format!("Send this from {name} to {to} on {chain}?"))?;

    // An earlier run's transfer has ended, or the wallet would have work, so what is left now is new work.
    let sending = Sending { wait: true, timeout, idempotency_key: None, new: true, simulate: false };
    if !wallet.tokens.is_empty() {
        let read_afresh = async || {
            tokio::time::sleep(BALANCE_LAG).await;
            read(&target, session).await
        };
        for (token, balance) in tokens_held(&read_afresh().await?)? {
            session.terminal.note(&format!("Sending {balance} {}.", name_of(token)));
            send::run(&transfer(balance, Some(token.address.clone())), &sending, None, session).await?;
        }
        if let Some((token, balance)) = tokens_held(&read_afresh().await?)?.first() {
            bail!("{name} still holds {balance} {}, so its {symbol} stays for the fee. Run this again", name_of(token));
        }
    }
    match coin_to_send(&wallet, &transfer(TRIAL_AMOUNT, None), session).await? {
        Some(amount) => send::run(&transfer(&amount, None), &sending, None, session).await?,
        None => session.terminal.note(&format!("What is left of its {symbol} would not cover a fee.")),
    }
    Ok(())
}

async fn read(target: &Target, session: &Session) -> Result<Wallet> {
    match <[Wallet; 1]>::try_from(target.compared_wallets(session).await?) {
        Ok([wallet]) => Ok(wallet),
        Err(_) => bail!(Exit::Usage(format!("{} serves several chains: name one with --chain", target.name))),
    }
}

fn name_of(token: &TokenBalance) -> &str {
    token.name.as_ref().unwrap_or(&token.address)
}

fn tokens_held(wallet: &Wallet) -> Result<Vec<(&TokenBalance, &str)>> {
    let mut held = Vec::new();
    for token in &wallet.tokens {
        let balance = token.balance.as_deref();
        let balance = balance.with_context(|| format!("the balance of {} cannot be read", name_of(token)))?;
        if !Decimal::parse(balance)?.is_zero() {
            held.push((token, balance));
        }
    }
    Ok(held)
}

/// The balance, less twice what the fee needs now, so that a rising price does not leave the transfer short.
async fn coin_to_send(wallet: &Wallet, trial: &TransferRequest, session: &Session) -> Result<Option<String>> {
    let tried = session.client.simulate(trial).await?;
    if tried.code.as_deref() == Some(sendonce_chain::Problem::SHORT_OF_COIN) {
        return Ok(None);
    }
    let (Some(balance), Some(fee), Some(decimals)) = (&tried.balance, &tried.reserved_fee, tried.decimals) else {
        bail!("the coin cannot be sent: {}", show::why_it_would_fail(&tried));
    };
    // The dry run counts one input, and each further one is less than half of such a transaction.
    let inputs = match wallet.chain_id {
        Some(_) => 1,
        None => {
            let coins = session.client.coins(&wallet.name).await?.coins;
            if coins.iter().any(|coin| coin.state != CoinState::Spendable) {
                bail!("some of its coins are not confirmed yet: see `sendonce wallet coins {}`", wallet.name);
            }
            coins.len()
        }
    };
    let units = |text: &str| Decimal::parse(text)?.to_units(decimals);
    let left = units(balance)?.saturating_sub(units(fee)?.saturating_mul(U256::from(inputs + 1)));
    Ok((left >= units(TRIAL_AMOUNT)?).then(|| Decimal::from_units(left, decimals).to_string()))
}

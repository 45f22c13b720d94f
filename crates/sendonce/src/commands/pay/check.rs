//! Tries each new row on the chain, and the totals against the wallet, before anything is sent.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use futures_util::{StreamExt, stream};
use sendonce::payout::{Amount, Asset, Fault, Row};
use sendonce_client::Error;
use sendonce_client::wire::{CapUse, Simulation};

use super::Run;
use super::concurrency::{ConcurrencyLimiter, MOST_REQUESTS};
use super::paid_before::LostPayments;
use super::payment::{Payment, RowStatus};
use crate::commands::show::why_it_would_fail;

pub struct Checked {
    pub funds: WalletReadings,
    pub faults: Vec<Fault>,
    /// How many of the new rows a lost journal has paid.
    pub paid_before: usize,
    /// The new rows pass the key's threshold.
    pub needs_approval: bool,
}

/// What the dry runs showed of the wallet. Assets are named by token address, and the coin by `None`.
#[derive(Default)]
pub struct WalletReadings {
    pub from: Option<String>,
    pub symbols: BTreeMap<Option<String>, String>,
    pub balances: BTreeMap<Option<String>, Amount>,
    /// For the new rows, in the coin.
    pub fees: Amount,
}

impl Run<'_> {
    pub async fn check(&self, payees: &[Vec<Payment>]) -> Result<Checked> {
        let new: Vec<&Payment> = payees.iter().flatten().filter(|each| each.status() == RowStatus::New).collect();
        let mut funds = WalletReadings::default();
        let mut faults = Vec::new();
        let mut fees = Vec::new();
        let mut needs_approval = false;
        let mut lost = LostPayments::default();
        funds.symbols.insert(None, self.chain.symbol.clone());
        let client = self.client.clone().retry_for(self.patience);
        let limiter = ConcurrencyLimiter::default();
        let mut dry_runs = stream::iter(&new)
            .map(async |payment| {
                (&payment.row, limiter.run(client.simulate_under_key(&self.request(payment), &payment.key)).await)
            })
            .buffer_unordered(MOST_REQUESTS)
            .enumerate();
        while let Some((index, (row, dry_run))) = dry_runs.next().await {
            self.terminal.progress.counting("checking", index + 1, new.len());
            match dry_run {
                Ok(simulation) if simulation.success => {
                    faults.extend(wrong_symbol(row, &simulation));
                    lost.learn(row, &simulation);
                    needs_approval |= simulation.needs_approval;
                    fees.extend(amount(&simulation.estimated_fee));
                    funds.learn(&row.token, simulation);
                }
                Ok(simulation) => faults.push(Fault::at(row.line, why_it_would_fail(&simulation))),
                // The rate is the same for every row.
                Err(error) if matches!(&error, Error::Http { refusal: Some(refusal), .. } if refusal.field.as_deref() == Some("feeRate")) =>
                {
                    return Err(error.into());
                }
                Err(Error::Http { refusal: Some(refusal), .. }) if refusal.code == "key_prefix" => {
                    bail!(
                        "{}. The keys of a sheet's rows begin with pay:BATCH:, so use a key whose prefix fits that",
                        refusal.error
                    );
                }
                Err(error @ Error::Http { status: 400 | 403 | 422, .. }) => {
                    faults.push(Fault::at(row.line, error.to_string()));
                }
                Err(error) => return Err(error.into()),
            }
        }
        funds.symbols.extend(self.chain.tokens.iter().map(|token| (Some(token.address.clone()), token.name.clone())));
        funds.fees = fees.iter().copied().sum();
        if !funds.balances.contains_key(&None) && funds.from.is_some() {
            funds.balances.extend(self.coin_balance(&funds).await?.map(|balance| (None, balance)));
        }

        // Bitcoin's payments share transactions, so the sum of their lone fees could refuse a sheet that is covered.
        let is_bitcoin = self.chain.bitcoin_network.is_some();
        let sure_fees = if is_bitcoin { fees.into_iter().max().unwrap_or_default() } else { funds.fees };
        let mut to_pay = Vec::new();
        for payee in payees {
            let rows: Vec<&Row> =
                payee.iter().filter(|each| each.status() == RowStatus::New).map(|each| &each.row).collect();
            match lost.still_to_pay(&rows) {
                Ok(rows) => to_pay.extend(rows),
                Err(changed) => faults.extend(changed),
            }
        }
        faults.extend(funds.shortfalls(&to_pay, sure_fees));
        faults.extend(to_pay.iter().filter_map(|row| {
            let why =
                "says that this row has been paid, and this batch has not paid it: remove the row, or clear that cell";
            Some(Fault::at(row.line, format!("column {} {why}", row.marked_paid.as_ref()?)))
        }));
        if !to_pay.is_empty() {
            let limits = self.client.limits().await?;
            faults.extend(self.passed(&limits.daily_caps, &to_pay).map(|(cap, total)| {
                let CapUse { asset, remaining, .. } = cap;
                Fault::of_sheet(format!(
                    "the new rows come to {total} of {asset}, and this key's daily cap has {remaining} left"
                ))
            }));
            needs_approval |= self.passed(&limits.approval_above, &to_pay).next().is_some();
        }
        Ok(Checked { funds, faults, needs_approval, paid_before: new.len() - to_pay.len() })
    }

    /// The limits that these rows would pass together, each with the rows' total.
    fn passed<'a>(&'a self, limits: &'a [CapUse], rows: &'a [&Row]) -> impl Iterator<Item = (&'a CapUse, Amount)> {
        limits.iter().filter(|limit| limit.chain == self.chain.id).filter_map(|limit| {
            let token = Asset::named(&limit.asset, &self.chain).ok()?.into_token();
            let total: Amount = rows.iter().filter(|row| row.token == token).map(|row| row.amount).sum();
            (total > Amount::parse(&limit.remaining).ok()?).then_some((limit, total))
        })
    }

    /// A dry run of a token payment does not give the balance that pays its fee.
    async fn coin_balance(&self, funds: &WalletReadings) -> Result<Option<Amount>> {
        let is_sender = |address: &str| funds.from.as_ref().is_some_and(|from| from.eq_ignore_ascii_case(address));
        let mut wallets = self.client.wallets().await?.wallets.into_iter();
        let wallet = wallets.find(|wallet| wallet.chain == self.chain.id && is_sender(&wallet.address));
        Ok(wallet.and_then(|wallet| amount(&wallet.balance)))
    }
}

impl WalletReadings {
    fn learn(&mut self, token: &Option<String>, simulation: Simulation) {
        self.balances.extend(amount(&simulation.balance).map(|balance| (token.clone(), balance)));
        self.symbols.extend(simulation.symbol.map(|symbol| (token.clone(), symbol)));
        self.from = simulation.from;
    }

    fn shortfalls(&self, new: &[&Row], fees: Amount) -> Vec<Fault> {
        let shortfall = |(token, balance): (&Option<String>, &Amount)| {
            let amounts = new.iter().filter(|row| row.token == *token).map(|row| row.amount);
            let needed: Amount = amounts.chain(token.is_none().then_some(fees)).sum();
            let asset = token.as_ref().or(self.symbols.get(&None))?;
            let with_fees = if token.is_none() { " with fees" } else { "" };
            let message = format!(
                "the balance is too low: the new rows need {needed} {asset}{with_fees}, and the wallet holds {balance}"
            );
            (needed > *balance).then(|| Fault::of_sheet(message))
        };
        self.balances.iter().filter_map(shortfall).collect()
    }
}

fn wrong_symbol(row: &Row, simulation: &Simulation) -> Option<Fault> {
    let (claimed, own) = (row.claimed_symbol.as_ref()?, simulation.symbol.as_deref().unwrap_or_default());
    let message = format!("the sheet says {claimed:?}, but the token calls itself {own:?}: correct one of them");
    (!claimed.eq_ignore_ascii_case(own)).then(|| Fault::at(row.line, message))
}

fn amount(text: &Option<String>) -> Option<Amount> {
    Amount::parse(text.as_deref()?).ok()
}

//! Adds the journal's subtotals up by chain and asset.

use std::collections::BTreeMap;

use sendonce_client::wire::{FeeTotal, ListQuery, Report, Total};
use sendonce_core::{Decimal, NATIVE, U256};
use sendonce_journal::{Filter, Subtotal};

use super::{Caller, Service};
use crate::catalog::LaneSetup;
use crate::clock;
use crate::refusal::Refusal;

/// By chain and asset.
#[derive(Default)]
struct Sums(BTreeMap<(String, String), Sum>);

struct Sum {
    total: Total,
    units: U256,
    decimals: u8,
}

impl Sums {
    fn add(&mut self, more: Sum) {
        if more.total.count == 0 {
            return;
        }
        let key = (more.total.chain.clone(), more.total.asset.clone());
        self.0
            .entry(key)
            .and_modify(|sum| {
                sum.total.count += more.total.count;
                sum.units = sum.units.saturating_add(more.units);
            })
            .or_insert(more);
    }

    fn totals(self) -> Vec<Total> {
        let total = |Sum { total, units, decimals }| Total {
            amount: Decimal::from_units(units, decimals).to_string(),
            ..total
        };
        self.0.into_values().map(total).collect()
    }
}

impl Service {
    pub async fn report(&self, caller: &Caller, query: ListQuery) -> Result<Report, Refusal> {
        let filter = self.filter(caller, query)?;
        let [mut paid, mut fees, mut failed, mut unsettled] = <[Sums; 4]>::default();
        let mut executions = 0;
        for subtotal in self.journal.subtotals(&caller.org, &filter).await? {
            executions += subtotal.count;
            fees.add(self.in_coin(&subtotal, subtotal.count, subtotal.fee));
            let coin = self.in_coin(&subtotal, subtotal.coin_count, subtotal.coin_amount);
            let (coin_left, coin_stayed) = if subtotal.sent_coin { (Some(coin), None) } else { (None, Some(coin)) };
            coin_left.into_iter().for_each(|coin| paid.add(coin));
            let sums = match subtotal.executed {
                Some(true) => &mut paid,
                // Its retry tells how the work has ended.
                _ if subtotal.retried => continue,
                Some(false) => &mut failed,
                None => &mut unsettled,
            };
            coin_stayed.into_iter().chain(self.in_token(&subtotal)).for_each(|sum| sums.add(sum));
        }
        let fee = |Total { chain, symbol, amount, .. }| FeeTotal { chain, symbol: symbol.unwrap_or_default(), amount };
        Ok(Report {
            executions,
            since: filter.since.map(clock::show),
            until: filter.until.map(clock::show),
            totals: paid.totals(),
            fees: fees.totals().into_iter().map(fee).collect(),
            failed: failed.totals(),
            unsettled: unsettled.totals(),
            unexplained: self.unexplained(caller, &filter).await?,
        })
    }

    async fn unexplained(&self, caller: &Caller, filter: &Filter) -> Result<u64, Refusal> {
        let is_covered = |lane: &LaneSetup| {
            caller.has_wallet(lane)
                && !caller.own_work_only
                && filter.wallet.as_ref().is_none_or(|wallet| *wallet == lane.wallet)
                && filter.chain.as_ref().is_none_or(|chain| *chain == lane.id.chain)
        };
        let lanes = self.journal.lanes().await?;
        let covered = lanes.iter().filter(|(id, _)| self.catalog.lane(id).is_some_and(|lane| is_covered(lane)));
        Ok(covered.map(|(_, summary)| summary.unexplained_count as u64).sum())
    }

    /// The coin of a chain that has left the configuration is counted in its smallest units.
    fn in_coin(&self, Subtotal { sample, .. }: &Subtotal, count: u64, units: U256) -> Sum {
        let (chain, symbol, decimals) = match self.catalog.chain(&sample.lane.chain).map(|chain| chain.info()) {
            Some(info) => (&info.listing.id, info.listing.symbol.as_str(), info.decimals),
            None => (&sample.lane.chain, "base units", 0),
        };
        let total = Total {
            chain: chain.clone(),
            asset: NATIVE.into(),
            symbol: Some(symbol.into()),
            count,
            ..Total::default()
        };
        Sum { total, units, decimals }
    }

    fn in_token(&self, subtotal: &Subtotal) -> Option<Sum> {
        let (address, token) = subtotal.sample.action.token_paid()?;
        let chain = self.catalog.chain(&subtotal.sample.lane.chain);
        let shown = chain.map_or(address.into(), |chain| chain.display_address(address));
        let total = Total {
            asset: chain.and_then(|chain| chain.info().token_at(address)).map_or(&shown, |named| &named.name).clone(),
            symbol: token.symbol.clone(),
            token_address: Some(shown),
            ..self.in_coin(subtotal, subtotal.count, U256::ZERO).total
        };
        Some(Sum { total, units: subtotal.token_amount, decimals: token.decimals.unwrap_or(0) })
    }
}

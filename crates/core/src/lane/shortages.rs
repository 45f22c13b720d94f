//! What the work that waits for funds needs of each asset. The sums are kept up to date, as thousands may wait.

use std::collections::BTreeMap;

use super::context::Context;
use crate::ledger::Execution;
use crate::{Decimal, ExecutionId, NATIVE, ShortAsset, U256, Wait};

#[derive(Clone, Debug, Default)]
pub(super) struct Shortages {
    by_execution: BTreeMap<ExecutionId, (String, U256)>,
    by_asset: BTreeMap<String, Need>,
}

#[derive(Clone, Debug, Default)]
struct Need {
    executions: usize,
    amount: U256,
    /// A token's symbol and decimals.
    token: Option<(String, u8)>,
}

impl Shortages {
    /// Called whenever the execution may have changed.
    pub fn note(&mut self, execution: &Execution) {
        self.forget(execution.intent.id);
        let Some(Wait::Funds { asset, .. }) = execution.waiting.as_deref().filter(|_| execution.is_unsent()) else {
            return;
        };
        let action = &execution.intent.action;
        let mut needs = action.needs(execution.observed().1.fee);
        let amount = needs.find(|(needed, _)| needed == asset).map_or(U256::ZERO, |(_, amount)| amount);
        let need = self.by_asset.entry(asset.clone()).or_default();
        need.executions += 1;
        // Wrapping can be undone exactly.
        need.amount = need.amount.wrapping_add(amount);
        need.token = (action.token.as_ref().filter(|_| asset != NATIVE))
            .map(|token| (token.symbol.as_ref().unwrap_or(asset).clone(), token.decimals.unwrap_or(0)));
        self.by_execution.insert(execution.intent.id, (asset.clone(), amount));
    }

    fn forget(&mut self, id: ExecutionId) {
        let Some((asset, amount)) = self.by_execution.remove(&id) else { return };
        if let Some(need) = self.by_asset.get_mut(&asset) {
            need.executions = need.executions.saturating_sub(1);
            need.amount = need.amount.wrapping_sub(amount);
        }
        self.by_asset.retain(|_, need| need.executions > 0);
    }

    pub fn is_empty(&self) -> bool {
        self.by_asset.is_empty()
    }

    /// Those whose balance has been read.
    pub fn figures(&self, cx: &Context) -> Vec<ShortAsset> {
        let coin = &cx.rules.notation;
        let figures = |(asset, need): (&String, &Need)| {
            let (symbol, decimals) = need.token.clone().unwrap_or_else(|| (coin.symbol.clone(), coin.decimals));
            let [held, needed] = [cx.chain.balances.get(asset)?, need.amount]
                .map(|units| Decimal::from_units(units, decimals).to_string());
            Some(ShortAsset { asset: asset.clone(), symbol, held, needed })
        };
        self.by_asset.iter().filter_map(figures).collect()
    }
}

//! Sums of what executions have paid. Amounts are wider than either database's integers, so they are added here.

use std::collections::BTreeMap;
use std::sync::Arc;

use sendonce_core::{Intent, State, U256};

use crate::db::{Rows, Values, typed_row, values};
use crate::rows::{self, LaneKey};
use crate::{Filter, Journal, JournalError, Result};

/// One statement sums at most this many executions, which bounds its time and its memory.
const STRIDE: i64 = 100_000;

/// The executions of one lane that pay the same token, or none, and have come out the same way.
#[derive(Clone, Debug)]
pub struct Subtotal {
    /// The oldest of them, which names the chain and the token.
    pub sample: Arc<Intent>,
    pub executed: Option<bool>,
    pub retried: bool,
    /// Whether their coin has left the wallet.
    pub sent_coin: bool,
    pub count: u64,
    pub token_amount: U256,
    /// How many of them carry coin.
    pub coin_count: u64,
    pub coin_amount: U256,
    pub fee: U256,
}

typed_row! {
    struct Group {
        lane: LaneKey,
        token: Option<i64>,
        executed: Option<bool>,
        sent_coin: bool,
        follow_up: i64,
        oldest: i64,
        count: u64,
        coin_count: u64,
        token_amounts: Option<String>,
        coin_amounts: Option<String>,
        fees: Option<String>,
    }
}

impl Journal {
    /// Over every execution that matches. The filter's cursor and limit play no part.
    pub async fn subtotals(&self, org: &str, filter: &Filter) -> Result<Vec<Subtotal>> {
        let plan = self.plan(org, filter).await?;
        let mut subtotals: BTreeMap<Values, Subtotal> = BTreeMap::new();
        for first in plan.range.clone().step_by(STRIDE as usize) {
            let (chosen, values) = plan.query(first..=(first + STRIDE - 1).min(*plan.range.end()), None);
            let sql = format!(
                "SELECT lane, token, executed, sent_coin, follow_up, min(e.seq) AS oldest, count(*) AS count,
                    count(coin_amount) AS coin_count, string_agg(token_amount, ' ') AS token_amounts,
                    string_agg(coin_amount, ' ') AS coin_amounts, string_agg(fee, ' ') AS fees
                FROM ({chosen}) AS c CROSS JOIN executions AS e WHERE e.seq = c.seq GROUP BY 1, 2, 3, 4, 5"
            );
            for group in self.store.read(&sql, &values).await?.all::<Group>()? {
                let key = values![group.lane, group.token, group.executed, group.sent_coin, group.follow_up];
                let subtotal = match subtotals.remove(&key) {
                    Some(subtotal) => subtotal,
                    None => self.empty_subtotal(&group).await?,
                };
                subtotals.insert(key, subtotal.plus(&group)?);
            }
        }
        Ok(subtotals.into_values().collect())
    }

    /// How many matches are in each state, and with which outcome. One that has been retried is left to its retry.
    pub async fn count_states(&self, org: &str, filter: &Filter) -> Result<Vec<(State, Option<bool>, u64)>> {
        let plan = self.plan(org, filter).await?;
        let (chosen, values) = plan.query(plan.range.clone(), None);
        let sql = format!(
            "SELECT state, executed, count(*) FROM ({chosen}) AS c CROSS JOIN executions AS e
             WHERE e.seq = c.seq AND follow_up <> {} GROUP BY 1, 2",
            rows::RETRIED
        );
        let counts = self.store.read(&sql, &values).await?.all::<(i64, Option<bool>, u64)>()?.into_iter();
        let state = |code| State::ALL.iter().copied().find(|state| rows::state_code(*state) == code);
        Ok(counts.filter_map(|(code, executed, count)| Some((state(code)?, executed, count))).collect())
    }

    async fn empty_subtotal(&self, group: &Group) -> Result<Subtotal> {
        let body = self.store.read("SELECT body FROM intents WHERE seq = ?", &values![group.oldest]).await?;
        Ok(Subtotal {
            sample: rows::intent(body.one()?)?,
            executed: group.executed,
            retried: group.follow_up == rows::RETRIED,
            sent_coin: group.sent_coin,
            count: 0,
            token_amount: U256::ZERO,
            coin_count: 0,
            coin_amount: U256::ZERO,
            fee: U256::ZERO,
        })
    }
}

impl Subtotal {
    fn plus(self, group: &Group) -> Result<Self> {
        Ok(Self {
            count: self.count + group.count,
            token_amount: add(self.token_amount, &group.token_amounts)?,
            coin_count: self.coin_count + group.coin_count,
            coin_amount: add(self.coin_amount, &group.coin_amounts)?,
            fee: add(self.fee, &group.fees)?,
            ..self
        })
    }
}

fn add(start: U256, amounts: &Option<String>) -> Result<U256> {
    amounts.iter().flat_map(|amounts| amounts.split(' ')).try_fold(start, |sum, digits| {
        let amount = U256::from_str_radix(digits, 10);
        Ok(sum.saturating_add(amount.map_err(|_| JournalError::Damaged("a stored amount is no number".into()))?))
    })
}

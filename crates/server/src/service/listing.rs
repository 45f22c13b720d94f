//! The list of executions, and the filter that it shares with the report.

use jiff::civil::Date;
use sendonce_chain::Chain;
use sendonce_client::wire::{ExecutionList, ListQuery, MAX_LIST_LIMIT};
use sendonce_core::rules::DAY;
use sendonce_core::{Millis, NATIVE, State};
use sendonce_journal::{Filter, Search};

use super::send::MAX_KEY_CHARS;
use super::{Caller, Service, bounded_text, plain_name};
use crate::clock::{self, now};
use crate::refusal::Refusal;

const DEFAULT_LIST_LIMIT: u32 = 100;

impl Service {
    pub async fn list(&self, caller: &Caller, query: ListQuery) -> Result<ExecutionList, Refusal> {
        Ok(self.list_with_cursor(caller, query).await?.0)
    }

    /// Also gives the cursor that shows this page again, whatever is accepted later.
    pub(crate) async fn list_with_cursor(
        &self,
        caller: &Caller,
        query: ListQuery,
    ) -> Result<(ExecutionList, Option<String>), Refusal> {
        let filter = self.filter(caller, query)?;
        if let Some(prefix) = filter.key_prefix.as_ref().filter(|_| filter.cursor.is_none()) {
            self.check_batch_is_visible(caller, prefix).await?;
        }
        self.page(caller, &filter).await
    }

    pub(super) async fn page(
        &self,
        caller: &Caller,
        filter: &Filter,
    ) -> Result<(ExecutionList, Option<String>), Refusal> {
        let page = self.journal.list(&caller.org, filter).await?;
        let mut executions = Vec::with_capacity(page.records.len());
        for record in &page.records {
            executions.push(self.tell(caller, &record.status(now())).await?);
        }
        Ok((ExecutionList { executions, next_cursor: page.next_cursor }, page.cursor))
    }

    /// How many matches are newer than the query's cursor, up to its limit.
    pub(crate) async fn count_newer(&self, caller: &Caller, query: ListQuery) -> Result<u64, Refusal> {
        Ok(self.journal.count_newer(&caller.org, &self.filter(caller, query)?).await?)
    }

    pub(super) fn filter(&self, caller: &Caller, query: ListQuery) -> Result<Filter, Refusal> {
        let limit = query.limit.unwrap_or(DEFAULT_LIST_LIMIT);
        if !(1..=MAX_LIST_LIMIT).contains(&limit) {
            return Err(Refusal::invalid("limit", format!("must be from 1 to {MAX_LIST_LIMIT}")));
        }
        // An empty parameter is one that was left out.
        let given = |text: Option<String>| text.filter(|text| !text.is_empty());
        let text = |field: &str, text| given(text).map(|text| plain_name(field, &text, MAX_KEY_CHARS)).transpose();
        let long_text = |field: &str, text| given(text).map(|text| bounded_text(field, &text)).transpose();
        let state = text("state", query.state)?.map(|word| {
            let known: Vec<&str> = State::ALL.iter().map(|state| state.as_str()).collect();
            State::parse(&word).ok_or_else(|| Refusal::invalid("state", format!("must be one of {}", known.join(", "))))
        });
        let chain =
            text("chain", query.chain)?.map(|name| self.catalog.chain_named("chain", Some(&name))).transpose()?;
        let sent_with = text("sentWith", query.sent_with)?.map(|id| id.parse()).transpose();
        let mut filter = Filter {
            key: text("idempotencyKey", query.idempotency_key)?,
            key_prefix: text("idempotencyKeyPrefix", query.idempotency_key_prefix)?,
            state: state.transpose()?,
            wallet: text("wallet", query.wallet)?,
            chain: chain.map(|chain| chain.info().identity.clone()),
            batch: text("batch", query.batch)?,
            reference: long_text("reference", query.reference)?,
            since: text("since", query.since)?.map(|time| moment("since", &time, 0)).transpose()?,
            until: text("until", query.until)?.map(|time| moment("until", &time, DAY)).transpose()?,
            sent_with: sent_with.map_err(|_| Refusal::invalid("sentWith", "must be an execution's id"))?,
            search: long_text("search", query.search)?.map(|text| self.search(text.trim())),
            cursor: text("cursor", query.cursor)?,
            limit: limit as usize,
            ..caller.view()
        };
        if filter.since.zip(filter.until).is_some_and(|(since, until)| until < since) {
            return Err(Refusal::invalid("until", "is before the start of the period"));
        }
        if filter.sent_with.is_some() && filter.search.is_some() {
            return Err(Refusal::invalid("search", "cannot go together with sentWith"));
        }
        if let Some(token) = text("token", query.token)? {
            self.narrow_to_asset(&mut filter, token.trim())?;
        }
        Ok(filter)
    }

    /// A name stands for its token on each chain that has it.
    fn narrow_to_asset(&self, filter: &mut Filter, text: &str) -> Result<(), Refusal> {
        let is_wanted =
            |chain: &&dyn Chain| filter.chain.as_ref().is_none_or(|wanted| *wanted == chain.info().identity);
        let chains: Vec<&dyn Chain> = self.catalog.chains().iter().map(AsRef::as_ref).filter(is_wanted).collect();
        let with_coin: Vec<_> = chains.iter().filter(|chain| chain.info().is_coin(text)).collect();
        match with_coin.as_slice() {
            [] => {
                let token = |chain: &&dyn Chain| {
                    let named = chain.info().token_named(text).map(|token| token.address.clone());
                    named.or_else(|| chain.canonical_address(text).filter(|_| chain.info().has_contracts))
                };
                filter.assets = chains.iter().filter_map(token).collect();
            }
            all if all.len() == chains.len() => filter.assets = vec![NATIVE.into()],
            [only] => {
                filter.chain = Some(only.info().identity.clone());
                filter.assets = vec![NATIVE.into()];
            }
            _ => return Err(Refusal::invalid("token", "is the coin of several chains: name the chain too")),
        }
        match filter.assets.is_empty() {
            true => {
                Err(Refusal::invalid("token", "must be native, a token's address, or its name in the configuration"))
            }
            false => Ok(()),
        }
    }

    fn search(&self, text: &str) -> Search {
        let address = self.catalog.chains().iter().find_map(|chain| chain.canonical_address(text));
        Search { id: text.parse().ok(), text: text.into(), hash: text.parse().ok(), address }
    }
}

/// An RFC 3339 time, or a date in UTC and then so far into it.
fn moment(field: &str, text: &str, into_day: Millis) -> Result<Millis, Refusal> {
    let text = text.trim();
    let time = match Date::strptime("%F", text) {
        Ok(date) => clock::parse(field, &format!("{date}T00:00:00Z")).map(|start| start.saturating_add(into_day)),
        Err(_) => clock::parse(field, text),
    };
    let form = "must be a date such as 2027-01-31, or a time with its zone such as 2027-01-31T12:00:00Z";
    time.map_err(|_| Refusal::invalid(field, form))
}

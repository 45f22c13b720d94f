//! Pages of executions.

use crate::db::values;
use crate::{Filter, Journal, JournalError, Record, Result};

/// The most records on a page, whatever is asked for.
const MAX_PAGE: usize = 10_000;

#[derive(Clone, Debug, Default)]
pub struct Page {
    pub records: Vec<Record>,
    /// It gives this page of a list again, whatever has been accepted since.
    pub cursor: Option<String>,
    pub next_cursor: Option<String>,
}

impl Journal {
    /// Newest first.
    pub async fn list(&self, org: &str, filter: &Filter) -> Result<Page> {
        let before = parse_cursor(filter.cursor.as_deref())?.unwrap_or(i64::MAX);
        let limit = filter.limit.clamp(1, MAX_PAGE);
        let plan = self.plan(org, filter).await?;
        let last = (before - 1).min(*plan.range.end());
        let (chosen, values) = plan.query(*plan.range.start()..=last, Some(limit + 1));
        let mut found = self.records(&chosen, &values).await?;
        found.reverse();
        let mut page = Page { cursor: Some((last + 1).to_string()), ..page(found, limit) };
        page.records.retain(|record| record.intent.org == org);
        Ok(page)
    }

    /// How many matches are newer than the filter's cursor, up to its limit.
    pub async fn count_newer(&self, org: &str, filter: &Filter) -> Result<u64> {
        let Some(first) = parse_cursor(filter.cursor.as_deref())? else { return Ok(0) };
        let plan = self.plan(org, filter).await?;
        let (chosen, values) = plan.query(first..=*plan.range.end(), Some(filter.limit.clamp(1, MAX_PAGE)));
        Ok(self.store.read(&chosen, &values).await?.len() as u64)
    }

    /// Every organisation's executions, oldest first.
    pub async fn scan(&self, after: Option<String>, limit: usize) -> Result<Page> {
        let (after, limit) = (parse_cursor(after.as_deref())?.unwrap_or(0), limit.clamp(1, MAX_PAGE));
        let chosen = "SELECT seq FROM intents WHERE seq > ? ORDER BY seq LIMIT ?";
        Ok(page(self.records(chosen, &values![after, limit as u64 + 1]).await?, limit))
    }
}

fn parse_cursor(cursor: Option<&str>) -> Result<Option<i64>> {
    cursor.map(|cursor| cursor.parse().ok().filter(|seq| *seq > 0).ok_or(JournalError::BadCursor)).transpose()
}

/// `found` has one record too many if there is another page.
fn page(mut found: Vec<(i64, Record)>, limit: usize) -> Page {
    let more = found.len() > limit;
    found.truncate(limit);
    let next_cursor = found.last().filter(|_| more).map(|(seq, _)| seq.to_string());
    Page { records: found.into_iter().map(|(_, record)| record).collect(), cursor: None, next_cursor }
}

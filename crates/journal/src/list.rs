//! Pages of executions.
//!
//! Each query walks the one index that narrows it most. `+ 0` on a column keeps the planners from choosing another.

use sendonce_core::port::TxId;
use sendonce_core::{ExecutionId, State};

use crate::db::{Values, values};
use crate::rows::{self, HASH_OF_GUARD, HASH_OF_SLOT, name_hash};
use crate::{Journal, JournalError, Record, Result};

/// The most records on a page, whatever is asked for.
const MAX_PAGE: usize = 10_000;

/// An execution must match all that is set.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub key: Option<String>,
    pub key_prefix: Option<String>,
    pub state: Option<State>,
    pub wallet: Option<String>,
    pub search: Option<Search>,
    pub cursor: Option<String>,
    pub limit: usize,
}

/// An execution must match any one of these exactly.
#[derive(Clone, Debug, Default)]
pub struct Search {
    pub id: Option<ExecutionId>,
    pub key: String,
    pub hash: Option<TxId>,
    /// The recipient, in its canonical spelling.
    pub address: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Page {
    pub records: Vec<Record>,
    pub next_cursor: Option<String>,
}

/// A way to find intents, as `i`, by one index.
struct IndexScan {
    from: String,
    values: Values,
    /// What to sort by. With `* 1` no index has that order.
    order: &'static str,
}

impl Journal {
    /// Newest first.
    pub async fn list(&self, org: &str, filter: &Filter) -> Result<Page> {
        let before = parse_cursor(filter.cursor.as_deref())?.unwrap_or(i64::MAX);
        let limit = filter.limit.clamp(1, MAX_PAGE);
        let (conditions, checks) = conditions(org, filter);
        let (mut branches, mut values) = (Vec::new(), Values::new());
        for IndexScan { from, values: sought, order } in scans(org, filter) {
            branches.push(format!(
                "SELECT seq FROM (SELECT i.seq FROM {from} {conditions} AND {order} < ?
                    ORDER BY {order} DESC LIMIT ?) AS b"
            ));
            values.extend([sought, checks.clone(), values![before, limit as u64 + 1]].concat());
        }
        values.extend(values![limit as u64 + 1]);
        let chosen = format!("{} ORDER BY seq DESC LIMIT ?", branches.join(" UNION "));
        let mut found = self.records(&chosen, &values).await?;
        found.reverse();
        let mut page = page(found, limit);
        page.records.retain(|record| record.intent.org == org);
        Ok(page)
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
    Page { records: found.into_iter().map(|(_, record)| record).collect(), next_cursor }
}

/// The least key with this prefix, and one past the greatest. No UTF-8 text holds the byte 0xff.
fn key_range(prefix: &str) -> Values {
    values![prefix.as_bytes(), [prefix.as_bytes(), &[0xff]].concat()]
}

fn scans(org: &str, filter: &Filter) -> Vec<IndexScan> {
    let sorted = |from: &str, values| IndexScan { from: from.into(), values, order: "i.seq {order}" };
    let unsorted = |from: &str, values| IndexScan { from: from.into(), values, order: "i.seq * 1" };
    let by_key =
        |key: &str| unsorted("intents AS i WHERE i.org = ? AND i.key = ?", values![name_hash(&[org]), key.as_bytes()]);
    if let (Some(key), None) = (&filter.key, &filter.search) {
        return vec![by_key(key)];
    }
    if let Some(search) = &filter.search {
        let mut scans = vec![by_key(&search.key)];
        scans.extend(search.id.map(|id| unsorted("intents AS i WHERE i.id = ?", values![id])));
        let by_recipient =
            |address: &String| sorted("intents AS i WHERE i.recipient = ?", values![name_hash(&[org, address])]);
        scans.extend(search.address.as_ref().map(by_recipient));
        if let Some(hash) = &search.hash {
            let of_slot = &format!(
                "hashes AS h CROSS JOIN bindings AS s CROSS JOIN intents AS i WHERE h.hash = ?
                    AND h.guard = {HASH_OF_SLOT} AND s.lane = h.lane AND s.slot = h.subject AND i.seq = s.seq"
            );
            let of_guard = &format!(
                "hashes AS h CROSS JOIN intents AS i
                    WHERE h.hash = ? AND h.guard = {HASH_OF_GUARD} AND i.seq = h.subject"
            );
            scans.extend([of_slot, of_guard].map(|from| unsorted(from, values![rows::short(hash)])));
        }
        return scans;
    }
    vec![match (filter.key_prefix.as_deref().filter(|prefix| !prefix.is_empty()), filter.state, &filter.wallet) {
        (Some(prefix), ..) => {
            let from = "intents AS i WHERE i.org = ? AND i.key >= ? AND i.key < ?";
            unsorted(from, [values![name_hash(&[org])], key_range(prefix)].concat())
        }
        // Nearly everything ends up confirmed, so that state narrows less than a wallet does.
        (_, None | Some(State::Confirmed), Some(wallet)) => {
            sorted("intents AS i WHERE i.wallet = ?", values![name_hash(&[org, wallet])])
        }
        (_, Some(state), _) => IndexScan {
            from: "executions AS x CROSS JOIN intents AS i WHERE x.org = ? AND x.state = ? AND i.seq = x.seq".into(),
            values: values![name_hash(&[org]), rows::state_code(state)],
            order: "x.seq {order}",
        },
        _ => sorted("intents AS i WHERE i.org = ?", values![name_hash(&[org])]),
    }]
}

/// What each intent that a scan finds is checked against.
fn conditions(org: &str, filter: &Filter) -> (String, Values) {
    let (mut sql, mut all) = (String::new(), Values::new());
    let mut require = |condition: &str, values: Option<Values>| {
        if let Some(values) = values {
            sql += condition;
            all.extend(values);
        }
    };
    require(" AND i.org + 0 = ?", Some(values![name_hash(&[org])]));
    require(" AND i.key = ?", filter.key.as_ref().map(|key| values![key.as_bytes()]));
    require(" AND i.key >= ? AND i.key < ?", filter.key_prefix.as_deref().map(key_range));
    require(" AND i.wallet + 0 = ?", filter.wallet.as_ref().map(|wallet| values![name_hash(&[org, wallet])]));
    let state = filter.state.map(|state| values![rows::state_code(state)]);
    require(" AND (SELECT state FROM executions WHERE seq = i.seq) = ?", state);
    (sql, all)
}

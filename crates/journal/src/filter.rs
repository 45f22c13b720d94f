//! Turns a filter into the query for the intents that match it.
//!
//! A query walks the one index that narrows it most, and checks the rest row by row. `+ 0` on a column keeps the
//! planners from choosing another index.

use std::ops::RangeInclusive;

use sendonce_core::rules::HOUR;
use sendonce_core::{ExecutionId, Millis, State, TxId, batch};

use crate::db::{Rows, Value, Values, values};
use crate::rows::{self, HASH_OF_GUARD, HASH_OF_SLOT, name_hash};
use crate::terms::{self, Term};
use crate::{Journal, Result};

/// A search looks for part of a word among this many of the newest executions. Whole words are found at any age.
const SEARCH_WINDOW: i64 = 50_000;
/// An index that holds fewer matches than this is narrow enough.
const COUNTED: u64 = 5_000;

/// An execution must match all that is set.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// It finds the retries of that work too, and so does a prefix.
    pub key: Option<String>,
    pub key_prefix: Option<String>,
    pub state: Option<State>,
    pub wallet: Option<String>,
    pub credential: Option<String>,
    /// In its canonical spelling.
    pub recipient: Option<String>,
    pub chain: Option<String>,
    /// With any, it must move one of these.
    pub assets: Vec<String>,
    pub batch: Option<String>,
    pub reference: Option<String>,
    /// The time of acceptance: from `since`, and before `until`.
    pub since: Option<Millis>,
    pub until: Option<Millis>,
    /// It is [unpaid](sendonce_core::Booking::is_unpaid), and has been neither retried nor closed.
    pub unpaid: bool,
    /// It has the same slot as this execution. Such a filter has no search.
    pub sent_with: Option<ExecutionId>,
    pub search: Option<Search>,
    pub cursor: Option<String>,
    pub limit: usize,
}

/// An execution must match any one of these.
#[derive(Clone, Debug, Default)]
pub struct Search {
    /// A key, a batch's name, or part of either or of a reference.
    pub text: String,
    pub id: Option<ExecutionId>,
    pub hash: Option<TxId>,
    /// The recipient, in its canonical spelling.
    pub address: Option<String>,
}

/// A way to find intents by one index.
#[derive(Clone)]
struct IndexScan {
    /// Tables, and a condition on them.
    from: String,
    values: Values,
    seq: &'static str,
    /// What to sort by. With `* 1` no index has that order.
    order: String,
    /// A condition on the row `x` of `executions`, for a scan that finds too much.
    check: Option<(&'static str, Value)>,
    /// The lowest `seq` that it looks at.
    floor: i64,
}

/// Scans that together find everything that matches one part of a filter.
type Path = Vec<IndexScan>;

pub struct Plan {
    path: Path,
    conditions: (String, Values),
    /// No match has a `seq` outside this.
    pub range: RangeInclusive<i64>,
}

impl Journal {
    pub(crate) async fn plan(&self, org: &str, filter: &Filter) -> Result<Plan> {
        let range = self.range(filter).await?;
        let path = match &filter.search {
            Some(search) => self.search_path(org, search, &range).await?,
            None => self.narrow_path(paths(org, filter)).await?,
        };
        let everything = || vec![IndexScan::of_intents("i.org = ?", values![name_hash(&[org])])];
        Ok(Plan { path: if path.is_empty() { everything() } else { path }, conditions: conditions(org, filter), range })
    }

    async fn range(&self, Filter { since, until, .. }: &Filter) -> Result<RangeInclusive<i64>> {
        let found = if since.or(*until).is_none() {
            self.store.read("SELECT CAST(0 AS BIGINT), coalesce(max(seq), 0) FROM intents", &[]).await?
        } else {
            let sql = "SELECT coalesce(min(first_seq), 0), coalesce(max(last_seq), 0) FROM hours
                WHERE start >= ? AND start < ?";
            let from = since.map_or(0, |since| since - since % HOUR);
            self.store.read(sql, &values![from, until.map_or(i64::MAX, u64::cast_signed)]).await?
        };
        found.one().map(|(first, last)| first..=last)
    }

    /// The first path that finds few rows, or else the first of all.
    async fn narrow_path(&self, mut paths: Vec<Path>) -> Result<Path> {
        if paths.len() < 2 {
            return Ok(paths.pop().unwrap_or_default());
        }
        let mut likeliest = None;
        for path in paths {
            let count =
                |scan: &IndexScan| format!("(SELECT count(*) FROM (SELECT 1 FROM {} LIMIT {COUNTED}) AS c)", scan.from);
            let sql = format!("SELECT {}", path.iter().map(count).collect::<Vec<_>>().join(" + "));
            let values: Values = path.iter().flat_map(|scan| scan.values.clone()).collect();
            let width: u64 = self.store.read(&sql, &values).await?.one()?;
            if width < COUNTED {
                return Ok(path);
            }
            likeliest.get_or_insert(path);
        }
        Ok(likeliest.unwrap_or_default())
    }

    async fn search_path(&self, org: &str, search: &Search, range: &RangeInclusive<i64>) -> Result<Path> {
        let mut path = by_key(org, key_range(&search.text, 0));
        path.push(IndexScan::of_term(Term::Batch(&batch::name_in_keys(&search.text)).hash(org)));
        path.extend(search.id.map(|id| IndexScan::of_intents("i.id = ?", values![id]).unsorted()));
        path.extend(search.address.iter().flat_map(|to| by_recipient(org, to)));
        path.extend(search.hash.iter().flat_map(by_hash));

        let text = terms::searchable(&search.text);
        let pattern = Value::from(format!("%{}%", text.replace('!', "!!").replace('%', "!%").replace('_', "!_")));
        let by_words = terms::words(&text).map(|word| vec![IndexScan::of_term(Term::Word(word).hash(org))]).collect();
        let check = Some((" AND x.label LIKE ? ESCAPE '!'", pattern.clone()));
        path.extend(
            self.narrow_path(by_words).await?.into_iter().map(|scan| IndexScan { check: check.clone(), ..scan }),
        );

        // An id, a hash or an address is no part of a longer word.
        if search.id.is_none() && search.hash.is_none() && search.address.is_none() {
            let from = "executions AS w WHERE w.label LIKE ? ESCAPE '!'";
            let newest = IndexScan::new(from, values![pattern], "w.seq");
            path.push(IndexScan { order: "w.seq".into(), floor: range.end() - SEARCH_WINDOW + 1, ..newest });
        }
        Ok(path)
    }
}

impl Plan {
    /// The query for the `seq` of each match in this range. With a limit, for so many of the newest.
    pub fn query(&self, range: RangeInclusive<i64>, limit: Option<usize>) -> (String, Values) {
        let (conditions, checked) = &self.conditions;
        let newest = |order: &str| limit.map_or(String::new(), |_| format!("ORDER BY {order} DESC LIMIT ?"));
        let limit: Values = limit.map(|limit| Value::from(limit as u64)).into_iter().collect();
        let (mut branches, mut values) = (Vec::new(), Values::new());
        for IndexScan { from, values: sought, seq, order, check, floor } in &self.path {
            let (check, pattern) = check.clone().unzip();
            // With a join in place of the subquery, a planner could walk `executions` first.
            branches.push(format!(
                "SELECT seq FROM (SELECT {seq} AS seq FROM {from} AND {order} BETWEEN ? AND ?
                    AND (SELECT 1 FROM executions AS x WHERE x.seq = {seq} {} {conditions}) = 1 {}) AS b",
                check.unwrap_or_default(),
                newest(order),
            ));
            let bounds = values![*range.start().max(floor), *range.end()];
            values.extend(
                [sought.clone(), bounds, pattern.into_iter().collect(), checked.clone(), limit.clone()].concat(),
            );
        }
        values.extend(limit.iter().cloned());
        (format!("{} {}", branches.join(" UNION "), newest("seq")), values)
    }
}

impl IndexScan {
    fn new(from: impl Into<String>, values: Values, seq: &'static str) -> Self {
        Self { from: from.into(), values, seq, order: format!("{seq} {{order}}"), check: None, floor: 0 }
    }

    fn of_intents(condition: &str, values: Values) -> Self {
        Self::new(format!("intents AS i WHERE {condition}"), values, "i.seq")
    }

    fn of_term(term: i64) -> Self {
        Self { order: "t.seq".into(), ..Self::new("terms AS t WHERE t.term = ?", values![term], "t.seq") }
    }

    fn unsorted(self) -> Self {
        Self { order: format!("{} * 1", self.seq), ..self }
    }
}

/// From the key itself up to the key and then this byte. 0 takes in no other key, and 0xff all that begin with it.
fn key_range(key: &str, end: u8) -> Values {
    values![key.as_bytes(), [key.as_bytes(), &[end]].concat()]
}

fn key_ranges(filter: &Filter) -> impl Iterator<Item = Values> {
    let exact = filter.key.as_deref().map(|key| key_range(key, 0));
    exact.into_iter().chain(filter.key_prefix.as_deref().map(|prefix| key_range(prefix, 0xff)))
}

fn by_key(org: &str, range: Values) -> Path {
    let values = [values![name_hash(&[org])], range].concat();
    let retries = "executions AS r WHERE r.org = ? AND r.retried_key >= ? AND r.retried_key < ?";
    vec![
        IndexScan::of_intents("i.org = ? AND i.key >= ? AND i.key < ?", values.clone()).unsorted(),
        IndexScan::new(retries, values, "r.seq").unsorted(),
    ]
}

fn by_recipient(org: &str, recipient: &str) -> Path {
    vec![IndexScan::of_intents("i.recipient = ?", values![name_hash(&[org, recipient])])]
}

fn by_hash(hash: &TxId) -> Path {
    let of_slot = format!(
        "hashes AS h CROSS JOIN bindings AS s WHERE h.hash = ? AND h.guard = {HASH_OF_SLOT}
        AND s.lane = h.lane AND s.slot = h.subject"
    );
    let of_guard = format!("hashes AS h WHERE h.hash = ? AND h.guard = {HASH_OF_GUARD}");
    let scan = |(from, seq)| IndexScan::new(from, values![rows::short(hash)], seq).unsorted();
    [(of_slot, "s.seq"), (of_guard, "h.subject")].map(scan).into()
}

/// An execution must have a term of each of these lists.
fn wanted_terms(org: &str, filter: &Filter) -> Vec<Vec<i64>> {
    let batch = filter.batch.as_deref().map(batch::name_in_keys);
    let single = [
        filter.reference.as_deref().map(Term::Reference),
        batch.as_deref().map(Term::Batch),
        filter.credential.as_deref().map(Term::Credential),
        filter.chain.as_deref().map(Term::Chain),
    ];
    let assets: Vec<i64> = filter.assets.iter().map(|asset| Term::Asset(asset).hash(org)).collect();
    let single = single.into_iter().flatten().map(|term| vec![term.hash(org)]);
    single.chain(Some(assets).filter(|assets| !assets.is_empty())).collect()
}

/// Those that are likely to be narrower come first.
fn paths(org: &str, filter: &Filter) -> Vec<Path> {
    if let Some(id) = filter.sent_with {
        let own =
            |column| format!("(SELECT {column} FROM bindings WHERE seq = (SELECT seq FROM intents WHERE id = ?))");
        let from = format!("bindings AS s WHERE s.lane = {} AND s.slot = {}", own("lane"), own("slot"));
        return vec![vec![IndexScan::new(from, values![id, id], "s.seq").unsorted()]];
    }
    if filter.unpaid {
        let from = "executions AS s WHERE s.org = ? AND s.unpaid = 1 AND s.follow_up = 0";
        return vec![vec![IndexScan::new(from, values![name_hash(&[org])], "s.seq")]];
    }
    if let Some(key) = &filter.key {
        return vec![by_key(org, key_range(key, 0))];
    }
    if let Some(recipient) = &filter.recipient {
        return vec![by_recipient(org, recipient)];
    }
    let by_state = |state| {
        let values = values![name_hash(&[org]), rows::state_code(state)];
        vec![IndexScan::new("executions AS s WHERE s.org = ? AND s.state = ?", values, "s.seq")]
    };
    let by_wallet = |name: &String| vec![IndexScan::of_intents("i.wallet = ?", values![name_hash(&[org, name])])];
    // Nearly everything ends up confirmed.
    let (confirmed, rare): (Vec<_>, Vec<_>) = filter.state.into_iter().partition(|state| *state == State::Confirmed);
    (rare.into_iter().map(by_state))
        .chain(key_ranges(filter).map(|range| by_key(org, range)))
        .chain(wanted_terms(org, filter).into_iter().map(|terms| terms.into_iter().map(IndexScan::of_term).collect()))
        .chain(filter.wallet.as_ref().map(by_wallet))
        .chain(confirmed.into_iter().map(by_state))
        .collect()
}

/// What the row `x` of each execution that a scan finds is checked against.
fn conditions(org: &str, filter: &Filter) -> (String, Values) {
    let (mut sql, mut all) = (String::new(), Values::new());
    let mut require = |condition: &str, values: Option<Values>| {
        if let Some(values) = values {
            sql += &format!(" AND {condition}");
            all.extend(values);
        }
    };
    require("x.org + 0 = ?", Some(values![name_hash(&[org])]));
    require("x.state + 0 = ?", filter.state.map(|state| values![rows::state_code(state)]));
    require("x.at >= ?", filter.since.map(|since| values![since]));
    require("x.at < ?", filter.until.map(|until| values![until]));
    require("x.unpaid + 0 = 1 AND x.follow_up = 0", filter.unpaid.then(Values::new));
    let wallet = filter.wallet.as_ref().map(|wallet| values![name_hash(&[org, wallet])]);
    require("(SELECT wallet FROM intents WHERE seq = x.seq) = ?", wallet);
    let recipient = filter.recipient.as_ref().map(|recipient| values![name_hash(&[org, recipient])]);
    require("(SELECT recipient FROM intents WHERE seq = x.seq) = ?", recipient);
    for range in key_ranges(filter) {
        let key = "coalesce(x.retried_key, key)";
        require(&format!("(SELECT {key} >= ? AND {key} < ? FROM intents WHERE seq = x.seq)"), Some(range));
    }
    for terms in wanted_terms(org, filter) {
        let marks = vec!["?"; terms.len()].join(", ");
        let has_one = format!("(SELECT 1 FROM terms WHERE term IN ({marks}) AND seq = x.seq LIMIT 1) = 1");
        require(&has_one, Some(terms.into_iter().map(Value::from).collect()));
    }
    (sql, all)
}

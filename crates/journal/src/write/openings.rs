//! The look-up rows that follow from an intent alone, for an admission and for a rebuild alike.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use sendonce_core::rules::HOUR;
use sendonce_core::{ExecutionId, Intent, Millis};

use crate::db::{Connection, Rows, TableRow, Values, table_row, values};
use crate::rows::{self, LaneKey};
use crate::terms::{self, Term};
use crate::{JournalError, Result};

table_row! {
    /// The columns of `executions` that never change.
    pub struct OpeningRow {
        pub seq: i64,
        pub lane: LaneKey,
        pub org: i64,
        pub at: Millis,
        pub token: Option<i64>,
        pub token_amount: Option<String>,
        pub coin_amount: Option<String>,
        pub label: Option<String>,
        pub retried_key: Option<Vec<u8>>,
    }
}

table_row! {
    pub struct TermRow {
        pub term: i64,
        pub seq: i64,
    }
}

/// An intent, and where it is stored.
pub struct StoredIntent {
    pub seq: i64,
    pub lane: LaneKey,
    pub intent: Arc<Intent>,
}

#[derive(Default)]
pub struct Openings {
    /// Each with the code of the state that it starts in.
    pub executions: Vec<(OpeningRow, i64)>,
    pub terms: Vec<TermRow>,
    hours: BTreeMap<(Millis, LaneKey), (i64, i64)>,
}

impl Openings {
    pub async fn of(connection: &mut Connection, intents: Vec<StoredIntent>) -> Result<Self> {
        let mut openings = Self::default();
        for stored in intents {
            let key = work_key(connection, stored.intent.clone()).await?;
            openings.add(&stored, key.as_deref());
        }
        Ok(openings)
    }

    fn add(&mut self, &StoredIntent { seq, lane, ref intent }: &StoredIntent, key: Option<&str>) {
        let (org, at, token) = (intent.org.as_str(), intent.created_at, intent.action.token_paid());
        let row = OpeningRow {
            seq,
            lane,
            org: rows::name_hash(&[org]),
            at,
            token: token.map(|(address, _)| Term::Asset(address).hash(org)),
            token_amount: token.and_then(|(_, movement)| rows::digits(movement.amount)),
            coin_amount: rows::digits(intent.action.value),
            label: terms::label(intent, key),
            retried_key: key.filter(|_| intent.retry_of.is_some()).map(Vec::from),
        };
        self.executions.push((row, rows::state_code(intent.opening_state())));
        self.terms.extend(terms::of(intent, key).into_iter().map(|term| TermRow { term, seq }));
        let (first, last) = self.hours.entry((at - at % HOUR, lane)).or_insert((seq, seq));
        *first = seq.min(*first);
        *last = seq.max(*last);
    }

    /// A row of `executions` that is there already keeps its state.
    pub async fn write(self, connection: &mut Connection) -> Result<()> {
        let columns = OpeningRow::COLUMNS;
        let replaced: Vec<String> = columns.iter().skip(1).map(|name| format!("{name} = excluded.{name}")).collect();
        let executions = format!(
            "INSERT INTO executions ({}, state, open) {{rows}} ON CONFLICT (seq) DO UPDATE SET {}",
            columns.join(", "),
            replaced.join(", ")
        );
        let row = |(row, state): (OpeningRow, i64)| [Values::from(row), values![state, true]].concat();
        connection.each(&executions, self.executions.into_iter().map(row).collect::<Vec<_>>()).await?;

        connection.each("INSERT INTO terms (term, seq) {rows}", self.terms).await?;

        let hours = "INSERT INTO hours (start, lane, first_seq, last_seq) {rows} ON CONFLICT (start, lane) DO UPDATE
            SET last_seq = excluded.last_seq";
        let row = |((start, lane), (first, last)): ((Millis, LaneKey), (i64, i64))| values![start, lane, first, last];
        connection.each(hours, self.hours.into_iter().map(row).collect::<Vec<_>>()).await.map(drop)
    }
}

/// Pairs new intents with what their `INSERT … RETURNING id, seq, lane` gave.
pub fn locate(intents: Vec<Arc<Intent>>, places: Vec<(ExecutionId, i64, LaneKey)>) -> Result<Vec<StoredIntent>> {
    let places: HashMap<_, _> = places.into_iter().map(|(id, seq, lane)| (id, (seq, lane))).collect();
    let locate = |intent: Arc<Intent>| {
        let &(seq, lane) = places.get(&intent.id)?;
        Some(StoredIntent { seq, lane, intent })
    };
    let missing = || JournalError::Damaged("an intent was inserted and not returned".into());
    intents.into_iter().map(|intent| locate(intent).ok_or_else(missing)).collect()
}

/// The next intents in the journal's order.
pub async fn page_after(connection: &mut Connection, seq: i64, limit: u64) -> Result<Vec<StoredIntent>> {
    let sql = "SELECT seq, lane, body FROM intents WHERE seq > ? ORDER BY seq LIMIT ?";
    let found = connection.run(sql, &values![seq, limit]).await?;
    let read = |(seq, lane, body)| Ok(StoredIntent { seq, lane, intent: rows::intent(body)? });
    found.all()?.into_iter().map(read).collect()
}

/// A retry from format 1 does not name its work, so its originals are read.
async fn work_key(connection: &mut Connection, mut intent: Arc<Intent>) -> Result<Option<String>> {
    while let (None, Some(original), true) = (intent.work_key(), intent.retry_of, intent.counts_from_acceptance) {
        intent =
            rows::intent(connection.run("SELECT body FROM intents WHERE id = ?", &values![original]).await?.one()?)?;
    }
    Ok(intent.work_key().map(Into::into))
}

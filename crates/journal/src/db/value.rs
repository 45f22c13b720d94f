//! The three kinds of value that both databases store.

use sendonce_core::ExecutionId;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Decode, Postgres, Row as _, Sqlite};

use crate::{JournalError, Result};

/// PostgreSQL needs a type for a null too.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Int(Option<i64>),
    Text(Option<String>),
    Blob(Option<Vec<u8>>),
}

pub type Values = Vec<Value>;

macro_rules! values {
    ($($value:expr),* $(,)?) => { Vec::from([$($crate::db::Value::from($value)),*]) };
}
pub(crate) use values;

macro_rules! stored_as {
    ($($source:ty => $kind:ident($convert:expr),)*) => {$(
        impl From<Option<$source>> for Value {
            fn from(value: Option<$source>) -> Self {
                Self::$kind(value.map($convert))
            }
        }

        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Some(value).into()
            }
        }
    )*};
}

stored_as! {
    i64 => Int(i64::from),
    u64 => Int(u64::cast_signed),
    bool => Int(i64::from),
    &str => Text(String::from),
    &String => Text(String::from),
    String => Text(String::from),
    &[u8] => Blob(Vec::from),
    Vec<u8> => Blob(Vec::from),
    ExecutionId => Blob(Vec::from),
}

pub enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

impl Row {
    pub fn get<'r, T: Decode<'r, Sqlite> + Decode<'r, Postgres>>(&'r self, column: usize) -> Result<T> {
        Ok(match self {
            Self::Sqlite(row) => row.try_get_unchecked(column)?,
            Self::Postgres(row) => row.try_get_unchecked(column)?,
        })
    }

    pub fn int(&self, column: usize) -> Result<i64> {
        self.get(column)
    }

    pub fn unsigned(&self, column: usize) -> Result<u64> {
        self.int(column).map(i64::cast_unsigned)
    }

    pub fn maybe_unsigned(&self, column: usize) -> Result<Option<u64>> {
        Ok(self.get::<Option<i64>>(column)?.map(i64::cast_unsigned))
    }

    pub fn flag(&self, column: usize) -> Result<bool> {
        Ok(self.int(column)? != 0)
    }

    pub fn text(&self, column: usize) -> Result<&str> {
        self.get(column)
    }

    pub fn json<T: serde::de::DeserializeOwned>(&self, column: usize) -> Result<T> {
        Ok(serde_json::from_str(self.text(column)?)?)
    }

    pub fn bytes<const LENGTH: usize>(&self, column: usize) -> Result<[u8; LENGTH]> {
        let wrong_length = |_| JournalError::Damaged(format!("a stored value is not {LENGTH} bytes long"));
        self.get::<&[u8]>(column)?.try_into().map_err(wrong_length)
    }

    pub fn id(&self, column: usize) -> Result<ExecutionId> {
        self.bytes(column).map(ExecutionId::from_bytes)
    }

    pub fn maybe_id(&self, column: usize) -> Result<Option<ExecutionId>> {
        self.get::<Option<&[u8]>>(column)?.map(|_| self.id(column)).transpose()
    }

    /// The whole row, read as these kinds: `i` for an integer, `t` for text, `b` for bytes.
    pub fn values(&self, kinds: &str) -> Result<Values> {
        let read = |(column, kind)| match kind {
            'i' => self.get(column).map(Value::Int),
            't' => self.get(column).map(Value::Text),
            _ => self.get(column).map(Value::Blob),
        };
        kinds.chars().enumerate().map(read).collect()
    }
}

/// The row of a statement that always gives one.
pub fn only(rows: &[Row]) -> Result<&Row> {
    rows.first().ok_or_else(|| JournalError::Damaged("a row that is always there is missing".into()))
}

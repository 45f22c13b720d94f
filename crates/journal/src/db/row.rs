//! Rows as Rust types.
//!
//! A row with a few columns is read as a tuple, next to its query. A wider one is read as a [`typed_row!`] struct,
//! whose fields are matched with the columns by name.

use sendonce_core::ExecutionId;
use serde::de::DeserializeOwned;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{ColumnIndex, Decode, Postgres, Row as _, Sqlite};

use crate::{JournalError, Result};

pub enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

impl Row {
    pub fn read<'r, T: FromRow<'r>>(&'r self) -> Result<T> {
        T::from_row(self)
    }

    pub fn column<'r, T: FromColumn<'r>>(&'r self, at: impl ColumnIndex<SqliteRow> + ColumnIndex<PgRow>) -> Result<T> {
        T::from_column(match self {
            Self::Sqlite(row) => row.try_get_unchecked(at)?,
            Self::Postgres(row) => row.try_get_unchecked(at)?,
        })
    }
}

/// Reads the answer to a statement.
pub trait Rows {
    fn all<'r, T: FromRow<'r>>(&'r self) -> Result<Vec<T>>;

    fn optional<'r, T: FromRow<'r>>(&'r self) -> Result<Option<T>>;

    /// For a statement that always gives a row.
    fn one<'r, T: FromRow<'r>>(&'r self) -> Result<T> {
        self.optional()?.ok_or_else(|| JournalError::Damaged("a row that is always there is missing".into()))
    }
}

impl Rows for [Row] {
    fn all<'r, T: FromRow<'r>>(&'r self) -> Result<Vec<T>> {
        self.iter().map(Row::read).collect()
    }

    fn optional<'r, T: FromRow<'r>>(&'r self) -> Result<Option<T>> {
        self.first().map(Row::read).transpose()
    }
}

pub trait FromRow<'r>: Sized {
    fn from_row(row: &'r Row) -> Result<Self>;
}

/// A row that is written as well as read. Its values are in the order of its columns.
pub trait TableRow: for<'r> FromRow<'r> + Into<super::Values> {
    const COLUMNS: &[&str];
}

/// A type that one column can be read as.
pub trait FromColumn<'r>: Sized {
    type Stored: Decode<'r, Sqlite> + Decode<'r, Postgres>;

    fn from_column(stored: Self::Stored) -> Result<Self>;
}

/// A text column that holds JSON.
pub struct Json<T>(pub T);

macro_rules! from_column {
    ($($target:ty = $stored:ty, $convert:expr;)*) => {$(
        impl<'r> FromColumn<'r> for $target {
            type Stored = $stored;

            fn from_column(stored: $stored) -> Result<Self> {
                $convert(stored)
            }
        }

        impl<'r> FromRow<'r> for $target {
            fn from_row(row: &'r Row) -> Result<Self> {
                row.column(0)
            }
        }
    )*};
}

from_column! {
    i64 = i64, Ok;
    u64 = i64, |number: i64| Ok(number.cast_unsigned());
    bool = i64, |flag| Ok(flag != 0);
    String = String, Ok;
    &'r str = &'r str, Ok;
    Vec<u8> = Vec<u8>, Ok;
    &'r [u8] = &'r [u8], Ok;
    ExecutionId = &'r [u8], |bytes| <[u8; 16]>::from_column(bytes).map(ExecutionId::from_bytes);
}

impl<'r, const LENGTH: usize> FromColumn<'r> for [u8; LENGTH] {
    type Stored = &'r [u8];

    fn from_column(bytes: &'r [u8]) -> Result<Self> {
        bytes.try_into().map_err(|_| JournalError::Damaged(format!("a stored value is not {LENGTH} bytes long")))
    }
}

impl<'r, T: DeserializeOwned> FromColumn<'r> for Json<T> {
    type Stored = &'r str;

    fn from_column(text: &'r str) -> Result<Self> {
        Ok(Self(serde_json::from_str(text)?))
    }
}

impl<'r, T: FromColumn<'r>> FromColumn<'r> for Option<T> {
    type Stored = Option<T::Stored>;

    fn from_column(stored: Self::Stored) -> Result<Self> {
        stored.map(T::from_column).transpose()
    }
}

impl<'r, T: FromColumn<'r>> FromRow<'r> for Option<T> {
    fn from_row(row: &'r Row) -> Result<Self> {
        row.column(0)
    }
}

impl<'r, A: FromColumn<'r>, B: FromColumn<'r>> FromRow<'r> for (A, B) {
    fn from_row(row: &'r Row) -> Result<Self> {
        Ok((row.column(0)?, row.column(1)?))
    }
}

impl<'r, A: FromColumn<'r>, B: FromColumn<'r>, C: FromColumn<'r>> FromRow<'r> for (A, B, C) {
    fn from_row(row: &'r Row) -> Result<Self> {
        Ok((row.column(0)?, row.column(1)?, row.column(2)?))
    }
}

/// Declares a struct that is read from the columns with the names of its fields.
macro_rules! typed_row {
    ($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty,)*
    }) => {
        $(#[$meta])*
        $vis struct $name {
            $($(#[$field_meta])* $field_vis $field: $type,)*
        }

        impl $crate::db::FromRow<'_> for $name {
            fn from_row(row: &$crate::db::Row) -> $crate::Result<Self> {
                Ok(Self { $($field: row.column(stringify!($field))?,)* })
            }
        }
    };
}
pub(crate) use typed_row;

/// Declares a [`typed_row!`] that is also a [`TableRow`].
macro_rules! table_row {
    ($(#[$meta:meta])* pub struct $name:ident { $($(#[$field_meta:meta])* pub $field:ident: $type:ty,)* }) => {
        $crate::db::typed_row! {
            $(#[$meta])*
            #[derive(PartialEq, Eq, PartialOrd, Ord)]
            pub struct $name { $($(#[$field_meta])* pub $field: $type,)* }
        }

        impl $crate::db::TableRow for $name {
            const COLUMNS: &[&str] = &[$(stringify!($field)),*];
        }

        impl From<$name> for $crate::db::Values {
            fn from(row: $name) -> Self {
                $crate::db::values![$(row.$field),*]
            }
        }
    };
}
pub(crate) use table_row;

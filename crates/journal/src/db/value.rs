//! The three kinds of value that both databases store.

use std::time::Duration;

use sendonce_core::ExecutionId;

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

/// A duration as milliseconds, cut short so that it can be added to any time.
pub fn millis(duration: Duration) -> i64 {
    u32::try_from(duration.as_millis()).unwrap_or(u32::MAX).into()
}

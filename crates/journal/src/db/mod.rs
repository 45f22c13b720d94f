//! The thin layer over the two databases.

mod connection;
mod pool;
pub mod postgres;
mod row;
pub mod schema;
mod signals;
mod simulated;
pub mod sqlite;
mod store;
mod value;
mod warnings;

pub use connection::{Access, Connection};
pub use pool::PooledConnection;
pub use row::{FromRow, Json, Row, Rows, TableRow};
pub(crate) use row::{table_row, typed_row};
pub use signals::Signal;
pub use simulated::SimulatedHost;
pub use store::{Location, Store};
pub(crate) use value::values;
pub use value::{Value, Values, millis};

//! One suite for both databases, and then what is particular to each.

// A helper that cannot do its job fails the test that called it.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

/// Runs each of these functions of a [`fixture::Database`] as a test on SQLite and as one on PostgreSQL.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn on_sqlite() {
                super::$test(&crate::fixture::Database::sqlite()).await;
            }

            #[tokio::test]
            async fn on_postgres() {
                super::$test(&crate::fixture::Database::postgres().await).await;
            }
        }
    )*};
}

mod admission;
mod audit;
mod constraints;
mod failover;
mod file;
mod fixture;
mod formats;
mod instances;
mod lanes;
mod moving;
mod reading;
mod records;
mod size;
mod tripwire;
mod wallets;

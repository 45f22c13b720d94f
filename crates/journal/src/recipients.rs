//! Whether an address has been paid before, or one that looks like it.

use std::collections::HashMap;

use crate::db::{Values, values};
use crate::rows::{self, name_hash};
use crate::terms::{self, Term};
use crate::{Journal, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Acquaintance {
    PaidBefore,
    /// It has not been paid, but this address has, which begins and ends as it does.
    Resembles(String),
    New,
}

impl Journal {
    /// For each of these canonical addresses. With a credential, only its own payments count.
    pub async fn acquaintances(
        &self,
        org: &str,
        credential: Option<&str>,
        chain: &str,
        addresses: &[&str],
    ) -> Result<Vec<Acquaintance>> {
        let paid = "FROM terms AS t CROSS JOIN executions AS x CROSS JOIN intents AS i
            WHERE t.term = column2 AND x.seq = t.seq AND x.executed + 0 = 1 AND i.seq = t.seq
              AND (SELECT 1 FROM terms WHERE term = column4 AND seq = t.seq) = 1";
        let sql = format!(
            "SELECT column1, CAST(coalesce((SELECT 1 {paid} AND i.recipient + 0 = column3 LIMIT 1), 0) AS BIGINT),
                (SELECT i.body {paid} LIMIT 1)
             FROM ({{rows}}) AS r WHERE EXISTS (SELECT 1 FROM terms WHERE term = column2)"
        );
        let visible = credential.map_or(Term::Chain(chain), Term::Credential).hash(org);
        let row = |(index, address): (usize, &&str)| {
            values![
                index as u64,
                Term::Shape(&terms::shape(chain, address)).hash(org),
                name_hash(&[org, address]),
                visible
            ]
        };
        let asked: Vec<Values> = addresses.iter().enumerate().map(row).collect();
        let mut known = HashMap::new();
        for row in self.store.read_each(&sql, &asked).await? {
            let (index, is_paid, alike): (u64, bool, Option<&[u8]>) = row.read()?;
            match alike {
                _ if is_paid => known.insert(index, Acquaintance::PaidBefore),
                Some(body) => {
                    known.insert(index, Acquaintance::Resembles(rows::intent(body)?.action.recipient().into()))
                }
                None => None,
            };
        }
        Ok((0..addresses.len() as u64).map(|index| known.remove(&index).unwrap_or(Acquaintance::New)).collect())
    }
}

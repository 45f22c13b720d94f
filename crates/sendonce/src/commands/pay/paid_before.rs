//! Sets the rows that a lost journal has paid apart from those that are new.

use std::collections::{HashMap, HashSet};

use sendonce::payout::{Fault, Row};
use sendonce_client::wire::Simulation;

/// What the dry runs said of payments that the server's journal does not hold.
#[derive(Default)]
pub struct LostPayments {
    /// By line. Equal rows have the same ones.
    could_be: HashMap<usize, Vec<String>>,
    /// By line: the payment that was made under the row's key.
    under_key: HashMap<usize, String>,
}

impl LostPayments {
    pub fn learn(&mut self, row: &Row, simulation: &Simulation) {
        if !simulation.paid_before.is_empty() {
            self.could_be.insert(row.line, simulation.paid_before.clone());
        }
        self.under_key.extend(simulation.key_paid_by.clone().map(|hash| (row.line, hash)));
    }

    /// Of one payee's rows, those that will be sent. An error if a lost payment fits none of the rows, since one of
    /// them may then be that payment with a changed amount.
    pub fn still_to_pay<'a>(&self, rows: &[&'a Row]) -> Result<Vec<&'a Row>, Vec<Fault>> {
        let mut taken = HashSet::new();
        let mut is_new =
            |row: &&Row| !self.could_be.get(&row.line).into_iter().flatten().any(|hash| taken.insert(hash));
        let new: Vec<&Row> = rows.iter().copied().filter(&mut is_new).collect();
        let left_over = rows.iter().filter_map(|row| self.under_key.get(&row.line)).find(|hash| !taken.contains(hash));
        match left_over.filter(|_| !new.is_empty()) {
            None => Ok(new),
            Some(hash) => Err(new.iter().map(|row| changed_amount(row, hash)).collect()),
        }
    }
}

fn changed_amount(row: &Row, hash: &str) -> Fault {
    let Row { amount, recipient, .. } = row;
    let message = format!(
        "the amount changed to {amount}, but this batch has paid {recipient} another amount, in transaction {hash}, \
         which the journal has lost. Put the amount back, and pay any difference in a row of its own"
    );
    Fault::at(row.line, message)
}

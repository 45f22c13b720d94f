//! Matches a sheet's rows with what the server holds of their batch.
//!
//! A payee is a chain, a recipient and an asset. Within a batch each payee has a run of idempotency keys, numbered
//! from 1, and each payment to it takes the next. The amount is not in the key, so a changed amount shows up as a
//! different payment under a known key. Rows are matched by amount, so their order plays no part.

use std::collections::{BTreeMap, HashMap};

use sendonce_client::wire::{BatchRow, Chain, RowResult};
use sha2::{Digest, Sha256};

use crate::{Amount, Fault, Row};

/// Leaves room for the rest of a key, which has at most 255 characters.
const MAX_ESCAPED_NAME: usize = 180;

/// A named set of payments on one chain. The form of its keys must never change: they are how a later run, of any
/// version, knows what is paid.
pub struct Batch {
    prefix: String,
    chain_identity: String,
    has_hidden_letters: bool,
}

impl Batch {
    /// Letter case and surrounding spaces do not make a new batch, and nor does renaming the chain.
    pub fn new(name: &str, chain: &Chain) -> Result<Self, String> {
        let escaped = sendonce_core::batch::name_in_keys(name);
        if escaped.is_empty() || escaped.len() > MAX_ESCAPED_NAME {
            return Err(format!("a batch name has 1 to {MAX_ESCAPED_NAME} letters and digits; other bytes count as 3"));
        }
        let chain_identity = match (&chain.bitcoin_network, chain.chain_id) {
            (Some(network), _) => format!("bitcoin:{network}"),
            (None, Some(id)) => format!("evm:{id}"),
            (None, None) => return Err(format!("the server does not say which chain {} is", chain.id)),
        };
        let is_hidden = |letter| {
            matches!(letter, '\u{300}'..='\u{36f}' | '\u{200b}' | '\u{2060}' | '\u{feff}' | '\u{a0}' | '\u{ad}')
        };
        Ok(Self {
            prefix: format!("pay:{escaped}:"),
            chain_identity,
            has_hidden_letters: name.trim().contains(is_hidden),
        })
    }

    /// What every key of this batch begins with, and no key of another.
    pub fn key_prefix(&self) -> &str {
        &self.prefix
    }

    fn payee(&self, row: &Row) -> String {
        let asset = row.token.as_deref().unwrap_or("native");
        let hash = Sha256::digest(format!("{}|{}|{asset}", self.chain_identity, row.recipient));
        format!("{}{hash:.40x}", self.prefix)
    }
}

#[derive(Debug)]
pub struct PlannedRow {
    pub row: Row,
    pub key: String,
    /// The execution that the key is bound to, or `None` if the row is new.
    pub execution: Option<BatchRow>,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// The rows of each payee. New ones take its lowest free numbers, so two runs at once cannot both be accepted.
    pub payees: Vec<Vec<PlannedRow>>,
    pub faults: Vec<Fault>,
    /// Executions of the batch that no row of this sheet stands for.
    pub not_in_sheet: usize,
}

/// `executions` are those whose keys begin with the batch's prefix, each under its key. One that was retried is
/// given as its last retry.
pub fn plan(rows: &[Row], batch: &Batch, executions: &HashMap<String, BatchRow>, allow_duplicates: bool) -> Plan {
    let mut plan = Plan::default();
    // Such a name looks like another, whose rows would then be paid again. One that has been begun can be finished.
    if batch.has_hidden_letters && executions.is_empty() {
        let why = "the batch's name has an invisible character or a separate accent, as pasted names can: type it";
        plan.faults.push(Fault::of_sheet(why));
    }
    let mut earlier: HashMap<String, BTreeMap<u32, BatchRow>> = HashMap::new();
    for (key, execution) in executions {
        match key.rsplit_once(':').and_then(|(payee, number)| Some((payee, number.parse().ok()?))) {
            Some((payee, number)) => {
                drop(earlier.entry(payee.to_owned()).or_default().insert(number, execution.clone()))
            }
            None => plan.not_in_sheet += 1,
        }
    }
    let mut payees: BTreeMap<String, Vec<Row>> = BTreeMap::new();
    for row in rows {
        payees.entry(batch.payee(row)).or_default().push(row.clone());
    }
    for (payee, mut rows) in payees {
        rows.sort_by_key(|row| (row.amount, row.line));
        if !allow_duplicates {
            plan.faults.extend(rows.windows(2).filter_map(duplicate));
        }
        plan.add_payee(&payee, rows, earlier.remove(&payee).unwrap_or_default());
    }
    if !allow_duplicates {
        plan.refuse_moved_names(earlier.values().flat_map(BTreeMap::values));
    }
    plan.not_in_sheet += earlier.values().map(BTreeMap::len).sum::<usize>();
    plan.payees.sort_by_key(|rows| rows.iter().map(|planned| planned.row.line).min());
    plan
}

fn duplicate(pair: &[Row]) -> Option<Fault> {
    let [first, second] = pair else { return None };
    let message =
        || format!("it pays the same as line {}: remove one, or pass --allow-duplicates to pay both", first.line);
    (first.amount == second.amount).then(|| Fault::at(second.line, message()))
}

impl Plan {
    pub fn new_rows(&self) -> impl Iterator<Item = &PlannedRow> {
        self.payees.iter().flatten().filter(|planned| planned.execution.is_none())
    }

    /// If a name has been given to another token since, the unchanged sheet looks new, and would pay everybody again.
    fn refuse_moved_names<'a>(&mut self, not_in_sheet: impl Iterator<Item = &'a BatchRow>) {
        let in_tokens = not_in_sheet.filter(|execution| !execution.closed).filter_map(|execution| {
            Some(((execution.recipient.to_lowercase(), amount_of(execution)?), execution.token.as_ref()?))
        });
        let paid: HashMap<_, _> = in_tokens.collect();
        for PlannedRow { row, .. } in
            self.payees.iter().flatten().filter(|one| one.execution.is_none() && one.row.has_named_token)
        {
            if let Some(token) = paid.get(&(row.recipient.to_lowercase(), row.amount)) {
                let why = format!(
                    "this batch already holds the same payment in the token {token}, which the name may have meant before: \
                     write that address, or pass --allow-duplicates to pay both"
                );
                self.faults.push(Fault::at(row.line, why));
            }
        }
    }

    fn add_payee(&mut self, payee: &str, rows: Vec<Row>, earlier: BTreeMap<u32, BatchRow>) {
        let taken: Vec<u32> = earlier.keys().copied().collect();
        let mut free_numbers = (1..=u32::MAX).filter(|number| taken.binary_search(number).is_err());
        let mut unmatched: HashMap<Option<Amount>, Vec<(u32, BatchRow)>> = HashMap::new();
        for (number, execution) in earlier {
            unmatched.entry(amount_of(&execution)).or_default().push((number, execution));
        }
        // Matches are taken from the end: the lowest number first, and a closed execution only when no other is left.
        for same_amount in unmatched.values_mut() {
            same_amount.sort_by_key(|(number, execution)| std::cmp::Reverse((execution.closed, *number)));
        }
        let plan_row = |row: Row| {
            let (number, execution) = unmatched.get_mut(&Some(row.amount)).and_then(Vec::pop).unzip();
            let number = number.or_else(|| free_numbers.next()).unwrap_or(u32::MAX);
            PlannedRow { row, key: format!("{payee}:{number}"), execution }
        };
        let planned: Vec<PlannedRow> = rows.into_iter().map(plan_row).collect();

        // A closed execution has failed for good, so no row has to match it.
        let left_over: Vec<&(u32, BatchRow)> = unmatched.values().flatten().filter(|(_, each)| !each.closed).collect();
        self.not_in_sheet += left_over.len();
        if let Some((_, execution)) = left_over.into_iter().min_by_key(|(number, _)| number) {
            let new_rows = planned.iter().filter(|planned| planned.execution.is_none());
            self.faults.extend(new_rows.map(|planned| changed_amount(&planned.row, execution)));
        }
        self.payees.push(planned);
    }
}

fn amount_of(execution: &BatchRow) -> Option<Amount> {
    Amount::parse(&execution.amount).ok()
}

fn changed_amount(row: &Row, execution: &BatchRow) -> Fault {
    let id = execution.execution_id.as_deref().unwrap_or_default();
    let status = execution.result.as_str();
    let before = amount_of(execution).map_or("an unknown amount".into(), |amount| amount.to_string());
    let advice = match execution.result {
        RowResult::Failed => format!("To pay the new amount in its place, first run `sendonce close {id}`"),
        _ => "Put the amount back, and pay any difference in a row of its own".into(),
    };
    let recipient = &row.recipient;
    let amount = row.amount;
    Fault::at(
        row.line,
        format!(
            "the amount changed to {amount}, but this batch already holds {before} for {recipient} (execution {id}, {status}). {advice}"
        ),
    )
}

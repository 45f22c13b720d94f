//! Turns a sheet's new rows into the work that a request for each would ask for.

use std::collections::HashMap;

use sendonce_chain::{Problem, Request, Work};
use sendonce_client::wire::{Fault, TransferRequest};
use sendonce_core::intent::Digest;
use sendonce_core::ledger::LaneState;
use sendonce_core::outside::{self, RowHistory};
use sendonce_core::{Action, Millis, TxId};
use sendonce_sheet::{Plan, PlannedRow, Row};

use super::Submission;
use crate::catalog::LaneSetup;
use crate::refusal::Refusal;
use crate::service::admit::journal_failed;
use crate::service::bounded_text;
use crate::service::explain::{Refused, explain};
use crate::service::other_wallets::{name_of, still_reading};
use crate::service::send::fingerprint;

pub(super) struct NewRow<'a> {
    pub row: &'a Row,
    pub key: &'a str,
    pub fingerprint: Digest,
    pub action: Action,
    pub history: RowHistory,
}

impl Submission<'_> {
    /// By payee. A row that has a fault is left out.
    pub(super) async fn new_rows<'p>(
        &self,
        lane: &LaneSetup,
        plan: &'p Plan,
        faults: &mut Vec<Fault>,
    ) -> Result<Vec<Vec<NewRow<'p>>>, Refusal> {
        // Otherwise each row would ask the chain again about an address that is no token.
        let mut bad_tokens: HashMap<&Option<String>, String> = HashMap::new();
        let mut payees = Vec::new();
        for payee in &plan.payees {
            let mut new = Vec::new();
            for planned @ PlannedRow { row, .. } in payee.iter().filter(|planned| planned.execution.is_none()) {
                tokio::task::consume_budget().await;
                if let Some(why) = bad_tokens.get(&row.token) {
                    faults.push(Fault::at(row.line, why));
                    continue;
                }
                match self.new_row(lane, planned).await {
                    Ok(new_row) => new.push(new_row),
                    Err(problem @ Problem::Unavailable(_)) => return Err(problem.into()),
                    Err(Problem::Invalid { field, message }) if field == "feeRate" => {
                        return Err(Refusal::invalid(&field, message));
                    }
                    Err(problem) => {
                        if matches!(&problem, Problem::Invalid { field, .. } if field == "tokenAddress") {
                            bad_tokens.insert(&row.token, problem.to_string());
                        }
                        faults.push(Fault::at(row.line, problem.to_string()));
                    }
                }
            }
            faults.extend(new.iter().filter_map(fault_of));
            payees.extend((!new.is_empty()).then_some(new));
        }
        Ok(payees)
    }

    async fn new_row<'p>(&self, lane: &LaneSetup, planned: &'p PlannedRow) -> Result<NewRow<'p>, Problem> {
        let PlannedRow { row, key, .. } = planned;
        let request = TransferRequest {
            network: Some(lane.chain_name().into()),
            recipient_address: row.recipient.clone(),
            amount: row.amount.to_string().into(),
            token_address: row.token.clone(),
            fee_rate: self.query.fee_rate.clone().map(Into::into),
            ..TransferRequest::default()
        };
        let parsed = self.chain.clone().parse(&Request::Transfer(Box::new(request)), None)?;
        let (Some(meaning), Work::Write(action)) = (parsed.meaning(), parsed.resolve(&lane.id.address).await?) else {
            return Err(Problem::invalid("amount", "is no payment"));
        };
        let fingerprint = fingerprint(self.chain.as_ref(), meaning, None);
        Ok(NewRow { row, key, fingerprint, action: *action, history: RowHistory::None })
    }

    /// For each payee's rows. Half an answer could miss a changed amount, so it waits until the wallet's past is read.
    async fn histories(
        &self,
        lane: &LaneSetup,
        payees: &[Vec<NewRow<'_>>],
    ) -> Result<Vec<(Vec<RowHistory>, Option<TxId>)>, Refused> {
        let look = |state: &LaneState| {
            let of_payee = |rows: &Vec<NewRow>| {
                let works = rows.iter().map(|new| new.work(lane));
                state.unexplained.history_of_rows(lane.rules.tagging.as_ref(), works)
            };
            payees.iter().map(of_payee).collect()
        };
        let read = || async {
            if self.service.is_reading_the_past(lane).await.map_err(journal_failed)? {
                return Err(Refused::Starting);
            }
            self.service.lane_state(lane, look).await.map_err(journal_failed)
        };
        self.service.with_retries(lane, read).await
    }

    /// After a lost journal, only the wallet that paid a row can show that it did.
    pub(super) async fn find_payments_of_other_wallets(
        &self,
        lane: &LaneSetup,
        payees: &[Vec<NewRow<'_>>],
        any: &Action,
    ) -> Result<Vec<Fault>, Refusal> {
        let mut faults = Vec::new();
        for other in self.service.catalog.lanes().iter().filter(|other| other.is_beside(lane)) {
            let histories = self.histories(other, payees).await.map_err(|refused| match refused {
                Refused::Starting => still_reading(self.caller, other),
                refused => explain(refused, lane, any),
            })?;
            let why = format!(
                "{} may have paid this row, in a transaction that the journal lacks: first run it from there, in a \
                 sheet without the rows that other wallets paid",
                name_of(self.caller, other)
            );
            for (rows, (histories, left_over)) in payees.iter().zip(histories) {
                let paid =
                    rows.iter().zip(histories).filter(|(_, one)| left_over.is_some() || *one == RowHistory::Paid);
                faults.extend(paid.map(|(new, _)| Fault::at(new.row.line, &why)));
            }
        }
        Ok(faults)
    }

    /// Finds the rows that transactions which the journal lacks answer for.
    pub(super) async fn find_lost_payments(
        &self,
        lane: &LaneSetup,
        payees: &mut [Vec<NewRow<'_>>],
    ) -> Result<Vec<Fault>, Refused> {
        let histories = self.histories(lane, payees).await?;
        let mut faults = Vec::new();
        for (rows, (histories, left_over)) in payees.iter_mut().zip(histories) {
            for (new, history) in rows.iter_mut().zip(histories) {
                new.history = history;
                let left_over = left_over.filter(|_| history != RowHistory::Paid);
                faults.extend(left_over.map(|tx| changed_amount(new.row, &lane.chain.display_hash(tx))));
            }
        }
        Ok(faults)
    }

    pub(super) async fn chain_time(&self) -> Millis {
        if self.caller.policy.has_daily_limits() { self.chain.follower().time().await } else { 0 }
    }
}

impl NewRow<'_> {
    fn work<'a>(&'a self, lane: &'a LaneSetup) -> outside::Work<'a> {
        outside::Work { lane: &lane.id, key: Some(self.key), action: &self.action, retry_of: None }
    }

    pub fn marked_as_paid(&self) -> Option<Fault> {
        let column = self.row.marked_paid.as_ref().filter(|_| self.history != RowHistory::Paid)?;
        let why = "says that this row has been paid or must not be, and this batch has not paid it: remove the row, or \
                   clear that cell";
        Some(Fault::at(self.row.line, format!("column {column} {why}")))
    }
}

fn fault_of(NewRow { row, action, .. }: &NewRow) -> Option<Fault> {
    let own = action.token.as_ref().and_then(|token| token.symbol.as_deref()).unwrap_or_default();
    let wrong_symbol = row.claimed_symbol.as_ref().filter(|claimed| !claimed.eq_ignore_ascii_case(own));
    let wrong_symbol = wrong_symbol
        .map(|claimed| format!("the sheet says {claimed:?}, but the token calls itself {own:?}: correct one of them"));
    let long_reference = || Some(bounded_text("reference", row.reference.as_ref()?).err()?.to_string());
    Some(Fault::at(row.line, wrong_symbol.or_else(long_reference)?))
}

fn changed_amount(row: &Row, hash: &str) -> Fault {
    let Row { amount, recipient, .. } = row;
    let message = format!(
        "the amount changed to {amount}, but this batch has paid {recipient} another amount, in transaction {hash}, \
         which the journal has lost. Put the amount back, and pay any difference in a row of its own"
    );
    Fault::at(row.line, message)
}

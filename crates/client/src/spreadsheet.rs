//! CSV that a spreadsheet shows as text, whatever the cells hold.

use crate::text::harmless;
use crate::wire::{Batch, BatchRow, Execution};

type Column = (&'static str, fn(&Execution) -> Option<String>);

const COLUMNS: &[Column] = &[
    ("executionId", |e| Some(e.execution_id.clone())),
    ("createdAt", |e| e.created_at.clone()),
    ("completedAt", |e| e.completed_at.clone()),
    ("status", |e| Some(e.status.clone())),
    ("state", |e| e.state.clone()),
    ("final", |e| e.is_final.map(|is_final| is_final.to_string())),
    ("type", |e| e.kind.clone()),
    ("network", |e| e.network.clone()),
    ("wallet", |e| e.wallet.clone()),
    ("from", |e| e.from.clone()),
    ("to", |e| Some(e.destination()?.into())),
    ("amount", |e| e.action.as_ref()?.amount.clone()),
    ("symbol", |e| e.action.as_ref()?.symbol.clone()),
    ("tokenAddress", |e| e.action.as_ref()?.token_address.clone()),
    ("function", |e| e.action.as_ref()?.function.clone()),
    ("transactionHash", |e| e.transaction_hash.clone()),
    ("outputIndex", |e| e.output_index.map(|index| index.to_string())),
    ("blockNumber", |e| e.receipts.first()?.block_number.map(|number| number.to_string())),
    ("gasUsedWei", |e| e.gas_used_wei.clone()),
    ("idempotencyKey", |e| e.idempotency_key.clone()),
    ("reference", |e| e.reference.clone()),
    ("reason", |e| e.reason.clone()),
    ("error", |e| e.error.clone()),
    ("retryOf", |e| e.retry_of.clone()),
    ("retriedAs", |e| e.retried_as.clone()),
    ("workStatus", |e| Some(e.latest.as_ref().map_or(&e.status, |latest| &latest.status).clone())),
    ("token", |e| e.action.as_ref()?.token.clone()),
    ("coinPaid", |e| e.coin_paid.clone()),
    ("tokenPaid", |e| e.token_paid.clone()),
    ("fee", |e| e.fee.clone()),
    ("shortfall", |e| e.shortfall.clone()),
    ("closed", |e| Some(e.closed.to_string())),
    ("batch", |e| e.batch.clone()),
    ("metadata", |e| (!e.metadata.is_empty()).then(|| serde_json::json!(e.metadata).to_string())),
];

/// One page of an export. The first has the header.
pub fn executions_to_csv(executions: &[Execution], is_first: bool) -> std::io::Result<Vec<u8>> {
    let header = is_first.then(|| COLUMNS.iter().map(|(name, _)| name.to_string()).collect::<Vec<_>>());
    let cells = |execution| COLUMNS.iter().map(|(_, cell)| cell(execution).unwrap_or_default()).collect();
    to_csv(header.into_iter().chain(executions.iter().map(cells)))
}

/// A batch's results, and then its sheet's other columns.
pub fn batch_to_csv(batch: &Batch) -> std::io::Result<Vec<u8>> {
    let header = ["line", "recipient", "amount", "token", "result", "executionId", "transactionHash", "detail"];
    let header = header.map(String::from).into_iter().chain(batch.columns.iter().cloned()).collect();
    let cells = |row: &BatchRow| -> Vec<String> {
        let line = row.line.map(|line| line.to_string());
        let [line, token, id, hash, detail] =
            [&line, &row.token, &row.execution_id, &row.transaction_hash, &row.detail]
                .map(|cell| cell.clone().unwrap_or_default());
        let own =
            [line, row.recipient.clone(), row.amount.clone(), token, row.result.as_str().into(), id, hash, detail];
        own.into_iter().chain(row.cells.iter().cloned()).collect()
    };
    to_csv(std::iter::once(header).chain(batch.rows.iter().map(cells)))
}

pub fn to_csv<Row: IntoIterator<Item: AsRef<str>>>(rows: impl IntoIterator<Item = Row>) -> std::io::Result<Vec<u8>> {
    // Quoted throughout, so that a spreadsheet that splits on semicolons finds no new cell inside a text.
    let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.into_iter().map(|cell| inert(cell.as_ref())))?;
    }
    writer.into_inner().map_err(csv::IntoInnerError::into_error)
}

fn inert(cell: &str) -> String {
    let cell = harmless(cell);
    if cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) {
        format!("'{cell}")
    } else {
        cell
    }
}

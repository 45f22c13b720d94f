//! The routes for payout batches.

use alloy_primitives::Bytes;
use axum::Json;
use axum::extract::Request;
use axum::http::StatusCode;
use sendonce_client::wire::{Batch, BatchDecision, BatchProgress, BatchQuery, SheetQuery};
use sendonce_core::Decision;
use sendonce_sheet::MAX_SHEET_BYTES;

use super::extract::{Body, Query, read_body};
use super::openapi_parts::Refusals;
use super::{Reply, Shared};
use crate::refusal::Refusal;
use crate::service::Caller;

async fn file(request: Request) -> Result<Bytes, Refusal> {
    read_body(request, MAX_SHEET_BYTES).await.map(Into::into)
}

/// Check a payout sheet, and send nothing.
#[utoipa::path(post, path = "/api/batches/preview", tag = "batches", params(SheetQuery), request_body(content = String, content_type = "application/octet-stream", description = "The CSV file or the workbook."), responses((status = 200, description = "The sheet has no faults.", body = Batch), Refusals))]
pub async fn preview(
    service: Shared,
    caller: Caller,
    Query(query): Query<SheetQuery>,
    request: Request,
) -> Reply<Batch> {
    service.preview_sheet(&caller, &query, file(request).await?).await.map(Json)
}

/// Pay a sheet's new rows: all are accepted, or none.
#[utoipa::path(post, path = "/api/batches", tag = "batches", params(SheetQuery), request_body(content = String, content_type = "application/octet-stream", description = "The CSV file or the workbook."), responses((status = 202, description = "The rows as they were before. Those shown as `unsent` are now accepted.", body = Batch), Refusals))]
pub async fn submit(
    service: Shared,
    caller: Caller,
    Query(query): Query<SheetQuery>,
    request: Request,
) -> Result<(StatusCode, Json<Batch>), Refusal> {
    Ok((StatusCode::ACCEPTED, Json(service.submit_sheet(&caller, &query, file(request).await?).await?)))
}

/// Read a batch's rows and totals.
#[utoipa::path(get, path = "/api/batches", tag = "batches", params(BatchQuery), responses((status = 200, description = "The batch.", body = Batch), Refusals))]
pub async fn batch(service: Shared, caller: Caller, Query(query): Query<BatchQuery>) -> Reply<Batch> {
    service.batch(&caller, &query).await.map(Json)
}

/// Count a batch's rows by their result.
#[utoipa::path(get, path = "/api/batches/progress", tag = "batches", params(BatchQuery), responses((status = 200, description = "The counts.", body = BatchProgress), Refusals))]
pub async fn progress(service: Shared, caller: Caller, Query(query): Query<BatchQuery>) -> Reply<BatchProgress> {
    service.batch_progress(&caller, &query).await.map(Json)
}

/// Approve the rows of a batch that await approval.
#[utoipa::path(post, path = "/api/batches/approve", tag = "batches", request_body = BatchDecision, responses((status = 200, description = "They are approved.", body = BatchProgress), Refusals))]
pub async fn approve(service: Shared, caller: Caller, Body(body): Body<BatchDecision>) -> Reply<BatchProgress> {
    service.decide_on_batch(&caller, Decision::Approve, &body).await.map(Json)
}

/// Reject the rows of a batch that await approval.
#[utoipa::path(post, path = "/api/batches/reject", tag = "batches", request_body = BatchDecision, responses((status = 200, description = "They are rejected.", body = BatchProgress), Refusals))]
pub async fn reject(service: Shared, caller: Caller, Body(body): Body<BatchDecision>) -> Reply<BatchProgress> {
    service.decide_on_batch(&caller, Decision::Reject, &body).await.map(Json)
}

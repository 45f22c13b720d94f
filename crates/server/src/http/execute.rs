//! The routes under `/api/execute`.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use sendonce_chain::Request;
use sendonce_client::wire::{
    self, Attention, CheckAndExecuteRequest, ContractCallRequest, DecisionRequest, DeployRequest, Execution,
    ExecutionList, History, ListQuery, Report, TransferRequest,
};
use sendonce_core::Decision;

use super::Shared;
use super::extract::{Body, PathParams, Query, WriteHeaders};
use super::openapi_parts::{Refusals, WriteParameters, WriteReplies};
use crate::refusal::Refusal;
use crate::service::{Caller, Sent};

async fn write(service: Shared, caller: Caller, headers: WriteHeaders, request: Request) -> Result<Response, Refusal> {
    Ok(match service.send(&caller, &request, headers.key.as_deref(), headers.arrival).await? {
        Sent::Accepted(execution) => with_hint(StatusCode::ACCEPTED, &execution),
        unsent => Json(unsent).into_response(),
    })
}

fn with_hint(status: StatusCode, execution: &Execution) -> Response {
    let hint =
        execution.poll_interval_hint.map(|seconds| [("x-poll-interval-hint", axum::http::HeaderValue::from(seconds))]);
    (status, hint, Json(execution)).into_response()
}

/// Pay coin or a token.
#[utoipa::path(post, path = "/api/execute/transfer", tag = "execute", request_body = TransferRequest, params(WriteParameters), responses(WriteReplies))]
pub async fn transfer(
    service: Shared,
    caller: Caller,
    headers: WriteHeaders,
    Body(body): Body<Box<TransferRequest>>,
) -> Result<Response, Refusal> {
    write(service, caller, headers, Request::Transfer(body)).await
}

/// Call a contract.
#[utoipa::path(post, path = "/api/execute/contract-call", tag = "execute", request_body = ContractCallRequest, params(WriteParameters), responses(WriteReplies))]
pub async fn contract_call(
    service: Shared,
    caller: Caller,
    headers: WriteHeaders,
    Body(body): Body<Box<ContractCallRequest>>,
) -> Result<Response, Refusal> {
    write(service, caller, headers, Request::ContractCall(body)).await
}

/// Call a contract if a value read from the chain meets a condition.
#[utoipa::path(post, path = "/api/execute/check-and-execute", tag = "execute", request_body = CheckAndExecuteRequest, params(WriteParameters), responses(WriteReplies))]
pub async fn check_and_execute(
    service: Shared,
    caller: Caller,
    headers: WriteHeaders,
    Body(body): Body<Box<CheckAndExecuteRequest>>,
) -> Result<Response, Refusal> {
    write(service, caller, headers, Request::CheckAndExecute(body)).await
}

/// Deploy a contract.
#[utoipa::path(post, path = "/api/execute/deploy", tag = "execute", request_body = DeployRequest, params(WriteParameters), responses(WriteReplies))]
pub async fn deploy(
    service: Shared,
    caller: Caller,
    headers: WriteHeaders,
    Body(body): Body<Box<DeployRequest>>,
) -> Result<Response, Refusal> {
    write(service, caller, headers, Request::Deploy(body)).await
}

/// Read an execution's status.
#[utoipa::path(get, path = "/api/execute/{id}/status", tag = "execute", params(("id" = String, Path)), responses((status = 200, description = "The execution.", body = Execution, headers(("X-Poll-Interval-Hint" = u64, description = "The same as `pollIntervalHint`."))), Refusals))]
pub async fn status(service: Shared, caller: Caller, PathParams(id): PathParams<String>) -> Result<Response, Refusal> {
    Ok(with_hint(StatusCode::OK, &service.status(&caller, &id).await?))
}

/// Read an execution's intent and journal entries.
#[utoipa::path(get, path = "/api/execute/{id}/history", tag = "execute", params(("id" = String, Path)), responses((status = 200, description = "The history.", body = History), Refusals))]
pub async fn history(
    service: Shared,
    caller: Caller,
    PathParams(id): PathParams<String>,
) -> Result<Json<History>, Refusal> {
    service.history(&caller, &id).await.map(Json)
}

/// List executions, newest first.
#[utoipa::path(get, path = "/api/execute", tag = "execute", params(ListQuery), responses((status = 200, description = "One page.", body = ExecutionList), Refusals))]
pub async fn list(
    service: Shared,
    caller: Caller,
    Query(query): Query<ListQuery>,
) -> Result<Json<ExecutionList>, Refusal> {
    service.list(&caller, query).await.map(Json)
}

/// Sum what the matching executions have paid, and their fees.
#[utoipa::path(get, path = "/api/report", tag = "execute", params(ListQuery), responses((status = 200, description = "The sums. `cursor` and `limit` play no part.", body = Report), Refusals))]
pub async fn report(service: Shared, caller: Caller, Query(query): Query<ListQuery>) -> Result<Json<Report>, Refusal> {
    service.report(&caller, query).await.map(Json)
}

/// List all that needs a person.
#[utoipa::path(get, path = "/api/attention", tag = "decide", responses((status = 200, description = "The wallets, and a few executions of each kind.", body = Attention), Refusals))]
pub async fn attention(service: Shared, caller: Caller) -> Result<Json<Attention>, Refusal> {
    service.attention(&caller).await.map(Json)
}

/// Make a decision on an execution. Each is safe to repeat.
#[utoipa::path(
    post, path = "/api/execute/{id}/{decision}", tag = "decide", request_body = Option<DecisionRequest>,
    params(("id" = String, Path), ("decision" = inline(wire::Decision), Path)),
    responses(
        (status = 200, description = "The execution, as it stands after the decision.", body = Execution),
        (status = 202, description = "For `retry`: the new execution.", body = Execution),
        Refusals,
    ),
)]
pub async fn decide(
    service: Shared,
    caller: Caller,
    PathParams((id, decision)): PathParams<(String, Decision)>,
    headers: WriteHeaders,
    Body(body): Body<DecisionRequest>,
) -> Result<Response, Refusal> {
    let execution = service.decide(&caller, &id, decision, &body, headers.arrival).await?;
    Ok(with_hint(if decision == Decision::Retry { StatusCode::ACCEPTED } else { StatusCode::OK }, &execution))
}

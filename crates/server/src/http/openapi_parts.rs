//! The parameters and replies that several routes share in the OpenAPI document.

use utoipa::openapi::schema::AnyOfBuilder;
use utoipa::openapi::{Content, HeaderBuilder, Ref, RefOr, Response, ResponseBuilder, Schema};
use utoipa::{IntoParams, IntoResponses};

pub struct WriteParameters;

impl IntoParams for WriteParameters {
    fn into_params(
        _: impl Fn() -> Option<utoipa::openapi::path::ParameterIn>,
    ) -> Vec<utoipa::openapi::path::Parameter> {
        let header = |(name, about): (&str, &str)| {
            let parameter = utoipa::openapi::path::ParameterBuilder::new().name(name).description(Some(about));
            let text = <String as utoipa::PartialSchema>::schema();
            parameter.parameter_in(utoipa::openapi::path::ParameterIn::Header).schema(Some(text)).build()
        };
        let key = "Names the work, in up to 255 characters, and stays the same on every retry. Required for a write.";
        let prefer = "`wait=N` waits up to N seconds for the outcome (by default the API key's `waitSeconds`, or 25); `respond-async` does not wait.";
        [("Idempotency-Key", key), ("Prefer", prefer)].map(header).into()
    }
}

type Responses = std::collections::BTreeMap<String, RefOr<Response>>;

fn response((status, about, schemas): (u16, &str, &[&str])) -> (String, RefOr<Response>) {
    let schema: RefOr<Schema> = match schemas {
        [only] => Ref::from_schema_name(*only).into(),
        _ => Schema::AnyOf(
            schemas.iter().fold(AnyOfBuilder::new(), |any, name| any.item(Ref::from_schema_name(*name))).build(),
        )
        .into(),
    };
    let header = match status {
        202 => Some(("X-Poll-Interval-Hint", "Seconds to wait before asking for the status. 0 once it has ended.")),
        429 | 503 => Some(("Retry-After", "Seconds to wait before repeating the request.")),
        _ => None,
    };
    let mut response =
        ResponseBuilder::new().description(about).content("application/json", Content::new(Some(schema)));
    if let Some((name, about)) = header {
        let seconds = HeaderBuilder::new().schema(Some(<u64 as utoipa::PartialSchema>::schema()));
        response = response.header(name, seconds.description(Some(about)).build());
    }
    (status.to_string(), response.into())
}

pub struct Refusals;

impl IntoResponses for Refusals {
    fn responses() -> Responses {
        let refusals = [
            (400, "The request is at fault, and `field` says where."),
            (401, "The key is missing, wrong, expired or revoked."),
            (403, "The key's scope or policy forbids it, and `code` names the rule."),
            (404, "The organisation has no such thing."),
            (408, "The body came too slowly."),
            (409, "The key is bound to other work, or the decision is not allowed."),
            (413, "The body is too large."),
            (429, "Too many requests. Repeat it after `Retry-After`."),
            (503, "It cannot be done now. Repeat it, under the same key, after `Retry-After`."),
        ];
        refusals.into_iter().map(|(status, about)| response((status, about, &["Refusal"]))).collect()
    }
}

pub struct WriteReplies;

impl IntoResponses for WriteReplies {
    fn responses() -> Responses {
        let replies: [(u16, &str, &[&str]); 4] = [
            (
                200,
                "A read, a dry run or a condition that is not met. No key is used.",
                &["ReadReply", "Simulation", "ConditionNotMet"],
            ),
            (202, "Accepted, now or before. `status` may be any word, `failed` included.", &["Execution"]),
            (400, "The request is at fault, or the work would fail. The key stays unused.", &["Refusal", "Simulation"]),
            (503, "It cannot be done now. Repeat it under the same key.", &["Refusal", "Simulation"]),
        ];
        Refusals::responses().into_iter().chain(replies.map(response)).collect()
    }
}

//! The write routes, for real and as a dry run.

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::client::header_value;
use crate::transport::Reply;
use crate::wire::{
    CheckAndExecuteRequest, ConditionNotMet, ContractCallRequest, DeployRequest, Execution, ReadReply, Simulation,
    TransferRequest,
};
use crate::{Client, Error, WriteError};

const MAX_KEY_LENGTH: usize = 255;

/// The body of a write route.
pub trait WriteRequest: Serialize + Clone + Send + Sync {
    /// The last segment of the route's path.
    const ROUTE: &'static str;
    fn is_dry_run(&self) -> bool;
    fn into_dry_run(self) -> Self;
}

macro_rules! write_route {
    ($request:ty, $route:literal) => {
        impl WriteRequest for $request {
            const ROUTE: &'static str = $route;

            fn is_dry_run(&self) -> bool {
                self.simulate
            }

            fn into_dry_run(self) -> Self {
                Self { simulate: true, ..self }
            }
        }
    };
}

write_route!(TransferRequest, "transfer");
write_route!(ContractCallRequest, "contract-call");
write_route!(CheckAndExecuteRequest, "check-and-execute");
write_route!(DeployRequest, "deploy");

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WriteReply {
    /// The key is bound to this execution, which may have failed already.
    Accepted(Box<Execution>),
    /// The function was a view function.
    Read(ReadReply),
    ConditionNotMet(Box<ConditionNotMet>),
}

impl Client {
    /// Asks for the work under `idempotency_key`, which names the work and not the try. Store the key first.
    pub async fn send<R: WriteRequest>(&self, request: &R, idempotency_key: &str) -> Result<WriteReply, WriteError> {
        let http_request = self.keyed_request(request, idempotency_key).map_err(WriteError::NeverLeft)?;
        let exchange = self.exchange(http_request, self.prefer.hold()).await;
        let reply = exchange.last.and_then(|reply| match read_write_reply(&reply, R::ROUTE)? {
            // That try may have found the condition met, and may yet be accepted.
            WriteReply::ConditionNotMet(_) if exchange.earlier_try_may_have_been_accepted => {
                Err(Error::NoAnswer("the server to an earlier try, and the condition is not met now".into()))
            }
            reply => Ok(reply),
        });
        reply.map_err(|error| WriteError::new(error, exchange.earlier_try_may_have_been_accepted))
    }

    /// Makes a dry run of the request. Work that would fail is an `Ok` whose `success` is false.
    pub async fn simulate<R: WriteRequest>(&self, request: &R) -> Result<Simulation, Error> {
        let request = self.request(Method::POST, &["execute", R::ROUTE])?.json(&request.clone().into_dry_run());
        let reply = self.exchange(request, Duration::ZERO).await.last?;
        match (reply.status, serde_json::from_slice::<Simulation>(&reply.body)) {
            (200 | 400, Ok(simulation)) if simulation.status == "simulated" => {
                let success = reply.status == 200 && simulation.success && simulation.would_revert != Some(true);
                Ok(Simulation { success, ..simulation })
            }
            // A view function is simply read, dry run or not.
            (200, Ok(read)) if read.result.is_some() && read.status.is_empty() => {
                Ok(Simulation { success: true, status: "simulated".into(), ..read })
            }
            _ => reply.decode::<Value>().and(Err(Error::Malformed("it is not the answer to a dry run".into()))),
        }
    }

    fn keyed_request<R: WriteRequest>(&self, request: &R, key: &str) -> Result<RequestBuilder, Error> {
        if request.is_dry_run() {
            return Err(Error::Invalid("a dry run takes no idempotency key: use simulate".into()));
        }
        if key.trim().is_empty() || key.len() > MAX_KEY_LENGTH {
            return Err(Error::Invalid(format!("an idempotency key has 1 to {MAX_KEY_LENGTH} characters")));
        }
        let key = header_value("an idempotency key", key)?;
        let request = self.request(Method::POST, &["execute", R::ROUTE])?.header("idempotency-key", key).json(request);
        Ok(self.with_preference(request))
    }

    pub(crate) fn with_preference(&self, request: RequestBuilder) -> RequestBuilder {
        request.header("prefer", self.prefer.header())
    }
}

fn read_write_reply(reply: &Reply, route: &str) -> Result<WriteReply, Error> {
    let fields: Map<String, Value> = reply.decode()?;
    let sent_nothing = reply.status == 200 && !fields.contains_key("executionId");
    if sent_nothing && route == CheckAndExecuteRequest::ROUTE && fields.contains_key("conditionResult") {
        reply.decode().map(WriteReply::ConditionNotMet)
    } else if sent_nothing && route == ContractCallRequest::ROUTE && fields.contains_key("result") {
        reply.decode().map(WriteReply::Read)
    } else {
        reply.execution().map(|execution| WriteReply::Accepted(Box::new(execution)))
    }
}

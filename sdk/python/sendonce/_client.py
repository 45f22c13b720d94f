import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, TypeVar, cast
from urllib.parse import quote, urlencode

from ._encode import checked_key, encode
from ._outcome import (
    ConditionNotMet,
    Outcome,
    Refused,
    Unknown,
    WriteOutcome,
    claims_success,
    has_failed,
    is_pending,
    outcome_of,
)
from ._transport import Reply, RequestError, Transport, backoff, sleep
from ._wire import CheckAndExecute, ContractCall, Deployment, Execution, Filters, Simulation, Transfer

# The request states its wait, since a longer one of the API key's would look like a lost reply.
LONGEST_HOLD_SECONDS = 25
# The server's hint is kept in this range, so that the client neither stalls nor polls without a pause.
LEAST_POLL_SECONDS = 1
USUAL_POLL_SECONDS = 2
MOST_POLL_SECONDS = 30
# A longer line of retries is taken for a loop.
MAX_RETRIES_FOLLOWED = 100

NotSent = TypeVar("NotSent", Refused, ConditionNotMet)


class Client:
    """A client of one server, which threads may share.

    A write raises only for a wrong argument, before anything is sent. From then on it gives an outcome.

    `idempotency_key` names the work, not the try: "payroll-2027-01-alice". A random key is safe only if you store it
    first. Work that is still pending after `wait_seconds` is Unknown, and goes on.
    """

    def __init__(self, host: str, api_key: str, *, retry_for_seconds: float = 300, silence_seconds: float = 30) -> None:
        """Each request is repeated through temporary faults for `retry_for_seconds`.

        A reply may take `silence_seconds` on top of the time that the server was asked to hold it.
        """
        self._transport = Transport(host, api_key, _checked(retry_for_seconds), _checked(silence_seconds))

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def transfer(self, request: Transfer, *, idempotency_key: str, wait_seconds: float = math.inf) -> WriteOutcome:
        """Pays coin or a token."""
        return self._write("transfer", request, idempotency_key, wait_seconds, _always_sends)

    def write_contract(
        self, request: ContractCall, *, idempotency_key: str, wait_seconds: float = math.inf
    ) -> WriteOutcome:
        """Sends a call to a contract. A view function is refused: use `read_contract`."""
        return self._write("contract-call", request, idempotency_key, wait_seconds, _view_function)

    def check_and_execute(
        self, request: CheckAndExecute, *, idempotency_key: str, wait_seconds: float = math.inf
    ) -> WriteOutcome | ConditionNotMet:
        """Sends `action` if the result of a view function meets the condition."""
        return self._write("check-and-execute", request, idempotency_key, wait_seconds, _unmet_condition)

    def deploy(self, request: Deployment, *, idempotency_key: str, wait_seconds: float = math.inf) -> WriteOutcome:
        """Creates a contract. Once completed, the execution has its `contractAddress`."""
        return self._write("deploy", request, idempotency_key, wait_seconds, _always_sends)

    def simulate_transfer(self, request: Transfer) -> Simulation:
        """Makes a dry run. Work that would fail is an answer whose `success` is false."""
        return self._simulate("transfer", request)

    def simulate_contract(self, request: ContractCall) -> Simulation:
        return self._simulate("contract-call", request)

    def read_contract(self, request: ContractCall) -> object:
        """What the function returns, with integers as decimal strings. It is a dry run, so it can never send."""
        simulation = self.simulate_contract(request)
        if not simulation["success"]:
            raise RequestError(simulation.get("error", "the call would fail"))
        return simulation.get("result", simulation.get("simulatedReturnValue"))

    def status(self, execution_id: str) -> Execution:
        """The status of exactly this execution."""
        return self._status(execution_id, math.inf)

    def wait(self, execution_id: str, *, wait_seconds: float = math.inf) -> Outcome:
        """Waits for the outcome of an execution, or of its last retry."""
        return self._poll(execution_id, time.monotonic() + _checked(wait_seconds), None)

    def executions(self, filters: Filters | None = None) -> Iterator[Execution]:
        """Every execution that matches, newest first. Pages are fetched as they are needed."""
        query = {name: value for name, value in (filters or {}).items() if value is not None}
        while True:
            page = self._transport.exchange(f"execute?{urlencode(query)}").body()
            executions, cursor = page.get("executions"), page.get("nextCursor")
            if not isinstance(executions, list):
                raise RequestError("the reply is not a list of executions")
            if cursor and cursor == query.get("cursor"):
                raise RequestError("the list does not advance")
            yield from map(_read_execution, executions)
            if not cursor:
                return
            query["cursor"] = cursor

    def _write(
        self,
        route: str,
        request: Mapping[str, object],
        key: str,
        wait_seconds: float,
        read_not_sent: Callable[[dict[str, Any]], NotSent | None],
    ) -> WriteOutcome | NotSent:
        deadline = time.monotonic() + _checked(wait_seconds)
        hold = int(min(wait_seconds, LONGEST_HOLD_SECONDS))
        headers = {"idempotency-key": checked_key(key), "prefer": f"wait={hold}"}
        body = encode(request)
        try:
            reply = self._transport.exchange(f"execute/{route}", body, headers=headers, hold=hold)
            has_no_execution = reply.status == 200 and "executionId" not in reply.fields
            not_sent = read_not_sent(reply.fields) if has_no_execution else _refused(reply)
            if not_sent is not None:
                if not reply.earlier_try_may_have_been_accepted:
                    return not_sent
                last = reply.error() if reply.refusal else "nothing to send"
                reason = f"an earlier try may have been accepted, though the last one was told: {last}"
                return Unknown(reason, refusal=reply.refusal)
            accepted = _read_execution(reply.body())
        except Exception as error:  # noqa: BLE001 - A caller would take any exception for a failed payment.
            return _unknown(error, None)
        return self._poll(accepted["executionId"], deadline, accepted)

    def _simulate(self, route: str, request: Mapping[str, object]) -> Simulation:
        reply = self._transport.exchange(f"execute/{route}", encode(request, dry_run=True))
        status, fields = reply.status, reply.fields
        if status in (200, 400) and fields.get("status") == "simulated":
            success = status == 200 and fields.get("success") is True and fields.get("wouldRevert") is not True
            return cast(Simulation, {**fields, "success": success})
        # A view function is simply read, dry run or not.
        if status == 200 and "result" in fields and not fields.get("status"):
            return cast(Simulation, {**fields, "success": True})
        raise reply.error()

    def _poll(self, execution_id: str, deadline: float, accepted: Execution | None) -> Outcome:
        execution = accepted
        try:
            first = self._first_status(accepted, deadline) if accepted else self._status(execution_id, deadline)
            execution = self._follow_retries(first, deadline)
            # The status decides when to stop, never the hint: a hint of 0 on pending work is not a success.
            while is_pending(execution) and time.monotonic() < deadline:
                hint = execution.get("pollIntervalHint")
                pause = hint if isinstance(hint, int) else USUAL_POLL_SECONDS
                sleep(min(max(pause, LEAST_POLL_SECONDS), MOST_POLL_SECONDS), deadline)
                execution = self._follow_retries(self._status(execution_id, deadline), deadline)
            return outcome_of(execution)
        except Exception as error:  # noqa: BLE001 - A caller would take any exception for a failed payment.
            return _unknown(error, execution)

    def _first_status(self, accepted: Execution, deadline: float) -> Execution:
        """Fetches what a write's reply lacks. That read can overtake the write, so it puts up with 404 for a while."""
        if not is_pending(accepted) and not (claims_success(accepted) and not accepted["receipts"]):
            return accepted
        end = min(deadline, time.monotonic() + self._transport.retry_for)
        pauses = backoff()
        while True:
            try:
                return self._status(accepted["executionId"], deadline)
            except RequestError as error:
                if error.status != 404 or time.monotonic() >= end:
                    raise
            sleep(next(pauses), end)

    def _follow_retries(self, execution: Execution, deadline: float) -> Execution:
        """Guarded work can be retried without having failed, so the work has failed only if every try has."""
        still_open: Execution | None = None
        for _ in range(MAX_RETRIES_FOLLOWED):
            retry = execution.get("retriedAs")
            if not retry or claims_success(execution):
                return still_open if still_open and has_failed(execution) else execution
            if still_open is None and not has_failed(execution):
                still_open = execution
            execution = self._status(retry, deadline)
        raise RequestError("its retriedAs leads in a circle")

    def _status(self, execution_id: str, deadline: float) -> Execution:
        if execution_id.strip() in ("", ".", ".."):
            raise ValueError(f"{execution_id!r} is not an execution's id")
        reply = self._transport.exchange(f"execute/{quote(execution_id, safe='')}/status", deadline=deadline)
        return _read_execution(reply.body())


def _read_execution(fields: object) -> Execution:
    match fields:
        case {"executionId": str(execution_id), "status": str(status), **rest} if execution_id and status:
            receipts = [] if rest.get("receipts") is None else rest["receipts"]
            if isinstance(receipts, list) and all(isinstance(receipt, dict) for receipt in receipts):
                return cast(Execution, {"executionId": execution_id, "status": status, **rest, "receipts": receipts})
    raise RequestError("the reply is not an execution")


def _refused(reply: Reply) -> Refused | None:
    return Refused(str(reply.error()), reply.refusal) if reply.refusal and not reply.may_have_been_accepted else None


def _always_sends(_fields: dict[str, Any]) -> Refused | None:
    return None


def _view_function(fields: dict[str, Any]) -> Refused | None:
    error = "the function is a view, so nothing was sent: use read_contract"
    return Refused(error, {"error": error, "code": "view_function"}) if "result" in fields else None


def _unmet_condition(fields: dict[str, Any]) -> ConditionNotMet | None:
    return ConditionNotMet(fields["conditionResult"]) if fields.get("conditionResult") else None


def _unknown(error: Exception, execution: Execution | None) -> Unknown:
    return Unknown(str(error), execution, error.refusal if isinstance(error, RequestError) else None)


def _checked(seconds: float) -> float:
    if not seconds >= 0:
        raise ValueError("a time must be 0 or more seconds")
    return seconds

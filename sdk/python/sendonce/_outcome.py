"""What a status means. This is the only place where status words are read."""

from dataclasses import dataclass
from typing import NoReturn, TypeAlias

from ._wire import ConditionResult, Execution, Refusal

CONCLUSIVE_FAILURES = ("reverted", "safe_inner_failure")


class _NeitherTrueNorFalse:
    def __bool__(self) -> NoReturn:
        raise TypeError("an outcome is neither true nor false, since it may be Unknown: match on its class")


@dataclass(frozen=True)
class Completed(_NeitherTrueNorFalse):
    """The work was done, and every receipt is a verified success."""

    execution: Execution


@dataclass(frozen=True)
class Failed(_NeitherTrueNorFalse):
    """The work was not done. Its key stays bound, and only an operator's `retry` tries it again."""

    reason: str
    execution: Execution


@dataclass(frozen=True)
class Unknown(_NeitherTrueNorFalse):
    """The work may have been done, or may yet be. Ask again under the same key, and never under another.

    `execution` is the last status that was seen, and `refusal` the server's last word, such as `idempotency_conflict`.
    """

    reason: str
    execution: Execution | None = None
    refusal: Refusal | None = None


@dataclass(frozen=True)
class Refused(_NeitherTrueNorFalse):
    """This call started nothing. That says nothing of an earlier call with the same key."""

    reason: str
    refusal: Refusal


@dataclass(frozen=True)
class ConditionNotMet(_NeitherTrueNorFalse):
    """Nothing was sent, and the key stays unused."""

    condition_result: ConditionResult


Outcome: TypeAlias = Completed | Failed | Unknown
WriteOutcome: TypeAlias = Outcome | Refused


def outcome_of(execution: Execution) -> Outcome:
    """Judges one execution as it stands. `Client.wait` also follows its retries."""
    receipts, name = execution["receipts"], f"execution {execution['executionId']}"
    if claims_success(execution) and receipts and all(receipt.get("verified") is True for receipt in receipts):
        return Completed(execution)
    if retry := execution.get("retriedAs"):
        return Unknown(f"{name} was retried as {retry}", execution)
    if has_failed(execution):
        reason = execution.get("error") or execution.get("reasonDetail") or execution.get("reason")
        return Failed(reason or "the server gave no reason", execution)
    return Unknown(f"{name} is {execution['status']}, with no proof of its outcome", execution)


def has_failed(execution: Execution) -> bool:
    """While a receipt is unread, its transaction may still land."""
    return execution["status"] == "failed" and _receipt_words(execution) <= {"success", *CONCLUSIVE_FAILURES}


def is_pending(execution: Execution) -> bool:
    return execution["status"] in ("pending", "running") and _receipt_words(execution).isdisjoint(CONCLUSIVE_FAILURES)


def claims_success(execution: Execution) -> bool:
    return execution["status"] == "completed" and _receipt_words(execution) <= {"success"}


def _receipt_words(execution: Execution) -> set[str]:
    return {receipt.get("receiptStatus", "") for receipt in execution["receipts"]}

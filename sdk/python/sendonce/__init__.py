"""A client of sendonce, which sends blockchain transactions at most once and never guesses their status."""

from standardwebhooks import WebhookVerificationError

from ._client import Client
from ._outcome import Completed, ConditionNotMet, Failed, Outcome, Refused, Unknown, WriteOutcome, outcome_of
from ._transport import RequestError
from ._webhooks import ExecutionEvent, WalletEvent, verify_webhook
from ._wire import (
    Call,
    Check,
    CheckAndExecute,
    ConditionResult,
    ContractCall,
    Deployment,
    Execution,
    Filters,
    Receipt,
    Refusal,
    Simulation,
    Transfer,
    WalletAlert,
)

__all__ = [
    "Call",
    "Check",
    "CheckAndExecute",
    "Client",
    "Completed",
    "ConditionNotMet",
    "ConditionResult",
    "ContractCall",
    "Deployment",
    "Execution",
    "ExecutionEvent",
    "Failed",
    "Filters",
    "Outcome",
    "Receipt",
    "Refusal",
    "Refused",
    "RequestError",
    "Simulation",
    "Transfer",
    "Unknown",
    "WalletAlert",
    "WalletEvent",
    "WebhookVerificationError",
    "WriteOutcome",
    "outcome_of",
    "verify_webhook",
]

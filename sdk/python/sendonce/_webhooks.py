from collections.abc import Mapping
from dataclasses import dataclass

from standardwebhooks import Webhook

from ._wire import Execution, WalletAlert


@dataclass(frozen=True)
class _Event:
    # It stays the same through every try, so use it to drop repeats.
    id: str
    type: str
    timestamp: str


@dataclass(frozen=True)
class ExecutionEvent(_Event):
    data: Execution


@dataclass(frozen=True)
class WalletEvent(_Event):
    data: WalletAlert


def verify_webhook(secret: str, body: bytes | str, headers: Mapping[str, str]) -> ExecutionEvent | WalletEvent:
    """Gives the event, or raises WebhookVerificationError on a bad signature or an old timestamp.

    `body` must be exactly what arrived. Events come in any order, so ask `Client.wait` before acting on one.
    """
    named = {name.lower(): value for name, value in headers.items()}
    event = Webhook(secret).verify(body, named)
    kind = ExecutionEvent if event["type"].startswith("execution.") else WalletEvent
    return kind(named["webhook-id"], event["type"], event["timestamp"], event["data"])

"""The safe first-write sequence, with the standard library alone. Running it again with the same WORK never pays twice.

    SENDONCE_API_KEY=kh_... python3 examples/first_write.py CHAIN RECIPIENT AMOUNT WORK

Exits 0 if the payment is proven, 1 if it failed or was refused, and 3 if the outcome is not known yet.
"""

import json
import os
import sys
import time
from http.client import HTTPException
from typing import Any, NoReturn
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

HOST = os.environ.get("SENDONCE_HOST", "http://127.0.0.1:8420")


def stop(code: int, message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(code)


def call(path: str, body: dict[str, Any] | None = None, key: str | None = None) -> Any:
    """Repeats the very same request through broken connections, 429 and 5xx."""
    headers = {"Authorization": f"Bearer {os.environ['SENDONCE_API_KEY']}", "Content-Type": "application/json"}
    request = Request(f"{HOST}/api/{path}", json.dumps(body).encode() if body else None, headers)
    if key:
        # As a JSON string, a key in any alphabet arrives as it is.
        request.add_header("Idempotency-Key", json.dumps(key))
    for attempt in range(6):
        try:
            with urlopen(request, timeout=40) as reply:
                return json.load(reply)
        except HTTPError as error:
            if error.code in (400, 401, 403, 409):
                stop(1, f"Refused: {json.load(error)['error']}")
        except (OSError, HTTPException):
            pass
        time.sleep(2**attempt)
    stop(3, "No answer. Run this again with the same WORK.")


def pay(chain: str, recipient: str, amount: str, work: str) -> None:
    # The amount is a string, so that nothing rounds it.
    body = {"chainId": chain, "recipientAddress": recipient, "amount": amount}

    # 1. A dry run, unless an earlier run got the work accepted: the balance may be too low now because it was paid.
    if not call("execute?" + urlencode({"idempotencyKey": work}))["executions"]:
        dry_run = call("execute/transfer", {**body, "simulate": True})
        if not dry_run["success"] or dry_run["wouldRevert"]:
            stop(1, f"It would fail: {dry_run['error']}")

    # 2. Send under a key that names the work, not the attempt.
    execution = call("execute/transfer", body, work)

    # 3. Poll that execution, or an operator's retry of it if it failed.
    execution_id = execution["executionId"]
    while True:
        execution = call(f"execute/{execution_id}/status")
        if execution["status"] == "failed" and execution["retriedAs"]:
            execution_id = execution["retriedAs"]
        elif execution["status"] not in ("pending", "running"):
            break
        time.sleep(execution["pollIntervalHint"])

    # 4. Believe the receipts, not the status word alone.
    status, receipts = execution["status"], execution["receipts"]
    if status == "completed" and receipts and all(r["verified"] and r["receiptStatus"] == "success" for r in receipts):
        print(f"Paid: {execution['transactionHash']}")
    elif status == "failed":
        stop(1, f"Failed: {execution['error']}")
    else:
        stop(3, f"Execution {execution['executionId']} is {status}, with no proof yet. Never send it under another key.")


if __name__ == "__main__":
    if len(sys.argv) != 5:
        stop(2, "Give CHAIN RECIPIENT AMOUNT WORK.")
    pay(*sys.argv[1:])

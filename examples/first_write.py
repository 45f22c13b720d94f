"""The safe first-write sequence, with the sendonce library. Running it again with the same WORK never pays twice.

    SENDONCE_API_KEY=kh_... python3 examples/first_write.py CHAIN RECIPIENT AMOUNT WORK

Install the library first (docs/install.md).
Exits 0 if the payment is proven, 1 if it failed or was refused, and 3 if the outcome is not known yet.
"""

import os
import sys
from typing import NoReturn

from sendonce import Client, Completed, Failed, Refused, RequestError, Transfer, Unknown


def stop(code: int, message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(code)


def pay(client: Client, chain: str, recipient: str, amount: str, work: str) -> None:
    request: Transfer = {"network": chain, "recipientAddress": recipient, "amount": amount}

    # 1. A dry run, unless an earlier run got the work accepted: the balance may be too low now because it was paid.
    try:
        if not any(client.executions({"idempotencyKey": work})):
            dry_run = client.simulate_transfer(request)
            if not dry_run["success"]:
                stop(1, f"It would fail: {dry_run.get('error')}")
    except RequestError as error:
        stop(3, f"This run sent nothing: {error}. Run it again with the same WORK.")

    # 2. Send under a key that names the work. The library repeats the request, waits, and checks the receipts.
    match client.transfer(request, idempotency_key=work):
        case Completed(execution):
            print(f"Paid: {execution['transactionHash']}")
        case Failed(reason):
            stop(1, f"Failed: {reason}")
        case Refused(reason):
            stop(1, f"Refused: {reason}")
        case Unknown(reason):
            stop(3, f"Not known yet: {reason}. Run this again with the same WORK, and never with another.")


if __name__ == "__main__":
    if len(sys.argv) != 5 or "SENDONCE_API_KEY" not in os.environ:
        stop(2, "Set SENDONCE_API_KEY, and give CHAIN RECIPIENT AMOUNT WORK.")
    with Client(os.environ.get("SENDONCE_HOST", "http://127.0.0.1:8420"), os.environ["SENDONCE_API_KEY"]) as client:
        pay(client, *sys.argv[1:])

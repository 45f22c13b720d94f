"""Pays each recipient under a key of its own, and prints the kind of each outcome.

The arguments are RETRY_FOR_SECONDS AMOUNT RECIPIENT...
"""

import os
import sys

from sendonce import Client

retry_for, amount, *recipients = sys.argv[1:]
with Client(os.environ["SENDONCE_HOST"], os.environ["SENDONCE_API_KEY"], retry_for_seconds=int(retry_for)) as client:
    for recipient in recipients:
        request = {"network": "local", "recipientAddress": recipient, "amount": amount}
        print(type(client.transfer(request, idempotency_key=f"pay-{recipient}")).__name__.lower())

"""Prints what a delivery says, or that it is not genuine. The arguments are SECRET BODY HEADERS."""

import json
import sys

from sendonce import ExecutionEvent, WebhookVerificationError, verify_webhook

secret, body, headers = sys.argv[1:]
try:
    event = verify_webhook(secret, body.encode(), {name.title(): value for name, value in json.loads(headers).items()})
except WebhookVerificationError:
    print("not genuine")
else:
    assert isinstance(event, ExecutionEvent)
    print(event.id, event.type, event.data["executionId"])

"""Stores two integers in an AbiZoo, and prints them as read back. The arguments are ADDRESS ABI FIRST SECOND."""

import json
import os
import sys

from sendonce import Client, Completed

address, abi, *integers = sys.argv[1:]
contract = {"network": 31337, "contractAddress": address, "abi": json.loads(abi)}
with Client(os.environ["SENDONCE_HOST"], os.environ["SENDONCE_API_KEY"]) as client:
    call = {**contract, "functionName": "store", "functionArgs": [int(integer) for integer in integers]}
    outcome = client.write_contract(call, idempotency_key="store")
    assert isinstance(outcome, Completed), outcome
    for function in ("unsignedValue", "signedValue"):
        print(client.read_contract({**contract, "functionName": function}))

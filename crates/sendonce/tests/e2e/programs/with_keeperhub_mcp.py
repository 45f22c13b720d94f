"""Pays and calls through PyPI's keeperhub-mcp, with only its base_url changed."""

import os
import sys

from keeperhub_mcp import KeeperHubMcpClient

recipient, counter, abi = sys.argv[1:]
client = KeeperHubMcpClient(os.environ["SENDONCE_API_KEY"], base_url=os.environ["SENDONCE_HOST"] + "/mcp")
contract = {"contract_address": counter, "abi": abi}

payment = {"chain_id": "31337", "to_address": recipient, "amount": "0.001"}
assert client.call_tool("execute_transfer", {**payment, "simulate": True})["success"]
try:
    client.call_tool("execute_transfer", payment)
    raise AssertionError("a write without a key was taken")
except RuntimeError as refusal:
    assert "idempotency_key_required" in str(refusal), refusal

increment = {**contract, "function_name": "increment", "function_args": "[]"}
count = {**contract, "chain_id": "31337", "function_name": "count"}
for tool, arguments in [
    ("execute_transfer", payment),
    ("execute_contract_call", {**increment, "chain_id": "31337"}),
    ("execute_check_and_execute", {**count, "condition": {"operator": "gt", "value": "0"}, "action": increment}),
]:
    first, second = (client.call_tool(tool, {**arguments, "idempotency_key": tool}) for _ in range(2))
    assert second["executionId"] == first["executionId"] and second["idempotentReplay"], second
    status = client.call_tool("get_direct_execution_status", {"execution_id": first["executionId"]})
    assert status["status"] == "completed" and status["receipts"][0]["verified"], status
assert client.call_tool("execute_contract_call", count) == {"result": "2"}

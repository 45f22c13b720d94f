"""Pays and calls through the tools of PyPI's langchain-keeperhub, with only its base_url changed."""

import json
import os
import sys

from langchain_keeperhub import KeeperHubToolkit

recipient, counter, wallet = sys.argv[1:]
toolkit = KeeperHubToolkit(api_key=os.environ["SENDONCE_API_KEY"], base_url=os.environ["SENDONCE_HOST"])
tools = {tool.name: tool for tool in toolkit.get_tools()}

assert tools["get_wallet_address"].invoke({})["address"] == wallet
abi = json.dumps(tools["fetch_contract_abi"].invoke({"chain_id": "31337", "address": counter})["abi"])
increment = {"contract_address": counter, "function_name": "increment", "abi": abi}
count = {"contract_address": counter, "network": "local", "function_name": "count"}
for tool, arguments in [
    ("transfer_funds", {"network": "local", "recipient_address": recipient, "amount": "0.001"}),
    ("contract_call", {**increment, "network": "31337", "gas_limit_multiplier": "1.5"}),
    ("check_and_execute", {**count, "condition": {"operator": "gt", "value": "0"}, "action": increment}),
]:
    reply = tools[tool].invoke(arguments)
    status = tools["get_execution_status"].invoke({"execution_id": reply["executionId"]})
    assert status["status"] == "completed", status
assert tools["contract_call"].invoke(count) == {"result": "2"}

"""Runs the shared cases. The argument is the path of scripted_server.mjs."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
from sendonce import Client, RequestError


def snake_case(name):
    return re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)


def with_integers(value, in_arguments=False):
    """The request as a user of Python would write it."""
    if isinstance(value, list):
        return [with_integers(item, in_arguments) for item in value]
    if isinstance(value, dict):
        return {name: with_integers(member, in_arguments or name.endswith("Args")) for name, member in value.items()}
    return int(value) if in_arguments and isinstance(value, str) and re.fullmatch(r"-?\d+", value) else value


def summary(outcome):
    try:
        bool(outcome)
    except TypeError:
        name, fields = type(outcome).__name__, vars(outcome)
        facts = {**(fields.get("execution") or {}), **(fields.get("refusal") or {})}
        return {**facts, "kind": name[0].lower() + name[1:], "reason": fields.get("reason")}
    raise AssertionError("an outcome passed for true or false")


def make(call):
    def options(*names):
        return {snake_case(name): call[name] for name in names if name in call}

    request = with_integers(call.get("request"))
    with Client(call["host"], call["apiKey"], **options("retryForSeconds", "silenceSeconds")) as client:
        match call["method"]:
            case "wait":
                return summary(client.wait(call["id"], **options("waitSeconds")))
            case "simulateTransfer":
                return {"kind": "simulated", "success": client.simulate_transfer(request)["success"]}
            case "readContract":
                return {"kind": "read", "result": client.read_contract(request)}
            case "executions":
                return {"kind": "listed", "ids": [execution["executionId"] for execution in client.executions(request)]}
            case method:
                write = getattr(client, snake_case(method))
                return summary(write(request, idempotency_key=call.get("key"), **options("waitSeconds")))


def faults_of(call):
    try:
        outcome = make(call)
    except RequestError:
        outcome = {"kind": "error"}
    except (TypeError, ValueError):
        outcome = {"kind": "invalid"}
    return http.post(f"{call['host']}/outcome", json=outcome).json()


with (
    subprocess.Popen(["node", sys.argv[1]], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server,
    httpx.Client(timeout=None, trust_env=False) as http,
    ThreadPoolExecutor(16) as pool,
):
    calls = http.get(f"{server.stdout.readline().strip()}/cases/python").json()
    faults = [fault for faults in pool.map(faults_of, calls) for fault in faults]
assert calls
assert not faults, "\n".join(faults)
print(len(calls), "cases passed")

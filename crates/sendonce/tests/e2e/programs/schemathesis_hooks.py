"""Steers most generated requests at things that exist, so that they get past the first check and meet the others."""

import json
import os
import zlib

import schemathesis

KNOWN = json.loads(os.environ["KNOWN_VALUES"])
KEPT = {"amount", "condition", "action", "scope", "name", "simulate"}


def steer(fields, salt):
    """Replaces or drops three fields in four. Which ones follows from the request, so a seed repeats a run."""
    for name, value in list(fields.items()):
        if zlib.crc32(f"{salt}{name}".encode()) % 4 == 0:
            continue
        if name in KNOWN:
            fields[name] = KNOWN[name]
        elif isinstance(value, dict):
            steer(value, salt)
        elif name not in KEPT and name not in ("operator", "value", "decision"):
            del fields[name]


@schemathesis.hook
def before_call(context, case, kwargs):
    # schemathesis learns names from replies. A paused wallet or a revoked key would refuse all that comes after.
    if case.path.endswith(("/pause", "/revoke")):
        case.path_parameters = dict.fromkeys(case.path_parameters, "nothing")
        return
    if case.meta and case.meta.generation.mode.is_negative:
        return
    salt = ascii((case.path_parameters, case.body))
    steer(case.path_parameters or {}, salt)
    if isinstance(case.body, dict):
        steer(case.body, salt)
        if "amount" in case.body or "contractAddress" in case.body:
            case.body.setdefault("chainId", KNOWN["chainId"])

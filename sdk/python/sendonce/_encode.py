"""Turns a request into the server's JSON, and refuses whatever could be rounded or misread."""

import json
from collections.abc import Mapping, Sequence

MAX_KEY_LENGTH = 255
# Many JSON readers round a larger integer, so it travels as a string.
MAX_SAFE_INTEGER = 2**53 - 1


def encode(request: Mapping[str, object], *, dry_run: bool = False) -> bytes:
    if "simulate" in request:
        raise TypeError("a request has no `simulate`: use simulate_transfer or simulate_contract")
    for name in ("amount", "value"):
        if not isinstance(request.get(name, ""), str):
            raise TypeError(f'{name} must be a string in whole coins or tokens, such as "0.1"')
    return json.dumps(_exactly({**request, "simulate": True} if dry_run else request)).encode()


def _exactly(value: object) -> object:
    match value:
        case int() if abs(value) > MAX_SAFE_INTEGER:
            return str(value)
        case None | int() | str():
            return value
        case bytes() | bytearray() | memoryview():
            return "0x" + bytes(value).hex()
        case Mapping():
            return {name: _exactly(member) for name, member in value.items()}
        case Sequence():
            return [_exactly(item) for item in value]
    raise TypeError(f"a {type(value).__name__} cannot be sent exactly: pass an int or a string")


def checked_key(key: str) -> str:
    if not is_header_text(key) or len(key) > MAX_KEY_LENGTH:
        raise ValueError(f"idempotency_key must name the work in 1 to {MAX_KEY_LENGTH} printable ASCII characters")
    return key.strip()


def is_header_text(text: object) -> bool:
    return isinstance(text, str) and text.isascii() and text.strip().isprintable() and text.strip() != ""

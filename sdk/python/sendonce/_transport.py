"""Sends one request, and repeats the same bytes through temporary faults. All times are in seconds."""

import ipaddress
import json
import math
import random
import ssl
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import httpx

from ._encode import is_header_text
from ._wire import Refusal

FIRST_PAUSE = 0.2
LONGEST_PAUSE = 10
# A longer Retry-After is cut to this, so that a server cannot stall the client.
LONGEST_RETRY_AFTER = 120
# Each silence doubles the time that the next try gets, up to this.
LONGEST_DOUBLED_TRY = 120
# A shorter API key is no secret, and could be any word of a refusal.
MIN_SECRET_LENGTH = 12
# With these, the server refuses a write before anything is recorded.
NOT_SENT_STATUSES = (400, 401, 403, 422, 429)


class RequestError(Exception):
    """A look-up or a dry run got no usable answer. A write never raises this: its outcome is Unknown or Refused."""

    def __init__(self, message: str, status: int | None = None, refusal: Refusal | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.refusal = refusal


@dataclass
class Reply:
    status: int
    # It is empty if the body is no JSON object, as with a proxy's error page.
    fields: dict[str, Any]
    retry_after: int
    earlier_try_may_have_been_accepted: bool = False

    @property
    def refusal(self) -> Refusal | None:
        error, code = (text if isinstance(text, str) else "" for text in map(self.fields.get, ("error", "code")))
        if self.status < 400 or not (error or code):
            return None
        return cast(Refusal, {**self.fields, "error": error, "code": code})

    @property
    def is_temporary(self) -> bool:
        """A paused wallet needs an operator, so waiting does not help."""
        status, code = self.status, self.fields.get("code")
        if status == 409:
            return code == "idempotency_in_progress"
        return status in (408, 429) or (status >= 500 and status != 501 and code != "wallet_paused")

    @property
    def may_have_been_accepted(self) -> bool:
        refusal = self.refusal
        return refusal is None or not (self.status in NOT_SENT_STATUSES or refusal["code"] == "wallet_paused")

    def error(self) -> RequestError:
        status, refusal = self.status, self.refusal
        if refusal is None:
            return RequestError(f"the server gave an unusable reply (HTTP {status})", status)
        details = f": {refusal['details']}" if refusal.get("details") else ""
        return RequestError(f"{refusal['error']}{details} (HTTP {status}, {refusal['code']})", status, refusal)

    def body(self) -> dict[str, Any]:
        """The body of a successful reply."""
        if self.status >= 300 or not self.fields:
            raise self.error()
        return self.fields


class Transport:
    def __init__(self, host: str, api_key: str, retry_for: float, silence: float) -> None:
        if not is_header_text(api_key):
            raise ValueError("api_key must be printable ASCII text")
        self.retry_for = retry_for
        self._silence = silence
        self._api_key = api_key.strip()
        url = _parse_host(host)
        self._origin = f"{url.scheme}://{url.netloc.decode()}"
        self._http = httpx.Client(
            base_url=url,
            headers={"authorization": f"Bearer {self._api_key}", "content-type": "application/json"},
            follow_redirects=False,
            # Plain HTTP needs no root certificates, and reading them takes longer than a whole status call.
            verify=True if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            # A proxy that the environment names cannot reach this machine, and would see the API key.
            trust_env=not _is_loopback(url.host),
        )

    def close(self) -> None:
        self._http.close()

    def exchange(
        self,
        path: str,
        body: bytes | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        hold: float = 0,
        deadline: float = math.inf,
    ) -> Reply:
        """Gives the last try's reply, or raises if that try had none.

        The server may keep the reply back for `hold` on purpose. No repeat starts after `deadline`.
        """
        deadline = min(deadline, time.monotonic() + self.retry_for)
        limit = self._silence + hold
        may_have_been_accepted = False
        pauses = backoff()
        while True:
            try:
                reply = self._try_once(path, body, headers, limit)
            except httpx.RequestError as error:
                if time.monotonic() >= deadline:
                    raise RequestError(f"no answer from {self._origin}: {error!r}") from error
                may_have_been_accepted |= not isinstance(error, httpx.ConnectError)
                limit = max(limit, min(limit * 2, LONGEST_DOUBLED_TRY))
                sleep(next(pauses), deadline)
                continue
            if not reply.is_temporary or time.monotonic() + reply.retry_after >= deadline:
                reply.earlier_try_may_have_been_accepted = may_have_been_accepted
                return reply
            may_have_been_accepted |= reply.may_have_been_accepted
            sleep(max(next(pauses), reply.retry_after), deadline)

    def _try_once(self, path: str, body: bytes | None, headers: Mapping[str, str] | None, limit: float) -> Reply:
        method = "GET" if body is None else "POST"
        response = self._http.request(method, f"api/{path}", content=body, headers=headers, timeout=limit)
        text = response.text
        # A refusal may quote the API key, and its text goes on into logs.
        if not response.is_success and len(self._api_key) >= MIN_SECRET_LENGTH:
            text = text.replace(self._api_key, "[redacted]")
        asked = response.headers.get("retry-after", "").strip()
        retry_after = min(int(asked), LONGEST_RETRY_AFTER) if asked.isdecimal() else 0
        return Reply(response.status_code, _parse_object(text), retry_after)


def _parse_host(host: str) -> httpx.URL:
    """The message leaves the host out, since a wrong one may hold a password."""
    wrong = ValueError("host must be a URL like http://127.0.0.1:8420, with no user, password, query or fragment")
    try:
        url = httpx.URL(host.strip())
    except httpx.InvalidURL:
        raise wrong from None
    if url.scheme not in ("http", "https") or not url.host or url.userinfo or url.query or url.fragment:
        raise wrong
    return url


def _is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def _parse_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def backoff() -> Iterator[float]:
    """Pauses double, with jitter so that many clients do not come back together."""
    pause = FIRST_PAUSE
    while True:
        yield pause * random.uniform(0.75, 1)
        pause = min(pause * 2, LONGEST_PAUSE)


def sleep(seconds: float, deadline: float) -> None:
    time.sleep(max(0, min(seconds, deadline - time.monotonic())))

"""Sending operations to the server at CALIBRANT_URL, and saying in one line why that failed."""

import re
from collections.abc import Callable
from importlib.metadata import version
from typing import TypeVar

import httpx2

from calibrant.client.clients import Client
from calibrant.client.exchange import Send, exchange_with
from calibrant.errors import CalibrantError, InvalidInput, TooLarge
from calibrant.operations.remote import OPERATIONS
from calibrant.schemas.base import MAX_BODY_BYTES, MAX_UPLOAD_BYTES

T = TypeVar("T")

_RETRIES = 4
_TIMEOUT = httpx2.Timeout(600, connect=10)  # a gate or a backtest can take minutes


class Connection(Client):
    def __init__(self, url: str, key: str | None) -> None:
        if key is not None and not re.fullmatch(r"[ -~]+", key.strip()):
            raise InvalidInput("CALIBRANT_API_KEY must hold the key alone, on one line and in plain ASCII.")
        self._address, self._has_key = _address(url.strip()), key is not None
        headers = {"Calibrant-Release": version("calibrant")}
        super().__init__(self._address, api_key=key, headers=headers)
        self._http.timeout = _TIMEOUT

    def __call__(self, operation: str, body: bytes, read: Callable[[bytes], T]) -> T:
        known = OPERATIONS[operation]
        if len(body) > (limit := MAX_UPLOAD_BYTES if known.uploads else MAX_BODY_BYTES):
            raise TooLarge(
                f"This would send {len(body) / 2**20:,.0f} MB, and a server takes {limit >> 20} MB at a "
                "time. Use a smaller model or fewer rows, or run the command where the database is."
            )
        request = Send("POST", f"commands/{operation}", body)
        try:
            return self._run(exchange_with(request, read, _RETRIES if known.repeatable else 0))
        except CalibrantError as error:
            error.value = error.extra.get("value")
            error.detail = self._explain(error, known.repeatable)
            raise

    def _explain(self, error: CalibrantError, repeatable: bool) -> str:
        server, cause = f"The server at {self._address}", error.__cause__
        unsure = "" if repeatable else " It may have done the work: look at calibrant models MODEL first."
        if error.code == "connection_failed":
            if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
                return f"{server} cannot be reached ({cause}). Check CALIBRANT_URL, and that it is running."
            return f"{server} did not answer ({type(cause).__name__}). Try again.{unsure}"
        if error.code == "unauthorized":
            if self._has_key:
                return f"{server} does not know the key in CALIBRANT_API_KEY, or has revoked it."
            return f"{server} needs a key. Set CALIBRANT_API_KEY, or unset CALIBRANT_URL to use a database."
        if error.code == "scope_missing":
            return error.detail.replace("This route needs", "This command needs, in CALIBRANT_API_KEY,")
        if error.code in ("not_found", "method_not_allowed"):
            return f"{server} takes no commands. Upgrade it, or take any path out of CALIBRANT_URL."
        if error.code != "unexpected_reply":
            return error.detail
        if 300 <= error.status < 400:
            return f"{server} redirects, and the key is not sent on. Put the final address in CALIBRANT_URL."
        if error.status == TooLarge.status:
            return f"A proxy at {self._address} refused the request's size. Raise its limit on a body."
        return (
            f"The reply of {self._address} (HTTP {error.status}) is not Calibrant's. Check CALIBRANT_URL "
            f"and any proxy.{unsure if error.status >= 500 else ''}"
        )


def _address(text: str) -> str:
    """Messages show the address, so it may hold no password and no query."""
    try:
        url = httpx2.URL(text)
        if url.scheme in ("http", "https") and url.host and not (url.userinfo or url.query or url.fragment):
            return str(url)
    except httpx2.InvalidURL:
        pass
    raise InvalidInput(
        "CALIBRANT_URL must be a server's address, such as https://calibrant.example.com, with no password "
        "or query. The key goes in CALIBRANT_API_KEY."
    )

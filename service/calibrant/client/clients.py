"""The blocking and the async client. They differ only in how they wait."""

import asyncio
import time
from datetime import datetime
from typing import Any, Generic, Self, TypeVar, Unpack

import httpx2

from calibrant.client.calls import Calls, PolicyFields, PredictFields, ReliabilityQuery, Window
from calibrant.client.exchange import Received, Send, Steps
from calibrant.client.items import OutcomeColumns, PredictColumns
from calibrant.client.values import Record, Rows
from calibrant.errors import InvalidInput
from calibrant.schemas.explanation import Explanation
from calibrant.schemas.health import Health
from calibrant.schemas.models import PolicyReply
from calibrant.schemas.outcomes import OutcomeCounts
from calibrant.schemas.predictions import Prediction
from calibrant.schemas.reliability import Reliability
from calibrant.schemas.shadow import ShadowComparison

T = TypeVar("T")
Http = TypeVar("Http", httpx2.Client, httpx2.AsyncClient)

DEFAULT_URL = "http://127.0.0.1:8000"
_LOOPBACK = ("127.0.0.1", "::1", "localhost")


class _Base(Generic[Http]):
    _http_class: type[Http]

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        model: str | None = None,
        timeout: float = 30,
        retries: int = 5,
        **http_options: Any,
    ) -> None:
        self._calls = Calls(model, retries)
        if not url.lower().startswith(("http://", "https://")):
            raise InvalidInput("The server's URL must start with http:// or https://.")
        headers = httpx2.Headers(http_options.pop("headers", None))
        if api_key is not None:
            headers["Authorization"] = f"Bearer {api_key.strip()}"
        # A proxy named in the environment would be sent the features, and could not reach this machine.
        defaults: dict[str, Any] = {"base_url": url, "trust_env": httpx2.URL(url).host not in _LOOPBACK}
        self._http: Http = self._http_class(headers=headers, timeout=timeout, **defaults | http_options)

    def _build(self, send: Send) -> httpx2.Request:
        headers = {"Content-Type": "application/json", **(send.headers or {})} if send.body else None
        return self._http.build_request(
            send.method, send.path, content=send.body, params=send.params, headers=headers
        )


class Client(_Base[httpx2.Client]):
    """Failures raise `calibrant.CalibrantError`, with the server's `code`, `status` and `errors`.

    `model` is the default for every call. Further keywords, such as `verify`, go to `httpx2.Client`.
    """

    _http_class = httpx2.Client

    def predict(
        self, features: Record | None = None, *, model: str | None = None, **fields: Unpack[PredictFields]
    ) -> Prediction:
        """Scores and stores one case. Give `score=` instead of features to a score-only version."""
        return self._run(self._calls.predict(features, model, fields))

    def predict_batch(
        self,
        rows: Rows,
        *,
        model: str | None = None,
        version: int | None = None,
        **columns: Unpack[PredictColumns],
    ) -> list[Prediction]:
        """Takes a frame of features, or items such as `{"id": ..., "features": {...}}`, of any length."""
        return self._run(self._calls.predict_batch(rows, model, version, columns))

    def outcome(
        self,
        id: str | int,
        label: str | bool | int | None = None,
        *,
        observed_at: datetime | str | None = None,
        treated: bool | None = None,
        model: str | None = None,
    ) -> OutcomeCounts:
        """Records what happened to one case."""
        return self.outcomes(
            [{"id": id, "label": label, "observed_at": observed_at, "treated": treated}], model=model
        )

    def outcomes(
        self,
        rows: Rows,
        *,
        model: str | None = None,
        idempotency_key: str | None = None,
        **columns: Unpack[OutcomeColumns],
    ) -> OutcomeCounts:
        """Takes a data frame, or items such as `{"id": ..., "label": ...}`, of any length.

        Retries within the call are always safe. `idempotency_key` makes it safe to repeat the whole call too.
        """
        return self._run(self._calls.outcomes(rows, model, idempotency_key, columns))

    def health(self, model: str | None = None, **query: Unpack[Window]) -> Health:
        """The verdict on one model, or on all if neither the call nor the client names one."""
        return self._run(self._calls.health(model, query))

    def explain(self, model: str | None = None, **query: Unpack[Window]) -> Explanation:
        """Broken inputs, the slices where the error lies, and the repair that fits."""
        return self._run(self._calls.explain(model, query))

    def reliability(self, model: str | None = None, **query: Unpack[ReliabilityQuery]) -> Reliability:
        """The reliability table and metrics of a window."""
        return self._run(self._calls.reliability(model, query))

    def policy(self, model: str | None = None, **changes: Unpack[PolicyFields]) -> PolicyReply:
        """Changes the settings that are given, and returns the whole policy. It needs the scope `admin`."""
        return self._run(self._calls.policy(model, changes))

    def shadow(self, model: str | None = None, **query: Unpack[Window]) -> ShadowComparison:
        """The shadow version against the active one, on the same cases."""
        return self._run(self._calls.shadow(model, query))

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, steps: Steps[T]) -> T:
        try:
            request = next(steps)
            while True:
                request = steps.send(self._send(request))
        except StopIteration as done:
            result: T = done.value
            return result

    def _send(self, request: Send) -> Received:
        if request.wait:
            time.sleep(request.wait)
        try:
            return self._http.send(self._build(request))
        except httpx2.RequestError as failure:
            return failure


class AsyncClient(_Base[httpx2.AsyncClient]):
    """`Client` for asyncio, with the same arguments and methods."""

    _http_class = httpx2.AsyncClient

    async def predict(
        self, features: Record | None = None, *, model: str | None = None, **fields: Unpack[PredictFields]
    ) -> Prediction:
        return await self._run(self._calls.predict(features, model, fields))

    async def predict_batch(
        self,
        rows: Rows,
        *,
        model: str | None = None,
        version: int | None = None,
        **columns: Unpack[PredictColumns],
    ) -> list[Prediction]:
        return await self._run(self._calls.predict_batch(rows, model, version, columns))

    async def outcome(
        self,
        id: str | int,
        label: str | bool | int | None = None,
        *,
        observed_at: datetime | str | None = None,
        treated: bool | None = None,
        model: str | None = None,
    ) -> OutcomeCounts:
        return await self.outcomes(
            [{"id": id, "label": label, "observed_at": observed_at, "treated": treated}], model=model
        )

    async def outcomes(
        self,
        rows: Rows,
        *,
        model: str | None = None,
        idempotency_key: str | None = None,
        **columns: Unpack[OutcomeColumns],
    ) -> OutcomeCounts:
        return await self._run(self._calls.outcomes(rows, model, idempotency_key, columns))

    async def health(self, model: str | None = None, **query: Unpack[Window]) -> Health:
        return await self._run(self._calls.health(model, query))

    async def explain(self, model: str | None = None, **query: Unpack[Window]) -> Explanation:
        return await self._run(self._calls.explain(model, query))

    async def reliability(self, model: str | None = None, **query: Unpack[ReliabilityQuery]) -> Reliability:
        return await self._run(self._calls.reliability(model, query))

    async def policy(self, model: str | None = None, **changes: Unpack[PolicyFields]) -> PolicyReply:
        return await self._run(self._calls.policy(model, changes))

    async def shadow(self, model: str | None = None, **query: Unpack[Window]) -> ShadowComparison:
        return await self._run(self._calls.shadow(model, query))

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _run(self, steps: Steps[T]) -> T:
        try:
            request = next(steps)
            while True:
                request = steps.send(await self._send(request))
        except StopIteration as done:
            result: T = done.value
            return result

    async def _send(self, request: Send) -> Received:
        if request.wait:
            await asyncio.sleep(request.wait)
        try:
            return await self._http.send(self._build(request))
        except httpx2.RequestError as failure:
            return failure

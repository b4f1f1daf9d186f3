"""Who may call what: the local user until a key exists, then the holders of keys."""

import asyncio
import base64
import binascii
import ipaddress
from functools import lru_cache

from starlette.types import Scope as Call

from calibrant.api.peers import Peer
from calibrant.errors import Forbidden, Unauthorized
from calibrant.operations.remote import OPERATIONS, Operation
from calibrant.runtime.keyring import Caller, Keyring
from calibrant.runtime.service import REFRESH_SECONDS
from calibrant.schemas.keys import Scope

Headers = dict[bytes, bytes]

PROBES = ("/healthz", "/readyz")
_READS = ("GET", "HEAD")
WRITE_SCOPES = {"/predict": Scope.PREDICT, "/predict/batch": Scope.PREDICT, "/outcomes": Scope.OUTCOMES}
_PROXY_HEADERS = (b"forwarded", b"via", b"x-forwarded-", b"x-real-ip")
_LOOPBACK_CALLER = Caller("loopback", frozenset({Scope.ADMIN}))


def operation_at(path: str) -> Operation | None:
    return OPERATIONS.get(path.removeprefix("/commands/"))


def scopes_allowed(method: str, path: str) -> tuple[Scope, ...]:
    """Any one of them will do, and so will admin."""
    if method in _READS:
        return (Scope.READ,)
    if operation := operation_at(path):
        return operation.scopes
    return (WRITE_SCOPES.get(path, Scope.ADMIN),)


async def admit(keyring: Keyring, call: Call, headers: Headers) -> Caller:
    if call["method"] not in _READS and _is_cross_origin(headers):
        raise Forbidden("A page from another origin may not write here.", code="origin_refused")
    if not keyring.required and (refusal := await _not_plainly_local(call, headers)) is None:
        return _LOOPBACK_CALLER
    secret = _secret(headers.get(b"authorization", b""))
    caller = keyring.holder_of(secret) if secret else None
    if secret and caller is None:
        await asyncio.sleep(1.5 * REFRESH_SECONDS)  # it may have been created a moment ago
        caller = keyring.holder_of(secret)
    if caller is None:
        if not keyring.required and refusal is not None:
            raise refusal
        raise Unauthorized("Send a live key as Authorization: Bearer KEY, or as the password of HTTP Basic.")
    allowed = scopes_allowed(call["method"], call["path"])
    if caller.scopes.isdisjoint(allowed) and Scope.ADMIN not in caller.scopes:
        raise Forbidden(
            f"This route needs a key with the scope {' or '.join(allowed)}.", code="scope_missing"
        )
    return caller


def _secret(authorization: bytes) -> bytes:
    scheme, _, credentials = authorization.partition(b" ")
    if scheme.lower() == b"bearer":
        return credentials.strip()
    if scheme.lower() != b"basic":
        return b""
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except binascii.Error:
        return b""


def _is_cross_origin(headers: Headers) -> bool:
    """Also with a key, since a browser resends the dashboard's Basic password to any page's request."""
    site = headers.get(b"sec-fetch-site")
    if site is not None:
        return site not in (b"same-origin", b"none")
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2].lower() != headers.get(b"host", b"").lower()


async def _not_plainly_local(call: Call, headers: Headers) -> Forbidden | None:
    client = call.get("client")
    if not (client and _is_loopback(client[0])):
        return _keyless_rule("only loopback callers are served")
    # A page whose name resolves to 127.0.0.1 calls from loopback, but names itself as the Host.
    if not _names_loopback(headers.get(b"host", b"")):
        return _keyless_rule("the Host must be a loopback one", code="host_refused")
    if call["http_version"] == "1.0" or any(name.startswith(_PROXY_HEADERS) for name in headers):
        return _keyless_rule("nothing is served through a proxy")
    peer: Peer | None = call["state"].get("peer")  # an application called in process has no connection
    if peer is not None and not await peer.is_own_program():
        return _keyless_rule("only the server's own user is served, and through no proxy")
    return None


def _keyless_rule(rule: str, code: str = "key_needed") -> Forbidden:
    remedy = "Create a key with: calibrant keys create NAME --scope admin"
    return Forbidden(f"Until a key exists, {rule}. {remedy}", code=code)


@lru_cache(maxsize=256)
def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@lru_cache(maxsize=256)
def _names_loopback(header: bytes) -> bool:
    text = header.decode("latin-1").lower()
    host, _, port = text.rpartition(":")
    host = (host if port.isdigit() else text).removeprefix("[").removesuffix("]")
    return host == "localhost" or _is_loopback(host)

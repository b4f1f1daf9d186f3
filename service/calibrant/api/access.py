"""Who may call what: the local user until a key exists, then the holders of keys."""

import asyncio
import base64
import binascii
import ipaddress
from functools import lru_cache

from starlette.concurrency import run_in_threadpool
from starlette.types import Scope as Call

from calibrant.api.browsers import FORMS, is_page, session_tokens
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
_VISITOR = Caller("visitor", frozenset())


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
    if call["path"] in FORMS and keyring.required:
        return _admit_to_form(call, headers)
    if call["method"] not in _READS and _is_cross_origin(headers):
        raise Forbidden("A page from another origin may not write here.", code="origin_refused")
    if not keyring.required and (refusal := await _not_plainly_local(call, headers)) is None:
        return _LOOPBACK_CALLER
    # The cookie comes first, since a browser goes on sending a Basic password after it has been revoked.
    wants_page = b"cookie" in headers and call["method"] in _READS and is_page(call["path"])
    tokens = session_tokens(call) if wants_page else None
    if tokens and (reader := await run_in_threadpool(keyring.signed_in, tokens)):
        call["state"]["signed_in"] = True
        return reader._replace(scopes=frozenset({Scope.READ}))
    caller = await holder_of(keyring, _secret(headers.get(b"authorization", b"")))
    if caller is None:
        if not keyring.required and refusal is not None:
            raise refusal
        raise Unauthorized("Send a live key as Authorization: Bearer KEY, or as the password of HTTP Basic.")
    allowed = scopes_allowed(call["method"], call["path"])
    if not caller.has_any(allowed):
        raise Forbidden(
            f"This route needs a key with the scope {' or '.join(allowed)}.", code="scope_missing"
        )
    return caller


async def holder_of(keyring: Keyring, secret: bytes) -> Caller | None:
    caller = keyring.holder_of(secret) if secret else None
    if secret and caller is None:
        await asyncio.sleep(1.5 * REFRESH_SECONDS)  # it may have been created a moment ago
        caller = keyring.holder_of(secret)
    return caller


def _admit_to_form(call: Call, headers: Headers) -> Caller:
    """The Origin is not compared with the Host, which many proxies rewrite.

    Where a browser does not say which site asks, another site still has no key to sign in with, and gets no
    cookie to sign out with.
    """
    if call["method"] not in _READS and b"sec-fetch-site" in headers and _is_cross_origin(headers):
        raise Forbidden("Sign in and out on Calibrant's own pages.", code="origin_refused")
    return _VISITOR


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

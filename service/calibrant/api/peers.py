"""Who is at the other end of a loopback connection.

A proxy that adds no header sends what curl sends, so only the operating system can tell them apart.
"""

import asyncio
import ipaddress
import os
import platform
import socket
import struct
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache

import psutil

Address = tuple[str, int]

# These are refused even when the server's own user runs them, as on a laptop or in a container.
_PROXY_PROGRAMS = frozenset({
    "apache2", "caddy", "cloudflared", "envoy", "haproxy", "httpd", "lighttpd", "nginx", "ngrok", "openresty",
    "socat", "stunnel", "stunnel4", "traefik",
})  # fmt: skip

# From Linux's sock_diag(7). Unlike /proc/net/tcp, it finds one socket without listing them all.
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_TCP_ESTABLISHED, _TCP_LISTEN = 1, 10
_QUESTION = struct.Struct("=IHH8x BB6x 2s2s16s16s4x q")  # nlmsghdr, inet_diag_req_v2 and its socket id
_ANSWER = struct.Struct("=4xH10x xB2x 48x 12xII")  # the message's type; the socket's state, user and inode
_NO_COOKIE = -1

# A pool opens many connections at once, and they should share one search of the processes.
_SEARCHING = threading.Lock()


class Peer:
    """The caller on one connection, looked up at most once."""

    def __init__(self, client: Address, server: Address) -> None:
        self._client, self._server = client, server
        self._is_own: bool | None = None

    async def is_own_program(self) -> bool:
        """Whether it runs as the server's user and is no proxy, as far as this system can tell."""
        if self._is_own is None:
            self._is_own = await asyncio.to_thread(self._look_up)
        return self._is_own

    def _look_up(self) -> bool:
        with _SEARCHING:
            pids = frozenset(psutil.pids())
            proxies = _proxies_among(pids, int(time.monotonic()))
        if _kernel_names_owners():
            # The owner is asked for last, since a socket that a proxy closed during the search has none.
            return not self._held_by(proxies) and _owner(self._client, self._server) == os.geteuid()
        # Another user's sockets may be hidden here, so while a proxy runs, the caller has to be found.
        return not proxies or self._held_by(sorted(pids - proxies, reverse=True))

    def _held_by(self, pids: Iterable[int]) -> bool:
        ports = (self._client[1], self._server[1])
        for pid in pids:
            with suppress(psutil.Error):
                for each in psutil.Process(pid).net_connections("tcp"):
                    if each.raddr and (each.laddr.port, each.raddr.port) == ports:
                        return True
        return False


@lru_cache(maxsize=1)
def _proxies_among(pids: frozenset[int], _second: int) -> frozenset[int]:
    """Remembered for a second at most, since a process can become another program and keep its id."""
    proxies = set()
    for pid in pids:
        with suppress(psutil.Error):
            if psutil.Process(pid).name().lower().removesuffix(".exe") in _PROXY_PROGRAMS:
                proxies.add(pid)
    return frozenset(proxies)


@cache
def _kernel_names_owners() -> bool:
    """Some sandboxes lack sock_diag. Under WSL, a browser on Windows has no socket of the user's in Linux."""
    if "microsoft" in platform.release().lower():
        return False
    with socket.create_server(("127.0.0.1", 0)) as own:
        return _owner(own.getsockname(), ("0.0.0.0", 0), _TCP_LISTEN) is not None


def _owner(local: Address, remote: Address, state: int = _TCP_ESTABLISHED) -> int | None:
    """The user who opened that TCP socket, if it is in that state."""
    if sys.platform != "linux":
        return None
    # Linux finds IPv4 connections by their mapped IPv6 addresses too, whichever family the caller used.
    here, there = (ipaddress.ip_address(host).packed for host, _ in (local, remote))
    family = socket.AF_INET if len(here) == 4 else socket.AF_INET6
    header = (_QUESTION.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, family, socket.IPPROTO_TCP)
    question = _QUESTION.pack(*header, local[1].to_bytes(2), remote[1].to_bytes(2), here, there, _NO_COOKIE)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(question)
            answer = kernel.recv(4096, socket.MSG_DONTWAIT)
    except OSError:
        return None
    kind, found_state, user, inode = _ANSWER.unpack_from(answer.ljust(_ANSWER.size, b"\0"))
    # A socket that its program has closed lingers without an inode, and may be reported as root's.
    return user if kind == _SOCK_DIAG_BY_FAMILY and found_state == state and inode else None

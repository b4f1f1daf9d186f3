"""A TCP proxy between two loopback ports, whose connections can be cut."""

import contextlib
import select
import socket
import threading


class Proxy:
    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._cuts, self._passing = 0, 0
        self.dropped = 0

    def cut(self, after_replies):
        """Each open connection breaks in place of a reply, so its caller cannot know what was done."""
        self._passing = after_replies
        self._cuts += 1

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[self._listener.accept()[0]], daemon=True).start()

    def _relay(self, caller):
        cuts = self._cuts
        with caller, contextlib.suppress(OSError), socket.create_connection(self._target) as server:
            for end in (caller, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select.select([caller, server], [], [])[0][0]).recv(1 << 16):
                if source is server and cuts < self._cuts:
                    self._passing -= 1
                    if self._passing < 0:
                        self.dropped += 1
                        return
                (server if source is caller else caller).sendall(data)

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)  # wakes the thread that accepts
        self._listener.close()

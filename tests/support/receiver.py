"""A webhook receiver on loopback, which can be down, refuse or redirect."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from standardwebhooks import Webhook

from tests.support.network import free_port

SECRET = "whsec_" + base64.b64encode(b"thirty-two bytes for these tests").decode()


class FakeReceiver:
    """Down until it is entered. It answers with `statuses` in turn, and then with 204."""

    def __init__(self, statuses=()):
        self._address = ("127.0.0.1", free_port())
        self.url = f"http://127.0.0.1:{self._address[1]}/hooks/private-token"
        self.requests = []
        self._statuses = iter(statuses)

    def events(self):
        """Raises unless the library verifies each one's signature and time."""
        return [Webhook(SECRET).verify(body, headers) for headers, body in self.requests]

    def __enter__(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                receiver.requests.append((dict(self.headers), body))
                self.send_response(next(receiver._statuses, 204))
                self.send_header("Location", receiver.url)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = HTTPServer(self._address, Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

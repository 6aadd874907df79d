"""A web server on loopback that serves a folder, with ranges and an optional password."""

import base64
import re
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Busy:
    """Answers 429 or 503, in turn, to the first `times` of each request. `reset` starts over."""

    def __init__(self, times=1):
        self.times, self.refusals, self._waiting, self._lock = times, 0, Counter(), threading.Lock()

    def reset(self):
        self._waiting.clear()

    def status(self, *request):
        """None for a request that is to be served."""
        with self._lock:
            if self._waiting[request] >= self.times:
                return None
            self._waiting[request] += 1
            self.refusals += 1
            return (429, 503)[self.refusals % 2]


@contextmanager
def serving(folder, login=None, failing=(), busy=None, absent=404, denied=()):
    """Yields host:port. Paths that end in one of `failing` get a server error, and those in `denied` get 403.

    `busy` is a Busy, and `absent` the status for a file that is not there.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, body = folder / self.path.partition("?")[0].lstrip("/"), b""
            if login and self.headers["Authorization"] != f"Basic {base64.b64encode(login.encode()).decode()}":
                status = 401
            elif self.path.endswith(tuple(failing)):
                status = 500
            elif refusal := busy and busy.status(self.command, self.path, self.headers["Range"]):
                status = refusal
            elif self.path.endswith(tuple(denied)):
                status = 403
            elif not path.is_file():
                status = absent
            elif asked := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers["Range"] or ""):
                first, last = asked.groups()
                part = slice(int(first), int(last) + 1 if last else None) if first else slice(-int(last), None)
                status, body = 206, path.read_bytes()[part]
            else:
                status, body = 200, path.read_bytes()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()

"""A web server on loopback that serves a folder, with ranges and an optional password."""

import base64
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serving(folder, login=None, failing=()):
    """Yields host:port. Paths that end in one of `failing` answer with a server error."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path, body = folder / self.path.partition("?")[0].lstrip("/"), b""
            if login and self.headers["Authorization"] != f"Basic {base64.b64encode(login.encode()).decode()}":
                status = 401
            elif self.path.endswith(tuple(failing)):
                status = 500
            elif not path.is_file():
                status = 404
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

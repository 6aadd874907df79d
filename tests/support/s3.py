"""A server on loopback that speaks the S3 protocol, and can be told to refuse some requests."""

import logging
import threading
from collections import Counter
from contextlib import contextmanager

from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Response

SECRET = "dummy-hunter2"
# Without keys, a client would ask a cloud's metadata address for some.
ENVIRONMENT = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_EC2_METADATA_DISABLED": "true"}


class Gate:
    """`denied` holds the endings of paths that get 403. `reads` counts the requests for each path.

    `busy` may be a Busy. Unless the buckets `may_be_listed`, they also deny the keys that are absent, as S3 does.
    """

    def __init__(self):
        self._app, self.denied, self.reads = create_backend_app("s3"), set(), Counter()
        self.busy, self.may_be_listed = None, True

    def __call__(self, environ, start_response):
        self.reads[environ["PATH_INFO"]] += 1
        request = [environ.get(key) for key in ("REQUEST_METHOD", "PATH_INFO", "QUERY_STRING", "HTTP_RANGE")]
        status = 403 if environ["PATH_INFO"].endswith(tuple(self.denied)) else self.busy and self.busy.status(*request)
        if status:
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        elif self.may_be_listed:
            return self._app(environ, start_response)
        elif (answer := Response.from_app(self._app, environ)).status_code == 404 or "list-type" in request[2]:
            status = 403
        else:
            return answer(environ, start_response)
        # A Response leaves the body out of its answer to HEAD, where a client would take it for a broken reply.
        code = {403: "AccessDenied", 429: "TooManyRequests", 503: "ServiceUnavailable"}[status]
        refusal = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
        return Response(refusal, status, content_type="application/xml")(environ, start_response)


@contextmanager
def serving_s3():
    """Yields the storage options that reach it, and its gate."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, gate := Gate(), threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    options = {"key": "dummy", "secret": SECRET, "endpoint_url": f"http://127.0.0.1:{server.server_port}"}
    try:
        yield options, gate
    finally:
        server.shutdown()

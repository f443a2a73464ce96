"""An S3 server on loopback for one key that is limited to a prefix. moto's own IAM knows no `s3:prefix` condition."""

import logging
import threading
from contextlib import contextmanager

import httpx
from moto.s3.models import s3_backends
from moto.server import create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

from benchmarks.services import forget_object_stores

KEY = "limited-key"
DENIED = "<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"


def is_allowed(request, bucket, prefix):
    """ListBucket where `s3:prefix` is like PREFIX*, and any action on the objects there."""
    if f"Credential={KEY}/" not in request.headers.get("authorization", ""):
        return False
    asked_bucket, _, key = request.path[1:].partition("/")
    if key:
        return key.startswith(prefix)
    if "delete" in request.args:
        return True  # S3 judges the keys one by one
    return request.method == "GET" and (asked_bucket != bucket or request.args.get("prefix", "").startswith(prefix))


@contextmanager
def limited_store(bucket, prefix, home):
    """Writes the files that `aws configure --profile shop` would, and yields the variables that choose the profile."""
    store, guarded = create_backend_app("s3"), threading.Event()

    def guard(environ, start_response):
        request, reply = Request(environ), Response(DENIED, 403)
        if not guarded.is_set():
            reply = store
        elif is_allowed(request, bucket, prefix):
            answer = Response.from_app(store, environ)
            # Only a caller who may list the whole bucket is sure to be told that a key is absent.
            if not (answer.status_code == 404 and request.method == "HEAD"):
                reply = answer
        return reply(environ, start_response)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, guard, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.port}"
    httpx.put(f"{url}/{bucket}", trust_env=False).raise_for_status()
    guarded.set()
    (home / ".aws").mkdir()
    (home / ".aws" / "credentials").write_text(f"[shop]\naws_access_key_id = {KEY}\naws_secret_access_key = secret\n")
    (home / ".aws" / "config").write_text(f"[profile shop]\nregion = us-east-1\nendpoint_url = {url}\n")
    try:
        yield {"HOME": str(home), "AWS_PROFILE": "shop", "AWS_EC2_METADATA_DISABLED": "true"}
    finally:
        server.shutdown()
        s3_backends.reset()
        forget_object_stores()

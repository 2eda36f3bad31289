"""moto's S3 server on 127.0.0.1, with one bucket that outlives the process.

Usage: s3_server.py PORT STATE. It prints its port, and saves the bucket when its input closes.
"""

import os
import pickle
import sys
import threading
from pathlib import Path

from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

port, state = int(sys.argv[1]), Path(sys.argv[2])
backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
bucket = backend.create_bucket("logs", "us-east-1")
for name, content in pickle.loads(state.read_bytes()) if state.exists() else []:
    backend.put_object("logs", name, content)

moto = DomainDispatcherApplication(create_backend_app)
one_at_a_time = threading.Lock()


def application(environ, start_response):
    with one_at_a_time:
        if environ["REQUEST_METHOD"] in ("PUT", "POST"):
            with state.with_suffix(".puts").open("a") as puts:
                print(environ["PATH_INFO"], environ.get("CONTENT_LENGTH", 0), file=puts)
        return list(moto(environ, start_response))


server = make_server("127.0.0.1", port, application, threaded=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.port, flush=True)
sys.stdin.read()
with one_at_a_time:
    state.write_bytes(pickle.dumps([(name, bucket.keys[name].value) for name in bucket.keys]))
    os._exit(0)  # connections break, as in a crash

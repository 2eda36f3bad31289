"""Just enough of the GCS and Azure Blob protocols, on 127.0.0.1, for keys with limited rights.

The rights are "bucket" (see the bucket itself), "list all", "list" (below `runs`), "read", "write"
and "delete". With `rights = None` the keys are not recognised at all.
"""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

BUCKET = "logs"


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        bucket, right, name, body = self.parse(unquote(url.path), dict(parse_qsl(url.query)), body)
        rights, objects = self.server.rights, self.server.objects
        if right == "list" and not name.startswith("runs"):
            right = "list all"
        if rights is None:
            self.refuse_keys()
        elif right not in rights:
            self.fail(403, "AuthorizationFailure")
        elif bucket != BUCKET:
            self.fail(404, "ContainerNotFound")
        elif right.startswith("list"):
            self.send_listing([each for each in objects if each.startswith(name)])
        elif right == "bucket":
            self.send(200, b"{}")
        elif right == "write":
            objects[name] = body
            self.send(201, b"{}")
        elif name not in objects:
            self.fail(404, "BlobNotFound")
        elif right == "delete":
            del objects[name]
            self.send(202)
        else:
            size = len(objects[name])
            self.send(206, objects[name], {"Content-Range": f"bytes 0-{size - 1}/{size}"})

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def send(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Gcs(Handler):
    def parse(self, path, query, body):
        bucket, objects, name = path.partition("/b/")[2].partition("/o")
        if self.command == "POST":
            _, metadata, content, _ = body.split(body.partition(b"\n")[0])
            name = json.loads(metadata.partition(b"\n\n")[2])["name"]
            return bucket, "write", name, content.partition(b"\n\n")[2][:-1]
        if name:
            return bucket, "delete" if self.command == "DELETE" else "read", name[1:], b""
        return bucket, "list" if objects else "bucket", query.get("prefix", ""), b""

    def send_listing(self, names):
        items = [{"name": name, "size": len(self.server.objects[name])} for name in names]
        self.send(200, json.dumps({"kind": "storage#objects", "items": items}).encode())

    def fail(self, status, message):
        self.send(status, json.dumps({"error": {"code": status, "message": message}}).encode())

    def refuse_keys(self):
        self.fail(401, "Anonymous caller does not have access")


class Azure(Handler):
    def parse(self, path, query, body):
        bucket, _, name = path.removeprefix("/account/").partition("/")
        if name:
            return (
                bucket,
                {"PUT": "write", "DELETE": "delete"}.get(self.command, "read"),
                name,
                body,
            )
        return bucket, "list" if "comp" in query else "bucket", query.get("prefix", ""), b""

    def send_listing(self, names):
        blobs = "".join(f"<Blob><Name>{name}</Name><Properties/></Blob>" for name in names)
        listing = f"<EnumerationResults ContainerName='{BUCKET}'><Blobs>{blobs}</Blobs>"
        body = f"{listing}<NextMarker/></EnumerationResults>".encode()
        self.send(200, body, {"Content-Type": "application/xml"})

    def fail(self, status, code):
        body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
        self.send(status, body, {"x-ms-error-code": code, "Content-Type": "application/xml"})

    def refuse_keys(self):
        self.fail(403, "AuthenticationFailed")


def start(scheme):
    server = ThreadingHTTPServer(("127.0.0.1", 0), {"gs": Gcs, "az": Azure}[scheme])
    server.scheme, server.objects, server.rights = scheme, {}, None
    endpoint = f"http://127.0.0.1:{server.server_port}"
    sas = f"BlobEndpoint={endpoint}/account;SharedAccessSignature=sv=2024-11-04&sig=made-up-keys"
    server.options = {
        "gs": {"endpoint_url": endpoint, "token": "made-up-keys", "project": "made-up"},
        "az": {"connection_string": sas},
    }[scheme] | {"skip_instance_cache": True}
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    return server

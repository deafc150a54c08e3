"""Google Cloud Storage's XML API, as far as kilncache uses it, after its documentation. Usage: HOST PORT BUCKET

Conditions name generations, and If-Match and If-None-Match mean nothing to a write. Multipart uploads take none.
"""

import hashlib
import http.server
import itertools
import re
import sys
import threading
import time
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

PAGE = 1000


class Object(NamedTuple):
    body: bytes
    generation: int
    written: str


class Refusal(Exception):
    pass


objects, uploads, numbers, lock = {}, {}, itertools.count(time.time_ns() // 1000), threading.Lock()


def etag(body):
    return f'"{hashlib.md5(body).hexdigest()}"'


def store(name, body):
    objects[name] = Object(body, next(numbers), time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime()))
    return 200, {"etag": etag(body), "x-goog-generation": objects[name].generation}, b""


def listing(query):
    after = bytes.fromhex(query.get("continuation-token", "")).decode()
    names = sorted(name for name in objects if name.startswith(query.get("prefix", "")) and name > after)
    text = f"<IsTruncated>{str(len(names) > PAGE).lower()}</IsTruncated>"
    if len(names) > PAGE:
        text += f"<NextContinuationToken>{names[PAGE - 1].encode().hex()}</NextContinuationToken>"
    for name in names[:PAGE]:
        body, generation, written = objects[name]
        text += f"<Contents><Key>{escape(name)}</Key><Generation>{generation}</Generation>"
        text += f"<LastModified>{written}</LastModified><Size>{len(body)}</Size></Contents>"
    return (
        200,
        {},
        f"<ListBucketResult xmlns='http://doc.s3.amazonaws.com/2006-03-01'>{text}</ListBucketResult>".encode(),
    )


def multipart(method, name, query, body):
    if "uploads" in query:
        uploads[id := str(next(numbers))] = {}
        return (
            200,
            {},
            f"<InitiateMultipartUploadResult><UploadId>{id}</UploadId></InitiateMultipartUploadResult>".encode(),
        )
    if (parts := uploads.get(query["uploadId"])) is None:
        raise Refusal(404, "NoSuchUpload")
    if method == "PUT":
        parts[query["partNumber"]] = body
        return 200, {"etag": etag(body)}, b""
    del uploads[query["uploadId"]]
    if method == "DELETE":
        return 204, {}, b""
    listed = re.findall("<PartNumber>(.*?)</PartNumber><ETag>(.*?)</ETag>", body.decode().replace("&quot;", '"'))
    if not listed or any(etag(parts[number]) != tag for number, tag in listed):
        raise Refusal(400, "InvalidPart")
    return store(name, b"".join(parts[number] for number, _ in listed))


def answer(method, target, headers, body):
    url = urlsplit(target)
    (bucket, _, name), query = unquote(url.path[1:]).partition("/"), dict(parse_qsl(url.query, keep_blank_values=True))
    condition, found = headers.get("x-goog-if-generation-match"), objects.get(name)
    if bucket != sys.argv[3]:
        raise Refusal(404, "NoSuchBucket")
    if not name:
        return listing(query)
    if "uploads" in query or "uploadId" in query:
        if condition is not None:
            raise Refusal(400, "NotImplemented")
        return multipart(method, name, query, body)
    if found is None and method != "PUT":
        raise Refusal(404, "NoSuchKey")
    if condition not in (None, str(found.generation if found else 0)):
        raise Refusal(412, "PreconditionFailed")
    if method == "PUT":
        return store(name, body)
    if method == "DELETE":
        del objects[name]
        return 204, {}, b""
    facts, size = {"etag": '"not for conditions"', "x-goog-generation": found.generation}, len(found.body)
    if "range" not in headers:
        return 200, facts, found.body
    first, last = map(int, headers["range"].removeprefix("bytes=").split("-"))
    if first >= size:
        raise Refusal(416, "InvalidRange")
    return 206, facts | {"content-range": f"bytes {first}-{min(last, size - 1)}/{size}"}, found.body[first : last + 1]


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_GET(self):
        body = self.rfile.read(size := int(self.headers.get("content-length", 0)))
        if len(body) < size:
            return
        try:
            with lock:
                status, headers, body = answer(self.command, self.path, self.headers, body)
        except Refusal as refusal:
            status, headers, body = refusal.args[0], {}, f"<Error><Code>{refusal.args[1]}</Code></Error>".encode()
        self.send_response(status)
        for name, value in (headers | {"content-length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET
    disable_nagle_algorithm = True


if __name__ == "__main__":
    http.server.ThreadingHTTPServer.request_queue_size = 128
    http.server.ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()

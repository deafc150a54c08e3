"""A proxy on loopback before a real server, for the faults that the server cannot be made to show."""

import contextlib
import http.client
import socket
import struct
import threading
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from servers import HOST, read_reply


@dataclass
class Request:
    method: str
    """HTTP's, or the name of a Redis command."""
    data: bytes
    path: str = ""
    query: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)

    @property
    def is_probe(self):
        return self.method == "PING" or (
            self.method == "HEAD" and not self.query and "authorization" not in self.headers
        )


def read_request(stream):
    if stream.peek(1).startswith(b"*"):
        words = read_reply(stream)
        data = b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%b\r\n" % (len(word), word) for word in words)
        return Request(words[0].decode(), data)
    line = stream.readline()
    if not line:
        raise ConnectionError("the client hung up")
    method, target, _ = line.decode().split()
    headers, url = dict(http.client.parse_headers(stream)), urlsplit(target)
    head = line + "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode() + b"\r\n"
    body = stream.read(int(headers.get("content-length", 0)))
    return Request(method, head + body, url.path, dict(parse_qsl(url.query, keep_blank_values=True)), headers)


def s3_error(status, code, *headers, message=""):
    body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return "\r\n".join([f"HTTP/1.1 {status} Error", f"Content-Length: {len(body)}", *headers, "", body]).encode()


def reset(connection):
    """Makes its close a reset."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    raise ConnectionResetError


class Proxy:
    """Passes everything on, until a test sets one of two hooks. A hook ends its connection by raising OSError.

    `answer(request)` may return bytes, which the client gets in place of the server's answer.
    `deliver(client, data)` passes on a piece of the server's answer.
    `clients` has every connection so far. What is sent on one that is `forgotten` vanishes, as it does at a NAT.
    """

    def __init__(self, server):
        self.server, self.requests = server, []
        self.closing = threading.Event()
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._threads, self.clients, self.forgotten = [], [], set()
        self.heal()

    def heal(self):
        self.answer = lambda request: None
        self.deliver = lambda client, data: client.sendall(data)

    def location(self, prefix):
        return self.server.location(prefix).replace(f"{HOST}:{self.server.port}", f"{HOST}:{self.port}")

    def __enter__(self):
        self._start(self._accept)
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._threads[0].join()
        for connection in self.clients:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        self._listener.close()

    def _start(self, run, *arguments):
        thread = threading.Thread(target=run, args=arguments, daemon=True)
        self._threads.append(thread)
        thread.start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.clients.append(client)
                self._start(self._serve, client)

    def _serve(self, client):
        with client, socket.create_connection((HOST, self.server.port)) as upstream, client.makefile("rb") as stream:
            answers = threading.Thread(target=self._pass_answers, args=(client, upstream), daemon=True)
            answers.start()
            with contextlib.suppress(OSError):
                while True:
                    request = read_request(stream)
                    if client in self.forgotten:
                        continue
                    self.requests.append(request)
                    if (answer := self.answer(request)) is None:
                        upstream.sendall(request.data)
                    else:
                        client.sendall(answer)
            with contextlib.suppress(OSError):
                upstream.shutdown(socket.SHUT_RDWR)
            answers.join()

    def _pass_answers(self, client, upstream):
        with contextlib.suppress(OSError):
            while data := upstream.recv(1 << 16):
                self.deliver(client, data)
        # Wakes `_serve`, which closes the connection.
        with contextlib.suppress(OSError):
            client.shutdown(socket.SHUT_RD)

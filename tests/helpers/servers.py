"""Real servers on loopback, from `make servers`. Each is a context manager that keeps its files in a given folder."""

import contextlib
import http.client
import json
import os
import random
import socket
import ssl
import subprocess
import time
from pathlib import Path

from support import ROOT

PROGRAMS = ROOT / ".deps/servers/bin"
HOST = "127.0.0.1"
# Each of pytest-xdist's workers has ports of its own.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_CANDIDATE_PORTS = iter(random.sample(range(15_000 + _WORKER, 32_000, 8), 2_000))


def free_ports(count):
    """Below the ephemeral range, where an outgoing connection could take one before its server does."""
    ports = []
    while len(ports) < count:
        with contextlib.suppress(OSError), socket.create_server((HOST, port := next(_CANDIDATE_PORTS))):
            ports.append(port)
    return ports


def until(condition, seconds=90):
    """Polls for a state that nothing announces."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"{condition} never held"
        time.sleep(0.02)


def make_certificates(folder, names=f"IP:{HOST}"):
    """Writes a new authority's ca.pem, and server.pem and server.key for `names`. Returns the first."""
    folder.mkdir(parents=True, exist_ok=True)
    new = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    for options in (
        f"-subj /CN=authority-{random.getrandbits(32)} -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        "-subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key"
        f" -addext subjectAltName={names} -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run([PROGRAMS / "openssl", *f"{new} {options}".split()], cwd=folder, check=True, capture_output=True)
    return folder / "ca.pem"


class Server:
    """`kill` and `start` make it die, and come back on the same port."""

    variables = {}

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)

    def start(self):
        with open(self.folder / "log", "a") as log:
            # SeaweedFS would make an administrator of any AWS_* keys.
            self.process = subprocess.Popen(
                self.arguments, cwd=self.folder, env=self.variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        try:
            until(self._is_up)
        except BaseException:
            self.kill()
            raise
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _is_up(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with contextlib.suppress(OSError):
            return self.answers()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


class ValkeyError(Exception):
    pass


def read_reply(stream):
    kind, rest = stream.read(1), stream.readline().rstrip()
    match kind:
        case b"+":
            return rest
        case b":":
            return int(rest)
        case b"$":
            return None if rest == b"-1" else stream.read(int(rest) + 2)[:-2]
        case b"*":
            return [read_reply(stream) for _ in range(int(rest))]
        case b"-":
            raise ValkeyError(rest.decode())
    raise ConnectionError("Valkey hung up")


class Valkey(Server):
    """`options` are those of valkey-server. `password` is the default user's. `tls` may be a folder of certificates."""

    def __init__(self, folder, *options, tls=False, password=None):
        super().__init__(folder)
        (self.port,), self.password = free_ports(1), password
        self.ca = make_certificates(self.folder) if tls is True else tls / "ca.pem" if tls else None
        listen = f"--port {self.port}"
        if tls:
            listen = f"--port 0 --tls-port {self.port} --tls-auth-clients no"
            listen += f" --tls-cert-file {self.ca.parent}/server.pem --tls-key-file {self.ca.parent}/server.key"
        self.arguments = [PROGRAMS / "valkey-server", "--bind", HOST, "--save", "", *listen.split(), *map(str, options)]
        self.arguments += ["--requirepass", password] if password else []

    def location(self, prefix="kilncache:"):
        """Has no password. More settings may follow, each after a `&`."""
        rest = f"://{HOST}:{self.port}?prefix={prefix}"
        return f"rediss{rest}&ca={self.ca}" if self.ca else f"redis{rest}"

    def command(self, *words, database=0):
        commands = [("AUTH", self.password)] * bool(self.password) + [("SELECT", database)] * bool(database) + [words]
        connection = socket.create_connection((HOST, self.port), timeout=60)
        if self.ca:
            context = ssl.create_default_context(cafile=self.ca)
            context.check_hostname = False
            connection = context.wrap_socket(connection)
        with connection, connection.makefile("rb") as stream:
            for command in commands:
                parts = [word if isinstance(word, bytes) else str(word).encode() for word in command]
                connection.sendall(b"*%d\r\n" % len(parts) + b"".join(b"$%d\r\n%b\r\n" % (len(p), p) for p in parts))
                reply = read_reply(stream)
        return reply

    def keys(self, pattern="*", database=0):
        return sorted(key.decode() for key in self.command("KEYS", pattern, database=database))

    def answers(self):
        return b"\nloading:0" in self.command("INFO", "persistence")


class ValkeyCluster(contextlib.ExitStack):
    """Three primaries, each with a third of the slots. `tls` is a folder of certificates."""

    def __init__(self, folder, tls=None):
        super().__init__()
        self.folder, self.nodes, self.tls = Path(folder), [], tls

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            for number, bus in enumerate(free_ports(3)):
                options = ["--cluster-enabled", "yes", "--cluster-port", bus]
                options += ["--tls-cluster", "yes", "--tls-ca-cert-file", self.tls / "ca.pem"] if self.tls else []
                node = Valkey(self.folder / str(number), *options, tls=self.tls)
                self.nodes.append(stack.enter_context(node))
                node.command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
                node.command("CLUSTER", "ADDSLOTSRANGE", 16384 * number // 3, 16384 * (number + 1) // 3 - 1)
                for earlier in self.nodes[:-1]:
                    earlier.command("CLUSTER", "MEET", HOST, node.port, bus)
            until(lambda: all(b"cluster_state:ok" in node.command("CLUSTER", "INFO") for node in self.nodes))
            self.push(stack.pop_all())
        return self

    def location(self, prefix="kilncache:"):
        return self.nodes[0].location(prefix)

    def command(self, *words):
        try:
            return self.nodes[0].command(*words)
        except ValkeyError as error:
            owners = [node for node in self.nodes if str(error).endswith(f":{node.port}")]
            if not owners:
                raise
            return owners[0].command(*words)

    def keys(self, pattern="*"):
        return sorted(key for node in self.nodes for key in node.keys(pattern))


class SeaweedFS(Server):
    """An S3 endpoint with one bucket. Its clients need `environment`."""

    bucket, key, secret = "kiln", "test-key", "test/secret+1"
    environment = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret}
    _PARTS = ("master", "volume", "filer", "s3")

    def __init__(self, folder):
        super().__init__(folder)
        names = [f"{part}.port{kind}" for part in self._PARTS for kind in ("", ".grpc")]
        ports = dict(zip([*names, "s3.port.https"], free_ports(len(names) + 1), strict=True))
        self.port, self._ports = ports["s3.port"], ports
        self.endpoint, self.tls_endpoint = f"http://{HOST}:{self.port}", f"https://{HOST}:{ports['s3.port.https']}"
        self.ca = make_certificates(self.folder)
        credentials = [{"accessKey": self.key, "secretKey": self.secret}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        # A new master holds up writes for 15 s before it makes a second volume.
        (self.folder / "master.toml").write_text("[master.volume_growth]\ncopy_1 = 1\n")
        options = (
            f"server -dir=. -ip={HOST} -ip.bind={HOST} -master.telemetry=false -master.raftHashicorp"
            " -master.electionTimeout=500ms -volume.max=8 -volume.minFreeSpace=0"
            f" -filer.localSocket=filer.sock -s3 -s3.ip.bind={HOST} -s3.config=s3.json -s3.localSocket=s3.sock"
            " -s3.port.iceberg=0 -s3.cert.file=server.pem -s3.key.file=server.key"
        )
        self.arguments = [PROGRAMS / "weed", *options.split(), *(f"-{name}={port}" for name, port in ports.items())]

    def location(self, prefix="kilncache"):
        """More settings may follow, each after a `&`."""
        return f"s3://{self.bucket}/{prefix}?endpoint={self.endpoint}"

    def request(self, method, name, body=None):
        """Reaches an object of the bucket from behind, through the filer. None if that fails."""
        port = self._ports["filer.port"]
        with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=60)) as connection:
            connection.request(method, f"/buckets/{self.bucket}/{name}", body, {"Accept": "application/json"})
            response = connection.getresponse()
            return response.read() if response.status < 300 else None

    def objects(self, folder):
        """The names of all objects under a folder, such as `kilncache`."""
        listing = json.loads(self.request("GET", f"{folder}/?limit=100000") or "{}")
        names = []
        for entry in listing.get("Entries") or []:
            name, is_folder = f"{folder}/{Path(entry['FullPath']).name}", entry["Mode"] >> 31
            names += self.objects(name) if is_folder else [name]
        return names

    def kill(self):
        super().kill()
        # No option moves these.
        for part in self._PARTS:
            Path(f"/tmp/seaweedfs-{part}-grpc-{self._ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)

    def answers(self):
        socket.create_connection((HOST, self.port)).close()
        # The first write makes the bucket and its volume. The second waits for the master, which warms up for 15 s.
        return all(self.request("PUT", "ready", b"ready") is not None for _ in range(2))

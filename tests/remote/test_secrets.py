"""No password, key or token appears in a log, an error, a report, an entry or a file's name."""

import os
import subprocess
import sys

import pytest
from proxy import Proxy, s3_error
from servers import HOST, Valkey, free_ports
from support import BUILD

SECRET = "hunter2"

# Prints all that a cache can be made to say.
PROGRAM = """
import sys, kilncache
try:
    cache = kilncache.Cache("secrets", compat="1", max_entries=0, store=sys.argv[1])
except ValueError as error:
    sys.exit(f"refused: {error}")
cache.on_event(print)
for call in (lambda: cache.erase("key"), lambda: cache.clear(True), *[lambda: cache.get_or_create("key", bytes)] * 2):
    try:
        call()
    except Exception as error:
        print(repr(error))
print(cache.report(), cache.report(json=True), cache.stats())
"""


@pytest.fixture
def everything_said(tmp_path_factory, monkeypatch):
    """Runs the library and the command on a location, checks their output, and returns the library's."""
    monkeypatch.setenv("KILN_LOG", "debug")
    monkeypatch.setenv("KILN_SECRET", f"signing-{SECRET}")
    folder, command = tmp_path_factory.mktemp("cwd"), BUILD / "bin/kilncache"
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, sys.path)))

    def run(location):
        outputs = []
        for program in ([sys.executable, "-c", PROGRAM], [command, "stats"], [command, "ls", "--json"]):
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            outputs.append(subprocess.run([*program, location], cwd=folder, timeout=60, **pipes).stdout)
            assert outputs[-1] and SECRET not in outputs[-1] and "X-Amz-" not in outputs[-1]
        assert list(folder.iterdir()) == []
        return outputs[0]

    return run


def with_login(location, login):
    return location.replace("://", f"://{login}@", 1)


@pytest.mark.parametrize("password", [SECRET, f"a@{SECRET}/:#?{SECRET}"])
def test_a_right_password_stays_secret(everything_said, tmp_path, password):
    with Valkey(tmp_path, password=password) as server:
        assert "store_hits=1" in everything_said(with_login(server.location(), f":{password}"))
        (key,) = server.keys()
        assert SECRET.encode() not in b"".join([key.encode(), *server.command("HGETALL", key)])


@pytest.mark.parametrize("login", [SECRET, f":{SECRET}", f"{SECRET}:", f"user:{SECRET}"])
def test_a_wrong_password_stays_secret(everything_said, tmp_path, login):
    with Valkey(tmp_path, password="another") as server:
        assert "password is wrong" in everything_said(with_login(server.location(), login))


def test_a_password_that_the_server_quotes_stays_secret(everything_said, tmp_path):
    with Valkey(tmp_path, "--rename-command", "AUTH", "") as server:
        assert "password is wrong" in everything_said(with_login(server.location(), f":{SECRET}"))


def test_the_password_of_an_unreachable_server_stays_secret(everything_said):
    assert "refused" in everything_said(f"redis://user:{SECRET}@{HOST}:{free_ports(1)[0]}")


def test_the_keys_of_a_bucket_stay_secret(everything_said, seaweedfs, prefix):
    said = everything_said(seaweedfs.location(prefix))
    assert "store_hits=1" in said
    (name,) = seaweedfs.objects(prefix)
    for secret in (SECRET, seaweedfs.key, seaweedfs.secret):
        assert secret.encode() not in said.encode() + seaweedfs.request("GET", name)


@pytest.mark.parametrize(
    "echo",
    [
        lambda request: s3_error(403, "SignatureDoesNotMatch", message=request.headers),
        lambda request: s3_error(400, request.headers),
        lambda request: s3_error(302, "", f"Location: /?{request.headers}"),
        lambda request: s3_error(200, "", message=request.headers),
        lambda request: request.data,
    ],
    ids=["message", "code", "redirect", "success", "no-http"],
)
def test_a_request_that_the_endpoint_quotes_stays_secret(everything_said, seaweedfs, prefix, monkeypatch, echo):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
        monkeypatch.setenv(name, SECRET)
    with Proxy(seaweedfs) as proxy:
        proxy.answer = echo
        assert "cannot" in everything_said(proxy.location(prefix))


@pytest.mark.parametrize(
    "location",
    [
        "redis://user:{secret}",
        "redis://:{secret}@",
        "redis://:{secret}@{server}0000",
        "redis://:{secret}%ff@{server}",
        "redis://{server}/{secret}",
        "redis://{server}?password={secret}",
        "redis://{server}?{secret}",
        "redis://{server}?timeout={secret}",
        "redis://:{secret}@{server}?prefix=me@{server}",
        "redis:/:{secret}@{server}",
        "redis//:{secret}@{server}",
        "REDIS::{secret}@{server}",
        "{cwd}/redis:/:{secret}@{server}",
        '"redis://:{secret}@{server}',
        "KILN_STORE=rediss://:{secret}@{server}",
        "user:{secret}@{server}",
        "memcached://:{secret}@{server}",
        "valkey:/:{secret}@{server}",
        "s3://key:{secret}@bucket?endpoint=http://{server}",
        "s3://key:{secret}/bucket?endpoint=http://{server}",
        "s3://bucket?endpoint=http://key:{secret}@{server}",
        "s3://bucket?endpoint=http://key:{secret}%40{server}",
        "s3://bucket?endpoint=http://{server}&secret={secret}",
        "gs://key:{secret}@bucket?endpoint=http://{server}",
        "az://container?endpoint=http://{server}&sig={secret}",
        "http://user:{secret}@{server}?layout={secret}",
        "http:/user:{secret}@{server}",
    ],
)
def test_a_malformed_location_is_refused_without_being_quoted(everything_said, valkey, tmp_path, location):
    location = location.format(secret=SECRET, server=f"{HOST}:{valkey.port}", cwd=tmp_path)
    assert everything_said(location).startswith("refused: ")

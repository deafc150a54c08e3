"""A build without the Redis and S3 stores."""

import subprocess

import pytest
from servers import HOST
from support import ROOT

FEATURES = ["--locked", "--no-default-features", "--features", "cli"]
# Not cargo's own folder, whose command has every feature.
TARGET = ROOT / "target/no-network"


@pytest.fixture(scope="module")
def built():
    subprocess.run(
        ["cargo", "build", "--quiet", "--config", "profile.dev.opt-level=0", "--target-dir", TARGET, *FEATURES],
        cwd=ROOT,
        check=True,
    )
    return TARGET / "debug"


def test_its_library_calls_nothing_that_reaches_a_network(built):
    listing = subprocess.check_output(["nm", "-D", "-u", "-j", built / "libkilncache.so"], text=True)
    imports = {symbol.split("@")[0] for symbol in listing.split()}
    assert "malloc" in imports
    assert not imports & {"socket", "connect", "getaddrinfo"}


@pytest.mark.parametrize(
    "location",
    [
        f"redis://{HOST}:1",
        f"rediss://{HOST}:1",
        f"s3://b?endpoint=http://{HOST}:1",
        "gs://b",
        "az://c",
        f"http://{HOST}:1",
    ],
)
def test_it_refuses_a_server_by_its_scheme(built, location):
    done = subprocess.run([built / "kilncache", "stats", location], capture_output=True, text=True)
    assert done.returncode != 0
    assert f"{location.split(':')[0]}://, which this build of kilncache leaves out" in done.stderr

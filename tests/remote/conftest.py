"""Servers that the whole run shares. A test that harms or reconfigures a server starts its own."""

import contextlib
import os
import signal
import uuid

import pytest
from clouds import Azurite, Gcs, MinIO, Nginx
from peers import Peer
from servers import HOST, SeaweedFS, Valkey, ValkeyCluster


@pytest.fixture(autouse=True)
def ctrl_c_raises():
    """A job that a shell has put in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


OF_THE_USER = ("AWS_", "AZ", "GOOGLE_", "IDENTITY_", "MSI_", "KILN_STORE", "KILN_SECRET")


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    """None of the user's settings, no way to a cloud's metadata service, and the keys of the test servers."""
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(OF_THE_USER):
            monkeypatch.delenv(name)
    nothing = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "XDG_CONFIG_HOME"), os.devnull)
    nothing |= {
        "AWS_EC2_METADATA_DISABLED": "true",
        "GCE_METADATA_HOST": f"{HOST}:1",
        "NO_GCE_CHECK": "true",
        "AZURE_IMDS_ENDPOINT": f"http://{HOST}:1",
    }
    # Loopback is exempt, and any other host is thus out of reach.
    nothing["ALL_PROXY"] = f"{HOST}:1"
    for name, value in (nothing | SeaweedFS.environment | Azurite.environment).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def prefix():
    """Keeps a test's entries apart from the others' on a shared server."""
    return uuid.uuid4().hex


@pytest.fixture
def start_peer():
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            peer = Peer(*arguments)
            stack.callback(peer.kill)
            return peer

        yield start


@pytest.fixture(scope="session")
def valkey(tmp_path_factory):
    with Valkey(tmp_path_factory.mktemp("valkey")) as server:
        yield server


@pytest.fixture(scope="session")
def valkey_tls(tmp_path_factory):
    with Valkey(tmp_path_factory.mktemp("valkey_tls"), tls=True) as server:
        yield server


@pytest.fixture(scope="session")
def valkey_cluster(tmp_path_factory):
    with ValkeyCluster(tmp_path_factory.mktemp("valkey_cluster")) as server:
        yield server


def shared(kind):
    @pytest.fixture(scope="session")
    def fixture(tmp_path_factory):
        with kind(tmp_path_factory.mktemp(kind.__name__)) as server:
            yield server

    return fixture


seaweedfs, minio, azurite, gcs, nginx = map(shared, (SeaweedFS, MinIO, Azurite, Gcs, Nginx))

"""Whole jobs on one server."""

import contextlib
import json
import os
import random
import select
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from peers import new_cache
from servers import HOST
from support import ROOT

GROUPS, GROUP_SIZE = 8, 4


@pytest.fixture(params=["valkey", "seaweedfs"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def location(server, prefix):
    return f"{server.location(prefix)}&timeout=60s"


@pytest.fixture
def start_groups(start_peer, tmp_path):
    """The processes of a group share a directory, as on one machine."""

    def start(location):
        folders = [tmp_path / str(group) for group in range(GROUPS)]
        return folders, [start_peer(partial(new_cache, folder, location)) for folder in folders * GROUP_SIZE]

    return start


def test_32_processes_in_8_groups_build_a_cold_key_once(location, start_groups):
    folders, peers = start_groups(location)
    states = [peer.state() for peer in peers]
    assert sorted(states) == ["building"] + ["waiting"] * 31
    results = [peers.pop(states.index("building")).finish(b"value"), *(peer.finish() for peer in peers)]
    assert {(value, stats.store_errors) for value, stats in results} == {(b"value", 0)}
    assert all(new_cache(folder).get("key") == b"value" for folder in folders)


def test_one_process_of_each_group_goes_to_the_server_for_a_warm_key(server, location, start_groups):
    new_cache(location).put("key", b"value")
    with contextlib.ExitStack() as stack:
        relay = stack.enter_context(socket.create_server((HOST, 0)))
        _, peers = start_groups(location.replace(f"{HOST}:{server.port}", f"{HOST}:{relay.getsockname()[1]}"))

        # No request is passed on until every process has either connected or begun to wait.
        silent, callers = {peer.pipe: peer for peer in peers}, []
        while len(silent) > len(callers):
            for source in select.select([relay, *silent], [], [])[0]:
                if source is relay:
                    callers.append(stack.enter_context(relay.accept()[0]))
                else:
                    assert silent.pop(source).state() == "waiting"
        assert len(callers) == GROUPS

        ends = {caller: stack.enter_context(socket.create_connection((HOST, server.port))) for caller in callers}
        ends |= {upstream: caller for caller, upstream in ends.items()}
        while ends:
            source = select.select(list(ends), [], [])[0][0]
            if data := source.recv(1 << 16):
                ends[source].sendall(data)
            else:
                del ends[ends.pop(source)]
        assert {peer.finish()[0] for peer in peers} == {b"value"}
        assert select.select([relay], [], [], 0)[0] == []


def test_the_xla_executor_compiles_once_between_its_processes(location):
    executor = Path(os.environ["KILN_BUILD_DIR"]) / "examples/xla_executor/xla_executor"
    options = ["--processes", "2", "--threads", "2", "--steps", "1", "--store", location]
    done = subprocess.run([executor, *options, ROOT / ".deps/xla/xla_cpu_pjrt.so"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "at most once, and the restart compiled nothing" in done.stdout


JAX_JOB = """
import json, sys, jax, kilncache.jax
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
cache = kilncache.jax.enable(sys.argv[1])
result = jax.jit(lambda x: x * x + 1)(3.0).item()
print(json.dumps([result, cache.stats().builds, cache.stats().store_hits, cache.stats().store_errors]))
"""


def test_jax_loads_what_another_process_compiled(location):
    runs = [json.loads(subprocess.check_output([sys.executable, "-c", JAX_JOB, location])) for _ in range(2)]
    assert runs == [[10, 1, 0, 0], [10, 0, 1, 0]]


@pytest.mark.wide
def test_an_entry_of_1_gib_comes_back_whole(location):
    # A period that no chunk's size divides, so that chunks out of order would show.
    value = random.randbytes((1 << 20) + 1) * 1024
    new_cache(location).put("key", value)
    cache = new_cache(location)
    is_whole = cache.get("key") == value
    assert cache.erase("key")
    assert is_whole

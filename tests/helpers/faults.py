"""Shared by the tests of faults, leases and secrets."""

import random
import subprocess

import pytest
from servers import until
from support import ROOT

import kilncache

# Does not compress.
VALUE = random.Random(0).randbytes(256 << 10)
OBJECT_STORES = ["seaweedfs", "minio", "azurite", "gcs", "nginx"]


def wide(*kinds):
    return [pytest.param(kind, marks=pytest.mark.wide) for kind in kinds]


def new_cache(location, **options):
    """Keeps nothing in memory, so that each lookup goes to the store."""
    return kilncache.Cache("faults", compat="1", max_entries=0, store=kilncache.Store(location, **options))


def warm_cache(location):
    """With `VALUE` stored as "key"."""
    cache = new_cache(location)
    cache.put("key", VALUE)
    assert (cache.get("key"), cache.stats().store_errors) == (VALUE, 0)
    return cache


def assert_recovers(cache):
    """The breaker closes for reads and for writes, and then stays closed."""
    until(lambda: cache.get_or_create("later", lambda: b"built") and cache.get("later") == b"built")
    errors = cache.stats().store_errors
    assert cache.get("absent") is None
    assert cache.get_or_create("last", lambda: b"built") == cache.get("last") == b"built"
    assert cache.stats().store_errors == errors


def compile_c(name, output, *options):
    source = ROOT / "tests/remote" / name
    subprocess.run(["cc", "-Wall", "-Wextra", "-Werror", source, "-o", output, *options], check=True)
    return output

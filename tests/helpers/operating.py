"""Runs the command, and fills stores for it."""

import json
import os
import subprocess
import time
from pathlib import Path

import kilncache

# The folder of `make python`, which also builds the library and the command.
BUILD = Path(kilncache.__file__).absolute().parents[2]
COMMAND = BUILD / "bin/kilncache"
HOUR, DAY = 3600, 86400


def run(*words, code=0, **environment):
    done = subprocess.run(
        [COMMAND, *map(str, words)], capture_output=True, text=True, timeout=120, env=os.environ | environment
    )
    assert done.returncode == code, done
    assert bool(done.stderr) == (code == 2), done
    return done


def text(*words, **options):
    return run(*words, **options).stdout


def data(*words, **options):
    return json.loads(text(*words, "--json", **options))


def error(*words, **environment):
    done = run(*words, code=2, **environment)
    assert done.stdout == ""
    return done.stderr


def keys(store, *options):
    """The raw text keys that `ls` lists, in its order."""
    return [entry["key"].strip('"') for entry in data("ls", store, *options)]


def cache(store, name="kernels", compat="v1", secret=None):
    return kilncache.Cache(name, compat=compat, store=kilncache.Store(store, secret=secret))


def add(store, key, value=b"value", *, cost=1.0, **identity):
    """Builds an entry as a job would, and returns its id."""
    job = cache(store, **identity)
    before = {entry["id"] for entry in data("ls", store)}
    with job.acquire(key) as ticket:
        ticket.set_cost(cost)
        ticket.publish(value)
    (added,) = {entry["id"] for entry in data("ls", store)} - before
    return added


def add_variant(store, device, value=None, **identity):
    """Builds the key's entry for one device, and returns its id."""
    job = cache(store, **identity)
    before = {entry["id"] for entry in data("ls", store)}
    with job.acquire(b"kernel") as ticket:
        ticket.depends_on_guard(device.encode())
        ticket.set_cost(1.0)
        ticket.publish(value or device.encode())
    (added,) = {entry["id"] for entry in data("ls", store)} - before
    return added


def hits(store, devices, **identity):
    """Those of the devices, each a letter, whose entry a new job finds."""
    found = (cache(store, **identity).get(b"kernel", guard=device.encode().__eq__) for device in devices)
    return "".join(value[:1].decode() for value in found if value)


def file_of(store, id):
    return store / id[:2] / f"{id}.kiln"


def set_age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def flip_last_bit(entry):
    return entry[:-1] + bytes([entry[-1] ^ 1])


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}

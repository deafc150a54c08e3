"""A JAX process that trains a small transformer. It says what it does on stdout, and compiles when stdin lets it."""

import argparse
import contextlib
import functools
import inspect
import json
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
from jax._src import compilation_cache, compiler, distributed
from jax_support import COMPILE, GARBAGE, call_back

import kilncache.jax

sys.path.append(str(Path(__file__).resolve().parents[2] / "benches"))
from jax_transformer import train  # noqa: E402


def say(line):
    sys.stdout.write(f"{line}\n")
    sys.stdout.flush()


def compile_when_told():
    compile_and_load = getattr(compiler, COMPILE)

    def gated(*args):
        say("compiling")
        sys.stdin.read()
        return compile_and_load(*args)

    setattr(compiler, COMPILE, gated)


def say_when_waiting(cache, finished):
    while not finished.wait(0.01):
        if cache.stats().peer_waits:
            return say("waiting")


@contextlib.contextmanager
def pretending_to_span_processes():
    """The devices look like those of two ranks to the hook that the block installs, and real to JAX behind it."""
    ranks = [SimpleNamespace(id=rank, process_index=rank) for rank in range(2)]
    own = compiler.compile_or_get_cached
    signature = inspect.signature(own)
    name, fake = ("devices", np.array(ranks)) if "devices" in signature.parameters else ("executable_devices", ranks)
    real = []

    def swap_devices(function, swap):
        @functools.wraps(own)
        def swapped(*args, **kwargs):
            arguments = signature.bind(*args, **kwargs).arguments
            return function(**arguments | {name: swap(arguments[name])})

        compiler.compile_or_get_cached = swapped

    swap_devices(own, lambda _: real.pop())
    yield
    swap_devices(compiler.compile_or_get_cached, lambda devices: real.append(devices) or fake)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--store")
    parser.add_argument("--rank", type=int, default=0)
    parser.add_argument("--spanning", action="store_true")
    parser.add_argument("--multiprocess-wait", action="store_true")
    parser.add_argument("--store-garbage", action="store_true")
    parser.add_argument("--call-back", type=int, help="run a program with host callbacks instead")
    options = parser.parse_args()

    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.devices()
    distributed.global_state.process_id = options.rank
    compile_when_told()
    if options.store is None:
        return say(json.dumps({"loss": train(layers=1)}))

    # As in a job that has set JAX's own directory to the same place.
    jax.config.update("jax_compilation_cache_dir", options.store)
    with pretending_to_span_processes() if options.spanning else contextlib.nullcontext():
        cache = kilncache.jax.enable(options.store, multiprocess_wait=options.multiprocess_wait)
    if options.call_back is not None:
        return say(json.dumps({"results": call_back(options.call_back)}))
    if options.store_garbage:
        compilation_cache.combine_executable_and_time = lambda *_: GARBAGE
    finished = threading.Event()
    watcher = threading.Thread(target=say_when_waiting, args=(cache, finished))
    watcher.start()
    try:
        loss = train(layers=1)
    finally:
        finished.set()
        watcher.join()
    say(json.dumps({"loss": loss, "rejections": cache.stats().store_rejections}))


if __name__ == "__main__":
    main()

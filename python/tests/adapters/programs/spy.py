"""Lets a program tell of each compile of its framework's, and fail in the way that FAULT names."""

import contextlib
import functools
import importlib
import os
import re
import signal
import sys
from pathlib import Path

from _kilncache_hook import _finder

FAULT = os.environ.get("FAULT")


def say(*words):
    os.write(1, f"{' '.join(map(str, words))}\n".encode())


def _wrap(place, around):
    module, _, path = place.partition(":")
    *owners, name = path.split(".")
    owner = functools.reduce(getattr, owners, importlib.import_module(module))
    setattr(owner, name, around(getattr(owner, name)))


def watch(place, label):
    """`label` gets the call's arguments, and says what is compiled, or None."""

    def around(original):
        @functools.wraps(original)
        def watched(*args, **kwargs):
            if (what := label(*args, **kwargs)) is not None:
                say("compiled", what)
                if FAULT == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                if FAULT in ("raise", "interrupt"):
                    raise RuntimeError("the compiler failed") if FAULT == "raise" else KeyboardInterrupt
            return original(*args, **kwargs)

        return watched

    _wrap(place, around)


def drifts(place):
    """Call this before the framework is imported. It names a function that another version has changed."""
    if FAULT == "drift":
        waiting = _finder.waiting.setdefault(place.partition(":")[0], [])
        waiting.insert(0, lambda: _wrap(place, lambda old: lambda *a, **k: old(*a, **k)))  # Before the adapter looks.


def watch_ninja():
    """Tells of each run of ninja that builds, by its default targets."""

    def targets(rules):
        parts = re.findall("^subninja (.*)", text := rules.read_text(), re.MULTILINE)
        return [name for part in parts for name in targets(Path(part))] or [Path(text.split()[-1]).name]

    def label(*given, args=None, cwd=None, **_):
        words = args or given[0]
        if words[0] == "ninja" and "-t" not in words:
            rules = Path(cwd, words[words.index("-f") + 1] if "-f" in words else "build.ninja")
            return "\ncompiled ".join(targets(rules))

    watch("subprocess:run", label)


@contextlib.contextmanager
def gate():
    """Starts when told to. After a failure the process lives on, so that its end releases nothing."""
    if FAULT == "garbage":
        _wrap(
            "kilncache._adapters.claims:Claim.publish",
            lambda publish: lambda claim, _: publish(claim, lambda: b"garbage"),
        )
    say("ready")
    sys.stdin.readline()
    try:
        yield
    except BaseException:
        if FAULT not in ("raise", "interrupt"):
            raise
        say("failed")
        sys.stdin.read()

"""`kilncache compile`: stands in for a compiler. docs/native-builds.md is the manual.

As `kilncache-compile`, its first argument is the compiler. Under any other name, `kilncache-NAME`, it runs NAME.
"""

from __future__ import annotations

import os
import platform
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from ..._cache.log import warn
from ..._cached.compilers import SOURCE
from ..claims import Entries
from .commands import WITHOUT_COMPILER_CACHES, in_short
from .once import has_other_outputs, run_once

_SUFFIXES = {"-c": ".o", "-S": ".s", "-cubin": ".cubin", "-fatbin": ".fatbin", "-ptx": ".ptx"}


def _command_line() -> list[str]:
    name, arguments = os.path.basename(sys.argv[0]).removeprefix("kilncache-"), sys.argv[1:]
    if name == "compile":
        return arguments[1:] if arguments[:1] == ["--"] else arguments
    # Libraries look for nvcc in the toolkit first, and it is often not on PATH.
    homes = filter(None, (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")) if name == "nvcc" else ())
    return [next((path for home in homes if os.path.isfile(path := f"{home}/bin/nvcc")), name), *arguments]


def _with_output(words: list[str], source: str) -> list[str] | None:
    """The same command with an `-o`, or None if it does not make one regular file."""
    if has_other_outputs(words[1:]) or "-" in words:  # The latter is a standard stream.
        return None
    if "-o" in words[:-1]:
        output = words[words.index("-o") + 1]
        is_special = output.startswith(("/dev/", "/proc/")) or os.path.exists(output) and not os.path.isfile(output)
        return None if is_special or words.count("-o") > 1 else words
    suffixes = [suffix for flag, suffix in _SUFFIXES.items() if flag in words]
    is_named = any(word.startswith(("-o", "--output", "@")) for word in words)
    return None if is_named or len(suffixes) != 1 else [*words, "-o", Path(source).stem + suffixes[0]]


def _run_unchanged(words: list[str]) -> NoReturn:
    for ignored_by_python in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(words[0], words)
    except OSError as error:
        print(f"kilncache: cannot run {words[0]!r}: {error.strerror}", file=sys.stderr)
        sys.exit(127)


def _run(words: list[str]) -> bytes:
    """The messages are what it wrote to its standard output, a NUL, and what it wrote to its standard error."""
    done = subprocess.run(words, env=os.environ | WITHOUT_COMPILER_CACHES, capture_output=True, close_fds=False)
    messages = done.stdout + b"\0" + done.stderr
    if done.returncode:
        _say(messages)
        sys.exit(done.returncode if done.returncode > 0 else 128 - done.returncode)
    return messages


def _say(messages: bytes) -> None:
    for stream, text in zip((sys.stdout, sys.stderr), messages.split(b"\0", 1), strict=True):
        if text and stream is not None:
            stream.buffer.write(text)


def main() -> None:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if not (words := _command_line()):
        sys.exit("usage: kilncache-compile COMPILER [ARGUMENT]...")
    sources = [word for word in words[1:] if SOURCE.fullmatch(word) and os.path.isfile(word)]
    if len(sources) != 1 or (explicit := _with_output(in_short(words), sources[0])) is None:
        _run_unchanged(words)
    entries = Entries()
    try:
        entries.open("compile", platform.machine(), None)  # An entry depends on its compiler's files.
        messages = run_once(
            entries, {"source": os.path.basename(sources[0])}, explicit, os.getcwd(), lambda: _run(words)
        )
    except Exception as error:
        warn(f"{words[0]} runs without a cache: {error}")
        _run_unchanged(words)
    _say(messages)

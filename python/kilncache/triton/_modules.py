"""The C modules through which Triton calls the driver."""

from __future__ import annotations

import contextvars
import functools
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from .._adapters.adapter import Call, Seam, replace, replace_subprocess
from .._adapters.claims import Entries, assigned
from .._adapters.libraries import Places, digest_of, host, install

SEAMS = {
    "triton.runtime.build:_build": Seam(
        "name src srcdir library_dirs include_dirs libraries ccflags", "language", "subprocess check_call"
    ),
}
_OWN_FILE = re.compile(rb"#\s*(include\s*[^<\s]|embed)|\.incbin")

# The name of the module that is being built, if its compiler's reads must be followed.
_followed: contextvars.ContextVar[str | None] = contextvars.ContextVar("followed", default=None)


def _is_self_contained(arguments: dict[str, Any]) -> bool:
    """Whether it is made only of its source, and of headers that came with Triton, Python and the C library."""
    triton = sys.modules["triton"]
    package, source = Path(str(triton.__file__)).resolve().parent, Path(arguments["src"]).resolve()
    folders = filter(None, (*arguments["include_dirs"], *triton.knobs.build.backend_dirs))
    if not all(Path(each).resolve().is_relative_to(package) for each in folders):
        return False
    is_searched = any(name in os.environ for name in ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"))
    has_more = arguments["libraries"] or arguments["ccflags"] or is_searched or _OWN_FILE.search(source.read_bytes())
    return source.is_relative_to(package) or not has_more


def _run_compiler(entries: Entries, words: list[str], **options: Any) -> None:
    def run() -> bytes:
        subprocess.check_call(words, **options)
        return b""

    if (name := _followed.get()) is None:
        run()
        return
    from .._adapters.native.once import run_once  # Few programs get here, and it is slow to import.

    pythons_headers = sysconfig.get_path("include")
    run_once(entries, {"module": name, "host": host()}, words, os.getcwd(), run, libraries=[pythons_headers])


def _build(entries: Entries, call: Call) -> Any:
    if not _is_self_contained(call.arguments):
        with assigned(_followed, call.arguments["name"]):
            return call.proceed()
    arguments = dict(call.arguments)
    name, source, folder = (arguments.pop(each) for each in ("name", "src", "srcdir"))
    places = Places("triton", {"<build>": folder})
    key = {"module": name, "source": digest_of(source), "options": places.portable(repr(arguments)), "host": host()}
    target = os.path.join(folder, name + sysconfig.get_config_var("EXT_SUFFIX"))
    return entries.get_or_build(
        key, lambda data: install(data, target), call.proceed, lambda built: Path(built).read_bytes()
    )


def take_over(build: Any, entries: Entries) -> None:
    """`build` is Triton's module."""
    replace(build, "_build", functools.partial(_build, entries))
    replace_subprocess(build, "check_call", functools.partial(_run_compiler, entries))

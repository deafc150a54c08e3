"""What a C++ kernel of Inductor's reads besides its source and the installed PyTorch and compiler.

Inductor names a kernel after its source. So a comment at the end of the source, the *mark*, keeps a stale kernel out of
Inductor's memory, its folder and the stores alike.
"""

from __future__ import annotations

import importlib
import os
import re
import shlex
import shutil
from pathlib import Path
from typing import Any

from .._adapters.adapter import Seam
from .._adapters.claims import Entries
from .._adapters.native.commands import Command, UnknownError
from .._adapters.native.reads import Reads
from .._adapters.native.recipe import FINGERPRINT_SIZE, Recipe
from .._cache.log import warn
from .._cached.compilers import VARIABLES

SEAMS = {
    "torch._inductor.codecache:write": Seam("content extension"),
    "torch._inductor.cpp_builder:CppBuilder.__init__": Seam("name sources BuildOption output_dir"),
    "torch._inductor.cpp_builder:CppTorchDeviceOptions.__init__": Seam("vec_isa device_type extra_flags"),
}

# The lines that can read a file or the clock. Most kernels have the same ones, and so share a fingerprint.
_READING = re.compile(r"^(?:[ \t]*#(?![ \t]*pragma)(?:.*\\\n)*.*|.*(?:\.incbin|__DATE__|__TIME).*)", re.MULTILINE)
_REACHING_OUT = re.compile(r'#[ \t]*include[ \t]*[<"](/|\.\./)|#[ \t]*embed|\.incbin|__DATE__|__TIME')


def _is_script(compiler: str) -> bool:
    with Path(shutil.which(compiler) or os.devnull).open("rb") as file:
        return file.read(2) == b"#!"


def _is_ordinary(inductor: Any, code: str, options: dict[str, Any]) -> bool:
    """Whether it can reach only PyTorch's and the system's files, for which their versions stand."""
    compiler, *own_flags = shlex.split(inductor.cpp_builder.get_cpp_compiler())
    flags = own_flags or options.get("extra_flags") or getattr(inductor.config.cpp, "extra_ldflags", None)
    libraries = inductor.config.aot_inductor.custom_op_libs
    variables = any(name in os.environ for name in (*VARIABLES, "CCC_OVERRIDE_OPTIONS"))
    return not (flags or libraries or variables or _is_script(compiler) or _REACHING_OUT.search(code))


def _fingerprint(entries: Entries, recipe: Recipe) -> bytes:
    """It is an entry, so that a warm start only checks its dependencies."""
    with entries.claim() as claim:
        found = recipe.load(
            claim, {"fingerprint": "kernel"}, lambda data: data if len(data) == FINGERPRINT_SIZE else None
        )
        if found is not None:
            return found
        reads = Reads.union(recipe.follow())
        if reads.doubt:
            raise UnknownError(reads.doubt)
        fingerprint = recipe.fingerprint(reads)
        if claim.ticket is not None:
            recipe.tell(claim.ticket, reads)
            claim.publish(lambda: fingerprint)
        return fingerprint


def mark(entries: Entries, code: str, *, always: bool = False, **options: Any) -> str:
    """What to append to the code: nothing for an ordinary kernel, unless `always`.

    The options are those of `CppTorchDeviceOptions`.
    """
    inductor: Any = importlib.import_module("torch._inductor")
    if not always and _is_ordinary(inductor, code, options):
        return ""
    if options["device_type"] == "cpu":
        options["vec_isa"] = inductor.cpu_vec_isa.pick_vec_isa()
    _, source = inductor.codecache.write("\n".join(_READING.findall(code)) + "\n", "cpp")
    folder, builders = os.path.dirname(source), inductor.cpp_builder
    builder = builders.CppBuilder(
        name="kernel", sources=source, BuildOption=builders.CppTorchDeviceOptions(**options), output_dir=folder
    )
    try:
        command = Command(shlex.split(builder.get_command_line()), folder)
        fingerprint = _fingerprint(entries, Recipe([command], covered=[Path(inductor.__file__).parents[1] / "lib"]))
    except UnknownError as error:
        warn(f"a C++ kernel is built anew each time: {error}")
        fingerprint = os.urandom(FINGERPRINT_SIZE)
    return f"\n// kilncache {fingerprint.hex()}\n"

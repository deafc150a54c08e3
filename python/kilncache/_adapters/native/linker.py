"""What a link reads. The linker says so with `--verbose`. Here it runs without the objects, to save time."""

from __future__ import annotations

import os
import re
from pathlib import Path

from .commands import Command, UnknownError, operands
from .reads import Reads

_BY_GNU = re.compile(
    r"[Aa]ttempt to open (.*) (?:succeeded|failed)$|(?:opened|cannot find) script file (.*)", re.MULTILINE
)
_BY_LLD = re.compile(r"^\S*lld\S*: (.*)", re.MULTILINE)
_ABSOLUTE = re.compile(rb"""(?<![\w.*/])/[^\s()"',;*]+""")
_LARGEST_SCRIPT = 1 << 20
SHARED_LIBRARY = re.compile(r".*\.so(\.[\d.]+)?")


def _tried_by_lld(said: str, folders: list[str], command: Command) -> list[str]:
    """lld names only what it opens. It has no folders of its own, so it may have tried those before."""
    opened = [path for path in map(command.path, _BY_LLD.findall(said)) if os.path.isfile(path)]
    tried = []
    for path in opened:
        name = os.path.basename(path)
        names = {name, re.sub(r"\.a$", ".so", name), re.sub(r"\.so$", ".a", name)}
        before = folders[: folders.index(home) + 1] if (home := os.path.dirname(path)) in folders else []
        tried += [os.path.join(folder, each) for folder in before for each in names]
        tried += [command.path(name)] if before else []  # For a name in a script.
    return opened + tried


def follow(command: Command, reads: Reads) -> None:
    linker = command.plan[-1]
    folders, named = [*map(command.path, operands(linker, "-L"))], {*map(command.path, linker)}
    if os.path.basename(linker[0]) == "collect2":
        reads.run(os.fsdecode(command.run(*command.arguments(), "-print-prog-name=ld").stdout).strip(), command.folder)

    with command.scratch() as (scratch, archive):
        flags = ("-Wl,--verbose,--unresolved-symbols=ignore-all", "-o", f"{scratch}/output")
        done = command.run(*command.arguments(archive, command.sources), *flags, scratch=scratch)
        said = os.fsdecode(done.stdout + done.stderr)
        tried = [command.path(tried or script) for tried, script in _BY_GNU.findall(said)]
        tried = tried or _tried_by_lld(said, folders, command)
    if not tried:
        raise UnknownError("the linker does not say what it reads")

    for path in {each for each in tried if not each.startswith(scratch)}:
        if path not in named and os.path.dirname(path) not in (*folders, command.folder):
            reads.pinned.add(path)
        if reads.look(path):
            with Path(path).open("rb") as file:
                start = file.read(_LARGEST_SCRIPT)
            if start.startswith(b"!<thin>"):
                raise UnknownError(f"{path} is a thin archive, whose members cannot be followed")
            if b"\0" not in start:
                reads.pinned |= {*map(os.fsdecode, _ABSOLUTE.findall(start))}

    # The output holds the path of a library without a soname, and symbols named after a file of raw data.
    has_raw_data = "binary" in operands(linker, "-b", "--format")
    for before, word in zip(linker, linker[1:], strict=False):
        if os.path.isabs(word) and before != "-plugin" and (has_raw_data or SHARED_LIBRARY.fullmatch(word)):
            reads.pinned.add(word)

"""The commands of a build, as a key without this machine's paths, and what they read."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from ..._cache.ticket import Build
from ..._cached.compilers import SEARCH_VARIABLES, VARIABLES
from ..._keys.walker import digest
from ..claims import Claim, Entries
from ..libraries import digest_of
from . import compiler, linker
from .commands import Command, UnknownError
from .reads import Reads

T = TypeVar("T")
Folders = Iterable[str | Path]
FINGERPRINT_SIZE = 32

# The values of these flags end up in the output, so a path in one counts as it stands.
_BAKING_FLAGS = ("-D", "-R", "-h", "-rpath", "--rpath", "-soname", "--soname", "-dynamic-linker", "--dynamic-linker")


def label(name: dict[str, str]) -> str:
    """What a warning calls the build whose key starts with these fields."""
    return next(iter(name.values()))


def _outermost(folders: Iterable[str]) -> list[str]:
    distinct = dict.fromkeys(folder for folder in folders if folder != "/")
    return [folder for folder in distinct if not any(str(parent) in distinct for parent in Path(folder).parents)]


def _named_files(command: Command, words: Iterable[str]) -> Iterator[str]:
    """The files that words name, by themselves or after a flag."""
    paths = (command.path(name) for word in words for name in (word.removeprefix("@"), word.partition("=")[2]))
    return (path for path in paths if os.path.isfile(path))


def _content(path: str) -> str:
    try:
        return digest_of(path)
    except OSError:  # The ticket cannot read it either, and stores nothing.
        return ""


def _follow_toolkit(nvcc: Command, reads: Reads) -> None:
    """What nvcc reads after preprocessing: cicc links libdevice, and the host's generated code includes from crt/."""
    if "NVVMIR_LIBRARY_DIR" not in nvcc.settings:
        raise UnknownError("nvcc does not say where libdevice is")
    folders = {os.path.dirname(path) for path in reads.files if path.endswith("/crt/host_config.h")}
    for folder in *folders, nvcc.path(nvcc.settings["NVVMIR_LIBRARY_DIR"]):
        reads.files.update(map(str, Path(folder).glob("*.*")))
    reads.run("as", nvcc.folder)


class Recipe:
    """Its roots are the folders that the commands name. The key has only their numbers, so each machine has its own.

    Args:
        covered: Folders whose shared libraries the cache's compat stands for, since they could take seconds to read.
        libraries: Folders whose code uses `__FILE__` only to say where a check failed, so that any path will do.
        roots: Further roots, inside the others.
    """

    def __init__(
        self, commands: Sequence[Command], covered: Folders = (), libraries: Folders = (), roots: Iterable[str] = ()
    ) -> None:
        self.commands = commands
        self._covered = tuple(os.path.join(folder, "") for folder in covered)
        self._libraries = tuple(libraries)
        self._made = {command.output for command in commands}
        named = _outermost(folder for command in commands for folder in self._folders(command))
        self.roots = [*dict.fromkeys([*(command.folder for command in commands), *named, *roots])]
        self._guards = {root: b"root %d is %s" % (at, os.fsencode(root)) for at, root in enumerate(self.roots)}

        # A compiler may print a folder's name without its links.
        self._numbers = {name(root): at for name in (os.path.realpath, str) for at, root in enumerate(self.roots)}
        longest_first = "|".join(map(re.escape, sorted(self._numbers, key=len, reverse=True)))
        self._root = re.compile(rf"(^(?:-[A-Za-z]+)?|[=,:])({longest_first})(?![^/,:])")

        variables = {name: os.environ[name] for name in VARIABLES if name in os.environ}
        variables |= {name: self.portable(variables[name]) for name in SEARCH_VARIABLES if name in variables}
        sources = [command.path(source) for command in commands for source in command.sources]
        self.key = {
            "sources": tuple(map(_content, sources)),
            "commands": digest([self._steps(each) for command in commands for each in (command, *command.hosts)]),
            "variables": digest(variables),
            "compiler": " ".join(dict.fromkeys(command.version for command in commands)),
        }

    def portable(self, word: str) -> str:
        return self._root.sub(lambda found: f"{found[1]}<root {self._numbers[found[2]]}>", word)

    def load(self, claim: Claim, name: dict[str, str], load: Callable[[bytes], T | None]) -> T | None:
        """As `Claim.load`. The key starts with the fields of `name`."""
        return claim.load(name | self.key, load, guard=self._holds, roots=self.roots)

    def get(self, entries: Entries, name: dict[str, str]) -> bytes | None:
        """The same entry, without waiting for a build."""
        return entries.cache.get(name | self.key, guard=self._holds, roots=self.roots)

    def follow(self) -> list[Reads]:
        """What each command would read now. It takes as long as preprocessing the sources."""
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(self._follow, self.commands))

    def tell(self, build: Build, reads: Reads) -> None:
        reads.tell(build)
        for root, guard in self._guards.items():
            if any(Path(path).is_relative_to(root) for path in reads.pinned):
                build.depends_on_guard(guard)

    def fingerprint(self, reads: Reads) -> bytes:
        """A digest of the commands and of what they read. Equal checkouts have the same."""
        contents = sorted((self.portable(path), _content(path)) for path in reads.files)
        return hashlib.sha256(
            repr((self.key, contents, sorted(map(_content, reads.program_files())))).encode()
        ).digest()

    def _holds(self, guard: bytes) -> bool:
        return guard in self._guards.values()

    def _folders(self, command: Command) -> Iterator[str]:
        yield command.folder
        yield from filter(None, [command.toolchain()])
        yield from (os.path.dirname(path) for path in _named_files(command, command.arguments()))
        yield from command.search_folders()

    def _steps(self, command: Command) -> list[list[str]]:
        def word_for(before: str, word: str) -> str:
            return word if before in _BAKING_FLAGS or word.startswith(_BAKING_FLAGS) else self.portable(word)

        # An output's name counts only where a later command reads it.
        line = [command.folder, *command.arguments(), *([command.output] if command in self.commands[:-1] else [])]
        return [[*map(word_for, ["", *step], step)] for step in (line, *command.plan)]

    def _follow(self, command: Command) -> Reads:
        folders = [str(each) for each in (command.toolchain(), *self._libraries) if each]
        libraries = tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)

        def is_library(path: str) -> bool:
            return command.is_for_device or os.path.realpath(path).startswith(libraries)  # A kernel opens no file.

        reads = Reads()
        for each in command, *command.hosts:
            for program, *arguments in each.words[:1], *each.plan:
                reads.run(program, each.folder)
                reads.files.update(_named_files(each, arguments))
        try:
            for each in command.hosts or [command]:
                if each.sources or not each.links:
                    compiler.follow(each, reads, is_library)
            if command.links:
                linker.follow(command, reads)
            if command.is_nvcc:
                _follow_toolkit(command, reads)
        except (UnknownError, OSError) as error:
            reads.doubt = str(error)
        covered = {
            path for path in reads.files if path.startswith(self._covered) and linker.SHARED_LIBRARY.fullmatch(path)
        }
        reads.files -= covered | self._made
        reads.absences -= self._made
        return reads

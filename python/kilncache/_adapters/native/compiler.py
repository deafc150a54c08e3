"""What a compile reads.

A dependency file lists only the headers that were found. So the preprocessor is run to print each `#include` and its
search path, and the search is repeated here. It must arrive at every file that the preprocessor entered.
"""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from . import lookups
from .commands import Command, UnknownError, operands
from .reads import Reads, identity

_TIME = "kilncache_saw_the_time"
_FLAGS = ("-E", "-dI", "-v", "-w", *(f"-D{macro}={_TIME}" for macro in ("__DATE__", "__TIME__", "__TIMESTAMP__")))
_LINE = re.compile(rb'\n#(?: \d+ "(.*)" ([12])( 3)?|(include|import|include_next) (<[^>\n]*>|"[^"\n]*"))')
_OWN_PATH = re.compile(rb"__FILE__|__BASE_FILE__|__builtin_FILE|source_location")


def _unescaped(name: bytes) -> str:
    return os.fsdecode(name.decode("unicode_escape").encode("latin-1"))


class _Search:
    """A preprocessor's search path, from what `-v` prints."""

    def __init__(self, command: Command, said: str, reads: Reads) -> None:
        lists = re.search(
            r'"\.\.\." search starts here:\n(.*)#include <\.\.\.> [^\n]*\n(.*)End of search', said, re.DOTALL
        )
        if lists is None:
            raise UnknownError(f"{command.words[0]} does not print its search path")
        self.quoted, self.angled = ([command.path(line[1:]) for line in each.splitlines()] for each in lists.groups())
        # In another checkout or on a later day, these may be folders of their own.
        ignored = {*map(command.path, re.findall(r'^ignoring \w+ directory "(.*)"', said, re.MULTILINE))}
        self._ignored = ignored - {*self.quoted, *self.angled}
        self._reads = reads
        self._found: dict[tuple[object, ...], list[str]] = {}

        toolchain = command.toolchain()
        built_in = {*self.quoted, *self.angled, *ignored} - {*command.search_folders()}
        reads.pinned |= {
            each for each in built_in if not (toolchain and Path(each).resolve().is_relative_to(toolchain))
        }

    def find(self, name: str, first: Iterable[str], *, every: bool = False, suffix: str = "") -> list[str]:
        """The file that `<name>` or `"name"` leads to, or with `every`, each that it may. `first` is for the latter."""
        question = (name[1:-1] + suffix, (*first, *self.quoted) if name.startswith('"') else (), every)
        if question not in self._found:
            self._found[question] = self._look(*question)
        return self._found[question]

    def _look(self, name: str, first: tuple[str, ...], every: bool) -> list[str]:
        if os.path.isabs(name):
            self._reads.pinned.add(name)
        paths = (os.path.join(folder, name) for folder in (*first, *self.angled))
        found = list(itertools.islice(filter(self._reads.look, paths), None if every else 1))
        if every or not first or found != [os.path.join(first[0], name)]:
            for folder in self._ignored:
                self._reads.look(os.path.join(folder, name))
        return found


def _follow(command: Command, reads: Reads, is_library: Callable[[str], bool], *flags: str) -> bool:
    """Returns whether gcc has a precompiled header to consider."""
    done = command.run(*command.arguments(), *_FLAGS, *flags)
    search, text = _Search(command, os.fsdecode(done.stderr), reads), done.stdout
    if (start := re.match(rb'# \d+ "(.*)"', text)) is None:
        raise UnknownError(f"the source of {command.output} is not preprocessed")
    compiler, source = command.plan[0], command.path(_unescaped(start[1]))
    reads.files.add(source)

    # gcc prints a system header's path without its links, which is not the way that another machine would take.
    spellings: dict[tuple[int, int], str] = {}
    openers = [(f'"{name}"', [command.folder]) for name in operands(compiler, "-include", "-imacros")]
    for name, first in [("<stdc-predef.h>", []), *openers]:
        spellings |= {identity(path): path for path in search.find(name, first)}

    stack, is_system, is_first = [os.path.dirname(source)], {source: is_library(source)}, True
    for entered, flag, system, directive, operand in _LINE.findall(text):
        if directive:
            name = os.fsdecode(operand)
            spellings |= {identity(path): path for path in search.find(name, stack[-1:], every=b"next" in directive)}
            if is_first and len(stack) == 1:
                is_first = False
                openers.append((name, stack[:]))
        elif flag == b"2":
            stack = stack[:-1] or stack
        elif entered.startswith(b"<"):
            stack.append(command.folder)
        else:
            printed = command.path(_unescaped(entered))
            if not os.path.isfile(printed) or (path := spellings.get(identity(printed))) is None:
                raise UnknownError(f"the search that led to {printed} cannot be repeated")
            if path not in is_system:
                is_system[path] = bool(system) or is_library(path)
            folder, printed_folder = os.path.dirname(path), os.path.dirname(printed)
            stack.append(folder if identity(folder) == identity(printed_folder) else printed_folder)

    _follow_texts(command, search, is_system, reads)
    for name in lookups.by_assembler(text):
        search.find(f'"{name}"', [command.folder, *map(command.path, operands(command.plan[-1], "-I"))], every=True)
    if _TIME.encode() in text:
        raise UnknownError(f"{source} uses __DATE__, __TIME__ or __TIMESTAMP__")
    if re.search(rb"\n#pragma comment ?\(lib", text):
        raise UnknownError(f"{source} names a library in a #pragma")

    folders_before = len(reads.folders)
    precompiled = [path for name, first in openers for path in search.find(name, first, every=True, suffix=".gch")]
    if len(reads.folders) > folders_before:
        raise UnknownError("a folder of precompiled headers cannot be followed")
    return bool(precompiled) and "-cc1" not in compiler


def _follow_texts(command: Command, search: _Search, is_system: dict[str, bool], reads: Reads) -> None:
    """Finds in the sources what the preprocessor's output does not show."""
    texts = {path: Path(path).read_bytes() for path in is_system}
    defined = (f"#define {each.replace('=', ' ', 1)}\n" for each in operands(command.plan[0], "-D"))
    texts["the command"] = os.fsencode("".join(defined))

    anywhere = sorted({*map(os.path.dirname, is_system)})
    embedded = [*map(command.path, operands(command.plan[0], "--embed-dir"))]
    for name, asker in lookups.by_preprocessor(texts):
        search.find(name, [os.path.dirname(asker)] if asker else anywhere, every=True)
        for folder in embedded:
            reads.look(os.path.join(folder, name[1:-1]))

    # System headers name a file only to say where a check failed. The user's code may open what lies beside it.
    if any(_OWN_PATH.search(text) for path, text in texts.items() if not is_system.get(path)):
        reads.pinned |= {path for path in is_system if not is_system[path]}


def follow(command: Command, reads: Reads, is_library: Callable[[str], bool]) -> None:
    """A library's file counts as a system header, whichever flag leads to it."""
    if len(command.sources) > 1:
        raise UnknownError("a command compiles several sources")
    # A precompiled header may be older than its source, and so lead to other includes.
    if _follow(command, reads, is_library):
        _follow(command, reads, is_library, "-fpch-preprocess")

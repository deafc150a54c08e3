"""What a command reads, and where it looks in vain."""

from __future__ import annotations

import collections
import functools
import os
import shutil
from collections.abc import Iterable, Iterator

from ..._cache.ticket import Build

_MOST_ABSENCES_IN_AN_ABSENT_FOLDER = 8


def identity(path: str) -> tuple[int, int]:
    found = os.stat(path)
    return found.st_dev, found.st_ino


def _condensed(absences: Iterable[str]) -> Iterator[str]:
    """An absent folder stands for the many headers that were not found below it."""
    exists, below = functools.cache(os.path.exists), collections.defaultdict(list)
    for path in absences:
        outermost = path
        while not exists(parent := os.path.dirname(outermost)):
            outermost = parent
        below[outermost].append(path)
    for outermost, paths in below.items():
        yield from paths if len(paths) <= _MOST_ABSENCES_IN_AN_ABSENT_FOLDER else [outermost]


class Reads:
    """Paths are absolute, and spelled as the command reaches them, so that another checkout can check its own."""

    def __init__(self) -> None:
        self.files: set[str] = set()
        self.absences: set[str] = set()
        self.folders: set[str] = set()
        """Those that lie where a file was looked for."""
        self.programs: set[str] = set()
        """Those that are found on PATH."""
        self.pinned: set[str] = set()
        """The paths that are in the output, or that a moved checkout would still reach. The entry holds only there."""
        self.doubt: str | None = None
        """Why this is not all."""

    def look(self, path: str) -> bool:
        """Notes what is at the path, and returns whether it is a file."""
        is_file = os.path.isfile(path)
        (self.files if is_file else self.folders if os.path.isdir(path) else self.absences).add(path)
        return is_file

    def run(self, program: str, folder: str) -> None:
        self.files.add(os.path.join(folder, program)) if "/" in program else self.programs.add(program)

    def program_files(self) -> list[str]:
        return [path for name in self.programs if (path := shutil.which(name))]

    def tell(self, build: Build) -> None:
        for path in self.files:
            build.depends_on_file(path)
        for path in _condensed(self.absences):
            build.depends_on_absence(path)
        for path in self.folders:
            build.depends_on_listing(path)
        for name in self.programs:
            build.depends_on_program(name)

    @classmethod
    def union(cls, parts: Iterable[Reads]) -> Reads:
        whole = cls()
        for part in parts:
            whole.files |= part.files
            whole.absences |= part.absences
            whole.folders |= part.folders
            whole.programs |= part.programs
            whole.pinned |= part.pinned
            whole.doubt = whole.doubt or part.doubt
        return whole

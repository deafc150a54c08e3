"""A ninja build that runs once among processes and machines."""

from __future__ import annotations

import functools
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path

from ..._cache.log import warn
from ..._cached.facts import stamp
from ..._keys.walker import digest
from ..claims import Claim, Entries
from ..libraries import install, write
from .commands import WITHOUT_COMPILER_CACHES, Command, UnknownError, split
from .reads import Reads
from .recipe import FINGERPRINT_SIZE, Folders, Recipe, label

_PREFIX = "".join(f"{name}={value} " for name, value in WITHOUT_COMPILER_CACHES.items())
_RULE = re.compile(rb"^([ \t]+command[ \t]*=[ \t]*)(?:%s)?" % _PREFIX.encode(), re.MULTILINE)


class _Output:
    """A command's output in the build folder, with a record of what it was made from.

    Ninja sees neither a shadowing header nor a variable. So an output stays only if its record is of the same reads.
    """

    def __init__(self, command: Command, reads: Reads) -> None:
        self._path, self._record = command.output, Path(f"{command.output}.kilncache")
        files = [(path, stamp(path)) for path in sorted([*reads.files, *reads.program_files()])]
        self._inputs = None if reads.doubt else digest([command.plan, files, sorted(reads.absences)])

    def _state(self) -> str:
        return f"{self._inputs} {stamp(self._path)}"

    def remove_if_stale(self) -> None:
        if not (self._inputs and self._record.exists() and self._record.read_text() == self._state()):
            Path(self._path).unlink(missing_ok=True)

    def record(self) -> None:
        self._record.write_text(self._state())


class NinjaBuild:
    """The making of the default target of the build.ninja in `folder`. The caller has a lock on the folder.

    The entry is the build's fingerprint and then the target. Its key starts with the fields of `name`. `covered` and
    `libraries` are as for `Recipe`. With `will_load`, a target that this process cannot load is built again.
    """

    def __init__(
        self,
        entries: Entries,
        name: dict[str, str],
        folder: str | Path,
        *,
        covered: Folders = (),
        libraries: Folders = (),
        will_load: bool = False,
    ) -> None:
        self._entries, self._name, self._folder = entries, name, os.path.abspath(folder)
        self._covered, self._libraries = tuple(covered), tuple(libraries)
        self._place = install if will_load else write
        listed = subprocess.run(["ninja", "-t", "commands"], cwd=self._folder, capture_output=True)
        self._lines = [line.removeprefix(_PREFIX) for line in os.fsdecode(listed.stdout).splitlines()]
        self._fingerprint: bytes | None = None
        """Of the target that is in place. It is empty for one that was left to ninja."""

    def run(self, run_ninja: Callable[[], object]) -> None:
        """Puts the target in its place: from a store, or else by `run_ninja`."""
        try:
            recipe = self._recipe()
        except UnknownError as error:
            recipe, reason = None, str(error)
        if recipe is None:
            run_ninja()
            warn(f"{label(self._name)} is left to ninja: {reason}")
            self._fingerprint = b""
            return
        target = Path(recipe.commands[-1].output)
        with self._entries.claim() as claim:
            loaded = recipe.load(claim, self._name, functools.partial(self._install, target))
            self._fingerprint = loaded or self._build(target, recipe, claim, run_ninja)

    def is_outdated(self) -> bool:
        """Whether `run` has failed, or something that it is known to have read has changed since."""
        if not self._fingerprint:
            return self._fingerprint is None
        try:
            recipe = self._recipe()
        except UnknownError:
            return True
        now = recipe.get(self._entries, self._name) or recipe.fingerprint(Reads.union(recipe.follow()))
        return not now.startswith(self._fingerprint)

    def _recipe(self) -> Recipe:
        if not self._lines:
            raise UnknownError("ninja lists no commands")
        commands: list[Command] = []
        for line in self._lines:
            commands.append(Command(split(line, self._folder), self._folder, {each.output for each in commands}))
        return Recipe(commands, self._covered, self._libraries)

    def _has_key(self, key: object) -> bool:
        try:
            return self._recipe().key == key
        except UnknownError:
            return False

    def _install(self, target: Path, entry: bytes) -> bytes:
        if len(entry) <= FINGERPRINT_SIZE:
            raise ValueError("the entry has no target")
        self._place(entry[FINGERPRINT_SIZE:], target)
        os.utime(target, (1, 1))  # Older than any object, so that ninja never takes it for its own work.
        return entry[:FINGERPRINT_SIZE]

    def _build(self, target: Path, recipe: Recipe, claim: Claim, run_ninja: Callable[[], object]) -> bytes:
        """Returns the fingerprint."""
        parts = recipe.follow()
        outputs, reads = [*map(_Output, recipe.commands, parts)], Reads.union(parts)
        fingerprint = recipe.fingerprint(reads)
        target.unlink(missing_ok=True)
        for output in outputs:
            output.remove_if_stale()
        rules = Path(self._folder, "build.ninja")
        rules.write_bytes(_RULE.sub(rb"\1" + _PREFIX.encode(), rules.read_bytes()))

        run_ninja()

        for output in outputs:
            output.record()
        if doubt := reads.doubt or (not self._has_key(recipe.key) and "its commands changed during the build"):
            warn(f"{label(self._name)} is not stored: {doubt}")
        elif claim.ticket is not None:
            recipe.tell(claim.ticket, reads)
            claim.publish(lambda: fingerprint + target.read_bytes())
        return fingerprint

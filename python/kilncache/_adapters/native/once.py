"""One command of a compiler, which runs once among processes and machines."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Callable, Sequence
from pathlib import Path

from ..._cache.log import warn
from ..._cached.facts import stamp
from ..claims import Entries
from ..libraries import write
from .commands import Command, UnknownError, operands
from .recipe import Folders, Recipe, label

# An entry is this header, the messages, the dependency file and the output. The header has whether the output is
# executable, and the sizes of the three.
_HEADER = struct.Struct("<?QQQ")
# With these a compiler makes further files, or none.
_OTHER_OUTPUTS = re.compile(
    r"-E|-M|-MM|-MJ.*|-###|-?-(dryrun|keep|save-temps|serialize-diagnostics|time|optf|options-file)(=.*)?|-aux-info.*"
    r"|-f(syntax-only|stack-usage|dump-|time-trace|callgraph-info|opt-info.*=|save-optimization|diagnostics-.*-file).*"
    r"|-Wp,-M.*|-Wa,(.*,)?-(a\w*=|-MD).*|-Wl,(.*,)?--?(Map|dependency-file|out-implib).*|-Xlinker|-Xassembler"
)
_OTHER_OUTPUT_VARIABLES = ("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES")


def has_other_outputs(words: Sequence[str]) -> bool:
    return any(map(_OTHER_OUTPUTS.fullmatch, words)) or any(map(os.environ.get, _OTHER_OUTPUT_VARIABLES))


def _as_in_make(path: bytes) -> bytes:
    return re.sub(rb"([ \t#])", rb"\\\1", path).replace(b"$", b"$$")


class _Compile:
    def __init__(self, command: Command, libraries: Folders) -> None:
        if len(command.sources) != 1 or has_other_outputs(command.words[1:]):
            raise UnknownError("it does not make one output from one source")
        self._output, self.source = Path(command.output), command.path(command.sources[0])
        self._source_stamp = stamp(self.source)
        # Libraries generate the source in a folder with a random name.
        self.recipe = Recipe([command], libraries=libraries, roots=[os.path.dirname(self.source)])

        self._depfile: Path | None = None
        self.fields: dict[str, str] = {}
        if {"-MD", "-MMD"} & {*command.asides}:
            named = [*operands(command.asides, "-MF")]
            self._depfile = Path(command.path(named[-1])) if named else self._output.with_suffix(".d")
            self.fields["depfile"] = " ".join(map(self.recipe.portable, command.asides))  # It names the output.
        self._stamps = {str(path): stamp(str(path)) for path in (self._output, self._depfile) if path}

    def doubt(self) -> str | None:
        """Why what the compiler has left is no entry."""
        if unwritten := [path for path, before in self._stamps.items() if stamp(path) in (before, None)]:
            return f"the compiler did not write {unwritten[0]}"
        return None if stamp(self.source) == self._source_stamp else "its source changed during the build"

    def save(self, messages: bytes) -> bytes:
        depfile = self._depfile.read_bytes() if self._depfile else b""
        parts = self._portable(messages, bytes), self._portable(depfile, _as_in_make), self._output.read_bytes()
        return b"".join([_HEADER.pack(bool(self._output.stat().st_mode & 0o100), *map(len, parts)), *parts])

    def load(self, entry: bytes) -> bytes:
        is_executable, *sizes = _HEADER.unpack_from(entry)
        messages, depfile, output = struct.unpack("{}s{}s{}s".format(*sizes), entry[_HEADER.size :])
        write(output, self._output, is_executable=is_executable)
        if self._depfile:
            write(self._local(depfile, _as_in_make), self._depfile, is_executable=False)
        return self._local(messages, bytes)

    def _portable(self, text: bytes, spell: Callable[[bytes], bytes]) -> bytes:
        numbers = {spell(os.fsencode(root)): number for number, root in enumerate(self.recipe.roots)}
        longest_first = b"|".join(map(re.escape, sorted(numbers, key=len, reverse=True)))
        return re.sub(rb"(?<![\w./])(%s)(?=/)" % longest_first, lambda root: b"\1%d\2" % numbers[root[1]], text)

    def _local(self, text: bytes, spell: Callable[[bytes], bytes]) -> bytes:
        return re.sub(rb"\x01(\d+)\x02", lambda number: spell(os.fsencode(self.recipe.roots[int(number[1])])), text)


def run_once(
    entries: Entries,
    name: dict[str, str],
    words: Sequence[str],
    folder: str,
    run: Callable[[], bytes],
    libraries: Folders = (),
) -> bytes:
    """Puts the command's output in its place, from a store or else by `run`, and returns the compiler's messages.

    `run` runs the command in `folder`, and raises if that fails. The key starts with the fields of `name`.
    `libraries` is as for `Recipe`.
    """
    try:
        compile = _Compile(Command(words, folder), libraries)
    except UnknownError as error:
        compile, reason = None, str(error)
    if compile is None:
        messages = run()
        warn(f"{label(name)} is not stored: {reason}")
        return messages
    with entries.claim() as claim:
        if (loaded := compile.recipe.load(claim, name | compile.fields, compile.load)) is not None:
            return loaded
        (reads,) = compile.recipe.follow()
        messages = run()
        if doubt := reads.doubt or compile.doubt():
            warn(f"{label(name)} is not stored: {doubt}")
        elif claim.ticket is not None:
            reads.files.discard(compile.source)  # The key has its content, wherever it lies.
            compile.recipe.tell(claim.ticket, reads)
            claim.publish(lambda: compile.save(messages))
        return messages

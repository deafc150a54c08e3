"""A compiler's command line, and the programs that its driver would run for it."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from ..._cached.compilers import LAUNCHERS, SEARCH_VARIABLES, SOURCE

# These caches miss some of what is followed here, such as a new header that shadows another.
WITHOUT_COMPILER_CACHES = {"CCACHE_DISABLE": "1", "SCCACHE_RECACHE": "1"}

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|`[^`]*`|\$\([^()]*\)""")
# With these a compiler reads or writes files that it does not name, or hides its includes.
_NOT_FOLLOWED = re.compile(
    r"-f(profile-(use|arcs|generate|instr|sample)|auto-profile|branch-probabilities|test-coverage|modules|module-file"
    r"|cuda-is-device|sycl|openmp-targets|plugin|pass-plugin).*|-gsplit-dwarf.*|-split-dwarf-file|-ivfsoverlay|-I-|-P"
)
_SHORT = {
    "--compile": "-c",
    "--cubin": "-cubin",
    "--define-macro": "-D",
    "--dependency-output": "-MF",
    "--dependency-target-name": "-MT",
    "--fatbin": "-fatbin",
    "--generate-dependencies": "-M",
    "--generate-dependencies-with-compile": "-MD",
    "--generate-dependency-targets": "-MP",
    "--generate-nonsystem-dependencies": "-MM",
    "--generate-nonsystem-dependencies-with-compile": "-MMD",
    "--include-path": "-I",
    "--output-file": "-o",
    "--preprocess": "-E",
    "--ptx": "-ptx",
    "--system-include": "-isystem",
}
# These name an output, ask for a dependency file or say how many threads to use. None changes what is compiled.
_ASIDE = re.compile(r"-MM?D|-MP|-M[FTQ].+")
_ASIDE_WITH_VALUE = ("-o", "-MF", "-MT", "-MQ", "--threads")
_MOST_RESPONSE_FILES = 100


class UnknownError(Exception):
    """There is no telling what a build reads. The message says why."""


def operands(words: Sequence[str], *flags: str) -> Iterator[str]:
    """The values of these flags, whether joined to them or in the next word."""
    for word, following in zip(words, [*words[1:], ""], strict=True):
        for flag in flags:
            if word.startswith(flag):
                yield word.removeprefix(flag).removeprefix("=") or following


def split(line: str, folder: str) -> list[str]:
    """The words that a shell makes of one simple command."""
    if re.search(r"[;&|<>()\n]", _QUOTED.sub("", line)):
        raise UnknownError(f"this is more than one command: {line}")
    done = subprocess.run(["/bin/sh", "-c", f"printf '%s\\0' {line}"], cwd=folder, capture_output=True)
    if done.returncode:
        raise UnknownError(f"the shell cannot read this command: {line}")
    return os.fsdecode(done.stdout).split("\0")[:-1]


def _expanded(words: Iterable[str], folder: str) -> list[str]:
    """With the words of each response file in its place."""
    words = list(words)
    for _ in range(_MOST_RESPONSE_FILES):
        if (at := next((at for at, word in enumerate(words) if word.startswith("@")), None)) is None:
            return words
        try:
            words[at : at + 1] = shlex.split(os.fsdecode(Path(folder, words[at][1:]).read_bytes()))
        except (OSError, ValueError) as error:
            raise UnknownError(f"{words[at]} cannot be read: {error}") from None
    raise UnknownError(f"a command has over {_MOST_RESPONSE_FILES} response files")


def in_short(words: Iterable[str]) -> list[str]:
    """With one spelling of the flags that are read here."""
    short = []
    for word in words:
        flag, has_value, value = word.partition("=")
        short += [_SHORT[flag], value] if has_value and flag in _SHORT else [_SHORT.get(word, word)]
    return short


def _set_aside(words: Iterable[str]) -> tuple[list[str], list[str]]:
    kept: list[str] = []
    asides: list[str] = []
    for word in (rest := iter(words)):
        if word in _ASIDE_WITH_VALUE:
            asides += word, next(rest, "")
        else:
            (asides if _ASIDE.fullmatch(word) or word.partition("=")[0] in _ASIDE_WITH_VALUE else kept).append(word)
    return kept, asides


class Command:
    """One run of gcc, clang or nvcc in `folder`. `made` has the files that earlier commands make, by absolute path.

    The driver's plan shows what no command line does: the compiler behind a wrapper and the flags that it adds,
    the effect of specs and configuration files, and the meaning of `-march=native`.
    """

    def __init__(self, words: Sequence[str], folder: str, made: Collection[str] = ()) -> None:
        self.folder, self._made = folder, made
        self.words = in_short(_expanded(words[1:] if os.path.basename(words[0]) in LAUNCHERS else words, folder))
        if "-o" not in self.words[:-1]:
            raise UnknownError(f"{self.words[0]} is not run as a compiler")
        self.output = self.path(self.words[self.words.index("-o") + 1])
        self._arguments, self.asides = _set_aside(self.words[1:])
        self.sources = [word for word in self._arguments if SOURCE.fullmatch(word)]
        self.is_nvcc = "nvcc" in os.path.basename(self.words[0])
        self.links = not self.is_nvcc and not {"-c", "-S", "-E"} & {*self.words}
        self.is_for_device = self.is_nvcc and bool({"-cubin", "-fatbin", "-ptx"} & {*self.words})
        self.version = ""
        self.plan: list[list[str]] = []
        self.hosts: list[Command] = []
        """The commands with which nvcc preprocesses."""
        self.settings: dict[str, str] = {}
        """The variables that nvcc sets."""

        with contextlib.suppress(ValueError):  # An answer that cannot be split into words leaves no plan or no version.
            self._ask_nvcc() if self.is_nvcc else self._ask_driver()
        if not self.plan or not self.version:
            raise UnknownError(f"{self.words[0]} does not answer as gcc, clang or nvcc does")
        if flag := next((word for step in self.plan for word in step if _NOT_FOLLOWED.fullmatch(word)), None):
            raise UnknownError(f"the files of {flag} cannot be followed")

    def path(self, name: str) -> str:
        """A `..` stays, since another checkout's may lead elsewhere."""
        return str(Path(self.folder, name))

    def search_folders(self) -> list[str]:
        """Those that the user has named, in flags or in variables."""
        named = [*operands(self.words, "-I", "-isystem", "-iquote", "-idirafter", "-L")]
        listed = [each for name in SEARCH_VARIABLES if name in os.environ for each in os.environ[name].split(":")]
        return [*map(self.path, named + listed)]

    def toolchain(self) -> str | None:
        """The folder that holds the driver's `bin` and its compiler, unless it is the system's."""
        prefix = Path(self.path(shutil.which(self.words[0]) or self.words[0])).resolve().parent.parent
        programs = (Path(self.path(step[0])).resolve() for step in self.plan if "/" in step[0])
        has_compiler = any(program.is_relative_to(prefix) for program in programs)
        return str(prefix) if has_compiler and str(prefix) not in ("/", "/usr", "/usr/local") else None

    def arguments(self, stand_in: str = "", replaced: Collection[str] = ()) -> list[str]:
        """Without the asides. `stand_in` takes the place of `replaced` and of the `made` files."""
        return [
            stand_in if stand_in and (word in replaced or self.path(word) in self._made) else word
            for word in self._arguments
        ]

    @contextlib.contextmanager
    def scratch(self) -> Iterator[tuple[str, str]]:
        """A temporary folder, and an empty archive in it, which any linker takes in place of an object."""
        with tempfile.TemporaryDirectory() as folder:
            (archive := Path(folder, "empty.a")).write_bytes(b"!<arch>\n")
            yield folder, str(archive)

    def run(self, *arguments: str, scratch: str | None = None) -> subprocess.CompletedProcess[bytes]:
        variables = os.environ | WITHOUT_COMPILER_CACHES | {"LC_ALL": "C"} | ({"TMPDIR": scratch} if scratch else {})
        words = [self.words[0], *arguments]
        try:
            done = subprocess.run(words, cwd=self.folder, env=variables, stdin=subprocess.DEVNULL, capture_output=True)
        except OSError as error:
            raise UnknownError(f"{words[0]} cannot be run: {error}") from None
        if done.returncode:
            error_line = re.search(r".*error:.*|.*\Z", os.fsdecode(done.stderr).strip())
            raise UnknownError(f"{words[0]} does not say what it reads: {error_line and error_line[0]}")
        return done

    def _ask(self, flag: str) -> list[str]:
        with self.scratch() as (scratch, archive):
            said = self.run(flag, *self.arguments(archive), "-o", f"{scratch}/output", scratch=scratch).stderr
        return re.sub(rf"(?:{re.escape(scratch)}/|tmpxft_)[^\s\"]*", "<temporary>", os.fsdecode(said)).splitlines()

    def _ask_driver(self) -> None:
        # `-march=native` gives the cache sizes of the core that the driver happens to run on. They change no result.
        lines = [re.sub(r"(l\d-cache-size=)\d+", r"\1", line) for line in self._ask("-###")]
        self.version = next((line.strip() for line in lines if line.startswith("gcc version ")), "".join(lines[:1]))
        steps = (line.replace("\\$", "$") for line in lines if line.startswith(" ") and line != " (in-process)")
        self.plan = [*map(shlex.split, steps)]

    def _ask_nvcc(self) -> None:
        for line in (line[3:] for line in self._ask("--dryrun") if line.startswith("#$ ")):
            if setting := re.match(r"(\w+)=(.*)", line):
                self.settings[setting[1]] = setting[2]
            elif not line.startswith(("-- ", "rm ")):
                program, *arguments = shlex.split(line)
                program = re.sub(r"\$(\w+)", lambda name: self.settings.get(name[1], ""), program)
                own = shutil.which(program, path=f"{self.settings.get('CICC_PATH')}:{self.settings.get('_HERE_')}")
                self.plan.append([own or program, *arguments])
        self.hosts = [Command(step, self.folder) for step in self.plan if "-E" in step]
        if not self.hosts or any(os.path.basename(step[0]) == "nvlink" for step in self.plan):
            raise UnknownError("a link by nvcc cannot be followed")
        self.version = "nvcc " + ".".join(
            each.partition("=")[2] for each in operands(self.hosts[0].words, "-D__CUDACC_VER_")
        )

"""What a program that a build starts will read, as far as its command line and its sources say."""

import glob
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from typing import Any

from . import compilers
from .checkout import installed_part
from .recording import Recording

_SHELLS = ("sh", "bash", "dash", "zsh")
# These run a program that is one of their arguments.
_LAUNCHERS = (*compilers.LAUNCHERS, "env", "exec", "nice", "time", "timeout", "xargs")
_BEFORE_OUTPUTS = ("-o", "-MF", "--output", "--out", ">", ">>", ">&", "&>")
_BEFORE_FOLDERS = ("-I", "-isystem", "-iquote", "-idirafter")
_HEADERS_AND_KERNELS = (".cl", ".cuh", ".h", ".hip", ".hpp")
_COMPILERS_READ = (*compilers.VARIABLES, "SOURCE_DATE_EPOCH", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_VARIABLE = re.compile(r"""(?:\$[{(]?|(?:environ|getenv)(?:\.get)?[\[(]["'])([A-Za-z]\w*|_\w+)""")
_INCLUDE = re.compile(r"""^\s*#\s*(?:include\w*|embed)\s*(["<])([^">\n]+)""", re.M)
_LARGEST_SCRIPT = 1 << 20


def start(recording: Recording, program: Any, arguments: Any, cwd: Any = None, env: Any = None) -> None:
    """Takes the arguments of the audit event `subprocess.Popen`."""
    words = [os.fsdecode(each) for each in (program, *list(arguments)[1:])]
    variables = os.environ if env is None else {os.fsdecode(name): os.fsdecode(each) for name, each in env.items()}
    recording.survey(os.fsdecode(cwd or "."))
    if cwd:
        recording.name(os.fsdecode(cwd))
    _Command(recording, os.fsdecode(cwd or ""), variables).run(words)


class _Command:
    def __init__(self, recording: Recording, folder: str, variables: Mapping[str, str]) -> None:
        self._recording, self._folder, self._variables = recording, folder, variables

    def run(self, words: list[str]) -> None:
        name = os.path.basename(words[0])
        if name == "cd" and words[1:]:
            self._folder = self._path(words[1])
            self._recording.survey(self._folder)
            return
        self._program(words[0])
        if name in _SHELLS and (flags := [word for word in words[1:-1] if re.fullmatch(r"-[a-z]*c[a-z]*", word)]):
            self._script(words[words.index(flags[0]) + 1])
        elif name in _LAUNCHERS:
            rest = [at for at, word in enumerate(words) if at and not re.match(r"-|\d|\w+=", word)]
            if rest:
                self.run(words[rest[0] :])
        else:
            self._arguments(words[1:])

    def _path(self, word: str) -> str:
        return os.path.join(self._folder, word)

    def _program(self, name: str) -> None:
        search = self._variables.get("PATH", os.defpath)
        found = self._path(name) if "/" in name else shutil.which(name, path=search)
        if "/" not in name and search == os.environ.get("PATH", os.defpath):
            self._recording.build.depends_on_program(name)
        elif found:
            self._recording.read(found)
        if found and (text := _text_of(found)).startswith("#!"):
            self._read_variables(text)

    def _script(self, text: str) -> None:
        self._read_variables(text)
        lexer = shlex.shlex(os.path.expandvars(text), posix=True, punctuation_chars="();<>|&`\n")
        lexer.whitespace, lexer.whitespace_split = " \t", True
        try:
            tokens = list(lexer)
        except ValueError:  # The shell may still understand it.
            tokens = text.split()
        words: list[str] = []
        for token in [*tokens, ";"]:
            if token and not token.strip("();|&`\n"):
                if words:
                    self.run(words)
                words = []
            elif words or not re.match(r"\w+=|(if|then|else|do|while|!|\{)$", token):
                words += self._expand(token)

    def _expand(self, word: str) -> list[str]:
        if not re.search(r"[*?]", word):
            return [os.path.expanduser(word)]
        for folder in glob.glob(self._path(os.path.dirname(word)) or "."):
            self._recording.list(folder)
        return glob.glob(word, root_dir=self._folder or None) or [word]

    def _arguments(self, words: list[str]) -> None:
        folders, libraries, sources = [], [], []
        for before, word in _with_options(words):
            path = self._path(word)
            if before in _BEFORE_FOLDERS:
                folders.append(path)
            elif before == "-L":
                libraries.append(path)
            elif before != "-l" and word:
                self._recording.name(path, is_output=before in _BEFORE_OUTPUTS)
                if before not in _BEFORE_OUTPUTS and (
                    compilers.SOURCE.fullmatch(word) or word.endswith(_HEADERS_AND_KERNELS)
                ):
                    sources.append(path)
                elif word.endswith((".sh", ".py")) or before == "-c":
                    self._read_variables(_text_of(path) or word)
        for name in (word for before, word in _with_options(words) if before == "-l"):
            for path in (f"{folder}/lib{name}{suffix}" for folder in libraries for suffix in (".so", ".a")):
                self._recording.read(path)
        if sources:
            for name in _COMPILERS_READ:
                self._recording.read_variable(name)
                if name.endswith(("CPATH", "INCLUDE_PATH")):
                    folders += map(self._path, filter(None, self._variables.get(name, "").split(":")))
            self._follow_includes(sources, folders)

    def _follow_includes(self, pending: list[str], folders: list[str]) -> None:
        """Every `#include` counts, whatever condition it stands under. The system's own headers are not searched."""
        seen = set()
        while pending:
            source = pending.pop()
            for quote, name in _INCLUDE.findall(_text_of(source, -1)):
                for folder in [os.path.dirname(source)] * (quote == '"') + folders:
                    self._recording.read(path := os.path.join(folder, name))
                    if os.path.isfile(path):
                        if (real := os.path.realpath(path)) not in seen and installed_part(real) is None:
                            seen.add(real)
                            pending.append(path)
                        break

    def _read_variables(self, script: str) -> None:
        for name in _VARIABLE.findall(script):
            self._recording.read_variable(name)


def _with_options(words: list[str]) -> Iterator[tuple[str, str]]:
    """Each word that may be a path, after the option that it belongs to."""
    for before, word in zip(["", *words], words, strict=False):
        if joined := re.fullmatch(r"(-[ILlo]|-isystem|-iquote|@|--?[\w-]+=|\w+=)(.+)", word):
            yield joined[1].rstrip("="), joined[2]
        elif word[:1] not in ("-", "<", ">"):
            yield before, word


def _text_of(path: str, most: int = _LARGEST_SCRIPT) -> str:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with open(path, encoding="latin-1") as file:
        return file.read(most)

"""What one build of a followed function reads and makes, and how that becomes its entry's dependencies."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import itertools
import os
import stat
import threading
import time
from collections.abc import Callable, Container, Iterator, Set
from typing import Any, NamedTuple

from .._cache.cache import Cache
from .._cache.ticket import Build, Ticket
from . import compilers, facts
from .checkout import Checkout, installed_part
from .facts import stamp

#: Code that mentions none of these hardly reads a file or a variable.
READING = frozenset(
    "Popen check_output environ exists fromfile getenv glob is_file isfile iterdir listdir load loadtxt open "
    "read_bytes read_csv read_text rglob scandir subprocess system walk".split()
)
# A tick of the file system's clock, with room for a busy machine.
_RECENT_NS = 100_000_000
_numbers = itertools.count()

#: The builds that this thread or task is part of, innermost last.
recordings: contextvars.ContextVar[tuple[Recording, ...]] = contextvars.ContextVar("recordings", default=())


@contextlib.contextmanager
def part_of(builds: tuple[Recording, ...]) -> Iterator[None]:
    """With no builds, for kilncache's own work."""
    outer = recordings.set(builds)
    try:
        yield
    finally:
        recordings.reset(outer)


def guard_for(checkout: Checkout | None) -> Callable[[bytes], bool]:
    def guard(data: bytes) -> bool:
        builds = recordings.get()
        with part_of(()):
            found = facts.holding(data, checkout)
            for each in builds if found else ():  # The library passes all else on to outer builds, but no guard.
                each.inherit(*found)  # type: ignore[misc]
        return found is not None

    return guard


class _Named(NamedTuple):
    """A path that a program is given."""

    path: str
    before: object
    is_output: bool

    def was_written(self, whole: str) -> bool:
        """A change to any other file may be somebody else's, or an edit in place. Either way the file is an input."""
        return (self.before is None or self.is_output) and self.before != stamp(whole)


class Recording:
    """Paths are given as the build spelled them, since a relative one means something else to each reader."""

    def __init__(self, build: Build, checkout: Checkout | None, names: Set[str], *, is_stored: bool) -> None:
        self.build, self.is_open = build, True
        #: The globals and attributes that its code uses.
        self.names = names
        #: Why the result must not be kept.
        self.doubt = ""
        self.is_tied = False
        self._checkout, self._is_stored, self._started = checkout, is_stored, time.time_ns()
        self._has_moved, self._excluded = False, "\0"
        # By their absolute paths.
        self._made: set[str] = set()
        self._read: dict[str, str] = {}
        self._absent: dict[str, str] = {}
        self._listed: dict[str, str] = {}
        self._named: dict[str, _Named] = {}
        self._given: dict[str, str] = {}
        self._read_back: dict[str, str] = {}
        self._recent: dict[str, object] = {}
        self._surveyed: dict[str, set[str]] = {}
        self._workplaces: set[str] = set()
        self._facts: dict[facts.Fact, object] = {}
        self._variables: dict[str, str | None] = {}
        self._own_variables: set[str] = set()
        # Builds inside this one, which leave it their dependencies: for other threads, and for `_await_tick`.
        self._helpers: dict[threading.Thread | None, Ticket[None]] = {}

    # ---- Files ----

    def read(self, path: str) -> None:
        path, whole = self._locate(path)
        if whole in self._read or self._is_installed(whole):
            return
        if self._is_made(whole):
            self._read_back[whole] = path
            if not self._is_made(real := os.path.realpath(whole)):
                self.read(real)
            return
        if (found := self._find(path, whole)) is None:
            return
        if stat.S_ISDIR(found.st_mode) or whole.startswith("/dev/"):
            self.learn("kind", path)
        elif self._is_output(whole, found):
            self.make(path)
            self._read_back[whole] = path
        else:
            self._await_tick(whole)
            self._depend_on(path, whole)

    def look_at(self, path: str, *kinds: str) -> None:
        path, whole = self._locate(path)
        if not self._is_made(whole) and not self._is_installed(whole):
            if ("link" in kinds and os.path.islink(path)) or self._find(path, whole):
                for kind in kinds:
                    self.learn(kind, path)

    def list(self, folder: str) -> None:
        folder, whole = self._locate(folder)
        if whole in self._listed or self._is_made(whole) or self._is_installed(whole):
            return
        if os.path.isdir(folder):
            self._await_tick(whole)
            self._listed[whole] = folder
            if whole not in self._recent:
                self.build.depends_on_listing(folder)
        else:
            self.look_at(folder, "kind")

    def name(self, path: str, *, is_output: bool = False) -> None:
        """A program is given the path. What it then does to the file says what it is."""
        path, whole = self._locate(path)
        if os.path.isdir(path):
            self._workplaces.add(whole)
            self.survey(whole)
        elif self._is_made(whole):
            self.read(path)
        elif not self._is_installed(whole) and _may_be_a_path(path):
            self._await_tick(whole)
            self._named.setdefault(whole, _Named(path, stamp(path), is_output))
            self._workplaces.add(os.path.splitext(os.path.basename(path))[0])
            self.survey(os.path.dirname(whole))

    def survey(self, folder: str) -> None:
        """A program is about to run, and may add files to the folder."""
        if (whole := os.path.abspath(folder)) not in self._surveyed:
            with contextlib.suppress(OSError):
                self._surveyed[whole] = set(os.listdir(whole))

    def give(self, path: str) -> None:
        """The function has it as an argument. Native code may read it, which raises no event."""
        if os.path.isfile(path):
            self._await_tick(whole := os.path.abspath(path))
            self._given[whole] = path
        elif os.path.isdir(os.path.dirname(path)) and _may_be_a_path(path) and not os.path.lexists(path):
            if not self._is_installed(whole := os.path.abspath(path)):
                self._named[whole] = _Named(path, None, True)

    def make(self, path: str) -> None:
        """The build writes or removes what is there. If it has read that before, the library finds the change."""
        path, whole = self._locate(path)
        if (named := self._named.get(whole)) and named.before and not named.is_output and named.before == stamp(path):
            self.read(path)
        was_read = whole in self._read or (os.path.isdir(path) and any(f"{whole}/" in each for each in self._read))
        if not was_read and not self._is_made(whole):
            self._made.add(whole)
            if not os.path.islink(path):
                self.build.ignore(path)

    def exclude(self, store: str) -> None:
        """A walk of the folders around a store would list it, and the library changes it with each entry."""
        self._excluded = os.path.abspath(store) + "/"

    def append_to(self, path: str) -> None:
        whole = self._locate(path)[1]
        self._named.pop(whole, None)
        self._given.pop(whole, None)

    def rename(self, source: str, target: str) -> None:
        self.read(source)
        self.make(target)

    def move(self) -> None:
        """The working directory is about to change."""
        self.learn_cwd()
        self._has_moved = True

    def _locate(self, path: str) -> tuple[str, str]:
        return os.path.join(os.getcwd(), path) if self._has_moved else path, os.path.abspath(path)

    def _is_made(self, whole: str) -> bool:
        return _lies_in(self._made, whole)

    def _depend_on(self, path: str, whole: str) -> None:
        self._read[whole] = path
        if whole not in self._recent:
            self.build.depends_on_file(path)

    def _await_tick(self, whole: str) -> None:
        """Comes before a file is first read. Unless the library has waited for the file system's next tick, it takes
        a file that was written just before the build for one that changed during it. So a helper, which does wait,
        depends on such a file."""
        if whole in self._named or whole in self._given or whole in self._recent:
            return
        if (found := stamp(whole)) and 0 <= self._started - found[-1] < _RECENT_NS:
            if None not in self._helpers:
                self._helpers[None] = _helpers().acquire(next(_numbers))
            self._recent[whole] = stamp(whole)

    def _is_installed(self, whole: str) -> bool:
        """Such a file counts by its package's version. Bytecode and the store do not count at all."""
        if (package := installed_part(whole)) and self._is_stored:
            self.learn("package", package)
        return package is not None or "/__pycache__/" in f"{whole}/" or f"{whole}/".startswith(self._excluded)

    def _find(self, path: str, whole: str) -> os.stat_result | None:
        try:
            return os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            if path:
                self._absent.setdefault(whole, path)
        except OSError:
            self.learn("kind", path)
        return None

    def _is_output(self, whole: str, found: os.stat_result) -> bool:
        """Whether a program has written the file. A compiler calls its output after its input, or puts it nearby."""
        if whole in self._named:
            return self._named[whole].was_written(whole)
        if whole in self._absent:
            return True
        folder, name = os.path.split(whole)
        if self._workplaces.isdisjoint((os.path.splitext(name)[0], folder)):
            return False
        is_new = folder in self._surveyed and name not in self._surveyed[folder]
        return is_new or (name.endswith(compilers.PRODUCTS) and found.st_ctime_ns > self._started)

    # ---- All else ----

    def learn(self, kind: str, name: str = "") -> None:
        if (kind, name) not in self._facts:
            self._facts[kind, name] = facts.observe((kind, name))

    def learn_cwd(self) -> None:
        if not self._has_moved:
            self.learn("cwd", os.getcwd())

    def inherit(self, fact: facts.Fact, state: object) -> None:
        if fact[0] == "ancestor":
            self.is_tied = True
        elif fact[0] != "variable" or fact[1] not in self._own_variables:
            self._facts.setdefault(fact, state)

    def read_variable(self, name: str) -> None:
        if name in self._own_variables or (name in facts.SHELLS_OWN and ("names of variables", "") in self._facts):
            return
        if self._variables.setdefault(name, value := os.environ.get(name)) != value:
            self.doubt = f"{name} changed during the build"

    def set_variable(self, name: str) -> None:
        self._own_variables.add(name)

    def take_on_thread(self) -> None:
        """The library passes on what a cached value depends on only to the builds of the thread that looks it up. So
        the calling thread gets a build of its own, which ends on the builder's thread and leaves it all there."""
        if self.is_open and threading.current_thread() not in self._helpers:
            self._helpers[threading.current_thread()] = _helpers().acquire(object())

    # ---- The end ----

    def close(self) -> None:
        """On the builder's thread."""
        self.is_open = False
        try:
            with part_of(()):
                self._settle_files()
        except (OSError, ValueError) as error:
            self.doubt = f"what it reads could not be recorded ({error})"
        finally:
            while self._helpers:
                self._helpers.popitem()[1].abandon()

    def _settle_files(self) -> None:
        for whole, named in list(self._named.items()):
            if named.was_written(whole):
                self.make(named.path)
            elif named.before is None:
                self._absent.setdefault(whole, named.path)
            elif not self._is_made(whole) and (os.path.isfile(whole) or not os.path.exists(whole)):
                self._depend_on(named.path, whole)
        for whole, path in list(self._given.items()):
            if not self._is_made(whole) and not self._is_installed(whole):
                self._depend_on(path, whole)
        for whole, before in list(self._recent.items()):
            build = self._helpers[None] if stamp(whole) == before else self.build
            for paths, tell in (self._read, build.depends_on_file), (self._listed, build.depends_on_listing):
                if whole in paths:
                    tell(whole if self._has_moved else paths[whole])

    def conclude(self, *, is_rooted: bool, serialized: Callable[[], Any]) -> None:
        """`is_rooted` says that the key and the request have the checkout as a root."""
        absent = [path for whole, path in self._absent.items() if not self._is_made(whole)]
        for path in absent:
            self.build.depends_on_absence(path)
        for name, value in self._variables.items():
            if os.environ.get(name) == value and name not in self._own_variables:
                self.build.depends_on_variable(name)
            else:
                self._facts["variable", name] = facts.digest_of(value)

        known = {fact: state for fact, state in list(self._facts.items()) if self._matters(fact)}
        # Had the file been there, the build would have read it as it was.
        for whole, path in self._read_back.items():
            if _lies_in(self._absent, whole) and os.path.isfile(whole):
                known["left", path] = facts.observe(("left", whole))
        paths = [*absent, *self._read.values(), *self._listed.values()]
        paths += [name for kind, name in known if kind in facts.OF_PATHS and (kind != "cwd" or is_rooted)]
        if not all(map(os.path.isabs, paths)):
            known["relative paths", ""] = None
        if checkout := self._checkout:
            if is_rooted:
                known["kind", f"{checkout.root}/."] = facts.observe(("kind", checkout.root))  # For outer builds.
                if ("relative paths", "") in known:  # The library keeps those relative to the root instead.
                    known["cwd", os.getcwd()] = True
            levels = self._levels_that_stay(checkout, paths, serialized if is_rooted else None)
            if levels is not None:
                known["ancestor", str(levels)] = checkout.ancestor(levels)
        for fact, state in known.items():
            self.build.depends_on_guard(facts.encode(fact, state, checkout if is_rooted else None))

    def pass_on_doubt(self) -> None:
        for each in recordings.get():
            each.doubt = each.doubt or self.doubt

    def _matters(self, fact: facts.Fact) -> bool:
        """Not what the build made. Nor the folders above that or the checkout, which resolving a path looks at."""
        kind, name = fact
        if kind not in facts.OF_PATHS or kind == "cwd":
            return True
        whole = os.path.abspath(name)
        is_above = (self._checkout and self._checkout.is_below(name)) or any(f"{whole}/" in each for each in self._made)
        return not self._is_made(whole) and not (is_above and kind in ("kind", "link"))

    def _levels_that_stay(
        self, checkout: Checkout, paths: Any, serialized: Callable[[], bytes | None] | None
    ) -> int | None:
        """How far above the checkout lies the folder that a reader must share. 0 ties the entry."""
        if serialized is None:  # The key does not say how the build came by a path in the checkout.
            spellings = [each for path in paths if os.path.isabs(path) for each in (path, os.path.realpath(path))]
            return 0 if self.is_tied or any(checkout.way_to(each) is not None for each in spellings) else None
        is_tied = (
            self.is_tied
            or any(checkout.may_be_spelled_by(value or "") for value in self._variables.values())
            or any(map(checkout.is_spelled_in_file, self._read))
            or not isinstance(data := serialized(), bytes)
            or checkout.is_named_in(data)
        )
        return 0 if is_tied else checkout.levels_to_share(paths)


def _lies_in(places: Container[str], whole: str) -> bool:
    while whole not in places and (parent := os.path.dirname(whole)) != whole:
        whole = parent
    return whole in places


def _may_be_a_path(word: str) -> bool:
    try:
        os.stat(word)
    except (OSError, ValueError) as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


@functools.cache
def _helpers() -> Cache[None]:
    """Nothing is ever published here, so a build with a plain key always waits for the file system's tick."""
    return Cache("helpers of builds")

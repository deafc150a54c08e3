"""Tells the recordings what their builds do.

Audit events report most of it. For the rest, such as `os.stat` and `os.environ`, a spy stands in while any build runs.
"""

import contextlib
import functools
import importlib.util
import os
import re
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

from .. import _native
from .._cache.store import HostStore
from .._keys.names import look_up
from . import programs
from .checkout import installed_part
from .recording import READING, Recording, part_of, recordings

_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + "/"
# The frames of a build lie above one of this file.
_BUILDER = os.path.join(os.path.dirname(__file__), "decorator.py")
_OWN_WORK = ("kilncache._cache.store", "kilncache._cache.ticket", "kilncache._cache.directory")
# What these modules and functions read, they read for their own ends.
_HOUSEKEEPING = frozenset(
    "importlib.metadata inspect.getabsfile inspect.getframeinfo inspect.getmodule inspect.getsourcefile logging "
    "multiprocessing os.makedirs pathlib.mkdir shutil.rmtree subprocess sysconfig tempfile traceback warnings".split()
)
_VOLATILE = re.compile(r"/proc/(self|thread-self|\d+|meminfo|stat|loadavg|uptime|mounts)\b|/sys/fs/cgroup")
_TIMES = {"getmtime", "getctime", "st_mtime", "st_mtime_ns", "st_ctime", "st_ctime_ns"}


class _Caller:
    """Who does something, from the stack."""

    def __init__(self, start: types.FrameType | None) -> None:
        frames = []
        while start is not None and start.f_code.co_filename != _BUILDER:
            frames += [start] if start.f_globals is not globals() else []
            start = start.f_back
        self.is_import = bool(frames) and frames[0].f_code.co_filename.startswith(("<frozen importlib", "<frozen zip"))
        #: The modules and functions of the standard library that the call went through, and the code that made it.
        self.through: set[str] = set()
        self.code = None
        for frame in frames:
            module, self.code = str(frame.f_globals.get("__name__")), frame.f_code
            if installed_part(self.code.co_filename) != "":
                break
            top = module.partition(".")[0]
            self.through |= {top, module, f"{top}.{self.code.co_name}"}
        #: Whether it is kilncache, or a package that is being imported.
        self.is_outside = any(map(_is_outside, frames))
        self.counts = not (self.is_outside or self.is_import) and self.through.isdisjoint(_HOUSEKEEPING)


def _is_outside(frame: types.FrameType) -> bool:
    code = frame.f_code
    if code.co_name == "<module>":
        return installed_part(code.co_filename) is not None
    if code.co_name in ("get", "put", "remove", "claim") and isinstance(frame.f_locals.get("self"), HostStore):
        return True
    return frame.f_globals.get("__name__") in _OWN_WORK


Note = Callable[..., object]


def _tell(note: Note, /, *args: object, **kwargs: object) -> None:
    if not (builds := [each for each in recordings.get() if each.is_open]):
        return
    with part_of(()):
        caller = _Caller(sys._getframe(1))
        for each in builds:
            try:
                note(each, caller, *args, **kwargs)
            except (TypeError, ValueError):  # Such arguments make the call itself fail.
                pass
            except Exception as error:
                each.doubt = f"what it reads could not be recorded ({error})"


def _path(path: Any, folder: int | None = None) -> str:
    if isinstance(path, int):
        return os.readlink(f"/proc/self/fd/{path}")
    text = os.fsdecode(path)
    return text if folder is None or folder < 0 else os.path.join(_path(folder), text)


# ---- What each event means ----


def _open(recording: Recording, caller: _Caller, file: Any, _: object, flags: int) -> None:
    if isinstance(file, int):
        return
    path = _path(file)
    is_new = flags & os.O_TRUNC or (flags & os.O_CREAT and not os.path.lexists(path))
    if is_new and not caller.is_import and not os.path.isdir(path):
        recording.make(path)
    elif flags & os.O_WRONLY:
        recording.append_to(path)
    elif caller.is_import:
        _import(recording, caller, path)
    elif caller.counts or ("importlib.metadata" in caller.through and not caller.is_outside and installed_part(path)):
        if path == "/proc/cpuinfo":
            recording.learn("cpu")
        elif not _VOLATILE.match(path):
            recording.read(path)


def _import(recording: Recording, caller: _Caller, path: str) -> None:
    """The key has the modules that the code names. This is one of the user's that it found in another way."""
    if path.endswith(".pyc"):
        with contextlib.suppress(ValueError):
            path = importlib.util.source_from_cache(path)
    if not caller.is_outside and installed_part(path) is None and not path.startswith(_OWN_FOLDER):
        recording.read(path)


def _stat(
    recording: Recording, caller: _Caller, path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True
) -> None:
    if not caller.counts or isinstance(path, int) or _VOLATILE.match(path := _path(path, dir_fd)):
        return
    through = {name.rpartition(".")[2] for name in caller.through if "." in name}
    names = set(caller.code.co_names) if caller.code and through <= {"stat", "lstat", "_local"} else set()
    is_users = caller.code is not None and installed_part(caller.code.co_filename) is None
    asks_time = not _TIMES.isdisjoint(through | names)
    if "linecache" in caller.through or (asks_time and not is_users):  # It decides whether to read the file again.
        recording.read(path)
        return
    kinds = ["kind" if follow_symlinks else "link"] + ["mode"] * (is_users and "st_mode" in names)
    if not os.path.isdir(path):
        kinds += ["size"] * ("getsize" in through or "st_size" in names)
        # A caller that takes no field itself hands them all on.
        kinds += ["time"] * (asks_time or (is_users and bool(names) and not any(n[:3] == "st_" for n in names)))
    recording.look_at(path, *kinds)


def _scan(recording: Recording, caller: _Caller, path: Any) -> None:
    if not caller.counts:
        return
    recording.list(folder := _path("." if path is None else path))
    # What the user's code asks of the entries raises no event.
    if not caller.through and caller.code and installed_part(caller.code.co_filename) is None:
        asks = {
            "kinds in": ("is_dir", "is_file", "is_symlink", "st_mode"),
            "sizes in": ("st_size",),
            "times in": _TIMES,
        }
        recording.look_at(folder, *(kind for kind, names in asks.items() if not recording.names.isdisjoint(names)))


def _counted(note: Callable[..., object]) -> Note:
    return lambda recording, caller, *args, **kwargs: caller.counts and note(recording, *args, **kwargs)


def _make_folder(recording: Recording, _: _Caller, path: Any, mode: int, folder: int) -> None:
    if not os.path.lexists(path := _path(path, folder)):
        recording.make(path)


def _start(recording: Recording, caller: _Caller, *command: Any) -> None:
    if not caller.is_outside and caller.through.isdisjoint(("platform", "ctypes", "uuid", "multiprocessing")):
        programs.start(recording, *command)


def _fork(recording: Recording, *_: object, **__: object) -> None:
    if not recording.names.isdisjoint(READING):
        recording.doubt = "it runs code in another process, where its reads are not seen: use threads, or pass compat="


_EVENTS: dict[str, Note] = {
    "open": _open,
    "os.listdir": _counted(lambda recording, path: recording.list(_path("." if path is None else path))),
    "os.scandir": _scan,
    "os.mkdir": _make_folder,
    "os.remove": lambda recording, _, path, folder: recording.make(_path(path, folder)),
    "shutil.rmtree": lambda recording, _, path, folder=None: recording.make(_path(path, folder)),
    "os.rename": lambda recording, caller, source, target, *folders: (
        caller.is_import or recording.rename(*map(_path, (source, target), folders))
    ),
    "os.link": lambda recording, _, source, target, *folders: recording.rename(*map(_path, (source, target), folders)),
    "os.chdir": lambda recording, *_: recording.move(),
    "os.putenv": lambda recording, _, name, value: recording.set_variable(os.fsdecode(name)),
    "os.unsetenv": lambda recording, _, name: recording.set_variable(os.fsdecode(name)),
    "subprocess.Popen": _start,
    "os.system": lambda recording, caller, command: _start(recording, caller, "/bin/sh", ["sh", "-c", command]),
    "os.posix_spawn": _counted(lambda recording, path, words, env: programs.start(recording, path, words, None, env)),
    "os.fork": _fork,
    "sqlite3.connect": _counted(lambda recording, name: [recording.name(_path(name) + end) for end in ("", "-wal")]),
    "ctypes.dlopen": _counted(lambda recording, name: "/" in _path(name) and recording.read(_path(name))),
    "kilncache.Directory": lambda recording, _, path: recording.make(_path(path)),
}
_HANDLERS = {event: functools.partial(_tell, note) for event, note in _EVENTS.items()}


# ---- Spies ----


class _BuiltIn:
    """Like the function that it stands for, it does not bind as a method, and is found in `os.supports_fd`."""

    def __init__(self, note: Note, original: Any) -> None:
        self._note, self.__wrapped__, self.__name__ = note, original, original.__name__

    def __call__(self, *args: object, **kwargs: object) -> object:
        if recordings.get():
            _tell(self._note, *args, **kwargs)
        return self.__wrapped__(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


def _function(note: Note) -> Callable[[Any], object]:
    return functools.partial(_BuiltIn, note)


def _method(note: Note) -> Callable[[Any], object]:
    def spy_on(original: Any) -> object:
        @functools.wraps(original)
        def spy(self: object, /, *args: object, **kwargs: object) -> object:
            if recordings.get():
                _tell(note, *args, **kwargs)
            return original(self, *args, **kwargs)

        return spy

    return spy_on


def _run_as_part_of(builds: tuple[Recording, ...], fn: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
    builds[-1].take_on_thread()
    with part_of(builds):
        return fn(*args, **kwargs)


def _spy_on_start(original: Any) -> object:
    def start(thread: threading.Thread) -> None:
        if builds := recordings.get():
            own = thread.run

            def run() -> None:
                vars(thread).pop("run", None)
                _run_as_part_of(builds, own)

            vars(thread)["run"] = run
        original(thread)

    return start


def _spy_on_submit(original: Any) -> object:
    def submit(pool: object, fn: Callable[..., Any], /, *args: object, **kwargs: object) -> object:
        builds = recordings.get()
        with part_of(()):  # A thread that the pool starts now will work for others too.
            return original(pool, functools.partial(_run_as_part_of, builds, fn) if builds else fn, *args, **kwargs)

    return submit


def _open_in_folder(recording: Recording, caller: _Caller, path: Any, flags: int, *_: int, dir_fd: Any = None) -> None:
    if dir_fd is not None:  # The audit event leaves the folder out.
        _open(recording, caller, _path(path, dir_fd), None, flags)


def _read_environment(recording: Recording) -> None:
    recording.learn("names of variables")
    for name in os.environ:
        recording.read_variable(name)


_LSTAT = _function(functools.partial(_stat, follow_symlinks=False))
# By the module, the class in it if any, and the name. A module that has not been imported is left alone.
_SPIES: dict[tuple[str, str, str], Callable[[Any], object]] = {
    ("os", "", "stat"): _function(_stat),
    ("os", "", "lstat"): _LSTAT,
    ("os", "", "readlink"): _LSTAT,
    ("os", "", "access"): _function(lambda recording, caller, path, *_, **__: _stat(recording, caller, path)),
    ("os", "", "open"): _function(_open_in_folder),
    ("os", "", "getcwd"): _function(_counted(Recording.learn_cwd)),
    ("pathlib", "_NormalAccessor", "stat"): _function(_stat),  # In Python 3.10.
    ("os", "_Environ", "__getitem__"): _method(_counted(lambda recording, name: recording.read_variable(_path(name)))),
    ("os", "_Environ", "__iter__"): _method(_counted(lambda recording: recording.learn("names of variables"))),
    ("os", "_Environ", "__len__"): _method(_counted(lambda recording: recording.learn("names of variables"))),
    ("os", "_Environ", "__repr__"): _method(_counted(_read_environment)),
    ("threading", "Thread", "start"): _spy_on_start,
    ("concurrent.futures.thread", "ThreadPoolExecutor", "submit"): _spy_on_submit,
    ("concurrent.futures.process", "ProcessPoolExecutor", "submit"): _method(_fork),
    ("multiprocessing.process", "BaseProcess", "start"): _method(_fork),
}
#: Code that has one of these under a name of its own gets past the spies.
UNSEEN = (os.stat, os.lstat, os.readlink, os.access, os.getcwd)


@functools.lru_cache(maxsize=64)
def _spy_for(place: tuple[str, str, str], original: object) -> object:
    return _SPIES[place](original)


class _Post:
    """The spies are at work while any build is."""

    def __init__(self) -> None:
        self._lock, self._builds = threading.RLock(), 0
        self._handlers: dict[str, Any] | None = None
        self._replaced: list[tuple[object, str, object, object]] = []
        os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.RLock()))

    def enter(self) -> None:
        with self._lock:
            self._builds += 1
            if self._builds > 1:
                return
            if self._handlers is None:
                self._handlers = {}
                _native.add_audit_hook(self._handlers)
            self._handlers.update(_HANDLERS)
            for place in _SPIES:
                module, kind, name = place
                if (owner := look_up(module, kind) if kind else sys.modules[module]) and name in vars(owner):
                    setattr(owner, name, spy := _spy_for(place, original := vars(owner)[name]))
                    self._replaced.append((owner, name, original, spy))

    def leave(self) -> None:
        with self._lock:
            self._builds -= 1
            if self._builds == 0 and self._handlers is not None:
                self._handlers.clear()
                while self._replaced:
                    owner, name, original, spy = self._replaced.pop()
                    if vars(owner).get(name) is spy:
                        setattr(owner, name, original)


_post = _Post()


@contextlib.contextmanager
def recorded_in(recording: Recording) -> Iterator[None]:
    _post.enter()
    try:
        with part_of((*recordings.get(), recording)):
            yield
    finally:
        _post.leave()
        recording.close()

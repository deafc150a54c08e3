"""Names that mean the same class or function in every process, and the packages that they come from."""

import functools
import hashlib
import importlib.util
import os
import pathlib
import re
import sys
import sysconfig
import weakref
from collections.abc import Callable
from typing import Any

_STANDARD_LIBRARY = os.path.realpath(sysconfig.get_path("stdlib"))
_INERT = {"_thread": "LockType RLock", "logging": "Logger", "threading": "Barrier Condition Event Semaphore"}
# For `stored_name`, where dropping the folder is not enough.
_OLD = {
    "_cache.directory_cache": "_directory",
    "_cache.ticket": "_cache",
    "jax._adapter": "jax",
    "torch._adapter": "_inductor",
    "torch._forward": "torch",
    "torch._state": "_torch_state",
}

# The objects that have been keyed under each name, in order, and whether their module had them then.
_bearers: dict[str, list[tuple[Callable[[], object], bool]]] = {}


def look_up(module: object, qualname: str) -> Any:
    """What an imported module has under that name, or None. Runs no descriptor, and imports nothing."""
    found: object = sys.modules.get(module) if isinstance(module, str) else None
    for name in qualname.split(".") if found is not None else ():
        try:
            # A lazy module would load itself for `getattr`.
            found = object.__getattribute__(found, "__dict__")[name]
        except (AttributeError, KeyError):
            return None
    return found


def derives(kind: type, module: str, name: str) -> bool:
    base = look_up(module, name)
    return isinstance(base, type) and issubclass(kind, base)


def is_inert(kind: type) -> bool:
    """Whether its objects order or report the work, and are no input to it."""
    return any(derives(kind, module, name) for module, names in _INERT.items() for name in names.split())


def is_built_in(kind: type) -> bool:
    return not kind.__flags__ & 1 << 9  # Py_TPFLAGS_HEAPTYPE


def module_of(kind: type) -> str:
    return module if isinstance(module := getattr(kind, "__module__", None), str) else ""


def native_file(module: object) -> str | None:
    return file if (file := str(vars(module).get("__file__"))).endswith(".so") else None


def stored_name(module: object) -> object:
    """In stored keys, kilncache's own modules have no folders: `kilncache._cache.store` is `kilncache._store`."""
    if not isinstance(module, str) or not module.startswith("kilncache."):
        return module
    inner = module.removeprefix("kilncache.")
    return "kilncache." + (_OLD.get(inner) or re.sub(r"^_\w+\.", "_", inner))


def qualified(thing: Any) -> str:
    name = getattr(thing, "__qualname__", getattr(thing, "__name__", "<>"))
    return f"{stored_name(getattr(thing, '__module__', None))}.{name}"


def is_importable(thing: Any) -> bool:
    """Whether its module has it under its own name."""
    module = getattr(thing, "__module__", None)
    names = getattr(thing, "__qualname__", None), getattr(thing, "__name__", None)
    return any(isinstance(name, str) and look_up(module, name) is thing for name in names)


def name_of(thing: Any, *, trust_first: bool = False) -> str | None:
    """The qualified name of a class or a function, with a number if it replaced another that was keyed; or None.

    With `trust_first`, the first bearer of a name has it even if its module does not.
    """
    name = qualified(thing)
    if "<" in name:  # Many may have this name.
        return None
    bearers = _bearers.get(name, [])
    for number, (bearer, was_importable) in enumerate(bearers, 1):
        if bearer() is thing and (was_importable or trust_first):
            return name if number == 1 else f"{name}#{number}"
    if not (is_importable(thing) or (trust_first and not bearers)):
        return None
    bearer = weakref.ref(thing) if type(thing).__weakrefoffset__ else lambda: thing
    _bearers.setdefault(name, []).append((bearer, is_importable(thing)))
    return name_of(thing, trust_first=trust_first)  # Another thread may have come first.


# ---- Installed packages, which count by name and version ----


@functools.cache
def package_of(module: str) -> tuple[str, str] | None:
    """The name and the version of what installed a module, which this does not import. None for the user's own."""
    top = module.partition(".")[0]
    if top == "kilncache":  # Its version never changes a result.
        return top, ""
    places = [os.path.realpath(place) for place in _places(top)]
    if any(_is_installed(top, pathlib.Path(place)) for place in places):
        return (top, version) if (version := version_of(top)) else None
    if top in sys.stdlib_module_names and all(place.startswith(_STANDARD_LIBRARY) for place in places):
        return "python", ""  # The compat has its version.
    return None


def _is_installed(top: str, place: pathlib.Path) -> bool:
    """`pip install --target` leaves its record beside the package. That of an editable one lies elsewhere."""
    folder = place.parents[1] if place.stem == "__init__" else place.parent
    return bool({"site-packages", "dist-packages"} & set(place.parts)) or any(folder.glob(f"{top}-*.dist-info"))


def _places(top: str) -> list[str]:
    if (module := sys.modules.get(top)) is not None:
        found = vars(module)
        return [found["__file__"]] if found.get("__file__") else list(found.get("__path__", ()))
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    return [spec.origin] if spec.has_location and spec.origin else list(spec.submodule_search_locations or ())


@functools.cache
def version_of(top: str) -> str:
    """Of a distribution, or of those that install a module."""
    from importlib import metadata  # Slow to import.

    try:
        return metadata.version(top)
    except metadata.PackageNotFoundError:
        return ", ".join(f"{name} {metadata.version(name)}" for name in sorted(set(_distributions().get(top, ()))))


@functools.cache
def requirements_of(top: str) -> tuple[tuple[str, str], ...]:
    """The version of each distribution that a package needs. For one that came from a folder or a URL, which may
    change without a new version, a digest of its files; the package itself is listed only in that case."""
    from importlib import metadata

    own = [top] if any(metadata.distributions(name=top)) else _distributions().get(top, [])
    found: dict[str, str] = {}
    pending = list(own)
    while pending:
        name = pending.pop()
        if (normal := re.sub(r"[-_.]+", "_", name).lower()) in found:
            continue
        found[normal] = ""
        for installed in list(metadata.distributions(name=name))[:1]:
            facts = installed.metadata
            if installed.read_text("direct_url.json"):
                files = re.findall(r"^(?!\.\./|[^/]*-info/).*,sha256=.*", installed.read_text("RECORD") or "", re.M)
                found[normal] = hashlib.sha256(repr(sorted(files)).encode()).hexdigest()
            elif name not in own:
                found[normal] = facts["Version"]
            needed = (each for each in facts.get_all("Requires-Dist") or () if "extra" not in each.partition(";")[2])
            pending += [re.split(r"[^\w.-]", each)[0] for each in needed]
    return tuple(sorted(each for each in found.items() if each[1]))


@functools.cache
def _distributions() -> dict[str, list[str]]:
    from importlib import metadata

    return dict(metadata.packages_distributions())

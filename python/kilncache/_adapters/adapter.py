"""What the adapters of frameworks share: checking seams, replacing functions and opening caches."""

from __future__ import annotations

import functools
import importlib
import inspect
import os
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._cache.cache import Cache
from .._cache.log import warn
from .._cache.store import Location, Store
from .._native import WouldCompileError


class UnsupportedError(RuntimeError):
    """The installed framework differs from those that its adapter was written for. Nothing was changed."""


def or_warn(name: str, install: Callable[[], object]) -> None:
    try:
        install()
    except Exception as error:
        if os.environ.get("KILN_NO_COMPILE", "").strip(" \t\r\n\"'").lower() not in ("", "0", "off", "false", "no"):
            raise WouldCompileError(f"KILN_NO_COMPILE cannot guard {name}: {error}") from error
        warn(f"{name} runs on its own cache: {error}")


# ---- Seams ----


class Seam(NamedTuple):
    """What an adapter needs of one of its framework's functions. Each field is a list of words."""

    needs: str = ""
    """The parameters that it must have."""
    may_take: str | None = None
    """Its only other parameters. None allows any, for a function that is given its arguments by the framework."""
    calls: str = ""
    """The names that its body must use, for the replacements to be reached."""


def difference(seams: Mapping[str, Seam]) -> str | None:
    """The first way in which the framework is not as expected. Each function is named as `module:qualified.name`."""
    for place, seam in seams.items():
        module, _, path = place.partition(":")
        name = f"{module}.{path}"
        try:
            function: Any = functools.reduce(getattr, path.split("."), importlib.import_module(module))
            function = inspect.unwrap(getattr(function, "__func__", function))
            found, names = list(inspect.signature(function).parameters), function.__code__.co_names
        except (ImportError, AttributeError, TypeError, ValueError):
            return f"it has no function {name}"
        takes = f"{name} takes ({', '.join(found)})"
        if missing := [parameter for parameter in seam.needs.split() if parameter not in found]:
            return f"{takes}, without {missing[0]}"
        if seam.may_take is not None and (unknown := set(found) - {*seam.needs.split(), *seam.may_take.split()}):
            return f"{takes}, and {min(unknown)} is new"
        for used in seam.calls.split():
            if used not in names:
                return f"{name} does not call {used}"
    return None


def require(framework: str, version: str, tested: str, seams: Mapping[str, Seam]) -> None:
    if found := difference(seams):
        raise UnsupportedError(f"kilncache cannot work with {framework} {version}: {found}. It is tested with {tested}")


class Call(NamedTuple):
    """A call that the framework made to one of its own functions."""

    arguments: dict[str, Any]
    proceed: functools.partial[Any]

    def proceed_with(self, **changes: Any) -> Any:
        bound = inspect.BoundArguments(inspect.signature(self.proceed.func), self.arguments | changes)
        return self.proceed.func(*bound.args, **bound.kwargs)


def replace(owner: Any, name: str, hook: Callable[[Call], Any]) -> None:
    """Releases add, drop and move parameters, so the hook gets the arguments by name. `owner` may be a class."""
    found = inspect.getattr_static(owner, name)
    original = getattr(found, "__func__", found)
    signature = inspect.signature(original)

    @functools.wraps(original)
    def replacement(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return hook(Call(bound.arguments, functools.partial(original, *args, **kwargs)))

    setattr(owner, name, type(found)(replacement) if isinstance(found, staticmethod | classmethod) else replacement)


def replace_subprocess(module: Any, name: str, hook: Callable[..., Any]) -> None:
    """For a module that shows its compiler's command to nothing but this function of `subprocess`."""
    module.subprocess = types.SimpleNamespace(**vars(module.subprocess) | {name: hook})


# ---- Caches ----


def open_cache(name: str, compat: str, location: Store | Location | None, **options: Any) -> Cache[Any]:
    """Without a location, on the stores that the environment names."""
    cache: Cache[Any] = Cache(name, compat=compat, **options)
    cache.attach_from_environment() if location is None else cache.attach(location)
    return cache

"""Telling installed packages, which count by name and version, from the user's own modules."""

import functools
import importlib.util
import os
import pathlib
import sys
import sysconfig

_STANDARD_LIBRARY = os.path.realpath(sysconfig.get_path("stdlib"))


@functools.cache
def package_of(module: str) -> tuple[str, str] | None:
    """The name and the version of what installed a module, which this does not import. None for the user's own."""
    top = module.partition(".")[0]
    if top == "kilncache":  # Its version never changes a result.
        return top, ""
    places = [os.path.realpath(place) for place in _places(top)]
    if any(_is_installed(top, pathlib.Path(place)) for place in places):
        return (top, version) if (version := _version(top)) else None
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


def _version(top: str) -> str:
    from importlib import metadata  # Slow to import.

    try:
        return metadata.version(top)
    except metadata.PackageNotFoundError:
        return ", ".join(f"{name} {metadata.version(name)}" for name in sorted(set(_distributions().get(top, ()))))


@functools.cache
def _distributions() -> dict[str, list[str]]:
    from importlib import metadata

    return dict(metadata.packages_distributions())

"""The folder that holds a function's code, which may lie elsewhere in the next run.

A path in the checkout enters a key relative to it. Only then is the checkout a root of the request, and only as long as
nothing else gives its place away. Otherwise the entry is *tied*: it is used in this checkout alone.
"""

import contextlib
import mmap
import os
import re
import sys
from collections.abc import Iterable

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
_SYSTEM = ("/bin/", "/dev/", "/etc/", "/lib/", "/lib64/", "/opt/", "/proc/", "/sbin/", "/sys/", "/usr/")
_MARKERS = (".git", "pyproject.toml", "setup.py")


def installed_part(path: str) -> str | None:
    """For a file of an installed package, the name at its top; "" for one of Python's own; else None."""
    if found := re.search(r"/(?:site|dist)-packages(?:/([^/.-]*)|$)", path):
        return found[1] or ""
    return "" if path.startswith((_STANDARD_LIBRARY, "<frozen ")) else None


class Checkout:
    def __init__(self, root: str) -> None:
        self.root = root

    @staticmethod
    def around(file: object) -> "Checkout | None":
        """The nearest project above a module's file, or else the folder that its package is imported from."""
        if not isinstance(file, str) or not os.path.isfile(file) or installed_part(file) is not None:
            return None
        folder = os.path.dirname(os.path.realpath(file))
        while folder != "/" and os.path.exists(os.path.join(folder, "__init__.py")):
            folder = os.path.dirname(folder)
        project = folder
        while project != "/" and not any(os.path.exists(os.path.join(project, each)) for each in _MARKERS):
            project = os.path.dirname(project)
        root = folder if project == "/" else project
        return None if root == "/" else Checkout(root)

    def way_to(self, path: str) -> str | None:
        """What follows the root in a path at or below it."""
        rest = path[len(self.root) :]
        return rest if path.startswith(self.root) and rest[:1] in ("", "/") else None

    def is_below(self, folder: str) -> bool:
        return folder[:1] == "/" and f"{self.root}/".startswith(folder.rstrip("/") + "/")

    def may_be_spelled_by(self, text: str) -> bool:
        """Whether a build could make a path into this very checkout from the text."""
        return self.root in text or (len(text) > 1 and self.is_below(text))

    def is_named_in(self, data: bytes | mmap.mmap) -> bool:
        """Also by its last name alone, since a pickle splits a path. A short name counts only beside its parent's."""
        parent, name = os.fsencode(self.root).split(b"/")[-2:]
        words = [name] if len(name) > 2 else [name, parent]
        return all(re.search(rb"(?<!\w)%b(?!\w)" % re.escape(word), data) for word in words)

    def is_spelled_in_file(self, path: str) -> bool:
        with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return data.find(os.fsencode(self.root)) >= 0
        return False

    def ancestor(self, levels: int) -> str:
        return os.path.normpath(self.root + "/.." * levels)

    def levels_to_share(self, paths: Iterable[str]) -> int | None:
        """A build may have found a path outside by going up from the checkout. This is the shortest such way up."""
        outside = (each for each in paths if each[:1] == "/" and self.way_to(each) is None)
        near = (each for each in outside if not each.startswith((*_SYSTEM, f"{sys.base_prefix}/")))
        shared = (os.path.commonpath([each, self.root]).rstrip("/") for each in near)
        return min((self.root.count("/") - each.count("/") for each in shared), default=None)

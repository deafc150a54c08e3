"""What adapters need to share shared libraries among machines whose paths differ."""

import ctypes
import functools
import hashlib
import os
import platform
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping
from pathlib import Path


def host() -> str:
    """What a library that is built for this Python depends on, besides the CPU's features."""
    return f"{sysconfig.get_config_var('SOABI')} {''.join(platform.libc_ver())}"


def folder_of(package: str) -> Path:
    """Of a package that has been imported."""
    return Path(str(sys.modules[package].__file__)).parent


def digest_of(path: str | Path) -> str:
    hasher = hashlib.sha256()
    with open(path, "rb") as file:
        while piece := file.read(1 << 20):
            hasher.update(piece)
    return hasher.hexdigest()[:32]


@functools.cache
def compiler_version(command: str) -> str:
    said = subprocess.run([*shlex.split(command), "--version"], capture_output=True, text=True, check=True).stdout
    return said.partition("\n")[0]


class Places:
    """Names for the folders that differ among machines: Python's, a framework's, and those given."""

    def __init__(self, framework: str, folders: Mapping[str, str | Path] = {}) -> None:
        site = folder_of(framework).parent
        named = {"<python>": sys.base_prefix, "<environment>": sys.prefix, "<packages>": site, **folders}
        self._names = {os.path.abspath(folder): name for name, folder in reversed(named.items())}
        longest_first = sorted(self._names, key=len, reverse=True)
        self._pattern = re.compile(
            rf"(?:^|(?<=[\s'\"=,:])|(?<=-[IL]))({'|'.join(map(re.escape, longest_first))})(?![^/\s'\",:])"
        )

    def portable(self, text: str) -> str:
        return self._pattern.sub(lambda found: self._names[found[1]], text)


def write(content: bytes, path: str | Path, *, is_executable: bool = True) -> str:
    """Makes the file appear whole."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        (written := Path(folder, "file")).touch(0o777 if is_executable else 0o666)
        written.write_bytes(content)
        written.replace(target)
    return str(target)


def install(content: bytes, path: str | Path) -> str:
    """As `write`. If it is a library that does not load, raises and leaves nothing."""
    target = Path(write(content, path))
    try:
        if target.suffix == ".so":
            ctypes.CDLL(str(target))
    except OSError:
        target.unlink()
        raise
    return str(target)

"""Tells where the library, its headers and the PJRT plugin in this package are."""

import argparse
import sys
from pathlib import Path

_LIBRARY = "libkilncache.0.dylib" if sys.platform == "darwin" else "libkilncache.so.0"
_FOLDERS = {
    "--cmake-dir": ("lib/cmake/kilncache", "the folder to pass to CMake as kilncache_DIR"),
    "--include-dir": ("include", "the folder of the headers"),
    "--library": (f"lib/{_LIBRARY}", "the path of the shared library"),
    "--pjrt-plugin": ("lib/libkilncache_pjrt.so", "the path of the PJRT plugin that wraps $KILN_PJRT_PLUGIN"),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m kilncache", description=__doc__)
    group = parser.add_mutually_exclusive_group(required=True)
    for option, (path, meaning) in _FOLDERS.items():
        group.add_argument(option, dest="path", action="store_const", const=path, help=f"print {meaning}")
    found = Path(__file__).absolute().parent / parser.parse_args().path
    if not found.exists():
        parser.exit(1, f"{found} is missing: only a package that pip has installed carries it\n")
    print(found)


if __name__ == "__main__":
    main()

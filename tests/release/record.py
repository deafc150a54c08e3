"""Runs a release's programs on that release, and keeps the stores that they wrote, with the release's headers.

usage: PYTHONPATH=ITS_PACKAGE python record.py FOLDER_OF_PROGRAMS PREFIX_WITH_ITS_INCLUDE_AND_LIB
"""

import os
import sys
import tempfile
from pathlib import Path

from programs import SECRETS, compiled, interpreted, run

# An entry names the host that wrote it. Preloaded, this keeps the recording machine's name out of the archive.
ANONYMOUS = (
    '#include <stdio.h>\nint gethostname(char* name, size_t size) { return snprintf(name, size, "host") < 0; }\n'
)


def record(release, prefix):
    archive = release / "recorded.tar.gz"
    if archive.exists():
        sys.exit(f"{archive} stands for what users have stored, so it is never written anew")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        programs = compiled(release, prefix / "include", prefix / "lib", scratch) | interpreted(release)
        (scratch / "anonymous.c").write_text(ANONYMOUS)
        run("cc", "-shared", "-fPIC", scratch / "anonymous.c", "-o", scratch / "anonymous.so")
        os.environ["LD_PRELOAD"] = str(scratch / "anonymous.so")
        for store, secret in SECRETS.items():
            for program in programs.values():
                run(*program, scratch / store, secret=secret)
        # An archive keeps the modes and the dates of the files, which git would not.
        run("tar", "--sort=name", "--numeric-owner", "-czf", archive, "-C", scratch, *SECRETS, "-C", prefix, "include")


if __name__ == "__main__":
    record(*(Path(argument).resolve() for argument in sys.argv[1:]))

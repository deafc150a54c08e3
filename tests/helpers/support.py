"""What any suite may need: the folders of the project and of its build, and running programs."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("KILN_BUILD_DIR", ROOT / "build/dev")).resolve()


def until(condition):
    """Yields to other threads until a counter has moved."""
    while not condition():
        time.sleep(0)


def run_python(code, *arguments, **options):
    """The output of a program that must end cleanly and say nothing on standard error."""
    command = [sys.executable, "-X", "dev", "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.strip()


def assert_distinct(keys, cache, reader=None):
    """Each key gets an entry of its own, and finds it again."""
    values = [b"%d" % index for index in range(len(keys))]
    assert [cache.put(key, value) for key, value in zip(keys, values, strict=True)] == values
    assert [(reader or cache).get(key) for key in keys] == values

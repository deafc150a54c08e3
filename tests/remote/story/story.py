"""The program of test_story.py, in Python."""

import subprocess
import sys
from pathlib import Path

import kilncache

store, checkout, command = sys.argv[1:]

cache = kilncache.Cache("story", compat="1", store=store, serialize=bytes, deserialize=bytes)
cache.on_event(lambda miss: print(f"missed: {miss.detail}"))


def compile_kernel():
    build = kilncache.Build.current()
    build.depends_on_absence(Path(checkout, "tuned/tile.h"))
    build.depends_on_program("cc")
    build.depends_on_variable("CPATH")
    subprocess.run(command, shell=True, check=True)
    build.depends_on_depfile("kernel.d")
    return Path("kernel.i").read_bytes()


print("ready", flush=True)
print(cache.get_or_create(b"kernel", compile_kernel, roots=[checkout]).decode(), end="")

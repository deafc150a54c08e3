"""Builds and runs the programs of a release. Each takes a store, and prints how many values it had to build."""

import os
import subprocess
import sys

#: The stores that each release wrote, by their secrets. A secret that was read from a file often ends in a line end.
SECRETS = {"unsigned": None, "signed": "sesame", "signed-with-line-end": "sesame\n"}


def run(*command, secret=None):
    """The output of a command that must succeed, and the warnings. None of the caller's settings reach it."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("KILN_")}
    if secret is not None:
        env["KILN_SECRET"] = secret
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout, done.stderr


def compiled(release, include, lib, out):
    """The commands of the release's C and C++ programs, built in the folder `out`."""
    options = "-Wall", "-Wextra", "-Werror", f"-I{include}", f"-L{lib}", f"-Wl,-rpath,{lib}", "-lkilncache"
    run(os.environ.get("CC", "cc"), "-std=c11", release / "program.c", *options, "-o", out / "c")
    run(os.environ.get("CXX", "c++"), "-std=c++17", release / "program.cpp", *options, "-o", out / "cpp")
    return {"c": [out / "c"], "cpp": [out / "cpp"]}


def interpreted(release):
    return {"python": [sys.executable, release / "program.py"]}

"""Builds and runs a code sample as a reader would: in an empty folder, against an installed kilncache."""

import functools
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from pages import Sample

ROOT = Path(__file__).resolve().parents[2]
WARNINGS = "-Wall", "-Wextra", "-Wpedantic", "-Werror"


def run(*command, cwd=ROOT):
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600)
    if done.returncode != 0:
        raise AssertionError(f"{shlex.join(map(str, command))} gave {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


@functools.cache
def project_files() -> list[Path]:
    """What git tracks or would add."""
    names = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    return [ROOT / name for name in names if (ROOT / name).is_file()]


def unindented(code: str) -> str:
    return "".join(f"\n{line.strip()}" for line in code.strip().splitlines()) + "\n"


class Runner:
    def __init__(self, build: Path, cargo_dir: Path, scratch: Path):
        self.cargo_dir, self.scratch, self.prefix = cargo_dir, scratch, scratch / "prefix"
        run("cmake", "--install", build, "--prefix", self.prefix)
        self.lib = next(self.prefix.rglob("libkilncache.so")).parent
        # For each language: the suffixes of the files that a sample may quote, and how to run any other sample.
        self.languages = {
            "c": ({".c", ".h"}, functools.partial(self.compile, os.environ.get("CC", "cc"), "c", "c11")),
            "cpp": ({".cpp", ".hpp"}, functools.partial(self.compile, os.environ.get("CXX", "c++"), "c++", "c++17")),
            "cmake": ({".cmake", ".txt"}, self.cmake),
            "python": ({".py"}, lambda source, flags: run(sys.executable, *flags, source, cwd=source.parent)),
            "rust": ({".rs"}, None),
            # Commands install things and fetch things, so they are only parsed.
            "sh": (set(), lambda source, flags: run("bash", "-n", source)),
            **dict.fromkeys(("text", "dockerfile", "yaml"), (set(), lambda source, flags: None)),
        }

    def check(self, sample: Sample) -> None:
        if sample.language not in self.languages:
            raise AssertionError(f"Mark the block as one of {', '.join(self.languages)}, or extend {__file__}.")
        if any(flag.startswith("file=") for flag in sample.flags):  # `follow` runs it.
            return
        suffixes, execute = self.languages[sample.language]
        quotable = (file for file in project_files() if file.suffix in suffixes)
        if any(unindented(sample.code) in unindented(file.read_text()) for file in quotable):
            return
        if execute is None:
            raise AssertionError(f"A {sample.language} block must be an excerpt of a source file.")
        source = Path(tempfile.mkdtemp(dir=self.scratch)) / "sample"
        source.write_text(sample.code)
        execute(source, sample.flags)

    def follow(self, samples: list[Sample]) -> int:
        """Runs a page's `sh run` blocks in one folder, with what they export. Returns how many there were."""
        folder, printed, count = Path(tempfile.mkdtemp(dir=self.scratch)), "", 0
        path = os.pathsep.join([f"{self.prefix}/bin", os.path.dirname(sys.executable), os.environ["PATH"]])
        (folder / "variables").write_text(f"export PATH={shlex.quote(path)} KILN_STORE={shlex.quote(str(folder))}/own")
        for sample in samples:
            for name in (flag.removeprefix("file=") for flag in sample.flags if flag.startswith("file=")):
                (folder / name).write_text(sample.code)
            if "run" in sample.flags:
                script = f"set -e; . ./variables; exec 2>&1\n{sample.code}export -p > variables"
                done = subprocess.run(
                    ["bash", "-c", script], cwd=folder, stdout=subprocess.PIPE, text=True, timeout=600
                )
                printed, count = done.stdout, count + 1
                assert (done.returncode != 0) == ("fails" in sample.flags), f"{sample.place}:\n{printed}"
            if "printed" in sample.flags:
                assert all(line in printed for line in sample.code.splitlines()), f"{sample.place}:\n{printed}"
        return count

    def compile(self, compiler, language, standard, source, flags):
        program = source.with_name("app")
        options = f"-std={standard}", "-O0", "-pthread", *WARNINGS, *flags, f"-I{self.prefix}/include"
        libraries = f"-L{self.lib}", "-lkilncache", f"-Wl,-rpath,{self.lib}"
        run(compiler, *options, "-x", language, source, *libraries, "-o", program)
        run(program, cwd=source.parent)

    def cmake(self, source, flags):
        """The sample is a whole project that makes `app` from main.c or main.cpp."""
        folder = source.rename(source.with_name("CMakeLists.txt")).parent
        for suffix in ".c", ".cpp":
            shutil.copy(ROOT / f"examples/minimal{suffix}", folder / f"main{suffix}")
        variables = {
            "CMAKE_PREFIX_PATH": self.prefix,
            # FetchContent gets the checkout, whose library is compiled already. tests/packaging covers the clone.
            "FETCHCONTENT_SOURCE_DIR_KILNCACHE": ROOT,
            "KILNCACHE_URL": ROOT.as_uri(),
            "KILNCACHE_COMMIT": "HEAD",
            "KILN_CARGO_PROFILE": "dev",
            "KILN_CARGO_TARGET_DIR": self.cargo_dir,
        }
        definitions = (f"-D{name}={value}" for name, value in variables.items())
        run("cmake", "-GNinja", "-S.", "-Bbuild", *definitions, *flags, cwd=folder)
        run("cmake", "--build", "build", cwd=folder)
        run(folder / "build/app", cwd=folder)

"""What `make dist` leaves for x86-64 and for Arm. The Arm files are inspected, and not run."""

import os
import re
import subprocess
import zipfile
from pathlib import Path

import pytest
from support import ROOT

DIST = Path(os.environ["KILN_DIST"]).resolve()
TOOLS = ROOT / ".deps/venv/bin"


def run(*command, **variables):
    """With no Rust within reach."""
    environment = os.environ | {"PATH": "/usr/bin:/bin", "HOME": os.devnull, "PYTHONPATH": ""} | variables
    return subprocess.check_output(list(map(str, command)), env=environment, text=True, cwd="/").strip()


def install(version, folder, *packages):
    run(ROOT / f".deps/cpython-{version}/bin/python", "-m", "venv", folder)
    pip = [folder / "bin/python", "-m", "pip", "install", "--quiet", "--only-binary=:all:"]
    run(*pip, "--no-index", "--find-links", DIST, "kilncache")
    subprocess.run(
        [*pip, "-c", ROOT / "scripts/requirements/python.txt", "pytest", "prometheus-client", *packages], check=True
    )
    return folder / "bin/python"


@pytest.mark.parametrize(("version", "jax"), [("3.10", "0.6.2"), ("3.15", "0.12.2")])
def test_a_wheel_runs_the_jax_example_and_a_cmake_project_links_against_it(tmp_path, version, jax):
    python = install(version, tmp_path / "env", f"jax=={jax}")
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/jax.md").read_text(), re.DOTALL)[1]
    for builds in ("True", "False"):
        check = "print(cache.stats().builds > 0, cache.stats().store_errors)"
        assert run(python, "-c", f"{example}\n{check}", HOME=str(tmp_path)).endswith(f"{builds} 0")

    config, folder = run(python, "-m", "kilncache", "--cmake-dir"), tmp_path / "consumer"
    run(TOOLS / "cmake", "-S", ROOT / "tests/packaging/consumer", "-B", folder, f"-Dkilncache_DIR={config}")
    run(TOOLS / "cmake", "--build", folder, "--target", "c_shared", "cxx_shared")
    assert run(folder / "c_shared") and run(folder / "cxx_shared")
    assert run(python.with_name("kilncache"), "doctor", tmp_path / "store").endswith("is sound")
    assert Path(run(python, "-m", "kilncache", "--pjrt-plugin")).is_file()


@pytest.mark.parametrize("version", ["3.15", "3.14t"])
def test_the_stable_and_the_free_threaded_wheel_pass_the_concurrent_tests(tmp_path, version):
    python = install(version, tmp_path / "env", "jaxlib==0.12.2")
    tests = [
        ROOT / f"python/tests/test_{name}.py" for name in ("threads", "concurrency", "interpreter", "weakref_lru_cache")
    ]
    run(python, "-m", "pytest", *tests)


def binaries(arch, folder):
    (wheel,) = DIST.glob(f"*-abi3-manylinux_2_28_{arch}.whl")
    zipfile.ZipFile(wheel).extractall(folder / arch)
    files = (path for path in (folder / arch).rglob("*") if path.is_file())
    return {path.name: path for path in files if path.read_bytes().startswith(b"\x7fELF")}


def test_the_arm_wheel_has_the_same_exports_and_suits_pages_of_64_kib(tmp_path):
    def exports(path):
        rows = [line.split() for line in run("readelf", "--dyn-syms", "--wide", path).splitlines()]
        return {row[7] for row in rows if len(row) == 8 and row[3:5] == ["FUNC", "GLOBAL"] and row[6] != "UND"}

    x86, arm = binaries("x86_64", tmp_path), binaries("aarch64", tmp_path)
    assert set(x86) == set(arm) == {"kilncache", "_native.abi3.so", "libkilncache.so.0", "libkilncache_pjrt.so"}
    assert len(exports(arm["libkilncache.so.0"])) > 50
    for name, path in arm.items():
        headers = run("readelf", "--file-header", "--segments", "--dynamic", "--wide", path)
        assert "AArch64" in headers and exports(path) == exports(x86[name])
        assert {line.split()[-1] for line in headers.splitlines() if line.split()[:1] == ["LOAD"]} == {"0x10000"}
        assert set(re.findall(r"r(?:un)?path: \[(.*)\]", headers + run("readelf", "--dynamic", x86[name]))) <= {
            "$ORIGIN/lib"
        }

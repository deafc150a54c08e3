"""KILN_ENABLE, on stand-ins for the frameworks."""

import os
import subprocess
import sys

import pytest


def run(folder, code, enable, **variables):
    (folder / "jax.py").write_text("__version__ = '99'\nclass config:\n    values = {}\n")
    environment = os.environ | {"KILN_ENABLE": enable} | variables
    done = subprocess.run(
        [sys.executable, "-Werror", "-c", code], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split(), done.stderr.splitlines()


def test_nothing_is_imported_before_the_framework_is(tmp_path):
    code = "import sys; print(*sys.modules)"
    without, enabled = (set(run(tmp_path, code, enable)[0]) for enable in ("", "all"))
    assert enabled - without == {"_kilncache_hook"}
    assert not any("kilncache" in name for name in without)


@pytest.mark.parametrize("typed", ["jax", " JAX\r\n", '"torch, jax"', "numba jax", "['jax']", "all", "1"])
def test_a_framework_whose_internals_differ_runs_with_one_warning(tmp_path, typed):
    code = "import importlib.util as u; u.find_spec('jax'); import jax; print(type(jax.__spec__.loader).__name__)"
    output, (warning,) = run(tmp_path, code, typed)
    assert output == ["SourceFileLoader"]
    assert "jax runs on its own cache" in warning and "JAX 99" in warning


@pytest.mark.parametrize("typed", ["torch", "off", " "])
def test_a_framework_that_is_not_named_is_left_alone(tmp_path, typed):
    assert run(tmp_path, "import jax, sys; print('kilncache' in sys.modules)", typed) == (["False"], [])


def test_an_unknown_name_gets_one_warning(tmp_path):
    _, (warning,) = run(tmp_path, "", "jaxx")
    assert "KILN_ENABLE has 'jaxx'" in warning


def test_the_log_level_applies_to_the_packages_warnings(tmp_path):
    assert run(tmp_path, "import jax", "jax,jaxx", KILN_LOG="off") == ([], [])

"""scripts/layers.py fails on each thing that it is there to find."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def check(source):
    done = subprocess.run([sys.executable, ROOT / "scripts/layers.py", source], capture_output=True, text=True)
    return done.returncode, done.stderr


def check_with(folder, tmp_path, file, line):
    """Checks a copy of the folder in which the file starts with that line."""
    path = shutil.copytree(ROOT / folder, tmp_path / Path(folder).name) / file
    path.write_text(f"{line}\n{path.read_text() if path.exists() else ''}")
    return check(tmp_path / Path(folder).name)


@pytest.mark.parametrize("folder", ["src", "python/kilncache"])
def test_the_project_passes(folder):
    assert check(ROOT / folder) == (0, "")


@pytest.mark.parametrize(
    ("file", "line", "message"),
    [
        ("store/id.rs", "use crate::cache::{Mode, Options};", "store::id imports cache::mode, which is above it"),
        ("key/host.rs", "use crate::Store;", "key::host imports store::handle, which is above it"),
        ("sys/files.rs", "fn f() { crate::log::set_handler(None) }", "sys::files imports log, which is above it"),
        ("tiers/tier.rs", "use super::Search;", "the imports in tiers form a cycle"),
        ("cache/miss.rs", "use super::Cache;", "the imports in cache form a cycle"),
        ("store/dir/turn.rs", "use crate::store::Claim;", "the imports in store form a cycle"),
        ("cache/explain.rs", "impl<V: Value> Shared<V> {}", "cache::explain has methods of Shared"),
    ],
)
def test_a_fault_in_the_crate_is_named(tmp_path, file, line, message):
    status, output = check_with("src", tmp_path, file, line)
    assert status == 1 and message in output


@pytest.mark.parametrize(
    ("file", "line", "message"),
    [
        ("_cache/store.py", "from .._keys.names import name_of", "_cache.store imports _keys.names, which is above it"),
        ("_keys/names.py", "from .._cached import decorator", "_keys.names imports _cached.decorator, which is above"),
        ("_cached/reach.py", "def f(): import kilncache.numba", "_cached.reach imports numba, which is above it"),
        ("_cache/store.py", "M = 'kilncache._cached.decorator'", "_cache.store imports _cached.decorator, which is"),
        ("gt4py.py", "from kilncache import Cache", "gt4py imports the top folder, which is above it"),
        ("jax/__init__.py", "from .. import Cache", "jax imports the top folder, which is above it"),
        ("_native.pyi", "from ._cache.store import Store", "_native imports _cache.store, which is above it"),
        ("_cache/store.py", "if TYPE_CHECKING: from .cache import Cache", "the imports in _cache form a cycle"),
        ("torch/_forward/__init__.py", "from .. import enable", "the imports in torch form a cycle"),
        ("_helpers.py", "", "_helpers is in no layer"),
    ],
)
def test_a_fault_in_the_package_is_named(tmp_path, file, line, message):
    status, output = check_with("python/kilncache", tmp_path, file, line)
    assert status == 1 and message in output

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


def test_the_crate_passes():
    assert check(ROOT / "src") == (0, "")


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
def test_a_fault_is_named(tmp_path, file, line, message):
    source = shutil.copytree(ROOT / "src", tmp_path / "src")
    (source / file).write_text(f"{line}\n{(source / file).read_text()}")
    status, output = check(source)
    assert status == 1 and message in output

"""Builds and runs examples/bazel with no registry. Bazel's own C++ rules stand in for rules_cc, which wraps them."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# What Bazel 7 itself depends on.
UNUSED = "apple_support buildozer protobuf rules_java rules_license rules_proto rules_python zlib".split()
RULES = "".join(
    f"def {name}(**attributes):\n    native.{name}(**attributes)\n"
    for name in ("cc_binary", "cc_library", "cc_toolchain", "cc_toolchain_suite")
)


def test_the_module_has_the_crates_version():
    (version,) = re.findall(r'(?m)^version = (".*")', (ROOT / "Cargo.toml").read_text())
    assert f"version = {version}" in (ROOT / "MODULE.bazel").read_text()


def test_the_example_builds_and_runs(tmp_path):
    bazel = ["bazel", "--batch", f"--output_user_root={tmp_path / 'bazel'}"]
    options = [f"--registry=file://{tmp_path}", "--lockfile_mode=off", "--symlink_prefix=/"]
    subprocess.run([*bazel, "version"], cwd=ROOT / "examples/bazel", check=True)
    for name in [*UNUSED, "rules_cc", "platforms"]:
        folder = tmp_path / name
        if name == "platforms":
            (folder,) = tmp_path.glob("bazel/install/*/platforms")
        else:
            (folder / "cc").mkdir(parents=True)
            for file, text in {
                "MODULE.bazel": f'module(name = "{name}")',
                "BUILD": "",
                "cc/BUILD": "",
                "cc/defs.bzl": RULES,
            }.items():
                (folder / file).write_text(text)
        options.append(f"--override_module={name}={folder}")
    variables = {"KILN_CARGO_PROFILE": "dev", "KILN_CARGO_TARGET_DIR": str(ROOT / "target")}
    output = subprocess.check_output(
        [*bazel, "run", *options, "//:app"], cwd=ROOT / "examples/bazel", env=os.environ | variables
    )
    assert output == b"machine code\n"

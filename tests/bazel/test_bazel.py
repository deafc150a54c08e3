"""Builds and runs examples/bazel with no registry. Bazel's own C++ rules stand in for rules_cc, which wraps them."""

import os
import re
import shutil
import subprocess

from support import ROOT

# What Bazel 7 itself depends on.
UNUSED = "apple_support buildozer protobuf rules_java rules_license rules_proto rules_python zlib".split()
HOST = 'use_repo(use_extension("//host:extension.bzl", "host_platform"), "host_platform")'
RULES = "".join(
    f"def {name}(**attributes):\n    native.{name}(**attributes)\n"
    for name in ("cc_binary", "cc_library", "cc_toolchain", "cc_toolchain_suite")
)


def test_the_module_has_the_crates_version():
    (version,) = re.findall(r'(?m)^version = (".*")', (ROOT / "Cargo.toml").read_text())
    assert f"version = {version}" in (ROOT / "MODULE.bazel").read_text()


def test_the_example_builds_and_runs(tmp_path):
    bazel = ["bazel", "--batch", f"--output_base={tmp_path / 'bazel'}"]
    options = [f"--registry=file://{tmp_path}", "--lockfile_mode=off", "--symlink_prefix=/"]
    options += ["--noenable_workspace", "--experimental_repository_disable_download"]
    subprocess.run([*bazel, "version"], cwd=ROOT / "examples/bazel", check=True)
    for name in [*UNUSED, "rules_cc", "platforms"]:
        folder = tmp_path / name
        if name == "platforms":
            shutil.copytree(*ROOT.glob(".deps/bazel/share/bazel/install/*/platforms"), folder)
        else:
            (folder / "cc").mkdir(parents=True)
            for file, text in {"BUILD": "", "cc/BUILD": "", "cc/defs.bzl": RULES}.items():
                (folder / file).write_text(text)
        (folder / "MODULE.bazel").write_text(f'module(name = "{name}")\n' + HOST * (name == "platforms"))
        options.append(f"--override_module={name}={folder}")
    variables = {"KILN_CARGO_PROFILE": "dev", "KILN_CARGO_TARGET_DIR": str(ROOT / "target")}
    output = subprocess.check_output(
        [*bazel, "run", *options, "//:app"], cwd=ROOT / "examples/bazel", env=os.environ | variables
    )
    assert output == b"machine code\n"

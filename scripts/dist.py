"""Builds the archive and the wheels of one platform, around one cargo build. Run it through `make dist`."""

import argparse
import json
import os
import platform
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


def run(*command: str | Path, **variables: str) -> None:
    subprocess.run(command, cwd=ROOT, check=True, env=os.environ | variables)


def output(*command: str) -> str:
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()


def linked_crates() -> dict[str, dict[str, Any]]:
    """Cargo's metadata of kilncache and of each crate that goes into its binaries, by "name vVERSION"."""
    tree = output("cargo", "tree", "--locked", "--edges=normal,no-proc-macro", "--prefix=none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    host = output("rustc", "--print", "host-tuple")
    metadata = json.loads(output("cargo", "metadata", "--locked", "--format-version=1", f"--filter-platform={host}"))
    crates = {f"{crate['name']} v{crate['version']}": crate for crate in metadata["packages"]}
    return {name: crates[name] for name in sorted(linked)}


def notices(crates: dict[str, dict[str, Any]]) -> str:
    """Each crate's licence, then each distinct licence text once, with the crates that carry it."""
    carriers: dict[str, list[str]] = {}
    for name, crate in crates.items():
        for file in sorted(Path(crate["manifest_path"]).parent.iterdir()):
            if file.is_file() and file.name.upper().startswith(
                ("LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE")
            ):
                carriers.setdefault(file.read_text(errors="replace").strip(), []).append(name)
    summary = "\n".join(f"{name}: {crate['license']}" for name, crate in crates.items())
    texts = (f"==== {', '.join(names)} ====\n\n{text}" for text, names in carriers.items())
    return "\n\n".join(["The libraries and the command contain these Rust crates.", summary, *texts]) + "\n"


def owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = "root"
    return member


def build_portable_wheel(python: Path, arch: str, settings: list[str], scratch: Path, out: Path) -> None:
    """`python` is this machine's environment. The one beside it has the headers of the wheel's machine."""
    (headers,) = Path(f"{python}-{arch}" if arch != platform.machine() else python).glob("include/python3*/Python.h")
    settings = [*settings, f"-Ccmake.define.Python_INCLUDE_DIR={headers.parent}"]
    if headers.parent.name == "python3.12":
        settings += ["-Cwheel.py-api=cp312", f"-Ccmake.define.Python_SABI_INCLUDE_DIR={headers.parent}"]
    built = Path(tempfile.mkdtemp(dir=scratch))
    pip: list[str | Path] = [python / "bin/python", "-m", "pip", "--disable-pip-version-check"]
    run(*pip, "wheel", "--no-deps", "--wheel-dir", built, *settings, ".", _PYTHON_HOST_PLATFORM=f"linux-{arch}")
    # It refuses a wheel that needs more than that platform has. For another machine it can only work out the tag.
    tag = f"manylinux_2_28_{arch}" if arch == platform.machine() else "auto"
    run("auditwheel", "repair", "--plat", tag, "--only-plat", "--wheel-dir", out, *built.iterdir())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--cargo-dir", type=Path, required=True)
    parser.add_argument("--xla-dir", type=Path, required=True)
    parser.add_argument("--profile", choices=["release", "dev"], required=True)
    parser.add_argument("--arch", default=platform.machine())
    parser.add_argument(
        "--tools", help="for manylinux; without them, the release needs this machine's system and Python"
    )
    parser.add_argument("pythons", type=Path, nargs="*", help="with --tools, an environment for each wheel")
    arguments = parser.parse_args()
    if arguments.tools:
        os.environ["CMAKE_TOOLCHAIN_FILE"] = str(ROOT / "cmake/manylinux.cmake")
        os.environ |= {"KILN_CROSS_TOOLS": arguments.tools, "KILN_CROSS_ARCH": arguments.arch}
    out = arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)

    crates = linked_crates()
    (version,) = (crate["version"] for crate in crates.values() if crate["name"] == "kilncache")
    name = f"kilncache-{version}-linux-{arguments.arch}"

    with tempfile.TemporaryDirectory(prefix="kilncache-dist-") as scratch:
        build, prefix, third_party = (Path(scratch, part) for part in ("build", name, "THIRD-PARTY"))
        third_party.write_text(notices(crates))
        # The same for both, so that cargo has nothing left to do for the wheel.
        options = [
            f"KILN_CARGO_TARGET_DIR={arguments.cargo_dir.resolve()}",
            f"KILN_CARGO_PROFILE={arguments.profile}",
            f"KILN_NOTICES={third_party}",
            f"KILN_XLA_DIR={arguments.xla_dir.resolve()}",
        ]

        run("cmake", "-GNinja", "-S.", "-B", build, "-DCMAKE_INSTALL_LIBDIR=lib", *(f"-D{each}" for each in options))
        run("cmake", "--build", build)
        run("cmake", "--install", build, "--prefix", prefix)
        with tarfile.open(out / f"{name}.tar.gz", "w:gz", compresslevel=6) as archive:
            archive.add(prefix, name, filter=owned_by_root)

        settings = [f"-Ccmake.define.{each}" for each in options]
        settings.append(f"-Ccmake.build-type={'Release' if arguments.profile == 'release' else 'None'}")
        if not arguments.tools:
            run(sys.executable, "-m", "build", "--wheel", "--outdir", out, *settings)
        for python in arguments.pythons:
            build_portable_wheel(python, arguments.arch, settings, Path(scratch), out)


if __name__ == "__main__":
    main()

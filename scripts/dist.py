"""Builds a release: a relocatable archive and a wheel, around one cargo build. Run it through `make dist`."""

import argparse
import json
import platform
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]


def run(*command: str | Path) -> None:
    subprocess.run(command, cwd=ROOT, check=True)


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--cargo-dir", type=Path, required=True)
    parser.add_argument("--xla-dir", type=Path, required=True)
    parser.add_argument("--profile", choices=["release", "dev"], required=True)
    arguments = parser.parse_args()
    out = arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)

    crates = linked_crates()
    (version,) = (crate["version"] for crate in crates.values() if crate["name"] == "kilncache")
    name = f"kilncache-{version}-linux-{platform.machine()}"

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
        run(sys.executable, "-m", "build", "--wheel", "--outdir", out, *settings)


if __name__ == "__main__":
    main()

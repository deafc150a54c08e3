"""Uses kilncache in each of the ways that docs/install.md describes. Run it with `make test-packaging`."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CONSUMER = ROOT / "tests/packaging/consumer"
CARGO_DIR = Path(os.environ["KILN_CARGO_TARGET_DIR"])
VERSION = re.search(r'^version *= *"(.+)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)[1]
SONAME = "libkilncache.so.0"

# Between them, these cover both generators, the pinned CMake and the oldest one that is supported.
NEW_CMAKE, NINJA = ROOT / ".deps/venv/bin/cmake", "-GNinja"
OLD_CMAKE, MAKE = ROOT / ".deps/packaging/bin/cmake", "-GUnix Makefiles"
PKG_CONFIG = ROOT / ".deps/packaging/bin/pkgconf"


def run(*command, cwd=None, **env):
    # A git hook's GIT_DIR would turn the commands meant for a scratch repository on the checkout.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    done = subprocess.run(command, cwd=cwd, env=inherited | env, capture_output=True, text=True)
    if done.returncode != 0:
        raise AssertionError(f"{shlex.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def build(cmake, generator, source, folder, *options):
    run(cmake, generator, "-S", source, "-B", folder, *options)
    run(cmake, "--build", folder)
    return folder


def snapshot(origin):
    """A repository made from the working tree, so that uncommitted changes are tested too."""
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (origin / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, origin / name)
    git = "git", "-C", origin, "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    run(*git, "init", "--initial-branch=main")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message=Snapshot")
    return origin


def exports(library):
    return {line.split()[-1] for line in run("nm", "--dynamic", "--defined-only", library).splitlines()}


def dynamic_section(binary):
    return run("readelf", "--dynamic", binary, LC_ALL="C")


class Scratch(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.scratch = Path(tempfile.mkdtemp(prefix="kilncache-packaging-"))
        cls.addClassCleanup(shutil.rmtree, cls.scratch)

    def assert_works(self, program, shared):
        self.assertEqual(run(program), f"cached {VERSION}\n")
        self.assertEqual(f"[{SONAME}]" in dynamic_section(program), shared)

    def assert_is_the_command(self, program):
        self.assertEqual(run(program, "--version"), f"kilncache {VERSION}\n")
        self.assertIn(": 0 entries", run(program, "stats", tempfile.mkdtemp(dir=self.scratch)))

    def assert_embeds_safely(self, plugin):
        self.assertEqual(exports(plugin) - {"_init", "_fini"}, {"main"})
        self.assertRegex(dynamic_section(plugin), r"FLAGS_1.*NODELETE")

    def assert_c_consumer_works(self, folder):
        self.assert_works(folder / "c_shared", shared=True)
        self.assert_works(folder / "c_static", shared=False)
        self.assert_embeds_safely(folder / "libplugin.so")


class MovedPrefix(Scratch):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        options = f"-DKILN_CARGO_TARGET_DIR={CARGO_DIR}", "-DCMAKE_INSTALL_LIBDIR=lib"
        # In the release profile, the servers' crates take minutes. FetchContent links them.
        options += "-DKILN_WITH_REDIS=OFF", "-DKILN_WITH_S3=OFF"
        folder = build(NEW_CMAKE, NINJA, ROOT, cls.scratch / "build", *options)
        run(NEW_CMAKE, "--install", folder, "--prefix", cls.scratch / "installed")
        shutil.rmtree(folder)
        cls.prefix = (cls.scratch / "installed").rename(cls.scratch / "moved")
        cls.library = cls.prefix / "lib/libkilncache.so"

    def find_package(self, cmake, generator, name, *options):
        return build(cmake, generator, CONSUMER, self.scratch / name, f"-DCMAKE_PREFIX_PATH={self.prefix}", *options)

    def pkg_config(self, *arguments):
        return shlex.split(run(PKG_CONFIG, *arguments, PKG_CONFIG_PATH=str(self.prefix / "lib/pkgconfig")))

    def compile(self, name, *flags):
        run(os.environ.get("CC", "cc"), CONSUMER / "main.c", "-o", self.scratch / name, *flags)
        return self.scratch / name

    def test_find_package_serves_c_and_cxx(self):
        folder = self.find_package(NEW_CMAKE, NINJA, "new", f"-DVERSION={VERSION}")
        self.assert_c_consumer_works(folder)
        self.assert_works(folder / "cxx_shared", shared=True)

    def test_find_package_serves_a_c_only_project_on_the_oldest_cmake(self):
        self.assert_c_consumer_works(self.find_package(OLD_CMAKE, MAKE, "old", "-DWITH_CXX=OFF"))

    def test_find_package_refuses_another_major_version(self):
        with self.assertRaisesRegex(AssertionError, rf"kilncacheConfig.cmake, version: {VERSION}"):
            self.find_package(NEW_CMAKE, NINJA, "future", "-DWITH_CXX=OFF", "-DVERSION=99")

    def test_pkg_config_links_the_shared_library(self):
        flags = self.pkg_config("--cflags", "--libs", "kilncache")
        self.assert_works(self.compile("pc_shared", *flags, f"-Wl,-rpath,{self.library.parent}"), shared=True)
        self.assertEqual(self.pkg_config("--modversion", "kilncache"), [VERSION])

    def test_pkg_config_links_the_static_library_and_hides_it(self):
        flags = self.pkg_config("--cflags", "--libs", "kilncache-static")
        self.assert_works(self.compile("pc_static", *flags), shared=False)
        self.assert_embeds_safely(self.compile("pc.so", "-shared", "-fPIC", *flags))

    def test_the_shared_library_has_a_soname(self):
        self.assertIn(f"Library soname: [{SONAME}]", dynamic_section(self.library))

    def test_the_shared_library_is_never_unloaded(self):
        self.assertRegex(dynamic_section(self.library), r"FLAGS_1.*NODELETE")

    def test_the_shared_library_exports_the_functions_of_the_header_and_nothing_else(self):
        header = run(os.environ.get("CC", "cc"), "-E", "-P", self.prefix / "include/kilncache.h")
        self.assertEqual(exports(self.library), set(re.findall(r"\b(kiln_\w+)\(", header)))

    def test_the_command_is_installed(self):
        self.assert_is_the_command(self.prefix / "bin/kilncache")

    def test_every_header_is_installed(self):
        run("diff", "--recursive", ROOT / "include", self.prefix / "include")

    def test_no_package_file_names_the_source_or_the_build(self):
        files = [*self.prefix.glob("lib/cmake/kilncache/*"), *self.prefix.glob("lib/pkgconfig/*")]
        self.assertTrue(files)
        for file in files:
            self.assertNotIn(f"{ROOT}/", file.read_text())
            self.assertNotIn(f"{self.scratch}/", file.read_text())


class CargoInstall(Scratch):
    def test_the_command_is_installed(self):
        # The profile, target and folder of the checkout's own build, so that no dependency is compiled again.
        host = run("rustc", "--print", "host-tuple").strip()
        built = "--debug", "--target", host, "--target-dir", CARGO_DIR
        run("cargo", "install", "--locked", "--path", ROOT, "--root", self.scratch, *built, cwd=ROOT)
        self.assert_is_the_command(self.scratch / "bin/kilncache")


class FetchContent(Scratch):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        origin = snapshot(cls.scratch / "origin")

        # A copy of the checkout's target directory saves compiling the dependencies. Sharing the directory itself
        # would leave this test's edited library in it.
        cls.folder = cls.scratch / "build"
        if CARGO_DIR.exists():
            shutil.copytree(CARGO_DIR, cls.folder / "_deps/kilncache-build/cargo")
        # The library is compiled twice here, so unoptimized. MovedPrefix tests the release profile.
        options = f"-DGIT_URL={origin.as_uri()}", "-DWITH_CXX=OFF", "-DKILN_CARGO_PROFILE=dev"
        build(OLD_CMAKE, MAKE, CONSUMER, cls.folder, *options)

    def test_both_targets_work(self):
        self.assert_c_consumer_works(self.folder)

    def test_a_program_is_linked_again_only_when_the_rust_source_changes(self):
        def linked_after_build():
            run(OLD_CMAKE, "--build", self.folder)
            return (self.folder / "c_static").stat().st_mtime_ns

        linked = linked_after_build()
        self.assertEqual(linked_after_build(), linked)

        with (self.folder / "_deps/kilncache-src/src/lib.rs").open("a") as source:
            source.write('#[allow(warnings, unsafe_code)] #[unsafe(no_mangle)] extern "C" fn kiln_edited() {}\n')
        self.assertGreater(linked_after_build(), linked)
        self.assertIn("kiln_edited", exports(self.folder / "_deps/kilncache-build/lib" / SONAME))

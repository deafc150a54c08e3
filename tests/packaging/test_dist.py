"""Uses what a release consists of: the archive, the wheel and the crate. Run it with `make test-packaging`."""

from test_packaging import CARGO_DIR, CONSUMER, NEW_CMAKE, NINJA, ROOT, SONAME, VERSION, Scratch, build, run
from test_pip import Installed


class Dist(Installed, Scratch):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        run("make", "dist-here", f"DIST={cls.scratch / 'dist'}", "DIST_PROFILE=dev", cwd=ROOT)
        run("tar", "--extract", "--file", *cls.scratch.glob("dist/*.tar.gz"), cwd=cls.scratch)
        (cls.prefix,) = cls.scratch.glob(f"kilncache-{VERSION}-linux-*")
        cls.install("--no-index", *cls.scratch.glob("dist/*.whl"))
        (cls.package,) = cls.scratch.glob("env/lib/*/site-packages/kilncache")

    def test_a_cmake_project_links_against_the_archive(self):
        folder = build(NEW_CMAKE, NINJA, CONSUMER, self.scratch / "consumer", f"-DCMAKE_PREFIX_PATH={self.prefix}")
        self.assert_c_consumer_works(folder)
        self.assert_works(folder / "cxx_shared", shared=True)

    def test_the_archive_has_the_command(self):
        self.assert_is_the_command(self.prefix / "bin/kilncache")

    def test_both_have_the_same_library(self):
        run("cmp", self.prefix / "lib" / SONAME, self.package / "lib" / SONAME)

    def test_both_have_the_licences(self):
        for prefix in self.prefix, self.package:
            licences = prefix / "share/licenses/kilncache"
            self.assertEqual(
                {file.name for file in licences.iterdir()}, {"LICENSE-APACHE", "LICENSE-MIT", "THIRD-PARTY"}
            )
            self.assertRegex((licences / "THIRD-PARTY").read_text(), r"==== .*\bring v")


class Crate(Scratch):
    def test_the_packaged_crate_builds(self):
        # The target and folder of the checkout's own build, so that no dependency is compiled again.
        built = "--target", run("rustc", "--print", "host-tuple").strip(), "--target-dir", CARGO_DIR
        run("cargo", "package", "--locked", "--allow-dirty", *built, cwd=ROOT)

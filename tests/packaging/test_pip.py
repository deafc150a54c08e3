"""Installs the Python package from an sdist. Run it with `make test-packaging`; `make git-install` uses a git URL."""

import re
import sys
import venv
import zipfile
from pathlib import Path

from test_packaging import CARGO_DIR, CONSUMER, NEW_CMAKE, NINJA, ROOT, SONAME, VERSION, Scratch, run

# Unoptimized, and with the crates that the checkout has compiled already.
SETTINGS = [
    "-Ccmake.build-type=None",
    "-Ccmake.define.KILN_CARGO_PROFILE=dev",
    f"-Ccmake.define.KILN_CARGO_TARGET_DIR={CARGO_DIR}",
]


class Installed:
    """What must hold however the package got into a clean environment."""

    @classmethod
    def install(cls, *arguments):
        venv.create(cls.scratch / "env", with_pip=False)
        cls.interpreter = cls.scratch / "env/bin/python"
        run(sys.executable, "-m", "pip", "--python", cls.interpreter, "install", "--no-deps", *arguments)

    def python(self, *arguments):
        return run(self.interpreter, "-I", *arguments, cwd=self.scratch).strip()

    def test_the_readme_example_runs_and_its_result_outlives_the_process(self):
        example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
        for store_hits in 0, 1:
            output = self.python("-c", example + "print(compile_kernel.cache.stats().store_hits)")
            self.assertEqual(output, f"machine code for matmul (8, 128)\n{store_hits}")

    def test_the_extension_loads_the_library_of_its_own_package(self):
        maps = self.python("-c", "import kilncache; print(open('/proc/self/maps').read())")
        library = self.python("-m", "kilncache", "--library")
        self.assertEqual(set(re.findall(r"\S+/libkilncache\S+", maps)), {library})
        self.assertTrue(Path(library).is_relative_to(self.scratch / "env"))

    def test_kiln_enable_starts_the_hook(self):
        code = "import sys; print('_kilncache_hook' in sys.modules)"
        self.assertEqual(run(self.interpreter, "-I", "-c", code, KILN_ENABLE="jax").strip(), "True")

    def test_it_carries_the_pjrt_plugin(self):
        plugin = self.python("-m", "kilncache", "--pjrt-plugin")
        code = f"import ctypes; print(ctypes.CDLL({plugin!r}).GetPjrtApi.__name__)"
        self.assertEqual(self.python("-c", code), "GetPjrtApi")

    def test_the_command_is_in_the_environment(self):
        self.assert_is_the_command(self.scratch / "env/bin/kilncache")

    def test_the_version_is_that_of_the_crate(self):
        code = "import importlib.metadata as m, kilncache; print(m.version('kilncache'), kilncache.__version__)"
        self.assertEqual(self.python("-c", code), f"{VERSION} {VERSION}")


class WheelFromSdist(Installed, Scratch):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        # This makes the sdist, and then the wheel from it.
        run(sys.executable, "-m", "build", *SETTINGS, "--outdir", cls.scratch / "dist", ROOT)
        (cls.wheel,) = cls.scratch.glob("dist/*.whl")
        cls.install("--no-index", cls.wheel)

    def test_the_wheel_has_one_library_and_its_types(self):
        with zipfile.ZipFile(self.wheel) as wheel:
            names = wheel.namelist()
        self.assertEqual([name for name in names if "libkilncache." in name], [f"kilncache/lib/{SONAME}"])
        self.assertLessEqual({"kilncache/py.typed", "kilncache/_native.pyi"}, set(names))

    def test_every_header_is_installed(self):
        run("diff", "--recursive", ROOT / "include", self.python("-m", "kilncache", "--include-dir"))

    def test_a_cmake_project_links_against_it(self):
        folder, config = self.scratch / "consumer", self.python("-m", "kilncache", "--cmake-dir")
        run(NEW_CMAKE, NINJA, "-S", CONSUMER, "-B", folder, f"-Dkilncache_DIR={config}")
        run(NEW_CMAKE, "--build", folder, "--target", "c_shared", "cxx_shared")
        self.assert_works(folder / "c_shared", shared=True)
        self.assert_works(folder / "cxx_shared", shared=True)

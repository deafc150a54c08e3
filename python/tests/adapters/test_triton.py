import io
import sys
import zipfile

import pytest
from promises import Promises

import kilncache.triton

# Line tables would put each machine's paths into the binaries that are compared.
VARIABLES = {"KILN_ENABLE": "triton", "TRITON_DISABLE_LINE_INFO": "1"}
PROGRAM = "triton_kernels.py"


class TestTriton(Promises):
    small = PROGRAM


def test_a_kernel_is_one_entry_and_an_edit_is_explained(machine):
    before = (host := machine()).run(PROGRAM)
    assert len(list(host.home.rglob("*.kiln"))) == 2
    after = host.edit(PROGRAM, "(64, 128)", "(64, 256)").run(PROGRAM, KILN_LOG="explain")
    assert after.compiled == ["compiled ('scale', 256)"] and "constants" in after.log
    assert machine().edit(PROGRAM, "* 3", "* 4").run(PROGRAM).result[0] != before.result[0]


def test_an_entry_cannot_write_outside_its_folder(machine):
    with zipfile.ZipFile(escaping := io.BytesIO(), "w") as archive:
        archive.writestr("../../escaped", b"")
    machine().edit("spy.py", 'b"garbage"', repr(escaping.getvalue())).run(PROGRAM, FAULT="garbage")
    assert len((host := machine()).run(PROGRAM).compiled) == 2
    assert not list(host.home.rglob("escaped"))


def test_a_c_module_is_built_once(tmp_path, monkeypatch):
    import triton.runtime.build

    source = """#include <Python.h>
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "launcher", "from C"};
PyMODINIT_FUNC PyInit_launcher(void) { return PyModule_Create(&definition); }"""
    cache = kilncache.triton.enable(tmp_path / "store")
    for folder in ("first", "second"):
        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / folder))
        assert triton.runtime.build.compile_module_from_src(source, "launcher").__doc__ == "from C"
    assert (cache.stats().builds, cache.stats().store_hits) == (1, 1)


def test_enable_raises_on_an_unknown_version(tmp_path, monkeypatch):
    import triton.runtime.build  # noqa: F401

    monkeypatch.delattr(sys.modules["triton.runtime.build"], "_build")
    with pytest.raises(kilncache.UnsupportedError, match="no function triton.runtime.build._build"):
        kilncache.triton.enable(tmp_path)

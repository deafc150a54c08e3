"""After any edit, a warm start gives the kernel that Triton compiles without a cache."""

import os
import sysconfig
import textwrap

import pytest
from differential import Edit, Framework

PRELUDE = """
import kilncache.triton, triton, triton.compiler.code_generator
from triton.backends.nvidia.compiler import CUDABackend

def assemble(backend, source, *_):  # The assembler would take most of the time.
    print("compiled")
    return source.encode()

CUDABackend.make_cubin = assemble
triton.compiler.compiler.get_sass = lambda _: ""
triton.runtime.cache.triton_key()
triton.compiler.make_backend(triton.backends.compiler.GPUTarget("cuda", 90, 32)).hash()
"""
IMPORTS = "import dataclasses, enum, os, typing, triton, triton.language as tl\n"
MAIN = """
import hashlib, lib
from lib import *
@triton.jit(**getattr(lib, "DECORATOR", {}))
def kernel(out, ARGUMENT: tl.constexpr):
    x = tl.load(out)
    BODY
def show():
    source = triton.compiler.ASTSource(
        kernel, {"out": "*fp32", "ARGUMENT": "constexpr"}, {"ARGUMENT": getattr(lib, "argument", 0)}
    )
    target = triton.backends.compiler.GPUTarget("cuda", 90, 32)
    compiled = triton.compile(source, target=target, options=getattr(lib, "options", None))
    print(compiled.name, hashlib.sha256(compiled.kernel).hexdigest()[:16], sorted(compiled.asm))
getattr(lib, "before", lambda *_: None)(globals())
show()
"""
HELPERS = """
@triton.jit
def double(x):
    return x * 2
@triton.jit
def triple(x):
    return x * 3
"""
HARMLESS = Edit("lib.py", "", "\nUNUSED = tl.constexpr(5)\ndef unused(): pass\n", matters=False)


def program(value, lib, **others):
    files = {"main": MAIN.replace("BODY", f"tl.store(out, {value})"), "lib": lib} | others
    return {f"{name}.py": IMPORTS + textwrap.dedent(text) for name, text in files.items()}


def case(value, lib, *edits, **others):
    """Each edit is a pair of texts in lib.py, or an `Edit`."""
    edits = [each if isinstance(each, Edit) else Edit("lib.py", *each) for each in edits]
    return program(value, lib, **others), edits


QUICK = {
    "constants by other names": case(
        "op(x.to(KIND).to(tl.float32)) + lib.LIMIT + lib.Shape.ROWS",
        "LIMIT = tl.constexpr(101)\nKIND = tl.float16\nop = tl.exp\nclass Shape: ROWS = 7",
        ("101", "102"),
        ("float16", "bfloat16"),
        ("tl.exp", "tl.log"),
        ("ROWS = 7", "ROWS = 8"),
    ),
    "a variable read while compiling": case(
        "x * factor()",
        """
        os.environ["FACTOR"] = "2"
        from other import factor
        """,
        ('"2"', '"3"'),
        other="@triton.constexpr_function\ndef factor():\n    return int(os.environ['FACTOR'])",
    ),
}
WIDE = {
    "what Triton sees itself": case(
        "lib.double(x) + N", HELPERS + "N = tl.constexpr(11)", ("* 2", "* 4"), ("(11)", "(12)")
    ),
    "a helper's default": case(
        "scaled(x)", "N = 2\n@triton.jit\ndef scaled(x, by: tl.constexpr = N):\n    return x * by", ("N = 2", "N = 3")
    ),
    "a helper in a constexpr": case("lib.F(x)", HELPERS + "F = tl.constexpr(double)", ("* 2", "* 4")),
    "helpers in a tuple argument": case("ARGUMENT[0](x)", HELPERS + "argument = (double, triple)", ("* 2", "* 4")),
    "a helper argument's constant": case(
        "ARGUMENT(x)",
        "import other\n@triton.jit\ndef argument(x):\n    return x + other.N",
        Edit("other.py", "11", "12"),
        other="N = tl.constexpr(11)",
    ),
    "a helper named as a built-in": case("max(x)", HELPERS + "max = double", ("* 2", "* 4"), ("= double", "= triple")),
    "a helper added to the language": case("tl.mine(x)", HELPERS + "tl.mine = double", ("* 2", "* 4")),
    "a global that a local shadows": case(
        "shifted(x)",
        "N = tl.constexpr(11)\n@triton.jit\ndef shifted(x):\n    N: tl.constexpr = N + 1\n    return x + N",
        ("(11)", "(12)"),
    ),
    "a string that prints as a number": case("x + (N == 1)", "N = tl.constexpr(1)", ("(1)", "('1')")),
    "an argument that prints as a number": case("x + (ARGUMENT == 1)", "argument = 1", ("= 1", "= '1'")),
    "a named tuple": case(
        "x + lib.SHAPE.rows",
        "class Shape(typing.NamedTuple):\n    rows: int\nSHAPE = Shape(11)",
        ("(11)", "(12)"),
    ),
    "an object that hides a field": case(
        "x + ARGUMENT.rows + ARGUMENT.area",
        """
        @dataclasses.dataclass(frozen=True)
        class Shape:
            rows: int = dataclasses.field(repr=False)
            @property
            def area(self): return self.rows * 4
        argument = Shape(11)
        """,
        ("(11)", "(12)"),
        ("* 4", "* 5"),
    ),
    "an enum's value": case("x + lib.Mode.FAST.value", "class Mode(enum.Enum): FAST = 11", ("11", "12")),
    "a lookup by name": case("x + getattr(other, 'N')", "import other", Edit("other.py", "11", "12"), other="N = 11"),
    "a constexpr function's global": case(
        "x + size()",
        "SIZES = {'a': 11}\n@triton.constexpr_function\ndef size():\n    return SIZES['a']",
        ("11", "12"),
    ),
    "a file read while compiling": case(
        "x + size()",
        "@triton.constexpr_function\ndef size():\n    return int(open('size.py').read()[-2:])",
        Edit("size.py", "11", "12"),
        size="11",
    ),
    "a built-in of the user's": case(
        "plus(x)",
        "@tl.core.builtin\ndef plus(x, _semantic=None):\n    return _semantic.add(x, 11.0, False)",
        ("11.0", "12.0"),
    ),
    "an aggregate": case(
        "Pair(x).sum()",
        """
        import other
        @tl.core._aggregate
        class Pair:
            x: tl.tensor
            @triton.constexpr_function
            def __init__(self, x):
                self.x = x
            @triton.jit
            def sum(self):
                return self.x + other.N
        """,
        Edit("other.py", "11", "12"),
        other="N = tl.constexpr(11)",
    ),
    "a helper replaced after the kernel was hashed": case(
        "F(x)",
        HELPERS + "F = double\ndef before(main):\n    main['kernel'].cache_key\n    main['F'] = double",
        ("] = double", "] = triple"),
    ),
    "a constant changed between two compiles": case(
        "x + lib.N",
        "N = 11\ndef before(main):\n    global N, argument\n    main['show']()\n    N, argument = 21, 1",
        ("21", "22"),
        ("11", "12"),
    ),
    "the kernel's name": case("x", "DECORATOR = {'repr': lambda _: 'first'}", ("first", "second")),
    "a file that overrides the IR": case(
        "x",
        """
        options = {"ir_override": "mine.ptx"}
        open("mine.ptx", "w").write("first")
        """,
        ("first", "second"),
    ),
}


@pytest.fixture(scope="module")
def triton():
    enable = "import kilncache.triton; kilncache.triton.enable()"
    # Line tables would put each machine's paths into the kernels that are compared.
    variables = {"TRITON_HOME": "{home}", "TRITON_DISABLE_LINE_INFO": "1", "TRITON_DEFAULT_FP_FUSION": "1"}
    with Framework(PRELUDE, enable, **variables) as framework:
        yield framework


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(name, marks=pytest.mark.wide) for name in WIDE)])
def test_a_warm_start_gives_the_uncached_kernel(triton, tmp_path, name):
    files, edits = (QUICK | WIDE)[name]
    is_whole_module = name == "a lookup by name"
    triton.check(tmp_path, files, edits if is_whole_module else [*edits, HARMLESS], seed=len(name))


PLAIN = program("x + 1", "")


def test_a_kernel_that_tritons_key_describes_keeps_that_key(triton, tmp_path):
    files = program("tl.exp(lib.double(x)).to(tl.float32) + N", HELPERS + "N = tl.constexpr(11)")
    triton.run(tmp_path / "alone", files), triton.run(tmp_path / "adapted", files, tmp_path / "store")
    assert os.listdir(tmp_path / "alone/.triton/cache") == os.listdir(tmp_path / "adapted/.triton/cache")


def test_each_damaged_file_in_tritons_folder_is_replaced_from_the_store(triton, tmp_path):
    home, store = tmp_path / "home", tmp_path / "store"
    first = triton.run(home, PLAIN, store)
    files = sorted(path for path in (home / ".triton").rglob("*") if path.is_file())
    assert {".cubin", ".json"} < {path.suffix for path in files}
    for path in files:
        whole = path.read_bytes()
        path.write_bytes(b"0" if path.name.startswith("__grp__") else whole[: len(whole) // 2])
        assert triton.run(home, PLAIN, store) == (first.result, [], "")
        assert path.stat().st_size == len(whole)


def test_an_overridden_kernel_does_not_outlast_the_override(triton, tmp_path):
    home, store = tmp_path / "home", tmp_path / "store"
    first = triton.run(home, PLAIN, store, TRITON_KERNEL_DUMP="1", TRITON_DUMP_DIR="{home}/edited")
    (binary,) = home.glob("edited/*/kernel.cubin")
    binary.write_text("by hand")
    overridden = triton.run(home, PLAIN, store, TRITON_KERNEL_OVERRIDE="1", TRITON_OVERRIDE_DIR="{home}/edited")
    assert overridden.result[-1] != first.result[-1] == triton.run(home, PLAIN, store).result[-1]


def test_a_folder_that_cannot_be_written_does_not_stop_a_kernel(triton, tmp_path):
    (tmp_path / "file").touch()  # Not even root can make a folder in it.
    cold, warm = (
        triton.run(tmp_path / name, PLAIN, tmp_path / "store", TRITON_HOME=str(tmp_path / "file")) for name in "ab"
    )
    assert cold.compiled and (warm.result, warm.compiled) == (cold.result, [])
    assert warm.log.count("temporary") == 1 and not os.listdir(tmp_path / "b" / "tmp")


C_MODULE = {
    "main.py": """
import subprocess, triton.runtime.build
def watched(*arguments, run=subprocess.check_call, **options):
    print("compiled")
    return run(*arguments, **options)
subprocess.check_call = watched
source = '''#include <Python.h>
#include "text.h"
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "launcher", TEXT};
PyMODINIT_FUNC PyInit_launcher(void) { return PyModule_Create(&definition); }'''
print(triton.runtime.build.compile_module_from_src(source, "launcher", include_dirs=["first", "second"]).__doc__)
""",
    "first/other.h": "",
    "second/text.h": '#define TEXT "one"\n',
}


@pytest.mark.wide
def test_a_c_module_follows_its_headers(triton, tmp_path):
    edits = [
        Edit("second/text.h", "one", "two", matters=None),
        Edit("first/text.h", "", '#define TEXT "shadow"\n'),
        Edit("first/other.h", "", "// unused\n", matters=False),
    ]
    triton.check(tmp_path, C_MODULE, edits, seed=4)


@pytest.mark.wide
def test_a_truncated_c_module_is_replaced_from_the_store(triton, tmp_path):
    first = triton.run(tmp_path / "home", C_MODULE, tmp_path / "store")
    (module,) = tmp_path.glob(f"home/.triton/**/*{sysconfig.get_config_var('EXT_SUFFIX')}")
    os.truncate(module, 5000)
    assert triton.run(tmp_path / "home", C_MODULE, tmp_path / "store") == (first.result, [], "")

"""Programs for Numba, each with edits. `lib.py` is edited, since any edit to a function's own file is a miss."""

import textwrap

from differential import Edit

IMPORTS = """
import collections, enum, operator, os, numba, numpy as np
from numba import njit, types
from numba.extending import *
"""
CALL = """
@njit(cache=True)
def f(x): return {}
try: print(f(7))
except Exception as error: print(type(error))
"""
HARMLESS = Edit("lib.py", "", "\n# A comment.\nUNUSED = 5\ndef unused(): pass\n", matters=False)


def case(main, lib, *edits, **others):
    """`main` is a script, or an expression in `x`. Each edit is a pair of texts in lib.py, or an `Edit`."""
    main = textwrap.dedent(main) if "\n" in main else CALL.format(main)
    files = {"main": f"import lib\n{main}", "lib": lib} | others
    files = {f"{name}.py": IMPORTS + textwrap.dedent(text) for name, text in files.items()}
    return files, [HARMLESS, *(each if isinstance(each, Edit) else Edit("lib.py", *each) for each in edits)]


def installed(program):
    """Makes a package of `package.py`, with a version that no edit changes."""
    files, edits = program
    return files | {"package-1.dist-info/METADATA": "Name: package\nVersion: 1\n"}, edits


RECURSION = """
@njit(cache=True)
def depth(at):
    return lib.BASE if at == 0 else 1 + depth(np.int32(at - 1))
"""
SPAN = """
class Span:
    def __init__(self, low, high): self.low, self.high = low, high
class SpanType(types.Type):
    def __init__(self): super().__init__(name="Span")
@typeof_impl.register(Span)
def _(value, context): return SpanType()
@register_model(SpanType)
class Model(models.StructModel):
    def __init__(self, manager, kind): super().__init__(manager, kind, [("low", types.int64), ("high", types.int64)])
make_attribute_wrapper(SpanType, "low", "start")
@unbox(SpanType)
def _(kind, value, c):
    span = numba.core.cgutils.create_struct_proxy(kind)(c.context, c.builder)
    span.low = c.unbox(types.int64, c.pyapi.object_getattr_string(value, "low")).value
    span.high = c.unbox(types.int64, c.pyapi.object_getattr_string(value, "high")).value
    return NativeValue(span._getvalue())
"""

QUICK = {
    "recursion through another signature": case(
        RECURSION + "@njit(cache=True)\ndef caller(at): return depth(at) * 2\nprint(caller(3), depth(2))",
        "BASE = 10",
    ),
    "a lowering": case(
        "lib.constant() + x",
        """
        def constant(): pass
        @type_callable(constant)
        def _(context): return lambda: types.int64
        @lower_builtin(constant)
        def _(context, builder, signature, arguments): return context.get_constant(types.int64, 10)
        """,
        ("10", "11"),
    ),
}
WIDE = {
    "helpers and globals": case(
        "lib.shifted(x) + lib.TABLE[1]",
        "N = 11\nTABLE = np.array([1, 21])\n@njit(cache=True)\ndef shifted(x): return x + N",
        ("11", "12"),
        ("21", "23"),
        ("x + N", "x - N"),
    ),
    "mutual recursion": case(
        """
        @njit(cache=True)
        def even(n): return lib.BASE if n == 0 else odd(n - 1)
        @njit(cache=True)
        def odd(n): return 0 if n == 0 else even(n - 1)
        print(even(4), even(3))
        """,
        "BASE = 11",
        ("11", "12"),
    ),
    "a caller of a parallel function that was loaded": case(
        "lib.total(x) + lib.N",
        """
        N = 11
        from parallel import total
        """,
        ("11", "12"),
        parallel="@njit(cache=True, parallel=True)\ndef total(n): return np.arange(n).sum()",
    ),
    "overloads that swap their functions": case(
        "lib.a(x) - lib.b(x)",
        """
        def a(x): pass
        def b(x): pass
        first, second = a, b
        @overload(first)
        def one(x): return lambda x: x * 2
        @overload(second)
        def two(x): return lambda x: x * 3
        """,
        ("= a, b", "= b, a"),
    ),
    "an overload's options": case(
        "lib.ratio(x)",
        """
        def ratio(x): pass
        @overload(ratio, jit_options={"error_model": "python"})
        def _(x): return lambda x: x / (x - 7)
        """,
        ('"python"', '"numpy"'),
    ),
    "a jitable function's options": case(
        "lib.ratio(x)",
        '@register_jitable(error_model="python")\ndef ratio(x): return x / (x - 7)',
        ('"python"', '"numpy"'),
    ),
    "methods that swap their names": case(
        "x.a() - x.b()",
        """
        first, second = "a", "b"
        @overload_method(types.Integer, first)
        def one(x): return lambda x: x * 2
        @overload_method(types.Integer, second)
        def two(x): return lambda x: x * 3
        """,
        ('"a", "b"', '"b", "a"'),
        ("* 3", "* 5"),
    ),
    "an intrinsic": case(
        "lib.plus(x)",
        """
        @intrinsic
        def plus(context, x):
            return x(x), lambda context, builder, _, arguments: builder.add(arguments[0], arguments[0].type(11))
        """,
        ("11", "12"),
    ),
    "a type of the user's": case(
        "@njit(cache=True)\ndef f(span): return span.start\nprint(f(lib.Span(3, 5)))",
        SPAN,
        ('"low", "start"', '"high", "start"'),
        ("    return NativeValue", "    span.low, span.high = span.high, span.low\n    return NativeValue"),
    ),
    "a typing template": case(
        "lib.widen(x)",
        """
        from numba.core.typing.templates import ConcreteTemplate, infer_global
        def widen(x): pass
        @infer_global(widen)
        class Widen(ConcreteTemplate):
            cases = [types.int64(types.int64)]
        @lower_builtin(widen, types.Any)
        def _(context, builder, signature, arguments):
            return context.cast(builder, arguments[0], signature.args[0], signature.return_type)
        """,
        ("[types.int64(", "[types.float64("),
    ),
    "a rewrite": case(
        "x + 1000",
        """
        from numba.core import ir, rewrites
        @rewrites.register_rewrite("before-inference")
        class Constants(rewrites.Rewrite):
            def match(self, function, block, *_):
                values = [each.value for each in block.find_insts(ir.Assign)]
                self.block, self.found = block, [x for x in values if isinstance(x, ir.Const) and x.value == 1000]
                return bool(self.found)
            def apply(self):
                self.found[0].value = 11
                return self.block
        """,
        ("= 11", "= 12"),
    ),
    "a jitclass": case(
        "lib.Cell(x / 10).get()",
        """
        @numba.experimental.jitclass([("value", types.float32)])
        class Cell:
            def __init__(self, value): self.value = value
            def get(self): return self.value + 0.0
        """,
        ("float32", "float64"),
        ("+ 0.0", "+ 1.0"),
    ),
    "a structref": case(
        "lib.Pair(x, 2).a",
        """
        from numba.experimental import structref
        @structref.register
        class PairType(types.StructRef):
            def preprocess_fields(self, fields): return tuple((name, types.unliteral(kind)) for name, kind in fields)
        class Pair(structref.StructRefProxy): pass
        structref.define_proxy(Pair, PairType, ["a", "b"])
        """,
        ('"a", "b"', '"b", "a"'),
    ),
    "a stencil": case(
        "lib.smooth(np.arange(4.0))[0] + lib.smooth(np.arange(4.0))[1]",
        "N = 11\n@numba.stencil(cval=5.0)\ndef smooth(a): return a[-1] + N",
        ("11", "12"),
        ("5.0", "8.0"),
    ),
    "a ufunc and a callback of one function": case(
        """
        def is_nan(x): return 1.0 if x != x else 0.0
        ufunc = numba.vectorize(["float64(float64)"], cache=True, **lib.OPTIONS)(is_nan)
        callback = numba.cfunc("float64(float64)", cache=True, **lib.OPTIONS)(is_nan)
        print(ufunc(np.nan), callback.ctypes(np.nan))
        """,
        "OPTIONS = {}",
        ("{}", "{'fastmath': True}"),
    ),
    "options inherited from a caller": case(
        """
        @njit(cache=True)
        def ratio(x): return 1 / x
        print(njit(**lib.OPTIONS)(lambda x: ratio(x))(1))
        try: print(njit(cache=True)(lambda x: ratio(x) + 1)(0))
        except ZeroDivisionError: print("raised")
        """,
        "OPTIONS = {}",
        ("{}", "{'error_model': 'numpy'}"),
    ),
    "a setting changed after the import": case(
        "lib.TABLE[:2][x - 5]",
        "TABLE = np.arange(5)\nos.environ['NUMBA_BOUNDSCHECK'] = '0'",
        ("'0'", "'1'"),
    ),
    "a package's global": installed(
        case(
            "import package\n" + CALL.format("package.outer(x) + package.SIZE"),
            "import package\npackage.N = 11\npackage.SIZE = 21",
            ("11", "12"),
            ("21", "23"),
            package="@njit\ndef inner(x): return x + N\n@njit\ndef outer(x): return inner(x)",
        )
    ),
    "classes and functions of the main script": case(
        """
        class Refused(Exception): pass
        Point = collections.namedtuple("Point", "x y")
        calls = []
        def note(): calls.append(1)
        @njit(cache=True)
        def f(point):
            with numba.objmode(): note()
            if point.x < 0: raise Refused("negative")
            return Point(point.y, point.x)
        print(isinstance(f(Point(1, 2)), Point))
        try: f(Point(-1, 2))
        except Refused: print("refused", calls)
        """,
        "",
    ),
    "a class that moves to another module": case(
        "lib.check(x)",
        "from a import Refused\n@njit\ndef check(x): raise Refused()",
        ("from a", "from b"),
        a="class Refused(Exception): pass",
        b="class Refused(Exception): pass",
    ),
    "declared locals and two signatures": case(
        """
        @njit(cache=True, locals={"total": lib.KIND})
        def f(x):
            total = 0.1
            for _ in range(2): total += x
            return total
        print(f(1), f(1.0))
        """,
        "KIND = types.float32",
        ("32", "64"),
    ),
}

# Only their results are compared.
UNCACHED = {
    "what cannot be followed": case(
        "lib.g(x)",
        "def g(x): pass\n@overload(g)\ndef _(x):\n    n = eval('11')\n    return lambda x: x + n",
        ("11", "12"),
    ),
    "a variable read while compiling": case(
        "lib.g(x)",
        """
        os.environ["N"] = "11"
        def g(x): pass
        @overload(g)
        def _(x):
            n = int(os.environ["N"])
            return lambda x: x + n
        """,
        ("11", "12"),
    ),
    "a symbol defined while compiling": case(
        "lib.root(x * 1.0)",
        """
        import ctypes, llvmlite.binding, llvmlite.ir
        @intrinsic
        def root(context, x):
            def generate(context, builder, signature, arguments):
                address = ctypes.cast(ctypes.CDLL("libm.so.6").sqrt, ctypes.c_void_p).value
                llvmlite.binding.add_symbol("my_root", address)
                kind = llvmlite.ir.FunctionType(arguments[0].type, [arguments[0].type])
                return builder.call(llvmlite.ir.Function(builder.module, kind, "my_root"), arguments)
            return x(x), generate
        """,
    ),
    "a class without a name": case(
        """
        def make():
            class Refused(Exception): pass
            return Refused
        Error = make()
        @njit(cache=True)
        def f(): raise Error()
        try: f()
        except Error: print("refused")
        """,
        "",
    ),
    "an overload typed with other globals": case(
        "print(njit(lambda x: lib.g(x))(1))\nlib.N = 5\n" + CALL.format("lib.g(x)"),
        "N = 11\ndef g(x): pass\n@overload(g)\ndef _(x):\n    n = N\n    return lambda x: x + n",
        ("11", "12"),
    ),
    "recursion into a signature compiled with other globals": case(
        RECURSION + "print(depth(np.int32(1)))\nlib.BASE = 5\nprint(depth(2))",
        "BASE = 11",
        ("11", "12"),
    ),
    "a jitable function that is no longer one": case(
        "lib.g(x)", "@register_jitable\ndef g(x): return x + 1", ("@register_jitable\n", "")
    ),
    "a function as an argument": case(
        "@njit(cache=True)\ndef f(g): return g(1)\nprint(njit(lambda: f(lib.g))())",
        "@njit\ndef g(x): return x + 11",
        ("11", "12"),
    ),
}

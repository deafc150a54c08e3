"""Keys that `==` tells apart never share an entry, and what kernels are specialised on reaches a store."""

import collections
import dataclasses
import decimal
import enum
import sys
import types
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
from support import assert_distinct, run_python

from kilncache import Cache


@pytest.fixture
def stored(tmp_path):
    """Two caches that share only a store."""
    return [Cache(compat="1", store=tmp_path) for _ in range(2)]


@dataclasses.dataclass
class Tuned:
    level: int
    target: str = dataclasses.field(default="any", compare=False)

    def __post_init__(self):
        self.passes = ()

    def __eq__(self, other):
        return (self.level, self.target, self.passes) == (other.level, other.target, other.passes)


def test_a_dataclass_is_keyed_by_all_that_its_own_eq_compares(stored):
    unrolled = Tuned(1)
    unrolled.passes = ("unroll",)
    assert_distinct([Tuned(1), Tuned(2), Tuned(1, "x86"), unrolled], *stored)
    assert stored[1].get(Tuned(1, "x86")) == b"2"


class Node(NamedTuple):
    op: str


class UniqueNode(Node):
    __slots__ = ()
    __eq__, __hash__ = object.__eq__, object.__hash__


@dataclasses.dataclass(frozen=True)
class Unique:
    op: str

    def __eq__(self, other):
        return self is other


@dataclasses.dataclass(frozen=True)
class Pipeline:
    passes: dict

    def __eq__(self, other):
        return list(self.passes) == list(other.passes)

    def __hash__(self):
        return 0


@pytest.mark.parametrize(
    "keys",
    [
        [UniqueNode("add"), UniqueNode("add")],
        [Unique("add"), Unique("add")],
        [Pipeline({"a": 1, "b": 1}), Pipeline({"b": 1, "a": 1})],
    ],
)
def test_an_eq_that_sees_more_than_content_is_asked_in_memory_and_refused_by_a_store(keys, stored):
    assert_distinct(keys, Cache())
    with pytest.raises(TypeError, match=rf"'key', of type {type(keys[0]).__name__}, .*__kiln_key__"):
        stored[0].get(keys[0])


class Code(enum.Enum):
    OK = 0

    @classmethod
    def _missing_(cls, value):
        member = object.__new__(cls)
        member._name_, member._value_ = "OTHER", value
        return member


def test_members_that_an_enum_makes_on_demand_are_distinct(stored):
    assert_distinct([Code.OK, Code(1), Code(2)], *stored)


def test_classes_that_a_factory_gives_one_name_are_distinct():
    records = [dataclasses.make_dataclass("Made", ["x"]) for _ in range(2)]
    members = [enum.Enum("Mode", {"FAST": n}).FAST for n in range(2)]
    assert_distinct([*records, *(record(1) for record in records), *members], Cache())


def test_a_redefined_class_is_another_class_and_still_reaches_a_store(stored, monkeypatch):
    monkeypatch.setitem(sys.modules, "notebook", module := types.ModuleType("notebook"))
    for width in 4, 8:
        exec(f"import enum\nclass Tile(enum.Enum):\n    WIDE = {width}", vars(module))
        for key in module.Tile, module.Tile.WIDE:
            assert stored[0].put(key, b"%d" % width) == stored[1].get(key) == b"%d" % width


class Real(float):
    pass


class Complex(complex):
    pass


class Shape(tuple):
    pass


class Group(frozenset):
    pass


class Single(np.float32):
    pass


def local_dataclass():
    @dataclasses.dataclass(frozen=True)
    class Scale:
        factor: float

    return Scale


NUMPY_FLOATS = [np.float16, np.float32, np.float64, np.longdouble, np.complex64, np.clongdouble, ml_dtypes.bfloat16]


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"a": [x]}, lambda x: Shape([Group([x])]), local_dataclass()])
def test_the_two_zeros_differ_in_every_float_type(wrap):
    kinds = [float, Real, Complex, Single, decimal.Decimal, *NUMPY_FLOATS]
    cache = Cache()
    assert_distinct([wrap(kind(zero)) for kind in kinds for zero in (0.0, -0.0)], cache)
    assert [cache.get(wrap(kind(0.0))) for kind in kinds] == [b"%d" % (2 * n) for n in range(len(kinds))]


def structure(**more):
    return np.dtype({"names": ["a", "b"], "formats": ["i1", "i4"], **more})


def test_numpy_values_classes_and_ordered_dicts_are_distinct_in_a_store(stored):
    dtypes = [
        *map(np.dtype, ["<f4", ">f4", "i4", "V4", "U1", "S4", "M8[s]", "M8[ms]", "O", "(2,3)f4", "(3,2)f4"]),
        *map(np.dtype, [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz]),
        *(np.dtypes.StringDType(**options) for options in ({}, {"coerce": False}, {"na_object": None})),
        *(structure(), structure(offsets=[4, 0]), structure(itemsize=8), structure(titles=["x", None])),
        *(structure(offsets=[0, 4]), structure(aligned=True), np.dtype([("s", structure(aligned=True))])),
        *(np.dtype([("s", structure(offsets=[0, 4]))]), np.dtype("f4", metadata={"unit": "m"})),
    ]
    scalars = [
        *(kind(n) for kind in NUMPY_FLOATS for n in (0.0, -0.0, float("nan"))),
        *(np.longdouble(1), np.nextafter(np.longdouble(1), 2), 1, np.int32(1), np.int64(1), np.True_, np.str_("1")),
        *(np.timedelta64(1, "s"), np.timedelta64(1, "ms"), np.datetime64("NaT", "s"), np.zeros(1, structure())[0]),
    ]
    classes = [int, "builtins.int", type(None), np.float32, Tuned, Code]
    ordered = [collections.OrderedDict(a=1, b=2), collections.OrderedDict(b=2, a=1), {"a": 1, "b": 2}]
    assert_distinct(dtypes + scalars + classes + ordered, *stored)


def test_another_process_finds_them(tmp_path):
    code = """
        import collections, sys, kilncache, numpy as np
        key = np.dtype("i1,f4"), np.longdouble(1) / 3, {np.float32, int}, collections.OrderedDict(a=np.int8(1))
        print(kilncache.Cache(compat="1", store=sys.argv[1]).get_or_create(key, sys.argv[2].encode))
    """
    assert [run_python(code, tmp_path, word) for word in ("first", "second")] == ["b'first'"] * 2


def test_a_key_imports_no_framework_even_one_that_is_lazy():
    code = """
        import importlib.util, sys, kilncache
        spec = importlib.util.find_spec("numpy")
        spec.loader = importlib.util.LazyLoader(spec.loader)
        sys.modules["numpy"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["numpy"])
        kilncache.Cache().get((object(), int))
        print([name for name in sys.modules if name.startswith(("numpy.", "torch"))])
    """
    assert run_python(code) == "[]"


def test_a_local_class_is_refused_by_a_store_and_named(stored):
    kind = local_dataclass()
    for part in kind, kind(1.0):
        with pytest.raises(TypeError, match=r"'scale' .* class local_dataclass.<locals>.Scale .* top of a module"):
            stored[0].get({"scale": part})


def test_the_objects_in_a_dict_count_by_their_names_and_not_by_their_order():
    first, second, cache = object(), object(), Cache()
    assert_distinct([{"a": first, "b": second}, {"b": first, "a": second}], cache)
    assert cache.get({"b": second, "a": first}) == b"0"

"""A hit of `@cached` binds its arguments in native code, which must agree with Python."""

import itertools

import pytest

from kilncache import cached

SIGNATURES = [
    "",
    "a",
    "a, b=1",
    "a, /, b=2, *, c=3",
    "a=1, /, **c",
    "*a",
    "a, *b, c",
    "b, *a, c=2, **z",
    "z, dea, deg=1",
]
OBJECT = object()


def outcome(function, args, kwargs):
    try:
        return function(*args, **kwargs)
    except TypeError:
        return TypeError


@pytest.mark.parametrize("signature", SIGNATURES)
def test_each_call_gets_what_the_function_gives_and_hits_without_the_slow_path(signature, monkeypatch):
    plain = eval(f"lambda {signature}: repr(sorted(locals().items()))")
    function, follower = cached(plain, compat="1"), cached(plain)
    keywords = itertools.chain(*(itertools.combinations(["a", "b", "c", "z", "".join("dea")], n) for n in range(3)))
    calls = [
        (args, dict(zip(names, values, strict=False)))
        for names in keywords
        for count in range(4)
        for args in ((1, 2, 3)[:count], (OBJECT, 1.0, OBJECT)[:count])
        for values in ((1, 2), (2, OBJECT))
    ]
    expected = [outcome(plain, *call) for call in calls]
    assert [outcome(function, *call) for call in calls] == expected
    assert [outcome(follower, *call) for call in calls * 2] == expected * 2

    monkeypatch.setattr(function, "_arguments", None)
    assert [outcome(function, *call) for call in calls] == expected


def test_a_followed_hit_with_plain_arguments_takes_no_slow_path(monkeypatch):
    function = cached(lambda a, b=(1, "x"): [a, b, SIGNATURES[0]])
    expected = function(1.5)
    monkeypatch.setattr(function, "_arguments", None)
    assert function(1.5) == function(a=1.5) == expected


def test_a_default_that_is_assigned_later_counts():
    @cached
    def pair(a=1, *, b=2):
        return a, b

    assert pair() == pair() == (1, 2)
    pair.__wrapped__.__defaults__ = (3,)
    pair.__wrapped__.__kwdefaults__["b"] = 4
    assert pair() == (3, 4)

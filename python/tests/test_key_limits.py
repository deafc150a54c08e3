"""A key costs a step for each object in it, or is refused in as many."""

import pytest

from kilncache import Cache


class Counted:
    def __init__(self, content=None):
        self.content, self.asked = content, 0

    def __kiln_key__(self):
        self.asked += 1
        return self.content


def nest(wrap, depth, key=0):
    for _ in range(depth):
        key = wrap(key)
    return key


@pytest.mark.parametrize("wrap", [lambda x: frozenset({x}), lambda x: frozenset({x, 1})])
def test_the_innermost_member_of_nested_sets_is_read_once(wrap):
    leaf, cache = Counted(), Cache()
    cache.put(nest(wrap, 31, leaf), "found")
    assert leaf.asked == 1
    assert cache.get(nest(wrap, 31, Counted())) == "found"


@pytest.mark.parametrize(
    ("wrap", "most"),
    [(lambda x: (x,), 64), (lambda x: {"a": x}, 65), (lambda x: [x], 32), (lambda x: frozenset({x, 1}), 32)],
)
@pytest.mark.parametrize("leaf", [0, "large" * 100_000], ids=["small", "large"])
def test_the_limit_of_depth_is_exact(wrap, most, leaf):
    assert Cache().put(nest(wrap, most, leaf), "kept") == "kept"
    for depth in most + 1, 2000:
        with pytest.raises(ValueError, match="deeper than the limit of 64"):
            Cache().get(nest(wrap, depth, leaf))


def test_a_key_that_contains_itself_through_a_set_is_refused():
    loop = Counted()
    loop.content = {loop, 1}
    with pytest.raises(ValueError, match="contains itself"):
        Cache().get(loop)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: (x,) * 10,
        lambda x: [x] * 10,
        lambda x: dict.fromkeys("abcdefghij", x),
        lambda x: frozenset((x, n) for n in range(10)),
    ],
)
def test_shared_parts_that_stand_for_too_much_are_refused_before_they_are_written(wrap):
    leaf = Counted()
    with pytest.raises(ValueError, match="64 MiB, with each part counted as often as it occurs"):
        Cache().get(nest(wrap, 18, leaf))
    assert leaf.asked == 1

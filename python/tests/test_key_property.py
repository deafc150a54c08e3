"""Keys from Python are equal in memory exactly when docs/format.md gives them the same bytes."""

import random
import struct

import pytest

from kilncache import Cache, _native

SCALARS = [None, False, True, 0, 1, -1, 127, 128, -129, 1 << 28, (1 << 64) - 1, 0.0, -0.0, 1.0, "", "a", b"", b"a"]


def number(n):
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + number(n >> 7)


def fields(named):
    return b"".join(number(len(name) + 1) + name.encode() + encode(named[name]) for name in sorted(named))


def encode(value):
    match value:
        case None | False | True:
            return {None: b"\1", False: b"\2", True: b"\3"}[value]
        case int():
            return b"\4" + number(value) if value >= 0 else b"\5" + number(~value)
        case float():
            return b"\6" + struct.pack("<d", value)
        case str():
            return b"\7" + number(len(value)) + value.encode()
        case bytes():
            return b"\x08" + number(len(value)) + value
        case tuple():
            return b"\x0a" + b"".join(map(encode, value)) + b"\0"
    return b"\x0b" + fields(value) + b"\0"


def random_map(rng, depth):
    return {name: random_value(rng, depth) for name in rng.sample(["a", "ab", "b"], rng.randrange(3))}


def random_value(rng, depth):
    if depth == 0 or rng.random() < 0.7:
        return rng.choice(SCALARS)
    return rng.choice(
        [random_map(rng, depth - 1), tuple(random_value(rng, depth - 1) for _ in range(rng.randrange(3)))]
    )


@pytest.mark.parametrize("seed", range(3))
def test_keys_share_an_entry_exactly_when_their_canonical_bytes_are_equal(seed):
    rng, cache = random.Random(seed), Cache(max_entries=None)
    for _ in range(3000):
        key = random_map(rng, 3)
        assert _native.split_key(key, lambda _: None)[0] == fields(key) == cache.put(key, fields(key))
        assert cache.get(dict(reversed(key.items()))) == fields(key)
    assert 1000 < cache.stats().entries < 2500

"""A key that was right keeps its bytes, so that its stored entry is still found."""

import hashlib

import pytest
from released_keys import ARGUMENTS, KEYS

from kilncache import cached
from kilncache._keys.equality import Equality

# From the extension of release 0.1.0.
RELEASED = {
    "scalars": (
        b"\x06<key>\n\x01\x03\x05\x00\x04\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x0b\x06<int>\x07\x130x10000000000"
        b"000000\x00\x06\x00\x00\x00\x00\x00\x00\x00\x80\x0b\n<complex>\n\x06\x00\x00\x00\x00\x00\x00\x00\x00\x06"
        b"\x00\x00\x00\x00\x00\x00\xf0?\x00\x00\x07\x02\xc3\xa9\x0b\x06<str>\x08\x03\xed\xa0\x80\x00\x08\x01b\x00"
    ),
    "fields": (b"\x03op\x07\x03add\x06shape\n\x04\x08\x04\x80\x01\x00"),
    "sequences": (
        b"\x06<key>\n\x0b\x07<list>\n\x04\x01\x00\x00\x0b\x08<range>\n\x04\x00\x04\x03\x04\x01\x00\x00\x0b\x08<slic"
        b"e>\n\x01\x04\x02\x01\x00\x00\x0b\x07<path>\x07\x03a/b\x00\x00"
    ),
    "set": (
        b"\x06<key>\x0b\x06<set>\n\x01\x04\x02\x04\xac\x02\x05\x00\x06\x00\x00\x00\x00\x00\x00\xe0?\x07\x01b\x07"
        b"\x02aa\n\x00\n\x04\x01\x00\n\x04\x01\x04\x00\x00\x00\x00"
    ),
    "nested sets": (
        b"\x06<key>\x0b\x06<set>\n\x04\x03\x0b\x06<set>\n\x04\x00\x0b\x06<set>\n\x04\x01\x07\x01a\x00\x00\x00\x00"
        b"\x0b\x06<set>\n\x04\x01\x04\x02\x00\x00\x00\x00"
    ),
    "dict": (
        b"\x06<key>\x0b\x07<dict>\n\n\x04\x01\x0b\x07<dict>\n\n\x07\x00\x04\x01\x00\n\x07\x01<\x04\x00\x00\x00\x00"
        b"\x00\n\x04\x02\x07\x01b\x00\n\n\x04\x00\x00\x01\x00\x00\x00"
    ),
    "enums": (b"\x06<key>\n\x0b\x16<released_keys.Level>\x07\x03ONE\x00\x0b\x15<released_keys.Bits>\x04\x03\x00\x00"),
    "named tuples": (
        b"\x06<key>\n\x0b\x15<released_keys.Pair>\x0b\x02a\x04\x01\x02b\x04\x02\x00\x00\x0b\x1b<released_keys.PairW"
        b"ithEq>\x0b\x02a\x04\x01\x02b\x0b\x07<list>\n\x04\x02\x00\x00\x00\x00\x00"
    ),
    "dataclasses": (
        b"\x06<key>\n\x0b\x18<released_keys.Options>\x0b\x02a\x04\x01\x00\x00\x0b\x1e<released_keys.OptionsWithEq>"
        b"\x0b\x02a\x0b\x02a\x04\x02\x02b\x04\x01\x00\x00\x00\x00"
    ),
    "__kiln_key__": (
        b"\x06<key>\n\x0b\x15<released_keys.Base>\x04\x01\x00\x0b.<released_keys.local_with_key.<locals>.Keyed>\x04"
        b"\x01\x00\x00"
    ),
    "function": (
        b"\x04def\x07\x13released_keys.plain\x06level\x04\x03\x05more\x0b\x02x\x04\x05\x00\x05rest\n\x04\x04\x00"
        b"\x07source\x07\x01a"
    ),
    "method": (b"\x04def\x07\x19released_keys.Derived.run\x05self\x0b\x18<released_keys.Derived>\x04\x01\x00"),
    "decorated function": (b"\x05args\n\x07\x01a\x00\x04def\x07\x17released_keys.decorated"),
    "function that counts its calls": (b"\x04def\x07+released_keys.make_counted.<locals>.counted\x02n\x04\x01"),
}


@pytest.mark.parametrize("name", KEYS)
def test_a_key_has_the_bytes_of_the_release(name):
    assert Equality().encode(KEYS[name]) == (RELEASED[name], [])


# From release 0.1.1.
FOLLOWED = {
    "containers": "0472f034ab6146d6",
    "a long number": "8f0428d78748b772",
    "a cycle": "70b757e91d569abb",
    "one object twice": "33e6b458e7866229",
    "a lock": "b546baf789df9542",
    "installed code": "7a0d772f55ae3095",
    "kilncache's own names": "c0b577d6e76c5cab",
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_followed_argument_has_the_form_of_the_release(name, tmp_path):
    form = cached(store=tmp_path)(lambda value: b"").key(ARGUMENTS[name])["value"]
    assert hashlib.sha256(repr(form).encode()).hexdigest()[:16] == FOLLOWED[name]

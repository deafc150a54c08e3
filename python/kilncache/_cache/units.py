"""Python's settings as the C API's, with errors that name the argument. Each may also be text, as in a config file."""

import math
import operator
from collections.abc import Callable

from .. import _native

UNLIMITED = 2**64 - 1

_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0", ""), False)


def _parsed(name: str, text: str, parse: Callable[[str], int]) -> int:
    try:
        return parse(text)
    except ValueError as error:
        raise ValueError(f"{name} is {text!r}: {error}") from None


def _word(text: str) -> str:
    return text.strip().strip("\"'").lower()


def count(name: str, value: int | str | None, *, default: int = UNLIMITED, least: int = 0) -> int:
    if value is None:
        return default
    try:
        number = _parsed(name, _word(value), int) if isinstance(value, str) else operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an int, not {type(value).__name__}") from None
    if number < least:
        raise ValueError(f"{name} is {value}: it must be at least {least}, or None")
    return min(number, UNLIMITED)


def size(name: str, value: int | str | None, *, default: int = UNLIMITED, least: int = 0) -> int:
    number = _parsed(name, value, _native.parse_size) if isinstance(value, str) else value
    return count(name, number, default=default, least=least)


def duration(name: str, value: float | str, *, per_second: int) -> int:
    if isinstance(value, str):
        return -(-_parsed(name, value, _native.parse_duration) * per_second // 10**9)
    if not value >= 0:
        raise ValueError(f"{name} is {value}: it must be a number of seconds, 0 or more")
    return math.ceil(min(value * per_second, UNLIMITED))


def flag(name: str, value: object) -> bool:
    if not isinstance(value, str):
        return bool(value)
    if _word(value) not in _FLAGS:
        raise ValueError(f"{name} is {value!r}: use True or False")
    return _FLAGS[_word(value)]


def choice(name: str, value: str, choices: tuple[str, ...]) -> int:
    if not isinstance(value, str) or _word(value) not in choices:
        raise ValueError(f"{name} is {value!r}: use one of {', '.join(choices)}")
    return choices.index(_word(value))

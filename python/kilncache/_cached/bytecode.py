"""What a function's bytecode says about it."""

import collections
import dis
import functools
import hashlib
import types
from collections.abc import Iterator
from typing import Any, Literal

from .. import _native
from .._keys.forms import Form, stable_form

#: A "write" gives the function nothing back. A "call" is one of a method that is a write on a built-in container.
Use = Literal["read", "write", "call"]

CONTAINERS = (list, set, dict, bytearray, collections.deque)

_WRITING_METHODS = {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "update"}
_CHANGING_METHODS = {"pop", "popitem", "popleft", "remove", "setdefault"}
_OPERANDS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK", "LOAD_DEREF")
_COPIES = ("COPY", "DUP_TOP", "DUP_TOP_TWO")
_STORES = ("STORE_DEREF", "STORE_GLOBAL")


@functools.lru_cache(maxsize=1024)
def digest_of(code: types.CodeType) -> str:
    """Covers what the code does, and not where it stands."""

    def form(part: Any) -> Form:
        return ("<code>", digest_of(part)) if isinstance(part, types.CodeType) else stable_form(part)

    names = code.co_names, code.co_varnames, code.co_freevars
    data, _ = _native.split_key((code.co_code, names, code.co_consts), form)
    return hashlib.sha256(data).hexdigest()[:32]


@functools.lru_cache(maxsize=1024)
def uses_of(code: types.CodeType) -> dict[str, frozenset[Use]]:
    """How the code, with the functions inside it, uses each variable of its closure."""
    found: dict[str, set[Use]] = {name: set() for name in code.co_freevars}
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for at, step in enumerate(steps):
        if step.opname.endswith("DEREF") and step.argval in found:
            found[step.argval].update(uses_at(step, steps[at + 1 : at + 4]))
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            for name in uses_of(inner).keys() & found.keys():
                found[name] |= uses_of(inner)[name]
    return {name: frozenset(uses) for name, uses in found.items()}


def uses_at(step: dis.Instruction, following: list[dis.Instruction]) -> Iterator[Use]:
    """Knows the usual ways to count or log calls. Anything else is a read."""
    first, second, third = (*following, step, step, step)[:3]
    has_operand = first.opname in _OPERANDS
    method = first.argval if first.opname in ("LOAD_ATTR", "LOAD_METHOD") else None
    is_sum = second.opname == "INPLACE_ADD" or (second.opname == "BINARY_OP" and second.argrepr == "+=")
    if (
        not step.opname.startswith("LOAD")  # x = 1
        or (has_operand and is_sum and third.opname in _STORES and third.argval == step.argval)  # x += 1
        or first.opname == "STORE_ATTR"  # x.n = 1
        or (has_operand and second.opname in ("STORE_SUBSCR", "DELETE_SUBSCR"))  # x[i] = 1
        or (first.opname in _COPIES and second.opname == "LOAD_ATTR")  # x.n += 1
        or (has_operand and second.opname == "DUP_TOP_TWO")  # x[i] += 1
        or (has_operand and [(each.opname, each.arg) for each in (second, third)] == [("COPY", 2)] * 2)
    ):
        yield "write"
    elif method in _WRITING_METHODS:
        yield "call"
    else:
        yield "read"
        if method in _CHANGING_METHODS:
            yield "call"


def is_only_written(uses: frozenset[Use], value: object) -> bool:
    """Whether the code learns nothing from a variable that it uses so."""
    return "read" not in uses and ("call" not in uses or isinstance(value, CONTAINERS))

"""What a piece of code does and which variables it uses, apart from its lines, its docstring and its local names."""

import bisect
import collections
import dis
import functools
import hashlib
import itertools
import types
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from .effects import Effect, bare_imports, effects_in, lookups_in

#: A "write" gives the function nothing back. A "call" is one of a method that is a write on a built-in container.
Use = Literal["read", "write", "call"]
#: A name, and the attributes that are taken of it one after another.
Chain = tuple[str, ...]

_CONTAINERS = (list, set, dict, bytearray, collections.deque)
_WRITING_METHODS = {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "update"}
_CHANGING_METHODS = {"pop", "popitem", "popleft", "remove", "setdefault"}
_OPERANDS = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK", "LOAD_DEREF")
_COPIES = ("COPY", "DUP_TOP", "DUP_TOP_TWO")
_STORES = ("STORE_DEREF", "STORE_GLOBAL")
_PADDING = ("NOP", "EXTENDED_ARG", "NOT_TAKEN")
_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
_KINDS = 0x20 | 0x80 | 0x200  # The flags of a generator, a coroutine and an asynchronous generator.


class Summary(NamedTuple):
    digest: str
    globals: dict[Chain, frozenset[Use]]
    imports: tuple[tuple[str, int, tuple[str, ...]], ...]
    """Each with its level, and the names that are taken from it."""
    names: frozenset[str]
    effects: frozenset[tuple[str, Effect]]
    lookups: frozenset[tuple[str, str]]
    handed_on: frozenset[str]
    paths: frozenset[str]
    """Its constants that may be absolute paths."""


@functools.lru_cache(maxsize=4096)
def summary_of(code: types.CodeType) -> Summary:
    """It covers the functions and classes inside the code too."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
    inner = [summary_of(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    found: dict[Chain, frozenset[Use]] = {}
    for chain, uses in itertools.chain(_globals(steps), *(each.globals.items() for each in inner)):
        found[chain] = found.get(chain, frozenset()) | uses
    imports = [
        (step.argval, steps[at - 2].argval, steps[at - 1].argval or ())
        for at, step in enumerate(steps)
        if step.opname == "IMPORT_NAME"
    ]
    return Summary(
        hashlib.sha256(repr(_meaning(code, steps)).encode()).hexdigest(),
        found,
        (*imports, *(each for summary in inner for each in summary.imports)),
        frozenset(code.co_names).union(*(each.names for each in inner)),
        frozenset(effects_in(steps)).union(*(each.effects for each in inner)),
        frozenset(lookups_in(steps)).union(*(each.lookups for each in inner)),
        frozenset(bare_imports(steps)).union(*(each.handed_on for each in inner)),
        frozenset(_paths(code.co_consts)).union(*(each.paths for each in inner)),
    )


def _globals(steps: list[dis.Instruction]) -> Iterator[tuple[Chain, frozenset[Use]]]:
    for at, step in enumerate(steps):
        # The body of a class reads `__name__` only to record where it stands.
        if step.opname == "LOAD_GLOBAL" or (
            step.opname in ("LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS") and step.argval != "__name__"
        ):
            following = steps[at + 1 : at + 9]
            attributes = itertools.takewhile(lambda each: each.opname in ("LOAD_ATTR", "LOAD_METHOD"), following)
            yield (step.argval, *(each.argval for each in attributes)), frozenset(_uses_at(step, following))


def _paths(constants: Iterable[object]) -> Iterator[str]:
    for each in constants:
        if isinstance(each, tuple | frozenset):
            yield from _paths(each)
        elif isinstance(each, str) and "/" in each:
            yield each


def _meaning(code: types.CodeType, steps: list[dis.Instruction]) -> object:
    offsets = [step.offset for step in steps]

    def position(offset: int) -> int:
        return bisect.bisect_left(offsets, offset)

    def operand(at: int, step: dis.Instruction) -> object:
        if step.opcode in _JUMPS:
            return position(step.argval)
        if [each.argval for each in steps[at + 1 : at + 2]] == ["__firstlineno__"]:
            return None
        if step.opcode in dis.hasconst:
            return _constant(code.co_consts[step.arg or 0])
        if step.opcode in dis.hasname:
            return step.argrepr
        return step.arg

    has_star_args, has_star_kwargs = code.co_flags >> 2 & 1, code.co_flags >> 3 & 1
    parameters = code.co_argcount + code.co_kwonlyargcount + has_star_args + has_star_kwargs
    sees_locals = not {"locals", "vars", "dir"}.isdisjoint(code.co_names)
    handlers = getattr(dis.Bytecode(code), "exception_entries", ())
    return (
        (code.co_posonlyargcount, code.co_argcount, code.co_kwonlyargcount, has_star_args, has_star_kwargs),
        code.co_flags & _KINDS,
        code.co_varnames if sees_locals else code.co_varnames[:parameters],
        [(step.opname, operand(at, step)) for at, step in enumerate(steps)],
        [(*map(position, handler[:3]), *handler[3:]) for handler in handlers],
    )


def _constant(value: object) -> object:
    if isinstance(value, types.CodeType):
        return ["code", summary_of(value).digest]
    if isinstance(value, tuple):
        return tuple(map(_constant, value))
    if isinstance(value, frozenset):
        return ["set", *sorted(repr(_constant(each)) for each in value)]
    return ["int", hex(value)] if type(value) is int else value


# ---- Reads and writes ----


@functools.lru_cache(maxsize=1024)
def _cell_uses(code: types.CodeType) -> dict[str, frozenset[Use]]:
    """How the code, with the functions inside it, uses each variable of its closure."""
    found: dict[str, set[Use]] = {name: set() for name in code.co_freevars}
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for at, step in enumerate(steps):
        if step.opname.endswith("DEREF") and step.argval in found:
            found[step.argval].update(_uses_at(step, steps[at + 1 : at + 4]))
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            for name in _cell_uses(inner).keys() & found.keys():
                found[name] |= _cell_uses(inner)[name]
    return {name: frozenset(uses) for name, uses in found.items()}


def _uses_at(step: dis.Instruction, following: list[dis.Instruction]) -> Iterator[Use]:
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


def settled(uses: frozenset[Use], value: object) -> frozenset[Use]:
    """The reads and writes of a variable with this value."""
    return uses - {"call"} | {"write" if isinstance(value, _CONTAINERS) else "read"} if "call" in uses else uses


def captured_by(fn: types.FunctionType) -> Iterator[tuple[str, types.CellType, object, frozenset[Use]]]:
    """Each variable of its closure, with its value and its reads and writes. An unassigned one is its own cell."""
    for (name, uses), cell in zip(_cell_uses(fn.__code__).items(), fn.__closure__ or (), strict=True):
        try:
            value = cell.cell_contents
        except ValueError:
            value = cell
        yield name, cell, value, settled(uses, value)

"""What a piece of code does and which names it reads, apart from its lines, its docstring and its local names."""

import bisect
import dis
import functools
import hashlib
import itertools
import types
from collections.abc import Iterator
from typing import NamedTuple

from .bytecode import Use, uses_at

#: A name, and the attributes that are taken of it one after another.
Chain = tuple[str, ...]

_PADDING = ("NOP", "EXTENDED_ARG", "NOT_TAKEN")
_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))


class Summary(NamedTuple):
    digest: str
    globals: dict[Chain, frozenset[Use]]
    imports: tuple[tuple[str, int, tuple[str, ...]], ...]
    """Each with its level, and the names that are taken from it."""
    names: frozenset[str]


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
    )


def _globals(steps: list[dis.Instruction]) -> Iterator[tuple[Chain, frozenset[Use]]]:
    for at, step in enumerate(steps):
        # The body of a class reads `__name__` only to record where it stands.
        if step.opname == "LOAD_GLOBAL" or (
            step.opname in ("LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS") and step.argval != "__name__"
        ):
            following = steps[at + 1 : at + 9]
            attributes = itertools.takewhile(lambda each: each.opname in ("LOAD_ATTR", "LOAD_METHOD"), following)
            yield (step.argval, *(each.argval for each in attributes)), frozenset(uses_at(step, following))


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


# The flags of a generator, a coroutine and an asynchronous generator.
_KINDS = 0x20 | 0x80 | 0x200


def _constant(value: object) -> object:
    if isinstance(value, types.CodeType):
        return ["code", summary_of(value).digest]
    if isinstance(value, tuple):
        return tuple(map(_constant, value))
    if isinstance(value, frozenset):
        return ["set", *sorted(repr(_constant(each)) for each in value)]
    return ["int", hex(value)] if type(value) is int else value

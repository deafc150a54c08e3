"""What instructions do with the things that they name: which they change, and where they look things up by name."""

import dis
from collections.abc import Iterator
from typing import Literal

#: A "count" adds a constant, a "grow" adds an item, and a "set" is any other change.
Effect = Literal["read", "count", "grow", "set"]
Steps = list[dis.Instruction]

_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_STORES = tuple(f"{verb}_{place}" for verb in ("STORE", "DELETE") for place in ("GLOBAL", "DEREF", "ATTR"))
_GROWING = {"add", "append", "appendleft", "extend", "insert", "put", "put_nowait", "write"}
_CHANGING = {"clear", "discard", "pop", "popitem", "popleft", "remove", "reverse", "sort", "update"}
# How far to look for the instruction that uses a value.
_HORIZON = 100


def effects_in(steps: Steps) -> Iterator[tuple[str, Effect]]:
    """For each global, captured variable and attribute, by its name alone."""
    for at, step in enumerate(steps):
        if step.opname in _STORES:
            before = [each for each in steps[max(at - 3, 0) : at] if each.opname not in ("SWAP", "ROT_TWO")]
            yield step.argval, "count" if _adds_constant(before[-2:]) else "set"
        elif step.opname in (*_GLOBALS, *_ATTRIBUTES, "LOAD_DEREF"):
            yield from ((step.argval, effect) for effect in _effects_at(steps, at))


def _effects_at(steps: Steps, at: int) -> tuple[Effect, ...]:
    """Of the instructions that use what this one loads, or an item of it."""
    if at and steps[at - 1].argval == "next" and steps[at - 1].opname in _GLOBALS:
        return "read", "grow"
    above = 0
    for index in range(at + 1, min(at + _HORIZON, len(steps))):
        step, is_fixed = steps[index], steps[index - 1].opname in _CONSTANTS
        if above == 0 and step.opname in _ATTRIBUTES:
            if step.argval in _GROWING:
                return ("grow",)
            if step.argval == "setdefault":
                return "read", "grow"
            return ("read", "set") if step.argval in _CHANGING else ("read",)
        if above == 1 and step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR"):
            return ("set",) if is_fixed or step.opname == "DELETE_SUBSCR" else ("grow",)
        if above == 1 and (step.opname == "DUP_TOP_TWO" or (step.opname, step.arg) == ("COPY", 2)):
            rest = [each for each in steps[index + 1 : index + 5] if each.opname != "COPY"]
            return ("count",) if _adds_constant(rest[1:3]) else ("set",)
        is_item = above == 1 and _is_subscript(step)
        above += _pushed_by(step)
        if above < 0 or (above == 0 and not is_item):
            break
    return ("read",)


def lookups_in(steps: Steps) -> Iterator[tuple[str, str]]:
    """Each way in which the code finds things by name, with the module: "" for its own, "*" for any, "-" for none."""
    for at, step in enumerate(steps):
        is_global = step.opname in _GLOBALS
        if not is_global and step.opname not in (*_ATTRIBUTES, "IMPORT_FROM"):
            continue
        if step.argval == "import_module" or (is_global and step.argval == "__import__"):
            yield step.argval, "*"
        elif step.argval in ("getmodule", "f_globals", "__globals__") or (is_global and step.argval == "globals"):
            yield step.argval, ""
        elif is_global and step.argval in ("eval", "exec"):
            yield step.argval, "-" if _count_of_arguments(steps, at) > 1 else ""
        elif step.argval == "modules" and not is_global and str(steps[at - 1].argval).endswith("sys"):
            if "read" in _effects_at(steps, at) and steps[at + 1].opname != "CONTAINS_OP":
                yield "modules", _module_named(steps[at + 1 : at + 4])


def _module_named(steps: Steps) -> str:
    name, use = [*(each for each in steps if (each.opname in _ATTRIBUTES, each.argval) != (True, "get")), *steps][:2]
    if not (_is_subscript(use) or "CALL" in use.opname):
        return "*"
    if name.opname in _GLOBALS and name.argval == "__name__":
        return ""
    return name.argval if name.opname in _CONSTANTS and isinstance(name.argval, str) else "*"


def _count_of_arguments(steps: Steps, at: int) -> int:
    """Of the call of what this step loads, or 0 if that is not plain to see."""
    height = 0
    for step in steps[at : at + _HORIZON]:
        height += _pushed_by(step)
        if height <= 1 and step.opname.startswith("CALL"):
            return (step.arg or 0) if height == 1 and step.opname in ("CALL", "CALL_FUNCTION") else 0
    return 0


def bare_imports(steps: Steps) -> Iterator[str]:
    """What the code imports, and then uses otherwise than for one attribute. A module's receiver may take any."""
    bare: set[str] = set()
    for step, following in zip(steps, steps[1:], strict=False):
        if "LOAD_FAST" in step.opname or step.opname in ("LOAD_DEREF", "LOAD_CLOSURE"):
            names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
            names = names[1:] if step.opname.startswith("STORE") else names
            bare.update(names[:-1] if following.opname in _ATTRIBUTES else names)
    for step, following in zip(steps, steps[1:], strict=False):
        if step.opname in ("IMPORT_NAME", "IMPORT_FROM") and following.opname.startswith("STORE"):
            if (following.argval[0] if isinstance(following.argval, tuple) else following.argval) in bare:
                yield step.argval


def _adds_constant(steps: Steps) -> bool:
    if len(steps) != 2 or steps[0].opname not in _CONSTANTS:
        return False
    return steps[1].opname == "INPLACE_ADD" or (steps[1].opname, steps[1].argrepr) == ("BINARY_OP", "+=")


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or (step.opname, step.argrepr) == ("BINARY_OP", "[]")


def _pushed_by(step: dis.Instruction) -> int:
    return dis.stack_effect(step.opcode, step.arg, jump=False)

"""Which attributes and global variables some functions can read, from their bytecode.

Attributes count by name alone. If a function reads `config.scale`, then `scale` counts on every object that is reached.
"""

from __future__ import annotations

import dis
import functools
import re
import sys
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._cached.bytecode import Chain, settled, summary_of
from ..._keys.names import package_of

#: The `id` of a function's code, and that of its globals.
Place = tuple[int, int]

_PADDING = ("NOP", "EXTENDED_ARG", "NOT_TAKEN", "PRECALL", "PUSH_NULL")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_ONE_VALUE = (*_CONSTANTS, "LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK", "LOAD_DEREF", "LOAD_GLOBAL")
# What a library's other functions look up by a computed name is a parameter, a submodule or a record of its own.
_REFLECTING = ("_asdict_inner", "_astuple_inner", "_getmembers", "getmembers")
_IMPORTERS = frozenset(("import_module", "__import__", "modules"))
_DELEGATES = ("__getattr__", "__getattribute__")

# A function is spelled with one letter for each instruction. G gets an attribute by its name, D is a `__dict__`, V sees
# all attributes, and M imports a module. S is a constant string, L another value, A an attribute, C a call and I an
# index. F formats a value, and J joins the parts of an f-string.
_LETTERS = {
    **dict.fromkeys(("getattr", "hasattr", *_DELEGATES), "G"),
    **dict.fromkeys(("vars", "dir", "attrgetter", "methodcaller", "eval"), "V"),
    "__dict__": "D",
    "import_module": "M",
}
_LETTERS_OF_OPERATIONS = {
    **dict.fromkeys(("BINARY_SUBSCR", "STORE_SUBSCR"), "I"),
    **dict.fromkeys(("FORMAT_VALUE", "FORMAT_SIMPLE"), "F"),
    "BUILD_STRING": "J",
    "MATCH_CLASS": "V",
}
_REST_OF_CALL = "(?:[LS]A*)?C"
_COMPUTED_NAME = re.compile(
    f"GLA*(?P<formatted>(?:S|LA*F)+)J{_REST_OF_CALL}"
    f"|G(?!(?:LA*)?S{_REST_OF_CALL}|L?M[LS]A*C[^A])|D(?!SI|AS{_REST_OF_CALL})|V"
)


def _is_library(module: str) -> bool:
    """Whether its global variables are only its own records. Those of `os` include the environment."""
    top = module.partition(".")[0]
    return top in ("torch", "numpy") or (top in sys.stdlib_module_names and top != "os" and bool(package_of(top)))


class _Attributes(NamedTuple):
    reads: frozenset[str]
    logs: frozenset[str]
    """Those of `self.log.append(...)`, which is no read if it is a list."""
    stores: frozenset[str]
    fragments: frozenset[str]
    """For each name that it computes, a part that the name must have. That may be empty."""


def _letter(step: dis.Instruction, given_name: tuple[str, ...]) -> str:
    if step.opname in (*_ATTRIBUTE_LOADS, "LOAD_GLOBAL"):
        return _LETTERS.get(step.argval, "L" if step.opname == "LOAD_GLOBAL" else "A")
    if step.opname in _CONSTANTS:
        return "S" if isinstance(step.argval, str) else "L"
    if step.opname in _ONE_VALUE or (step.opname in ("BUILD_LIST", "BUILD_MAP") and not step.arg):
        return "S" if step.argval in given_name else "L"
    if step.opname.startswith("CALL"):
        return "C"
    return "I" if step.argrepr == "[]" else _LETTERS_OF_OPERATIONS.get(step.opname, ".")


def _is_count(steps: list[dis.Instruction]) -> bool:
    """Whether the second instruction loads the attribute of `self.calls += 1`."""
    if len(steps) < 4:
        return False
    copy, _, operand, operator = steps
    is_sum = operator.opname == "INPLACE_ADD" or operator.argrepr == "+="
    return copy.opname in ("COPY", "DUP_TOP") and operand.opname in _CONSTANTS and is_sum


@functools.lru_cache(maxsize=4096)
def _attributes_of(code: types.CodeType) -> _Attributes:
    steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
    reads, logs, stores, counts = {code.co_name}, set[str](), set[str](), set[str]()
    for at, step in enumerate(steps):
        if step.opname in ("STORE_ATTR", "DELETE_ATTR"):
            stores.add(step.argval)
        elif step.opname in _ATTRIBUTE_LOADS:
            is_log = steps[at + 1].opname in _ATTRIBUTE_LOADS and steps[at + 1].argval == "append"
            (counts if _is_count(steps[at - 1 : at + 3]) else logs if is_log else reads).add(step.argval)

    # The name that a `__getattr__` passes on unchanged is one that its caller has spelled out.
    assigned = [step.argval for step in steps if step.opname.startswith("STORE_FAST")]
    given_name = tuple(name for name in code.co_varnames[1:2] if code.co_name in _DELEGATES and name not in assigned)
    spelling = "".join(_letter(step, given_name) for step in steps)
    if "G" in spelling or "D" in spelling:
        reads.update(each for each in code.co_consts if isinstance(each, str))
    fragments = (
        max((steps[at].argval for at in range(*found.span("formatted")) if spelling[at] == "S"), key=len, default="")
        for found in _COMPUTED_NAME.finditer(spelling)
    )
    return _Attributes(frozenset(reads), frozenset(logs), frozenset(stores - counts), frozenset(fragments))


class Function:
    """What one function can read."""

    def __init__(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        self._place = code, namespace  # Keeps their ids from being given out again.
        module = str(namespace.get("__name__"))
        self.attributes = _attributes_of(code)
        is_followed = not _is_library(module) and code.co_name != "find_spec"  # That of an import hook.
        self.fragments = self.attributes.fragments if is_followed or code.co_name in _REFLECTING else frozenset()
        #: Each namespace, by its `id`, the names that lead from it, and whether the variable is read or only written.
        self.variables: dict[tuple[int, Chain, bool], dict[str, Any]] = {}
        if is_followed:
            summary = summary_of(code)
            for chain, uses in summary.globals.items():
                self.variables[id(namespace), chain, "read" in settled(uses, namespace.get(chain[0]))] = namespace
            parents = str(namespace.get("__package__")).split(".")
            imported = [
                ".".join([*parents[: len(parents) + 1 - level], name]).rstrip(".") if level else name
                for name, level, _ in summary.imports
            ]
            if not _IMPORTERS.isdisjoint(code.co_names):
                imported += [each for each in code.co_consts if isinstance(each, str)]
            self.variables |= {(id(sys.modules), (name,), True): sys.modules for name in imported}


class Code:
    """What some functions can read between them. With `with_stores`, an attribute that they assign counts as read."""

    def __init__(self, functions: Mapping[Place, Function], *, with_stores: bool = False) -> None:
        self.functions = functions
        attributes = [each.attributes for each in functions.values()]
        stores = [each.stores for each in attributes if with_stores]
        self.reads = frozenset(("forward", "__call__")).union(*(each.reads for each in attributes), *stores)
        #: Those that they only append to.
        self.logs = frozenset[str]().union(*(each.logs for each in attributes)) - self.reads
        self.names = self.reads | self.logs
        self._fragments = frozenset[str]().union(*(each.fragments for each in functions.values()))
        #: Says whether a name could be one that they compute. None if they compute none.
        self.may_compute = re.compile("|".join(map(re.escape, self._fragments))).search if self._fragments else None
        self.variables = {key: value for each in functions.values() for key, value in each.variables.items()}

    def covers(self, function: Function) -> bool:
        return (
            function.attributes.reads <= self.reads
            and function.attributes.logs <= self.names
            and function.fragments <= self._fragments
            and function.variables.keys() <= self.variables.keys()
        )

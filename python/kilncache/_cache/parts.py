"""What lies inside a value."""

import collections
import dataclasses
import types
from collections.abc import Iterable, Iterator

_PLAIN = (int, float, str, bytes)


def parts(value: object) -> Iterator[object]:
    """The value, and what its containers and dataclasses hold at any depth."""
    seen, pending = {id(value): value}, [value]
    while pending:
        yield (part := pending.pop())
        inside: Iterable[object] = ()
        if isinstance(part, dict):
            inside = part.values()
        elif isinstance(part, tuple | list | set | frozenset | collections.deque):
            inside = part
        elif isinstance(part, types.SimpleNamespace):
            inside = vars(part).values()
        elif dataclasses.is_dataclass(type(part)):
            inside = (getattr(part, field.name, None) for field in dataclasses.fields(part))  # type: ignore[arg-type]
        new = {id(each): each for each in tuple(inside) if type(each) not in _PLAIN and id(each) not in seen}
        seen |= new
        pending += new.values()

"""The files that sources ask for without including them, of which no compiler tells."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .commands import UnknownError

_NAME = rb'<[^>\n]*>|"[^"\n]*"'
_COMMENT = re.compile(rb'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_DIRECTIVE = re.compile(rb"^[ \t]*#[ \t]*(?:if|elif|(?=embed)|define[ \t]+(\w+)(?:\(([^)]*)\))?)(.*)", re.MULTILINE)
_EMBED = re.compile(rb"#[ \t]*embed\b")


class Lookup(NamedTuple):
    name: str
    """With its quotes or angle brackets."""
    asker: str | None
    """The file in which it is evaluated. None for a macro, which any file may use."""


def _directives(text: bytes) -> list[tuple[bytes, bytes, bytes]]:
    """Of each that may ask for a file: the macro that it defines, that macro's parameters, and the rest."""
    joined = re.sub(rb"\\\r?\n", b"", text)
    return _DIRECTIVE.findall(_COMMENT.sub(lambda found: found[1] or b" ", joined))


def _names(operand: bytes, parameters: bytes, texts: Mapping[str, bytes], path: str) -> list[str]:
    """The file names that an operand may stand for: itself, or each definition of the macro that it is."""
    names = [operand]
    if re.fullmatch(rb"\w+", operand):
        users = (text for text in texts.values() if operand in text)
        names = [body.strip() for text in users for macro, _, body in _directives(text) if macro == operand]
    is_computed = {*re.findall(rb"\w+", operand)} & {*re.findall(rb"\w+", parameters.replace(b"...", b" __VA_ARGS__"))}
    if is_computed or not all(re.fullmatch(_NAME, name) for name in names):
        raise UnknownError(f"{path} computes the name of a file that it asks for: {os.fsdecode(operand)}")
    return [*map(os.fsdecode, names)]


def by_preprocessor(texts: Mapping[str, bytes]) -> Iterator[Lookup]:
    """The operands of `#embed`, `__has_include`, its kin and the macros that wrap those, in every branch."""
    askers = [b"__has_include", b"__has_include_next", b"__has_embed"]
    for asker in askers:  # Each wrapper joins the list.
        use = re.compile(rb"\b%s\b(?:\s*\(\s*(%s|[^)]*))?" % (asker, _NAME))
        for path, text in texts.items():
            for macro, parameters, body in _directives(text) if asker in text else ():
                for operand in map(bytes.strip, use.findall(body)):
                    if operand not in (b"", parameters.strip().replace(b"...", b"__VA_ARGS__")):
                        yield from (
                            Lookup(n, None if macro else path) for n in _names(operand, parameters, texts, path)
                        )
                    elif macro and macro not in askers:
                        askers.append(macro)

    for path, text in texts.items():
        for macro, _, body in _directives(text) if _EMBED.search(text) else ():
            if not macro and (found := re.match(rb"embed\s*(%s|\S*)" % _NAME, body)):
                yield from (Lookup(name, path) for name in _names(found[1], b"", texts, path))


def by_assembler(preprocessed: bytes) -> Iterator[str]:
    """The operands of `.incbin`."""
    text = re.sub(rb'(?<!\\)"(?:\s|^# \d.*$)*"', b"", preprocessed, flags=re.MULTILINE)  # Joins adjacent strings.
    for directive, name in re.findall(
        rb'(?i)\.(incbin\b|include(?=(?:\s|\\t)*\\?"))(?:(?:\s|\\t)*\\?"([^"\\%]+)\\?")?', text
    ):
        if directive.lower() == b"include" or not name:
            raise UnknownError(f"the assembler's .{directive.decode()} cannot be followed")
        yield os.fsdecode(name)

"""Checks the shape of the crate. Usage: layers.py SRC

Imports point down the list of modules in lib.rs, the files of a folder form no cycle, and a type's own methods lie in
one file. An import of what a module only re-exports counts as one of the file that defines it.
"""

import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

Module = tuple[str, ...]

_IGNORED = re.compile(r'//[^\n]*|\'"\'|"(?:\\.|[^"\\])*"|#\[cfg\(test\)\]\s*mod \w+ \{.*', re.DOTALL)
_USE = re.compile(r"(pub(?:\(\w+\))? )?\buse ([^;]+);")
_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")
_IMPL = re.compile(r"^impl(?![^{]* for )(?:<[^{]*?>)? (\w+)[^{]*\{", re.MULTILINE)
_TYPE = re.compile(r"\b(?:struct|enum) (\w+)")


def leaves(tree: str) -> Iterator[tuple[list[str], str]]:
    """Each path in the tree of a `use`, with the name that it gets."""
    stack: list[list[str]] = [[]]
    for token in re.findall(r"[\w:]+(?: as \w+)?\{?|\{|\}", tree):
        path, _, alias = token.rstrip("{").partition(" as ")
        parts = stack[-1] + [part for part in path.split("::") if part not in ("", "self")]
        if token == "}":
            stack.pop()
        elif token.endswith("{"):
            stack.append(parts)
        else:
            yield parts, alias or parts[-1]


class Crate:
    def __init__(self, root: Path) -> None:
        self.code: dict[Module, str] = {}
        for file in root.rglob("*.rs"):
            parts = file.relative_to(root).with_suffix("").parts
            module = parts[:-1] if parts[-1] in ("lib", "mod", "main") else parts
            self.code[module] = _IGNORED.sub("", file.read_text())

    def uses(self, module: Module) -> Iterator[tuple[bool, list[str], str]]:
        for public, tree in _USE.findall(self.code[module]):
            for path, name in leaves(tree):
                yield bool(public), path, name

    def resolve(self, module: Module, path: list[str]) -> Module | None:
        """The module that defines what `path` names in `module`. None for another crate's."""
        first, *rest = path
        if first == "crate":
            at: Module = module[:1] if module[:1] == ("cli",) else ()
        elif first == "super":
            at = module[:-1]
        elif (*module, first) in self.code:
            at = (*module, first)
        else:
            return None
        for index, name in enumerate(rest):
            if name == "super":
                at = at[:-1]
            elif (*at, name) in self.code:
                at = (*at, name)
            else:
                source = next((source for _, source, alias in self.uses(at) if alias == name), None)
                return at if source is None else self.resolve(at, source + rest[index + 1 :])
        return at

    def imports(self, module: Module) -> set[Module]:
        paths = [path for is_public, path, _ in self.uses(module) if not is_public]
        paths += [path.split("::") for path in _PATH.findall(_USE.sub("", self.code[module]))]
        return {found for path in paths if (found := self.resolve(module, path)) not in (None, module)}  # type: ignore[misc]


def problems(root: Path) -> Iterator[str]:
    crate = Crate(root)
    order = ["cli", *re.findall(r"^(?:pub )?mod (\w+);", crate.code[()], re.MULTILINE)]
    # Within each folder, what each of its members imports. The folder's own mod.rs is the member "mod".
    folders: defaultdict[Module, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for module, code in sorted(crate.code.items()):
        for target in sorted(crate.imports(module)) if module else ():
            depth = next((at for at, (a, b) in enumerate(zip(module, target, strict=False)) if a != b), None)
            depth = min(len(module), len(target)) if depth is None else depth
            source, imported = ((*path, "mod")[depth] for path in (module, target))
            if depth > 0:
                folders[module[:depth]][source].add(imported)
            elif imported == "mod" or order.index(imported) < order.index(source):
                yield f"{'::'.join(module)} imports {'::'.join(target) or 'lib.rs'}, which is above it in lib.rs"
        for name in sorted(set(_IMPL.findall(code)) - set(_TYPE.findall(code))):
            yield f"{'::'.join(module)} has methods of {name}, which belong in the file that defines it"
    for folder, graph in folders.items():
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            yield f"the imports in {'::'.join(folder)} form a cycle: {' -> '.join(reversed(error.args[1]))}"


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(sys.argv[1]))) or None)

"""Checks the shape of the crate and of the Python package. Usage: layers.py FOLDER...

In both, imports point down a list of layers, and the files of a folder form no cycle. The crate's layers are the
modules in lib.rs, and the package's are `_PYTHON_LAYERS`. In the crate, a type's own methods also lie in one file, and
an import of what a module only re-exports counts as one of the file that defines it.
"""

import ast
import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

Module = tuple[str, ...]

# From the top. "frameworks" stands for every public module.
_PYTHON_LAYERS = ["__init__", "__main__", "frameworks", "_adapters", "_cached", "_keys", "_cache", "_native"]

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
    separator, own_file, layers_are_in = "::", "mod", "lib.rs"

    def __init__(self, root: Path) -> None:
        self.code: dict[Module, str] = {}
        for file in root.rglob("*.rs"):
            parts = file.relative_to(root).with_suffix("").parts
            module = parts[:-1] if parts[-1] in ("lib", "mod", "main") else parts
            self.code[module] = _IGNORED.sub("", file.read_text())
        self.layers = ["mod", "cli", *re.findall(r"^(?:pub )?mod (\w+);", self.code[()], re.MULTILINE)]

    def layer_of(self, member: str) -> int:
        return self.layers.index(member)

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

    def faults(self, module: Module) -> Iterator[str]:
        code = self.code[module]
        for name in sorted(set(_IMPL.findall(code)) - set(_TYPE.findall(code))):
            yield f"has methods of {name}, which belong in the file that defines it"


class Package:
    separator, own_file, layers_are_in = ".", "__init__", "docs/internals.md"

    def __init__(self, root: Path) -> None:
        self.name = root.resolve().name
        self.code: dict[Module, ast.AST] = {}
        self.folders: dict[Module, Module] = {}
        for file in (*root.rglob("*.py"), *root.rglob("*.pyi")):
            parts = file.relative_to(root).with_suffix("").parts
            module = parts[:-1] if parts[-1] == "__init__" else parts
            self.code[module], self.folders[module] = ast.parse(file.read_text()), parts[:-1]

    def layer_of(self, member: str) -> int:
        return _PYTHON_LAYERS.index(member if member in _PYTHON_LAYERS else "frameworks")

    def paths(self, module: Module) -> Iterator[Module]:
        """What it imports, also in a function or for type checkers, and the private modules that its strings name."""
        for node in ast.walk(self.code[module]):
            if isinstance(node, ast.Import):
                yield from (tuple(each.name.split(".")) for each in node.names)
            elif isinstance(node, ast.ImportFrom):
                folder = (self.name, *self.folders[module])
                start = folder[: len(folder) + 1 - node.level] if node.level else ()
                source = (*start, *(node.module.split(".") if node.module else ()))
                yield from ((*source, each.name) for each in node.names)
            elif isinstance(node, ast.Constant) and re.fullmatch(rf"{self.name}(\._\w+)(\.\w+)*", str(node.value)):
                yield tuple(str(node.value).split("."))

    def imports(self, module: Module) -> set[Module]:
        inside = (path[1:] for path in self.paths(module) if path[:1] == (self.name,))
        return {max((each for each in self.code if path[: len(each)] == each), key=len) for path in inside} - {module}

    def faults(self, module: Module) -> Iterator[str]:
        if module[0].startswith("_") and module[0] not in _PYTHON_LAYERS:
            yield f"is in no layer: move it into one of {', '.join(_PYTHON_LAYERS[3:-1])}"


def problems(tree: Crate | Package) -> Iterator[str]:
    def named(module: Module) -> str:
        return tree.separator.join(module) or "the top folder"

    # Within each folder, what each of its members imports. The folder's own file is a member too.
    folders: defaultdict[Module, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for module in sorted(filter(None, tree.code)):
        for target in sorted(tree.imports(module)):
            depth = next((at for at, (a, b) in enumerate(zip(module, target, strict=False)) if a != b), None)
            depth = min(len(module), len(target)) if depth is None else depth
            source, imported = ((*path, tree.own_file)[depth] for path in (module, target))
            if depth == 0 and tree.layer_of(imported) < tree.layer_of(source):
                yield f"{named(module)} imports {named(target)}, which is above it in {tree.layers_are_in}"
            else:
                folders[module[:depth]][source].add(imported)
        yield from (f"{named(module)} {fault}" for fault in tree.faults(module))
    for folder, graph in folders.items():
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            yield f"the imports in {named(folder)} form a cycle: {' -> '.join(reversed(error.args[1]))}"


if __name__ == "__main__":
    roots = [Path(each) for each in sys.argv[1:] or sys.exit(__doc__)]
    trees = (Package(root) if (root / "__init__.py").exists() else Crate(root) for root in roots)
    sys.exit("\n".join(problem for tree in trees for problem in problems(tree)) or None)

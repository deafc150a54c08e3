"""Ordinary edits to a program whose cached function follows its code. Each version runs in a process of its own."""

import os
import shutil
import subprocess
import sys

import pytest

FILES = {
    "script.py": '''
import collections, dataclasses, enum, functools, logging, re, sys, threading
import kilncache, tools, vendored
from tools import shift

SCALE = 2
UNUSED = 1
TABLE = {"a": 1, "b": [2, 3]}
PATTERN = re.compile("a+")
NAMES = {"x", "y", "z"}
LOCK, LOG, CALLS = threading.Lock(), logging.getLogger(__name__), []
Pair = collections.namedtuple("Pair", "low high")

class Mode(enum.Enum):
    FAST = 1

class Base:
    bias = 10
    def offset(self):
        return self.bias + 1
    @property
    def width(self):
        return 4

@dataclasses.dataclass
class Config(Base):
    size: int = 3
    note: int = dataclasses.field(default=5, compare=False)

def twice(fn):
    @functools.wraps(fn)
    def wrapper(x):
        return fn(x) * 2
    return wrapper

@twice
def helper(x, step=1):
    return x + step

@functools.lru_cache(maxsize=8)
def remembered(x):
    return x - 7

def adder(amount):
    return lambda x: x + amount

add = adder(3)
part = functools.partial(pow, exp=2)

def even(n):
    return n == 0 or odd(n - 1)

def odd(n):
    return n != 0 and even(n - 1)

def unrelated():
    return "never called"

@kilncache.cached(store=sys.argv[1])
def build(config, table, factor=6, **options):
    """Builds it."""
    import late
    print("built")
    CALLS.append(config)
    LOG.debug("building")
    with LOCK:
        total = helper(config.size) * SCALE + config.offset() + config.note + config.width
    total += shift(factor) + tools.limit + remembered(1) + add(1) + part(3) + late.value() + vendored.value()
    extras = TABLE, PATTERN.findall("aab"), sorted(NAMES), Pair(1, 2)._asdict(), Mode.FAST.value, even(4)
    return repr((total, extras, table, options)).encode()

def main():
    print(build(Config(), {"p": 1, "q": 2}, first=1, second=2).decode())

if __name__ == "__main__":
    main()
''',
    "tools.py": "limit = 9\nspare = 1\ndef shift(x):\n    return inner(x) << 1\ndef inner(x):\n    return x + 100\n",
    "late.py": "def value():\n    return 1000\n",
    "site-packages/vendored.py": "def value():\n    return 1  # of the package\n",
    "site-packages/vendored-1.dist-info/METADATA": "Name: vendored\nVersion: 1.0\n",
}

MISSES = {
    "the body": ("* SCALE +", "* SCALE -"),
    "a default": ("factor=6", "factor=7"),
    "a global": ("SCALE = 2", "SCALE = 3"),
    "a global's type": ("SCALE = 2", "SCALE = 2.0"),
    "an item deep in a global": ("[2, 3]", "[2, 4]"),
    "the order of a global dict": ('{"a": 1, "b": [2, 3]}', '{"b": [2, 3], "a": 1}'),
    "a regular expression": ('"a+"', '"a"'),
    "a set": ('"y", "z"', '"y", "w"'),
    "a helper": ("x + step", "x - step"),
    "a helper's default": ("step=1", "step=2"),
    "a decorator": ("fn(x) * 2", "fn(x) * 3"),
    "a decorator removed": ("@twice\n", ""),
    "a helper under lru_cache": ("x - 7", "x - 8"),
    "a closure": ("adder(3)", "adder(4)"),
    "a partial": ("exp=2", "exp=3"),
    "mutual recursion": ("n != 0 and", "n == 0 and"),
    "a base class's method": ("self.bias + 1", "self.bias + 2"),
    "a base class's attribute": ("bias = 10", "bias = 11"),
    "a property": ("return 4", "return 5"),
    "a dataclass's default": ("size: int = 3", "size: int = 4"),
    "a field that == ignores": ("Config(),", "Config(note=6),"),
    "an enum's value": ("FAST = 1", "FAST = 2"),
    "a named tuple's fields": ("low high", "high low"),
    "the order of an argument's dict": ('{"p": 1, "q": 2}', '{"q": 2, "p": 1}'),
    "the order of keywords": ("first=1, second=2", "second=2, first=1"),
    "another module's function": ("<< 1", "<< 2"),
    "what that one calls": ("x + 100", "x + 101"),
    "another module's constant": ("limit = 9", "limit = 8"),
    "a module that is imported inside": ("return 1000", "return 1001"),
    "a package's version": ("Version: 1.0", "Version: 1.1", "return 1  #", "return 2  #"),
}

HITS = {
    "a comment": ("    import late\n", "    import late  # Slow.\n    # Now for the work.\n"),
    "lines above": ("SCALE = 2", "\n\n\nSCALE = 2"),
    "a docstring": ("Builds it.", "Builds it well."),
    "a new docstring": ("    return x + step", '    """Adds."""\n    return x + step'),
    "a line that is wrapped": ("remembered(1) +", "remembered(\n        1\n    ) +"),
    "a local's name": ("extras", "others"),
    "an annotation": ("def helper(x, step=1):", "def helper(x: int, step: int = 1) -> int:"),
    "a function that it never reaches": ("never called", "still never called"),
    "a global that it never reads": ("UNUSED = 1", "UNUSED = 2"),
    "a list that it only appends to": ("(__name__), []", "(__name__), [0]"),
    "another module's other constant": ("spare = 1", "spare = 2"),
    "a new import": ("import kilncache,", "import json, kilncache,"),
    "the order of a set": ('{"x", "y", "z"}', '{"z", "x", "y"}'),
    "the default, written out": ("first=1,", "factor=6, first=1,"),
    "a package's file at the same version": ("of the package", "of the package, patched"),
}


def write(folder, *edits):
    texts = dict(FILES)
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        (name,) = (name for name, text in texts.items() if old in text)
        texts[name] = texts[name].replace(old, new)
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def run(folder, store, *command, **variables):
    path = os.pathsep.join([str(folder / "site-packages"), *sys.path])
    done = subprocess.run(
        [sys.executable, *(command or ["script.py"]), store],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path, "PYTHONHASHSEED": "random"} | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.startswith("built"), done.stdout.splitlines()[-1], done.stderr


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("first"))
    has_built, result, _ = run(folder, folder / "store")
    assert has_built
    return folder / "store", result


@pytest.fixture
def store(first, tmp_path):
    return shutil.copytree(first[0], tmp_path / "store")


@pytest.mark.parametrize("edit", MISSES)
def test_an_edit_that_changes_the_result_misses(first, store, tmp_path, edit):
    has_built, result, _ = run(write(tmp_path, *MISSES[edit]), store)
    assert has_built and result != first[1]


@pytest.mark.parametrize("edit", HITS)
def test_any_other_edit_hits(first, store, tmp_path, edit):
    assert run(write(tmp_path, *HITS[edit]), store) == (False, first[1], "")


@pytest.mark.parametrize("command", [["renamed.py"], ["-m", "renamed"], ["-c", "import renamed; renamed.main()"]])
def test_the_scripts_name_its_folder_and_how_it_is_started_do_not_count(first, store, tmp_path, command):
    (write(tmp_path) / "script.py").rename(tmp_path / "renamed.py")
    assert run(tmp_path, store, *command) == (False, first[1], "")


@pytest.mark.parametrize(
    ("edit", "explanation"),
    [
        ("a global", "; def.SCALE: 2 -> 3\n"),
        ("what that one calls", "; def.inner: "),
        ("a package's version", '; def.package vendored: "1.0" -> "1.1"\n'),
        ("a field that == ignores", "; config.fields.note: 5 -> 6\n"),
    ],
)
def test_an_explanation_names_what_changed(store, tmp_path, edit, explanation):
    assert explanation in run(write(tmp_path, *MISSES[edit]), store, KILN_LOG="explain")[2]

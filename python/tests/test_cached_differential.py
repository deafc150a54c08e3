"""Seeded edits of a program with cached functions. Each warm run must print what a run without a cache does."""

import os

import pytest
from differential import Edit, Framework

SEED = int(os.environ.get("SEED", 0))
HEAD = """
import os, pathlib, kilncache
STORE = os.environ["KILN_STORE"]
cached = kilncache.cached(store=STORE) if STORE else lambda fn: fn
"""

CODE = {
    "main.py": HEAD
    + '''
import asyncio, collections, contextvars, functools, sys, typing
import ops, passes
from passes import Pass

class Options(dict):
    __getattr__ = dict.__getitem__

OPTIONS, LEVEL, SPARE = Options(unroll=2), contextvars.ContextVar("level", default=3), 0
TAGS = collections.Counter()
TAGS.title = "tags"
calls, log = 0, []

@functools.singledispatch
def size(value):
    return -1

size.register(int, lambda value: 32)

def template(width: int):
    """for i in range(n)"""

def take(module):
    return module.DEPTH

def lower(name, scale):
    global calls
    calls += 1
    log.append(name)
    assert calls < 9
    print("compiled", name)
    import late, plugin
    by_name = getattr(sys.modules["ops"], name)(), ops.__dict__["sub"]()
    kinds = [each().run() for each in Pass.__subclasses__()], [each() for each in passes.REGISTRY.values()]
    notes = template.__doc__, typing.get_type_hints(template), Pass.__flavor__, TAGS.title
    return repr((by_name, kinds, notes, take(late), OPTIONS.unroll * scale, LEVEL.get(), size(1)))

@cached
async def fetch(n):
    print("compiled fetch")
    await asyncio.sleep(0)
    return str(n + ops.add())

doubled = cached(functools.partial(lower, scale=2))
print(doubled("add"), doubled("mul"), asyncio.run(fetch(5)))
''',
    "ops.py": "def add(): return 101\ndef mul(): return 201\ndef sub(): return 301\n",
    "passes.py": """
REGISTRY = {}
def register(fn):
    REGISTRY[fn.__name__] = fn
class Pass:
    __flavor__ = "plain"
class Fuse(Pass):
    def run(self): return 401
def unused(): return 501
""",
    "plugin.py": "from passes import register\n@register\ndef tile(): return 601\n",
    "late.py": "DEPTH = 701\n",
}
CODE_EDITS = [
    *(Edit("ops.py", number, number + "0") for number in ("101", "201", "301")),
    Edit("passes.py", "401", "402"),
    Edit("passes.py", "", "class Split(Pass):\n    def run(self): return 0\n"),
    Edit("passes.py", "plain", "fancy"),
    Edit("plugin.py", "601", "602"),
    Edit("late.py", "701", "702"),
    Edit("main.py", "unroll=2", "unroll=4"),
    Edit("main.py", "default=3", "default=4"),
    Edit("main.py", '"tags"', '"labels"'),
    Edit("main.py", "value: 32", "value: 64"),
    Edit("main.py", "range(n)", "range(m)"),
    Edit("main.py", "width: int", "width: float"),
    Edit("main.py", "scale=2", "scale=3"),
    Edit("main.py", "n + ops", "n - ops"),
    Edit("passes.py", "501", "502", matters=False),
    Edit("main.py", "), 0\n", "), 1\n", matters=False),
    Edit("ops.py", "", "# A comment.\n", matters=False),
]

READS = {
    "main.py": HEAD
    + """
import concurrent.futures, functools, glob, subprocess, tempfile, threading

HERE = pathlib.Path(__file__).parent
os.environ.update(line.split("=") for line in open("variables").read().split())

@cached
def inner():
    print("compiled inner")
    return open("inner.txt").read()

@functools.lru_cache
def remembered():
    return open("remembered.txt").read()

@cached
def files(n):
    print("compiled files")
    import colorsys
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "scratch").write_text((HERE / "kernel.cu").read_text())
        kernel = pathlib.Path(folder, "scratch").read_text()
    with open("build.log", "a") as log:
        log.write("built")
    seen = os.path.exists("override"), (HERE / "flags").is_dir(), os.path.getsize("sized"), sorted(glob.glob("inc/*.h"))
    return repr((n, kernel, seen, os.getenv("ARCH"), "DEBUG" in os.environ))

@cached
def memoized(n):
    print("compiled memoized")
    return remembered() * n

@cached
def threads():
    print("compiled threads")
    found = []
    thread = threading.Thread(target=lambda: found.append(open("thread.txt").read()))
    thread.start(), thread.join()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return found[0] + pool.submit(inner).result()

@cached
def programs():
    print("compiled programs")
    subprocess.run("cat < shell.txt > joined; echo $FLAVOR >> joined", shell=True, check=True)
    expanded = subprocess.check_output(["cc", "-E", "-P", "-Ifirst", "-Isecond", "unit.c"], text=True)
    return repr((open("joined").read(), expanded.split()))

print(inner(), files(1), files(2), memoized(1), memoized(2), threads(), programs())
""",
    **dict.fromkeys(
        "inner.txt remembered.txt kernel.cu sized inc/a.h thread.txt shell.txt second/tile.h unread".split(), "1"
    ),
    "unit.c": "#include <tile.h>\n",
    "variables": "ARCH=sm80 FLAVOR=mild OTHER=1",
}
READS_EDITS = [
    *(Edit(name, "1", "2") for name in "inner.txt remembered.txt kernel.cu thread.txt shell.txt".split()),
    *(Edit(name, "", "3") for name in "override sized inc/b.h first/tile.h unit.c".split()),
    Edit("second/tile.h", "1", "4", matters=None),
    Edit("variables", "sm80", "sm90"),
    Edit("variables", "mild", "hot"),
    Edit("variables", "", " DEBUG="),
    Edit("variables", "OTHER=1", "OTHER=2", matters=False),
    Edit("unread", "1", "2", matters=False),
    Edit("inc/a.h", "1", "2", matters=False),
    Edit("main.py", "", "# A comment.\n", matters=False),
]


@pytest.fixture(scope="module")
def python():
    with Framework("import asyncio, concurrent.futures, importlib.metadata, kilncache", "pass") as python:
        yield python


def test_edits_of_code(python, tmp_path):
    python.check(tmp_path, CODE, CODE_EDITS, seed=SEED)


def test_edits_of_what_builds_read(python, tmp_path):
    python.check(tmp_path, READS, READS_EDITS, seed=SEED)


@pytest.mark.parametrize(
    "expression",
    [
        "str(HERE)",
        "HERE.parent.name + str(HERE.exists() and os.getcwd())",
        "(HERE.parent / 'beside').read_text()",
        "open(os.path.abspath('data')).read()",
        "open(os.path.join(os.path.dirname(result.__wrapped__.__code__.co_filename), 'data')).read()",
    ],
)
def test_another_checkout_never_gets_what_only_holds_for_the_first(python, tmp_path, expression):
    main = f"{HEAD}HERE = pathlib.Path(__file__).parent\n@cached\ndef result(): return {expression}\nprint(result())"
    for name in "one", "two":
        (tmp_path / name).mkdir()
        (tmp_path / name / "beside").write_text(name)
        (result,) = python.run(tmp_path / name, {"main.py": main, "data": name}, tmp_path / "store").result
        assert result == name or f"/{name}/" in result


@pytest.mark.parametrize("path", ["{!r}", "os.environ['DATA']", "(HERE / 'where').read_text()"])
def test_a_path_that_spells_out_the_first_checkout_is_checked_there(python, tmp_path, path):
    data = tmp_path / "one/checkout/data"
    body = f"HERE and open({path.format(str(data))}).read()"
    main = f"{HEAD}HERE = pathlib.Path(__file__).parent\n@cached\ndef result(): return {body}\nprint(result())"
    files = {"main.py": main, "data": "old", "where": str(data)}
    assert python.run(tmp_path / "one", files, tmp_path / "store", DATA=str(data)).result == ["old"]
    data.write_text("new")
    assert python.run(tmp_path / "two", files, tmp_path / "store", DATA=str(data)).result == ["new"]

"""Written against 0.1.1, and never to be edited. usage: program.py STORE [SECRET]. Prints how many values it built."""

import collections
import os
import pickle
import sys

from kilncache import Cache, Directory, DirectoryCache, Store, cached

SECRET = sys.argv[2] if len(sys.argv) > 2 else None
STORE, COMPRESSING = (Store(sys.argv[1], secret=SECRET, compress=each) for each in (False, True))
FILES = {"kernel.ptx": b"machine code" * 1000, "bin/run": b"#!/bin/sh\n", "größe/a b.txt": b""}
BUILT = []


def build(label):
    """Each value is its key's label, so that one key cannot pass with another's entry."""
    BUILT.append(label)
    return label.encode()


def build_folder():
    BUILT.append(folder := Directory())
    for name, content in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    (folder / "bin/run").chmod(0o755)
    (folder / "empty").mkdir()
    (folder / "link").symlink_to("bin/run")
    return folder


def check(folder):
    assert isinstance(folder, Directory)
    found = {each.relative_to(folder.path).as_posix(): each for each in folder.path.rglob("*") if each.is_file()}
    assert {name: path.read_bytes() for name, path in found.items()} == FILES | {"link": FILES["bin/run"]}
    assert {name for name, path in found.items() if os.access(path, os.X_OK)} == {"bin/run", "link"}
    assert (folder / "empty").is_dir()


def use_directories():
    for key, store in {"plain": STORE, "compressed": COMPRESSING}.items():
        check(DirectoryCache("python.directories", compat="compiler 1", store=store).get_or_create(key, build_folder))
    pickles = Cache(
        "python.pickles", compat="compiler 1", store=STORE, serialize=pickle.dumps, deserialize=pickle.loads
    )
    check(pickles.get_or_create("kernel", lambda: {"folder": build_folder()})["folder"])


def use_keys():
    keys = {"raw": b"\x00\xff", "ordered": collections.OrderedDict(b=2, a=1), "class": collections.Counter}
    cache = Cache("python", compat="compiler 1", store=COMPRESSING)
    # The list of the last run is an entry too, and counts as built unless it brings every value into memory.
    cache.prefetch_last_run("train")
    cache.flush()
    if cache.stats().entries != len(keys):
        BUILT.append("list")
    for label, key in keys.items():
        assert cache.get_or_create(key, lambda label=label: build(label * 1000)) == label.encode() * 1000
    cache.flush()


@cached(compat="compiler 1", store=COMPRESSING)
def function(source, level=2, **defines):
    return build(f"{source} {level} {sorted(defines)}" * 1000)


def compiler_for(target):
    @cached(compat="compiler 1", store=STORE)
    def compile_for_target(source):
        return build(f"{target} {source}")

    return compile_for_target


def main():
    use_directories()
    use_keys()
    assert function("add", N=8, M=4) == b"add 2 ['M', 'N']" * 1000
    for target in "cpu", "gpu":
        assert compiler_for(target)("add") == f"{target} add".encode()
    print(len(BUILT))


main()

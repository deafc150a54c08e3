import signal

import pytest
from differential import Edit, Framework

VARIABLES = {"KILN_ENABLE": "torch"}
PROGRAM = "torch_models.py"
wide = pytest.mark.wide


@wide
def test_an_extension_outlives_a_killed_build_and_follows_its_headers(machine):
    program, host = f"{PROGRAM} extension", machine(KILN_REMOTE="")
    host.start(program, FAULT="kill").finish(-signal.SIGKILL)
    runs = [
        host.run(program),
        host.edit("answer.h", "42", "43").run(program),
        host.edit("answer.h", "43", "42").run(program),
    ]
    assert [(len(each.compiled), each.result) for each in runs] == [
        (1, ["result 42"]),
        (1, ["result 43"]),
        (0, ["result 42"]),
    ]


# ---- Against runs without a cache ----

PRELUDE = "import torch.utils.cpp_extension, torch._inductor.compile_fx"
ENABLE = "import kilncache.torch; kilncache.torch.enable()"

EXTENSION = """
import ctypes, os, subprocess
from pathlib import Path
from torch.utils.cpp_extension import load

run = subprocess.run
subprocess.run = lambda words, **rest: (words[:2] == ["ninja", "-v"] and print("compiled")) or run(words, **rest)
os.environ["CPATH"] = os.path.abspath("v1")

def show():
    path = load("answer", ["src/answer.cpp"], extra_include_paths=["early", "late"], is_python_module=False)
    print(ctypes.CDLL(path).answer())

show()
"""
SOURCES = {
    "src/answer.cpp": '#include "../a.h"\n#include "b.h"\n#include <c.h>\nextern "C" int answer() { return A+B+C; }',
    "a.h": "#define A 100",
    "early/other.h": "",
    "late/b.h": "#define B 10",
    "v1/c.h": "#define C 1",
    "v2/c.h": "#define C 2",
}

KERNEL = """
import os
from torch._inductor import codecache, cpp_builder, cpu_vec_isa

cpu_vec_isa.valid_vec_isa_list = list  # The probes would take most of the time.
run = cpp_builder._run_compile_cmd
cpp_builder._run_compile_cmd = lambda *arguments: print("compiled") or run(*arguments)
os.environ["CPATH"] = os.path.abspath("early") + ":" + os.path.abspath("v1")
print(codecache.CppCodeCache.load('#include <c.h>\\nextern "C" int answer() { return C + D; }').answer())
"""


@pytest.fixture(scope="module")
def torch():
    folders = {"TORCH_EXTENSIONS_DIR": "{home}/extensions", "TORCHINDUCTOR_CACHE_DIR": "{home}/inductor"}
    with Framework(PRELUDE, ENABLE, **folders) as framework:
        yield framework


@wide
def test_a_warm_extension_is_as_one_without_a_cache(torch, tmp_path):
    edits = [
        Edit("a.h", "100", "200"),
        Edit("early/b.h", "", "#define B 20"),
        Edit("main.py", "v1", "v2"),
        Edit("early/other.h", "", "#error", matters=False),
    ]
    torch.check(tmp_path, SOURCES | {"main.py": EXTENSION}, edits)


def test_a_process_loads_an_extension_again_only_after_a_change(torch, tmp_path):
    main = EXTENSION + 'show()\nPath("early/b.h").write_text("#define B 20")\nshow()\nshow()\n'
    cold, warm = (torch.run(tmp_path / home, SOURCES | {"main.py": main}, tmp_path / "store") for home in "ab")
    unstored = torch.run(tmp_path / "c", SOURCES | {"main.py": main}, tmp_path / "store", KILN_MODE="off")
    assert cold.result == warm.result == unstored.result == ["111", "111", "121", "121"]
    assert [len(each.compiled) for each in (cold, warm, unstored)] == [2, 0, 2]


@wide
def test_a_warm_kernel_is_as_one_without_a_cache(torch, tmp_path):
    files = SOURCES | {"main.py": KERNEL, "v1/c.h": "#ifndef C\n#define C 1\n#endif\n#define D 0"}
    edits = [
        Edit("v1/c.h", "D 0", "D 10"),
        Edit("early/stdc-predef.h", "", "#define C 2"),
        Edit("early/other.h", "", "#error", matters=False),
    ]
    torch.check(tmp_path, files, edits)

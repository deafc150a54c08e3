"""The routine for ninja builds, without a framework. Each warm run is compared with one that has no cache."""

import os

import pytest
from differential import Edit, Framework

wide = pytest.mark.wide

ENABLE = """
import builtins
from kilncache._adapters.claims import Entries
builtins.entries = Entries()
entries.open("native", "1", None)
"""

# `settings.py` may change the variables, the flags and the compiler, and prepares what the build needs.
MAIN = r"""
import builtins, ctypes, os, subprocess
from pathlib import Path
from kilncache._adapters.native.ninja import NinjaBuild

here, folder = Path.cwd(), Path.home() / "build"
folder.mkdir(exist_ok=True)
cxx, cflags, ldflags, sources = os.environ["CXX"], "", "", ["src/main.cpp"]

def shell(line):
    subprocess.run(line, shell=True, check=True)

def make(output, source, line):
    "Leaves a file alone if its source is as it was."
    made_from = Path(f"{output}.from")
    if not made_from.exists() or made_from.read_text() != Path(source).read_text():
        shell(line)
        made_from.write_text(Path(source).read_text())

exec(Path("settings.py").read_text())
objects = [f"{Path(source).stem}.o" for source in sources]
(folder / "build.ninja").write_text(f'''
rule compile
  command = {cxx} -MMD -MF $out.d -fPIC {cflags} -c $in -o $out
  depfile = $out.d
  deps = gcc
rule link
  command = {cxx} $in -shared {ldflags} -o $out
build answer.so: link {" ".join(objects)}
''' + "".join(f"build {each}: compile {here / source}\n" for each, source in zip(objects, sources)))

def run_ninja():
    said = subprocess.run(["ninja", "-v"], cwd=folder, stdout=subprocess.PIPE, text=True)
    assert said.returncode == 0, said.stdout
    print("compiled", *(line.split()[-1] for line in said.stdout.splitlines() if line.startswith("[")))

if hasattr(builtins, "entries"):
    NinjaBuild(entries, {"library": "answer"}, folder).run(run_ninja)
else:
    run_ninja()
answer = ctypes.CDLL(folder / "answer.so").answer
answer.restype = ctypes.c_char_p
print(answer().decode().replace(str(Path.home()), "~"))
"""


def program(source, settings="", **files):
    """`source` defines ANSWER. In the other files' names, `__` is a slash and the last `_` a dot."""
    files = {".".join(name.replace("__", "/").rsplit("_", 1)): text for name, text in files.items()}
    source += '\nextern "C" const char* answer() { return ANSWER; }\n'
    return files | {"main.py": MAIN, "settings.py": settings + "\n", "src/main.cpp": source}


def define(macro, value):
    return f'#define {macro} "{value}"\n'


CASES = {
    "headers": (
        program(
            '#include "../above.h"\n#include "a.h"\n#include <b.h>\n#include <sub/c.h>\n#define ANSWER UP A B C',
            'cflags = f"-I{here}/missing -I{here}/early -isystem {here}/late"',
            above_h=define("UP", "up"),
            early__other_h="",
            late__a_h=define("A", "a"),
            late__b_h=define("B", "b"),
            late__sub__c_h=define("C", "c"),
        ),
        [
            Edit("above.h", "up", "UP"),
            Edit("src/a.h", "", define("A", "beside")),
            Edit("missing/b.h", "", define("B", "in a new folder")),
            Edit("early/sub/c.h", "", define("C", "earlier")),
            Edit("early/other.h", "", "#error", matters=False),
            Edit("early/unused.h", "", "#error", matters=False),
        ],
    ),
    "variables": (
        program(
            "#include <a.h>\n#include <b.h>\n#define ANSWER A B",
            'os.environ |= {"CPATH": f"{here}/v1", "CPLUS_INCLUDE_PATH": f"{here}/system"}',
            v1__a_h=define("A", "1"),
            v2__a_h=define("A", "2"),
            system__b_h=define("B", "b"),
        ),
        [
            Edit("settings.py", "/v1", "/v2"),
            Edit("system/b.h", '"b"', '"system"'),
            Edit("settings.py", "", 'os.environ["UNRELATED"] = "1"\n', matters=False),
        ],
    ),
    "includes of every form": (
        program(
            '#include "guarded.h"\n#include "sub/user.h"\n#define NAME <next.h>\n#include NAME\n'
            "#include <stddef.h>\n#ifndef STD\n#define STD\n#endif\n#define ANSWER GUARDED NEXT FORCED STD",
            'cflags = f"-I{here}/first -I{here}/second -I{here}/third -include forced.h"',
            third__guarded_h="#pragma once\n" + define("GUARDED", "g"),
            src__sub__user_h='#line 7 "elsewhere/user.h"\n#include "guarded.h"\n',
            first__next_h="#include_next <next.h>\n",
            third__next_h=define("NEXT", "n"),
            third__forced_h=define("FORCED", "f"),
        ),
        [
            Edit("src/sub/guarded.h", "", "#undef GUARDED\n" + define("GUARDED", "for the second includer")),
            Edit("second/next.h", "", define("NEXT", "between")),
            Edit("first/forced.h", "", define("FORCED", "earlier")),
            Edit("second/stddef.h", "", define("STD", "not the system's")),
        ],
    ),
    "__has_include": (
        program(
            '#define HAS(x) __has_include(x)\n#define NAME "c.h"\n#define LATER __has_include("d.h")\n'
            + "".join(
                f'#if {test}\n#define {macro} "1"\n#else\n#define {macro} "0"\n#endif\n'
                for macro, test in zip(
                    "ABCDE",
                    ["__has_include(<a.h>)", "HAS( \\\n<b.h>)", "HAS(NAME)", "LATER", '__has_include("e.h")'],
                    strict=True,
                )
            )
            + "#define ANSWER A B C D E",
            'cflags = f"-I{here}/include"',
            src__e_h="",
        ),
        [Edit(name, "", "\n") for name in ("include/a.h", "include/b.h", "src/c.h", "src/d.h")]
        + [Edit("src/e.h", "", None)],
    ),
    "embedded files and response files": (
        program(
            '#define EMBED(file) asm(".data\\ntext: .incbin \\"" file "\\"\\n.byte 0\\n.text");\nEMBED("text.txt")\n'
            'extern "C" __attribute__((visibility("hidden"))) char text[];\n#define ANSWER (text + SKIP)',
            'cflags = f"-I{here}/early -I{here}/data @{here}/flags.txt"',
            data__text_txt="embedded",
            flags_txt="-DSKIP=0",
        ),
        [
            Edit("data/text.txt", "embedded", "changed", matters=None),
            Edit("early/text.txt", "", "earlier"),
            Edit("flags.txt", "0", "1"),
        ],
    ),
    "libraries": (
        program(
            'extern "C" const char *a(), *b(), *c(), *d();\nstatic char all[5];\n'
            "#define ANSWER (all[0] = *a(), all[1] = *b(), all[2] = *c(), all[3] = *d(), all)",
            """
for made in here.glob("*/lib*"):
    if not made.with_name(made.name[3:].partition(".")[0] + ".c").exists():
        made.unlink()
for source in here.glob("*/*.c"):
    stem = f"{source.parent}/lib{source.stem}"
    make(stem, source, f"cc -fPIC -c {source} -o {stem}.o && ar rcD {stem}.a {stem}.o")
os.environ["LIBRARY_PATH"] = f"{here}/v1"
ldflags = f"-L{here}/early -L{here}/lib -la -lb {here}/lib/libc_.o {here}/script.ld " + os.environ.get("LINKER", "")
""",
            lib__a_c='char* a() { return "a"; }',
            v1__b_c='char* b() { return "1"; }',
            v2__b_c='char* b() { return "2"; }',
            lib__d_c='char* d() { return "d"; }',
            lib__e_c='char* d() { return "e"; }',
            early__unused_c="",
            script_ld="INPUT(-ld)",
        )
        | {"lib/c_.c": 'char* c() { return "c"; }'},
        [
            Edit("lib/a.c", '"a"', '"A"', matters=None),
            Edit("early/a.c", "", 'char* a() { return "!"; }'),
            Edit("settings.py", "/v1", "/v2"),
            Edit("lib/c_.c", '"c"', '"C"'),
            Edit("script.ld", "-ld", "-le"),
            Edit("early/unused.c", "", "int unused;", matters=False),
        ],
    ),
    "a wrapper": (
        program(
            "",
            'shell("chmod +x wrapper.sh"); cxx = f"{here}/wrapper.sh"; os.environ["WORD"] = "one"',
            wrapper_sh='#!/bin/sh\nexec $CXX "-DANSWER=\\"$WORD a\\"" "$@"\n',
        ),
        [Edit("wrapper.sh", " a", " b"), Edit("settings.py", "one", "two")],
    ),
    "ccache": (
        program(
            "#include <a.h>",
            'cxx = f"ccache {cxx}"; cflags = f"-I{here}/early -I{here}/late"\n'
            'os.environ |= {"CCACHE_DIR": f"{Path.home()}/ccache"}\n'
            'os.environ |= {"CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime"}',
            early__other_h="",
            late__a_h=define("ANSWER", "late"),
        ),
        [Edit("early/a.h", "", define("ANSWER", "early"))],
    ),
}

# The output holds the checkout's path, or reaches it by that path. Each result is the same only in the right checkout.
PINNED = {
    "__FILE__": program("#define ANSWER __FILE__"),
    "a definition": program("", """cflags = f"'-DANSWER=\\"{here}/src\\"'" """),
    "an rpath": program(
        'extern "C" const char* where();\n#define ANSWER where()',
        'shell(f"cc -shared -fPIC {here}/lib/where.c -o lib/libwhere.so -DWHERE=\'\\"{here}\\"\'")\n'
        'ldflags = f"-L{here}/lib -lwhere -Wl,-rpath,{here}/lib"',
        lib__where_c="char* where() { return WHERE; }",
    ),
}

UNKNOWABLE = {
    "uses __DATE__": program("#define ANSWER (__DATE__ + 11)"),
    "computes the name": program('#define TEXT(x) #x\n#if __has_include(TEXT(a.h))\n#endif\n#define ANSWER ""'),
    ".include cannot be followed": program(
        'asm(".include \\"empty.s\\"");\n#define ANSWER ""', 'cflags = f"-I{here}/src"', src__empty_s=""
    ),
    "thin archive": program(
        '#define ANSWER ""', 'shell("cc -c lib.c && ar rcT libthin.a lib.o"); ldflags = f"{here}/libthin.a"', lib_c=""
    ),
    "split-dwarf": program('#define ANSWER ""', 'cflags = "-g -gsplit-dwarf"'),
    # A stand-in for hipcc, to which PyTorch gives no flag for a dependency file.
    "cuda-is-device": program(
        '#define ANSWER ""',
        'cxx = f"{here}/hipcc.sh"; os.chmod(cxx, 0o755)',
        hipcc_sh='#!/bin/sh\n$CXX "$@" && [ "$1" != "-###" ] || echo " clang -cc1 -fcuda-is-device" >&2\n',
    ),
    "more than one command": program('#define ANSWER ""', 'cxx = f"true && {cxx}"'),
}


@pytest.fixture(scope="module")
def native():
    prelude = "import kilncache._adapters.native.ninja"
    with Framework(prelude, ENABLE, CXX=os.environ.get("CXX", "c++")) as framework:
        yield framework


@pytest.mark.parametrize("case", [case if case == "headers" else pytest.param(case, marks=wide) for case in CASES])
def test_a_warm_build_is_as_one_without_a_cache(native, tmp_path, case):
    native.check(tmp_path, *CASES[case], seed=0)


@pytest.mark.parametrize("case", PINNED)
def test_an_output_that_holds_its_checkouts_path_is_used_only_there(native, tmp_path, case):
    first, second, again = (native.run(tmp_path / home, PINNED[case], tmp_path / "store") for home in "aba")
    assert first.result == second.result == again.result and "~/checkout" in first.result[0]
    assert second.compiled and not again.compiled


def test_an_absolute_include_is_checked_where_it_points(native, tmp_path):
    files = program(f'#include "{tmp_path}/a/checkout/src/a.h"', src__a_h=define("ANSWER", "old"))
    native.run(tmp_path / "a", files, tmp_path / "store")
    (tmp_path / "a/checkout/src/a.h").write_text(define("ANSWER", "new"))
    assert native.run(tmp_path / "b", files, tmp_path / "store").result == ["new"]


@pytest.mark.parametrize("reason", UNKNOWABLE)
def test_a_build_whose_reads_are_unknown_is_not_stored(native, tmp_path, reason):
    done = native.run(tmp_path / "home", UNKNOWABLE[reason], tmp_path / "store")
    assert done.compiled and reason in done.log
    assert not list(tmp_path.rglob("*.kiln"))


def test_an_edit_compiles_only_the_sources_that_read_it(native, tmp_path):
    files = program('#include "a.h"', 'sources += ["src/other.cpp"]', src__a_h=define("ANSWER", "1"), src__other_cpp="")
    native.run(tmp_path / "home", files, tmp_path / "store")
    done = native.run(tmp_path / "home", Edit("src/a.h", "1", "2").applied_to(files), tmp_path / "store")
    assert (done.result, done.compiled) == (["2"], ["compiled main.o answer.so"])


def test_ninja_does_not_take_a_loaded_library_for_its_own(native, tmp_path):
    one, two = (program("", f"""cflags = "'-DANSWER=\\"{each}\\"'" """) for each in "12")
    native.run(tmp_path / "other", two, tmp_path / "store")
    runs = [native.run(tmp_path / "home", *each) for each in ((one,), (two, tmp_path / "store"), (one,))]
    assert [each.result for each in runs] == [["1"], ["2"], ["1"]] and not runs[1].compiled


def test_a_precompiled_header_counts_even_if_it_is_stale(native, tmp_path):
    files = program('#include "a.h"', src__a_h=define("ANSWER", "text"), old_h=define("ANSWER", "precompiled"))
    stale = Edit("settings.py", "", 'shell("g++ -fPIC -x c++-header old.h -o src/a.h.gch")').applied_to(files)
    runs = [
        native.run(tmp_path / home, each, tmp_path / "store", CXX="g++")
        for home, each in (("a", files), ("a", stale), ("b", files))
    ]
    assert [each.result for each in runs] == [["text"], ["precompiled"], ["text"]]

"""The keys of torch.compile's graphs cover the code that runs below Dynamo."""

import pytest
from differential import Edit, Framework
from torch_edits import COMMON, PROGRAMS

# One compile loads all that the others need. Then each trace and each generation of code is reported.
PRELUDE = """
    import gc, os, tempfile
    folder = tempfile.TemporaryDirectory()
    os.environ.update(TORCHINDUCTOR_CACHE_DIR=folder.name, TORCHINDUCTOR_COMPILE_THREADS="1")
    os.environ.update(TORCHINDUCTOR_VEC_ISA_OK="1", OMP_NUM_THREADS="1")
    import torch, torch.utils.checkpoint, torch.utils.cpp_extension, kilncache.torch

    torch.compile(lambda x: x @ x)(torch.ones(4, 4))
    torch._inductor.cpu_vec_isa.pick_vec_isa()
    torch.compiler.reset()
    torch.compiler._cache.CacheArtifactManager.clear()
    folder.cleanup()
    gc.freeze()  # So that a fork copies few pages.

    def report(owner, name, what):
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: print("compiled", what) or original(*args, **kwargs))

    report(torch._functorch.aot_autograd, "create_aot_state", "trace")
    report(torch._inductor.compile_fx, "fx_codegen_and_compile", "code")
"""
ENABLE = "import kilncache.torch; kilncache.torch.enable()"
QUICK = ("backward",)
wide = pytest.mark.wide


@pytest.fixture(scope="module")
def torch():
    with Framework(PRELUDE, ENABLE, TORCHINDUCTOR_CACHE_DIR="{home}/inductor") as framework:
        yield framework


def files_of(source):
    return {"main.py": f"import torch\nfrom common import *\n{source}", "common.py": COMMON}


@pytest.mark.parametrize("name", [pytest.param(name, marks=() if name in QUICK else wide) for name in PROGRAMS])
def test_a_warm_run_gives_what_a_run_without_a_cache_gives(torch, tmp_path, name):
    files, edits, is_stored = PROGRAMS[name]
    torch.check(tmp_path, files, edits, seed=len(name), is_stored=is_stored)


def test_a_graph_without_foreign_code_is_found_under_torchs_own_keys(torch, tmp_path):
    files = files_of("""
copying("demo::unused").register_autograd(lambda ctx, grad: grad)
show(lambda x: torch.utils.checkpoint.checkpoint(lambda y: mix(y, 2), x, use_reentrant=False))
show(lambda x: torch.nn.functional.linear(x, torch.ops.aten.mm(x, x)))
""")
    plain, adapted = torch.run(tmp_path / "home", files), torch.run(tmp_path / "home", files, tmp_path / "store")
    assert (len(plain.compiled), adapted.compiled, adapted.result) == (4, [], plain.result)


@wide
def test_code_that_cannot_be_followed_is_traced_again_with_a_warning_and_its_generated_code_is_kept(torch, tmp_path):
    files = PROGRAMS["variable"][0]
    _, again = (torch.run(tmp_path / "machine", files, tmp_path / "store") for _ in range(2))
    assert again.compiled == ["compiled trace"]
    assert "traces a graph in each process: demo::mixed uses environ in <lambda>" in again.log
    assert not (tmp_path / "machine/inductor/aotautograd").exists()


@wide
@pytest.mark.parametrize("name", ["composite", "kernel_for_aten", "kernel_that_serves_as_fake", "custom_op"])
def test_what_was_registered_before_enable_is_never_stale(torch, tmp_path, name):
    files, edits, _ = PROGRAMS[name]
    store, results = str(tmp_path / "store"), []
    for number, state in enumerate((files, edits[0].applied_to(files))):
        late = state | {"main.py": state["main.py"].replace("\nshow", f"\n{ENABLE}\nshow")}
        results.append(torch.run(tmp_path / "machine", late, KILN_STORE=store).result)
        assert results[-1] == torch.run(tmp_path / f"plain{number}", state).result
    assert results[0] != results[1]


@wide
def test_an_operator_in_cpp_counts_by_its_schema_and_one_with_a_composite_kernel_is_traced_again(torch, tmp_path):
    source = """
        #include <ATen/ops/addmm.h>
        #include <torch/library.h>
        TORCH_LIBRARY(native, m) {
            m.def("fill(Tensor out) -> ()");
            m.impl("fill", c10::kCPU, [](at::Tensor out) { out.fill_(7); });
            m.def("mixed(Tensor x) -> Tensor", [](const at::Tensor& x) { return at::addmm(x, x, x, 1, 101); });
        }
    """
    main = """
import sys
torch.ops.load_library(LIBRARY)
torch.library.register_fake("native::fill", lambda out: None)
show(lambda x: (torch.ops.native.fill(y := x @ x), y)[1])
show(lambda x: torch.ops.native.mixed(x))
"""
    build = """
import subprocess
from torch.utils.cpp_extension import include_paths, library_paths
flags = [f"-I{each}" for each in include_paths()] + [f"-L{each}" for each in library_paths()]
subprocess.check_call([*"c++ -std=c++20 -shared -fPIC native.cpp -o native.so -ltorch_cpu -lc10".split(), *flags])
"""
    libraries = []
    for name, text in (
        ("old", source),
        ("new", source.replace("Tensor out) ->", "Tensor(a!) out) ->").replace("101", "5")),
    ):
        torch.run(tmp_path / name, files_of(build) | {"native.cpp": text})
        libraries.append(str(tmp_path / name / "checkout/native.so"))
    files = files_of(main.replace("LIBRARY", repr(libraries[0])))
    torch.check(tmp_path, files, [Edit("main.py", *libraries)], is_stored=False)
    assert torch.run(tmp_path / "last", files, tmp_path / "store").compiled == ["compiled trace"]

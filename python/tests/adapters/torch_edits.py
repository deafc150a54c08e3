"""Programs whose code runs below Dynamo, each with its edits. They use only matrix products, which need no C++."""

import textwrap

from differential import Edit

COMMON = """
import torch

X = torch.arange(16.0).reshape(4, 4)

def mix(x, n):
    return torch.addmm(x, x, x, alpha=n)

def show(fn, x=X, **options):
    print(torch.compile(fn, fullgraph=True, **options)(x).tolist())

def show_gradient(fn):
    torch.compile(fn, fullgraph=True)(x := X.clone().requires_grad_()).backward(X)
    print(x.grad.tolist())

def copying(name):
    @torch.library.custom_op(name, mutates_args=())
    def copy(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    copy.register_fake(torch.empty_like)
    return copy

library = torch.library.Library("demo", "FRAGMENT")
"""
SUBCLASS = """
class Boxed(torch.Tensor):
    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)

    def __init__(self, inner):
        self.inner = inner

    def __repr__(self):
        return "Boxed"

    def __tensor_flatten__(self):
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(tensors, context, size, stride):
        return Boxed(tensors["inner"])

    @classmethod
    def __torch_dispatch__(cls, op, types, args, kwargs=None):
        plain = [each.inner if isinstance(each, Boxed) else each for each in args]
        return HANDLERS[op](*plain) if op in HANDLERS else Boxed(op(*plain, **kwargs or {}))

HANDLERS = {}
"""
PROGRAMS = {}


def program(name, source, *edits, is_stored=True, **files):
    main = f"import torch\nfrom common import *\n{textwrap.dedent(source)}"
    files = {"main.py": main, "common.py": COMMON} | {f"{name}.py": text for name, text in files.items()}
    PROGRAMS[name] = files, edits, is_stored


def number(old, file="main.py"):
    return Edit(file, str(old), str(old + 50))


def harmless(old, new):
    return Edit("main.py", old, new, matters=False)


# ---- Operators ----

program(
    "backward",
    """
    import settings
    copy, unused = copying("demo::copy"), copying("demo::unused")
    copy.register_autograd(lambda ctx, grad: mix(grad, settings.SCALE))
    unused.register_autograd(lambda ctx, grad: mix(grad, 102))
    show_gradient(lambda x: copy(x))
    """,
    number(101, "settings.py"),
    harmless("102", "152"),
    settings="SCALE = 101",
)
program(
    "custom_op",
    """
    @torch.library.custom_op("demo::scale", mutates_args=())
    def scale(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    def remember(ctx, inputs, output):
        ctx.n = 101

    scale.register_fake(lambda x: x.new_empty(4, 4))
    scale.register_autograd(lambda ctx, grad: mix(grad, ctx.n), setup_context=remember)
    show_gradient(lambda x: scale(x))
    """,
    number(101),
    harmless("x * 2", "x * 3"),
    harmless("def remember", "class Other(torch.autograd.Function): ...\n# A comment.\ndef remember"),
)
program(
    "schema",
    """
    @torch.library.custom_op("demo::fill", mutates_args=[])
    def fill(out: torch.Tensor) -> None:
        out.fill_(7)

    fill.register_fake(lambda out: None)
    show(lambda x: (fill(y := x @ x), y)[1])
    """,
    Edit("main.py", "[]", "['out']"),
)
program(
    "fake",
    """
    def turned(x):
        return x.clone()

    library.define("turned(Tensor x) -> Tensor")
    library.impl("turned", turned, "CPU")
    torch.library.register_fake("demo::turned", turned)
    show(lambda x: torch.ops.demo.turned(x) @ x)
    """,
    Edit("main.py", "x.clone()", "x.clone().T"),
)
program(
    "kernel_that_serves_as_fake",
    """
    library.define("turned(Tensor x) -> Tensor")
    library.impl("turned", lambda x: x.clone(), "CompositeExplicitAutograd")
    show(lambda x: torch.ops.demo.turned(x) @ x)
    """,
    Edit("main.py", "x.clone()", "x.clone().T"),
)
program(
    "composite",
    """
    for name in "outer inner held named".split():
        library.define(f"{name}(Tensor x, int n=104) -> Tensor")
    HELD = torch.ops.demo.held.default
    library.impl("outer", lambda x, n=0: HELD(torch.ops.demo.inner(x)))
    library.impl("inner", lambda x, n=0: mix(x, 101), "CompositeImplicitAutograd")
    torch.library.impl("demo::held", "CompositeImplicitAutograd", lambda x, n=0: x @ mix(x, 102))
    show(lambda x: torch.ops.demo.outer(x))
    """,
    number(101),
    number(102),
    Edit("common.py", "alpha=n", "beta=n"),
    Edit("main.py", "\nshow(", "\nlibrary.impl('named', lambda x, n=0: x)\nshow(", matters=False),
)
program(
    "operator_found_by_a_string",
    """
    library.define("outer(Tensor x) -> Tensor")
    library.define("step2(Tensor x) -> Tensor")
    library.impl("outer", lambda x: getattr(torch.ops.demo, f"step{x.dim()}")(x))
    library.impl("step2", lambda x: mix(x, 101))
    show(lambda x: torch.ops.demo.outer(x))
    """,
    number(101),
)
program(
    "operator_in_a_backward",
    """
    for name in "copy back".split():
        torch.library.define(f"demo::{name}", "(Tensor x) -> Tensor")
    torch.library.register_kernel("demo::copy", "cpu", lambda x: x.clone())
    torch.library.register_fake("demo::copy", lambda x: torch.empty_like(x))
    torch.library.register_autograd("demo::copy", lambda ctx, grad: mix(torch.ops.demo.back(grad), 101))
    library.impl("back", lambda x: mix(x, 102))
    show_gradient(lambda x: torch.ops.demo.copy(x))
    """,
    number(101),
    number(102),
)
program(
    "operator_imported_by_a_backward",
    """
    def backward(ctx, grad):
        import late
        return torch.ops.demo.back(grad)

    copy = copying("demo::copy")
    copy.register_autograd(backward)
    show_gradient(lambda x: copy(x))
    """,
    number(101, "late.py"),
    late="from common import *\nlibrary.impl(library.define('back(Tensor x) -> Tensor'), lambda x: mix(x, 101))",
)
program(
    "autograd_kernel",
    """
    class Copy(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x @ x

        @staticmethod
        def backward(ctx, grad):
            return mix(grad, 101)

    library.define("copy(Tensor x) -> Tensor")
    library.impl("copy", Copy.apply, "Autograd")
    show_gradient(lambda x: torch.ops.demo.copy(x))
    """,
    number(101),
    harmless("class Copy", "class Other(torch.autograd.Function): ...\nclass Copy"),
)
program(
    "vmap",
    """
    copy = copying("demo::copy")
    copy.register_vmap(lambda info, dims, x: (mix(x, 101), 0))
    library.define("rows(Tensor x) -> Tensor")
    library.impl("rows", lambda x: torch.vmap(copy)(x))
    show(lambda x: torch.ops.demo.rows(x))
    """,
    number(101),
)
program(
    "triton_op",
    """
    @torch.library.triton_op("demo::mixed", mutates_args=())
    def mixed(x: torch.Tensor) -> torch.Tensor:
        return mix(x, 101)

    show(lambda x: mixed(x))
    """,
    number(101),
)
program(
    "python_implementation",
    """
    library.define("mixed(Tensor x) -> Tensor")
    library.impl("mixed", lambda x: x.clone())
    torch.ops.demo.mixed.default.py_impl(torch._C.DispatchKey.CompositeImplicitAutograd)(lambda x: mix(x, 101))
    show(lambda x: torch.ops.demo.mixed(x))
    """,
    number(101),
)

# ---- Subclasses, modes and opaque functions ----

program(
    "subclass",
    """
    from boxed import HANDLERS, Boxed
    copy = copying("demo::copy")
    HANDLERS[torch.ops.aten.mm.default] = lambda a, b: mix(a, 101)
    copy.register_torch_dispatch(Boxed, lambda cls, op, types, args, kwargs: mix(args[0].inner, 102))
    show(lambda x: (x @ x) @ copy(x), Boxed(X))
    """,
    number(101),
    number(102),
    Edit("boxed.py", "HANDLERS[op](*plain)", "HANDLERS[op](*plain).T"),
    Edit("boxed.py", "Boxed(op(*plain, **kwargs or {}))", "Boxed(op(*plain, **(kwargs or {})))", matters=False),
    boxed=f"import torch\n{SUBCLASS}",
)
program(
    "checkpoint",
    """
    from torch.utils.checkpoint import checkpoint

    @torch.compiler.allow_in_graph
    def opaque(x):
        return mix(x, 101)

    library.define("mixed(Tensor x) -> Tensor")
    library.impl("mixed", lambda x: mix(x, 102))
    inner = lambda x: checkpoint(lambda y: opaque(y) @ torch.ops.demo.mixed(y), x, use_reentrant=False)
    show(lambda x: checkpoint(inner, x, use_reentrant=False))
    """,
    number(101),
    number(102),
    harmless("@torch.compiler", "UNUSED = 1\n@torch.compiler"),
)
program(
    "mode",
    """
    class Mixing(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, op, types, args=(), kwargs=None):
            return mix(args[0], 101) if op is torch.mm else op(*args, **kwargs or {})

    @torch.compiler.allow_in_graph
    def opaque(x):
        with Mixing():
            return torch.mm(x, x)

    show(lambda x: torch.utils.checkpoint.checkpoint(lambda y: opaque(y), x, use_reentrant=False))
    """,
    number(101),
)
program(
    "nonstrict_trace",
    """
    @torch._dynamo.nonstrict_trace
    def opaque(x):
        return mix(x, 101)

    show(lambda x: torch.utils.checkpoint.checkpoint(lambda y: opaque(y), x, use_reentrant=False))
    """,
    number(101),
    is_stored=False,
)
program(
    "nested_region",
    """
    @torch.compiler.allow_in_graph
    def opaque(x):
        return mix(x, 101)

    region = torch.compiler.nested_compile_region(lambda x: opaque(x))
    show(lambda x: region(x) @ region(x.T))
    """,
    number(101),
    is_stored=False,
)

# ---- Changes to the compiler ----

program(
    "decomposition",
    """
    from torch._inductor import decomposition
    decomposition.select_decomp_table()[torch.ops.aten.linalg_matrix_exp.default] = lambda x: mix(x, 101)
    show(lambda x: torch.ops.aten.linalg_matrix_exp(x))
    """,
    number(101),
)
program(
    "kernel_for_aten",
    """
    aten = torch.library.Library("aten", "IMPL")
    aten.impl("linalg_matrix_exp", lambda x: mix(x, 101), "AutogradCPU")
    show(lambda x: torch.ops.aten.linalg_matrix_exp(x))
    """,
    number(101),
)
program(
    "lowering",
    """
    from torch._inductor.lowering import lowerings, register_lowering
    copy, addmm = copying("demo::copy"), torch.ops.aten.addmm
    register_lowering(torch.ops.demo.copy)(lambda x: lowerings[addmm](x, x, x, alpha=101))
    register_lowering(torch.ops.aten.linalg_matrix_exp.default)(lambda x: lowerings[addmm](x, x, x, alpha=102))
    show(lambda x: copy(x) @ torch.ops.aten.linalg_matrix_exp(x))
    """,
    number(101),
    number(102),
)
program(
    "passes",
    """
    def add_to_alpha(graph, n):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.addmm.default):
            node.kwargs = {"alpha": node.kwargs["alpha"] + n}

    class Pass(torch._inductor.custom_graph_pass.CustomGraphPass):
        def __init__(self, n):
            self.n = n

        def __call__(self, graph):
            add_to_alpha(graph, self.n)

        def uuid(self):
            return "never changed"

    torch._inductor.config.joint_custom_pre_pass = Pass(101)
    show(lambda x: mix(x, 2), options={"post_grad_custom_post_pass": Pass(102)})
    """,
    number(101),
    number(102),
    Edit("main.py", "+ n", "- n"),
)
program(
    "pattern",
    """
    from torch._inductor.fx_passes.post_grad import pass_patterns
    from torch._inductor.pattern_matcher import fwd_only, register_replacement

    def found(x):
        return torch.mm(x, x)

    def wanted(x):
        return mix(x, 101)

    register_replacement(found, wanted, [X], fwd_only, pass_patterns[1])
    show(lambda x: x @ x)
    """,
    number(101),
)
program(
    "backend",
    """
    from torch._inductor.compile_fx import compile_fx, compile_fx_inner

    def rewrite(module, inputs, **options):
        for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.addmm.default):
            node.kwargs = {"alpha": 101}
        module.recompile()
        return compile_fx_inner(module, inputs, **options)

    show(lambda x: mix(x, 2), backend=lambda module, inputs: compile_fx(module, inputs, inner_compile=rewrite))
    """,
    number(101),
)

# ---- What cannot be followed ----

program(
    "variable",
    """
    import os
    os.environ["SCALE"] = "101"
    library.define("mixed(Tensor x) -> Tensor")
    library.impl("mixed", lambda x: mix(x, int(os.environ["SCALE"])))
    show(lambda x: torch.ops.demo.mixed(x))
    """,
    number(101),
    is_stored=False,
)
program(
    "eval_in_a_wrapped_backward",
    """
    library.define("copy(Tensor x) -> Tensor")
    library.impl("copy", lambda x: x.clone(), "CompositeExplicitAutograd")
    SCALE = 101
    torch.library.register_autograd("demo::copy", lambda ctx, grad: mix(grad, eval("SCALE")))
    show_gradient(lambda x: torch.ops.demo.copy(x))
    """,
    number(101),
    is_stored=False,
)

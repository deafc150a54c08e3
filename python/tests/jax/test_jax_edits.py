"""After any edit, a warm run gives what a run without a cache gives."""

import os

import pytest
from differential import Edit, Framework
from jax_support import COMPILE

PRELUDE = f"""
import jax, jax.experimental.custom_partitioning, kilncache.jax
from jax._src import compiler
compile_and_load = compiler.{COMPILE}
compiler.{COMPILE} = lambda *args: print("compiled") or compile_and_load(*args)
"""

MAIN = """
import hashlib, os, re
import jax, numpy as np
# Before the client.
jax.devices()
# After the client.
import model

compiled = jax.jit(model.step, donate_argnums=(), compiler_options={}).lower(*model.arguments()).compile()
for result in jax.tree.leaves(compiled(*model.arguments())):
    print(result.dtype, result.shape, len(result.devices()), hashlib.sha256(np.asarray(result)).hexdigest())
# How loops are split among threads, which changes the rounding of only some programs.
print(re.findall("outer_dimension_partitions.:(.*?])", compiled.as_text()))
"""

MODEL = """
import jax, jax.numpy as jnp, numpy as np

SCALE = 1.5
TABLE = np.arange(2048, dtype=np.float32)

def arguments():
    return [np.linspace(0, 1, 256 * 2048, dtype=np.float32).reshape(256, 2048)]

def activation(x):
    return jnp.sin(x)

def step(x):
    y = activation(x * SCALE) + TABLE
    extra = 0.0
    return y, jnp.maximum(y[0, :4] * jnp.nan, 1), jnp.asarray(0.1) * 3 + extra
"""
FILES = {"main.py": MAIN, "model.py": MODEL}

ONE_CORE = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"


def before_the_client(line, matters=True):
    return Edit("main.py", "# Before the client.", f"{line}\n# Before the client.", matters)


def after_the_client(line, matters=True):
    return Edit("main.py", "# After the client.", f"{line}\n# After the client.", matters)


def flag(text, matters=True):
    return before_the_client(f"os.environ['XLA_FLAGS'] = os.environ.get('XLA_FLAGS', '') + ' {text}'", matters)


def option(name, value, matters=True):
    return before_the_client(f"jax.config.update({name!r}, {value!r})", matters)


def extra(term, matters=True):
    return Edit("model.py", "extra = 0.0", f"extra = 0.0\n    extra += {term}", matters)


HARMLESS = [
    Edit("model.py", "import jax,", "# A comment, which moves every line.\nimport jax,", matters=False),
    Edit("model.py", "", "\ndef unused():\n    return 1\n", matters=False),
    before_the_client("os.environ['NPROC'] = os.environ.get('NPROC', 'many')", matters=False),
    after_the_client("os.environ['PJRT_NPROC'] = '7'", matters=False),
    option("jax_traceback_filtering", "off", matters=False),
]

KINDS = {
    "constants": [
        Edit("model.py", "1.5", "2.5"),
        Edit("model.py", "\ndef arguments", "TABLE[1000] += 1\n\ndef arguments"),
        Edit("model.py", "jnp.sin", "jnp.tanh"),
        Edit("model.py", "256 * 2048, dtype=np.float32).reshape(256", "128 * 2048, dtype=np.float32).reshape(128"),
        Edit("main.py", "donate_argnums=()", "donate_argnums=0", matters=None),
    ],
    "flags": [
        flag("--xla_cpu_enable_fast_math=true", matters=None),
        flag("--xla_cpu_max_isa=SSE4_2", matters=None),
        flag("--xla_cpu_multi_thread_eigen=false", matters=None),
        Edit("main.py", "compiler_options={}", "compiler_options={'xla_backend_optimization_level': 0}", matters=None),
        after_the_client("os.environ['XLA_FLAGS'] = '--xla_cpu_enable_fast_min_max=true'", matters=None),
    ],
    "a file of flags": [
        before_the_client("os.environ['XLA_FLAGS'] = 'flags'; open('flags', 'w').write(open('given').read())", None),
        Edit("given", "=none", "=cpu-parallel-task-assigner", matters=None),
    ],
    "options": [
        option("jax_enable_x64", True),
        option("jax_disable_most_optimizations", True, matters=None),
        option("jax_default_matmul_precision", "bfloat16", matters=None),
        option("jax_default_prng_impl", "rbg", matters=None),
        extra("jax.random.normal(jax.random.key(0)) + x[0] @ x[1]"),
    ],
    "cores": [
        before_the_client("os.environ['NPROC'] = '1'", matters=None),
        before_the_client("os.environ['PJRT_NPROC'] = ' +3 '", matters=None),
        before_the_client(ONE_CORE, matters=None),
        after_the_client(ONE_CORE, matters=None),
    ],
    "devices": [
        option("jax_num_cpu_devices", 2, matters=None),
        after_the_client("jax.config.update('jax_default_device', jax.devices()[-1])", matters=None),
        Edit(
            "main.py",
            "donate_argnums",
            "in_shardings=jax.sharding.NamedSharding(jax.sharding.Mesh(jax.devices(), 'x'), "
            "jax.sharding.PartitionSpec('x')), donate_argnums",
            matters=None,
        ),
    ],
    "custom calls": [
        extra("jnp.linalg.cholesky(x[:2, :2] + jnp.eye(2)).sum()"),
        extra("jax.lax.linalg.eigh(x[:3, :3] + 1, lower=False)[1].sum()"),
    ],
}

CALLBACK = """
def on_host(x):
    return np.asarray(x) + np.float32(1)

def activation(x):
    jax.debug.callback(lambda x: print("seen", x + 10), x[0, 0])
    return jax.pure_callback(on_host, x, x)
"""

# JAX's key has only the rule's address. Here that is the same in every run, as it can be in the children of a fork.
PARTITIONED = """
import jax, numpy as np
from jax._src import custom_partitioning
from jax.sharding import Mesh, NamedSharding, PartitionSpec
jax.config.update("jax_num_cpu_devices", 2)
custom_partitioning.id = lambda _: 1234
split = NamedSharding(Mesh(jax.devices(), "x"), PartitionSpec("x"))
function = custom_partitioning.custom_partitioning(lambda x: x)
function.def_partition(
    partition=lambda mesh, *_: (mesh, lambda x: x * 2, split, (split,)),
    infer_sharding_from_operands=lambda *_: split,
    sharding_rule="i -> i",
)
print(jax.jit(function, in_shardings=split)(np.arange(4.0)))
"""


@pytest.fixture(scope="module")
def jax():
    with Framework(PRELUDE, "import kilncache.jax; kilncache.jax.enable()", JAX_PLATFORMS="cpu") as framework:
        yield framework


def test_a_constant_the_cores_and_a_comment(jax, tmp_path):
    has_choice = len(os.sched_getaffinity(0)) > 1
    jax.check(tmp_path, FILES, [KINDS["constants"][1], before_the_client(ONE_CORE, has_choice), HARMLESS[0]])


def test_a_changed_rule_of_a_custom_partitioning(jax, tmp_path):
    jax.check(tmp_path, {"main.py": PARTITIONED}, [Edit("main.py", "x * 2", "x * 3")], is_stored=False)


@pytest.mark.wide
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", KINDS)
def test_edits_of_one_kind(jax, tmp_path, kind, seed):
    jax.check(tmp_path, FILES | {"given": "--xla_disable_hlo_passes=none"}, KINDS[kind], seed=seed)


@pytest.mark.wide
def test_edits_that_cannot_matter(jax, tmp_path):
    jax.check(tmp_path, FILES, HARMLESS)


@pytest.mark.wide
def test_edits_of_host_callbacks(jax, tmp_path):
    edits = [Edit("model.py", "np.float32(1)", "np.float32(2)"), Edit("model.py", "x + 10", "x + 20")]
    jax.check(tmp_path, FILES | {"model.py": MODEL + CALLBACK}, edits, is_stored=False)


@pytest.mark.wide
def test_an_affinity_that_was_changed_before_a_late_enable(jax, tmp_path):
    def run(home, edit, store=None):
        late = "os.environ['KILN_STORE'] and __import__('kilncache.jax').jax.enable()"
        files = after_the_client(late).applied_to(edit.applied_to(FILES))
        return jax.run(tmp_path / home, files, KILN_STORE=str(store or "")).result

    for edit in before_the_client(ONE_CORE), after_the_client(ONE_CORE):
        assert run("warm", edit, tmp_path / "store") == run("plain", edit)

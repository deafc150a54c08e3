"""What `kilncache run` says that a job saved, beside its cold run less its warm one. Each run is on a fresh machine.

The arguments are the command, the job, and optionally `alone`, which also runs it without kilncache.
"""

import json
import os
import subprocess
import sys
import tempfile
import time

JOBS = {
    "jax": """
import jax, jax.numpy as jnp
def loss(layers, x):
    for up, down in layers:
        x = x + jax.nn.gelu(jax.nn.standardize(x) @ up) @ down
    return jax.nn.logsumexp(x, -1).mean()
layers = [(jnp.full((32, 64 + n), 0.01), jnp.full((64 + n, 32), 0.01)) for n in range(24)]
for rows in 4, 8:
    print(jax.jit(jax.value_and_grad(loss))(layers, jnp.ones((rows, 32)))[0])
""",
    "torch": """
import torch
torch.manual_seed(0)
model = torch.nn.TransformerEncoder(torch.nn.TransformerEncoderLayer(32, 4, 64, 0), 2, enable_nested_tensor=False)
loss = torch.compile(lambda x: model(x).square().mean())(torch.randn(8, 2, 32))
loss.backward()
print(loss.item())
""",
    "umap": """
import numpy, umap
print(umap.UMAP(random_state=0, n_jobs=1).fit_transform(numpy.random.default_rng(0).random((5000, 16))).sum())
""",
}
command, job, *alone = sys.argv[1:]


def run(folder: str, *words: str) -> tuple[float, subprocess.CompletedProcess[str]]:
    home = tempfile.mkdtemp(dir=folder)
    variables = {"HOME": home, "TMPDIR": home, "NUMBA_CACHE_DIR": home, "KILN_REMOTE": f"{folder}/shared"}
    started = time.perf_counter()
    done = subprocess.run(
        [*words, sys.executable, "-c", JOBS[job]],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=True,
    )
    return time.perf_counter() - started, done


with tempfile.TemporaryDirectory() as folder:
    subprocess.run([sys.executable, "-c", JOBS[job].split("\n")[1].replace("umap", "numba, sklearn")], check=True)
    (cold, first), (warm, second) = (run(folder, command, "--json", "run") for _ in range(2))
    assert first.stdout == second.stdout
    caches = json.loads(second.stderr[second.stderr.rindex('{\n  "caches"') :])["caches"].values()
    saved = sum(each["saved_ns"] - each["load_ns"] - each["wait_ns"] for each in caches) / 1e9
    print(
        f"{job}: cold {cold:.1f} s, warm {warm:.1f} s, said to save {saved:.1f} s: {saved / (cold - warm):.2f} of that"
    )
    if alone:
        plain, third = run(folder)
        assert third.stdout == first.stdout
        print(f"{job}: {plain:.1f} s without kilncache, of which a fresh machine takes {warm / plain:.3f}")

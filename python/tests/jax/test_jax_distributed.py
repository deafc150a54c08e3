"""Two ranks of jax.distributed on the CPU, from the environment alone."""

import os
import socket
import subprocess
import sys

RANK = """
import os, sys, jax, numpy as np
from jax._src import cache_key, compiler, distributed
from kilncache.jax import _adapter, _job
address, rank = sys.argv[1], int(sys.argv[2])
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate")
client, is_gpu = distributed.global_state.client, "AS_GPU" in os.environ
if is_gpu or jax.config.values["jax_share_binary_between_hosts"]:
    # GPUs have one key on all ranks.
    cache_key._hash_accelerator_config = lambda *_: None
if is_gpu:
    _adapter._platform = lambda _: "gpu"
if "LATE" in os.environ:  # The second rank comes only when the first has given up on it.
    _job._PATIENCE_SECONDS, _job.warn = 0, lambda _: rank or client.key_value_set("given up", "yes")
    if jax.devices() and rank:
        client.blocking_key_value_get("given up", 50_000)
write = compiler._cache_write
def tell(*args, **kwargs):
    print("compiled")
    if is_gpu:  # As in sharded autotuning.
        client.wait_at_barrier("tuned", 30_000)
    write(*args, **kwargs)
compiler._cache_write = tell
mesh = jax.sharding.Mesh(np.array(jax.devices()), "x")
split = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("x"))
array = jax.make_array_from_process_local_data(split, np.arange(4, dtype=np.float32) + 10 * rank)
result = jax.jit(lambda x: x * x.sum() + jax.numpy.arange(8), out_shardings=split)(array)
print("result", result.addressable_data(0).tolist())
"""
RESULTS = [[0.0, 53.0, 106.0, 159.0], [524.0, 577.0, 630.0, 683.0]]


def compiles(stores, **variables):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = os.environ | {"KILN_ENABLE": "jax", "GLOO_SOCKET_IFNAME": "lo"} | variables
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, address, str(rank)],
            env=environment | {"KILN_STORE": str(store)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank, store in enumerate(stores)
    ]
    try:
        outputs = [rank.communicate(timeout=60)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    for output, expected in zip(outputs, RESULTS, strict=True):
        assert f"result {expected}" in output
    return [output.count("compiled") for output in outputs]


def test_one_rank_compiles_for_both_and_a_cold_rank_runs_beside_a_warm_one(tmp_path):
    assert sum(compiles([tmp_path / "warm"] * 2)) == 1
    assert compiles([tmp_path / "cold", tmp_path / "warm"]) == [1, 0]


def test_with_a_shared_binary_a_warm_first_rank_passes_its_executable_on(tmp_path):
    shared = {"JAX_SHARE_BINARY_BETWEEN_HOSTS": "true"}
    assert compiles([tmp_path / "warm", tmp_path / "cold"], **shared) == [1, 0]
    assert compiles([tmp_path / "warm", tmp_path / "cold"], **shared) == [0, 0]


def test_ranks_whose_compile_waits_for_the_other_all_load_or_all_compile(tmp_path):
    warm, unreachable = tmp_path / "warm", "redis://127.0.0.1:1"
    assert compiles([warm, warm], AS_GPU="1") == [1, 1]
    for stores in [warm, warm], [tmp_path / "cold", warm], [warm, unreachable]:
        assert compiles(stores, AS_GPU="1", KILN_NO_COMPILE="1") == [0, 0]
    assert compiles([unreachable, tmp_path / "empty"], AS_GPU="1") == [1, 1]
    assert compiles([warm, warm], AS_GPU="1", LATE="1") == [1, 1]

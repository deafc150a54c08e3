"""Tunes a kernel for a GPU that a stand-in plays. The candidates are really compiled, and FASTEST names the best."""

import os
import types

import spy

spy.drifts("triton.runtime.autotuner:Autotuner.check_disk_cache")

import triton  # noqa: E402
import triton.language as tl  # noqa: E402
import triton_settings  # noqa: E402
from triton.backends.compiler import GPUTarget  # noqa: E402

launched = []


def measure(launch, quantiles):
    launch()
    return [1.0 if launched[-1] == int(os.environ.get("FASTEST", "128")) else 2.0] * len(quantiles)


def properties(_):
    return {"max_shared_mem": 1 << 16, "multiprocessor_count": int(os.environ.get("PROCESSORS", "132"))}


triton.runtime.driver.set_active(
    types.SimpleNamespace(
        get_benchmarker=lambda: measure,
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_device_interface=lambda: types.SimpleNamespace(get_device_name=lambda _: os.environ.get("GPU", "H100")),
        launcher_cls=lambda *_: lambda *arguments: launched.append(arguments[-1]),
        utils=types.SimpleNamespace(
            get_device_properties=properties, load_binary=lambda *_: (1, 1, 0, 0, 1024), unload_module=lambda _: None
        ),
    )
)
spy.watch("triton.runtime.autotuner:Autotuner._bench", lambda *_, config, **__: f"timing {config.kwargs}")


class Tensor:
    dtype, content = tl.float32, "anything"

    def data_ptr(self):
        return 0

    def zero_(self):
        self.content = "zeros"


@triton.autotune(
    [triton.Config({"BLOCK": block}) for block in (64, 128)],
    key=["n"],
    reset_to_zero=["out"],
    cache_results="CACHE_RESULTS" in os.environ,
)
@triton.heuristics({"IS_EVEN": lambda given: given["n"] % given["BLOCK"] == 0})
@triton.jit
def fill(out, n, OFFSET: tl.constexpr, IS_EVEN: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, triton_settings.VALUE + OFFSET, mask=IS_EVEN | (at < n))


with spy.gate():
    fill[(1,)](out=(out := Tensor()), n=int(os.environ.get("SIZE", "200")), OFFSET=int(os.environ.get("OFFSET", "0")))
    spy.say("result", launched[-1], out.content)

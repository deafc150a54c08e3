"""What the mixin keeps, and for how long."""

import contextlib
import copy
import gc
import io
import os
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from modules import Cached, batch
from torch import nn

from kilncache.torch import CachedForwardMixin, forward_cache, no_caching


class Echo(CachedForwardMixin, nn.Module):
    def forward(self, *args, **kwargs):
        return repr((args, kwargs))


class Scaled(CachedForwardMixin, nn.Module):
    scale = 1.0

    def _fingerprint_state(self):
        return super()._fingerprint_state() + (self.scale,)

    def forward(self, x):
        return x * torch.as_tensor(self.scale)


class Chain(CachedForwardMixin, nn.Sequential):
    pass


def test_a_hit_is_the_same_tensor_with_its_graph():
    module, x = Cached(), batch()
    y = module(x)
    assert module(x) is y
    assert y.grad_fn is not None
    assert module.runs == 1


def test_only_the_last_output_is_kept():
    module, x = Cached(), batch()
    first = weakref.ref(module(x))
    module(x, scale=2)
    assert first() is None


def test_recalc_and_reset_compute_again():
    module, x = Cached(), batch()
    module(x)
    y = module(x, recalc=True)
    assert module(x) is y
    module.reset_forward_cache()
    assert module(x) is not y
    assert module.runs == 3


def test_arguments_that_differ_are_told_apart():
    module, x = Echo(), batch()
    values = [1, 1.0, True, 1j, "1j", b"1j", 0.0, -0.0, 2**80, None, (1,), [1], torch.Size([1]), torch.half, [x], (x,)]
    for value in [*values, {"a": 1, "b": 2}, {"b": 2, "a": 1}]:
        assert module(value) == module.forward(value)
        assert module(value) is module(value)
        assert module(named=value) == module.forward(named=value)
    assert module(a=1, b=2) != module(b=2, a=1)


@pytest.mark.parametrize("value", [[0], np.zeros(1), [torch.zeros(1)], bytearray(1)], ids=repr)
def test_an_argument_that_is_changed_in_place_is_seen(value):
    module = Echo()
    module(value)
    value[0] += 1
    assert module(value) == module.forward(value)


def test_an_exception_is_not_cached():
    module, x = Cached(wrap=lambda _: 1 / 0), batch()
    with pytest.raises(ZeroDivisionError):
        module(x)
    module.wrap = None
    assert module(x) is module(x)


def test_threads_do_not_share_a_graph():
    module, x = Cached(), batch()
    y = module(x)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: module(x).sum().backward()).result()
    y.sum().backward()


def save_and_load(module):
    torch.save(module, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), save_and_load])
def test_a_copy_has_a_cache_of_its_own(clone):
    module, x = Cached(), batch()
    y = module(x)
    other = clone(module)
    assert other(x) is not y
    assert other(x) is other(x)
    assert torch.equal(other(x), y)
    other(x).sum().backward()
    assert other.layers[0].weight.grad is not None
    assert module(x) is y


def test_a_module_goes_with_its_output_and_weights_without_the_collector():
    module, x = Cached(), batch()
    gone = [weakref.ref(each) for each in (module, module(x), module.layers[0].weight)]
    gc.disable()
    try:
        del module
        assert [each() for each in gone] == [None] * 3
    finally:
        gc.enable()


def test_a_module_in_a_cycle_is_collected_and_its_output_still_works():
    module = Cached()
    module.cycle = [module]
    y, gone = module(batch()), weakref.ref(module)
    del module
    gc.collect()
    assert gone() is None
    y.sum().backward()


def test_the_cache_keeps_no_attribute_or_argument_alive():
    module, argument = Scaled(), [{"x": torch.ones(1)}]
    module.scale, echo = [torch.ones(1)], Echo()
    assert module(argument[0]["x"]) is module(argument[0]["x"])
    assert echo(argument) is echo(argument)
    gone = weakref.ref(module.scale[0]), weakref.ref(argument[0]["x"])
    module.scale = argument = None
    assert [each() for each in gone] == [None, None]


def test_a_miss_is_explained():
    module, x, events = Cached(), batch(), []
    module(x)
    x.add_(1)
    forward_cache.on_event(events.append)
    try:
        module(x)
    finally:
        forward_cache.on_event(None)
    assert "args[0].state.version: " in str(events[0])


def test_verify_mode_finds_a_write_that_versions_alone_overlook():
    program = """
import kilncache  # Before torch, which must still find its own libstdc++.
from kilncache.torch import forward_cache
from modules import Cached, batch
module, x = Cached(), batch()
module.compare_content = False
module(x).add_(1), module(x), module(x)
assert forward_cache.stats().verify_mismatches == 0
x.data.add_(1)
module(x)
assert forward_cache.stats().verify_mismatches == 1
"""
    env = {**os.environ, "KILN_MODE": "verify", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_wrong_order_of_bases_is_refused():
    with pytest.raises(TypeError, match="before nn.Module"):
        type("Wrong", (nn.Linear, CachedForwardMixin), {})


@pytest.mark.parametrize("nested", [False, True])
def test_what_fingerprint_state_returns_is_in_the_key(nested):
    scaled, x = Scaled(), torch.ones(1)
    module = Chain(scaled) if nested else scaled
    for scaled.scale in (2.0, 3, [4.0], torch.tensor(5.0)):
        assert module(x).item() == torch.as_tensor(scaled.scale).item()
        assert module(x) is module(x)
    scaled.scale.add_(1)
    assert module(x).item() == 6


def test_an_array_that_fingerprint_state_returns_counts_by_its_content():
    module, x = Scaled(), torch.ones(1)
    module.scale = np.ones(1)
    module(x)
    module.scale += 1
    assert module(x).item() == 2


def test_an_output_that_fingerprint_state_reads_is_told_from_its_successor():
    source, x = Cached(), batch()

    class Follower(CachedForwardMixin, nn.Module):
        def _fingerprint_state(self):
            return (source(x)._version,)  # The same for each output, as a recycled address is.

        def forward(self):
            return source(x) + 1

    follower = Follower()
    assert follower() is follower()
    x.add_(1)
    assert torch.equal(follower(), source.forward(x) + 1)
    source(x).sum().backward()
    follower().sum().backward()  # Would fail on the graph that was just freed.


def test_no_caching_runs_each_call_on_each_thread_and_drops_the_last_output():
    module, x = Cached(), batch()
    before = module(x)
    with no_caching(), ThreadPoolExecutor(1) as pool:
        assert module(x, recalc=False) is not module(x)
        assert pool.submit(lambda: module(x) is not module(x)).result()
    assert module(x) is not before
    assert module(x) is module(x)


def test_caching_is_back_once_the_last_block_has_ended_in_whatever_way():
    module, x = Cached(), batch()
    first = no_caching()
    first.__enter__()
    with pytest.raises(KeyError), no_caching():
        first.__exit__(None, None, None)
        assert module(x) is not module(x)
        raise KeyError
    assert module(x) is module(x)


class NoTanh(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return args[0] if func is torch.tanh else func(*args, **(kwargs or {}))


@pytest.mark.parametrize("device_too", [False, True])
def test_no_output_enters_or_leaves_a_function_mode(device_too):
    module, x = Cached(), batch()
    plain = module(x)
    with NoTanh(), torch.device("cpu") if device_too else contextlib.nullcontext():
        assert not torch.equal(module(x), plain)
        assert module(x) is not module(x)
    assert torch.equal(module(x), plain)


class Ones(CachedForwardMixin, nn.Module):
    def forward(self):
        return torch.ones(1)


def test_the_default_device_is_followed_and_does_not_end_caching():
    module = Ones()
    torch.set_default_device("cpu")
    try:
        assert module() is module()
        with torch.device("meta"):
            assert module().is_meta
        assert module().is_cpu
        assert module() is module()
    finally:
        torch.set_default_device(None)


def test_a_default_device_that_is_absent_matters_only_to_a_forward_that_uses_it():
    with torch.device("cuda:99"):
        assert Echo()(1) == "((1,), {})"

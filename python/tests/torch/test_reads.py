"""Small programs that read or change things in unusual ways."""

import sys
import types

import pytest
import torch
from torch import nn

from kilncache.torch import CachedForwardMixin, forward_cache

# The body of a `forward` whose calls differ, though nothing is done between them.
UNREPEATABLE = """
    self.step += 1; return x * self.step
    self.total += x; return x
    self.tensor.data.add_(1); return x * self.tensor
    self.items.append(1); return x * len(self.items)
    return x * next(self.counter)
    return x * next(self.generator)
    return x * torch.rand(1, generator=self.torch_rng)
    return x * self.python_rng.random()
    return x * self.numpy_rng.random()
    return x * random.random()
    return x * np.random.rand()
    return x * np.random.default_rng().random()
    import random as local; return x * local.random()
    return x * (time.time_ns() % 1000003)
    return x * datetime.datetime.now().timestamp()
    return x * self.advance()
    return x * self.pool.submit(lambda: next(self.counter)).result()
    with open("/dev/urandom", "rb") as file: return x * int.from_bytes(file.read(3), "big")
"""
# The body of a `forward` that reads `self.step` in a way that its bytecode does not spell out.
INDIRECT = """
    return x * getattr(self, "st" + self.suffix)
    return x * getattr(self, f"st{self.suffix}")
    return x * getattr(self, f"{self.suffix[:0]}step", 0)
    return x * vars(self)["step"]
    return x * self.__dict__["step"]
    return x * self.__dict__.get("st" + self.suffix)
    return x * operator.attrgetter("step")(self)
    return x * self.getter(self)
    return x * self.weak().step
    return x * self.proxy.step
    return x * eval("self.step")
    return x * self.delegate.step
    return x * self.pool.submit(self.read).result()
    return self.compiled(x, self)
"""
SMALL = """
import concurrent.futures, datetime, itertools, operator, os, pathlib, random, time, weakref
import numpy as np, torch

LOSSES = []

class Delegate:
    def __init__(self, inner): self.inner = inner
    def __getattr__(self, name): return getattr(self.inner, name)

class Model(Mixin, torch.nn.Module):
    def __init__(self, kept):
        super().__init__()
        self.step, self.suffix, self.items, self.total, self.tensor = 1, "ep", [], torch.ones(1), torch.ones(1)
        makers = dict(
            counter=itertools.count, generator=lambda: (n for n in range(9)), torch_rng=torch.Generator,
            python_rng=random.Random, numpy_rng=np.random.default_rng, getter=lambda: operator.attrgetter("step"),
            weak=lambda: weakref.ref(self), proxy=lambda: weakref.proxy(self), delegate=lambda: Delegate(self),
            pool=concurrent.futures.ThreadPoolExecutor,
            compiled=lambda: torch.compile(lambda x, model: x * model.step, backend="eager"),
        )
        vars(self).update({name: make() for name, make in makers.items() if name in kept})

    def advance(self):
        self.step = self.step * 2
        return self.step

    def read(self): return self.step

    def forward(self, x):
        BODY
"""


def small_model(body):
    program = types.ModuleType("program")
    program.Mixin = CachedForwardMixin
    exec(SMALL.replace("BODY", body), vars(program))
    return program.Model(body)


@pytest.mark.parametrize("body", [line.strip() for line in UNREPEATABLE.strip().splitlines()])
def test_a_forward_that_cannot_be_repeated_runs_each_time(body):
    model, x = small_model(body), torch.ones(1, dtype=torch.float64)
    assert len({(model(x).item(), model.total.item()) for _ in range(4)}) == 4


@pytest.mark.parametrize("body", [line.strip() for line in INDIRECT.strip().splitlines()])
def test_an_attribute_that_is_read_indirectly_is_seen(body):
    model, x = small_model(body), torch.ones(1)
    for model.step in (1, 1, 2, 2, 3):
        assert model(x).item() == model.step


@pytest.mark.parametrize("question", ["os.path.exists(path)", "path.exists()", "bool(os.listdir(path.parent))"])
def test_a_forward_that_asks_the_file_system_sees_a_new_file(question, tmp_path):
    model, x = small_model(f"path = pathlib.Path({str(tmp_path)!r}, 'flag'); return x * {question}"), torch.ones(1)
    assert [model(x).item() for _ in range(3)] == [0] * 3
    (tmp_path / "flag").touch()
    assert model(x).item() == 1


def test_an_output_counts_under_the_settings_that_its_call_began_with():
    model, x = small_model("y = x * 2; torch.set_grad_enabled(False); return y"), torch.ones(1, requires_grad=True)
    with torch.enable_grad():
        assert [model(x).requires_grad for _ in range(2)] == [True, False]


@pytest.mark.parametrize("body", ["y = x * 2; return y, y", "return x * 2, x"])
def test_a_tensor_that_occurs_twice_is_no_obstacle(body):
    model, x = small_model(body), torch.ones(1)
    assert model(x)[0] is model(x)[0]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("return x * torch.rand(1)", "it draws random numbers"),
        ("return x * time.time()", "it uses time.time"),
        ("return x.to_sparse()", "it uses a tensor whose changes cannot be seen"),
        ("return x * self.advance()", "it changes a value that it reads"),
        ("return range(2)", "it returns a range"),
        ("return x * len(os.listdir())", "it calls program.forward, which uses listdir"),
        ("return x * next(self.generator)", "cannot pickle 'generator'"),
    ],
)
def test_a_call_that_is_not_kept_is_explained_once(body, reason):
    model, x, events = small_model(body), torch.ones(1), []
    forward_cache.on_event(events.append)
    try:
        for _ in range(3):
            model(x)
    finally:
        forward_cache.on_event(None)
    assert [reason in event.message for event in events if "not cached" in event.message] == [True]


def test_an_attribute_that_only_a_later_branch_reads_is_seen():
    model, x = small_model("return x * self.read() if self.items else x"), torch.ones(1)
    model(x)
    model.items.append(1)
    for model.step in (2, 3):
        assert model(x).item() == model.step
        assert model(x) is model(x)


@pytest.mark.parametrize("hooks", [["trace"], ["profile"], ["trace", "profile"]], ids=str)
def test_a_debugger_or_a_profiler_keeps_its_hook(hooks):
    model, x, entered = small_model("return x * self.read()"), torch.ones(1), []

    def hook(frame, *_):
        entered.append(frame.f_code.co_name)

    try:
        for name in hooks:
            getattr(sys, f"set{name}")(hook)
        is_cached = model(x) is model(x)
        model.step = 2
        assert model(x).item() == 2
        assert [getattr(sys, f"get{name}")() for name in hooks] == [hook] * len(hooks)
    finally:
        sys.settrace(None)
        sys.setprofile(None)
    assert "read" in entered
    assert is_cached == (len(hooks) == 1)


def test_a_module_may_call_itself():
    model = small_model("return self(x[1:]) + x[0] if x else torch.zeros(1)")
    assert model([1, 2, 3]).item() == model([3, 2, 1]).item() == 6


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval(),
        lambda: nn.Sequential(nn.Conv1d(3, 3, 1), nn.GELU(), nn.LayerNorm(4), nn.MaxPool1d(2)),
        lambda: nn.LSTM(4, 4),
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)),
    ],
    ids=["transformer", "convolution", "lstm", "parametrized"],
)
def test_pytorchs_own_layers_hit_at_the_second_call(make):
    model, x = type("Cached", (CachedForwardMixin, nn.Sequential), {})(make()), torch.ones(2, 3, 4)
    first, second = (torch.utils._pytree.tree_leaves(model(x))[0] for _ in range(2))
    assert first is second


@pytest.mark.parametrize("place", ["self.items", "LOSSES"])
def test_a_tensor_that_forward_appends_to_a_list_is_appended_by_each_call(place):
    model, x = small_model(f"{place}.append(x * 2); return x + 1"), torch.ones(1)
    losses = model.items if place == "self.items" else model.forward.__globals__["LOSSES"]
    for _ in range(3):
        losses.clear()
        model(x), model(x)
        assert len(losses) == 2

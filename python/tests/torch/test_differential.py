"""A cached module and its uncached twin go through the same writes and edits, and must agree after each."""

import random
import sys
import threading
import types

import pytest
import torch
from torch import nn

from kilncache.torch import CachedForwardMixin

PROGRAM = """
import collections, dataclasses, functools, os, random, types
import numpy as np, torch
from torch import nn

torch.manual_seed(0)
GAIN, TABLE, UNREAD, calls = 1.0, torch.ones(3), 0, 0
settings = types.ModuleType("settings")
settings.bias = settings.unread = 0.5

@dataclasses.dataclass
class Config:
    depth: int = 1
    unread: int = 0

class Slotted:
    __slots__ = ("factor",)
    def __init__(self): self.factor = 1.0

def helper(y, offset=0.0):
    return y * GAIN + TABLE + settings.bias + offset + float(os.environ.get("KILN_TEST_SHIFT", 0))

def closure():
    weight = 1.0
    def apply(y): return y * weight
    def change(value):
        nonlocal weight
        weight = value
    return apply, change

class Inner(Mixin, nn.Linear):
    slope = 1.0
    def forward(self, x): return super().forward(x) * self.slope

outside = Inner(3, 3)

class Model(Mixin, nn.Module):
    temperature = 1.0

    def __init__(self):
        super().__init__()
        self.inner, self.norm, self.act = Inner(3, 3), nn.BatchNorm1d(3).eval(), nn.LeakyReLU(0.1)
        self.whole = torch.ones(3, 2)
        self.register_buffer("strided", self.whole[:, 0])
        self.mask, self.array = torch.ones(3), np.ones(6, np.float32)[::2]
        self.scale, self._hidden, self.unread, self.unread_tensor = 1.0, 1.0, 0, torch.ones(3)
        self.config, self.slotted, self.space = Config(), Slotted(), types.SimpleNamespace(shift=0.0)
        self.terms, self.options, self.tags = [1.0], {"a": [0.0], "b": [1.0]}, {1}
        self.apply_weight, self.change_weight = closure()
        self.partial = functools.partial(torch.mul, other=1.0)
        self.runs, self.log, self.stash, self.lock, self.stream = 0, [], None, threading.Lock(), iter(lambda: 0, 1)

    @property
    def hidden(self): return self._hidden

    def forward(self, x, extra=None):
        global calls
        calls += 1
        self.runs += 1
        self.log.append(x.shape)
        with self.lock:
            y = self.act(self.norm(self.inner(x).sin())) * self.strided * self.mask + outside(x).cos()
        y = y * torch.tensor(self.array) * self.scale * self.hidden / self.temperature + getattr(self, "optional", 0)
        for _ in range(self.config.depth):
            y = y.tanh() * self.slotted.factor + self.space.shift
        y = self.partial(self.apply_weight(y)) + sum(self.terms) + len(self.tags) + next(iter(self.options.values()))[0]
        self.stash = y.detach() + 1
        return {"y": helper(y) * (1 if extra is None else extra.depth), "sum": y.sum()}

model, x, extra = Model(), torch.randn(4, 3), Config()

def step(kind, **options):
    for parameter in model.parameters(): parameter.grad = torch.ones_like(parameter)
    kind(model.parameters(), lr=0.01, **options).step()
"""

# `r` is a random number, and `out` the last output.
EDITS = """
    model.inner.weight.data.mul_(r)
    model.inner.bias.detach().numpy()[1] = r
    np.from_dlpack(model.inner.weight.detach())[2, 2] = r
    torch.from_dlpack(model.norm.weight.detach())[0] = r
    model.inner.bias.untyped_storage()[2] = int(r * 100)
    model.inner.weight.data = torch.full((3, 3), r)
    model.inner.bias = nn.Parameter(torch.full((3,), r))
    model.inner.weight.requires_grad_(not model.inner.weight.requires_grad)
    step(torch.optim.Adam, fused=True)
    step(torch.optim.SGD, foreach=True)
    torch._fused_sgd_([model.inner.bias.detach()], [torch.ones(3)], [], **SGD)
    nn.functional.batch_norm(x.detach() * r, model.norm.running_mean, model.norm.running_var, training=True)
    model.norm.train(); model(x, extra); model(x, extra); model.norm.eval()
    model.norm.eps = r
    model.whole.data[1, 0] = r
    model.mask.data[0] = r
    model.mask = torch.full((3,), r)
    model.array[2] = r
    x.data[0, 0] = r
    x.numpy()[3] = r
    x = x + r
    out["y"].data.mul_(r)
    out["y"].detach().numpy()[0] = r
    out["sum"].data.zero_()
    out["y"].requires_grad and out["y"].register_hook(lambda grad: grad * 2)
    model.inner(x).data.mul_(r)
    outside(x).data.mul_(r)
    torch.is_grad_enabled() and outside(x).sum().backward()
    outside.weight.data.add_(r)
    outside.slope = r
    model.inner.slope = r
    Inner.slope = r; vars(outside).pop("slope", None)
    model.act.negative_slope = r
    model.act = nn.ELU(r)
    model.scale = r
    model._hidden = r
    vars(model)["scale"] = r
    model.temperature = r
    vars(model).pop("temperature", None); Model.temperature = r
    model.optional = r
    model.config.depth = model.config.depth % 3 + 1
    extra.depth += 1
    model.slotted.factor = r
    model.space.shift = r
    model.terms.append(r)
    model.tags.add(r)
    next(iter(model.options.values()))[0] = r
    model.options = dict(reversed(model.options.items()))
    model.change_weight(r)
    model.partial.keywords["other"] = r
    model.stash = None
    Model.hidden = property(lambda self, r=r: self._hidden + r)
    model.act.forward = lambda y, r=r: y * r
    GAIN = r
    TABLE.data[1] = r
    settings.bias = r
    helper.__defaults__ = (r,)
    helper = (lambda inner: lambda y, offset=r: inner(y) + offset)(helper)
    os.environ["KILN_TEST_SHIFT"] = str(r)
    model.load_state_dict({name: value + 1 for name, value in model.state_dict().items()})
"""
HARMLESS = """
    pass
    model.unread = r
    model.unread_tensor.add_(r)
    model.never_set_before = r
    model.config.unread = extra.unread = r
    model.whole.data[:, 1] = r
    model.array.base[1] = r
    model.runs = 0; model.log.clear(); calls = 0
    UNREAD = settings.unread = r
    model.scale = float(repr(model.scale))
    model.terms = list(model.terms)
    model.inner.weight.data.copy_(model.inner.weight.data.clone())
    model.inner.weight.data.neg_().neg_()
    model.zero_grad()
    out.clear()
    torch.rand(1)
    torch.optim.SGD([torch.ones(1, requires_grad=True)]).step()
"""
SGD = {"weight_decay": 0, "momentum": 0, "lr": 0.1, "dampening": 0}
SGD |= {"nesterov": False, "maximize": False, "is_first_step": True}


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


class Twins:
    def __init__(self):
        mixins = CachedForwardMixin, type("Plain", (), {})
        self.both = [{"__name__": "program", "Mixin": each, "threading": threading, "SGD": SGD} for each in mixins]
        self.do(PROGRAM)

    def do(self, edit, r=0.5):
        for names in self.both:
            exec(edit, names.update(r=r) or names)

    def compare(self, history, *, backward=False):
        """Returns whether the cached one had a hit."""
        seen, runs = [], self.both[0]["model"].runs
        for names in self.both:
            model, outside = names["model"], names["outside"]
            out = names["out"] = model(names["x"], names["extra"])
            parameters = [each for each in (*model.parameters(), *outside.parameters()) if each.requires_grad]
            gradients = torch.autograd.grad(out["y"].sum(), parameters) if backward else ()
            seen.append((out, out["y"].requires_grad, gradients, model.state_dict(), model.stash))
        torch.testing.assert_close(*seen, rtol=0, atol=0, equal_nan=True, msg=lambda text: f"{text}\nafter {history}")
        return self.both[0]["model"].runs == runs


@pytest.fixture
def twins(monkeypatch):
    monkeypatch.setenv("KILN_TEST_SHIFT", "0")
    return Twins()


@pytest.mark.parametrize("edit", lines(EDITS))
def test_an_edit_costs_one_run(twins, edit):
    assert [twins.compare("nothing"), twins.compare("nothing")] == [False, True]
    twins.do(edit, 0.25)
    assert not twins.compare(edit)
    assert twins.compare(edit, backward=True)


@pytest.mark.parametrize("edit", lines(HARMLESS))
def test_an_edit_that_cannot_matter_still_hits(twins, edit):
    twins.compare("nothing")
    twins.do(edit, 0.25)
    assert twins.compare(edit, backward=True)


@pytest.mark.parametrize("seed", range(4))
def test_twins_agree_through_a_series_of_edits(twins, seed):
    chance, history, hits = random.Random(seed), [], 0
    twins.compare(history)
    for _ in range(60):
        history.append(chance.choice(lines(chance.choice([EDITS, HARMLESS]))))
        twins.do(history[-1], chance.uniform(0.1, 0.9))
        if chance.random() < 0.1:
            with torch.no_grad():
                twins.compare(history)
        else:
            hits += twins.compare(history, backward=chance.random() < 0.2)
    assert hits > 10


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
import concurrent.futures, datetime, itertools, operator, random, time, weakref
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


@pytest.mark.parametrize("body", lines(UNREPEATABLE))
def test_a_forward_that_cannot_be_repeated_runs_each_time(body):
    model, x = small_model(body), torch.ones(1, dtype=torch.float64)
    assert len({(model(x).item(), model.total.item()) for _ in range(4)}) == 4


@pytest.mark.parametrize("body", lines(INDIRECT))
def test_an_attribute_that_is_read_indirectly_is_seen(body):
    model, x = small_model(body), torch.ones(1)
    for model.step in (1, 1, 2, 2, 3):
        assert model(x).item() == model.step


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

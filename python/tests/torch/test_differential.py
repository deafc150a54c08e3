"""A cached module and its uncached twin go through the same writes and edits, and must agree after each."""

import random
import threading

import pytest
import torch

from kilncache.torch import CachedForwardMixin

PROGRAM = """
import collections, dataclasses, enum, functools, os, random, types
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

class Unit(enum.Enum):
    ONE = 1

class Meta(type):
    zero = Unit.ONE.zero = 0.0

class Base(metaclass=Meta):
    __slots__ = ()
    base = 0.0

class Slotted(Base):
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
        self.left, self.right, self.unit = [0], [0], Unit.ONE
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
        y = y + (self.left is self.right) + self.unit.zero + Slotted.zero + self.slotted.base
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
    model.left = [0] if model.left is model.right else model.right
    Unit.ONE.zero = r
    Meta.zero = r
    Slotted.__bases__ = (Meta("Base", (), {"__slots__": (), "base": r}),)
    model.act.__class__ = type("Other", (type(model.act),), {"forward": lambda self, y, r=r: y * r})
    model.config.__dict__ = {"depth": model.config.depth % 3 + 1}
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

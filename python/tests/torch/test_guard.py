"""Each change after a hit is seen, also without reading any content."""

import contextlib

import pytest
import torch
from torch import nn

from kilncache.torch import CachedForwardMixin, forward_cache


class Model(CachedForwardMixin, nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.scale, self.runs = nn.Linear(2, 2), 1.0, 0
        self.register_buffer("shift", torch.zeros(2))

    def forward(self, x, *rest, **named):
        self.runs += 1
        return x.float().abs().sum() + self.inner.weight.sum()

    def _fingerprint_state(self):
        return (self.scale,)


def fused_step(model):
    model.inner.weight.grad = torch.ones(2, 2)
    torch.optim.SGD([model.inner.weight], fused=True).step()


CHANGES = """
    with torch.no_grad(): model.inner.weight.add_(1)
    model.inner.weight.data = torch.ones(2, 2)
    model.inner.weight.data = model.inner.weight.data.t()
    model.inner.weight.data = model.inner.weight.data[1:]
    model.inner.weight.requires_grad_(False)
    model.inner.weight = nn.Parameter(model.inner.weight.data)
    model.inner.bias = None
    model.shift.data = model.shift.data.view(torch.int32)
    model.shift.data = torch.from_numpy(model.shift.numpy())
    torch._C._set_neg(model.shift, True)
    model.inner.eval()
    model.inner = nn.Linear(2, 2)
    model.extra = nn.Identity()
    model.inner.register_forward_hook(lambda *_: None)
    model.scale = 1
    fused_step(model)
    args[0].add_(1)
    args[0] = args[0].detach()
    args[1] = -0.0
    args[2][0] = True
    args[2] = tuple(args[2])
    named["b"] = named.pop("a")
    output.detach().add_(1)
    output.backward()
    forward_cache.clear()
    stack.callback(torch.use_deterministic_algorithms, False); torch.use_deterministic_algorithms(True)
    stack.enter_context(torch.no_grad())
    stack.enter_context(torch.autocast("cpu"))
    stack.enter_context(torch.device("meta"))
    stack.callback(torch.set_default_dtype, torch.float32); torch.set_default_dtype(torch.float64)
"""


@pytest.mark.parametrize("change", [line.strip() for line in CHANGES.strip().splitlines()])
@pytest.mark.parametrize("compare_content", [True, False])
def test_a_change_after_a_hit_runs_the_module(change, compare_content):
    model, args, named = Model(), [torch.ones(2), 0.0, [1]], {"a": 1}
    model.compare_content = compare_content
    output = model(*args, **named)
    hits = forward_cache.stats().hits
    assert model(*args, **named) is output
    assert (model.runs, forward_cache.stats().hits) == (1, hits + 1)

    with contextlib.ExitStack() as stack:
        exec(change, globals(), locals())
        model(*args, **named)
    assert model.runs == 2


@pytest.mark.parametrize("compare_content", [True, False])
def test_a_step_on_other_tensors_is_no_change(compare_content):
    model, x = Model(), torch.ones(2)
    model.compare_content = compare_content
    output = model(x)
    fused_step(Model())
    assert model(x) is output

"""Modules for the tests, each of which can be made with the mixin or without."""

import torch
from torch import nn

from kilncache.torch import CachedForwardMixin


class Plain(nn.Module):
    def __init__(self, middle=nn.Tanh, wrap=None):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(4, 4), middle(), nn.Linear(4, 4))
        self.wrap = wrap
        self.runs = 0

    def forward(self, x, scale=1):
        self.runs += 1
        y = self.layers(x.real.float() + x.imag if x.is_complex() else x.float()) * scale
        return self.wrap(y) if self.wrap else y


class Cached(CachedForwardMixin, Plain):
    pass


def batch():
    return torch.linspace(-1, 1, 16).reshape(4, 4).clone()


def agree(scenario, **options):
    """Asserts that `scenario(module, x)` yields the same with and without the cache. Returns the calls saved."""
    plain, cached = Plain(**options), Cached(**options)
    seen = []
    for module in (plain, cached):
        torch.manual_seed(1)
        values = [(value.detach().clone(), value.requires_grad) for value in scenario(module, batch())]
        assert values
        gradients = [parameter.grad for parameter in module.parameters()]
        seen.append((values, gradients, module.state_dict(), torch.get_rng_state()))
    torch.testing.assert_close(seen[1], seen[0], rtol=0, atol=0)
    return plain.runs - cached.runs

"""The sample in docs/tensors.md."""

import torch

from kilncache.torch import CachedForwardMixin


class Model(CachedForwardMixin, torch.nn.Linear):
    pass


def test_the_sample():
    model, x = Model(4, 1), torch.ones(4)
    assert model(x) is model(x)  # One forward pass.
    model(x).backward()  # Drops the output, whose graph is now freed.
    assert model(x) is not model(x, recalc=True)

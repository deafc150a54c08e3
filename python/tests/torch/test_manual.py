"""The samples in docs/tensors.md."""

import torch

from kilncache.torch import CachedForwardMixin


class Model(CachedForwardMixin, torch.nn.Linear):
    pass


def test_the_sample():
    model, x = Model(4, 1), torch.ones(4)
    assert model(x) is model(x)  # One forward pass.
    model(x).backward()  # Drops the output, whose graph is now freed.
    assert model(x) is not model(x, recalc=True)


class Encoder(CachedForwardMixin, torch.nn.TransformerEncoderLayer):
    def _fingerprint_state(self):
        return (torch.backends.mha.get_fastpath_enabled(),)


def test_the_sample_of_a_setting_that_the_cache_does_not_follow(monkeypatch):
    model, x = Encoder(4, 2, 8).eval(), torch.ones(3, 4)
    before = model(x)
    assert model(x) is before
    monkeypatch.setattr(torch.backends.mha, "_is_fastpath_enabled", False)
    assert model(x) is not before

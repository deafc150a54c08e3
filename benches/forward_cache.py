"""Times a hit of kilncache.torch.CachedForwardMixin against TorchRef's own."""

import torch
from rounds import compare, heading, timer
from torch import nn
from torchref.utils.caching import CachedForwardMixin as TorchRefMixin

from kilncache.torch import CachedForwardMixin


def linear(mixin: type) -> nn.Module:
    return type("Cached", (mixin, nn.Linear), {})(8, 8)


def stack(mixin: type) -> nn.Module:
    return type("Cached", (mixin, nn.Sequential), {})(*(nn.Linear(8, 8) for _ in range(10)))


def main() -> None:
    heading("A hit of the forward cache", "TorchRef")
    x = torch.ones(4, 8)
    for name, make in ("1 module, 2 parameters", linear), ("11 modules, 20 parameters", stack):
        models = make(CachedForwardMixin), make(TorchRefMixin)
        if any(model(x) is not model(x) for model in models):
            raise RuntimeError(f"{name}: a second call missed")
        compare(name, *(timer("model(x)", model=model, x=x) for model in models), calls=200, most=1.25)


if __name__ == "__main__":
    main()

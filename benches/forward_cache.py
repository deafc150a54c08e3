"""Times a hit of kilncache.torch.CachedForwardMixin against TorchRef's own."""

import torch
from rounds import compare, heading, timer
from torch import nn
from torchref.utils.caching import CachedForwardMixin as TorchRefMixin

from kilncache.torch import CachedForwardMixin


class VersionsMixin(CachedForwardMixin):
    compare_content = False


def linear(mixin: type) -> nn.Module:
    return type("Cached", (mixin, nn.Linear), {})(8, 8)


def stack(mixin: type, width: int = 8) -> nn.Module:
    return type("Cached", (mixin, nn.Sequential), {})(*(nn.Linear(width, width) for _ in range(10)))


def main() -> None:
    x = torch.ones(4, 8)
    for title, mixin, most in (
        ("A hit by content", CachedForwardMixin, None),
        ("A hit by versions", VersionsMixin, 1.25),
    ):
        heading(title, "TorchRef")
        for name, make in ("1 module, 2 parameters", linear), ("11 modules, 20 parameters", stack):
            models = make(mixin), make(TorchRefMixin)
            if any(model(x) is not model(x) for model in models):
                raise RuntimeError(f"{name}: a second call missed")
            compare(name, *(timer("model(x)", model=model, x=x) for model in models), calls=200, most=most)

    torch.set_num_threads(1)  # The timer counts one thread.
    heading("40 MiB of weights, 64 rows", "uncached")
    x, plain = torch.ones(64, 1024), stack(type("Plain", (), {}), 1024)
    for name, mixin, statement in (
        ("A hit by content", CachedForwardMixin, "model(x)"),
        ("A hit by versions", VersionsMixin, "model(x)"),
        ("A miss by content", CachedForwardMixin, "model(x.detach())"),
        ("A miss by versions", VersionsMixin, "model(x.detach())"),
    ):
        compare(
            name, *(timer(statement, model=model, x=x) for model in (stack(mixin, 1024), plain)), calls=1, most=None
        )


if __name__ == "__main__":
    main()

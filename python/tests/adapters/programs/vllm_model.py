"""A toy decoder, which vLLM splits at each attention as it does a real one."""

import torch
import vllm_layers
from torch import nn
from vllm.compilation.decorators import support_torch_compile
from vllm.config import VllmConfig


@support_torch_compile
class Decoder(nn.Module):
    def __init__(self, *, vllm_config: VllmConfig, layers: int, gain: float, is_plain: bool):
        super().__init__()
        kind = vllm_layers.Plain if is_plain else vllm_layers.Gated
        self.layers = nn.ModuleList(kind(gain) for _ in range(layers))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            x = layer(x)
        return x

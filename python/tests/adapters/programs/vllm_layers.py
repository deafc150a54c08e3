import torch
from torch import nn
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.layers.layernorm import RMSNorm
from vllm_operators import WIDTH, attend
from vllm_settings import SKIP


class Plain(nn.Module):
    """Only products of matrices, for which Inductor builds no kernel."""

    def __init__(self, gain):
        super().__init__()
        self.gain, self.weight = gain, nn.Parameter(torch.randn(WIDTH, WIDTH) / WIDTH)

    def forward(self, x):
        mixed = torch.ops.toy.project(attend(x @ self.weight), self.weight)
        return torch.addmm(x, mixed, self.weight, alpha=self.gain * 1, beta=SKIP)


class Gated(nn.Module):
    def __init__(self, gain):
        super().__init__()
        self.gain, self.first, self.second, self.activation = gain, RMSNorm(WIDTH), RMSNorm(WIDTH), SiluAndMul()
        self.query, self.out, self.down = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3))
        self.up = nn.Linear(WIDTH, 2 * WIDTH, bias=False)

    def forward(self, x):
        x = x + self.out(attend(self.query(self.first(x)) * self.gain))
        return x + self.down(self.activation(self.up(self.second(x))))

"""A Flax training script that knows nothing of any cache. It prints its first loss, and when it had that."""

import sys
import time
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

LAYERS, WIDTH, VOCABULARY = int(sys.argv[1]), 128, 512


class Block(nn.Module):
    @nn.compact
    def __call__(self, x: Any) -> Any:
        x += nn.SelfAttention(num_heads=4)(nn.LayerNorm()(x), mask=nn.make_causal_mask(x[..., 0]))
        return x + nn.Dense(WIDTH)(nn.gelu(nn.Dense(4 * WIDTH)(nn.LayerNorm()(x))))


class Model(nn.Module):
    @nn.compact
    def __call__(self, tokens: Any) -> Any:
        x = nn.Embed(VOCABULARY, WIDTH)(tokens)
        for _ in range(LAYERS):
            x = Block()(x)
        return nn.Dense(VOCABULARY)(nn.LayerNorm()(x))


@jax.jit
def train_step(parameters: Any, tokens: Any) -> Any:
    def loss_of(parameters: Any) -> Any:
        logits = nn.log_softmax(Model().apply(parameters, tokens[:, :-1]))
        return -jnp.take_along_axis(logits, tokens[:, 1:, None], axis=-1).mean()

    loss, gradients = jax.value_and_grad(loss_of)(parameters)
    return jax.tree.map(lambda parameter, gradient: parameter - 0.1 * gradient, parameters, gradients), loss


tokens = jax.random.randint(jax.random.key(1), (2, 33), 0, VOCABULARY)
parameters, loss = train_step(Model().init(jax.random.key(0), tokens[:, :-1]), tokens)
print(float(loss), time.time())

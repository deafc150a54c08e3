"""A transformer's train step in plain JAX, for jax_cache.py and the tests of kilncache.jax."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

VOCABULARY, BATCH, LENGTH, WIDTH, HEADS = 256, 2, 32, 64, 4


def normalize(x: Any) -> Any:
    return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def block(x: Any, weights: Any) -> Any:
    q, k, v = (normalize(x) @ weights["qkv"]).reshape(BATCH, LENGTH, 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
    scores = jnp.where(np.tri(LENGTH, dtype=bool), q @ k.mT / (WIDTH // HEADS) ** 0.5, -1e9)
    x += (jax.nn.softmax(scores) @ v).swapaxes(1, 2).reshape(x.shape) @ weights["out"]
    return x + jax.nn.gelu(normalize(x) @ weights["up"]) @ weights["down"]


def cross_entropy(parameters: Any, tokens: Any) -> Any:
    x = parameters["embedding"][tokens[:, :-1]]
    for weights in parameters["layers"]:
        x = block(x, weights)
    log_probabilities = jax.nn.log_softmax(normalize(x) @ parameters["embedding"].T)
    return -jnp.take_along_axis(log_probabilities, tokens[:, 1:, None], axis=-1).mean()


def train_step(parameters: Any, tokens: Any) -> Any:
    loss, gradients = jax.value_and_grad(cross_entropy)(parameters, tokens)
    return jax.tree.map(lambda parameter, gradient: parameter - 0.1 * gradient, parameters, gradients), loss


def example_inputs(layers: int) -> tuple[Any, Any]:
    """NumPy makes them, so that JAX compiles nothing but the step."""
    random = np.random.default_rng(0)

    def matrix(rows: int, columns: int) -> Any:
        return random.normal(0, 0.05, (rows, columns)).astype(np.float32)

    shapes = {"qkv": (WIDTH, 3 * WIDTH), "out": (WIDTH, WIDTH), "up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}
    parameters = {
        "embedding": matrix(VOCABULARY, WIDTH),
        "layers": [{name: matrix(*shape) for name, shape in shapes.items()} for _ in range(layers)],
    }
    return parameters, random.integers(VOCABULARY, size=(BATCH, LENGTH + 1), dtype=np.int32)


def train(layers: int) -> float:
    """The loss of a second step, which depends on all of the first."""
    parameters, tokens = example_inputs(layers)
    step = jax.jit(train_step)
    for _ in range(2):
        parameters, loss = step(parameters, tokens)
    return float(loss)

"""Fits a curve by gradient descent with JAX. Usage: descends.py STEPS [leak]

With "leak" it keeps each step's weights."""
import os
import sys

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp

points = jax.random.uniform(jax.random.key(1), (400, 30))
wanted = jnp.cos(points.sum(axis=1))
weights = {"inner": jax.random.normal(jax.random.key(2), (30, 200)) / 6, "outer": jnp.zeros(200)}


def error(weights):
    return jnp.square(jax.nn.gelu(points @ weights["inner"]) @ weights["outer"] - wanted).mean()


@jax.jit
def improve(weights):
    return jax.tree.map(lambda weight, slope: weight - slope / 200, weights, jax.grad(error)(weights))


history = []
for _ in range(int(sys.argv[1])):
    weights = jax.block_until_ready(improve(weights))
    if "leak" in sys.argv:
        history.append(weights)

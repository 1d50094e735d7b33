"""Data-parallel linear regression in JAX. The first argument names a fault, or a habit that resembles one."""

import os
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

import hpckit

case = sys.argv[1]
is_last = os.environ.get("RANK", os.environ.get("NODE_RANK")) == "1"


def train():
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("data",))
    by_rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
    random, weights = np.random.default_rng(jax.process_index()), np.zeros(4, np.float32)

    @jax.jit
    def update(weights, x):
        loss, gradient = jax.value_and_grad(lambda w: jnp.mean((x @ w - x.sum(1)) ** 2))(weights)
        return weights - 0.05 * gradient, loss

    for step in range(1, 61):
        if step == 20 and is_last:
            if case in ("raises", "raises_before_shutdown"):
                raise ValueError("bad batch")
            if case == "exits":
                sys.exit(3)
            if case == "stuck":
                time.sleep(600)
        x = jax.make_array_from_process_local_data(by_rows, random.normal(size=(8, 4)).astype(np.float32))
        weights, loss = update(weights, x)
        hpckit.log(step, loss=loss, samples=8, tokens=128)


if case == "only_imports":
    assert not jax._src.xla_bridge.backends_are_initialized()
elif case == "alone":
    train()
elif case == "raises_before_shutdown":
    jax.distributed.initialize()
    try:
        train()
    finally:
        jax.distributed.shutdown()
else:
    jax.distributed.initialize()
    train()

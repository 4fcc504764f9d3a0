"""Noisy Adam with a seed for each cell, against float64 JAX, in nanoseconds per orbit step.

    python benchmarks/noisy_sweeps.py [STEPS]

Needs jax. Both sides run on one core and are timed by its clock. JAX gets the quickest of its
generators, of several batch sizes, and of drawing inside the loop or many steps ahead.
"""

import functools
import itertools
import os
import sys
import time

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

import jax
import jax.numpy as jnp
import numpy as np
from timing import header, row

import dynsys

jax.config.update("jax_enable_x64", True)
CELLS = 4096
STEPS = int(sys.argv[1]) if sys.argv[1:] else 2048
NOISE = 0.1
CURVATURES = np.array([0.5, 1, 1.5, 5])
START = {"x": 0.05, "v": 0.01}


@dynsys.loss(data=CURVATURES)
def mixed(x, row):
    return row * np.sum(x**2) / 2


def normals(key, count):
    return jax.random.normal(key, (count,), jnp.float64)


def indices(key, count):
    """From 32 bits by one product, which is several times as quick as `randint`."""
    return (jax.random.bits(key, (count,), jnp.uint32).astype(jnp.uint64) * len(CURVATURES)) >> 32


def mean_w(draw, gradient, curvature, generator, ahead, seeds):
    keys = jax.vmap(functools.partial(jax.random.key, impl=generator))(seeds)

    def step(carry, drawn):
        x, m, v, total = carry
        g = gradient(x, drawn)
        m = 0.9 * m + 0.1 * g
        v = 0.999 * v + 0.001 * g * g
        inverse = 1 / (jnp.sqrt(v) + 1e-8)
        return (x - 1e-3 * m * inverse, m, v, total + inverse), None

    def stretch(number, carry):
        drawn = jax.vmap(lambda key: draw(jax.random.fold_in(key, number), ahead), out_axes=1)(keys)
        return jax.lax.scan(step, carry, drawn, unroll=min(ahead, 8))[0]

    first = tuple(jnp.full(len(seeds), value) for value in (START["x"], 0.0, START["v"], 0.0))
    total = jax.lax.fori_loop(0, STEPS // ahead, stretch, first)[3]
    return total / STEPS * curvature * 1e-3 / 19


def least_time(function, repeats):
    function()
    times = []
    for _ in range(repeats):
        began = time.process_time()
        result = function()
        times.append(time.process_time() - began)
    return min(times) * 1e9 / STEPS / len(result), result


def compare(name, system, *peer):
    def swept():
        over = {"noise_seed": range(CELLS)}
        return dynsys.sweep(
            system, over, "w_mean", steps=STEPS, init=START, threads=1
        ).w_mean.values

    ours, found = least_time(swept, 7)
    tried = []
    for generator, ahead, batch in itertools.product(
        ("threefry2x32", "rbg"), (8, 256), (128, 1024)
    ):
        function = jax.jit(functools.partial(mean_w, *peer, generator, ahead))
        theirs, values = least_time(lambda f=function, n=batch: np.asarray(f(np.arange(n))), 3)
        assert abs(values.mean() / found.mean() - 1) < 0.03, f"{name}: the two disagree"
        tried.append((theirs, f"{generator}, {ahead} steps ahead, {batch} cells"))
    theirs, how = min(tried)
    row(name, ours, theirs, how, f"{theirs / ours:.2f}x")


def main():
    header("Noise", "dynsys", "JAX", "JAX's best", "Speed-up")
    compare("Normal", dynsys.system("adam", noise=NOISE), normals, lambda x, z: x + NOISE * z, 1)
    compare(
        "Sampled rows",
        dynsys.system("adam", loss=mixed, batch_size=1),
        indices,
        lambda x, k: jnp.asarray(CURVATURES)[k] * x,
        CURVATURES.mean(),
    )


if __name__ == "__main__":
    main()

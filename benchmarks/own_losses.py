"""Adam on losses as users would bring them, against the few lines of JAX that do the same.

Needs jax. Times are in seconds. A first call includes tracing and compiling, on both sides.
"""

import functools
import time

import jax
import jax.numpy as jnp
import losses
import numpy as np
from timing import best_of, header, row

import dynsys

jax.config.update("jax_enable_x64", True)


def adam(loss, eta, z, beta2=0.999):
    x, m, v = z
    g = jax.grad(loss.function)(x, jnp)
    m = 0.9 * m + 0.1 * g
    v = beta2 * v + (1 - beta2) * g * g
    return x - eta * m / (jnp.sqrt(v) + 1e-8), m, v


def start_of(loss):
    x = jnp.array(loss.start)
    return x, 0 * x, 0 * x


def w_of(loss, eta, z):
    root = (jnp.sqrt(z[2]) + 1e-8) ** -0.5
    matrix = jax.hessian(loss.function)(z[0], jnp) * root * root[:, None]
    return jnp.linalg.eigvalsh(matrix)[-1] * eta * 0.1 / 1.9


def final_loss(loss, steps, eta):
    z = jax.lax.fori_loop(0, steps, lambda _, z: adam(loss, eta, z), start_of(loss))
    return loss.function(z[0], jnp)


def w_along(loss, steps, eta):
    def step(z, _):
        z = adam(loss, eta, z)
        return z, w_of(loss, eta, z)

    return jax.lax.scan(step, start_of(loss), length=steps)[1]


def exponents(loss, steps, eta, modes, beta2=0.999):
    """Over the last nine tenths, from the frame that dynsys starts with."""
    size = len(loss.start)

    def flat_step(z):
        return jnp.concatenate(adam(loss, eta, z.reshape(3, size), beta2))

    def step(carry, _):
        z, linear = jax.linearize(flat_step, carry[0])
        rows = jax.vmap(linear)(carry[1])
        if modes == 1:
            length = jnp.linalg.norm(rows, axis=1)
            return (z, rows / length), jnp.log(length)
        q, r = jnp.linalg.qr(rows.T)
        return (z, q.T), jnp.log(abs(r.diagonal()))

    frame = np.linalg.qr(np.random.default_rng(1).normal(size=(modes, 3 * size)).T)[0].T
    logs = jax.lax.scan(step, (jnp.concatenate(start_of(loss)), frame), length=steps)[1]
    return -jnp.sort(-logs[steps // 10 :].mean(axis=0))


PEERS = {
    "loss": final_loss,
    "exponent": lambda *given: exponents(*given, modes=1)[0],
    "w_mean": lambda *given: w_along(*given).mean(),
}


def timed(function):
    began = time.perf_counter()
    result = function()
    return time.perf_counter() - began, result


def sweep(name, loss, cells, steps, measure="loss"):
    rates = np.geomspace(1e-4, 1e-1, cells)
    system = loss.system()
    compiled = jax.jit(jax.vmap(functools.partial(PEERS[measure], loss, steps)))

    def ours():
        return dynsys.sweep(system, {"eta": rates}, measure, steps=steps)[measure].values

    def theirs():
        return np.asarray(compiled(rates))

    firsts = [timed(function)[0] for function in (ours, theirs)]
    (warm, found), (their_warm, expected) = (best_of(function) for function in (ours, theirs))
    # Chaotic cells agree only in distribution.
    assert np.nanmedian(abs(found / expected - 1)) < 1e-6, name
    ratio = f"{their_warm / warm:.2f}x"
    row(name, f"`{measure}`", f"{cells} × {steps}", warm, their_warm, ratio, *firsts)


def sweeps():
    header("Loss", "Measure", "Cells × steps", "dynsys", "JAX", "Speed-up", "First call", "JAX's")
    sweep("logistic, 16 rows of 3", losses.logistic(16, 3), 1024, 1000)
    sweep("tanh network, 6 weights", losses.tanh_network(2, 16), 1024, 1000)
    sweep("tanh network, 48 weights", losses.tanh_network(16, 32), 256, 300)
    sweep("dense quadratic, 30", losses.dense_quadratic(30), 512, 500)
    for measure in ("loss", "exponent", "w_mean"):
        sweep("robust regression, 40 rows of 1", losses.robust_regression(40, 1), 512, 500, measure)
        sweep(
            "robust regression, 40 rows of 10", losses.robust_regression(40, 10), 512, 500, measure
        )
    for measure in ("loss", "exponent"):
        sweep("chain, 100", losses.chain(100), 512, 500, measure)
        sweep("chain, 1,000", losses.chain(1000), 128, 300, measure)
    sweep("dense quadratic, 100", losses.dense_quadratic(100), 512, 500)


def growth():
    def seconds(rows=40, cells=512, steps=300):
        system = losses.logistic(rows, 5).system()
        over = {"eta": np.geomspace(1e-4, 1e-1, cells)}
        return best_of(lambda: dynsys.sweep(system, over, "loss", steps=steps))[0]

    header("Ten times the", "Time grows by")
    base = seconds()
    for name, larger in {"cells": 5120, "steps": 3000, "rows": 400}.items():
        row(name, seconds(**{name: larger}) / base)


def call(name, ours, theirs, agree):
    (seconds, found), (their_seconds, expected) = map(timed, (ours, lambda: np.asarray(theirs())))
    assert agree(found, expected), name
    row(name, seconds, their_seconds, f"{their_seconds / seconds:.2f}x")


def spectrum(name, loss, modes, eta=1e-3, beta2=0.999):
    call(
        f"`exponents`, {name}",
        lambda: dynsys.exponents(loss.system(eta=eta, beta2=beta2)).exponent.values,
        jax.jit(lambda: exponents(loss, 100_000, eta, modes, beta2)),
        # The two runs part in a chaotic burst, whose length is then a matter of chance.
        lambda found, expected: np.allclose(found, expected, rtol=0.1, atol=0.005),
    )


def trajectory(name, loss):
    call(
        f"`trajectory`, {name}",
        lambda: dynsys.trajectory(loss.system()).w.values[1:],
        jax.jit(lambda: w_along(loss, 30_000, 1e-3)),
        lambda found, expected: np.nanmax(abs(found / expected - 1)[:500]) < 1e-6,
    )


def inner_steps():
    def rule(grad, x, *, eta=0.1):
        for _ in range(200):
            x = x - eta / 200 * grad(x)
        return x

    def step(x, _):
        return (rule(lambda y: y, x),) * 2

    call(
        "ten steps of a rule with 200 inner steps",
        lambda: dynsys.trajectory(dynsys.system(dynsys.optimizer(rule)), steps=10).x.values[1:],
        jax.jit(lambda: jax.lax.scan(step, 1.0, length=10)[1]),
        np.allclose,
    )


def single_calls():
    header("First call", "dynsys", "JAX", "Speed-up")
    spectrum("Rosenbrock", losses.ROSENBROCK, 6)
    # At the default β₂ the dips leave float64's range, and JAX's top exponent is 9 for 0.005.
    spectrum("diagonal quadratic, 10, β₂ = 0.95", losses.diagonal_quadratic(10), 18, beta2=0.95)
    spectrum("chain, 100", losses.chain(100), 5, eta=0.01)
    trajectory("dense quadratic, 100", losses.dense_quadratic(100))
    trajectory("robust regression, 40 rows of 10", losses.robust_regression(40, 10))
    inner_steps()


if __name__ == "__main__":
    dynsys.sweep(dynsys.system("gd"), {"eta": [0.1, 0.2, 0.3]}, "loss")  # loads both libraries
    jax.jit(jnp.sin)(1.0)
    sweeps()
    growth()
    single_calls()

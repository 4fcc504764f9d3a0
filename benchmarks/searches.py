"""Searches and proofs against the few lines of SciPy or JAX that find the same, with no proof.

Needs jax. Each call starts from a new system, so tracing counts, and so does JAX's compiling.
"""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import solve_discrete_lyapunov
from scipy.optimize import brentq, root
from timing import best_of, header, row

import dynsys

jax.config.update("jax_enable_x64", True)


def diagonal(x, xp):
    return xp.sum(np.arange(1, len(x) + 1) * x**2) / 2


def dense(x, xp):
    root = np.random.default_rng(0).normal(size=(len(x), len(x)))
    return x @ (np.round(root @ root.T / len(x) + np.eye(len(x)), 3) @ x) / 2


def tridiagonal(x, xp):
    return 1.5 * xp.sum(x**2) - xp.sum(x[1:] * x[:-1])


def rosenbrock(x, xp):
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def log_cosh(x, xp):
    return xp.sum(xp.log(xp.cosh(x))) + tridiagonal(x, xp)


def system(optimizer, loss, size, **parameters):
    mine = dynsys.loss(x0=[1] * size)(lambda x: loss(x, np))
    return dynsys.system(optimizer, loss=mine, **parameters)


def gradient(loss):
    return jax.grad(lambda x: loss(x, jnp))


def compare(job, ours, peer, theirs, agree):
    our_time, result = best_of(ours, 2)
    their_time, answer = best_of(theirs, 2)
    assert agree(result, answer), job
    verified = ""
    if "graph" in result.attrs:
        verified, checks = best_of(lambda: dynsys.verify(result), 1)
        assert all(check.holds for check in checks), job
    row(job, our_time, verified, peer, their_time, f"{their_time / our_time:.2f}x")


def adam_cycles(loss, size=10):
    """The peer takes 20 Newton steps on two steps of Adam from 4,000 starts, and seeks no more."""

    def twice(z):
        for _ in range(2):
            x, m, v = z.reshape(3, size)
            g = gradient(loss)(x)
            m = 0.9 * m + 0.1 * g
            v = 0.999 * v + 0.001 * g * g
            z = jnp.concatenate([x - 1e-3 * m / (jnp.sqrt(v) + 1e-8), m, v])
        return z

    def theirs():
        def newton(_, z):
            slope = jax.jacfwd(twice)(z) - jnp.eye(len(z))
            z = z - jnp.linalg.solve(slope, twice(z) - z)
            return z.at[2 * size :].set(abs(z[2 * size :]))

        rest = np.ones(size) if loss is rosenbrock else np.zeros(size)
        x = rest + np.random.default_rng(0).normal(0, 3e-5, (4000, size))
        g = jax.vmap(gradient(loss))(x)
        solve = jax.jit(jax.vmap(lambda z: jax.lax.fori_loop(0, 20, newton, z)))
        return np.asarray(solve(np.hstack([x, -g / 19, g * g])))

    def agree(found, ends):
        """Neither finds every cycle, so each side's are put to the other."""
        ours = np.hstack([found[name][:, 0] for name in "xmv"])[found.proved]
        is_cycle = np.isclose(jax.vmap(twice)(ends), ends, rtol=1e-9, atol=0).all(axis=1)
        is_cycle &= abs(ends[:, size : 2 * size]).min(axis=1) > 1e-9  # and not at rest
        guess = dict(zip("xmv", ends[is_cycle][0].reshape(3, size)))
        again = dynsys.orbits(system("adam", loss, size), period=2, guess=guess)
        is_found = np.isclose(again.x[0], guess["x"], rtol=1e-5, atol=0).all(axis=1).any()
        return is_found and np.allclose(jax.vmap(twice)(ours), ours, rtol=1e-4, atol=0)

    job = f"`orbits`, Adam, {loss.__name__}, {size}"
    compare(job, lambda: dynsys.orbits(system("adam", loss, size)), "JAX", theirs, agree)


def fixed_point(loss, size):
    def ours():
        return dynsys.orbits(system("gd", loss, size, eta=0.1), period=1, guess={})

    def theirs():
        hessian = jax.jit(jax.jacfwd(gradient(loss)))
        x = root(jax.jit(gradient(loss)), np.ones(size), jac=hessian, tol=1e-14).x
        return np.linalg.eigvals(np.eye(size) - 0.1 * hessian(x))

    def agree(found, multipliers):
        return np.allclose(np.sort(found.multiplier[0]), np.sort(multipliers))

    compare(f"`orbits` from a guess, {loss.__name__}, {size}", ours, "JAX, SciPy", theirs, agree)


def lyapunov(size):
    def ours():
        return dynsys.certificate(system("gd", tridiagonal, size, eta=0.1), steps=1)

    def theirs():
        hessian = jax.jit(jax.jacfwd(gradient(tridiagonal)))(np.ones(size))
        matrix = np.eye(size) - 0.1 * np.asarray(hessian)
        weight = solve_discrete_lyapunov(matrix.T, np.eye(size))
        assert np.linalg.eigvalsh(weight)[0] > 0
        return weight

    def agree(found, weight):
        return found.verdict == "proved" and np.allclose(found.weight, weight)

    compare(f"`certificate`, tridiagonal, {size}", ours, "JAX, SciPy", theirs, agree)


def flips(loss, size):
    """The peer counts the unstable multipliers on a grid, and finds where each one crosses."""

    def ours():
        gd = system("gd", loss, size, eta=0.1)
        return dynsys.continuation(gd, parameter="eta", span=(0.1, 0.5), guess={})

    def theirs():
        slope = jax.jit(gradient(loss))
        hessian = jax.jit(jax.jacfwd(gradient(loss)))
        x = root(slope, np.ones(size), jac=hessian, tol=1e-14).x

        def excess(eta):
            matrix = np.eye(size) - eta * np.asarray(hessian(root(slope, x, jac=hessian).x))
            return np.sort(abs(np.linalg.eigvals(matrix)))[::-1] - 1

        grid = np.linspace(0.1, 0.5, 40)
        counts = [(excess(eta) > 0).sum() for eta in grid]
        return [
            brentq(lambda eta, k=k: excess(eta)[k], grid[i], grid[i + 1])
            for i in range(len(grid) - 1)
            for k in range(counts[i], counts[i + 1])
        ]

    def agree(found, events):
        return np.allclose(found.event_parameter, events, rtol=1e-9)

    compare(f"`continuation`, {loss.__name__}, {size}", ours, "JAX, SciPy", theirs, agree)


if __name__ == "__main__":
    header("Job and dimensions", "dynsys", "`verify`", "Peer", "Peer's time", "Speed-up")
    for each in (diagonal, dense, rosenbrock):
        adam_cycles(each)
    for dimension in (10, 100, 300):
        fixed_point(log_cosh, dimension)
    for dimension in (10, 100, 600):
        lyapunov(dimension)
    for dimension in (10, 100):
        flips(log_cosh, dimension)

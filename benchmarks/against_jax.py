"""Sweeps against hand-tuned JAX and C, in nanoseconds per orbit step, on every core.

    python benchmarks/against_jax.py [STEPS]

Needs jax and a C compiler. JAX is unrolled eight times, renormalises every eighth step, and runs
with whichever of several batch sizes is fastest.
"""

import ctypes
import functools
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from timing import best_of, header, row

import dynsys

jax.config.update("jax_enable_x64", True)
HERE = Path(__file__).parent
SIDE = 128
STEPS = int(sys.argv[1]) if sys.argv[1:] else 4000
CORES = os.cpu_count()


def adam(z, b1, b2):
    x, m, v = z
    m, v = b1 * m + (1 - b1) * x, b2 * v + (1 - b2) * x * x
    return x - 1e-3 * m / (jnp.sqrt(v) + 1e-8), m, v


def laprop(z, b1, b2):
    x, m, v = z
    v = b2 * v + (1 - b2) * x * x
    m = b1 * m + (1 - b1) * x / (jnp.sqrt(v) + 1e-8)
    return x - 1e-3 * m, m, v


def henon(z, a, b):
    return 1 - a * z[0] ** 2 + z[1], b * z[0]


def standard(z, k, _):
    p = (z[1] + k * jnp.sin(z[0])) % (2 * np.pi)
    return (z[0] + p) % (2 * np.pi), p


def adam_on_rosenbrock(z, b1, b2):
    x, y = z[:2]
    gradient = (2 * (x - 1) - 400 * x * (y - x * x), 200 * (y - x * x))
    m = [b1 * old + (1 - b1) * g for old, g in zip(z[2:4], gradient)]
    v = [b2 * old + (1 - b2) * g * g for old, g in zip(z[4:], gradient)]
    return (*(z[k] - 1e-3 * m[k] / (jnp.sqrt(v[k]) + 1e-8) for k in (0, 1)), *m, *v)


def exponent(step, start, a, b):
    def eight_steps(_, carry):
        z, tangent, total = carry
        for _ in range(8):
            z, tangent = jax.jvp(lambda z: step(z, a, b), (z,), (tangent,))
        length = jnp.sqrt(sum(entry * entry for entry in tangent))
        return z, tuple(entry / length for entry in tangent), total + jnp.log(length)

    z = tuple(jnp.full_like(a, value) for value in start)
    carry = (z, tuple(jnp.ones_like(a) for _ in start), jnp.zeros_like(a))
    return jax.lax.fori_loop(0, STEPS // 8, eight_steps, carry)[2] / STEPS


def mean_w(step, start, b1, b2):
    def one_step(_, carry):
        z = step(carry[0], b1, b2)
        return z, carry[1] + 1 / (jnp.sqrt(z[2]) + 1e-8)

    carry = (tuple(jnp.full_like(b1, value) for value in start), jnp.zeros_like(b1))
    total = jax.lax.fori_loop(0, STEPS, one_step, carry, unroll=8)[1]
    return total / STEPS * 1e-3 * (1 - b1) / (1 + b1)


def on_all_cores(function, columns, batch):
    def part(first):
        return np.asarray(function(*(column[first : first + batch] for column in columns)))

    with ThreadPoolExecutor(CORES) as pool:
        return np.concatenate(list(pool.map(part, range(0, len(columns[0]), batch))))


def fastest(function, columns, batches=(256, 1024, SIDE * SIDE // CORES)):
    runs = [
        best_of(functools.partial(on_all_cores, function, columns, batch), 5) for batch in batches
    ]
    return min(runs, key=lambda run: run[0])


def compiled_c(folder, *flags):
    library = Path(folder) / f"mean_w{len(flags)}.so"
    options = [
        "-O3",
        f"-march={os.environ.get('DYNSYS_CPU', 'native').split(',')[0]}",
        "-mprefer-vector-width=512",
        "-fno-math-errno",
        "-shared",
        "-fPIC",
    ]
    subprocess.run(["cc", *options, *flags, HERE / "mean_w.c", "-o", library], check=True)
    function = ctypes.CDLL(str(library)).mean_w
    function.argtypes = [ctypes.c_long] * 2 + [np.ctypeslib.ndpointer(float)] * 3

    def call(beta1, beta2):
        out = np.empty_like(beta1)
        function(len(out), STEPS, beta1, beta2, out)
        return out

    return call


def compare(name, system, over, measure, peer_name, peer):
    seconds, ours = best_of(
        lambda: dynsys.sweep(system, over, measure, steps=STEPS, transient=0), 15
    )
    columns = [column.ravel() for column in np.meshgrid(*over.values(), indexing="ij")]
    theirs, values = fastest(peer, columns)
    # Chaotic cells agree only in distribution.
    gap = np.nanmedian(abs(ours[measure].values.ravel() - values))
    assert gap < 0.02, f"{name}: the two disagree by {gap}"
    per_step = 1e9 / SIDE**2 / STEPS
    row(name, seconds * per_step, peer_name, theirs * per_step, f"{theirs / seconds:.2f}x")


def main():
    betas = np.linspace(0.5, 0.95, SIDE), np.linspace(0.9, 0.99, SIDE)
    of_adam, of_laprop = dict(zip(("beta1", "beta2"), betas)), dict(zip(("slow", "slower"), betas))
    plain, own = dynsys.system("adam"), dynsys.system(f"{HERE}/rules.py:laprop")
    header("Job", "dynsys", "Peer", "Peer's time", "Speed-up")
    for name, system, over, step, start in [
        ("Adam", plain, of_adam, adam, (1, 0, 0)),
        (
            "Hénon",
            dynsys.system("henon"),
            {"a": np.linspace(1, 1.4, SIDE), "b": np.linspace(0.1, 0.3, SIDE)},
            henon,
            (0.1, 0.1),
        ),
        ("A user's rule", own, of_laprop, laprop, (1, 0, 0)),
        (
            "Standard map",
            dynsys.system("standard"),
            {"K": np.linspace(3, 10, SIDE), "x": np.full(SIDE, 0.1)},
            standard,
            (0.1, 0.1),
        ),
        (
            "Adam on Rosenbrock",
            dynsys.system("adam", loss="rosenbrock"),
            of_adam,
            adam_on_rosenbrock,
            (-1.2, 1, 0, 0, 0, 0),
        ),
    ]:
        compare(
            f"{name}, exponent",
            system,
            over,
            "exponent",
            "JAX",
            jax.jit(functools.partial(exponent, step, start)),
        )
    for name, system, over, step in [
        ("Adam", plain, of_adam, adam),
        ("A user's rule", own, of_laprop, laprop),
    ]:
        compare(
            f"{name}, mean w",
            system,
            over,
            "w_mean",
            "JAX",
            jax.jit(functools.partial(mean_w, step, (1, 0, 0))),
        )
    with tempfile.TemporaryDirectory() as folder:
        compare("Adam, mean w", plain, of_adam, "w_mean", "C, the same loop", compiled_c(folder))
        compare(
            "Adam, mean w",
            plain,
            of_adam,
            "w_mean",
            "C, one division saved",
            compiled_c(folder, "-DONE_DIVISION"),
        )
    few = {name: values[::16] for name, values in of_adam.items()}
    seconds, _ = best_of(lambda: dynsys.sweep(plain, few, "w_mean", steps=10), 100)
    print(f"\nA call's fixed cost, with 64 cells of 10 steps: {1e3 * seconds:.2f} ms")


if __name__ == "__main__":
    main()

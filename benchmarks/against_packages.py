"""Exponent sweeps against Python's dynamics packages, in nanoseconds per orbit step.

Needs Python 3.12, tsdynamics, dynlib and pynamicalsys. dynlib runs its own parallel sweep. The
others take one parameter value per call, and are credited with perfect use of every core.
"""

import os

import numba
import numpy as np
import tsdynamics
from dynlib import setup
from dynlib.analysis.sweep import lyapunov_mle_sweep
from pynamicalsys import DiscreteDynamicalSystem
from timing import best_of, header, row

import dynsys

STEPS, THEIR_CELLS, OUR_CELLS, CORES = 50_000, 32, 8192, os.cpu_count()


def henon(z, a):
    return 1 - a * z[0] ** 2 + z[1], 0.3 * z[0]


def henon_jacobian(z, a):
    return (-2 * a * z[0], 1.0), (0.3, 0.0)


def adam(z, a):
    m, v = a * z[1] + (1 - a) * z[0], 0.9 * z[2] + 0.1 * z[0] ** 2
    return z[0] - 1e-3 * m / (v**0.5 + 1e-8), m, v


def adam_jacobian(z, a):
    m, root = a * z[1] + (1 - a) * z[0], (0.9 * z[2] + 0.1 * z[0] ** 2) ** 0.5
    by_m, by_v = -1e-3 / (root + 1e-8), 5e-4 * m / (root * (root + 1e-8) ** 2)
    first = (1 + by_m * (1 - a) + by_v * 0.2 * z[0], by_m * a, by_v * 0.9)
    return first, (1 - a, a, 0.0), (0.2 * z[0], 0.0, 0.9)


M, ROOT = "(a*m + (1-a)*x)", "sqrt(0.9*v + 0.1*x*x)"
BY_M, BY_V = f"(-1e-3/({ROOT} + 1e-8))", f"(5e-4*{M}/({ROOT}*({ROOT} + 1e-8)**2))"
FOR_DYNLIB = {
    henon: ({"x": "1 - a*x*x + y", "y": "0.3*x"}, [["-2*a*x", "1.0"], ["0.3", "0.0"]]),
    adam: (
        {"x": f"x + {BY_M}*{M}", "m": M, "v": "0.9*v + 0.1*x*x"},
        [
            [f"1 + {BY_M}*(1-a) + {BY_V}*0.2*x", f"{BY_M}*a", f"{BY_V}*0.9"],
            ["1-a", "a", "0.0"],
            ["0.2*x", "0.0", "0.9"],
        ],
    ),
}


def with_tsdynamics(step, jacobian, start, values):
    members = {
        "params": {"a": 1.0},
        "dim": len(start),
        "_step": staticmethod(step),
        "_jacobian": staticmethod(jacobian),
    }
    model = type(step.__name__, (tsdynamics.DiscreteMap,), members)
    spectrum = tsdynamics.analysis.lyapunov_spectrum
    return lambda: [
        np.asarray(spectrum(model(params={"a": a}), k=1, n=STEPS, ic=start))[0] for a in values
    ]


def with_dynlib(step, jacobian, start, values):
    equations, rows = FOR_DYNLIB[step]
    states = "\n".join(f"{name} = {value}" for name, value in zip(equations, start))
    sides = "\n".join(f"{name} = {text!r}" for name, text in equations.items())
    model = (
        f"[model]\ntype = 'map'\n[states]\n{states}\n[params]\na = 1.0\n[equations.rhs]\n{sides}\n"
        f"[equations.jacobian]\nexpr = {rows}"
    )
    simulation = setup(f"inline:\n{model}", jit=True)
    return lambda: lyapunov_mle_sweep(
        simulation, param="a", values=values, N=STEPS, dt=1, max_steps=2 * STEPS
    ).outputs["mle"]


def with_pynamicalsys(step, jacobian, start, values):
    step, jacobian = numba.njit(step), numba.njit(jacobian)
    model = DiscreteDynamicalSystem(
        mapping=numba.njit(lambda u, p: np.array(step(u, p[0]))),
        jacobian=numba.njit(lambda u, p, *_: np.array(jacobian(u, p[0]))),
        system_dimension=len(start),
        number_of_parameters=1,
    )
    return lambda: [
        np.ravel(model.lyapunov(start, STEPS, parameters=[a], num_exponents=1))[0] for a in values
    ]


def main():
    header("Job", "dynsys", "Peer", "Peer's time", "Speed-up")
    for name, system, parameter, span, *model in [
        ("Hénon", dynsys.system("henon"), "a", (1, 1.4), henon, henon_jacobian, [0.1, 0.1]),
        (
            "Adam",
            dynsys.system("adam", beta2=0.9),
            "beta1",
            (0.5, 0.95),
            adam,
            adam_jacobian,
            [1.0, 0.0, 0.0],
        ),
    ]:

        def ours(cells, system=system, parameter=parameter, span=span):
            return dynsys.sweep(
                system, {parameter: np.linspace(*span, cells)}, "exponent", steps=STEPS
            )["exponent"]

        per_step = best_of(lambda: ours(OUR_CELLS))[0] * 1e9 / OUR_CELLS / STEPS
        for peer, prepare, credit in [
            ("TSDynamics", with_tsdynamics, CORES),
            ("dynlib", with_dynlib, 1),
            ("pynamicalsys", with_pynamicalsys, CORES),
        ]:
            seconds, values = best_of(prepare(*model, np.linspace(*span, THEIR_CELLS)), 1)
            assert np.median(abs(ours(THEIR_CELLS) - np.array(values))) < 0.02, f"{peer} disagrees"
            theirs = seconds * 1e9 / THEIR_CELLS / STEPS / credit
            row(f"{name}, exponent", per_step, peer, theirs, f"{theirs / per_step:.0f}x")


if __name__ == "__main__":
    main()

"""What must hold for every optimizer in the catalogue."""

import numpy as np
import pytest
from helpers import OPTIMIZERS, verified

import dynsys
from dynsys.engine.tracing.calling import plain_parameters

pytestmark = pytest.mark.parametrize("name", OPTIMIZERS)
WITHOUT_W = ("sam",)


def lively(name, **others):
    known = dynsys.system(name).parameters
    values = {
        "eta": 0.05,
        "beta1": 0.6,
        "beta2": 0.9,
        "eps": 1e-3,
        "eps_root": 1e-4,
        "weight_decay": 0.1,
        "clip": False,
    }
    return dynsys.system(
        name, **{key: value for key, value in values.items() if key in known}, **others
    )


def plain_step(system, z, t, gradient):
    clock = {"t": t} if system.definition.timed else {}
    parts = np.split(z.copy(), np.cumsum(system.sizes)[:-1])
    states = [part.reshape(shape) for part, shape in zip(parts, system.shapes.values())]
    following = system.definition(gradient, *states, **plain_parameters(system), **clock)
    return np.hstack(following)


def factorization_gradient(x):
    return (x[0] * x[1] - 1) * x[::-1]


factorization_gradient.value = lambda x: (x[0] * x[1] - 1) ** 2 / 2


def test_compiled_against_plain_python_and_high_precision(name):
    system = lively(name, loss="factorization")
    z = np.array(system.state, float)
    for t in range(1, 13):
        z = plain_step(system, z, t, factorization_gradient)
    for digits in (None, 40):
        run = dynsys.trajectory(system, steps=12, digits=digits)
        np.testing.assert_allclose(
            np.hstack([run[state][12] for state in system.start]),
            z,
            rtol=1e-10,
            atol=1e-14,
            equal_nan=False,
        )


def test_derivatives_against_differences(name):
    system = lively(name, loss="factorization")
    z = np.random.default_rng(0).uniform(0.2, 0.9, len(system.state))
    steps = 1e-6 * np.eye(len(z))
    differences = [
        plain_step(system, z + h, 3, factorization_gradient)
        - plain_step(system, z - h, 3, factorization_gradient)
        for h in steps
    ]
    np.testing.assert_allclose(
        dynsys.jacobian(system, z, t=2),
        np.transpose(differences) / 2e-6,
        atol=1e-7,
        equal_nan=False,
    )


def test_the_threshold_separates_decay_from_growth(name):
    """With v fixed by a huge ε, the real rule is its own frozen map."""
    system = lively(name)
    threshold = float(dynsys.stability(system, steps=1).threshold)
    if np.isnan(threshold):
        assert name in (*WITHOUT_W, "schedule-free-adamw")  # whose x slows as 1/t
        return
    if name == "lion":  # its p is never constant, so its frozen map is tested with the finder
        return
    if name == "polyak":  # aiming far below the minimum makes its cap the step
        system = system.with_parameters({"f_min": -1, "eta": 1})
    system = system.with_parameters({"eps": 1e6}) if "eps" in system.parameters else system
    p = 1e3 if name == "optax-rmsprop" else 1e6 if "eps" in system.parameters else 1
    p = p / system.parameters.get("d0", 1)
    shift = 0.1 if name in ("torch-sgd", "torch-adam", "torch-amsgrad", "torch-rmsprop") else 0
    for factor, grows in ((0.99, False), (1.01, True)):
        run = dynsys.trajectory(
            system.with_parameters({"curvature": factor * threshold * p - shift}),
            steps=600,
            init={"x": 1e-200},
        )
        assert (
            run.w[-1] == pytest.approx(2 * factor, rel=1e-6)
            and (run.log10_abs_x[-1] > run.log10_abs_x[300]) == grows
        )


@pytest.mark.parametrize("loss", ["quadratic", "double-well"])
def test_each_analysis_is_right_or_declines_with_a_reason(name, loss):
    system, results = lively(name, loss=loss), {}
    for analysis in (
        dynsys.stability,
        dynsys.certificate,
        dynsys.cones,
        dynsys.regimes,
        dynsys.passages,
        dynsys.exponents,
        dynsys.orbits,
    ):
        try:
            results[analysis.name] = analysis(
                system, **{"period": 2} if analysis is dynsys.orbits else {"steps": 400}
            )
        except dynsys.NotApplicable as error:
            assert len(str(error)) > 20 and "\n" not in str(error)
    certificate, orbits = results["certificate"], results["orbits"]
    if certificate.verdict == "proved":
        below = np.maximum(certificate.w, certificate.w.shift(t=1)) < certificate.cutoff
        assert verified(certificate) and loss == "quadratic"
        factors = certificate.contraction[350 if system.definition.timed else 2 :]
        factors = factors[below.sel(t=factors.t)]
        assert len(factors) > 10 and (factors <= 1 + 1e-9).all()
    # w is the curvature over p, against the threshold, so it is known whenever that is.
    first = 2 if name == "adopt" else 1  # whose first step does not move
    assert np.isfinite(results["stability"].w[first:]).all() == (name not in WITHOUT_W)
    assert np.isfinite(results["exponents"].exponent[0])
    gradient = (lambda x: x) if loss == "quadratic" else (lambda x: x**3 - x)
    for points, is_proved in zip(
        np.stack([orbits[state] for state in system.start], axis=-1), orbits.proved
    ):
        if is_proved:
            np.testing.assert_allclose(
                plain_step(system, points[0], 10**9, gradient),
                points[1],
                rtol=1e-9,
                atol=1e-12,
                equal_nan=False,
            )
    assert not orbits.proved.any() or verified(orbits)
    assert orbits.sizes["orbit"] and np.isfinite(orbits.x).all()

import sys

import mpmath
import numpy as np
import pytest
from helpers import adam, said

import dynsys
from dynsys.engine.tracing.tangents import first_frame


def spectrum(system, **options):
    """From one run, having checked that a sweep's cell agrees."""
    found = dynsys.exponents(system, **options).exponent.values
    name = next(iter(system.start))
    cell = dynsys.sweep(
        system, {name: [float(system.state[0])]}, ["exponent", "spectrum"], **options
    )
    np.testing.assert_allclose(cell.spectrum[0], found, atol=1e-9)
    np.testing.assert_allclose(cell.exponent[0], found[0], atol=1e-9)
    return list(found)


def test_henon():
    found = dynsys.exponents(dynsys.system("henon"), steps=10**6)
    assert list(found.exponent) == pytest.approx([0.41922, -1.62319], abs=2e-3)
    assert found.exponent.sum() == pytest.approx(np.log(0.3), abs=1e-10)
    assert (
        1e-5 < found.standard_error[0] < 2e-3
        and (found.running_exponent[-1] == found.exponent).all()
    )


def test_the_standard_map():
    assert spectrum(dynsys.system("standard", K=10), steps=10**6) == pytest.approx(
        [1.62, -1.62], abs=5e-3
    )


@pytest.mark.parametrize("beta1", [0.5, 0.9])
def test_adams_spectrum_sums_to_its_determinant_through_a_dip(beta1):
    assert sum(spectrum(adam(beta1), steps=30_000, transient=0)) == pytest.approx(
        np.log(beta1 * 0.999), abs=1e-9
    )


@pytest.mark.parametrize(
    ("system", "expected"),
    [
        (dynsys.system("logistic", r=3.2), [np.log(0.16) / 2]),
        (dynsys.system("logistic", r=2).starting_at({"x": 0.5}), [-np.inf]),
        (dynsys.system("logistic", r=4).starting_at({"x": 0.5}), [np.log(4)]),
        (dynsys.system(dynsys.discrete_map(x=1)(lambda x: x / 2)), [np.log(0.5)]),
        (
            dynsys.system(dynsys.discrete_map(x=1, y=1)(lambda x, y: (0.5 * x, 0.9 * y))),
            np.log([0.9, 0.5]),
        ),
    ],
)
def test_closed_forms(system, expected):
    assert spectrum(system, steps=5000) == pytest.approx(list(expected), abs=1e-9)


def test_moving_the_minimum_does_not_change_the_exponents():
    moved, plain = (
        dynsys.exponents(adam(center=center), steps=21_000).exponent for center in (1, 0)
    )
    np.testing.assert_allclose(moved, plain, atol=1e-7)


def test_a_diverging_run_has_no_exponents():
    found = dynsys.exponents(dynsys.system("logistic", r=4.5))
    assert found.status == "diverged" and np.isnan(found.exponent).all()


def test_exponents_keep_float64_only_where_more_digits_leave_the_bursts_alike():
    coupled = dynsys.system("adam", beta1=0.5, beta2=0.99, curvature=[[2, 1], [1, 3]])
    found, precise = (dynsys.exponents(coupled, steps=12_000, digits=d) for d in (None, 80))
    assert "float64" in found.arithmetic and found.status == "ok"
    assert (abs(found.exponent - precise.exponent) < 1e-3 + 3 * precise.standard_error).all()
    centred, at_zero = (
        dynsys.exponents(dynsys.system("adam", beta1=0.5, beta2=0.99, center=c), steps=6000)
        for c in (1, 0)
    )
    assert "digits" in centred.arithmetic
    assert abs(centred.exponent[0] - at_zero.exponent[0]) < 2e-3


def test_putting_off_qr_changes_no_exponent():
    """Gradient descent on a diagonal quadratic has the exponents log|1 − ηλ|."""
    curvatures = np.array([1, 3, 5, 7, 9, 9.99, 15, 18])
    found = dynsys.exponents(dynsys.system("gd", eta=0.1, curvature=curvatures), steps=3000)
    np.testing.assert_allclose(
        found.exponent, -np.sort(-np.log(abs(1 - curvatures / 10))), atol=1e-3
    )


def test_a_frame_that_cancels_by_rounding_is_not_lost():
    rule = dynsys.discrete_map(x=0, y=0, z=0)(
        lambda x, y, z: (x / 2 + 1e100 * y, y / 10 + 1e100 * z, 0.9 * z)
    )
    found = dynsys.exponents(dynsys.system(rule), steps=4000)
    np.testing.assert_allclose(found.exponent, np.log([0.9, 0.5, 0.1]), atol=1e-3)


@pytest.mark.parametrize("digits", [None, 100])
def test_a_singular_step_leaves_the_other_vectors_their_transient(digits):
    found = dynsys.exponents(dynsys.system("torch-sgd"), steps=300, transient=300, digits=digits)
    assert found.exponent.values.tolist() == [pytest.approx(np.log(0.999), rel=1e-9), -np.inf]


def running_maximum_truth(steps, eta, curvature):
    """AMSGrad's three finite exponents, from its Jacobians by hand and a QR in 60 digits."""
    with mpmath.workdps(60):
        x, m, v, u = map(mpmath.mpf, (1, 0, 0, 0))
        frame = mpmath.matrix(first_frame(4, 4)[:3].T.tolist())
        for _ in range(steps):
            g = curvature * x
            m = (9 * m + g) / 10
            v = (999 * v + g * g) / 1000
            dx, dm, dv, du = (frame[k, :] for k in range(4))
            dm = (9 * dm + curvature * dx) / 10
            dv = (999 * dv + 2 * g * curvature * dx) / 1000
            u, du = (v, dv) if v > u else (u, du)
            p = mpmath.sqrt(u) + mpmath.mpf("1e-8")
            x -= eta * m / p
            dx = dx - eta * dm / p + eta * m / p**2 / (2 * mpmath.sqrt(u)) * du
            frame = mpmath.matrix([row.tolist()[0] for row in (dx, dm, dv, du)])
        triangle = mpmath.qr(frame)[1]
        return [float(mpmath.log(abs(triangle[k, k]))) / steps for k in range(3)]


@pytest.mark.parametrize("curvatures", [[1], [1, 7]])
def test_a_singular_step_crushes_one_direction_of_each_coordinate(curvatures):
    system = dynsys.system("amsgrad", eta=0.125, curvature=curvatures)
    finite = [rate for each in curvatures for rate in running_maximum_truth(200, 0.125, each)]
    expected = sorted(finite, reverse=True) + [-np.inf] * len(curvatures)
    for digits in (None, 400):
        found = dynsys.exponents(system, steps=200, transient=0, digits=digits)
        assert found.exponent.values.tolist() == pytest.approx(expected, abs=1e-9)
    cell = dynsys.sweep(system, {"eta": [0.125]}, "spectrum", steps=200, transient=0)
    assert cell.spectrum[0].values.tolist() == pytest.approx(expected, abs=1e-9)
    assert cell.status == "ok"


def test_a_step_can_be_singular_without_ignoring_an_entry():
    rule = dynsys.discrete_map(x=1, y=2)(
        lambda x, y, *, t: np.where(t == 40, [x + y / 3, 0.3 * x + y / 10], [x / 2 + y, y / 2 - x])
    )
    found = dynsys.exponents(dynsys.system(rule), steps=100, transient=0)
    assert np.isfinite(found.exponent[0]) and found.exponent[1] == -np.inf
    later = dynsys.exponents(dynsys.system(rule), steps=100, transient=50)
    assert later.exponent.values == pytest.approx(np.log(1.25) / 2)


def test_a_badly_scaled_start_keeps_the_determinant():
    system = adam(0.5, 0.9, eps=0, eta=0.1).starting_at({"x": "1e-100"})
    found = dynsys.exponents(system, steps=300, transient=0)
    assert found.exponent.sum() == pytest.approx(np.log(0.5 * 0.9), abs=1e-9)
    cell = dynsys.sweep(system, {"eta": [0.1]}, "spectrum", steps=300, transient=0)
    assert cell.status == "sensitive" and np.isnan(cell.spectrum[0, -1])


def test_a_stretch_that_cancels_hundreds_of_digits_is_not_crushed():
    system = adam(0.5, 0.9, eps=0, eta=0.1).starting_at({"x": "1e-400"})
    found = dynsys.exponents(system, steps=30, transient=0)
    assert found.exponent.sum() == pytest.approx(np.log(0.5 * 0.9), abs=1e-9)


def test_an_exponent_that_rounding_hides_is_not_given(monkeypatch):
    monkeypatch.setattr(sys.modules["dynsys.engine.runs.stretching"], "PRECISION_SECONDS", 0)
    system = adam(0.5, 0.9, eps=0, eta=0.1).starting_at({"x": "1e-100"})
    found = dynsys.exponents(system, steps=30, transient=0)
    assert found.status == "sensitive" and np.isnan(found.exponent[-1])
    assert "Rounding hides 1 of" in said(found)

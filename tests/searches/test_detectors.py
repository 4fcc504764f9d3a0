"""Events, attractors and cycles that come in pairs, or lie on a circle."""

import numpy as np
import pytest
from helpers import adam, said, verified

import dynsys


@pytest.mark.parametrize(
    ("curvature", "places", "counts"),
    [([1, 1.01], [2 / 1.01, 2], [1, 1]), ([1, 1], [2], [2]), ([1, 1, 1, 2], [1, 2], [1, 3])],
)
def test_flips_close_together_do_not_cancel(curvature, places, counts):
    found = dynsys.continuation(
        dynsys.system("gd", curvature=curvature), parameter="eta", span=(0.5, 3)
    )
    assert set(found.event_kind.values) == {"flip"} and list(found.event_multiplicity) == counts
    assert list(found.event_parameter) == pytest.approx(places, rel=1e-8)


def test_the_doubled_branch_of_a_singular_fixed_point():
    system = adam(0.2, 0.5, eps=0.1, eta=0.1)
    found = dynsys.continuation(system, parameter="eta", span=(0.05, 2), doublings=1)
    doubled = found.isel(point=found.period == 2)
    assert [doubled.parameter.min(), doubled.parameter.max()] == pytest.approx([0.3, 2])
    np.testing.assert_allclose(abs(doubled.x[:, 0]), doubled.parameter / 3 - 0.1, atol=1e-12)


def test_cycles_that_differ_only_in_phase_are_told_apart():
    wells = dynsys.loss(x0=[1, 1])(lambda x: np.sum((x**2 - 1) ** 2) / 4)
    grid = dict.fromkeys(["x[0]", "x[1]"], "0.5:1.3:20")
    found = dynsys.basins(dynsys.system("gd", eta=1.1, loss=wells), over=grid)
    in_phase = np.isclose(*found.attractor_x.values.T)
    assert list(found.attractor_period) == [2, 2] and list(found.fraction[in_phase]) == [0.545]


def test_attractors_are_told_apart_at_their_own_scale():
    rule = dynsys.discrete_map(x=1)(lambda x: 1e-9 * np.tanh(3e9 * x))
    found = dynsys.basins(dynsys.system(rule), over={"x": "-100:100:20"})
    assert list(found.fraction) == [0.5, 0.5]


def test_a_cycle_through_the_seam_of_a_circle():
    circle = dynsys.discrete_map(x=0.1)(
        lambda x: (x + 1 / 2 - 0.9 * np.sin(2 * np.pi * x) / (2 * np.pi)) % 1
    )
    found = dynsys.orbits(dynsys.system(circle), period=2)
    (attracting,) = np.flatnonzero(found.stable)
    assert found.sizes["orbit"] == 2 and sorted(found.x[attracting]) == pytest.approx([0, 0.5])
    assert found.multiplier[attracting, 0] == pytest.approx(0.19)
    assert list(dynsys.basins(dynsys.system(circle)).attractor_period) == [2]


def test_the_search_for_fixed_points_stops_where_there_are_thousands():
    @dynsys.optimizer(u=1)
    def noisy(grad, x, u):
        u = u * 16807 % 2147483647
        return x - 0.1 * (grad(x) + u / 2147483647), u

    found = dynsys.stability(dynsys.system(noisy), steps=100)
    assert found.fixed_point_x.size == 100 and "the search stopped" in said(found)


def test_an_observable_with_a_default_gets_the_swept_value():
    def rate(x, eta=0.5):
        return eta

    found = dynsys.sweep(dynsys.system("gd"), {"eta": [0.1, 0.2]}, [rate], steps=5)
    assert list(found.rate) == pytest.approx([0.1, 0.2])


def test_a_sweep_does_not_depend_on_the_value_that_it_overrides():
    without, with_momentum = (
        dynsys.sweep(adam(beta1, 0.95), {"beta1": [0.7]}, "transitions", steps=3000).transitions
        for beta1 in (0, 0.9)
    )
    assert without.equals(with_momentum) and without.sel(source="supercritical aligned").any()


def test_a_gradient_that_only_fades_has_no_fixed_point():
    separable = dynsys.loss(x0=1)(lambda x: np.sum(np.log(1 + np.exp(-x))))
    assert not dynsys.orbits(dynsys.system("gd", loss=separable), period=1).sizes["orbit"]
    flat = dynsys.loss(x0=1)(lambda x: np.sum((x - 3) ** 4))
    found = dynsys.orbits(dynsys.system("gd", loss=flat), period=1)
    assert found.x.values.ravel() == pytest.approx([3])


def test_multipliers_that_differ_in_a_thin_sliver_are_not_reported():
    rule = dynsys.discrete_map(x=0.1, y=0.1)(
        lambda x, y: (np.where(abs(y) < abs(x) / 1000, 2 * x, x / 2), y / 4)
    )
    assert list(dynsys.orbits(dynsys.system(rule), period=1).stability) == ["unknown"]


def test_a_conservative_map_has_no_complex_crossing_and_its_cycles_verify():
    standard = dynsys.system("standard")
    found = dynsys.continuation(standard, parameter="K", span=(0.5, 5))
    assert set(found.event_kind.values) == {"flip"}
    assert found.event_parameter.values == pytest.approx(4)
    assert verified(dynsys.orbits(standard, period=2))


def test_a_cycle_through_0_has_its_basin():
    newton = dynsys.discrete_map(x=0)(lambda x: x - (x**3 - 2 * x + 2) / (3 * x * x - 2))
    found = dynsys.basins(dynsys.system(newton), over={"x": "-0.05:0.05:50"})
    assert list(found.attractor_period) == [2] and list(found.fraction) == [1]

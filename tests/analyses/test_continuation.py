import numpy as np
import pytest
from helpers import adam, said

import dynsys


def events(found, kind):
    return list(found.event_parameter[found.event_kind == kind].values)


def close(values):
    return pytest.approx(values, abs=1e-10)


def test_the_logistic_maps_doublings():
    found = dynsys.continuation(dynsys.system("logistic", r=2.9), span=(2.5, 3.6), doublings=4)
    assert events(found, "flip") == close(
        [3, 3.449489742783178, 3.544090359551923, 3.564407266095433, 3.568759419543826]
    )
    assert list(found.event_period) == [1, 2, 4, 8, 16]


def test_the_period_three_fold():
    found = dynsys.continuation(
        dynsys.system("logistic", r=3.84), parameter="r", span=(3.8, 3.9), period=3
    )
    assert found.sizes["branch"] == 1 and events(found, "fold") == close([1 + 8**0.5])


@pytest.mark.parametrize("r", [2.5, 3, 3.5])
def test_the_whole_branch_from_anywhere_in_the_span(r):
    found = dynsys.continuation(
        dynsys.system("logistic", r=r), parameter="r", span=(2.5, 3.5), guess={"x": 0.6}
    )
    assert (found.parameter.min(), found.parameter.max()) == (2.5, 3.5) and events(
        found, "flip"
    ) == close([3])
    np.testing.assert_allclose(found.x[:, 0], 1 - 1 / found.parameter, atol=1e-12)
    assert (found.stable == (found.parameter < 3 - 1e-9)).all()


def test_a_branch_point_and_a_complex_crossing():
    found = dynsys.continuation(
        dynsys.system("delayed-logistic"), span=(0.7, 2.5), guess={"x": 0.5, "y": 0.5}
    )
    assert list(found.event_kind) == ["branch", "complex"] and list(found.event_parameter) == close(
        [1, 2]
    )


def test_a_doubled_branch_ends_where_it_meets_its_parent():
    found = dynsys.continuation(dynsys.system("logistic", r=3.2), span=(2.5, 3.3), period=2)
    assert (
        found.parameter.min() == close(3) and "merges" in said(found) and not found.sizes["event"]
    )


def test_the_four_cycle_turns_at_its_fold_onto_its_partner():
    found = dynsys.continuation(
        adam(0.5, 0.2, eta=1, eps=0), parameter="eps", span=(0, 0.06), period=4
    )
    assert events(found, "fold") == close([0.046358671927785]) and found.sizes["branch"] == 1
    assert sorted(abs(found.x[[0, -1]]).max("step")) == close(
        [0.41568059257505219, 0.51121897581581659]
    )


def test_the_two_cycles_narrow_window_of_stability():
    found = dynsys.continuation(adam(eta=1), parameter="eps", span=(0, 0.03), period=2)
    assert list(1 / 19 / np.array(events(found, "complex"))) == close([2.005624130809814])


def test_the_origin_flips_where_w_max_is_two():
    found = dynsys.continuation(adam(eps=1e-4), parameter="eta", span=(1e-3, 1e-2))
    assert events(found, "flip") == pytest.approx([38e-4], rel=1e-10)


def test_the_curve_that_bounds_the_four_cycles():
    low, high, folds = 0.3, 0.9, [0.10400328314417935, 0.81011793899805238]
    found = dynsys.continuation(
        adam(0.5, 0.2, eta=1, eps=0),
        parameter="beta2",
        span=(0, 1),
        period=4,
        second="beta1",
        second_span=(low, high),
    )
    on = found.curve_kind.values[found.curve_number] == "fold"
    assert events(found, "fold") == close([0.2590128119514029])
    assert list(found.curve_second[on][[0, -1]]) == [low, high] and list(
        found.curve_parameter[on][[0, -1]]
    ) == close(folds)


def test_henons_curves_against_their_closed_forms():
    found = dynsys.continuation(
        dynsys.system("henon", a=0.2),
        span=(-0.5, 1.4),
        guess={"x": 1, "y": 0.3},
        second="b",
        second_span=(-0.3, 0.8),
    )
    factor = np.where(found.curve_kind.values[found.curve_number] == "fold", -1, 3)
    np.testing.assert_allclose(
        found.curve_parameter, factor * (1 - found.curve_second) ** 2 / 4, atol=1e-10
    )
    assert sorted(found.curve_kind) == ["flip", "fold"]


def test_a_complex_crossing_in_two_parameters():
    found = dynsys.continuation(
        adam(0.1, 0.5, eta=1, eps=0),
        parameter="beta1",
        span=(0.05, 0.5),
        period=2,
        second="beta2",
        second_span=(0.3, 0.95),
    )
    b1, b2 = found.curve_parameter, found.curve_second
    assert list(found.curve_kind) == ["complex"]
    np.testing.assert_allclose(2 * b1 * (1 + b2), (1 - b1) * (1 - b1 * b2), atol=1e-10)


def test_where_a_cycle_stops_being_subcritical():
    found = dynsys.continuation(
        adam(0.3, 0.05, eta=1, eps=0), parameter="beta2", span=(0.04, 0.2), period=4
    )
    assert list(found.edge_parameter) == pytest.approx([0.084346824686444208], abs=1e-9)


def test_the_standard_maps_elliptic_point_flips_at_four():
    found = dynsys.continuation(dynsys.system("standard"), span=(1, 5), guess={"x": 3.1, "p": 0})
    assert events(found, "flip") == close([4])


def test_reasons_to_stop():
    circle = dynsys.discrete_map(x=1)(lambda x, *, a=0.0: x + x**2 + a**2 - 1)
    loop = dynsys.continuation(dynsys.system(circle), span=(-2, 2))
    assert "closes" in said(loop) and events(loop, "fold") == close([1, -1])
    lessard = dynsys.system("heavy-ball", loss="lessard", eta="1/9", beta1="4/9")
    assert "kink" in said(dynsys.continuation(lessard, span=(0.05, 0.2), period=3))
    assert "edge of its range" in said(
        dynsys.continuation(dynsys.system("heavy-ball"), parameter="beta1", span=(0.5, 2))
    )

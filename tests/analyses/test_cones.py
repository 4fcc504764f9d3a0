import numpy as np
import pytest
from helpers import adam

import dynsys


def test_adams_cone_is_the_papers_through_the_dip():
    found, run = dynsys.cones(adam()), dynsys.trajectory(adam())
    np.testing.assert_allclose(
        found.slope[:9000], -(1 + 19 * run.m / run.x)[:9000], rtol=1e-9, atol=1e-12
    )
    assert found.invariant and found.tested_steps > 2000 and found.violations == 0
    assert (found.aligned ^ found.misaligned).all()
    w = float(run.w[19_001])
    assert found.survival_low[19_000] == pytest.approx((w - 2) / (0.9 * (w - 1)))
    assert found.survival_high[19_000] == pytest.approx((w - 1) / (0.9 * w))
    assert found.expansion[19_001] > w - 1


def test_the_cone_does_not_depend_on_units_or_on_where_the_minimum_is():
    plain = dynsys.cones(adam(eps=0), steps=20_000)
    for other in (adam(eps=0, curvature=7), adam(eps=0, center=1), adam(eps=0, spectrum=[1, 1])):
        assert (dynsys.cones(other, steps=20_000).aligned == plain.aligned)[1:].all()


def test_other_rules_get_their_own_cone_or_none():
    assert list(dynsys.cones(dynsys.system("heavy-ball", eta=4), steps=5).covector) == [1, 1.9]
    nadam = dynsys.cones(dynsys.system("nadam"), steps=5)
    assert not nadam.invariant and nadam.invariant_from == pytest.approx(3.12, abs=0.01)
    for name in ("gd", "rmsprop", "sam", "henon"):
        with pytest.raises(dynsys.NotApplicable):
            dynsys.cones(dynsys.system(name))


def test_cones_follow_the_top_eigenvector():
    system = dynsys.system("heavy-ball", eta=1, matrix=[[3, 1], [1, 3]])
    found = dynsys.cones(system, steps=30, init={"x": [1, -0.5]})
    along = dynsys.cones(dynsys.system("heavy-ball", eta=1, curvature=4), steps=30)
    np.testing.assert_allclose(found.slope[1:], along.slope[1:], rtol=1e-9)


def test_shooting():
    found = dynsys.cones(
        adam(0.5, 0.9, eta=1, eps="1/12"), shoot=True, init={"x": 0.04, "v": 0.0025}
    )
    assert found.persistent_slope == "1.013062327028297734122225240032833322344"
    assert found.sizes["t"] == 201 and found.misaligned.all()
    assert (found.log10_abs_x <= np.log10(0.04) - found.t * np.log10(1.5) + 1e-12).all()
    assert found.x[12] == pytest.approx(1.9758691752555299e-10, rel=1e-13)
    low, high = found.survival_interval[:10].values.astype(float).T
    assert (
        (np.diff(low) > 0).all()
        and (np.diff(high) < 0).all()
        and low[-1] < 1.0130623270283 < high[-1]
    )


def test_shooting_heavy_ball_finds_its_stable_eigenvector():
    found = dynsys.cones(dynsys.system("heavy-ball", eta=4), shoot=True, digits=300, steps=20)
    assert found.persistent_slope == "0.2" + "6" * 298 + "7"


def test_shooting_needs_a_supercritical_start():
    with pytest.raises(dynsys.NotApplicable, match="supercritical start"):
        dynsys.cones(adam(), shoot=True)

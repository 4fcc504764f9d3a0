import numpy as np
import pytest

import dynsys


def test_the_double_wells_basins_are_the_same_every_time():
    system, starts = dynsys.system("gd", loss="double-well"), np.linspace(-2, 2, 400)
    found = dynsys.basins(system, over={"x": starts})
    assert list(found.fraction) == [0.5, 0.5] and list(found.attractor_x) == pytest.approx([-1, 1])
    assert (found.basin == (starts > 0)).all()
    assert (dynsys.basins(system, over={"x": starts[::-1]}).basin.values[::-1] == found.basin).all()


def test_a_slow_pass_by_a_saddle_is_no_attractor():
    system = dynsys.system("gd", loss="double-well", eta=0.01)
    assert dynsys.basins(system, over={"x": [1e-12, 0]}, steps=500).undecided_fraction == 1
    assert list(dynsys.basins(system, over={"x": [1e-12]}).attractor_x) == pytest.approx([1])


def test_lessards_three_cycle_beside_the_minimum():
    system = dynsys.system("heavy-ball", loss="lessard", eta="1/9", beta1="4/9")
    found = dynsys.basins(system, over={"x": "-5:5:101", "m": "-50:50:51"})
    assert list(found.attractor_period) == [1, 3] and found.fraction.sum() == pytest.approx(1)
    assert [found.basin.sel(x=x, m=0) for x in (0.5, 3.3)] == [0, 1]


def test_diverged_starts_stay_apart_from_a_chaotic_attractor():
    found = dynsys.basins(dynsys.system("henon"), over={"x": "-2:2:41", "y": "-2:2:41"})
    assert list(found.attractor_kind) == ["chaotic attractor"] and found.undecided_fraction == 0
    assert (found.basin.sel(x=2, y=-2), found.basin.sel(x=0, y=0)) == (-1, 0)


def test_two_chaotic_attractors_are_told_apart():
    found = dynsys.basins(
        dynsys.system("gd", loss="double-well", eta=1.4), over={"x": "-1.2:1.2:50"}
    )
    assert list(found.attractor_kind) == ["chaotic attractor"] * 2 and list(found.fraction) == [
        0.5,
        0.5,
    ]

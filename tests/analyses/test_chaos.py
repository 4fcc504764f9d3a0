"""Proved entropies, against those that are known."""

import functools
import math

import numpy as np
import pytest
from helpers import adam, said, verified

import dynsys

slow = pytest.mark.slow
GOLDEN = math.log((1 + math.sqrt(5)) / 2)


@dynsys.discrete_map(x=0.3)
def tent(x, *, slope=1.8):
    return slope * np.minimum(x, 1 - x)


@dynsys.discrete_map(x=0.3)
def tripling(x):
    return (3 * x + 0.1) % 1


@dynsys.discrete_map(x=0.3)
def alternating(x, *, t):
    """A tent upside down, and then a flip."""
    return -np.where(t % 2 == 1, 1.8 * np.minimum(x, 1 - x), x)


@dynsys.discrete_map(x=3e-7)
def tiny(x):
    return 3.9 * x * (1 - 1e6 * x)


@dynsys.discrete_map(x=0.3, y=0.4)
def two_tents(x, y):
    return 1.9 * np.minimum(x, 1 - x), 1.8 * np.minimum(y, 1 - y)


@dynsys.discrete_map(x=0.3, y=0.17)
def cat(x, y):
    return (2 * x + y) % 1, (x + y) % 1


@dynsys.discrete_map(x=0.1, y=0.1)
def lozi(x, y):
    return 1 - 1.7 * np.abs(x) + y, 0.5 * x


@dynsys.discrete_map(x=0.1, y=0.1)
def ikeda(x, y):
    turn = 0.4 - 6 / (1 + x * x + y * y)
    return (
        1 + 0.9 * (x * np.cos(turn) - y * np.sin(turn)),
        0.9 * (x * np.sin(turn) + y * np.cos(turn)),
    )


def quick(system, boxes=1500):
    return dynsys.chaos(system, boxes=boxes, loops=False, steps=1000)


@functools.cache
def logistic(r):
    return quick(dynsys.system("logistic", r=r))


def kneading_entropy(r):
    """From the least root of the kneading series, which the critical orbit's signs give."""
    x, sign, series = 0.5, 1, [1]
    for _ in range(200):
        x = r * x * (1 - x)
        sign *= 1 if x < 0.5 else -1
        series.append(sign)
    t = np.linspace(0.5, 0.95, 45_001)
    return -math.log(t[np.argmax(np.polyval(series[::-1], t) <= 0) - 1])


@pytest.mark.parametrize(
    ("r", "least", "true"),
    [(3.9, 0.52, 0.539976), (4, 0.65, math.log(2)), (3.835, 0.47, GOLDEN), (4.5, 0.6, math.log(2))],
)
def test_the_logistic_map_gets_nearly_its_true_entropy(r, least, true):
    found = logistic(r)
    assert found.verdict == "proved" and least < found.entropy <= true and verified(found)


@slow
@pytest.mark.parametrize("r", np.linspace(3.65, 3.99, 12).round(3).tolist())
def test_no_bound_exceeds_the_kneading_entropy(r):
    assert 0.8 < quick(dynsys.system("logistic", r=r), 4000).entropy / kneading_entropy(r) <= 1


def test_a_horseshoe_is_not_called_an_attractor():
    found = logistic(3.835)
    assert found.exponent < 0 and "need not mean a chaotic attractor" in said(found)
    assert [finding.basis for finding in dynsys.overview(found)][:2] == ["proved", "observed"]
    assert "diverged" in said(logistic(4.5)) and np.isnan(logistic(4.5).exponent)


@pytest.mark.parametrize(
    "system",
    [dynsys.system("logistic", r=3.5), dynsys.system("gd", eta=3), dynsys.system("gd", eta=2)],
    ids=["a 4-cycle", "linear growth", "neutral"],
)
def test_nothing_is_proved_where_there_is_no_chaos(system):
    found = dynsys.chaos(system, boxes=1500, steps=1000)
    assert found.verdict == "unknown" and found.entropy == 0 and dynsys.verify(found) == []
    assert "does not show that there is none" in said(found) and dynsys.plot(found)


@pytest.mark.parametrize(
    ("rule", "share", "true"),
    [
        (tent, 0.95, math.log(1.8)),
        (tripling, 0.95, math.log(3)),
        (tiny, 0.95, 0.539976),
        (alternating, 0.95, math.log(1.8) / 2),
        pytest.param(two_tents, 0.5, math.log(1.9 * 1.8), marks=slow),
        pytest.param(cat, 0.5, 2 * GOLDEN, marks=slow),
    ],
)
def test_users_maps(rule, share, true):
    system = dynsys.system(rule)
    found = quick(system, 1500 if len(system.state) == 1 else 8000)
    assert share * true < found.entropy <= true and verified(found)
    assert ("repeats every 2 steps" in said(found)) == (rule is alternating)


@slow
@pytest.mark.parametrize(
    ("system", "least", "most"),
    [
        (dynsys.system(lozi), 0.4, math.log(2)),
        (dynsys.system(ikeda), 0.2, math.inf),
        (dynsys.system("gd", loss="double-well", eta=1.8), 0.8, math.log(3)),  # a cubic
    ],
)
def test_kinks_sines_and_losses(system, least, most):
    assert least < quick(system, 9000).entropy <= most


@slow
@pytest.mark.parametrize(
    ("system", "least", "most"),
    [(dynsys.system("henon"), 0.432, 0.4652), (adam(0.5, 0.01, eta=1, eps=0), 0.16, math.inf)],
)
def test_the_defaults_on_henon_and_adam(system, least, most):
    found = dynsys.chaos(system)
    assert least < found.entropy < most and verified(found)


@pytest.mark.parametrize(
    ("beta2", "eta", "exponent"), [(0.01, 1e-3, 0.383), pytest.param(0.9, 1, 0.080, marks=slow)]
)
def test_loops_prove_adam_chaotic(beta2, eta, exponent):
    found = dynsys.chaos(adam(0.5, beta2, eta=eta, eps=0), boxes=0)
    assert found.verdict == "proved" and verified(found)
    assert found.exponent == pytest.approx(exponent, abs=0.01)


def test_a_rounded_constant_proves_nothing():
    @dynsys.discrete_map(x=0.3)
    def rounded(x, *, square=15):
        return math.sqrt(square) * x * (1 - x)

    found = quick(dynsys.system(rounded))
    assert found.verdict == "unknown" and found.exponent > 0 and "rounded" in said(found)


def test_the_function_is_compared_at_the_boxes():
    @dynsys.discrete_map(x=0.3)
    def two_faced(x):
        # The run settles on a 3-cycle, far from where the trace is wrong.
        if isinstance(x, float) and 0.7 < x < 0.705:
            return 0.0
        return 3.835 * x * (1 - x)

    system = dynsys.system(two_faced).starting_at({"x": 0.5})
    dynsys.trajectory(system, steps=1000)
    with pytest.raises(dynsys.InputError, match="on floats where its trace gives"):
        quick(system)


@pytest.mark.parametrize(
    ("system", "options", "message"),
    [
        (dynsys.system("coupled-logistic"), {}, "16 entries"),
        (dynsys.system("gd", noise=0.1), {}, "deterministic"),
        (adam(eps=0), {"init": {"x": 0}}, "0/0"),
        (dynsys.system("henon"), {"boxes": -1}, "boxes"),
        (dynsys.system("henon"), {"boxes": 1e9}, "boxes"),
        (dynsys.system("henon"), {"loops": "maybe"}, "loops"),
        (dynsys.system("henon"), {"steps": 3}, "steps"),
    ],
)
def test_what_is_declined(system, options, message):
    with pytest.raises(dynsys.DynsysError, match=message):
        dynsys.chaos(system, **options)


def test_a_saved_proof_is_rechecked(tmp_path):
    dynsys.save(logistic(3.9), tmp_path / "chaos.nc")
    loaded = dynsys.load(tmp_path / "chaos.nc")
    assert loaded.equals(logistic(3.9)) and verified(loaded) and dynsys.plot(loaded)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("entropy", lambda value: value + 1e-3),
        ("entropy", lambda value: value * np.nan),
        ("verdict", lambda value: np.array("unknown")),
        ("box_count", lambda value: value + 1),
        ("box_centre", lambda value: value + 0.01),
        ("box_frame", lambda value: value * 0),
        ("box_radius", lambda value: value / 2),
        ("box_radius", lambda value: -value),
        ("unstable_axes", lambda value: value - 1),
        ("edge_boxes", lambda value: value[:, ::-1]),
        ("edge_boxes", lambda value: value - 1),
        ("edge_share", lambda value: -value),
        ("edge_share", np.ones_like),
        ("pair_weight", np.ones_like),
        ("pair_weight", lambda value: -value),
    ],
)
def test_damaged_evidence_is_rejected(name, damage):
    found = logistic(3.9)
    damaged = found.assign({name: (found[name].dims, damage(found[name].values))})
    checks = [check for check in dynsys.verify(damaged) if "summary" not in check.claim]
    assert not all(check.holds for check in checks)


def test_missing_evidence_is_rejected():
    assert not verified(logistic(3.9).isel(pair=slice(1, None)))
    assert not verified(logistic(3.9).drop_vars("box_frame"))
    assert not verified(logistic(3.9).assign_attrs(limit="The rule depends on t."))

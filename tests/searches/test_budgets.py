"""A search whose budget ends keeps what it has and says so; Ctrl-C stops its threads."""

import signal
import threading

import numpy as np
import pytest
from helpers import adam, proved, said, verified

import dynsys
from dynsys.checks import completeness
from dynsys.engine.kernels.newton import Starts
from dynsys.engine.tracing.tracer import trace
from dynsys.searches import shooting
from dynsys.searches.continuation.equations import _determinant_by_entry, determinant
from dynsys.searches.cycles import census, costs
from dynsys.searches.cycles.seeds import Seeds
from dynsys.searches.lyapunov import search


def test_a_census_that_cannot_refine_every_candidate(monkeypatch):
    monkeypatch.setattr(census, "REFINING", 20_000)
    found = dynsys.orbits(dynsys.system("henon"), period=12)
    assert 0 < found.sizes["orbit"] < 20 and not found.saturated and verified(found)
    assert "there may well be more" in said(found)
    assert dynsys.orbits(dynsys.system("henon"), period=12, starts=10_000).sizes["orbit"] > 20


def test_an_exhaustive_search_has_a_budget_of_its_own(monkeypatch):
    options = {"period": 4, "box": {"x": (-2, 2), "y": (-2, 2)}, "exhaustive": True}
    monkeypatch.setattr(completeness, "WORK", 5000)
    found = dynsys.orbits(dynsys.system("henon"), **options)
    assert not found.complete and found.sizes["part"] and "no other" not in said(found)
    assert dynsys.orbits(dynsys.system("henon"), **options, budget=100_000).complete


def test_a_jacobian_that_is_too_large_is_declined(monkeypatch):
    monkeypatch.setattr(costs, "LARGEST_JACOBIAN", 1000)
    with pytest.raises(dynsys.NotApplicable, match="Jacobian takes about"):
        dynsys.orbits(dynsys.system("gd", loss="mlp"), guess={})


def test_continuation_keeps_the_events_that_it_reached():
    options = {"span": (2.5, 3.6), "doublings": 3}
    whole = dynsys.continuation(dynsys.system("logistic"), **options)
    part = dynsys.continuation(dynsys.system("logistic"), **options, budget=300)
    assert part.cut_short and not whole.cut_short and "budget was spent" in said(part)
    assert 0 < part.sizes["event"] < whole.sizes["event"]
    assert set(part.event_parameter.values) < set(whole.event_parameter.values)


def test_the_flips_of_a_large_state():
    curvature = [*np.linspace(0.1, 1, 27), 2, 2, 4]
    system = dynsys.system("gd", curvature=curvature)
    found = dynsys.continuation(system, parameter="eta", span=(0.1, 1.5), guess={})
    assert list(found.event_parameter) == pytest.approx([0.5, 1], rel=1e-10)
    assert list(found.event_multiplicity) == [1, 2] and set(found.event_kind.values) == {"flip"}


def test_flips_that_follow_collisions_of_crowded_multipliers():
    curvature = np.linspace(1, 1.5, 25)
    system = dynsys.system("heavy-ball", beta=0.9, curvature=curvature.tolist())
    found = dynsys.continuation(system, parameter="eta", span=(0.1, 5), guess={})
    assert list(found.event_parameter) == pytest.approx(3.8 / curvature[::-1], rel=1e-10)


def test_the_flips_of_a_large_conservative_map():
    @dynsys.optimizer(m=0)
    def frictionless(grad, x, m, *, eta=1):
        m = m + grad(x)
        return x - eta * m, m

    system = dynsys.system(frictionless, curvature=[1] * 9 + [1.5, 2])
    found = dynsys.continuation(system, parameter="eta", span=(1, 3), guess={})
    assert list(found.event_parameter) == pytest.approx([2, 8 / 3])
    assert set(found.event_kind.values) == {"flip"}


def test_the_fold_of_a_large_state():
    tilted = dynsys.loss(x0=[1] * 21)(
        lambda x, *, tilt=0.1: x[0] ** 3 / 3 - tilt * x[0] + np.sum(x[1:] ** 2) / 2
    )
    system = dynsys.system("gd", loss=tilted)
    found = dynsys.continuation(system, parameter="tilt", span=(-1, 1), guess={})
    assert found.event_kind.item() == "fold" and abs(found.event_parameter.item()) < 1e-10


@pytest.mark.parametrize("kind", ["fold", "flip", "complex"])
def test_the_slope_of_an_events_determinant(kind):
    matrix, move = np.random.default_rng(0).normal(size=(2, 4, 4))
    rise = determinant(kind, matrix + 1e-6 * move) - determinant(kind, matrix - 1e-6 * move)
    assert (_determinant_by_entry(kind, matrix) * move).sum() == pytest.approx(rise / 2e-6)


def test_a_certificate_keeps_the_derived_function(monkeypatch):
    monkeypatch.setattr(search, "WORK", 1)
    found = dynsys.certificate(adam(0.9, 0.9, eps=0), steps=5, search=True)
    assert found.cut_short and found.cutoff > 1.53 and verified(found)
    assert "spent its budget" in said(found) and "budget" not in proved(found)


def test_shooting_gives_only_the_steps_and_digits_that_it_knows(monkeypatch):
    monkeypatch.setattr(shooting, "WORK", 20_000)
    found = dynsys.cones(dynsys.system("heavy-ball", eta=4), shoot=True, steps=5000, digits=900)
    slope = found.persistent_slope.item()
    assert found.cut_short and "spent its budget" in said(found)
    assert 1 < found.sizes["t"] < 5000 and found.misaligned.all()
    assert 5 < len(slope) < 900 and slope == "0.2" + "6" * (len(slope) - 4) + "7"


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="it needs POSIX signals")
def test_ctrl_c_stops_newtons_threads():
    system = dynsys.system("henon")
    solver = Seeds(system, trace(system)).solver
    solver.solve(Starts(np.zeros((1, 1, 2)), np.ones((1, 2)), np.array([0])))
    endless = Starts(np.zeros((400, 1, 2)), np.ones((400, 2)), np.full(400, 10**9))
    theirs = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            solver.solve(endless)
    finally:
        signal.signal(signal.SIGINT, theirs)


def test_a_handful_of_starts_saturates_nothing():
    found = dynsys.orbits(
        dynsys.system("henon"), period=7, starts=1, box={"x": (-2, 2), "y": (-2, 2)}
    )
    assert found.sizes["orbit"] < 6 and not found.saturated

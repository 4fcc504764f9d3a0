"""Expected values come from runs in 60 to 350 digits."""

import json

import numpy as np
import pytest
from helpers import adam, renamed_adam, said

import dynsys
from dynsys.engine.runs import digits


@pytest.mark.parametrize(
    ("beta1", "beta2", "eta", "eps", "v", "up", "down", "size", "power", "peak"),
    [
        (0.9, 0.999, 1e-3, 1e-8, 0, 18903, 19832, 1.3012490070319020, -357, 3.1761794824548382),
        (0.5, 0.999, 1e-3, 1e-8, 0, 14937, 17241, 5.4787693713311747, -1245, 6.3239934878646111),
        (0, 0.999, 1, 1e-8, 4, 2772, 5949, 1.1231728576881318, -1637, 9.7877828135195504),
        (0.9, 0.9999, 1, 1e-8, 1, 72754, 78455, 8.0498947257695082, -1664, 2.6589428576655053),
        (0, 0.999, 1, 0, 4, 2772, 5949, 1.1235604009386325, -1637, 9.7877833617954843),
    ],
)
def test_bursts_that_float64_gets_wrong(beta1, beta2, eta, eps, v, up, down, size, power, peak):
    run = dynsys.trajectory(adam(beta1, beta2, eta=eta, eps=eps), steps=down + 10, init={"v": v})
    assert (run.burst_start[0], run.burst_end[0]) == (up, down)
    assert run.burst_peak[0] == pytest.approx(peak, rel=1e-9)
    assert run.log10_abs_x[up] == pytest.approx(np.log10(size) + power, abs=1e-6)
    assert np.isnan(run.w[0]) and run.status == "ok"


@pytest.mark.parametrize("eps", [0, "1e-200"])
def test_a_start_whose_square_underflows(eps):
    run = dynsys.trajectory(adam(eps=eps), steps=1, init={"x": 1e-170})
    assert run.x[1] == pytest.approx(-0.003162277660168379332, rel=1e-13)


def test_zero_over_zero_is_a_status_only_where_it_is_real():
    run = dynsys.trajectory(adam(eps=0), steps=5, init={"x": 0})
    assert (run.status, run.last_step) == ("undefined", 0) and np.isnan(run.x[1:]).all()
    run = dynsys.trajectory(adam(0, 0.5, eta=1, eps=0), steps=5000, init={"v": 1})
    assert run.status == "ok" and (run.x[1:] == 0).all()


def test_a_parameter_that_float64_cannot_tell_from_one():
    run = dynsys.trajectory(adam(beta2="0.99999999999999999999", eps=0), steps=1)
    assert run.x[1] == pytest.approx(1 - 1e6)


def test_a_plain_map_keeps_a_state_named_w():
    system = dynsys.system(
        dynsys.discrete_map(w=1, status=1)(lambda w, status: (w / 2, status / 3))
    )
    for analysis in (dynsys.trajectory, dynsys.orbits):
        found = analysis(system)
        assert found.w.max() <= 1 and "state_status" in found and dynsys.plot(found).axes


def test_divergence_is_a_status():
    run = dynsys.trajectory(dynsys.system("gd", eta=3), steps=2000)
    assert (run.status, run.last_step, run.sizes["t"]) == ("diverged", 1023, 2001)


def test_figure_1():
    run = dynsys.trajectory(adam(eta=1, eps="1/190"), steps=10_000, init={"x": 0.1, "v": 0.01})
    assert list(run.burst_start) == [3122, 4855, 5964, 6819, 7557, 8215, 8859, 9470]
    assert list(run.burst_end) == [3482, 5066, 6125, 6958, 7682, 8337, 8976, 9580]


def test_digits_follow_figure_1_where_float64_has_drifted():
    run = dynsys.trajectory(
        adam(eta=1, eps="1/190"), steps=19_999, init={"x": 0.1, "v": 0.01}, digits=60
    )
    assert run.w[10_000:].min() == pytest.approx(1.6939776118770262, abs=1e-11)
    assert (
        run.attrs["arithmetic"] == "60 digits" and len(json.loads(run.attrs["final_state"])[0]) > 58
    )


def test_a_users_own_adam_gives_the_same_numbers():
    theirs, ours = dynsys.system(renamed_adam), adam()
    np.testing.assert_array_equal(dynsys.trajectory(theirs).w, dynsys.trajectory(ours).w)
    assert dynsys.certificate(theirs).cutoff == dynsys.certificate(ours).cutoff
    assert (dynsys.regimes(theirs).regime == dynsys.regimes(ours).regime).all()
    np.testing.assert_allclose(dynsys.orbits(theirs).multiplier, dynsys.orbits(ours).multiplier)


def test_bias_corrected_adam_first_spikes_at_21492():
    run = dynsys.trajectory(dynsys.system("torch-adam"))
    assert 10_000 + int((abs(run.x[10_000:]) > 1e-6).argmax("t")) == 21492


@pytest.mark.parametrize("center", [1, [1, -3]])
def test_a_minimum_away_from_zero_raises_the_precision(center):
    run = dynsys.trajectory(adam(center=center), steps=20_000)
    assert (run.status, run.burst_end[0]) == ("ok", 19832) and "digits" in run.attrs["arithmetic"]


def test_a_stall_that_is_too_costly_to_cure_is_reported(monkeypatch):
    assert dynsys.trajectory(adam(center=1), steps=20_000, digits=50).status == "stalled"
    monkeypatch.setattr(digits, "PRECISION_SECONDS", 0)
    assert "stalled" in said(dynsys.trajectory(adam(center=1), steps=20_000))


@dynsys.discrete_map(x=0.3, y=2)
def chaos_beside_rest(x, y):
    return 4 * x * (1 - x), (1 + y) / 2


@pytest.mark.parametrize(
    ("system", "init"),
    [
        (dynsys.system("gd", center=1), None),
        (adam(center=1), {"x": 1}),
        (dynsys.system("logistic", r=4), {"x": 0.75}),
        (dynsys.system(chaos_beside_rest), None),
    ],
)
def test_real_rest_is_no_stall(system, init):
    assert dynsys.trajectory(system, steps=3000, init=init).status == "ok"


def test_an_orbit_leaves_a_saddle_that_float64_cannot_see_it_leave():
    system = dynsys.system("gd", curvature=-1, center=1, eta=1)
    run = dynsys.trajectory(system, steps=100, init={"x": "1.000000000000000000000000000001"})
    assert run.x[100] - 1 == pytest.approx(2.0**100 * 1e-30)


def test_states_named_like_variables_of_the_result():
    rule = dynsys.optimizer(loss=0, t=0)(
        lambda grad, w, loss, t: (w - grad(w) / 2, loss / 2 + w, t / 2)
    )
    run = dynsys.trajectory(dynsys.system(rule), steps=2)
    assert list(run.state_w) == [1, 0.5, 0.25] and run.w[1] == 0.5 and list(run.t) == [0, 1, 2]
    assert run.loss[0] == 0.5 and run.state_loss[1] == 1


def test_adam_on_the_network_settles_at_its_threshold():
    run = dynsys.trajectory(
        dynsys.system("torch-adam", loss="mlp", eta=0.01), steps=20_000, every=20
    )
    assert run.sizes["coordinate"] == 49 and 0.96 < run.w[10_000:].median() / 2 < 1.0

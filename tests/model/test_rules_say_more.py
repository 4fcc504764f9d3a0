"""The loss's value, scalar buffers, starts that follow x, and maps whose states are arrays."""

import copy
from fractions import Fraction

import numpy as np
import pytest
from helpers import said, verified

import dynsys


@dynsys.optimizer
def polyak(grad, x, *, c=1.0):
    g = grad(x)
    return x - grad.value(x) / (c * np.sum(g**2)) * g


@dynsys.optimizer
def backtracking(grad, x, *, eta=1.5):
    trial = x - eta * grad(x)
    return np.where(grad.value(trial) < grad.value(x), trial, x - eta / 8 * grad(x))


@dynsys.optimizer(total=dynsys.scalar(lambda b0: b0**2), m=0)
def normed(grad, x, total, m, *, eta=0.1, b0=0.5):
    total = 0.9 * total + np.sum(grad(x) ** 2)
    m = m / 2 + grad(x)
    return x - eta * m / dynsys.preconditioner(np.sqrt(total) + 0.1), total, m


@dynsys.optimizer(z=lambda x, k: k * x, r=dynsys.scalar(lambda z: 0.1 * np.linalg.norm(z)))
def tied(grad, x, z, r, *, eta=0.1, k=2):
    z = z - eta * grad(x)
    return (x + z) / 2 + r, z, r / 2


@dynsys.discrete_map(a=0.2, past=[0.1, 0.2, 0.3], u=[[0.1, 0.2], [0.3, 0.4]], pair=[0.5, 0.1])
def mixed(a, past, u, pair, *, r=1.47):
    late = [pair[1] / 2, 0.3 * pair[0] + u[0, 1]]
    return r * a * (1 - past[-1]), np.append(a, past[:-1]), u.T / 2 + a, late


def test_polyaks_step_halves_x_on_a_parabola_far_below_float64():
    run = dynsys.trajectory(dynsys.system(polyak, curvature=7), steps=3000)
    np.testing.assert_allclose(run.log10_abs_x, -np.log10(2) * run.t, rtol=1e-12)
    assert dynsys.jacobian(dynsys.system(polyak, c=2), [0.3]).item() == pytest.approx(0.75)


def test_the_value_is_taken_at_any_point():
    x = np.array([1.0, 1.0])
    curvature = np.array([1, 3])
    for _ in range(10):
        trial = x - 1.5 * curvature * x
        x = trial if curvature @ trial**2 < curvature @ x**2 else x - 1.5 / 8 * curvature * x
    run = dynsys.trajectory(dynsys.system(backtracking, curvature=[1, 3]), steps=10)
    np.testing.assert_allclose(run.x[-1], x, rtol=1e-13)


@pytest.mark.parametrize(
    "step",
    [
        lambda g, value: 0.1 * g + value,
        lambda g, value: 0.1 * np.minimum(g, value),
        lambda g, value: np.where(value < 1, 0.1, 3) * g,
    ],
)
def test_a_value_that_steers_the_step_leaves_no_frozen_map(step):
    rule = dynsys.optimizer(lambda grad, x: x - step(grad(x), grad.value(x)))
    system = dynsys.system(rule, loss=dynsys.loss(lambda x: np.sum(x**2) / 2 + 5))
    with pytest.raises(dynsys.NotApplicable, match="the loss's value"):
        dynsys.frozen_map(system)
    assert dynsys.certificate(system, steps=5).verdict != "proved"


def test_a_value_inside_the_preconditioner_is_held_with_it():
    run = dynsys.stability(dynsys.system("polyak", curvature=5), steps=5)
    assert run.threshold == 2 and np.allclose(run.w[1:], 0.5) and verified(run)


def test_a_cycle_of_a_rule_with_a_value_is_proved_and_verified_from_its_file(tmp_path):
    """Aiming at −3 on x²/2 gives x ← x/2 − 3/x, whose 2-cycle is ±√2."""
    found = dynsys.orbits(dynsys.system("polyak", eta=100, f_min=-3), period=2)
    (cycle,) = np.flatnonzero(np.isclose(abs(found.x[:, 0]), np.sqrt(2)))
    assert found.proved[cycle] and found.multiplier[cycle, 0] == pytest.approx(4)
    dynsys.save(found, tmp_path / "found.nc")
    assert verified(dynsys.load(tmp_path / "found.nc"))


@pytest.mark.parametrize("offset", [0, 1])
def test_a_sweep_through_deep_dips_equals_the_single_run(offset):
    @dynsys.optimizer(level=dynsys.scalar(1))
    def by_level(grad, x, level, *, eta=0.5):
        level = 0.99 * level + 0.01 * grad.value(x)
        return x - eta * grad(x) / (1e-3 + level), level

    system = dynsys.system(by_level, loss=dynsys.loss(lambda x: np.sum(x**2) / 2 + offset * 1e-9))
    swept = dynsys.sweep(system, {"eta": [1.1e-3, 1.5e-3]}, "last", steps=4000, keep=2000)
    for eta, last in zip(swept.eta.values, swept.last):
        run = dynsys.trajectory(system.with_parameters({"eta": eta}), steps=4000)
        assert run.arithmetic.startswith("float64") and np.array_equal(last, run.x[-2000:])
        assert run.log10_abs_x.min() < -160  # where the value underflows


def test_a_scalar_is_one_number_everywhere():
    system = dynsys.system(normed, curvature=[3, 4])
    run = dynsys.trajectory(system, steps=2)
    assert run.total.dims == ("t",) and run.total[1] == pytest.approx(25.225)
    assert dynsys.jacobian(system, run).shape == (3, 5, 5)
    assert dynsys.frozen_map(system).threshold == pytest.approx(30)
    cycles = dynsys.orbits(system, period=2)
    assert cycles.proved.any() and verified(cycles)
    assert verified(dynsys.certificate(system, steps=5))
    assert "No certificate" in said(dynsys.certificate(dynsys.system(polyak, curvature=[3, 4])))


def test_a_scalar_that_couples_the_coordinates_leaves_no_threshold():
    @dynsys.optimizer(s=dynsys.scalar(0))
    def coupled(grad, x, s):
        return x - 0.1 * (grad(x) + s), s / 2 + np.sum(grad(x))

    with pytest.raises(dynsys.NotApplicable, match="depends on another's"):
        dynsys.frozen_map(dynsys.system(coupled, curvature=[1, 2]))


def test_a_start_follows_exactly_until_it_is_given():
    system = dynsys.system(tied, curvature=[1, 2]).starting_at({"x": ["1/2", "2/3"]})
    assert system.state[2:] == [1, Fraction(4, 3), Fraction(1, 6)]
    assert {type(entry) for entry in system.state} == {Fraction}
    assert system.with_parameters({"k": 6}).state[2:] == [3, 4, Fraction(1, 2)]
    given = copy.copy(dynsys.system("mars").starting_at({"before": 5}))  # as sent to a worker
    assert given.starting_at({"x": 2}).state == [2, 0, 0, 5]
    assert system.starting_at({"x[0]": 3}).state[2:4] == [6, Fraction(4, 3)]
    with pytest.raises(dynsys.InputError, match="give all of it"):
        system.starting_at({"z[1]": 8})


def test_a_start_may_use_any_numpy_function():
    rule = dynsys.optimizer(z=lambda x: np.tanh(x) * np.std(x))(lambda grad, x, z: (x - z, z))
    system = dynsys.system(rule, curvature=[1, 1]).starting_at({"x": [1, 5]})
    np.testing.assert_allclose(np.array(system.start["z"], float), 2 * np.tanh([1, 5]))
    rule = dynsys.optimizer(z=lambda x: np.where(x > 0.3, x, 0))(rule.function)
    assert dynsys.system(rule).starting_at({"x": 0.3}).state[1] == 0


@pytest.mark.parametrize("init", [{}, {"z": 0.25}])
def test_each_cell_of_a_sweep_starts_as_its_own_run_does(init):
    system = dynsys.system(tied, curvature=[1, 2])
    over = {"x[1]": [-1, 0.3], "k": [0.5, 3]}
    swept = dynsys.sweep(system, over, "last", steps=5, keep=1, init=init)
    for i, j in np.ndindex(2, 2):
        own = system.with_parameters({"k": over["k"][j]})
        run = dynsys.trajectory(own, steps=5, init=init | {"x[1]": over["x[1]"][i]})
        assert swept.last[i, j].item() == pytest.approx(run.x[-1, 0].item(), rel=1e-13)


def test_a_stored_sweep_is_not_resumed_with_another_start_function(tmp_path):
    def swept(start):
        rule = dynsys.optimizer(z=start)(lambda grad, x, z: (x - z, z))
        return dynsys.sweep(dynsys.system(rule), {"x": [2, 3]}, "last", steps=1, out=tmp_path / "s")

    assert swept(lambda x: x).last.values.tolist() == [[0], [0]]
    with pytest.raises(dynsys.InputError, match="overwrite"):
        swept(lambda x: x**2)


def test_basins_move_a_buffer_with_x():
    @dynsys.optimizer(z=lambda x: x)
    def averaged(grad, x, z):
        z = z - 0.1 * grad(x)
        return (x + z) / 2, z

    wells = dynsys.basins(dynsys.system(averaged, loss="double-well"), steps=1000)
    assert wells.basin.dims == ("x",) and wells.fraction.values.tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("start", "complaint"),
    [
        (lambda x: x if x[0] > 0 else -x, "must be traced to follow a grid"),
        (lambda x: x + np.random.default_rng().random(), "differs from one call to the next"),
    ],
)
def test_a_start_that_no_program_can_make_is_refused_in_a_sweep(start, complaint):
    system = dynsys.system(dynsys.optimizer(z=start)(lambda grad, x, z: (x - z, z)))
    assert dynsys.trajectory(system, steps=2).status == "ok"
    with pytest.raises(dynsys.InputError, match=complaint):
        dynsys.sweep(system, {"x": [1, 2]}, steps=2)


@pytest.mark.parametrize(
    ("start", "step", "complaint"),
    [
        (lambda y: y, None, "the start of z takes 'y'"),
        (lambda x: np.log(x - 1), None, "z must be a finite number"),
        (lambda x: x[5], None, "the start of z cannot be made.*IndexError"),
        (dynsys.scalar([1, 2]), None, "z is one number, not 2"),
        (dynsys.scalar(0), lambda grad, x: x, "the new z must be one number"),
        (0, lambda grad, x: grad.value(x[0]), "grad.value takes a point with 2 coordinates"),
    ],
)
def test_faults_are_named(start, step, complaint):
    with pytest.raises(dynsys.InputError, match=complaint):
        rule = dynsys.optimizer(z=start)(lambda grad, x, z: (x, step(grad, x)))
        dynsys.trajectory(dynsys.system(rule, curvature=[1, 2]), steps=1)


@pytest.mark.parametrize("name", ["polyak", "prodigy", "schedule-free-adamw", "mars"])
def test_a_torch_model_follows_the_same_loss_traced(name):
    torch = pytest.importorskip("torch")
    inputs, targets = torch.rand(2, 6, 3, generator=torch.manual_seed(0), dtype=torch.float64)
    model = torch.nn.Linear(3, 1, bias=False).double()
    network = dynsys.torch_loss(model, torch.nn.functional.mse_loss, (inputs, targets[:, :1]))
    same = dynsys.loss(x0=network.start)(
        lambda x: np.mean((inputs.numpy() @ x - targets[:, 0].numpy()) ** 2)
    )
    found, expected = (
        dynsys.trajectory(dynsys.system(name, loss=loss), steps=20) for loss in (network, same)
    )
    for state in dynsys.system(name).start:
        np.testing.assert_allclose(found[f"final_{state}"], expected[state][-1], rtol=1e-8)
    np.testing.assert_allclose(found.w[-1], expected.w[-1], rtol=1e-3)


def test_a_large_network_with_a_scalar_has_its_threshold():
    torch = pytest.importorskip("torch")
    batch = (torch.ones(1, 3000), torch.ones(1, 1))
    loss = dynsys.torch_loss(torch.nn.Linear(3000, 1), torch.nn.functional.mse_loss, batch)
    assert dynsys.frozen_map(dynsys.system(normed, loss=loss)).threshold == pytest.approx(30)


def test_states_of_many_shapes_run_as_in_plain_python():
    system = dynsys.system(mixed).starting_at({"u[1, 0]": 2})
    states = [0.2, np.array([0.1, 0.2, 0.3]), np.array([[0.1, 0.2], [2, 0.4]]), [0.5, 0.1]]
    for _ in range(9):
        states = mixed(*states)
    run = dynsys.trajectory(system, steps=9)
    for name, expected in zip(system.start, states):
        np.testing.assert_allclose(run[name][-1], expected, rtol=1e-13, strict=True)
    assert dynsys.jacobian(system, run).shape == (10, 10, 10)
    assert dynsys.jacobian(system, {"u": np.zeros((4, 2, 2))}).shape == (4, 10, 10)
    swept = dynsys.sweep(system, {"u[1, 0]": [2]}, {"top": lambda u: u[0, 1]}, steps=9)
    assert swept.top.item() == pytest.approx(run.u[1:, 0, 1].mean())


def test_cycles_of_array_states_are_verified_from_their_file(tmp_path):
    found = dynsys.orbits(dynsys.system(mixed), period=1)
    assert sorted(found.a.values.ravel()) == pytest.approx([0, 1 - 1 / 1.47], abs=1e-15)
    dynsys.save(found, tmp_path / "found.nc")
    stored = dynsys.load(tmp_path / "found.nc")
    assert stored.proved.all() and verified(stored)
    stored["u"][0, 0, 1, 0] += 1e-6
    assert not verified(stored)


def test_a_count_sets_the_length_of_a_state():
    small = dynsys.system("coupled-logistic", sites=3)
    assert small.with_parameters({"sites": 7}).state == (
        dynsys.system("coupled-logistic", sites=7).state
    )
    level = small.starting_at({"x": 0.25})
    assert level.with_parameters({"sites": 2}).state == [0.25, 0.25]
    with pytest.raises(dynsys.InputError, match="x has 2 coordinates here, not 3"):
        small.starting_at({"x": [1, 2, 3]}).with_parameters({"sites": 2})


def test_a_matrix_must_come_back_in_its_own_shape():
    flipped = dynsys.discrete_map(u=np.ones((2, 3)))(lambda u: u.T)
    with pytest.raises(dynsys.InputError, match=r"the shape \(2, 3\), not \(3, 2\)"):
        dynsys.trajectory(dynsys.system(flipped), steps=1)


def test_basins_of_a_wide_lattice_tell_apart_attractors_that_differ_at_one_site():
    wells = dynsys.discrete_map(x=np.ones(200))(lambda x: x + 0.4 * (x - x**3))
    grid = {"x[0]": [-0.5, 0.5, 9], "x[150]": [-0.5, 0.5]}
    found = dynsys.basins(dynsys.system(wells), over=grid, steps=200)
    assert found.basin[2].values.tolist() == [-1, -1] and len(np.unique(found.basin[:2])) == 4


def test_a_lattice_is_summarised_and_drawn_whole():
    run = dynsys.trajectory(dynsys.system("coupled-logistic", sites=50, r=2.5), steps=150)
    assert "the 50 entries of x are all 0.6" in said(run)
    image = dynsys.plot(run).axes[0].images[0].get_array()
    assert np.array_equal(image, run.x[-100:])

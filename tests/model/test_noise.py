"""Noisy systems: their settings and data, their runs, and what is said of them."""

import json
import pickle
from fractions import Fraction

import numpy as np
import pytest

import dynsys
from dynsys.engine.arithmetic import draws
from dynsys.engine.tracing.tracer import trace
from dynsys.toolkit import is_noisy, row_losses

CURVATURES = [0.5, 1, 1.5, 5]
RANDOM = np.random.default_rng(0)
INPUTS = RANDOM.normal(size=(3000, 3))
LABELS = np.sign(INPUTS @ [1, -1, 0.5] + RANDOM.normal(size=3000))


@dynsys.loss(x0=1.0, data=CURVATURES)
def mixed(x, row):
    return row * np.sum(x**2) / 2


@dynsys.loss(x0=lambda data: np.zeros(data[0].shape[1]), data=(INPUTS, LABELS))
def classifier(x, row, *, ridge=0.01):
    inputs, label = row
    return np.log1p(np.exp(-label * (inputs @ x))) + ridge * (x @ x) / 2


@dynsys.discrete_map(x=[0.0, 0.0], y=0.0)
def wander(x, y, *, sigma=0.5):
    return x / 2 + sigma * dynsys.normal(x.shape), y / 2 + sigma * dynsys.uniform()


SYSTEMS = {
    "additive": lambda: dynsys.system("adam", loss="double-well", noise=0.1, noise_seed=3),
    "with": lambda: dynsys.system("heavy-ball", loss=mixed, batch_size=3, eta=0.05),
    "without": lambda: dynsys.system("gd", loss="least-squares", batch_size=5, replacement=False),
    "own": lambda: dynsys.system(wander, noise_seed=2**32 - 1),
}


def path(system, steps=20, **options):
    return dynsys.trajectory(system, steps=steps, **options).x.values


def test_additive_noise_is_the_generators_normal():
    x = np.ones(2)
    for t in range(1, 21):
        noise = np.array([draws.normal_at(5, t, 3 * k) for k in range(2)])
        x = x - 0.1 * (np.array([1, 2]) * x + 0.3 * noise)
    system = dynsys.system("gd", eta=0.1, curvature=[1, 2], noise=0.3, noise_seed=5)
    assert path(system)[-1] == pytest.approx(x, rel=1e-13)


def test_a_batch_is_the_mean_of_the_rows_that_are_drawn():
    x = np.zeros(3)
    for t in range(1, 21):
        rows = [int(draws.uniform_at(0, t, 3 * k + 1) * len(INPUTS)) for k in range(4)]
        signed = INPUTS[rows] * LABELS[rows, None]
        x = x - 0.1 * (0.01 * x - (signed / (1 + np.exp(signed @ x))[:, None]).mean(axis=0))
    run = dynsys.trajectory(dynsys.system("gd", loss=classifier, eta=0.1, batch_size=4), steps=20)
    assert run.x.values[-1] == pytest.approx(x, rel=1e-12)
    # The loss and w are those of all the rows.
    margins = LABELS * (INPUTS @ x)
    weights = 1 / (2 + 2 * np.cosh(margins))
    hessian = (INPUTS.T * weights) @ INPUTS / len(INPUTS) + 0.01 * np.eye(3)
    assert run.loss[-1] == pytest.approx(np.log1p(np.exp(-margins)).mean() + 0.005 * x @ x)
    assert run.w[-1] == pytest.approx(0.1 * np.linalg.eigvalsh(hessian)[-1])


@pytest.mark.parametrize("kind", SYSTEMS)
def test_a_run_is_a_function_of_its_seed(kind):
    system = SYSTEMS[kind]()
    whole = dynsys.trajectory(system, steps=20)
    assert path(system, digits=40) == pytest.approx(whole.x.values, rel=1e-11)
    assert whole.trusted_step == 20  # so the twin took the same draws
    init = {name: whole[name].values[7] for name in system.start} | {"t": 7}
    assert path(system, 13, init=init) == pytest.approx(whole.x.values[7:], rel=1e-12)
    assert not np.allclose(path(system.with_parameters({"noise_seed": 1})), whole.x.values)
    assert "noise_seed=" in whole.attrs["noise"]


def test_no_noise_and_a_whole_batch_are_the_deterministic_system():
    assert trace(dynsys.system("adam", noise=0)).program.draws is False
    whole = dynsys.system("gd", loss=mixed, batch_size=4, replacement=False)
    assert np.array_equal(path(whole), path(dynsys.system("gd", curvature=2)))
    assert not is_noisy(whole) and not is_noisy(dynsys.system(wander, sigma=0))
    assert path(dynsys.system(wander).without_noise()).tolist() == [[0, 0]] * 21
    assert dynsys.orbits(whole, period=1).sizes["orbit"] == 1


def test_the_calls_of_one_step_share_its_batch_and_its_noise():
    @dynsys.optimizer(gap=0.0, value=dynsys.scalar(0))
    def probe(grad, x, gap, value):
        return x, grad(3 * x) - grad(2 * x), grad.value(2 * x)

    run = dynsys.trajectory(dynsys.system(probe, loss=mixed, batch_size=1, noise=1), steps=60)
    assert set(run.value.values[1:] / 2) == set(CURVATURES)
    assert run.gap.values[1:] == pytest.approx(run.value.values[1:] / 2)


@pytest.mark.parametrize(("replacement", "share"), [(True, 1 / 2), (False, 1 / 3)])
def test_a_batchs_curvature_has_the_variance_of_its_kind(replacement, share):
    system = dynsys.system("gd", loss=mixed, eta=0.1, batch_size=2, replacement=replacement)
    run = dynsys.toolkit.follow_states(system, 20_000)
    drawn = (1 - run.states.factors()[1:, 0]) / 0.1
    assert drawn.mean() == pytest.approx(2, rel=0.02)
    assert drawn.var() == pytest.approx(share * np.var(CURVATURES), rel=0.03)


def test_many_rows_are_not_traced_one_by_one():
    system = dynsys.system("gd", loss="least-squares", rows=100_000, batch_size=2, eta=0.05)
    few = system.with_parameters({"rows": 50})
    assert len(trace(system).program.code) == len(trace(few).program.code)
    inputs, targets = system.data.table[:, :-1], system.data.table[:, -1]
    run = dynsys.trajectory(system, steps=500)
    assert run.loss[-1] == pytest.approx(np.mean((inputs @ run.x.values[-1] - targets) ** 2) / 2)
    assert run.w[-1] == pytest.approx(0.05 * np.linalg.eigvalsh(inputs.T @ inputs / 1e5)[-1])


def test_each_rows_loss_and_hessian():
    system = dynsys.system("gd", loss="least-squares", rows=5, dimension=2)
    inputs, targets = system.data.table[:, :-1], system.data.table[:, -1]
    rows = row_losses(system)
    assert rows.is_quadratic and not row_losses(dynsys.system("gd", loss=classifier)).is_quadratic
    assert rows.values([1, 2]) == pytest.approx((inputs @ [1, 2] - targets) ** 2 / 2)
    assert rows.hessians() == pytest.approx(inputs[:, :, None] * inputs[:, None])
    assert row_losses(dynsys.system("gd", loss=mixed)).exactly(2)[0].item() == Fraction(3, 2)


def test_data_is_read_in_each_form(tmp_path):
    inputs, targets = [[1, 2], [3, 0.5], [0, 1]], [1, 2, 3]
    table = np.column_stack([inputs, targets])
    np.save(tmp_path / "a.npy", table)
    np.savez(tmp_path / "a.npz", inputs, targets)
    np.savetxt(tmp_path / "a.csv", table, delimiter=",")
    forms = [table, table.tolist(), (inputs, np.array(targets)), list(zip(inputs, targets))]
    forms += ["[[1,2,1],[3,1/2,2],[0,1,3]]", "([[1,2],[3,0.5],[0,1]], [1,2,3])"]
    for data in [*forms, *tmp_path.iterdir()]:
        system = dynsys.system("gd", loss="least-squares", data=data, batch_size=2)
        assert np.array_equal(system.data.table, table) and system.dimension == 2
        recorded = json.loads(dynsys.trajectory(system, steps=1).attrs["parameters"])
        again = dynsys.system("gd", loss="least-squares", **recorded)
        assert np.array_equal(path(again, 3), path(system, 3))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"noise": -1}, r"noise must lie in \[0, inf\)"),
        ({"noise_seed": 0.5}, "whole number"),
        ({"batch_size": 0}, "batch_size must lie"),
        ({"batch_size": 5, "replacement": False}, "at most the data's 4 rows"),
        ({"batch_size": 1, "loss": "quartic"}, "mean over rows"),
        ({"data": [[1, 2], [3]]}, "different lengths"),
        ({"data": "[[1,2],[3]]"}, "different lengths"),
        ({"data": ([1, 2], [3])}, "equally many rows"),
        ({"data": [1, np.nan]}, "row 1 has nan"),
        ({"data": []}, "empty"),
        ({"data": "missing.csv"}, "cannot be read"),
    ],
)
def test_bad_input_gets_one_line(given, message):
    with pytest.raises(dynsys.InputError, match=message) as caught:
        dynsys.system("gd", **{"loss": mixed} | given)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("size", [1, 1e-30])
def test_numpys_generator_in_a_rule_is_refused_with_the_remedy(size):
    @dynsys.optimizer
    def shaken(grad, x):
        return x - grad(x) / 2 + size * np.random.normal(size=x.shape)

    with pytest.raises(dynsys.InputError, match=r"dynsys\.normal\(\)"):
        path(dynsys.system(shaken))


def test_a_rules_own_parameter_wins():
    @dynsys.optimizer
    def biased(grad, x, *, noise=0.0):
        return x - grad(x) / 2 + noise

    system = dynsys.system(biased, noise=-1)
    assert not is_noisy(system) and path(system, 1)[1] == -0.5


@pytest.mark.parametrize("name", ["orbits", "certificate", "cones", "formulas", "basins", "chaos"])
def test_what_is_about_a_deterministic_map_declines(name):
    for system in (SYSTEMS["with"](), SYSTEMS["additive"]()):
        with pytest.raises(dynsys.NotApplicable, match="without_noise"):
            getattr(dynsys, name)(system)


def test_each_proved_sentence_leaves_the_noise_out():
    @dynsys.optimizer
    def jittery(grad, x, *, eta=0.5):
        return x - 2 * eta * dynsys.uniform() * grad(x)

    for system in (SYSTEMS["with"](), dynsys.system(jittery, noise=0.1, noise_seed=1)):
        result = dynsys.stability(system, steps=50)
        sentences = [*dynsys.findings(result), *dynsys.overview(result)]
        proved = [text for basis, text in sentences if basis == "proved"]
        assert len(proved) == 3 and all("without its noise" in text for text in proved)
        assert all(check.holds for check in dynsys.verify(result))
        assert "certified contraction" not in dynsys.regimes(system, steps=50).label


def test_the_papers_bounds_are_not_given_for_a_noisy_adam():
    system = dynsys.system("adam", noise=1e-9)
    assert "bound" not in dynsys.passages(system, steps=50)
    assert "bound" in dynsys.passages(system.without_noise(), steps=50)


def test_the_exponent_of_sgd_is_the_mean_logarithm():
    found = dynsys.exponents(dynsys.system("gd", loss=mixed, eta=0.8, batch_size=1))
    expected = np.log(abs(1 - 0.8 * np.array(CURVATURES))).mean()
    assert abs(found.exponent - expected) < 4 * found.standard_error < 0.02


def test_a_program_carries_its_data_to_another_process():
    program = trace(SYSTEMS["with"]()).program
    (table,) = pickle.loads(pickle.dumps(program)).tables
    assert table.memory[1:].tolist() == CURVATURES and table.name in program.constants


def test_an_imported_optimizer_and_a_model_take_the_same_noise():
    torch = pytest.importorskip("torch")
    settings = {"noise": 0.1, "noise_seed": 4}
    expected = path(dynsys.system("gd", eta=0.1, curvature=[1, 1], **settings))[-1]
    imported = dynsys.system(torch.optim.SGD, lr=0.1, curvature=[1, 1], **settings)
    assert path(imported)[-1] == pytest.approx(expected, rel=1e-12)
    model = torch.nn.Linear(2, 1, bias=False).double()
    torch.nn.init.ones_(model.weight)
    loss = dynsys.torch_loss(model, lambda model: (model.weight**2).sum() / 2)
    run = dynsys.trajectory(dynsys.system("gd", loss=loss, eta=0.1, **settings), steps=20)
    assert run.final_x.values == pytest.approx(expected, rel=1e-12)
    with pytest.raises(dynsys.InputError, match="takes no batch_size"):
        dynsys.system("gd", loss=loss, batch_size=2)


def test_a_generator_of_the_users_own_is_refused_with_the_remedy():
    generator = np.random.default_rng(0)

    def kick():
        return generator.random() < 1e-9

    rules = [lambda grad, x: x - grad(x) + kick(), lambda grad, x: np.random.normal(x - grad(x))]
    for rule in rules:
        with pytest.raises(dynsys.InputError, match=r"dynsys\.normal"):
            dynsys.trajectory(dynsys.system(dynsys.optimizer(rule)), steps=2)


def test_data_is_never_misread(tmp_path):
    def table(data):
        return dynsys.system("gd", loss="least-squares", data=data).data.table.tolist()

    path = tmp_path / "rows.csv"
    path.write_text("1, 2\r\n3,4\r\n\r\n", encoding="utf-8-sig")
    assert table(path) == [[1, 2], [3, 4]]
    path.write_text("1,,3\n4,5,\n", encoding="utf-8")
    for data in (path, (np.eye(2), np.eye(2)), np.ma.masked_equal(np.eye(2), 0)):
        with pytest.raises(dynsys.InputError, match=r"cannot be read|one target|masked"):
            table(data)

"""PyTorch's optimizers as systems, against plain training loops."""

import itertools
import math
import pickle
import random
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from helpers import said, verified
from real_optimizers import LOSS, our_run, timm_optimizers, torch_run

import dynsys

torch = pytest.importorskip("torch")


def optimizer(step, **defaults):
    """A class whose step is `step(self, p, state, lr)`."""

    class Mine(torch.optim.Optimizer):
        def __init__(self, params, lr=0.05):
            super().__init__(params, {"lr": lr})
            vars(self).update({name: make() for name, make in defaults.items()})

        @torch.no_grad()
        def step(self, closure=None):
            with torch.enable_grad():
                closure()
            for group in self.param_groups:
                for p in group["params"]:
                    step(self, p, self.state[p], group["lr"])

    return Mine


def refusal(thing, **options):
    with pytest.raises(dynsys.InputError) as error:
        dynsys.system(thing, loss=LOSS, **options)
    return str(error.value)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("RAdam", {"lr": 0.05, "weight_decay": 0.1, "decoupled_weight_decay": True}),
        ("Adam", {"lr": 0.1, "betas": (0.5, 0.9), "amsgrad": True, "foreach": True}),
        ("NAdam", {"lr": 0.1, "weight_decay": 0.1}),
        ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.3}),
        ("Rprop", {"etas": (0.4, 1.3)}),
        ("Adafactor", {}),
    ],
)
def test_a_run_is_the_real_optimizers(kind, options):
    make = getattr(torch.optim, kind)
    found = our_run(dynsys.system(make, loss=LOSS, **options))
    assert np.max(abs(found - torch_run(make, **options))) < 1e-12


def test_an_instance_brings_its_present_settings():
    instance = torch.optim.AdamW(torch.nn.Linear(2, 2).parameters(), betas=(0.5, 0.9), amsgrad=True)
    torch.optim.lr_scheduler.ConstantLR(instance, 0.5)
    system = dynsys.system(instance, loss=LOSS, wd=0.2)
    expected = torch_run(
        torch.optim.AdamW, lr=5e-4, betas=(0.5, 0.9), amsgrad=True, weight_decay=0.2
    )
    assert np.max(abs(our_run(system) - expected)) < 1e-12
    assert "scheduler" in said(dynsys.trajectory(system, steps=2))


def test_groups_that_differ_are_refused():
    a, b = torch.nn.Linear(2, 2).parameters()
    assert "differ in lr" in refusal(torch.optim.SGD([{"params": [a], "lr": 1}, {"params": [b]}]))


def test_a_sweep_crosses_the_librarys_branches_on_parameters():
    """SGD has no buffer at its default momentum, and does not dampen without one."""
    system = dynsys.system(torch.optim.SGD, loss=LOSS, lr=0.1, dampening=0.5)
    over = {"momentum": [0, 0.5], "weight_decay": [0, 0.1]}
    found = dynsys.sweep(system, over, "last", steps=20, keep=1)["last"]
    for momentum, decay in itertools.product(*over.values()):
        options = {"momentum": momentum, "weight_decay": decay}
        expected = torch_run(torch.optim.SGD, 20, lr=0.1, dampening=0.5, **options)[-1, 0]
        assert found.sel(options).values.flat[0] == pytest.approx(expected, abs=1e-13)


def test_a_setting_that_changes_the_states_is_imported_again():
    plain = dynsys.system("torch.optim:Adam", curvature=2).starting_at({"x": 3})
    changed = plain.with_parameters({"amsgrad": "true", "eta": "1/3"})
    assert list(changed.start) == [*plain.start, "max_exp_avg_sq"]
    assert changed.start["x"] == 3 and changed.parameters["loss.curvature"] == 2
    assert changed.parameters["lr"] == Fraction(1, 3)


def test_ranges_are_those_that_the_library_checks():
    system = dynsys.system(torch.optim.Adam)
    assert str(system.variables["beta2"].range) == "[0, 1)"
    with pytest.raises(dynsys.InputError, match="must lie in"):
        system.with_parameters({"lr": -1})
    assert "Invalid beta" in refusal(torch.optim.Adam, beta1=1)
    assert "did you mean 'amsgrad'" in refusal(torch.optim.Adam, amsgard=True)


def test_a_cycle_is_the_catalogues_and_is_verified_without_the_library(folder):
    options = {"lr": 1, "betas": (0.5, 0.2), "eps": 0}
    found = dynsys.orbits(dynsys.system(torch.optim.Adam, **options), period=4)
    expected = dynsys.orbits(dynsys.system("adam", **options), period=4)
    assert found.period.values.tolist() == expected.period.values.tolist()
    np.testing.assert_allclose(found.x, expected.x, rtol=1e-12)
    assert verified(found)
    dynsys.save(found, folder / "cycles.nc")
    code = (
        "import sys; sys.modules['torch'] = None; import dynsys;"
        "checks = dynsys.verify(dynsys.load('cycles.nc'));"
        "assert checks and all(check.holds for check in checks)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=folder)


def test_the_source_is_a_rule_that_a_user_could_have_written(write):
    imported = dynsys.system(torch.optim.RAdam, loss=LOSS, lr=0.1)
    header = "from typing import Annotated\nimport numpy as np\nimport dynsys\n"
    write("rule.py", header + imported.definition.source)
    assert np.array_equal(our_run(dynsys.system("rule.py", loss=LOSS)), our_run(imported))


def test_the_library_is_left_as_it_was():
    def snapshot():
        modules = [module for name, module in sys.modules.items() if name.startswith("torch.optim")]
        return (
            [{name: id(value) for name, value in vars(module).items()} for module in modules],
            torch.get_default_dtype(),
            torch.is_grad_enabled(),
            torch.get_rng_state().tolist(),
            pickle.dumps((random.getstate(), np.random.get_state())),
        )

    dynsys.system(torch.optim.Adam)
    before = snapshot()
    dynsys.system(torch.optim.RAdam)
    refusal(torch.optim.LBFGS)
    refusal(optimizer(lambda self, p, state, lr: p.add_(torch.randn_like(p) * random.random())))
    assert snapshot() == before


def branching(self, p, state, lr):
    """Python's own numbers and functions, a view, a mask, and a late branch."""
    state["k"] = state.get("k", 0) + 1
    size = p.grad.norm().item()
    self.top = max(self.top, float(size))
    step = p.grad.clone()
    step[step.abs() > 0.3] = 0.1
    step[1:].mul_(math.sqrt(2 + math.cos(state["k"])))
    p.data = p.data - (lr if state["k"] <= 60 else lr / 3) * step / self.top


def test_python_code_is_followed_down_each_branch():
    make = optimizer(branching, top=float)
    found = our_run(dynsys.system(make, loss=LOSS), 80)
    assert np.max(abs(found - torch_run(make, 80))) < 1e-12


def caught(self, p, state, lr):
    try:
        scale = 1 / p.grad.abs().sum().item()
    except ZeroDivisionError:
        scale = 0.0
    p.add_(p.grad, alpha=-lr * scale)


def test_a_caught_division_by_zero_is_a_branch():
    system = dynsys.system(optimizer(caught)).starting_at({"x": 0})
    assert our_run(system, 2).tolist() == [0, 0]


def sorts(self, p, state, lr):
    p.sub_(lr * p.grad.sort().values)


def changes_phase(self, p, state, lr):
    state["k"] = state.get("k", 0) + 1
    p.sub_(p.grad, alpha=lr if self.phase == "early" else lr / 2)
    if state["k"] == 54_321:
        self.phase = "late"


def counts_unseen(self, p, state, lr):
    p.sub_(p.grad, alpha=lr if next(self.count) < 54_321 else 0)


def sees_the_trace(since):
    def step(self, p, state, lr):
        state["k"] = state.get("k", 0) + 1
        is_traced = type(p) is not torch.nn.Parameter
        p.sub_(p.grad, alpha=lr * (1.000001 if is_traced and state["k"] > since else 1))

    return optimizer(step)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (optimizer(sorts), "(`p.sub_(lr * p.grad.sort().values)`): torch.sort cannot be traced"),
        (optimizer(lambda self, p, state, lr: p.sub_(p.grad.half())), "float16"),
        (optimizer(lambda self, p, state, lr: p.add_(torch.rand_like(p))), "random"),
        (optimizer(lambda self, p, state, lr: p.mul_(1 - 1e-9 * random.random())), "random"),
        (optimizer(changes_phase, phase=lambda: "early"), "state phase is not a number"),
        (optimizer(counts_unseen, count=itertools.count), "state count is not a number"),
        (sees_the_trace(0), "differs from the real optimizer"),
        (sees_the_trace(500_000), "differs from the real optimizer"),
        (torch.optim.LBFGS, "lbfgs.py, line"),
        (torch.optim.SparseAdam, "dense gradients"),
    ],
)
def test_a_refusal_gives_its_reason(make, reason):
    assert reason in refusal(make)


def test_rounding_and_a_different_step_for_matrices_are_stated():
    def step(self, p, state, lr):
        p.sub_(p.grad.float() / p.dim(), alpha=lr)

    text = said(dynsys.trajectory(dynsys.system(optimizer(step), loss=LOSS), steps=2))
    assert "float32" in text and "what it does to a vector" in text


def test_a_model_takes_only_a_rule_that_does_not_see_its_tensors():
    batch = (torch.ones(3, 2), torch.zeros(3, 1))
    loss = dynsys.torch_loss(torch.nn.Linear(2, 1), torch.nn.MSELoss(), batch)
    runs = [
        dynsys.trajectory(dynsys.system(rule, loss=loss, lr=0.1), steps=5)
        for rule in (torch.optim.Adam, "torch-adam")
    ]
    np.testing.assert_allclose(runs[0].loss, runs[1].loss, rtol=1e-5)
    by_size = optimizer(lambda self, p, state, lr: p.sub_(p.grad, alpha=lr / p.numel()))
    for rule in (torch.optim.Adafactor, by_size):
        with pytest.raises(dynsys.InputError, match="split into tensors"):
            dynsys.system(rule, loss=loss)


def test_the_command_line_takes_a_module_and_a_name(cli):
    ran = cli("analyze --map torch.optim:RAdam -p betas=0.5,0.9 -a trajectory --steps 20")
    assert ran.exit_code == 0 and "torch.optim.RAdam" in ran.stdout
    assert "did you mean 'Adam'" in cli("analyze --map torch.optim:Adma").stderr
    assert "no_such_package is not installed" in cli("analyze --map no_such_package:Adam").stderr


def test_a_start_follows_the_parameter_that_sets_it():
    system = dynsys.system(torch.optim.Rprop, loss=LOSS).with_parameters({"lr": 0.1})
    assert np.max(abs(our_run(system) - torch_run(torch.optim.Rprop, lr=0.1))) < 1e-12


def test_a_given_buffer_acts_or_is_refused():
    system = dynsys.system(torch.optim.SGD, lr=0.1, momentum=0.9, dampening=0.5)
    assert our_run(system.starting_at({"momentum_buffer": 5}), 1) == pytest.approx(0.45)

    def step(self, p, state, lr):
        p.sub_(p.grad + state.get("last", p.grad), alpha=lr)
        state["last"] = p.grad.clone()

    system = dynsys.system(optimizer(step), lr=0.1)
    with pytest.raises(dynsys.InputError, match="makes its own last"):
        system.starting_at({"last": 5})
    assert our_run(system.starting_at({"last": 5, "t": 1}), 1) == pytest.approx(0.4)


class Rescaling(torch.optim.SGD):
    """Changes one argument, renames another, and sets a default of its parent."""

    def __init__(self, params, lr=0.1, warmup=10, **options):
        options.setdefault("momentum", 0.5)
        super().__init__(params, lr=lr / 2, weight_decay=0.1, **options)
        self.length, self.taken = warmup, 0

    def step(self, closure=None):
        closure()
        self.taken += 1
        for group in self.param_groups:
            group["params"][0].grad *= min(1, self.taken / self.length) * group.get("scale", 1)
        super().step()


def test_an_instance_is_what_its_constructor_made_of_the_arguments():
    def make(params):
        return Rescaling([{"params": params, "scale": 0.7}], 0.3, warmup=25, dampening=0.1)

    system = dynsys.system(make(list(torch.nn.Linear(1, 1).parameters())), loss=LOSS)
    assert np.max(abs(our_run(system) - torch_run(make))) < 1e-12
    assert "warmup" not in system.parameters
    assert np.max(abs(our_run(dynsys.system(Rescaling, loss=LOSS)) - torch_run(Rescaling))) < 1e-12


def test_the_users_own_objects_are_left_as_they_were():
    calls = 0
    totals = {"steps": 0}

    def warm():
        nonlocal calls
        calls += 1
        return min(1, calls / 20)

    def make(params, totals=totals, warm=warm):
        def step(self, p, state, lr):
            self.totals["steps"] += 1
            p.sub_(p.grad, alpha=lr * self.warm())

        return optimizer(step, totals=lambda: totals, warm=lambda: warm)(params)

    found = our_run(dynsys.system(make, loss=LOSS))
    assert type(calls) is int and calls == 0 and totals == {"steps": 0}
    assert np.max(abs(found - torch_run(make))) < 1e-12


def test_a_test_of_two_parameters_is_no_range():
    def make(params, momentum=0.5, dampening=0.0):
        if momentum > 0 and dampening > 0:
            raise ValueError("choose one")
        return torch.optim.SGD(params, momentum=momentum, dampening=dampening)

    assert dynsys.system(make).with_parameters({"momentum": 0, "dampening": 0.5})


def test_a_caught_error_is_a_branch_at_other_parameters_too():
    def step(self, p, state, lr):
        try:
            share = lr / lr + math.sqrt(lr - 0.01)
        except (ZeroDivisionError, ValueError):
            share = 0.25
        p.sub_(p.grad, alpha=share)

    system = dynsys.system(optimizer(step))
    assert [our_run(system.with_parameters({"lr": lr}), 1) for lr in (0, 0.005)] == [0.75, 0.75]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda self, p, state: state.update(z=p.data), "share its memory"),
        (lambda self, p, state: self.log.append(None), "state log"),
        (lambda self, p, state: setattr(p, "late", True), "state late"),
        (lambda self, p, state: setattr(self, "choose", self.zero_grad), "state choose"),
    ],
)
def test_state_that_first_changes_late_is_seen(change, reason):
    def step(self, p, state, lr):
        state["k"] = state.get("k", 0) + 1
        p.sub_(p.grad + state.setdefault("z", p.grad.clone()), alpha=lr)
        if state["k"] == 300:
            change(self, p, state)

    assert reason in refusal(optimizer(step, log=list, choose=lambda: None))


def test_pythons_max_passes_over_a_nan():
    def step(self, p, state, lr):
        estimate = (p.grad.sum() / p.grad.sum()).item()
        p.add_(max(lr, estimate * lr * 2))

    assert our_run(dynsys.system(optimizer(step)).starting_at({"x": 0}), 1) == 0.05


def test_how_a_step_is_computed_and_how_groups_are_written_change_nothing():
    a, b = torch.nn.Linear(2, 2).parameters()
    groups = [{"params": [a], "weight_decay": 0.0}, {"params": [b]}, {"params": [], "lr": 1}]
    system = dynsys.system(torch.optim.RAdam(groups, 0.01, foreach=True))
    assert dynsys.frozen_map(system).threshold == 3800


def test_a_projection_for_scale_free_rows_is_noticed():
    assert "matrix" in dynsys.system(timm_optimizers().AdamP).definition.notes[0]


def test_a_groups_value_does_not_reach_what_the_constructor_made():
    def make(params):
        return torch.optim.Adagrad([{"params": params, "initial_accumulator_value": 5.0}], 0.1)

    system = dynsys.system(make(list(torch.nn.Linear(1, 1).parameters())), loss=LOSS)
    assert np.max(abs(our_run(system) - torch_run(make))) < 1e-12

"""Random programs: the interpreter, compiled code and both arithmetics against plain NumPy."""

from fractions import Fraction

import numpy as np
import pytest

import dynsys
from dynsys.engine.arithmetic.operations import OPERATIONS, on_floats
from dynsys.engine.arithmetic.wide_arrays import narrow, pairs, widen
from dynsys.engine.kernels import eigenvalues, machine
from dynsys.engine.kernels.assembly import FORMS, assemble
from dynsys.engine.kernels.batches import batched_hessian
from dynsys.engine.kernels.eigenvalues import top_eigenvalues
from dynsys.engine.kernels.ensembles import Ensemble
from dynsys.engine.kernels.wide_orbits import blank, iterate
from dynsys.engine.tracing.derivatives import gradient
from dynsys.engine.tracing.program import record
from dynsys.engine.tracing.symbols import symbolic, symbols

SIZE = 4
EXACT = ["add", "sub", "mul", "mul", "add", "div", "neg", "abs", "min", "max", "lt", "keep", "sign"]
SHARED = [Fraction(3, 10), Fraction(-7, 10)]


def random_step(seed, further=0):
    """Its outputs may repeat, be constant, or be other states, which tests how rows are reused."""
    random = np.random.default_rng(seed)
    inputs = symbols(SIZE + 1)
    parameters = symbols(4)
    values = [*inputs, *parameters, 1, Fraction(1, 3), Fraction(1, 2)]
    for _ in range(random.integers(1, 60)):
        name = random.choice(EXACT)
        a, b = (values[-1 - min(random.geometric(0.15), len(values) - 1)] for _ in range(2))
        values.append(symbolic(name, a, abs(symbolic("neg", b)) + 1 if name == "div" else b))
    outputs = [values[k] for k in random.integers(len(values), size=SIZE + further)]
    return record(inputs, parameters, outputs)


def by_numpy(program, states, own, steps):
    step = program.bind(on_floats, [*own.T, *map(float, SHARED)])
    for t in range(8, 8 + steps):
        outputs = np.column_stack(np.broadcast_arrays(*step([*states.T, float(t)]), own[:, 0])[:-1])
        states = outputs[:, :SIZE]
    return outputs


@pytest.mark.parametrize("seed", range(60))
def test_every_kernel_gives_numpys_bits(seed, monkeypatch):
    if seed % 4 == 0:
        monkeypatch.setattr(machine, "WORTH_COMPILING", dict.fromkeys(machine.WORTH_COMPILING, 0))
    program = random_step(seed)
    states, own = np.split(np.random.default_rng(seed).normal(size=(70, SIZE + 2)), [SIZE], axis=1)
    expected = by_numpy(program, states, own, 2)
    ensemble = Ensemble(program, pairs(SHARED), SIZE, [dict.fromkeys(range(SIZE), 1)])
    found = widen(states)
    assert ensemble.advance(found, widen(own), 7, 2, 1, lambda _: None).all()
    np.testing.assert_array_equal(narrow(found), expected)
    for count in (1, 70):
        found = widen(states[:count])
        iterate(program, pairs(SHARED), found, 7, 2, own=widen(own[:count]))
        np.testing.assert_array_equal(narrow(found), expected[:count])


@pytest.mark.parametrize("seed", range(20))
def test_a_record_holds_the_states_and_the_further_outputs(seed):
    program = random_step(seed, further=3)
    state = np.array([[0.3, -1.1, 2.5, 0.7]])
    rows = blank(2, program)
    iterate(program, pairs([Fraction(2), Fraction(5), *SHARED]), widen(state), 7, 2, record=rows)
    first, second = (by_numpy(program, state, np.array([[2.0, 5.0]]), k)[0] for k in (1, 2))
    expected = [[*state[0], *first[SIZE:]], [*first[:SIZE], *second[SIZE:]]]
    np.testing.assert_array_equal(rows.floats(), expected)


@pytest.mark.parametrize("count", [1, 7, 8, 19])
@pytest.mark.parametrize("scale", [1, 1e-100, 1e-170, 1e-300])
def test_one_orbit_has_the_bits_of_a_block_in_and_out_of_range(count, scale):
    """From 1e-170 on, the squares underflow, and the step's try in float64 must be dropped."""
    inputs = symbols(count + 1)
    x = inputs[:count]
    program = record(inputs, [], np.sqrt(x * x) * np.exp(np.sin(np.roll(x, 1))) ** 1.3 / 7)
    start = scale * np.random.default_rng(count).uniform(0.5, 2, count)
    one, block = (widen(np.tile(start, (orbits, 1))) for orbits in (1, 5))
    for states in (one, block):
        assert (iterate(program, pairs([]), states, 0, 1) == 1).all()
    expected = start * np.exp(1.3 * np.sin(np.roll(start, 1))) / 7
    np.testing.assert_allclose(narrow(one)[0], expected, rtol=1e-14)
    for states in (one, block):
        iterate(program, pairs([]), states, 1, 400)
    np.testing.assert_array_equal(one[0], block[0])


@pytest.mark.parametrize("uses_t", [False, True])
def test_a_light_step_keeps_its_bits_in_registers(uses_t, monkeypatch):
    monkeypatch.setattr(machine, "WORTH_COMPILING", dict.fromkeys(machine.WORTH_COMPILING, 0))
    x, y, t = inputs = symbols(3)
    (a,) = own = symbols(1)
    program = record(inputs, own, [1 - a * x * x + y * 0.3, np.minimum(x, t) if uses_t else x])
    rates = np.linspace(1, 1.4, 70)
    found = widen(np.full((70, 2), 0.1))
    ensemble = Ensemble(program, pairs([]), 2, [])
    assert ensemble.advance(found, widen(rates[:, None]), 0, 50, 1, lambda _: None).all()
    x = y = 0.1
    for t in range(1, 51):
        x, y = 1 - rates * x * x + y * 0.3, np.minimum(x, t) if uses_t else x
    np.testing.assert_array_equal(narrow(found), np.column_stack([x, y]))


def test_a_matrix_product_is_one_line_a_term_and_needs_no_row_for_each():
    inputs = symbols(31)
    x = inputs[:30]
    factor = np.random.default_rng(0).normal(size=(30, 30))
    slope = gradient(x @ ((factor + factor.T) @ x) / 2, x)
    assembly = assemble(record(inputs, [], x - slope / 10), 30, 0)
    assert len(assembly.body) < 1.3 * 30**2 and assembly.rows <= 4 * 30


def test_the_interpreter_has_every_operation():
    assert set(OPERATIONS) <= {form.action for form in FORMS}


def test_a_program_is_compiled_only_once_its_steps_repay_that():
    def step(of, steps):
        return of.ready(machine.FLOAT_BLOCK, pairs(SHARED), steps).step

    own = machine.Machine(random_step(1), SIZE, 2)
    worth = machine.WORTH_COMPILING[machine.FLOAT_BLOCK]
    interpreter = step(own, worth // 2)
    assert interpreter is step(machine.Machine(random_step(2), SIZE, 2), 1)
    assert step(own, worth // 2) is not interpreter


@pytest.mark.parametrize("size", [1, 2, 3, 7, 40, 41])
def test_the_top_eigenvalue_is_lapacks(size, monkeypatch):
    monkeypatch.setattr(eigenvalues, "LARGEST", 40)
    matrices = np.random.default_rng(size).normal(size=(37, size, size))
    matrices += matrices.swapaxes(1, 2)
    matrices[1] *= 1e300 / size
    matrices[2] *= 1e-300
    matrices[3] = -np.diag(np.arange(1, size + 1))
    matrices[4] = 1
    matrices[5] = 0
    spectra = np.linalg.eigvalsh(matrices)
    matrices[6, -1, 0] = np.inf
    matrices[7, 0, 0] = np.nan
    errors = abs(top_eigenvalues(matrices) - spectra[:, -1])
    assert np.isnan(errors[6:8]).all()
    assert np.delete(errors <= 3e-14 * abs(spectra).max(axis=1), [6, 7]).all()


def test_hessians_are_the_closed_forms():
    def hessian(loss, values):
        x = symbols(2)
        parameters = symbols(1)
        value = loss(*x, *parameters)
        return batched_hessian(record(x, parameters, [value, *gradient(value, x)]), values)

    points = np.array([[0.5, -2.0], [3.0, 1.0]])
    coupled = hessian(lambda x, y, c: x**4 + c * x * y**2, [Fraction(3)])
    assert not coupled.is_diagonal and not coupled.is_constant
    assert coupled.at(points).tolist() == [[[3, -12], [-12, 3]], [[108, 6], [6, 18]]]
    apart = hessian(lambda x, y, c: x**2 + c * x * y - 2 * y**2, [Fraction(0)])
    assert apart.is_diagonal and apart.is_constant
    assert apart.at(points).tolist() == [[2, -4], [2, -4]]


def test_derivatives_survive_an_overflow_on_the_way():
    loss = dynsys.loss(x0=[1, 2])(lambda x: np.sum(np.log1p(np.exp(x + 800))) + x @ x / 2)
    system = dynsys.system("gd", loss=loss, eta=0.25)
    np.testing.assert_allclose(dynsys.trajectory(system, steps=3).w[1:], 0.25)
    np.testing.assert_allclose(dynsys.jacobian(system, [1, 2]), 0.75 * np.eye(2), atol=1e-12)

"""Every NumPy function that the tracer accepts has NumPy's own values, or is refused."""

import numpy as np
import pytest
import scipy.special
from helpers import descent

import dynsys
from dynsys.engine.tracing import numpy_functions
from dynsys.engine.tracing.numpy_functions import PASSED_THROUGH, UFUNCS

POINTS = [-2.5, -1.5, -1, -0.5, -0.25, 0, 0.25, 0.5, 1, 1.5, 3]
ON_MASKS = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert")


def traced_values(function, x, digits=None):
    """`function(x)` as one step of a rule computes it, with 7 where there is no finite value."""
    count = np.size(function(np.array(x, float)))

    def rule(grad, z):
        values = function(z[: len(x)])
        values = np.ravel(np.stack(values) if isinstance(values, tuple) else values) * 1.0
        values = np.where(np.isfinite(values), values, 7)
        return np.concatenate([grad(z)[: len(x)], values])

    start = [*x, *[0] * count]
    system = dynsys.system(dynsys.optimizer(rule), curvature=[1] * len(start))
    return dynsys.trajectory(system, steps=1, init={"z": start}, digits=digits).z[1, len(x) :]


def assert_agrees(function, x, digits=None):
    with np.errstate(all="ignore"):
        expected = np.ravel(function(np.array(x, float))) * 1.0
        found = traced_values(function, x, digits)
    np.testing.assert_allclose(found, np.where(np.isfinite(expected), expected, 7), 1e-13, 1e-15)


@pytest.mark.parametrize("digits", [None, 30])
@pytest.mark.parametrize("name", sorted(set(UFUNCS) - {"clip"}))
def test_ufuncs_on_every_pair_of_awkward_points(name, digits):
    ufunc = getattr(np, name, None) or getattr(scipy.special, name)

    def function(x):
        x = x > 0 if name in ON_MASKS else x
        return ufunc(x) if ufunc.nin == 1 else ufunc(x[:, None], x)

    assert_agrees(function, POINTS, digits)


def square(x):
    return x[:4].reshape(2, 2)


def filled_diagonal(x):
    matrix = square(x).copy()
    np.fill_diagonal(matrix, x[5])
    return matrix


OF_VECTORS = """shape ndim size copy ravel squeeze transpose atleast_1d atleast_2d atleast_3d flip
    diag diagflat real imag sum prod mean average var std max min amax amin ptp any all cumsum
    cumprod cumulative_sum cumulative_prod diff ediff1d trapezoid fix sinc round around nan_to_num
    count_nonzero zeros_like ones_like unstack""".split()  # noqa: SIM905
OF_MATRICES = "matrix_transpose fliplr flipud rot90 diagonal tril triu trace".split()  # noqa: SIM905
OF_PAIRS = """dot vdot inner outer kron cross matmul vecdot convolve correlate append polyval
    meshgrid broadcast_arrays""".split()  # noqa: SIM905
OF_LISTS = "concatenate stack hstack vstack dstack column_stack block".split()  # noqa: SIM905
CALLS = {
    **{name: lambda x, f=name: getattr(np, f)(x) for name in OF_VECTORS},
    **{name: lambda x, f=name: getattr(np, f)(square(x)) for name in OF_MATRICES},
    **{name: lambda x, f=name: getattr(np, f)(x[:3], x[3:]) for name in OF_PAIRS},
    **{name: lambda x, f=name: getattr(np, f)([x[:3], x[3:]]) for name in OF_LISTS},
    "reshape": lambda x: np.reshape(x, (2, 3), order="F"),
    "expand_dims": lambda x: np.expand_dims(x, 0),
    "swapaxes": lambda x: np.swapaxes(square(x), 0, 1),
    "moveaxis": lambda x: np.moveaxis(square(x), 0, 1),
    "rollaxis": lambda x: np.rollaxis(square(x), 1),
    "broadcast_to": lambda x: np.broadcast_to(x, (2, 6)),
    "insert": lambda x: np.insert(x, 2, 0.5),
    "delete": lambda x: np.delete(x, [0, 3]),
    "split": lambda x: np.split(x, 2)[1],
    "array_split": lambda x: np.array_split(x, 4)[1],
    "hsplit": lambda x: np.hsplit(square(x), 2)[1],
    "vsplit": lambda x: np.vsplit(square(x), 2)[1],
    "tile": lambda x: np.tile(x, 2),
    "repeat": lambda x: np.repeat(x[:2], [1, 3]),
    "resize": lambda x: np.resize(x, 9),
    "roll": lambda x: np.roll(x, -2),
    "take": lambda x: np.take(x, [7, 1], mode="wrap"),
    "take_along_axis": lambda x: np.take_along_axis(x, np.array([2, 0]), 0),
    "compress": lambda x: np.compress([True, False, True], x),
    "pad": lambda x: np.pad(x, 1) + np.pad(x, (2, 0), "edge") + np.pad(x, 1, "reflect"),
    "sliding_window_view": lambda x: np.lib.stride_tricks.sliding_window_view(x, 5),
    "fill_diagonal": filled_diagonal,
    "clip": lambda x: np.clip(x, -1, None) + np.clip(x, 1, -1) + x.clip(max=x[1]),
    "tensordot": lambda x: np.tensordot(square(x), square(x)),
    "einsum": lambda x: np.einsum("ij,j->i", square(x), x[4:]),
    "multi_dot": lambda x: np.linalg.multi_dot([square(x)] * 3),
    "matrix_power": lambda x: np.linalg.matrix_power(square(x), 3),
    "apply_along_axis": lambda x: np.apply_along_axis(np.cumsum, 0, square(x)),
    "where": lambda x: np.where(x, 1 / x, -1),
    "select": lambda x: np.select([x > 1, x > 0], [x, 2 * x], -1),
    "choose": lambda x: np.choose(1 * (x > 0) + (x > 1), [x, 5, -x]),
    "norm": lambda x: np.stack([np.linalg.norm(x, k) for k in (None, 0, 1, 3, np.inf, -np.inf)]),
    "vector_norm": lambda x: np.linalg.vector_norm(square(x), ord=1),
    "interp": lambda x: np.interp(x, [-1, 0, 2], [3, 1, 2]),
    "astype": lambda x: np.astype(x, int) + np.astype(x, bool),
    "full_like": lambda x: np.full_like(x, x[0]),
    "empty_like": lambda x: np.empty_like(x).shape,
}
OPTIONS = [
    lambda x: (x > 0.1) + (x < 0.3),
    lambda x: (x > 0.1) * 1.0 + (x < 0.3),
    lambda x: np.sum([x[0] > -9, x[1] > -9]) + sum(x > 0),
    lambda x: np.nan_to_num(x / abs(x)) + np.nan_to_num(1 / x, posinf=5),
    lambda x: np.divide(0.5, x, out=np.ones_like(x), where=x > 0.5),
    lambda x: np.sqrt(x) ** 2 + np.exp(np.log(x)),
    lambda x: x / x + 0 / x + (1 / x - 1 / x),
    lambda x: np.sqrt(x * x) + (x**2) ** 0.5 + (x**3) ** (1 / 3),
    lambda x: np.maximum(np.sqrt(x), 0) + np.fmax(np.sqrt(x), 0),
    lambda x: np.sum(square(x), axis=0, keepdims=True, initial=2),
    lambda x: np.var(x, ddof=1) + np.average(x, weights=np.arange(6)) + np.max(x, initial=9),
    lambda x: np.mean(x > 0) + np.round(x, 1) + x // 0.4 + x % -0.75,
    lambda x: np.linalg.norm(square(x), axis=1) + np.linalg.norm(square(x)),
    lambda x: np.maximum.accumulate(x) + np.add.outer(x, x)[1] + np.diff(x, prepend=1),
]
REFUSED = [
    lambda x: np.sum(x, where=x > 0),
    lambda x: np.sum(x, dtype=np.float32),
    lambda x: x.astype(np.float16),
    lambda x: np.linalg.norm(x[:, None] * x, 2),
    lambda x: np.interp(x, [0, 1], [0, 1], period=2),
    lambda x: np.median(x),
    lambda x: np.sort(x),
    lambda x: x[x > 0].sum(),
    lambda x: np.add.reduceat(x, [0]),
]


def test_no_accepted_function_goes_untested():
    assert set(CALLS) == PASSED_THROUGH | {f.__name__ for f in numpy_functions._FUNCTIONS}


@pytest.mark.parametrize(
    "function", [*CALLS.values(), *OPTIONS], ids=[*CALLS, *map(str, range(len(OPTIONS)))]
)
def test_functions_and_their_options(function):
    for digits in (None, 30):
        assert_agrees(function, [-1.5, 0.25, 0, 2.5, 0.75, -0.125], digits)


@pytest.mark.parametrize("function", REFUSED)
def test_what_is_not_implemented_is_refused_and_never_dropped(function):
    system = dynsys.system(descent(lambda g: 0.1 * function(g)), curvature=[1, 2])
    with pytest.raises(dynsys.InputError):
        dynsys.trajectory(system, steps=1)


def test_a_guarded_division_has_no_false_cycle():
    @dynsys.optimizer
    def clipped(grad, x):
        g = grad(x)
        scale = np.divide(0.5, abs(g), out=np.ones_like(g), where=abs(g) > 0.5)
        return x - 0.1 * (scale * g + 0.01 * x)

    run = dynsys.trajectory(dynsys.system(clipped), steps=2000)
    assert float(run.loss[-1]) == pytest.approx(1.114e-185, rel=1e-3)
    assert list(dynsys.orbits(dynsys.system(clipped), period=2).period) == [1]


def test_a_root_that_is_squared_again_still_has_no_value_below_0():
    system = dynsys.system(dynsys.discrete_map(x=0.5)(lambda x: np.sqrt(x) ** 2 / 2 - 1))
    assert dynsys.trajectory(system, steps=5).status == "undefined"
    assert not dynsys.orbits(system, period=1).sizes["orbit"]


def test_the_gradient_of_a_fractional_power_at_0():
    loss = dynsys.loss(x0=[0, 1])(lambda x: np.sum(abs(x) ** 2.5))
    run = dynsys.trajectory(dynsys.system("gd", loss=loss), steps=3)
    assert run.status == "ok" and list(run.x[1]) == [0, 0.75]


def test_a_rule_that_differs_from_its_trace_only_late_in_the_run_is_caught():
    def step(g):
        is_traced = g.dtype == object
        return g / 2 if is_traced or abs(g) > 1e-9 else g / 4

    with pytest.raises(dynsys.InputError, match="trace"):
        dynsys.trajectory(dynsys.system(descent(step)), steps=100)

"""What NumPy's functions do to traced numbers. A function or option not named here is refused."""

import functools
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from dynsys.engine.resources import require_room_to_trace
from dynsys.engine.tracing.symbols import Array, Scalar, Symbolic, is_mask, node_of, symbolic
from dynsys.model.errors import InputError
from dynsys.model.values import exact

LARGEST = np.finfo(float).max


def _where(condition: Symbolic, a: Symbolic, b: Symbolic) -> Symbolic:
    otherwise = symbolic("eq", condition, 0)
    return symbolic("add", symbolic("keep", condition, a), symbolic("keep", otherwise, b))


def _eighth_turn() -> Scalar:
    return symbolic("atan", 1)


def _atan2(y: Symbolic, x: Symbolic) -> Symbolic:
    steep = np.sign(y) * 2 * _eighth_turn() - np.arctan(x / y)
    turned = _where(x < 0, _where(y < 0, -4, 4) * _eighth_turn(), 0)
    return _where(abs(y) > abs(x), steep, _where(x == 0, y, np.arctan(y / x) + turned))


def _asinh(a: Symbolic) -> Symbolic:
    return np.log1p(a + a * a / (1 + np.sqrt(1 + a * a)))


def _rint(a: Symbolic) -> Symbolic:
    nearest = np.floor(a + 0.5)
    return nearest - (nearest == a + 0.5) * (nearest % 2)  # a half goes to the even side


def _primitive(name: str) -> Callable[..., Scalar]:
    return functools.partial(symbolic, name)


_SAME_NAME = ("add", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sign", "floor")
_PREDICATES: dict[str, Callable[..., Any]] = {
    "less": _primitive("lt"),
    "less_equal": _primitive("le"),
    "equal": _primitive("eq"),
    "greater": lambda a, b: symbolic("lt", b, a),
    "greater_equal": lambda a, b: symbolic("le", b, a),
    "not_equal": lambda a, b: symbolic("eq", a == b, 0),
    "isnan": lambda a: a != a,
    "isfinite": lambda a: 0 * a == 0,
    "isinf": lambda a: (a == a) & (0 * a != 0),
    "logical_not": lambda a: symbolic("eq", a, 0),
    "logical_and": lambda a, b: symbolic("min", a != 0, b != 0),
    "logical_or": lambda a, b: symbolic("max", a != 0, b != 0),
    "logical_xor": lambda a, b: (a != 0) != (b != 0),
}
_ON_MASKS_ONLY: dict[str, Callable[..., Any]] = {
    "bitwise_and": _primitive("min"),
    "bitwise_or": _primitive("max"),
    "bitwise_xor": operator.ne,
    "invert": lambda a: symbolic("eq", a, 0),
}
UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: _primitive(name) for name in _SAME_NAME},
    **_PREDICATES,
    **_ON_MASKS_ONLY,
    "subtract": _primitive("sub"),
    "multiply": _primitive("mul"),
    "divide": _primitive("div"),
    "negative": _primitive("neg"),
    "power": _primitive("pow"),
    "float_power": _primitive("pow"),
    "arctan": _primitive("atan"),
    "absolute": _primitive("abs"),
    "fabs": _primitive("abs"),
    "minimum": _primitive("min"),
    "maximum": _primitive("max"),
    "fmin": lambda a, b: _where(a == a, _where(b == b, np.minimum(a, b), a), b),
    "fmax": lambda a, b: _where(a == a, _where(b == b, np.maximum(a, b), a), b),
    "positive": lambda a: a,
    "conjugate": lambda a: a,
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "cbrt": lambda a: np.sign(a) * abs(a) ** Fraction(1, 3),
    "hypot": lambda a, b: np.sqrt(a * a + b * b),
    "exp2": lambda a: 2**a,
    "log2": lambda a: np.log(a) / symbolic("log", 2),
    "log10": lambda a: np.log(a) / symbolic("log", 10),
    "logaddexp": lambda a, b: _where(
        a < b, b + np.log1p(np.exp(a - b)), a + np.log1p(np.exp(b - a))
    ),
    "expit": lambda a: 1 / (1 + np.exp(-a)),
    "tan": lambda a: np.sin(a) / np.cos(a),
    "sinh": lambda a: (np.expm1(a) - np.expm1(-a)) / 2,
    "cosh": lambda a: (np.exp(a) + np.exp(-a)) / 2,
    "arcsin": lambda a: 2 * np.arctan(a / (1 + np.sqrt((1 - a) * (1 + a)))),
    "arccos": lambda a: 2 * np.arctan(np.sqrt((1 - a) / (1 + a))),
    "arctan2": _atan2,
    "arcsinh": lambda a: _where(a < 0, -_asinh(-a), _asinh(a)),
    "arccosh": lambda a: np.log(a + np.sqrt(a * a - 1)),
    "arctanh": lambda a: (np.log1p(a) - np.log1p(-a)) / 2,
    "ceil": lambda a: -np.floor(-a),
    "trunc": lambda a: np.sign(a) * np.floor(abs(a)),
    "rint": _rint,
    "floor_divide": lambda a, b: np.floor(a / b),
    "remainder": lambda a, b: a - b * np.floor(a / b),
    "fmod": lambda a, b: a - b * np.trunc(a / b),
    "copysign": lambda a, b: _where(b < 0, -abs(a), abs(a)),
    "heaviside": lambda a, at_zero: _where(a == 0, at_zero, (np.sign(a) + 1) / 2),
    "clip": lambda a, low, high: symbolic("min", symbolic("max", a, low), high),
}
_MASKS_STAY_MASKS = {"add", "multiply", "minimum", "maximum", "fmin", "fmax", "absolute", "clip"}
_IDENTITIES = {"add": 0, "multiply": 1, "logical_or": False, "logical_and": True}


def on_scalars(name: str, operands: Sequence[Symbolic], by_numpy: bool) -> Scalar:
    """A ufunc, or Python's operator of the same meaning, on single numbers."""
    masks = True
    is_numpy = by_numpy
    for operand in operands:
        is_numpy |= (
            operand.is_numpy if isinstance(operand, Scalar) else isinstance(operand, np.generic)
        )
        masks &= is_mask(operand)
    if name in _ON_MASKS_ONLY and not all(
        is_mask(operand) or (not isinstance(operand, Scalar) and operand in (0, 1))
        for operand in operands
    ):
        raise InputError("&, |, ^ and ~ can be traced only on comparisons; for t & 1 write t % 2")
    if masks and is_numpy and name in ("subtract", "negative"):
        raise InputError("NumPy cannot subtract or negate comparisons; multiply them by 1.0 first")
    stays_mask = masks and is_numpy and name in _MASKS_STAY_MASKS
    function = UFUNCS["maximum" if stays_mask and name == "add" else name]
    result = function(*(Scalar(node_of(operand)) for operand in operands))
    return Scalar(
        result.node, is_numpy, stays_mask or name in _PREDICATES or name in _ON_MASKS_ONLY
    )


def _plain(value: Symbolic) -> np.ndarray:
    return np.asarray(value, object)


def _traced(value: Symbolic) -> Symbolic:
    """Object arrays as traced ones. Masks that share an array with numbers become numbers."""
    if type(value) in (list, tuple):
        return type(value)(map(_traced, value))
    if not isinstance(value, np.ndarray) or value.dtype != object:
        return value.view(np.ndarray) if isinstance(value, Array) else value
    if not value.ndim:
        return value[()]
    if len(set(map(is_mask, value.flat))) > 1:
        return converted(value, float)
    return value.view(Array)


def _entrywise(function: Callable[..., Any], *operands: Symbolic) -> Symbolic:
    with np.errstate(all="ignore"):  # a constant NaN is no fault here
        return _traced(np.frompyfunc(function, len(operands), 1)(*map(_plain, operands)))


def converted(value: Symbolic, dtype: DTypeLike) -> Symbolic:
    """`value.astype(dtype)`."""
    kind = np.dtype(dtype)
    if kind == np.bool_:
        return _entrywise(lambda entry: entry if is_mask(entry) else entry != 0, value)
    if kind not in (np.float64, np.int64, object):
        raise InputError(f"{kind} cannot be traced; leave the numbers as they are")

    def number(entry: Symbolic) -> Scalar:
        plain: Any = Scalar(node_of(entry), is_numpy=True)
        return np.trunc(plain) if kind == np.int64 and not is_mask(entry) else plain

    return _entrywise(number, value)


def universal(ufunc: np.ufunc, method: str, inputs: tuple, options: dict[str, Any]) -> Symbolic:
    """A ufunc's call, or one of its methods such as `reduce`."""
    name = ufunc.__name__
    (out, *_) = options.pop("out", (None,))
    where = options.pop("where", True)
    dtype = options.pop("dtype", None)
    is_in_place = out is inputs[0]
    for harmless in ("casting", "subok", "order"):
        options.pop(harmless, None)
    is_logical = name in _PREDICATES and dtype is not None and np.dtype(dtype) == np.bool_
    if dtype is not None and np.dtype(dtype) not in (np.float64, object) and not is_logical:
        raise InputError(f"np.{name} cannot be traced with dtype={np.dtype(dtype)}")
    if where is not True and (method != "__call__" or out is None):
        raise InputError(f"np.{name} cannot be traced with `where=` here; use np.where")
    if method not in ("__call__", "outer", "reduce", "accumulate"):
        raise InputError(f"np.{name}.{method} cannot be traced")

    counts = method in ("reduce", "accumulate") and name in ("add", "multiply")
    if counts or (dtype is not None and not is_logical):
        inputs = tuple(converted(value, float) for value in inputs)
    elif method in ("reduce", "accumulate") and name in _PREDICATES:
        inputs = tuple(converted(value, bool) for value in inputs)
    operands = [_plain(value) for value in inputs]
    if method == "reduce" and name in _IDENTITIES and not operands[0].size:
        options.setdefault("initial", _IDENTITIES[name])
    if name in ("matmul", "vecdot", "matvec", "vecmat"):
        require_room_to_trace(2 * max(operand.size for operand in operands), "a product")
        result = ufunc(*operands, **options)
    elif name in UFUNCS:
        entrywise = np.frompyfunc(
            lambda *entries: on_scalars(name, entries, by_numpy=True), ufunc.nin, 1, identity=None
        )
        result = getattr(entrywise, method)(*operands, **options)
    else:
        raise InputError(f"np.{name} cannot be traced; write it with simpler functions")

    if where is not True:
        result = _choose(where, result, out)
    if out is None:
        return _traced(result)
    if out.dtype == object:
        out.view(Array)[...] = result
        return out
    if not is_in_place:
        raise InputError(
            f"np.{name} cannot write to an array of floats; make it with np.zeros_like(x)"
        )
    return _traced(result)  # `floats += traced` binds the name to this


def _choose(condition: Symbolic, a: Symbolic, b: Symbolic) -> Symbolic:
    def choose(condition: Symbolic, a: Symbolic, b: Symbolic) -> Scalar:
        return Scalar(_where(condition, a, b).node, True, is_mask(a) and is_mask(b))

    return _entrywise(choose, condition, a, b)


def _select(
    condlist: Sequence[Symbolic], choicelist: Sequence[Symbolic], default: Symbolic = 0
) -> Symbolic:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _choose(condition, choice, default)
    return default


def _norm(
    x: Symbolic, ord: Any = None, axis: int | tuple[int, ...] | None = None, keepdims: bool = False
) -> Symbolic:
    x = converted(np.atleast_1d(_plain(x)), float)
    options: dict[str, Any] = {"axis": axis, "keepdims": keepdims}
    is_matrix = x.ndim > 1 if axis is None else np.size(axis) > 1
    if ord is None or (isinstance(ord, str) and ord == "fro") or (not is_matrix and ord == 2):
        return np.sqrt(np.sum(x * x, **options))
    if is_matrix or isinstance(ord, str):
        raise InputError("only the Frobenius norm of a matrix can be traced")
    if ord in (np.inf, -np.inf):
        return (np.max if ord > 0 else np.min)(abs(x), **options)
    if ord == 0:
        return np.sum(x != 0, **options)
    power: Any = ord if isinstance(ord, Scalar) else exact(ord, "a norm's order")
    return np.sum(abs(x) ** power, **options) ** (1 / power)


def _nan_to_num(
    x: Symbolic,
    copy: bool = True,
    nan: Symbolic = 0.0,
    posinf: Symbolic = None,
    neginf: Symbolic = None,
) -> Symbolic:
    high = LARGEST if posinf is None else posinf
    low = -LARGEST if neginf is None else neginf
    result = _choose(np.isfinite(x), x, _choose(x == x, _choose(x > 0, high, low), nan))
    if not copy and isinstance(x, Array):
        x[...] = result
    return result


def _round(a: Symbolic, decimals: SupportsIndex = 0) -> Symbolic:
    scale = Fraction(10) ** operator.index(decimals)
    return np.rint(a * scale) / scale


def _full_like(
    a: Symbolic,
    fill_value: Symbolic,
    dtype: DTypeLike | None = None,
    *,
    shape: tuple[int, ...] | None = None,
) -> Symbolic:
    a = _plain(a)
    dtype = dtype or (bool if a.size and is_mask(a.flat[0]) else float)
    return converted(
        np.broadcast_to(_plain(fill_value), a.shape if shape is None else shape), dtype
    )


def _interp(x: Symbolic, xp: Symbolic, fp: Symbolic) -> Symbolic:
    value = fp[0]
    for left, right, low, high in zip(xp, xp[1:], fp, fp[1:]):
        share = (x - converted(left, float)) / (converted(right, float) - left)
        inside = low + share * (converted(high, float) - low)
        value = _choose(x < left, value, _choose(x < right, inside, high))
    return value


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: _choose,
    np.select: _select,
    np.choose: lambda a, choices: _select([a == k for k in range(len(choices))], choices, np.nan),
    np.linalg.norm: _norm,
    np.linalg.vector_norm: lambda x, *, axis=None, keepdims=False, ord=2: _norm(
        np.ravel(x) if axis is None and not keepdims else x, ord, axis, keepdims
    ),
    np.nan_to_num: _nan_to_num,
    np.round: _round,
    np.around: _round,
    np.interp: _interp,
    np.astype: converted,
    np.count_nonzero: lambda a, axis=None, **options: np.sum(a != 0, axis, **options),
    np.full_like: _full_like,
    np.zeros_like: lambda a, *args, **options: _full_like(a, 0, *args, **options),
    np.ones_like: lambda a, *args, **options: _full_like(a, 1, *args, **options),
    np.empty_like: lambda a, *args, **options: _full_like(a, np.nan, *args, **options),
}
# NumPy's own code is right for these: they move entries, or reach them only through the ufuncs.
PASSED_THROUGH = frozenset(
    """
    shape ndim size copy ravel reshape squeeze expand_dims transpose matrix_transpose swapaxes
    moveaxis rollaxis atleast_1d atleast_2d atleast_3d broadcast_to broadcast_arrays concatenate
    stack hstack vstack dstack column_stack block append insert delete split array_split hsplit
    vsplit unstack tile repeat resize roll flip fliplr flipud rot90 take take_along_axis compress
    pad diag diagflat diagonal tril triu meshgrid sliding_window_view fill_diagonal real imag
    sum prod mean average var std max min amax amin ptp any all cumsum cumprod cumulative_sum
    cumulative_prod diff ediff1d trace trapezoid clip fix sinc polyval
    dot vdot inner outer kron tensordot einsum cross matmul vecdot multi_dot matrix_power
    convolve correlate apply_along_axis
    """.split()  # noqa: SIM905
)


def array_function(function: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
    """Any of NumPy's functions that is not a ufunc."""
    if function in _FUNCTIONS:
        return _FUNCTIONS[function](*args, **kwargs)
    if function.__name__ not in PASSED_THROUGH:
        raise InputError(
            f"np.{function.__name__} cannot be traced; write it with simpler functions"
        )
    args = tuple(_plain(arg).view(Array) if isinstance(arg, Scalar) else arg for arg in args)
    return _traced(np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs))

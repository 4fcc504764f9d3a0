"""Functions of single entries that both libraries have, by their names in either and in `math`."""

import functools
from collections.abc import Callable

from dynsys.bridges.importing.terms import Operand, Term, apply, number, where

_AS_IN_NUMPY = """
    add subtract multiply divide negative sqrt exp exp2 expm1 log log1p log2 log10 sin cos tan sinh
    cosh tanh sign floor ceil trunc cbrt hypot minimum maximum fmin fmax remainder fmod floor_divide
    copysign logaddexp isnan isinf isfinite less less_equal greater greater_equal not_equal
    logical_and logical_or logical_not logical_xor arcsin arccos arctan arctan2 absolute
"""
_RENAMED = {
    "sub": "subtract", "mul": "multiply", "div": "divide", "true_divide": "divide",
    "neg": "negative", "pow": "power", "float_power": "power", "abs": "absolute",
    "fabs": "absolute", "sgn": "sign", "round": "rint", "asin": "arcsin", "acos": "arccos",
    "atan": "arctan", "atan2": "arctan2", "asinh": "arcsinh", "acosh": "arccosh",
    "atanh": "arctanh", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal",
    "eq": "equal", "ne": "not_equal", "is_finite": "isfinite",
}  # fmt: skip


def clipped(a: Operand, low: "Operand | None" = None, high: "Operand | None" = None) -> Term:
    a = number(a) if low is None else apply("maximum", a, low)
    return a if high is None else apply("minimum", a, high)


def nan_to_num(
    a: Term,
    nan: "Operand | None" = 0,
    posinf: "Operand | None" = None,
    neginf: "Operand | None" = None,
) -> Term:
    largest = 1.7976931348623157e308
    high = largest if posinf is None else posinf
    low = -largest if neginf is None else neginf
    otherwise = where(apply("isnan", a), nan or 0, where(apply("greater", a, 0), high, low))
    return where(apply("isfinite", a), a, otherwise)


def _sigmoid(a: Term) -> Term:
    return 1 / (apply("exp", -a) + 1)


ENTRYWISE: dict[str, Callable[..., Term]] = {
    **{name: functools.partial(apply, name) for name in _AS_IN_NUMPY.split()},
    **{name: functools.partial(apply, numpys) for name, numpys in _RENAMED.items()},
    "square": lambda a: a * a,
    "reciprocal": lambda a: 1 / a,
    "rsqrt": lambda a: 1 / apply("sqrt", a),
    "sigmoid": _sigmoid,
    "logistic": _sigmoid,
}

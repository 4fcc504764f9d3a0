"""The numbers that a rule receives while it is traced.

CasADi's own symbols give NaN for `math.sqrt` and broadcast unlike NumPy, so rules get these
wrappers. Constants become symbols too, named after their exact value: CasADi would fold them in
float64, which voids a proof.
"""

import functools
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from fractions import Fraction
from typing import Any

import casadi as ca
import numpy as np

from dynsys.engine.operations import OPERATIONS
from dynsys.model.errors import InputError
from dynsys.model.values import exact

LITERAL = "#"
LARGEST_EXPANDED_POWER = 64

# Gives a symbol's value if it depends on parameters alone, and None otherwise. The flag says
# whether the caller rounds that value.
on_concrete: ContextVar[Callable[["Scalar", bool], float | None]] = ContextVar(
    "on_concrete", default=lambda scalar, rounds: None
)


class Scalar:
    """One traced number."""

    __slots__ = ("sx",)
    shape, ndim, size, imag = (), 0, 1, 0

    def __init__(self, sx: ca.SX) -> None:
        self.sx = sx

    @property
    def real(self) -> "Scalar":
        return self

    def _value(self, complaint: str, rounds: bool = False) -> float:
        value = on_concrete.get()(self, rounds)
        if value is None:
            raise InputError(complaint)
        return value

    def __bool__(self) -> bool:
        return bool(
            self._value(
                "`if`, `and`, `max` and `min` cannot depend on the state or on t; "
                "use np.where(condition, a, b), &, np.maximum or np.minimum"
            )
        )

    def __float__(self) -> float:
        return self._value(
            "`math` functions, float() and float arrays cannot take the state or t; "
            "use NumPy's functions, such as np.sqrt, and build arrays with np.stack",
            rounds=True,
        )

    def __int__(self) -> int:
        return int(self._value("int() cannot take the state or t; use np.floor"))

    def __index__(self) -> int:
        value = self._value("a count or an index cannot depend on the state or on t")
        if value != int(value):
            raise InputError(f"a count must be a whole number, not {value}")
        return int(value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _universal(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _array_function(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        # NumPy calls methods by these names on the entries of an array made with np.array.
        if name in UFUNCS:
            return functools.partial(UFUNCS[name], self)
        if not name.startswith("_") and callable(getattr(np.ndarray, name, None)):
            return getattr(
                _plain(self).view(Array), name
            )  # .sum() and the like, as NumPy's scalars have
        raise AttributeError(f"a traced number has no attribute {name!r}")

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return "<traced>"


class Array(np.ndarray):
    """An array of traced numbers."""

    __array_ufunc__ = Scalar.__array_ufunc__  # type: ignore[assignment]
    __array_function__ = Scalar.__array_function__  # type: ignore[assignment]

    def __float__(self) -> float:
        return float(self.flat[0]) if self.size == 1 else super().__float__()

    def __bool__(self) -> bool:
        return bool(self.flat[0]) and super().__bool__()


def symbols(count: int, name: str = "s") -> Any:
    """A vector of fresh symbols."""
    return vector(Scalar(ca.SX.sym(f"{name}{i}")) for i in range(count))


def vector(entries: Iterable[Any]) -> Any:
    return np.fromiter(entries, object).view(Array)


def to_sx(value: Any) -> ca.SX:
    if isinstance(value, Scalar):
        return value.sx
    if isinstance(value, complex | np.complexfloating):
        raise InputError("complex numbers cannot be traced; make the two parts two states")
    return _literal(exact(value, "a constant in a rule"))


def column(entries: Iterable[Any]) -> ca.SX:
    return ca.vertcat(ca.SX(0, 1), *map(to_sx, entries))


@functools.cache
def _literal(value: Fraction) -> ca.SX:
    if value in (0, 1, -1):
        return ca.SX(int(value))
    return ca.SX.sym(f"{LITERAL}{value.numerator:x}/{value.denominator:x}")


def literals(expression: ca.SX) -> tuple[ca.SX, list[Fraction]]:
    """The constants in an expression: their symbols, and their values."""
    found = [symbol for symbol in ca.symvar(expression) if symbol.name().startswith(LITERAL)]
    values = [Fraction(*(int(part, 16) for part in s.name()[1:].split("/"))) for s in found]
    return ca.vertcat(ca.SX(0, 1), *found), values


def symbolic(name: str, a: Any, b: Any = None) -> Any:
    """The arithmetic that builds a graph."""
    if name == "const":
        return Scalar(to_sx(a))
    opcode, arity, _ = OPERATIONS[name]
    if arity == 1:
        return Scalar(ca.SX.unary(opcode, to_sx(a)))
    return Scalar(ca.SX.binary(opcode, to_sx(a), to_sx(b)))


def jacobian(outputs: Iterable[Any], inputs: Iterable[Scalar]) -> Any:
    """The matrix of exact derivatives."""
    return _matrix(ca.jacobian(column(outputs), column(inputs)))


def tangents(outputs: Iterable[Any], inputs: Iterable[Scalar], directions: np.ndarray) -> Any:
    """The Jacobian times each column of `directions`, without forming the Jacobian."""
    seeds = ca.horzcat(*(column(direction) for direction in directions.T))
    return _matrix(ca.jtimes(column(outputs), column(inputs), seeds))


def _matrix(matrix: ca.SX) -> Any:
    return vector(map(Scalar, ca.densify(matrix).T.nonzeros())).reshape(matrix.shape)


def _power(base: Any, power: Any) -> Any:
    if isinstance(power, Scalar):
        return symbolic("pow", base, power)
    power = exact(power, "a power")
    if power.denominator > 2 or abs(power) > LARGEST_EXPANDED_POWER:
        return symbolic("pow", base, power)
    if power < 0:
        return symbolic("div", 1, _power(base, -power))
    if power.denominator == 2:
        return _power(base, int(power)) * symbolic("sqrt", base)
    if power <= 1:
        return symbolic("mul", 1, base if power else 1)
    half = _power(base, power // 2)
    return half * half * (base if power % 2 else 1)


def _where(condition: Any, a: Any, b: Any) -> Any:
    if not isinstance(condition, Scalar):
        return a if condition else b
    return symbolic("keep", condition, a) + symbolic("keep", symbolic("eq", condition, 0), b)


def _atan2(y: Any, x: Any) -> Any:
    steep = np.sign(y) * (2 * _angle(1)) - _angle(x / y)
    turned = _where(x < 0, _where(y < 0, -4, 4) * _angle(1), 0)
    return _where(abs(y) > abs(x), steep, _angle(y / x) + turned)


def _angle(slope: Any) -> Any:
    # CasADi would fold atan(1) in float64, but not atan of a symbol that stands for 1.
    one = Scalar(ca.SX.sym(f"{LITERAL}1/1"))
    return symbolic("atan", slope if isinstance(slope, Scalar) else one)


def _primitive(name: str) -> Callable[..., Scalar]:
    return functools.partial(symbolic, name)


_SAME_NAME = ("add", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sign", "floor")
UFUNCS: dict[str, Callable[..., Any]] = {name: _primitive(name) for name in _SAME_NAME}
UFUNCS |= {
    ufunc: _primitive(name)
    for name, ufuncs in {
        "sub": "subtract",
        "mul": "multiply",
        "div": "divide",
        "neg": "negative",
        "atan": "arctan",
        "abs": "absolute fabs",
        "min": "minimum fmin bitwise_and",
        "max": "maximum fmax bitwise_or",
        "lt": "less",
        "le": "less_equal",
        "eq": "equal",
    }.items()
    for ufunc in ufuncs.split()
}
UFUNCS |= {
    "positive": lambda a: a,
    "conjugate": lambda a: a,
    "real": lambda a: a,
    "imag": lambda a: 0,
    "power": _power,
    "float_power": _power,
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
    "arcsin": lambda a: 2 * _angle(a / (1 + np.sqrt((1 - a) * (1 + a)))),
    "arccos": lambda a: 2 * _angle(np.sqrt((1 - a) / (1 + a))),
    "arctan2": _atan2,
    "arcsinh": lambda a: _where(a < 0, -_asinh(-a), _asinh(a)),
    "arccosh": lambda a: np.log(a + np.sqrt(a * a - 1)),
    "arctanh": lambda a: (np.log1p(a) - np.log1p(-a)) / 2,
    "ceil": lambda a: -np.floor(-a),
    "trunc": lambda a: np.sign(a) * np.floor(abs(a)),
    "floor_divide": lambda a, b: np.floor(a / b),
    "remainder": lambda a, b: a - b * np.floor(a / b),
    "fmod": lambda a, b: a - b * np.trunc(a / b),
    "copysign": lambda a, b: _where(b < 0, -abs(a), abs(a)),
    "heaviside": lambda a, at_zero: _where(a == 0, at_zero, a > 0),
    "clip": lambda a, low, high: symbolic("min", symbolic("max", a, low), high),
    "greater": lambda a, b: symbolic("lt", b, a),
    "greater_equal": lambda a, b: symbolic("le", b, a),
    "not_equal": lambda a, b: 1 - symbolic("eq", a, b),
    "invert": lambda a: symbolic("eq", a, 0),
    "logical_not": lambda a: symbolic("eq", a, 0),
    "logical_and": lambda a, b: symbolic("min", a != 0, b != 0),
    "logical_or": lambda a, b: symbolic("max", a != 0, b != 0),
}


def _asinh(a: Any) -> Any:
    return np.log1p(a + a * a / (1 + np.sqrt(1 + a * a)))


def _plain(value: Any) -> np.ndarray:
    return np.asarray(value, object)


def _wrapped(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.view(Array) if value.ndim else value[()]
    return type(value)(map(_wrapped, value)) if type(value) in (list, tuple) else value


def _universal(ufunc: np.ufunc, method: str, inputs: tuple, options: dict[str, Any]) -> Any:
    out = options.pop("out", (None,))[0]
    for ignored in ("dtype", "where", "casting", "subok"):
        options.pop(ignored, None)
    operands = [_plain(value) for value in inputs]
    if ufunc is np.matmul:
        result = np.matmul(*operands)
    elif ufunc.__name__ in UFUNCS:
        entrywise = np.frompyfunc(UFUNCS[ufunc.__name__], ufunc.nin, 1, identity=None)
        result = getattr(entrywise, method)(*operands, **options)
    else:
        raise InputError(f"{ufunc.__name__} cannot be traced; write it with simpler functions")
    if out is None or out.dtype != object:
        return _wrapped(result)
    out[...] = result
    return out


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x, options = _wrapped(np.atleast_1d(_plain(x))), {"axis": axis, "keepdims": keepdims}
    if ord in (None, "fro"):
        return abs(x).sum(**options) if x.size == 1 else np.sqrt(np.sum(x * x, **options))
    if x.ndim > 1 and axis is None:
        raise InputError("only the Frobenius norm of a matrix can be traced")
    if ord == np.inf:
        return np.max(abs(x), **options)
    return (
        _norm(x, None, **options)
        if ord == 2
        else np.sum(abs(x) ** ord, **options) ** (1 / exact(ord))
    )


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: lambda *args: np.frompyfunc(_where, 3, 1)(*map(_plain, args)),
    np.linalg.norm: _norm,
}


def _array_function(function: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
    if function in _FUNCTIONS:
        return _wrapped(_FUNCTIONS[function](*args, **kwargs))
    args = tuple(_plain(arg).view(Array) if isinstance(arg, Scalar) else arg for arg in args)
    return _wrapped(np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs))


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        operands = operands[::-1] if reflected else operands
        if any(isinstance(operand, np.ndarray | list | tuple) for operand in operands):
            return _universal(ufunc, "__call__", operands, {})
        return UFUNCS[ufunc.__name__](*operands)

    return method


_BINARY = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power,
    "floordiv": np.floor_divide, "mod": np.remainder, "and": np.bitwise_and, "or": np.bitwise_or,
}  # fmt: skip
_OTHERS = {
    "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert, "lt": np.less,
    "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal,
    "ne": np.not_equal,
}  # fmt: skip
for _name, _ufunc in (_BINARY | _OTHERS).items():
    setattr(Scalar, f"__{_name}__", _operator(_ufunc))
for _name, _ufunc in _BINARY.items():
    setattr(Scalar, f"__r{_name}__", _operator(_ufunc, reflected=True))

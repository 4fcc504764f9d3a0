"""The numbers that a rule receives while it is traced, and the arrays that hold them."""

import functools
import math
import sys
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from fractions import Fraction
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from dynsys.engine.tracing import expressions
from dynsys.engine.tracing.expressions import Node
from dynsys.model.errors import InputError
from dynsys.model.values import exact

Symbolic: TypeAlias = Any  # a Scalar, a Node, or a plain number that stands for a constant
Symbols: TypeAlias = Any  # an Array of Scalars; NumPy's stubs cannot follow object arrays
NO_INDEX = "a count or an index cannot depend on the state or on t; use np.where or np.choose"


def _refuse(node: Node, complaint: str, rounds: bool) -> Fraction:
    raise InputError(complaint)


# Gives a node's value if it depends on parameters alone, and otherwise raises the complaint. The
# flag says whether the caller rounds that value.
on_concrete: ContextVar[Callable[[Node, str, bool], Fraction]] = ContextVar(
    "on_concrete", default=_refuse
)


class Scalar:
    """One traced number.

    A comparison gives a mask. Two of NumPy's masks add up to `or`, and two of Python's to a
    count, so a scalar also knows which of the two it stands for.
    """

    __slots__ = ("is_mask", "is_numpy", "node")
    shape = ()
    ndim = 0
    size = 1
    imag = 0

    def __init__(self, node: Node, is_numpy: bool = False, is_mask: bool = False) -> None:
        self.node = node
        self.is_numpy = is_numpy
        self.is_mask = is_mask

    @property
    def real(self) -> "Scalar":
        return self

    def _value(self, complaint: str, rounds: bool = False) -> Fraction:
        if self.node.name == "const" and not rounds:
            assert self.node.value is not None
            return self.node.value
        return on_concrete.get()(self.node, complaint, rounds)

    def __bool__(self) -> bool:
        return bool(
            self._value(
                "`if`, `and`, `max` and `min` cannot depend on the state or on t; "
                "use np.where(condition, a, b), &, np.maximum or np.minimum"
            )
        )

    def __float__(self) -> float:
        complaint = (
            "`math` functions, float() and float arrays cannot take the state or t; "
            "use NumPy's functions, such as np.sqrt, and build arrays with np.stack"
        )
        return float(self._value(complaint, rounds=True))

    def __int__(self) -> int:
        return int(self._value("int() cannot take the state or t; use np.floor"))

    def __index__(self) -> int:
        value = self._value(NO_INDEX)
        if value.denominator != 1:
            raise InputError(f"a count must be a whole number, not {float(value)}")
        return int(value)

    def __hash__(self) -> int:
        return hash(
            float(self._value("a set or a dict cannot look up the state or t; use np.where"))
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _numpy().universal(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _numpy().array_function(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        # NumPy calls methods by these names on the entries of an array made with np.array.
        if name in _numpy().UFUNCS:
            return lambda *others: _numpy().on_scalars(name, (self, *others), by_numpy=True)
        if not name.startswith("_") and callable(getattr(np.ndarray, name, None)):
            return getattr(np.asarray(self, object).view(Array), name)  # as NumPy's scalars have
        raise AttributeError(f"a traced number has no attribute {name!r}")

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

    def __setitem__(self, index: Any, value: Symbolic) -> None:
        holds_masks = bool(self.size) and is_mask(self.flat[0])
        super().__setitem__(index, _numpy().converted(value, bool if holds_masks else float))

    def astype(self, dtype: Any, *_: Any, **__: Any) -> Symbols:
        return _numpy().converted(self, dtype)

    def round(self, decimals: int = 0) -> Symbols:  # type: ignore[override]
        return np.round(self, decimals)


@functools.cache
def _numpy() -> ModuleType:
    from dynsys.engine.tracing import numpy_functions

    return numpy_functions


def symbols(count: int, *, total: bool = True) -> Symbols:
    """A vector of fresh symbols. Unless `total`, they may stand for NaN."""
    return wrapped(expressions.leaf(total=total) for _ in range(count))


def wrapped(nodes: Iterable[Node]) -> Symbols:
    return vector(Scalar(node, is_numpy=True) for node in nodes)


def vector(entries: Iterable[Symbolic]) -> Symbols:
    return np.fromiter(entries, object).view(Array)


def is_mask(value: object) -> bool:
    return value.is_mask if isinstance(value, Scalar) else isinstance(value, bool | np.bool_)


def node_of(value: Symbolic) -> Node:
    if isinstance(value, Scalar):
        return value.node
    if isinstance(value, Node):
        return value
    if isinstance(value, np.ndarray) and value.dtype == object and not value.ndim:
        return node_of(value[()])
    if isinstance(value, complex | np.complexfloating):
        raise InputError("complex numbers cannot be traced; make the two parts two states")
    if isinstance(value, float | np.floating) and not math.isfinite(value):
        infinite = expressions.INFINITY if value > 0 else expressions.MINUS_INFINITY
        return expressions.UNDEFINED if math.isnan(value) else infinite
    return expressions.constant(exact(value, "a constant in a rule"))


def symbolic(name: str, a: Symbolic, b: Symbolic = 0) -> Scalar:
    """A primitive operation on scalars or constants."""
    return Scalar(expressions.apply(name, node_of(a), node_of(b)))


def is_zero(value: Symbolic) -> bool:
    """Whether it is the constant 0, whatever the symbols stand for."""
    return node_of(value).equals(0)


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[..., Symbolic]:
    def method(*operands: Symbolic) -> Symbolic:
        operands = operands[::-1] if reflected else operands
        if any(isinstance(operand, np.ndarray | list | tuple) for operand in operands):
            return _numpy().universal(ufunc, "__call__", operands, {})
        # np.sum([a > 0, b > 0]) reaches a scalar only as `+`, called from NumPy's own code.
        is_sum = ufunc is np.add and all(map(is_mask, operands))
        if is_sum and sys._getframe(1).f_globals.get("__name__", "").startswith("numpy."):
            return _numpy().converted(operands[0], float) + operands[1]
        return _numpy().on_scalars(ufunc.__name__, operands, by_numpy=False)

    return method


_BINARY = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power,
    "floordiv": np.floor_divide, "mod": np.remainder, "and": np.bitwise_and, "or": np.bitwise_or,
    "xor": np.bitwise_xor,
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

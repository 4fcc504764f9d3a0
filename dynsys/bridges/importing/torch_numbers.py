"""Traced values that pass for Python's floats inside a PyTorch optimizer."""

import builtins
import dis
import functools
import itertools
import math
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from dynsys.bridges.importing import terms
from dynsys.bridges.importing.branches import decide
from dynsys.bridges.importing.elementary import ENTRYWISE
from dynsys.bridges.importing.refusals import NeedsValues, Untraceable
from dynsys.bridges.importing.terms import Term

_MISSING = object()


class Number:
    """A hyperparameter, a count, or what `item()` gives.

    It is no subclass of float, since compiled code would then read its value unseen.
    """

    def __init__(self, term: Term) -> None:
        self.term = term

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override]
        return float

    @classmethod
    def __torch_function__(cls, *_: object, **__: object) -> NoReturn:
        """PyTorch accepts an object with this method as `alpha=`. The active mode answers first."""
        raise Untraceable("a traced number was used after its step")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        function = ENTRYWISE.get({"power": "pow"}.get(ufunc.__name__, ufunc.__name__))
        if function is None or method != "__call__" or options or any(map(np.ndim, inputs)):
            raise Untraceable(f"np.{ufunc.__name__} cannot be traced")
        return as_number(function(*map(term_of, inputs)))

    ndim = 0

    def __bool__(self) -> bool:
        return decide(self.term)

    def __float__(self) -> float:
        return float(known_value(self.term, "a conversion to a float"))

    def __int__(self) -> int:
        return int(known_value(self.term, "a conversion to an int"))

    def __index__(self) -> int:
        return int(known_value(self.term, "a count or an index"))

    def __hash__(self) -> int:
        return hash(float(known_value(self.term, "a key of a dict or a set")))

    def __round__(self, digits: int = 0) -> Any:
        return as_number(terms.apply("rint", self.term * 10**digits) / 10**digits)

    def __truediv__(self, other: Any) -> Any:
        return _quotient(self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return _quotient(other, self)

    def __deepcopy__(self, memo: object) -> "Number":
        return self

    def __reduce_ex__(self, protocol: object) -> tuple:
        return Number, (self.term,)

    def __format__(self, specification: str) -> str:
        return format(float(self.term.sample), specification)


def is_traced(value: object) -> bool:
    return type(value) is Number


def is_number(value: object) -> bool:
    return isinstance(value, int | float | np.number | np.bool_)


def term_of(value: Any) -> Term:
    return value.term if is_traced(value) else terms.term(value)


def as_number(term: Term) -> Any:
    return term.sample.item() if term.is_constant else Number(term)


def known_value(term: Term, use: str) -> np.ndarray:
    if term.is_constant:
        return term.sample
    if term.is_fixed:
        raise NeedsValues(leaf.detail for leaf in term.leaves)
    raise Untraceable(f"{use} cannot depend on the state or on the step's number")


def _quotient(a: Any, b: Any) -> Any:
    if not (is_number(a) and is_number(b)):
        return NotImplemented
    if _is_caught("ZeroDivisionError", "ArithmeticError") and not decide(term_of(b)):
        raise ZeroDivisionError
    return as_number(term_of(a) / term_of(b))


def _is_caught(*errors: str) -> bool:
    """Whether the optimizer's code is inside a `try`, in a function that names such an error."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    theirs = itertools.dropwhile(_is_ours, frames)
    return any(
        {*errors, "Exception"}.intersection(frame.f_code.co_names)
        and any(start <= frame.f_lasti < end for start, end in _guarded(frame.f_code))
        for frame in itertools.takewhile(lambda frame: not _is_ours(frame), theirs)
    )


def _is_ours(frame: types.FrameType) -> bool:
    return frame.f_globals.get("__package__") == __package__


@functools.lru_cache(maxsize=64)
def _guarded(code: types.CodeType) -> list[tuple[int, int]]:
    """The spans of code whose errors go to an `except`, and not only to the exit of a `with`."""
    steps = list(dis.get_instructions(code))
    following = {step.offset: after.opname for step, after in itertools.pairwise(steps)}
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    return [(e.start, e.end) for e in entries if following.get(e.target) != "WITH_EXCEPT_START"]


def _within_domain(a: Term, relation: str) -> Term:
    """`math` raises an error where NumPy gives NaN."""
    if _is_caught("ValueError") and not decide(terms.apply(relation, a, 0)):
        raise ValueError("math domain error")
    return a


def _operator(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if not all(map(is_number, operands)):
            return NotImplemented
        ordered = reversed(operands) if is_reflected else operands
        return as_number(ENTRYWISE[name](*map(term_of, ordered)))

    return method


BINARY = {
    "add": "add", "sub": "sub", "mul": "mul", "pow": "pow", "floordiv": "floor_divide",
    "mod": "remainder", "and": "logical_and", "or": "logical_or", "xor": "logical_xor",
}  # fmt: skip
for _dunder, _name in BINARY.items():
    setattr(Number, f"__{_dunder}__", _operator(_name))
    setattr(Number, f"__r{_dunder}__", _operator(_name, is_reflected=True))
for _name in ("neg", "abs", "floor", "ceil", "trunc", "lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Number, f"__{_name}__", _operator(_name))


def _scalar(value: Any) -> Any:
    """A traced tensor of one entry as a number, which is how Python's functions read it."""
    return value.item() if hasattr(type(value), "term") and value.numel() == 1 else value


def _tracing(plain: Callable[..., Any], traced: Callable[..., Term]) -> Callable[..., Any]:
    def function(*arguments: Any, **options: Any) -> Any:
        numbers = list(map(_scalar, arguments))
        if options or not any(map(is_traced, numbers)):
            return plain(*arguments, **options)
        return as_number(traced(*map(term_of, numbers)))

    return function


def _extreme(plain: Callable[..., Any], name: str) -> Callable[..., Any]:
    """`max` or `min` without a branch."""

    def extreme(a: Term, b: Term) -> Term:
        """Python passes over a NaN that is not first, as the 0/0 of a first estimate may be."""
        quotients = (each for each in terms.below([b]) if each.kind == "divide")
        leaves = {leaf for each in quotients for leaf in each.operands[1].leaves}
        found = ENTRYWISE[name](a, b)
        may_be_nan = any(leaf.kind == "state" for leaf in leaves)
        return terms.where(terms.apply("isnan", b), a, found) if may_be_nan else found

    def function(*arguments: Any, **options: Any) -> Any:
        entries = list(arguments[0]) if len(arguments) == 1 else arguments
        tensors = [entry for entry in entries if _scalar(entry) is not entry]
        if options or not (tensors or any(map(is_traced, entries))):
            return plain(entries, **options)
        found = functools.reduce(extreme, (term_of(_scalar(entry)) for entry in entries))
        return tensors[0].new_tensor(Number(found)) if tensors else as_number(found)

    return function


def _conversion(kind: type, traced: Callable[[Term], Term]) -> type:
    """`float` or `int`, which `isinstance` must still understand."""
    convert = _tracing(kind, traced)
    methods = {
        "__call__": lambda _, *arguments, **options: convert(*arguments, **options),
        "__instancecheck__": lambda _, value: isinstance(value, kind),
        "__subclasscheck__": lambda _, other: issubclass(other, kind),
    }
    return type("Conversion", (type,), methods)(kind.__name__, (kind,), {})


def _root(a: Term) -> Term:
    return terms.apply("sqrt", _within_domain(a, "greater_equal"))


def _logarithm(a: Term, base: Term | None = None) -> Term:
    return terms.apply("log", _within_domain(a, "greater")) / (
        1 if base is None else terms.apply("log", base)
    )


_MATH = {
    name: _tracing(getattr(math, name), function)
    for name, function in (ENTRYWISE | {"log": _logarithm, "sqrt": _root}).items()
    if hasattr(math, name) and name != "remainder"
}
_BUILT_IN = {
    "max": _extreme(builtins.max, "maximum"),
    "min": _extreme(builtins.min, "minimum"),
    "float": _conversion(float, terms.number),
    "int": _conversion(int, ENTRYWISE["trunc"]),
}
_STAND_INS = {id(getattr(math, name)): function for name, function in _MATH.items()}
_STAND_INS[id(math)] = types.SimpleNamespace(**(vars(math) | _MATH))  # type: ignore[assignment]


@contextmanager
def shadowed(namespaces: Iterable[dict[str, Any]]) -> Iterator[None]:
    """Lets `math`, `max`, `min`, `float` and `int` take traced numbers in these modules.

    The stand-ins treat other values as the real ones do, so other threads see no change.
    """
    changes = []
    for namespace in namespaces:
        new = {name: each for name, each in _BUILT_IN.items() if name not in namespace}
        new |= {name: _STAND_INS[id(v)] for name, v in namespace.items() if id(v) in _STAND_INS}
        changes += [(namespace, name, namespace.get(name, _MISSING)) for name in new]
        namespace.update(new)
    try:
        yield
    finally:
        for namespace, name, old in changes:
            if old is _MISSING:
                del namespace[name]
            else:
                namespace[name] = old

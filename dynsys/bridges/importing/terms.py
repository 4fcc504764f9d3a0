"""Another library's step as a graph of NumPy operations on whole arrays.

Equal terms are one object. Each holds a sample of its value, which gives its shape and says which
way a branch goes at the given parameters.
"""

import functools
import itertools
import operator
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from dynsys.engine.tracing.array_terms import terms_below as below

Shape: TypeAlias = tuple[int, ...]
Operand: TypeAlias = "Term | ArrayLike"
Role: TypeAlias = Literal["parameter", "state", "time"]

REDUCTIONS = ("sum", "prod", "max", "min")
_births = itertools.count()
_known: "weakref.WeakValueDictionary[Hashable, Term]" = weakref.WeakValueDictionary()


class Term:
    """A leaf, whose `kind` is its role; a "constant"; or an operation, by its name in NumPy."""

    def __init__(
        self, kind: str, operands: tuple["Term", ...], detail: Any, sample: ArrayLike
    ) -> None:
        self.kind = kind
        self.operands = operands
        self.detail = detail  # a leaf's name, a reduction's axes, or the positions that are taken
        self.sample = np.asarray(sample)
        self.leaves: frozenset[Term] = frozenset().union(*(each.leaves for each in operands))
        self.birth = next(_births)  # operands are always older

    @property
    def shape(self) -> Shape:
        return self.sample.shape

    @property
    def size(self) -> int:
        return self.sample.size

    @property
    def is_mask(self) -> bool:
        return self.sample.dtype == bool

    @property
    def is_constant(self) -> bool:
        return not self.leaves

    @property
    def is_fixed(self) -> bool:
        """Whether it is the same at every step, since it depends on parameters alone."""
        return all(each.kind == "parameter" for each in self.leaves)

    @property
    def core(self) -> "Term":
        """The term before it was broadcast."""
        return self.operands[0] if self.kind == "broadcast" else self

    def equals(self, number: float) -> bool:
        return self.is_constant and bool(np.all(self.sample == number))

    def __add__(self, other: Operand) -> "Term":
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> "Term":
        return apply("subtract", self, other)

    def __rsub__(self, other: Operand) -> "Term":
        return apply("subtract", other, self)

    def __mul__(self, other: Operand) -> "Term":
        return apply("multiply", self, other)

    def __truediv__(self, other: Operand) -> "Term":
        return apply("divide", self, other)

    def __rtruediv__(self, other: Operand) -> "Term":
        return apply("divide", other, self)

    def __pow__(self, other: Operand) -> "Term":
        return apply("power", self, other)

    def __neg__(self) -> "Term":
        return apply("negative", self)


def leaf(role: Role, name: str, sample: ArrayLike) -> Term:
    made = Term(role, (), name, np.asarray(sample, float))
    made.leaves = frozenset([made])
    return made


def term(value: Operand) -> Term:
    """A term as it is, and numbers as a constant."""
    if isinstance(value, Term):
        return value
    entries = np.asarray(value)
    entries = np.array(entries if entries.dtype == bool else entries.astype(float) + 0.0)
    if entries.ndim and entries.size and np.all(entries == entries.flat[0]):
        return broadcast(term(entries.flat[0]), entries.shape)
    key = ("constant", entries.dtype.kind, entries.shape, entries.tobytes())
    return _known.setdefault(key, Term("constant", (), None, entries))


def _made(kind: str, operands: Sequence[Term], detail: Any, compute: Callable[..., Any]) -> Term:
    key = (kind, *(each.birth for each in operands), _hashable(detail))
    if (known := _known.get(key)) is not None:
        return known
    with np.errstate(all="ignore"):
        sample = compute(*(each.sample for each in operands))
    is_known = kind not in ("broadcast", "gradient", "value")
    if is_known and all(each.is_constant for each in operands):
        return term(sample)
    return _known.setdefault(key, Term(kind, tuple(operands), detail, sample))


def _hashable(detail: Any) -> Hashable:
    return (detail.shape, detail.tobytes()) if isinstance(detail, np.ndarray) else detail


def gradient(point: Term) -> Term:
    return _made("gradient", [point], None, lambda x: 0.7 * x + 0.1)


def value(point: Term) -> Term:
    """The loss."""
    return _made("value", [point], None, lambda x: np.sum(0.35 * x * x + 0.1 * x + 1))


def number(a: Operand) -> Term:
    """A mask as 0 and 1."""
    a = term(a)
    if not a.is_mask:
        return a
    return broadcast(_made("number", [a.core], None, lambda mask: 1.0 * mask), a.shape)


def mask(a: Operand) -> Term:
    """Where it is not 0."""
    a = term(a)
    return a if a.is_mask else apply("not_equal", a, 0)


def apply(name: str, *operands: Operand) -> Term:
    """A ufunc, or `where`."""
    given = [term(each) for each in operands]
    if name.startswith("logical_"):
        given = [mask(each) for each in given]
    elif name == "where":
        are_masks = given[1].is_mask and given[2].is_mask
        given = [mask(given[0]), *(each if are_masks else number(each) for each in given[1:])]
    else:
        given = [number(each) for each in given]
    cores = [each.core for each in given]
    result = _simplified(name, *cores) or _made(name, cores, None, getattr(np, name))
    return broadcast(result, np.broadcast_shapes(*(each.shape for each in given)))


def _simplified(name: str, a: Term, *others: Term) -> Term | None:
    """What is left where a buffer or a parameter is 0, so that two ways to one value meet."""
    b = others[0] if others else a
    match name:
        case "add" if a.equals(0) or b.equals(0):
            return b if a.equals(0) else a
        case "add" if b.kind == "negative":
            return a - b.operands[0]
        case "add" if _is_counted(a) and _is_whole(b):
            return a.operands[0] + (a.operands[1] + b)
        case "subtract" if b.equals(0) or a is b:
            return term(0) if a is b else a
        case "subtract" if b.kind == "negative":
            return a + b.operands[0]
        case "subtract" if a.equals(0):
            return -b
        case "subtract" if a.equals(1) and b.kind == "subtract" and b.operands[0].equals(1):
            return b.operands[1]
        case "subtract" if (a.kind == "time" or _is_counted(a)) and _is_whole(b):
            return a + -b
        case "multiply" if a.equals(0) or b.equals(0):
            return term(0)
        case "multiply" if a.equals(1) or b.equals(1):
            return b if a.equals(1) else a
        case "multiply" if _is_negative(a) or _is_negative(b):
            return -(-a * b) if _is_negative(a) else -(a * -b)
        case "multiply" | "divide" if a.kind == "negative":
            return -apply(name, a.operands[0], b)
        case "multiply" | "divide" if b.kind == "negative":
            return -apply(name, a, b.operands[0])
        case "divide" | "power" if b.equals(1):
            return a
        case "power" if b.equals(0.5):
            return apply("sqrt", a)
        case "power" if b.equals(-0.5):
            return 1 / apply("sqrt", a)
        case "negative" | "logical_not" if a.kind == name:
            return a.operands[0]
        case "equal" | "not_equal" if a is b and a.is_fixed:
            return term(name == "equal")
        case "less" if _is_counted(a) and _is_whole(b) and 1 + a.operands[1].sample >= b.sample:
            return term(False)  # t starts from 1
        case "not_equal" if a.kind == "number" and b.equals(0):
            return a.operands[0]
        case "where" if a.equals(1) or b is others[1]:
            return b
        case "where" if a.equals(0):
            return others[1]
    return None


def _is_negative(a: Term) -> bool:
    return a.is_constant and bool(np.all(a.sample < 0))


def _is_whole(a: Term) -> bool:
    return a.is_constant and not a.shape and float(a.sample).is_integer()


def _is_counted(a: Term) -> bool:
    """Whether it is t plus a whole number."""
    return a.kind == "add" and a.operands[0].kind == "time" and _is_whole(a.operands[1])


def where(condition: Operand, a: Operand, b: Operand) -> Term:
    return apply("where", condition, a, b)


def broadcast(a: Term, shape: Shape) -> Term:
    a = a.core
    if a.shape == shape:
        return a
    return _made("broadcast", [a], shape, lambda entries: np.broadcast_to(entries, shape))


def reduced(name: str, a: Term, axes: Iterable[int] | None = None, keep: bool = False) -> Term:
    """One of `REDUCTIONS`, along some axes or all. With `keep` they stay, with length 1."""
    a = number(a)
    every = range(len(a.shape))
    chosen = tuple(sorted({every[axis] for axis in axes} if axes is not None and every else every))
    kept = tuple(1 if axis in chosen else length for axis, length in enumerate(a.shape))
    left = tuple(length for axis, length in enumerate(a.shape) if axis not in chosen)
    if a.core.size == 1 == a.size and not a.core.shape:
        result = a
    elif np.prod(left) == 1:
        result = _made(name, [reshaped(a, (a.size,))], None, getattr(np, name))
    else:
        result = _made(name, [a], chosen, functools.partial(getattr(np, name), axis=chosen))
    return reshaped(result, kept if keep else left)


def reshaped(a: Term, shape: Shape) -> Term:
    return a if a.shape == shape else taken([a], np.arange(a.size).reshape(shape))


def moved(move: Callable[..., np.ndarray], *sources: Term) -> Term:
    """The result of a function that only moves entries, which is called on their positions."""
    return taken(sources, move(*positions(*sources)))


def positions(*sources: Term) -> list[np.ndarray]:
    """A number for each entry, counted through the sources in turn."""
    firsts = np.cumsum([0, *(source.size for source in sources)])
    return [first + np.arange(s.size).reshape(s.shape) for first, s in zip(firsts, sources)]


def taken(sources: Sequence[Term], chosen: ArrayLike) -> Term:
    """The entries at these `positions`."""
    chosen = np.array(chosen, int)
    if len(sources) > 1:
        for source, own in zip(sources, positions(*sources)):
            if own.size and np.all((own.flat[0] <= chosen) & (chosen <= own.flat[-1])):
                return taken([source], chosen - own.flat[0])
        are_masks = all(source.is_mask for source in sources)
        flat = [reshaped(s if are_masks else number(s), (s.size,)) for s in sources]
        return taken([_made("concatenate", flat, None, lambda *all: np.concatenate(all))], chosen)
    (source,) = sources
    if source.kind in ("broadcast", "take"):
        (inner,) = source.operands
        own = source.detail
        if source.kind == "broadcast":
            own = np.broadcast_to(positions(inner)[0], source.shape)
        return taken([inner], own.ravel()[chosen])
    if _is_broadcast(source, chosen):
        return broadcast(source, chosen.shape)
    return _made("take", [source], chosen, lambda entries: entries.ravel()[chosen])


def _is_broadcast(source: Term, chosen: np.ndarray) -> bool:
    try:
        return np.array_equal(np.broadcast_to(positions(source)[0], chosen.shape), chosen)
    except ValueError:
        return False


def rebuilt(old: Term, operands: Sequence[Term]) -> Term:
    """The same operation on other operands."""
    if all(map(operator.is_, operands, old.operands)):
        return old
    a = operands[0]
    if old.kind in REDUCTIONS:
        return reshaped(reduced(old.kind, a, old.detail), old.shape)
    match old.kind:
        case "gradient":
            return gradient(a)
        case "value":
            return value(a)
        case "number":
            return number(a)
        case "broadcast":
            return broadcast(a, old.shape)
        case "take":
            return taken(operands, old.detail)
        case "concatenate":
            return taken(operands, np.arange(old.size))
    return broadcast(apply(old.kind, *operands), old.shape)


def substituted(roots: Iterable[Term], changes: Mapping[Term, Operand]) -> list[Term]:
    """The roots, with some leaves replaced."""
    roots = list(roots)
    new = {old: broadcast(number(by), old.shape) for old, by in changes.items()}
    for old in below(roots):
        if old not in new:
            new[old] = rebuilt(old, [new[each] for each in old.operands])
    return [new[root] for root in roots]

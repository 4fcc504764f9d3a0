"""What PyTorch's functions compute, on terms. One that is not named here is refused."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from dynsys.bridges.importing import terms
from dynsys.bridges.importing.elementary import ENTRYWISE, clipped, nan_to_num
from dynsys.bridges.importing.refusals import Untraceable
from dynsys.bridges.importing.terms import Operand, Term, apply, number, term, where
from dynsys.bridges.importing.torch_numbers import known_value

Axes: TypeAlias = int | Sequence[int] | None

# These only move entries, so PyTorch itself is called, on their positions.
MOVES = frozenset(
    """
    view view_as reshape reshape_as flatten unflatten ravel squeeze unsqueeze t T mT transpose
    permute movedim moveaxis swapaxes expand expand_as broadcast_to narrow select index_select
    getitem unbind split chunk cat concat concatenate stack hstack vstack flip flipud roll repeat
    tile diagonal atleast_1d atleast_2d detach data contiguous cpu real conj requires_grad to_dense
    share_memory
    """.split()  # noqa: SIM905
)


def _reduced(
    name: str, a: Term, dim: Axes = None, keepdim: bool = False, dtype: Any = None
) -> Term:
    axes = [dim] if isinstance(dim, int) else dim
    return terms.reduced(name, a, axes or None, keepdim)


def _mean(a: Term, dim: Axes = None, keepdim: bool = False, dtype: Any = None) -> Term:
    total = _reduced("sum", a, dim, keepdim)
    return total / (a.size // total.size)


def _variance(
    a: Term, dim: Axes = None, unbiased: bool = True, keepdim: bool = False, correction: int = 1
) -> Term:
    if isinstance(dim, bool):
        return _variance(a, None, dim)
    deviation = a - _mean(a, dim, keepdim=True)
    total = _reduced("sum", deviation * deviation, dim, keepdim)
    return total / (a.size // total.size - (correction if unbiased else 0))


def _norm(
    a: Term, p: Any = 2, dim: Axes = None, keepdim: bool = False, dtype: Any = None, ord: Any = None
) -> Term:
    order = p if ord is None else ord
    if isinstance(order, Term):
        order = float(known_value(order, "a norm's order"))
    if order in (None, 2, "fro"):
        return apply("sqrt", _reduced("sum", a * a, dim, keepdim))
    if isinstance(order, str):
        raise Untraceable(f"the {order} norm cannot be traced")
    if order == 0:
        return _reduced("sum", terms.mask(a), dim, keepdim)
    size = apply("absolute", a)
    if math.isinf(order):
        return _reduced("max" if order > 0 else "min", size, dim, keepdim)
    return _reduced("sum", size**order, dim, keepdim) ** (1 / order)


def _extreme(name: str, a: Term, other: Any = None, **options: Any) -> Term:
    if isinstance(other, Term):
        return apply(f"{name}imum", a, other)
    if other is not None or options:
        raise Untraceable(f"torch.{name} along a dimension gives indices, which cannot be traced")
    return terms.reduced(name, a)


def _product(a: Term, b: Term) -> Term:
    """`a @ b`."""
    if len(b.shape) == 1:
        return terms.reduced("sum", a * b, [-1])
    if len(a.shape) > 1:
        b = terms.moved(lambda entries: entries[..., None, :, :], b)
    return terms.reduced("sum", terms.moved(lambda entries: entries[..., None], a) * b, [-2])


def _divided(a: Term, other: Operand, rounding_mode: str | None = None) -> Term:
    quotient = term(a) / other
    return apply(rounding_mode, quotient) if rounding_mode else quotient


def _normalised(a: Term, p: Any = 2, dim: int = 1, eps: Operand = 1e-12) -> Term:
    return a / clipped(_norm(a, p, dim, keepdim=True), eps)


def _cosine(x1: Term, x2: Term, dim: int = 1, eps: Operand = 1e-8) -> Term:
    return _reduced("sum", _normalised(x1, 2, dim, eps) * _normalised(x2, 2, dim, eps), dim)


def _is_close(a: Term, b: Term, rtol: Operand = 1e-5, atol: Operand = 1e-8) -> Term:
    return apply("less_equal", apply("absolute", a - b), apply("absolute", b) * rtol + atol)


def _full_like(a: Term, fill_value: Operand, **_: Any) -> Term:
    return terms.broadcast(number(fill_value), a.shape)


def _new(fill_value: float, a: Term, *size: Any, **_: Any) -> Term:
    return term(np.full(size[0] if isinstance(size[0], Sequence) else size, fill_value))


def _scaled(factor: Operand, a: Operand) -> Term:
    return term(factor) * a


OPERATIONS: dict[str, Callable[..., Term]] = {
    **ENTRYWISE,
    "add": lambda a, other, alpha=1: term(a) + _scaled(alpha, other),
    "sub": lambda a, other, alpha=1: term(a) - _scaled(alpha, other),
    "rsub": lambda a, other: term(other) - a,
    "div": _divided,
    "rdiv": lambda a, other: term(other) / a,
    "pow": lambda a, exponent: term(a) * a if term(exponent).equals(2) else term(a) ** exponent,
    "rpow": lambda a, base: term(base) ** a,
    "addcmul": lambda a, tensor1, tensor2, value=1: a + _scaled(value, tensor1 * tensor2),
    "addcdiv": lambda a, tensor1, tensor2, value=1: a + _scaled(value, tensor1) / tensor2,
    "lerp": lambda a, end, weight: _scaled(1 - term(weight), a) + _scaled(weight, end),
    "clamp": lambda a, min=None, max=None: clipped(a, min, max),
    "clip": lambda a, min=None, max=None: clipped(a, min, max),
    "clamp_min": lambda a, min: clipped(a, min),
    "clamp_max": lambda a, max: clipped(a, None, max),
    "relu": lambda a: clipped(a, 0),
    "softplus": lambda a, beta=1, threshold=20: where(
        apply("greater", a * beta, threshold), a, apply("log1p", apply("exp", a * beta)) / beta
    ),
    "where": lambda condition, input, other: where(condition, input, other),
    "masked_fill": lambda a, mask, value: where(mask, value, a),
    "nan_to_num": nan_to_num,
    "isclose": _is_close,
    "clone": lambda a, **_: a,
    "copy": lambda a, src, non_blocking=False: term(src),
    "fill": _full_like,
    "zero": lambda a: _full_like(a, 0),
    "full_like": _full_like,
    "zeros_like": lambda a, **_: _full_like(a, 0),
    "ones_like": lambda a, **_: _full_like(a, 1),
    "empty_like": lambda a, **_: _full_like(a, 0),
    "new": functools.partial(_new, 0),
    "constant": lambda a, val: _full_like(a, val),
    "new_zeros": functools.partial(_new, 0),
    "new_ones": functools.partial(_new, 1),
    "new_full": lambda a, size, fill_value, **_: terms.broadcast(number(fill_value), tuple(size)),
    "full": lambda size, fill_value, **_: terms.broadcast(number(fill_value), tuple(size)),
    "sum": functools.partial(_reduced, "sum"),
    "prod": functools.partial(_reduced, "prod"),
    "amax": functools.partial(_reduced, "max"),
    "amin": functools.partial(_reduced, "min"),
    "max": functools.partial(_extreme, "max"),
    "min": functools.partial(_extreme, "min"),
    "any": lambda a, *rest, **options: terms.mask(_reduced("max", terms.mask(a), *rest, **options)),
    "all": lambda a, *rest, **options: terms.mask(_reduced("min", terms.mask(a), *rest, **options)),
    "count_nonzero": lambda a, dim=None: _reduced("sum", terms.mask(a), dim),
    "mean": _mean,
    "var": _variance,
    "std": lambda *arguments, **options: apply("sqrt", _variance(*arguments, **options)),
    "norm": _norm,
    "linalg_vector_norm": _norm,
    "dot": _product,
    "vdot": _product,
    "mv": _product,
    "mm": _product,
    "matmul": _product,
    "outer": lambda a, b: terms.reshaped(a, (a.size, 1)) * b,
    "normalize": _normalised,
    "addmm": lambda a, mat1, mat2, beta=1, alpha=1: a * beta + _product(mat1, mat2) * alpha,
    "cosine_similarity": _cosine,
}
ALIASES = {
    "truediv": "div", "divide": "div", "rtruediv": "rdiv", "subtract": "sub", "radd": "add",
    "rmul": "mul", "floordiv": "floor_divide", "mod": "remainder", "invert": "logical_not",
    "and": "logical_and", "or": "logical_or", "xor": "logical_xor", "linalg_norm": "norm",
}  # fmt: skip

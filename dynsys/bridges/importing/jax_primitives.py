"""Reading a jaxpr as terms. A primitive that is not named here is refused."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from dynsys.bridges.importing import terms
from dynsys.bridges.importing.elementary import ENTRYWISE, clipped
from dynsys.bridges.importing.refusals import RANDOM, Refused, Untraceable, at_line
from dynsys.bridges.importing.terms import Term, apply, moved, where

GRADIENT = "dynsys_gradient"  # the names of the jitted functions that stand for the loss
VALUE = "dynsys_value"
MOST_ROUNDS = 1000  # of a loop
_CALLS = (
    "jit",
    "pjit",
    "closed_call",
    "core_call",
    "remat",
    "checkpoint",
    "custom_jvp_call",
    "custom_vjp_call",
)
_RENAMED = {"max": "maximum", "min": "minimum", "rem": "fmod"}
_RENAMED |= {name: f"logical_{name}" for name in ("and", "or", "not", "xor")}
_UNCHANGED = (
    "copy",
    "copy_p",
    "stop_gradient",
    "real",
    "conj",
    "optimization_barrier",
    "sharding_constraint",
)


def _selected(which: Term, *cases: Term, **_: Any) -> Term:
    if which.is_mask:
        return where(which, cases[1], cases[0])
    chosen = cases[-1]
    for index in reversed(range(len(cases) - 1)):
        chosen = where(apply("equal", which, index), cases[index], chosen)
    return chosen


def _spread(
    a: Term, *, shape: tuple[int, ...], broadcast_dimensions: Sequence[int], **_: Any
) -> Term:
    lengths = dict(zip(broadcast_dimensions, a.shape))
    placed = [lengths.get(axis, 1) for axis in range(len(shape))]
    return moved(lambda entries: np.broadcast_to(entries.reshape(placed), shape), a)


def _sliced(a: Term, *, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Term:
    index = tuple(map(slice, start_indices, limit_indices, strides or [1] * len(a.shape)))
    return moved(lambda entries: entries[index], a)


def _dot(a: Term, b: Term, *, dimension_numbers: Any, **_: Any) -> Term:
    (summed_a, summed_b), (batch, _batch) = dimension_numbers
    if batch:
        raise Untraceable("a batched product cannot be traced")
    ends = range(-len(summed_a), 0)
    a = moved(lambda entries: np.moveaxis(entries, summed_a, ends), a)
    b = moved(lambda entries: np.moveaxis(entries, summed_b, ends), b)
    free = len(a.shape) - len(ends)
    a = terms.reshaped(a, (*a.shape[:free], *[1] * (len(b.shape) - len(ends)), *a.shape[free:]))
    return terms.reduced("sum", a * b, ends) if ends else a * b


def _reduction(name: str, a: Term, *, axes: Sequence[int], **_: Any) -> Term:
    if not axes:
        return a
    found = terms.reduced(name, a, axes)
    return terms.mask(found) if a.is_mask else found


_WITH_OPTIONS: dict[str, Callable[..., Term]] = {
    "select_n": _selected,
    "broadcast_in_dim": _spread,
    "slice": _sliced,
    "dot_general": _dot,
    "integer_pow": lambda a, *, y, **_: a * a if y == 2 else a**y,
    "clamp": lambda low, a, high, **_: clipped(a, low, high),
    "add_any": lambda a, b, **_: a + b,
    "reshape": lambda a, *, new_sizes, **_: terms.reshaped(a, tuple(new_sizes)),
    "squeeze": lambda a, *, dimensions, **_: moved(lambda e: np.squeeze(e, tuple(dimensions)), a),
    "transpose": lambda a, *, permutation, **_: moved(lambda e: e.transpose(permutation), a),
    "rev": lambda a, *, dimensions, **_: moved(lambda e: np.flip(e, dimensions), a),
    "stack": lambda *parts, axis, **_: moved(lambda *e: np.stack(e, axis), *parts),
    "concatenate": lambda *parts, dimension, **_: moved(
        lambda *e: np.concatenate(e, dimension), *parts
    ),
    **{f"reduce_{name}": functools.partial(_reduction, name) for name in terms.REDUCTIONS},
    "reduce_or": functools.partial(_reduction, "max"),
    "reduce_and": functools.partial(_reduction, "min"),
}


class Reader:
    rounds = False  # whether anything that is not a constant is float32

    def outputs(self, closed: Any, inputs: Sequence[Term]) -> list[Term]:
        jaxpr = getattr(closed, "jaxpr", closed)
        known = dict(zip(jaxpr.constvars, map(_constant, getattr(closed, "consts", ()))))
        known |= dict(zip(jaxpr.invars, inputs))

        def read(variable: Any) -> Term:
            return terms.term(variable.val) if hasattr(variable, "val") else known[variable]

        for equation in _needed(jaxpr):
            try:
                results = self._results(equation, list(map(read, equation.invars)))
            except Untraceable as error:
                frames = getattr(equation.source_info.traceback, "frames", [])
                placed = at_line(str(error), ((f.file_name, f.line_num) for f in frames))
                if placed == str(error):
                    raise  # inside one of JAX's own functions, whose caller knows the line
                raise Refused(placed) from error
            known |= dict(zip(equation.outvars, results))
        return list(map(read, jaxpr.outvars))

    def _results(self, equation: Any, operands: list[Term]) -> list[Term]:
        name = equation.primitive.name
        options = equation.params
        kind = equation.outvars[0].aval.dtype
        if "random" in name or name == "threefry2x32":
            raise Untraceable(f"it {RANDOM}")
        if jnp.issubdtype(kind, jnp.inexact) and kind not in (np.float64, np.float32):
            raise Untraceable(f"{kind} cannot be traced")
        self.rounds |= kind == np.float32
        if name in _CALLS:
            if options.get("name") in (GRADIENT, VALUE):
                return [
                    (terms.gradient if options["name"] == GRADIENT else terms.value)(operands[-1])
                ]
            return self.outputs(options.get("jaxpr") or options["call_jaxpr"], operands)
        if name == "cond":
            which, *inputs = operands
            which = which.operands[0] if which.kind == "number" else which
            cases = [self.outputs(branch, inputs) for branch in options["branches"]]
            return [_selected(which, *results) for results in zip(*cases)]
        if name == "scan":
            return self._scanned(operands, **options)
        if name == "while":
            return self._looped(operands, **options)
        if name in _UNCHANGED:
            return operands
        return [_computed(equation, operands)]

    def _scanned(
        self,
        operands: list[Term],
        *,
        jaxpr: Any,
        length: int,
        num_consts: int,
        num_carry: int,
        reverse: bool,
        **_: Any,
    ) -> list[Term]:
        if length > MOST_ROUNDS:
            raise Untraceable(f"a loop has more than {MOST_ROUNDS} rounds")
        fixed = operands[:num_consts]
        carried = operands[num_consts : num_consts + num_carry]
        rows: dict[int, list[Term]] = {}
        for k in reversed(range(length)) if reverse else range(length):
            given = [
                terms.taken([a], terms.positions(a)[0][k])
                for a in operands[num_consts + num_carry :]
            ]
            results = self.outputs(jaxpr, [*fixed, *carried, *given])
            carried = results[:num_carry]
            rows[k] = results[num_carry:]
        columns = zip(*(rows[k] for k in range(length)))
        return [*carried, *(moved(lambda *entries: np.stack(entries), *c) for c in columns)]

    def _looped(
        self,
        operands: list[Term],
        *,
        cond_jaxpr: Any,
        body_jaxpr: Any,
        cond_nconsts: int,
        body_nconsts: int,
    ) -> list[Term]:
        carried = operands[cond_nconsts + body_nconsts :]
        for _ in range(MOST_ROUNDS):
            (goes_on,) = self.outputs(cond_jaxpr, [*operands[:cond_nconsts], *carried])
            if not goes_on.is_constant:
                raise Untraceable("the length of a `while` loop depends on the state")
            if goes_on.equals(0):
                return carried
            carried = self.outputs(body_jaxpr, [*operands[cond_nconsts:][:body_nconsts], *carried])
        raise Untraceable(f"a loop has more than {MOST_ROUNDS} rounds")


def _constant(value: Any) -> Term:
    if not jnp.issubdtype(value.dtype, jnp.number) and value.dtype != bool:
        raise Refused(f"it {RANDOM}")
    return terms.term(value)


def _needed(jaxpr: Any) -> list[Any]:
    """The equations on which some output depends."""
    wanted = set(map(id, jaxpr.outvars))
    needed = []
    for equation in reversed(jaxpr.eqns):
        if wanted.intersection(map(id, equation.outvars)):
            wanted.update(map(id, equation.invars))
            needed.append(equation)
    return needed[::-1]


def _computed(equation: Any, operands: list[Term]) -> Term:
    name = equation.primitive.name
    given = equation.invars[0].aval.dtype if operands else None
    kind = equation.outvars[0].aval.dtype
    is_whole = jnp.issubdtype(kind, jnp.integer)
    if name == "convert_element_type":
        (a,) = operands
        if kind == np.bool_:
            return terms.mask(a)
        return (
            apply("trunc", a)
            if is_whole and jnp.issubdtype(given, jnp.floating)
            else terms.number(a)
        )
    if (
        name == "lt"
        and jnp.issubdtype(given, jnp.integer)
        and operands[1].equals(np.iinfo(given).max)
    ):
        return terms.term(True)  # Optax's counts stop at 2³¹ − 1, and t does not
    if name == "div" and is_whole:
        return apply("trunc", operands[0] / operands[1])
    if name in _WITH_OPTIONS:
        return _WITH_OPTIONS[name](*operands, **equation.params)
    is_bitwise = name in ("and", "or", "not", "xor") and is_whole
    if _RENAMED.get(name, name) in ENTRYWISE and not is_bitwise and name != "round":
        return ENTRYWISE[_RENAMED.get(name, name)](*operands)
    if all(each.is_constant for each in operands) and len(equation.outvars) == 1:
        values = [np.asarray(a.sample, v.aval.dtype) for a, v in zip(operands, equation.invars)]
        return terms.term(equation.primitive.bind(*values, **equation.params))
    raise Untraceable(f"JAX's {name} cannot be traced")

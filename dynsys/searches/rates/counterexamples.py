"""A counter-example as a system: the loss, and the stored rule as a definition."""

import inspect
import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Annotated, Any

import numpy as np
from flint import fmpq

from dynsys.checks.rates.cycles import Cycle
from dynsys.engine.arithmetic.balls import fraction
from dynsys.engine.arithmetic.matrices import each, exactly, from_flint, in_flint
from dynsys.engine.arithmetic.operations import OPERATIONS, to_float
from dynsys.engine.frozen.method import Method
from dynsys.engine.tracing.schedules import limit
from dynsys.engine.tracing.trace import Trace
from dynsys.model.definitions import Definition, loss, optimizer
from dynsys.model.errors import NotApplicable
from dynsys.model.parameters import LOSS
from dynsys.model.values import Range

MOST_FACES = 3000


def cycle_loss(cycle: Cycle, mu: Fraction, L: Fraction, start: np.ndarray) -> Definition:
    """The loss of `checks.rates.cycles`, in a form that can be traced.

    Its φ is the greatest of ⟨w, y⟩ − |w|²/2 − c over the hull of the points (u_j, c_j). That
    lies inside one face of that hull, where it is a quadratic in y.
    """
    slopes, offsets = map(exactly, cycle)
    made = (_piece(slopes[list(face)], offsets[list(face)]) for face in _faces(cycle))
    pieces = list(filter(None, made))
    corners = pieces[: len(offsets)]
    faces = pieces[len(offsets) :]

    def first_point(scale: Fraction) -> np.ndarray:
        return scale * start

    @loss(x0=first_point)
    def cycling(x: Any, *, scale: Annotated[float, Range("(0, inf)")] = 1) -> Any:
        """A smooth, strongly convex loss on which a method cycles, at a size set by `scale`."""
        y = x[: cycle.slopes.shape[1]] / scale
        phi = np.max(np.stack([corner(y)[0] for corner in corners]))
        for face in faces:
            value, is_inside = face(y)
            phi = np.where(is_inside, np.maximum(phi, value), phi)
        return mu * np.sum(x**2) / 2 + (L - mu) * scale**2 * phi

    return cycling


def _faces(cycle: Cycle) -> list[tuple[int, ...]]:
    """All those of the lower hull, corners first. Any other does no harm."""
    from scipy.spatial import ConvexHull

    count = len(cycle.offsets)
    lifted = np.column_stack(cycle)
    apex = np.append(cycle.slopes.mean(axis=0), cycle.offsets.max() + 1)
    faces = {(corner,) for corner in range(count)}
    for simplex in np.sort(ConvexHull(np.vstack([lifted, apex])).simplices).tolist():
        for size in range(2, len(simplex) + 1) if count not in simplex else ():
            faces.update(itertools.combinations(simplex, size))
        if len(faces) > MOST_FACES:
            raise NotApplicable(
                f"the cycle's loss has more than {MOST_FACES:,} pieces, which is too many to trace"
            )
    return sorted(faces, key=lambda face: (len(face), face))


def _piece(slopes: np.ndarray, offsets: np.ndarray) -> Callable[[Any], tuple[Any, Any]] | None:
    """From y to the greatest value on a face's plane, and whether that is inside the face."""
    corner = slopes[0]
    edges = slopes[1:] - corner
    try:
        inverse = from_flint(in_flint(edges @ edges.T).inv())
    except ZeroDivisionError:  # the face is flat
        return None
    level = fraction(corner @ corner / 2 + offsets[0])
    rises = edges @ corner + offsets[1:] - offsets[0]
    corner, edges, inverse, rises = map(_fractions, (corner, edges, inverse, rises))

    def piece(y: Any) -> tuple[Any, Any]:
        value = y @ corner - level
        if not len(edges):
            return value, True
        pulls = y @ edges.T - rises
        shares = pulls @ inverse
        return value + shares @ pulls / 2, np.all(shares >= 0) & (np.sum(shares) <= 1)

    return piece


def _fractions(values: np.ndarray) -> np.ndarray:
    return each(lambda value: fraction(fmpq(value)), values)


def stored_rule(
    method: Method, graph: Trace, name: str, p: Fraction | None, starts: Mapping[str, np.ndarray]
) -> Definition:
    """The method's own program, applied to each coordinate. Its free parameters stay free.

    A frozen map has its p as a further parameter. Only a periodic rule still takes t.
    """
    rule = method.rule
    if method.period == 1:
        rule = replace(rule, program=limit(rule.program, rule.values).steps[0])
    layout = rule.layout
    known = rule.program.first_result
    kept = [
        state
        for state in layout.names
        if not rule.program.inputs <= rule.program.outputs[layout.entries(state)[0]] < known
    ]
    used = rule.program.upstream(rule.program.outputs)
    free = {
        slot: value
        for k, (slot, value) in enumerate(zip(graph.slots, rule.values), rule.program.inputs)
        if k in used and graph.slots.count(slot) == 1
        if slot not in graph.pinned and not slot.startswith(LOSS)
    }
    held = "p" if "p" not in [*free, *kept] else "frozen_p"
    free |= {held: p} if p is not None and method.is_frozen else {}

    def step(grad: Callable, *states: Any, t: Any = 0, **given: Any) -> tuple[Any, ...]:
        named = dict(zip(kept, states))
        marks = itertools.cycle([given.get(held, 1.0), *[1.0] * rule.factors])
        outputs = rule.evaluate(
            _on_arrays,
            [given.get(slot, to_float(value)) for slot, value in zip(graph.slots, rule.values)],
            [named.get(layout.names[owner], 0.0) for owner in layout.owners],
            t,
            lambda point: [grad(point[0] + 0 * states[0])] * len(point),
            lambda divisor: [next(marks)] * len(divisor),
        )
        return tuple(outputs[layout.entries(state)[0]] for state in kept)

    argument = inspect.Parameter
    keywords = free | ({"t": argument.empty} if rule.program.timed else {})
    step.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [argument(state, argument.POSITIONAL_ONLY) for state in ("_grad", *kept)]
        + [argument(key, argument.KEYWORD_ONLY, default=value) for key, value in keywords.items()]
    )
    made = optimizer(step, **{state: starts[state] for state in kept[1:]})
    return replace(made, name=f"frozen {name}" if method.is_frozen else name, source="")


def _on_arrays(name: str, a: Any, b: Any) -> Any:
    if name == "const":
        return to_float(a)
    operation = OPERATIONS[name]
    return operation.numpy(*(a, b)[: operation.arity])

"""A linear method's matrices, without what has no bearing on how x converges."""

from typing import NamedTuple

import numpy as np

from dynsys.engine.arithmetic.matrices import echelon, identity, kernel
from dynsys.model.errors import NotApplicable


class Form(NamedTuple):
    """Rational rows over the state z and then the period's gradients, for one coordinate."""

    step: np.ndarray  # z one period later
    points: np.ndarray  # where each gradient is taken, which depends only on the earlier ones
    positions: np.ndarray  # x before each step of the period
    read: np.ndarray  # from the rule's own states to z
    lift: np.ndarray  # and back
    conserved: (
        np.ndarray
    )  # combinations of the rule's states that never change, and are taken to be 0

    @property
    def size(self) -> int:
        return len(self.step)

    @property
    def calls(self) -> int:
        return len(self.points)

    def substituted(self, signals: np.ndarray) -> "Form":
        """Over other inputs, in terms of which `signals` gives the present ones."""
        step, points, positions = (rows @ signals for rows in self[:3])
        return self._replace(step=step, points=points, positions=positions)


def minimal(form: Form) -> Form | None:
    """None if no gradient reaches x. Declines a method that does not rest at the minimiser."""
    form = observed(_with_distinct_calls(_without_idle_calls(form)))
    if not form.calls:
        return None
    if not _can_rest(form):
        raise NotApplicable(
            "the rule does not rest where the gradient is 0, so it does not seek the minimiser; "
            "if it has weight decay, set that to 0, and add a coupled decay to mu and L"
        )
    conserving = _without_conserved(form)
    return conserving if conserving is not form and _can_rest(conserving) else form


def _with_calls(form: Form, kept: list[int], gradients: np.ndarray) -> Form:
    signals = np.zeros((form.size + form.calls, form.size + len(kept)), object)
    signals[: form.size, : form.size] = identity(form.size)
    signals[form.size :, form.size :] = gradients[:, kept]
    return form._replace(points=form.points[kept]).substituted(signals)


def _without_idle_calls(form: Form) -> Form:
    sources = np.vstack([form.step, form.points]).astype(bool)
    needed = np.count_nonzero(form.positions, axis=0) > 0
    while (further := sources[needed].any(axis=0) & ~needed).any():
        needed |= further
    kept = np.flatnonzero(needed[form.size :]).tolist()
    return form if len(kept) == form.calls else _with_calls(form, kept, identity(form.calls))


def _with_distinct_calls(form: Form) -> Form:
    """Calls at one point give one gradient, and may then make later points equal too."""
    first: dict[tuple, int] = {}
    for call, point in enumerate(form.points):
        if (twin := first.setdefault(tuple(point), call)) != call:
            gradients = identity(form.calls)
            gradients[call] = gradients[twin]
            kept = [other for other in range(form.calls) if other != call]
            return _with_distinct_calls(_with_calls(form, kept, gradients))
    return form


def _with_state(form: Form, read: np.ndarray, lift: np.ndarray) -> Form:
    """With the state `read`·z, from which `lift` gives a z that behaves alike."""
    signals = np.zeros((form.size + form.calls, len(read) + form.calls), object)
    signals[: form.size, : len(read)] = lift
    signals[form.size :, len(read) :] = identity(form.calls)
    form = form._replace(step=read @ form.step, read=read @ form.read, lift=form.lift @ lift)
    return form.substituted(signals)


def observed(form: Form) -> Form:
    """Only the combinations of states that ever show in x or in a gradient's point."""
    size = form.size
    seen, leading = echelon(np.vstack([form.positions, form.points])[:, :size])
    while len(seen) < size:
        more, further = echelon(np.vstack([seen, seen @ form.step[:, :size]]))
        if len(more) == len(seen):
            return _with_state(form, seen, identity(size)[:, leading])
        seen, leading = more, further
    return form


def _drift(form: Form) -> np.ndarray:
    return form.step - identity(form.size + form.calls)[: form.size]


def _can_rest(form: Form) -> bool:
    """Whether some state stays as it is with x, and every point, at a minimiser that is not 0."""
    places = np.vstack([form.positions, form.points])
    equations = np.vstack([_drift(form), places])[:, : form.size]
    sides = np.array([[0]] * form.size + [[1]] * len(places), object)
    return form.size not in echelon(np.hstack([equations, sides]))[1]


def _without_conserved(form: Form) -> Form:
    """What keeps its start for ever, as a tracked gradient less the last does, is taken to be 0."""
    rows, _ = echelon(_drift(form).T)
    if len(rows) == form.size:
        return form
    conserved, leading = echelon(np.array(kernel(rows)))
    if len(conserved) == form.size:
        return form
    free = [k for k in range(form.size) if k not in leading]
    restricted = _with_state(form, identity(form.size)[free], np.array(kernel(conserved)).T)
    return restricted._replace(conserved=conserved @ form.read)

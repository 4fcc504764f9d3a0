"""Whether a function of a window of steps falls by a given factor on every loss of the class."""

from typing import NamedTuple

import numpy as np
from flint import fmpq_mat

from dynsys.checks.rates.loop import Loop
from dynsys.engine.arithmetic.matrices import exactly, in_flint, is_positive_definite


class Lyapunov(NamedTuple):
    """V = (Fξ)ᵀP(Fξ) + pᵀψ, where ξ holds z − z* and then each u of the window.

    Multipliers are on (i, j), for Q_ij. The last i is the minimiser. Floats stand for themselves.
    """

    rate: float  # for one step
    frame: np.ndarray  # F
    weight: np.ndarray  # P
    value_weight: np.ndarray  # p
    floor_multipliers: np.ndarray  # among the window's points; they show that V is positive
    fall_multipliers: np.ndarray  # with one more period; they show that it falls


class Unrolled(NamedTuple):
    """Rows over the first z and each u of a window and of one more period."""

    now: np.ndarray  # ξ
    following: np.ndarray  # ξ one period later
    u: np.ndarray
    v: np.ndarray


def unrolled(step: np.ndarray, v: np.ndarray, window: int) -> Unrolled:
    """For a loop's `matrices`, in their own kind of number."""
    size = len(step)
    calls = len(v)
    signals = np.eye(size + (window + 1) * calls, dtype=int).astype(step.dtype)
    states = [signals[:size]]
    rows = []
    for first in range(size, len(signals), calls):
        inputs = np.vstack([states[-1], signals[first : first + calls]])
        rows.append(v @ inputs)
        states.append(step @ inputs)
    following = np.vstack([states[1], signals[size + calls :]])
    return Unrolled(signals[:-calls], following, signals[size:], np.vstack(rows))


def holds(loop: Loop, function: Lyapunov) -> bool:
    """Whether V is positive definite, and falls by rate² for each step of a period."""
    size = loop.form.size
    calls = loop.form.calls
    points = len(function.value_weight)
    window, rest = divmod(points, calls)
    shapes = [(size + points,) * 2] * 2 + [(points,), (points + 1, points)]
    shapes.append((points + calls + 1, points + calls))
    if rest or [np.shape(part) for part in function[1:]] != shapes:
        return False
    if not all(np.isfinite(part).all() for part in function):
        return False
    if (function.floor_multipliers < 0).any() or (function.fall_multipliers < 0).any():
        return False
    rate, frame, weight, values, floor, fall = map(exactly, function)
    factor = rate.item() ** (2 * loop.period)
    now, following, u, v = unrolled(*loop.matrices, window)
    form = _congruent(in_flint(weight), frame)
    held = size + points
    if not _exceeds(form, values, floor, u[:points, :held], v[:points, :held]):
        return False
    idle = np.zeros(calls, object)
    form = _congruent(form, now) * factor - _congruent(form, following)
    values = np.concatenate([values * factor, idle]) - np.concatenate([idle, values])
    return _exceeds(form, values, fall, u, v)


def _congruent(form: fmpq_mat, rows: np.ndarray) -> fmpq_mat:
    matrix = in_flint(rows)
    return matrix.transpose() * form * matrix


def _exceeds(
    form: fmpq_mat, values: np.ndarray, multipliers: np.ndarray, u: np.ndarray, v: np.ndarray
) -> bool:
    """Whether, less Σ multipliers·Q, the form is positive definite and no ψ's share is below 0."""
    outgoing = multipliers.sum(axis=0)
    if (values - multipliers[:-1].sum(axis=1) + outgoing < 0).any():
        return False
    mixing = multipliers[:-1].T - np.diag(outgoing)
    rest = form + in_flint(u.T) * in_flint(mixing) * in_flint(v)
    return is_positive_definite(rest + rest.transpose())

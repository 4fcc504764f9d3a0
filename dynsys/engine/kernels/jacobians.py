"""The Jacobian of one step, in floats, also where a root's argument is 0."""

import numpy as np

from dynsys.engine.kernels.batches import batched
from dynsys.engine.tracing.layout import Layout
from dynsys.engine.tracing.tracer import trace
from dynsys.model.system import System

# √v has no derivative at 0, though a step that holds it often has. That is then the limit from
# a hair away: beneath any ε, and yet with a square that float64 can hold.
HAIR = 2.0**-500


def off_zero(states: np.ndarray, hair: np.ndarray | float = HAIR) -> np.ndarray:
    """The same states, with each 0 moved by a hair."""
    return np.where(states == 0, hair, states)


def jacobians(system: System, states: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Of step t from each row of `states`; NaN where it has no value, or a root has no slope."""
    traced = trace(system)
    size = traced.size
    evaluate = system.derived("jacobian", lambda: batched(traced.with_jacobian, traced.values))

    def at(rows: np.ndarray, times: np.ndarray) -> np.ndarray:
        outputs = evaluate(np.column_stack(Layout.join([rows], times)))
        has_no_value = np.repeat(np.isnan(outputs[:, :size]), size, axis=1)
        return np.where(has_no_value, np.nan, outputs[:, size:])

    found = at(states, t)
    again = np.flatnonzero(~np.isfinite(found).all(axis=1) & (states == 0).any(axis=1))
    if len(again):
        # A limit that depends on the way of approach, as that of g/√v does, is none.
        near, far = (
            at(off_zero(states[again], hair), t[again])
            for hair in (HAIR, HAIR * np.arange(16, 16 * size + 1, 16))
        )
        agree = np.isclose(near, far, rtol=1e-9, atol=1e-30)
        limit = np.where(agree, np.where(abs(near) > 1e-30, near, 0), np.nan)
        found[again] = np.where(np.isfinite(found[again]), found[again], limit)
    return found.reshape(-1, size, size)

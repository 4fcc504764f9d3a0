"""Storing what a proof is about, and checking a stored result against it."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dynsys.checks.completeness import remainder
from dynsys.checks.cycles import Box, Proof, prove_cycle, touches
from dynsys.engine.frozen.frozen_map import frozen_of, frozen_or_none
from dynsys.engine.tracing.trace import Trace
from dynsys.engine.tracing.tracer import trace
from dynsys.model.presentation import Check
from dynsys.model.provenance import as_json
from dynsys.model.system import System
from dynsys.searches.cycles.listing import w_on_cycles
from dynsys.toolkit.notes import limit_note


def add_graph(result: xr.Dataset, system: System) -> None:
    """Store the system's trace, which a checker gets back without running any stored code."""
    graph = {"parameters": system.parameters, "states": len(system.start)}
    result.attrs["graph"] = as_json(graph | {"trace": trace(system).to_data()})


def is_same(stored: ArrayLike, due: ArrayLike, tolerance: float = 1e-12) -> bool:
    """Whether two values have one shape and agree, floats to a relative tolerance."""
    ours, theirs = np.asarray(stored), np.asarray(due)
    if ours.shape != theirs.shape or theirs.dtype.kind not in "fc":
        return ours.tolist() == theirs.tolist()
    return np.allclose(ours, theirs, rtol=tolerance, atol=0, equal_nan=True)


def holds_values(result: xr.Dataset, due: Mapping[str, xr.Variable]) -> bool:
    """Whether a result has each of these variables, with the same values."""
    return all(is_same(result[name].values, value.values) for name, value in due.items())


def limit_is_noted(result: xr.Dataset, graph: Trace, period: int | None = None) -> Check:
    """Checks the note that `note_limit` left, for the same `period`."""
    note = limit_note(period or graph.autonomous.period) if graph.timed else None
    return Check("it says whether it is about a limit in t", result.attrs.get("limit") == note)


def check_cycle(graph: Trace, centre: Sequence[str], radius: Sequence[float], period: int) -> Proof:
    """Krawczyk's test that a box holds exactly one point of this prime period."""
    return prove_cycle(graph.autonomous, Box(centre, radius), period, frozen_of(graph))


def is_complete(
    graph: Trace, box: np.ndarray, period: int, proofs: Sequence[Proof], budget: int
) -> bool:
    """Whether these are all the cycles that touch the box, of periods that divide `period`."""
    if not all(touches(proof, box) for proof in proofs):
        return False
    return not len(remainder(graph.autonomous, box, period, proofs, budget).boxes)


def cycle_w(system: System | Trace, points: np.ndarray) -> np.ndarray:
    """w at each of an optimizer's `points`, by (cycle, step, entry), with the step before's p."""
    if isinstance(system, System):
        return w_on_cycles(trace(system).autonomous, frozen_or_none(system), points)
    return w_on_cycles(system.autonomous, frozen_of(system), points)

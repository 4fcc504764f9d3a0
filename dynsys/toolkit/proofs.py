"""Storing what a proof is about, and checking a stored result against it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dynsys.checks.completeness import remainder
from dynsys.checks.cycles import Box, Proof, prove_cycle, touches
from dynsys.engine.frozen.frozen_map import frozen_of, frozen_or_none
from dynsys.engine.tracing.noisiness import is_noisy, with_mean_draws
from dynsys.engine.tracing.trace import Trace
from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import InputError
from dynsys.model.presentation import Check
from dynsys.model.provenance import as_json, stored_names
from dynsys.model.system import System
from dynsys.searches.cycles.listing import w_on_cycles
from dynsys.toolkit.notes import limit_note


def add_graph(result: xr.Dataset, system: System) -> None:
    """Store the system's trace, which a checker gets back without running any stored code.

    That of a noisy system is stored without its noise, and each proved sentence then says so.

    Args:
        result: The Dataset, which gains the attribute `graph`.
        system: The system that the result's proofs are about.

    Examples:
        >>> from dynsys.toolkit import add_graph, analysis
        >>> @analysis
        ... def traced(system):
        ...     result = xr.Dataset()
        ...     add_graph(result, system)
        ...     return result
        >>> @traced.checker(when=lambda result: True)
        ... def _(result, graph):
        ...     yield dynsys.Check("the state has two entries", graph.size == 2)
        >>> dynsys.verify(traced(dynsys.system("henon")))[1]
        Check(claim='the state has two entries', holds=True)
    """
    if is_noisy(system):
        result.attrs["proof_note"] = "This describes the system without its noise."
    result.attrs["graph"] = as_json(graph_data(system, trace(with_mean_draws(system))))


def graph_data(system: System, traced: Trace) -> dict[str, object]:
    graph: dict[str, object] = {"parameters": system.parameters, "states": len(system.start)}
    if traced.in_starts:
        graph["in_starts"] = dict(traced.in_starts)
    return graph | {"trace": traced.to_data(), "pinned": sorted(traced.pinned)}


def graph_of(result: xr.Dataset) -> Trace:
    """The trace that `add_graph` stored, as a checker receives it.

    Args:
        result: A result that has one.

    Examples:
        >>> from dynsys.toolkit import graph_of
        >>> graph = graph_of(dynsys.stability(dynsys.system("gd", eta=0.5), steps=1))
        >>> dynsys.frozen_map(graph).threshold
        4.0
    """
    if "graph" not in result.attrs:
        raise InputError("this result holds no graph; an analysis stores one with add_graph")
    graph = json.loads(result.attrs["graph"])
    traced = Trace.from_data(graph["trace"], stored_names(result))
    in_starts = tuple((state, tuple(names)) for state, names in graph.get("in_starts", {}).items())
    return replace(traced, pinned=frozenset(graph.get("pinned", ())), in_starts=in_starts)


def is_same(stored: ArrayLike, due: ArrayLike, tolerance: float = 1e-12) -> bool:
    """Whether two values have one shape and agree, floats to a relative tolerance.

    Args:
        stored: The value in a result.
        due: The value that it should have. NaN agrees with NaN.
        tolerance: The greatest difference, as a share of `due`.

    Examples:
        >>> from dynsys.toolkit import is_same
        >>> is_same(0.1 + 0.2, 0.3), is_same([0.3], 0.3)
        (True, False)
    """
    ours = np.asarray(stored)
    theirs = np.asarray(due)
    if ours.shape != theirs.shape or theirs.dtype.kind not in "fc":
        return ours.tolist() == theirs.tolist()
    return np.allclose(ours, theirs, rtol=tolerance, atol=0, equal_nan=True)


def holds_values(
    result: xr.Dataset, due: Mapping[str, xr.Variable], tolerance: float = 1e-12
) -> bool:
    """Whether a result's variables have these dimensions and values, as `is_same` judges.

    Args:
        result: The stored result.
        due: The variables as a checker has recomputed them, by name.
        tolerance: That of `is_same`.

    Raises:
        KeyError: If one is missing, which `verify` reports as a failed check.

    Examples:
        >>> from dynsys.toolkit import described, holds_values
        >>> holds_values(xr.Dataset({"cutoff": 1.9}), {"cutoff": described("the cutoff", 2.0)})
        False
    """
    return all(
        result[name].dims == value.dims and is_same(result[name].values, value.values, tolerance)
        for name, value in due.items()
    )


def limit_is_noted(
    result: xr.Dataset, graph: Trace, period: int | None = None, scope: str = ""
) -> Check:
    """Check that a result has the note of `note_limit` if its rule depends on t, and only then.

    Args:
        result: The stored result.
        graph: The stored trace that a checker receives.
        period: The one that `note_limit` was given.
        scope: What its variable of that name must say, since `conditions_of` quotes that too.

    Examples:
        >>> from dynsys.toolkit import find_certificate, limit_is_noted, note_limit
        >>> system = dynsys.system("torch-adam")
        >>> graph = find_certificate(system).traced
        >>> limit_is_noted(xr.Dataset(), graph).holds
        False
        >>> limit_is_noted(note_limit(xr.Dataset(), system), graph).holds
        True
    """
    period = period or graph.autonomous.period
    note = limit_note(period) if graph.timed else None
    stated = result.attrs.get("limit"), result.attrs.get("limit_period", 1), result.get("scope", "")
    return Check("it says whether it is about a limit in t", stated == (note, period, scope))


def check_cycle(graph: Trace, centre: Sequence[str], radius: Sequence[float], period: int) -> Proof:
    """Krawczyk's test that a box holds exactly one point of this prime period.

    Args:
        graph: The stored trace that a checker receives.
        centre: The box's centre, as decimal text for each entry of the state.
        radius: Half of each of its sides.
        period: The prime period.

    Returns:
        A `Proof`, whose `reason` is empty if the test succeeds.

    Examples:
        >>> from dynsys.toolkit import check_cycle, find_certificate
        >>> graph = find_certificate(dynsys.system("gd", loss="double-well")).traced
        >>> proof = check_cycle(graph, ["1.00001"], [1e-4], 1)
        >>> proof.reason, proof.stable
        ('', True)
    """
    return prove_cycle(graph.autonomous, Box(centre, radius), period, frozen_of(graph))


def is_complete(
    graph: Trace, box: np.ndarray, period: int, proofs: Sequence[Proof], budget: int
) -> bool:
    """Whether it is proved that these are all the cycles that touch a box.

    Args:
        graph: The stored trace that a checker receives.
        box: A row of (low, high) for each entry of the state.
        period: Only cycles whose prime period divides this count.
        proofs: One for each known cycle.
        budget: The most parts of the box to examine.

    Examples:
        >>> from dynsys.toolkit import check_cycle, find_certificate, is_complete
        >>> graph = find_certificate(dynsys.system("gd", loss="double-well")).traced
        >>> proofs = [check_cycle(graph, [x], [1e-4], 1) for x in ("-1", "0", "1")]
        >>> box = np.array([[-2.0, 2.0]])
        >>> is_complete(graph, box, 1, proofs, 1000), is_complete(graph, box, 1, proofs[:2], 1000)
        (True, False)
    """
    if not all(touches(proof, box) for proof in proofs):
        return False
    return not len(remainder(graph.autonomous, box, period, proofs, budget).boxes)


def cycle_w(system: System | Trace, points: np.ndarray) -> np.ndarray:
    """w at each point of an optimizer's cycles, with the p of the step before.

    Args:
        system: An optimizer, or the stored trace of one.
        points: The cycles, by (cycle, step, entry).

    Returns:
        An array by (cycle, step).

    Examples:
        >>> from dynsys.toolkit import cycle_w
        >>> cycle_w(dynsys.system("gd", eta=2), np.array([[[1.0], [-1.0]]])).tolist()
        [[2.0, 2.0]]
    """
    if isinstance(system, System):
        return w_on_cycles(trace(system).autonomous, frozen_or_none(system), points)
    return w_on_cycles(system.autonomous, frozen_of(system), points)

"""How long w takes to climb to a level below the edge, and to leave a band above it."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from dynsys.analyses.datasets import (
    W,
    add_states,
    caveats,
    described,
    from_run,
    number,
    plural,
    texts,
)
from dynsys.engine.frozen.edge import EDGE, EDGE_WIDTH
from dynsys.engine.frozen.step_maps import require_w
from dynsys.engine.runs.follow import follow
from dynsys.engine.runs.sharpness import sharpness
from dynsys.engine.tracing.tracer import trace
from dynsys.model.analysis import Finding, analysis, observed
from dynsys.model.errors import InputError
from dynsys.model.system import DEFAULT_STEPS, System
from dynsys.model.values import exact


@analysis
def passages(
    system: System,
    *,
    steps: int = DEFAULT_STEPS,
    init: Mapping[str, Any] | None = None,
    digits: int | None = None,
    level: float = 1.9,
    margin: float = 0.1,
) -> xr.Dataset:
    """Each climb of w from below `level` up to it, and each exit from w ≥ 2 + `margin`.

    A passage that is under way at t = 1 counts from the start.
    """
    level, margin = float(exact(level, "level")), float(exact(margin, "margin"))
    if not 0 < level < EDGE or margin < EDGE_WIDTH:
        raise InputError(
            f"level must lie in (0, 2) and margin be at least {EDGE_WIDTH}, which rounding can "
            "resolve"
        )
    require_w(system)
    trace(system)
    run = follow(system, steps, init, digits)
    w = sharpness(run, 1).w
    rows = []
    for kind, inside in (("climb", w < level), ("exit", w >= EDGE + margin)):
        inside[0] = inside[1]
        edges = np.flatnonzero(np.diff(inside, prepend=False, append=False)).reshape(-1, 2)
        # A passage that ends at a step without a w is not known to be over.
        known = np.append(~np.isnan(w), False)
        rows += [(begin, end - begin if known[end] else np.nan, kind) for begin, end in edges]
    begins, waits, kinds = zip(*sorted(rows)) if rows else ((), (), ())
    times = np.array(begins, int)
    result = from_run(
        run,
        {
            "kind": texts("climb or exit", kinds, "passage"),
            "begin": described(
                "the step at which the passage begins", run.system.t + times, "passage"
            ),
            "wait": described(
                "the steps that it takes; NaN if the run ends first",
                np.array(waits, float),
                "passage",
            ),
            "level": described("the level that climbs reach", level),
            "margin": described("exits leave w ≥ 2 + margin", margin),
            "w": described(W, w, "t"),
        },
    )
    states = run.columns["states"][times]
    add_states(result, system, states.floats(), ("passage",))
    add_states(result, system, states.log10(), ("passage",), "log10_abs_", "log10 |{}|")
    add_states(result, system, np.sign(states.mantissa), ("passage",), "sign_", "the sign of {}")
    return result


@passages.summary
def _summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    goals = {
        "climb": f"to w = {number(result['level'])}",
        "exit": f"from w ≥ {number(EDGE + result['margin'])}",
    }
    for kind, goal in goals.items():
        is_over = result["begin"] + result["wait"] <= result["last_step"]
        waits = result["wait"][(result["kind"] == kind) & is_over]
        lengths = (
            f", taking {int(waits.min()):,} to {plural(waits.max(), 'step')}" if len(waits) else ""
        )
        yield observed(f"{plural(len(waits), 'completed ' + kind)} {goal}{lengths}.")

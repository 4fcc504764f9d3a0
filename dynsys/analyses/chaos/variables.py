"""A horseshoe as the variables of a result, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from dynsys.toolkit import STATUS, System, add_states, described, state_entries, stretching

SHOWN = 3000  # states of the run
BATCHES = 20
# Each part of the evidence, with its variable's name, description and dimensions.
EVIDENCE = {
    "centre": ("box_centre", "c, in the box |Q(z − c)| ≤ r", ("box", "entry")),
    "frame": ("box_frame", "Q", ("box", "axis", "entry")),
    "radius": ("box_radius", "r", ("box", "axis")),
    "unstable": ("unstable_axes", "how many of a box's first axes the map stretches", ()),
    "edges": ("edge_boxes", "a box, and one that it covers", ("edge", "end")),
    "shares": ("edge_share", "in proportion to which a walker takes each edge", ("edge",)),
    "weights": ("pair_weight", "shows how fast two walkers part", ("pair",)),
}


def claims(entropy: float, parts: Mapping[str, Any]) -> dict[str, xr.Variable]:
    return {
        "verdict": described("proved, or unknown", "proved" if entropy > 0 else "unknown"),
        "entropy": described("the topological entropy per step is at least this", entropy),
        "box_count": described("boxes in the horseshoe", len(parts.get("centre", ()))),
        "covering_count": described("coverings between them", len(parts.get("edges", ()))),
    }


def observations(system: System, steps: int) -> dict[str, xr.Variable]:
    """Of the run without its first tenth."""
    times = np.linspace(steps // 10, steps, BATCHES + 1).round().astype(int)
    growth, status, last, _ = stretching(system, 1, times)
    with np.errstate(invalid="ignore"):
        error = (growth[:, 0] / np.diff(times)).std() / np.sqrt(BATCHES - 1)
    exponent = np.nan if status == "stalled" else growth.sum() / (steps - times[0])
    return {
        "exponent": described("the run's top Lyapunov exponent per step, as observed", exponent),
        "standard_error": described(f"from the spread of {BATCHES} consecutive batches", error),
        "status": described(", ".join(STATUS), status),
        "transient": described("the step after which it is measured", system.t + times[0]),
        "last_step": described("the last step that is finite and not stalled", system.t + last),
    }


def evidence(parts: Mapping[str, Any]) -> dict[str, xr.Variable]:
    return {
        name: described(description, parts[part], dims)
        for part, (name, description, dims) in EVIDENCE.items()
        if part in parts
    }


def parts_of(result: xr.Dataset) -> dict[str, np.ndarray]:
    return {part: result[name].values for part, (name, _, _) in EVIDENCE.items()}


def add_run(result: xr.Dataset, system: System, run: np.ndarray) -> None:
    """Its last states, for the picture."""
    late = run[len(run) // 10 :][-SHOWN:]
    add_states(result, system, late, ("run_step",), what="{} late in the run")


def entry_names(result: xr.Dataset) -> list[str]:
    return [name for name, _ in state_entries(result)]

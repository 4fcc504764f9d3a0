"""A trap as the variables of a result."""

import numpy as np
import xarray as xr

from dynsys.toolkit import Trapped, described

PIXELS = 400
NO_PART = -1
# Each piece of the evidence, with its dimensions.
EVIDENCE = {
    "frame": ("from a state to the coordinates of the cells", ("axis", "column")),
    "edges": ("the grid's, axis after axis", ("edge",)),
    "edge_counts": ("how many each axis has", ("axis",)),
    "halvings": ("how often each axis is halved for the region", ("axis",)),
    "keys": ("the region's cells", ("cell",)),
    "axes": ("along which each stage is halved", ("stage",)),
    "stages": ("the stage of each part, in the order of finding", ("found",)),
    "sizes": ("how many components it has", ("found",)),
    "anchors": ("the least cell of each of those", ("component",)),
    "potentials": ("for the two means, over the cells of those parts", ("side", "part_cell")),
}


def entry_names(found: Trapped) -> list[str]:
    states = found.measures.traced.layout.states
    return [
        f"{state.name}[{k}]" if state.size > 1 else state.name
        for state in states
        for k in range(state.size)
    ]


def claims(found: Trapped) -> dict[str, xr.Variable]:
    """All that a checker computes again."""
    names = entry_names(found)
    w = "2S/S*" if "w" in found.measures.traced.layout.names else "w"
    quantity = w if found.is_about_w else names[0]
    stated = {
        "verdict": described("proved or unknown", "proved" if found.region else "unknown"),
        "reason": described("why the verdict is not 'proved'", found.reason),
        "quantity": described("what is bounded", quantity),
        "box_low": described("least start", found.box[0], "entry"),
        "box_high": described("greatest start", found.box[1], "entry"),
    }
    if not (region := found.region):
        return stated
    parts = found.parts
    bounds = [part.bounds for part in parts]
    states = np.array([each.states for each in bounds])
    leads = [[part.may_lead_to(other) for other in parts] for part in parts]
    stated |= {
        "state_low": described("no orbit is ever below this", region.states[0], "entry"),
        "state_high": described("or above this", region.states[1], "entry"),
        "always_low": described(f"{quantity} is never below this", region.low),
        "always_high": described(f"{quantity} is never above this", region.high),
        "low": described(f"least {quantity} in the part", [b.low for b in bounds], "part"),
        "high": described(f"greatest {quantity} in the part", [b.high for b in bounds], "part"),
        "mean_low": described("least long-run mean", [p.mean_low for p in parts], "part"),
        "mean_high": described("greatest long-run mean", [p.mean_high for p in parts], "part"),
        "cells": described("how many the part has", [len(p.keys) for p in parts], "part"),
        "part_state_low": described("least late state", states[:, 0], ("part", "entry")),
        "part_state_high": described("greatest late state", states[:, 1], ("part", "entry")),
        "may_lead": described(
            "false if no orbit goes from one to the other", leads, ("part", "to")
        ),
    }
    if found.labels:
        meaning = "false if this transition never happens"
        pairs = ("label", "next")
        stated["may_follow"] = described(meaning, region.may_follow, pairs)
        stated["part_may_follow"] = described(
            f"{meaning} in the part", [each.may_follow for each in bounds], ("part", *pairs)
        )
    return stated


def evidence(found: Trapped) -> dict[str, xr.Variable]:
    return {
        name: described(description, found.evidence[name], dims)
        for name, (description, dims) in EVIDENCE.items()
    }


def observations(found: Trapped) -> dict[str, xr.Variable]:
    assert found.run is not None
    seen = {
        "run": described(
            "one orbit from the box, in floats; of the limit, for a rule in t",
            found.run,
            ("t", "entry"),
        )
    }
    if not found.region:
        return seen
    late = found.run[len(found.run) // 2 :]
    mean = found.quantity_at(late).mean() if np.isfinite(late).all() else np.nan
    return seen | {"run_mean": described("its mean over the later half", mean)} | _shown(found)


def _shown(found: Trapped) -> dict[str, xr.Variable]:
    """The parts as pixels, over the first and the last entry. Small ones are on top."""
    cells = [found.cells_of(part)[:, [0, -1]] for part in found.parts]
    low = np.min([boxes[0].min(axis=1) for boxes in cells], axis=0)
    high = np.max([boxes[1].max(axis=1) for boxes in cells], axis=0)
    pixels = np.full((PIXELS, PIXELS), NO_PART, np.int8)
    for number in np.argsort([-len(part.keys) for part in found.parts]):
        places = (cells[number] - low[:, None]) / (high - low)[:, None] * PIXELS
        (left, bottom), (right, top) = places.astype(int).clip(0, PIXELS - 1)
        corners = np.zeros((PIXELS + 1, PIXELS + 1), int)
        for rows, row_sign in ((bottom, 1), (top + 1, -1)):
            for columns, column_sign in ((left, 1), (right + 1, -1)):
                np.add.at(corners, (rows, columns), row_sign * column_sign)
        pixels[corners.cumsum(axis=0).cumsum(axis=1)[:-1, :-1] > 0] = number
    return {
        "shown_part": described("the part in each pixel", pixels, ("pixel_row", "pixel_column")),
        "shown_extent": described(
            "the pixels' left, right, bottom, top", np.c_[low, high].ravel(), "border"
        ),
    }

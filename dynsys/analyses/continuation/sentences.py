"""What a summary says of branches and their events."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from dynsys.toolkit import Finding, caveats, conditions_of, cycle_name, number, observed, plural

EVENTS = {"fold": "fold", "flip": "flip", "complex": "complex crossing", "branch": "branch point"}


def summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    name = result.attrs["parameter"]
    if result.get("cut_short"):
        yield "The budget was spent, so more may lie beyond these ends; a higher `budget` goes on."
    for index in range(result.sizes["branch"]):
        on = (result["point_branch"] == index).values
        period = int(result["period"][on][0])
        along = result["parameter"][on]
        endings = "; ".join(dict.fromkeys(result["ending"].values[index]))
        yield observed(
            f"Branch {index}, the {cycle_name(period)}, covers {name} from "
            f"{number(along.min(), 10)} to {number(along.max(), 10)} ({endings})."
        )
        for k in np.flatnonzero(result["event_branch"].values == index):
            kind = result["event_kind"].values[k]
            count = result["event_multiplicity"].values[k]
            fold = {1: "", 2: "double "}.get(count, f"{count}-fold ")
            value = number(result["event_parameter"][k], 13 if count == 1 else 9)
            yield observed(f"A {fold}{EVENTS[kind]} at {name} = {value}.")
        if "w_peak" in result:
            for edge in result["edge_parameter"].values[result["edge_branch"].values == index]:
                yield observed(f"Its greatest w crosses 2 at {name} = {number(edge, 10)}.")
    if result["cycles_left_out"]:
        yield (
            f"{plural(result['cycles_left_out'], 'more cycle')} could be followed too; give a "
            "guess to choose one."
        )
    for index in range(result.sizes.get("curve", 0)):
        on = (result["curve_number"] == index).values
        ends = [
            f"({number(result['curve_parameter'][on][k])}, {number(result['curve_second'][on][k])})"
            for k in (0, -1)
        ]
        endings = "; ".join(dict.fromkeys(result["curve_ending"].values[index]))
        yield observed(
            f"A {EVENTS[result['curve_kind'].values[index]]} runs from ({name}, "
            f"{result.attrs['second']}) = {ends[0]} to {ends[1]} ({endings})."
        )


def overview(result: xr.Dataset) -> Iterator[Finding]:
    name = result.attrs["parameter"]
    along = result["parameter"]
    count = result.sizes["branch"]
    branches = "1 branch of cycles was" if count == 1 else f"{count:,} branches of cycles were"
    until = ", until the budget was spent" if result.get("cut_short") else ""
    yield observed(
        f"{branches} followed, with {name} between {number(along.min())} and "
        f"{number(along.max())}{until}{conditions_of(result)}."
    )
    if not result.sizes["event"]:
        yield observed("No bifurcation was found between their ends.")
        return
    first = int(result["event_parameter"].values.argmin())
    kind = result["event_kind"].values[first]
    value = result["event_parameter"].values[first]
    yield observed(
        f"Between their ends, {plural(result.sizes['event'], 'bifurcation')} showed; the one of "
        f"least {name} is a "
        f"{EVENTS[kind]} at {number(value)}."
    )

"""A label for each step of a run, and the graph of moves between the labels."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

import dynsys
from dynsys.toolkit import (
    ABOVE_EDGE,
    BELOW_EDGE,
    DEFAULT_STEPS,
    MAP_REGIMES,
    OPTIMIZER_REGIMES,
    Finding,
    InputError,
    NotApplicable,
    Run,
    System,
    Table,
    TracedRun,
    W,
    alignment,
    analysis,
    blame,
    caveats,
    cone_coordinates,
    described,
    find_certificate,
    follow,
    follow_states,
    from_run,
    frozen_map,
    jacobian,
    map_regime,
    note_preconditioner,
    observed,
    optimizer_regime,
    plural,
    require_w,
    share,
    spectral_radius,
    table_by,
    texts,
    with_warning,
)

from . import picture
from .graph import as_graphml

MOST_PREDICATES = 100
MOST_STATES = 600  # of a plain map whose Jacobian is taken along its run
Predicates = Mapping[str, Callable[[xr.Dataset], Any]]


@analysis
def regimes(
    system: System,
    *,
    steps: int = DEFAULT_STEPS,
    init: Mapping[str, Any] | None = None,
    digits: int | None = None,
    every: int | None = None,
    predicates: Predicates | None = None,
) -> xr.Dataset:
    """The regime of each step from t = 1, with transitions, dwell times and the dominant cycle.

    Args:
        system: What `dynsys.system` returned.
        steps: How many steps the run takes.
        init: Where it starts, by state.
        digits: Run in this precision.
        every: Measure the sharpness only at every so many steps.
        predicates: Labels of your own, each with a function of the trajectory's Dataset. The first
            that holds at a step labels it, and steps with none are "other".

    Examples:
        >>> found = dynsys.regimes(dynsys.system("gd", eta=0.1), steps=100)
        >>> found.label.values.tolist(), found.occupancy.values.tolist()
        (['certified contraction'], [100])
    """
    if system.is_optimizer and predicates is None:
        require_w(system)
    run = follow(system, steps, init, digits, every)
    names: Sequence[str]
    if predicates is not None:
        path = dynsys.trajectory(system, steps=steps, init=init, digits=digits, every=every)
        names, codes = _own_labels(path, predicates)
    elif system.is_optimizer:
        names = OPTIMIZER_REGIMES
        codes = _optimizer_labels(run)
    else:
        names = MAP_REGIMES
        codes = _map_labels(follow_states(system, steps, init, digits, every))

    times = np.flatnonzero(codes[1 : run.usable + 1] >= 0) + 1
    present = np.flatnonzero(np.bincount(codes[times], minlength=1))
    labels = np.array(names, object)[present]
    codes = np.searchsorted(present, codes[times])
    result = from_run(
        run,
        {
            "regime": described("the label of each step", labels[codes], "t"),
            **_statistics(codes, times, labels),
        },
        run.system.t + times,
    )
    result = result.assign_coords(dict.fromkeys(("label", "source", "target"), labels.astype(str)))
    if system.is_optimizer and predicates is None:
        result["w"] = described(W, run.sharpness.w[times], "t")
        note_preconditioner(result, system)
    return result


def _optimizer_labels(run: Run) -> np.ndarray:
    w = run.sharpness.w
    side = np.zeros(1)
    cutoff = np.nan
    if isinstance(run, TracedRun):
        with suppress(NotApplicable):
            x, h = cone_coordinates(run, frozen_map(run.system).cone)
            side = alignment(x.mantissa, h.mantissa)
        with suppress(NotApplicable):
            found = find_certificate(run.system)
            # A certificate for a rule's limit in t does not cover the real steps.
            cutoff = np.nan if found.traced.timed else found.cutoff
    return optimizer_regime(w, side, w < cutoff)


def _map_labels(run: TracedRun) -> np.ndarray:
    size = len(run.system.state)
    if size > MOST_STATES:
        raise NotApplicable(f"the map has more than {MOST_STATES} states")
    return map_regime(run.along(lambda z, t: spectral_radius(jacobian(run.system, z, t)), size**3))


def _own_labels(path: xr.Dataset, predicates: Predicates) -> tuple[list[str], np.ndarray]:
    if not isinstance(predicates, Mapping) or not 0 < len(predicates) <= MOST_PREDICATES:
        raise InputError(
            f"predicates must map 1 to {MOST_PREDICATES} labels to functions of the trajectory"
        )
    tests = []
    for name, predicate in predicates.items():
        try:
            tests.append(np.broadcast_to(np.asarray(predicate(path), bool), path.sizes["t"]))
        except Exception as error:
            raise InputError(
                f"the predicate {name!r} must give true or false for each t: {blame(error)}"
            ) from error
    names = list(dict.fromkeys([*map(str, predicates), "other"]))
    return names, np.select(tests, range(len(tests)), names.index("other"))


def _statistics(codes: np.ndarray, times: np.ndarray, labels: np.ndarray) -> dict[str, xr.Variable]:
    size = len(labels)
    counts = np.bincount(codes[:-1] * size + codes[1:], minlength=size * size).reshape(size, size)
    begins = np.flatnonzero(np.diff(codes, prepend=-1))
    spacing = np.diff(times).min() if len(times) > 1 else 1
    visited = codes[begins]
    lengths = np.diff(begins, append=len(codes)) * spacing
    visits = np.bincount(visited, minlength=size)
    longest = np.zeros(size, int)
    np.maximum.at(longest, visited, lengths)
    cycle, turns = _dominant_cycle(visited)
    pairs = ("source", "target")
    return {
        "transitions": described("steps from one regime to the next, or to itself", counts, pairs),
        "probability": described(
            "the share of a source's steps that go to each target",
            counts / np.maximum(counts.sum(axis=1, keepdims=True), 1),
            pairs,
        ),
        "occupancy": described(
            "labelled steps in each regime", np.bincount(codes, minlength=size), "label"
        ),
        "visits": described("unbroken stays in each regime", visits, "label"),
        "mean_dwell": described(
            "the mean length of a stay, in steps",
            np.bincount(visited, lengths, size) / visits,
            "label",
        ),
        "longest_dwell": described("the longest stay, in steps", longest, "label"),
        "dominant_cycle": texts(
            "the loop that accounts for the most moves between regimes",
            labels[list(cycle)],
            "position",
        ),
        "turns": described("how often the run completes it", turns),
    }


def _dominant_cycle(visited: np.ndarray) -> tuple[tuple[int, ...], int]:
    """Erase each loop from the path as it closes; the one that erases the most moves wins."""
    loops: Counter[tuple[int, ...]] = Counter()
    path: list[int] = []
    for code in visited.tolist():
        if code in path:
            loop = path[path.index(code) :]
            del path[-len(loop) :]
            first = loop.index(min(loop))
            loops[tuple(loop[first:] + loop[:first])] += 1
        path.append(code)
    return max(loops.items(), key=lambda item: item[1] * len(item[0]), default=((), 0))


@regimes.summary
def _summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    if not result.sizes["t"]:
        yield "No step could be labelled."
        return
    counts = result["occupancy"].to_series().sort_values(ascending=False)
    total = result.sizes["t"]
    is_every_step = int(result["t"][-1] - result["t"][0]) < total
    shares = ", ".join(f"{label} {share(count, total)}" for label, count in counts.items())
    yield observed(f"{'Steps' if is_every_step else 'Labelled steps'} by regime: {shares}.")
    cycle = [str(label) for label in result["dominant_cycle"].values]
    if not cycle:
        yield observed(
            f"They complete no cycle of regimes, and end in '{result['regime'].values[-1]}'."
        )
        return
    name = "The dominant cycle"
    if _crosses_the_edge(result):
        name += " is the feedback loop around the edge"
    yield observed(
        f"{name}, completed {plural(result['turns'], 'time')}: {' → '.join(cycle + cycle[:1])}."
    )


def _crosses_the_edge(result: xr.Dataset) -> bool:
    cycle = set(result["dominant_cycle"].values.tolist())
    return "w" in result and not (cycle.isdisjoint(BELOW_EDGE) or cycle.isdisjoint(ABOVE_EDGE))


@regimes.overview(priority=0)
def _overview(result: xr.Dataset) -> Iterator[Finding | str]:
    if not result.sizes["t"]:
        yield "No step of the run could be labelled with a regime."
        return
    most = int(result["occupancy"].values.argmax())
    part = share(result["occupancy"][most], result.sizes["t"])
    sentence = f"{part} of the labelled steps are in the regime '{result['label'].values[most]}'."
    yield observed(with_warning(result, sentence))
    if not result.sizes["position"]:
        yield observed("The run is not seen to come back to a regime that it has left.")
        return
    loop = "around the edge of stability" if _crosses_the_edge(result) else "of regimes"
    yield observed(f"The run completes its main loop {loop} {plural(result['turns'], 'time')}.")


@regimes.table
def _labels(result: xr.Dataset) -> Table:
    return table_by(result, "label")


@regimes.key_values
def _cycle(result: xr.Dataset) -> dict[str, object]:
    return {"dominant_cycle": result["dominant_cycle"]} if result.sizes["position"] else {}


regimes.panels(picture.panels)
regimes.export("graphml")(as_graphml)

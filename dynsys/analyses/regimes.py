"""A label for each step of a run, and the graph of moves between the labels."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from dynsys.analyses.certificate import without_search
from dynsys.analyses.cone import alignment, cone
from dynsys.analyses.datasets import W, caveats, described, from_run, plural, share, texts
from dynsys.analyses.stability import jacobian_radius
from dynsys.analyses.trajectory import describe_run
from dynsys.engine.frozen.edge import EDGE_WIDTH, side_of_edge
from dynsys.engine.frozen.frozen_map import frozen
from dynsys.engine.frozen.step_maps import require_w
from dynsys.engine.runs.follow import follow
from dynsys.engine.runs.run import Run
from dynsys.engine.runs.sharpness import sharpness
from dynsys.engine.tracing.tracer import trace
from dynsys.model.analysis import Finding, analysis, observed
from dynsys.model.errors import InputError, NotApplicable, blame
from dynsys.model.system import DEFAULT_STEPS, System

if TYPE_CHECKING:
    import networkx as nx

CERTIFIED, SUBCRITICAL, ON_EDGE = "certified contraction", "subcritical", "on the edge"
MISALIGNED, ALIGNED, SUPERCRITICAL = (
    "supercritical misaligned",
    "supercritical aligned",
    "supercritical",
)
OF_OPTIMIZERS = (CERTIFIED, SUBCRITICAL, ON_EDGE, MISALIGNED, ALIGNED, SUPERCRITICAL)
OF_MAPS = ("contracting", "neutral", "expanding")
MOST_PREDICATES = 100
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

    `predicates` maps labels of your own to functions of the trajectory's Dataset. The first that
    holds at a step labels it, and steps with none are "other".
    """
    if system.is_optimizer and predicates is None:
        require_w(system)
    run = follow(system, steps, init, digits, every)
    if predicates is not None:
        names, codes = _own_labels(run, predicates, every)
    elif system.is_optimizer:
        names, codes = OF_OPTIMIZERS, _optimizer_labels(run, every)
    else:
        radius = jacobian_radius(run)
        names, codes = (
            OF_MAPS,
            np.select(
                [radius < 1 - EDGE_WIDTH, radius <= 1 + EDGE_WIDTH, radius > 1], [0, 1, 2], -1
            ),
        )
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
        system.starting_at(init).t + times,
    )
    result = result.assign_coords(dict.fromkeys(("label", "source", "target"), labels.astype(str)))
    if system.is_optimizer and predicates is None:
        result["w"] = described(W, sharpness(run, every).w[times], "t")
    return result


def certified_below(system: System) -> float:
    """The w below which a step counts as certified; NaN if no certificate covers the real run."""
    try:
        return np.nan if trace(system).timed else without_search(system).cutoff
    except NotApplicable:
        return np.nan


def _optimizer_labels(run: Run, every: int | None) -> np.ndarray:
    w = sharpness(run, every).w
    side = side_of_edge(w)
    try:
        inside = alignment(*cone(frozen(run.system)).coordinates(run)[:2])
    except NotApplicable:
        inside = np.zeros_like(side)
    tests = {
        -1: np.isnan(w),
        OF_OPTIMIZERS.index(ON_EDGE): side == 0,
        OF_OPTIMIZERS.index(CERTIFIED): w < certified_below(run.system),
        OF_OPTIMIZERS.index(SUBCRITICAL): side < 0,
        OF_OPTIMIZERS.index(ALIGNED): inside > 0,
        OF_OPTIMIZERS.index(MISALIGNED): inside < 0,
    }
    return np.select(
        list(tests.values()), list(map(np.int8, tests)), np.int8(OF_OPTIMIZERS.index(SUPERCRITICAL))
    )


def _own_labels(run: Run, predicates: Predicates, every: int | None) -> tuple[Any, np.ndarray]:
    if not isinstance(predicates, Mapping) or not 0 < len(predicates) <= MOST_PREDICATES:
        raise InputError(
            f"predicates must map 1 to {MOST_PREDICATES} labels to functions of the trajectory"
        )
    path, tests = describe_run(run, every), []
    for name, predicate in predicates.items():
        try:
            tests.append(np.broadcast_to(np.asarray(predicate(path), bool), run.steps + 1))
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
    visited, lengths = codes[begins], np.diff(begins, append=len(codes)) * spacing
    visits, longest = np.bincount(visited, minlength=size), np.zeros(size, int)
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


def regime_graph(result: xr.Dataset) -> "nx.DiGraph":
    """A `regimes` result as a directed graph, with a loop for the steps that stay in a regime.

    Nodes carry `occupancy`, `visits`, `mean_dwell` and `longest_dwell`; edges carry `count`,
    `probability` and whether they are on the `dominant` cycle.
    """
    import networkx as nx

    if not isinstance(result, xr.Dataset) or "dominant_cycle" not in result:
        raise InputError("regime_graph takes the result of dynsys.regimes")
    labels, cycle = (
        [str(label) for label in result[name].values] for name in ("label", "dominant_cycle")
    )
    graph = nx.DiGraph(dominant_cycle=" → ".join(cycle))
    for i, label in enumerate(labels):
        graph.add_node(
            label,
            **{
                name: result[name][i].item()
                for name in ("occupancy", "visits", "mean_dwell", "longest_dwell")
            },
        )
    on_cycle = set(itertools.pairwise(cycle + cycle[:1]))
    for i, j in np.argwhere(result["transitions"].values):
        count, probability = (result[name][i, j].item() for name in ("transitions", "probability"))
        graph.add_edge(
            labels[i],
            labels[j],
            count=count,
            probability=probability,
            dominant=(labels[i], labels[j]) in on_cycle,
        )
    return graph


@regimes.summary
def _summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    if not result.sizes["t"]:
        yield "No step could be labelled."
        return
    counts, total = result["occupancy"].to_series().sort_values(ascending=False), result.sizes["t"]
    is_every_step = int(result["t"][-1] - result["t"][0]) < total
    shares = ", ".join(f"{label} {share(count, total)}" for label, count in counts.items())
    yield observed(f"{'Steps' if is_every_step else 'Labelled steps'} by regime: {shares}.")
    cycle = [str(label) for label in result["dominant_cycle"].values]
    if not cycle:
        yield observed(
            f"They complete no cycle of regimes, and end in '{result['regime'].values[-1]}'."
        )
        return
    crosses = (
        "w" in result
        and {CERTIFIED, SUBCRITICAL} & set(cycle)
        and any(label.startswith(SUPERCRITICAL) for label in cycle)
    )
    name = (
        "The dominant cycle is the feedback loop around the edge"
        if crosses
        else "The dominant cycle"
    )
    yield observed(
        f"{name}, completed {plural(result['turns'], 'time')}: {' → '.join(cycle + cycle[:1])}."
    )

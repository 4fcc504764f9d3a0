"""A label for each step of a run, and the graph of moves between the labels."""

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
    with_warning,
)

from . import picture
from .graph import as_graphml
from .statistics import labelled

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
    regime = described("the label of each step", np.array(names, object)[codes[times]], "t")
    result = from_run(run, {"regime": regime}, run.system.t + times)
    result.update(labelled(names, codes[times], times))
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
            found = find_certificate(run.system, fall_back=False)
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

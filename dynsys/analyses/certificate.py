"""A Lyapunov function, how far up in w it is proved to fall, and its values along a run."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

import numpy as np
import xarray as xr

from dynsys.analyses.datasets import (
    W,
    bound,
    caveats,
    described,
    from_run,
    graph_attribute,
    known_part,
    note_limit,
    number,
    plural,
    power_of_ten,
)
from dynsys.checks.admissible import Admissible, admissible
from dynsys.checks.linear import (
    Linear,
    NotLinear,
    follows_its_limit,
    linear_map,
    rests_at_every_step,
)
from dynsys.checks.piecewise import exact_weights
from dynsys.engine.arithmetic.wide_arrays import LOG10_BLOCK, Wide, floats
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.frozen_map import evaluate, frozen, frozen_or_none
from dynsys.engine.frozen.preconditioner_bounds import buffers_from_zero_up
from dynsys.engine.resources import slices
from dynsys.engine.runs.follow import follow
from dynsys.engine.runs.modes import mode_states
from dynsys.engine.runs.run import Run
from dynsys.engine.runs.sharpness import sharpness
from dynsys.engine.tracing.trace import Trace
from dynsys.engine.tracing.tracer import trace
from dynsys.model.analysis import Finding, analysis, as_json, observed, proved
from dynsys.model.errors import InputError, NotApplicable
from dynsys.model.system import DEFAULT_STEPS, System
from dynsys.model.values import exact
from dynsys.searches.lyapunov import search as searching
from dynsys.searches.lyapunov.derived import Derived, derive
from dynsys.searches.lyapunov.equation import solve
from dynsys.searches.lyapunov.witness import find_witness

SHOWN = np.linspace(0, 1, 21)[1:-1]  # where a derived weight is tabulated, as shares of the cutoff
UNSTABLE_SEQUENCE = "an admissible sequence below the edge is unstable"


@dataclass(frozen=True)
class Outcome:
    verdict: str = "unknown"
    reason: str = ""
    problem: Admissible | Linear | None = None
    function: Derived | searching.Searched | np.ndarray | None = None
    cutoff: float = math.nan
    converges: bool = False
    extra: dict[str, xr.Variable] = field(default_factory=dict)


@analysis
def certificate(
    system: System,
    *,
    steps: int = DEFAULT_STEPS,
    init: Mapping[str, Any] | None = None,
    digits: int | None = None,
    search: bool = False,
    target: float | None = None,
) -> xr.Dataset:
    """A Lyapunov function zᵀP(w)z, the cutoff below which it is proved to fall, and its values.

    `search` looks for a higher cutoff by semidefinite programming, and for the limit of such
    proofs. With `target`, the verdict is about that cutoff.
    """
    goal = None if target is None else float(exact(target, "target"))
    if goal is not None and not 0 < goal <= EDGE:
        raise InputError(f"target must lie in (0, 2], not {target}")
    system = system.starting_at(init)
    outcome = without_search(system)
    run = follow(system, steps, None, digits)
    if search and isinstance(outcome.problem, Admissible):
        outcome = _searched(outcome, outcome.problem, goal)
    if goal is not None and outcome.verdict == "proved" and outcome.cutoff < goal:
        refuted = "witness" in outcome.extra and outcome.extra["upper_limit"] <= goal
        outcome = replace(
            outcome,
            verdict="refuted" if refuted else "unknown",
            reason=missed_target(goal),
        )
    result = from_run(
        run,
        {
            "verdict": described("proved, refuted or unknown", outcome.verdict),
            "reason": described("why the verdict is not 'proved'", outcome.reason),
            "cutoff": described(
                "the function falls on steps whose two values of w are below this", outcome.cutoff
            ),
            "converges_globally": described(
                "whether x is proved to converge in every run",
                outcome.converges and is_rule_covered(trace(system), outcome.problem),
            ),
            "limit_converges": described(
                "the same for a rule's limit in t, which is the rule itself if it has no t",
                outcome.converges,
            ),
            **({"w": described(W, sharpness(run).w, "t")} if system.is_optimizer else {}),
            **_describe_function(outcome),
            **_along(run, outcome),
            **outcome.extra,
        },
    )
    if outcome.problem is None:
        return result
    result.attrs["graph"] = graph_attribute(system)
    if isinstance(outcome.problem, Linear):
        result.attrs["hypotheses"] = as_json({"entries": outcome.problem.entries})
        result["whole_state"] = described(
            "false if states that never feed back into x are left out",
            len(outcome.problem.entries) == len(system.state),
        )
    else:
        result.attrs["hypotheses"] = as_json({"buffers": buffers_from_zero_up(system)})
        names = [list(system.start)[i] for i in frozen(system).family.states]
        result = result.assign_coords(row=names, column=names)
        result.update(describe_bounds(outcome.problem, list(system.start)))
    return note_limit(result, system)


def is_rule_covered(traced: Trace, problem: Admissible | Linear | None) -> bool:
    """Whether the rule's own runs converge if those of its limit in t do."""
    if isinstance(problem, Linear):
        return follows_its_limit(traced, problem.entries) and rests_at_every_step(traced, problem)
    return not traced.timed


def without_search(system: System) -> Outcome:
    """What can be derived at once. Raises NotApplicable for a plain map that is not linear."""
    return system.derived(f"certificate {buffers_from_zero_up(system)}", lambda: _derived(system))


def _derived(system: System) -> Outcome:
    traced = trace(system)
    if not system.is_optimizer:
        return _fixed(linear_map(traced))
    problem, edge = None, frozen_or_none(system)
    try:
        if edge is None or not edge.family.marked:
            try:
                return _fixed(linear_map(traced))
            except NotLinear:
                frozen(system)  # its own reason says more
                raise
        problem = admissible(edge, traced, buffers_from_zero_up(system))
        function = derive(problem)
    except NotApplicable as error:
        return Outcome(reason=str(error), problem=problem)
    return Outcome(
        "proved",
        "",
        problem,
        function,
        cutoff_of(problem, function.reach),
        problem.converges(function.reach, function.at_zero),
    )


def linear_cutoff(traced: Trace) -> float:
    """A linear map's function falls at any w, unless it has no w or falls only over a period."""
    return EDGE if traced.loss is not None and traced.autonomous.period == 1 else math.nan


def _fixed(linear: Linear) -> Outcome:
    verdict, weight = solve(linear)
    if weight is not None:
        return Outcome(verdict, "", linear, weight, linear_cutoff(linear.traced), True)
    return Outcome(verdict, linear_reason(linear, verdict), linear)


def linear_reason(linear: Linear, verdict: str) -> str:
    cause = "is not Schur stable" if verdict == "refuted" else "has no weight that float64 can hold"
    return f"the map {cause}: its spectral radius is {_radius_text(linear)}"


def missed_target(goal: float) -> str:
    return f"the target {goal:g} was not reached"


def _radius_text(linear: Linear) -> str:
    largest = abs(linear.matrix).max() or 1  # a long period's product can be far beyond float64
    radius = abs(np.linalg.eigvals((linear.matrix / largest).astype(float))).max()
    with np.errstate(divide="ignore"):
        size = np.log10(radius) + math.log10(largest.numerator) - math.log10(largest.denominator)
    return number(10**size, 7) if size < 300 else power_of_ten(size)


def cutoff_of(problem: Admissible, reach: Fraction) -> float:
    """The reach as a float, rounded down; 2 if no run can get past it while below the edge."""
    reach = Fraction(EDGE) if reach >= problem.top else reach
    cutoff = float(reach)
    return (
        cutoff if cutoff <= reach and problem.frozen.threshold.exact else math.nextafter(cutoff, 0)
    )


def _searched(outcome: Outcome, problem: Admissible, goal: float | None) -> Outcome:
    witness = find_witness(problem)
    limit = EDGE if witness is None else witness.max()
    extra = {"upper_limit": described("no function of this kind has a higher cutoff", float(limit))}
    if witness is not None:
        extra["witness"] = described(
            "a periodic admissible sequence of w whose product is unstable", witness, "phase"
        )
    outcome = replace(outcome, extra=extra)
    floor, ceiling = np.nan_to_num(outcome.cutoff), min(limit, float(problem.top))
    if floor >= (goal or ceiling * (1 - 1e-7)):
        return outcome
    try:
        found = searching.search(problem, floor, ceiling, goal if goal and goal < limit else None)
    except NotApplicable as error:
        return outcome if floor else replace(outcome, reason=str(error))
    if found is not None:
        converges = problem.converges(found.reach, exact_weights(problem, found.weights[:1])[0])
        return Outcome(
            "proved", "", problem, found, cutoff_of(problem, found.reach), converges, extra
        )
    if floor:
        return outcome
    if witness is not None and limit <= (goal or EDGE):
        return replace(outcome, verdict="refuted", reason=UNSTABLE_SEQUENCE)
    return replace(outcome, reason="the search found neither a function nor an unstable sequence")


def describe_bounds(problem: Admissible, names: list[str]) -> dict[str, xr.Variable]:
    w_max = floats([problem.w_max])[0] if problem.w_max else math.inf
    return {
        "fall_ratio": described(
            "the least factor on p, less its offset, in one step", float(problem.ratio)
        ),
        "w_max": described("the greatest w that the rule allows", w_max),
        "nonnegative": described(
            "buffers that must start at or above 0", ", ".join(names[k] for k in problem.buffers)
        ),
    }


def _describe_function(outcome: Outcome) -> dict[str, xr.Variable]:
    function, variables = outcome.function, {}
    method = "none"
    if isinstance(function, np.ndarray):
        method = "linear"
        variables["weight"] = described(
            "P, which solves P − AᵀPA = I", function.copy(), ("row", "column")
        )
    elif function is not None:
        method = "derived" if isinstance(function, Derived) else "searched"
        nodes = SHOWN * outcome.cutoff if isinstance(function, Derived) else function.nodes
        variables["node"] = described(
            "values of w; a searched weight is linear between them", nodes, "node"
        )
        variables["weight"] = described(
            "P(w) at each node", weights_at(function, nodes), ("node", "row", "column")
        )
    return variables | {"method": described("linear, derived, searched or none", method)}


def weights_at(function: Derived | searching.Searched, w: np.ndarray) -> np.ndarray:
    """P at each w; NaN where it is not defined."""
    if isinstance(function, Derived):
        return np.where((w < EDGE)[:, None, None], evaluate(function.weight, w), np.nan)
    entries = [
        np.interp(w, function.nodes, entry, right=np.nan)
        for entry in function.weights.reshape(len(function.nodes), -1).T
    ]
    return np.stack(entries, axis=-1).reshape(-1, *function.weights.shape[1:])


def _along(run: Run, outcome: Outcome) -> dict[str, xr.Variable]:
    function, stride = outcome.function, 1
    if function is None:
        return {}
    if isinstance(function, np.ndarray):
        assert isinstance(outcome.problem, Linear)
        states, centre = (
            run.columns["states"][:, list(outcome.problem.entries)],
            outcome.problem.centre(),
        )
        z, blocks = states.aligned()
        if centre.any():
            z, blocks = states.floats() - centre, 0 * blocks
            z[abs(z).max(axis=1) < 1e-10 * abs(centre).max()] = np.nan  # rounding has the rest
        values = np.einsum("ti,ij,tj->t", z, function, z)
        stride = outcome.problem.traced.period
        values[run.times % stride != 0] = np.nan
    else:
        (z, blocks), w = mode_states(run), sharpness(run).w
        parts = slices(len(w), 2 * z.shape[1] ** 2)
        values = np.concatenate(
            [np.einsum("ti,tij,tj->t", z[p], weights_at(function, w[p]), z[p]) for p in parts]
        )
    with np.errstate(all="ignore"):
        factors = Wide(values[stride:] / values[:-stride], 2 * (blocks[stride:] - blocks[:-stride]))
        contraction = np.append(np.full(min(stride, len(values)), np.nan), factors.floats())
        logarithm = np.log10(values) + 2 * LOG10_BLOCK * blocks.astype(float)
    return {
        "lyapunov": described(
            "the function's value; NaN where it is not defined",
            Wide(values, 2 * blocks).floats(),
            "t",
        ),
        "log10_lyapunov": described("its logarithm, which never underflows", logarithm, "t"),
        "contraction": described(
            "its value over its value one step, or one period, before", contraction, "t"
        ),
    }


@certificate.summary
def _summary(result: xr.Dataset) -> Iterator[Finding | str]:
    yield from caveats(result)
    method, verdict = result["method"].item(), result["verdict"].item()
    if method == "linear":
        yield from _linear_summary(result)
    elif method != "none":
        yield from _adaptive_summary(result)
    if verdict == "refuted":
        yield proved(f"Refuted: {result['reason'].item()}.")
    elif verdict == "unknown":
        yield f"{'No certificate' if method == 'none' else 'Unknown'}: {result['reason'].item()}."
    if "witness" in result:
        limit = math.ceil(float(result["upper_limit"]) * 1e6) / 1e6
        yield proved(
            f"No such function reaches {limit}: an admissible sequence of "
            f"period {result.sizes['phase']} is unstable there. It need not be an orbit of the "
            "optimizer."
        )
    elif "upper_limit" in result:
        yield observed("No unstable admissible sequence was found below the edge.")


def _runs(result: xr.Dataset) -> str:
    if result["converges_globally"]:
        return "every run"
    return f"every run of that {'limit' if np.isfinite(result['cutoff']) else 'map'}"


def _linear_summary(result: xr.Dataset) -> Iterator[Finding]:
    step = (
        "step"
        if np.isfinite(result["cutoff"]) or "limit" not in result.attrs
        else "step of that map"
    )
    converges = (
        f"{_runs(result)} converges" if result["whole_state"] else f"x converges in {_runs(result)}"
    )
    yield proved(f"The map is linear and Schur stable: zᵀPz falls on every {step}, so {converges}.")


def _adaptive_summary(result: xr.Dataset) -> Iterator[Finding | str]:
    falls = (
        "falls on every step"
        if result["method"] == "searched"
        else "never rises, and falls over any two steps,"
    )
    yield proved(
        f"A Lyapunov function {falls} while w stays below "
        f"{bound(result['cutoff'], 9, upward=False)}."
    )
    if result["limit_converges"]:
        w_max = bound(result["w_max"], 6, upward=True)
        yield proved(f"w cannot exceed {w_max}, so {_runs(result)} converges to the minimum.")
        if buffers := result["nonnegative"].item():
            yield f"That is for any start with {buffers} at or above 0."
    run = known_part(result)
    below = (run["w"] < result["cutoff"]).values
    if len(factors := run["contraction"][1:][below[1:] & below[:-1]].dropna("t")):
        yield observed(
            f"On this run's {plural(len(factors), 'such step')}, the median factor on it is "
            f"{number(factors.median(), 4)} and the worst {number(factors.max(), 9)}."
        )

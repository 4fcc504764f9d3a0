"""A Lyapunov function for a system: deriving one, searching for a better, and reading one back."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dynsys.checks import piecewise, smooth_weights
from dynsys.checks.admissible import Admissible, admissible
from dynsys.checks.linear import (
    Linear,
    NotLinear,
    follows_its_limit,
    linear_map,
    rests_at_every_step,
)
from dynsys.checks.thresholds import threshold_holds
from dynsys.engine.arithmetic.wide_arrays import Wide, floats
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.frozen_map import evaluate, frozen, frozen_of, frozen_or_none
from dynsys.engine.frozen.preconditioner_bounds import buffers_from_zero_up
from dynsys.engine.resources import slices
from dynsys.engine.runs.modes import mode_states
from dynsys.engine.runs.traced_run import TracedRun
from dynsys.engine.tracing.noisiness import require_no_noise
from dynsys.engine.tracing.trace import Trace
from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import NotApplicable
from dynsys.model.system import System
from dynsys.model.wording import number, power_of_ten
from dynsys.progress import stage
from dynsys.searches.lyapunov.derived import Derived, derive, proposed_weight
from dynsys.searches.lyapunov.equation import solve
from dynsys.searches.lyapunov.search import Searched
from dynsys.searches.lyapunov.search import search as search_weight
from dynsys.searches.lyapunov.witness import find_witness

TABULATED = np.linspace(0, 1, 21)[1:-1]  # where a derived weight is stored, as shares of the cutoff
UNSTABLE_SEQUENCE = "an admissible sequence below the edge is unstable"
Function = Derived | Searched | np.ndarray


@dataclass(frozen=True)
class Certificate:
    """A function zᵀP(w)z, and what it proves.

    Attributes:
        traced: The system's trace.
        verdict: proved, refuted or unknown.
        reason: Why the verdict is not "proved".
        cutoff: The function falls on steps whose two values of w are below this.
        limit_converges: Whether every run of the rule's limit in t converges.
        upper_limit: After a search, no function of this kind has a higher cutoff.
        witness: The periodic sequence of w that shows it, if that is below 2.
        is_cut_short: Whether a search spent its budget, so that a higher cutoff may well exist.
    """

    traced: Trace
    verdict: str = "unknown"
    reason: str = ""
    problem: Admissible | Linear | None = None
    function: Function | None = None
    cutoff: float = math.nan
    limit_converges: bool = False
    upper_limit: float | None = None
    witness: np.ndarray | None = None
    is_cut_short: bool = False
    starts: Sequence[int] = ()  # the buffers that start at or above 0

    @property
    def method(self) -> str:
        """How the function was found (linear, derived or searched), or "none"."""
        methods = {np.ndarray: "linear", Derived: "derived", Searched: "searched"}
        return methods.get(type(self.function), "none")

    @property
    def converges(self) -> bool:
        """Whether every run of the rule itself converges."""
        if not self.limit_converges:
            return False
        if not isinstance(self.problem, Linear):
            return not self.traced.timed
        return follows_its_limit(self.traced, self.problem.entries) and rests_at_every_step(
            self.traced, self.problem
        )

    @property
    def hypotheses(self) -> dict[str, Sequence[int]] | None:
        """What `recheck_certificate` needs beside the weight; None if there is nothing to check."""
        if isinstance(self.problem, Linear):
            return {"entries": self.problem.entries}
        return None if self.problem is None else {"buffers": self.starts}

    @property
    def is_whole_state(self) -> bool | None:
        """For a linear map, whether z leaves out no state; None for any other."""
        if not isinstance(self.problem, Linear):
            return None
        return len(self.problem.entries) == self.traced.size

    @property
    def bounds(self) -> "Bounds | None":
        """An adaptive rule's `variables`, `fall_ratio`, `w_max` and `nonnegative`; else None."""
        problem = self.problem
        names = self.traced.layout.names
        if not isinstance(problem, Admissible):
            return None
        return Bounds(
            [names[k] for k in problem.frozen.family.states],
            float(problem.ratio),
            floats([problem.w_max])[0] if problem.w_max else math.inf,
            [names[k] for k in problem.buffers],
        )

    @property
    def nodes(self) -> np.ndarray | None:
        """The values of w at which the weight is stored; None if it does not depend on w."""
        if isinstance(self.function, Searched):
            return self.function.nodes
        return TABULATED * self.cutoff if isinstance(self.function, Derived) else None

    @property
    def weight(self) -> np.ndarray | None:
        """P, or P at each of the nodes."""
        if isinstance(self.function, np.ndarray):
            return self.function.copy()
        return None if self.nodes is None else _weights_at(self.function, self.nodes)

    @property
    def stride(self) -> int:
        """Over how many steps the function falls, which is 1 or a schedule's period."""
        return self.problem.traced.period if isinstance(self.problem, Linear) else 1

    def along(self, run: TracedRun) -> Wide:
        """The function's value at each step of a run; NaN where it is not defined.

        Args:
            run: A run of the same system.

        Examples:
            >>> from dynsys.toolkit import find_certificate, follow_states
            >>> gd = dynsys.system("gd", eta=0.5)
            >>> find_certificate(gd).along(follow_states(gd, 2)).factors().tolist()
            [nan, 0.25, 0.25]
        """
        if not isinstance(self.problem, Linear):
            (z, blocks) = mode_states(run)
            w = run.sharpness.w
            values = [
                np.einsum("ti,tij,tj->t", z[rows], _weights_at(self.function, w[rows]), z[rows])
                for rows in slices(len(w), 2 * z.shape[1] ** 2)
            ]
            return Wide(np.concatenate(values), 2 * blocks)
        states = run.states[:, list(self.problem.entries)]
        centre = self.problem.centre()
        z, blocks = states.aligned()
        if centre.any():
            z = states.floats() - centre
            blocks = 0 * blocks
            z[abs(z).max(axis=1) < 1e-10 * abs(centre).max()] = np.nan  # rounding has the rest
        with np.errstate(all="ignore"):
            squares = np.einsum("ti,ti->t", z @ np.asarray(self.function), z)
        return Wide(np.where(run.times % self.stride, np.nan, squares), 2 * blocks)

    def is_refuted_by(self, sequence: np.ndarray) -> bool:
        """Whether a periodic sequence of w is admissible and unstable, in exact arithmetic.

        Args:
            sequence: One period of it.
        """
        return isinstance(self.problem, Admissible) and self.problem.is_refuted_by(sequence)

    @staticmethod
    def reasons_to_refute(target: float | None) -> tuple[str, str]:
        """The two reasons that a refutation of an adaptive rule can give.

        Args:
            target: The cutoff that was asked for, if any.
        """
        return UNSTABLE_SEQUENCE, _missed(target or EDGE)


class Bounds(NamedTuple):
    variables: list[str]  # the states in z
    fall_ratio: float  # the least factor on p, less its offset, in one step
    w_max: float
    nonnegative: list[str]  # buffers that must start at or above 0


@stage("finding a certificate")
def find_certificate(
    system: System, *, search: bool = False, target: float | None = None
) -> Certificate:
    """A Lyapunov function for a system, and the cutoff in w below which it is proved to fall.

    Args:
        system: An optimizer on a quadratic, or a linear map.
        search: Look for a higher cutoff by semidefinite programming, and for the limit of such
            proofs.
        target: Make the verdict about this cutoff.

    Raises:
        NotApplicable: For a network, and for a plain map that is not linear.

    Examples:
        >>> from dynsys.toolkit import find_certificate
        >>> found = find_certificate(dynsys.system("adam"))
        >>> found.verdict, found.method, round(found.cutoff, 4)
        ('proved', 'derived', 1.9957)
    """
    starts = buffers_from_zero_up(system)
    found = system.derived(f"certificate {starts}", lambda: _derived(system, starts))
    if search and isinstance(found.problem, Admissible):
        found = _searched(found, found.problem, target)
    if target is None or found.verdict != "proved" or not found.cutoff < target:
        return found
    is_refuted = found.witness is not None and found.witness.max() <= target
    return replace(found, verdict="refuted" if is_refuted else "unknown", reason=_missed(target))


def recheck_certificate(
    traced: Trace,
    hypotheses: Mapping[str, Sequence[int]],
    method: str,
    nodes: np.ndarray | None,
    weight: np.ndarray | None,
) -> Certificate:
    """The most that a stored weight proves, by the checks alone.

    Args:
        traced: The stored trace that a checker receives.
        hypotheses: The certificate's `hypotheses`.
        method: Its `method`: linear, derived, searched or none.
        nodes: The values of w at which its weight is stored, if that depends on w.
        weight: P, or P at each of the nodes.

    Returns:
        A certificate, whose verdict is "unknown" if nothing is proved.

    Examples:
        >>> from dynsys.toolkit import find_certificate, recheck_certificate
        >>> found = find_certificate(dynsys.system("gd"))
        >>> stored = (found.traced, found.hypotheses, found.method, found.nodes)
        >>> [recheck_certificate(*stored, P).verdict for P in (found.weight, -found.weight)]
        ['proved', 'unknown']
    """
    if "entries" in hypotheses:
        linear = linear_map(traced)
        if method == "linear" and weight is not None and linear.holds(weight):
            return _of_linear(traced, linear, "proved", weight)
        is_refuted = method == "none" and linear.is_stable() is False
        return _of_linear(traced, linear, "refuted" if is_refuted else "unknown", None)

    frozen = frozen_of(traced)
    if frozen is None or not threshold_holds(frozen.family, frozen.threshold):
        raise NotApplicable("the frozen map's threshold is not proved")
    problem = admissible(frozen, traced, hypotheses["buffers"])
    bare = Certificate(traced, problem=problem, starts=hypotheses["buffers"])
    if nodes is None or weight is None:
        return bare
    if method == "derived":
        formula, critical = proposed_weight(problem)
        derived = Derived(formula, smooth_weights.reach(problem, formula, critical))
        due = _weights_at(derived, nodes)
        is_stored = due.shape == weight.shape and np.allclose(weight, due, rtol=1e-11, atol=0)
        return _with_function(bare, problem, derived) if is_stored and derived.reach else bare
    holds = method == "searched" and nodes[-1] <= EDGE and piecewise.holds(problem, nodes, weight)
    return _with_function(bare, problem, Searched(nodes, weight)) if holds else bare


def _derived(system: System, starts: Sequence[int]) -> Certificate:
    require_no_noise(system)
    traced = trace(system)
    if not system.is_optimizer:
        return _solved(traced)
    found = Certificate(traced, starts=starts)
    edge = frozen_or_none(system)
    try:
        if edge is None or not edge.family.marked:
            try:
                return _solved(traced)
            except NotLinear:
                frozen(system)  # its own reason says more
                raise
        if edge.is_given or (traced.rule and traced.rule.marking):
            with suppress(NotLinear):  # at these parameters p may be a constant
                return _solved(traced)
        problem = admissible(edge, traced, starts)
        found = replace(found, problem=problem)
        return _with_function(found, problem, derive(problem))
    except NotApplicable as error:
        return replace(found, reason=str(error))


def _solved(traced: Trace) -> Certificate:
    linear = linear_map(traced)
    return _of_linear(traced, linear, *solve(linear))


def _of_linear(
    traced: Trace, linear: Linear, verdict: str, weight: np.ndarray | None
) -> Certificate:
    if weight is not None:
        # It falls at any w, unless there is no w or it falls only over a whole period.
        cutoff = EDGE if traced.loss is not None and linear.traced.period == 1 else math.nan
        return Certificate(traced, verdict, "", linear, weight, cutoff, limit_converges=True)
    cause = "is not Schur stable" if verdict == "refuted" else "has no weight that float64 can hold"
    reason = f"the map {cause}: its spectral radius is {_radius_text(linear)}"
    return Certificate(traced, verdict, reason, linear)


def _radius_text(linear: Linear) -> str:
    if abs(linear.floats).max() < 1e100:
        return number(abs(np.linalg.eigvals(linear.floats)).max(), 7)
    largest = abs(linear.matrix).max()  # a long period's product can be far beyond float64
    radius = abs(np.linalg.eigvals((linear.matrix / largest).astype(float))).max()
    with np.errstate(divide="ignore"):
        size = np.log10(radius) + math.log10(largest.numerator) - math.log10(largest.denominator)
    return number(10**size, 7) if size < 300 else power_of_ten(size)


def _with_function(
    found: Certificate, problem: Admissible, function: Derived | Searched
) -> Certificate:
    if isinstance(function, Derived):
        at_zero = function.at_zero
    else:
        at_zero = piecewise.exact_weights(problem, function.weights[:1])[0]
    return replace(
        found,
        verdict="proved",
        reason="",
        function=function,
        cutoff=_cutoff(problem, function.reach),
        limit_converges=problem.converges(function.reach, at_zero),
    )


def _cutoff(problem: Admissible, reach: Fraction) -> float:
    """The reach as a float, rounded down; 2 if no run can get past it while below the edge."""
    reach = Fraction(EDGE) if reach >= problem.top else reach
    cutoff = float(reach)
    is_safe = cutoff <= reach and problem.frozen.threshold.exact
    return cutoff if is_safe else math.nextafter(cutoff, 0)


def _searched(found: Certificate, problem: Admissible, target: float | None) -> Certificate:
    witness = find_witness(problem)
    limit = float(EDGE if witness is None else witness.max())
    found = replace(found, upper_limit=limit, witness=witness)
    floor = np.nan_to_num(found.cutoff)
    ceiling = min(limit, float(problem.top))
    if floor >= (target or ceiling * (1 - 1e-7)):
        return found
    try:
        better, is_cut_short = search_weight(
            problem, floor, ceiling, target if target and target < limit else None
        )
    except NotApplicable as error:
        return found if floor else replace(found, reason=str(error))
    found = replace(found, is_cut_short=is_cut_short)
    if better is not None:
        return _with_function(found, problem, better)
    if floor:
        return found
    if witness is not None and limit <= (target or EDGE):
        return replace(found, verdict="refuted", reason=UNSTABLE_SEQUENCE)
    return replace(found, reason="the search found neither a function nor an unstable sequence")


def _missed(target: float) -> str:
    return f"the target {target:g} was not reached"


def _weights_at(function: Function | None, w: np.ndarray) -> np.ndarray:
    """P at each w; NaN where it is not defined."""
    if isinstance(function, Derived):
        return np.where((w < EDGE)[:, None, None], evaluate(function.weight, w), np.nan)
    assert isinstance(function, Searched)
    entries = [
        np.interp(w, function.nodes, entry, right=np.nan)
        for entry in function.weights.reshape(len(function.nodes), -1).T
    ]
    return np.stack(entries, axis=-1).reshape(-1, *function.weights.shape[1:])

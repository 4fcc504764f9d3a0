"""A Lyapunov function for a system, and what it proves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from dynsys.checks import piecewise
from dynsys.checks.admissible import Admissible
from dynsys.checks.linear import Linear, follows_its_limit, rests_at_every_step
from dynsys.engine.arithmetic.wide_arrays import Wide, floats
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.runs.traced_run import TracedRun
from dynsys.engine.tracing.trace import Trace
from dynsys.model.wording import number, power_of_ten
from dynsys.searches.lyapunov.derived import Derived
from dynsys.searches.lyapunov.mode_sums import summed_over_modes
from dynsys.searches.lyapunov.search import Searched

TABULATED = np.linspace(0, 1, 21)[1:-1]  # where a derived weight is stored, as shares of the cutoff
UNSTABLE_SEQUENCE = "an admissible sequence below the edge is unstable"
Function = Derived | Searched | np.ndarray


@dataclass(frozen=True)
class Certificate:
    """A function zᵀP(w)z, summed over the modes of the loss, and what it proves.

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
    def hypotheses(self) -> dict[str, Sequence[Any]] | None:
        """What `recheck_certificate` needs beside the weight; None if there is nothing to check."""
        if isinstance(self.problem, Linear):
            return {"entries": self.problem.entries}
        if self.problem is None:
            return None
        ceilings = self.problem.ceilings
        return {"buffers": self.starts} | ({"ceilings": ceilings} if ceilings else {})

    @property
    def is_whole_state(self) -> bool | None:
        """For a linear map, whether z leaves out no state; None for any other."""
        if not isinstance(self.problem, Linear):
            return None
        return len(self.problem.entries) == self.traced.size

    @property
    def bounds(self) -> "Bounds | None":
        """An adaptive rule's hypotheses, named as in the analysis's result; else None."""
        problem = self.problem
        names = self.traced.layout.names
        if not isinstance(problem, Admissible):
            return None
        return Bounds(
            [names[k] for k in problem.frozen.family.states],
            float(problem.ratio),
            floats([problem.w_max])[0] if problem.w_max else math.inf,
            [names[k] for k in problem.buffers],
            problem.modes.count,
            problem.modes.left_out,
            problem.frozen.has_clips,
            bool(problem.frozen.family.shifts.any()),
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
        nodes = self.nodes
        return None if self.function is None or nodes is None else self.function.at(nodes)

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
            assert self.problem is not None and isinstance(self.function, Derived | Searched)
            return summed_over_modes(run, self.problem.modes, self.function.at)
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
        return UNSTABLE_SEQUENCE, missed_target(target or EDGE)


class Bounds(NamedTuple):
    variables: list[str]  # the states in z
    fall_ratio: float  # the least factor on p, less its offset, in one step
    w_max: float
    nonnegative: list[str]  # buffers that must start at or above 0
    modes: int  # how many terms the function has
    left_out: int  # how many directions are flat or held, and have none
    has_clips: bool  # whether the claim is only about steps in which no clip acts
    has_decay: bool  # whether the rule adds a multiple of x to the gradient


def of_linear(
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


def with_function(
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


def missed_target(target: float) -> str:
    return f"the target {target:g} was not reached"

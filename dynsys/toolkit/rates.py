"""A rule's rate over all smooth, strongly convex losses, or a loss on which it fails."""

import functools
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from dynsys.checks.rates import lyapunov
from dynsys.checks.rates.cycles import Cycle, Orbit, orbit_of
from dynsys.checks.rates.loop import Loop
from dynsys.checks.rates.lyapunov import Lyapunov
from dynsys.checks.rates.quadratics import bracket_holds, shows_in_x
from dynsys.engine.arithmetic.balls import fraction, rational
from dynsys.engine.arithmetic.matrices import each
from dynsys.engine.frozen.method import Method, are_alike, method_of
from dynsys.engine.tracing.noisiness import require_no_noise
from dynsys.engine.tracing.rule import Rule
from dynsys.engine.tracing.schedules import LATE
from dynsys.engine.tracing.trace import Trace
from dynsys.engine.tracing.tracer import network_rule, trace
from dynsys.model.errors import DynsysError, InputError, NotApplicable
from dynsys.model.network import Network
from dynsys.model.parameters import LOSS
from dynsys.model.system import System, bind
from dynsys.model.values import exact, typed, whole
from dynsys.progress import stage
from dynsys.searches.rates.counterexamples import cycle_loss, stored_rule
from dynsys.searches.rates.cycles import longest_sought
from dynsys.searches.rates.quadratics import Bracket, Radii
from dynsys.searches.rates.search import Evidence, search, tolerance_near
from dynsys.searches.rates.tuning import best_values
from dynsys.searches.rates.windows import MOST_POINTS, windows_for

MOST_TUNED = 8
EXTREME = 10**100


class LossClass(NamedTuple):
    """Every L-smooth, μ-strongly convex loss.

    Attributes:
        mu: The least curvature.
        L: The greatest.
        p: The value at which an adaptive rule's preconditioner is held, if one was given.
    """

    mu: Fraction
    L: Fraction
    p: Fraction | None = None

    @staticmethod
    def of(mu: Any, L: Any, p: Any = None) -> "LossClass":
        """From numbers, or text, as users give them.

        Args:
            mu: The least curvature.
            L: The greatest.
            p: A value for the preconditioner, or None.

        Raises:
            InputError: Unless 0 < μ ≤ L, and 0 < p.

        Examples:
            >>> from dynsys.toolkit import LossClass
            >>> LossClass.of("1/2", 10).mu
            Fraction(1, 2)
        """
        found = LossClass(exact(mu, "mu"), exact(L, "L"), None if p is None else exact(p, "p"))
        if found.mu <= 0:
            raise InputError(
                f"mu must be positive, not {typed(found.mu)}: without strong convexity no rate "
                "holds for every loss"
            )
        if found.mu > found.L:
            raise InputError(
                f"mu = {typed(found.mu)} is above L = {typed(found.L)}, so the class is empty; mu "
                "is the least curvature and L the greatest"
            )
        if found.p is not None and found.p <= 0:
            raise InputError(f"p must be positive, not {typed(found.p)}")
        for name, value in found._asdict().items():
            if value is not None and not Fraction(1, EXTREME) <= value <= EXTREME:
                raise InputError(f"{name} must lie between 1e-100 and 1e100")
        return found


@dataclass(frozen=True)
class Rate:
    """What is known of a rule over a class of losses. Every part has passed its exact check.

    A rate is a factor on the distance to the minimiser, for one step.

    Attributes:
        graph: The system's trace.
        losses: The class.
        tuned: The values that replace some of the system's parameters, by name.
        is_cut_short: Whether tuning spent its budget.
        dimension: The system's own, if the rule takes another step in another; else 0.
        windows: Those that were to be tried.
    """

    graph: Trace
    losses: LossClass
    method: Method = field(repr=False)
    evidence: Evidence = field(repr=False)
    tuned: Mapping[str, Fraction]
    dimension: int
    is_cut_short: bool = False
    windows: Sequence[int] = ()

    @functools.cached_property
    def _loop(self) -> Loop:
        return Loop.of(self.method.form, self.losses.mu, self.losses.L)

    @functools.cached_property
    def _orbit(self) -> Orbit | None:
        return self.evidence.cycle and orbit_of(self._loop, self.evidence.cycle)

    @property
    def verdict(self) -> str:
        """converges, cycles, fails on a quadratic, or unknown."""
        low = self.evidence.quadratics.low
        if low > 1 or (low == 1 and self.method.is_reached):
            return "fails on a quadratic"
        if self.evidence.cycle:
            return "cycles"
        return "converges" if self.rate < 1 else "unknown"

    @property
    def rate(self) -> float:
        """The one that is proved for the whole class; NaN if there is none."""
        high = self.evidence.quadratics.high
        if self.losses.mu == self.losses.L and high < 1:
            return high
        return self.evidence.function.rate if self.evidence.function else math.nan

    @property
    def quadratic_bounds(self) -> tuple[float, float]:
        """The worst rate on quadratics is at least the first, and below the second."""
        return self.evidence.quadratics[:2]

    @property
    def worst_curvature(self) -> Fraction:
        """Where the rate is at least the first of the `quadratic_bounds`."""
        return fraction(self.evidence.quadratics.curvature)

    @functools.cached_property
    def shows_in_x(self) -> bool:
        """Whether x is that slow at that curvature, and not only the gradients' points."""
        low, _, curvature = self.evidence.quadratics
        return shows_in_x(self._loop, low, curvature)

    @property
    def is_best_possible(self) -> bool:
        """Whether a quadratic shows that the rate is the true one, to within a millionth."""
        low, high = self.quadratic_bounds
        return bool(self.rate - low <= tolerance_near(high) + high - low)

    @property
    def window(self) -> int:
        """How many periods of gradients the Lyapunov function reads; −1 if there is none."""
        function = self.evidence.function
        return len(function.value_weight) // self.method.form.calls if function else -1

    @property
    def longest_cycle(self) -> int:
        """The steps in the longest cycle that is sought."""
        return longest_sought(self.method.form.calls) * self.method.period

    @property
    def cycle_positions(self) -> np.ndarray | None:
        """x at each step of the cycle, on (step, coordinate)."""
        return self._orbit and self._orbit.positions.astype(float)

    @property
    def conserved(self) -> list[str]:
        """Combinations of the states that never change. All that is said needs them to be 0."""

        def text(row: np.ndarray) -> str:
            terms = ((fraction(weight), name) for weight, name in zip(row, names) if weight)
            written = " + ".join(f"{typed(weight)}·{name}" for weight, name in terms)
            return f" {written}".replace("+ -", "− ").replace(" 1·", " ").strip()

        names = self.graph.layout.names
        return list(map(text, self.method.form.conserved))

    @property
    def clock_starts(self) -> list[str]:
        """Where each state that only keeps time must start, as in "k is 0"."""
        starts = dict(zip(self.graph.layout.names, self.method.rule.starts))
        return [f"{name} is {typed(starts[name])}" for name in self.method.clocks]

    @property
    def parts(self) -> dict[str, Any]:
        """The evidence, as `recheck_rate` takes it."""
        low, high, curvature = self.evidence.quadratics
        found: dict[str, Any] = {"low": low, "high": high, "curvature": str(curvature)}
        for part in (self.evidence.function, self.evidence.cycle):
            found |= part._asdict() if part else {}
        return found

    def on_quadratics(self, curvatures: np.ndarray) -> np.ndarray:
        """The rate on each of some quadratics of the class, in floats.

        Args:
            curvatures: Theirs.
        """
        mu, L = map(float, self.losses[:2])
        return Radii(self._loop)((curvatures - mu) / (L - mu or 1))

    def counterexample(self, name: str) -> System:
        """The rule on a loss of the class, at a start from which it does not converge.

        Args:
            name: What to call the rule, which is rebuilt from its trace.
        """
        if self._orbit:
            start = each(fraction, self.method.form.lift @ self._orbit.start)
            spare = np.zeros((len(start), max(self.dimension - start.shape[1], 0)), int)
            start = np.hstack([start, spare])
            assert self.evidence.cycle
            loss: Any = cycle_loss(self.evidence.cycle, *self.losses[:2], start[0])
            given = {}
        elif self.verdict == "fails on a quadratic":
            start = self.method.form.lift.astype(float) @ self._slowest_mode()[:, None]
            loss = "quadratic"
            given = {LOSS + "curvature": self.worst_curvature}
        else:
            raise InputError(f"there is no counter-example, since the verdict is {self.verdict!r}")
        starts = dict(zip(self.graph.layout.names, start))
        rule = stored_rule(self.method, self.graph, name, self.losses.p, starts)
        period = self.method.period
        late = {"t": LATE - LATE % period} if period > 1 else {}
        first = {} if self._orbit else {rule.states[0].name: start[0]}
        return bind(rule, loss, given).starting_at(first | late)

    def _slowest_mode(self) -> np.ndarray:
        mu, L, _ = self.losses
        share = (self.worst_curvature - mu) / (L - mu or 1)
        values, vectors = np.linalg.eig(Radii(self._loop).matrices(np.array([float(share)]))[0])
        mode = vectors[:, abs(values).argmax()]
        return (mode / (mode[0] if abs(mode[0]) > 1e-9 else mode[abs(mode).argmax()])).real


@stage("finding a rate")
def find_rate(
    system: System,
    losses: LossClass,
    *,
    tune: Sequence[str] = (),
    window: int | None = None,
    quick: bool = False,
) -> Rate:
    """A proved rate over a class of losses, or a counter-example. The system's loss has no say.

    Args:
        system: An optimizer that is linear in its gradients, or whose frozen map is.
        losses: The class.
        tune: Parameters to replace by those with the best rate that a local search finds.
        window: The only window to try.
        quick: Stop at the first window that proves convergence, and take its rate only roughly.

    Raises:
        NotApplicable: If the rule is not linear, or does not rest at the minimiser.

    Examples:
        >>> from dynsys.toolkit import LossClass, find_rate
        >>> found = find_rate(dynsys.system("gd", eta=0.1), LossClass.of(1, 10))
        >>> found.verdict, round(found.rate, 5), found.is_best_possible
        ('converges', 0.9, True)
    """
    if not system.is_optimizer:
        raise NotApplicable("a plain map has no loss, so it has no rate over a class of losses")
    if isinstance(system.loss, Network):
        raise NotApplicable("a rate is about every loss of a class, so leave out the model")
    require_no_noise(system)
    graph = trace(system)
    method = _method(graph, {}, losses)
    tuned: dict[str, Fraction] = {}
    is_cut_short = False
    if tune:
        tuned, is_cut_short = _tuned(system, losses, tune, _windows(method, window))
        method = _method(graph, tuned, losses)
    windows = _windows(method, window)
    evidence = search(Loop.of(method.form, losses.mu, losses.L), windows, quick)
    other = evidence.cycle.slopes.shape[1] if evidence.cycle else system.dimension
    other = other if other != system.dimension else 5 if other == 4 else 4
    is_general = _is_alike_in(
        other, system.with_parameters(tuned), _rule_with(graph, tuned), losses
    )
    dimension = 0 if is_general else system.dimension
    evidence = _within(dimension, evidence)
    return Rate(graph, losses, method, evidence, tuned, dimension, is_cut_short, windows)


def recheck_rate(
    graph: Trace,
    losses: LossClass,
    parts: Mapping[str, Any],
    tuned: Mapping[str, Fraction] | None = None,
    dimension: int = 0,
) -> Rate:
    """The most that stored evidence proves, by exact arithmetic alone.

    Args:
        graph: The stored trace that a checker receives.
        losses: The class.
        parts: A rate's `parts`. A Lyapunov function or a cycle that fails its check is left out.
        tuned: Its `tuned`.
        dimension: Its `dimension`.

    Raises:
        NotApplicable: If the bounds for quadratics do not hold.

    Examples:
        >>> from dynsys.toolkit import LossClass, find_rate, recheck_rate
        >>> found = find_rate(dynsys.system("gd", eta=0.1), LossClass.of(1, 10))
        >>> for rate in (0.91, 0.89):
        ...     print(recheck_rate(found.graph, found.losses, found.parts | {"rate": rate}).verdict)
        converges
        unknown
    """
    method = _method(graph, tuned or {}, losses)
    loop = Loop.of(method.form, losses.mu, losses.L)
    curvature = rational(exact(str(parts["curvature"])))
    evidence = Evidence(Bracket(float(parts["low"]), float(parts["high"]), curvature))
    if not bracket_holds(loop, *evidence.quadratics):
        raise NotApplicable("the worst rate on quadratics is not within the stated bounds")
    if "weight" in parts:
        function = Lyapunov(float(parts["rate"]), *(parts[name] for name in Lyapunov._fields[1:]))
        if 0 < function.rate < 1 and lyapunov.holds(loop, function):
            evidence = evidence._replace(function=function)
    if "slopes" in parts and evidence.quadratics.high < 1:
        cycle = Cycle(*(parts[name] for name in Cycle._fields))
        evidence = evidence._replace(cycle=cycle if orbit_of(loop, cycle) else None)
    dimension = dimension and graph.layout.dimension
    return Rate(graph, losses, method, _within(dimension, evidence), tuned or {}, dimension)


def _windows(method: Method, window: int | None) -> list[int]:
    calls = method.form.calls
    longest = max(MOST_POINTS // calls - 1, 0)
    return windows_for(calls) if window is None else [whole(window, "window", 0, longest)]


def _within(dimension: int, evidence: Evidence) -> Evidence:
    is_too_wide = evidence.cycle and 0 < dimension < evidence.cycle.slopes.shape[1]
    return evidence._replace(cycle=None) if is_too_wide else evidence


def _rule_with(graph: Trace, changes: Mapping[str, Fraction]) -> Rule:
    assert graph.rule is not None
    values = list(graph.values)
    for name, value in changes.items():
        for slot in graph.slots_of(name):
            values[slot] = value
    return replace(graph.rule, values=tuple(values))


def _method(graph: Trace, changes: Mapping[str, Fraction], losses: LossClass) -> Method:
    return method_of(_rule_with(graph, changes), losses.p)


def _is_alike_in(dimension: int, system: System, rule: Rule, losses: LossClass) -> bool:
    """Whether the rule takes the same step on another number of coordinates.

    On one alone, a mean or a division by len(x) looks like no coupling at all.
    """
    with suppress(DynsysError):
        if system.definition.origin:  # an import is written for its dimension
            system = replace(system, definition=system.definition.origin.definition(dimension))
        return are_alike(rule, network_rule(system, dimension), losses.p)
    return False


def _period_with(graph: Trace, changes: Mapping[str, Fraction], losses: LossClass) -> int:
    """1 if there is no method at these values."""
    with suppress(DynsysError):
        return _method(graph, changes, losses).period
    return 1


def _tuned(
    system: System, losses: LossClass, given: Sequence[str], windows: Sequence[int]
) -> tuple[dict[str, Fraction], bool]:
    graph = trace(system)
    if not np.iterable(given):
        raise InputError(f"tune takes the names of parameters, as in ['eta'], not {given!r}")
    names = list(dict.fromkeys(map(system.parameter_name, given)))
    for name in names:
        if name not in system.definition.parameters:
            raise InputError(f"{name} is no parameter of the rule, so it has no effect on a rate")
        if len(graph.slots_of(name)) > 1:
            raise InputError(f"{name} is an array, and only single numbers are tuned")
    method = _method(graph, {}, losses)
    start = [np.ravel(system.parameters[name])[0] for name in names]
    for name, value in zip(names, start):
        if _period_with(graph, {name: 2 * value}, losses) == 2 * method.period:
            raise InputError(f"{name} sets the schedule's period, so scan it instead of tuning it")
    for state, sources in graph.in_starts:
        for name in set(names) & set(sources) if state in method.clocks else ():
            raise InputError(f"{name} sets where {state} starts, so it cannot be tuned")
    if len(names) > MOST_TUNED:
        raise InputError(f"at most {MOST_TUNED} parameters are tuned at once")
    if not windows:
        raise NotApplicable("the rule takes too many gradients for a rate to be proved, or tuned")

    def loop_at(values: Sequence[Fraction]) -> Loop:
        changes = {name: variables[name].read(value) for name, value in zip(names, values)}
        form = _method(graph, changes, losses).form
        if (windows[0] + 1) * form.calls > MOST_POINTS:
            raise NotApplicable("the rule takes too many gradients for this window")
        return Loop.of(form, losses.mu, losses.L)

    variables = system.variables
    values, is_cut_short = best_values(loop_at, start, windows[0])
    return dict(zip(names, values)), is_cut_short

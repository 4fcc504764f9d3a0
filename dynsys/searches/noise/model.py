"""A noisy system as a loop for each value of one parameter, or the reason why it is none."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from dynsys.checks.mean_square import Problem
from dynsys.engine.arithmetic.wide_arrays import floats
from dynsys.engine.frozen.core import core_of
from dynsys.engine.frozen.edge import EDGE
from dynsys.engine.frozen.frozen_map import Frozen, frozen_from
from dynsys.engine.frozen.late_rule import fed_back, late_rule, proportions, with_draws_as_states
from dynsys.engine.frozen.preconditioner import preconditioner
from dynsys.engine.frozen.step_maps import maps_of
from dynsys.engine.resources import require_memory
from dynsys.engine.tracing.rule import Rule
from dynsys.engine.tracing.trace import Trace
from dynsys.engine.tracing.tracer import trace
from dynsys.model.errors import NO_FROZEN_MAP, InputError, NotApplicable
from dynsys.model.noise import SETTINGS
from dynsys.model.system import System
from dynsys.searches.noise.landscape import SLIGHT, Landscape
from dynsys.searches.noise.level import Averaged, Unsettled
from dynsys.searches.noise.limits import mean_square_margin
from dynsys.searches.noise.loop import LinearRule, Loop
from dynsys.searches.noise.moments import Forcing, stationary
from dynsys.searches.noise.products import Estimate, tail_index
from dynsys.searches.noise.ranges import Span
from dynsys.searches.noise.reading import read_affine_rule, read_rows, read_rule
from dynsys.searches.noise.rows import Rows

LOSS_SCALE = "loss_scale"  # a factor on the loss, which varies where there is no parameter
MOST_DIMENSIONS = 1000
MOST_HESSIAN_ENTRIES = 30_000_000
MOST_STATES = 400  # that the rows touch
FAINT = 3e-3  # noise, as a share of the p that puts w half way to the edge
NEAR_EDGE = 0.995 * EDGE
TOO_SLIGHT = f"it depends on directions with less than {SLIGHT:g} of the greatest curvature"
# Stands for a value of the parameter at which the step has none.
UNDEFINED = Loop(
    LinearRule(np.full((1, 1), np.inf), *np.zeros((3, 1, 1))),
    Rows(np.ones((1, 1, 1)), np.zeros((1, 1))),
)


class Placed(NamedTuple):
    loop: Loop
    basis: np.ndarray | None  # takes the loop's x to the system's; None if its rows are levelled


class Model:
    """Raises NotApplicable for a system that is no linear rule on a sum of quadratics."""

    def __init__(self, system: System, parameter: str | None = None) -> None:
        if not system.is_optimizer:
            raise NotApplicable(NO_FROZEN_MAP)
        self.system = system
        self.lean = _with_one_row(system)
        self.traced = traced = trace(self.lean)
        assert traced.rule is not None and traced.loss is not None
        self.rule = replace(traced.rule, given=None)
        self.row = traced.rows.program if traced.rows else traced.loss
        self.table = system.data.table if system.data else np.zeros((1, 0))
        self._require_room()
        self.parameter = self._name(parameter)
        self._read_landscape = functools.lru_cache(maxsize=2)(self._new_landscape)
        self.rows = self._read_landscape(traced.values).rows
        self.hessian = self.rows.mean
        if not np.isfinite(self.hessian).all():
            raise NotApplicable("the loss has no finite Hessian")
        self.core = core_of(self.rule)
        if self.core.has_clips:
            raise NotApplicable(
                "the rule has a clip or a switch, which noise sets off, so its step is not linear"
            )
        self.late = late_rule(self.core.rule, {})
        self.entries = fed_back(self.late)
        self.is_adaptive = bool(self.core.rule.preconditioners) and self.frozen.family.marked
        if self.is_adaptive and preconditioner(self.lean).is_abrupt:
            raise NotApplicable(
                "the rule's p can change wholly in one step, so under noise it is far from frozen"
            )
        self._require_a_step()

    def _require_room(self) -> None:
        size = self.system.dimension
        entries = len(self.table) * size**2
        if size > MOST_DIMENSIONS or entries > MOST_HESSIAN_ENTRIES:
            raise NotApplicable(
                f"this takes up to {MOST_DIMENSIONS:,} dimensions and {MOST_HESSIAN_ENTRIES:,} "
                f"entries in all rows' Hessians, and here there are {size:,} and {entries:,}"
            )
        require_memory(40 * entries, "the rows' Hessians", "use fewer rows")

    def _require_a_step(self) -> None:
        try:
            step = read_rule(self.late, self.entries, 0, np.ones(1))
        except NotApplicable as error:
            cause = f": {self.rule.obstacle}" if self.rule.obstacle else ""
            raise NotApplicable(f"{error}{cause}") from None
        held = step.held(self.system.dimension)
        if self.is_timed and held.all():
            raise NotApplicable("the step dies out as t grows, so its limit feels no noise")
        if held.any():
            raise NotApplicable(
                "the rule holds some of x still, and that can never reach a minimum"
            )

    def _name(self, given: str | None) -> str:
        system = self.system
        if given is None:
            try:
                return system.parameter_name("eta")
            except InputError:
                own = [name for name in self.traced.slots if name not in system.noise_settings]
                return own[0] if own else LOSS_SCALE
        name = system.parameter_name(str(given))
        variable = system.variables[name]
        if variable is SETTINGS.get(name) or variable.form not in ("number", "array"):
            raise InputError(
                f"parameter must be a real number of the rule or of the loss, such as the learning "
                f"rate; to see how the limits change with {name}, scan over it"
            )
        return name

    @property
    def is_timed(self) -> bool:
        """Whether the step that is analysed is only the rule's limit for large t."""
        return self.core.rule.program.timed

    @functools.cached_property
    def frozen(self) -> Frozen:
        return frozen_from(self.core)

    @property
    def is_scaled(self) -> bool:
        """Whether what varies is a factor on the loss, and no parameter."""
        return self.parameter not in self.system.variables

    @functools.cached_property
    def free(self) -> Mapping[int, Fraction]:
        if self.is_scaled:
            return {}
        if self.system.parameters[self.parameter] is None:
            raise InputError(f"{self.parameter} is None here; give it a value to find its limit")
        return proportions(self.traced.values, self.traced.slots_of(self.parameter))

    @functools.cached_property
    def span(self) -> Span:
        """The parameter's range, or its positive part if that has no low end."""
        if self.is_scaled:
            return Span(0.0, np.inf, 1.0)
        usual = max((self.traced.values[slot] for slot in self.free), key=abs)
        low, high = self.ends
        if usual < low or (high is not None and high <= low):
            raise NotApplicable(f"{self.parameter} is negative, and limits are sought above 0")
        return Span(float(low), np.inf if high is None else float(high), float(usual))

    @property
    def ends(self) -> tuple[Fraction, Fraction | None]:
        declared = self.system.variables[self.parameter].range
        return declared.low or Fraction(0), declared.high

    @functools.cached_property
    def problem(self) -> Problem:
        """The same question, as the exact check takes it."""
        noise = self.system.noise
        rows = self.table
        batches = (noise.batch_size, noise.replacement) if noise.batch_size else (len(rows), False)
        return Problem(self.rule, self.free, self.row, rows, *batches)

    @property
    def graph(self) -> Trace:
        """The trace to store beside it, with the system's own values and no loss of one row."""
        traced = self.traced
        given = self.system.noise_settings
        values = (Fraction(given.get(name, own)) for name, own in zip(traced.slots, traced.values))
        loss = traced.rows.unknown() if traced.rows else traced.loss
        return replace(traced, values=tuple(values), loss=loss)

    def _values(self, value: float) -> tuple[Fraction, ...]:
        changed = {slot: factor * Fraction(value) for slot, factor in self.free.items()}
        return tuple(changed.get(slot, own) for slot, own in enumerate(self.traced.values))

    def _new_landscape(self, values: tuple[Fraction, ...]) -> Landscape:
        hessians, offsets = read_rows(self.row, floats(values), self.table)
        noise = self.system.noise
        if noise.batch_size:
            return Landscape(Rows(hessians, offsets, noise.batch_size, noise.replacement))
        return Landscape(Rows(hessians.mean(axis=0)[None], offsets.mean(axis=0)[None]))

    @functools.cached_property
    def _is_in_loss(self) -> bool:
        used = self.row.upstream(self.row.outputs)
        return any(self.row.inputs + slot in used for slot in self.free)

    @functools.cached_property
    def _freed(self) -> tuple[Rule, list[int]] | None:
        """None if the rule's limit in t is not one formula for all values of the parameter."""
        try:
            late = late_rule(self.core.rule, self.free)
        except NotApplicable:
            return None
        return late, fed_back(late)

    def _linear_rule(self, value: float, p: np.ndarray) -> LinearRule | None:
        if self.is_scaled:
            rule = read_rule(self.late, self.entries, 0, p)
            return rule._replace(push=value * rule.push, chain=value * rule.chain)
        if self._freed:
            return read_rule(*self._freed, value, p)
        try:
            late = late_rule(replace(self.core.rule, values=self._values(value)), {})
        except NotApplicable:
            return None
        return read_rule(late, fed_back(late), 0, p)

    def landscape(self, value: float) -> Landscape:
        return self._read_landscape(self._values(value) if self._is_in_loss else self.traced.values)

    def require_a_minimum(self, value: float, p: np.ndarray) -> None:
        """A rule with no resting state, as with weight decay, makes one of its own."""
        if self.placed(value, p).loop.resting.size and self.landscape(value).rows.is_sloped:
            raise NotApplicable(
                "the loss has no minimum: it slopes along a direction with no curvature, where x "
                "drifts for ever"
            )

    def placed(self, value: float, p: np.ndarray) -> Placed:
        """The loop at a value of the parameter, in as few dimensions as will do."""
        size = self.system.dimension
        landscape = self.landscape(value)
        rule = self._linear_rule(value, p)
        if rule is None or rule.held(size).all() or not _are_finite(*rule, landscape.rows.mean):
            return Placed(UNDEFINED, np.ones((size, 1)))
        if size > 1 and (one := rule.for_one_coordinate(size)):
            found = _for_alike_coordinates(one, landscape)
        else:
            found = Placed(Loop(rule, landscape.rows), np.eye(size))
        _require_affordable(found.loop)
        return found

    def _with_own_terms(self, p: np.ndarray) -> tuple[Loop, Forcing]:
        """For a rule that adds constants or draws to its step, which the frozen map leaves out."""
        whole, variances = with_draws_as_states(self.core.whole)
        try:
            late = late_rule(whole, {})
            entries = fed_back(late)
            rule, constants = read_affine_rule(late, entries, 0, p)
        except NotApplicable:
            raise NotApplicable(
                "what the rule adds to its step is not a fixed sum of constants and plain draws"
            ) from None
        if constants[len(entries) :].any():
            raise NotApplicable("the rule shifts the point of a gradient by a constant")
        loop = Loop(rule, self.rows)
        _require_affordable(loop)
        bare = self.placed(self.span.usual, p)
        if bare.basis is not None and _is_stable(bare.loop) and not _is_stable(loop):
            raise NotApplicable("what the rule adds to its step does not settle")
        scatter = np.diag(np.append(np.zeros(self.rule.size), variances)[entries])
        return loop, Forcing(float(self.system.noise.size), constants[: len(entries)], scatter)

    def tail_index(self, p: np.ndarray) -> Estimate:
        self.require_a_minimum(self.span.usual, p)
        loop, basis = self.placed(self.span.usual, p)
        if basis is None:
            raise NotApplicable(TOO_SLIGHT)
        if self.core.is_forced:
            self._with_own_terms(p)  # which declines terms that may have tails of their own
        return tail_index(loop.moving)

    def variance(self, p: np.ndarray) -> np.ndarray:
        """That of each coordinate of x in the long run."""
        if self.is_adaptive and self.w(p) > NEAR_EDGE:
            raise NotApplicable(
                "so near the edge it is set by bursts, which the frozen map has not"
            )
        self.require_a_minimum(self.span.usual, p)
        basis: np.ndarray | None
        if self.core.is_forced:
            loop, forcing = self._with_own_terms(p)
            basis = np.eye(self.system.dimension)
        else:
            loop, basis = self.placed(self.span.usual, p)
            forcing = Forcing.of_gradients(float(self.system.noise.size), loop)
        margin, error = mean_square_margin(loop.moving)
        if abs(margin) <= error:
            raise NotApplicable("a multiplier is too near the unit circle to tell if it is finite")
        if margin > 0:
            return np.full(self.system.dimension, np.inf)
        if basis is None:
            raise NotApplicable(TOO_SLIGHT)
        size = loop.rows.dimension
        law = stationary(loop, forcing)
        covariance = law.covariance[:size, :size]
        # The basis's last column also stands for the directions that it leaves out.
        shares = basis**2
        left_out = 1 - shares.sum(axis=1)
        found = ((basis @ covariance) * basis).sum(axis=1)
        if size < len(basis):
            found += left_out * covariance[-1, -1]
            shares[:, -1] += left_out
        return np.where(shares @ law.wanders[:size] > 1e-12, np.inf, np.maximum(found, 0))

    def w(self, p: np.ndarray, frozen: Frozen | None = None) -> float:
        """By default with the threshold that is derived, even if a user gave another."""
        scaling = maps_of(frozen or self.frozen).scaling(np.resize(p, (1, self.system.dimension)))
        return float(np.ravel(scaling.w(scaling.top(self.hessian[None])))[0])

    def level(self) -> np.ndarray:
        """The p at which an adaptive rule settles under additive noise, in an approximation."""
        noise = self.system.noise
        if noise.batch_size or self.core.is_forced or not noise.size:
            raise NotApplicable("it is derived where `noise` alone disturbs the rule")
        if self.frozen.family.is_rescaled:
            raise NotApplicable("the frozen map has buffers in units of a factor of p")

        def frozen(p: np.ndarray) -> Loop:
            return Loop(read_rule(self.late, self.entries, 0, p), self.rows)

        # The sharpness is in inverse proportion to p, so at this one w is half way to the edge.
        first = np.array([self.w(np.ones(1)) / (EDGE / 2)])
        if not (first > 0 and frozen(first).moving.radius < 1):
            raise NotApplicable(
                "the frozen map has no edge on this loss, or is not stable below it"
            )
        whole = late_rule(self.core.whole, {})
        start = floats(self.system.state)

        def at(size: float) -> np.ndarray:
            return Averaged(whole, self.entries, frozen, size, start).level(first)

        try:
            return at(max(float(noise.size), 1e-100))
        except Unsettled:
            # Newton's method may stall against the edge, and less noise only brings w nearer to it.
            if noise.size < FAINT * first[0] and self.w(p := at(FAINT * first[0])) > NEAR_EDGE:
                return p
            raise


def _for_alike_coordinates(one: LinearRule, landscape: Landscape) -> Placed:
    """Slight curvature is left out only where nothing else, such as weight decay, damps x."""
    if rows := landscape.levelled:
        loop = Loop(one.copied(rows.dimension), rows)
        if loop.resting.size:
            return Placed(loop, None)
    rows = landscape.turned
    return Placed(Loop(one.copied(rows.dimension), rows), landscape.basis)


def _with_one_row(system: System) -> System:
    """It has the same rule and the same program for a row, and is quick to trace."""
    if system.data is None:
        return system
    settings = {"batch_size": 1, "replacement": True}
    changed = {name: settings[name] for name in system.noise_settings if name in settings}
    parameters = MappingProxyType({**system.parameters, **changed})
    lean = replace(system, parameters=parameters, data=system.data[:1], _derived={})
    return system.derived("with one row", lambda: lean)


def _is_stable(loop: Loop) -> bool:
    """Whether the mean square surely is."""
    margin, error = mean_square_margin(loop.moving)
    return margin < -error


def _are_finite(*arrays: np.ndarray) -> bool:
    return all(np.isfinite(array).all() for array in arrays)


def _require_affordable(loop: Loop) -> None:
    if loop.size > MOST_STATES:
        raise NotApplicable(
            f"the frozen map has {loop.size:,} states on this loss, and at most {MOST_STATES} fit"
        )
    if not (loop.is_affine or loop.rows.can_list(max(loop.size**2, 20))):
        raise NotApplicable(
            "a step takes a gradient at a point that the same batch chose, so every batch must be "
            "listed, and there are too many; use a smaller batch_size or fewer rows"
        )

"""What noise does to a linear rule on a sum of quadratics, and the level of an adaptive one."""

import functools
import itertools
import json
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dynsys.checks.mean_square import Problem, SecondMoments, ranges_agree
from dynsys.engine.frozen.core import core_of
from dynsys.engine.frozen.frozen_map import frozen
from dynsys.engine.frozen.late_rule import proportions
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.trace import Trace
from dynsys.model.analysis import require_system
from dynsys.model.errors import InputError, NotApplicable
from dynsys.model.noise import Noise
from dynsys.model.provenance import as_json
from dynsys.model.system import System
from dynsys.searches.noise.limits import Limits
from dynsys.searches.noise.model import TOO_SLIGHT, Model
from dynsys.searches.noise.products import Estimate
from dynsys.searches.noise.ranges import Scan, Span, middles
from dynsys.toolkit.datasets import described
from dynsys.toolkit.notes import limit_note
from dynsys.toolkit.proofs import graph_data, is_same

Ranges = Sequence[tuple[float, float]]
FORCED = "The limits leave out added terms that do not depend on x."
PRINTED = 1e-6  # the share within which a scan must meet an exact result, or it is not given
ILL_CONDITIONED = 1e-7  # a share of the greatest curvature, with which a decay may go unseen


class NoisyMap:
    """An optimizer's frozen map on a sum of quadratics, with a fresh batch at each step.

    Each answer raises `NotApplicable`, with the reason, where there is no sound way to it.

    Args:
        system: What `dynsys.system` returned.
        parameter: The one that varies. By default it is the learning rate, or else the first,
            or else a factor on the loss, `loss_scale`.

    Attributes:
        system: The system that it is about.

    Raises:
        NotApplicable: If the frozen map is not linear, or the loss is not quadratic.

    Examples:
        >>> from dynsys.toolkit import NoisyMap
        >>> system = dynsys.system("gd", loss="least-squares", data=[[1, 0], [2, 0]], batch_size=1)
        >>> found = NoisyMap(system)
        >>> [round(end, 4) for end in found.stable("mean_square").ranges[0]]
        [0.0, 0.5882]
    """

    def __init__(self, system: System, parameter: str | None = None) -> None:
        self.system = require_system(system)
        with np.errstate(all="ignore"):
            self._model = Model(system, parameter)
        self._p = None if self.is_adaptive else np.ones(1)

    @property
    def parameter(self) -> str:
        """The name of the one that varies. The entries of an array vary in proportion."""
        return self._model.parameter

    @property
    def span(self) -> Span:
        """The `low` and `high` ends of the values that are scanned, and the `usual` one."""
        return self._model.span

    @property
    def is_adaptive(self) -> bool:
        """Whether the step divides by a p that moves, which `hold` must then fix."""
        return self._model.is_adaptive

    def note(self, result: xr.Dataset) -> None:
        """Record `parameter`, `value`, `scanned` and `scope`, the noise, and any limit in t.

        Args:
            result: The Dataset, which is changed in place.

        Examples:
            >>> result = xr.Dataset()
            >>> dynsys.toolkit.NoisyMap(dynsys.system("heavy-ball"), "momentum").note(result)
            >>> result.parameter.item(), result.scanned.values.tolist()
            ('beta1', [0.0, 1.0])
        """
        low, high, usual = self.span
        scope = FORCED if self._model.core.is_forced else ""
        result["parameter"] = described("the one whose limits these are", self.parameter)
        result["value"] = described("its value in this system", usual)
        result["scanned"] = described("the ends of its range", [low, high], "end")
        result["scope"] = described("what the limits leave out", scope)
        result.attrs["gradients"] = " and ".join(self.system.noise.causes)
        if self._model.is_timed:
            result.attrs["limit"] = limit_note(1)

    def hold(self, p: ArrayLike) -> None:
        """Fix the preconditioner, before any limit is asked for.

        Args:
            p: One positive number, or one for each coordinate.

        Examples:
            >>> found = dynsys.toolkit.NoisyMap(dynsys.system("rmsprop", eta=0.1))
            >>> found.hold(4)
            >>> round(found.stable("mean").ranges[0][1], 9), found.w()
            (8.0, 0.025)
        """
        held = np.ravel(np.asarray(p, float))
        if len(held) not in (1, self.system.dimension):
            raise InputError("p must be one number, or one for each coordinate")
        if not (np.isfinite(held) & (held > 0)).all():
            raise NotApplicable("p has no positive value at which to hold it")
        self._p = held
        self.__dict__.pop("_limits", None)

    @property
    def _held(self) -> np.ndarray:
        if self._p is None:
            raise InputError("this rule is adaptive, so `hold` must first fix its p")
        return self._p

    @np.errstate(all="ignore")
    def level(self) -> np.ndarray:
        """The p at which an adaptive rule settles under additive noise. It is an approximation.

        Examples:
            >>> found = dynsys.toolkit.NoisyMap(dynsys.system("adam", noise=1e-4))
            >>> found.hold(found.level())
            >>> round(found.w(), 3)
            0.266
        """
        if not self.is_adaptive:
            raise NotApplicable("the rule has no p that moves")
        return self._model.level()

    def w(self) -> float:
        """2S/S* for the full loss, at the p that is held.

        Examples:
            >>> dynsys.toolkit.NoisyMap(dynsys.system("gd", eta=0.5)).w()
            0.5
        """
        return self._model.w(self._held, frozen(self._model.lean))

    @functools.cached_property
    def _limits(self) -> Limits:
        exact = [] if isinstance(self._exact, str) else self._exact
        hints = middles(itertools.pairwise(itertools.chain(*exact)))  # of the gaps too
        held = self._held
        self._model.require_a_minimum(self.span.probes[1], held)
        found = Limits(lambda value: self._model.placed(value, held).loop, self.span, hints)
        self._require_sound(found.mean_square.ranges)
        return found

    def _require_sound(self, scanned: Ranges) -> None:
        """Declines where rounding has misled the scan of the mean square, or may have."""
        if isinstance(self._exact, str):
            if not scanned and self._model.rows.curved_beyond(ILL_CONDITIONED) is not None:
                raise NotApplicable(
                    f"no stable {self.parameter} was found, but the loss is so nearly flat in some "
                    "direction that rounding may hide one; rescale or drop collinear columns"
                )
        elif not ranges_agree(np.reshape(scanned, (-1, 2)), self._exact, PRINTED):
            spans = (f"{low:.6g} < {self.parameter} < {high:.6g}" for low, high in self._exact)
            raise NotApplicable(
                "rounding misleads the scans here; in exact arithmetic the mean square is stable "
                f"for {' and '.join(spans) or f'no {self.parameter}'}"
            )

    @np.errstate(all="ignore")
    def stable(self, sense: str) -> Scan:
        """Where the map is stable, by a scan in floating point.

        Args:
            sense: "mean", "mean_square" or "almost_sure".

        Returns:
            The stable `ranges`; the `crossings`, each with its `value` and a sure `low` and `high`;
            and the `samples`, which take a value of the parameter to a margin and its error. That
            margin is log ρ(Ā), (gain − 1)/(gain + 1), or the Lyapunov exponent.

        Examples:
            >>> found = dynsys.toolkit.NoisyMap(dynsys.system("heavy-ball", noise=0.1))
            >>> round(found.stable("almost_sure").ranges[0][1], 9)
            3.8
        """
        if sense not in ("mean", "mean_square", "almost_sure"):
            raise InputError(f"sense must be mean, mean_square or almost_sure, not {sense!r}")
        if sense == "almost_sure" and self.is_nearly_flat and self._model.rows.vary:
            raise NotApplicable(TOO_SLIGHT)
        return getattr(self._limits, sense)

    @property
    def method(self) -> str:
        """How the Lyapunov exponent is found, which is exact, grid or sampled."""
        return self._limits.method

    @property
    def is_flat(self) -> bool:
        """Whether the states rest anywhere along directions in which the loss is flat."""
        value = self.span.probes[1]
        resting = self._model.placed(value, self._held).loop.resting
        return bool(resting.size and self._model.landscape(value).rows.flat.size)

    @property
    def is_nearly_flat(self) -> bool:
        """Whether the scans leave out directions whose curvature is too slight for floats."""
        return self._model.placed(self.span.probes[1], self._held).basis is None

    @functools.cached_property
    def _exact(self) -> Ranges | str:
        """The ranges of the mean square in exact arithmetic, or why there are none."""
        model = self._model
        if self.is_adaptive:
            return "p is held at a value that was not proved"
        if model.is_scaled:
            return "proofs are about a parameter, and the system has none"
        try:
            return SecondMoments(model.problem).stable_ranges(*model.ends)
        except NotApplicable as error:
            return str(error)

    def prove(self, result: xr.Dataset) -> None:
        """Confirm the ranges of the mean square exactly, and store what `verify` needs for that.

        Args:
            result: The Dataset, which gains the attribute `graph`.

        Examples:
            >>> result = xr.Dataset()
            >>> dynsys.toolkit.NoisyMap(dynsys.system("gd", noise=0.1)).prove(result)
            >>> list(result.attrs)
            ['graph']
        """
        if isinstance(self._exact, str):
            raise NotApplicable(self._exact)
        if not ranges_agree(np.reshape(self.stable("mean_square").ranges, (-1, 2)), self._exact):
            raise NotApplicable("exact arithmetic did not confirm the scan to nine digits")
        model = self._model
        problem = model.problem
        batches = {
            "row": problem.row.to_data(),
            "rows": problem.rows.tolist(),
            "size": problem.batch_size,
            "replacement": problem.replacement,
            "noise": str(self.system.noise.size),
            "ends": [None if end is None else str(end) for end in model.ends],
        }
        result.attrs["graph"] = as_json(graph_data(self.system, model.graph) | {"batches": batches})

    @np.errstate(all="ignore")
    def tail_index(self) -> Estimate:
        """The order from which moments of x are infinite, as a `value` and its `error`.

        Examples:
            >>> dynsys.toolkit.NoisyMap(dynsys.system("gd", noise=0.1)).tail_index().value
            inf
        """
        return self._model.tail_index(self._held)

    @np.errstate(all="ignore")
    def variance(self) -> np.ndarray:
        """That of each coordinate of x in the long run; infinite where it grows without bound.

        Examples:
            >>> dynsys.toolkit.NoisyMap(dynsys.system("gd", eta=1, noise=3)).variance().tolist()
            [9.0]
        """
        return self._model.variance(self._held)


def mean_square_holds(result: xr.Dataset, graph: Trace, parameter: str, ranges: ArrayLike) -> bool:
    """Whether the mean square is stable on just these ranges, to nine digits, in exact arithmetic.

    Args:
        result: One that `NoisyMap.note` and `prove` have filled. The note is checked too.
        graph: The stored trace that a checker receives.
        parameter: The name of the one that varies.
        ranges: A row of (low, high) for each.

    Examples:
        >>> from dynsys.toolkit import graph_of, mean_square_holds
        >>> result = dynsys.noise(dynsys.system("gd", noise=0.1))
        >>> [mean_square_holds(result, graph_of(result), "eta", [[0, end]]) for end in (2, 1.9)]
        [True, False]
    """
    assert graph.rule is not None
    stored = json.loads(result.attrs["graph"])["batches"]
    problem = Problem(
        graph.rule,
        proportions(graph.values, graph.slots_of(parameter)),
        Program.from_data(stored["row"]),
        np.array(stored["rows"], float),
        stored["size"],
        stored["replacement"],
    )
    low, high = (end and Fraction(end) for end in stored["ends"])
    found = core_of(replace(graph.rule, given=None))
    is_whole = not problem.replacement and problem.batch_size == len(problem.rows)
    size = None if is_whole else problem.batch_size
    noise = Noise(Fraction(stored["noise"]), 0, size, problem.replacement)
    try:
        true = SecondMoments(problem).stable_ranges(low, high)
    except NotApplicable:
        return False
    return (
        result.attrs["gradients"] == " and ".join(noise.causes)
        and is_same(result["scanned"], [float(low), np.inf if high is None else float(high)])
        and result.attrs.get("limit") == (limit_note(1) if found.rule.program.timed else None)
        and result["scope"].item() == (FORCED if found.is_forced else "")
        and ranges_agree(np.reshape(ranges, (-1, 2)), true)
    )

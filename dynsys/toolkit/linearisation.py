"""A system's step to first order: its Jacobian, and its frozen map."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dynsys.checks.thresholds import cone_holds, threshold_holds
from dynsys.engine.arithmetic.wide_arrays import floats
from dynsys.engine.frozen.cone import Cone, cone_of
from dynsys.engine.frozen.core import core_of
from dynsys.engine.frozen.frozen_map import Frozen, evaluate, frozen, frozen_from
from dynsys.engine.frozen.preconditioner import Preconditioner, preconditioner, preconditioner_of
from dynsys.engine.frozen.stand_in import at_full_size
from dynsys.engine.frozen.threshold import CROSSINGS
from dynsys.engine.kernels.jacobians import jacobians
from dynsys.engine.resources import require_memory
from dynsys.engine.tracing.trace import Trace
from dynsys.engine.tracing.tracer import trace
from dynsys.model.analysis import require_system
from dynsys.model.errors import NO_FROZEN_MAP, InputError, NotApplicable
from dynsys.model.network import Network
from dynsys.model.system import System
from dynsys.model.values import exact_array
from dynsys.model.wording import plural
from dynsys.progress import stage
from dynsys.toolkit.datasets import entry_dims, state_names

MAX_JACOBIAN_STATES = 2000


@stage("jacobian")
def jacobian(
    system: System, states: ArrayLike | Mapping[str, ArrayLike], t: ArrayLike | None = None
) -> np.ndarray:
    """The exact derivative of one step, at one state or at many, in float64.

    Entry [i, j] is the derivative of the next state's entry i by the present entry j. Entries are
    each state's coordinates in turn, in the order of the rule's arguments. Where only a root such
    as √v lacks a derivative at 0, the step's own is given. An entry is NaN where that does not
    exist either, or where the step has no value. At a kink or a jump it is what PyTorch would give.

    Args:
        system: What `dynsys.system` returned.
        states: One state as a vector, or an array whose last axis is the state. Or else a mapping
            from the states' names to values, in which any that is left out is at its start; the
            result of `trajectory` is one.
        t: The number of steps already taken at each state, so that the step is number t + 1. By
            default it is the mapping's `t`, or else the system's own.

    Returns:
        An array of shape (n, n) for one state of n entries, and (..., n, n) for many.

    Examples:
        >>> henon = dynsys.system("henon")
        >>> dynsys.jacobian(henon, [1, 0]).tolist()
        [[-2.8, 1.0], [0.3, 0.0]]
        >>> dynsys.jacobian(henon, dynsys.trajectory(henon, steps=9)).shape
        (10, 2, 2)
    """
    size = trace(require_system(system)).size
    if size > MAX_JACOBIAN_STATES:
        raise InputError(
            f"the state has {size:,} entries, and a Jacobian takes at most {MAX_JACOBIAN_STATES:,}"
        )
    if isinstance(states, Mapping):
        if isinstance(states, xr.Dataset):
            states = _arrays_of(system, states)
        t = states.get("t") if t is None and "t" not in system.start else t
        points = _by_name(system, states)
    else:
        points = _floats(states, "states")
        if size == 1 and points.shape[-1:] != (1,):
            points = points[..., None]
    if points.shape[-1:] != (size,):
        raise InputError(
            f"a state of {system.name} has {size} entries, from {', '.join(system.start)}; "
            f"these have the shape {points.shape}"
        )
    taken = _floats(system.t if t is None else t, "t")
    if not ((taken >= 0) & np.isfinite(taken) & (taken == np.floor(taken))).all():
        raise InputError("t must be a whole number of steps, from 0")
    shape = _common_shape("t and the states", taken.shape, points.shape[:-1])
    rows = np.broadcast_to(points, (*shape, size)).reshape(-1, size)
    require_memory(24 * len(rows) * size**2, f"{len(rows):,} Jacobians", "ask for fewer at once")
    found = jacobians(system, rows, np.broadcast_to(taken + 1, shape).ravel())
    return found.reshape(*shape, size, size)


def _floats(values: Any, name: str) -> np.ndarray:
    try:
        given = np.asarray(values)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths") from None
    if given.dtype.kind in "biuf":
        return given.astype(float, copy=False)
    rationals = exact_array(values, name)
    return floats(rationals.flat).reshape(rationals.shape)


def _common_shape(what: str, *shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise InputError(f"{what} differ in number: {', '.join(map(str, shapes))}") from None


def _arrays_of(system: System, result: xr.Dataset) -> dict[str, np.ndarray]:
    """A Dataset's states and t on the same axes, in its own order but with entries last."""
    stored = dict(zip(system.start, state_names(result) or system.start))
    found = {name: result[key] for name, key in stored.items() if key in result}
    if not found:
        raise InputError(f"this result holds none of the states {', '.join(system.start)}")
    spread = [each.isel(dict.fromkeys(entry_dims(each), 0), drop=True) for each in found.values()]
    cases = xr.broadcast(*spread)[0]
    arrays = {}
    for name, array in found.items():
        ordered = array.broadcast_like(cases).transpose(*cases.dims, *entry_dims(array))
        arrays[name] = ordered.values.reshape(*cases.shape, -1)
    if "t" in cases.coords and "t" not in arrays:
        arrays["t"] = cases["t"].broadcast_like(cases).transpose(*cases.dims).values
    return arrays


def _by_name(system: System, states: Mapping[str, Any]) -> np.ndarray:
    parts = {name: floats(start) for name, start in system.start.items()}
    for key, value in states.items():
        if key == "t" and "t" not in parts:
            continue
        name = system.state_variable(key).name
        part = _floats(value, key)
        width = len(parts[name])
        own = system.shapes[name]
        if len(own) > 1 and part.shape[-len(own) :] == own:
            part = part.reshape(*part.shape[: -len(own)], width)
        if not part.ndim or (width == 1 and part.shape[-1] != 1):
            part = part[..., None]
        if part.shape[-1] not in (1, width):
            raise InputError(f"{name} has {width} coordinates here, not {part.shape[-1]}")
        parts[name] = np.broadcast_to(part, (*part.shape[:-1], width))
    shape = _common_shape("the states' values", *(part.shape[:-1] for part in parts.values()))
    spread = [np.broadcast_to(part, (*shape, part.shape[-1])) for part in parts.values()]
    return np.concatenate(spread, axis=-1)


@dataclass(frozen=True, eq=False, repr=False)
class FrozenMap:
    """An optimizer with its preconditioner p held fixed, along one direction of curvature.

    It is the linear map z ← A(S)z, where S is that curvature over p. z holds the distance to the
    minimum, then each buffer that feeds back into x, at unit curvature. Its verdict is not the
    optimizer's, since the real p moves.

    Attributes:
        states: The names of the entries of z.
    """

    states: tuple[str, ...]
    _frozen: Frozen
    _preconditioner: Callable[[], Preconditioner]

    @property
    def preconditioner(self) -> str:
        """p, as it was marked or found, in the rule's own states and parameters.

        `v_new` is the state v after the step. It is "1" for a rule that is linear.

        Examples:
            >>> dynsys.frozen_map(dynsys.system("adam")).preconditioner
            'sqrt(v_new) + eps'
            >>> dynsys.frozen_map(dynsys.system("lion")).preconditioner
            'abs(beta1*m + (1 - beta1)*grad(x))'
        """
        return self._preconditioner().expression if self._frozen.family.marked else "1"

    @property
    def is_given(self) -> bool:
        """Whether S* was given by hand, so that nothing else of the map is known."""
        return self._frozen.is_given

    def at(self, sharpness: ArrayLike) -> np.ndarray:
        """The matrix A(S) in float64, with two more axes than `sharpness` has.

        Args:
            sharpness: S, or an array of its values.

        Examples:
            >>> dynsys.frozen_map(dynsys.system("gd", eta=0.5)).at([1, 4]).tolist()
            [[[0.5]], [[-1.0]]]
        """
        self._frozen.require_derived()
        return evaluate(self._frozen.family.matrix, _floats(sharpness, "the sharpness"))

    @property
    def threshold(self) -> float:
        """S*, such that the map is Schur stable for 0 < S < S*; infinite if that is every S."""
        return float(self._frozen.threshold)

    @property
    def crossing(self) -> str:
        """How stability ends. It is flip, fold, complex, touch (it returns at once) or none.

        It is unknown if S* was given by hand.
        """
        if self.is_given:
            return "unknown"
        threshold = self._frozen.threshold
        return threshold.crossing if threshold.passes else "touch"

    @property
    def event(self) -> str:
        """The same in words, such as "a multiplier passes −1 (a flip)"; empty if there is none."""
        kind = "none" if self.is_given else self._frozen.threshold.crossing
        if kind == "none":
            return ""
        if self._frozen.threshold.passes:
            return CROSSINGS[kind]
        if kind == "complex":
            return "a complex pair touches the unit circle"
        return f"a multiplier touches {'−1' if kind == 'flip' else '+1'}"

    @functools.cached_property
    def is_proved(self) -> bool:
        """Whether the threshold and its crossing pass a check in exact arithmetic."""
        return threshold_holds(self._frozen.family, self._frozen.threshold)

    @property
    def period(self) -> int:
        """How many of the rule's steps A takes, which is 1 or a whole period of its schedule."""
        return self._frozen.period

    @property
    def scope(self) -> str:
        """Sentences on where this map is the rule's; empty if it is so everywhere."""
        gains = self._frozen.family.gains
        sentences = []
        if self._frozen.has_clips:
            sentences.append("The frozen map is the rule where its clips and switches do not act.")
        if self._frozen.needs_positive_p:
            sentences.append("The frozen map is the rule only where p is positive.")
        if clocks := self._frozen.clocks:
            sentences.append(
                f"The frozen map takes what only keeps time ({', '.join(clocks)}) as it is late in "
                "a run from its usual start."
            )
        if self._frozen.family.is_rescaled:
            sentences.append("The frozen map measures buffers in units of a factor of p.")
        if self._frozen.is_forced:
            sentences.append("The frozen map leaves out added terms that do not depend on x.")
        if not gains.all():
            sentences.append(
                f"The rule holds {plural((gains == 0).sum(), 'coordinate')} still, and the frozen "
                "map is that of the others."
            )
        if len(set(gains) - {0}) > 1:
            sentences.append(
                "Learning rates differ by coordinate, so each p is divided by its share of the "
                "greatest."
            )
        return " ".join(sentences)

    @functools.cached_property
    def cone(self) -> Cone:
        """The aligned cone. Raises NotApplicable, with the reason, where there is none."""
        return cone_of(self._frozen)

    @property
    def is_cone_proved(self) -> bool:
        """Whether that cone's invariance passes a check in exact arithmetic."""
        frozen = self._frozen
        cone = self.cone
        is_exact = frozen.threshold.exact and self.is_proved
        return is_exact and cone_holds(frozen.matrix, cone.covector, cone.invariant_from)

    def __repr__(self) -> str:
        states = ", ".join(self.states)
        return (
            f"FrozenMap(on {states}; threshold={self.threshold:.10g}, crossing={self.crossing!r})"
        )


@stage("frozen map")
def frozen_map(system: System | Trace) -> FrozenMap:
    """An optimizer's frozen map. For a rule that depends on t, it is that of its limit.

    Args:
        system: What `dynsys.system` returned, or the stored graph that a checker receives.

    Raises:
        NotApplicable: With the reason, if the rule has none, as SAM and plain maps do not.

    Examples:
        >>> frozen = dynsys.frozen_map(dynsys.system("adam", eta=0.001, beta1=0.9))
        >>> frozen.threshold, frozen.crossing
        (38000.0, 'flip')
        >>> frozen.at(1000).round(3).tolist()
        [[0.9, -0.9], [0.1, 0.9]]
    """
    if isinstance(system, Trace):
        if system.rule is None:
            raise NotApplicable(NO_FROZEN_MAP)
        found = frozen_from(core_of(system.rule))
        names = system.layout.names
        describe = functools.partial(preconditioner_of, system.rule, system.slots)
    else:
        found = frozen(require_system(system))
        names = list(system.start)
        describe = functools.partial(preconditioner, system)
        if isinstance(system.loss, Network):
            found = at_full_size(system, found)
    return FrozenMap(tuple(names[k] for k in found.family.states), found, describe)

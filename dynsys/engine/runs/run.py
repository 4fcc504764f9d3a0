"""What every run has, whether its system is traced or is a network."""

import abc
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dynsys.engine.arithmetic.wide_arrays import Wide
from dynsys.engine.frozen.sharpness import Spectrum
from dynsys.engine.frozen.step_maps import frozen_radius, why_no_w
from dynsys.engine.resources import slices
from dynsys.model.system import System

WIDE = "float64 with an unbounded exponent"
STATUS = {
    "ok": "every step was computed",
    "diverged": "the state outgrew float64",
    "undefined": "the rule has no value there, as at 0/0",
    "stalled": "rounding held the orbit where it is unstable, so later steps are not the map's",
    "sensitive": "other rounding changes a burst, or where the run ends up",
}


@dataclass(frozen=True)
class Trust:
    """What a run's twins say of it."""

    steps: int  # up to this row it is the true orbit, to several digits
    is_chaotic: bool = False  # whether it then parts for good, and keeps only its statistics
    log10_loss_error: float = -math.inf  # how far rounding may have moved the last loss


@dataclass(frozen=True)
class Sharpness:
    """The preconditioned Hessian along a run, with H at a state and p from the step before it.

    Rows that were not measured are NaN, as row 0 always is. Analyses of one run share the arrays
    of `eigenvalues` and `direction`, and get copies of `top` and `w`.

    Attributes:
        every: How many steps apart the measured rows are.
        is_whole: False if only the top eigenvalue and an upper bound on the least are known.
    """

    _top: np.ndarray
    _w: np.ndarray
    _find_spectrum: Callable[[], Spectrum]  # costly, and most analyses do without it
    every: int = 1
    is_whole: bool = True

    @functools.cached_property
    def _spectrum(self) -> Spectrum:
        return self._find_spectrum()

    @property
    def eigenvalues(self) -> np.ndarray:
        """By row, ascending."""
        return self._spectrum.eigenvalues

    @property
    def direction(self) -> np.ndarray | None:
        """The top eigenvector, in more than one dimension of a traced loss."""
        return self._spectrum.direction

    @property
    def top(self) -> np.ndarray:
        """The sharpness S."""
        return self._top.copy()

    @property
    def w(self) -> np.ndarray:
        """2S/S*, with each step's own threshold; NaN where it has none, or where a clip acts."""
        return self._w.copy()


@dataclass(frozen=True, kw_only=True)
class Run(abc.ABC):
    """One run. Its arrays have a row for the start and for each step, and are NaN after `last`.

    Attributes:
        system: The system, at this run's start.
        steps: How many steps were asked for.
        last: The last row that is finite.
        status: ok, diverged, undefined, stalled or sensitive.
        loss: The loss at each row; None for a plain map.
        trust: How far it agrees with a run that is rounded otherwise, if that was tried.
    """

    system: System
    steps: int
    last: int
    status: str
    loss: Wide | None
    trust: Trust | None = None

    @property
    @abc.abstractmethod
    def arithmetic(self) -> str:
        """What it was computed in."""

    @property
    @abc.abstractmethod
    def sharpness(self) -> Sharpness:
        """An optimizer's sharpness and w along the run."""

    @abc.abstractmethod
    def _for_frozen_map(self, rows: np.ndarray) -> np.ndarray:
        """The eigenvalues as the traced rule's frozen map takes them; NaN where it is not that."""

    @property
    def usable(self) -> int:
        """The last row that is finite and not stalled."""
        return self.trust.steps if self.trust and self.status == "stalled" else self.last

    @property
    def times(self) -> np.ndarray:
        """t for each row."""
        return np.arange(self.system.t, self.system.t + self.steps + 1)

    @property
    def why_no_w(self) -> str:
        """The reason why no step has a w, or nothing if some step may have one."""
        return why_no_w(self.system)

    @property
    def frozen_radius(self) -> tuple[np.ndarray, np.ndarray]:
        """The spectral radius of each step's frozen map, in all directions and in the flattest."""
        greatest, flattest = np.full((2, self.steps + 1), np.nan)
        eigenvalues = self.sharpness.eigenvalues
        measured = np.flatnonzero(~np.isnan(eigenvalues[:, -1]))
        for part in slices(len(measured), 16 * eigenvalues.shape[1]):
            rows = measured[part]
            radii = frozen_radius(self.system, self.system.t + rows, self._for_frozen_map(rows))
            greatest[rows], flattest[rows] = radii.max(axis=1), radii[:, 0]
        return greatest, flattest


def failure(states: np.ndarray) -> np.ndarray:
    """Why each wide state is lost. Only a pole or 0/0 makes a wide number infinite or NaN."""
    return np.where(np.isfinite(states[..., 0]).all(axis=-1), "diverged", "undefined")

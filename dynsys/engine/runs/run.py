"""One run of a system: its states, with what the analyses need beside them."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dynsys.engine.arithmetic.wide_arrays import Wide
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
class Run:
    """Rows are the start and each step after it, and NaN after `last`.

    Columns: `states`; for an optimizer `p` (of the step that produced the row), `loss`,
    `gradient` and, in one dimension, `curvature`; for a rule with clips, `unclipped`.
    """

    system: System
    steps: int
    last: int
    status: str
    digits: int | str | None  # None for the wide arithmetic; a network names its own type
    columns: dict[str, Wide]
    final: list[str] = field(default_factory=list)  # the last state in full, if above float64
    is_exact: bool = False  # whether every state was an exact rational
    trust: Trust | None = None  # None if it was not compared with a twin
    derived: dict[Any, Any] = field(default_factory=dict, repr=False)

    @property
    def arithmetic(self) -> str:
        return f"{self.digits} digits" if isinstance(self.digits, int) else self.digits or WIDE

    @property
    def usable(self) -> int:
        """The last row that is finite and not stalled."""
        return self.trust.steps if self.trust and self.status == "stalled" else self.last

    @property
    def times(self) -> np.ndarray:
        """t for each row."""
        return np.arange(self.system.t, self.system.t + self.steps + 1)

    def state(self, position: int) -> Wide:
        """One of the rule's states, with a column for each coordinate."""
        dimension = self.system.dimension
        return self.columns["states"][:, position * dimension : (position + 1) * dimension]


def failure(states: np.ndarray) -> np.ndarray:
    """Why each wide state is lost. Only a pole or 0/0 makes a wide number infinite or NaN."""
    return np.where(np.isfinite(states[..., 0]).all(axis=-1), "diverged", "undefined")

"""A run of a traced system, which keeps every state."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from dynsys.engine.arithmetic.wide_arrays import Wide
from dynsys.engine.resources import slices
from dynsys.engine.runs.run import WIDE, Run, Sharpness
from dynsys.engine.runs.spectra import measure_sharpness
from dynsys.engine.tracing.layout import Layout

ALONG_BUDGET = 3e9  # operations that `along` spends before it skips rows


@dataclass(frozen=True, kw_only=True)
class TracedRun(Run):
    """A `Run` that keeps every state.

    Attributes:
        states: Each state's coordinates in turn, by row.
        p: The preconditioner of the step that produced each row; None for a plain map.
        gradient: The loss's gradient at each row; None for a plain map.
        curvature: The Hessian at each row, if the loss has one dimension.
        unclipped: For a rule with clips, 1 at each row in whose step none acted.
        digits: The precision, if it was above float64's.
        final: The last state in full, as text, if `digits` is given.
        is_exact: Whether every state was an exact rational.
        every: The steps between measurements of the sharpness; None to have them chosen.
    """

    states: Wide
    p: Wide | None = None
    gradient: Wide | None = None
    curvature: Wide | None = None  # the Hessian, in one dimension
    unclipped: Wide | None = None  # for a rule with clips, 1 if none acted in that step
    digits: int | None = None
    final: list[str] = field(default_factory=list)
    is_exact: bool = False  # whether every state was an exact rational
    every: int | None = None  # steps between measurements of the sharpness; None to choose
    _measured: dict[int | None, Sharpness] = field(default_factory=dict, repr=False)

    @property
    def arithmetic(self) -> str:
        return WIDE if self.digits is None else f"{self.digits} digits"

    @property
    def sharpness(self) -> Sharpness:
        if self.every not in self._measured:
            self._measured[self.every] = measure_sharpness(self)
        return self._measured[self.every]

    def _for_frozen_map(self, rows: np.ndarray) -> np.ndarray:
        eigenvalues = self.sharpness.eigenvalues[rows]
        if self.unclipped is not None:
            eigenvalues[self.unclipped.mantissa[rows, 0] != 1] = np.nan
        return eigenvalues

    def state(self, which: int | str) -> Wide:
        """One of the rule's states, with a row for each step and a column for each coordinate.

        Args:
            which: The state's name, or its position among the rule's states.

        Examples:
            >>> run = dynsys.toolkit.follow_states(dynsys.system("gd", eta=0.5), 2)
            >>> run.state("x").floats().tolist()
            [[1.0], [0.5], [0.25]]
        """
        return self.states[:, Layout.of(self.system).columns(which)]

    def along(
        self, measure: Callable[[np.ndarray, np.ndarray], np.ndarray], cost: int
    ) -> np.ndarray:
        """One number for each state, or for evenly spaced ones if that would take long.

        Args:
            measure: Takes rows of states and the t of each, and gives a number for each row.
            cost: About how many operations one state takes.

        Returns:
            A value for each row of the run, with NaN for those that were skipped.

        Examples:
            >>> run = dynsys.toolkit.follow_states(dynsys.system("gd", eta=0.5), 2)
            >>> run.along(lambda z, t: z[:, 0] * 2**t, cost=2).tolist()
            [1.0, 1.0, 1.0]
        """
        values = np.full(self.steps + 1, np.nan)
        chosen = np.arange(0, self.last + 1, int(self.last * cost / ALONG_BUDGET) + 1)
        for part in slices(len(chosen), len(self.system.state) ** 2):
            rows = chosen[part]
            values[rows] = measure(self.states[rows].floats(), self.system.t + rows)
        return values

"""What a result says of its noise, and the losses of single rows."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dynsys.engine.arithmetic.wide_arrays import floats
from dynsys.engine.tracing.linearity import affine_part
from dynsys.engine.tracing.noisiness import causes_of_noise, is_noisy
from dynsys.engine.tracing.program import Program
from dynsys.engine.tracing.rows import Rows, symmetric
from dynsys.engine.tracing.tracer import traced_rows
from dynsys.model.data import Data
from dynsys.model.errors import InputError, NotApplicable
from dynsys.model.system import System


def note_noise(result: xr.Dataset, system: System) -> xr.Dataset:
    """Record, in the attribute `noise`, what was drawn. `from_run` does so, and `caveats` says it.

    Args:
        result: The Dataset, which is changed in place and returned.
        system: The system that was run. If it is not noisy, nothing is recorded.

    Examples:
        >>> from dynsys.toolkit import note_noise
        >>> note_noise(xr.Dataset(), dynsys.system("gd", noise=0.1)).attrs["noise"]
        'gradient noise of size 0.1, from noise_seed=0'
    """
    if is_noisy(system):
        result.attrs["noise"] = f"{causes_of_noise(system)}, from noise_seed={system.noise.seed}"
    return result


@dataclass(frozen=True)
class RowLosses:
    """The loss of each row of a system's data. `len` counts the rows. Make it with `row_losses`.

    Attributes:
        data: The rows themselves.
    """

    data: Data
    _rows: Rows
    _values: tuple[Fraction, ...]
    _start: np.ndarray

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def is_quadratic(self) -> bool:
        """Whether, by its form, each is a polynomial in x of degree 2 at most."""
        return self._rows.is_quadratic

    def values(self, x: ArrayLike | None = None) -> np.ndarray:
        """Each row's loss.

        Args:
            x: Where; by default at the system's start.

        Examples:
            >>> system = dynsys.system("gd", loss="least-squares", data=[[1, 2], [3, 4]])
            >>> dynsys.toolkit.row_losses(system).values().tolist()
            [2.0, 8.0]
        """
        return self._each(self._rows.program, x)[:, 0]

    def gradients(self, x: ArrayLike | None = None) -> np.ndarray:
        """By (row, coordinate).

        Args:
            x: Where; by default at the system's start.

        Examples:
            >>> system = dynsys.system("gd", loss="least-squares", data=[[1, 2], [3, 4]])
            >>> dynsys.toolkit.row_losses(system).gradients([1]).tolist()
            [[-1.0], [-3.0]]
        """
        return self._each(self._rows.program, x)[:, 1:]

    def hessians(self, x: ArrayLike | None = None) -> np.ndarray:
        """By (row, coordinate, coordinate).

        Args:
            x: Where; by default at the system's start.

        Examples:
            >>> system = dynsys.system("gd", loss="least-squares", data=[[1, 2], [3, 4]])
            >>> dynsys.toolkit.row_losses(system).hessians().tolist()
            [[[1.0]], [[9.0]]]
        """
        return symmetric(self._each(self._rows.hessian, x), self._rows.dimension)

    def exactly(self, row: int) -> tuple[np.ndarray, np.ndarray] | None:
        """The rational H and b for which a row's gradient is Hx + b; None if there are none.

        Args:
            row: Its number, from 0.

        Examples:
            >>> system = dynsys.system("gd", loss="least-squares", data=[[0.1, 2]])
            >>> [part.tolist() for part in dynsys.toolkit.row_losses(system).exactly(0)]
            [[[Fraction(1, 100)]], [Fraction(-1, 5)]]
        """
        loss = Rows(self._rows.program, self.data[row]).written_out()
        return affine_part(loss, self._values, slice(1, None)) if loss.exact else None

    def _each(self, program: Program, x: ArrayLike | None) -> np.ndarray:
        point = self._start if x is None else np.ravel(np.asarray(x, float))
        if point.shape != self._start.shape:
            raise InputError(f"x has {len(self._start)} coordinates here, not {len(point)}")
        return np.concatenate([part.T for part in self._rows.each(program, self._values, point)])


def row_losses(system: System) -> RowLosses:
    """Each row's loss, gradient and Hessian, for a loss that is a mean over rows of data.

    Args:
        system: What `dynsys.system` returned.

    Raises:
        NotApplicable: If its loss has no data.

    Examples:
        >>> from dynsys.toolkit import row_losses
        >>> row_losses(dynsys.system("gd", loss="least-squares")).hessians().shape
        (32, 4, 4)
    """
    if system.data is None:
        raise NotApplicable("the system has no loss that is a mean over rows of data")
    return RowLosses(system.data, *traced_rows(system), floats(system.state[: system.dimension]))
